"""Terms whose figures a page fills in. Arithmetic on them builds a pattern, which `scripts/sums.js` reads.

A pattern is a list: a word, and then its arguments. Brackets depend on the figures' signs, so they wait too.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nnspec.views.explain.notation import translate
from nnspec.views.explain.terms import Term

Pattern = list[Any]
_EDGE = "\x01"
"""Round a blank, so that it can be found again in the text of a call or a comparison."""


def _operator(word: str) -> tuple[Callable[[Term, Term], Term], Callable[[Term, Term], Term]]:
    """With the blank on its left, and on its right."""
    return (lambda a, b: blank(word, a, b)), (lambda a, b: blank(word, b, a))


@dataclass(frozen=True)
class Blank(Term):
    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __pow__, __rpow__ = _operator("power")

    def __neg__(self) -> Term:
        return blank("negate", self)

    def side(self) -> Term:
        return self

    def _leading(self, binding: int) -> str:
        return blank("bound", binding, self).text


def blank(word: str, *arguments: object) -> Blank:
    """The arguments are terms, or plain data."""
    parts = [pattern(each) if isinstance(each, Term) else each for each in arguments]
    return Blank(_EDGE + json.dumps([word, *parts]) + _EDGE)


def pattern(term: Term) -> Pattern:
    pieces = term.text.split(_EDGE)
    parts = [json.loads(piece) if odd % 2 else translate(piece) for odd, piece in enumerate(pieces)]
    return list(parts[1]) if isinstance(term, Blank) else ["text", term.binding, *filter(None, parts)]
