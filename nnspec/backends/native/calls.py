"""A list of kernel calls, and the scratch memory and the tables that their arguments point to."""

import ctypes
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from nnspec.backends.native.kernels import Driver, Kernel, Repeat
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
        table = (table[:, None] + np.arange(length, dtype=np.int64)[:, None] * steps).reshape(
            -1, len(strides)
        )
    return table


class Code(NamedTuple):
    """Linked calls. Only the addresses of the scratch memory, the inputs and the outputs are left to add."""

    driver: int
    arguments: Array
    scratch_bytes: int
    in_scratch: Array
    """Which arguments are offsets into the scratch memory."""
    in_arrays: dict[str, list[int]]
    """Which are offsets into each input or output."""


class Calls:
    """The 64-bit arguments that the `Driver` runs."""

    def __init__(self, tile: int) -> None:
        self.tile = tile
        self._block_sizes: list[int] = []
        self._relative: defaultdict[str | int, list[int]] = defaultdict(list)
        """Which arguments are offsets from each base."""
        self._starts: list[int] = []
        """Where each call begins. A repeat and all that it holds count as one."""
        self._arguments: list[int] = []
        self._count = 0
        """Which argument counts the calls that are being added, or 0 if they need a new list."""
        self.stages: list[list[int]] = []
        """Where each list of calls begins. Those of one stage may run at once."""
        self._advancing: list[tuple[int, int]] = []
        self._kernels: dict[Kernel, list[int]] = {}
        self._arrays: list[Array] = []

    @property
    def has_parts(self) -> bool:
        return any(len(stage) > 1 for stage in self.stages)

    def scratch(self, size: int) -> Address:
        """A block of bytes that lasts from the first call that is given an address in it to the last."""
        self._block_sizes.append(size)
        return Address(len(self._block_sizes) - 1)

    def hold(self, array: Array) -> int:
        """The address of an array that stays alive as long as these calls."""
        assert array.flags.c_contiguous and array.flags.aligned
        self._arrays.append(array)
        return address_of(array)

    def _begin_list(self) -> int:
        self._arguments += (0, self.tile, 0)
        self._count = len(self._arguments) - 1
        return self._count - 2

    def add_at_once(self, kernel: Kernel, parts: Sequence[Sequence[int | Address]]) -> None:
        """Calls that different threads may run, in a stage of their own."""
        stage = []
        for own in parts:
            stage.append(self._begin_list())
            self.add(kernel, own)
        self.stages.append(stage)
        self._count = 0

    def add(self, kernel: Kernel, own: Sequence[int | Address]) -> None:
        arguments = self._arguments
        if not self._count:
            self.stages.append([self._begin_list()])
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

    @contextmanager
    def repeat(self, turns: int) -> Iterator[None]:
        """The calls of the block run so many times, and their addresses advance after each."""
        self.add(Repeat(), (turns, 0, 0, 0))
        arguments, start, outer = self._arguments, self._starts[-1], self._count
        self._count, self._advancing = len(arguments) - 1, []
        yield
        moves = np.array([(8 * (place - start - 2), by) for place, by in self._advancing], np.int64)
        arguments[start + 1] = len(arguments) - start
        arguments[start + 3 : start + 5] = len(moves), self.hold(moves)
        self._count = outer
        del self._starts[bisect(self._starts, start) :]

    def link(self, target: Target) -> Code:
        """Compile what is missing, and fill in the kernels' addresses and the blocks' offsets."""
        addresses = target.addresses([Driver(), *self._kernels])
        arguments = np.array(self._arguments, np.int64)
        for kernel, places in self._kernels.items():
            arguments[places] = addresses[kernel]

        uses = {base: places for base, places in self._relative.items() if isinstance(base, int)}
        blocks = [
            Block(self._block_sizes[base], bisect(self._starts, places[0]), bisect(self._starts, places[-1]))
            for base, places in uses.items()
        ]
        arena = allocate(blocks, ALIGNMENT)
        in_scratch = np.fromiter(chain.from_iterable(uses.values()), np.intp)
        arguments[in_scratch] += np.repeat(np.array(arena.offsets, np.int64), [*map(len, uses.values())])
        in_arrays = {base: places for base, places in self._relative.items() if isinstance(base, str)}
        return Code(addresses[Driver()], arguments, arena.size, in_scratch, in_arrays)
