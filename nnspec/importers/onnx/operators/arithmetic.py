"""Cell-by-cell arithmetic. What a `scale`, `normalize`, `clip`, `add` or `multiply` cannot say is a formula."""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.functions import OF_ONE
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import Constant, Flow, Operand
from nnspec.importers.onnx.whole_numbers import bounded, is_whole, reach

TOWARDS_ZERO = "sign({0}) * floor(abs({0})) + 0"
"""The sum turns −0, which integers lack, into 0."""
_AS_IN_NUMPY = "Ceil Cos Cosh Erf Expm1 Floor Log Log1p Reciprocal Round Sinh Sqrt Tan"
FUNCTIONS = {operator: OF_ONE[operator.lower()] for operator in _AS_IN_NUMPY.split()}


@layers(*FUNCTIONS)
def function(node: Node, x: Flow) -> Flow:
    return node.formula(FUNCTIONS[node.operator], x=x)


@layers("Neg", "Abs", "Sign", whole=True)
def signed(node: Node, x: Flow) -> Flow:
    if node.operator == "Sign":
        return replace(node.formula("sign(x)", x=x), reach=1)
    y = node.activate(x, "abs") if node.operator == "Abs" else node.formula("-x", x=x)
    return bounded(y, reach(x), node.draft.dtype)


@layers("Add", "Sub", "Mul", "Div", "Pow", whole=True)
def binary(node: Node, a: Operand, b: Operand, *, broadcast: bool = False, axis: int | None = None) -> Flow:
    if broadcast and axis is not None:  # Opset 6 says where in `a` the axes of `b` begin.
        after = [1] * (len(a.shape) - axis % max(len(a.shape), 1) - len(b.shape))
        b = node.reshape_any(b, [*node.lengths(b), *after])
    if is_whole(a) or (is_whole(b) and node.operator != "Pow"):
        return _whole(node, a, b)
    return {"Add": add, "Sub": subtract, "Mul": multiply, "Div": divide, "Pow": power}[node.operator](
        node, a, b
    )


def add(node: Node, a: Operand, b: Operand) -> Flow:
    if isinstance(a, Flow) and isinstance(b, Flow):
        return _joined(node, "add", a, b)
    x, shift = _flow_and_constant(a, b)
    if node.scope.positions(shift) is not None and shift.ndim <= x.rank:
        rows = node.fitted(shift, x, [] if x.batch is None else [x.batch])
        return _joined(node, "add", x, node.constant(rows, x.batch))
    if is_parameter(node, shift, x):
        return node.cellwise("scale", x, shift=shift)
    return node.formula("x + shift", x=x, shift=shift)


def multiply(node: Node, a: Operand, b: Operand) -> Flow:
    if isinstance(a, Flow) and isinstance(b, Flow):
        return _joined(node, "multiply", a, b)
    x, factor = _flow_and_constant(a, b)
    if is_parameter(node, factor, x):
        return _unchanged(node, x, factor, 1) or node.cellwise("scale", x, factor=factor)
    return node.formula("x * factor", x=x, factor=factor)


def subtract(node: Node, a: Operand, b: Operand) -> Flow:
    if isinstance(a, Flow) and not isinstance(b, Flow) and is_parameter(node, b, a):
        return _unchanged(node, a, b, 0) or node.cellwise("normalize", a, mean=b, std=1.0)
    return node.formula("a - b", a=a, b=b)


def divide(node: Node, a: Operand, b: Operand) -> Flow:
    if isinstance(a, Flow) and not isinstance(b, Flow) and is_parameter(node, b, a) and b.all():
        return _unchanged(node, a, b, 1) or node.cellwise("normalize", a, mean=0.0, std=b)
    return node.formula("a / b", a=a, b=b)


def power(node: Node, base: Operand, exponent: Operand) -> Flow:
    return node.formula("base ** exponent", base.dtype, base=base, exponent=exponent)


def _whole(node: Node, a: Operand, b: Operand) -> Flow:
    if node.operator == "Pow" or (node.operator == "Sub" and a.dtype.kind == "u"):
        raise spec_error(f"it computes in {a.dtype} with values that may overflow; cast to float32 before it")
    text, most = {
        "Add": ("a + b", reach(a) + reach(b)),
        "Sub": ("a - b", reach(a) + reach(b)),
        "Mul": ("a * b", reach(a) * reach(b)),
        "Div": (TOWARDS_ZERO.format("a / b"), reach(a)),
    }[node.operator]
    return bounded(node.formula(text, a=a, b=b), most, node.draft.dtype)


