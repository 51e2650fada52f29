"""The sums of `explain` for all of a layer's cells at once: each step as a pattern over its views."""

from collections.abc import Iterator
from typing import Any, assert_never

from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Gather, Map, Operation, RowSum, Scatter, operations
from nnspec.layers import masking
from nnspec.numerics import basic
from nnspec.numerics.piecewise import choose
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.notation import translate
from nnspec.views.explain.sums import Index, Sums, Walk, _name
from nnspec.views.explain.terms import ZERO, Term, call, listed
from nnspec.views.page.blanks import Pattern, blank, pattern
from nnspec.views.page.machine import Machine

_NO_WALK = Walk([], [])
"""The page does the walking."""

Line = dict[str, Any]


class Patterns(Sums):
    """Where `Sums` would read a value, this leaves a blank that says where to read it, and how to show it."""

    def __init__(self, values: LayerValues, machine: Machine) -> None:
        super().__init__(values, 0)
        self._machine = machine

    def steps(self) -> Iterator[tuple[View, Pattern]]:
        """The cells that each step writes, and its working for one of them."""
        return ((step.out, pattern(self._step(step))) for step in operations(self._node.steps))

    def lines(self, buffer: Buffer) -> list[Line]:
        """What leads to a cell of the layer's values, or of one of its parts."""
        node, activation = self._node, self._node.layer.activation
        if stage := self._stages.get(buffer):
            working = self._expanded(stage.view)
            is_cellwise = all(isinstance(s, Map) for s in operations(node.steps) if s.out.buffer is buffer)
            sides = [working, blank("shallow", working)][: 1 + is_cellwise]
            return [self._line(stage.symbol, *sides, self._figure(stage.view)) | {"isIndexed": True}]
        lines = []
        if node.pre or activation.is_identity:
            result = node.pre or node.out
            working = self._result(_NO_WALK, result.buffer, 0)
            sides = [blank("named", working)] * self._has_labels + [working, self._figure(result)]
            lines.append(
                self._line(self._symbols.z if node.pre else self._symbols.a, *sides) | {"isOwn": True}
            )
        if not activation.is_identity:
            z = self._figure(node.before_activation)
            working = call(activation.type, z) if activation.is_elementwise else self._expanded(node.out)
            lines.append(self._line(self._symbols.a, working, self._figure(node.out)))
        return lines

    def _line(self, symbol: str, *sides: Term) -> Line:
        return {"symbol": translate(symbol), "sides": [*map(pattern, sides)]}

    def _at(self, word: str, view: View, *arguments: object) -> Term:
        return blank(word, self._machine.view(view), *arguments)

    def _figure(self, view: View) -> Term:
        return self._at("source" if view.buffer in self._sources else "figure", view)

    def _expanded(self, view: View) -> Term:
        return self._at("expanded", view)

    def _expand(self, walk: Walk, buffer: Buffer, cell: int) -> Term:
        return self._expanded(View.of(buffer, self._node.shape))

    def _read(self, walk: Walk, view: View, index: Index) -> Term:
        buffer, node = view.buffer, self._node
        if name := self._statistic_names.get(buffer):
            return self._at("statistic", view, name)
        is_shown = (
            buffer in self._sources or buffer in self._stages or (node.pre and buffer is node.pre.buffer)
        )
        return self._figure(view) if is_shown or buffer.role == "constant" else self._at("inner", view)

    def _operand(self, view: View) -> Term:
        return self._read(_NO_WALK, view, ())

    def _step(self, step: Operation) -> Term:
        match step:
            case Map():
                return self._map(step)
            case Dot():
                return self._sum(step)
            case Fold():
                terms = blank("each", step.window, listed([*map(self._operand, step.operands)]))
                if step.formula.general is basic.add:
                    return blank("total", blank("each", step.window, self._operand(step.operands[0])))
                return call(_name(step.formula), terms)
            case Gather():
                return self._at("picked", step.indices, self._operand(step.table))
            case Scatter() | RowSum():  # Only the way back has these.
                return self._figure(step.out)
            case _:
                assert_never(step)

    def _map(self, step: Map) -> Term:
        """Of a formula that obeys a mask, only the branch that a cell takes."""
        views, terms = step.operands, [*map(self._operand, step.operands)]
        if step.formula is choose:
            return self._at("ifZero", views[0], terms[2], blank("level", terms[1]))
        if step.formula is masking.kept_power:
            return self._at("ifZero", views[0], ZERO, call("exp", terms[1] - terms[2]))
        if step.formula is masking.proportion:
            return self._at("ifZero", views[1], ZERO, terms[0] / terms[1])
        return terms[0] if step.formula is masking.if_finite else self._apply(step.formula, terms)

    def _sum(self, step: Dot) -> Term:
        left, right = (
            blank("shallow", self._operand(view)) if view.buffer in self._states else self._operand(view)
            for view in (step.left, step.right)
        )
        bias = [self._operand(step.bias)] if step.bias else []
        return blank("total", blank("each", step.terms, left * right), *bias)
