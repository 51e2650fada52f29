"""Heat maps: an array of any shape as a few tiles of coloured cells."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import numpy as np

from nnspec.ir.memory import View
from nnspec.typing import Array, Shape
from nnspec.views.draw import colours, svg
from nnspec.views.draw.channels import Border
from nnspec.views.draw.marks import Mark, unmarked

_GUTTER, _LARGEST_CELL, _SMALLEST_CELL, _THINNEST = 6, 32, 2, 14
SMALLEST_WRITTEN_CELL, _LONGEST_UNFOLDED = 17, 16
_MOST_FULL_CELLS, _FULL_SIDE = 150, 404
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
    border: Border = ((0, 0), (0, 0))
    """Cells of padding round each tile: above and below, and on the left and the right."""

    @classmethod
    def of(
        cls,
        shape: Shape,
        side: float,
        most_across: int,
        channel_axis: int | None = None,
        border: Border = (),
        may_grow: bool = False,
    ) -> Self:
        """Fit a square of `side`. Of many channels the first are shown, and of many cells an even sample.

        If it `may_grow`, a small array takes the room that its figures need.
        """
        (channels, rows, columns), strides = as_tiles(shape, channel_axis)
        if may_grow and math.prod(shape) <= _MOST_FULL_CELLS:
            side, most_across = _FULL_SIDE, 4
        border = ((0, 0), (0, 0), *border)[-2:] if shape[-2:] == (rows, columns) else cls.border
        high, wide = rows + sum(border[0]), columns + sum(border[1])
        if (
            len(shape) == 4 and min(shape) > 1
        ):  # Kernels: a row for each filter, and a column for each channel.
            across, down = min(shape[1], most_across), min(shape[0], most_across)
            tiles = (np.arange(down)[:, None] * shape[1] + np.arange(across)).ravel()
        else:
            tiles = np.arange(count := min(channels, most_across**2))
            across = min(range(1, count + 1), key=lambda n: (max(n * wide, -(-count // n) * high), n))
            down = -(-count // across)
        room = (side - _GUTTER * (across - 1)) / across, (side - _GUTTER * (down - 1)) / down
        cell = min(room[0] / wide, room[1] / high, _LARGEST_CELL)
        if cell < 2 * _SMALLEST_CELL and any(map(any, border)):
            return cls.of(shape, side, most_across, channel_axis)
        width, height = (
            min(max(cell * n, _THINNEST), most) for n, most in zip((wide, high), room, strict=True)
        )
        picked = np.ix_(tiles, _sample(rows, height), _sample(columns, width))
        cells = sum(index * stride for index, stride in zip(picked, strides, strict=True))
        size = width * columns / wide, height * rows / high
        return cls(np.where(cells < math.prod(shape), cells, -1), across, *size, channels, border)

    @classmethod
    def of_view(cls, view: View, width: float, height: float) -> Self:
        """One tile of a view's rows and columns, whose cells are places in its buffer."""
        picked = np.ix_(_sample(view.shape[0], height), _sample(view.shape[1], width))
        cells = view.offset + picked[0] * view.strides[0] + picked[1] * view.strides[1]
        return cls(cells[None], 1, width, height, 1)

    def in_buffer_of(self, view: View) -> Self:
        """For a map of a view's values: the same, of the buffer that holds them."""
        if view.is_whole:
            return self
        return replace(self, cells=view.array(np.arange(view.buffer.size)).ravel()[self.cells])

    @property
    def width(self) -> float:
        return self.across * (self._outer[2] + _GUTTER) - _GUTTER

    @property
    def height(self) -> float:
        return -(-len(self.cells) // self.across) * (self._outer[3] + _GUTTER) - _GUTTER

    @property
    def has_border(self) -> bool:
        return any(map(any, self.border))

    @property
    def _outer(self) -> Box:
        """A tile with its border, from the tile's own corner."""
        (above, below), (left, right) = self.border
        width, height = self.tile_width / self.cells.shape[2], self.tile_height / self.cells.shape[1]
        return (
            -left * width,
            -above * height,
            self.tile_width + (left + right) * width,
            self.tile_height + (above + below) * height,
        )

    def draw(
        self, values: Array | None, x: float, y: float, peak: float = 0, zero: int = 0, mark: Mark = unmarked
    ) -> str:
        """With its middle at (x, y), and darkest from `peak` on. Without values the tiles show their empty cells.

        The value `zero` has no colour.
        """
        parts, borders, (_, rows, columns) = [], [], self.cells.shape
        width, height = self.tile_width / columns, self.tile_height / rows
        levels = None
        if values is not None:
            peak = peak or max(float(values.max()) - zero, zero - float(values.min()))
            levels = colours.levels(
                (values.ravel()[self.cells].astype(np.float64) - zero).clip(-peak, peak), peak
            )
        for tile, (left, top) in enumerate(self._corners(x, y)):
            box: svg.Attributes = {"x": left, "y": top, "width": self.tile_width, "height": self.tile_height}
            if self.has_border:
                outer_left, outer_top, *size = self._outer
                borders.append(padding(left + outer_left, top + outer_top, *size, width, height))
            if levels is None:
                lines = _lines(left, top, self.tile_width, self.tile_height, width, height, "#fff")
                parts += [svg.element("rect", **box, fill=colours.EMPTY), lines]
            else:
                runs = _runs(np.where(self.cells[tile] < 0, 0, levels[tile]))
                placed = (
                    f"matrix({width:.4f} 0 0 {height:.4f} {svg.length(left)} {svg.length(top + height / 2)})"
                )
                parts.append(svg.element("rect", **box, fill=colours.shade(0)))
                parts.append(svg.element("g", runs, transform=placed, shape_rendering="crispEdges"))
            parts.append(svg.element("rect", **box, fill="none", stroke=svg.OUTLINE))
        if values is not None and min(width, height) >= SMALLEST_WRITTEN_CELL:
            parts += self._figures(values, x, y, peak, zero)
        return "".join(borders) + mark("".join(parts), "heat", zero=zero, **self._grid(x, y))

    def veil(self, is_hidden: Array, left: float, top: float) -> str:
        """Grey over some columns of a lone tile."""
        shown = is_hidden[_sample(len(is_hidden), self.tile_width)]
        width, outline = self.tile_width / len(shown), list[str | float]()
        for column in np.flatnonzero(shown).tolist():
            outline += ("M", left + column * width, top, "h", width, "v", self.tile_height, "h", -width, "z")
        return svg.path(*outline, fill=svg.RULE, fill_opacity=0.85) if outline else ""

    def _figures(self, values: Array, x: float, y: float, peak: float, zero: int) -> Iterator[str]:
        """Each cell's number, if all of them fit."""
        boxes = dict(self.boxes(x, y))
        *_, width, height = next(iter(boxes.values()))
        labels = {cell: svg.short(float(values.flat[cell])) for cell in boxes}
        size = min(12, height - 6, (width - 4) / max(svg.text_width(w, 1) for w in labels.values()))
        if size < 9 or 0 < colours.peak_of(values) < 0.05:  # Two decimals would tell nothing.
            return
        for cell, (left, top, *_) in boxes.items():
            ink = colours.ink_on(int(colours.levels(np.asarray(float(values.flat[cell]) - zero), peak)))
            yield svg.text(labels[cell], left + width / 2, top + height / 2, size, fill=ink)

    def boxes(self, x: float, y: float) -> Iterator[tuple[int, Box]]:
        """Each cell that is shown, with its left, top, width and height."""
        width, height = self.tile_width / self.cells.shape[2], self.tile_height / self.cells.shape[1]
        for tile, (left, top) in zip(self.cells, self._corners(x, y), strict=True):
            for row, column in np.argwhere(tile >= 0).tolist():
                yield int(tile[row, column]), (left + column * width, top + row * height, width, height)

    def _grid(self, x: float, y: float) -> dict[str, object]:
        """`boxes` in brief: a cell's index is the sum of its tile's, its row's and its column's."""
        cells, (_, rows, columns) = self.cells, self.cells.shape
        corners = zip(cells[:, 0, 0].tolist(), self._corners(x, y), strict=True)
        return {
            "tiles": [[first, round(left, 2), round(top, 2)] for first, (left, top) in corners],
            "rows": (cells[0, :, 0] - cells[0, 0, 0]).tolist(),
            "columns": (cells[0, 0, :] - cells[0, 0, 0]).tolist(),
            "size": [round(self.tile_width / columns, 4), round(self.tile_height / rows, 4)],
            "last": int(cells.max()),
        }

    def _corners(self, x: float, y: float) -> Iterator[tuple[float, float]]:
        left, top, width, height = self._outer
        for tile in range(len(self.cells)):
            row, column = divmod(tile, self.across)
            yield (
                x - self.width / 2 + column * (width + _GUTTER) - left,
                y - self.height / 2 + row * (height + _GUTTER) - top,
            )


def padding(left: float, top: float, width: float, height: float, *cell: float) -> str:
    """Empty cells in a dashed frame."""
    box: svg.Attributes = {"x": left, "y": top, "width": width, "height": height}
    frame = svg.element("rect", **box, fill="#fff", stroke=svg.MUTED, stroke_dasharray="3 3")
    return frame + _lines(left, top, width, height, cell[0], cell[1], svg.RULE)


def _lines(left: float, top: float, width: float, height: float, across: float, down: float, ink: str) -> str:
    """Between the cells of a box, which are `across` wide and `down` high."""
    outline: list[str | float] = []
    for row in range(1, round(height / down)):
        outline += ("M", left, top + row * down, "h", width)
    for column in range(1, round(width / across)):
        outline += ("M", left + column * across, top, "v", height)
    return svg.path(*outline, stroke=ink, stroke_width=min(across / 8, 1))


def as_tiles(shape: Shape, channel_axis: int | None) -> tuple[Shape, Shape]:
    """The lengths and strides of (channels, rows, columns)."""
    if channel_axis is None and len(shape) == 3 and shape[2] <= 4 and min(shape[:2]) > 2 * shape[2]:
        channel_axis = 2
    if channel_axis == 2 and len(shape) == 3 and min(shape) > 1:
        return (shape[2], shape[0], shape[1]), (1, shape[1] * shape[2], shape[2])
    is_row, shape = shape[-1] > 1, tuple(length for length in shape if length > 1) or (1,)
    if len(shape) == 1 and shape[0] <= _LONGEST_UNFOLDED:
        shape = (1, *shape) if is_row else (*shape, 1)
    elif len(shape) == 1:  # A list is folded, so that 784 pixels make their 28×28 picture.
        (size,) = shape
        root = math.isqrt(size)
        columns = next((n for n in range(root, root // 2, -1) if size % n == 0), root)
        shape = (-(-size // columns), columns)
    return (math.prod(shape[:-2]), *shape[-2:]), (shape[-2] * shape[-1], shape[-1], 1)


def _sample(count: int, room: float) -> Array:
    shown = min(count, max(int(room // _SMALLEST_CELL), 1))
    return (2 * np.arange(shown, dtype=np.int64) + 1) * count // (2 * shown)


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
