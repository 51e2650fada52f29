"""Which columns of a table hold each input or target: those with its names, or else the next in order."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from nnspec.errors import InputError, quoted, suggestion
from nnspec.ir.names import INPUT, TARGET
from nnspec.rows.names import Header, folded, is_numbering
from nnspec.tables.notation import is_number
from nnspec.tables.request import Wanted
from nnspec.tables.table import Table
from nnspec.wording import counted, first_few

_RANGE = re.compile(r"([0-9]{1,9})\s*-\s*([0-9]{1,9})")
_MOST_LISTED, _MOST_PREAMBLE = 40, 10_000

Labels = dict[str, tuple[str, ...]]
"""What the columns in use are called, by what they hold, in the first table that has names for them."""


class Part(NamedTuple):
    """The columns of an input or a target."""

    wanted: Wanted
    columns: Sequence[int]

    @property
    def is_class(self) -> bool:
        return self.wanted.classes and len(self.columns) == 1


class Columns(Header):
    def __init__(self, table: Table, earlier: Labels) -> None:
        super().__init__(table.name, table.header or ())
        self.table, self._earlier = table, earlier

    def picked(self, words: Iterable[str]) -> list[int]:
        """The columns that a user gives by name, by number from 1, or as a range, which is never of names."""
        columns: list[int] = []
        for word in words:
            if self.has(word):
                columns.append(self.named(word))
            elif span := _RANGE.fullmatch(word.strip()):
                first, last = self._numbered(span[1]), self._numbered(span[2])
                columns += range(first, last + 1) if first <= last else range(first, last - 1, -1)
            else:
                columns.append(self._numbered(word))
        return columns

    def _numbered(self, word: str) -> int:
        is_place, width = re.fullmatch(r"[0-9]{1,9}", word.strip()), self.table.width
        if is_place and 1 <= int(word) <= width:
            return int(word) - 1
        fix = (
            f"give numbers from 1 to {width}"
            if is_place or not self.labels
            else suggestion(word, self.labels[:1000])
        )
        raise InputError(f"{self.subject}: there is no column {quoted(word)}; {fix}")

    def chosen(self, ends: Sequence[Wanted], picks: Sequence[str]) -> list[Part]:
        """The columns picked, in their order. Only a target's may be listed by their own names in any."""
        columns = self.picked(picks)
        if all(map(self.has, picks)) and not is_numbering(self.labels):
            named = [
                Part(end, own) for end in ends if end.role == TARGET and (own := self._called(end, columns))
            ]
            used = [column for part in named for column in part.columns]
            left, rest = _without(columns, used), [end for end in ends if end not in dict(named)]
            if len(used) + len(left) == len(columns) and bool(left) == bool(rest):
                return named + self._in_order(rest, left)
            return self._in_order(ends, columns)
        parts = self._in_order(ends, columns)
        for end, places in parts:
            for column, label in zip(places, self._earlier.get(end.name, ()), strict=False):
                if self.has(label) and folded(label) != folded(self.labels[column]):
                    raise InputError(
                        f"{self.subject}: column {column + 1} is {quoted(self.labels[column])}, but stands for "
                        f"{quoted(label)} of the table before it; choose the columns by name"
                    )
        return parts

    def found(self, ends: Sequence[Wanted], taken: Iterable[int]) -> list[Part]:
        """Each end's columns by name. The others share those that are neither spare nor `taken`."""
        free = _without(range(self.table.width), self.table.spare.union(taken))
        named = [Part(end, own) for end in ends if (own := self._called(end, free))]
        used = [column for part in named for column in part.columns]
        if len(set(used)) < len(used):
            raise self._misfit(f"two {ends[0].role}s have the same names for their columns", ends)
        left, rest = _without(free, used), [end for end in ends if end not in dict(named)]
        for end in rest:
            self._require_no_other_names(end, left, ends)
        return named + self._in_order(rest, left if rest else [])

    def remember(self, parts: Iterable[Part]) -> None:
        """Later tables are to be matched with this one."""
        for end, columns in parts if self.labels else ():
            labels = tuple(self.labels[column] for column in columns)
            if not is_numbering(labels) and len(set(labels)) == len(labels):
                self._earlier.setdefault(end.name, labels)

    def _names(self, end: Wanted) -> tuple[str, ...]:
        return end.names or self._earlier.get(end.name, ())

    def _called(self, end: Wanted, free: Sequence[int]) -> list[int]:
        """The columns with the names of its values, or else with its own: `speed`, or `speed[0]`, `speed_x`..."""
        if (own := self.matched(self._names(end))) or not end.key or not self.labels:
            return own or []
        own_name = re.compile(rf"(?:{'|'.join(re.escape(folded(n)) for n in end.spellings)})([\W_\d].*)?")
        endings = {
            at: found[1] or "" for at in free if (found := own_name.fullmatch(folded(self.labels[at])))
        }
        bare = [at for at, ending in endings.items() if not ending]
        if len(bare) == 1 and (end.size in (1, None) or end.classes):
            return bare
        if end.names or end.size not in (None, len(endings)):
            return []
        if any(letter.isalpha() for ending in endings.values() for letter in ending):
            return list(endings)
        return sorted(endings, key=lambda at: [int(index) for index in re.findall(r"\d{1,9}", endings[at])])

    def _require_no_other_names(self, end: Wanted, free: Sequence[int], ends: Sequence[Wanted]) -> None:
        """Refuse to take columns by position where anything in the file speaks against it."""
        is_called_by_key = end.key and len(ends) > 1 and end.size == 1
        names = self._names(end) or ((str(end.key),) if is_called_by_key else ())
        if not (end.classes and len(ends) > 1) and (absent := self.absent(names, end.role, free)):
            origin = "" if end.names or is_called_by_key else ", as the table before it has"
            raise self._misfit(f"has no column {quoted(absent)}{origin}", ends)
        text = _words(self.table.preamble[:_MOST_PREAMBLE])
        mentioned = [(at, name) for name in names if (at := text.find(_words(name))) >= 0]
        for (at, name), (next_at, next_name) in pairwise(mentioned):
            if next_at < at:
                raise self._misfit(
                    f"the text above its rows has {quoted(next_name)} before {quoted(name)}", ends
                )

    def _in_order(self, ends: Sequence[Wanted], columns: Sequence[int]) -> list[Part]:
        if len(ends) == 1 and columns and self._is_all_for(ends[0], columns):
            return [Part(ends[0], columns)]
        for widths in _widths(ends):
            if sum(widths) == len(columns):
                spans = pairwise(accumulate(widths, initial=0))
                return [
                    Part(end, columns[start:stop]) for end, (start, stop) in zip(ends, spans, strict=True)
                ]
        needs = first_few([f"the {end.title} needs {end.size or end.shape_text or 1}" for end in ends], 8)
        others = f" to use, of {self.table.width:,}" * (len(columns) < self.table.width)
        raise self._misfit(f"has {counted(len(columns), 'column')}{others}, but {needs}", ends)

    def _is_all_for(self, end: Wanted, columns: Sequence[int]) -> bool:
        """Whether it takes any number of columns, or the whole table as one row."""
        if end.size is None or len(columns) > 1:
            return end.size is None or end.is_whole_table(len(columns))
        table = self.table
        if end.classes or end.size <= table.width - len(
            table.spare
        ):  # It may be one of too few that are chosen.
            return False
        # A lone column may also be a line that is split wrongly, or all that is left of rows with empty cells.
        cells = (row[columns[0] :][:1] for row in table.sample if table.header or len(row) != end.size)
        return any(is_number(cell) for own in cells for cell in own)

    def _misfit(self, cause: str, ends: Sequence[Wanted]) -> InputError:
        table, (end, *others) = self.table, ends
        if others:
            fix = "give each on its own: " + " ".join(f"--{each.role} {each.key}=X" for each in ends[:4])
        elif table.width < (end.size or 1) and not end.classes:
            fix = "empty columns do not count; if the cells are split wrongly, give --delimiter"
        else:
            way = "with --columns" if end.name == INPUT else f"after a colon, as in {table.name}:2"
            fix = f"choose them {way}, in order, by name or number"
        if (table.width, end.size, table.header) == (2, 1, None):
            fix += ", or give --decimal , if that is what a comma means"
        if labels := table.header or next(iter(table.sample), [])[: table.width]:
            listed = [f"{at} {quoted(label)}" for at, label in enumerate(labels[: _MOST_LISTED + 1], 1)]
            fix += f". {'Its columns are' if table.header else 'Its first row is'} {first_few(listed, _MOST_LISTED)}"
        return InputError(f"{table.name}: {cause}; {fix}")


def _without(columns: Sequence[int], others: Iterable[int]) -> Sequence[int]:
    """A range stays one, since an array's row can have a great many values."""
    return [at for at in columns if at not in passed] if (passed := set(others)) else columns


def _widths(ends: Sequence[Wanted]) -> list[list[int]]:
    """The ways in which they can stand side by side: with classes, whole, or with a line for each step."""
    readings = [
        [1 if end.classes else end.size for end in ends],
        [end.size for end in ends],
        [(*end.axes, 1)[1] if len(end.axes) in (1, 2) and end.axes[0] is None else None for end in ends],
    ]
    return [list(filter(None, widths)) for widths in readings if all(widths)]


def _words(text: str) -> str:
    """The text in a form in which `find` meets only whole words."""
    return " ".join(["", *re.findall(r"[^\W_]+", folded(text)), ""])
