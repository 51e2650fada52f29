"""From what a user gives as `--input` or `--target` to the tables in it. Each format loads on first use."""

import csv
import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, TypeVar

import numpy as np

from nnspec import limits
from nnspec.errors import FileError, InputError, quoted
from nnspec.files import reading
from nnspec.rows.names import folded
from nnspec.tables.ahead import ahead
from nnspec.tables.heading import Hints
from nnspec.tables.request import Options, Wanted
from nnspec.tables.sources.inline import inline_table, is_numbers
from nnspec.tables.table import Table
from nnspec.typing import Array

__all__ = ["Opened", "is_numbers", "is_source", "only_fit", "open_tables", "split_words"]

T = TypeVar("T")

_NPY, _PARQUET, _ZIP = b"\x93NUMPY", b"PAR1\x15", b"PK\x03\x04"
_BINARY_SUFFIXES = {".npy": _NPY, ".parquet": _PARQUET, ".npz": _ZIP, ".xlsx": _ZIP}
_UNSUPPORTED = {
    b"\x1f\x8b": "this is a gzip file; unpack it, or pipe it to --input -",
    b"\xd0\xcf\x11\xe0": "this is an old or encrypted Excel file; save it as .xlsx or .csv without a password",
    b"%PDF": "this is a PDF file; save the table as .csv",
}
_JSON_START = re.compile(rb'(```\w*\s)?\s*(\{\s*["}]|\[\s*[-\d\[\]{"])')
_SLASH_OR_SUFFIX = re.compile(r"[/\\]|\.[A-Za-z]\w+(:|$)")


@dataclass(frozen=True)
class Opened:
    file: str
    tables: dict[str, Table]
    """By the name of their sheet or array."""
    columns: tuple[str, ...] = ()
    """Those that the user put after a colon."""


def split_words(text: str) -> tuple[str, ...]:
    """A list of columns as typed: commas part them, unless in quotes."""
    try:
        return tuple(word for row in csv.reader([text], skipinitialspace=True) for word in row)
    except csv.Error as error:
        raise InputError(f"{quoted(text)} is not a list of columns: {error}") from error


def is_source(source: object, wanted: Wanted) -> bool:
    """Whether this is meant as a file or as inline rows, and so not as the name of a column."""
    text, names = str(source), set(map(folded, wanted.names or ()))
    is_classes = any(folded(word) in names for word in re.split(r"[,;]", text))
    return is_classes or _file_and_part(text) is not None or not re.fullmatch(r"[^\W\d][^;]*", text)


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
    source: str | os.PathLike[str] | Array, wanted: Wanted, options: Options, hints: Hints, files: ExitStack
) -> Opened:
    """Open a file, standard input or inline rows. `files` closes what stays open."""
    if isinstance(source, np.ndarray):
        from nnspec.tables.sources.arrays import ArrayTable

        return Opened(
            "the record", {"": ArrayTable("the record", source.shape, source.dtype, source.view, wanted)}
        )
    if source == "-":
        if sys.stdin is None:
            raise FileError("standard input is closed")
        return _open_stream(sys.stdin.buffer, None, "", wanted, options, hints, files)
    if not isinstance(source, str):
        found: tuple[Path, str] | None = Path(source), ""
    else:
        found = None if is_numbers(source) else _file_and_part(source)
    if found is None:
        return Opened(f"--{wanted.role}", {"": inline_table(str(source), wanted, options)})
    path, part = found
    with reading(path, "table"):
        stream = files.enter_context(path.open("rb"))
    return _open_stream(stream, path, part, wanted, options, hints, files)


