"""The nodes of each kind of layer, up to its activation."""

import functools
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from nnspec.exporters.onnx import functions, windows
from nnspec.exporters.onnx.attention import attention
from nnspec.exporters.onnx.nodes import Nodes
from nnspec.exporters.onnx.recurrent import recurrent

_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax", "min": "ReduceMin"}


# Products


def dense(nodes: Nodes) -> str:
    (x,), slot = nodes.sources, nodes.node.slots["weights"]
    if len(nodes.shapes[0]) > 1:
        return nodes.linear(x, "weights", "bias")
    as_stored = slot.transposed == slot.is_swapped
    weights = nodes.matrix("weights", by_neuron=as_stored)
    bias = [nodes.parameter("bias")] if "bias" in nodes.node.slots else []
    return nodes.add("Gemm", x, weights, *bias, transB=int(as_stored))


def matmul(nodes: Nodes) -> str:
    (a, b), (left, right) = nodes.sources, map(len, nodes.shapes)
    rank = max(left, right, 2)
    if right == 1:
        b = nodes.unsqueezed(b, [*range(1, rank - 1), rank])
    else:
        if nodes.layer.transpose:
            b = nodes.add("Transpose", b, perm=[*range(right - 1), right, right - 1])
        b = nodes.unsqueezed(b, range(1, 1 + rank - right))
    product = nodes.add("MatMul", nodes.unsqueezed(a, range(1, 1 + rank - left)), b)
    return nodes.squeezed(product, [rank - 1] if left == 1 else [rank] if right == 1 else [])


# Norms


def batchnorm(nodes: Nodes) -> str:
    parameters = map(nodes.parameter, ("gamma", "beta", "mean", "variance"))
    return nodes.add("BatchNormalization", *nodes.sources, *parameters, epsilon=nodes.layer.epsilon)


def layernorm(nodes: Nodes) -> str:
    return nodes.add("LayerNormalization", *nodes.sources, *nodes.parameters(), epsilon=nodes.layer.epsilon)


def rmsnorm(nodes: Nodes) -> str:
    (x,), add = nodes.sources, nodes.add
    mean = add("ReduceMean", add("Pow", x, nodes.unnamed(2)), nodes.option("axes", [-1]))
    rms = add("Sqrt", add("Add", mean, nodes.option("epsilon", nodes.layer.epsilon, nodes.export.net.dtype)))
    return add("Mul", add("Div", x, rms), nodes.parameter("gamma"))


# Cell by cell


def normalize(nodes: Nodes) -> str:
    return nodes.add("Div", nodes.add("Sub", *nodes.sources, _spread(nodes, "mean")), _spread(nodes, "std"))


def scale(nodes: Nodes) -> str:
    product = nodes.add("Mul", *nodes.sources, _spread(nodes, "factor"))
    return nodes.add("Add", product, _spread(nodes, "shift"))


def clip(nodes: Nodes) -> str:
    (x,), limits = nodes.sources, {field: nodes.values(field) for field in nodes.node.slots}
    if all((values == values.flat[0]).all() and not nodes.is_shared(f) for f, values in limits.items()):
        bounds = {
            field: nodes.option(field, values.flat[0], values.dtype) for field, values in limits.items()
        }
        return nodes.add("Clip", x, bounds.get("min", ""), bounds.get("max", ""))
    for field in limits:
        x = nodes.add("Max" if field == "min" else "Min", x, _spread(nodes, field))
    return x


def _spread(nodes: Nodes, field: str) -> str:
    """A cellwise parameter, shaped to stretch along its axis."""
    values = nodes.values(field)
    after = len(nodes.node.shape) - nodes.layer.axis - 1 if values.ndim == 1 else 0
    if nodes.is_shared(field):
        return nodes.unsqueezed(nodes.parameter(field), range(1, 1 + after))
    return nodes.option(field, values.reshape(*values.shape, *[1] * after), values.dtype)


