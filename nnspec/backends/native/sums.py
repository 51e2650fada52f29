"""Planning `Sums` calls: what goes in the lanes, and how large a block of sums is."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from nnspec.backends.native.calls import Calls, Word, aligned_bytes, offsets
from nnspec.backends.native.code import Vector
from nnspec.backends.native.kernels import Sums
from nnspec.backends.native.target import Target
from nnspec.typing import Array, Shape

_LATENCY = 6
"""About how many independent sums keep a processor's adders busy."""
_POINTERS = 10
"""How many lines and columns together have their addresses in registers."""


class Geometry(NamedTuple):
    """One group of a `Dot`, with strides in bytes. In a tile, the rows are the last axis of the positions."""

    neurons: int
    positions: Shape
    terms: Shape
    out: Shape
    """Over the neurons and the positions."""
    weights: Shape
    """Over the neurons and the terms."""
    values: Shape
    """Over the positions and the terms."""
    bias: int


class _Plan(NamedTuple):
    kernel: Sums
    tables: tuple[int, ...]
    packing: Array | None = None
    """For each block of columns, the neurons in its lanes."""


class SumPlanner:
    def __init__(self, calls: Calls, itemsize: int, target: Target) -> None:
        self._calls, self._itemsize, self._target = calls, itemsize, target
        self._lanes = target.vector_bytes // itemsize
        self._plans: dict[tuple[Geometry, bool], _Plan] = {}

    def prefers_neurons_in_lanes(self, geometry: Geometry) -> bool:
        """Whether positions would leave so many lanes empty that it pays to pack the weights."""
        positions, terms = math.prod(geometry.positions), math.prod(geometry.terms)
        run = self._run(geometry)
        by_position = self._vectors(run) * (positions // run) * geometry.neurons * terms
        reordering = 0 if geometry.out[0] == self._itemsize else geometry.neurons
        return positions * (self._vectors(geometry.neurons) * terms + reordering) < by_position

    def add_by_position(self, geometry: Geometry, out: Word, weights: Word, values: Word, bias: Word) -> None:
        """Positions or rows in the lanes, and the weights broadcast from where they are."""
        if (geometry, False) not in self._plans:
            self._plans[geometry, False] = self._by_position(geometry)
        kernel, tables, _ = self._plans[geometry, False]
        self._calls.add(kernel, (weights, values, out, bias, *tables))

    def add_by_neuron(self, geometry: Geometry, out: Word, matrix: Array, values: Word, bias: Word) -> None:
        """Neurons in the lanes, from a copy of the (neurons, terms) `matrix` in reading order."""
        if (geometry, True) not in self._plans:
            self._plans[geometry, True] = self._by_neuron(geometry)
        kernel, tables, packing = self._plans[geometry, True]
        blocks = matrix[packing].transpose(0, 2, 1)
        packed = aligned_bytes(blocks.nbytes).view(matrix.dtype).reshape(blocks.shape)
        packed[...] = blocks
        self._calls.add(kernel, (values, self._calls.hold(packed), out, bias, *tables))

    def _by_position(self, geometry: Geometry) -> _Plan:
        rank, run = len(geometry.positions), self._run(geometry)
        vector = self._vector(run)
        strides = [geometry.values[:rank], geometry.out[1:], (0,) * rank]
        if run > 1:
            starts = _starts(run, vector.lanes)[:, None] * (self._itemsize, self._itemsize, 0)
            columns = (
                offsets(geometry.positions[:-1], [view[:-1] for view in strides])[:, None] + starts
            ).reshape(-1, 3)
        else:
            columns = offsets(geometry.positions, strides)
        lines = offsets((geometry.neurons,), [geometry.weights[:1], geometry.out[:1], (geometry.bias,)])
        terms = offsets(geometry.terms, [geometry.weights[1:], geometry.values[rank:]])
        kernel = self._kernel(vector, len(lines), len(columns), bias_in_lanes=False)
        return _Plan(kernel, self._tables(kernel, lines, columns, terms))

    def _by_neuron(self, geometry: Geometry) -> _Plan:
        rank, count = len(geometry.positions), math.prod(geometry.terms)
        vector = self._vector(geometry.neurons)
        lines = offsets(geometry.positions, [geometry.values[:rank], geometry.out[1:], (0,) * rank])
        starts = _starts(geometry.neurons, vector.lanes)
        kernel = self._kernel(vector, len(lines), len(starts), bias_in_lanes=True)
        starts = _padded(starts, kernel.width)
        block, within = np.divmod(np.arange(len(starts), dtype=np.int64), kernel.width)
        packed = (block * count * kernel.width + within) * vector.bytes
        columns = np.stack([packed, starts * self._itemsize, starts * geometry.bias], axis=1)
        terms = offsets(geometry.terms, [geometry.values[rank:]] * 2)
        terms[:, 1] = np.arange(count, dtype=np.int64) * kernel.width * vector.bytes
        packing = (starts[:, None] + np.arange(vector.lanes)).reshape(-1, kernel.width * vector.lanes)
        return _Plan(kernel, self._tables(kernel, lines, columns, terms), packing)

    def _kernel(self, vector: Vector, lines: int, columns: int, bias_in_lanes: bool) -> Sums:
        height, width = _block(lines, columns, self._target.registers)
        return Sums(vector, height, width, bias_in_lanes, self._target.shares_broadcasts or vector.bytes < 64)

    def _tables(self, kernel: Sums, lines: Array, columns: Array, terms: Array) -> tuple[int, ...]:
        tables = (_padded(lines, kernel.height), _padded(columns, kernel.width), terms)
        return tuple(word for table in tables for word in (len(table), self._calls.hold(table)))

    def _run(self, geometry: Geometry) -> int:
        """How many positions lie side by side in both the values and the result."""
        last = len(geometry.positions) - 1
        adjacent = last >= 0 and geometry.values[last] == geometry.out[-1] == self._itemsize
        return geometry.positions[-1] if adjacent else 1

    def _vector(self, length: int) -> Vector:
        return Vector(min(self._lanes, 1 << length.bit_length() - 1), self._itemsize)

    def _vectors(self, length: int) -> int:
        return math.ceil(length / self._vector(length).lanes)


@cache
def _block(lines: int, columns: int, registers: int) -> tuple[int, int]:
    """The height and width that fit the registers and waste least on padding, waiting and loading."""

    def cost(block: tuple[int, int]) -> float:
        height, width = block
        each = max(height * width, _LATENCY) + (height + width) / 2 + 1
        return math.ceil(lines / height) * math.ceil(columns / width) * each

    blocks = [(h, w) for h in range(1, min(lines, 8) + 1) for w in range(1, min(columns, 8) + 1)]
    fitting = [(h, w) for h, w in blocks if h + w <= _POINTERS and h * w + min(w, 4) + 2 <= registers]
    return min(fitting, key=cost)


def _starts(length: int, lanes: int) -> Array:
    return np.minimum(np.arange(0, length, lanes, dtype=np.int64), length - lanes)


def _padded(table: Array, multiple: int) -> Array:
    """The table with its last entry repeated, which computes the same sums again."""
    extra = -len(table) % multiple
    return np.concatenate([table, *[table[-1:]] * extra]) if extra else table
