"""One pass over one table: its cells become finite numbers, or an error that says where they are not."""

import math
import re
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from nnspec.arrays import rounded
from nnspec.errors import InputError
from nnspec.rows.names import Classes
from nnspec.tables.notation import Notation, find_notation, is_missing, is_number
from nnspec.tables.request import Options, Wanted
from nnspec.tables.table import Cells, Table, finite_rows
from nnspec.typing import Array
from nnspec.wording import counted

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_DROP = "--drop-missing skips such rows"


@dataclass
class Scanned:
    numbers: Array
    """The columns read as numbers, and then the class index if there is one. NaN marks rows to drop."""
    size: int
    """How many of those are the row itself. The others are its target."""
    texts: list[list[str]]
    done: float


class Scan:
    def __init__(
        self,
        table: Table,
        numbers: Sequence[int],
        targets: Sequence[int],
        texts: Sequence[int],
        label: tuple[int, Classes] | None,
        wanted: Wanted,
        options: Options,
    ) -> None:
        self._size, self._wanted = len(numbers), wanted
        numbers = [*numbers, *targets] if targets else numbers
        self.table, self._numbers, self._texts, self._label = table, numbers, texts, label
        self._dtype, self._drops = wanted.dtype, options.drop_missing
        if options.decimal:
            self._notation = Notation(options.decimal, stated=True)
        else:
            used = (row[at] for row in table.sample if len(row) >= table.width for at in numbers)
            every = (cell for row in table.sample for cell in row)
            self._notation = find_notation(used, every, table.usual_mark, table.name)

    def blocks(self) -> Generator[Scanned, None, None]:
        size = self._wanted.size or 1
        return self._upright(size) if self._size == 1 < size else self._blocks()

    def _upright(self, size: int) -> Generator[Scanned, None, None]:
        """The one row that a column of as many values stands for."""
        values, count = [], 0
        with closing(self._blocks()) as blocks:
            while count <= size and (block := next(blocks, None)):
                values.append(block.numbers[:, 0])
                count += len(block.numbers)
        if count != size:
            raise InputError(
                f"{self.table.name}: has 1 column of {'more than ' * (count > size)}"
                f"{counted(min(count, size), 'value')}, but the {self._wanted.role} needs {size:,} a row; "
                "give each row a line, or give --delimiter if the cells are split wrongly"
            )
        yield Scanned(np.concatenate(values)[np.newaxis], size, [], 1.0)

    def _blocks(self) -> Generator[Scanned, None, None]:
        texts = [*self._texts, self._label[0]] if self._label else self._texts
        last, ends_whole = None, False
        for cells in self.table.cells(self._numbers, texts, self._notation):
            values = rounded(cells.numbers, self._dtype)
            if self._label:
                values = np.column_stack([values, self._label[1].indices(cells.texts.pop())])
            rows: Sequence[int] = range(len(values))
            if no_rows := self._look_again(cells, values):
                rows = [row for row in rows if row not in no_rows]
                values, cells.texts = values[rows], [[column[row] for row in rows] for column in cells.texts]
            if rows:
                last, ends_whole = (cells, rows[-1]), bool(np.isfinite(values[-1]).all())
                yield Scanned(values, self._size, cells.texts, cells.done)
        if last is None:
            raise InputError(f"{self.table.name}: holds no rows of data")
        if ends_whole and self.table.sample:
            self._refuse_totals(*last)

    def _look_again(self, cells: Cells, values: Array) -> set[int]:
        """Settle each row that the quick parsers left in doubt. Returns those that turn out to be no rows."""
        no_rows = set()
        for index in np.flatnonzero(~finite_rows(values)).tolist():
            if (line := cells.line(index)) is None:
                no_rows.add(index)
            elif self._has_width(*line, is_last=cells.done == 1 and index == len(values) - 1):
                values[index] = self._values(*line)
            else:
                values[index] = np.nan
        return no_rows

    def _has_width(self, line: int, row: list[str], is_last: bool) -> bool:
        table = self.table
        if table.fits(row):
            return True
        if len(row) < table.width and self._drops:
            return False
        counts = f"the row has {counted(len(row), 'cell')}, but "
        counts += f"{'the header has' if table.header else 'the others have'} {table.width:,}"
        if len(row) < table.width:
            counts += ", as if the file were cut short" * is_last
            raise InputError(f"{table.place(line, len(row))}: {counts}; complete it, or {_DROP}")
        raise InputError(
            f"{table.place(line, table.width)}: {counts}; quote a cell that holds the delimiter, "
            "and start a title with #"
        )

    def _values(self, line: int, row: list[str]) -> Array:
        values = rounded(self._notation.numbers([row[at] for at in self._numbers]), self._dtype)
        for at in np.flatnonzero(~np.isfinite(values)).tolist():
            cell = row[self._numbers[at]]
            # A number in another notation is not missing: to drop its row would lose data.
            misspelt = is_number(cell) and math.isnan(self._notation.number(cell))
            if misspelt or not self._drops:
                cause = self._notation.complaint(cell, self._dtype) + self._fix(row, misspelt)
                raise InputError(f"{self.table.place(line, self._numbers[at])}: {cause}")
        if not self._label:
            return values
        column, classes = self._label
        index, missing = classes.index(row[column]), is_missing(row[column])
        if math.isnan(index) and not (missing and self._drops):
            cause = f"the class is missing; {_DROP}" if missing else classes.complaint(row[column])
            raise InputError(f"{self.table.place(line, column)}: {cause}")
        return np.append(values, index)

    def _fix(self, row: list[str], misspelt: bool) -> str:
        if misspelt:
            return ""
        is_first = self.table.header and [row] == list(self.table.sample[:1])
        cells = [row[at] for at in self._numbers]
        if is_first and not any(map(is_number, cells)) and not all(map(is_missing, cells)):
            return f"; if this row belongs to the header, remove it, or {_DROP}"
        return f"; correct it, or {_DROP}"

    def _refuse_totals(self, cells: Cells, index: int) -> None:
        number, row = cells.line(index) or (0, [])
        label = next((cell.strip() for cell in row if cell.strip()), "")
        if _TOTAL.fullmatch(label) and sum(label in other for other in self.table.sample) < 2:
            raise InputError(
                f"{self.table.place(number)}: the last row, {label!r}, sums up the others; remove it"
            )
