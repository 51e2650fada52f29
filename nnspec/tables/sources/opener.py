"""A file's first bytes tell its format. Its suffix can only contradict them."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from nnspec import limits, signatures
from nnspec.errors import FileError, InputError, LimitError, optional_module
from nnspec.files import format_suffix, reading, unpacking
from nnspec.tables.request import Hints, Options, Wanted, together
from nnspec.tables.sources import split_words
from nnspec.tables.sources.arrays import npy_table, open_npz, tensor_table
from nnspec.tables.sources.delimited import DelimitedTable
from nnspec.tables.sources.inline import are_words, open_words
from nnspec.tables.sources.json_rows import open_json
from nnspec.tables.sources.pictures import picture_table
from nnspec.tables.sources.text import as_text, chunks_of_lines
from nnspec.tables.table import Opened

HEAD_BYTES = 1 << 23
"""They alone tell the encoding of text."""
_NPY, _PARQUET, _ZIP = b"\x93NUMPY", b"PAR1\x15", b"PK\x03\x04"
_PICTURES = (b"\x89PNG", b"\xff\xd8\xff")
_BINARY_SUFFIXES = {".npy": _NPY, ".parquet": _PARQUET, ".npz": _ZIP, ".xlsx": _ZIP}
_JSON_START = re.compile(rb'\s*(\{\s*["}]|\[\s*[-\d\[\]{"])')


class Opener(NamedTuple):
    name: str
    part: str
    """What follows a colon: columns, a sheet, an array, or how to read a picture."""
    ends: Sequence[Wanted]
    options: Options
    hints: Hints
    files: ExitStack

    def open(self, source: Any, path: Path | None) -> Opened:
        """`source` is a binary stream, and `path` its file if that is a regular one."""
        stream, name, suffix = self._buffered(source), self.name, format_suffix(Path(self.name))
        if (head := stream.peek()).startswith(signatures.GZIP):
            path = self._unpacked(path or self._copied(stream))
            head = (stream := self._buffered(self.files.enter_context(path.open("rb")))).peek()
        start = head[: signatures.LENGTH]
        if cause := signatures.stand_in(start):
            raise FileError(f"{name}: {cause}")
        if not start.startswith(_BINARY_SUFFIXES.get(suffix, b"")):
            cause = signatures.mismatch(start, suffix) or "give it the suffix of what it holds"
            raise FileError(f"{name}: not a {suffix} file: {cause}")
        if not start.startswith((_NPY, _PARQUET, _ZIP, *_PICTURES)) and suffix != ".pb":
            size = path.stat().st_size if path else 0
            opened = self._text(stream, start, suffix, size)
            return opened._replace(share_read=lambda: size and min(stream.tell() / size, 1))
        path, wanted, words = path or self._copied(stream), together(self.ends), split_words(self.part)
        if start.startswith(_ZIP):
            return self._archive(path)
        if start.startswith(_PICTURES):
            return Opened([picture_table(path, name, words, wanted)])
        if start.startswith(_PARQUET):
            from nnspec.tables.sources.parquet import ParquetTable

            return Opened([ParquetTable(path, name)], columns=words)
        return Opened(
            [(npy_table if start.startswith(_NPY) else tensor_table)(path, name, wanted)], columns=words
        )

    def _text(self, stream: io.BufferedReader, start: bytes, suffix: str, size: int) -> Opened:
        name, wanted, words = self.name, together(self.ends), split_words(self.part)
        if suffix == ".json":
            limits.TEXT_BYTES.check(size, name)
        try:
            self.files.callback((text := as_text(stream, name)).detach)
            rest = chunks_of_lines(text, name, limits.TEXT_BYTES if suffix == ".json" else limits.LINE_BYTES)
            first = next((chunk for chunk in rest if not chunk.data.isspace()), None)
        except FileError as error:
            if cause := signatures.mismatch(start, "table"):  # Not before: text may begin like any format.
                raise FileError(f"{name}: not a table: {cause}") from error
            raise
        if first is None:
            raise InputError(f"{name}: holds no rows")
        if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(first.data):
            return open_json(first, rest, name, self.ends)._replace(columns=words)
        may_be_words = wanted.tokens and not (
            suffix in (".csv", ".tsv") or words or self.options.columns or self.options.keep
        )
        # A table of numbers may begin with a header, so its last line tells more than its first.
        if may_be_words and are_words(first.data.rstrip().rpartition(b"\n")[2].decode(), wanted):
            return open_words(
                (line for chunk in chain([first], rest) for line in chunk.numbered()), name, wanted
            )
        return Opened([DelimitedTable(first, rest, name, self.options, self.hints)], columns=words)

    def _archive(self, path: Path) -> Opened:
        with reading(path, "zip"), zipfile.ZipFile(path) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
        if all(member.endswith(".npy") for member in sizes):
            return open_npz(path, self.name, self.part, self.ends)
        if "[Content_Types].xml" not in sizes:
            raise FileError(
                f"{self.name}: a zip file, but neither .xlsx nor .npz; unpack it, or save it as .csv"
            )
        limits.TEXT_BYTES.check(sum(sizes.values()), self.name)
        optional_module("openpyxl", "excel")
        from nnspec.tables.sources.sheets import sheet_tables

        return Opened(sheet_tables(path, self.name, self.part, self.hints, self.files))

    def _buffered(self, source: Any) -> io.BufferedReader:
        """So that `peek` gives the whole head, even of a pipe."""
        self.files.callback((stream := io.BufferedReader(source, HEAD_BYTES)).detach)
        return stream

    def _copied(self, stream: io.BufferedReader) -> Path:
        """Binary formats are not read from front to back, as a pipe must be."""
        import tempfile

        # Windows cannot remove a file that is still mapped, which must not fail the command.
        path = Path(self.files.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), "copy")
        with path.open("wb") as copy:
            while copy.write(stream.read(HEAD_BYTES)):
                limits.ARRAY_BYTES.check(copy.tell(), self.name)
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
