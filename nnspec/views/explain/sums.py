"""One neuron's arithmetic, read back from the steps that computed it."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, assert_never

from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Gather, Map, Operation, RowSum, Scan, Scatter, Step, operations
from nnspec.layers import masking
from nnspec.numerics import basic
from nnspec.numerics.expression import Value
from nnspec.numerics.formula import Formula
from nnspec.numerics.piecewise import choose
from nnspec.views.explain.definitions import Symbols, wording_of
from nnspec.views.explain.document import Line, line
from nnspec.views.explain.example import place, unravel
from nnspec.views.explain.expressions import written
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.stages import stages_of
from nnspec.views.explain.terms import ZERO, Term, call, listed, products, some, total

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
_DEEPEST = 12
"""Beyond this many steps a figure stands for its working, so that no line grows without bound."""

Index = tuple[int, ...]
Cell = tuple[Buffer, int]


class Worked(NamedTuple):
    statistics: list[Line]
    """What several neurons share, such as a mean."""
    lines: list[Line]
    parameters: list[Cell]
    """The parameters' cells that the lines show."""


class Walk(NamedTuple):
    """One walk back from a cell to the layer's inputs and parameters."""

    statistics: list[Line]
    parameters: list[Cell]
    stop: Buffer | None = None
    named: bool = False
    """Whether inputs appear by name."""
    depth: int = 0


