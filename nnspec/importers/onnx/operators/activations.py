"""Activations that have an operator of their own."""

import math

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers import composites
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import Floats, Flow

PLAIN = {
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "HardSwish": "hard_swish",
}
_SELU = (1.67326319217681884765625, 1.05070102214813232421875)


@layers(*PLAIN)
def plain(node: Node, x: Flow) -> Flow:
    return node.activate(x, PLAIN[node.proto.op_type])


@layers("LeakyRelu")
def leaky_relu(node: Node, x: Flow, *, alpha: float = float(np.float32(0.01))) -> Flow:
    return node.activate(x, "leaky_relu", slope=alpha)


@layers("Abs")
def magnitude(node: Node, x: Flow) -> Flow:
    return node.activate(x, "leaky_relu", slope=-1.0)


@layers("PRelu")
def prelu(node: Node, x: Flow, slope: Floats) -> Flow:
    node.scope.reserve(slope.shape)
    if slope.size and (slope == slope.flat[0]).all():
        x = node.with_rank(x, slope.ndim)
        return node.activate(x, "leaky_relu", slope=float(slope.flat[0]))
    if node.opset < 7 and slope.ndim == 1:
        slope = slope.reshape((-1,) + (1,) * (x.rank - 2))
    below = node.cellwise("scale", node.cellwise("clip", x, max=0.0), factor=slope)
    return node.along("add", [below, node.activate(x, "relu")])


@layers("Elu")
def elu(node: Node, x: Flow, *, alpha: float = 1.0) -> Flow:
    return node.activate(x, "elu", alpha=alpha)


@layers("Celu")
def celu(node: Node, x: Flow, *, alpha: float = 1.0) -> Flow:
    if alpha <= 0:
        raise spec_error(f"alpha = {alpha:g} is not supported")
    if alpha == 1:
        return elu(node, x)
    return node.cellwise("scale", elu(node, node.cellwise("normalize", x, mean=0.0, std=alpha)), factor=alpha)


@layers("Selu")
def selu(node: Node, x: Flow, *, alpha: float = _SELU[0], gamma: float = _SELU[1]) -> Flow:
    if (alpha, gamma) == _SELU:
        return node.activate(x, "selu")
    return node.cellwise("scale", elu(node, x, alpha=alpha), factor=gamma)


@layers("Gelu")
def gelu(node: Node, x: Flow, *, approximate: str = "none") -> Flow:
    if approximate not in ("none", "tanh"):
        raise spec_error(f"approximate = {quoted(approximate)} is not supported")
    return node.activate(x, "gelu" if approximate == "none" else "gelu_tanh")


@layers("Swish")
def swish(node: Node, x: Flow, *, alpha: float = 1.0) -> Flow:
    if alpha == 1:
        return node.activate(x, "silu")
    return node.along("multiply", [node.activate(node.cellwise("scale", x, factor=alpha), "sigmoid"), x])


@layers("Mish")
def mish(node: Node, x: Flow) -> Flow:
    return node.composite(composites.ACTIVATIONS["mish"], x)


@layers("ThresholdedRelu")
def thresholded_relu(node: Node, x: Flow, *, alpha: float = 1.0) -> Flow:
    return node.composite(composites.above, x, alpha)


@layers("HardSigmoid")
def hard_sigmoid(node: Node, x: Flow, *, alpha: float = float(np.float32(0.2)), beta: float = 0.5) -> Flow:
    if beta == 0.5:
        return node.activate(x, "hard_sigmoid", slope=alpha)
    return node.cellwise("clip", node.cellwise("scale", x, factor=alpha, shift=beta), min=0.0, max=1.0)


@layers("Softmax", "LogSoftmax")
def softmax_operator(node: Node, x: Flow, *, axis: int | None = None) -> Flow:
    return softmax(node, x, "softmax" if node.proto.op_type == "Softmax" else "log_softmax", axis)


def softmax(node: Node, x: Flow, type: str, axis: int | None) -> Flow:
    if node.opset >= 13:
        return over_axis(node, x, type, -1 if axis is None else axis)
    # Before opset 13 it runs over all the axes from `axis` on, as one list.
    first = x.axis(min(1, x.rank - 1) if axis is None else axis)
    long = [axis for axis in range(first, x.rank) if x.shape[x.inner_axis(axis)] > 1]
    if len(long) < 2:
        return over_axis(node, x, type, long[0] if long else first)
    lengths = node.lengths(x)
    flat = node.reshape(x, [*lengths[:first], math.prod(x.shape[first:])])
    return node.reshape(over_axis(node, flat, type, -1), lengths)


def over_axis(node: Node, x: Flow, type: str, axis: int) -> Flow:
    axis = x.inner_axis(axis)
    if axis == 0:
        return x.holding(node.draft.activate(x.value, {"type": type, "axis": 0}))
    return node.activate(x, type, axis=axis - x.rank)
