"""The fast way through long lists of numbers, which are nearly all of a large spec.

Each list that is valid JSON is read by a JSON parser and blanked out, so that the YAML parser meets an empty
`[    ]` in the same place. A matrix with a row a line is read whole, and leaves one such list, from its first
`[` to its last `]`. What the parser does not take there was in a comment, in text or part of a longer list,
and is put back.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from nnspec.formats.yaml.matrices import read_matrix

_ROW = re.compile(r"\[[-+0-9.eE, \r\n]{16,}\]")
_FIRST_LINE = re.compile(r"\n( *+)((?:- ){1,7})\[")
_BLANKS = str.maketrans(dict.fromkeys("-+0123456789.eE,", " "))
_LONG_ROW = 64
"""From here on a list cannot be a shape, and takes less memory as an array."""
_SHORTEST_MATRIX = 1000
"""In characters. Below it, reading row by row is as quick."""
_MOST_RESTORES = 2
"""Enough for a matrix to become rows, and those to become text."""


class Numbers(NamedTuple):
    start: int
    end: int
    values: Any
    dashes: int = 0
    """How many block lists round the blanked one belong to `values` too."""


class NumberRows:
    def __init__(self, text: str) -> None:
        self.text = text
        self._found = list(_lists(text))
        self._restores = 0

    def blanked_text(self) -> str:
        """Every line and column stays. An index after a matrix does not: see `original`."""
        self._untaken = {numbers.start for numbers in self._found}
        self._at: dict[int, Numbers] = {}
        self._cuts: list[int] = []
        self._shifts = [0]
        pieces, done = [], 0
        for numbers in self._found:
            blank, opened = self._blank(numbers), numbers.start - self._shifts[-1]
            self._at[opened] = numbers
            if removed := numbers.end - numbers.start - 2 - len(blank):
                self._cuts.append(opened)
                self._shifts.append(self._shifts[-1] + removed)
            pieces += [self.text[done : numbers.start + 1], blank]
            done = numbers.end - 1
        return "".join([*pieces, self.text[done:]])

    def _blank(self, numbers: Numbers) -> str:
        text, start, end = self.text, numbers.start + 1, numbers.end - 1
        if numbers.dashes:
            last_line = max(start, text.rfind("\n", start, end) + 1)
            return "\n" * text.count("\n", start, end) + " " * (end - last_line)
        inner = text[start:end]
        return inner.translate(_BLANKS) if "\n" in inner or "\r" in inner else " " * len(inner)

    def original(self, index: int) -> int:
        """Where an index of the blanked text lies in the whole."""
        return index + self._shifts[bisect_left(self._cuts, index)]

    def at(self, index: int) -> Numbers | None:
        """What was blanked from the list whose `[` is at `index` of the blanked text."""
        return self._at.get(index)

    def take(self, numbers: Numbers) -> Any:
        self._untaken.remove(numbers.start)
        return numbers.values

    def restore_missed(self, before: int) -> bool:
        """Put back the lists that the parser passed without taking. If there were any, it must start again."""
        missed = {start for start in self._untaken if start < before}
        if missed:
            self._restores += 1
            found, self._found = self._found if self._restores <= _MOST_RESTORES else [], []
            for numbers in found:
                if numbers.start not in missed:
                    self._found.append(numbers)
                elif numbers.dashes:
                    self._found += _rows(self.text, numbers.start, numbers.end)
        return bool(missed)


def _lists(text: str) -> Iterator[Numbers]:
    done = end = 0
    while first := _FIRST_LINE.search(text, end):
        indent, dashes = first[1], len(first[2]) // 2
        other_line = re.compile(rf"\n(?! {{{len(indent)}}}[- ]{{{2 * dashes}}}\[)").search(text, first.end())
        end = other_line.start() if other_line else len(text)
        if end - first.start() < _SHORTEST_MATRIX:
            continue
        with suppress(ValueError, OverflowError):
            values = read_matrix(text, first.start() + 1, end, indent, dashes)
            yield from _rows(text, done, first.start())
            done = text.rindex("]", 0, end) + 1
            yield Numbers(first.end() - 1, done, values, dashes)
    yield from _rows(text, done, len(text))


def _rows(text: str, start: int, end: int) -> Iterator[Numbers]:
    for match in _ROW.finditer(text, start, end):
        try:
            row = from_json(match[0])
            yield Numbers(*match.span(), np.array(row, np.float64) if row[_LONG_ROW:] else row)
        except (ValueError, OverflowError):
            continue
