"""Patterns for layers on integers. A line shows each rescaling whole, where `explain` shows its two roundings."""

import numpy as np

from nnspec.backends.source.layout import coordinates, look_up
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import OUT, Scaling, qualified
from nnspec.ir.steps import Dot, Fold, Gather, Map, Operation
from nnspec.numerics import basic, fixed_point
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.terms import TWO, Term, call
from nnspec.views.page.blanks import blank
from nnspec.views.page.machine import Machine
from nnspec.views.page.patterns import Line, Patterns


def patterns_of(values: LayerValues, machine: Machine) -> Patterns:
    ends = {qualified(values.node.name, OUT), *values.node.source_names}
    is_real = ends.isdisjoint(values.example.network.names.scalings)
    return (Patterns if is_real else IntegerPatterns)(values, machine)


class IntegerPatterns(Patterns):
    def __init__(self, values: LayerValues, machine: Machine) -> None:
        super().__init__(values, machine)
        scalings = self._example.network.names.scalings
        self._own = scalings.get(qualified(self._node.name, OUT))
        self._given = [scalings[name] for name in self._node.source_names if name in scalings]

    def lines(self, buffer: Buffer) -> list[Line]:
        """An activation on integers is part of the last rounding, or a table."""
        if not self._own:
            return super().lines(buffer)
        out = self._node.out
        return [
            self._line("a", self._expanded(out), self._figure(out)) | {"isOwn": True},
            self._line("real", self._meaning(self._own, out), self._at("real", out)),
        ]

    def _step(self, step: Operation) -> Term:
        if isinstance(step, Gather) and self._node.layer.type == "activation":
            (x,), activation = self._node.inputs, self._node.layer.activation
            if activation.is_elementwise:
                return call("table", call(activation.type, self._meaning(self._given[0], x)))
            return call(
                "table",
                call("exp", -self._example.figure(self._given[0].scale) * self._operand(step.indices)),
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
                scaled = call("rescale", self._less(x, views[1]), self._factor(views[2], views[3]))
            case fixed_point.quantize | fixed_point.quantize_ties_even:
                scaled = call("round", x / others[0])
            case fixed_point.dequantize:
                return others[0] * self._less(x, views[2])
            case fixed_point.widen:
                wide = self._less(x, views[1]) * TWO ** Term(str(fixed_point.HEADROOM))
                return call("rescale", wide, self._factor(views[2], views[3]))
            case fixed_point.centred_product:
                return self._less(x, views[1]) * self._less(others[1], views[3])
            case fixed_point.average:
                return call("clamp", call("round", x / others[0]), *others[1:])
            case fixed_point.hold:
                return call("clamp", x, *others)
            case _:
                return super()._map(step)
        return call("clamp", self._plus(scaled, self._number(views[-3])), *others[-2:])

    def _sum(self, step: Dot) -> Term:
        """The step has the input's zero point in its bias. Here it is back beside each input, as runtimes have it."""
        slots = self._node.slots
        weight = self._less_its_zero(step) if "weight_zero_point" in slots else self._operand(step.left)
        product = weight * self._plus(self._operand(step.right), -self._given[0].zero_point)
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

    def _meaning(self, scaling: Scaling, view: View) -> Term:
        return self._example.figure(scaling.scale) * self._plus(self._figure(view), -scaling.zero_point)

    def _number(self, view: View) -> int:
        return int(self._values.flat(view.buffer)[0])

    def _less(self, term: Term, zero_point: View) -> Term:
        return self._plus(term, -self._number(zero_point))

    def _plus(self, term: Term, number: int) -> Term:
        return blank("add", term, self._example.figure(np.int64(number))) if number else term
