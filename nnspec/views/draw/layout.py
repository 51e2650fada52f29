"""Where everything stands: a column for each layer, and the columns in one or more bands."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from nnspec.arrays import shape_text
from nnspec.compiler.graph import Node
from nnspec.network import BaseNetwork
from nnspec.views.draw import svg
from nnspec.views.draw.heat import HeatMap
from nnspec.views.explain.example import value_names
from nnspec.views.explain.notation import abridged, left_out

MARGIN, CAPTION_LINE, NAME_SIZE, NOTE_SIZE = 32, 19, 16, 13
_MOST_LAYERS, _MOST_CIRCLES, _MOST_ROOMY_LAYERS = 72, 16, 8
_LANE, _NARROWEST, _SLIDE = 14, 640, 16 / 9


class Scale(NamedTuple):
    pitch: float
    radius: float
    side: float
    """Of a heat map."""
    tiles_across: int
    is_roomy: bool
    """Whether weights that are too many for lines get heat maps."""

    @property
    def has_figures(self) -> bool:
        """Whether there is room to write out biases and weights."""
        return self.pitch > 80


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
    is_repeat: bool = False
    """Whether it only starts a band where the one before ended."""
    x: float = 0
    y: float = 0

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(self.node.sources)) if self.node and not self.is_repeat else []

    @property
    def is_gap(self) -> bool:
        return not self.circles and not self.heat

    @property
    def caption_width(self) -> float:
        name, *notes = self.captions
        return max(
            [svg.text_width(name, NAME_SIZE, bold=True), *(svg.text_width(n, NOTE_SIZE) for n in notes)]
        )

    @property
    def names_width(self) -> float:
        widths = [svg.text_width(name, 15) for name in self.names]
        return max([*widths, 84 if self.name != "input" and self.names else 0])

    @property
    def top(self) -> float:
        return self.y - self.height / 2

    def circle_y(self, cell: int, scale: Scale) -> float:
        return self.y + (cell - (self.circles - 1) / 2) * scale.pitch


class Skip(NamedTuple):
    source: Column
    readers: list[Column]
    y: float


class Band(NamedTuple):
    columns: list[Column]
    skips: list[Skip]
    captions_y: float


class Layout(NamedTuple):
    scale: Scale
    bands: list[Band]
    width: float
    bottom: float

    @property
    def columns(self) -> list[Column]:
        return [column for band in self.bands for column in band.columns]


def lay_out(network: BaseNetwork, top: float) -> Layout:
    scale = _scale(network)
    bands = []
    for columns in _split(list(_columns(network, scale)), scale):
        bands.append(_place(columns, scale, top))
        top = bands[-1].captions_y + CAPTION_LINE * max(len(column.captions) for column in columns) + 20
    right = max(last.x + _reach(last) for last in (band.columns[-1] for band in bands)) + MARGIN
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
    return "wires" if column.circles and before.circles == column.circles else "arrow"


def has_weight_map(before: Column, column: Column, scale: Scale) -> bool:
    has_weights = column.node is not None and "weights" in column.node.slots
    return scale.is_roomy and has_weights and link_kind(before, column) in ("funnel", "arrow")


def _circles(shape: tuple[int, ...]) -> int:
    return shape[0] if len(shape) == 1 and shape[0] <= _MOST_CIRCLES else 0


def _scale(network: BaseNetwork) -> Scale:
    counts = [_circles(shape) for shape in (network.input_shape, *(node.shape for node in network.layers))]
    if len(network.layers) > _MOST_ROOMY_LAYERS:
        return Scale(36, 16, 132, 2, is_roomy=False)
    if all(counts) and max(counts) <= 6:
        return Scale(84, 25, 0, 0, is_roomy=True)
    return Scale(*((44, 19) if max(counts) <= 10 else (38, 17)), 200, 3, is_roomy=True)


def _columns(network: BaseNetwork, scale: Scale) -> Iterator[Column]:
    yield _column(network, None, scale)
    shown = abridged(len(network.layers), _MOST_LAYERS)
    for index in shown:
        if index is None:
            yield Column("", None, ["", left_out(len(network.layers), shown, "layers")])
        else:
            yield _column(network, network.layers[index], scale)


def _column(network: BaseNetwork, node: Node | None, scale: Scale) -> Column:
    name, shape = (node.name, node.shape) if node else ("input", network.input_shape)
    notes = [*_kind(node, scale), shape_text(shape)] if node else [shape_text(shape)]
    column = Column(name, node, [svg.fitted(name, NAME_SIZE, 180 if scale.is_roomy else 150, bold=True)])
    if circles := _circles(shape):
        column.circles = circles
        column.width, column.height = 2 * scale.radius + 16, circles * scale.pitch + 10
        column.names = [svg.fitted(label, 15, 190) for label in value_names(network, name) or ()]
        notes.pop()
    else:
        column.heat = heat = HeatMap.of(shape, scale.side, scale.tiles_across)
        column.width, column.height = heat.width, heat.height
        if len(heat.cells) < heat.channels:
            notes[-1] += f", first {len(heat.cells)}"
    column.captions += [svg.fitted(note, NOTE_SIZE, 220) for note in notes]
    return column


def _kind(node: Node, scale: Scale) -> list[str]:
    options, activation = node.layer.options(), node.layer.activation
    window = options.get("kernel") or options.get("size")
    kind = node.layer.type + (f" {shape_text(window)}" if isinstance(window, tuple) else "")
    if activation.type == "identity":
        return [kind]
    return [f"{kind}, {activation if scale.is_roomy else activation.type}"]


def _distance(before: Column, column: Column, scale: Scale) -> float:
    """Between the middles of two neighbours."""
    if link_kind(before, column) == "edges":
        between = 170 if scale.has_figures else 150 if scale.is_roomy else 90
    else:
        between = 136 if has_weight_map(before, column, scale) else 56 if scale.is_roomy else 40
    return max(
        (before.width + column.width) / 2 + between, (before.caption_width + column.caption_width) / 2 + 16
    )


def _reach(column: Column) -> float:
    """How far a first or last column reaches outwards from its middle."""
    beside = column.names_width + 10 if column.names else 84 if column.circles and column.node else 0
    return max(column.width / 2 + beside, column.caption_width / 2)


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
        first.captions = [first.captions[0], "(from the row above)"]
    first.x = MARGIN + (max(first.width, first.caption_width) / 2 if first.is_repeat else _reach(first))
    for before, column in pairwise(columns):
        column.x = before.x + _distance(before, column, scale)
    lanes = _lanes(columns)
    has_stubs = any(far_sources(columns, index) for index in range(len(columns)))
    top += _LANE * (max([lane + 1 for *_, lane in lanes], default=0)) + 26 * has_stubs
    height = max(column.height for column in columns)
    if any(has_weight_map(*pair, scale) for pair in pairwise(columns)):
        height = max(height, 200)
    for column in columns:
        column.y = top + height / 2
    skips = []
    for start, readers, lane in lanes:
        ceiling = min(column.top for column in columns[start : readers[-1] + 1]) - 26 * has_stubs
        y = min(ceiling, top + height / 2 - 100) if scale.is_roomy else ceiling
        skips.append(Skip(columns[start], [columns[index] for index in readers], y - _LANE * (lane + 0.7)))
    return Band(columns, skips, top + height + 22)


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