def add(nodes: Nodes) -> str:
    return nodes.add("Sum" if nodes.sources[2:] else "Add", *nodes.sources)


def multiply(nodes: Nodes) -> str:
    return functools.reduce(functools.partial(nodes.add, "Mul"), nodes.sources)


def constant(nodes: Nodes) -> str:
    return nodes.for_each_row(nodes.parameter("value"))


def reduce(nodes: Nodes) -> str:
    layer, rank = nodes.layer, len(nodes.shapes[0])
    is_total = len(layer.axes) == rank and not layer.keep_axes
    axes = nodes.option("axes", [axis + 1 for axis in layer.axes])
    x = nodes.add(_REDUCTIONS[layer.by], *nodes.sources, axes, keepdims=int(layer.keep_axes or is_total))
    return nodes.squeezed(x, range(2, rank + 1)) if is_total else x


# Shapes and selection


def reshape(nodes: Nodes) -> str:
    layer = nodes.given if None in nodes.shapes[0] else nodes.layer
    return nodes.add("Reshape", *nodes.sources, nodes.option("shape", [0, *layer.shape]))


def transpose(nodes: Nodes) -> str:
    return nodes.add("Transpose", *nodes.sources, perm=[0, *(axis + 1 for axis in nodes.layer.axes)])


def pad(nodes: Nodes) -> str:
    padding = nodes.layer.padding
    untouched = ((0, 0),) * (len(nodes.shapes[0]) + 1 - len(padding))
    return nodes.add("Pad", *nodes.sources, nodes.option("pads", windows.pads(untouched + padding)))


def slice_(nodes: Nodes) -> str:
    axis = nodes.layer.axis
    layer = nodes.given if nodes.shapes[0][axis] is None else nodes.layer
    stop = np.iinfo(np.int64).max if layer.stop is None else layer.stop
    cut = {"starts": layer.start, "ends": stop, "axes": axis + 1}
    return nodes.add("Slice", *nodes.sources, *(nodes.option(key, [value]) for key, value in cut.items()))


def take(nodes: Nodes) -> str:
    axis, shape = nodes.layer.axis, nodes.shapes[0]
    indices = (nodes.given if shape[axis] is None else nodes.layer).indices
    indices = np.atleast_1d(indices) if len(shape) == 1 else indices
    return nodes.add("Gather", *nodes.sources, nodes.option("indices", indices), axis=axis + 1)


def embedding(nodes: Nodes) -> str:
    (x,), table = nodes.sources, nodes.parameter("weights")
    if nodes.layer.of == "positions":
        return nodes.for_each_row(nodes.add("Gather", table, nodes.places(x, 1)))
    return nodes.add("Gather", table, nodes.add("Cast", x, to=TensorProto.INT64))


KINDS: dict[str, Callable[[Nodes], str]] = {
    "activation": lambda nodes: nodes.sources[0],
    "add": add,
    "attention": attention,
    "avg_pool": windows.pool,
    "batchnorm": batchnorm,
    "clip": clip,
    "concat": lambda nodes: nodes.add("Concat", *nodes.sources, axis=nodes.layer.axis + 1),
    "constant": constant,
    "conv": windows.conv,
    "conv_transpose": windows.conv_transpose,
    "dense": dense,
    "dequantize": lambda nodes: nodes.sources[0],
    "embedding": embedding,
    "flatten": lambda nodes: nodes.add("Flatten", *nodes.sources),
    "formula": functions.formula,
    "gru": recurrent,
    "layernorm": layernorm,
    "lstm": recurrent,
    "matmul": matmul,
    "max_pool": windows.pool,
    "multiply": multiply,
    "normalize": normalize,
    "pad": pad,
    "quantize": lambda nodes: nodes.sources[0],
    "reduce": reduce,
    "reshape": reshape,
    "rmsnorm": rmsnorm,
    "rnn": recurrent,
    "scale": scale,
    "slice": slice_,
    "take": take,
    "transpose": transpose,
}
