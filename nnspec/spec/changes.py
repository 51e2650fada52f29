"""What is left of a record when its spec changes.

This is judged from the change and never by running the network, so a record that was wrong stays wrong.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnspec.ir.names import INPUT, LOSS, TARGET, Spelling, qualified
from nnspec.layers.model import written
from nnspec.layers.parameter import FileReference, SameAs
from nnspec.spec.blocks import place
from nnspec.spec.model_spec import ModelSpec

_HARMLESS = {
    "nnspec",
    "name",
    "description",
    "source",
    "license",
    "train",
    "input",
    "inputs",
    "output",
    "loss",
}
"""The keys that no layer's values depend on, as long as the inputs keep their names and shapes."""


def unaffected(
    record: Mapping[str, Any], old: ModelSpec, new: ModelSpec, keys: Iterable[str]
) -> dict[str, Any]:
    """The entries of `old`'s record that mean as much for `new`, which differs at most in `keys`."""
    before, after = (
        {qualified(INPUT, key): (i.row_shape, i.quantized) for key, i in s.every_input.items()}
        for s in (old, new)
    )
    if before != after:
        return {}
    changed = {key for key in keys if _digest(old, key) != _digest(new, key)}
    targets = {qualified(TARGET, key) for key in old.outputs or [None]} & record.keys()
    kept = dict(record)
    if targets:
        name, (shape, _) = next(iter(before.items()))
        rows = np.size(record.get(name, ())) // math.prod(filter(None, shape))
        steps = shape[0] if shape[1:] or _embeds(old) else None
        are_classes = old.loss == "cross_entropy" and any(
            _are_classes(record[name], rows, steps) for name in targets
        )
        is_reshaped = "outputs" in changed or (
            changed & {"layers", "layout"} and _outline(old) != _outline(new)
        )
        if is_reshaped or (are_classes and changed & {"loss", "output"}):
            kept = {name: values for name, values in kept.items() if name not in targets}
    if changed - _HARMLESS:
        return {name: values for name, values in kept.items() if name in before or name in targets}
    if "loss" in changed or len(kept) < len(record):
        return {
            n: v for n, v in kept.items() if n in before or (n != LOSS and not Spelling.of(n).is_gradient)
        }
    return kept


def _are_classes(target: Any, rows: int, steps: int | None) -> bool:
    """Whether it has a class for each row or for each step, and so is not like the output."""
    values = np.asarray(target)
    if values.dtype.kind == "U" or values.size <= rows:
        return True
    return bool(values.size == rows * (steps or 0) and not (values % 1).any() and (values.sum(-1) != 1).any())


def _embeds(spec: ModelSpec) -> bool:
    return any(placed.layer.type == "embedding" for placed in place(spec.layers, None)[0])


def _digest(spec: ModelSpec, key: str) -> str:
    """The same for the same bits, which `==` is not: it takes -0 for 0."""
    value = spec.layout or "out_in" if key == "layout" else written(getattr(spec, key))
    return json.dumps(value, default=lambda array: [array.shape, hashlib.sha256(array.tobytes()).hexdigest()])


def _outline(spec: ModelSpec) -> list[Any]:
    """All that the outputs' shapes depend on, beside the inputs'."""
    outline: list[Any] = []
    layers = place(spec.layers, None)[0]
    names_matter = spec.outputs or any(placed.layer.from_ or placed.layer.since > 1 for placed in layers)
    for name, layer, *_ in layers:
        options = layer.options()
        outline += [layer.type, layer.from_, names_matter and name, options]
        if None in options.values() or layer.since > 1:  # Then its parameters may settle a size.
            for given in (
                layer.given_parameters().values() if layer.since > 1 else [getattr(layer, "weights", None)]
            ):
                outline += [
                    given if isinstance(given, FileReference | SameAs) else getattr(given, "shape", None)
                ]
            outline += [spec.layout or "out_in"]
    return outline
