"""A sequence's values with time running across: a strip for each gate and state, and a map for each head."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from nnspec.compiler.graph import Node
from nnspec.ir.memory import Buffer, View
from nnspec.layers.wording import HEAD, KEY, STEP, Wording
from nnspec.rows import free_shape_text
from nnspec.typing import Array, FreeShape
from nnspec.views.draw import colours, svg
from nnspec.views.draw.heat import Box, HeatMap
from nnspec.views.draw.marks import Mark, unmarked
from nnspec.views.explain.example import Candidates, Example
from nnspec.views.explain.stages import Stage, skipped_steps, stages_of
from nnspec.views.explain.timeline import Timeline, word

_WORD_SIZE, _TITLE_SIZE, _WIDEST_WORD = 13, 12, 100
_STEP, _WIDEST_STEP, _WIDEST_STRIP, _MOST_LABELLED = 38, 62, 340, 24
_UNIT, _TALLEST_STRIP, _TALLEST_PART = 24, 200, 66
_TITLE, _APART, _ARROWS, _MOST_HEADS = 18, 8, 16, 4


class Tile(NamedTuple):
    """One heat map, placed from the top left corner of its sheet."""

    title: str
    buffer: Buffer
    heat: HeatMap
    left: float
    top: float
    scale: Literal["own", "gate", "thin"] = "own"
    """A gate is darkest at 1. Attention spread over many keys would vanish beside its few largest weights."""


class Ruler(NamedTuple):
    """The labels of an axis of steps, under a tile or on its left."""

    view: View
    axis: int
    tile: Tile
    is_across: bool
    room: float
    """That of the widest label."""

    @property
    def steps(self) -> int:
        return self.view.shape[self.axis]

    @property
    def pitch(self) -> float:
        return (self.tile.heat.width if self.is_across else self.tile.heat.height) / self.steps

    @property
    def is_turned(self) -> bool:
        return self.is_across and self.steps <= _MOST_LABELLED and self.room + 3 > self.pitch

    @property
    def depth(self) -> float:
        """The height that labels under a tile take."""
        return self.room + 10 if self.is_turned else _WORD_SIZE + 8


class Sheet:
    """It stands where a heat map would. `view` is (steps), (steps, features) or (features, steps)."""

    def __init__(
        self,
        view: View,
        node: Node | None,
        wording: Wording,
        timeline: Timeline,
        rows: Candidates | None,
        classes: Sequence[str],
    ) -> None:
        """`classes` are the words that its features stand for, if any do."""
        self._node, self._wording, self._timeline, self._rows = node, wording, timeline, rows
        self.tiles: list[Tile] = []
        self._rulers: list[Ruler] = []
        self._notes: list[str] = []
        self._axis = (0 if view.shape[1:] else None) if wording.parts else timeline.step_axis(view)
        self.height = 0.0
        stages = stages_of(node, wording) if node else []
        for stage in stages:
            if stage.axes == (HEAD, STEP, KEY) and stage.part.is_drawn:
                self._add_heads(stage)
        strips = [
            (f"{s.part.title} {s.symbol}", s.view) for s in stages if wording.recurrence and s.part.is_drawn
        ]
        if not strips:
            strips = [("result" if self.tiles else "", view)]
        self._add_strips(strips)
        self._strips, self._states = [*self.tiles], self.tiles[-1]
        if len(view.shape) == 1 and stages:
            self._add_last(view)
        has_room = self._states.heat.height >= _WORD_SIZE * len(classes)
        self._classes = [svg.fitted(each, _WORD_SIZE, _WIDEST_WORD) for each in classes if has_room]
        words = max((svg.text_width(each, _WORD_SIZE) + 8 for each in self._classes), default=0)
        left = min([0.0, *(r.tile.left - r.room - 6 for r in self._rulers if not r.is_across)])
        self._left, self.width = left, max(self._right(tile) for tile in self.tiles) + words - left

    @staticmethod
    def fits(view: View, node: Node | None, wording: Wording, timeline: Timeline) -> bool:
        if node and wording.recurrence:
            return len(node.inputs[0].shape) == 2
        return len(view.shape) <= 2 and timeline.step_axis(view) is not None

    @property
    def lowest(self) -> Buffer:
        """The values of the strip at the bottom."""
        return self._states.buffer

    def notes(self, shape: FreeShape) -> list[str]:
        """Its captions, the last of which is its shape."""
        lengths = [free_shape_text((length,)) for length in shape]
        if self._axis is not None:
            lengths[self._axis] += " step" if shape[self._axis] == 1 else " steps"
        return [*self._notes, " × ".join(lengths)]

    def boxes(self, x: float, y: float) -> Iterator[tuple[Buffer, int, Box]]:
        for tile in self.tiles:
            yield from ((tile.buffer, *each) for each in tile.heat.boxes(*self._middle(tile, x, y)))

    def draw(
        self,
        example: Example | None,
        arrays: Mapping[Buffer, Array],
        x: float,
        y: float,
        zero: int,
        is_backward: bool,
        mark: Mark,
    ) -> str:
        """With its middle at (x, y). `arrays` are the example's values, or their gradients."""
        parts = []
        for tile in self.tiles:
            left, top = self._corner(tile, x, y)
            values = arrays.get(tile.buffer)
            peak = 0 if values is None or is_backward else self._peak(tile, values.astype(np.float64) - zero)
            own = partial(mark, array=tile.buffer, scale=tile.scale)
            parts.append(tile.heat.draw(values, *self._middle(tile, x, y), peak, zero, own))
            parts.append(svg.text(tile.title, left, top - _TITLE / 2, _TITLE_SIZE, "start", svg.MUTED))
        for ruler in self._rulers:
            parts += self._labels(ruler, example, mark, *self._corner(ruler.tile, x, y))
        (left, top), states = self._corner(self._states, x, y), self._states.heat
        for count, each in enumerate(self._classes):
            down = (count + 0.5) * states.height / len(self._classes)
            parts.append(svg.text(each, left + states.width + 8, top + down, _WORD_SIZE, "start"))
        if self._wording.recurrence:
            parts += self._turns(example, x, y, is_backward, mark)
        return "".join(parts)

    def _peak(self, tile: Tile, values: Array) -> float:
        """What the darkest shade stands for."""
        if tile.scale == "gate":
            return max(colours.peak_of(values), 1)
        if tile.scale == "thin":
            return float(np.quantile(values.ravel()[tile.heat.cells], 0.98))
        return colours.peak_of(values)

    def _add_heads(self, stage: Stage) -> None:
        """A row for each query and a column for each key."""
        view = stage.view
        heads, queries, keys = view.shape
        shown = min(heads, _MOST_HEADS)
        across = min(shown, 2)
        side = _WIDEST_STRIP / min(shown, 1.4)
        cell = max(
            min(self._pitch(view, 2), side / max(queries, keys)),
            14 if max(queries, keys) <= _MOST_LABELLED else 0,
        )
        width, height = (max(cell * count, 14) for count in (keys, queries))
        for first in range(0, shown, across):
            for head in range(first, min(first + across, shown)):
                title = f"head {head}" if heads > 1 else stage.part.title
                left = (head - first) * (max(width, svg.text_width(title, _TITLE_SIZE)) + 14)
                heat = HeatMap.of_view(view.at(head), width, height)
                tile = Tile(title, view.buffer, heat, left, self.height + _TITLE)
                self.tiles.append(tile := tile._replace(scale="thin") if keys > _MOST_LABELLED else tile)
                if head == first:
                    self._rulers.append(Ruler(view, 1, tile, False, self._room(view, 1)))
                self._rulers.append(Ruler(view, 2, tile, True, self._room(view, 2)))
            self.height += _TITLE + height + self._rulers[-1].depth + _APART
        self._notes = ["a row for each query", *([f"first {shown} heads"] if shown < heads else [])]

    def _add_strips(self, strips: Sequence[tuple[str, View]]) -> None:
        """One under the other, so that they share the labels of their steps."""
        last = strips[-1][1]
        axis = self._axis or 0
        steps, room = last.shape[axis], self._room(last, axis)
        width = (
            self.tiles[0].heat.width
            if self.tiles and steps == self._rulers[-1].steps
            else self._pitch(last, axis) * steps
        )
        tallest = _TALLEST_PART if strips[1:] else _TALLEST_STRIP * (0.7 if self.tiles else 1)
        width = min(width, _WIDEST_STRIP)
        left = max(
            (max(map(self._right, self.tiles), default=0) - width) / 2, 0
        )  # In the middle, under any heads.
        for title, view in strips:
            across = view.move_axis(axis, -1) if view.shape[1:] else view.repeat(0, (1,))
            units = across.shape[0]
            height = min(_UNIT * units, max(tallest, 17 * units if units <= 4 else 0))
            self.height += _TITLE if title else 0
            heat = HeatMap.of_view(across, width, height)
            self.tiles.append(
                Tile(title, view.buffer, heat, left, self.height, "own" if view is last else "gate")
            )
            self.height += height + 3
        self._rulers.append(ruler := Ruler(last, axis, self.tiles[-1], True, room))
        self.height += ruler.depth + (_ARROWS if self._wording.recurrence else 0)

    def _add_last(self, view: View) -> None:
        """The one state that a layer keeps, beside all of them."""
        heat = HeatMap.of_view(view.repeat(1, (1,)), _STEP, self._states.heat.height)
        self.tiles.append(Tile("last", view.buffer, heat, self._right(self._states) + 14, self._states.top))

    def _pitch(self, view: View, axis: int) -> float:
        """A step's width: wide enough for its word to stay level, unless that is too wide."""
        needed = self._room(view, axis) + 6
        return max(_STEP, needed) if needed <= _WIDEST_STEP else _STEP

    def _room(self, view: View, axis: int) -> float:
        """For the widest label that any row has."""
        given, count = self._timeline.source(view, axis), view.shape[axis]
        if not (given and self._rows) or count > _MOST_LABELLED:
            return svg.text_width(str(count - 1), _WORD_SIZE)
        tokens = np.unique(self._rows.inputs[given.name]).tolist()
        widths = (svg.text_width(word(given, token), _WORD_SIZE) for token in tokens if math.isfinite(token))
        return min(max(widths, default=0), _WIDEST_WORD)

    def _labels(
        self, ruler: Ruler, example: Example | None, mark: Mark, left: float, top: float
    ) -> Iterator[str]:
        """Each step's word or number. Of many steps, the numbers of the first and the last."""
        heat, is_long = ruler.tile.heat, ruler.steps > _MOST_LABELLED
        below = top + heat.height + (_ARROWS if self._wording.recurrence else 0)
        given = self._timeline.source(ruler.view, ruler.axis)
        length = heat.width if ruler.is_across else heat.height
        for step in (
            (0, ruler.steps - 1)[: 1 + (length > 2 * ruler.room + 8)] if is_long else range(ruler.steps)
        ):
            own = example and not is_long and self._timeline.word(example, ruler.view, ruler.axis, step)
            label = svg.fitted(own or str(step), _WORD_SIZE, _WIDEST_WORD)
            along, ink = (step + 0.5) * ruler.pitch, svg.INK if own else svg.MUTED
            size = _WORD_SIZE if is_long else min(_WORD_SIZE, ruler.pitch / 1.25)
            marked = (
                partial(mark, input=given.name, cell=step, room=ruler.room) if own and given else unmarked
            )
            if not ruler.is_across:
                y = top + min(max(along, 6), heat.height - 6)
                yield marked(svg.text(label, left - 6, y, size, "end", ink), "word")
            elif ruler.is_turned:
                turned = f"translate({svg.length(left + along)} {svg.length(below + 6)}) rotate(-90)"
                yield svg.element(
                    "g", marked(svg.text(label, 0, 0, size, "end", ink), "word"), transform=turned
                )
            else:
                anchor = ("end" if step else "start") if is_long else "middle"
                yield marked(svg.text(label, left + along, below + 12, size, anchor, ink), "word")

    def _turns(
        self, example: Example | None, x: float, y: float, is_backward: bool, mark: Mark
    ) -> Iterator[str]:
        """An arrow from each step to the next that it feeds, and a veil over the steps that are skipped."""
        assert self._node and self._wording.recurrence
        ruler, (left, top) = self._rulers[-1], self._corner(self._states, x, y)
        is_long, width = ruler.steps > _MOST_LABELLED, self._states.heat.width
        middles = [0, width] if is_long else [(step + 0.5) * ruler.pitch for step in range(ruler.steps)]
        way = -1 if self._wording.recurrence.reverse != is_backward else 1
        level = top + self._states.heat.height + _ARROWS / 2 + 2
        for start, end in zip(middles[::way], middles[::way][1:], strict=False):
            tip = left + end - 3 * way
            yield svg.path(
                "M", left + start + 3 * way, level, "H", tip - 4 * way, stroke=svg.INK, stroke_width=1.3
            )
            yield svg.path("M", tip, level, "l", -6 * way, -3.5, "v 7 z", fill=svg.INK)
        if example and self._wording.recurrence.has_mask:
            for tile in self._strips:
                box = (*self._corner(tile, x, y), tile.heat.width, tile.heat.height)
                veil = tile.heat.veil(skipped_steps(example, self._node), *box[:2])
                yield mark(veil, "veil", array=self._node.inputs[-1].buffer, box=box)

    def _right(self, tile: Tile) -> float:
        return tile.left + max(tile.heat.width, svg.text_width(tile.title, _TITLE_SIZE))

    def _corner(self, tile: Tile, x: float, y: float) -> tuple[float, float]:
        return x - self.width / 2 - self._left + tile.left, y - self.height / 2 + tile.top

    def _middle(self, tile: Tile, x: float, y: float) -> tuple[float, float]:
        left, top = self._corner(tile, x, y)
        return left + tile.heat.width / 2, top + tile.heat.height / 2
