"""Simple things that may have happened to an array on its way into a port's layer, whatever the array is."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from nnspec.checks.compare.precision import HALVES, to_bits
from nnspec.typing import Array, Shape

Change = Callable[[Array], Array]
"""Of values as (rows, *shape)."""


def changes(shape: Shape, axes: Sequence[str], has_rows: bool) -> Iterator[tuple[str, Change]]:
    """Each with its wording, the plainest first. `axes` says what a place on each of the shape's is called."""
    yield "all 0", np.zeros_like
    yield "all 1", np.ones_like
    yield "negated", np.negative
    if has_rows:
        yield "that of the first row in every row", lambda x: np.broadcast_to(x[:1], x.shape)
        yield "that of the row before", partial(np.roll, shift=1, axis=0)
        yield "that of the next row", partial(np.roll, shift=-1, axis=0)
    yield from _orders(shape, axes)
    yield from _functions()
    for axis in (axis for axis, length in enumerate(shape) if length > 3):
        length, at = shape[axis], np.indices(shape, sparse=True)[axis]
        # A loop that is unrolled by n may forget what is left over, and a count of bytes is four times too few.
        usual = {length // 2, length // 4, *(length // n * n for n in (2, 4, 8, 16)), *shape}
        for kept in sorted(
            n for n in usual.union(range(length) if length <= 64 else ()) if 1 < n < length - 1
        ):
            yield f"0 from {axes[axis]} {kept} on", partial(np.multiply, at < kept)


def _orders(shape: Shape, axes: Sequence[str]) -> Iterator[tuple[str, Change]]:
    places = np.arange(np.prod(shape)).reshape(shape)

    def read(index: Array) -> Change:
        return lambda x: x.reshape(len(x), -1).take(index.ravel(), axis=1, mode="wrap").reshape(x.shape)

    long = [axis for axis, length in enumerate(shape) if length > 1]
    for axis in long:
        word, length = axes[axis], shape[axis]
        at = np.indices(shape, sparse=True)[axis]
        for which, end in (("first", 0), ("last", length - 1)):
            yield f"0 in the {which} {word}", partial(np.multiply, at != end)
            yield f"0 but in the {which} {word}", partial(np.multiply, at == end)
            yield f"that of the {which} {word} in every {word}", read(places.take([end] * length, axis))
        for which, shift in (("next", -1), ("previous", 1)):
            yield f"that of the {which} {word} in each {word}", read(np.roll(places, shift, axis))
        yield f"in reverse order, {word} by {word}", read(np.flip(places, axis))
        yield f"summed up from {word} to {word}", partial(np.cumsum, axis=axis + 1)
        yield f"0 in every other {word}", partial(np.multiply, at % 2 == 0)
    if len(long) > 1:
        for shift, which in ((1, "late"), (-1, "early")):
            yield f"read one place too {which} in memory", read(places + shift)
        yield "in reverse order", read(np.flip(places))
        for order in itertools.islice(itertools.permutations(range(len(shape))), 1, 24):
            words = ", ".join(axes[axis] for axis in order)
            yield f"stored as ({words})", read(places.transpose(order))
            yield (
                f"read as ({words})",
                read(places.reshape(np.take(shape, order)).transpose(np.argsort(order))),
            )
        index, strides = np.indices(shape), np.array(places.strides) // places.itemsize
        for axis in long[:-1]:
            own = int(strides[axis])
            for other in sorted({own - 1, own + 1, 1, *shape, own // shape[axis + 1] * shape[axis]} - {own}):
                wording = f"read with {other} values from one {axes[axis]} to the next, in place of {own}"
                yield wording, read(places + index[axis] * (other - own))


def _functions() -> Iterator[tuple[str, Change]]:
    yield "without its signs", np.abs
    yield "0 where negative", partial(np.maximum, 0)
    yield "squared", np.square
    yield "replaced by its square root", np.sqrt
    yield "replaced by its reciprocal", np.reciprocal
    yield "subtracted from 1", partial(np.subtract, 1)
    yield "cut to ±1", lambda x: np.clip(x, -1, 1)
    yield "read as signed bytes", lambda x: (x + 128) % 256 - 128
    ways: dict[str, Change] = {"cut": np.trunc, "rounded": np.rint, "rounded down": np.floor}
    for verb, way in ways.items():
        yield f"{verb} to whole numbers", way
        for bits in (4, 7, 8, 10, 12, 15):
            yield f"{verb} to multiples of 1/{2**bits}", partial(_on_grid, way, 2**bits)
    for decimals in range(1, 6):
        yield f"rounded to {decimals} decimal{'s' * (decimals > 1)}", partial(_on_grid, np.rint, 10**decimals)
    yield "rounded to 8-bit integers with one scale", lambda x: _on_grid(np.rint, 127 / np.abs(x).max(), x)
    for name, bits in HALVES.items():
        yield f"rounded to {name}", partial(to_bits, bits)


def _on_grid(way: Change, parts: float, x: Array) -> Array:
    return way(x * parts) / parts
