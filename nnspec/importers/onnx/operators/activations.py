"""Activations that have an operator of their own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers import composites
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.arithmetic import multiply
from nnspec.importers.onnx.registry import apply, layers
from nnspec.importers.onnx.values import Floats, Flow, Operand

PLAIN = {
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "HardSwish": "hard_swish",
    "Exp": "exp",
    "Sin": "sin",
}
_SELU = (1.67326319217681884765625, 1.05070102214813232421875)


@layers(*PLAIN)
def plain(node: Node, x: Flow) -> Flow:
    return node.activate(x, PLAIN[node.operator])


@layers("LeakyRelu")
def leaky_relu(node: Node, x: Flow, *, alpha: float = float(np.float32(0.01))) -> Flow:
    return node.activate(x, "leaky_relu", slope=alpha)


@layers("PRelu")
def prelu(node: Node, x: Flow, slope: Floats) -> Flow:
    node.scope.reserve(slope.shape)
    if slope.size and (slope == slope.flat[0]).all():
        x = node.with_rank(x, slope.ndim)
        return node.activate(x, "leaky_relu", slope=float(slope.flat[0]))
    if node.opset < 7 and slope.ndim == 1:
        slope = slope.reshape((-1,) + (1,) * (x.rank - 2))
    return node.formula("leaky_relu(x, slope)", x=x, slope=slope)


@layers("Elu")
def elu(node: Node, x: Flow, *, alpha: float = 1.0) -> Flow:
    return node.activate(x, "elu", alpha=alpha)


@layers("Celu")
def celu(node: Node, x: Flow, *, alpha: float = 1.0) -> Flow:
    if alpha <= 0:
        raise spec_error(f"alpha = {alpha:g} is not supported")
    if alpha == 1:
        return elu(node, x)
    return node.formula("alpha * elu(x / alpha)", x=x, alpha=alpha)


@layers("Selu")
def selu(node: Node, x: Flow, *, alpha: float = _SELU[0], gamma: float = _SELU[1]) -> Flow:
    if (alpha, gamma) == _SELU:
        return node.activate(x, "selu")
    return node.formula("gamma * elu(x, alpha)", x=x, alpha=alpha, gamma=gamma)


@layers("Gelu")
def gelu(node: Node, x: Flow, *, approximate: str = "none") -> Flow:
    if approximate not in ("none", "tanh"):
        raise spec_error(f"approximate = {quoted(approximate)} is not supported")
    return node.activate(x, "gelu" if approximate == "none" else "gelu_tanh")


@layers("Swish")
def swish(node: Node, x: Flow, *, alpha: float = 1.0) -> Flow:
    if alpha == 1:
        return node.activate(x, "silu")
    return node.formula("x * sigmoid(alpha * x)", x=x, alpha=alpha)


@layers("SwiGLU", "GeGLU")
def gated(node: Node, gate: Flow, x: Operand, **attributes: Any) -> Flow:
    return multiply(
        node, apply(node, "Swish" if node.operator == "SwiGLU" else "Gelu", gate, **attributes), x
    )


@layers("Shrink")
def shrink(node: Node, x: Flow, *, bias: float = 0.0, lambd: float = 0.5) -> Flow:
    text = "where(x < -margin, x + bias, where(x > margin, x - bias, 0))"
    return node.formula(text, x=x, margin=lambd, bias=bias)


@layers("Mish")
def mish(node: Node, x: Flow) -> Flow:
    return node.composite(composites.ACTIVATIONS["mish"], x)


@layers("ThresholdedRelu")
def thresholded_relu(node: Node, x: Flow, *, alpha: float = 1.0) -> Flow:
    return node.formula("where(x > threshold, x, 0)", x=x, threshold=alpha)


@layers("HardSigmoid")
def hard_sigmoid(node: Node, x: Flow, *, alpha: float = float(np.float32(0.2)), beta: float = 0.5) -> Flow:
    if beta == 0.5:
        return node.activate(x, "hard_sigmoid", slope=alpha)
    return node.formula("min(max(alpha * x + beta, 0), 1)", x=x, alpha=alpha, beta=beta)


@layers("Softmax", "LogSoftmax")
def softmax_operator(node: Node, x: Flow, *, axis: int | None = None) -> Flow:
    return softmax(node, x, "softmax" if node.operator == "Softmax" else "log_softmax", axis)


def softmax(node: Node, x: Flow, type: str, axis: int | None) -> Flow:
    return as_one_axis(node, x, axis, lambda x, axis: over_axis(node, x, type, axis))


def as_one_axis(node: Node, x: Flow, axis: int | None, operation: Callable[[Flow, int], Flow]) -> Flow:
    """Before opset 13, a softmax and its kin run over all the axes from `axis` on, as one list."""
    if node.opset >= 13:
        return operation(x, -1 if axis is None else axis)
    first = x.axis(min(1, x.rank - 1) if axis is None else axis)
    long = [axis for axis in range(first, x.rank) if x.shape[x.inner_axis(axis)] > 1]
    if len(long) < 2:
        return operation(x, long[0] if long else first)
    lengths = node.lengths(x)
    flat = node.reshape(x, [*lengths[:first], math.prod(x.shape[first:])])
    return node.reshape(operation(flat, -1), lengths)


def over_axis(node: Node, x: Flow, type: str, axis: int) -> Flow:
    axis = x.inner_axis(axis)
    if axis == 0:
        return x.holding(node.draft.activate(x.value, {"type": type, "axis": 0}))
    return node.activate(x, type, axis=axis - x.rank)
