"""Masks, indices and other helper constants are parameters in a spec, but must not train."""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

import numpy as np

from nnspec.importers.draft import Draft
from nnspec.ir.names import Spelling, qualified


def recipe(
    draft: Draft, data: Mapping[str, Any], is_learned: Callable[[Any], bool], weighted: Container[str] = ()
) -> dict[str, Any]:
    """The spec's `train`, if it needs one. Besides constants and formulas, the `weighted` kinds are looked at."""

    def frozen() -> Iterator[str]:
        for layer in data["layers"]:
            for field, array in (layer if layer["type"] in weighted else layer.get("parameters", {})).items():
                if isinstance(array, np.ndarray) and not is_learned(array):
                    yield qualified(layer["name"], field)
        for number, name in draft.trace_names.items():
            layer = draft.entries[number].layer
            if layer.type == "constant" and not is_learned(layer.given_parameters()["value"]):
                yield Spelling.of(name).owner

    return {"train": {"freeze": names}} if (names := list(frozen())) else {}
