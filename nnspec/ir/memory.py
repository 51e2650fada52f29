"""Where values live: flat buffers, and the strided views through which steps read and write them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from nnspec.typing import Array, DType, Shape

Role = Literal["row", "constant", "total"]
"""Each row has values of its own; all rows read the same, as they do a parameter; or all rows add to one sum."""


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    name: str
    """The parameter's name, or that of the layer that fills it. It is for people, and need not be unique."""
    size: int
    dtype: DType
    role: Role = "row"


class View(NamedTuple):
    """Cell (i, j, ...) is the buffer's value at `offset + i * strides[0] + j * strides[1] + ...`."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def of(buffer: Buffer, shape: Shape) -> "View":
        """The whole buffer, in row-major order."""
        return View(buffer, shape, row_major(shape))

    @staticmethod
    def new(name: str, shape: Shape, dtype: DType, role: Role = "row") -> "View":
        return View(Buffer(name, math.prod(shape), dtype, role), shape, row_major(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> tuple[int, int]:
        """The first and the last place in the buffer that it touches."""
        back, forth = _reach(self.shape, self.strides)
        return self.offset + back, self.offset + forth

    @property
    def is_distinct(self) -> bool:
        """Whether its cells are sure to lie in different places."""
        return not tangled_axes(self.shape, self.strides)

    @property
    def covers(self) -> bool:
        """Whether this is every value of the buffer once, in any order."""
        return self.size == self.buffer.size and self.is_distinct

    @property
    def is_whole(self) -> bool:
        """Whether this is the whole buffer in row-major order."""
        axes = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return self.size == self.buffer.size and all(n == 1 or a == b for n, a, b in axes)

    def place(self, index: Sequence[int]) -> int:
        """Where in the buffer a cell lies."""
        return self.offset + sum(int(i) * stride for i, stride in zip(index, self.strides, strict=True))

    def array(self, storage: Array, axis: int = 0) -> Array:
        """The cells of a contiguous array that holds the buffer along `axis`. Its other axes stay."""
        shape, strides, step = storage.shape, storage.strides, storage.strides[axis]
        return np.ndarray(
            (*shape[:axis], *self.shape, *shape[axis + 1 :]),
            storage.dtype,
            storage,
            self.offset * step,
            (*strides[:axis], *(stride * step for stride in self.strides), *strides[axis + 1 :]),
        )

    def on(self, buffer: Buffer) -> "View":
        """The same cells of another buffer."""
        return View(buffer, self.shape, self.strides, self.offset)

    def reshape(self, shape: Shape) -> "View":
        assert self.is_whole and math.prod(shape) == self.size
        return View.of(self.buffer, shape)

    def transpose(self, axes: Sequence[int]) -> "View":
        """Its axes in another order. One that is left out stays at its first cell."""
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.strides))
        return View(self.buffer, shape, strides, self.offset)

    def move_axis(self, source: int, destination: int) -> "View":
        axes = list(range(len(self.shape)))
        axes.insert(destination % len(axes), axes.pop(source))
        return self.transpose(axes)

    def split(self, axis: int, groups: int) -> "View":
        """An axis of groups · n cells as two, of `groups` and of n."""
        n, stride = self.shape[axis] // groups, self.strides[axis]
        shape = (*self.shape[:axis], groups, n, *self.shape[axis + 1 :])
        return View(self.buffer, shape, (*self.strides[:axis], n * stride, *self.strides[axis:]), self.offset)

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> "View":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], self.strides[axis] * step, *self.strides[axis + 1 :])
        return View(self.buffer, shape, strides, self.offset + start * self.strides[axis])

    def flip(self, axis: int) -> "View":
        return self.narrow(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def at(self, *index: int) -> "View":
        """What is left at one place on the first axes."""
        offset = self.offset + sum(i * stride for i, stride in zip(index, self.strides, strict=False))
        return View(self.buffer, self.shape[len(index) :], self.strides[len(index) :], offset)

    def repeat(self, axis: int, lengths: Shape) -> "View":
        """New axes from position `axis` on, along which the values repeat."""
        shape = (*self.shape[:axis], *lengths, *self.shape[axis:])
        strides = (*self.strides[:axis], *(0,) * len(lengths), *self.strides[axis:])
        return View(self.buffer, shape, strides, self.offset)

    def without_repeats(self) -> "View":
        """Each place that it touches, without the axes along which it stands still."""
        return self.transpose([axis for axis, stride in enumerate(self.strides) if stride])

    def along(self, axis: int, shape: Shape) -> "View":
        """A list laid along one axis of `shape`, and repeated along the others."""
        return self.repeat(1, shape[axis + 1 :]).repeat(0, shape[:axis])

    def broadcast(self, shape: Shape) -> "View":
        """Stretch to `shape` by NumPy's rule."""
        if self.shape == shape:
            return self
        return View(self.buffer, shape, _stretched(self.shape, self.strides, shape), self.offset)

    def windows(self, size: Shape, stride: Shape, dilation: Shape) -> "View":
        """(channels, *space) as (channels, *positions, *cells of the window)."""
        axes = list(zip(self.shape[1:], self.strides[1:], size, stride, dilation, strict=True))
        positions = [(n - (cells - 1) * gap - 1) // hop + 1 for n, _, cells, hop, gap in axes]
        hops = [step * hop for _, step, _, hop, _ in axes]
        gaps = [step * gap for _, step, _, _, gap in axes]
        shape, strides = (self.shape[0], *positions, *size), (self.strides[0], *hops, *gaps)
        # The stride of an axis with one cell is never used, and could be larger than an address.
        strides = tuple(step if n > 1 else 0 for n, step in zip(shape, strides, strict=True))
        return View(self.buffer, shape, strides, self.offset)


def completed(shape: Sequence[int], size: int) -> Shape:
    """`shape` with a lone −1 replaced by whatever is left of `size`."""
    rest = size // (abs(math.prod(shape)) or 1) if shape.count(-1) == 1 else -1
    return tuple(rest if n == -1 else n for n in shape)


def merge_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The same cells in the same order on fewer axes: neighbours merge where every view runs on across them."""
    axes: list[tuple[int, Shape]] = []
    for length, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if length == 1:
            continue
        if axes and all(outer == step * length for outer, step in zip(axes[-1][1], steps, strict=True)):
            length *= axes.pop()[0]
        axes.append((length, steps))
    return tuple(n for n, _ in axes), [tuple(steps[i] for _, steps in axes) for i in range(len(strides))]


# The layers of a deep network share a few shapes, so the geometry below is worth remembering.


@lru_cache(1024)
def row_major(shape: Shape) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


@lru_cache(1024)
def broadcast_shape(*shapes: Shape) -> Shape:
    """The shape that all of `shapes` stretch to, if they do."""
    rank = max(map(len, shapes))
    return tuple(map(max, zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)))


def stretch_together(*shapes: Shape) -> bool:
    """Whether, from the last axis back, their lengths are equal or 1."""
    whole = broadcast_shape(*shapes)[::-1]
    return all(n in (1, m) for shape in shapes for n, m in zip(shape[::-1], whole, strict=False))


@lru_cache(1024)
def tangled_axes(shape: Shape, strides: Shape) -> frozenset[int]:
    """The axes along which cells may meet: those left once each that steps over all shorter ones is set aside."""
    axes = sorted((axis for axis, n in enumerate(shape) if n > 1), key=lambda axis: abs(strides[axis]))
    while axes and abs(strides[axes[-1]]) > sum((shape[a] - 1) * abs(strides[a]) for a in axes[:-1]):
        axes.pop()
    return frozenset(axes)


@lru_cache(1024)
def _reach(shape: Shape, strides: Shape) -> tuple[int, int]:
    moves = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    return sum(move for move in moves if move < 0), sum(move for move in moves if move > 0)


@lru_cache(1024)
def _stretched(shape: Shape, strides: Shape, wanted: Shape) -> Shape:
    added = len(wanted) - len(shape)
    assert all(n in (1, m) for n, m in zip(shape, wanted[added:], strict=True)), (shape, wanted)
    return (0,) * added + tuple(0 if n == 1 else stride for n, stride in zip(shape, strides, strict=True))
