"""From what a user gives as `--input` or `--target` to the tables in it. Each format loads on first use."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from nnspec.errors import FileError, InputError, quoted
from nnspec.files import reading
from nnspec.rows.names import folded
from nnspec.tables.request import Hints, Options, Wanted, together
from nnspec.tables.sources.inline import is_numbers, open_inline
from nnspec.tables.table import Opened
from nnspec.typing import Array

__all__ = ["is_file", "is_numbers", "is_pipe", "is_source", "open_tables", "split_words"]

_DATA_SUFFIX = re.compile(r"\.(txt|[ct]sv|jsonl?|np[yz])$")
_SLASH_OR_SUFFIX = re.compile(r"[/\\]|\.[A-Za-z]\w+(:|$)")


def split_words(text: str) -> tuple[str, ...]:
    """A list of columns as typed: commas part them, unless in quotes."""
    if not text:
        return ()
    import csv

    try:
        return tuple(word for row in csv.reader([text], skipinitialspace=True) for word in row)
    except csv.Error as error:
        raise InputError(f"{quoted(text)} is not a list of columns: {error}") from error


def is_source(text: str, ends: Sequence[Wanted]) -> bool:
    """Whether this is meant as a file or as inline rows, and so not as the name of a column."""
    names = {folded(name) for end in ends for name in end.names or ()}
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

        return Opened([array_table("the record", source, together(ends))])
    found = (Path(source), "") if isinstance(source, os.PathLike) else _file_and_part(source)
    if isinstance(source, str) and source != "-":
        is_words = together(ends).tokens and not (is_file(source) or _DATA_SUFFIX.search(source))
        if found is None or is_words or is_numbers(source):
            return open_inline(source, ends, options)
    from nnspec.tables.sources.opener import Opener

    if source == "-" or found is None:
        if sys.stdin is None:
            raise FileError("standard input is closed")
        return Opener("standard input", "", ends, options, hints, files).open(sys.stdin.buffer, None)
    path, part = found
    with reading(path, "table"):
        stream = files.enter_context(path.open("rb"))
    return Opener(str(path), part, ends, options, hints, files).open(stream, path if path.is_file() else None)
