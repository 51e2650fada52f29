"""One scale for weights and values: orange below zero, blue above, which every common colour blindness keeps apart."""

import numpy as np

from nnspec.typing import Array

NEGATIVE, POSITIVE = "#d55e00", "#0072b2"  # From Okabe and Ito's palette.
EMPTY = "#e9edf1"
STEPS = 12
_STOPS = ("#a03c00", "#f0a35e", "#f8f8f8", "#6db3de", "#00497f")


def levels(values: Array, peak: float) -> Array:
    """Whole numbers from −STEPS to STEPS, where the ends stand for ±`peak`."""
    return np.rint(values.astype(np.float64) / (peak or 1) * STEPS).astype(int)


def shade(level: int) -> str:
    stretch = STEPS // 2
    stop = min((level + STEPS) // stretch, len(_STOPS) - 2)
    along = level + STEPS - stop * stretch
    ends = zip(*(bytes.fromhex(colour[1:]) for colour in _STOPS[stop : stop + 2]), strict=True)
    return "#" + bytes(low + (high - low) * along // stretch for low, high in ends).hex()


def ink_on(level: int) -> str:
    """The colour of text that reads best on a shade."""
    return "#fff" if abs(level) > 0.7 * STEPS else "#000"


def peak_of(values: Array) -> float:
    return max(float(values.max()), -float(values.min()))
