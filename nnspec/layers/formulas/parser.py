"""From a formula's text to its tree. The text is data: nothing in it is ever run."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from nnspec import limits
from nnspec.errors import quoted
from nnspec.layers.fields import name
from nnspec.layers.formulas.functions import CHAINED, FUNCTIONS
from nnspec.layers.formulas.tree import (
    BINDING,
    COMPARISON,
    POWER,
    SIGN,
    Name,
    Number,
    Term,
    call,
    continues_name,
    starts_name,
)
from nnspec.layers.model import Invalid, misspelt

_AS_TYPED = {"×": "*", "·": "*", "⋅": "*", "÷": "/", "−": "-", "≤": "<=", "≥": ">=", "≠": "!="}
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?)"
    r"|`(?P<name>[^`]*)`"
    rf"|(?P<symbol>\*\*|[<>=!]=|[-+*/<>(),{''.join(_AS_TYPED)}])"
)
_INSTEAD = {
    **dict.fromkeys("^²³", "write a power as x ** 2"),
    **dict.fromkeys("[]{}", "use round brackets; to pick cells, use a slice or take layer"),
    **dict.fromkeys("&|", "for `and` multiply two comparisons, and for `or` take their max"),
    "=": "write only the right-hand side, and compare with ==",
    "@": "use a matmul layer",
    "%": "write a remainder as a - b * floor(a / b)",
    "`": "it is never closed",
    "√": "write sqrt(x)",
    "pow": "write a power as x ** 2",
    "square": "write x ** 2",
    "ln": "the natural logarithm is log",
    "tan": "write sin(x) / cos(x)",
    "ceil": "write -floor(-x)",
    "maximum": "write max(a, b)",
    "minimum": "write min(a, b)",
    **dict.fromkeys(("clip", "clamp"), "write min(max(x, low), high)"),
    **dict.fromkeys(("sum", "mean"), "a formula works cell by cell, so use a reduce layer"),
    **dict.fromkeys(("softmax", "log_softmax"), "a formula works cell by cell, so make it the activation"),
}
_SHOWN = 30
"""How many characters on each side of a mistake a message quotes."""


@lru_cache(256)
def parse(text: str) -> Term:
    """Raises `Invalid` for a mistake, and `LimitError` for a formula that is too long or too deep."""
    limits.FORMULA_LENGTH.check(len(text), "formula")
    return _Parser(text).whole()


def pointing(text: str, place: int, cause: str) -> str:
    """`cause`, and the text round `place` with a mark in it."""
    before, after = text[:place], text[place:]
    before = "…" * (len(before) > _SHOWN) + before[-_SHOWN:]
    after = after[:_SHOWN] + "…" * (len(after) > _SHOWN)
    shown = "".join(c if c.isprintable() else " " for c in f"{before}▸{after}").strip()
    return f'at character {place + 1}, "{shown}": {cause}'


class _Token(NamedTuple):
    kind: Literal["number", "name", "symbol", "end"]
    text: str
    place: int


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._depth = text, 0
        self._tokens = self._scan()
        self._next = next(self._tokens)

    def whole(self) -> Term:
        found = self._expression(COMPARISON)
        if self._next.kind != "end":
            raise self._no_operator()
        return found

    def _expression(self, least: int) -> Term:
        """As much as is joined by operators that bind at least this tightly."""
        limits.FORMULA_DEPTH.check(self._depth, "formula")
        self._depth += 1
        left, has_compared = self._operand(), False
        while self._next.kind == "symbol" and (binding := BINDING.get(self._next.text, -1)) >= least:
            operator = self._take()
            if has_compared:
                raise self._mistake(operator.place, "comparisons do not chain; write (a < b) * (b < c)")
            has_compared = binding == COMPARISON
            right = self._expression(SIGN if binding == POWER else binding + 1)
            left = call(operator.text, left, right, place=operator.place)
        self._depth -= 1
        return left

    def _operand(self) -> Term:
        match token := self._take():
            case ("number", digits, place):
                if math.isinf(value := float(digits)):
                    raise self._mistake(place, "this number is too large")
                return Number(value, place=place)
            case ("name", word, place):
                return self._call(token) if self._is_next("(") else Name(word, place=place)
            case ("symbol", "-", place):
                return call("-", self._expression(SIGN), place=place)
            case ("symbol", "+", _):
                return self._expression(SIGN)
            case ("symbol", "(", place):
                inner = self._expression(COMPARISON)
                self._close(place)
                return inner
        found = "but the formula ends" if token.kind == "end" else f"not {token.text}"
        raise self._mistake(token.place, f"expected a number, a name or a bracket, {found}")

    def _call(self, function: _Token) -> Term:
        word = function.text
        if word not in FUNCTIONS:
            meant = misspelt(word.rpartition(".")[2], FUNCTIONS)
            fix = f"did you mean {meant!r}?" if meant else f"choose from {', '.join(FUNCTIONS)}"
            raise self._mistake(function.place, f"unknown function {quoted(word)}; {_INSTEAD.get(word, fix)}")
        opening, arguments = self._take(), [self._expression(COMPARISON)]
        while self._is_next(","):
            self._take()
            arguments.append(self._expression(COMPARISON))
        self._close(opening.place)
        formula, defaults = FUNCTIONS[word]
        spare = len(formula.arguments) - len(arguments)
        if spare > len(defaults) or (spare < 0 and word not in CHAINED):
            usage = f"{word}({', '.join(formula.arguments)})"
            raise self._mistake(function.place, f"has {len(arguments)} argument(s), but is written {usage}")
        return call(word, *arguments, place=function.place)

    def _close(self, opening: int) -> None:
        if self._next.kind == "end":
            hint = "within { } a formula that has commas needs quotes"
            raise self._mistake(opening, f"this bracket is never closed; {hint}")
        if not self._is_next(")"):
            raise self._no_operator()
        self._take()

    def _no_operator(self) -> Invalid:
        causes = {
            ")": "this bracket was never opened",
            ",": "a comma only parts a function's arguments; write a decimal as 0.5",
            "if": "write a choice as where(condition, a, b)",
        }
        cause = causes.get(self._next.text, "expected an operator; write a product as 2 * x")
        return self._mistake(self._next.place, cause)

    def _is_next(self, symbol: str) -> bool:
        return self._next[:2] == ("symbol", symbol)

    def _take(self) -> _Token:
        taken, self._next = self._next, next(self._tokens, self._next)
        return taken

    def _mistake(self, place: int, cause: str) -> Invalid:
        return Invalid(pointing(self._text, place, cause))

    def _scan(self) -> Iterator[_Token]:
        text, place = self._text, 0
        while place < len(text):
            character, end = text[place], place + 1
            if found := _TOKEN.match(text, place):
                yield self._token(found)
                end = found.end()
            elif starts_name(character):
                while end < len(text) and continues_name(text[end]):
                    end += 1
                yield self._name(text[place:end], place)
            elif not character.isspace():
                fix = f"; {_INSTEAD[character]}" if character in _INSTEAD else ""
                raise self._mistake(place, f"unexpected {character!r}{fix}")
            place = end
        yield _Token("end", "", len(text))

    def _token(self, found: re.Match[str]) -> _Token:
        if found["number"]:
            return _Token("number", found[0].replace("−", "-"), found.start())
        if found["symbol"]:
            return _Token("symbol", _AS_TYPED.get(found[0], found[0]), found.start())
        return self._name(found["name"], found.start())

    def _name(self, word: str, place: int) -> _Token:
        """That of a layer, an input or a parameter, or one such as `hidden.pre`."""
        try:
            return _Token("name", ".".join(map(name, word.split("."))), place)
        except Invalid as error:
            raise self._mistake(place, str(error)) from None
