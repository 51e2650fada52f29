"""Quantized operators. Each is drafted as ONNX defines it: dequantize, compute on reals, and quantize."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.integers import StoredIntegers
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.registry import apply, folds, layers, views
from nnspec.importers.onnx.tensors import element_type
from nnspec.importers.onnx.values import Constant, Floats, Flow, Operand
from nnspec.layers.integers.fields import Quantization
from nnspec.typing import DType, Shape

Scale = Floats | None
Zero = Constant | None

_FLOAT32, _BYTES = np.dtype(np.float32), (np.dtype(np.int8), np.dtype(np.uint8))
_OWN = "com.microsoft."
_MOVES = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "DepthToSpace", "SpaceToDepth"),
    *("Concat", "Split", "Slice", "Gather", "Tile", "Expand", "MaxPool", "Clip", "ReduceMax", "ReduceMin"),
)
"""The standard operators that only choose among their operands' values."""


# Between reals and integers


@layers("QuantizeLinear", _OWN + "QuantizeLinear", whole=True)
@folds("QuantizeLinear", _OWN + "QuantizeLinear")
def quantize_linear(
    node: Node,
    x: Operand,
    scale: Floats,
    zero_point: Zero = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Operand:
    _require_plain(block_size, precision)
    if x.dtype != _FLOAT32:
        raise spec_error(f"it quantizes {x.dtype}, and only float32 is supported")
    dtype = element_type(output_dtype) if output_dtype else np.dtype(np.uint8)
    if isinstance(x, Flow):
        return _quantized(node, x, _quantization(scale, zero_point, dtype))
    node.scope.reserve(x.shape)
    dtype = dtype if zero_point is None else zero_point.dtype
    scales, zeros = _spread(x.shape, scale, zero_point, axis)
    ends = np.iinfo(dtype)
    return np.asarray(np.clip(np.rint(np.nan_to_num(x / scales)) + zeros, ends.min, ends.max), dtype)


@layers("DequantizeLinear", _OWN + "DequantizeLinear", whole=True)
@folds("DequantizeLinear", _OWN + "DequantizeLinear")
def dequantize_linear(
    node: Node,
    x: Operand,
    scale: Floats,
    zero_point: Zero = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Operand:
    _require_plain(block_size, output_dtype)
    return _reals(node, x, scale, zero_point, axis)


def _require_plain(block_size: int, real_type: int) -> None:
    if block_size:
        raise spec_error("a scale for each block of values is not supported")
    if real_type and element_type(real_type) != _FLOAT32:
        raise spec_error(f"it computes in {element_type(real_type)}, and only float32 is supported")


def _reals(node: Node, x: Operand, scale: Scale, zero: Zero, axis: int = -1) -> Operand:
    if x.dtype.kind not in "iu" or (zero is not None and zero.dtype != x.dtype):
        raise spec_error(f"damaged: its {x.dtype} operand is not integers of its zero point's type")
    if not isinstance(x, Flow):
        node.scope.reserve(x.shape)
        with np.errstate(over="ignore"):
            stored = StoredIntegers(x, *_spread(x.shape, scale, zero, axis))
            return node.scope.integers.dequantized_constant(stored)
    how = _quantization(scale, zero, x.dtype)
    node.draft.offer_quantization(x.value, how)
    if node.draft.quantization(x.value) != how:  # They were computed, or were made in another scale.
        text, whole = "(x - zero) * scale", _as_whole_numbers(node, x)
        x = _quantized(node, node.formula(text, _FLOAT32, x=whole, zero=how.zero_point, scale=how.step), how)
    return _dequantized(node, x)


def _dequantized(node: Node, x: Flow) -> Flow:
    return replace(x, value=node.scope.integers.dequantize(x.value), dtype=_FLOAT32)


def _quantized(node: Node, x: Flow, to: Quantization) -> Flow:
    return replace(
        x, value=node.scope.integers.quantize(x.value, to), dtype=np.dtype(to.dtype), reach=math.inf
    )


def _as_whole_numbers(node: Node, x: Flow) -> Flow:
    """Its integers as floats, as the network holds any others."""
    if not (how := node.draft.quantization(x.value)):
        return x
    text = "round(x / scale) + zero"
    return node.formula(text, x.dtype, x=_dequantized(node, x), scale=how.step, zero=how.zero_point)


def _quantization(scale: Scale, zero: Zero, dtype: DType) -> Quantization:
    """That of one of the network's values. `dtype` counts only without a zero point."""
    scales, dtype = _checked(scale), dtype if zero is None else zero.dtype
    if dtype not in _BYTES:
        raise spec_error(f"its integers are {dtype}, and only int8 and uint8 are supported")
    if scales.size != 1 or (zero is not None and zero.size != 1):
        raise spec_error("only weights can have a scale for each channel, and not the network's values")
    return Quantization.model_validate(
        {"scale": scales.item(), "zero_point": 0 if zero is None else zero.item(), "dtype": dtype.name}
    )


def _checked(scale: Scale) -> Floats:
    if scale is None:
        raise spec_error("damaged: it lacks a scale")
    if scale.dtype != _FLOAT32:
        raise spec_error(f"its scale is {scale.dtype}, and only float32 is supported")
    if not ((scale >= np.finfo(np.float32).tiny) & (scale < np.inf)).all():
        raise spec_error("its scales must be float32 numbers above 0")
    return scale


def _spread(shape: Shape, scale: Scale, zero: Zero, axis: int) -> tuple[Constant, Constant]:
    """A scale and a zero point for each cell of a constant."""

    def spread(given: Constant) -> Constant:
        if given.size == 1:
            return np.broadcast_to(given.reshape(()), shape)
        if not -len(shape) <= axis < len(shape) or given.shape != (shape[axis],):
            raise spec_error(f"its {given.size:,} scales do not fit axis {axis} of {list(shape)}")
        return np.broadcast_to(given.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape))), shape)

    return spread(_checked(scale)), spread(np.zeros((), np.int8) if zero is None else zero)


