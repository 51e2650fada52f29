"""Choosing scales. Only IEEE 754 arithmetic, least and greatest are used, so the choice is the same everywhere."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nnspec.errors import InputError
from nnspec.layers.integers.fields import Quantization
from nnspec.network import BaseNetwork
from nnspec.numerics.text import shortest
from nnspec.trace import require_finite, rows_at_once
from nnspec.typing import Array

_LEAST_SCALE = 2.0**-40
"""For values that are all but zero. Products of two such scales are still float32 numbers."""
_LARGEST_VALUE = 2.0**60
"""So are those of two scales for values up to this."""
_LARGEST_BIAS = 2**30


class Range(NamedTuple):
    low: float
    high: float

    @staticmethod
    def of(values: Array) -> "Range":
        return Range(float(values.min()), float(values.max()))

    def joined(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))

    @property
    def quantization(self) -> Quantization:
        """256 steps over the range and 0, which must be exact since it pads."""
        low, high = self.joined(Range(0, 0))
        scale = float(np.float32(max((high - low) / 255, _LEAST_SCALE) if high > low else 1 / 255))
        return Quantization(scale=scale, zero_point=min(127, round(-128 - low / scale)))


def ranges(network: BaseNetwork, blocks: Iterable[Mapping[str, Array]]) -> dict[str, Range]:
    """Of every value in a trace, over rows that are taken a few at a time."""
    names, found, count = network.names, dict[str, Range](), 0
    for given in blocks:
        rows, step = len(next(iter(given.values()))), rows_at_once(network.sized_for(given).names)
        for start in range(0, rows, step):
            trace = network.replay(
                {name: x[start : start + step] for name, x in given.items()}, names.forward
            )
            require_finite(trace, names, count + start)
            for name, values in trace.items():
                own = Range.of(values)
                found[name] = found.get(name, own).joined(own)
        count += rows
    if not count:
        raise InputError("quantizing needs rows like those that the network will meet; there are none")
    for name, (low, high) in found.items():
        if (size := max(-low, high)) > _LARGEST_VALUE:
            raise InputError(
                f"cannot quantize: {name} reaches {size:.3g}, which is too large for a float32 scale"
            )
    return found


def integers(values: Array, how: Quantization) -> Array:
    return np.asarray(
        np.clip(np.rint(values.astype(np.float64) / how.step) + how.zero_point, how.low, how.high)
    )


def weighted_sum(weights: Array, bias: Array | None, step: float) -> dict[str, Any]:
    """The fields of an integer layer, for float64 weights with the neurons first and an input of this scale."""
    rows = weights.reshape(len(weights), -1)
    needed = np.abs(rows).max(axis=1) / 127
    if bias is not None:  # Beside tiny weights, a bias would not fit its 32 bits.
        needed = np.maximum(needed, np.abs(bias) / step / _LARGEST_BIAS)
    scales = np.maximum(needed, _LEAST_SCALE).astype(np.float32)
    wide = scales.astype(np.float64)
    return {
        "weights": np.clip(np.rint(rows / wide[:, None]), -127, 127).reshape(weights.shape),
        "weight_scale": shortest(scales),  # A float64 spec would write all 17 digits.
        "bias": False if bias is None else np.rint(bias / (wide * step)),
    }
