"""One neuron's arithmetic, read back from the steps that computed it."""

import math
from collections.abc import Callable
from typing import NamedTuple, assert_never

from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Gather, Map, RowSum, Scatter
from nnspec.numerics import basic
from nnspec.views.explain.document import Line, line
from nnspec.views.explain.example import place, unravel
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.terms import Term, call, listed, products, some, total
from nnspec.views.explain.working import DEEPEST, Working, function_name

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


class Sums(Working):
    def __init__(self, values: LayerValues, most_terms: int) -> None:
        super().__init__(values)
        self._most = most_terms
        self._statistics: dict[Cell, list[Line]] = {}

    def of_stage(self, buffer: Buffer, cell: int) -> Worked:
        """A cell of one of the layer's parts, from the parts before it; then its last operation by itself."""
        walk, step = Walk([], []), self._values.writer(buffer, cell)[0]
        sides = [self._expand(walk, buffer, cell)]
        if isinstance(step, Map):
            sides.append(self._expand(Walk([], [], depth=DEEPEST), buffer, cell))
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
        index = unravel(cell, self._node.shape)
        return self._as_written(lambda view: self._read(walk, view, index)) or self._expand(
            walk, buffer, cell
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
        elif buffer is not walk.stop and not self._is_shown(buffer):
            step = self._values.writer(buffer, cell)[0]
            if walk.depth < DEEPEST or (isinstance(step, Map) and step.formula.general is basic.copy):
                return self._expand(walk._replace(depth=walk.depth + 1), buffer, cell)
        return (self._example.is_worksheet and self._called(walk, buffer, cell)) or self._value(buffer, cell)

    def _expand(self, walk: Walk, buffer: Buffer, cell: int) -> Term:
        step, own = self._values.writer(buffer, cell)
        index = unravel(own, step.out.shape)
        match step:
            case Map():
                return self._map(walk, step, index)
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

    def _map(self, walk: Walk, step: Map, index: Index) -> Term:
        return self._mapped(
            step,
            lambda view: self._read(walk, view, index),
            lambda view: self._read(walk._replace(depth=walk.depth - 1), view, index),
            lambda view, so, otherwise: so() if self._values.array(view)[index] == 0 else otherwise(),
        )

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
                walk._replace(depth=DEEPEST) if view.buffer in self._states else walk, view, index + k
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
        return call(function_name(step.formula), *self._each(step.window, lambda k: listed(operands(k))))
