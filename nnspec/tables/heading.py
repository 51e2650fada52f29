"""Where a table begins among the first rows of a text file or a sheet, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nnspec import limits
from nnspec.errors import InputError, quoted
from nnspec.rows.names import folded, is_index
from nnspec.tables.notation import is_missing, is_number
from nnspec.tables.table import Line, Table, is_blank
from nnspec.wording import first_few

_STARTS_LIKE_A_NUMBER = re.compile(r"\s*[-+−(]?[.,]?\d")


class Hints(NamedTuple):
    header: bool | None = None
    names: Collection[str] = ()
    """Folded names that the caller will look for."""
    labels: Collection[str] = ()
    """Folded names of the classes that the cells may hold."""


def _is_remark(row: list[str], width: int) -> bool:
    """Whether the row is a `#` comment or a Markdown fence, and not data that starts with `#N/A` or `#12`."""
    first = row[0].lstrip() if row else ""
    if not first.startswith("#"):
        return first.startswith("```")
    return first[1:2] in ("", " ") or not (
        is_number(first[1:]) or is_missing(first) or _has_values(row, width)
    )


def _has_values(row: list[str], width: int) -> bool:
    """Whether the cells after the first are those of a row of data."""
    return len(row) >= width > 1 and any(
        is_number(cell) or (cell and is_missing(cell)) for cell in row[1:width]
    )


def is_data(table: Table, line: Line, numbers: Sequence[int]) -> bool:
    """Whether a row below the heading is no comment. `# 7,8,9` is one only if its first cell must be a number."""
    row = line[1]
    if not _is_remark(row, table.width):
        return True
    if _has_values(row, table.width) and 0 not in numbers:
        raise _comment_or_row(table, line)
    return False


def _comment_or_row(table: Table, line: Line) -> InputError:
    return InputError(
        f"{table.place(line[0])}: {quoted(line[1][0])} may begin a comment or a row of data; "
        "remove such comments, or the # from such rows"
    )


def read_heading(table: Table, lines: list[Line], hints: Hints, delimiter: str = "") -> int:
    """Set the table's width, header, spare columns and sample. Returns the first line that may hold data.

    `lines` are the first rows that are not blank. A sheet has no `delimiter`.
    """
    limits.TABLE_COLUMNS.check(max((len(row) for _, row in lines), default=0), table.name)
    width = _usual_length([row for _, row in lines if not _is_remark(row, 0)] or [row for _, row in lines])
    plain = [line for line in lines if not _is_remark(line[1], width)]
    doubtful = [line for line in lines if _is_remark(line[1], width) and _has_values(line[1], width)]
    numeric = _numeric_columns([row for _, row in plain], width)
    if doubtful and not numeric:
        raise _comment_or_row(table, doubtful[0])
    if not plain:
        raise InputError(f"{table.name}: holds no rows")
    header = None if hints.header is False else _find_header(table, plain, numeric, hints)
    if header:
        body = [line for line in plain if line[0] > header[0]]
    else:
        titles = 0 if hints.header is False else _count_titles([row for _, row in plain], width)
        body = plain[titles:]
    start = body[0][0] if body else lines[-1][0] + 1
    above = [line for line in lines if line[0] < start]
    if hints.header is not False:
        header = header or _comment_header(above, width, delimiter, hints)
        table.preamble = " ".join(cell for _, row in above for cell in row)
    if hints.header and header is None:
        header, *body = body
        start = header[0] + 1
    if hints.header is None and header is None:
        _refuse_half_header(table, body, numeric)
    table.sample = [row for _, row in body]
    names = header and [name.strip() for name in header[1]]
    # R leaves out the name of its row numbers. Between commas, they may as well be the start of a number.
    if names and len(names) == width - 1 and delimiter != "," and _counts_rows(table.sample):
        names = ["", *names]
    _set_columns(table, names, width)
    return min([start, *(number for number, _ in doubtful if not header or number > header[0])])


def _usual_length(rows: list[list[str]]) -> int:
    with_numbers = [row for row in rows if any(map(is_number, row))]
    counts = Counter(map(len, with_numbers or rows))
    return max(counts, key=lambda length: (counts[length], length), default=0)


def _numeric_columns(rows: list[list[str]], width: int) -> list[int]:
    """The columns that mostly hold numbers."""
    full = [row for row in rows if len(row) == width and any(map(is_number, row))]
    columns = ([cell for cell in column if not is_missing(cell)] for column in zip(*full[-9:], strict=True))
    return [at for at, cells in enumerate(columns) if cells and 2 * sum(map(is_number, cells)) >= len(cells)]


def _is_text(cell: str) -> bool:
    return not (is_missing(cell) or is_number(cell) or _STARTS_LIKE_A_NUMBER.match(cell))


def _find_header(table: Table, lines: list[Line], numeric: list[int], hints: Hints) -> Line | None:
    def used(row: list[str]) -> list[str]:
        return [row[column] if column < len(row) else "" for column in numeric]

    def named(line: Line) -> int:
        return sum(folded(cell) in hints.names and not is_number(cell) for cell in line[1])

    if not numeric:  # Text alone: only what the caller expects tells a header from a label.
        labelled = [any(folded(cell) in hints.labels for cell in row) for _, row in lines[:2]]
        return lines[0] if named(lines[0]) or labelled == [False, True] else None
    first = next((at for at, (_, row) in enumerate(lines) if all(map(is_number, used(row)))), len(lines))
    if named(best := max(lines[: first + 1], key=named)):
        return best
    if len(hints.names) > 1 and set(hints.names) <= set(map(folded, lines[0][1])):  # Names such as 2024.
        return lines[0]
    # A header has words, and no number, above the columns of numbers.
    wordy: list[Line] = []
    for line in lines[:first]:
        row = line[1]
        if any(map(_is_text, used(row))) and not any(map(is_number, used(row))):
            wordy.append(line)
        elif len(row) > 1 and is_number(row[0]) and (wordy or not is_blank(row[1:])):
            break  # A row of data, though not a whole one.
        elif any(map(is_number, used(row))) and all(cell and not _is_text(cell) for cell in used(row)):
            break
    if full := [line for line in wordy if all(cell.strip() for cell in used(line[1]))]:
        last_run = [line for at, line in enumerate(full) if full[-1][0] - line[0] == len(full) - 1 - at]
        return last_run[0]
    partial = [line for line in wordy if sum(bool(cell.strip()) for cell in line[1]) > 1]
    if partial:
        return partial[-1]
    return lines[0] if _is_pandas_header(table, lines[0], [row for _, row in lines[1:]], hints) else None


def _is_pandas_header(table: Table, line: Line, body: list[list[str]], hints: Hints) -> bool:
    """Whether a first row of 0, 1, 2... numbers the columns. Only an index beside it shows that for sure."""
    number, row = line
    numbered = [at for at, cell in enumerate(row) if is_number(cell)]
    if not body or not numbered or any(row[at].strip() != str(place) for place, at in enumerate(numbered)):
        return False
    full = [other for other in body if len(other) == len(row)]
    if hints.header or (not row[0].strip() and full and all(other[0].strip().isdigit() for other in full)):
        return True
    words = [at for at, cell in enumerate(row) if not is_number(cell) and cell.strip()]
    if any(other[at] == row[at] for at in words for other in full):
        return False
    if len(numbered) == 1 and row[0].strip():
        below = (other[0].strip().lstrip("+-") for other in full)
        if len(row) > 1 or any(cell.isdigit() for cell in below):
            return False
    raise InputError(
        f"{table.place(number)}: {first_few(row, 4)} may be a row of data or "
        "the header that pandas writes; say which with --no-header or --header"
    )


def _refuse_half_header(table: Table, body: list[Line], numeric: list[int]) -> None:
    """A first row such as `id,2023,2024` would pass for data if only its numbers were read."""
    (number, first), *rest = body
    for at in numeric:
        if (
            at < len(first)
            and _is_text(first[at])
            and not any(_is_text(row[at]) for _, row in rest if row[at:])
        ):
            raise InputError(
                f"{table.place(number, at)}: {quoted(first[at])} is not a number; if this row is the header, "
                "add --header, and else correct it or add --no-header"
            )


def _count_titles(rows: list[list[str]], width: int) -> int:
    """How many rows at the top are a lone phrase above a wider table."""
    titles = (width > 1 and _is_text(row[0]) and is_blank(row[1:]) for row in rows)
    return next((at for at, is_title in enumerate(titles) if not is_title), 0)


def _comment_header(above: list[Line], width: int, delimiter: str, hints: Hints) -> Line | None:
    """The header that `numpy.savetxt` writes: comments above the data that have a word for each column."""
    wordy = []
    for number, (first, *rest) in reversed(above):
        if not first.lstrip().startswith("#"):
            continue
        cells = [first.lstrip().lstrip("#"), *rest]
        # The header is the user's own text, and often has commas or spaces whatever separates the numbers.
        text = " ".join(cells).strip()
        for names, is_prose in ((cells, False), (re.split(r"[,;\t]", text), False), (text.split(), True)):
            if len(names) != width:
                continue
            if any(folded(name) in hints.names for name in names):
                return number, names
            if not any(map(is_number, names)) and (delimiter == " " or not is_prose):
                wordy.append((number, names))
            break
    if not wordy:
        return None
    # Nothing tells the line of names from one of units, so a column is called by all that stands above it.
    columns = zip(*(names for _, names in reversed(wordy)), strict=True)
    return wordy[0][0], [" ".join(map(str.strip, column)) for column in columns]


def _set_columns(table: Table, header: list[str] | None, width: int) -> None:
    filled = {at for row in table.sample for at, cell in enumerate(row[:width]) if cell.strip()}
    if header:
        filled = {at for at in filled if at < len(header)} | {at for at, name in enumerate(header) if name}
    table.width = max(filled, default=0) + 1
    table.spare = frozenset(range(table.width)) - filled
    if header:
        name_columns(table, header[: table.width])


def name_columns(table: Table, names: list[str]) -> None:
    """Give the table its header, and mark the index that pandas adds."""
    table.header = names
    first = next((at for at in range(len(names)) if at not in table.spare), 0)
    table.spare |= {
        at for at, name in enumerate(names) if is_index(name) or name == "#" or (at, name) == (first, "")
    }


def _counts_rows(rows: Sequence[list[str]]) -> bool:
    return len(rows) > 1 and all(row[0].strip() == str(number) for number, row in enumerate(rows, 1))
