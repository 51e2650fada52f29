"""Where a table begins among the first rows of a text file or a sheet, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile, filterfalse

from nnspec import limits
from nnspec.errors import InputError, quoted
from nnspec.rows.names import folded
from nnspec.tables.notation import is_missing, is_number
from nnspec.tables.request import Hints
from nnspec.tables.table import Line, Table, is_blank
from nnspec.wording import first_few

_STARTS_LIKE_A_NUMBER = re.compile(r"\s*[-+−(]?[.,]?\d")


def read_heading(table: Table, lines: list[Line], hints: Hints, delimiter: str = "") -> int:
    """Set the table's width, header, spare columns and sample. Returns the first line that may hold data.

    `lines` are the first rows that are not blank. A sheet has no `delimiter`.
    """
    limits.TABLE_COLUMNS.check(max((len(row) for _, row in lines), default=0), table.name)
    width = _usual_length([row for _, row in lines if not _is_comment(row, 0)] or [row for _, row in lines])
    if not (body := [line for line in lines if not _is_comment(line[1], width)]):
        raise InputError(f"{table.name}: holds no rows, other than those that begin with #")
    possible = [line for line in lines if not _is_comment(line[1], width) or _has_values(line[1], width)]
    numeric, header = _numeric_columns([row for _, row in possible], width), None
    if hints.header is not False:
        if header := _find_header(table, body, numeric, hints):
            body = [line for line in body if line[0] > header[0]]
        else:
            body = list(dropwhile(lambda line: width > 1 and _is_title(line[1]), body)) or body
        above = [line for line in lines if not body or line[0] < body[0][0]]
        table.preamble = " ".join(cell for _, row in above for cell in row)
        header = header or _comment_header(above, width, delimiter, hints)
        if not header and hints.header:
            header, *body = body
        elif not header:
            _refuse_half_header(table, body, numeric)
    table.sample = [row for _, row in body]
    _set_columns(table, header and [name.strip() for name in header[1]], width, delimiter)
    doubtful = (line for line in possible if _is_comment(line[1], width) and not (header and line <= header))
    return min((number for number, _ in (*body[:1], *doubtful)), default=lines[-1][0] + 1)


def is_data(table: Table, line: Line, numbers: Sequence[int]) -> bool:
    """Whether a row below the heading is no comment. `# 7,8,9` is one only if its first cell must be a number."""
    number, row = line
    if not _is_comment(row, table.width):
        return True
    if _has_values(row, table.width) and 0 not in numbers:
        raise InputError(
            f"{table.place(number)}: {quoted(row[0])} may begin a comment or a row of data; "
            "remove such comments, or the # from such rows"
        )
    return False


def _is_comment(row: list[str], width: int) -> bool:
    """Data may start with `#N/A` or `#12`."""
    first = row[0].lstrip()
    if not first.startswith("#"):
        return False
    return first[1:2] in ("", " ") or not (
        is_number(first[1:]) or is_missing(first) or _has_values(row, width)
    )


def _has_values(row: list[str], width: int) -> bool:
    """Whether the cells after the first are those of a row of data."""
    return len(row) >= width and any(is_number(cell) or (cell and is_missing(cell)) for cell in row[1:width])


def _is_word(cell: str) -> bool:
    return not (_STARTS_LIKE_A_NUMBER.match(cell) or is_missing(cell) or is_number(cell))


def _is_title(row: list[str]) -> bool:
    return _is_word(row[0]) and is_blank(row[1:])


def _usual_length(rows: list[list[str]]) -> int:
    counts = Counter(map(len, [row for row in rows if any(map(is_number, row))] or rows))
    return max(counts, key=lambda length: (counts[length], length), default=0)


def _numeric_columns(rows: list[list[str]], width: int) -> list[int]:
    """The columns that mostly hold numbers."""
    full = [row for row in rows if len(row) == width and any(map(is_number, row))]
    numeric = []
    for at, column in enumerate(zip(*full[-9:], strict=True)):
        others = list(filterfalse(is_number, column))
        if len(column) - len(others) >= max(1, sum(not is_missing(cell) for cell in others)):
            numeric.append(at)
    return numeric


def _find_header(table: Table, lines: list[Line], numeric: list[int], hints: Hints) -> Line | None:
    """The line with the names that are looked for, or else one with words above the columns of numbers."""

    def used(line: Line) -> list[str]:
        return [line[1][at].strip() if at < len(line[1]) else "" for at in numeric]

    def named(line: Line) -> int:
        return sum(folded(cell) in hints.names and not is_number(cell) for cell in line[1])

    if not numeric:  # Text alone: only what the caller expects tells a header from a label.
        labelled = [any(folded(cell) in hints.labels for cell in row) for _, row in lines[:2]]
        return lines[0] if named(lines[0]) or labelled == [False, True] else None
    first = next((at for at, line in enumerate(lines) if all(map(is_number, used(line)))), len(lines))
    if named(best := max(lines[: first + 1], key=named)):
        return best
    if len(hints.names) > 1 and set(hints.names) <= set(map(folded, lines[0][1])):  # Names such as 2024.
        return lines[0]
    wordy: list[Line] = []
    for line in lines[:first]:
        row, cells = line[1], used(line)
        if any(map(_is_word, cells)) and not any(map(is_number, cells)):
            wordy.append(line)
        elif len(row) > 1 and is_number(row[0]) and (wordy or not is_blank(row[1:])):
            break  # A row of data, though not a whole one.
        elif any(map(is_number, cells)) and all(cells) and not any(map(_is_word, cells)):
            break
    if full := [
        line for line in wordy if all(used(line))
    ]:  # The top of the last run: units stand below names.
        return next(line for at, line in enumerate(full) if full[-1][0] - line[0] == len(full) - 1 - at)
    if partial := [line for line in wordy if sum(bool(cell.strip()) for cell in line[1]) > 1]:
        return partial[-1]
    return lines[0] if _is_pandas_header(table, lines[0], [row for _, row in lines[1:]], hints) else None


def _is_pandas_header(table: Table, line: Line, body: list[list[str]], hints: Hints) -> bool:
    """Whether a first row of 0, 1, 2... numbers the columns. Only an index beside it shows that for sure."""
    number, row = line
    numbers, full = [cell.strip() for cell in row if is_number(cell)], [r for r in body if len(r) == len(row)]
    if not (body and numbers) or numbers != list(map(str, range(len(numbers)))):
        return False
    if hints.header or (not row[0].strip() and full and all(other[0].strip().isdigit() for other in full)):
        return True
    if any(
        other[at] == cell
        for at, cell in enumerate(row)
        if cell.strip() and not is_number(cell)
        for other in full
    ):
        return False  # A label that comes again is no column's name.
    is_ordinary = len(row) > 1 or any(other[0].strip().lstrip("+-").isdigit() for other in full)
    if len(numbers) == 1 and row[0].strip() and is_ordinary:
        return False
    raise InputError(
        f"{table.place(number)}: {first_few(row, 4)} may be a row of data or "
        "the header that pandas writes; say which with --no-header or --header"
    )


def _refuse_half_header(table: Table, body: list[Line], numeric: list[int]) -> None:
    """A first row such as `id,2023,2024` would pass for data if only its numbers were read."""
    for at in numeric:
        are_words = (at < len(row) and _is_word(row[at]) for _, row in body)
        if next(are_words) and not any(are_words):
            raise InputError(
                f"{table.place(body[0][0], at)}: {quoted(body[0][1][at])} is not a number; if this row is the "
                "header, add --header, and else correct it or add --no-header"
            )


def _comment_header(above: list[Line], width: int, delimiter: str, hints: Hints) -> Line | None:
    """The header that `numpy.savetxt` writes: comments above the data that have a word for each column."""
    wordy = []
    for number, (first, *rest) in reversed([line for line in above if line[1][0].lstrip().startswith("#")]):
        cells = [first.lstrip().lstrip("#"), *rest]
        # The header is the user's own text, and often has commas or spaces whatever separates the numbers.
        text = " ".join(cells).strip()
        readings = cells, re.split(r"[,;\t]", text), (words := text.split())
        names = next((each for each in readings if len(each) == width), [])
        if any(folded(name) in hints.names for name in names):
            return number, names
        if names and not any(map(is_number, names)) and (delimiter == " " or names is not words):
            wordy.append((number, names))
    # Nothing tells the line of names from one of units, so a column is called by all that stands above it.
    columns = zip(*(names for _, names in reversed(wordy)), strict=True)
    return (wordy[0][0], [" ".join(map(str.strip, column)) for column in columns]) if wordy else None


def _set_columns(table: Table, header: list[str] | None, width: int, delimiter: str) -> None:
    # R leaves out the name of its row numbers. Between commas, they may as well be the start of a number.
    counts = len(table.sample) > 1 and all(row[0].strip() == str(n) for n, row in enumerate(table.sample, 1))
    if header and len(header) == width - 1 and delimiter != "," and counts:
        header = ["", *header]
    filled = {at for row in table.sample for at, cell in enumerate(row[:width]) if cell.strip()}
    if header:
        filled = {at for at, name in enumerate(header) if name or at in filled}
    table.width = max(filled, default=0) + 1
    table.spare = frozenset(range(table.width)) - filled
    if header:
        table.set_header(header[: table.width])
