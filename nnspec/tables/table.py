"""What every format gives the reader: a table that yields the cells of some columns, block by block."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple, Self

import numpy as np

from nnspec import limits
from nnspec.errors import quoted
from nnspec.tables.notation import Notation
from nnspec.typing import Array

BLOCK_VALUES = 1 << 19
SAMPLE_ROWS = 100

Line = tuple[int, list[str]]
"""A row's number in its file, and its cells."""


class Cells(NamedTuple):
    numbers: Array
    """(rows, columns asked for). A row with a value that is not finite gets a second look, through `line`."""
    texts: list[list[str]]
    line: Callable[[int], Line | None]
    """A row as it is written, or None if it is no row of the table: a blank line, or a comment."""
    done: float
    """The share of the file that has been read."""


class Table(ABC):
    name: str
    width: int
    header: list[str] | None = None
    preamble = ""
    """The text above the first row."""
    note: str | None = None
    """How the values came about, where the file does not hold them as numbers."""
    holds_reals = False
    """Whether its values are real numbers even where they are whole, and so are never an input's integers."""
    spare: frozenset[int] = frozenset()
    """Columns that do not count: a pandas index, and empty ones without a name."""
    row_shape: tuple[int, ...] | None = None
    """Of an array with more than two axes."""
    sample: Sequence[list[str]] = ()
    """The first rows."""
    usual_mark = "."
    """The decimal mark, if any, that goes without saying, so that `1.234` needs no other cell to show it."""
    row_word = ": row "

    @abstractmethod
    def cells(self, numbers: Sequence[int], texts: Sequence[int], notation: Notation) -> Iterator[Cells]:
        """Read the table, once: some columns as numbers, and some as text."""

    def place(self, line: int, column: int | None = None) -> str:
        where = f"{self.name}{self.row_word}{line}"
        if column is None:
            return where
        named = self.header and column < len(self.header) and self.header[column]
        return f"{where}: column {column + 1}" + (f" ({quoted(named)})" if named else "")

    def fits(self, row: list[str]) -> bool:
        """Whether the row has a cell for each column, and nothing after them."""
        return len(row) == self.width or (len(row) > self.width and is_blank(row[self.width :]))

    def gather(
        self, lines: list[Line], numbers: Sequence[int], texts: Sequence[int], notation: Notation, done: float
    ) -> Cells:
        """The cells of rows that are lists of text."""
        rows = [row if self.fits(row) else [""] * self.width for _, row in lines]
        values = notation.numbers([row[column] for row in rows for column in numbers])
        values = values.reshape(len(rows), len(numbers))
        return Cells(values, [[row[column] for row in rows] for column in texts], lines.__getitem__, done)


class ListedTable(Table):
    """A table whose rows come as lists of text."""

    _lines: Iterator[Line]

    def __init__(self, name: str, width: int, done: Callable[[int], float]) -> None:
        limits.TABLE_COLUMNS.check(width, name)
        self.name, self.width, self._done = name, width, done

    def fill(self, lines: Iterable[Line]) -> Self:
        first = list(islice(lines := iter(lines), SAMPLE_ROWS))
        self.sample, self._lines = [row for _, row in first], chain(first, lines)
        return self

    def cells(self, numbers: Sequence[int], texts: Sequence[int], notation: Notation) -> Iterator[Cells]:
        while lines := list(islice(self._lines, block_rows(8 * self.width))):
            yield self.gather(lines, numbers, texts, notation, self._done(lines[-1][0]))


class Opened(NamedTuple):
    """What a file holds."""

    file: str
    tables: dict[str, Table]
    """By the name of their sheet or array. One of them is to be read."""
    columns: tuple[str, ...] = ()
    """Those that the user put after a colon."""
    later: Iterable[Table] = ()
    """Where rows differ in length, a table for each further run of them."""
    members: Sequence["Opened"] = ()
    """In place of tables, where the file holds each of several inputs or targets on its own."""

    @staticmethod
    def of_runs(file: str, runs: Iterator[Table]) -> "Opened":
        return Opened(file, {"": next(runs)}, later=runs)

    @staticmethod
    def of_members(file: str, members: Sequence["Opened"]) -> "Opened":
        return members[0] if len(members) == 1 else Opened(file, {}, members=members)


def block_rows(width: int) -> int:
    return max(1, BLOCK_VALUES // max(width, 1))


def may_go_on(sampled: int, lines: int) -> bool:
    """Whether a table whose sample has this many rows may be a long one of `lines`. Its heading took some."""
    return SAMPLE_ROWS // 2 < sampled <= lines


def is_blank(row: Iterable[str]) -> bool:
    return not "".join(row).strip()


def finite_rows(values: Array) -> Array:
    finite = np.isfinite(values)
    return np.ones(len(values), bool) if finite.all() else np.asarray(finite.all(axis=1))
