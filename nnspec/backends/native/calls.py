"""A list of kernel calls, and the scratch memory and the tables that their words point to."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnspec.backends.native.kernels import Driver, Kernel
from nnspec.backends.native.target import Target
from nnspec.typing import Array, Shape

ALIGNMENT = 64


class Address(NamedTuple):
    """An address that is known only when the calls run."""

    base: str | None
    """The name of an input or an output, or `None` for the scratch memory."""
    offset: int = 0


Word = int | Address


def moved(address: Word, offset: int) -> Word:
    return (
        Address(address.base, address.offset + offset) if isinstance(address, Address) else address + offset
    )


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def aligned_bytes(size: int) -> Array:
    """Zeroed memory that starts a cache line. A vector of slack lets a strided load run past the last value."""
    spare = np.zeros(size + 2 * ALIGNMENT, np.uint8)
    start = -address_of(spare) % ALIGNMENT
    return spare[start : start + size]


def offsets(shape: Shape, strides: Sequence[Shape]) -> Array:
    """For every cell of `shape` in row-major order, its offset under each of the `strides`."""
    table = np.zeros((1, len(strides)), np.int64)
    for length, steps in zip(shape, zip(*strides, strict=True), strict=True):
        table = (table[:, None] + np.arange(length, dtype=np.int64)[:, None] * steps).reshape(
            -1, len(strides)
        )
    return table


class Scratch:
    """Hands out the offsets of blocks in one piece of memory, and reuses those that are given back."""

    def __init__(self) -> None:
        self.size = 0
        self._free: list[tuple[int, int]] = []
        self._sizes: dict[int, int] = {}

    def take(self, size: int) -> Address:
        fitting = bisect.bisect_left(self._free, (size, 0))
        if fitting < len(self._free):
            return Address(None, self._free.pop(fitting)[1])
        offset = self.size
        self._sizes[offset] = math.ceil(size / ALIGNMENT) * ALIGNMENT
        self.size += self._sizes[offset]
        return Address(None, offset)

    def give_back(self, block: Address) -> None:
        bisect.insort(self._free, (self._sizes[block.offset], block.offset))


class Calls:
    """The words that the `Driver` runs."""

    def __init__(self, tile: int) -> None:
        self.tile = tile
        self.scratch = Scratch()
        self.relative: dict[str | None, list[int]] = {None: []}
        """Which words hold offsets from each base."""
        self._words = [tile, 0]
        self._kernels: dict[Kernel, list[int]] = {}
        self._arrays: list[Array] = []

    def hold(self, array: Array) -> int:
        """The address of an array that stays alive as long as these calls."""
        assert array.flags.c_contiguous and array.flags.aligned and array.dtype != np.int32
        self._arrays.append(array)
        return address_of(array)

    def add(self, kernel: Kernel, arguments: Sequence[Word]) -> None:
        words = self._words
        self._kernels.setdefault(kernel, []).append(len(words))
        words[1] += 1
        words += (0, 2 + len(arguments))
        for word in arguments:
            if isinstance(word, Address):
                self.relative.setdefault(word.base, []).append(len(words))
                words.append(word.offset)
            else:
                words.append(word)

    def link(self, target: Target) -> tuple[int, Array]:
        """Compile what is missing. Gives the driver's address, and the words with the kernels' filled in."""
        addresses = target.addresses([Driver(), *self._kernels])
        words = np.array(self._words, np.int64)
        for kernel, places in self._kernels.items():
            words[places] = addresses[kernel]
        return addresses[Driver()], words
