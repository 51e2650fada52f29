"""The forward pass: the input, and each layer's formula, matrices and neurons."""

import math
from collections.abc import Callable, Iterator, Sequence

from nnspec.arrays import shape_text
from nnspec.compiler.graph import Node
from nnspec.ir.memory import View
from nnspec.ir.names import OUT, Input, Output
from nnspec.ir.steps import Dot, operations
from nnspec.views.explain.definitions import Symbols, definition, wording_of
from nnspec.views.explain.document import (
    Block,
    Display,
    Line,
    Matrix,
    Prose,
    Section,
    Working,
    Workings,
    arrays,
    matrix,
)
from nnspec.views.explain.example import Example, ends_with_its_output
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.notation import as_symbol, left_out, verbatim
from nnspec.views.explain.selection import Selection, Shown
from nnspec.views.explain.sums import Sums, Worked
from nnspec.views.explain.terms import Term, listed, some

_MOST_NAMED_VALUES = 30


def input_symbol(example: Example, given: Input) -> str:
    return as_symbol(given.key) if example.network.names.inputs[1:] else "x"


def input_sections(example: Example) -> Iterator[Section]:
    for given in (inputs := example.network.names.inputs):
        title = f"Input {verbatim(given.key)}" if inputs[1:] else "Input"
        yield Section(title, _values(example, given, input_symbol(example, given)))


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
    values = example.values[end.name]
    if not (labels := end.labels):
        return list(arrays({symbol: values}, example.figure))
    pairs = some(
        values.size,
        _MOST_NAMED_VALUES,
        lambda i: Term(f"{verbatim(labels[i], 60)} = {example.figure(values.flat[i])}"),
    )
    return [Prose(listed(pairs).text)]


def layer_section(example: Example, shown: Shown, selection: Selection) -> Section:
    node = shown.node
    sums = Sums(LayerValues(example, node), selection.most_terms)
    blocks = list(definition(example, node))
    if selection.has_matrices:
        blocks += _arrays(example, node, is_abridged=None in shown.cells)
    terms = max(
        (math.prod(step.terms) for step in operations(node.steps) if isinstance(step, Dot)), default=0
    )
    if terms > selection.most_terms:
        blocks.append(
            Prose(f"Each sum has {terms:,} products. Those shown are the first and last that are not zero.")
        )
    # A softmax needs every neuron's sum before its first value.
    stages = [sums.of_layer, sums.of_activation]
    passes = [stages] if node.layer.activation.is_elementwise else [[stage] for stage in stages]
    for together in passes:
        if items := list(_neurons(example, shown, together)):
            blocks.append(Workings(items))
    return Section(f"Layer {verbatim(node.name)}: {summary(node)}", blocks)


def summary(node: Node) -> str:
    sizes = list(dict.fromkeys(shape_text(view.shape) for view in node.inputs))
    shapes = " and ".join(sizes) if len(sizes) < 4 else f"{len(sizes):,} shapes"
    activation = [] if node.layer.activation.is_identity else [verbatim(str(node.layer.activation))]
    return ", ".join(
        [verbatim(node.layer.type), " → ".join(filter(None, [shapes, shape_text(node.shape)])), *activation]
    )


def gap(size: int, cells: Sequence[int | None], what: str = "neurons") -> Working:
    return Working(f"… {left_out(size, cells, what)} …", [])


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
    if (wording := wording_of(example.network, node)).is_matrix_product:
        yield _matrix_product(example, node)
        return
    named = {as_symbol(wording.symbol(field)): example.array(slot.view) for field, slot in node.slots.items()}
    if is_abridged or len(node.shape) > 1:
        named[Symbols.of(node, wording).a] = example.array(node.out)
    yield from arrays(named, example.figure)


def _matrix_product(example: Example, node: Node) -> Display:
    """W·x + b with columns, or x·W + b with rows, as the spec's layout has it."""
    is_in_out = node.slots["weights"].transposed
    by_columns = not is_in_out and len(node.shape) == 1

    def vectors(name: str, view: View) -> Matrix:
        rows = example.array(view).reshape(-1, view.shape[-1])
        return matrix(name, rows.T if by_columns else rows, example.figure)

    w = example.array(node.slots["weights"].view)
    x = vectors("x", node.inputs[0])
    factor = matrix("W", w, example.figure) if is_in_out or by_columns else matrix("Wᵀ", w.T, example.figure)
    parts: list[Matrix | str] = [factor, "·", x] if by_columns else [x, "·", factor]
    if "bias" in node.slots:
        parts += ["+", vectors("b", node.slots["bias"].view)]
    if node.pre:
        parts += ["=", vectors("z", node.pre)]
    return Display([*parts, "→" if node.pre else "=", vectors("a", node.out)])
