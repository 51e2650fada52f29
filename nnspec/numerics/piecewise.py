"""Functions with steps and kinks. None rounds anything, and at a kink each has the gradient that PyTorch gives it."""

from nnspec.numerics import basic
from nnspec.numerics.elementary import fraction_bits, with_sign_of
from nnspec.numerics.expression import Value, is_nan, where
from nnspec.numerics.formula import Formula


def _flat(formula: Formula) -> Formula:
    """For a function that is constant between its steps."""
    formula.stops_gradient(*formula.arguments)
    return formula


@_flat
@Formula
def sign(x: Value) -> Value:
    """1 if x > 0, −1 if x < 0, else 0"""
    return where(x > 0, 1, where(x < 0, -1, abs(x)))


@_flat
@Formula.named("round")
def nearest(x: Value) -> Value:
    """the nearest whole number; of two, the even one"""
    a, unit = abs(x), 2.0 ** fraction_bits(x)  # From here up, every float is whole.
    return where(a < unit, with_sign_of(x, (a + unit) - unit), x)


@_flat
@Formula
def floor(x: Value) -> Value:
    """the largest whole number that is not above x"""
    whole = nearest(x)
    return where(whole > x, whole - 1, whole)


@_flat
@Formula
def less(a: Value, b: Value) -> Value:
    return where(a < b, 1, 0)


@_flat
@Formula
def less_equal(a: Value, b: Value) -> Value:
    return where(a <= b, 1, 0)


@_flat
@Formula
def greater(a: Value, b: Value) -> Value:
    return where(a > b, 1, 0)


@_flat
@Formula
def greater_equal(a: Value, b: Value) -> Value:
    return where(a >= b, 1, 0)


@_flat
@Formula
def equal(a: Value, b: Value) -> Value:
    return where(a.equals(b), 1, 0)


@_flat
@Formula
def not_equal(a: Value, b: Value) -> Value:
    return where(a.equals(b), 0, 1)


@Formula.named("abs")
def absolute(x: Value) -> Value:
    """|x|"""
    return abs(x)


@absolute.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * sign(x)


@Formula.named("where")
def choose(condition: Value, a: Value, b: Value) -> Value:
    """b if the condition is 0, else a"""
    return where(is_nan(condition), condition, where(condition.equals(0), b, a))


choose.stops_gradient("condition")


@choose.gradient("a")
def _(dy: Value, y: Value, condition: Value, a: Value, b: Value) -> Value:
    return where(condition.equals(0), 0, dy)


@choose.gradient("b")
def _(dy: Value, y: Value, condition: Value, a: Value, b: Value) -> Value:
    return where(condition.equals(0), dy, 0)


@Formula.named("max")
def larger(a: Value, b: Value) -> Value:
    return basic.maximum.function(a, b)


@larger.gradient("a")
def _(dy: Value, y: Value, a: Value, b: Value) -> Value:
    return _unless_below(dy, a, b)


@larger.gradient("b")
def _(dy: Value, y: Value, a: Value, b: Value) -> Value:
    return _unless_below(dy, b, a)


@Formula.named("min")
def smaller(a: Value, b: Value) -> Value:
    return basic.minimum.function(a, b)


@smaller.gradient("a")
def _(dy: Value, y: Value, a: Value, b: Value) -> Value:
    return _unless_below(dy, b, a)


@smaller.gradient("b")
def _(dy: Value, y: Value, a: Value, b: Value) -> Value:
    return _unless_below(dy, a, b)


def _unless_below(dy: Value, a: Value, b: Value) -> Value:
    """Equal values share the gradient."""
    return where(a < b, 0, where(a.equals(b), 0.5 * dy, dy))
