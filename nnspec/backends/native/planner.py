"""From a program's steps to kernel calls for a tile of some number of rows.

Where layers are narrow, the rows of each value lie side by side, so every step gains a last axis that fills the SIMD
lanes. Otherwise the rows lie one after another, and neurons or positions fill the lanes.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import NamedTuple, assert_never

import numpy as np

from nnspec.backends.native.calls import Address, Calls, aligned_bytes
from nnspec.backends.native.code import Vector
from nnspec.backends.native.fusion import Finished, Joined, Turns
from nnspec.backends.native.kernels import Action
from nnspec.backends.native.loops import Loop, LoopPlanner
from nnspec.backends.native.moving import Copy, Transfer
from nnspec.backends.native.rewriting import Rewritten
from nnspec.backends.native.sharing import parts
from nnspec.backends.native.sums import Geometry, How, SumPlanner
from nnspec.backends.native.target import Target
from nnspec.backends.native.tiles import Tile
from nnspec.backends.native.widening import is_in_pairs
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Gather, Map, RowSum, Scatter
from nnspec.numerics import basic
from nnspec.numerics.formula import Formula
from nnspec.typing import DType, Shape


def plan(rewritten: Rewritten, tile: Tile, threads: int, target: Target) -> Calls:
    """With several `threads`, large steps are cut into parts that they can run at once."""
    return _Planner(rewritten, tile, threads, target).calls


class _Orientation(NamedTuple):
    """Which way round a `Dot` is run."""

    geometry: Geometry
    is_swapped: bool
    is_packed: bool = False


class _Planner:
    def __init__(self, rewritten: Rewritten, layout: Tile, threads: int, target: Target) -> None:
        program, (tile, self._in_lanes) = rewritten.program, layout
        self._rewritten = rewritten
        self.calls, self._threads = Calls(tile, may_repeat=not program.has_totals), threads
        self._tile, self._itemsize = tile, program.dtype.itemsize
        self._lanes = target.vector_bytes // self._itemsize
        self._rows = (tile,) if tile > 1 else ()
        widest = self._lanes * target.registers // 8
        widths = {min(widest, tile) if self._in_lanes else widest, self._lanes, self._lanes // 2, 4} - {1}
        self._loops = LoopPlanner(self.calls, self._itemsize, sorted(widths, reverse=True))
        self._sums = {
            dtype: SumPlanner(self.calls, dtype, target) for dtype in (program.dtype, np.dtype(np.int32))
        }
        self._constants = program.constants
        # A sum is never −0, so adding +0 leaves it as it is.
        self._no_bias = Address(None, self.calls.hold(aligned_bytes(target.vector_bytes)))
        self._blocks: dict[Buffer, Address] = {}
        self._by_rows: dict[Buffer, Address] = {}
        self._outputs = {view.buffer: name for name, view in program.outputs.items()}
        self._orientations: dict[tuple[object, ...], _Orientation] = {}
        self._first = 0
        """The first axis of a view that a call loops over: 1 in a scan, whose turns move the addresses instead."""

        for name, view in program.inputs.items():
            if view.buffer in rewritten.read:
                self._transfer(view.buffer, Address(name), inwards=True)
        # A result leaves as soon as it is whole, while it is in the cache.
        last = {each.out.buffer: step for step in rewritten.steps for each in _body(step)}
        for step in rewritten.steps:
            if isinstance(step, Turns):
                self._scan(step)
            else:
                self._share(step)
            for buffer in dict.fromkeys(each.out.buffer for each in _body(step)):
                if buffer in self._outputs and buffer.role == "row" and last[buffer] is step:
                    self._transfer(buffer, Address(self._outputs[buffer]), inwards=False)

    def _scan(self, step: Turns) -> None:
        self._first = 1
        with self.calls.repeat(step.turns):
            for operation in step.body:
                self._add(operation)
        self._first = 0

    def _share(self, step: Joined) -> None:
        whole, finish = step if isinstance(step, Finished) else (step, None)
        own = parts(whole, self._tile, self._threads)
        with self.calls.share(len(own)) if len(own) > 1 else nullcontext():
            for part in own:
                self._add(Finished(part, finish) if isinstance(part, Dot) else part)

    def _add(self, step: Joined) -> None:
        match step:
            case Finished(dot, formula):
                self._dot(dot, formula)
            case Map():
                self._loop("map", step.formula, step.out, step.operands)
            case Dot():
                self._dot(step)
            case Fold():
                self._loop("fold", step.formula, step.out, step.operands, step.start)
            case Gather():
                table, choices = self._choices(step.table)
                self._loop("gather", basic.copy, step.out, (table, step.indices), choices=choices)
            case Scatter() if step.indices:
                out, choices = self._choices(step.out)
                self._loop("add_at", step.formula, out, step.operands, choices=choices)
            case Scatter():
                self._loop("add", step.formula, step.out, step.operands)
            case RowSum():
                self._row_sum(step)
            case _:
                assert_never(step)

    # Memory

    def _take(self, values: int, dtype: DType) -> Address:
        return self.calls.scratch(values * self._tile * dtype.itemsize)

    def _cell_bytes(self, view: View) -> int:
        rows = self._tile if view.buffer.role == "row" and self._in_lanes else 1
        return rows * view.buffer.dtype.itemsize

    def _address(self, view: View) -> Address:
        buffer, cell = view.buffer, self._cell_bytes(view)
        if buffer.role == "constant":
            start = Address(None, self.calls.hold(self._constants[buffer]))
        else:
            start = self._blocks[buffer] = self._blocks.get(buffer) or self._take(buffer.size, buffer.dtype)
        if self._first:
            start = start._replace(advance=view.strides[0] * cell)
        return start.moved(view.offset * cell)

    def _shape(self, out: View) -> Shape:
        own = out.shape[self._first :]
        return (*own, *self._rows) if self._in_lanes else (*self._rows, *own)

    def _strides(self, view: View, rows_at: int) -> Shape:
        """In bytes, with the stride of a tile's rows put in: as axis `rows_at` if they fill the lanes, else first."""
        cell = self._cell_bytes(view)
        strides = [stride * cell for stride in view.strides]
        if self._rows:
            buffer = view.buffer
            step = buffer.dtype.itemsize * (buffer.role == "row") * (1 if self._in_lanes else buffer.size)
            strides.insert(rows_at if self._in_lanes else self._first, step)
        return tuple(strides[self._first :])

    def _transfer(self, buffer: Buffer, array: Address, inwards: bool) -> None:
        lanes, itemsize = min(self._lanes, self._tile), buffer.dtype.itemsize
        advance = buffer.size * itemsize if isinstance(array.base, str) else 0
        tile = self._address(View.of(buffer, (buffer.size,)))
        if self._in_lanes:
            narrow = buffer.size if buffer.size < lanes else None
            kernel = Transfer(Vector(lanes, itemsize).holding(buffer.dtype), inwards, narrow)
            self.calls.add(kernel, (array, advance, tile, self._tile * itemsize, buffer.size))
        elif inwards:
            self.calls.borrow(array, tile, advance)
        else:
            self.calls.add(Copy(), (array, advance, tile, buffer.size * itemsize))

    # Steps

    def _loop(
        self,
        action: Action,
        formula: Formula,
        out: View,
        operands: tuple[View, ...],
        start: float = 0.0,
        choices: tuple[int, int] | None = None,
    ) -> None:
        views, rank = (out, *operands), len(out.shape)
        shape, strides = self._shape(out), tuple(self._strides(view, rank) for view in views)
        spans, window = self._rewritten.spans(operands), operands[0].shape[rank:]
        loop = Loop(action, formula, shape, strides, _dtypes(views), spans, window, start, choices)
        self._loops.add(loop, [self._address(view) for view in views])

    def _choices(self, table: View) -> tuple[View, tuple[int, int]]:
        """The view at the start of its last axis, and the length and stride of that axis."""
        first = table.transpose(range(len(table.shape) - 1))
        return first, (table.shape[-1], table.strides[-1] * self._cell_bytes(table))

    def _row_sum(self, step: RowSum) -> None:
        """Rows must be added in order, so here they leave the lanes to the parameter's cells."""
        axes = sorted(range(len(step.out.shape)), key=lambda axis: -step.out.strides[axis])
        out, *operands = (view.transpose(axes) for view in (step.out, *step.operands))
        strides = [tuple(8 * stride for stride in out.strides)]
        addresses = [Address(self._outputs[out.buffer], 8 * out.offset)]
        for view in operands:
            buffer, has_rows = view.buffer, view.buffer.role == "row"
            if has_rows and buffer not in self._by_rows:
                self._by_rows[buffer] = self._take(buffer.size, buffer.dtype)
                self._transfer(buffer, self._by_rows[buffer], inwards=False)
            in_cells = (*view.strides, has_rows * buffer.size)
            strides.append(tuple(stride * self._itemsize for stride in in_cells))
            in_rows = has_rows and self._by_rows[buffer].moved(view.offset * self._itemsize)
            addresses.append(in_rows or self._address(view))
        dtypes, spans = _dtypes((out, *operands)), self._rewritten.spans(operands)
        loop = Loop("add_rows", step.formula, out.shape, tuple(strides), dtypes, spans, (self._tile,))
        self._loops.add(loop, addresses)

    def _dot(self, step: Dot, finish: Formula | None = None) -> None:
        rank, dtype, factors = len(step.out.shape), step.out.buffer.dtype, (step.left, step.right)
        sums, shape = self._sums[dtype], self._shape(step.out)
        strides = [self._strides(view, rank) for view in (*factors, step.out)]
        strides.append(self._strides(step.bias, rank) if step.bias else (0,) * len(shape))
        key = (dtype, shape, step.terms, *strides, may_pack := tuple(map(self._may_pack, factors)))
        if (orientation := self._orientations.get(key)) is None:
            geometry = Geometry.of(shape, step.terms, *strides)
            orientation = self._orientations[key] = _orient(sums, geometry, may_pack)
        geometry, is_swapped, is_packed = orientation
        left, right = reversed(factors) if is_swapped else factors
        addresses = [
            self._address(view) if view else self._no_bias for view in (left, right, step.out, step.bias)
        ]
        how = How(finish, is_in_pairs(step))
        if is_packed:
            values, vectors = self._constants[right.buffer], geometry.axes[-1].length // self._lanes
            has_zeros = self._rewritten.may_skip(left.buffer, right.buffer, vectors)
            sums.add_packed(geometry, values, right.offset * values.itemsize, addresses, how, has_zeros)
        else:
            sums.add(geometry, addresses, how)

    def _may_pack(self, view: View) -> bool:
        if self._in_lanes or view.buffer.role != "constant" or (self._first and view.strides[0]):
            return False
        # Weights that can still change are being trained, and a packed copy would go stale.
        return not self._constants[view.buffer].flags.writeable


def _orient(sums: SumPlanner, geometry: Geometry, may_pack: tuple[bool, ...]) -> _Orientation:
    for is_swapped, turned in ((True, geometry.swapped()), (False, geometry)):
        if may_pack[not is_swapped] and sums.can_pack(turned):
            return _Orientation(turned, is_swapped, True)
    lane = sums.lane_axis(geometry, widest_step=2)
    is_swapped = bool(lane and lane.left and not lane.right)
    return _Orientation(geometry.swapped() if is_swapped else geometry, is_swapped)


def _body(step: Joined | Turns) -> list[Joined]:
    return step.body if isinstance(step, Turns) else [step]


def _dtypes(views: Iterable[View]) -> tuple[DType, ...]:
    return tuple(view.buffer.dtype for view in views)
