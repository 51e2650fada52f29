"""Seeded values: a SplitMix64 stream for each name, and the uniform and normal values drawn from it."""

import hashlib

import numpy as np
from numpy.typing import DTypeLike

from nnspec.numerics.elementary import log
from nnspec.typing import Array

_BLOCK = 8192
"""Values drawn at a time: few enough to stay in the cache, and even, so that no pair is split."""

_GAMMA = 0x9E3779B97F4A7C15
_STEPS = np.arange(1, _BLOCK + 1, dtype=np.uint64) * np.uint64(_GAMMA)
_MIX_1, _MIX_2 = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_11, _27, _30, _31 = map(np.uint64, (11, 27, 30, 31))


def stream_key(seed: int, name: str) -> int:
    """The state from which the stream called `name`, such as `hidden1.weights`, starts."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{name}".encode()).digest()[:8], "big")


def integers(key: int, count: int, start: int = 0) -> Array:
    """`count` outputs of SplitMix64 as uint64, after skipping `start` of them."""
    outputs = np.empty(count, np.uint64)
    for done in range(0, count, _BLOCK):
        z = outputs[done : done + _BLOCK]
        np.add(_STEPS[: z.size], np.uint64((key + (start + done) * _GAMMA) % 2**64), out=z)
        z ^= z >> _30
        z *= _MIX_1
        z ^= z >> _27
        z *= _MIX_2
        z ^= z >> _31
    return outputs


def uniform(key: int, count: int, low: float, high: float, dtype: DTypeLike) -> Array:
    """low + (high − low) · u in float64, rounded to `dtype`. Overflow is silent."""
    values = np.empty(count, dtype)
    with np.errstate(all="ignore"):
        for done in range(0, count, _BLOCK):
            u = _fractions(key, min(_BLOCK, count - done), done)
            values[done : done + _BLOCK] = low + (float(high) - float(low)) * u
    return values


def normal(key: int, count: int, mean: float, std: float, dtype: DTypeLike) -> Array:
    """The polar method in float64, rounded to `dtype`. Overflow is silent."""
    values = np.empty(count, dtype)
    done = used = 0
    with np.errstate(all="ignore"):
        while done < count:
            # π/4 of the pairs are kept, so this many nearly always finish a small parameter in one round.
            size = min(_BLOCK, 2 * (count - done) + 16)
            z = _polar(2 * _fractions(key, size, used) - 1)[: count - done]
            values[done : done + z.size] = mean + std * z
            done += z.size
            used += size
    return values


def _fractions(key: int, count: int, start: int) -> Array:
    """The top 53 bits of each output, as a float64 in [0, 1)."""
    fractions: Array = (integers(key, count, start) >> _11).view(np.int64) * 2.0**-53
    return fractions


def _polar(coordinates: Array) -> Array:
    """Two standard normal values for each pair of coordinates that lies inside the unit circle."""
    squares = coordinates * coordinates
    s = squares[0::2] + squares[1::2]
    inside = np.flatnonzero((s > 0) & (s < 1))
    s = s[inside]
    f = np.sqrt(-2 * log.evaluate(s) / s)
    values: Array = coordinates.reshape(-1, 2).take(inside, axis=0).ravel() * f.repeat(2)
    return values
