"""Excel workbooks, through openpyxl."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, compress, count, islice, repeat
from operator import is_not
from pathlib import Path
from typing import Any

from nnspec import limits
from nnspec.errors import FileError, InputError, optional_module, quoted, suggestion
from nnspec.files import reading
from nnspec.tables.heading import Hints, is_remark, read_heading
from nnspec.tables.notation import cell_text, is_number
from nnspec.tables.table import SAMPLE_ROWS, Line, ListedTable, Table, is_blank

SHEET_ROWS, SHEET_COLUMNS = 1 << 20, 1 << 14
"""The size of a sheet in Excel."""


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

    table = ListedTable(name, width, lambda line: min(1.0, line / height))
    start = read_heading(table, list(padded(first)), hints)
    body = padded(chain(first, rest))
    return table.fill((number, row) for number, row in body if number >= start and not is_remark(row, width))


def _lines(sheet: Any, path: Path, name: str) -> Iterator[Line]:
    sheet.reset_dimensions()  # Programs often state a wrong size, which would cut the table short.
    rows, number, cells = sheet.iter_rows(values_only=True), 0, 0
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
            if not is_blank(row := list(map(cell_text, values[:end]))):
                yield number, row


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    # openpyxl warns of styles and extensions that it passes over, none of which holds a value.
    with reading(path, ".xlsx"), warnings.catch_warnings(action="ignore"):
        yield
