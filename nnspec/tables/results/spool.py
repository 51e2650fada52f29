"""Formats that give all rows of one name before the next cannot be written as the blocks come."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

_MOST_IN_MEMORY = 1 << 24


class Spool(ExitStack):
    """Pieces of bytes by name, held in a temporary file once they are many."""

    def __init__(self) -> None:
        super().__init__()
        self._pieces: defaultdict[str, list[bytes | tuple[int, int]]] = defaultdict(list)
        self._size = 0
        self._file: IO[bytes] | None = None

    def add(self, name: str, piece: bytes) -> None:
        self._size += len(piece)
        if self._size <= _MOST_IN_MEMORY:
            self._pieces[name].append(piece)
            return
        if self._file is None:
            import tempfile

            self._file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._pieces[name].append((self._file.tell(), len(piece)))
        self._file.write(piece)

    @property
    def names(self) -> list[str]:
        return list(self._pieces)

    def pieces(self, name: str) -> Iterator[bytes]:
        for piece in self._pieces[name]:
            if isinstance(piece, bytes):
                yield piece
            elif self._file:
                self._file.seek(piece[0])
                yield self._file.read(piece[1])
