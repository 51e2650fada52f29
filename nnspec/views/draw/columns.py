"""How each layer is shown, as circles or as a heat map, and how it is joined to its neighbour."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nnspec.arrays import shape_text
from nnspec.compiler.graph import Node
from nnspec.compiler.lengths import free_shape
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import OUT, Output, qualified
from nnspec.ir.steps import Map
from nnspec.layers.wording import Wording
from nnspec.network import BaseNetwork
from nnspec.rows import free_shape_text
from nnspec.typing import FreeShape
from nnspec.views.draw import svg
from nnspec.views.draw.channels import Border, border, channel_axes, geometry
from nnspec.views.draw.heat import Box, HeatMap
from nnspec.views.draw.sequences import Sheet
from nnspec.views.explain.definitions import wording_of
from nnspec.views.explain.example import Candidates, value_labels
from nnspec.views.explain.notation import abridged, figure, left_out, translate
from nnspec.views.explain.timeline import Timeline

NOTE_SIZE, RANGE_LINE, CAPTION_LINE, WEIGHT_MAP_SIDE = 13, 18, 19, 112
_MOST_LAYERS, _MOST_CIRCLES, _MOST_ROOMY_LAYERS, _WIDEST_NAME, _WIDEST_NOTE = 72, 16, 8, 176, 220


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
    trace_name: str = ""
    captions: list[str] = field(default_factory=list)
    sources: Sequence[str] = ()
    """The columns that it reads, each once."""
    is_matrix_product: bool = False
    zero_point: int = 0
    """The value that is drawn in the colour of 0."""
    outputs: Sequence[Output] = ()
    circles: int = 0
    heat: HeatMap | None = None
    sheet: Sheet | None = None
    """In place of a heat map, for a sequence."""
    kernels: HeatMap | None = None
    """Its weights, where they stand above an arrow."""
    names: Sequence[str] = ()
    width: float = 40
    height: float = 12
    caption_width: float = 130
    beside: float = 0
    """The room that names and targets take: on the left of an input, and on the right of a layer."""
    headroom: float = 0
    """What a heat map of its weights needs above it."""
    is_repeat: bool = False
    """Whether it only starts a band where the one before ended."""
    x: float = 0
    y: float = 0
    captions_y: float = 0

    @property
    def is_gap(self) -> bool:
        return self.view is None

    @property
    def has_cells(self) -> bool:
        return bool(self.heat or self.sheet)

    def boxes(self) -> Iterator[tuple[Buffer, int, Box]]:
        """Each cell that its heat maps show, and where."""
        if self.sheet:
            yield from self.sheet.boxes(self.x, self.y)
        elif self.heat and self.view:
            yield from ((self.view.buffer, *each) for each in self.heat.boxes(self.x, self.y))

    @property
    def top(self) -> float:
        return self.y - self.height / 2

    @property
    def bottom(self) -> float:
        return self.y + self.height / 2 + (RANGE_LINE if self.has_cells else 0)

    @property
    def captions_height(self) -> float:
        return 12 + CAPTION_LINE * len(self.captions)

    @property
    def left_reach(self) -> float:
        return max(self.width / 2 + (0 if self.node else self.beside), self.caption_width / 2)

    @property
    def right_reach(self) -> float:
        return max(self.width / 2 + (self.beside if self.node else 0), self.caption_width / 2)

    def circle_y(self, cell: int, scale: Scale) -> float:
        return self.y + (cell - (self.circles - 1) / 2) * scale.pitch


def columns_for(network: BaseNetwork, rows: Candidates | None) -> tuple[list[Column], Scale]:
    layers, table = network.layers, network.names
    shown = abridged(len(layers), _MOST_LAYERS if len(layers) <= _MOST_LAYERS else _MOST_LAYERS // 2)
    columns = [Column(given.key, None, table.views[given.name], given.name) for given in table.inputs]
    gap = Column("", None, None, captions=["", left_out(len(layers), shown, "layers")])
    columns += (gap if index is None else _of_layer(network, layers[index]) for index in shown)
    timeline = Timeline(network)
    for column in columns:
        if scaling := table.scalings.get(column.trace_name):
            column.zero_point = scaling.zero_point
        wording = wording_of(network, column.node) if column.node else Wording()
        if column.view and Sheet.fits(column.view, column.node, wording, timeline):
            classes = next((o.tokens for o in column.outputs if o.source == column.trace_name), None)
            column.sheet = Sheet(column.view, column.node, wording, timeline, rows, classes or ())
    scale, labels = _scale(columns), value_labels(network)
    read = {source for column in columns for source in column.sources}
    channels = channel_axes(network)
    borders = {node.inputs[0].buffer: own for node in layers if any(map(any, own := border(node)))}
    for column in columns:
        if column.view:
            shape = column.view.shape if rows else free_shape(network.samples, column.trace_name)
            notes, buffer = [*_notes(network, column, scale), *_meaning(network, column)], column.view.buffer
            _measure(column, shape, scale, notes, channels.get(buffer), borders.get(buffer, ()))
            # Names would lie across the lines that leave a layer.
            if column.circles and (not column.node or column.name not in read):
                _name_circles(column, labels.get(column.view.buffer, ()), bool(rows and rows.targets))
    return columns, scale


def _of_layer(network: BaseNetwork, node: Node) -> Column:
    table = network.names
    return Column(
        node.name,
        node,
        node.out,
        qualified(node.name, OUT),
        sources=list(dict.fromkeys(table[name].owner for name in node.source_names)),
        is_matrix_product=wording_of(network, node).is_matrix_product,
        outputs=[output for output in table.outputs if output.layer == node.name],
    )


def link_kind(before: Column, column: Column) -> str:
    """How a column is joined to one on its left: by `edges`, a `funnel`, `wires`, an `arrow` or `nothing`."""
    if column.is_gap or before.is_gap:
        return "arrow"
    if not column.node or before.name not in column.sources:
        return "nothing"
    if column.sheet or before.sheet:
        return "arrow"
    if column.is_matrix_product and before.view and column.node.inputs[0].shape != before.view.shape:
        return "arrow"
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
    has_weights = column.node is not None and not column.sheet and "weights" in column.node.slots
    return scale.is_roomy and has_weights and link_kind(before, column) in ("funnel", "arrow")


def weight_map_size(before: Column, column: Column) -> tuple[float, float]:
    """The width that it needs between its columns, and the height above their middles."""
    if link_kind(before, column) == "funnel" or not column.kernels:
        return WEIGHT_MAP_SIDE, WEIGHT_MAP_SIDE / 2 + 6
    return max(column.kernels.width, WEIGHT_MAP_SIDE), column.kernels.height + 12


def _circles(shape: tuple[int, ...]) -> int:
    return shape[0] if len(shape) == 1 and shape[0] <= _MOST_CIRCLES else 0


def _scale(columns: list[Column]) -> Scale:
    nodes = [column.node for column in columns if column.node]
    counts = [0 if column.sheet else _circles(column.view.shape) for column in columns if column.view]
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


def _measure(
    column: Column,
    shown: FreeShape,
    scale: Scale,
    notes: list[str],
    channel_axis: int | None,
    padding: Border,
) -> None:
    """Give a column its circles or heat map, its captions and its size."""
    assert column.view
    shape = column.view.shape
    column.captions = [svg.fitted(column.name, scale.name_size, _WIDEST_NAME, bold=True)]
    if column.node and (weights := column.node.slots.get("weights")):
        is_window = "kernel" in column.node.layer.options()
        column.kernels = HeatMap.of(weights.shape, WEIGHT_MAP_SIDE, 3, 0, may_grow=is_window)
    if sheet := column.sheet:
        column.width, column.height = sheet.width, sheet.height
        notes += sheet.notes(shown)
    elif circles := _circles(shape):
        column.circles = circles
        column.width = 2 * scale.radius + 16
        column.height = circles * scale.pitch + (18 if scale.has_figures else 10)
    else:
        column.heat = heat = HeatMap.of(
            shape,
            scale.side,
            scale.tiles_across,
            channel_axis,
            padding,
            may_grow=scale.is_roomy and channel_axis is not None,
        )
        column.width, column.height = heat.width, heat.height
        notes.append(
            free_shape_text(shown) + (f", first {len(heat.cells)}" if len(heat.cells) < heat.channels else "")
        )
    column.captions += [svg.fitted(note, NOTE_SIZE, _WIDEST_NOTE) for note in notes]
    widths = [svg.text_width(note, NOTE_SIZE) for note in column.captions[1:]]
    range_width = 112 if column.has_cells else 0
    column.caption_width = max(
        svg.text_width(column.captions[0], scale.name_size, bold=True), range_width, *widths
    )


def _name_circles(column: Column, labels: Sequence[str], has_target: bool) -> None:
    if not labels and column.outputs and column.circles > 4:
        labels = [f"[{cell}]" for cell in range(column.circles)]
    column.names = [svg.fitted(label, 15, 190) for label in labels]
    column.beside = max((svg.text_width(label, 15) + 10 for label in column.names), default=0)
    if has_target and any(output.loss for output in column.outputs):
        column.beside = max(column.beside, 104)


def _notes(network: BaseNetwork, column: Column, scale: Scale) -> Iterator[str]:
    """The captions under its name."""
    table = network.names
    if not (node := column.node):
        if table.inputs[1:]:
            yield "input"
        return
    yield _kind(node, scale)
    yield from svg.wrapped(", ".join(geometry(node)), NOTE_SIZE, _WIDEST_NOTE, most_lines=2)
    if (wording := wording_of(network, node)).traits:
        yield ", ".join(wording.traits)
    if wording.expression:
        yield from svg.wrapped(translate(wording.formula), NOTE_SIZE, _WIDEST_NOTE, most_lines=3)
    if parts := [name for name in node.source_names if table[name].part not in (None, OUT)]:
        yield f"reads {', '.join(parts)}"
    owners = dict.fromkeys(table[slot.name].owner for slot in node.slots.values())
    if others := [owner for owner in owners if owner != node.name]:
        yield f"shares with {', '.join(others)}"
    if column.outputs and table.outputs[1:]:
        yield f"output: {', '.join(output.key for output in column.outputs)}"


def _meaning(network: BaseNetwork, column: Column) -> Iterator[str]:
    if scaling := network.names.scalings.get(column.trace_name):
        yield f"scale {figure(scaling.scale, 3)}, zero {figure(scaling.zero_point, 3)}"


def _kind(node: Node, scale: Scale) -> str:
    options, activation = node.layer.options(), node.layer.activation
    window = options.get("kernel") or options.get("size")
    variant = shape_text(window) if isinstance(window, tuple) else options.get("by")
    kind = f"{node.layer.type} {variant}" if variant else node.layer.type
    if activation.is_identity:
        return kind
    return f"{kind}, {activation if scale.is_roomy else activation.type}"
