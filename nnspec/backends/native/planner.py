"""From a program's steps to kernel calls for a tile of some number of rows.

In a tile, the rows of each value lie side by side, so every step gains a last axis that fills the SIMD lanes.
A tile of one row has no such axis, and fills the lanes with neurons or positions instead.
"""

import math

import numpy as np

from nnspec.backends.native.calls import Address, Calls, Word, aligned_bytes, moved
from nnspec.backends.native.cells import CellPlanner, Loop
from nnspec.backends.native.code import Vector
from nnspec.backends.native.kernels import Transfer
from nnspec.backends.native.sums import Geometry, SumPlanner
from nnspec.backends.native.target import Target
from nnspec.ir.memory import Buffer, View, row_major
from nnspec.ir.steps import Dot, Fold, Map, Program, RowSum, Scatter
from nnspec.numerics import basic
from nnspec.typing import Array, Shape


def plan(program: Program, tile: int, target: Target) -> Calls:
    return _Planner(program, tile, target).calls


class _Planner:
    def __init__(self, program: Program, tile: int, target: Target) -> None:
        self.calls = Calls(tile)
        self._program, self._tile, self._itemsize = program, tile, program.dtype.itemsize
        self._lanes = target.vector_bytes // self._itemsize
        self._rows = (tile,) if tile > 1 else ()
        widest = self._lanes * target.registers // 8
        widths = sorted(
            {min(widest, tile) if tile > 1 else widest, self._lanes, self._lanes // 2, 4}, reverse=True
        )
        self._cells = CellPlanner(self.calls, self._itemsize, [width for width in widths if width > 1])
        self._sums = SumPlanner(self.calls, self._itemsize, target)
        # A sum is never −0, so adding +0 leaves it as it is.
        self._no_bias = self.calls.hold(aligned_bytes(target.vector_bytes))
        self._blocks: dict[Buffer, Address] = {}
        self._by_rows: dict[Buffer, Address] = {}
        self._outputs = {view.buffer: name for name, view in program.outputs.items()}

        read = {view.buffer for step in program.steps for view in step.operands}
        for name, view in program.inputs.items():
            if view.buffer in read:
                self._transfer(view.buffer, Address(name), inwards=True)
        for step, finished in zip(program.steps, program.last_uses(), strict=True):
            match step:
                case Dot():
                    self._dot(step)
                case RowSum():
                    self._row_sum(step)
                case _:
                    self._over_cells(step)
            for buffer in finished:
                self._finish(buffer)

    def _finish(self, buffer: Buffer) -> None:
        if buffer in self._outputs:
            self._transfer(buffer, Address(self._outputs[buffer]), inwards=False)
        for blocks in (self._blocks, self._by_rows):
            if buffer in blocks:
                self.calls.scratch.give_back(blocks.pop(buffer))

    def _take(self, values: int) -> Address:
        return self.calls.scratch.take(values * self._tile * self._itemsize)

    def _address(self, view: View) -> Word:
        buffer = view.buffer
        if buffer.shared:
            constant = self._program.constants[buffer]
            assert constant.dtype == self._program.dtype and constant.size == buffer.size
            return self.calls.hold(constant) + view.offset * self._itemsize
        if buffer not in self._blocks:
            self._blocks[buffer] = self._take(buffer.size)
        return moved(self._blocks[buffer], view.offset * self._tile * self._itemsize)

    def _strides(self, view: View, rows_at: int | None = None) -> Shape:
        """In bytes, with the stride of a tile's rows put in as axis `rows_at`."""
        cell = self._itemsize * (1 if view.buffer.shared else self._tile)
        strides = [stride * cell for stride in view.strides]
        if self._rows and rows_at is not None:
            strides.insert(rows_at, 0 if view.buffer.shared else self._itemsize)
        return tuple(strides)

    def _transfer(self, buffer: Buffer, array: Address, inwards: bool) -> None:
        lanes = min(self._lanes, self._tile)
        kernel = Transfer(
            Vector(lanes, self._itemsize), inwards, buffer.size if buffer.size < lanes else None
        )
        advance = buffer.size * self._itemsize if array.base else 0
        tile = self._address(View.of(buffer, (buffer.size,)))
        self.calls.add(kernel, (array, advance, tile, self._tile * self._itemsize, buffer.size))

    def _over_cells(self, step: Map | Fold | Scatter) -> None:
        views, rank = (step.out, *step.operands), len(step.out.shape)
        shape, strides = (*step.out.shape, *self._rows), tuple(self._strides(view, rank) for view in views)
        if isinstance(step, Map):
            loop = Loop(step.formula, shape, strides)
        elif isinstance(step, Fold):
            loop = Loop(step.formula, shape, strides, "window", step.window, step.start)
        else:
            loop = Loop(basic.add, shape, strides, accumulates=True)
        self._cells.add(loop, [self._address(view) for view in views])

    def _row_sum(self, step: RowSum) -> None:
        """Rows must be added in order, so here they leave the lanes to the parameter's cells."""
        axes = sorted(range(len(step.out.shape)), key=lambda axis: -step.out.strides[axis])
        out, *operands = (view.transpose(axes) for view in (step.out, *step.operands))
        strides = [tuple(8 * stride for stride in out.strides)]
        addresses: list[Word] = [Address(self._outputs[out.buffer])]
        for view in operands:
            if view.buffer not in self._by_rows:
                self._by_rows[view.buffer] = self._take(view.buffer.size)
                self._transfer(view.buffer, self._by_rows[view.buffer], inwards=False)
            strides.append(tuple(stride * self._itemsize for stride in (*view.strides, view.buffer.size)))
            addresses.append(moved(self._by_rows[view.buffer], view.offset * self._itemsize))
        loop = Loop(step.formula, out.shape, tuple(strides), "rows", (self._tile,), accumulates=True)
        self._cells.add(loop, addresses)

    def _dot(self, step: Dot) -> None:
        rank, (groups, neurons) = len(step.positions), step.out.shape[:2]
        views = (step.out, step.weights, step.values, step.bias)
        addresses = [self._address(view) if view else self._no_bias for view in views]
        strides = (
            self._strides(step.out, 2 + rank),
            self._strides(step.weights),
            self._strides(step.values, 1 + rank),
            self._strides(step.bias) if step.bias else (0, 0),
        )
        in_group = (strides[0][1:], strides[1][1:], strides[2][1:], strides[3][1])
        geometry = Geometry(neurons, (*step.positions, *self._rows), step.terms, *in_group)
        weights = self._program.constants[step.weights.buffer]
        # Weights that can still change are being trained, and a packed copy would go stale.
        may_pack = self._tile == 1 and not weights.flags.writeable
        by_neuron = may_pack and self._sums.prefers_neurons_in_lanes(geometry)
        for group in range(groups):
            out, first, values, bias = (
                moved(a, group * s[0]) for a, s in zip(addresses, strides, strict=True)
            )
            if by_neuron:
                matrices = np.ndarray(step.weights.shape, weights.dtype, weights, 0, strides[1])
                self._dot_by_neuron(geometry, out, matrices[group].reshape(neurons, -1), values, bias)
            else:
                self._sums.add_by_position(geometry, out, first, values, bias)

    def _dot_by_neuron(self, geometry: Geometry, out: Word, matrix: Array, values: Word, bias: Word) -> None:
        if geometry.out[0] == self._itemsize:
            self._sums.add_by_neuron(geometry, out, matrix, values, bias)
            return
        # A vector of neurons is stored in one piece, so the result takes a detour with its neurons last.
        shape = (geometry.neurons, *geometry.positions)
        spare = self._take(math.prod(shape))
        *by_position, by_neuron = (self._itemsize * stride for stride in row_major((*shape[1:], shape[0])))
        adjacent = (by_neuron, *by_position)
        self._sums.add_by_neuron(geometry._replace(out=adjacent), spare, matrix, values, bias)
        self._cells.add(Loop(basic.copy, shape, (geometry.out, adjacent)), [out, spare])
        self.calls.scratch.give_back(spare)
