"""Integer layers as nodes. ONNX keeps weighted sums in integers, and computes all else on dequantized values."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from nnspec.errors import FileError
from nnspec.exporters.onnx import windows
from nnspec.exporters.onnx.functions import activate
from nnspec.exporters.onnx.nodes import Nodes
from nnspec.ir.names import OUT, qualified
from nnspec.network import BaseNetwork
from nnspec.typing import Array


def require_onnx_rounding(net: BaseNetwork, path: Path) -> None:
    """ONNX has one rounding, and quantizes float32 only."""
    own = {"rounding: onnx": net.spec.rounding in (None, "onnx"), "dtype: float32": net.dtype == np.float32}
    if net.names.scalings and (lacking := [f"`{line}`" for line, holds in own.items() if not holds]):
        raise FileError(
            f"{path}: ONNX rounds in another way than this network, so the file would give other integers; "
            f"set {' and '.join(lacking)} in its spec, or quantize a float32 network with --rounding onnx"
        )


def is_integer_layer(nodes: Nodes) -> bool:
    return bool(nodes.layer.quantized) or nodes.layer.type == "dequantize"


def integer_layer(nodes: Nodes, on_reals: Callable[[Nodes], str]) -> str:
    """The layer's result, with its activation."""
    layer, out = nodes.layer, qualified(nodes.node.name, OUT)
    if layer.type in ("dense", "conv") and not nodes.export.qdq:
        q = _weighted_integers(nodes)
        if layer.activation.is_identity or layer.quantized.zero_point == layer.quantized.low:
            return q
        x = nodes.add("DequantizeLinear", q, *_scaling(nodes, out))
    elif layer.type in ("dense", "conv"):
        x = _weighted_reals(nodes)
    elif layer.type == "constant":
        x = nodes.for_each_row(nodes.add("DequantizeLinear", nodes.parameter("value"), *_scaling(nodes, out)))
    else:
        nodes.sources = tuple(_reals(nodes, source) for source in nodes.sources)
        x = on_reals(nodes)
    x = x if layer.activation.is_identity else activate(nodes, layer.activation, x)
    return nodes.add("QuantizeLinear", x, *_scaling(nodes, out)) if layer.quantized else x


def _scaling(nodes: Nodes, name: str) -> tuple[str, str]:
    """The scale and the zero point of a value of the trace."""
    names, store = nodes.export.net.names, nodes.export.store
    scale, zero_point = names.scalings[name]
    return (
        store(f"{name}/scale", np.array(scale, np.float32)),
        store(f"{name}/zero_point", np.array(zero_point, names[name].dtype)),
    )


def _reals(nodes: Nodes, name: str) -> str:
    is_real = name not in nodes.export.net.names.scalings
    return name if is_real else nodes.add("DequantizeLinear", name, *_scaling(nodes, name))


def _weights(nodes: Nodes, arrange: Callable[[Array], Array] = np.asarray) -> list[str]:
    """The weights, their scales and their zero points.

    They have the input's type: with uint8 values and int8 weights, ONNX Runtime's sums saturate on AVX2.
    """
    weights, dtype = nodes.node.slots["weights"].by_neuron(nodes.values("weights")), _input_type(nodes)
    zeros = nodes.values("weight_zero_point") if "weight_zero_point" in nodes.node.slots else 0
    scales, zeros = nodes.values("weight_scale"), np.broadcast_to(zeros, len(weights))
    if np.ptp(scales) == 0 and zeros.min() == zeros.max():
        scales, zeros = scales[0], zeros[0]
    middle = np.int16(128 if dtype == np.uint8 else 0)
    return [
        nodes.option("weights", arrange(weights) + middle, dtype),
        nodes.option("weight_scale", scales, np.float32),
        nodes.option("weight_zero_point", zeros + middle, dtype),
    ]


def _input_type(nodes: Nodes) -> np.dtype[np.generic]:
    return nodes.export.net.names[nodes.sources[0]].dtype


def _weighted_integers(nodes: Nodes) -> str:
    (x,), to = nodes.sources, nodes.layer.quantized
    before, after = _scaling(nodes, x), _scaling(nodes, qualified(nodes.node.name, OUT))
    bias = [nodes.parameter("bias")] if "bias" in nodes.node.slots else []
    if np.dtype(to.dtype) == _input_type(nodes):
        return _sums(nodes, x, before, after, bias)
    # ONNX Runtime's kernels give the type that they take. The other type's integers are 128 apart.
    moved = to.zero_point + (128 if to.dtype == "int8" else -128)
    between = (after[0], nodes.unnamed(moved, _input_type(nodes)))
    reals = nodes.add("DequantizeLinear", _sums(nodes, x, before, between, bias), *between)
    return nodes.add("QuantizeLinear", reals, *after)


def _sums(nodes: Nodes, x: str, before: tuple[str, str], after: tuple[str, str], bias: list[str]) -> str:
    add, rank = nodes.add, len(nodes.shapes[0])
    if nodes.layer.type == "conv":
        return add("QLinearConv", x, *before, *_weights(nodes), *after, *bias, **windows.geometry(nodes))
    if not bias:
        return add("QLinearMatMul", x, *before, *_weights(nodes, np.transpose), *after)
    # Of the standard operators only a convolution adds a bias to its sums.
    operands = (*before, *_weights(nodes, lambda weights: weights[..., None]), *after, *bias)
    if rank == 1:
        return nodes.squeezed(add("QLinearConv", nodes.unsqueezed(x, [2]), *operands), [2])
    rows = add("Reshape", x, nodes.unnamed([0, -1, nodes.shapes[0][-1]], np.int64)) if rank > 2 else x
    y = add(
        "Transpose", add("QLinearConv", add("Transpose", rows, perm=[0, 2, 1]), *operands), perm=[0, 2, 1]
    )
    if rank == 2:
        return y
    units = nodes.unnamed([nodes.layer.units], np.int64)
    return add("Reshape", y, add("Concat", add("Shape", x, end=-1), units, axis=0))


def _weighted_reals(nodes: Nodes) -> str:
    add, (source,) = nodes.add, nodes.sources
    x, bias = _reals(nodes, source), []
    if "bias" in nodes.node.slots:
        steps = nodes.values("weight_scale") * np.float32(nodes.export.net.names.scalings[source].scale)
        scale = nodes.option("bias_scale", steps if np.ptp(steps) else steps[0], np.float32)
        bias = [add("DequantizeLinear", nodes.parameter("bias"), scale, axis=0)]
    if nodes.layer.type == "dense" and len(nodes.shapes[0]) > 1:
        product = add("MatMul", x, add("DequantizeLinear", *_weights(nodes, np.transpose), axis=1))
        return add("Add", product, *bias) if bias else product
    weights = add("DequantizeLinear", *_weights(nodes), axis=0)
    if nodes.layer.type == "dense":
        return add("Gemm", x, weights, *bias, transB=1)
    return add("Conv", x, weights, *bias, **windows.geometry(nodes))
