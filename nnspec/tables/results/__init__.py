"""Results out: block by block into a file, whose format follows its suffix, or onto a stream."""

import importlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO

from nnspec.arrays import shape_text
from nnspec.errors import FileError, InputError
from nnspec.files import replacing
from nnspec.tables.results.block import Results

__all__ = ["Results", "file_format", "write_file", "write_stream"]

_MODULES = {
    "table": "terminal",
    **dict.fromkeys(("csv", "tsv", "json", "jsonl"), "text"),
    **dict.fromkeys(("npy", "npz", "xlsx"), "binary"),
    "parquet": "parquet",
}
_ANY_LENGTHS = ("table", "json", "jsonl")


def file_format(path: Path, stated: str | None = None) -> str:
    """The format that the suffix names. `stated` serves for other suffixes."""
    suffix = path.suffix.lower().removeprefix(".")
    if suffix in _MODULES and stated not in (None, suffix):
        raise FileError(f"{path}: its suffix contradicts --format {stated}; leave out --format")
    if not (found := suffix if suffix in _MODULES else stated):
        known = ", ".join(f".{name}" for name in _MODULES if name != "table")
        raise FileError(
            f"{path}: cannot tell the format of the results; end the name in {known}, or give --format"
        )
    return found


def write_stream(blocks: Iterable[Results], file: IO[bytes], format: str) -> None:
    module = importlib.import_module(f"{__name__}.{_MODULES[format]}")
    getattr(module, f"write_{format}")(iter(blocks) if format in _ANY_LENGTHS else _alike(blocks), file)


def _alike(blocks: Iterable[Results]) -> Iterator[Results]:
    first, count = next(blocks := iter(blocks)), 0
    for block in chain([first], blocks):
        for (name, shape), before in zip(block.shapes.items(), first.shapes.values(), strict=True):
            if shape != before:
                raise InputError(
                    f"{name} is {shape_text(shape)} in row {count + 1:,}, but {shape_text(before)} before it; "
                    "results of different lengths need --format json, or a .json or .jsonl file"
                )
        count += len(block)
        yield block


def write_file(blocks: Iterable[Results], path: Path, format: str) -> None:
    """If reading, computing or writing a block fails, what was at `path` stays."""
    with replacing(path) as file:
        write_stream(blocks, file, format)
