"""Where everything stands: a column for each layer, and the columns in one or more bands."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from nnspec.network import BaseNetwork
from nnspec.views.draw import svg
from nnspec.views.draw.columns import (
    CAPTION_LINE,
    NOTE_SIZE,
    WEIGHT_MAP_SIDE,
    Column,
    Scale,
    columns_for,
    has_weight_map,
    link_kind,
    weight_map_size,
)
from nnspec.views.draw.stacks import Stack, set_heights, stacked
from nnspec.views.explain.example import Candidates

MARGIN = 32
_LANE, _TURN, _NARROWEST, _SLIDE = 14, 72, 680, 16 / 9


class Turn(NamedTuple):
    """From one place to another along the way, each counted from the middle of the column that is left."""

    start: float
    end: float
    y: float
    """The height that it comes to."""


class Skip(NamedTuple):
    source: Column
    readers: list[Column]
    y: float


class Link(NamedTuple):
    before: Column
    column: Column
    turns: Sequence[Turn] = ()
    """Where an arrow changes its height: once, and once more for each stack that it passes."""


class Band(NamedTuple):
    columns: list[Column]
    links: list[Link]
    skips: list[Skip]


class Layout(NamedTuple):
    scale: Scale
    bands: list[Band]
    width: float
    bottom: float

    @property
    def columns(self) -> list[Column]:
        return [column for band in self.bands for column in band.columns]


def lay_out(network: BaseNetwork, rows: Candidates | None) -> Layout:
    every, scale = columns_for(network, rows)
    if stacks := stacked(every):
        bands = [_place_stacks(every, stacks, scale)]
    else:
        bands = []
        for columns in _split(_inputs_by_their_readers(every), scale):
            bands.append(_place(columns, scale, _bottom(bands[-1]) if bands else 0))
    right = max(column.x + column.right_reach for band in bands for column in band.columns) + MARGIN
    layout = Layout(scale, bands, math.ceil(max(right, _NARROWEST)), _bottom(bands[-1]))
    for column in layout.columns:
        column.x += (layout.width - right) / 2
    return layout


def _bottom(band: Band) -> float:
    lowest = max(column.captions_y + CAPTION_LINE * len(column.captions) for column in band.columns)
    return max([lowest, *(turn.y for link in band.links for turn in link.turns)]) + 22


def _inputs_by_their_readers(columns: list[Column]) -> list[Column]:
    """The first input starts the picture, and each other stands just before the first layer that reads it."""
    readers = {
        source: index for index, column in reversed([*enumerate(columns)]) for source in column.sources
    }
    places = {
        column.name: index if column.node or column.is_gap or not index else readers.get(column.name, 1) - 0.5
        for index, column in enumerate(columns)
    }
    return sorted(columns, key=lambda column: places[column.name])


def _place_stacks(columns: list[Column], stacks: list[Stack], scale: Scale) -> Band:
    by_name = {column.name: column for column in columns}
    for column in columns:
        for read in map(by_name.__getitem__, column.sources):
            if has_weight_map(read, column, scale):
                column.headroom = max(weight_map_size(read, column)[1] - column.height / 2, 0)
    set_heights(stacks)
    # An arrow that changes its height does so before it passes under a kernel's heat map.
    kernels = {
        column.name
        for column in columns
        for before in map(by_name.__getitem__, column.sources)
        if has_weight_map(before, column, scale)
        and not column.is_matrix_product
        and abs(before.y - column.y) > 1
    }
    x = MARGIN + max(column.left_reach for column in stacks[0].columns)
    for before, stack in zip([None, *stacks], stacks, strict=False):
        if before:
            apart = (_distance(left, column, scale) for left in before.columns for column in stack.columns)
            x += max(max(column.right_reach for column in before.columns) + _TURN + stack.reach, *apart)
            if any(column.name in kernels for column in stack.columns):
                x += _TURN + before.reach - min(column.width for column in before.columns) / 2
        for column in stack.columns:
            column.x, column.captions_y = x, column.bottom + 20
    depths = {column.name: depth for depth, stack in enumerate(stacks) for column in stack.columns}

    def link(before: Column, column: Column) -> Link:
        way = stacks[depths[before.name] : depths[column.name] + 1]
        heights = [*(stack.lanes[before.name].y for stack in way[1:-1]), column.y]
        turns = [
            Turn(left.x + left.reach - before.x, right.x - right.reach - before.x, y)
            for (left, right), y in zip(pairwise(way), heights, strict=True)
        ]
        if column.name in kernels:
            turns[-1] = turns[-1]._replace(end=turns[-1].start + _TURN)
        return Link(before, column, turns)

    return Band(
        columns, [link(by_name[source], column) for column in columns for source in column.sources], []
    )


def _distance(before: Column, column: Column, scale: Scale) -> float:
    """Between the middles of two neighbours."""
    if link_kind(before, column) == "edges":
        fewest = min(before.circles, column.circles)
        between: float = max(170, 80 * fewest) if scale.has_figures else 150 if scale.is_roomy else 90
    elif has_weight_map(before, column, scale):
        between = weight_map_size(before, column)[0] + 44
    else:
        between = 52 if scale.is_roomy else 44
    names = (before.beside if before.node else 0) + (0 if column.node else column.beside)
    captions = (before.caption_width + column.caption_width) / 2 + 16
    if before.sheet or column.sheet:  # Its neighbours' captions stand beside it.
        captions = sum(max(each.width, each.caption_width) for each in (before, column)) / 2 + 16
    return max((before.width + column.width) / 2 + between + names, captions)


def _split(columns: list[Column], scale: Scale) -> Iterator[list[Column]]:
    """Bands that together have about a slide's shape. They end where no skip passes, if there is such a place."""
    xs = list(accumulate((_distance(*pair, scale) for pair in pairwise(columns)), initial=0.0))
    heights = sorted(column.height for column in columns)
    count = 1 if scale.is_roomy else round(math.sqrt(xs[-1] / (_SLIDE * (heights[len(heights) // 2] + 120))))
    places = {column.name: index for index, column in enumerate(columns)}
    spans = [(places[s], end) for end, column in enumerate(columns) for s in column.sources if s in places]
    awkward = {index for start, end in spans for index in range(start + 1, end)}
    awkward |= {index for index, column in enumerate(columns) if column.is_gap}
    start = 0
    for left in range(max(count, 1), 0, -1):
        ideal = (xs[-1] - xs[start]) / left
        costs = {
            index: abs(xs[index] - xs[start] - ideal) + (ideal / 2 if index in awkward else 0)
            for index in range(start + 1, len(columns))
        }
        if costs:
            end = min(costs, key=costs.__getitem__)
            first = replace(columns[start], is_repeat=True, sources=()) if start else columns[0]
            yield [first, *columns[start + 1 : end + 1]]
            start = end


def _place(columns: list[Column], scale: Scale, top: float) -> Band:
    first = columns[0]
    if first.is_repeat:
        first.captions = [first.captions[0], "(continued)"]
        first.caption_width = max(first.caption_width, svg.text_width(first.captions[1], NOTE_SIZE))
    first.x = MARGIN + first.left_reach
    for before, column in pairwise(columns):
        column.x = before.x + _distance(before, column, scale)
    lanes = _lanes(columns)
    stub_room = 26 if any(far_sources(columns, *pair) for pair in pairwise(columns)) else 0
    # A kernel's heat map stands above its arrow, and a matrix's in the middle of its funnel.
    maps = [weight_map_size(*pair) for pair in pairwise(columns) if has_weight_map(*pair, scale)]
    least_above = max((height for _, height in maps), default=0)
    above = max(least_above, *(column.height / 2 for column in columns))
    middle = top + _LANE * max((lane + 1 for *_, lane in lanes), default=0) + stub_room + above
    for column in columns:
        column.y = middle
    _place_captions(columns, middle + (WEIGHT_MAP_SIDE / 2 + 24 if maps else 0))
    skips = []
    for start, readers, lane in lanes:
        ceiling = min(middle - least_above, *(column.top for column in columns[start : readers[-1] + 1]))
        y = ceiling - stub_room - _LANE * (lane + 0.7)
        skips.append(Skip(columns[start], [columns[index] for index in readers], y))
    return Band(columns, [Link(*pair) for pair in pairwise(columns)], skips)


def _place_captions(columns: list[Column], highest: float) -> None:
    """On one line, unless a tall last column, or a sequence, would take it far from the other heat maps."""
    *others, last = columns
    line = max(highest, *(column.bottom for column in others))
    has_room = all(column.heat for column in others) and others[-1].caption_width <= others[-1].width + 20
    if not has_room or last.bottom < line + 60:
        line = max(line, last.bottom)
    if any(column.sheet for column in columns):
        line = highest
    for column in columns:
        column.captions_y = max(line, column.bottom) + 20


def far_sources(columns: list[Column], before: Column, column: Column) -> list[str]:
    """What a column reads that its band does not show."""
    shown = {each.name for each in columns}
    far = [source for source in column.sources if source not in shown]
    return [] if before.is_gap and len(far) == 1 else far


def _lanes(columns: list[Column]) -> list[tuple[int, list[int], int]]:
    """Each column that later ones read past its neighbour, those readers, and a lane above all shorter skips."""
    found = []
    for start, source in enumerate(columns):
        if readers := [at for at in range(start + 2, len(columns)) if source.name in columns[at].sources]:
            found.append((start, readers))
    lanes: list[tuple[int, list[int], int]] = []
    for start, readers in sorted(found, key=lambda skip: skip[1][-1] - skip[0]):
        below = [lane for other, ends, lane in lanes if other < readers[-1] and start < ends[-1]]
        lanes.append((start, readers, max(below, default=0) + 1))
    return lanes
