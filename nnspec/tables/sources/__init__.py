"""From what a user gives as `--input` or `--target` to the tables in it. Each format loads on first use."""

import csv
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from nnspec import limits, signatures
from nnspec.errors import FileError, InputError, LimitError, quoted
from nnspec.files import format_suffix, reading, unpacking
from nnspec.rows.names import folded
from nnspec.tables.ahead import ahead
from nnspec.tables.heading import Hints
from nnspec.tables.request import Options, Wanted, together
from nnspec.tables.sources.inline import are_words, is_numbers, open_inline, open_words
from nnspec.tables.table import Opened, Table
from nnspec.typing import Array

__all__ = ["is_file", "is_numbers", "is_pipe", "is_source", "open_tables", "split_words"]

_NPY, _PARQUET, _ZIP = b"\x93NUMPY", b"PAR1\x15", b"PK\x03\x04"
_PICTURES = (b"\x89PNG", b"\xff\xd8\xff")
_BINARY_SUFFIXES = {".npy": _NPY, ".parquet": _PARQUET, ".npz": _ZIP, ".xlsx": _ZIP}
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "this is an old or encrypted Excel file; save it as .xlsx or .csv without a password",
    b"%PDF": "this is a PDF file; save the table as .csv",
}
_JSON_START = re.compile(rb'(```\w*\s)?\s*(\{\s*["}]|\[\s*[-\d\[\]{"])')
_DATA_SUFFIX = re.compile(r"\.(txt|[ct]sv|jsonl?|np[yz])$")
_SLASH_OR_SUFFIX = re.compile(r"[/\\]|\.[A-Za-z]\w+(:|$)")


def split_words(text: str) -> tuple[str, ...]:
    """A list of columns as typed: commas part them, unless in quotes."""
    try:
        return tuple(word for row in csv.reader([text], skipinitialspace=True) for word in row)
    except csv.Error as error:
        raise InputError(f"{quoted(text)} is not a list of columns: {error}") from error


def is_source(source: object, ends: Sequence[Wanted]) -> bool:
    """Whether this is meant as a file or as inline rows, and so not as the name of a column."""
    text, names = str(source), {folded(name) for end in ends for name in end.names or ()}
    is_classes = any(folded(word) in names for word in re.split(r"[,;]", text)) or any(e.tokens for e in ends)
    return is_classes or _file_and_part(text) is not None or not re.fullmatch(r"[^\W\d][^;]*", text)


def is_file(text: str) -> bool:
    """Whether this names a file that exists, with or without a part after a colon."""
    return (found := _file_and_part(text)) is not None and os.path.exists(found[0])  # noqa: PTH110


def is_pipe(source: object) -> bool:
    """Whether reading this may have to wait for another program."""
    found = _file_and_part(str(source)) if isinstance(source, str | os.PathLike) else None
    return not os.path.isfile(found[0]) if found else isinstance(source, str) and source == "-"  # noqa: PTH113


def _file_and_part(text: str) -> tuple[Path, str] | None:
    file, _, part = text.rpartition(":")
    if os.path.exists(text):  # noqa: PTH110 - never raises, unlike `Path.exists`.
        return Path(text), ""
    if os.path.isfile(file) or _looks_like_a_path(file):  # noqa: PTH113
        return Path(file), part
    return (Path(text), "") if _looks_like_a_path(text) else None


def _looks_like_a_path(text: str) -> bool:
    return bool(_SLASH_OR_SUFFIX.search(text)) and not re.search(r"[,;]", text)


def open_tables(
    source: str | os.PathLike[str] | Array,
    ends: Sequence[Wanted],
    options: Options,
    hints: Hints,
    files: ExitStack,
) -> Opened:
    """Open a file, standard input or inline rows. `files` closes what stays open."""
    if isinstance(source, np.ndarray):
        from nnspec.tables.sources.arrays import array_table

        return Opened("the record", {"": array_table("the record", source, together(ends))})
    if source == "-":
        if sys.stdin is None:
            raise FileError("standard input is closed")
        return _Opener("standard input", "", ends, options, hints, files).open(sys.stdin.buffer, None)
    if not isinstance(source, str):
        found: tuple[Path, str] | None = Path(source), ""
    else:
        is_words = together(ends).tokens and not (is_file(source) or _DATA_SUFFIX.search(source))
        found = None if is_numbers(source) or is_words else _file_and_part(source)
    if found is None:
        return open_inline(str(source), ends, options)
    path, part = found
    with reading(path, "table"):
        stream = files.enter_context(path.open("rb"))
    return _Opener(str(path), part, ends, options, hints, files).open(
        stream, path if path.is_file() else None
    )


