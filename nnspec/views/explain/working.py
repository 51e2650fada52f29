"""How a layer's steps are written out. `explain` puts one cell's figures in, and a page leaves blanks for them."""

import operator
from collections.abc import Callable, Sequence
from typing import assert_never

from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Gather, Map, Operation, RowSum, Scan, Scatter, Step, operations
from nnspec.layers import masking
from nnspec.numerics import basic
from nnspec.numerics.expression import Value
from nnspec.numerics.formula import Formula
from nnspec.numerics.piecewise import choose
from nnspec.views.explain.definitions import Symbols, wording_of
from nnspec.views.explain.expressions import written
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.stages import stages_of
from nnspec.views.explain.terms import ZERO, Term, call

_OPERATIONS: dict[str, Callable[..., Term]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": lambda a, b: a.squared() if a is b else a * b,
    "divide": operator.truediv,
    "negate": operator.neg,
    "abs": abs,
    "sqrt": lambda a: call("√", a),
}
_FUNCTION_NAMES = {"clip_below": "max", "clip_above": "min", "maximum": "max", "minimum": "min", "log": "ln"}
_STATISTIC_NAMES = {"maximum": "max", "add": "sum", "log": "logsum"}
DEEPEST = 12
"""Beyond this many steps a figure stands for its working, so that no line grows without bound."""

Read = Callable[[View], Term]
IfZero = Callable[[View, Callable[[], Term], Callable[[], Term]], Term]
"""Chooses by a view's cell: the first term if that is zero, and else the second."""


class Working:
    def __init__(self, values: LayerValues) -> None:
        self._values = values
        self._example, self._node = values.example, values.node
        self._wording = wording_of(self._example.network, self._node)
        self._symbols = Symbols.of(self._node, self._wording)
        self._sources = {view.buffer for view in self._node.inputs}
        self._has_labels = not self._sources.isdisjoint(self._example.labels)
        scans = (step for step in self._node.steps if isinstance(step, Scan))
        self._states = {step.out.buffer for step in operations(scans)}
        self._stages = {stage.view.buffer: stage for stage in stages_of(self._node, self._wording)}
        self._statistic_names = _statistic_buffers(self._node.steps)

    def _is_shown(self, buffer: Buffer) -> bool:
        """Whether a reader knows its values from elsewhere, so that a figure stands for their working."""
        is_sum = self._node.pre is not None and buffer is self._node.pre.buffer
        return is_sum or buffer.role == "constant" or buffer in self._sources or buffer in self._stages

    def _as_written(self, read: Read) -> Term | None:
        """A user's formula is shown as it was written, and not as the steps that it became."""
        if not (expression := self._wording.expression):
            return None
        views = dict(zip(self._wording.operands, self._node.inputs, strict=True))
        views |= {field: slot.view for field, slot in self._node.slots.items()}
        return written(expression, {name: read(v.broadcast(self._node.shape)) for name, v in views.items()})

    def _mapped(self, step: Map, read: Read, read_level: Read, if_zero: IfZero) -> Term:
        """Of a formula that obeys a mask, only the branch that a cell takes. `read_level` adds no depth."""
        views = step.operands
        if step.formula is choose:
            return if_zero(views[0], lambda: read(views[2]), lambda: read_level(views[1]))
        if step.formula is masking.kept_power:
            return if_zero(views[0], lambda: ZERO, lambda: call("exp", read(views[1]) - read(views[2])))
        if step.formula is masking.proportion:
            return if_zero(views[1], lambda: ZERO, lambda: read(views[0]) / read(views[1]))
        if step.formula is masking.if_finite:
            return read(views[0])
        return self._apply(step.formula, [*map(read, views)])

    def _apply(self, formula: Formula, arguments: list[Term]) -> Term:
        """Short, plain arithmetic is written out, and anything else by the formula's name."""

        def write(node: Value, operands: list[Term | None]) -> Term | None:
            known = [operand for operand in operands if operand]
            if len(known) < len(operands):
                return None
            if node.operation == "constant":
                return self._example.figure(node.detail)
            if node.operation == "call":
                return call(function_name(node.detail), *known)
            return _OPERATIONS[node.operation](*known) if node.operation in _OPERATIONS else None

        dtype = self._example.network.dtype
        given: list[Term | None] = [*arguments]
        written = formula.replay(dtype, given, write) if formula.operations(dtype) <= 8 else None
        return written or call(function_name(formula), *arguments)


def function_name(formula: Formula) -> str:
    return _FUNCTION_NAMES.get(formula.name, formula.name)


def _statistic_buffers(steps: Sequence[Step]) -> dict[Buffer, str]:
    """Names for the results of sums and maxima that several cells read."""
    made_by: dict[Buffer, Operation] = {}
    folded: set[Buffer] = set()
    names = {}
    for step in operations(steps):
        made_by[step.out.buffer] = step
        for view in step.operands:
            if view.buffer in folded and view.size > view.buffer.size:
                names[view.buffer] = _statistic_name(made_by[view.buffer], made_by)
        if isinstance(step, Fold) or any(v.buffer in folded and v.buffer not in names for v in step.operands):
            folded.add(step.out.buffer)
    return names


def _statistic_name(step: Operation, made_by: dict[Buffer, Operation]) -> str:
    match step:
        case Map() if step.formula is basic.divide and isinstance(made_by.get(step.operands[0].buffer), Fold):
            return "mean"
        case Map() | Fold():
            return _STATISTIC_NAMES.get(step.formula.name, step.formula.name)
        case Dot() | Scatter() | RowSum():
            return "sum"
        case Gather():
            return "picked"
        case _:
            assert_never(step)
