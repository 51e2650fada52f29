"""The elementwise activations, each with its gradient."""

from nnspec.numerics.elementary import exp, log
from nnspec.numerics.expression import Value, at_least, at_most, where
from nnspec.numerics.formula import Formula


@Formula
def identity(x: Value) -> Value:
    """x"""
    return x


@identity.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy


@Formula
def sigmoid(x: Value) -> Value:
    """1 / (1 + e^−x)"""
    return 1 / (1 + exp(-x))


@sigmoid.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * (y * (1 - y))


@Formula
def tanh(x: Value) -> Value:
    """(e^x − e^−x) / (e^x + e^−x)"""
    return 1 - 2 / (1 + exp(x + x))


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


@Formula
def elu(x: Value, alpha: Value) -> Value:
    """x if x > 0, else alpha · (e^x − 1)"""
    return where(x > 0, x, alpha * (exp(x) - 1))


@elu.gradient("x")
def _(dy: Value, y: Value, x: Value, alpha: Value) -> Value:
    return where(x > 0, dy, dy * (alpha * exp(x)))


@Formula
def selu(x: Value) -> Value:
    """1.0507 · (x if x > 0, else 1.6733 · (e^x − 1))"""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@selu.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * where(x > 0, 1.0507009873554805, 1.7580993408473768 * exp(x))


@Formula
def gelu_tanh(x: Value) -> Value:
    """x · (1 + tanh(√(2/π) · (x + 0.044715 · x³))) / 2"""
    return x * sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))


@gelu_tanh.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * sigmoid(1.7 * x)


@Formula
def gelu(x: Value) -> Value:
    """x · (1 + erf(x / √2)) / 2"""
    return gelu_tanh(x)


@gelu.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * sigmoid(1.7 * x)


@Formula
def silu(x: Value) -> Value:
    """x / (1 + e^−x)"""
    return x * sigmoid(x)


@silu.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * (y + sigmoid(x) * (1 - y))


@Formula
def softplus(x: Value) -> Value:
    """ln(1 + e^x)"""
    return at_least(x, 0) + log(1 + exp(-abs(x)))


@softplus.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * sigmoid(x)


@Formula
def softsign(x: Value) -> Value:
    """x / (1 + |x|)"""
    return x / (1 + abs(x))


@softsign.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy / (1 + abs(x)) / (1 + abs(x))


@Formula
def hard_sigmoid(x: Value, slope: Value) -> Value:
    """min(max(slope · x + 1/2, 0), 1)"""
    return at_most(at_least(slope * x + 0.5, 0), 1)


@hard_sigmoid.gradient("x")
def _(dy: Value, y: Value, x: Value, slope: Value) -> Value:
    return where((y > 0) & (y < 1), dy * slope, 0)


@Formula
def hard_swish(x: Value) -> Value:
    """x · min(max(x/6 + 1/2, 0), 1)"""
    return x * hard_sigmoid(x, 1 / 6)


@hard_swish.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return where(x <= -3, 0, where(x >= 3, dy, dy * (x / 3 + 0.5)))


@Formula
def step(x: Value) -> Value:
    """1 if x > 0, else 0"""
    return where(x > 0, 1, where(x <= 0, 0, x))


@step.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return x.like(0)


ELEMENTWISE: dict[str, tuple[Formula, dict[str, float]]] = {
    "identity": (identity, {}),
    "sigmoid": (sigmoid, {}),
    "tanh": (tanh, {}),
    "relu": (relu, {}),
    "leaky_relu": (leaky_relu, {"slope": 0.01}),
    "elu": (elu, {"alpha": 1.0}),
    "selu": (selu, {}),
    "gelu_tanh": (gelu_tanh, {}),
    "gelu": (gelu, {}),
    "silu": (silu, {}),
    "softplus": (softplus, {}),
    "softsign": (softsign, {}),
    "hard_sigmoid": (hard_sigmoid, {"slope": 1 / 6}),
    "hard_swish": (hard_swish, {}),
    "step": (step, {}),
}
