"""The forward pass: the input, and each layer's formula, matrices and neurons."""

import math
from collections.abc import Callable, Iterator, Sequence

from nnspec.arrays import index_text, shape_text
from nnspec.compiler.graph import Node
from nnspec.ir.names import OUT, Input, Output
from nnspec.ir.steps import Dot, operations
from nnspec.views.explain.definitions import Symbols, definition, wording_of
from nnspec.views.explain.document import (
    Block,
    Display,
    Line,
    Prose,
    Section,
    Working,
    Workings,
    arrays,
    as_list,
    each_shown,
    gap,
    line,
    matrix,
)
from nnspec.views.explain.example import Example, ends_with_its_output, slot_index, unravel
from nnspec.views.explain.integers import IntegerSums, meaning, sums_of
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.matrix_form import MatrixForm
from nnspec.views.explain.notation import abridged, as_symbol, verbatim
from nnspec.views.explain.selection import Selection, Shown
from nnspec.views.explain.stagewise import Stagewise
from nnspec.views.explain.sums import Sums, Worked
from nnspec.views.explain.terms import Term, listed, some
from nnspec.views.explain.timeline import Timeline, word

_MOST_NAMED_VALUES = 30


def input_symbol(example: Example, given: Input) -> str:
    return as_symbol(given.key) if example.network.names.inputs[1:] else "x"


def input_sections(example: Example) -> Iterator[Section]:
    for given in (inputs := example.network.names.inputs):
        title = f"Input {verbatim(given.key)}" if inputs[1:] else "Input"
        symbol, scaling = input_symbol(example, given), example.network.names.scalings.get(given.name)
        notes = [Prose(f"An integer q stands for {meaning(example, scaling, Term('q'))}.")] if scaling else []
        yield Section(title, [*notes, *_values(example, given, symbol)])


def output_sections(example: Example) -> Iterator[Section]:
    network = example.network
    outputs = network.names.outputs
    if not ends_with_its_output(network):
        for output in outputs:
            title = f"Output {verbatim(output.key)}" if outputs[1:] else "Output"
            entry = network.names[output.source]
            source = verbatim(entry.owner if entry.part == OUT else entry.name)
            yield Section(f"{title}: from {source}", _values(example, output, as_symbol(output.key)))


def _values(example: Example, end: Input | Output, symbol: str) -> list[Block]:
    values, figure = example.values[end.name], example.figure if isinstance(end, Input) else example.result
    if isinstance(end, Input) and end.tokens:
        words = some(values.size, _MOST_NAMED_VALUES, lambda at: Term(verbatim(word(end, values.flat[at]))))
        return [Prose(" ".join(map(str, words))), *arrays({symbol: values}, figure)]
    if not (labels := end.labels):
        return list(arrays({symbol: values}, figure))
    pairs = some(
        values.size,
        _MOST_NAMED_VALUES,
        lambda i: Term(f"{verbatim(labels[i], 60)} = {figure(values.flat[i])}"),
    )
    return [Prose(listed(pairs).text)]


def layer_section(example: Example, shown: Shown, selection: Selection, timeline: Timeline) -> Section:
    node, values = shown.node, LayerValues(example, shown.node)
    sums = sums_of(values, selection.most_terms)
    wording, blocks = wording_of(example.network, node), list[Block]()
    if selection.has_matrices:
        blocks += _arrays(example, node, is_abridged=None in shown.cells)
    terms = max(
        (math.prod(step.terms) for step in operations(node.steps) if isinstance(step, Dot)), default=0
    )
    if terms > selection.most_terms:
        count = "Sums have up to" if wording.parts else "Each sum has"
        blocks.append(
            Prose(f"{count} {terms:,} products. Those shown are the first and last that are not zero.")
        )
    if wording.parts:
        blocks += Stagewise(values, shown, selection, timeline).forwards(sums)
    else:
        stages = [sums.of_layer, sums.of_activation]
        if wording.is_lookup:
            blocks.append(_picks(values, sums, shown, selection))
            stages = stages[selection.has_matrices :]
        # A softmax needs every neuron's sum before its first value.
        passes = [stages] if node.layer.activation.is_elementwise else [[stage] for stage in stages]
        blocks += (Workings(items) for together in passes if (items := [*_neurons(example, shown, together)]))
    notes = [Prose(" ".join(sums.notes))] if isinstance(sums, IntegerSums) else []
    title = f"Layer {verbatim(node.name)}: {summary(node)}"
    return Section(title, [*definition(example, node), *notes, *blocks])


