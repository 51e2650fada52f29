"""CSV, TSV and text in columns. Python's `csv` defines the reading; polars takes over where it agrees."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from nnspec import limits
from nnspec.errors import InputError
from nnspec.tables.ahead import has_thread
from nnspec.tables.heading import Hints, is_data, read_heading
from nnspec.tables.notation import Notation, is_number
from nnspec.tables.request import Options
from nnspec.tables.sources.text import Chunk
from nnspec.tables.table import SAMPLE_ROWS, Cells, Line, Table, block_rows, is_blank

LARGE_FILE_BYTES = 1 << 20
"""From here on, polars repays the time that it takes to import."""
_MOST_POLARS_COLUMNS, _LONG_LINE_BYTES = 5_000, 1 << 17
_DELIMITERS = ("\t", ";", ",", "|", " ")
_EXCEL_HINT = re.compile(rb'"?sep=([\t;,| ])"?\n', re.IGNORECASE)
_SNIFFED_CHARACTERS = 1_000


class DelimitedTable(Table):
    row_word = ":"

    def __init__(self, chunks: Iterator[Chunk], name: str, size: int, options: Options, hints: Hints) -> None:
        self.name, self._is_large = name, size >= LARGE_FILE_BYTES
        head = _head(chunks)
        delimiter = options.delimiter
        if hint := _EXCEL_HINT.match(head.data):
            delimiter, head = delimiter or hint[1].decode(), _from_line(head, head.first_line + 1)
        self._delimiter = delimiter or _find_delimiter(head.data, options.decimal)
        self.usual_mark = "" if self._delimiter == ";" else "."
        self._unfinished: Chunk | None = None
        lines = list(islice((line for line in self._parse(head) if _has_cells(line[1])), SAMPLE_ROWS))
        if not lines:
            self._require_end()
        start = read_heading(self, lines, hints, self._delimiter)
        self._fields = max(self.width, len(self.sample[-1]) if self.sample else 0)
        self._chunks, self._unfinished = chain([_from_line(head, start)], chunks), None

    def cells(self, numbers: Sequence[int], texts: Sequence[int], notation: Notation) -> Iterator[Cells]:
        for chunk in self._chunks:
            if self._unfinished:
                chunk, self._unfinished = _joined(self._unfinished, chunk), None
            self._is_large |= len(chunk.data) >= LARGE_FILE_BYTES
            if (
                self._is_large
                and has_thread()
                and (cells := self._quick_cells(chunk, numbers, texts, notation))
            ):
                yield cells
                continue
            lines = (line for line in self._parse(chunk) if self._is_row(line, numbers))
            while block := list(islice(lines, block_rows(8 * self.width))):
                yield self.gather(block, numbers, texts, notation, chunk.done)
        self._require_end()

    def _is_row(self, line: Line, numbers: Sequence[int]) -> bool:
        # A lone "" is how an empty cell is written in a table of one column.
        return is_data(self, line, numbers) if _has_cells(line[1]) else line[1] == [""] and self.width == 1

    def _parse(self, chunk: Chunk) -> Iterator[Line]:
        """The chunk's rows. One that ends inside quotes is left for the next chunk."""
        reader, start = _reader(self._lines(chunk), self._delimiter), 0
        try:
            for row in reader:
                yield chunk.first_line + start, row
                start = reader.line_num
        except csv.Error as error:
            if "unexpected end of data" not in str(error):
                raise self._bad_quotes(chunk.first_line + start, error) from error
            self._unfinished = _from_line(chunk, chunk.first_line + start)
            limits.LINE_BYTES.check(len(self._unfinished.data), self.place(self._unfinished.first_line))

    def _lines(self, chunk: Chunk) -> Iterator[str]:
        for number, line in enumerate(io.BytesIO(chunk.data), chunk.first_line):
            if len(line) > limits.TABLE_COLUMNS.most:
                limits.TABLE_COLUMNS.check(line.count(self._delimiter.encode()) + 1, self.place(number))
            yield line[:-1].decode()

    def _require_end(self) -> None:
        if self._unfinished:
            raise self._bad_quotes(self._unfinished.first_line, "a quote is never closed")

    def _bad_quotes(self, line: int, cause: object) -> InputError:
        return InputError(f"{self.place(line)}: cannot split this row into cells: {cause}; check its quotes")

    def _quick_cells(
        self, chunk: Chunk, numbers: Sequence[int], texts: Sequence[int], notation: Notation
    ) -> Cells | None:
        """None for a chunk that polars would read differently, or not at all."""
        data, delimiter = chunk.data, self._delimiter.encode()
        if not data or not numbers or self._fields > _MOST_POLARS_COLUMNS or _is_irregular(data, delimiter):
            return None
        from nnspec.tables.sources.frames import parse_chunk

        parsed = parse_chunk(
            data, chunk.lines, self._delimiter, self.width, self._fields, numbers, texts, notation
        )
        if parsed is None:
            return None
        lines: list[bytes] = []

        def line(index: int) -> Line | None:
            if not lines:
                lines.extend(data.split(b"\n"))
            found = next(self._parse(Chunk(lines[index] + b"\n", chunk.first_line + index, 1, 0.0)), None)
            return found if found and self._is_row(found, numbers) else None

        return Cells(*parsed, line, chunk.done)


