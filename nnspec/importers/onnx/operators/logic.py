"""Comparisons, and choices that follow from them. True and false are 1 and 0."""

import math
from dataclasses import replace

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.activations import as_one_axis
from nnspec.importers.onnx.operators.arithmetic import compared
from nnspec.importers.onnx.operators.reductions import reduced, without
from nnspec.importers.onnx.registry import layers, views
from nnspec.importers.onnx.values import Constant, Flow, Operand
from nnspec.importers.onnx.whole_numbers import is_whole, reach, require_exact

TESTS = {
    "Equal": "a == b",
    "Greater": "a > b",
    "GreaterOrEqual": "a >= b",
    "Less": "a < b",
    "LessOrEqual": "a <= b",
    "And": "a * b",
    "Or": "max(a, b)",
    "Xor": "a != b",
}


@layers(*TESTS, whole=True)
def compare(node: Node, a: Operand, b: Operand, *, broadcast: bool = False) -> Flow:
    if is_whole(a):  # One side may be rounded, but not both.
        require_exact(min(reach(a), reach(b)), node.draft.dtype)
    return node.formula(TESTS[node.operator], bool, a=compared(node, a), b=compared(node, b))


@views("Not", "IsNaN")
def is_false_or_nan(node: Node, x: Flow) -> Flow:
    return node.formula("x == 0" if node.operator == "Not" else "x != x", bool, x=x)


@views("IsInf")
def is_infinite(node: Node, x: Flow, *, detect_negative: bool = True, detect_positive: bool = True) -> Flow:
    side = "abs(x)" if detect_negative == detect_positive else "x" if detect_positive else "-x"
    return node.formula(f"{side} == 1 / 0" if detect_negative or detect_positive else "x < x", bool, x=x)


@layers("Where", whole=True)
def where(node: Node, mask: Operand, a: Operand, b: Operand) -> Flow:
    y = node.formula("where(mask, a, b)", a.dtype, mask=mask, a=a, b=b)
    return replace(y, reach=max(reach(a), reach(b)))


@layers("Trilu", whole=True)
def triangle(node: Node, x: Flow, k: list[int] | None = None, *, upper: bool = True) -> Flow:
    node.scope.reserve(shape := [x.shape[x.inner_axis(axis)] for axis in (-2, -1)])
    diagonals, first = np.arange(shape[1]) - np.arange(shape[0])[:, None], (k or [0])[0]
    return where(node, diagonals >= first if upper else diagonals <= first, x, np.zeros((), x.dtype))


@layers("ArgMax", "ArgMin", whole=True)
def winner(
    node: Node, x: Flow, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
) -> Flow:
    index = _winner(node, x, axis, "min" if node.operator == "ArgMin" else "max", select_last_index)
    return index if keepdims else without(node, index, [x.axis(axis)])


def _winner(node: Node, x: Flow, axis: int, by: str, last: bool) -> Flow:
    """The least, or the greatest, of the places that hold the extreme."""
    axis = x.inner_axis(axis)
    count = x.shape[axis]
    require_exact(max(count, reach(x) if is_whole(x) else 0), node.draft.dtype)
    places = node.formula(
        f"where(x {'<' if by == 'max' else '>'} best, {-1 if last else count}, index)",
        np.int64,
        x=x,
        best=reduced(node, x, by, [axis]),
        index=_places(node, count, x.rank - axis),
    )
    return replace(reduced(node, places, "max" if last else "min", [axis]), reach=count - 1)


@layers("Hardmax")
def hardmax(node: Node, x: Flow, *, axis: int | None = None) -> Flow:
    def along(x: Flow, axis: int) -> Flow:
        index = _places(node, x.shape[x.axis(axis)], x.rank - x.axis(axis))
        return node.formula("x == index", x.dtype, x=_winner(node, x, axis, "max", False), index=index)

    return as_one_axis(node, x, axis, along)


@layers("OneHot", whole=True)
def one_hot(node: Node, x: Flow, depth: Constant, values: Constant, *, axis: int = -1) -> Flow:
    if depth.size != 1 or values.shape != (2,) or not 1 <= node.scope.real(depth).item() < math.inf:
        raise spec_error("damaged: it needs a depth and two values")
    if not is_whole(x) or not -x.rank - 1 <= axis <= x.rank:
        raise spec_error("it needs integers, and an axis among theirs")
    count, axis, lengths = int(depth.item()), axis % (x.rank + 1), node.lengths(x)
    require_exact(count, node.draft.dtype)
    x = node.reshape(x, [*lengths[:axis], 1, *lengths[axis:]])
    index = _places(node, count, x.rank - axis)
    hot = node.formula(f"x + {count} * (x < 0) == index", values.dtype, x=x, index=index)
    return replace(hot, reach=1) if values.tolist() == [0, 1] else where(node, hot, values[1:], values[:1])


def chosen(node: Node, x: Flow, indices: Flow, axis: int) -> Flow:
    """The one cell of an axis that an index points to, such as the score of the winning class."""
    axis = x.inner_axis(axis)
    count, rest = x.shape[axis], (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if indices.shape != rest or reach(indices) >= count:
        raise spec_error("`indices` depends on the network's input, which is supported only for an ArgMax")
    index = _places(node, count, x.rank - axis)
    cells = node.formula(f"where(i + {count} * (i < 0) == index, x, 0)", x=x, i=indices, index=index)
    return replace(reduced(node, cells, "sum", [axis]), reach=x.reach)


def _places(node: Node, count: int, rank: int) -> Constant:
    """0, 1, 2, … along the first of so many axes."""
    return node.counting(count).reshape(-1, *[1] * (rank - 1))
