"""Planning `Sums` calls: which axis of a `Dot` goes in the lanes, and how large a block of sums is."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nnspec.backends.native.calls import Address, Calls, offsets
from nnspec.backends.native.code import Vector
from nnspec.backends.native.kernels import Sums, Varies
from nnspec.backends.native.packing import Packing, copies_of, packed
from nnspec.backends.native.target import Target
from nnspec.ir.memory import merge_axes
from nnspec.numerics.formula import Formula
from nnspec.typing import Array, DType, Shape

_LATENCY = 6
"""About how many independent sums keep a processor's adders busy."""
_WORTH_A_PART = 2_500_000
"""The multiply-adds that repay waking a thread for them."""
_POINTERS = 10
"""How many lines and columns together have their addresses in registers."""
_LARGE_BYTES = 1 << 20


class Axis(NamedTuple):
    """A length, and each view's stride along it in bytes."""

    length: int
    left: int
    right: int
    out: int = 0
    bias: int = 0


class Geometry(NamedTuple):
    """All about a `Dot` but its addresses. In a tile, the rows are one more axis."""

    axes: tuple[Axis, ...]
    terms: tuple[Axis, ...]

    @staticmethod
    def of(shape: Shape, terms: Shape, left: Shape, right: Shape, out: Shape, bias: Shape) -> "Geometry":
        # Sums are independent, so their axes may stand in any order; that of the result lets the most merge.
        axes = sorted(map(Axis, shape, left, right, out, bias), key=lambda axis: -abs(axis.out))
        return Geometry(
            _merged(axes), _merged(list(map(Axis, terms, left[len(shape) :], right[len(shape) :])))
        )

    def swapped(self) -> "Geometry":
        return Geometry(*(tuple(a._replace(left=a.right, right=a.left) for a in axes) for axes in self))


class How(NamedTuple):
    finish: Formula | None
    in_pairs: bool
    threads: int
    """Among how many the call may be shared."""


class _Planned(NamedTuple):
    kernel: Sums
    tables: tuple[int, ...]


