"""What is left of a record when its spec changes.

This is judged from the change and never by running the network, so a record that was wrong stays wrong.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnspec.layers.model import written
from nnspec.layers.parameter import FileReference
from nnspec.spec.model_spec import ModelSpec

_HARMLESS = {"nnspec", "name", "description", "train", "input", "output", "loss"}
"""The keys that no layer's values depend on, as long as the input keeps its shape."""


def unaffected(
    record: Mapping[str, Any], old: ModelSpec, new: ModelSpec, keys: Iterable[str]
) -> dict[str, Any]:
    """The entries of `old`'s record that mean as much for `new`, which differs at most in `keys`."""
    if old.input.row_shape != new.input.row_shape:
        return {}
    changed = {key for key in keys if _digest(old, key) != _digest(new, key)}
    kept = dict(record)
    if "target" in kept:
        rows = record["input"].size // math.prod(old.input.row_shape)
        is_classes = old.loss == "cross_entropy" and np.size(record["target"]) <= rows
        is_reshaped = changed & {"layers", "layout"} and _outline(old) != _outline(new)
        if is_reshaped or (is_classes and changed & {"loss", "output"}):
            del kept["target"]
    if changed - _HARMLESS:
        return {name: values for name, values in kept.items() if name in ("input", "target")}
    if "loss" in changed or len(kept) < len(record):
        return {
            name: values for name, values in kept.items() if name != "loss" and not name.endswith(".grad")
        }
    return kept


def _digest(spec: ModelSpec, key: str) -> str:
    """The same for the same bits, which `==` is not: it takes -0 for 0."""
    value = spec.layout or "out_in" if key == "layout" else written(getattr(spec, key))
    return json.dumps(value, default=lambda array: [array.shape, hashlib.sha256(array.tobytes()).hexdigest()])


def _outline(spec: ModelSpec) -> list[Any]:
    """All that the output's shape depends on, beside the input's."""
    outline: list[Any] = []
    names_matter = any(layer.from_ for layer in spec.layers)
    for layer in spec.layers:
        options = layer.options()
        outline += [layer.type, layer.from_, names_matter and layer.name, options]
        if "weights" in layer.parameter_fields and None in options.values():  # Then the weights settle it.
            weights = getattr(layer, "weights")  # noqa: B009
            outline += [weights if isinstance(weights, FileReference) else getattr(weights, "shape", None)]
            outline += [spec.layout or "out_in"]
    return outline
