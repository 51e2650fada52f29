"""The forward pass: the input, and each layer's formula, matrices and neurons."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nnspec.arrays import shape_text
from nnspec.compiler.graph import Node
from nnspec.layers.activation import Activation
from nnspec.layers.layer import Layer
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.views.explain.cells import Cells
from nnspec.views.explain.choice import Choice, Shown
from nnspec.views.explain.document import (
    Block,
    Display,
    Line,
    Matrix,
    Prose,
    Section,
    Working,
    Workings,
    display,
    formulas,
    line,
    matrix,
)
from nnspec.views.explain.example import Example
from nnspec.views.explain.notation import left_out, verbatim
from nnspec.views.explain.sums import Sums, Worked
from nnspec.views.explain.terms import Term, listed, names, some

_SOFTMAXES = {"softmax": "exp(z − max) / Σ exp(z − max)", "log_softmax": "z − max − ln(Σ exp(z − max))"}
_SYMBOLS = {"weights": "W", "bias": "b"}
_MOST_NAMED_INPUTS = 30


def symbol(field: str) -> str:
    return _SYMBOLS.get(field, field)


def input_section(example: Example) -> Section:
    x, title = example.values["input"], ", ".join(filter(None, ["Input", example.caption]))
    if not example.network.input_names:
        return Section(title, [display("x", x, example.figure)])
    pairs = some(
        x.size,
        _MOST_NAMED_INPUTS,
        lambda i: Term(f"{example.label('input', i)} = {example.figure(x.flat[i])}"),
    )
    return Section(title, [Prose(listed(pairs).text)])


def layer_section(example: Example, shown: Shown, choice: Choice) -> Section:
    node = shown.node
    sums = Sums(Cells(example, node), choice.most_terms)
    blocks = list(_definition(example, node))
    if choice.has_matrices:
        blocks += _matrices(example, node, is_abridged=None in shown.cells)
    # A softmax needs every neuron's sum before its first value.
    stages = [sums.of_layer, sums.of_activation]
    for together in ([stage] for stage in stages) if node.layer.activation.type in _SOFTMAXES else [stages]:
        if items := list(_neurons(example, shown, together)):
            blocks.append(Workings(items))
    return Section(f"Layer {verbatim(node.name)}: {summary(node)}", blocks)


def summary(node: Node) -> str:
    shapes = ", ".join(dict.fromkeys(shape_text(view.shape) for view in node.inputs))
    activation = [] if node.layer.activation.type == "identity" else [verbatim(str(node.layer.activation))]
    return ", ".join([verbatim(node.layer.type), f"{shapes} → {shape_text(node.shape)}", *activation])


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
            yield Working(example.label(shown.node.name, cell), lines)
        seen.update(fresh, lines)


def _definition(example: Example, node: Node) -> Iterator[Block]:
    lines = []
    reads = names(node.sources)
    if node.layer.type == "dense":
        product = "x·W" if node.slots["weights"].transposed else "W·x" if len(node.shape) == 1 else "x·Wᵀ"
        right = product + (" + b" if "bias" in node.slots else "")
        lines.append(Line("z" if node.pre else "a", f"{right}, where x is {reads}"))
    else:
        meaning = (inspect.getdoc(type(node.layer)) or "").partition("\n\n")[0]
        yield Prose(verbatim(re.sub("`(.*?)`", r"‘\1’", meaning), 1000))
        yield Prose("; ".join([f"From {reads}", *map(verbatim, _options(node.layer))]) + ".")
    if node.layer.activation.type != "identity":
        activation = node.layer.activation
        lines.append(line("a", f"{activation.type}(z)", _activation_formula(example, activation)))
    if lines:
        yield formulas(lines)


def _options(layer: Layer) -> Iterator[str]:
    """Those that are not at their defaults, as a spec would have them."""
    for key, value in layer.options().items():
        while isinstance(value, tuple) and len(set(value)) == 1 and key != "shape":
            value = value[0]
        if value != type(layer).model_fields[key].default:
            yield f"{key} {json.dumps(value, default=str, ensure_ascii=False)}"


def _activation_formula(example: Example, activation: Activation) -> str:
    if activation.type in _SOFTMAXES:
        return _SOFTMAXES[activation.type]
    definition = (ELEMENTWISE[activation.type][0].__doc__ or f"{activation.type}(x)").partition("\n")[0]
    words = {"x": "z"} | {key: str(example.figure(value)) for key, value in activation.options.items()}
    return re.sub("[a-z]+", lambda word: words.get(word[0], word[0]), definition)


def _matrices(example: Example, node: Node, is_abridged: bool) -> Iterator[Display]:
    parameters = {field: example.network.weights[f"{node.name}.{field}"] for field in node.slots}
    if node.layer.type == "dense":
        yield _dense_form(example, node)
        return
    for field, values in parameters.items():
        yield display(symbol(field), values, example.figure)
    if is_abridged or len(node.shape) > 1:
        yield display("a", example.values[f"{node.name}.out"], example.figure)


def _dense_form(example: Example, node: Node) -> Display:
    """W·x + b with columns, or x·W + b with rows, as the spec's layout has it."""
    weights, is_in_out = example.network.weights, node.slots["weights"].transposed
    by_columns = not is_in_out and len(node.shape) == 1

    def vectors(name: str, values: np.ndarray) -> Matrix:
        rows = values.reshape(-1, values.shape[-1])
        return matrix(name, rows.T if by_columns else rows, example.figure)

    w = weights[f"{node.name}.weights"]
    factors = [
        vectors("x", example.values[node.source_names[0]]),
        matrix("W", w, example.figure) if is_in_out or by_columns else matrix("Wᵀ", w.T, example.figure),
    ]
    parts: list[Matrix | str] = [factors[by_columns], "·", factors[not by_columns]]
    if "bias" in node.slots:
        parts += ["+", vectors("b", weights[f"{node.name}.bias"])]
    if node.pre:
        parts += ["=", vectors("z", example.values[f"{node.name}.pre"])]
    return Display([*parts, "→" if node.pre else "=", vectors("a", example.values[f"{node.name}.out"])])