def summary(node: Node) -> str:
    sizes = list(dict.fromkeys(shape_text(view.shape) for view in node.inputs))
    shapes = " and ".join(sizes) if len(sizes) < 4 else f"{len(sizes):,} shapes"
    activation = [] if node.layer.activation.is_identity else [verbatim(str(node.layer.activation))]
    return ", ".join(
        [verbatim(node.layer.type), " → ".join(filter(None, [shapes, shape_text(node.shape)])), *activation]
    )


def _picks(values: LayerValues, sums: Sums, shown: Shown, selection: Selection) -> Workings:
    """Which row of the weights each line of a layer's values is."""
    example, node, weights = values.example, values.node, values.node.slots["weights"]
    picked, width = node.pre or node.out, node.shape[-1]
    read = {view.buffer for step in operations(node.steps) for view in step.operands}
    table = example.network.names
    given = next(
        (each for each in table.inputs if each.tokens and table.views[each.name].buffer in read), None
    )
    if selection.has_matrices:
        lines = abridged(picked.size // width, 2 * selection.most_lines[0])
    else:
        lines = list(dict.fromkeys(cell // width for cell in shown.cells if cell is not None))

    def worked(at: int) -> Iterator[Working]:
        ((_, cell),) = sums.of_layer(at * width).parameters
        index = unravel(at, node.shape[:-1])
        label = verbatim(word(given, example.values[given.name][index])) if given else ""
        row = as_list(example.array(picked)[index], example.result)
        left = ("z" if node.pre else "a") + index_text(index)
        yield Working(label, [line(left, f"W[{slot_index(weights, cell)[0]}]", row)])

    return each_shown(picked.size // width, lines, "rows", worked)


def _neurons(example: Example, shown: Shown, stages: Sequence[Callable[[int], Worked]]) -> Iterator[Working]:
    seen: set[Line] = set()
    for cell in shown.cells:
        if cell is None:
            if seen:
                yield gap(shown.node.out.size, shown.cells)
            continue
        worked = [stage(cell) for stage in stages]
        if fresh := [s for s in dict.fromkeys(s for w in worked for s in w.statistics) if s not in seen]:
            yield Working("", fresh)
        if lines := [own for w in worked for own in w.lines]:
            yield Working(example.label(shown.node.out.buffer, cell), lines)
        seen.update(fresh, lines)


def _arrays(example: Example, node: Node, is_abridged: bool) -> Iterator[Block]:
    wording = wording_of(example.network, node)
    if wording.is_matrix_product and not node.layer.quantized:
        yield MatrixForm(example, node).forwards()
        return
    named = {as_symbol(wording.symbol(field)): example.array(slot.view) for field, slot in node.slots.items()}
    if wording.parts:  # It has many, so they stand side by side.
        boxes = [
            matrix(symbol, values, example.figure) for symbol, values in named.items() if values.ndim == 2
        ]
        if boxes:
            yield Display([part for box in boxes for part in (box, "")][:-1])
        named = {symbol: values for symbol, values in named.items() if values.ndim != 2}
    yield from arrays(named, example.figure)
    if (is_abridged or len(node.shape) > 1) and not (wording.parts or wording.is_lookup):
        yield from arrays({Symbols.of(node, wording).a: example.array(node.out)}, example.result)