# Standard operators among quantized ones


def drafted_among_integers(
    node: Node, name: str, attributes: dict[str, Any], inputs: list[Any], draft: Callable[[list[Any]], Any]
) -> Any:
    """What `draft` makes of a node's inputs, once any quantized ones are in a form that its operator takes."""
    flows = [x for x in inputs if isinstance(x, Flow)]
    hows = [node.draft.quantization(x.value) for x in flows]
    if not any(hows):
        return draft(_with_integer_constant(node, inputs) if name in ("Add", "Sub", "Mul") else inputs)
    if name in ("Shape", "Size") or (name in layers and layers[name].function.__module__ == __name__):
        return draft(inputs)
    moves = (
        name in _MOVES
        or (name == "Resize" and attributes.get("mode", "nearest") == "nearest")
        or (name == "Pad" and any(x is not None for x in inputs[2:3]))
    )
    if not (how := hows[0]) or not moves or hows.count(how) < len(hows):
        return draft([_as_whole_numbers(node, x) if isinstance(x, Flow) else x for x in inputs])
    scale, zero = np.array(how.step, np.float32), np.array(how.zero_point, how.dtype)
    found = draft([x if x is None or x.dtype != how.dtype else _reals(node, x, scale, zero) for x in inputs])
    return [_quantized(node, y, how) for y in (found if isinstance(found, list) else [found])]


def _with_integer_constant(node: Node, operands: list[Any]) -> list[Any]:
    """A quantized constant that meets a quantized value becomes a layer, so that the two can join as integers."""
    integers, x = node.scope.integers, next(x for x in operands if isinstance(x, Flow))
    constant = next((c for c in operands if isinstance(c, np.ndarray) and c.dtype == _FLOAT32), None)
    if constant is None or not integers.is_dequantized(x.value):
        return operands
    stored = integers.origin(constant)
    if not stored or stored.values.dtype not in _BYTES or not constant.size:
        return operands
    if np.ptp(stored.scales) or stored.zeros.min() != stored.zeros.max():
        return operands
    x = node.with_rank(x, constant.ndim)
    layer = node.constant(node.fitted(constant, x), x.batch)
    if x.batch is not None and x.shape[x.batch] > 1:
        return operands
    how = _quantization(
        np.array(stored.scales.flat[0]), np.array(stored.zeros.flat[0], stored.values.dtype), _BYTES[0]
    )
    return [_dequantized(node, _quantized(node, layer, how)) if each is constant else x for each in operands]


# Operators on integers


