"""Cell-by-cell arithmetic, with constants and between layers."""

import math
from collections.abc import Sequence

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers import composites
from nnspec.importers.onnx.node import Node, require_aligned
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import Constant, Floats, Flow

Operand = Flow | Floats


@layers("Add", "Sub", "Mul", "Div")
def binary(node: Node, a: Operand, b: Operand, *, broadcast: bool = False, axis: int | None = None) -> Flow:
    if broadcast and axis is not None:  # Opset 6 says where in `a` the axes of `b` begin.
        after = [1] * (len(a.shape) - axis % max(len(a.shape), 1) - len(b.shape))
        b = (
            node.reshape(b, [*node.lengths(b), *after])
            if isinstance(b, Flow)
            else b.reshape([*b.shape, *after])
        )
    operation = {"Add": add, "Sub": subtract, "Mul": multiply, "Div": divide}[node.proto.op_type]
    return operation(node, a, b)


def add(node: Node, a: Operand, b: Operand) -> Flow:
    x, other = _flow_first(a, b)
    if isinstance(other, Flow):
        return _joined(node, "add", [x, other])
    return node.cellwise("scale", x, shift=other)


def multiply(node: Node, a: Operand, b: Operand) -> Flow:
    x, other = _flow_first(a, b)
    if isinstance(other, Flow):
        return _joined(node, "multiply", [x, other])
    return _unchanged(node, x, other, 1) or node.cellwise("scale", x, factor=other)


def subtract(node: Node, a: Operand, b: Operand) -> Flow:
    if isinstance(b, Flow):
        return add(node, a, negate(node, b))
    assert isinstance(a, Flow)
    return _unchanged(node, a, b, 0) or node.cellwise("normalize", a, mean=b, std=1.0)


def divide(node: Node, a: Operand, b: Operand) -> Flow:
    if isinstance(b, Flow):
        raise spec_error("its divisor depends on the network's input, and only a constant is supported there")
    assert isinstance(a, Flow)
    return _unchanged(node, a, b, 1) or node.cellwise("normalize", a, mean=0.0, std=b)


@layers("Neg")
def negate(node: Node, x: Flow) -> Flow:
    return node.cellwise("scale", x, factor=-1.0)


@layers("Pow")
def power(node: Node, x: Flow, exponent: Constant, *, broadcast: bool = False, axis: int = 0) -> Flow:
    if exponent.size != 1 or exponent.item() not in (1, 2, 3):
        raise spec_error("only the exponents 1, 2 and 3 are supported")
    x = node.with_rank(x, exponent.ndim)
    return x if exponent.item() == 1 else _joined(node, "multiply", [x] * int(exponent.item()))


@layers("Sum", "Mean")
def total(node: Node, *terms: Operand) -> Flow:
    x, others = _flow_and_others(terms)
    flows = [term for term in others if isinstance(term, Flow)]
    x = _joined(node, "add", [x, *flows]) if flows else x
    for term in others:
        x = x if isinstance(term, Flow) else add(node, x, term)
    return x if node.proto.op_type == "Sum" else divide(node, x, np.array(float(len(terms))))


@layers("Max", "Min")
def extreme(node: Node, *operands: Operand) -> Flow:
    x, others = _flow_and_others(operands)
    if flows := [other for other in others if isinstance(other, Flow)]:
        x = _extreme_of_layers(node, [x, *flows])
    for bound in others:
        if isinstance(bound, Flow):
            continue
        if node.proto.op_type == "Max" and bound.size == 1 and bound.item() == 0 and not node.traced:
            x = node.activate(node.with_rank(x, bound.ndim), "relu")
        else:
            x = node.cellwise("clip", x, **{"min" if node.proto.op_type == "Max" else "max": bound})
    return x


def _extreme_of_layers(node: Node, flows: list[Flow]) -> Flow:
    require_aligned(flows)
    least = node.proto.op_type == "Min"
    largest = composites.maximum(node.draft, [(negate(node, x) if least else x).value for x in flows], None)
    return negate(node, flows[0].holding(largest)) if least else flows[0].holding(largest)


@layers("Clip")
def clip(node: Node, x: Flow, min: float = -math.inf, max: float = math.inf) -> Flow:
    # Exporters write "no bound" as the largest float32.
    largest = float(np.finfo(np.float32).max) if x.dtype == np.float32 else math.inf
    bounds = {} if min <= -largest else {"min": max if min > max else min}
    bounds |= {} if max >= largest else {"max": max}
    if bounds == {"min": 0} and not node.traced:
        return node.activate(x, "relu")
    return node.cellwise("clip", x, **bounds) if bounds or node.traced else x


@layers("ai.onnx.ml.Scaler")
def scaler(node: Node, x: Flow, *, offset: Floats, scale: Floats) -> Flow:
    return multiply(node, subtract(node, x, offset.astype(x.dtype)), scale.astype(x.dtype))


def _joined(node: Node, type: str, flows: Sequence[Flow]) -> Flow:
    rank = max(1, *(x.rank for x in flows))
    return node.along(type, [node.with_rank(x, rank) for x in flows])


def _flow_first(a: Operand, b: Operand) -> tuple[Flow, Operand]:
    x, (other,) = _flow_and_others([a, b])
    return x, other


def _flow_and_others(operands: Sequence[Operand]) -> tuple[Flow, list[Operand]]:
    index, x = next((index, x) for index, x in enumerate(operands) if isinstance(x, Flow))
    return x, [*operands[:index], *operands[index + 1 :]]


def _unchanged(node: Node, x: Flow, constant: Floats, neutral: int) -> Flow | None:
    """`x`, if the operation does nothing to it. MATLAB subtracts a mean even where that is zero."""
    fits = all(n in (1, m) for n, m in zip(constant.shape[::-1], x.shape[::-1], strict=False))
    if node.traced or not fits or constant.ndim > x.rank:
        return None
    return x if ((constant == neutral) & ~np.signbit(constant)).all() else None
