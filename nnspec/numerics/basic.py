"""The small formulas that several layers, losses and gradients are put together from."""

from nnspec.numerics.expression import Value, is_nan, sqrt, where
from nnspec.numerics.formula import Formula


@Formula
def copy(x: Value) -> Value:
    return x


copy.passes_gradient("x")


@Formula
def add(a: Value, b: Value) -> Value:
    return a + b


add.passes_gradient("a", "b")


@Formula
def subtract(a: Value, b: Value) -> Value:
    return a - b


subtract.passes_gradient("a")


@subtract.gradient("b")
def _(dy: Value, y: Value, a: Value, b: Value) -> Value:
    return -dy


@Formula
def negate(x: Value) -> Value:
    return -x


@negate.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return -dy


@Formula
def multiply(a: Value, b: Value) -> Value:
    return a * b


@multiply.gradient("a")
def _(dy: Value, y: Value, a: Value, b: Value) -> Value:
    return dy * b


@multiply.gradient("b")
def _(dy: Value, y: Value, a: Value, b: Value) -> Value:
    return dy * a


@Formula
def divide(a: Value, b: Value) -> Value:
    return a / b


@divide.gradient("a")
def _(dy: Value, y: Value, a: Value, b: Value) -> Value:
    return dy / b


@divide.gradient("b")
def _(dy: Value, y: Value, a: Value, b: Value) -> Value:
    return -(dy / b * y)


@Formula
def square(x: Value) -> Value:
    return x * x


@square.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * (x + x)


@Formula
def scale(x: Value, factor: Value, shift: Value) -> Value:
    return x * factor + shift


@scale.gradient("x")
def _(dy: Value, y: Value, x: Value, factor: Value, shift: Value) -> Value:
    return dy * factor


@scale.gradient("factor")
def _(dy: Value, y: Value, x: Value, factor: Value, shift: Value) -> Value:
    return dy * x


scale.passes_gradient("shift")


@Formula
def standardize(x: Value, mean: Value, std: Value) -> Value:
    return (x - mean) / std


@standardize.gradient("x")
def _(dy: Value, y: Value, x: Value, mean: Value, std: Value) -> Value:
    return dy / std


@Formula
def deviation(variance: Value, epsilon: Value) -> Value:
    return sqrt(variance + epsilon)


@deviation.gradient("variance")
def _(dy: Value, y: Value, variance: Value, epsilon: Value) -> Value:
    return dy / (y + y)


def _unless_nan(x: Value, chosen: Value) -> Value:
    return where(is_nan(x), x, chosen) if x.kind == "real" else chosen


@Formula
def maximum(best: Value, x: Value) -> Value:
    """Keeps the first of equal values, and any NaN."""
    return _unless_nan(x, where(x > best, x, best))


@Formula
def minimum(best: Value, x: Value) -> Value:
    """Keeps the first of equal values, and any NaN."""
    return _unless_nan(x, where(x < best, x, best))


@Formula
def add_unless_finite(total: Value, x: Value) -> Value:
    """From 0 it stays 0 as long as every x is finite, and else becomes NaN."""
    return total + (x - x)
