"""The names that authors gave their layers, out of the converter's names for tensors.

A tensor is called after all that was fused into it: `model/act/Relu;model/first/BiasAdd;model/first/Conv2D`.
"""

import re
from collections.abc import Sequence

_MADE_UP = re.compile(r"((tfl|std|arith)\..*|[A-Z]\w*|add|mul|)(_\d+)?(:\d+)?")
_OWN_STEP = re.compile(r"(BiasAdd|Conv2D|Conv1D|conv1d|convolution|depthwise|MatMul|Tensordot)[_\d]*")


def layer_name(result: str, parameters: Sequence[str]) -> str | None:
    """From the names of an operator's result and of its weights and bias, if it has any."""
    paths = _paths(result)
    if parameters:
        # A bias belongs to one layer, while the converter shares other constants and joins their names.
        every = [path for name in (result, *parameters) for path in _paths(name)]
        found = [(step[:4] != "Bias", scope) for path in every for scope, step in _own_steps(path)]
        if found:
            return min(found, key=lambda pair: pair[0])[1]
    path = paths[0]
    return path[-2] if path[1:] else None if _MADE_UP.fullmatch(path[0]) else path[0]


def _paths(name: str) -> list[list[str]]:
    return [part.split("/") for part in name[:2000].split(";")]


def _own_steps(path: list[str]) -> list[tuple[str, str]]:
    """The first step of a weighted sum in a path, with the scope that it lies in."""
    return [
        (path[place - 1], step) for place, step in enumerate(path) if place and _OWN_STEP.fullmatch(step)
    ][:1]
