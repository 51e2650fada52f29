"""What every format gives the reader: a table that yields the cells of some columns, block by block."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from nnspec import limits
from nnspec.errors import InputError, quoted
from nnspec.rows.names import is_index
from nnspec.tables.notation import Notation
from nnspec.tables.request import Wanted
from nnspec.typing import Array, Shape

BLOCK_VALUES = 1 << 19
SAMPLE_ROWS = 100
SHEET_ROWS, SHEET_COLUMNS = 1 << 20, 1 << 14
"""The size of a sheet in Excel."""

Line = tuple[int, list[str]]
"""A row's number in its file, and its cells."""


class Cells(NamedTuple):
    numbers: Array
    """(rows, columns asked for). A row with a value that is not finite gets a second look, through `line`."""
    texts: list[list[str]]
    line: Callable[[int], Line | None]
    """A row as it is written, or None if it is no row of the table: a blank line, or a comment."""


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
    row_shape: Shape | None = None
    """Where the file tells it, as an array does."""
    sample: Sequence[list[str]] = ()
    """The first rows."""
    usual_mark = "."
    """The decimal mark, if any, that goes without saying, so that `1.234` needs no other cell to show it."""
    done = 1.0
    """The share of its rows that have been read."""
    row_word = ": row "

    @abstractmethod
    def cells(self, numbers: Sequence[int], texts: Sequence[int], notation: Notation) -> Iterator[Cells]:
        """Read the table, once: some columns as numbers, and some as text."""

    def set_header(self, names: list[str]) -> None:
        self.header = names
        first = next((at for at in range(len(names)) if at not in self.spare), 0)
        self.spare |= {at for at, name in enumerate(names) if is_index(name) or (at, name) == (first, "")}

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
        self, lines: Iterator[Line], numbers: Sequence[int], texts: Sequence[int], notation: Notation
    ) -> Iterator[Cells]:
        """The cells of rows that are lists of text."""
        while block := list(islice(lines, block_rows(8 * self.width))):
            rows = [row if self.fits(row) else [""] * self.width for _, row in block]
            values = notation.numbers([row[column] for row in rows for column in numbers])
            found = [[row[column] for row in rows] for column in texts]
            yield Cells(values.reshape(len(rows), len(numbers)), found, block.__getitem__)


class ListedTable(Table):
    """A table whose rows come as lists of text. The first tells its width."""

    def __init__(self, name: str, lines: Iterable[Line], row_shape: Shape | None = None) -> None:
        first = list(islice(lines := iter(lines), SAMPLE_ROWS))
        self.name, self.width, self.row_shape = name, len(first[0][1]), row_shape
        limits.TABLE_COLUMNS.check(self.width, name)
        self.sample, self._lines = [row for _, row in first], chain(first, lines)

    def cells(self, numbers: Sequence[int], texts: Sequence[int], notation: Notation) -> Iterator[Cells]:
        return self.gather(self._lines, numbers, texts, notation)


class Opened(NamedTuple):
    """What a file holds."""

    tables: Sequence[Table] = ()
    """Its only table, or its sheets or arrays, of which the one that fits is to be read."""
    later: Iterable[Table] = ()
    """Where rows differ in length, a table for each further run of them."""
    members: Sequence["Opened"] = ()
    """In place of tables, where the file holds each input or target on its own."""
    columns: tuple[str, ...] = ()
    """Those that the user put after a colon."""
    share_read: Callable[[], float] = lambda: 1.0
    """Of text, whose tables cannot tell their own `done`; 0 if its size is unknown."""

    @staticmethod
    def of_members(members: Sequence["Opened"]) -> "Opened":
        return members[0] if len(members) == 1 else Opened(members=members)

    @staticmethod
    def of_runs(name: str, runs: Iterator[Table], wanted: Wanted) -> "Opened":
        """Each line of these tables is a whole row."""

        def settled(table: Table) -> Table:
            table.row_shape = wanted.settled(table.row_shape or (table.width,), name)
            return table

        if (first := next(runs, None)) is None:
            raise InputError(f"{name}: holds no rows")
        return Opened([settled(first)], map(settled, runs))


def block_rows(width: int) -> int:
    return max(1, BLOCK_VALUES // max(width, 1))


def is_blank(row: Iterable[str]) -> bool:
    return not "".join(row).strip()


def finite_rows(values: Array) -> Array:
    finite = np.isfinite(values).reshape(len(values), -1)
    return np.ones(len(values), bool) if finite.all() else np.asarray(finite.all(axis=1))
