"""Which columns of a table hold the values that are wanted."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

from nnspec.arrays import shape_text
from nnspec.errors import InputError, quoted, suggestion
from nnspec.rows.names import folded
from nnspec.tables.notation import is_number
from nnspec.tables.request import Wanted
from nnspec.tables.table import Table
from nnspec.wording import counted, first_few

_RANGE = re.compile(r"([0-9]{1,9})\s*-\s*([0-9]{1,9})")
_MOST_LISTED = 40


class Columns:
    def __init__(self, table: Table) -> None:
        self.table = table
        self._places: defaultdict[str, list[int]] = defaultdict(list)
        for column, name in enumerate(table.header or ()):
            self._places[folded(name)].append(column)

    def has(self, name: str) -> bool:
        return folded(name) in self._places

    def named(self, name: str) -> int:
        header, places = self.table.header or [], self._places[folded(name)]
        if len(places) > 1:  # Letter case counts only where it is all that tells two columns apart.
            exact = [column for column in places if header[column] == name.strip()]
            if len(exact) != 1:
                raise InputError(
                    f"{self.table.name}: columns {places[0] + 1} and {places[1] + 1} are both called "
                    f"{quoted(name)}; rename one, or give numbers to --columns"
                )
            return exact[0]
        return places[0]

    def picked(self, words: Iterable[str]) -> list[int]:
        """The columns that a user gives by name, by number from 1, or as a range, which is never of names."""
        columns: list[int] = []
        for word in words:
            if not self.has(word) and (span := _RANGE.fullmatch(word.strip())):
                first, last = self._numbered(span[1]), self._numbered(span[2])
                columns += range(first, last + 1) if first <= last else range(first, last - 1, -1)
            else:
                columns.append(self.named(word) if self.has(word) else self._numbered(word))
        return columns

    def _numbered(self, word: str) -> int:
        table = self.table
        if re.fullmatch(r"[0-9]{1,9}", word.strip()):
            if 1 <= int(word) <= table.width:
                return int(word) - 1
            fix = f"they are numbered from 1 to {table.width}"
        elif table.header:
            fix = suggestion(word, table.header[:1000])
        else:
            fix = f"it has no header, so give numbers from 1 to {table.width}"
        raise InputError(f"{table.name}: there is no column {quoted(word)}; {fix}")

    def wanted(self, wanted: Wanted, picks: Sequence[str], taken: Iterable[int] = ()) -> Sequence[int]:
        """The columns picked, or those of the wanted names, or else all that are neither spare nor `taken`."""
        table = self.table
        if table.row_shape and wanted.shape and not picks:
            self._check_shape(table.row_shape, wanted)
        if picks:
            return self.checked(self.picked(picks), wanted, "you chose")
        if wanted.names and table.header:
            absent = [name for name in wanted.names if not self.has(name)]
            if not absent:
                return self._by_names(wanted.names)
            if len(absent) < len(wanted.names) or (table.binding_header and wanted.role == "input"):
                raise self._misfit(f"has no column {quoted(absent[0])}", wanted)
        passed = table.spare.union(taken)
        free = [at for at in range(table.width) if at not in passed] if passed else range(table.width)
        return self.checked(free, wanted, f"besides {len(passed)} set aside it has" if passed else "has")

    def _by_names(self, names: Sequence[str]) -> list[int]:
        columns = [self.named(name) for name in names]
        if len(set(columns)) < len(columns):
            raise InputError(f"{self.table.name}: one column matches two names; give numbers to --columns")
        return columns

    def checked(self, columns: Sequence[int], wanted: Wanted, verb: str) -> Sequence[int]:
        if columns and (wanted.size in (None, len(columns)) or (wanted.classes and len(columns) == 1)):
            return columns
        found = counted(len(columns), "column")
        raise self._misfit(f"{verb} {found}, but the {wanted.role} needs {wanted.size or 1:,}", wanted)

    def _check_shape(self, found: tuple[int, ...], wanted: Wanted) -> None:
        shapes = [[length for length in shape if length != 1] for shape in (found, wanted.shape or ())]
        if shapes[0] != shapes[1] and len(shapes[0]) > 1:
            raise InputError(
                f"{self.table.name}: its rows are {shape_text(found)}, but the {wanted.role} is "
                f"{shape_text(wanted.shape or ())}, with channels first; transpose or reshape the array"
            )

    def _misfit(self, cause: str, wanted: Wanted) -> InputError:
        table, size = self.table, wanted.size or 1
        first = table.sample[0][: table.width] if table.sample else []
        example = self._example(first, 1 if wanted.classes else size)
        if table.width < size and not wanted.classes:
            fix = "empty columns do not count; if the cells are split wrongly, give --delimiter"
        elif wanted.role == "input":
            fix = f"choose {size:,} in order, by name or number, such as --columns {example}"
        else:
            fix = f"choose after a colon, by name or number, such as --target {table.name}:{example}"
        if (table.width, size, table.header) == (2, 1, None):
            fix += ", or give --decimal , if that is what a comma means"
        if labels := table.header or first:
            listed = [f"{at} {quoted(label)}" for at, label in enumerate(labels[: _MOST_LISTED + 1], 1)]
            title = "Its columns are" if table.header else "Its first row is"
            fix += f". {title} {first_few(listed, _MOST_LISTED)}"
        return InputError(f"{table.name}: {cause}; {fix}")

    def _example(self, row: list[str], count: int) -> str:
        """The run of columns that looks most like measurements: numbers, and best of all fractions."""
        scores = [0, *accumulate(is_number(cell) and 2 - cell.strip().isdigit() for cell in row[:10_000])]
        start = 1 + max(range(len(scores) - count), key=lambda at: scores[at + count] - scores[at], default=0)
        return f"{start}-{start + count - 1}" if count > 1 or self.has(str(start)) else str(start)
