"""Heat maps: an array of any shape as a few tiles of coloured cells."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Self

import numpy as np

from nnspec.memory import Shape
from nnspec.numerics.formula import Array
from nnspec.views.draw import colours, svg

_GUTTER, _LARGEST_CELL, _SMALLEST_CELL, _THINNEST = 4, 24, 2, 14
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class HeatMap:
    cells: Array
    """For each (tile, row, column), an index into the flat array, or −1 past the end of a folded list."""
    across: int
    """Tiles side by side."""
    tile_width: float
    tile_height: float
    channels: int
    """How many tiles the whole array would have."""

    @classmethod
    def of(cls, shape: Shape, side: float, most_across: int) -> Self:
        """Fit a square of `side`. Of many channels the first are shown, and of many cells an even sample."""
        (channels, rows, columns), strides = _as_tiles(shape)
        tiles = min(channels, most_across**2)
        across = min(range(1, tiles + 1), key=lambda n: (max(n * columns, -(-tiles // n) * rows), n))
        down = -(-tiles // across)
        room = (side - _GUTTER * (across - 1)) / across, (side - _GUTTER * (down - 1)) / down
        cell = min(room[0] / columns, room[1] / rows, _LARGEST_CELL)
        width, height = (
            min(max(cell * n, _THINNEST), most) for n, most in zip((columns, rows), room, strict=True)
        )
        picked = np.ix_(np.arange(tiles), _sample(rows, height), _sample(columns, width))
        cells = sum(index * stride for index, stride in zip(picked, strides, strict=True))
        return cls(np.where(cells < math.prod(shape), cells, -1), across, width, height, channels)

    @property
    def width(self) -> float:
        return self.across * (self.tile_width + _GUTTER) - _GUTTER

    @property
    def height(self) -> float:
        return -(-len(self.cells) // self.across) * (self.tile_height + _GUTTER) - _GUTTER

    def draw(self, values: Array | None, x: float, y: float) -> str:
        """With its middle at (x, y). Without values the tiles are blank."""
        parts, (_, rows, columns) = [], self.cells.shape
        if values is not None:
            levels = colours.levels(values.ravel()[self.cells], colours.peak_of(values))
        for tile, (left, top) in enumerate(self._corners(x, y)):
            box: svg.Attributes = {"x": left, "y": top, "width": self.tile_width, "height": self.tile_height}
            parts.append(
                svg.element("rect", **box, fill=colours.EMPTY if values is None else colours.shade(0))
            )
            if values is not None:
                runs = _runs(np.where(self.cells[tile] < 0, 0, levels[tile]))
                scale = f"{self.tile_width / columns:.4f} 0 0 {self.tile_height / rows:.4f}"
                corner = f"{svg.length(left)} {svg.length(top + self.tile_height / rows / 2)}"
                parts.append(
                    svg.element(
                        "g", runs, transform=f"matrix({scale} {corner})", shape_rendering="crispEdges"
                    )
                )
            parts.append(svg.element("rect", **box, fill="none", stroke=svg.RULE))
        return "".join(parts)

    def boxes(self, x: float, y: float) -> Iterator[tuple[int, Box]]:
        """Each cell that is shown, with its left, top, width and height."""
        width, height = self.tile_width / self.cells.shape[2], self.tile_height / self.cells.shape[1]
        for tile, (left, top) in zip(self.cells, self._corners(x, y), strict=True):
            for row, column in np.argwhere(tile >= 0).tolist():
                yield int(tile[row, column]), (left + column * width, top + row * height, width, height)

    def _corners(self, x: float, y: float) -> Iterator[tuple[float, float]]:
        for tile in range(len(self.cells)):
            row, column = divmod(tile, self.across)
            left, top = column * (self.tile_width + _GUTTER), row * (self.tile_height + _GUTTER)
            yield x - self.width / 2 + left, y - self.height / 2 + top


def _as_tiles(shape: Shape) -> tuple[Shape, Shape]:
    """The lengths and strides of (channels, rows, columns)."""
    shape = tuple(length for length in shape if length > 1) or (1,)
    if len(shape) == 1:  # A list is folded, so that 784 pixels make their 28×28 picture.
        (size,) = shape
        root = math.isqrt(size)
        columns = next((n for n in range(root, root // 2, -1) if size % n == 0), root)
        shape = (-(-size // columns), columns)
    if len(shape) == 3 and shape[2] <= 4 and min(shape[:2]) >= 16:  # A picture with its colours last.
        return (shape[2], shape[0], shape[1]), (1, shape[1] * shape[2], shape[2])
    return (math.prod(shape[:-2]), *shape[-2:]), (shape[-2] * shape[-1], shape[-1], 1)


def _sample(count: int, room: float) -> Array:
    shown = min(count, max(int(room // _SMALLEST_CELL), 1))
    return (2 * np.arange(shown) + 1) * count // (2 * shown)


def _runs(levels: Array) -> str:
    """A path for each shade, of strokes one cell thick: far shorter than a rectangle for each cell."""
    strokes: defaultdict[int, list[str]] = defaultdict(list)
    for y, row in enumerate(levels.tolist()):
        x = 0
        for level, run in groupby(row):
            count = len(list(run))
            strokes[level].append(f"M{x} {y}h{count}")
            x += count
    return "".join(svg.path("".join(strokes[n]), stroke=colours.shade(n)) for n in sorted(strokes) if n)
