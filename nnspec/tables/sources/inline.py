"""Rows typed on the command line: `0,1,1;1,0,1`."""

import re

from nnspec.errors import InputError, quoted
from nnspec.tables.notation import is_number
from nnspec.tables.request import Options, Wanted
from nnspec.tables.table import ListedTable, Table

_ROW_END = re.compile(r"\]\s*,\s*\[|[;\n]")
_BRACKETS = str.maketrans("", "", "[]")


def _split(text: str, comma_separates: bool = True, spaces_separate: bool = True) -> list[list[str]]:
    rows = [row.translate(_BRACKETS).strip() for row in _ROW_END.split(text)]
    if comma_separates and ("," in "".join(rows) or not spaces_separate):
        return [[cell.strip() for cell in row.split(",")] for row in rows if row]
    return [row.split() for row in rows if row]


def is_numbers(text: str) -> bool:
    cells = [word for row in _split(text) for cell in row for word in cell.split()]
    return bool(cells) and all(map(is_number, cells))


def inline_table(text: str, wanted: Wanted, options: Options) -> Table:
    name = f"--{wanted.role}"
    rows = _split(text, options.decimal != ",", not wanted.classes or is_numbers(text))
    if not rows:
        raise InputError(f"{name}: there are no values in {quoted(text)}")
    if not wanted.classes and re.fullmatch(r"[^\W\d][^,;]*", text) and not is_numbers(text):
        raise InputError(f"{name}: {quoted(text)} is neither a file nor finite numbers")
    if wanted.role == "target" and len(rows) == 1 and (wanted.size == 1 or wanted.classes):
        is_one_row = len(rows[0]) == wanted.size and is_numbers(text)
        rows = rows if is_one_row else [[cell] for cell in rows[0]]
    if "[" in text and wanted.size == sum(map(len, rows)):  # The nested lists of a single image.
        rows = [[cell for row in rows for cell in row]]
    widths = (wanted.size, 1) if wanted.classes else (wanted.size,)
    if wanted.size and not (options.columns or options.keep) and len(rows[0]) not in widths:
        raise InputError(
            f"{name}: row 1 has {len(rows[0])} value(s), but the {wanted.role} needs {wanted.size:,}; "
            "put commas between values and semicolons between rows"
        )
    return ListedTable(name, len(rows[0]), lambda _: 1.0).fill(enumerate(rows, 1))
