"""A text file as chunks of whole lines in UTF-8, whatever its encoding and line ends."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import chardet
import numpy as np

from nnspec.errors import FileError
from nnspec.limits import Limit

CHUNK_CHARACTERS = 1 << 22
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


class Chunk(NamedTuple):
    data: bytes
    """Whole lines, each ending in `\\n`."""
    first_line: int
    lines: int

    def numbered(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.data.decode().split("\n")[:-1], self.first_line)


def as_text(stream: io.BufferedReader, name: str) -> io.TextIOWrapper:
    """ASCII may go on as UTF-8, of which it is a part."""
    head = stream.peek()
    encoding = chardet.detect(head, max_bytes=len(head), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise FileError(f"{name}: not text, or text with control characters; save the table as CSV in UTF-8")
    return io.TextIOWrapper(stream, encoding.replace("ascii", "utf-8"))


def chunks_of_lines(text: io.TextIOWrapper, name: str, longest: Limit) -> Iterator[Chunk]:
    line, goes_on = 1, True
    while goes_on:
        try:
            pieces = [text.read(CHUNK_CHARACTERS)]
            if goes_on := len(pieces[0]) == CHUNK_CHARACTERS:  # A terminal tells of its end only once.
                # However long the lines are, a header comes with a row or two.
                for _ in range(3 if line == 1 else 1):
                    pieces.append(text.readline(longest.most + 1))
                    longest.check(len(pieces[-1]), name)
        except UnicodeDecodeError as error:
            near = error.object[max(0, error.start - 10) : error.end + 10]
            raise FileError(
                f"{name}: {near!r} is not {error.encoding} like the text before it; save the file as UTF-8"
            ) from error
        if not (data := "".join(pieces).encode()):
            return
        if (at := data.find(b"\0")) >= 0:
            line += data.count(b"\n", 0, at)
            raise FileError(f"{name}:{line}: holds a NUL character, so it is damaged or not text; remove it")
        data = data if data.endswith(b"\n") else data + b"\n"
        count = int(
            np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        )  # Quicker than `bytes.count`.
        yield Chunk(data, line, count)
        line += count
