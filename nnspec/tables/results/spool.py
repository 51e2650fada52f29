"""Formats that give all rows of one name before the next cannot be written as the blocks come."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

_MOST_IN_MEMORY = 1 << 24


class Spool(ExitStack):
    """Pieces of bytes by name, held in a temporary file once they are many."""

    def __init__(self) -> None:
        from tempfile import SpooledTemporaryFile  # Slow to import, and CSV does without.

        super().__init__()
        self._file = self.enter_context(SpooledTemporaryFile(_MOST_IN_MEMORY))  # noqa: SIM115
        self._places: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)

    def add(self, name: str, piece: bytes) -> None:
        self._places[name].append((self._file.tell(), len(piece)))
        self._file.write(piece)

    @property
    def names(self) -> list[str]:
        return list(self._places)

    def pieces(self, name: str) -> Iterator[bytes]:
        for start, size in self._places[name]:
            self._file.seek(start)
            yield self._file.read(size)
