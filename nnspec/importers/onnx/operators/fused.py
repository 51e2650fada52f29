"""The operators that ONNX Runtime's optimizer writes in place of several standard ones."""

from typing import Any

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.activations import PLAIN, swish
from nnspec.importers.onnx.operators.arithmetic import add, multiply
from nnspec.importers.onnx.operators.linear import matmul
from nnspec.importers.onnx.registry import apply, layers
from nnspec.importers.onnx.values import Floats, Flow, Operand

_OPTIONS = {
    **dict.fromkeys(PLAIN, ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "Celu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
"""The activations that can be fused, with their attributes in order."""
_SKIP_EPSILON = float(np.float32(1e-12))


@layers("com.microsoft.FusedConv")
def conv(
    node: Node,
    x: Flow,
    weights: Floats,
    bias: Floats | None = None,
    residual: Operand | None = None,
    *,
    activation: str | None = None,
    activation_params: Floats | None = None,
    **attributes: Any,
) -> Flow:
    y = _plus(node, apply(node, "Conv", x, weights, bias, **attributes), residual)
    names = _OPTIONS.get(activation or "", ())
    values = [] if activation_params is None else activation_params.tolist()
    if np.shape(values) != (len(names),) and activation in _OPTIONS:
        raise spec_error(f"damaged: its activation_params do not fit {activation}")
    return _activated(node, y, activation, dict(zip(names, values, strict=False)))


@layers("com.microsoft.FusedGemm")
def gemm(
    node: Node,
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    activation: str | None = None,
    **attributes: Any,
) -> Flow:
    own = [key for key in attributes if key.startswith("activation_")]
    options = {key.removeprefix("activation_"): attributes.pop(key) for key in own}
    return _activated(node, apply(node, "Gemm", a, b, c, **attributes), activation, options)


@layers("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def product(
    node: Node,
    a: Operand,
    b: Operand,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Flow:
    y = matmul(node, _arranged(a, transBatchA, transA), _arranged(b, transBatchB, transB))
    return multiply(node, y, np.array(alpha))


@layers("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(node: Node, x: Flow, bias: Operand | None = None) -> Flow:
    return node.activate(_plus(node, x, bias), "gelu_tanh" if node.operator == "FastGelu" else "gelu")


@layers("com.microsoft.QuickGelu")
def quick_gelu(node: Node, x: Flow, *, alpha: float = float(np.float32(1.702))) -> Flow:
    return swish(node, x, alpha=alpha)


@layers("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    node: Node,
    x: Operand,
    skip: Operand,
    gamma: Floats,
    beta: Floats | None = None,
    bias: Floats | None = None,
    *,
    epsilon: float = _SKIP_EPSILON,
) -> list[Flow | None]:
    total = _skipped(node, x, skip, bias)
    return [apply(node, "LayerNormalization", total, gamma, beta, epsilon=epsilon), None, None, total]


@layers("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    node: Node,
    x: Operand,
    skip: Operand,
    gamma: Floats,
    bias: Floats | None = None,
    *,
    epsilon: float = _SKIP_EPSILON,
) -> list[Flow | None]:
    total = _skipped(node, x, skip, bias)
    return [apply(node, "RMSNormalization", total, gamma, epsilon=epsilon), None, None, total]


def _skipped(node: Node, x: Operand, skip: Operand, bias: Floats | None) -> Flow:
    """The bias is added first, so that it joins the product that it was taken from."""
    if isinstance(x, Flow):
        return add(node, _plus(node, x, bias), skip)
    return _plus(node, add(node, x, skip), bias)


def _plus(node: Node, x: Flow, other: Operand | None) -> Flow:
    return x if other is None else add(node, x, other)


def _activated(node: Node, x: Flow, activation: str | None, options: dict[str, Any]) -> Flow:
    if activation is None:
        return x
    if activation not in _OPTIONS or not set(options) <= set(_OPTIONS[activation]):
        raise spec_error(f"activation = {quoted(activation)} is not supported")
    return apply(node, activation, x, **options)


def _arranged(x: Operand, batch: bool, matrix: bool) -> Operand:
    """`batch` moves the first axis to before the last, and `matrix` then exchanges those two."""
    if len(x.shape) < 2:
        return x
    first, *middle, last = range(len(x.shape))
    axes = [*middle, first, last] if batch else [first, *middle, last]
    return x.transpose([*axes[:-2], axes[-1], axes[-2]] if matrix else axes)
