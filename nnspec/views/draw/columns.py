"""How each layer is shown, as circles or as a heat map, and how it is joined to its neighbour."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nnspec.arrays import shape_text
from nnspec.compiler.graph import Node
from nnspec.ir.memory import View
from nnspec.ir.names import Output
from nnspec.ir.steps import Map
from nnspec.network import BaseNetwork
from nnspec.typing import Array
from nnspec.views.draw import svg
from nnspec.views.draw.heat import HeatMap
from nnspec.views.explain.definitions import wording_of
from nnspec.views.explain.example import Example, value_labels
from nnspec.views.explain.notation import abridged, left_out

NOTE_SIZE, RANGE_LINE = 13, 18
_MOST_LAYERS, _MOST_CIRCLES, _MOST_ROOMY_LAYERS, _WIDEST_NAME = 72, 16, 8, 176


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
    """None for an input, and for a stretch of layers that is left out."""
    view: View | None
    """Its values. None for such a stretch."""
    captions: list[str]
    is_matrix_product: bool = False
    outputs: Sequence[Output] = ()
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

    def values(self, example: Example) -> Array:
        assert self.view
        return example.arrays[self.view.buffer]

    def circle_y(self, cell: int, scale: Scale) -> float:
        return self.y + (cell - (self.circles - 1) / 2) * scale.pitch


def columns_for(network: BaseNetwork, has_target: bool) -> tuple[list[Column], Scale]:
    layers, table = network.layers, network.names
    shown = abridged(len(layers), _MOST_LAYERS if len(layers) <= _MOST_LAYERS else _MOST_LAYERS // 2)
    columns = [Column(given.key, None, table.views[given.name], []) for given in table.inputs]
    for index in shown:
        if index is None:
            columns.append(Column("", None, None, ["", left_out(len(layers), shown, "layers")]))
            continue
        node = layers[index]
        outputs = [output for output in table.outputs if output.layer == node.name]
        columns.append(
            Column(node.name, node, node.out, [], wording_of(network, node).is_matrix_product, outputs)
        )
    scale, labels = _scale(columns), value_labels(network)
    for column in columns:
        if column.view:
            _measure(column, column.view.shape, labels.get(column.view.buffer, ()), scale)
        if has_target and column.circles and any(output.loss for output in column.outputs):
            column.beside = max(column.beside, 104)
    return columns, scale


def link_kind(before: Column, column: Column) -> str:
    """How a column is joined to its left neighbour: by `edges`, a `funnel`, `wires`, an `arrow` or `nothing`."""
    if column.is_gap or before.is_gap:
        return "arrow"
    if not column.node or before.name not in column.sources:
        return "nothing"
    if column.is_matrix_product:
        return "edges" if before.circles and column.circles else "funnel"
    if column.circles and before.circles == column.circles and _is_cellwise(column.node):
        return "wires"
    return "arrow"


def _is_cellwise(node: Node) -> bool:
    return all(
        isinstance(step, Map)
        and all(view.is_whole or view.buffer.role == "constant" for view in (step.out, *step.operands))
        for step in node.steps
    )


def has_weight_map(before: Column, column: Column, scale: Scale) -> bool:
    has_weights = column.node is not None and "weights" in column.node.slots
    return scale.is_roomy and has_weights and link_kind(before, column) in ("funnel", "arrow")


def _circles(shape: tuple[int, ...]) -> int:
    return shape[0] if len(shape) == 1 and shape[0] <= _MOST_CIRCLES else 0


def _scale(columns: list[Column]) -> Scale:
    nodes = [column.node for column in columns if column.node]
    counts = [_circles(column.view.shape) for column in columns if column.view]
    matrices = [c.node.slots["weights"].shape for c in columns if c.node and c.is_matrix_product]
    if len(nodes) > _MOST_ROOMY_LAYERS:
        scale = Scale(36, 16, 132, 2, is_roomy=False)
    elif all(counts) and max(counts) <= 5 and all(min(shape) <= 3 for shape in matrices):
        scale = Scale(84, 25, 0, 0, is_roomy=True, has_figures=True)
    else:
        pitch, radius = (58, 24) if max(counts) <= 6 else (44, 19) if max(counts) <= 10 else (38, 17)
        scale = Scale(pitch, radius, 200, 3, is_roomy=True)
    widest = max(svg.text_width(node.name, 1, bold=True) for node in nodes)
    return scale._replace(name_size=min(max(_WIDEST_NAME // widest, 12), 16))


def _measure(column: Column, shape: tuple[int, ...], labels: Sequence[str], scale: Scale) -> None:
    """Give a column its circles or heat map, its captions and its size."""
    notes = [_kind(column.node, scale)] if column.node else []
    column.captions = [svg.fitted(column.name, scale.name_size, _WIDEST_NAME, bold=True)]
    if circles := _circles(shape):
        column.circles = circles
        column.width = 2 * scale.radius + 16
        column.height = circles * scale.pitch + (18 if scale.has_figures else 10)
        is_numbered = column.outputs and circles > 4
        labels = labels or [f"[{cell}]" for cell in range(circles) if is_numbered]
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
    range_width = 112 if column.heat else 0
    column.caption_width = max(
        svg.text_width(column.captions[0], scale.name_size, bold=True), range_width, *widths
    )


def _kind(node: Node, scale: Scale) -> str:
    options, activation = node.layer.options(), node.layer.activation
    window = options.get("kernel") or options.get("size")
    kind = node.layer.type + (f" {shape_text(window)}" if isinstance(window, tuple) else "")
    if activation.is_identity:
        return kind
    return f"{kind}, {activation if scale.is_roomy else activation.type}"
