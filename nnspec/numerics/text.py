"""Floats as text that reads back exactly, and is the same text on every machine.

Every reader takes text to float64 and then rounds to the dtype, so a float32's text has to survive both.
"""

import re

import numpy as np

from nnspec.typing import Array

_EXACT_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
_DECADES = np.array([float(f"1e{power}") for power in range(-14, 7)])
_FLOAT32_DIGITS = range(6, 10)
_BARE_MANTISSA = re.compile(r"e(?<![\d.]\de)")


def shortest(values: Array) -> Array:
    """`values` as float64s with short decimal forms that round back to the same bits. Integers stay."""
    if values.dtype.kind in "iu":
        return values
    wide = np.array(values, np.float64, order="C")
    if values.dtype != np.float32:
        return wide
    flat = wide.reshape(-1)
    decade = np.searchsorted(_DECADES, np.abs(flat), side="right")
    ordinary = (decade > 0) & (decade < len(_DECADES))
    for index in np.flatnonzero(~ordinary & (flat != 0) & np.isfinite(flat)):
        flat[index] = _shorten_one(flat[index])
    pending = np.flatnonzero(ordinary)
    for digits in _FLOAT32_DIGITS:
        # A whole number divided by an exact power of ten is rounded just as its decimal text would be.
        power = _EXACT_POWERS_OF_TEN[digits + 14 - decade[pending]]
        rounded = np.rint(flat[pending] * power) / power
        exact = rounded.astype(np.float32) == flat[pending]
        flat[pending[exact]] = rounded[exact]
        pending = pending[~exact]
    return wide


def _shorten_one(value: float) -> float:
    with np.errstate(over="ignore"):
        candidates = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        return next(candidate for candidate in candidates if float(np.float32(candidate)) == value)


def number_texts(values: Array) -> list[str]:
    """Each value's exact text, in row-major order."""
    return list(map(repr, shortest(values).reshape(-1).tolist()))


def with_points(text: str) -> str:
    """Give `1e-05` the point that YAML 1.1 readers need: `1.0e-05`. `text` holds nothing but numbers."""
    return _BARE_MANTISSA.sub(".0e", text)
