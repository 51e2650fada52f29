"""Normalization."""

import math

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.reductions import reduced, summed
from nnspec.importers.onnx.operators.windows import pooled_along
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import Floats, Flow, Ints, Operand
from nnspec.importers.value import inverse

_EPSILON = float(np.float32(1e-5))


@layers("BatchNormalization")
def batch_normalization(
    node: Node,
    x: Flow,
    gamma: Floats,
    beta: Floats,
    mean: Floats,
    variance: Floats,
    *,
    epsilon: float = _EPSILON,
    is_test: bool = False,
    momentum: float = 0.9,
    spatial: bool = True,
    training_mode: bool = False,
) -> Flow:
    if training_mode or (node.opset < 7 and not is_test) or any(node.proto.output[1:]):
        raise spec_error("it is in training mode; export the model for inference, as after model.eval()")
    parameters = {"gamma": gamma, "beta": beta, "mean": mean, "variance": variance}
    axes = [x.inner_axis(axis) for axis in range(1, 2 if spatial or gamma.ndim == 1 else x.rank)]
    if not axes:
        raise spec_error("its input has no channel axis")
    # The layer wants the axes with statistics first, and as one.
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    moved = x.value.transposed(order)
    rest = moved.shape[len(axes) + (x.shape[0] == 1) :]
    values = node.draft.reshape(moved, (moved.size // math.prod(rest), *rest))
    flat = {key: array.reshape(-1) for key, array in parameters.items()}
    out = node.draft.layer("batchnorm", values, name=node.layer_name(), epsilon=epsilon, **flat)
    return x.holding(node.draft.reshape(out, moved.shape).transposed(inverse(order)))


@layers("LayerNormalization")
def layer_normalization(
    node: Node,
    x: Flow,
    gamma: Operand,
    beta: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Flow:
    y = standardized(node, x, list(range(x.axis(axis), x.rank)), epsilon, node.layer_name())
    return _affine(node, y, gamma, np.zeros(()) if beta is None else beta)


@layers("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    node: Node, x: Flow, gamma: Operand, *, axis: int = -1, epsilon: float = _EPSILON, stash_type: int = 1
) -> Flow:
    y = standardized(node, x, list(range(x.axis(axis), x.rank)), epsilon, node.layer_name(), "rmsnorm")
    return _affine(node, y, gamma, np.zeros(()))


def _affine(node: Node, x: Flow, gamma: Operand, beta: Operand) -> Flow:
    if isinstance(gamma, Flow) or isinstance(beta, Flow):
        return node.formula("x * gamma + beta", x=x, gamma=gamma, beta=beta)
    return node.cellwise("scale", x, factor=node.scope.real(gamma), shift=node.scope.real(beta))


@layers("LpNormalization")
def unit_length(node: Node, x: Flow, *, axis: int = -1, p: int = 2) -> Flow:
    if p not in (1, 2):
        raise spec_error(f"p = {p} is not supported")
    return node.formula("x / where(norm == 0, 1, norm)", x=x, norm=summed(node, x, f"ReduceL{p}", [axis]))


@layers("MeanVarianceNormalization")
def mean_variance(node: Node, x: Flow, *, axes: Ints = None, epsilon: float = 1e-9) -> Flow:
    axes = [0, 2, 3] if axes is None else axes or list(range(x.rank))
    centred = node.formula("x - mean", x=x, mean=reduced(node, x, "mean", axes))
    variance = reduced(node, node.formula("x ** 2", x=centred), "mean", axes)
    return node.formula("x / (sqrt(variance) + epsilon)", x=centred, variance=variance, epsilon=epsilon)


@layers("LRN")
def local_response(
    node: Node,
    x: Flow,
    *,
    size: int,
    alpha: float = float(np.float32(1e-4)),
    beta: float = 0.75,
    bias: float = 1.0,
) -> Flow:
    squares, pads = node.formula("x ** 2", x=x), [(size - 1) // 2, size // 2]
    mean = pooled_along(node, "AveragePool", squares, 1, [size], pads, count_include_pad=1)
    return node.formula(
        "x / (bias + alpha * mean) ** beta", x=x, mean=mean, alpha=alpha, beta=beta, bias=bias
    )


@layers("InstanceNormalization")
def instance_normalization(
    node: Node, x: Flow, gamma: Floats, beta: Floats, *, epsilon: float = _EPSILON
) -> Flow:
    return _by_channel(node, standardized(node, x, list(range(2, x.rank)), epsilon), gamma, beta)


@layers("GroupNormalization")
def group_normalization(
    node: Node,
    x: Flow,
    gamma: Floats,
    beta: Floats,
    *,
    num_groups: int,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Flow:
    if num_groups < 1 or x.shape[x.inner_axis(1)] % num_groups:
        raise spec_error(f"{num_groups} groups do not divide its {x.shape[x.axis(1)]} channels")
    if node.opset < 21 and gamma.shape == beta.shape == (num_groups,):  # They were given for each group.
        gamma, beta = (values.repeat(x.shape[1] // num_groups) for values in (gamma, beta))
    lengths = node.lengths(x)
    groups = node.reshape(x, [lengths[0], num_groups, math.prod(x.shape[1:]) // num_groups])
    y = node.reshape(standardized(node, groups, [2], epsilon, node.layer_name()), lengths)
    return _by_channel(node, y, gamma, beta)


def _by_channel(node: Node, x: Flow, gamma: Floats, beta: Floats) -> Flow:
    if x.rank < 2 or not gamma.shape == beta.shape == x.shape[1:2]:
        raise spec_error("it needs one gamma and one beta for each channel")
    shape = (-1, *[1] * (x.rank - 2))
    return node.cellwise("scale", x, factor=gamma.reshape(shape), shift=beta.reshape(shape))


def standardized(
    node: Node, x: Flow, axes: list[int], epsilon: float, name: str | None = None, type: str = "layernorm"
) -> Flow:
    """A `layernorm` or an `rmsnorm` over `axes`."""
    axes = sorted({x.inner_axis(axis) for axis in axes})
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    moved = x.transpose(order)
    staying = moved.shape[: x.rank - len(axes)]
    shape = (*staying[staying[:1] == (1,) :], x.value.size // math.prod(staying))
    out = node.draft.layer(type, node.draft.reshape(moved.value, shape), name=name, epsilon=epsilon)
    return x.holding(node.draft.reshape(out, moved.shape).transposed(inverse(order)))
