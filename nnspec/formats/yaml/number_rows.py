"""The fast way through long lists of numbers, which are nearly all of a large spec.

Each list that is valid JSON is read by a JSON parser and blanked out, so that the YAML parser meets an empty
`[    ]` in the same place. A list that it does not meet there was in a comment or in text, and is put back.
"""

import re
from typing import Any

import numpy as np
from pydantic_core import from_json

_ROW = re.compile(r"\[[-+0-9.eE, \r\n]{16,}\]")
_BLANKS = str.maketrans(dict.fromkeys("-+0123456789.eE,", " "))
_LONG_ROW = 64
"""From here on a list cannot be a shape, and takes less memory as an array."""


class NumberRows:
    def __init__(self, text: str) -> None:
        self._text = text
        self._rows: dict[int, tuple[int, Any]] = {}
        self._taken: set[int] = set()
        self._restored_before = False
        for match in _ROW.finditer(text):
            try:
                row = from_json(match[0])
                self._rows[match.start()] = (
                    match.end(),
                    np.array(row, np.float64) if row[_LONG_ROW:] else row,
                )
            except (ValueError, OverflowError):
                continue

    def blanked_text(self) -> str:
        pieces, done = [], 0
        for start, (end, _) in self._rows.items():
            inner = self._text[start + 1 : end - 1]
            blank = inner.translate(_BLANKS) if "\n" in inner or "\r" in inner else " " * len(inner)
            pieces += [self._text[done : start + 1], blank]
            done = end - 1
        return "".join([*pieces, self._text[done:]])

    def take(self, index: int) -> Any:
        """The numbers of the list whose `[` is at `index`, if it was blanked."""
        if index not in self._rows:
            return None
        self._taken.add(index)
        return self._rows[index][1]

    def restore_missed(self, before: int) -> bool:
        """Put back the lists that the parser passed without taking. If there were any, it must start again."""
        missed = {start for start in self._rows if start < before} - self._taken
        if missed:
            kept = {} if self._restored_before else self._rows
            self._rows = {start: row for start, row in kept.items() if start not in missed}
            self._taken, self._restored_before = set(), True
        return bool(missed)
