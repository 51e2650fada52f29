"""Which columns of a table hold the values that are wanted."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from nnspec.arrays import shape_text
from nnspec.errors import InputError, quoted, suggestion
from nnspec.ir.names import INPUT, TARGET
from nnspec.rows.names import Header, folded, is_numbering
from nnspec.tables.notation import is_number
from nnspec.tables.request import Wanted
from nnspec.tables.table import Table, may_go_on
from nnspec.wording import counted, first_few

_RANGE = re.compile(r"([0-9]{1,9})\s*-\s*([0-9]{1,9})")
_MOST_LISTED, _MOST_PREAMBLE = 40, 10_000

Labels = dict[str, tuple[str, ...]]
"""What the columns in use are called, by what they hold, in the first table that has names for them."""


class Columns(Header):
    def __init__(self, table: Table, earlier: Labels) -> None:
        super().__init__(table.name, table.header or ())
        self.table, self._earlier = table, earlier
        self.labels_used: Labels = {}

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

    def free(self, taken: Iterable[int]) -> Sequence[int]:
        passed, every = self.table.spare.union(taken), range(self.table.width)
        return [at for at in every if at not in passed] if passed else every

    def wanted(self, wanted: Wanted, taken: Sequence[int]) -> Sequence[int]:
        """The columns of the wanted names, or else all that are neither spare nor `taken`."""
        table = self.table
        if table.row_shape and wanted.size:
            self._check_shape(table.row_shape, wanted)
        free = self.free(taken)
        names = wanted.names or self._earlier.get(wanted.name)
        if names and names != self._labels_of(free):
            if columns := self.matched(names):
                return self._remembered(columns, wanted)
            self._check_order(names, wanted, free)
        if (
            len(free) == 1
            and not (taken or wanted.classes)
            and _may_be_one_row(table, free[0], wanted.size or 1)
        ):
            return free  # `Scan` sees whether it is one row, with a value on each line.
        verb = f"besides {table.width - len(free)} set aside it has" if len(free) < table.width else "has"
        return self._remembered(self._counted(free, wanted, verb), wanted)

    def chosen(self, picks: Sequence[str], wanted: Wanted, verb: str) -> Sequence[int]:
        """The columns picked. Numbers must not mean other columns here than in an earlier table."""
        columns = self._counted(self.picked(picks), wanted, verb)
        if wanted.role == TARGET and sorted(map(folded, picks)) == sorted(map(folded, wanted.names or ())):
            columns = self.matched(wanted.names or ()) or columns
        if not all(map(self.has, picks)) or is_numbering(self.labels):
            for column, label in zip(columns, self._earlier.get(wanted.name, ()), strict=False):
                if self.has(label) and folded(label) != folded(self.labels[column]):
                    raise InputError(
                        f"{self.subject}: column {column + 1} is {quoted(self.labels[column])}, but stands for "
                        f"{quoted(label)} of the table before it; choose the columns by name"
                    )
        return self._remembered(columns, wanted)

    def in_earlier_order(self, columns: Sequence[int], wanted: Wanted) -> Sequence[int]:
        """Columns that were found by their place give way to those with an earlier table's names."""
        own = self.matched(names) if (names := self._earlier.get(wanted.name)) else None
        if names and not own:
            self._check_order(names, wanted, columns)
        return self._remembered(own or columns, wanted)

    def _labels_of(self, columns: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.labels[column] for column in columns) if self.labels else ()

    def _remembered(self, columns: Sequence[int], wanted: Wanted) -> Sequence[int]:
        if (labels := self._labels_of(columns)) and not is_numbering(labels):
            self.labels_used[wanted.name] = labels
        return columns

    def _check_order(self, names: Sequence[str], wanted: Wanted, free: Sequence[int]) -> None:
        """Refuse to take columns by position where anything in the file speaks against it."""
        if absent := self.absent(names, wanted.role, free):
            origin = "" if wanted.names else ", as the table before it has"
            raise self._misfit(f"has no column {quoted(absent)}{origin}", wanted)
        if text := self.table.preamble[:_MOST_PREAMBLE]:
            text = _words(text)
            mentioned = [(at, name) for name in names if (at := text.find(_words(name))) >= 0]
            for (at, name), (next_at, next_name) in pairwise(mentioned):
                if next_at < at:
                    cause = f"the text above its rows has {quoted(next_name)} before {quoted(name)}"
                    raise self._misfit(cause, wanted)

    def _counted(self, columns: Sequence[int], wanted: Wanted, verb: str) -> Sequence[int]:
        count, lines = len(columns), len(self.table.sample)
        is_as_long = may_go_on(lines, wanted.size or 0)  # So it is hardly one of too few columns.
        is_one_row = (count > 1 or is_as_long) and wanted.is_whole_table(count, lines)
        if columns and (wanted.size in (None, count) or (wanted.classes and count == 1) or is_one_row):
            return columns
        found = counted(count, "column")
        raise self._misfit(f"{verb} {found}, but the {wanted.title} needs {wanted.size or 1:,}", wanted)

    def _check_shape(self, found: tuple[int, ...], wanted: Wanted) -> None:
        if not wanted.fitted(found) and sum(length != 1 for length in found) > 1:
            raise InputError(
                f"{self.table.name}: its rows are {shape_text(found)}, but the {wanted.title} is "
                f"{wanted.shape_text}, with channels first; transpose or reshape the array"
            )

    def _misfit(self, cause: str, wanted: Wanted) -> InputError:
        table, size = self.table, wanted.size or 1
        first = table.sample[0][: table.width] if table.sample else []
        example = self._example(first, 1 if wanted.classes else size)
        if table.width < size and not wanted.classes:
            fix = "empty columns do not count; if the cells are split wrongly, give --delimiter"
        elif wanted.name == INPUT:
            fix = f"choose {size:,} in order, by name or number, such as --columns {example}"
        else:
            option = f"--{wanted.role} {wanted.key}=" if wanted.key else f"--{wanted.role} "
            fix = f"choose after a colon, by name or number, such as {option}{table.name}:{example}"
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


def _may_be_one_row(table: Table, column: int, size: int) -> bool:
    """Whether the column holds numbers, and is not all that is left of rows with empty cells."""
    rows = [row for row in table.sample if column < len(row) and (table.header or len(row) != size)]
    return size > 1 and any(is_number(row[column]) for row in rows)


def _words(text: str) -> str:
    """The text in a form in which `find` meets only whole words."""
    return " ".join(["", *re.findall(r"[^\W_]+", folded(text)), ""])
