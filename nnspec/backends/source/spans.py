"""The integers that each value can be. A formula's have 64 bits, but with these a printer can mostly do with 32."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from nnspec.backends.source.tree import Cell, Either, Expression, Local, Number, Variable
from nnspec.numerics.expression import Value
from nnspec.numerics.formula import Formula
from nnspec.typing import DType


class Span(NamedTuple):
    """Both ends are included. A truth is 0 or 1."""

    low: int
    high: int

    @staticmethod
    @cache
    def of(dtype: DType) -> "Span":
        return Span(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))

    @staticmethod
    def around(numbers: Iterable[int]) -> "Span":
        """No integer of a formula leaves 64 bits."""
        held = [max(-(2**63), min(int(number), 2**63 - 1)) for number in numbers]
        return Span(min(held), max(held))

    def fits(self, bits: int) -> bool:
        return -(1 << bits - 1) <= self.low and self.high < 1 << bits - 1


def span_of(expression: Expression) -> Span | None:
    """Of a number or a stored value, unless it is real."""
    match expression:
        case Number(int(value)):
            return Span(value, value)
        case Either(_, _, Number(int(below)), Number(int(beyond))):
            return Span.around((below, beyond))
        case Cell(Variable(dtype=dtype, values=values)) if dtype.kind != "f" and values is not None:
            return Span(int(values.min()), int(values.max()))
        case Cell(Variable(dtype=dtype)) | Local(_, dtype) if dtype.kind != "f":
            return Span.of(dtype)
    return None


_ANY, _TRUE, _FALSE = Span.of(np.dtype(np.int64)), Span(1, 1), Span(0, 0)
_MONOTONIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "shift_left": lambda x, count: x << max(0, min(count, 63)),
    "shift_right": lambda x, count: x >> max(0, min(count, 63)),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
"""These move one way with each operand, so their extremes lie at the ends of the operands' spans."""
_NEUTRAL = {"add": 0, "multiply": 1, "shift_left": 0, "shift_right": 0}


class Narrowed:
    """A formula's expression for arguments within some spans, without the choices that those settle.

    The formulas on integers that it calls are written out in it.
    """

    def __init__(self, formula: Formula, dtype: DType, spans: Sequence[Span | None]) -> None:
        named = zip(formula.arguments, formula.kinds, strict=True)
        self.arguments = [Value("argument", (), kind, dtype, name) for name, kind in named]
        self.spans = {node: span for node, span in zip(self.arguments, spans, strict=True) if span}
        """For each integer, and for truths about them."""
        self.result = formula.replay(dtype, self.arguments, self._apply)
        self.order = _in_order(self.result, {})

    def _apply(self, node: Value, operands: list[Value]) -> Value:
        if node.operation == "call" and "integer" in node.detail.kinds:
            called: Formula = node.detail
            return called.replay(node.dtype, operands, self._apply)
        node = replace(node, operands=tuple(operands))
        if node.kind not in ("integer", "truth"):
            return node
        spans = [self.spans[operand] for operand in operands if operand in self.spans]
        if node.operation == "where" and node.kind == "integer":
            return self._choice(node, *operands)
        if node.kind == "truth" and node.operation == "and" and _TRUE in spans:
            return operands[1] if self.spans.get(operands[0]) == _TRUE else operands[0]
        if node.kind == "integer" and operands[1:] and _is(operands[1], _NEUTRAL.get(node.operation)):
            return operands[0]
        if len(spans) == len(operands):
            span = _span(node, spans)
            if node.kind == "integer" and span.low == span.high and all(_is(x, x.detail) for x in operands):
                node = node.like(span.low)
            self.spans[node] = span
        elif node.kind == "integer":
            self.spans[node] = Span.of(np.dtype(np.int32))  # It is made from a real.
        return node

    def _choice(self, node: Value, condition: Value, a: Value, b: Value) -> Value:
        if self.spans.get(condition) in (_TRUE, _FALSE):
            return a if self.spans[condition] == _TRUE else b
        first, second = self.spans[a], self.spans[b]
        if not (extreme := _extreme(condition, a, b)):
            self.spans[node] = Span.around((*first, *second))
        elif first.high <= second.low:
            return b if extreme is max else a
        elif second.high <= first.low:
            return a if extreme is max else b
        else:
            self.spans[node] = Span(*map(extreme, first, second))
        return node


def _in_order(node: Value, seen: dict[Value, None]) -> dict[Value, None]:
    """`seen`, with the node and all that it needs, each after its operands."""
    if node not in seen:
        for operand in node.operands:
            _in_order(operand, seen)
        seen[node] = None
    return seen


def _is(node: Value, number: object) -> bool:
    return node.operation == "constant" and bool(node.detail == number)


def _extreme(condition: Value, a: Value, b: Value) -> Callable[[int, int], int] | None:
    """`min` or `max`, if that is what choosing between `a` and `b` comes to."""

    def are(*pair: Value) -> bool:
        return all(
            x is y or (x.kind == y.kind and y.operation == "constant" and _is(x, y.detail))
            for x, y in zip(condition.operands, pair, strict=True)
        )

    if condition.operation not in ("less", "greater") or not (are(a, b) or are(b, a)):
        return None
    return min if are(a, b) == (condition.operation == "less") else max


def _span(node: Value, spans: Sequence[Span]) -> Span:
    largest = max((abs(end) for span in spans[:1] for end in span), default=0)
    match node.operation:
        case "constant":
            return Span(int(node.detail), int(node.detail))
        case operation if operation in _MONOTONIC:
            return Span.around(_MONOTONIC[operation](*ends) for ends in product(*spans))
        case "abs":
            return Span.around((0, largest))
        case "divide":
            return Span.around((0, *spans[0]) if spans[1].low >= 0 else (-largest, largest))
        case "and" if highs := [span.high for span in spans if span.low >= 0]:
            return Span(0, min(highs))
    return Span(0, 1) if node.kind == "truth" else _ANY
