"""Masks. What is left out changes nothing, even if it is infinite or NaN."""

import math

import numpy as np

from nnspec.ir.builder import Builder
from nnspec.ir.memory import View
from nnspec.numerics import basic
from nnspec.numerics.elementary import exp
from nnspec.numerics.expression import Value, where
from nnspec.numerics.formula import Formula
from nnspec.numerics.piecewise import choose


@Formula
def kept_power(kept: Value, x: Value, peak: Value, flaw: Value) -> Value:
    return where(kept.equals(0.0), 0.0, exp(x - peak) + flaw)


kept_power.gradient("x")(lambda dy, y, kept, x, peak, flaw: where(kept.equals(0.0), 0.0, dy * y))
kept_power.stops_gradient("kept", "peak", "flaw")


@Formula
def proportion(part: Value, total: Value) -> Value:
    """0 where nothing is kept."""
    return where(total.equals(0.0), 0.0, part / total)


proportion.gradient("part")(lambda dy, y, part, total: where(total.equals(0.0), 0.0, dy / total))
proportion.gradient("total")(lambda dy, y, part, total: where(total.equals(0.0), 0.0, -(dy / total * y)))


@Formula
def if_finite(x: Value) -> Value:
    return where((x - x).equals(0.0), x, 0.0)


if_finite.passes_gradient("x")


def defused(steps: Builder, x: View, kept: View) -> View:
    """With 0 for what is left out and not finite, since even a gradient of 0 times that would be NaN."""
    return steps.map(choose, kept, x, steps.map(if_finite, x))


def causal(steps: Builder, queries: int, keys: int) -> View:
    """1 where a key is no later than its query. Each line is the one before moved along, so all share one list."""
    line = steps.constant(np.arange(queries + keys - 1) < queries)
    return View(line.buffer, (queries, keys), (-1, 1), queries - 1)


def softmax(steps: Builder, scores: View, kept: View, values: View) -> tuple[View, View]:
    """The weights for (heads, queries, keys) scores, and the (heads, keys, width) values to multiply them by.

    A weight of 0 does not hide a value that is not finite. So such a value counts as 0, and makes its own
    weight NaN wherever it is kept.
    """
    flaws = steps.fold(basic.add_unless_finite, 0.0, values).repeat(1, (1,))
    peak = steps.max(steps.map(choose, kept, scores, -math.inf)).repeat(2, (1,))
    powers = steps.map(kept_power, kept, scores, peak, flaws)
    return steps.map(proportion, powers, steps.sum(powers).repeat(2, (1,))), steps.map(if_finite, values)