class Sums:
    def __init__(self, values: LayerValues, most_terms: int) -> None:
        self._values, self._most = values, most_terms
        self._example, self._node = values.example, values.node
        self._wording = wording_of(self._example.network, self._node)
        self._symbols = Symbols.of(self._node, self._wording)
        self._sources = {view.buffer for view in self._node.inputs}
        self._has_labels = not self._sources.isdisjoint(self._example.labels)
        scans = (step for step in self._node.steps if isinstance(step, Scan))
        self._states = {step.out.buffer for step in operations(scans)}
        self._stages = {stage.view.buffer: stage for stage in stages_of(self._node, self._wording)}
        self._statistics: dict[Cell, list[Line]] = {}
        self._statistic_names = _statistic_buffers(self._node.steps)

    def of_stage(self, buffer: Buffer, cell: int) -> Worked:
        """A cell of one of the layer's parts, from the parts before it; then its last operation by itself."""
        walk, step = Walk([], []), self._values.writer(buffer, cell)[0]
        sides = [self._expand(walk, buffer, cell)]
        if isinstance(step, Map):
            sides.append(self._expand(Walk([], [], depth=_DEEPEST), buffer, cell))
        own = line(self._stages[buffer].at(cell), *sides, self._value(buffer, cell))
        return Worked(walk.statistics, [own], walk.parameters)

    def of_cell(self, buffer: Buffer, cell: int) -> list[Worked]:
        """All that leads to one value of the layer."""
        if self._stages:
            return [self.of_stage(buffer, cell)]
        return [self.of_layer(cell), self.of_activation(cell)]

    def of_layer(self, cell: int) -> Worked:
        """The layer's own arithmetic, up to its activation."""
        node, result = self._node, (self._node.pre or self._node.out).buffer
        if not node.pre and not node.layer.activation.is_identity:
            return Worked([], [], [])
        symbol = self._symbols.z if node.pre else self._symbols.a
        walk, value = Walk([], []), self._value(result, cell)
        term = named = self._result(walk, result, cell)
        is_copy = term == self._example.figure(self._values.flat(result)[cell])
        if is_copy or self._has_labels:
            named = self._result(Walk([], [], named=True), result, cell)
        if is_copy or term == named:
            return Worked(walk.statistics, [line(symbol, named, value)], walk.parameters)
        return Worked(walk.statistics, [line(symbol, named), line("", term, value)], walk.parameters)

    def of_activation(self, cell: int) -> Worked:
        activation = self._node.layer.activation
        if activation.is_identity:
            return Worked([], [], [])
        z, a = self._node.before_activation.buffer, self._node.out.buffer
        walk = Walk([], [], stop=z)
        term = (
            call(activation.type, self._read(walk, View.of(z, (z.size,)), (cell,)))
            if activation.is_elementwise
            else self._expand(walk, a, cell)
        )
        return Worked(walk.statistics, [line(self._symbols.a, term, self._value(a, cell))], [])

    def _result(self, walk: Walk, buffer: Buffer, cell: int) -> Term:
        """A user's formula is shown as it was written, and not as the steps that it became."""
        if not (expression := self._wording.expression):
            return self._expand(walk, buffer, cell)
        node, index = self._node, unravel(cell, self._node.shape)
        views = dict(zip(self._wording.operands, node.inputs, strict=True))
        views |= {field: slot.view for field, slot in node.slots.items()}
        return written(
            expression, {n: self._read(walk, view.broadcast(node.shape), index) for n, view in views.items()}
        )

    def _value(self, buffer: Buffer, cell: int) -> Term:
        return self._example.figures(buffer)(self._values.flat(buffer)[cell])

    def _called(self, walk: Walk, buffer: Buffer, cell: int) -> Term | None:
        """What a worksheet has in place of an earlier result's figure."""
        if buffer in self._sources:
            return self._example.operand(buffer, cell)
        if buffer in self._stages:
            return Term(self._stages[buffer].at(cell))
        if buffer in self._statistic_names:
            return Term(self._statistic_names[buffer])
        return Term(self._symbols.z + place(cell, self._node.shape)) if buffer is walk.stop else None

    def _read(self, walk: Walk, view: View, index: Index) -> Term:
        buffer, cell = view.buffer, view.place(index)
        if walk.named and buffer in self._sources:
            return Term(self._example.label(buffer, cell))
        if buffer.role == "constant":
            walk.parameters.append((buffer, cell))
        elif buffer in self._statistic_names:
            walk.statistics.extend(self._statistic(walk, buffer, cell))
        elif buffer not in (walk.stop, *self._stages) and buffer not in self._sources:
            step = self._values.writer(buffer, cell)[0]
            if walk.depth < _DEEPEST or (isinstance(step, Map) and step.formula.general is basic.copy):
                return self._expand(walk._replace(depth=walk.depth + 1), buffer, cell)
        return (self._example.is_worksheet and self._called(walk, buffer, cell)) or self._value(buffer, cell)

    def _expand(self, walk: Walk, buffer: Buffer, cell: int) -> Term:
        step, own = self._values.writer(buffer, cell)
        index = unravel(own, step.out.shape)
        match step:
            case Map():
                return self._masked(walk, step, index) or self._apply(
                    step.formula, [self._read(walk, view, index) for view in step.operands]
                )
            case Dot():
                return self._dot(walk, step, index)
            case Fold():
                return self._fold(walk, step, index)
            case Gather():
                return self._read(walk, step.table, (*index, int(self._values.array(step.indices)[index])))
            case Scatter() | RowSum():  # Only the way back has these.
                return self._value(buffer, cell)
            case _:
                assert_never(step)

    def _masked(self, walk: Walk, step: Map, index: Index) -> Term | None:
        """Of a formula that obeys a mask, only the branch that this cell takes. All values here are finite."""

        def read(number: int, walk: Walk = walk) -> Term:
            return self._read(walk, step.operands[number], index)

        def is_zero(number: int) -> bool:
            return bool(self._values.array(step.operands[number])[index] == 0)

        if step.formula is choose:
            return read(2) if is_zero(0) else read(1, walk._replace(depth=walk.depth - 1))
        if step.formula is masking.kept_power:
            return ZERO if is_zero(0) else call("exp", read(1) - read(2))
        if step.formula is masking.proportion:
            return ZERO if is_zero(1) else read(0) / read(1)
        return read(0) if step.formula is masking.if_finite else None

    def _statistic(self, walk: Walk, buffer: Buffer, cell: int) -> list[Line]:
        """Its line, after those of the statistics that it needs."""
        if (buffer, cell) not in self._statistics:
            inner = Walk([], [], walk.stop)
            own = line(
                self._statistic_names[buffer], self._expand(inner, buffer, cell), self._value(buffer, cell)
            )
            self._statistics[buffer, cell] = [*dict.fromkeys(inner.statistics), own]
        return self._statistics[buffer, cell]

    def _each(self, shape: Index, term: Callable[[Index], Term]) -> list[Term]:
        return some(math.prod(shape), self._most, lambda at: term(unravel(at, shape)))

    def _dot(self, walk: Walk, step: Dot, index: Index) -> Term:
        def factor(view: View, k: Index) -> Term:
            # The state of the turn before stands as a figure, or each line would hold all earlier turns.
            return self._read(
                walk._replace(depth=_DEEPEST) if view.buffer in self._states else walk, view, index + k
            )

        def term(at: int) -> Term:
            k = unravel(at, step.terms)
            return factor(step.left, k) * factor(step.right, k)

        weights, values = self._values.array(step.left)[index], self._values.array(step.right)[index]
        terms = products(weights, values, self._most, term)
        return total([*terms, self._read(walk, step.bias, index)] if step.bias else terms)

    def _fold(self, walk: Walk, step: Fold, index: Index) -> Term:
        def operands(k: Index) -> list[Term]:
            return [self._read(walk, operand, index + k) for operand in step.operands]

        if step.formula.general is basic.add:
            return total(self._each(step.window, lambda k: operands(k)[0]))
        return call(_name(step.formula), *self._each(step.window, lambda k: listed(operands(k))))

    def _apply(self, formula: Formula, arguments: list[Term]) -> Term:
        """Short, plain arithmetic is written out, and anything else by the formula's name."""

        def write(node: Value, operands: list[Term | None]) -> Term | None:
            known = [operand for operand in operands if operand]
            if len(known) < len(operands):
                return None
            if node.operation == "constant":
                return self._example.figure(node.detail)
            if node.operation == "call":
                return call(_name(node.detail), *known)
            return _OPERATIONS[node.operation](*known) if node.operation in _OPERATIONS else None

        dtype = self._example.network.dtype
        given: list[Term | None] = [*arguments]
        written = formula.replay(dtype, given, write) if formula.operations(dtype) <= 8 else None
        return written or call(_name(formula), *arguments)


def _name(formula: Formula) -> str:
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
