"""Keeping values in the order that fills the lanes: a convolution's with their channels last.

A buffer is *turned* by a number n when it is taken as a matrix with rows of n cells, and stored transposed. So
(channels, height, width) turned by height · width is (height, width, channels). Only addresses change, never a bit.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from nnspec.arrays import frozen
from nnspec.ir.memory import Buffer, View
from nnspec.ir.program import Program
from nnspec.ir.steps import Dot, Fold, Map, Operation, Origin, Step, operations, with_views
from nnspec.numerics import basic
from nnspec.numerics.expression import kind_of

_Cellwise = Map | Fold | Dot
"""The steps whose cells may be taken in any order."""
_TURNING = 8
"""What it takes to put a value back in order, in multiply-adds."""


def laid_out(program: Program, lanes: int) -> Program:
    """Its inputs and outputs keep their order. Where a step needs another one, a copy is put before it."""
    layout = _Layout(program, lanes)
    return replace(program, steps=layout.steps, constants=layout.constants)


def unit_axis(view: View, rank: int) -> int | None:
    """Of the first `rank` axes, the one along which cells lie side by side."""
    return next((axis for axis in reversed(range(rank)) if view.strides[axis] == 1 < view.shape[axis]), None)


def lanes_in_use(length: int, lanes: int) -> float:
    """The share of them that an axis keeps busy."""
    narrowed = min(lanes, 1 << length.bit_length() - 1)
    return length / (math.ceil(length / narrowed) * lanes)


def _turned(view: View, by: int) -> View | None:
    """The same cells in the turned buffer, unless an axis runs on from one row of the matrix into the next."""
    if by == 1:
        return view
    if by < 1 or view.buffer.size % by:
        return None
    rows, (row, column) = view.buffer.size // by, divmod(view.offset, by)
    along_rows = tuple(stride if stride % by else 0 for stride in view.strides)
    first, last = View(view.buffer, view.shape, along_rows, column).span
    strides = tuple(stride * rows if stride % by else stride // by for stride in view.strides)
    return View(view.buffer, view.shape, strides, column * rows + row) if first >= 0 and last < by else None


class _Layout:
    def __init__(self, program: Program, lanes: int) -> None:
        self.steps: list[Step] = []
        self.constants, self._lanes = dict(program.constants), lanes
        self._turns: dict[Buffer, int] = {}
        """What each buffer is turned by when it is written."""
        self._copies: dict[tuple[Buffer, int], Buffer] = {}
        self._writers: defaultdict[Buffer, list[Step]] = defaultdict(list)
        for step in program.steps:
            for operation in operations([step]):
                self._writers[operation.out.buffer].append(step)
        outputs = {view.buffer for view in program.outputs.values()}
        self._leaving = set(outputs)
        """The outputs, and what becomes one cell by cell."""
        for step in reversed(program.steps):
            if isinstance(step, Map) and step.out.buffer in self._leaving:
                self._leaving.update(view.buffer for view in step.operands)
        for step in program.steps:
            if not isinstance(step, _Cellwise):
                for view in (view for operation in operations([step]) for view in operation.operands):
                    self._in_order(view, 1, step.origin)
                self.steps.append(step)
                continue
            self.steps.append(self._rewritten(step))
            if step.out.buffer in outputs and step is self._writers[step.out.buffer][-1]:
                self._in_order(step.out, 1, step.origin)

    def _rewritten(self, step: _Cellwise) -> Operation:
        buffer, rank = step.out.buffer, len(step.out.shape)
        if buffer not in self._turns:
            self._turns[buffer] = by = self._best_turn(buffer)
            self._copies[buffer, by] = buffer if by == 1 else replace(buffer)
        out = self._in_order(step.out, self._turns[buffer], step.origin)
        axis = unit_axis(out, rank)
        # A copy repays where the lanes have been chosen for it. Weights that alone vary there are packed instead.
        is_depthwise = isinstance(step, Dot) and axis is not None and all(v.strides[axis] for v in step[1:3])
        has_chosen = is_depthwise and axis == self._best_axis(step)
        may_copy = has_chosen if isinstance(step, Dot) else out != step.out

        def placed(view: View) -> View:
            if view is step.out:
                return out
            own = self._turns.get(view.buffer, 1)
            if (stored := _turned(view, own)) and (axis is None or stored.strides[axis] in (0, 1)):
                return self._in_order(view, own, step.origin)
            by = view.strides[axis] if may_copy and axis is not None else 1
            return self._in_order(view, by if _turned(view, by) else 1, step.origin)

        return with_views(step, placed)

    def _best_turn(self, buffer: Buffer) -> int:
        writers = [step for step in self._writers[buffer] if isinstance(step, _Cellwise)]
        turns = (step.out.strides[axis] for step in writers if (axis := self._best_axis(step)) is not None)
        by = next(turns, 1)
        can_turn = len(writers) == len(self._writers[buffer]) and all(_turned(s.out, by) for s in writers)
        return by if can_turn else 1

    def _best_axis(self, step: _Cellwise) -> int | None:
        """For the lanes: that of a product's neurons if there are enough, or else the one that an operand has."""
        if isinstance(step, Dot):
            return self._axis_of_neurons(step)
        shape, rank = step.out.shape, len(step.out.shape)
        is_copy = isinstance(step, Map) and step.formula.general is basic.copy
        for view in step.operands:
            stored = _turned(view, self._turns.get(view.buffer, 1))
            if view.buffer.role == "row" and stored and (axis := unit_axis(stored, rank)) is not None:
                return axis if shape[axis] >= 4 or is_copy else None
        return None

    def _axis_of_neurons(self, step: Dot) -> int | None:
        shape = step.out.shape
        weights = [view for view in (step.left, step.right) if view.buffer.role == "constant"]
        own = [axis for view in weights for axis in range(len(shape)) if view.strides[axis]]
        if (axis := max(own, key=shape.__getitem__, default=None)) is None:
            return None
        turned, as_it_is = (lanes_in_use(length, self._lanes) for length in (shape[axis], shape[-1]))
        turning_back = _TURNING / math.prod(step.terms) if step.out.buffer in self._leaving else 0
        return axis if axis == len(shape) - 1 or 1 / turned + turning_back < 1.25 / as_it_is else None

    def _in_order(self, view: View, by: int, origin: Origin) -> View:
        """The view in a buffer that is turned by so much, which is copied now if there is none."""
        buffer, own = view.buffer, self._turns.get(view.buffer, 1)
        if by == own == 1:
            return view
        if (buffer, by) not in self._copies:
            self._copies[buffer, by] = new = buffer if by == 1 else replace(buffer)
            if buffer.role == "constant":
                self.constants[new] = frozen(np.ascontiguousarray(self.constants[buffer].reshape(-1, by).T))
            else:
                row = own if by == 1 else by
                cells = View.of(buffer, (buffer.size // row, row))
                source = self._in_order(cells, own if by == 1 else 1, origin)
                copy = basic.copy.on((kind_of(buffer.dtype),))
                self.steps.append(Map(self._in_order(cells, by, origin), copy, (source,), origin))
        turned = _turned(view, by)
        assert turned
        return turned.on(self._copies[buffer, by])