def _open_stream(
    stream: IO[bytes],
    path: Path | None,
    part: str,
    wanted: Wanted,
    options: Options,
    hints: Hints,
    files: ExitStack,
) -> Opened:
    name, suffix = str(path or "standard input"), path.suffix.lower() if path else ""
    start = stream.read(8)
    for magic, cause in _UNSUPPORTED.items():
        if start.startswith(magic):
            raise FileError(f"{name}: {cause}")
    if not start.startswith(_BINARY_SUFFIXES.get(suffix, b"")):
        raise FileError(f"{name}: not a {suffix} file; give it the suffix of what it holds")
    if not start.startswith((_NPY, _PARQUET, _ZIP)):
        size = path.stat().st_size if path else 0
        table = _open_text(stream, start, name, suffix, size, wanted, options, hints, files)
        return Opened(name, {"": table}, _picks(part))
    if not (path and path.is_file()):
        path = _copy_to_file(stream, start, name, files)
    if start.startswith(_ZIP):
        return _open_archive(path, name, part, wanted, hints, files)
    if start.startswith(_NPY):
        from nnspec.tables.sources.arrays import npy_table

        return Opened(name, {"": npy_table(path, name, wanted)}, _picks(part))
    from nnspec.tables.sources.parquet import ParquetTable

    return Opened(name, {"": ParquetTable(path, name)}, _picks(part))


def _picks(part: str) -> tuple[str, ...]:
    return split_words(part) if part else ()


def _open_text(
    stream: IO[bytes],
    start: bytes,
    name: str,
    suffix: str,
    size: int,
    wanted: Wanted,
    options: Options,
    hints: Hints,
    files: ExitStack,
) -> Table:
    from nnspec.tables.sources.text import chunks_of_lines

    if suffix == ".json":
        limits.TEXT_BYTES.check(size, name)
    chunks = chunks_of_lines(
        stream, start, name, size, limits.TEXT_BYTES if suffix == ".json" else limits.LINE_BYTES
    )
    first = next((chunk for chunk in chunks if not chunk.data.isspace()), None)
    if first is None:
        raise InputError(f"{name}: holds no rows")
    if 0 < first.done < 1:
        chunks = files.enter_context(closing(ahead(chunks)))
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(first.data):
        from nnspec.tables.sources.json_rows import json_table

        return json_table(first, chunks, name, wanted)
    from nnspec.tables.sources.delimited import DelimitedTable

    return DelimitedTable(chain([first], chunks), name, size, options, hints)


def _copy_to_file(stream: IO[bytes], start: bytes, name: str, files: ExitStack) -> Path:
    """Binary formats are not read from front to back, as a pipe must be."""
    import tempfile

    # Windows cannot remove a file that is still mapped, which must not fail the command.
    folder = files.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    path = Path(folder, Path(name).name)
    with path.open("wb") as copy:
        while start:
            copy.write(start)
            limits.ARRAY_BYTES.check(copy.tell(), name)
            start = stream.read(1 << 20)
    return path


def _open_archive(path: Path, name: str, part: str, wanted: Wanted, hints: Hints, files: ExitStack) -> Opened:
    import zipfile

    with reading(path, "zip"), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if all(member.filename.endswith(".npy") for member in members):
        from nnspec.tables.sources.arrays import npz_tables

        return Opened(name, npz_tables(path, name, part, wanted))
    if not any(member.filename == "[Content_Types].xml" for member in members):
        raise FileError(
            f"{name}: a zip file, but neither .xlsx nor .npz; unpack it, or save the table as .csv"
        )
    limits.TEXT_BYTES.check(sum(member.file_size for member in members), name)
    from nnspec.tables.sources.sheets import sheet_tables

    return Opened(name, sheet_tables(path, name, part, hints, files))


def only_fit(opened: Opened, choose: Callable[[Table], T]) -> T:
    """What `choose` makes of the one table that has the columns it needs."""
    fits, errors = {}, []
    for part, table in opened.tables.items():
        try:
            fits[part] = choose(table)
        except InputError as error:
            errors.append(error)
    if not fits:
        raise errors[0]
    if len(fits) > 1:
        raise InputError(
            f"{opened.file}: {', '.join(map(quoted, list(fits)[:20]))} would all fit; "
            f"choose one after a colon, such as {opened.file}:{next(iter(fits))}"
        )
    return next(iter(fits.values()))
