"""Patterns for layers on integers. A line shows each rescaling whole, where `explain` shows its two roundings."""

import numpy as np

from nnspec.backends.source.layout import coordinates, look_up
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Gather, Map, Operation
from nnspec.numerics import basic, fixed_point
from nnspec.views.explain.integers import less, meaning
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.terms import TWO, Term, call
from nnspec.views.page.blanks import blank
from nnspec.views.page.machine import Machine
from nnspec.views.page.patterns import Line, Patterns


def patterns_of(values: LayerValues, machine: Machine) -> Patterns:
    return (IntegerPatterns if values.has_integers else Patterns)(values, machine)


class IntegerPatterns(Patterns):
    def lines(self, buffer: Buffer) -> list[Line]:
        """An activation on integers is part of the last rounding, or a table."""
        if not self._values.scaling:
            return super().lines(buffer)
        out = self._node.out
        return [
            self._line("a", self._expanded(out), self._figure(out)) | {"isOwn": True},
            self._line(
                "real", meaning(self._example, self._values.scaling, self._figure(out)), self._at("real", out)
            ),
        ]

    def _step(self, step: Operation) -> Term:
        if isinstance(step, Gather) and self._node.layer.type == "activation":
            (x,), activation = self._node.inputs, self._node.layer.activation
            (scaling,) = self._values.source_scalings
            if activation.is_elementwise:
                return call("table", call(activation.type, meaning(self._example, scaling, self._figure(x))))
            return call(
                "table",
                call("exp", -self._example.figure(scaling.scale) * self._operand(step.indices)),
            )
        if isinstance(step, Fold) and step.formula.general is basic.add and step.start:
            return super()._step(step) + self._example.figure(np.int64(step.start))
        return super()._step(step)

    def _map(self, step: Map) -> Term:
        views, (x, *others) = step.operands, map(self._operand, step.operands)
        match step.formula.general:
            case fixed_point.requantize | fixed_point.requantize_ties_up | fixed_point.requantize_either_way:
                scaled = call("rescale", self._aside("sum", views[0]), self._factor(views[1], views[2]))
            case fixed_point.requantize_as_doubles:
                scaled = call("rescale", self._aside("sum", views[0]), self._factor(views[1], views[3]))
            case fixed_point.requantize_in_floats:
                scaled = call("round", self._aside("sum", views[0]) * others[0])
            case fixed_point.move:
                scaled = call("rescale", less(x, self._number(views[1])), self._factor(views[2], views[3]))
            case fixed_point.quantize | fixed_point.quantize_ties_even:
                scaled = call("round", x / others[0])
            case fixed_point.dequantize:
                return others[0] * less(x, self._number(views[2]))
            case fixed_point.widen:
                wide = less(x, self._number(views[1])) * TWO ** Term(str(fixed_point.HEADROOM))
                return call("rescale", wide, self._factor(views[2], views[3]))
            case fixed_point.centred_product:
                return less(x, self._number(views[1])) * less(others[1], self._number(views[3]))
            case fixed_point.average:
                return call("clamp", call("round", x / others[0]), *others[1:])
            case fixed_point.hold:
                return call("clamp", x, *others)
            case _:
                return super()._map(step)
        return call("clamp", less(scaled, -self._number(views[-3])), *others[-2:])

    def _sum(self, step: Dot) -> Term:
        """The step has the input's zero point in its bias. Here it is back beside each input, as runtimes have it."""
        slots = self._node.slots
        weight = self._less_its_zero(step) if "weight_zero_point" in slots else self._operand(step.left)
        product = weight * less(self._operand(step.right), self._values.source_scalings[0].zero_point)
        bias = (
            [self._operand(step.bias.on(slots["bias"].view.buffer))] if step.bias and "bias" in slots else []
        )
        return blank("total", blank("each", step.terms, product), *bias)

    def _less_its_zero(self, step: Dot) -> Term:
        """The step reads a table of the differences. These are the parameters that it was made from."""
        slot, zeros = self._node.slots["weights"], self._node.slots["weight_zero_point"].view
        by_neuron = slot.view.transpose((1, 0)) if slot.transposed else slot.view
        places = coordinates(step.left, by_neuron.shape)
        assert places
        return self._operand(look_up(by_neuron, places)) - self._operand(look_up(zeros, places[:1]))

    def _aside(self, symbol: str, view: View) -> Term:
        return self._at("statistic", view, symbol)

    def _factor(self, multipliers: View, shifts: View) -> Term:
        """The real number that each multiplier and shift stand for."""
        m, s = (self._values.flat(view.buffer) for view in (multipliers, shifts))
        factors = self._machine.constant(np.ldexp(m.astype(np.float64), s.astype(int) - 31))
        return self._figure(multipliers.on(factors.buffer))

    def _number(self, view: View) -> int:
        return int(self._values.flat(view.buffer)[0])
