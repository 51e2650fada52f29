"""Normalization."""

import math

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import Floats, Flow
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
    gamma: Floats,
    beta: Floats | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Flow:
    y = standardized(node, x, list(range(x.axis(axis), x.rank)), epsilon, node.layer_name())
    return node.cellwise("scale", y, factor=gamma, shift=0.0 if beta is None else beta)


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
    if node.opset < 21:
        raise spec_error("it is supported from opset 21 on, where gamma and beta are given for each channel")
    if num_groups < 1 or x.shape[x.inner_axis(1)] % num_groups:
        raise spec_error(f"{num_groups} groups do not divide its {x.shape[x.axis(1)]} channels")
    lengths = node.lengths(x)
    groups = node.reshape(x, [lengths[0], num_groups, math.prod(x.shape[1:]) // num_groups])
    y = node.reshape(standardized(node, groups, [2], epsilon, node.layer_name()), lengths)
    return _by_channel(node, y, gamma, beta)


def _by_channel(node: Node, x: Flow, gamma: Floats, beta: Floats) -> Flow:
    if x.rank < 2 or not gamma.shape == beta.shape == x.shape[1:2]:
        raise spec_error("it needs one gamma and one beta for each channel")
    shape = (-1, *[1] * (x.rank - 2))
    return node.cellwise("scale", x, factor=gamma.reshape(shape), shift=beta.reshape(shape))


def standardized(node: Node, x: Flow, axes: list[int], epsilon: float, name: str | None = None) -> Flow:
    """`x` with mean 0 and variance 1 over `axes`."""
    axes = sorted({x.inner_axis(axis) for axis in axes})
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    moved = x.transposed(order)
    staying = moved.shape[: x.rank - len(axes)]
    shape = (*staying[staying[:1] == (1,) :], x.value.size // math.prod(staying))
    out = node.draft.layer("layernorm", node.draft.reshape(moved.value, shape), name=name, epsilon=epsilon)
    return x.holding(node.draft.reshape(out, moved.shape).transposed(inverse(order)))
