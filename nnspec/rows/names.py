"""Which column a name means, and which class a cell. Files, frames and records all follow these rules."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nnspec.errors import InputError, quoted, suggestion
from nnspec.typing import Array

TRUTHS = {"true": 1.0, "false": 0.0}
_FORMULA_GUARD = re.compile(r"^'(?=[-=+@])")
_INDEX_NAME = re.compile(r"unnamed: \d+|__index_level_\d+__", re.IGNORECASE)
_DECIMAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?")


def folded(name: str) -> str:
    """A name without what people do not mean by it: letter case, spaces around it, how accents are stored."""
    return _FORMULA_GUARD.sub("", unicodedata.normalize("NFC", name).strip().casefold())


def is_index(label: str) -> bool:
    """Whether this is what pandas calls the column that holds its row labels."""
    return bool(_INDEX_NAME.fullmatch(label))


def is_numbering(labels: Sequence[str]) -> bool:
    """Whether these are the labels that pandas and polars make up. They may have lost their first column."""
    numbers = (label.strip().removeprefix("column_") for label in labels)
    first = next(numbers, "")
    return first in ("0", "1") and all(text == str(at) for at, text in enumerate(numbers, int(first) + 1))


class Header:
    """The labels of some columns."""

    def __init__(self, subject: str, labels: Sequence[str]) -> None:
        self.subject, self.labels = subject, labels
        self._places: defaultdict[str, list[int]] = defaultdict(list)
        for column, label in enumerate(labels):
            self._places[folded(label)].append(column)

    def has(self, name: str) -> bool:
        return folded(name) in self._places

    def named(self, name: str) -> int:
        places = self._places[folded(name)]
        if len(places) > 1:  # Letter case counts only where it is all that tells two columns apart.
            exact = [column for column in places if self.labels[column].strip() == name.strip()]
            if len(exact) != 1:
                raise InputError(
                    f"{self.subject}: columns {places[0] + 1} and {places[1] + 1} are both called "
                    f"{quoted(name)}; rename one"
                )
            return exact[0]
        return places[0]

    def absent(self, names: Sequence[str], role: str, free: Sequence[int]) -> str | None:
        """A name that is missing, unless the `free` columns have no labels that speak against their order."""
        absent = [name for name in names if not self.has(name)]
        labels = [self.labels[column] for column in free] if self.labels else []
        if len(absent) == len(names):
            by_position = not labels or is_numbering(labels) or (role == "target" and len(labels) == 1)
        else:  # A made-up label is one of the names only by chance.
            by_position = is_numbering(labels) and len(labels) != len(names)
        return absent[0] if absent and not by_position else None

    def matched(self, names: Sequence[str]) -> list[int] | None:
        """The column of each name, if all are here."""
        if not all(map(self.has, names)):
            return None
        columns: dict[int, None] = {}
        for name in names:
            if (column := self.named(name)) in columns:
                raise InputError(
                    f"{self.subject}: column {quoted(self.labels[column])} matches two names; give each its own"
                )
            columns[column] = None
        return list(columns)


class Classes:
    """The index of the class that a cell names."""

    def __init__(self, size: int, names: Sequence[str] | None) -> None:
        self.size, self.names = size, names or ()
        self._exact = {name: index for index, name in enumerate(self.names)}
        self._loose = {_key(name): index for index, name in enumerate(self.names)}
        # Among classes called 3 to 8, a 5 is a name; to take some cells for indices would mix them up.
        self._takes_indices = not any(isinstance(key, float) for key in self._loose)
        if len(self._loose) < len(self._exact):
            self._loose = {}

    def index(self, cell: str) -> float:
        """NaN if the cell is no class."""
        key, text = _key(cell), unicodedata.normalize("NFC", cell)
        for index in (self._exact.get(text), self._exact.get(text.strip()), self._loose.get(key)):
            if index is not None:
                return index
        if isinstance(key, float) and self._takes_indices and key.is_integer() and 0 <= key < self.size:
            return key
        return math.nan

    def indices(self, cells: Sequence[str]) -> Array:
        known = {cell: self.index(cell) for cell in set(cells)}
        return np.fromiter(map(known.__getitem__, cells), np.float64, len(cells))

    def complaint(self, cell: str) -> str:
        if not isinstance(_key(cell), float):
            fix = "give class indices, or add `output: {names: [...]}` to the spec"
            fix = suggestion(cell, self.names) if self.names else fix
        elif self._takes_indices:
            return f"{quoted(cell)} is not a class index from 0 to {self.size - 1}"
        else:
            fix = (
                f"where names are numbers, a class is never given by its index; {suggestion('', self.names)}"
            )
        return f"{quoted(cell)} is not an output's name; {fix}"


def _key(cell: str) -> str | float:
    text = folded(cell).replace("−", "-")
    return float(text) if _DECIMAL.fullmatch(text) else TRUTHS.get(text, text)
