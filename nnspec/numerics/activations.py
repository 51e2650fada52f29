"""The elementwise activations, each with its gradient.

The first line of a docstring is the textbook definition, which users are shown. The order of operations is
part of the format: docs/functions.md states it, and tests pin its bits.
"""

from nnspec.numerics.elementary import (
    by_width,
    clamp,
    erfc_factor,
    exp,
    exp_as_ratio,
    expm1_of_negative,
    log1p_of_fraction,
    tanh_of_positive,
    with_sign_of,
)
from nnspec.numerics.expression import Value, at_least, at_most, is_nan, where
from nnspec.numerics.formula import Formula
from nnspec.numerics.piecewise import absolute
from nnspec.numerics.trigonometry import sin

_SELU_SCALE = 1.0507009873554805
_SELU_EXCESS = 0.050700987355480495  # The scale − 1
_SELU_SCALE_ALPHA = 1.7580993408473768
_NORMAL_PEAK = 0.3989422804014327  # 1/√(2π)
_GELU_LINEAR = 1.5957691216057308  # 2·√(2/π)
_GELU_CUBIC = 0.07135481627260025  # 2·√(2/π) · 0.044715


@Formula
def identity(x: Value) -> Value:
    """x"""
    return x


identity.passes_gradient("x")


@Formula
def sigmoid(x: Value) -> Value:
    """1 / (1 + e^−x)"""
    top, bottom = exp_as_ratio(_unsaturated(x))
    return top / (top + bottom)


@sigmoid.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * (y * (1 - y))


@Formula
def tanh(x: Value) -> Value:
    """(e^x − e^−x) / (e^x + e^−x)"""
    return with_sign_of(x, tanh_of_positive(abs(x)))


@tanh.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * (1 - y * y)


@Formula
def relu(x: Value) -> Value:
    """max(x, 0)"""
    return at_least(x, 0)


@relu.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return where(x <= 0, 0, dy)


@Formula
def leaky_relu(x: Value, slope: Value) -> Value:
    """x if x > 0, else slope · x"""
    return where(x > 0, x, slope * x)


@leaky_relu.gradient("x")
def _(dy: Value, y: Value, x: Value, slope: Value) -> Value:
    return where(x > 0, dy, dy * slope)


@leaky_relu.gradient("slope")
def _(dy: Value, y: Value, x: Value, slope: Value) -> Value:
    return where(x > 0, 0, dy * x)


@Formula
def elu(x: Value, alpha: Value) -> Value:
    """x if x > 0, else alpha · (e^x − 1)"""
    return where(x < 0, alpha * expm1_of_negative(x), x)


@elu.gradient("x")
def _(dy: Value, y: Value, x: Value, alpha: Value) -> Value:
    return where(x > 0, dy, dy * (alpha * exp(x)))


@elu.gradient("alpha")
def _(dy: Value, y: Value, x: Value, alpha: Value) -> Value:
    return where(x < 0, dy * expm1_of_negative(x), 0)


@Formula
def selu(x: Value) -> Value:
    """1.0507… · (x if x > 0, else 1.6732… · (e^x − 1))"""
    # The scale rounds up in float32, so a plain product would overflow one argument too soon.
    return where(x < 0, _SELU_SCALE_ALPHA * expm1_of_negative(x), x + _SELU_EXCESS * x)


@selu.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * where(x > 0, _SELU_SCALE, _SELU_SCALE_ALPHA * exp(x))


@Formula
def gelu(x: Value) -> Value:
    """x · (1 + erf(x / √2)) / 2"""
    a = _gelu_magnitude(x)
    top, bottom = exp_as_ratio(-0.5 * (a * a))
    p, q = erfc_factor(a)
    return at_least(x, 0) - (a * p) * top / ((q + q) * bottom)


@gelu.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    a = _gelu_magnitude(x)
    p, q = erfc_factor(a)
    left = exp(-0.5 * (a * a)) * (p / (q + q) - _NORMAL_PEAK * a)
    return dy * where(x > 0, 1 - left, left)


