"""An integer neuron's sum and each of its roundings, read back from the steps that computed it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import OUT, Scaling, qualified
from nnspec.ir.steps import Dot, Fold, Gather, Map
from nnspec.numerics import basic, fixed_point
from nnspec.views.explain.document import Line, line
from nnspec.views.explain.example import Example, unravel
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.notation import MINUS
from nnspec.views.explain.sums import Index, Sums, Walk, Worked
from nnspec.views.explain.terms import TWO, Term, call, listed, names, products, total
from nnspec.wording import first_few

_UP, _AWAY, _EVEN = "up", "away from zero", "to even"
_ROUND: dict[str, Callable[[Fraction], int]] = {
    _UP: lambda x: math.floor(x + Fraction(1, 2)),
    _AWAY: lambda x: math.floor(abs(x) + Fraction(1, 2)) * (-1 if x < 0 else 1),
    _EVEN: round,
}
_SECOND_TIES = {fixed_point.requantize: _AWAY, fixed_point.requantize_ties_up: _UP}
_QUANTIZING_TIES = {fixed_point.quantize: _AWAY, fixed_point.quantize_ties_even: _EVEN}
_FACTOR = "A factor M is held as a multiplier m, in units of 2 to the power of −31, and a shift s."


def sums_of(values: LayerValues, most_terms: int) -> Sums:
    return (IntegerSums if values.has_integers else Sums)(values, most_terms)


def meaning(example: Example, scaling: Scaling, q: Term) -> Term:
    """The real number that an integer stands for."""
    return example.figure(scaling.scale) * less(q, scaling.zero_point)


class IntegerSums(Sums):
    def __init__(self, values: LayerValues, most_terms: int) -> None:
        super().__init__(values, most_terms)
        self._lines: list[Line] = []
        self.notes = dict.fromkeys(self._meanings())
        """Sentences on the integers, and on the ways of rounding that the lines so far have shown."""

    def _meanings(self) -> Iterator[str]:
        scalings, node = self._example.network.names.scalings, self._node
        alike: defaultdict[Term, list[str]] = defaultdict(list)
        titles = dict(
            zip((*node.source_names, qualified(node.name, OUT)), (*node.sources, node.name), strict=True)
        )
        for name in (name for name in titles if name in scalings):
            alike[meaning(self._example, scalings[name], Term("q"))].append(titles[name])
        found = [f"{term} in {' and '.join(names(layers))}" for term, layers in alike.items()]
        yield f"An integer q stands for {first_few(found, 6)}."
        if self._values.scaling and node.layer.activation.type == "relu":
            yield "The ReLU is the clamp at the zero point."

    def of_layer(self, cell: int) -> Worked:
        """With its activation, which on integers is part of the last rounding, or a table."""
        result, walk, self._lines = (self._node.pre or self._node.out).buffer, Walk([], []), []
        term, value = self._expand(walk, result, cell), self._value(result, cell)
        if term == value:
            term = self._expand(Walk([], [], named=True), result, cell)
        lines = [*self._lines, line("z" if self._node.pre else "a", term, value)]
        if self._values.scaling:
            real = self._values.scaling.real(self._values.flat(result)[cell], self._example.network.dtype)[()]
            lines.append(
                line("real", meaning(self._example, self._values.scaling, value), self._example.figure(real))
            )
        return Worked(walk.statistics, lines, [])

    def of_activation(self, cell: int) -> Worked:
        return Worked([], [], []) if self._values.scaling else super().of_activation(cell)

    def _expand(self, walk: Walk, buffer: Buffer, cell: int) -> Term:
        step, own = self._values.writer(buffer, cell)
        index = unravel(own, step.out.shape)
        if isinstance(step, Gather) and self._node.layer.type == "activation":
            return self._looked_up(own)
        if isinstance(step, Map) and (term := self._rounded(walk, step, index)):
            return term
        return super()._expand(walk, buffer, cell)

    def _rounded(self, walk: Walk, step: Map, index: Index) -> Term | None:
        """The last operation of a step that rounds, after the lines that lead to it."""
        formula, (x, *others) = step.formula.general, (self._at(view, index) for view in step.operands)

        def first() -> Term:
            return self._read(walk, step.operands[0], index)

        match formula:
            case _ if formula in _SECOND_TIES:
                self._lines.append(line("sum", first(), _whole(x)))
                scaled = self._rescaled(x, others[0], others[1], _SECOND_TIES[formula], self._factor(index))
                return _clamped(scaled, *others[2:])
            case fixed_point.requantize_either_way:
                self._lines.append(line("sum", first(), _whole(x)))
                ties = _UP if others[2] else _AWAY
                return _clamped(
                    self._rescaled(x, others[0], others[1], ties, self._factor(index)), *others[3:]
                )
            case fixed_point.requantize_as_doubles:
                double = math.ldexp(others[0] * 2**22 + others[1], others[2] - 53)
                shown = Term(repr(double))
                self._lines += [line("sum", first(), _whole(x)), line("M", *self._factor(index), shown)]
                return _clamped(self._round("r", _whole(x) * shown, Fraction(x * double), _AWAY), *others[3:])
            case fixed_point.requantize_in_floats:
                factor = self._example.figure(others[0])
                self._lines += [line("sum", first(), _whole(x)), line("M", *self._factor(index), factor)]
                exact = Fraction(float(others[0].dtype.type(x) * others[0]))
                return _clamped(self._round("r", _whole(x) * factor, exact, _EVEN), *others[1:])
            case _ if formula in _QUANTIZING_TIES:
                with np.errstate(over="ignore"):
                    steps = Fraction(float(np.clip(x / others[0], -1e15, 1e15)))
                quotient = first() / self._example.figure(others[0])
                return _clamped(self._round("r", quotient, steps, _QUANTIZING_TIES[formula]), *others[1:])
            case fixed_point.dequantize:
                return meaning(self._example, Scaling(others[0], others[1]), first())
            case fixed_point.move:
                self._lines.append(line("x", less(first(), others[0]), _whole(x - others[0])))
                return _clamped(self._rescaled(x - others[0], others[1], others[2], _AWAY), *others[3:])
            case fixed_point.widen:
                self.notes[
                    "Both terms are widened and brought to one scale, and their sum to the result's."
                ] = None
                wide = (x - others[0]) << fixed_point.HEADROOM
                power = TWO ** _whole(fixed_point.HEADROOM)
                self._lines.append(line("term", less(first(), others[0]) * power, _whole(wide)))
                return _whole(self._rescaled(wide, others[1], others[2], _AWAY))
            case fixed_point.centred_product:
                return less(first(), others[0]) * less(self._read(walk, step.operands[2], index), others[2])
            case fixed_point.average:
                mean = self._round("r", first() / _whole(others[0]), Fraction(x, others[0]), _AWAY)
                return _clamped(mean, 0, *others[1:])
            case fixed_point.hold:
                return call("clamp", first(), *map(_whole, others))
            case fixed_point.probability:
                return self._probability(step.operands[0], index, *others)
        return None

    def _at(self, view: View, index: Index) -> Any:
        value = self._values.array(view)[index]
        return int(value) if isinstance(value, np.integer) else value

    def _factor(self, index: Index) -> list[Term]:
        """Of a weighted sum, as the scales give it."""
        if not (self._values.scaling and (slot := self._node.slots.get("weight_scale"))):
            return []
        scale = self._example.array(slot.view)[index[getattr(self._node.layer, "neuron_axis")]]  # noqa: B009
        a, w, to = map(
            self._example.figure, (self._values.source_scalings[0].scale, scale, self._values.scaling.scale)
        )
        return [a * w / to]

    def _rescaled(
        self, x: int, multiplier: int, shift: int, second_ties: str, factor: list[Term] | None = None
    ) -> int:
        """x times a factor."""
        self.notes[_FACTOR] = None
        self._lines += [
            line("M", *factor or (), self._example.figure(math.ldexp(multiplier, shift - 31))),
            Line("m, s", listed([_whole(multiplier), _whole(shift)]).text),
        ]
        term = _whole(x) * TWO ** _whole(shift) if shift > 0 else _whole(x)
        if (grown := x << max(shift, 0)) != (held := min(max(grown, -(2**31)), 2**31 - 1)):
            term = call("clamp", term, _whole(-(2**31)), _whole(2**31 - 1))
        high = self._divided("r1", term * _whole(multiplier), held * multiplier, 31, _UP)
        return self._divided("r2", _whole(high), high, -shift, second_ties) if shift < 0 else high

    def _divided(self, symbol: str, term: Term, value: int, bits: int, ties: str) -> int:
        return self._round(symbol, term / Term((TWO ** _whole(bits)).text), Fraction(value, 2**bits), ties)

    def _round(self, symbol: str, term: Term, exact: Fraction, ties: str) -> int:
        self.notes[f"For {symbol}, ties go {ties}."] = None
        result = _ROUND[ties](exact)
        self._lines.append(line(symbol, call("round", term), call("round", _decimals(exact)), _whole(result)))
        return result

    def _looked_up(self, cell: int) -> Term:
        name = self._node.layer.activation.type
        self.notes[
            f"A table holds the integer for {name}(z), for each of the 256 that the layer can read."
        ] = None
        q = self._values.array(self._node.inputs[0]).flat[cell]
        real = self._example.figure(self._values.source_scalings[0].real(q, self._example.network.dtype)[()])
        self._lines.append(
            line("z", meaning(self._example, self._values.source_scalings[0], _whole(q)), real)
        )
        return call("table", _whole(q))

    def _probability(self, powers: View, index: Index, inverse: int, bit: int) -> Term:
        self.notes["A table holds each power in fixed point, and M is 256 over the sum of them."] = None
        x = self._values.array(self._node.inputs[0])
        axis = self._node.layer.activation.softmax_axis(x.shape)
        gap = less(_whole(x[index]), int(np.broadcast_to(x.max(axis, keepdims=True), x.shape)[index]))
        exact = call(
            "exp", self._example.figure(self._values.source_scalings[0].scale) * gap
        ) * TWO ** _whole(31)
        power = int(self._at(powers, index))
        self._lines.append(line("power", call("table", exact), _whole(power)))
        shift = 8 - fixed_point.SUM_BITS - bit
        return _clamped(self._rescaled(power, inverse, shift, _AWAY), -128, -128, 127)

    def _dot(self, walk: Walk, step: Dot, index: Index) -> Term:
        """The step has the input's zero point in its bias. Here it is back beside each input, as runtimes have it."""
        zero = self._values.source_scalings[0].zero_point
        weights, x = (self._values.array(view)[index].astype(np.int64) for view in (step.left, step.right))
        if "weight_zero_point" in self._node.slots:
            self.notes["The sums have each weight less its zero point."] = None
        terms = products(
            weights,
            x - zero,
            self._most,
            lambda at: _whole(weights.flat[at]) * less(_whole(x.flat[at]), zero),
        )
        if not (step.bias and "bias" in self._node.slots):
            return total(terms)
        return total([*terms, _whole(self._at(step.bias, index) + zero * weights.sum())])

    def _fold(self, walk: Walk, step: Fold, index: Index) -> Term:
        """A sum starts at minus all its terms' zero points."""
        term = super()._fold(walk, step, index)
        return term + _whole(step.start) if step.formula.general is basic.add and step.start else term


def _whole(value: Any) -> Term:
    return Term(str(int(value)).replace("-", MINUS))


def less(q: Term, zero_point: int) -> Term:
    return q + _whole(-zero_point) if zero_point else q


def _clamped(value: int, zero_point: int, low: int, high: int) -> Term:
    return call("clamp", less(_whole(value), -zero_point), _whole(low), _whole(high))


def _decimals(exact: Fraction) -> Term:
    """With three places, or as many as show on which side of a tie it lies."""
    places = 3
    while (shown := round(exact, places)).denominator == 2 and shown != exact:
        places += 1
    return Term(f"{Decimal(shown.numerator) / shown.denominator:f}".replace("-", MINUS))
