"""What a page needs to spell out any sum of a convolution: far less than the text of them all.

It gets every figure as `explain` writes it and the strides of the layer's `Dot`, and does no arithmetic on values.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Map
from nnspec.numerics import basic
from nnspec.typing import Array
from nnspec.views.draw.columns import Column
from nnspec.views.explain.definitions import Symbols, wording_of
from nnspec.views.explain.example import Example
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.notation import printable
from nnspec.views.explain.terms import Term

_MOST_FIGURES, _MOST_TERMS = 60_000, 4096


def windowed_sums(column: Column, columns: Sequence[Column], example: Example) -> dict[str, Any] | None:
    """For a heat map each of whose cells is one sum of weights times some of the values that it reads."""
    node, heat = column.node, column.heat
    if not node or not heat or column.is_matrix_product or node.out.buffer.dtype.kind != "f":
        return None
    result, activation = (node.pre or node.out).buffer, node.layer.activation
    step = next((each for each in node.steps if isinstance(each, Dot) and each.out.buffer is result), None)
    if not step or not step.out.is_whole or step.left.buffer.role != "constant":
        return None
    figures = step.left.buffer.size + step.right.buffer.size + 2 * result.size
    is_too_large = figures > _MOST_FIGURES or step.left.size > _MOST_TERMS * result.size
    if is_too_large or not activation.is_elementwise or example.labels.keys() & {result, node.out.buffer}:
        return None

    values = LayerValues(example, node)

    def terms(buffer: Buffer) -> list[Term]:
        return [*map(example.figure, values.flat(buffer))]

    def operand(view: View, texts: list[str]) -> dict[str, Any]:
        return {"offset": view.offset, "strides": view.strides, "figures": " ".join(texts)}

    symbols, source = Symbols.of(node, wording_of(example.network, node)), node.inputs[0].buffer
    before = (
        each
        for each in reversed([*takewhile(lambda other: other is not column, columns)])
        if each.view and each.view.buffer is source
    )
    read = next((each.heat.grid(each.x, each.y) for each in before if each.heat), None)
    return {
        "name": printable(column.name, 60),
        "shape": node.shape,
        "grid": heat.grid(column.x, column.y),
        "axes": step.out.shape,
        "terms": step.terms,
        "weights": operand(step.left, [term.first_factor() for term in terms(step.left.buffer)]),
        "values": operand(step.right, [term.factor() for term in terms(step.right.buffer)]),
        "bias": step.bias and operand(step.bias, [term.summand().text for term in terms(step.bias.buffer)]),
        "symbols": symbols if node.pre else [symbols.a],
        "activation": activation.type,
        "results": [" ".join(map(str, terms(buffer))) for buffer in dict.fromkeys((result, node.out.buffer))],
        "sourceGrid": read,
        "sourceCells": None if step.right.buffer is source else _origins(column, step.right.buffer).tolist(),
    }


def _origins(column: Column, padded: Buffer) -> Array:
    """For each cell of a padded copy, that of the layer's input which it holds, or −1."""
    assert column.node
    source, origins = column.node.inputs[0].buffer, np.full(padded.size, -1)
    for step in column.node.steps:
        if not isinstance(step, Map) or step.formula.general is not basic.copy:
            continue
        if step.out.buffer is padded and step.operands[0].buffer is source:
            step.out.array(origins)[...] = step.operands[0].array(np.arange(source.size))
    return origins
