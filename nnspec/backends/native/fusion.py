"""Joining steps whose values nothing else needs, so that those stay in registers. The bits do not change."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from nnspec.backends.native.layout import unit_axis
from nnspec.ir.memory import Buffer, View, merge_axes
from nnspec.ir.program import Program
from nnspec.ir.steps import Dot, Map, Operation, Scan, operations
from nnspec.numerics import basic
from nnspec.numerics.expression import Value
from nnspec.numerics.formula import Formula
from nnspec.typing import DType

# Numbers of operations. More would take long to compile, and gain little.
_AFTER_A_SUM = 3
_IN_A_MAP = 200


class Finished(NamedTuple):
    """A `Dot` whose every result goes through a formula of one argument."""

    dot: Dot
    formula: Formula | None

    @property
    def out(self) -> View:
        return self.dot.out


Joined = Operation | Finished


class Turns(NamedTuple):
    """What becomes of a `Scan`."""

    turns: int
    body: list[Joined]


def fused(program: Program) -> list[Joined | Turns]:
    uses = Counter(view.buffer for step in operations(program.steps) for view in (step.out, *step.operands))
    uses.update(view.buffer for view in program.outputs.values())
    passing = {buffer for buffer, count in uses.items() if count == 2}
    steps = _Steps(passing, program.dtype, in_turns=False)
    for step in program.steps:
        if isinstance(step, Scan):
            body = _Steps(passing, program.dtype, in_turns=True)
            for operation in step.body:
                body.add(operation)
            steps.add(Turns(step.turns, [each for each in body.all() if not isinstance(each, Turns)]))
        else:
            steps.add(step)
    return list(steps.all())


class _Steps:
    """A step that is joined to a later one runs in that one's place, which is safe since cells keep their values."""

    def __init__(self, passing: set[Buffer], dtype: DType, in_turns: bool) -> None:
        self._passing, self._dtype, self._in_turns = passing, dtype, in_turns
        self._steps: dict[object, Joined | Turns] = {}
        """In order. One whose result has a single reader is found by its buffer."""

    def all(self) -> Iterable[Joined | Turns]:
        return self._steps.values()

    def add(self, step: Joined | Turns) -> None:
        if isinstance(step, Map):
            for at in reversed(range(len(step.operands))):
                step = self._inlined(step, at) or step
            step = self._finishing(step) or step
        buffer = None if isinstance(step, Turns) else step.out.buffer
        self._steps[buffer if buffer in self._passing else object()] = step

    def _inlined(self, step: Map, at: int) -> Map | None:
        read = step.operands[at]
        if not isinstance(first := self._steps.get(read.buffer), Map):
            return None
        operands = [self._carried(read, first.out, view) for view in first.operands]
        views = [view for view in operands if view]
        axis = unit_axis(step.out, len(step.out.shape))
        are_copies = first.formula.general is step.formula.general is basic.copy
        fills_lanes = are_copies or axis is None or all(view.strides[axis] in (0, 1) for view in views)
        size = first.formula.operations(self._dtype) + step.formula.operations(self._dtype)
        if len(views) < len(operands) or not fills_lanes or size > _IN_A_MAP:
            return None
        del self._steps[read.buffer]
        joined = (*step.operands[:at], *views, *step.operands[at + 1 :])
        return step._replace(formula=_composed(step.formula, at, first.formula), operands=joined)

    def _finishing(self, step: Map) -> Finished | None:
        read, first = step.operands[0], self._steps.get(step.operands[0].buffer)
        if not isinstance(first, Dot | Finished) or step.formula.kinds != ("real",):
            return None
        dot, before = (first, None) if isinstance(first, Dot) else first
        formula = _composed(step.formula, 0, before or basic.copy)
        out, rank = self._carried(dot.out, read, step.out), len(dot.out.shape)
        if not out or unit_axis(out, rank) != unit_axis(dot.out, rank):
            return None
        if formula.operations(self._dtype) > _AFTER_A_SUM:
            return None
        del self._steps[read.buffer]
        return Finished(dot._replace(out=out), None if formula is basic.copy else formula)

    def _carried(self, view: View, source: View, target: View) -> View | None:
        """Where `source` and `target` pair cells: those of `target` that go with the cells of `view`."""
        if view == source:
            return target
        if self._in_turns or not (view.covers and source.covers) or view.offset or source.offset:
            return None
        order = sorted(range(len(source.shape)), key=lambda axis: -source.strides[axis])
        source, target = source.transpose(order), target.transpose(order)
        lengths, steps = merge_axes(source.shape, (source.strides, target.strides))
        strides = []
        for n, stride in zip(view.shape, view.strides, strict=True):
            within = (
                stride // own * other
                for length, own, other in zip(lengths, *steps, strict=True)
                if stride % own == 0 and own * length % (stride * n) == 0
            )
            if (found := next(within, None) if n > 1 else 0) is None:
                return None
            strides.append(found)
        return View(target.buffer, view.shape, tuple(strides), target.offset)


@cache
def _composed(outer: Formula, at: int, inner: Formula) -> Formula:
    """`outer`, with the result of `inner` as one argument, and that's arguments in its place."""
    if basic.copy in (outer.general, inner.general):
        return inner if outer.general is basic.copy else outer
    stop = at + len(inner.kinds)

    def both(*values: Value) -> Value:
        return outer(*values[:at], inner(*values[at:stop]), *values[stop:])

    kinds = (*outer.kinds[:at], *inner.kinds, *outer.kinds[at + 1 :])
    return Formula(both, f"{outer.name}_{inner.name}", arguments=len(kinds)).on(kinds)