def _is_irregular(data: bytes, delimiter: bytes) -> bool:
    """Whether the lines have comments, padding, huge length, or quotes that do not simply enclose a cell."""
    if any(data.find(b"\n", at, at + _LONG_LINE_BYTES) < 0 for at in range(0, len(data), _LONG_LINE_BYTES)):
        return True  # polars would make a column for each of its cells before it refused them.
    if data.startswith(codecs.BOM_UTF8):
        return True  # polars would pass over it, but only where a chunk happens to start.
    if any(sign in data and re.search(rb'(?m)^[ "]*' + sign, data) for sign in (b"#", b"`")):
        return True
    if delimiter == b" " and (data.startswith(b" ") or any(pad in data for pad in (b"\t", b"  ", b"\n "))):
        return True
    if b'"' not in data:
        return False
    edge = re.escape(delimiter) + rb"\n"
    return b'"' in re.sub(rb'"(?<![^%b]")[^"\n]*+(?:""[^"\n]*+)*+"(?=[%b])' % (edge, edge), b"", data)


def _has_cells(row: list[str]) -> bool:
    return bool(row) and (bool(row[0].strip()) or not is_blank(row))


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    def prepared(line: str) -> str:
        if delimiter == " ":
            line = line.replace("\t", " ").strip(" ")
        if line.startswith("# "):  # A stray quote in a comment must not swallow the lines after it.
            line = line.replace('"', "")
            return f'"{line}"\n' if delimiter == " " else line + "\n"
        return line + "\n"

    return csv.reader(map(prepared, lines), delimiter=delimiter, skipinitialspace=True, strict=True)


def _find_delimiter(data: bytes, decimal: str | None) -> str:
    """The delimiter that turns most of the text into numbers; among equals, the less common sign."""
    written = (line for line in io.BytesIO(data) if line.strip() and not line.startswith(b"# "))
    lines = [line[:-1].decode()[:_SNIFFED_CHARACTERS] for line in islice(written, SAMPLE_ROWS)]
    numeric, splitting = {}, []
    for delimiter in _DELIMITERS:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(row for row in _reader(lines, delimiter) if _has_cells(row))
        figures = sum(len(cell.strip()) for row in rows if len(row) > 1 for cell in row if is_number(cell))
        # Spaces are also found in labels and dates, and commas in numbers.
        if delimiter != decimal or (figures and not any(map(is_number, lines))):
            numeric[delimiter] = figures / 2 if delimiter == " " else figures
        if rows and delimiter != " " and all(len(row) > 1 for row in rows):
            splitting.append(delimiter)
    best = max(numeric, key=numeric.__getitem__)
    if numeric[best]:
        return best
    usual = ";" if decimal == "," else ","
    return next((delimiter for delimiter in splitting if delimiter in numeric), usual)


def _head(chunks: Iterator[Chunk]) -> Chunk:
    """Enough lines to find the header in, even if they are long."""
    head = next(chunks)
    while head.lines < 3 and len(head.data) < limits.LINE_BYTES.most // 2 and (chunk := next(chunks, None)):
        head = _joined(head, chunk)
    return head


def _joined(first: Chunk, second: Chunk) -> Chunk:
    return Chunk(first.data + second.data, first.first_line, first.lines + second.lines, second.done)


def _from_line(chunk: Chunk, line: int) -> Chunk:
    skipped = min(line - chunk.first_line, chunk.lines)
    return Chunk(chunk.data.split(b"\n", skipped)[-1], line, chunk.lines - skipped, chunk.done)