class _Opener(NamedTuple):
    name: str
    part: str
    """What follows a colon: columns, a sheet, an array, or how to read a picture."""
    ends: Sequence[Wanted]
    options: Options
    hints: Hints
    files: ExitStack

    def open(self, stream: IO[bytes], path: Path | None) -> Opened:
        """`path` is the stream's file, if that is a regular one."""
        name, suffix, start = self.name, format_suffix(Path(self.name)), stream.read(signatures.LENGTH)
        if start.startswith(signatures.GZIP):
            path = self._unpacked(path or self._copied(stream, start))
            stream = self.files.enter_context(path.open("rb"))
            start = stream.read(signatures.LENGTH)
        self._refuse_other_kinds(start, suffix)
        wanted = together(self.ends)
        if not start.startswith((_NPY, _PARQUET, _ZIP, *_PICTURES)) and suffix != ".pb":
            return self._text(stream, start, suffix, path.stat().st_size if path else 0)
        path = path or self._copied(stream, start)
        if start.startswith(_ZIP):
            return self._archive(path)
        if start.startswith(_PICTURES):
            from nnspec.tables.sources.pictures import picture_table

            return Opened(name, {"": picture_table(path, name, split_words(self.part), wanted)})
        if start.startswith(_PARQUET):
            from nnspec.tables.sources.parquet import ParquetTable

            return self._one(ParquetTable(path, name))
        from nnspec.tables.sources.arrays import npy_table, tensor_table

        return self._one((npy_table if start.startswith(_NPY) else tensor_table)(path, name, wanted))

    def _one(self, table: Table) -> Opened:
        return Opened(self.name, {"": table}, split_words(self.part))

    def _refuse_other_kinds(self, start: bytes, suffix: str) -> None:
        causes = (cause for magic, cause in _UNSUPPORTED.items() if start.startswith(magic))
        if start and (cause := next(causes, signatures.stand_in(start))):
            raise FileError(f"{self.name}: {cause}")
        if not start.startswith(_BINARY_SUFFIXES.get(suffix, b"")):
            cause = signatures.mismatch(start, suffix) or "give it the suffix of what it holds"
            raise FileError(f"{self.name}: not a {suffix} file: {cause}")

    def _text(self, stream: IO[bytes], start: bytes, suffix: str, size: int) -> Opened:
        from nnspec.tables.sources.text import chunks_of_lines

        name, longest = self.name, limits.TEXT_BYTES if suffix == ".json" else limits.LINE_BYTES
        if suffix == ".json":
            limits.TEXT_BYTES.check(size, name)
        chunks = chunks_of_lines(stream, start, name, size, longest)
        try:
            first = next((chunk for chunk in chunks if not chunk.data.isspace()), None)
        except FileError as error:
            if cause := signatures.mismatch(start, "table"):  # Not before: text may begin like any format.
                raise FileError(f"{name}: not a table: {cause}") from error
            raise
        if first is None:
            raise InputError(f"{name}: holds no rows")
        if 0 < first.done < 1:
            chunks = self.files.enter_context(closing(ahead(chunks)))
        if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(first.data):
            from nnspec.tables.sources.json_rows import open_json

            return open_json(first, chunks, name, self.ends)._replace(columns=split_words(self.part))
        wanted = together(self.ends)
        is_table = suffix in (".csv", ".tsv") or self.part or self.options.columns or self.options.keep
        # A table of numbers may begin with a header, so its last line tells more than its first.
        if (
            wanted.tokens
            and not is_table
            and are_words(first.data.rstrip().rpartition(b"\n")[2].decode(), wanted)
        ):
            lines = (
                line
                for chunk in chain([first], chunks)
                for line in enumerate(chunk.data.decode().split("\n"), chunk.first_line)
            )
            return open_words(lines, name, wanted)
        from nnspec.tables.sources.delimited import DelimitedTable

        return self._one(DelimitedTable(chain([first], chunks), name, size, self.options, self.hints))

    def _archive(self, path: Path) -> Opened:
        import zipfile

        with reading(path, "zip"), zipfile.ZipFile(path) as archive:
            members = archive.infolist()
        if all(member.filename.endswith(".npy") for member in members):
            from nnspec.tables.sources.arrays import open_npz

            return open_npz(path, self.name, self.part, self.ends)
        if not any(member.filename == "[Content_Types].xml" for member in members):
            raise FileError(
                f"{self.name}: a zip file, but neither .xlsx nor .npz; unpack it, or save the table as .csv"
            )
        limits.TEXT_BYTES.check(sum(member.file_size for member in members), self.name)
        from nnspec.tables.sources.sheets import sheet_tables

        return Opened(self.name, sheet_tables(path, self.name, self.part, self.hints, self.files))

    def _copied(self, stream: IO[bytes], start: bytes) -> Path:
        """Binary formats are not read from front to back, as a pipe must be."""
        import tempfile

        # Windows cannot remove a file that is still mapped, which must not fail the command.
        path = Path(self.files.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), "copy")
        with path.open("wb") as copy:
            while start:
                copy.write(start)
                limits.ARRAY_BYTES.check(copy.tell(), self.name)
                start = stream.read(1 << 20)
        return self.files.enter_context(self._standing_in(path))

    def _unpacked(self, path: Path) -> Path:
        # On a stack of its own, or it would take every later error for a sign of a damaged file.
        self.files.callback((stack := ExitStack()).close)
        plain = stack.enter_context(unpacking(path, "table", limits.ARRAY_BYTES))
        return self.files.enter_context(self._standing_in(plain))

    @contextmanager
    def _standing_in(self, copy: Path) -> Iterator[Path]:
        """Let errors name the user's file, and not a temporary copy of it."""
        try:
            yield copy
        except (FileError, LimitError) as error:
            raise type(error)(str(error).replace(str(copy), self.name)) from error
