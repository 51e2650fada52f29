"""Planning `Sums` calls: which axis of a `Dot` goes in the lanes, and how large a block of sums is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from nnspec.backends.native.calls import Address, Calls, offsets
from nnspec.backends.native.code import Vector
from nnspec.backends.native.packing import Packing, fits_bytes, packed, vector_starts
from nnspec.backends.native.products import Sums, Varies
from nnspec.backends.native.skipping import Marks, Skipping, skipping_width
from nnspec.backends.native.target import Target
from nnspec.ir.memory import merge_axes
from nnspec.numerics.formula import Formula
from nnspec.typing import Array, DType, Shape

_LATENCY = 6
"""About how many independent sums keep a processor's adders busy."""
_POINTERS = 10
"""How many lines and columns together have their addresses in registers."""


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
        summed = list(map(Axis, terms, left[len(shape) :], right[len(shape) :]))
        return Geometry(_merged(axes), _merged(summed))

    def swapped(self) -> "Geometry":
        return Geometry(*(tuple(a._replace(left=a.right, right=a.left) for a in axes) for axes in self))


class How(NamedTuple):
    finish: Formula | None
    in_pairs: bool


class _Planned(NamedTuple):
    kernel: Sums
    tables: tuple[int, ...]


class SumPlanner:
    """The left factor belongs to the lines of a block, and the right one to its columns and lanes."""

    def __init__(self, calls: Calls, dtype: DType, target: Target) -> None:
        self._calls, self._itemsize, self._target = calls, dtype.itemsize, target
        self._lanes, self._dtype = target.vector_bytes // dtype.itemsize, dtype
        self._planned: dict[tuple[object, ...], _Planned] = {}

    def lane_axis(self, geometry: Geometry, widest_step: int = 1) -> Axis | None:
        """The axis along which the results lie side by side, and the factors at most so many values apart."""
        last = geometry.axes[-1] if geometry.axes else None
        if not last or last.out != self._itemsize or last.bias not in (0, self._itemsize):
            return None
        steps = {n * self._itemsize for n in range(widest_step + 1)}
        return last if {last.left, last.right} <= steps else None

    def can_pack(self, geometry: Geometry) -> bool:
        """Whether only the right factor varies along the lanes, so that a copy of it can be in reading order."""
        if not geometry.axes:
            return False
        last = geometry.axes[-1]
        return last.out == self._itemsize and not last.left and last.bias in (0, self._itemsize)

    def add(self, geometry: Geometry, addresses: Sequence[Address], how: How) -> None:
        """`addresses` are those of the left and right factors, the result and the bias."""
        kernel, tables = self._once(SumPlanner._plan_in_place, geometry)
        self._calls.add(_adapted(kernel, how), (*addresses, *tables))

    def add_packed(
        self,
        geometry: Geometry,
        values: Array,
        start: int,
        addresses: Sequence[Address],
        how: How,
        has_zeros: bool,
    ) -> None:
        """From a copy of the right factor, which begins `start` bytes into `values`.

        With `has_zeros`, many values of the left factor are likely to be zero.
        """
        *others, axis = geometry.axes
        matrices, vector = [other for other in others if other.right], self._vector(axis.length)
        axes = [*matrices, axis, *geometry.terms]
        # With one line, the time goes to reading the weights.
        is_narrow = how.in_pairs and len(matrices) == len(others) and fits_bytes(values)
        if marks := self._marks(geometry.terms) if has_zeros and not matrices else None:
            panel = skipping_width(axis.length, vector, self._target.registers)
        else:  # Blocks of any width read such panels well, so every size of batch shares the copy.
            panel = min(2, math.ceil(axis.length / vector.lanes))
        kernel, tables = self._once(SumPlanner._plan_packed, geometry, panel, bool(marks), is_narrow)
        lengths, strides = tuple(a.length for a in axes), tuple(a.right for a in axes)
        copy = packed(values, Packing(start, lengths, strides, len(matrices), vector.lanes, panel, is_narrow))
        left, _, out, bias = addresses
        right = Address(None, self._calls.hold(copy))
        arguments: list[int | Address] = [left, right, out, bias, *tables]
        if marks:
            skipping = Skipping(_adapted(kernel, how), marks)
            spare = self._calls.scratch(skipping.scratch_bytes(math.prod(t.length for t in geometry.terms)))
            self._calls.add(skipping, (*arguments, spare))
        else:
            self._calls.add(_adapted(kernel, how), arguments)

    def _once(self, plan: Callable[..., _Planned], *arguments: object) -> _Planned:
        """Layers of one shape share their tables. Caching a bound method would tie the weights into a cycle."""
        if (planned := self._planned.get(key := (plan, *arguments))) is None:
            planned = self._planned[key] = plan(self, *arguments)
        return planned

    def _marks(self, terms: tuple[Axis, ...]) -> Marks | None:
        if not terms or terms[0].left != self._itemsize:
            return None
        return Marks.of(terms[0].length, math.prod(term.length for term in terms[1:]))

    def _plan_in_place(self, geometry: Geometry) -> _Planned:
        lane = self.lane_axis(geometry, widest_step=2)
        # Where both factors fill the lanes, as a depthwise layer's do, few terms must repay a block's addresses.
        is_double = bool(lane and lane.left and lane.right and lane.length % (2 * self._lanes) == 0)
        vector = self._vector(lane.length if lane else 1)
        vector = vector._replace(lanes=2 * self._lanes) if is_double else vector
        others = [axis for axis in geometry.axes if axis is not lane]
        groups = (
            [axis for axis in others if axis.left and axis.right],
            [axis for axis in others if axis.left and not axis.right],
            [axis for axis in others if not axis.left],
        )
        matrices, lines, columns = map(_offsets, groups)
        if lane:
            starts = vector_starts(lane.length, vector.lanes)[:, None] * lane[1:]
            if lane.left:
                matrices = (matrices[:, None] + starts).reshape(-1, 4)
            else:
                columns = (columns[:, None] + starts).reshape(-1, 4)
        kernel = self._kernel(vector, lane, lines, columns)
        return self._with_tables(kernel, matrices, lines, columns, _offsets(geometry.terms))

    def _plan_packed(self, geometry: Geometry, panel: int, skips: bool, is_narrow: bool) -> _Planned:
        *others, axis = geometry.axes
        vector = self._vector(axis.length)
        matrices = _offsets([other for other in others if other.right])
        lines, terms = _offsets([other for other in others if not other.right]), _offsets(geometry.terms)
        columns = vector_starts(axis.length, vector.lanes)[:, None] * axis[1:]
        kernel = self._kernel(vector, axis._replace(right=self._itemsize), lines, columns)
        kernel = replace(kernel, height=1, width=panel) if skips else replace(kernel, is_narrow=is_narrow)
        each = kernel.column_bytes
        number, within = np.divmod(np.arange(len(columns)), panel)
        columns[:, 1] = (number * len(terms) * panel + within) * each
        terms[:, 1] = np.arange(len(terms)) * panel * each
        matrices[:, 1] = np.arange(len(matrices)) * (number[-1] + 1) * len(terms) * panel * each
        return self._with_tables(kernel, matrices, lines, columns, terms)

    def _kernel(self, vector: Vector, lane: Axis | None, lines: Array, columns: Array) -> Sums:
        registers = self._target.registers // math.ceil(vector.lanes / self._lanes)
        height, width = _best_block(len(lines), len(columns), registers)
        left, right, _, bias = (stride // self._itemsize for stride in lane[1:]) if lane else (1,) * 4
        varies = Varies(bool(lines[:, 3].any()), bool(columns[:, 3].any()), bool(bias))
        shares = self._target.shares_broadcasts or vector.bytes < 64
        return Sums(vector, height, width, (left, right), (None, None), False, varies, shares)

    def _with_tables(
        self, kernel: Sums, matrices: Array, lines: Array, columns: Array, terms: Array
    ) -> _Planned:
        columns = _padded(columns, kernel.width)
        gaps = np.diff(columns[:, 1].reshape(-1, kernel.width))
        steps = _step(terms[:, 0], kernel.vector), _step(terms[:, 1], kernel.vector)
        # Depthwise layers would each have a step, and so a kernel, of their own.
        if None in steps and kernel.strides[0]:
            steps = None, None
        kernel = replace(
            kernel,
            steps=steps,
            at_once=2 if len(terms) % 2 == 0 and len(terms) > 16 else 1,
            is_adjacent=bool((gaps == kernel.column_bytes).all()),
        )
        tables = matrices, _padded(lines, kernel.height)[:, [0, 2, 3]], columns[:, 1:], terms[:, :2]
        held = ((len(table), self._calls.hold(np.ascontiguousarray(table, np.int64))) for table in tables)
        return _Planned(kernel, tuple(argument for pair in held for argument in pair))

    def _vector(self, length: int) -> Vector:
        return Vector(min(self._lanes, 1 << length.bit_length() - 1), self._itemsize).holding(self._dtype)


@cache
def _adapted(kernel: Sums, how: How) -> Sums:
    return replace(kernel, finish=how.finish, in_pairs=how.in_pairs)


@cache
def _best_block(lines: int, columns: int, registers: int) -> tuple[int, int]:
    """The height and width that fit the registers and waste least on padding, waiting and loading."""

    def cost(block: tuple[int, int]) -> float:
        height, width = block
        each = max(height * width, _LATENCY) + height / 3 + width * 0.6 + 1
        return math.ceil(lines / height) * math.ceil(columns / width) * each

    blocks = [(h, w) for h in range(1, min(lines, 8) + 1) for w in range(1, min(columns, 8) + 1)]
    fitting = [
        (h, w)
        for h, w in blocks
        if (h == 1 or h + w <= _POINTERS) and h * w + (min(w, 4) if h > 1 else 0) + 2 <= registers
    ]
    return min(fitting, key=cost)


def _step(terms: Array, vector: Vector) -> int | None:
    """The even distance between the terms, if it is so usual that it is worth a kernel of its own."""
    step = int(terms[-1]) // max(1, len(terms) - 1)
    is_usual = step == vector.itemsize or (2 * step % vector.bytes == 0 and 0 < step <= 8 * vector.bytes)
    return step if is_usual and (np.diff(terms) == step).all() else None


def _merged(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    shape, strides = merge_axes(tuple(axis.length for axis in axes), _strides(axes))
    return tuple(map(Axis, shape, *strides))


def _offsets(axes: Sequence[Axis]) -> Array:
    return offsets(tuple(axis.length for axis in axes), _strides(axes))


def _strides(axes: Sequence[Axis]) -> list[Shape]:
    return [tuple(axis[view] for axis in axes) for view in range(1, 5)]


def _padded(table: Array, multiple: int) -> Array:
    """The table with its last entry repeated, which computes the same sums again."""
    extra = -len(table) % multiple
    return np.concatenate([table, *[table[-1:]] * extra]) if extra else table
