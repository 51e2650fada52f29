"""A few bytes of a file can ask for any amount of work, so a reader counts what it is about to make."""

import math
from collections.abc import Sequence

from nnspec import limits

_CELLS_AN_INDEX = 10
"""A spec holds indices as a list, which costs that much more than an array."""
_SHORT_TEXT = 2_000_000


class Budget:
    def __init__(self, stored: int = 0) -> None:
        self._cells = -4 * stored

    def constants(self, shape: Sequence[int]) -> None:
        self._cells += math.prod(max(n, 1) for n in shape)
        limits.COMPUTED.check(self._cells, "the network up to here")

    def indices(self, count: int) -> None:
        self.constants([count, _CELLS_AN_INDEX])


def check_packed_text(characters: int, file_bytes: int, subject: object) -> None:
    """Text takes far longer to read than arrays, so less of it may come tightly packed."""
    if characters > _SHORT_TEXT:
        limits.PACKING.check(characters // file_bytes, subject)
