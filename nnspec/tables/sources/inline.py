"""Rows typed on the command line: `0,1,1;1,0,1`; and lines of words, there or in a file."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from nnspec.errors import InputError, quoted
from nnspec.ir.names import INPUT
from nnspec.rows.tokens import numbering
from nnspec.tables.notation import is_number
from nnspec.tables.request import Options, Wanted, together
from nnspec.tables.table import Line, ListedTable, Opened, Table
from nnspec.wording import counted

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


def are_words(text: str, wanted: Wanted) -> bool:
    return wanted.tokens is not None and (not is_numbers(text) or any(map(is_number, wanted.tokens)))


def open_words(lines: Iterable[tuple[int, str]], name: str, wanted: Wanted, row_word: str = ":") -> Opened:
    """A row for each numbered line that is not empty."""
    convert = numbering(tokens := wanted.tokens or ())

    def row(number: int, line: str) -> Line:
        try:
            cells = list(map(str, convert(line)))
            if wanted.size not in (None, len(cells)):
                raise InputError(
                    f"has {counted(len(cells), 'token')}, but the {wanted.title} needs {wanted.size:,}"
                )
        except InputError as error:
            raise InputError(f"{name}{row_word}{number}: {error}") from None
        return number, cells

    return _in_runs((row(*line) for line in lines if line[1].strip() or line[1][:1] in tokens), name, wanted)


def open_inline(text: str, ends: Sequence[Wanted], options: Options) -> Opened:
    wanted = together(ends)
    name = f"--{wanted.title}"
    if are_words(text, wanted):
        lines = [text] if ";" in (wanted.tokens or ()) else text.split(";")
        return open_words(enumerate(lines, 1), name, wanted, Table.row_word)
    if text.lstrip().startswith("{") or (wanted.is_free and text.lstrip().startswith("[[")):
        from nnspec.tables.sources.json_rows import open_document

        return open_document(text, name, ends)
    rows = _split(text, options.decimal != ",", not wanted.classes or is_numbers(text))
    if not rows or (not wanted.classes and re.fullmatch(r"[^\W\d][^,;]*", text) and not is_numbers(text)):
        raise InputError(f"{name}: {quoted(text)} is neither a file nor finite numbers")
    if wanted.name != INPUT and len(rows) == 1 and (wanted.size == 1 or wanted.classes):
        is_one_row = len(rows[0]) == wanted.size and is_numbers(text)
        rows = rows if is_one_row else [[cell] for cell in rows[0]]
    if "[" in text and wanted.size == sum(map(len, rows)):  # The nested lists of a single image.
        rows = [[cell for row in rows for cell in row]]
    width = len(rows[0])
    has_steps = wanted.is_whole_table(width) and (
        width > 1 or (wanted.is_free and (wanted.shape or ())[-1] == 1)
    )
    if wanted.is_free and not has_steps:
        return _in_runs(enumerate(rows, 1), name, wanted)
    if not (
        has_steps
        or wanted.size in (None, width)
        or (wanted.classes and width == 1)
        or options.columns
        or options.keep
    ):
        raise InputError(
            f"{name}: row 1 has {width} value(s), but the {wanted.title} needs {wanted.size:,}; "
            "put commas between values and semicolons between rows"
        )
    return Opened([ListedTable(name, enumerate(rows, 1))])


def _in_runs(rows: Iterable[Line], name: str, wanted: Wanted) -> Opened:
    runs = groupby(rows, lambda line: len(line[1]))
    return Opened.of_runs(name, (ListedTable(name, lines) for _, lines in runs), wanted)
