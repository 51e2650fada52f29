"""Where one row's values live: flat buffers, and the strided views through which steps read and write them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nnspec.typing import Shape


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    name: str
    """The parameter's name, or that of the layer that fills it."""
    size: int
    shared: bool = False
    """Whether all rows see the same values, as they do with a parameter."""


class View(NamedTuple):
    """Element (i, j, ...) is the buffer's value at `offset + i * strides[0] + j * strides[1] + ...`."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def of(buffer: Buffer, shape: Shape) -> "View":
        """The whole buffer, in row-major order."""
        return View(buffer, shape, row_major(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether this is the whole buffer in row-major order."""
        axes = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return self.size == self.buffer.size and all(n == 1 or a == b for n, a, b in axes)

    def on(self, buffer: Buffer) -> "View":
        """The same cells of another buffer."""
        return View(buffer, self.shape, self.strides, self.offset)

    def reshape(self, shape: Shape) -> "View":
        assert self.is_whole and math.prod(shape) == self.size
        return View.of(self.buffer, shape)

    def transpose(self, axes: Sequence[int]) -> "View":
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.strides))
        return View(self.buffer, shape, strides, self.offset)

    def move_axis(self, source: int, destination: int) -> "View":
        axes = list(range(len(self.shape)))
        axes.insert(destination % len(axes), axes.pop(source))
        return self.transpose(axes)

    def split_first(self, groups: int) -> "View":
        """(groups · n, ...) as (groups, n, ...)."""
        n = self.shape[0] // groups
        return View(
            self.buffer, (groups, n, *self.shape[1:]), (n * self.strides[0], *self.strides), self.offset
        )

    def narrow(self, axis: int, start: int, length: int) -> "View":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return View(self.buffer, shape, self.strides, self.offset + start * self.strides[axis])

    def repeat(self, axis: int, lengths: Shape) -> "View":
        """New axes from position `axis` on, along which the values repeat."""
        shape = (*self.shape[:axis], *lengths, *self.shape[axis:])
        strides = (*self.strides[:axis], *(0 for _ in lengths), *self.strides[axis:])
        return View(self.buffer, shape, strides, self.offset)

    def along(self, axis: int, shape: Shape) -> "View":
        """A list laid along one axis of `shape`, and repeated along the others."""
        return self.repeat(1, shape[axis + 1 :]).repeat(0, shape[:axis])

    def broadcast(self, shape: Shape) -> "View":
        """Stretch to `shape` by NumPy's rule."""
        if self.shape == shape:
            return self
        full = self.repeat(0, shape[: len(shape) - len(self.shape)])
        strides = tuple(0 if n == 1 else stride for n, stride in zip(full.shape, full.strides, strict=True))
        return View(self.buffer, shape, strides, self.offset)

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


def row_major(shape: Shape) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)
