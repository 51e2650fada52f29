"""A list of kernel calls, and the scratch memory and the tables that their arguments point to."""

import bisect
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from nnspec.backends.native.kernels import Driver, Kernel, Repeat
from nnspec.backends.native.target import Target
from nnspec.typing import Array, Shape

ALIGNMENT = 64


SCRATCH = ""
"""The base of addresses in the scratch memory. No input or output has this name."""


class Address(NamedTuple):
    base: str | None
    """The name of an input or an output, or `SCRATCH`, which are placed when the calls run; or `None` for 0."""
    offset: int = 0
    advance: int = 0
    """How far it moves with each turn of a scan."""

    def moved(self, distance: int) -> "Address":
        return Address(self.base, self.offset + distance, self.advance) if distance else self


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
    for length, *steps in zip(shape, *strides, strict=True):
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
            return Address(SCRATCH, self._free.pop(fitting)[1])
        offset = self.size
        self._sizes[offset] = math.ceil(size / ALIGNMENT) * ALIGNMENT
        self.size += self._sizes[offset]
        return Address(SCRATCH, offset)

    def give_back(self, block: Address) -> None:
        bisect.insort(self._free, (self._sizes[block.offset], block.offset))


class Calls:
    """The 64-bit arguments that the `Driver` runs."""

    def __init__(self, tile: int) -> None:
        self.tile = tile
        self.scratch = Scratch()
        self.relative: dict[str, list[int]] = {SCRATCH: []}
        """Which arguments are offsets from each base."""
        self._arguments = [0, tile, 0]
        self._count = 2
        """Which argument counts the calls that are being added."""
        self._advancing: list[tuple[int, int]] = []
        self._kernels: dict[Kernel, list[int]] = {}
        self._arrays: list[Array] = []

    def hold(self, array: Array) -> int:
        """The address of an array that stays alive as long as these calls."""
        assert array.flags.c_contiguous and array.flags.aligned and array.dtype != np.int32
        self._arrays.append(array)
        return address_of(array)

    def add(self, kernel: Kernel, own: Sequence[int | Address]) -> None:
        arguments = self._arguments
        self._kernels.setdefault(kernel, []).append(len(arguments))
        arguments[self._count] += 1
        arguments += (0, 2 + len(own))
        for argument in own:
            if isinstance(argument, int):
                arguments.append(argument)
                continue
            if argument.base is not None:
                self.relative.setdefault(argument.base, []).append(len(arguments))
            if argument.advance:
                self._advancing.append((len(arguments), argument.advance))
            arguments.append(argument.offset)

    @contextmanager
    def repeat(self, turns: int) -> Iterator[None]:
        """The calls of the block run so many times, and their addresses advance after each."""
        arguments, start, outer = self._arguments, len(self._arguments), self._count
        self.add(Repeat(), (turns, 0, 0, 0))
        self._count, self._advancing = len(arguments) - 1, []
        yield
        moves = np.array([(8 * (place - start - 2), by) for place, by in self._advancing], np.int64)
        arguments[start + 1] = len(arguments) - start
        arguments[start + 3 : start + 5] = len(moves), self.hold(moves)
        self._count = outer

    def link(self, target: Target) -> tuple[int, Array]:
        """Compile what is missing. Gives the driver's address, and the arguments with the kernels' filled in."""
        addresses = target.addresses([Driver(), *self._kernels])
        arguments = np.array(self._arguments, np.int64)
        for kernel, places in self._kernels.items():
            arguments[places] = addresses[kernel]
        return addresses[Driver()], arguments
