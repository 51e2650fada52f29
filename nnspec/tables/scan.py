"""One pass over one table: its cells become finite numbers, or an error that says where they are not."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from nnspec import limits
from nnspec.arrays import first_index, rounded
from nnspec.errors import InputError, quoted
from nnspec.rows.names import Classes
from nnspec.tables.columns import Part
from nnspec.tables.notation import Notation, find_notation, is_missing, is_number
from nnspec.tables.request import Options, Wanted
from nnspec.tables.rows import Rows
from nnspec.tables.table import Cells, Table, finite_rows
from nnspec.typing import Array, Shape
from nnspec.wording import counted

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_DROP = "--drop-missing skips such rows"


class Scan:
    """Its rows hold a class as its index, and NaN where they are to be dropped."""

    def __init__(
        self, table: Table, parts: Sequence[Part], kept: Mapping[str, int], options: Options
    ) -> None:
        self.table, self._kept, self._options = table, kept, options
        self.parts = sorted(parts, key=lambda part: part.is_class)  # The order of a block's values.
        self._spans = [
            slice(*span) for span in pairwise(accumulate((len(p.columns) for p in self.parts), initial=0))
        ]
        plain = [part.columns for part in parts if not part.is_class]
        self._numbers = plain[0] if len(plain) == 1 else [at for own in plain for at in own]
        self._labels = [
            (p.columns[0], Classes(p.wanted.size or 0, p.wanted.names)) for p in parts if p.is_class
        ]
        self._dtype = parts[0].wanted.dtype
        self._is_one_row = all(self._is_whole(p) for p in parts if p.wanted.role == parts[0].wanted.role)
        self._shapes = [] if self._is_one_row else list(map(self._row_shape, self.parts))
        if options.decimal:
            self._notation = Notation(options.decimal, stated=True)
        else:
            used = (row[at] for row in table.sample if len(row) >= table.width for at in self._numbers)
            every = (cell for row in table.sample for cell in row)
            self._notation = find_notation(used, every, table.usual_mark, table.name)

    def _is_whole(self, part: Part) -> bool:
        has_rows = part.wanted.is_free and len(self.table.row_shape or ()) >= len(part.wanted.axes)
        return not (has_rows or part.is_class) and part.wanted.is_whole_table(len(part.columns))

    def _row_shape(self, part: Part) -> Shape:
        table, width = self.table, len(part.columns)
        shape = table.row_shape if table.row_shape and part.columns == range(table.width) else (width,)
        return () if part.is_class else part.wanted.settled(shape, table.name)

    def blocks(self) -> Iterator[Rows]:
        if self._is_one_row:
            yield self._one_row()
            return
        for values, texts in self._blocks():
            kept = {name: list(map(str.strip, own)) for name, own in zip(self._kept, texts, strict=True)}
            yield Rows(self._shared_out(values, len(values), self._shapes), kept, done=self.table.done)

    def _shared_out(self, values: Array, rows: int, shapes: Sequence[Shape]) -> dict[str, Array]:
        return {
            wanted.name: np.ascontiguousarray(values[:, span], self._dtype if shape else None).reshape(
                rows, *shape
            )
            for (wanted, _), span, shape in zip(self.parts, self._spans, shapes, strict=True)
        }

    def _one_row(self) -> Rows:
        """A table with a line for each value of a row, or for each of its steps."""
        (wanted, columns), name = self.parts[0], self.table.name
        if self._kept or self._labels:
            raise InputError(
                f"{name}: has {counted(len(columns), 'column')} for the {wanted.title}, which is {wanted.shape_text}, "
                "so the whole table is one row, and no column can be kept or hold its class"
            )
        lines, count = [], 0
        for values, _ in self._blocks():
            lines.append(values)
            count += len(values)
            limits.ROW_VALUES.check(count * len(columns), name)
            if count * len(columns) > (wanted.size or math.inf):
                break
        if wanted.size not in (None, count * len(columns)):
            amount = "more" if count * len(columns) > (wanted.size or 0) else "fewer"
            raise InputError(
                f"{name}: has {counted(len(columns), 'column')} with {amount} values in all than the "
                f"{wanted.size:,} that the {wanted.title} needs; give a column for each value"
            )
        shapes = [part.wanted.settled((count, len(part.columns)), name) for part in self.parts]
        return Rows(self._shared_out(np.concatenate(lines), 1, shapes))

    def _blocks(self) -> Iterator[tuple[Array, list[list[str]]]]:
        """The numbers and then the classes side by side, and the kept texts."""
        texts, kept = [*self._kept.values(), *(column for column, _ in self._labels)], len(self._kept)
        last = None
        for cells in self.table.cells(self._numbers, texts, self._notation):
            values, found = rounded(cells.numbers, self._dtype), cells.texts[:kept]
            if self._labels:
                labels = zip(self._labels, cells.texts[kept:], strict=True)
                values = np.column_stack([values, *(classes.indices(own) for (_, classes), own in labels)])
            no_rows = self._look_again(cells, values)
            for (wanted, columns), span in zip(self.parts, self._spans, strict=True):
                self._make_integers(wanted, columns, values[:, span], cells)
            rows: Sequence[int] = range(len(values))
            if no_rows:
                rows = [row for row in rows if row not in no_rows]
                values, found = values[rows], [[column[row] for row in rows] for column in found]
            if rows:
                last = cells, rows[-1], np.isfinite(values[-1]).all()
                yield values, found
        if last is None:
            raise InputError(f"{self.table.name}: holds no rows of data")
        if last[2] and self.table.sample:
            self._refuse_totals(*last[:2])

    def _make_integers(self, wanted: Wanted, columns: Sequence[int], values: Array, cells: Cells) -> None:
        if (how := wanted.quantized) is None:
            return
        if self._options.quantize or self.table.holds_reals:
            values[:] = np.where(np.isfinite(values), wanted.quantize(values), np.nan)
        if (is_wrong := np.isfinite(values) & (values != np.clip(np.floor(values), how.low, how.high))).any():
            row, at = first_index(is_wrong)
            line, _ = cells.line(row) or (0, [])
            raise InputError(
                f"{self.table.place(line, columns[at])}: the {wanted.title} takes whole numbers from "
                f"{how.low} to {how.high}, not {values[row, at]:.7g}; --quantize turns a real number x into "
                f"round(x / {how.scale}) {'-' if how.zero_point < 0 else '+'} {abs(how.zero_point)}"
            )

    def _look_again(self, cells: Cells, values: Array) -> set[int]:
        """Settle each row that the quick parsers left in doubt. Returns those that turn out to be no rows."""
        no_rows = set()
        for index in np.flatnonzero(~finite_rows(values)).tolist():
            if (line := cells.line(index)) is None:
                no_rows.add(index)
            elif self.table.fits(line[1]):
                values[index] = self._values(*line)
            elif len(line[1]) < self.table.width and self._options.drop_missing:
                values[index] = np.nan
            else:
                raise self._wrong_width(*line)
        return no_rows

    def _wrong_width(self, line: int, row: list[str]) -> InputError:
        table = self.table
        if self.parts[0].wanted.is_free and not self._is_one_row:
            fix = "give rows of different lengths as JSON, or a file for each"
        elif len(row) < table.width:
            fix = f"it ends with {quoted(row[-1] if row else '')}; complete or remove it, or {_DROP}"
        else:
            fix = "quote a cell that holds the delimiter, and start a title with #"
        return InputError(
            f"{table.place(line, min(len(row), table.width))}: the row has {counted(len(row), 'cell')}, but "
            f"{'the header has' if table.header else 'the others have'} {table.width:,}; {fix}"
        )

    def _values(self, line: int, row: list[str]) -> Array:
        values = rounded(self._notation.numbers([row[at] for at in self._numbers]), self._dtype)
        for column in (self._numbers[at] for at in np.flatnonzero(~np.isfinite(values)).tolist()):
            # A number in another notation is not missing: to drop its row would lose data.
            misspelt = is_number(row[column]) and math.isnan(self._notation.number(row[column]))
            if misspelt or not self._options.drop_missing:
                cause, fix = self._notation.complaint(row[column], self._dtype), f"; correct it, or {_DROP}"
                raise InputError(f"{self.table.place(line, column)}: {cause}{'' if misspelt else fix}")
        return np.append(values, [self._class(line, row, *label) for label in self._labels])

    def _class(self, line: int, row: list[str], column: int, classes: Classes) -> float:
        index, missing = classes.index(row[column]), is_missing(row[column])
        if math.isnan(index) and not (missing and self._options.drop_missing):
            cause = f"the class is missing; {_DROP}" if missing else classes.complaint(row[column])
            raise InputError(f"{self.table.place(line, column)}: {cause}")
        return index

    def _refuse_totals(self, cells: Cells, index: int) -> None:
        number, row = cells.line(index) or (0, [])
        label = next((cell.strip() for cell in row if cell.strip()), "")
        if _TOTAL.fullmatch(label) and sum(label in other for other in self.table.sample) < 2:
            raise InputError(
                f"{self.table.place(number)}: the last row, {label!r}, sums up the others; remove it"
            )