@layers("QLinearConv", _OWN + "QLinearConv", whole=True)
def conv(
    node: Node,
    x: Flow,
    x_scale: Floats,
    x_zero: Constant,
    weights: Constant,
    w_scale: Floats,
    w_zero: Constant,
    y_scale: Floats,
    y_zero: Constant,
    bias: Constant | None = None,
    **attributes: Any,
) -> Flow:
    image, kernels = _reals(node, x, x_scale, x_zero), _reals(node, weights, w_scale, w_zero, 0)
    addend = None if bias is None else _reals(node, bias, x_scale.reshape(()) * w_scale, None)
    y = _on_images(node, "Conv", image, kernels, addend, **attributes)
    return _quantized(node, y, _quantization(y_scale, y_zero, x.dtype))


@layers(_OWN + "QGemm", whole=True)
def gemm(
    node: Node,
    a: Flow,
    a_scale: Floats,
    a_zero: Constant,
    b: Operand,
    b_scale: Floats,
    b_zero: Constant,
    c: Constant | None = None,
    y_scale: Scale = None,
    y_zero: Zero = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Flow:
    factors = _reals(node, a, a_scale, a_zero), _reals(node, b, b_scale, b_zero, 0 if transB else 1)
    addend = None if c is None else _reals(node, c, a_scale.reshape(()) * b_scale, None)
    y = apply(node, "Gemm", *factors, addend, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return y if y_scale is None else _quantized(node, y, _quantization(y_scale, y_zero, a.dtype))


@layers("QLinearMatMul", _OWN + "QLinearAdd", _OWN + "QLinearMul", whole=True)
def binary(
    node: Node,
    a: Operand,
    a_scale: Floats,
    a_zero: Zero = None,
    b: Operand | None = None,
    b_scale: Scale = None,
    b_zero: Zero = None,
    y_scale: Scale = None,
    y_zero: Zero = None,
) -> Flow:
    if b is None:
        raise spec_error("damaged: it lacks its second operand")
    operands = [_reals(node, a, a_scale, a_zero, -2), _reals(node, b, b_scale, b_zero, -1)]
    if (operator := node.operator.removeprefix("QLinear")) != "MatMul":
        operands = _with_integer_constant(node, operands)
    return _quantized(node, apply(node, operator, *operands), _quantization(y_scale, y_zero, a.dtype))


@layers(
    *(
        f"{_OWN}QLinear{name}"
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    ),
    whole=True,
)
def unary(
    node: Node,
    x: Flow,
    x_scale: Floats,
    x_zero: Zero = None,
    y_scale: Scale = None,
    y_zero: Zero = None,
    *,
    opset: int | None = None,
    **attributes: Any,
) -> Flow:
    node.opset = opset or node.opset  # A softmax says which opset's axes it means.
    y = _on_images(
        node, node.operator.removeprefix("QLinear"), _reals(node, x, x_scale, x_zero), **attributes
    )
    return _quantized(node, y, _quantization(y_scale, y_zero, x.dtype))


@layers(_OWN + "QLinearConcat", whole=True)
def concat(node: Node, *inputs: Operand, axis: int) -> Flow:
    """Its inputs are the result's scale and zero point, and then each part with its own."""
    given: list[Any] = [None, *inputs]
    if len(given) % 3 or any(isinstance(x, Flow) for x in given[1::3] + given[2::3]):
        raise spec_error("each of its parts needs a constant scale and zero point")
    parts = [_reals(node, *given[at : at + 3]) for at in range(3, len(given), 3)]
    y = views["Concat"](node, parts, {"axis": axis})
    return _quantized(node, y, _quantization(given[1], given[2], given[2].dtype))


def _on_images(
    node: Node, operator: str, x: Any, /, *rest: Any, channels_last: Any = 0, **attributes: Any
) -> Flow:
    if not channels_last:
        return apply(node, operator, x, *rest, **attributes)
    y = apply(node, operator, x.transpose([0, x.rank - 1, *range(1, x.rank - 1)]), *rest, **attributes)
    return y.transpose([0, *range(2, y.rank), 1])


@layers(
    "DynamicQuantizeLinear",
    *(_OWN + name for name in ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")),
    whole=True,
)
def dynamic(node: Node, *inputs: Any, **attributes: Any) -> Flow:
    raise spec_error(
        "it takes its scale from each batch (dynamic quantization), which is not supported; "
        "import the float model, or quantize that statically"
    )
