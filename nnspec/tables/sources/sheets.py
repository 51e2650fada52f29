"""Excel workbooks, through openpyxl."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, compress, count, islice, repeat
from operator import is_not
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

from openpyxl import load_workbook
from openpyxl.utils import coordinate_to_tuple, get_column_letter

from nnspec import limits
from nnspec.errors import FileError, InputError, quoted, suggestion
from nnspec.files import reading
from nnspec.tables.heading import is_data, read_heading
from nnspec.tables.notation import Figure, Notation, cell_text, is_number
from nnspec.tables.request import Hints
from nnspec.tables.table import SAMPLE_ROWS, SHEET_ROWS, Cells, Line, Table, is_blank

_UNCOMPUTED = Figure("inf")
"""In place of a formula without a saved value: a number, so that its row is not taken for a header."""
_FORMULA_TAG = re.compile(rb"[<:]f[ >/]")


class _Sheet(Table):
    def __init__(self, name: str, head: list[Line], rest: Iterator[Line], height: int, hints: Hints) -> None:
        self.name, self._height, width = name, height, max(len(row) for _, row in head)
        lines = ((number, row + [""] * (width - len(row))) for number, row in chain(head, rest))
        start = read_heading(self, padded := list(islice(lines, len(head))), hints)
        self._lines = (line for line in chain(padded, lines) if line[0] >= start)

    def cells(self, numbers: Sequence[int], texts: Sequence[int], notation: Notation) -> Iterator[Cells]:
        return self.gather(self._rows(numbers, [*numbers, *texts]), numbers, texts, notation)

    def _rows(self, numbers: Sequence[int], used: list[int]) -> Iterator[Line]:
        for number, row in (line for line in self._lines if is_data(self, line, numbers)):
            if _UNCOMPUTED in row and (columns := [column for column in used if row[column] is _UNCOMPUTED]):
                raise InputError(
                    f"{self.place(number, columns[0])}: the formula in {get_column_letter(columns[0] + 1)}{number} "
                    "has no saved value; open the file in a spreadsheet program, and save it again"
                )
            self.done = min(1.0, number / self._height)
            yield number, row


def sheet_tables(path: Path, name: str, part: str, hints: Hints, files: ExitStack) -> list[Table]:
    """The sheet that `part` names, or else the visible ones that hold numbers."""
    with _reading(path):
        book = load_workbook(files.enter_context(path.open("rb")), read_only=True, data_only=True)
        files.enter_context(closing(book))
        sheets = {sheet.title: sheet for sheet in book.worksheets if part or sheet.sheet_state == "visible"}
    if part and part not in sheets:
        raise InputError(f"{name}: there is no sheet {quoted(part)}; {suggestion(part, sheets)}")
    heads = []
    for title in [part] if part else sheets:
        sheet, place = sheets[title], f"{name}:{title}"
        height, lines = sheet.max_row or SHEET_ROWS, _lines(sheet, path, place)
        if head := list(islice(lines, SAMPLE_ROWS)):
            _check_size(sheet, max(len(row) for _, row in head), path, place)
            heads.append((place, head, lines, height))
    if not heads:
        raise InputError(f"{name}: holds no rows")
    numeric = [each for each in heads if any(is_number(cell) for _, row in each[1] for cell in row)]
    return [_Sheet(*each, hints) for each in numeric or heads]


def _check_size(sheet: Any, width: int, path: Path, name: str) -> None:
    """Empty cells take no room in the file, so a small one can hold a huge table. Its rows are counted first."""
    if width * SHEET_ROWS <= limits.SHEET_CELLS.most:
        return
    rows = 0
    with _reading(path), sheet._get_source() as source:
        while piece := source.read(1 << 20):
            rows += piece.count(b"</row>")
            limits.SHEET_CELLS.check(rows * width, name)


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
