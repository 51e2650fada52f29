"""CSV, TSV and text in columns. Python's `csv` defines the reading; polars takes over where it agrees."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, islice, takewhile
from typing import Any

from nnspec import limits
from nnspec.errors import InputError
from nnspec.tables.heading import is_data, read_heading
from nnspec.tables.notation import Notation, is_number
from nnspec.tables.request import Hints, Options
from nnspec.tables.sources.text import Chunk
from nnspec.tables.table import SAMPLE_ROWS, Cells, Line, Table, is_blank
from nnspec.tables.threads import has_thread

LARGE_FILE_BYTES = 1 << 20
"""From here on, polars repays the time that it takes to import."""
_MOST_POLARS_COLUMNS, _LONG_LINE_BYTES = 5_000, 1 << 17
_DELIMITERS = ("\t", ";", ",", "|", " ")
_COMMENT = re.compile(rb"#\D|\n")
_SNIFFED_CHARACTERS = 1_000


class DelimitedTable(Table):
    row_word = ":"

    def __init__(self, head: Chunk, rest: Iterator[Chunk], name: str, options: Options, hints: Hints) -> None:
        self.name, self._is_large = name, len(head.data) >= LARGE_FILE_BYTES and has_thread()
        self._delimiter = options.delimiter or _find_delimiter(head.data, options.decimal)
        self.usual_mark = "" if self._delimiter == ";" else "."
        self._unfinished: Chunk | None = None
        count = SAMPLE_ROWS + sum(1 for _ in takewhile(_COMMENT.match, islice(io.BytesIO(head.data), 10_000)))
        lines = list(islice((line for line in self._parse(head) if not is_blank(line[1])), count))
        if not lines:
            self._require_end()
        start = read_heading(self, lines, hints, self._delimiter)
        self._fields = max(self.width, len(self.sample[-1]) if self.sample else 0)
        self._chunks, self._unfinished = chain([_from_line(head, start)], rest), None

    def cells(self, numbers: Sequence[int], texts: Sequence[int], notation: Notation) -> Iterator[Cells]:
        for chunk in self._chunks:
            if before := self._unfinished:
                chunk = Chunk(before.data + chunk.data, before.first_line, before.lines + chunk.lines)
            self._unfinished = None
            if self._is_large and (cells := self._quick_cells(chunk, numbers, texts, notation)):
                yield cells
            else:
                yield from self.gather(self._rows(chunk, numbers), numbers, texts, notation)
        self._require_end()

    def _rows(self, chunk: Chunk, numbers: Sequence[int]) -> Iterator[Line]:
        empty = [""] if self.width == 1 else None  # A lone "" is an empty cell, and no empty line.
        lines = self._parse(chunk)
        return (
            line
            for line in lines
            if (line[1] == empty if is_blank(line[1]) else is_data(self, line, numbers))
        )

    def _parse(self, chunk: Chunk) -> Iterator[Line]:
        """The chunk's rows. One that ends inside quotes is left for the next chunk."""
        reader, start = _reader(self._lines(chunk), self._delimiter), chunk.first_line
        try:
            for row in reader:
                yield start, row
                start = chunk.first_line + reader.line_num
        except csv.Error as error:
            if "unexpected end of data" not in str(error):
                raise self._bad_quotes(start, error) from error
            self._unfinished = _from_line(chunk, start)
            limits.LINE_BYTES.check(len(self._unfinished.data), self.place(start))
            self._check_width(self._unfinished.data, start)

    def _lines(self, chunk: Chunk) -> Iterator[str]:
        for number, line in enumerate(io.BytesIO(chunk.data), chunk.first_line):
            if len(line) > limits.TABLE_COLUMNS.most:
                self._check_width(line, number)
            yield line[:-1].decode()

    def _check_width(self, row: bytes, line: int) -> None:
        limits.TABLE_COLUMNS.check(row.count(self._delimiter.encode()) + 1, self.place(line))

    def _require_end(self) -> None:
        if self._unfinished:
            raise self._bad_quotes(self._unfinished.first_line, "a quote is never closed")

    def _bad_quotes(self, line: int, cause: object) -> InputError:
        return InputError(f"{self.place(line)}: cannot split this row into cells: {cause}; check its quotes")

    def _quick_cells(
        self, chunk: Chunk, numbers: Sequence[int], texts: Sequence[int], notation: Notation
    ) -> Cells | None:
        """None for a chunk that polars would read differently, or not at all."""
        data, delimiter = chunk.data, self._delimiter
        if (
            not data
            or not numbers
            or self._fields > _MOST_POLARS_COLUMNS
            or _is_irregular(data, delimiter.encode())
        ):
            return None
        from nnspec.tables.sources.frames import parse_chunk

        lines = cache(lambda: data.splitlines(keepends=True))

        def line(index: int) -> Line | None:
            return next(self._rows(Chunk(lines()[index], chunk.first_line + index, 1), numbers), None)

        parsed = parse_chunk(data, chunk.lines, delimiter, self.width, self._fields, numbers, texts, notation)
        return parsed and Cells(*parsed, line)


def _is_irregular(data: bytes, delimiter: bytes) -> bool:
    """Whether the lines have comments, padding, huge length, or quotes that do not simply enclose a cell."""
    if any(data.find(b"\n", at, at + _LONG_LINE_BYTES) < 0 for at in range(0, len(data), _LONG_LINE_BYTES)):
        return True  # polars would make a column for each of its cells before it refused them.
    if data.startswith(codecs.BOM_UTF8):
        return True  # polars would pass over it, but only where a chunk happens to start.
    if b"#" in data and re.search(rb'(?m)^[ "]*#', data):
        return True
    if delimiter == b" " and (data.startswith(b" ") or any(pad in data for pad in (b"\t", b"  ", b"\n "))):
        return True
    if b'"' not in data:
        return False
    edge = re.escape(delimiter) + rb"\n"
    return b'"' in re.sub(rb'"(?<![^%b]")[^"\n]*+(?:""[^"\n]*+)*+"(?=[%b])' % (edge, edge), b"", data)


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

    def merit(delimiter: str) -> tuple[float, bool, bool]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(row for row in _reader(lines, delimiter) if not is_blank(row))
        figures = sum(len(cell.strip()) for row in rows if len(row) > 1 for cell in row if is_number(cell))
        if delimiter == decimal and (not figures or any(map(is_number, lines))):
            return -1, False, False
        if delimiter == " ":  # Spaces are also found in labels and dates.
            return figures / 2, False, False
        splits_text = not figures and bool(rows) and all(len(row) > 1 for row in rows)
        return figures, splits_text, not figures and delimiter == (";" if decimal == "," else ",")

    return max(_DELIMITERS, key=merit)


def _from_line(chunk: Chunk, line: int) -> Chunk:
    skipped = min(line - chunk.first_line, chunk.lines)
    return Chunk(chunk.data.split(b"\n", skipped)[-1], line, chunk.lines - skipped)