@layers("Mod", whole=True)
def remainder(node: Node, a: Operand, b: Operand, *, fmod: bool = False) -> Flow:
    if not is_whole(a) or not is_whole(b):
        raise spec_error("only the remainder of integers is supported")
    text = "a - b * sign(a / b) * floor(abs(a / b))" if fmod else "a - b * floor(a / b)"
    return bounded(node.formula(text, a=a, b=b), reach(a) + reach(b), node.draft.dtype)


@layers("Sum", "Mean")
def total(node: Node, *terms: Operand) -> Flow:
    x, others = _flow_first(terms)
    x = reduce(partial(add, node), others, x)
    return x if node.operator == "Sum" else divide(node, x, np.array(float(len(terms))))


@layers("Max", "Min", whole=True)
def extreme(node: Node, *operands: Operand) -> Flow:
    x, others = _flow_first(operands)
    for other in others:
        x = _limited(node, x, "min" if node.operator == "Max" else "max", other)
    return x


@layers("Clip", whole=True)
def clip(node: Node, x: Flow, min: Operand | None = None, max: Operand | None = None) -> Flow:
    bounds = {side: bound for side, bound in (("min", min), ("max", max)) if bound is not None}
    if is_whole(x) or not all(is_parameter(node, bound, x) for bound in bounds.values()):
        for side, bound in bounds.items():
            x = _limited(node, x, side, bound)
        return x
    # As an attribute, the largest float32 is the default, and stands for no bound.
    largest = float(np.finfo(np.float32).max) if node.opset < 11 else math.inf
    low, high = (
        _number(bounds.get(side), default) for side, default in (("min", -math.inf), ("max", math.inf))
    )
    fields = {} if low <= -largest else {"min": high if low > high else low}
    fields |= {} if high >= largest else {"max": high}
    if fields == {"min": 0} and not node.traced:
        return node.activate(x, "relu")
    return node.cellwise("clip", x, **fields) if fields or node.traced else x


def _number(bound: Operand | None, default: float) -> float:
    if bound is None:
        return default
    if isinstance(bound, Flow) or bound.size != 1:
        raise spec_error("damaged: a bound is not a single number")
    return float(bound.item())


def _limited(node: Node, x: Flow, side: str, bound: Operand) -> Flow:
    """`x` with `bound` for its "min" or its "max"."""
    is_zero = not isinstance(bound, Flow) and bound.size == 1 and bound.item() == 0
    if side == "min" and is_zero and not is_whole(x) and not node.traced:
        return node.activate(node.with_rank(x, len(bound.shape)), "relu")
    if not is_whole(x) and is_parameter(node, bound, x):
        return node.cellwise("clip", x, **{side: bound})
    text, word = ("max(x, low)", "low") if side == "min" else ("min(x, high)", "high")
    y = node.formula(text, x=x, **{word: compared(node, bound)})
    return replace(y, reach=max(reach(x), reach(bound)))


def compared(node: Node, x: Operand) -> Operand:
    """Rounding keeps the order, so a bound such as the largest integer need not be exact."""
    return x if isinstance(x, Flow) else node.scope.real(x, exact=False)


def _joined(node: Node, type: str, a: Flow, b: Flow) -> Flow:
    rank = max(a.rank, b.rank)
    return node.along(type, [node.with_rank(a, rank), node.with_rank(b, rank)])


def _flow_first(operands: tuple[Operand, ...]) -> tuple[Flow, list[Operand]]:
    index, x = next((index, x) for index, x in enumerate(operands) if isinstance(x, Flow))
    return x, [*operands[:index], *operands[index + 1 :]]


def _flow_and_constant(a: Operand, b: Operand) -> tuple[Flow, Constant]:
    x, (other,) = _flow_first((a, b))
    assert not isinstance(other, Flow)
    return x, other


def is_parameter(node: Node, values: Operand, x: Flow) -> bool:
    """Whether a cell-wise layer can hold them: as one number, one along an axis, or one for each cell."""
    if isinstance(values, Flow) or values.dtype.kind != "f":
        return False
    x = node.with_rank(x, values.ndim)
    fitted = node.fitted(values, x)
    is_list = sum(n > 1 for n in fitted.shape) < 2 or fitted.shape == x.shape
    stretches = any(n > m for n, m in zip(fitted.shape, x.shape, strict=True))
    return is_list and not stretches and bool(np.isfinite(fitted).all())


def _unchanged(node: Node, x: Flow, constant: Constant, neutral: int) -> Flow | None:
    """`x`, if the operation does nothing to it. MATLAB subtracts a mean even where that is zero."""
    is_idle = not node.traced and ((constant == neutral) & ~np.signbit(constant)).all()
    return node.with_rank(x, constant.ndim) if is_idle else None
