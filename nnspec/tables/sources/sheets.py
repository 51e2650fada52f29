"""Excel workbooks, through openpyxl."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, compress, count, islice, repeat
from operator import is_not
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

from nnspec import limits
from nnspec.errors import FileError, InputError, optional_module, quoted, suggestion
from nnspec.files import reading
from nnspec.tables.heading import Hints, is_data, read_heading
from nnspec.tables.notation import Figure, Notation, cell_text, is_number
from nnspec.tables.table import SAMPLE_ROWS, Cells, Line, ListedTable, Table, is_blank

SHEET_ROWS, SHEET_COLUMNS = 1 << 20, 1 << 14
"""The size of a sheet in Excel."""
_UNCOMPUTED = Figure("inf")
"""In place of a formula without a saved value: a number, so that its row is not taken for a header."""
_FORMULA_TAG = re.compile(rb"[<:]f[ >/]")


class _Sheet(ListedTable):
    def cells(self, numbers: Sequence[int], texts: Sequence[int], notation: Notation) -> Iterator[Cells]:
        self._lines = self._checked(self._lines, numbers, [*numbers, *texts])
        return super().cells(numbers, texts, notation)

    def _checked(self, lines: Iterator[Line], numbers: Sequence[int], used: list[int]) -> Iterator[Line]:
        for number, row in (line for line in lines if is_data(self, line, numbers)):
            if _UNCOMPUTED in row and (columns := [column for column in used if row[column] is _UNCOMPUTED]):
                from openpyxl.utils import get_column_letter

                raise InputError(
                    f"{self.place(number, columns[0])}: the formula in {get_column_letter(columns[0] + 1)}{number} "
                    "has no saved value; open the file in a spreadsheet program, and save it again"
                )
            yield number, row


def sheet_tables(path: Path, name: str, part: str, hints: Hints, files: ExitStack) -> dict[str, Table]:
    """The sheet that `part` names, or else the visible ones that hold numbers."""
    openpyxl = optional_module("openpyxl", "excel")
    with _reading(path):
        book = openpyxl.load_workbook(files.enter_context(path.open("rb")), read_only=True, data_only=True)
        files.enter_context(closing(book))
        sheets = {sheet.title: sheet for sheet in book.worksheets if part or sheet.sheet_state == "visible"}
    if part and part not in sheets:
        raise InputError(f"{name}: there is no sheet {quoted(part)}; {suggestion(part, sheets)}")
    heads = {}
    for title in [part] if part else sheets:
        height = sheets[title].max_row or SHEET_ROWS
        lines = _lines(sheets[title], path, f"{name}:{title}")
        if first := list(islice(lines, SAMPLE_ROWS)):
            _check_size(sheets[title], max(len(row) for _, row in first), path, f"{name}:{title}")
            heads[title] = first, lines, height
    if not heads:
        raise InputError(f"{name}: holds no rows")
    numeric = [
        title for title, (first, *_) in heads.items() if any(any(map(is_number, row)) for _, row in first)
    ]
    return {title: _table(f"{name}:{title}", *heads[title], hints) for title in numeric or heads}


def _check_size(sheet: Any, width: int, path: Path, name: str) -> None:
    """Empty cells take no room in the file, so a small one can hold a huge table. Its rows are counted first."""
    if width * SHEET_ROWS <= limits.SHEET_CELLS.most:
        return
    rows = 0
    with _reading(path), sheet._get_source() as source:
        while piece := source.read(1 << 20):
            rows += piece.count(b"</row>")
            limits.SHEET_CELLS.check(rows * width, name)


def _table(name: str, first: list[Line], rest: Iterator[Line], height: int, hints: Hints) -> Table:
    width = max(len(row) for _, row in first)

    def padded(lines: Iterable[Line]) -> Iterator[Line]:
        return ((number, row + [""] * (width - len(row))) for number, row in lines)

    table = _Sheet(name, width, lambda line: min(1.0, line / height))
    start = read_heading(table, list(padded(first)), hints)
    body = padded(chain(first, rest))
    return table.fill(line for line in body if line[0] >= start)


def _lines(sheet: Any, path: Path, name: str) -> Iterator[Line]:
    sheet.reset_dimensions()  # Programs often state a wrong size, which would cut the table short.
    rows, number, cells = sheet.iter_rows(values_only=True), 0, 0
    with _reading(path):
        uncomputed = _uncomputed(sheet, path)
    while True:
        with _reading(path):
            block = list(islice(rows, 256))
        if not block:
            return
        cells += sum(map(len, block))
        limits.SHEET_CELLS.check(cells, name)
        if number + len(block) > SHEET_ROWS:
            raise FileError(f"{name}: damaged: it has more rows than a sheet can")
        for number, values in enumerate(block, number + 1):  # noqa: B020
            if not values:
                continue
            # A cell that is only formatted can stand far to the right of the table.
            end = max(compress(count(1), map(is_not, values, repeat(None))), default=0)
            row = list(map(cell_text, values[:end]))
            for column in uncomputed.get(number, ()):
                row += [""] * (column - len(row))
                row[column - 1] = _UNCOMPUTED
            if not is_blank(row):
                yield number, row


def _uncomputed(sheet: Any, path: Path) -> dict[int, list[int]]:
    """By row, the columns of formulas without a saved value, which openpyxl gives as empty cells."""
    from openpyxl.utils import coordinate_to_tuple

    with sheet._get_source() as source:
        pieces = iter(lambda: source.read(1 << 20) + source.peek(3)[:3], b"")
        if not any(map(_FORMULA_TAG.search, pieces)):
            return {}
    with zipfile.ZipFile(path) as archive:  # XlsxWriter saves a 0, and asks for all to be computed.
        books = (archive.read(member) for member in archive.namelist() if member.endswith("/workbook.xml"))
        blanks = ("", "0") if b'fullCalcOnLoad="1"' in next(books, b"") else ("",)
    found, row, column = defaultdict(list), 0, 0
    with sheet._get_source() as source:
        for element in (element for _, element in iterparse(source) if element.tag.endswith("}row")):
            row, column = int(element.get("r", row + 1)), 0
            for cell in element:
                column = coordinate_to_tuple(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
                is_text = cell.get("t") in ("str", "inlineStr")  # Which may well be empty.
                if not is_text and cell.find("{*}f") is not None and cell.findtext("{*}v", "") in blanks:
                    found[row].append(column)
            element.clear()
    return found


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    # openpyxl warns of styles and extensions that it passes over, none of which holds a value.
    with reading(path, ".xlsx"), warnings.catch_warnings(action="ignore"):
        yield
