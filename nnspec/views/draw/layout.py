"""Where everything stands: a column for each layer, and the columns in one or more bands."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from nnspec.network import BaseNetwork
from nnspec.views.draw import svg
from nnspec.views.draw.columns import NOTE_SIZE, Column, Scale, columns_for, has_weight_map, link_kind

MARGIN, CAPTION_LINE, WEIGHT_MAP_SIDE = 32, 19, 112
_LANE, _NARROWEST, _SLIDE = 14, 680, 16 / 9


class Skip(NamedTuple):
    source: Column
    readers: list[Column]
    y: float


class Band(NamedTuple):
    columns: list[Column]
    skips: list[Skip]


class Layout(NamedTuple):
    scale: Scale
    bands: list[Band]
    width: float
    bottom: float

    @property
    def columns(self) -> list[Column]:
        return [column for band in self.bands for column in band.columns]


def lay_out(network: BaseNetwork, has_target: bool) -> Layout:
    every, scale = columns_for(network, has_target)
    bands, top = [], 0.0
    for columns in _split(every, scale):
        bands.append(_place(columns, scale, top))
        top = max(column.captions_y + CAPTION_LINE * len(column.captions) for column in columns) + 22
    right = max(band.columns[-1].x + band.columns[-1].reach for band in bands) + MARGIN
    layout = Layout(scale, bands, math.ceil(max(right, _NARROWEST)), top)
    for column in layout.columns:
        column.x += (layout.width - right) / 2
    return layout


def _distance(before: Column, column: Column, scale: Scale) -> float:
    """Between the middles of two neighbours."""
    if link_kind(before, column) == "edges":
        fewest = min(before.circles, column.circles)
        between = max(170, 80 * fewest) if scale.has_figures else 150 if scale.is_roomy else 90
    elif has_weight_map(before, column, scale):
        between = WEIGHT_MAP_SIDE + 44
    else:
        between = 52 if scale.is_roomy else 44
    return max(
        (before.width + column.width) / 2 + between, (before.caption_width + column.caption_width) / 2 + 16
    )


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
            first = replace(columns[start], is_repeat=True) if start else columns[0]
            yield [first, *columns[start + 1 : end + 1]]
            start = end


def _place(columns: list[Column], scale: Scale, top: float) -> Band:
    first = columns[0]
    if first.is_repeat:
        first.captions = [first.captions[0], "(continued)"]
        first.caption_width = max(first.caption_width, svg.text_width(first.captions[1], NOTE_SIZE))
    first.x = MARGIN + first.reach
    for before, column in pairwise(columns):
        column.x = before.x + _distance(before, column, scale)
    lanes = _lanes(columns)
    stub_room = 26 if any(far_sources(columns, index) for index in range(len(columns))) else 0
    # A kernel's heat map stands above its arrow, and a matrix's in the middle of its funnel.
    kinds = [link_kind(*pair) for pair in pairwise(columns) if has_weight_map(*pair, scale)]
    least_above = WEIGHT_MAP_SIDE + 12 if "arrow" in kinds else WEIGHT_MAP_SIDE / 2 + 6 if kinds else 0
    above = max(least_above, *(column.height / 2 for column in columns))
    middle = top + _LANE * max((lane + 1 for *_, lane in lanes), default=0) + stub_room + above
    for column in columns:
        column.y = middle
    _place_captions(columns, middle + (WEIGHT_MAP_SIDE / 2 + 24 if kinds else 0))
    skips = []
    for start, readers, lane in lanes:
        ceiling = min(middle - least_above, *(column.top for column in columns[start : readers[-1] + 1]))
        y = ceiling - stub_room - _LANE * (lane + 0.7)
        skips.append(Skip(columns[start], [columns[index] for index in readers], y))
    return Band(columns, skips)


def _place_captions(columns: list[Column], highest: float) -> None:
    """On one line, unless a tall last column would take it far from a row of heat maps."""
    *others, last = columns
    line = max(highest, *(column.bottom for column in others))
    has_room = all(column.heat for column in others) and others[-1].caption_width <= others[-1].width + 20
    if not has_room or last.bottom < line + 60:
        line = max(line, last.bottom)
    for column in columns:
        column.captions_y = max(line, column.bottom) + 20


def far_sources(columns: list[Column], index: int) -> list[str]:
    """What a column reads that its band does not show."""
    shown = {column.name for column in columns}
    far = [source for source in columns[index].sources if source not in shown]
    return [] if columns[index - 1].is_gap and len(far) == 1 else far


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
