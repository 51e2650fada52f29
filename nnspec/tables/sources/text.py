"""A text file as chunks of whole lines in UTF-8, whatever its encoding and line ends."""

import codecs
import io
from collections.abc import Iterator
from typing import IO, NamedTuple

import chardet
import numpy as np

from nnspec.errors import FileError
from nnspec.limits import Limit

CHUNK_BYTES = 1 << 23
"""The first chunk alone tells the encoding. Longer ones would suit wide tables, but take more memory."""
_CHUNK_LINES = 1 << 15
"""Enough for polars. Short lines come in smaller chunks, which stay in the cache while they are copied."""
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


class Chunk(NamedTuple):
    data: bytes
    """Whole lines, each ending in `\\n`."""
    first_line: int
    lines: int
    done: float


def chunks_of_lines(stream: IO[bytes], start: bytes, name: str, size: int, longest: Limit) -> Iterator[Chunk]:
    """`start` has been read from the stream already. `size` is the file's, or 0 if that is unknown."""
    piece = start + stream.read(CHUNK_BYTES) + stream.readline(CHUNK_BYTES)  # No half of a letter.
    decoder = io.IncrementalNewlineDecoder(_decoder(piece, name), translate=True)
    unfinished: list[bytes] = []
    line, read = 1, 0
    step = min(max(_CHUNK_LINES * len(piece) // (_count_lines(piece) + 1), CHUNK_BYTES // 4, 1), CHUNK_BYTES)
    while piece:
        read, following = read + len(piece), stream.read(step)
        try:
            data = decoder.decode(piece, final=not following).encode()
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise FileError(
                f"{name}:{line}: this is not {error.encoding} like the text before it; save the file as UTF-8"
            ) from error
        if (at := data.find(b"\0")) >= 0:
            line += data.count(b"\n", 0, at)
            raise FileError(f"{name}:{line}: holds a NUL character, so it is damaged or not text; remove it")
        end = data.rfind(b"\n") + 1
        longest.check(sum(map(len, unfinished)) + (data.find(b"\n") if end else len(data)), f"{name}:{line}")
        if end:
            whole = b"".join([*unfinished, memoryview(data)[:end]])
            chunk = Chunk(whole, line, _count_lines(whole), read / size if size >= read else 0.0)
            unfinished, line = [], line + chunk.lines
            yield chunk
        unfinished.append(data[end:])
        piece = following
    if rest := b"".join(unfinished):
        yield Chunk(rest + b"\n", line, 1, 1.0)


def _decoder(head: bytes, name: str) -> codecs.IncrementalDecoder:
    encoding = chardet.detect(head, max_bytes=max(1, len(head)), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise FileError(f"{name}: not text, or text with control characters; save the table as CSV in UTF-8")
    return codecs.getincrementaldecoder("utf-8" if encoding == "ascii" else encoding)()


def _count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))  # Quicker than `bytes.count`.
