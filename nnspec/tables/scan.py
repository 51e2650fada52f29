"""One pass over one table: its cells become finite numbers, or an error that says where they are not."""

import math
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnspec import limits
from nnspec.arrays import first_index, rounded
from nnspec.errors import InputError
from nnspec.ir.names import INPUT, TARGET
from nnspec.rows.names import Classes
from nnspec.tables.notation import Notation, find_notation, is_missing, is_number
from nnspec.tables.request import Options, Wanted
from nnspec.tables.rows import Rows
from nnspec.tables.table import Cells, Table, finite_rows
from nnspec.typing import Array, Shape
from nnspec.wording import counted

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_DROP = "--drop-missing skips such rows"


class Part(NamedTuple):
    """The columns of an input or a target."""

    wanted: Wanted
    columns: Sequence[int]

    @property
    def is_class(self) -> bool:
        return self.wanted.classes and len(self.columns) == 1


class Scan:
    """Its rows hold a class as its index, and NaN where they are to be dropped."""

    def __init__(
        self, table: Table, parts: Sequence[Part], kept: Mapping[str, int], options: Options
    ) -> None:
        self.table, self._kept = table, kept
        self._parts = sorted(parts, key=lambda part: part.is_class)  # As `_blocks` has their values.
        plain = [part.columns for part in parts if not part.is_class]
        self._numbers = numbers = plain[0] if len(plain) == 1 else [at for own in plain for at in own]
        self._labels = [
            (part.columns[0], Classes(part.wanted.size or 0, part.wanted.names))
            for part in parts
            if part.is_class
        ]
        self._dtype, self._drops = parts[0].wanted.dtype, options.drop_missing
        self._quantizes = options.quantize or table.holds_reals
        own = [part for part in parts if part.wanted.role == parts[0].wanted.role]
        self._is_one_row = all(map(self._is_whole_table, own))
        if options.decimal:
            self._notation = Notation(options.decimal, stated=True)
        else:
            used = (row[at] for row in table.sample if len(row) >= table.width for at in numbers)
            every = (cell for row in table.sample for cell in row)
            self._notation = find_notation(used, every, table.usual_mark, table.name)

    def _is_whole_table(self, part: Part) -> bool:
        wanted, table = part.wanted, self.table
        has_rows = wanted.is_free and len(table.row_shape or ()) >= len(wanted.axes)
        return not (has_rows or part.is_class) and wanted.is_whole_table(len(part.columns), len(table.sample))

    def blocks(self) -> Generator[Rows, None, None]:
        if self._is_one_row:
            yield self._one_row()
            return
        shapes = [self._row_shape(part) for part in self._parts]
        with closing(self._blocks()) as blocks:
            for values, texts, done in blocks:
                kept = {
                    name: [text.strip() for text in own] for name, own in zip(self._kept, texts, strict=True)
                }
                yield replace(self._shared_out(values, len(values), shapes), kept=kept, done=done)

    def _row_shape(self, part: Part) -> Shape:
        wanted, table, width = part.wanted, self.table, len(part.columns)
        if part.is_class:
            return ()
        is_whole = wanted.is_free and table.row_shape and width == table.width
        shape = wanted.settled(table.row_shape if table.row_shape and is_whole else (width,), table.name)
        is_one_step = wanted.is_free and width == math.prod(filter(None, wanted.shape or ()))
        if is_one_step and not table.row_shape and len(table.sample) > 1:
            raise InputError(
                f"{table.name}: each line would be a row of length 1, since the {wanted.title} is "
                f"{wanted.shape_text}; give it as an array of that shape, or each row on a line"
            )
        return shape

    def _shared_out(self, values: Array, rows: int, shapes: Sequence[Shape]) -> Rows:
        found: dict[str, dict[str, Array]] = {INPUT: {}, TARGET: {}}
        start = 0
        for (wanted, columns), shape in zip(self._parts, shapes, strict=True):
            own = np.ascontiguousarray(
                values[:, start : start + len(columns)], wanted.dtype if shape else None
            )
            found[wanted.role][wanted.name] = own.reshape(rows, *shape)
            start += len(columns)
        return Rows(found[INPUT], found[TARGET])

    def _one_row(self) -> Rows:
        """A table with a line for each value of a row, or for each of its steps."""
        (wanted, columns), name = self._parts[0], self.table.name
        if self._kept or self._labels:
            raise InputError(
                f"{name}: the whole table is one row of the {wanted.title}, which is {wanted.shape_text}, "
                f"so a column cannot {'be kept' if self._kept else 'hold its class'}"
            )
        lines, count, most = [], 0, (wanted.size or 0) // len(columns)
        with closing(self._blocks()) as blocks:
            while (wanted.is_free or count <= most) and (block := next(blocks, None)):
                lines.append(block[0])
                count += len(block[0])
                limits.ROW_VALUES.check(count * len(columns), name)
        if not wanted.is_free and count != most:
            raise InputError(
                f"{name}: has {counted(len(columns), 'column')} of {'more than ' * (count > most)}"
                f"{counted(min(count, most), 'value')}, but the {wanted.title} needs {wanted.size:,} a row; "
                "give each row a line, or give --delimiter if the cells are split wrongly"
            )
        shapes = [part.wanted.settled((count, len(part.columns)), name) for part in self._parts]
        return self._shared_out(np.concatenate(lines), 1, shapes)

    def _blocks(self) -> Generator[tuple[Array, list[list[str]], float], None, None]:
        """The numbers and then the classes side by side, the kept texts, and the share that is read."""
        texts, kept = [*self._kept.values(), *(column for column, _ in self._labels)], len(self._kept)
        last, ends_whole = None, False
        for cells in self.table.cells(self._numbers, texts, self._notation):
            values = rounded(cells.numbers, self._dtype)
            if self._labels:
                labels = zip(self._labels, cells.texts[kept:], strict=True)
                values = np.column_stack([values, *(classes.indices(own) for (_, classes), own in labels)])
            rows: Sequence[int] = range(len(values))
            found = cells.texts[:kept]
            if no_rows := self._look_again(cells, values):
                rows = [row for row in rows if row not in no_rows]
                values, found = values[rows], [[column[row] for row in rows] for column in found]
            self._require_integers(cells, values, rows)
            if rows:
                last, ends_whole = (cells, rows[-1]), bool(np.isfinite(values[-1]).all())
                yield values, found, cells.done
        if last is None:
            raise InputError(f"{self.table.name}: holds no rows of data")
        if ends_whole and self.table.sample:
            self._refuse_totals(*last)

    def _require_integers(self, cells: Cells, values: Array, rows: Sequence[int]) -> None:
        start = 0
        for wanted, columns in self._parts:
            own, start = values[:, start : start + len(columns)], start + len(columns)
            if (how := wanted.quantized) is None:
                continue
            if self._quantizes:
                own[:] = np.where(np.isfinite(own), wanted.quantize(own), np.nan)
            is_wrong = np.isfinite(own) & (own != np.clip(np.floor(own), how.low, how.high))
            if is_wrong.any():
                row, at = first_index(is_wrong)
                line, _ = cells.line(rows[row]) or (0, [])
                raise InputError(
                    f"{self.table.place(line, columns[at])}: the {wanted.title} takes whole numbers from "
                    f"{how.low} to {how.high}, not {own[row, at]:.7g}; --quantize turns a real number x into "
                    f"round(x / {how.scale}) {'-' if how.zero_point < 0 else '+'} {abs(how.zero_point)}"
                )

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
        if self._parts[0].wanted.is_free and not self._is_one_row:
            raise InputError(
                f"{table.place(line)}: {counts}; give rows of different lengths as JSON, or a file for each"
            )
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
        return np.append(values, [self._class(line, row, *label) for label in self._labels])

    def _class(self, line: int, row: list[str], column: int, classes: Classes) -> float:
        index, missing = classes.index(row[column]), is_missing(row[column])
        if math.isnan(index) and not (missing and self._drops):
            cause = f"the class is missing; {_DROP}" if missing else classes.complaint(row[column])
            raise InputError(f"{self.table.place(line, column)}: {cause}")
        return index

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
