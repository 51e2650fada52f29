"""Expressions, which C and JavaScript write alike but for their cells, numbers and calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import assert_never

from nnspec.backends.source.spans import Span, span_of
from nnspec.backends.source.tree import Apply, Cell, Either, Expression, Local, Number
from nnspec.numerics.formula import Formula


@dataclass(frozen=True)
class Spelling:
    cell: Callable[[Cell], str]
    number: Callable[[float], str]
    apply: Callable[[Formula, Sequence[str], Sequence[Span | None]], str]

    def __call__(self, expression: Expression) -> str:
        match expression:
            case Cell():
                return self.cell(expression)
            case Local(name):
                return name
            case Number(value):
                return self.number(value)
            case Either(place, limit, below, beyond):
                return f"({place} < {limit} ? {self(below)} : {self(beyond)})"
            case Apply(formula, arguments):
                return self.apply(formula, [*map(self, arguments)], [*map(span_of, arguments)])
            case _:
                assert_never(expression)
