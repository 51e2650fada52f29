"""A formula as a tree, to build from parts, print, nest and rename.

>>> spread = call("sqrt", call("+", "b", 1e-5))
>>> print(call("/", "a", spread).substituted({"a": call("-", "x", "conv-1")}))
(x - `conv-1`) / sqrt(b + 1e-05)

Nothing here recurses, because a long sum is a deep tree.
"""

import math
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from nnspec.numerics.text import shortest

T = TypeVar("T")

COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(6)
"""How tightly each part of a formula binds, as in Python."""
BINDING = {
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), COMPARISON),
    **{"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "**": POWER},
}


@dataclass(frozen=True)
class Term:
    """A formula or any part of one. `str` gives text that parses back to it, with the fewest brackets."""

    place: int = field(default=0, compare=False, repr=False, kw_only=True)
    """Where it stands in the text that it was parsed from."""

    def __str__(self) -> str:
        return self.fold(_printed)[0]

    def walk(self) -> Iterator["Term"]:
        """Every part in the order of evaluation: from left to right, and arguments before their call."""
        pending, found = [self], []
        while pending:
            found.append(part := pending.pop())
            pending += part.arguments if isinstance(part, Call) else ()
        return reversed(found)

    def fold(self, combine: Callable[["Term", list[T]], T]) -> T:
        """`combine(part, results of its arguments)` for every part in turn, and the last result."""
        results: list[T] = []
        for part in self.walk():
            first = len(results) - (len(part.arguments) if isinstance(part, Call) else 0)
            results[first:] = [combine(part, results[first:])]
        return results[0]

    @property
    def names(self) -> tuple[str, ...]:
        """Each name once, in the order of the text."""
        return tuple(dict.fromkeys(part.name for part in self.walk() if isinstance(part, Name)))

    def substituted(self, parts: Mapping[str, "Part"]) -> "Term":
        """With other names, numbers or whole formulas in place of some names, all at once."""

        def rebuilt(part: Term, arguments: list[Term]) -> Term:
            if isinstance(part, Call):
                return call(part.function, *arguments)
            return term(parts.get(part.name, part)) if isinstance(part, Name) else part

        return self.fold(rebuilt)


@dataclass(frozen=True)
class Number(Term):
    value: float


@dataclass(frozen=True)
class Name(Term):
    name: str


@dataclass(frozen=True)
class Call(Term):
    function: str
    """The name of a function, or an operator as Python spells it. `-` takes one argument or two."""
    arguments: tuple[Term, ...]


Part = Term | str | float | np.floating


def term(part: Part) -> Term:
    """Text is a name. A float32 keeps only the digits that a float32 needs, and infinity becomes `1 / 0`."""
    if isinstance(part, Term):
        return part
    if isinstance(part, str):
        return Name(part)
    value = float(shortest(np.array(part)))
    if math.isfinite(value):
        return Number(value)
    return call("/", 0 if math.isnan(value) else math.copysign(1, value), 0)


def call(function: str, *parts: Part, place: int = 0) -> Term:
    arguments = tuple(map(term, parts))
    match function, arguments:
        case "-", (Number(value),):
            return Number(-value, place=place)
    return Call(function, arguments, place=place)


def starts_name(character: str) -> bool:
    return character == "_" or unicodedata.category(character)[0] in "LM"


def continues_name(character: str) -> bool:
    return starts_name(character) or character.isdecimal() or character == "."


def _printed(part: Term, arguments: list[tuple[str, int]]) -> tuple[str, int]:
    """The text, and how tightly it binds."""

    def argument(index: int, least: int) -> str:
        text, binding = arguments[index]
        return text if binding >= least else f"({text})"

    match part:
        case Number(value):
            return repr(value).removesuffix(".0"), SIGN if math.copysign(1, value) < 0 else ATOM
        case Name(name):
            is_plain = starts_name(name[0]) and all(map(continues_name, name))
            return name if is_plain else f"`{name}`", ATOM
        case Call("-", (_,)):
            return f"-{argument(0, SIGN)}", SIGN
        case Call("**"):
            return f"{argument(0, ATOM)} ** {argument(1, SIGN)}", POWER
        case Call(operator) if operator in BINDING:
            binding = BINDING[operator]
            return f"{argument(0, max(binding, SUM))} {operator} {argument(1, binding + 1)}", binding
    assert isinstance(part, Call)
    return f"{part.function}({', '.join(text for text, _ in arguments)})", ATOM