class SumPlanner:
    """The left factor belongs to the lines of a block, and the right one to its columns and lanes."""

    def __init__(self, calls: Calls, dtype: DType, target: Target) -> None:
        self._calls, self._itemsize, self._target = calls, dtype.itemsize, target
        self._lanes, self._dtype = target.vector_bytes // dtype.itemsize, dtype
        self._planned: dict[tuple[Geometry, Axis | None, int | None], _Planned] = {}

    def lane_axis(self, geometry: Geometry, widest_step: int = 1) -> Axis | None:
        """The axis along which the results lie side by side, and the factors at most so many values apart."""
        last = geometry.axes[-1] if geometry.axes else None
        if not last or last.out != self._itemsize or last.bias not in (0, self._itemsize):
            return None
        return (
            last if {last.left, last.right} <= {n * self._itemsize for n in range(widest_step + 1)} else None
        )

    def packed_axis(self, geometry: Geometry) -> Axis | None:
        """One along which only the right factor varies, if lanes along it repay a copy of that in reading order."""
        own = [axis for axis in geometry.axes if not axis.left and axis.bias in (0, self._itemsize)]
        if not own:
            return None
        axis, plain = max(own), self.lane_axis(geometry)
        terms = math.prod(term.length for term in geometry.terms)
        as_it_is = terms * (self._vectors(plain.length) / plain.length if plain else 1)
        packed = terms * self._vectors(axis.length) / axis.length + (axis.out != self._itemsize)
        # A matrix that lies the right way round is still read faster block by block.
        return axis if packed < as_it_is or axis == plain else None

    def add(self, geometry: Geometry, addresses: Sequence[Address], how: How) -> None:
        """`addresses` are those of the left and right factors, the result and the bias."""
        if (planned := self._planned.get((geometry, None, None))) is None:
            planned = self._planned[geometry, None, None] = self._in_place(geometry)
        self._call(planned, addresses, how, 1)

    def add_packed(
        self,
        geometry: Geometry,
        axis: Axis,
        values: Array,
        start: int,
        addresses: Sequence[Address],
        how: How,
    ) -> None:
        """Lanes along `axis`, from a copy of the right factor, which begins `start` bytes into `values`."""
        matrices = [other for other in geometry.axes if other.right and other != axis]
        axes, lanes = [*matrices, axis, *geometry.terms], self._vector(axis.length).lanes
        lengths, strides = tuple(a.length for a in axes), tuple(a.right for a in axes)
        copies = copies_of(values, packing := Packing(start, lengths, strides, len(matrices), lanes))
        # The best width follows the number of lines, but is not worth another copy of large weights.
        key = (geometry, axis, next(iter(copies), None) if values.nbytes > _LARGE_BYTES else None)
        if (planned := self._planned.get(key)) is None:
            planned = self._planned[key] = self._packed(*key)
        if (width := planned.kernel.width) not in copies:
            columns = _padded(_starts(axis.length, lanes), width)[:, None] + np.arange(lanes)
            copies[width] = packed(values, packing, columns.reshape(-1, width * lanes))
        left, _, out, bias = addresses
        # With few lines, the time goes to reading the weights, several times slower than multiplying.
        slowness = 4 if planned.kernel.height < 3 else 1
        self._call(planned, (left, Address(None, self._calls.hold(copies[width])), out, bias), how, slowness)

    def _call(self, planned: _Planned, addresses: Sequence[Address], how: How, slowness: int) -> None:
        kernel, tables = planned
        kernel = _adapted(kernel, how.finish, how.in_pairs)
        threads = min(how.threads, math.prod(tables[::2]) * kernel.vector.lanes * slowness // _WORTH_A_PART)
        if threads < 2:
            self._calls.add(kernel, (*addresses, *tables))
            return
        # Each thread takes some of the blocks in one table: of matrices, of lines or of columns.
        blocks = [
            (tables[2 * at] // unit, at, unit, words)
            for at, unit, words in ((2, kernel.width, 3), (0, 1, 4), (1, kernel.height, 3))
        ]
        count, at, unit, words = next((each for each in blocks if each[0] >= 4 * threads), max(blocks))
        parts: list[tuple[Address | int, ...]] = []
        for first, stop in pairwise(count * part // threads * unit for part in range(threads + 1)):
            own = (stop - first, tables[2 * at + 1] + 8 * words * first)
            parts.append((*addresses, *tables[: 2 * at], *own, *tables[2 * at + 2 :]))
        self._calls.add_at_once(kernel, parts)

    def _in_place(self, geometry: Geometry) -> _Planned:
        lane = self.lane_axis(geometry, widest_step=2)
        vector = self._vector(lane.length if lane else 1)
        others = [axis for axis in geometry.axes if axis is not lane]
        groups = (
            [axis for axis in others if axis.left and axis.right],
            [axis for axis in others if axis.left and not axis.right],
            [axis for axis in others if not axis.left],
        )
        matrices, lines, columns = map(_offsets, groups)
        if lane:
            starts = _starts(lane.length, vector.lanes)[:, None] * lane[1:]
            if lane.left:
                matrices = (matrices[:, None] + starts).reshape(-1, 4)
            else:
                columns = (columns[:, None] + starts).reshape(-1, 4)
        kernel = self._kernel(vector, lane, lines, columns)
        return self._with_tables(kernel, matrices, lines, columns, _offsets(geometry.terms))

    def _packed(self, geometry: Geometry, axis: Axis, width: int | None) -> _Planned:
        vector, others = self._vector(axis.length), [other for other in geometry.axes if other != axis]
        matrices = _offsets([other for other in others if other.right])
        lines, terms = _offsets([other for other in others if not other.right]), _offsets(geometry.terms)
        columns = _starts(axis.length, vector.lanes)[:, None] * axis[1:]
        kernel = self._kernel(vector, axis._replace(right=self._itemsize), lines, columns, width)
        columns = _padded(columns, kernel.width)
        block, within = np.divmod(np.arange(len(columns)), kernel.width)
        columns[:, 1] = (block * len(terms) * kernel.width + within) * vector.bytes
        terms[:, 1] = np.arange(len(terms)) * kernel.width * vector.bytes
        matrices[:, 1] = np.arange(len(matrices)) * len(columns) * len(terms) * vector.bytes
        return self._with_tables(kernel, matrices, lines, columns, terms)

    def _kernel(
        self, vector: Vector, lane: Axis | None, lines: Array, columns: Array, width: int | None = None
    ) -> Sums:
        height, width = _block(len(lines), len(columns), self._target.registers, width)
        left, right, _, bias = (stride // self._itemsize for stride in lane[1:]) if lane else (1,) * 4
        varies = Varies(bool(lines[:, 3].any()), bool(columns[:, 3].any()), bool(bias))
        shares = self._target.shares_broadcasts or vector.bytes < 64
        return Sums(vector, height, width, (left, right), varies, shares)

    def _with_tables(
        self, kernel: Sums, matrices: Array, lines: Array, columns: Array, terms: Array
    ) -> _Planned:
        tables = (
            matrices,
            _padded(lines, kernel.height)[:, [0, 2, 3]],
            _padded(columns, kernel.width)[:, 1:],
            terms[:, :2],
        )
        held = ((len(table), self._calls.hold(np.ascontiguousarray(table, np.int64))) for table in tables)
        return _Planned(kernel, tuple(argument for pair in held for argument in pair))

    def _vector(self, length: int) -> Vector:
        return Vector(min(self._lanes, 1 << length.bit_length() - 1), self._itemsize).holding(self._dtype)

    def _vectors(self, length: int) -> int:
        return math.ceil(length / self._vector(length).lanes)


@cache
def _adapted(kernel: Sums, finish: Formula | None, in_pairs: bool) -> Sums:
    return replace(kernel, finish=finish, in_pairs=in_pairs)


@cache
def _block(lines: int, columns: int, registers: int, width: int | None = None) -> tuple[int, int]:
    """The height and width that fit the registers and waste least on padding, waiting and loading."""

    def cost(block: tuple[int, int]) -> float:
        height, width = block
        each = max(height * width, _LATENCY) + (height + width) / 2 + 1
        return math.ceil(lines / height) * math.ceil(columns / width) * each

    widths = [width] if width else range(1, min(columns, 8) + 1)
    blocks = [(h, w) for h in range(1, min(lines, 8) + 1) for w in widths]
    fitting = [(h, w) for h, w in blocks if h + w <= _POINTERS and h * w + min(w, 4) + 2 <= registers]
    return min(fitting, key=cost)


def _merged(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    shape, strides = merge_axes(tuple(axis.length for axis in axes), _strides(axes))
    return tuple(map(Axis, shape, *strides))


def _offsets(axes: Sequence[Axis]) -> Array:
    return offsets(tuple(axis.length for axis in axes), _strides(axes))


def _strides(axes: Sequence[Axis]) -> list[Shape]:
    return [tuple(axis[view] for axis in axes) for view in range(1, 5)]


def _starts(length: int, lanes: int) -> Array:
    return np.minimum(np.arange(0, length, lanes, dtype=np.int64), length - lanes)


def _padded(table: Array, multiple: int) -> Array:
    """The table with its last entry repeated, which computes the same sums again."""
    extra = -len(table) % multiple
    return np.concatenate([table, *[table[-1:]] * extra]) if extra else table
