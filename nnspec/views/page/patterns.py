"""The sums of `explain` for all of a layer's cells at once: each step as a pattern over its views."""

from collections.abc import Iterator
from typing import Any, assert_never

from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Gather, Map, Operation, RowSum, Scatter, operations
from nnspec.numerics import basic
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.notation import translate
from nnspec.views.explain.terms import Term, call, listed
from nnspec.views.explain.working import Working, function_name
from nnspec.views.page.blanks import Pattern, blank, pattern
from nnspec.views.page.machine import Machine

Line = dict[str, Any]


class Patterns(Working):
    """Where `Sums` would read a value, this leaves a blank that says where to read it, and how to show it."""

    def __init__(self, values: LayerValues, machine: Machine) -> None:
        super().__init__(values)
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
            working = self._as_written(self._operand) or self._expanded(View.of(result.buffer, node.shape))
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

    def _operand(self, view: View) -> Term:
        if name := self._statistic_names.get(view.buffer):
            return self._at("statistic", view, name)
        return self._figure(view) if self._is_shown(view.buffer) else self._at("inner", view)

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
                return call(function_name(step.formula), terms)
            case Gather():
                return self._at("picked", step.indices, self._operand(step.table))
            case Scatter() | RowSum():  # Only the way back has these.
                return self._figure(step.out)
            case _:
                assert_never(step)

    def _map(self, step: Map) -> Term:
        return self._mapped(
            step,
            self._operand,
            lambda view: blank("level", self._operand(view)),
            lambda view, so, otherwise: self._at("ifZero", view, so(), otherwise()),
        )

    def _sum(self, step: Dot) -> Term:
        left, right = (
            blank("shallow", self._operand(view)) if view.buffer in self._states else self._operand(view)
            for view in (step.left, step.right)
        )
        bias = [self._operand(step.bias)] if step.bias else []
        return blank("total", blank("each", step.terms, left * right), *bias)
