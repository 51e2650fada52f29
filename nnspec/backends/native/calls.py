"""A list of kernel calls, and the scratch memory and the tables that their arguments point to."""

import ctypes
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from nnspec.backends.native.control import (
    CALLS,
    GIVE_WAY,
    MAY_REPEAT,
    TILE,
    Driver,
    Help,
    Repeat,
    Share,
    give_way,
)
from nnspec.backends.native.kernels import Kernel
from nnspec.backends.native.moving import Borrow
from nnspec.backends.native.target import Target
from nnspec.ir.allocation import Block, allocate
from nnspec.typing import Array, Shape

ALIGNMENT = 64


class Address(NamedTuple):
    base: str | int | None
    """An input's or output's name or a scratch block's number, which are placed later; or `None` for 0."""
    offset: int = 0
    advance: int = 0
    """How far it moves with each turn of a scan."""

    def moved(self, distance: int) -> "Address":
        return Address(self.base, self.offset + distance, self.advance) if distance else self


def address_of(array: Array) -> int:
    try:  # In a quarter of the time that NumPy's way takes.
        return ctypes.addressof(ctypes.c_char.from_buffer(cast(Any, array)))
    except (TypeError, ValueError):  # It is read-only or empty.
        address: int = array.__array_interface__["data"][0]
        return address


def aligned_bytes(size: int) -> Array:
    """Zeroed memory that starts a cache line."""
    spare = np.zeros(size + ALIGNMENT, np.uint8)
    start = -address_of(spare) % ALIGNMENT
    return spare[start : start + size]


def offsets(shape: Shape, strides: Sequence[Shape]) -> Array:
    """For every cell of `shape` in row-major order, its offset under each of the `strides`."""
    table = np.zeros((1, len(strides)), np.int64)
    for length, *steps in zip(shape, *strides, strict=True):
        along = np.arange(length, dtype=np.int64)[:, None] * steps
        table = (table[:, None] + along).reshape(-1, len(strides))
    return table


class Code(NamedTuple):
    """Linked calls. Only the addresses of the scratch memory, the inputs and the outputs are left to add."""

    driver: int
    helper: int | None
    arguments: Array
    scratch_bytes: int
    in_scratch: Array
    """Which arguments are offsets into the scratch memory."""
    in_arrays: dict[str, list[int]]
    """Which are offsets into each input or output."""


class Calls:
    """The 64-bit arguments that the `Driver` runs."""

    def __init__(self, tile: int, may_repeat: bool) -> None:
        """`may_repeat` says whether it is harmless to compute a row twice."""
        self.tile, self.most_parts = tile, 1
        self._block_sizes: list[int] = []
        self._relative: defaultdict[str | int, list[int]] = defaultdict(list)
        """Which arguments are offsets from each base."""
        self._starts: list[int] = []
        """Where each call begins. One that holds others counts as one."""
        self._arguments = [0] * (CALLS + 1)
        self._arguments[TILE], self._arguments[MAY_REPEAT] = tile, int(may_repeat)
        self._count = CALLS
        """Which argument counts the calls that are being added."""
        self._borrowed: dict[Any, int] = {}
        """For each such block, where the arguments for its table are."""
        self._advancing: list[tuple[int, int]] = []
        self._kernels: dict[Kernel, list[int]] = {}
        self._arrays: list[Array] = []

    def scratch(self, size: int) -> Address:
        """A block of bytes that lasts from the first call that is given an address in it to the last."""
        self._block_sizes.append(size)
        return Address(len(self._block_sizes) - 1)

    def hold(self, array: Array) -> int:
        """The address of an array that stays alive as long as these calls."""
        assert array.flags.c_contiguous and array.flags.aligned
        self._arrays.append(array)
        return address_of(array)

    def add(self, kernel: Kernel, own: Sequence[int | Address]) -> None:
        arguments = self._arguments
        self._kernels.setdefault(kernel, []).append(len(arguments))
        self._starts.append(len(arguments))
        arguments[self._count] += 1
        arguments += (0, 2 + len(own))
        for argument in own:
            if isinstance(argument, int):
                arguments.append(argument)
                continue
            if argument.base is not None:
                self._relative[argument.base].append(len(arguments))
            if argument.advance:
                self._advancing.append((len(arguments), argument.advance))
            arguments.append(argument.offset)

    def borrow(self, array: Address, block: Address, row_bytes: int) -> None:
        """Later calls only read the block, and find an input's rows in it."""
        self.add(Borrow(), (array, block, row_bytes, 0, 0))
        self._borrowed[block.base] = len(self._arguments) - 2

    @contextmanager
    def repeat(self, turns: int) -> Iterator[None]:
        """The calls of the block run so many times, and their addresses advance after each."""
        self._advancing = []
        with self._within(Repeat(), (turns, 0, 0, 0), count=3) as own:
            yield
            moves = np.array([(8 * (place - own), by) for place, by in self._advancing], np.int64)
            self._arguments[own + 1 : own + 3] = len(moves), self.hold(moves)

    @contextmanager
    def share(self, parts: int) -> Iterator[None]:
        """The block adds so many calls, which different threads may run at once."""
        self.most_parts = max(self.most_parts, parts)
        with self._within(Share(), (parts, 0, 0, 0), count=2) as own:
            yield
            self._arguments[own + 3] = self.hold(8 * (np.array(self._starts[-parts:], np.int64) - own))

    @contextmanager
    def _within(self, kernel: Kernel, own: Sequence[int], count: int) -> Iterator[int]:
        """A call that holds those of the block, and counts them in one argument. Gives where its arguments begin."""
        self.add(kernel, own)
        start, outer = self._starts[-1], self._count
        self._count = start + 2 + count
        yield start + 2
        self._arguments[start + 1], self._count = len(self._arguments) - start, outer
        del self._starts[bisect(self._starts, start) :]

    def link(self, target: Target) -> Code:
        """Compile what is missing, and fill in the kernels' addresses and the blocks' offsets."""
        addresses = target.addresses([Driver(), *self._kernels, *[Help()] * (self.most_parts > 1)])
        arguments = np.array(self._arguments, np.int64)
        if self.most_parts > 1:
            arguments[GIVE_WAY] = give_way()
        for kernel, places in self._kernels.items():
            arguments[places] = addresses[kernel]
        for base, at in self._borrowed.items():
            readers = np.array(self._relative[base][1:], np.int64)
            arguments[at : at + 2] = len(readers), self.hold(np.column_stack([readers, arguments[readers]]))

        uses = {base: places for base, places in self._relative.items() if isinstance(base, int)}
        blocks = [
            Block(self._block_sizes[base], bisect(self._starts, places[0]), bisect(self._starts, places[-1]))
            for base, places in uses.items()
        ]
        arena = allocate(blocks, ALIGNMENT)
        in_scratch = np.fromiter(chain.from_iterable(uses.values()), np.intp)
        arguments[in_scratch] += np.repeat(np.array(arena.offsets, np.int64), [*map(len, uses.values())])
        in_arrays = {base: places for base, places in self._relative.items() if isinstance(base, str)}
        return Code(addresses[Driver()], addresses.get(Help()), arguments, arena.size, in_scratch, in_arrays)
