"""A network keeps a length free if its layers come out the same at two trial lengths."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnspec.errors import spec_error
from nnspec.typing import FreeShape


def with_free_lengths(
    short: dict[str, Any], long: dict[str, Any], shapes: Sequence[FreeShape]
) -> dict[str, Any]:
    """The spec of both trials for inputs of these shapes, or a `SpecError` if it depends on a length."""
    written = [short["input"]] if "input" in short else short["inputs"].values()
    free = [
        end | {"shape": list(shape) or 1} if isinstance(end, dict) else list(shape) or 1
        for end, shape in zip(written, shapes, strict=True)
    ]
    ends = (
        {"input": free[0]} if "input" in short else {"inputs": dict(zip(short["inputs"], free, strict=True))}
    )
    if len(short["layers"]) != len(long["layers"]) or short.get("outputs") != long.get("outputs"):
        raise spec_error("its layers depend on the lengths")
    return short | ends | {"layers": list(map(_common, short["layers"], long["layers"]))}


def _common(short: dict[str, Any], long: dict[str, Any]) -> dict[str, Any]:
    if short["type"] == long["type"] == "reshape" and len(short["shape"]) == len(long["shape"]):
        shape = [n if n == m else -1 for n, m in zip(short["shape"], long["shape"], strict=True)]
        if shape.count(-1) == 1:
            short, long = short | {"shape": shape}, long | {"shape": shape}
    if not _same(short, long):
        raise spec_error("its layers depend on the lengths")
    return short


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    return np.array_equal(a, b) if isinstance(a, np.ndarray) or isinstance(b, np.ndarray) else bool(a == b)
