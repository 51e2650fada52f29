"""A text file as chunks of whole lines in UTF-8, whatever its encoding and line ends."""

import codecs
from collections.abc import Iterator
from typing import IO, NamedTuple

from nnspec.errors import FileError
from nnspec.limits import Limit

FIRST_CHUNK_BYTES, CHUNK_BYTES = 1 << 17, 1 << 23
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


class Chunk(NamedTuple):
    data: bytes
    """Whole lines, each ending in `\\n`."""
    first_line: int
    lines: int
    done: float


def chunks_of_lines(stream: IO[bytes], start: bytes, name: str, size: int, longest: Limit) -> Iterator[Chunk]:
    """`start` has been read from the stream already. `size` is the file's, or 0 if that is unknown."""
    unfinished: list[bytes | memoryview] = []
    line = 1
    for data, read in _utf8(stream, start, name):
        if end := data.rfind(b"\n") + 1:
            whole = b"".join([*unfinished, memoryview(data)[:end]])
            chunk = Chunk(whole, line, whole.count(b"\n"), read / size if size >= read else 0.0)
            unfinished, line = [], line + chunk.lines
            yield chunk
        unfinished.append(data[end:])
        longest.check(sum(map(len, unfinished)), f"{name}:{line}")
    if rest := b"".join(unfinished):
        yield Chunk(rest + b"\n", line, 1, 1.0)


def _utf8(stream: IO[bytes], start: bytes, name: str) -> Iterator[tuple[bytes, int]]:
    """Pieces of the text with `\\n` as line end, each with the count of bytes read so far."""
    data, read, decoder, after_return = start + stream.read(FIRST_CHUNK_BYTES - len(start)), 0, None, False
    while data:
        read += len(data)
        following = stream.read(CHUNK_BYTES)
        if decoder or not data.isascii() or b"\0" in data:
            decoder = decoder or _decoder(data, name)
            try:
                data = decoder.decode(data, final=not following).encode()
            except UnicodeError as error:
                raise FileError(
                    f"{name}: its text is damaged or in mixed encodings; save it as UTF-8"
                ) from error
            if b"\0" in data:
                raise FileError(f"{name}: not a table in a format that nnspec reads; save it as CSV in UTF-8")
        if after_return:
            data = data.removeprefix(b"\n")
        after_return = data.endswith(b"\r")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield data, read
        data = following


def _decoder(data: bytes, name: str) -> codecs.IncrementalDecoder:
    import chardet

    if not (encoding := chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]):
        raise FileError(f"{name}: not a table in a format that nnspec reads; save it as CSV in UTF-8")
    return codecs.getincrementaldecoder(encoding)()
