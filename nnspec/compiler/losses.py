"""One row's loss, as steps. The mean over rows is taken afterwards, in float64."""

from collections.abc import Mapping

from nnspec.compiler.graph import Node
from nnspec.errors import spec_error
from nnspec.ir.builder import Builder
from nnspec.ir.memory import View
from nnspec.ir.names import LOSS, Output
from nnspec.ir.steps import Origin
from nnspec.layers.activation import log_softmax
from nnspec.numerics import basic
from nnspec.numerics.activations import sigmoid, softplus
from nnspec.numerics.elementary import exp
from nnspec.numerics.expression import Value, where
from nnspec.numerics.formula import Formula

LOSS_ORIGIN = Origin(LOSS, "loss")
FINAL_ACTIVATIONS = {"cross_entropy": ("softmax", "log_softmax"), "binary_cross_entropy": ("sigmoid",)}
"""The losses that read the values before the last activation, and what that activation must be."""


@Formula
def squared_error(x: Value, target: Value) -> Value:
    error = x - target
    return error * error


@squared_error.gradient("x")
def _(dy: Value, y: Value, x: Value, target: Value) -> Value:
    error = x - target
    return dy * (error + error)


@Formula
def absolute_error(x: Value, target: Value) -> Value:
    return abs(x - target)


@absolute_error.gradient("x")
def _(dy: Value, y: Value, x: Value, target: Value) -> Value:
    return dy * where(x > target, 1.0, where(x < target, -1.0, y))  # y is 0 at the kink, or NaN.


@Formula
def cross_entropy(x: Value, target: Value) -> Value:
    """−target · x for a log-probability x. A class that is not wanted costs nothing, even at −∞."""
    return where(target.equals(0.0), 0.0, -(target * x))


@cross_entropy.gradient("x")
def by_log_probability(dy: Value, y: Value, x: Value, target: Value) -> Value:
    return 0.0 - dy * target


@Formula
def binary_cross_entropy(x: Value, target: Value) -> Value:
    """−target · log(p) − (1 − target) · log(1 − p) for p = sigmoid(x)."""
    return target * softplus(-x) + (1.0 - target) * softplus(x)


@binary_cross_entropy.gradient("x")
def _(dy: Value, y: Value, x: Value, target: Value) -> Value:
    return dy * (sigmoid(x) - target)


def lower_loss(steps: Builder, output: Output, last: Node, views: Mapping[str, View]) -> View:
    name, y, target = output.loss or "", views[output.name], views[output.target]
    axes, activation = len(y.shape), last.layer.activation
    if y.buffer.dtype.kind != "f":
        raise spec_error(f"a loss needs real values; put a dequantize layer after {last.name}")
    if name in FINAL_ACTIVATIONS and last.layer.has_own_activation:
        raise spec_error(
            f"{name} needs a layer after {last.name}, with `activation: {FINAL_ACTIVATIONS[name][0]}`"
        )
    if name in FINAL_ACTIVATIONS and y is not last.out:
        raise spec_error(f"{name} needs the values after an activation; make the output {last.name}")
    if name in FINAL_ACTIVATIONS and activation.type not in FINAL_ACTIVATIONS[name]:
        wanted = " or ".join(FINAL_ACTIVATIONS[name])
        raise spec_error(
            f"{name} needs {wanted} as the last layer's activation, not {activation.type}; "
            f"in the spec, give layer {last.name} `activation: {FINAL_ACTIVATIONS[name][0]}`"
        )
    if name == "cross_entropy":
        logs = log_softmax(steps, last.before_activation, activation.softmax_axis(last.shape))
        return steps.sum(steps.map(cross_entropy, logs, target), axes)
    if name == "binary_cross_entropy":
        return steps.mean(steps.map(binary_cross_entropy, last.before_activation, target), axes)
    if name == "half_sse":
        return steps.map(basic.multiply, steps.sum(steps.map(squared_error, y, target), axes), 0.5)
    return steps.mean(steps.map({"mse": squared_error, "mae": absolute_error}[name], y, target), axes)


@Formula
def by_probability(dy: Value, log_p: Value, target: Value) -> Value:
    """−dy · target / p"""
    return where(target.equals(0.0), 0.0, -(dy * target * exp(-log_p)))


@Formula
def by_binary_probability(dy: Value, x: Value, target: Value) -> Value:
    """dy · ((1 − target) / (1 − p) − target / p) for p = sigmoid(x)."""
    against = where(target.equals(1.0), 0.0, (1.0 - target) * (1.0 + exp(x)))
    return dy * (against - where(target.equals(0.0), 0.0, target * (1.0 + exp(-x))))


def bypassed_gradient(steps: Builder, loss: str, last: Node, target: View, dy: View) -> View:
    """The gradient for an output that the loss goes round: what a textbook's first step would give."""
    activation = last.layer.activation
    if loss == "binary_cross_entropy":
        each = steps.map(basic.divide, dy, last.out.size)
        return steps.map(by_binary_probability, each, last.before_activation, target)
    if activation.type == "log_softmax":
        return steps.map(by_log_probability, dy, 0.0, 0.0, target)
    logs = log_softmax(steps, last.before_activation, activation.softmax_axis(last.shape))
    return steps.map(by_probability, dy, logs, target)