@Formula
def gelu_tanh(x: Value) -> Value:
    """x · (1 + tanh(√(2/π) · (x + 0.044715 · x³))) / 2"""
    x = at_least(x, -30)
    return x * sigmoid(x * (_GELU_LINEAR + _GELU_CUBIC * (x * x)))


@gelu_tanh.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    x = at_least(x, -30)
    cubic = _GELU_CUBIC * (x * x)
    return dy * _gated_slope(x * (_GELU_LINEAR + cubic), x * (_GELU_LINEAR + 3 * cubic))


@Formula
def silu(x: Value) -> Value:
    """x / (1 + e^−x)"""
    inner = _unsaturated(x)
    top, bottom = exp_as_ratio(inner)
    return where(x > inner, x, inner * top / (top + bottom))


@silu.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * _gated_slope(x, _unsaturated(x))


@Formula
def softplus(x: Value) -> Value:
    """ln(1 + e^x)"""
    # Beyond 40 the second term is lost in the sum; the limit keeps it from turning subnormal.
    return at_least(x, 0) + log1p_of_fraction(exp(-abs(at_most(x, 40))))


@softplus.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * sigmoid(x)


@Formula
def softsign(x: Value) -> Value:
    """x / (1 + |x|)"""
    x = clamp(x, -(2.0**60), 2.0**60)
    return x / (1 + abs(x))


@softsign.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    bottom = 1 + abs(x)
    return dy / (bottom * bottom)


@Formula
def hard_sigmoid(x: Value, slope: Value) -> Value:
    """min(max(slope · x + 1/2, 0), 1)"""
    return clamp(slope * x + 0.5, 0, 1)


@hard_sigmoid.gradient("x")
def _(dy: Value, y: Value, x: Value, slope: Value) -> Value:
    return where(abs(slope * x) < 0.5, dy * slope, 0)


@hard_sigmoid.gradient("slope")
def _(dy: Value, y: Value, x: Value, slope: Value) -> Value:
    return where(abs(slope * x) < 0.5, dy * x, 0)


@Formula
def hard_swish(x: Value) -> Value:
    """x · min(max(x + 3, 0), 6) / 6"""
    x = at_least(x, -3)
    return x * at_most((x + 3) * (1 / 6), 1)


@hard_swish.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return where(x <= -3, 0, where(x >= 3, dy, dy * (x / 3 + 0.5)))


@Formula
def step(x: Value) -> Value:
    """1 if x > 0, else 0"""
    return where(x > 0, 1, where(is_nan(x), x, 0))


@step.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return where(is_nan(x), x, 0)


def _unsaturated(x: Value) -> Value:
    """x within the range outside which x · sigmoid(x) rounds to 0 or to x."""
    return clamp(x, by_width(x, -110, -752), by_width(x, 20, 45))


def _gelu_magnitude(x: Value) -> Value:
    """|x| within the range outside which the GELU rounds to 0 or to x."""
    return abs(clamp(x, by_width(x, -15, -38.75), by_width(x, 6, 9)))


def _gated_slope(u: Value, rate: Value) -> Value:
    """The derivative of x · sigmoid(u), where `rate` is x · du/dx."""
    inner = _unsaturated(u)
    top, bottom = exp_as_ratio(inner)
    total = top + bottom
    return where(u > inner, 1, top / total * (1 + rate * (bottom / total)))


ELEMENTWISE: dict[str, tuple[Formula, dict[str, float]]] = {
    "identity": (identity, {}),
    "sigmoid": (sigmoid, {}),
    "tanh": (tanh, {}),
    "relu": (relu, {}),
    "leaky_relu": (leaky_relu, {"slope": 0.01}),
    "elu": (elu, {"alpha": 1.0}),
    "selu": (selu, {}),
    "gelu": (gelu, {}),
    "gelu_tanh": (gelu_tanh, {}),
    "silu": (silu, {}),
    "softplus": (softplus, {}),
    "softsign": (softsign, {}),
    "hard_sigmoid": (hard_sigmoid, {"slope": 1 / 6}),
    "hard_swish": (hard_swish, {}),
    "step": (step, {}),
    "exp": (exp, {}),
    "sin": (sin, {}),
    "abs": (absolute, {}),
}
"""Each activation's formula, and the defaults of its options in argument order."""
