"""Arithmetic on text: `Term("2") * Term("−3")` is `2·(−3)`, with only the brackets that a reader needs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnspec.typing import Array
from nnspec.views.explain.notation import MINUS, abridged, left_out, verbatim

_COMPARISON, _SUM, _QUOTIENT, _PRODUCT, _ATOM = range(5)


@dataclass(frozen=True)
class Term:
    text: str
    binding: int = _ATOM
    """How tightly its outermost operation binds."""

    def __str__(self) -> str:
        return self.text

    def _leading(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    def _following(self, binding: int) -> str:
        return f"({self.text})" if self.text.startswith(MINUS) else self._leading(binding)

    def __add__(self, other: "Term") -> "Term":
        return total([self, other])

    def __sub__(self, other: "Term") -> "Term":
        return Term(f"{self._leading(_SUM)} {MINUS} {other._following(_QUOTIENT)}", _SUM)

    def __mul__(self, other: "Term") -> "Term":
        return Term(f"{self.first_factor()}·{other.factor()}", _PRODUCT)

    def __truediv__(self, other: "Term") -> "Term":
        return Term(f"{self._leading(_PRODUCT)} / {other._following(_ATOM)}", _QUOTIENT)

    def __neg__(self) -> "Term":
        if self == ZERO:
            return self
        return Term(MINUS + self._following(_QUOTIENT), self.binding if self.binding > _SUM else _PRODUCT)

    def __abs__(self) -> "Term":
        return Term(f"|{self}|")

    def summand(self) -> "Term":
        return Term(self._leading(_QUOTIENT), self.binding if self.binding > _SUM else _ATOM)

    def first_factor(self) -> str:
        return self._leading(_PRODUCT)

    def factor(self) -> str:
        return self._following(_PRODUCT)

    def __pow__(self, other: "Term") -> "Term":
        if not re.fullmatch(rf"{MINUS}?(\d[\d.]*|[A-Za-z])", other.text):
            return call("pow", self, other)
        return Term(self._following(_ATOM) + {"2": "²", "3": "³"}.get(other.text, f"^{other}"), _PRODUCT)

    def side(self) -> "Term":
        """As it may stand between equals signs."""
        return Term(self._leading(_SUM), self.binding)

    def squared(self) -> "Term":
        return self**TWO


ZERO, ONE, TWO = Term("0"), Term("1"), Term("2")
BLANK = Term("______")
"""Where a worksheet leaves out a figure."""


def number(text: str) -> Term:
    return Term(text, _QUOTIENT if "e" in text else _ATOM)  # 1e−5 holds a minus, so it needs brackets.


def listed(terms: Sequence[Term]) -> Term:
    return Term(", ".join(map(str, terms)))


def call(function: str, *arguments: Term) -> Term:
    return Term(f"{function}({listed(arguments)})")


def compared(sign: str, left: Term, right: Term) -> Term:
    return Term(f"{left._leading(_SUM)} {sign} {right._leading(_SUM)}", _COMPARISON)


def total(terms: Sequence[Term]) -> Term:
    """The sum, in which adding a negative term reads as a subtraction."""
    if len(terms) < 2:
        return terms[0] if terms else ZERO
    others = (term.summand().text for term in terms[1:])
    signed = (f" {MINUS} {text[1:]}" if text.startswith(MINUS) else f" + {text}" for text in others)
    return Term(terms[0]._leading(_SUM) + "".join(signed), _SUM)


def some(count: int, most: int, term: Callable[[int], Term]) -> list[Term]:
    """`term(0)`, `term(1)` and so on, abridged beyond `most`."""
    shown = abridged(count, most)
    gap = Term(f"… {left_out(count, shown, '…')}")
    return [gap if index is None else term(index) for index in shown]


def products(left: Array, right: Array, most: int, term: Callable[[int], Term]) -> list[Term]:
    """Like `some`, for the products of two arrays' cells. Where some must go, those with a zero go first."""
    if left.size <= most:
        return [term(at) for at in range(left.size)]
    telling = np.flatnonzero((left != 0) & (right != 0)).tolist()
    shown = [telling[at] for at in abridged(len(telling), most) if at is not None]
    if (rest := left.size - len(shown)) == 1:
        return [term(at) for at in range(left.size)]
    return [*map(term, shown), Term(f"… {rest:,} {'zero' if len(shown) == len(telling) else 'more'} terms …")]


def filled(formula: str, terms: Mapping[str, Term]) -> Term:
    """A formula with terms in place of some of its words, each in the brackets that its neighbours call for."""

    def written(found: re.Match[str]) -> str:
        if not (term := terms.get(found[0])):
            return found[0]
        before, after = formula[: found.start()][-1:], formula[found.end() :][:1]
        return term._following(
            _ATOM if after in ("²", "³") else _PRODUCT if "·" in (before, after) else _QUOTIENT
        )

    return Term(re.sub("[a-z_]+", written, formula), _SUM)


def names(layers: Sequence[str]) -> list[str]:
    return [term.text for term in some(len(layers), 6, lambda at: Term(verbatim(layers[at])))]
