"""Where everything stands: a column for each layer, and the columns in one or more bands."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from nnspec.arrays import shape_text
from nnspec.compiler.graph import Node
from nnspec.network import BaseNetwork
from nnspec.steps import Map
from nnspec.views.draw import svg
from nnspec.views.draw.heat import HeatMap
from nnspec.views.explain.example import value_names
from nnspec.views.explain.notation import abridged, left_out

MARGIN, CAPTION_LINE, NOTE_SIZE = 32, 19, 13
WEIGHT_MAP_SIDE, RANGE_LINE = 112, 18
_MOST_LAYERS, _MOST_CIRCLES, _MOST_ROOMY_LAYERS = 72, 16, 8
_LANE, _NARROWEST, _SLIDE, _WIDEST_NAME = 14, 680, 16 / 9, 176


class Scale(NamedTuple):
    pitch: float
    radius: float
    side: float
    """Of a heat map."""
    tiles_across: int
    is_roomy: bool
    """Whether weights that are too many for lines get heat maps."""
    has_figures: bool = False
    """Whether biases and weights are written out."""
    name_size: float = 16


@dataclass
class Column:
    name: str
    node: Node | None
    """None for the input, and for a stretch of layers that is left out."""
    captions: list[str]
    circles: int = 0
    heat: HeatMap | None = None
    names: Sequence[str] = ()
    width: float = 40
    height: float = 12
    caption_width: float = 130
    beside: float = 0
    """The room that names and targets take next to a first or last column."""
    is_repeat: bool = False
    """Whether it only starts a band where the one before ended."""
    x: float = 0
    y: float = 0
    captions_y: float = 0

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(self.node.sources)) if self.node and not self.is_repeat else []

    @property
    def is_gap(self) -> bool:
        return not self.circles and not self.heat

    @property
    def top(self) -> float:
        return self.y - self.height / 2

    @property
    def bottom(self) -> float:
        return self.y + self.height / 2 + (RANGE_LINE if self.heat else 0)

    @property
    def reach(self) -> float:
        """How far a first or last column reaches outwards from its middle."""
        return max(self.width / 2 + self.beside, self.caption_width / 2)

    def circle_y(self, cell: int, scale: Scale) -> float:
        return self.y + (cell - (self.circles - 1) / 2) * scale.pitch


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
    shown = abridged(
        len(network.layers), _MOST_LAYERS if len(network.layers) <= _MOST_LAYERS else _MOST_LAYERS // 2
    )
    nodes = [None if index is None else network.layers[index] for index in shown]
    scale = _scale(network, list(filter(None, nodes)))
    gap = Column("", None, ["", left_out(len(network.layers), shown, "layers")])
    every = [
        _column(network, None, scale),
        *(_column(network, node, scale) if node else gap for node in nodes),
    ]
    if has_target and every[-1].circles:
        every[-1].beside = max(every[-1].beside, 90)
    bands, top = [], 0.0
    for columns in _split(every, scale):
        bands.append(_place(columns, scale, top))
        top = max(column.captions_y + CAPTION_LINE * len(column.captions) for column in columns) + 16
    right = max(band.columns[-1].x + band.columns[-1].reach for band in bands) + MARGIN
    layout = Layout(scale, bands, math.ceil(max(right, _NARROWEST)), top)
    for column in layout.columns:
        column.x += (layout.width - right) / 2
    return layout


def link_kind(before: Column, column: Column) -> str:
    """How a column is joined to its left neighbour: by `edges`, a `funnel`, `wires`, an `arrow` or `nothing`."""
    if column.is_gap or before.is_gap:
        return "arrow"
    if not column.node or before.name not in column.sources:
        return "nothing"
    if column.node.layer.type == "dense":
        return "edges" if before.circles and column.circles else "funnel"
    return (
        "wires"
        if column.circles and before.circles == column.circles and _is_cellwise(column.node)
        else "arrow"
    )


def _is_cellwise(node: Node) -> bool:
    return all(
        isinstance(step, Map)
        and all(view.is_whole or view.buffer.shared for view in (step.out, *step.operands))
        for step in node.steps
    )


def has_weight_map(before: Column, column: Column, scale: Scale) -> bool:
    has_weights = column.node is not None and "weights" in column.node.slots
    return scale.is_roomy and has_weights and link_kind(before, column) in ("funnel", "arrow")


def _circles(shape: tuple[int, ...]) -> int:
    return shape[0] if len(shape) == 1 and shape[0] <= _MOST_CIRCLES else 0


def _scale(network: BaseNetwork, nodes: list[Node]) -> Scale:
    counts = [_circles(shape) for shape in (network.input_shape, *(node.shape for node in nodes))]
    matrices = [node.slots["weights"].shape for node in nodes if node.layer.type == "dense"]
    if len(nodes) > _MOST_ROOMY_LAYERS:
        scale = Scale(36, 16, 132, 2, is_roomy=False)
    elif all(counts) and max(counts) <= 5 and all(min(shape) <= 3 for shape in matrices):
        scale = Scale(84, 25, 0, 0, is_roomy=True, has_figures=True)
    else:
        pitch, radius = (58, 24) if max(counts) <= 6 else (44, 19) if max(counts) <= 10 else (38, 17)
        scale = Scale(pitch, radius, 200, 3, is_roomy=True)
    widest = max(svg.text_width(node.name, 1, bold=True) for node in nodes)
    return scale._replace(name_size=min(max(_WIDEST_NAME // widest, 12), 16))


def _column(network: BaseNetwork, node: Node | None, scale: Scale) -> Column:
    name, shape = (node.name, node.shape) if node else ("input", network.input_shape)
    notes = [_kind(node, scale)] if node else []
    column = Column(name, node, [svg.fitted(name, scale.name_size, _WIDEST_NAME, bold=True)])
    if circles := _circles(shape):
        column.circles = circles
        column.width, column.height = 2 * scale.radius + 16, circles * scale.pitch + 10
        is_numbered = node is network.layers[-1] and circles > 4
        labels = value_names(network, name) or [f"[{cell}]" for cell in range(circles) if is_numbered]
        column.names = [svg.fitted(label, 15, 190) for label in labels]
        column.beside = max((svg.text_width(label, 15) + 10 for label in column.names), default=0)
    else:
        column.heat = heat = HeatMap.of(shape, scale.side, scale.tiles_across)
        column.width, column.height = heat.width, heat.height
        notes.append(
            shape_text(shape) + (f", first {len(heat.cells)}" if len(heat.cells) < heat.channels else "")
        )
    column.captions += [svg.fitted(note, NOTE_SIZE, 220) for note in notes]
    widths = [svg.text_width(note, NOTE_SIZE) for note in column.captions[1:]]
    range_width = 104 if column.heat else 0
    column.caption_width = max(
        svg.text_width(column.captions[0], scale.name_size, bold=True), range_width, *widths
    )
    return column


def _kind(node: Node, scale: Scale) -> str:
    options, activation = node.layer.options(), node.layer.activation
    window = options.get("kernel") or options.get("size")
    kind = node.layer.type + (f" {shape_text(window)}" if isinstance(window, tuple) else "")
    if activation.type == "identity":
        return kind
    return f"{kind}, {activation if scale.is_roomy else activation.type}"


def _distance(before: Column, column: Column, scale: Scale) -> float:
    """Between the middles of two neighbours."""
    if link_kind(before, column) == "edges":
        between = 170 if scale.has_figures else 150 if scale.is_roomy else 90
    else:
        between = (
            WEIGHT_MAP_SIDE + 44 if has_weight_map(before, column, scale) else 52 if scale.is_roomy else 44
        )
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
    passed = {index for start, end in spans for index in range(start + 1, end)}
    start = 0
    for left in range(max(count, 1), 0, -1):
        ideal = (xs[-1] - xs[start]) / left
        costs = {
            index: abs(xs[index] - xs[start] - ideal) + ideal / 2 * (index in passed or columns[index].is_gap)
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
    stub_room = 26 * any(far_sources(columns, index) for index in range(len(columns)))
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
