"""A network as an ONNX graph of ordinary operators, whose tensors have the names of the trace."""

import json
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from nnspec import limits
from nnspec.compiler.graph import Node
from nnspec.errors import FileError
from nnspec.files import replacing
from nnspec.formats.contents import Contents
from nnspec.importers.onnx import EXPORTED_FIELDS
from nnspec.network import BaseNetwork
from nnspec.typing import Array

OPSET = 20
"""The first with Gelu."""
_IR_VERSION = 9
_ACTIVATIONS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "selu": "Selu",
    "gelu": "Gelu",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "hard_swish": "HardSwish",
    "leaky_relu": "LeakyRelu",
    "elu": "Elu",
    "hard_sigmoid": "HardSigmoid",
}


def write(contents: Contents, path: Path) -> None:
    if contents.record:
        raise FileError(f"{path}: an ONNX file has no place for a record; save it as .yaml or .npz")
    model = _model(contents.network)
    limits.ONNX_BYTES.check(model.ByteSize(), path)
    with replacing(path) as file:
        file.write(model.SerializeToString(deterministic=True))


def _model(net: BaseNetwork) -> ModelProto:
    spec, element = net.spec, helper.np_dtype_to_tensor_dtype(np.dtype(net.spec.dtype))
    model = ModelProto(ir_version=_IR_VERSION, producer_name="nnspec", doc_string=spec.description)
    model.opset_import.add(domain="", version=OPSET)
    graph = model.graph
    graph.name = spec.name or "network"
    for node in net.layers:
        _Layer(net, node, model, element).write()
    graph.node.append(helper.make_node("Identity", [f"{net.layers[-1].name}.out"], ["output"], "output"))
    for name in net.names.forward:
        view = net.names.views[name]
        described = {"input": graph.input, "output": graph.output}.get(name, graph.value_info)
        described.append(helper.make_tensor_value_info(name, element, ["batch", *view.shape]))
    noted = {
        "name": spec.name,
        "description": spec.description,
        "input_names": net.input_names,
        "output_names": spec.output and spec.output.names,
    }
    if noted := {key: value for key, value in noted.items() if value is not None}:
        model.metadata_props.add(key=EXPORTED_FIELDS, value=json.dumps(noted, ensure_ascii=False))
    return model


class _Layer:
    """Adds the nodes of one layer to a model."""

    def __init__(self, net: BaseNetwork, node: Node, model: ModelProto, element: int) -> None:
        self.node, self.graph, self.element = node, model.graph, element
        self.layer: Any = node.layer
        self.values = {field: net.weights[f"{node.name}.{field}"] for field in node.slots}
        self.first = len(self.graph.node)

    def write(self) -> None:
        x, plain = self.node.source_names[0], self.layer.activation.is_identity
        if plain or self.layer.type != "activation":
            self.compute(x)
            x = self.finish("out" if plain else "pre")
        if not plain:
            self.activate(x)
            self.finish("out")

    def compute(self, x: str) -> str:
        layer, sources, shape = self.layer, self.node.source_names, self.node.inputs[0].shape
        match layer.type:
            case "dense":
                return self.dense(x, len(shape))
            case "conv":
                window = {"kernel_shape": layer.kernel, "strides": layer.stride, "dilations": layer.dilation}
                parameters = map(self.parameter, self.values)
                return self.add(
                    "Conv", x, *parameters, **window, pads=_pads(layer.padding), group=layer.groups
                )
            case "max_pool" | "avg_pool":
                return self.pool(x, len(shape))
            case "batchnorm":
                parameters = map(self.parameter, ("gamma", "beta", "mean", "variance"))
                return self.add("BatchNormalization", x, *parameters, epsilon=layer.epsilon)
            case "layernorm":
                return self.add(
                    "LayerNormalization", x, *map(self.parameter, self.values), epsilon=layer.epsilon
                )
            case "normalize":
                return self.add("Div", self.add("Sub", x, self.spread("mean")), self.spread("std"))
            case "scale":
                return self.add("Add", self.add("Mul", x, self.spread("factor")), self.spread("shift"))
            case "clip":
                return self.clip(x)
            case "flatten":
                return self.add("Flatten", x)
            case "reshape":
                return self.add("Reshape", x, self.integers("shape", [0, *layer.shape]))
            case "transpose":
                return self.add("Transpose", x, perm=[0, *(axis + 1 for axis in layer.axes)])
            case "pad":
                untouched = ((0, 0),) * (len(shape) + 1 - len(layer.padding))
                return self.add("Pad", x, self.integers("pads", _pads(untouched + layer.padding)))
            case "slice":
                cut = {"starts": layer.start, "ends": layer.stop, "axes": layer.axis + 1}
                return self.add("Slice", x, *(self.integers(key, [value]) for key, value in cut.items()))
            case "add":
                return self.add("Sum" if sources[2:] else "Add", *sources)
            case "multiply":
                return reduce(lambda total, other: self.add("Mul", total, other), sources)
            case "concat":
                return self.add("Concat", *sources, axis=layer.axis + 1)
            case "activation":
                return self.add("Identity", x)
        raise FileError(f"layer {self.node.name}: {layer.type} cannot be exported to ONNX")

    def dense(self, x: str, rank: int) -> str:
        weights, *bias = map(self.parameter, self.values)
        by_neuron = not self.node.slots["weights"].transposed
        if rank == 1:
            return self.add("Gemm", x, weights, *bias, transB=int(by_neuron))
        x = self.add("MatMul", x, self.add("Transpose", weights, perm=[1, 0]) if by_neuron else weights)
        return self.add("Add", x, *bias) if bias else x

    def pool(self, x: str, rank: int) -> str:
        layer, largest = self.layer, self.layer.type == "max_pool"
        if layer.size is None:
            axes = self.integers("axes", range(2, rank + 1))
            return self.add("ReduceMax" if largest else "ReduceMean", x, axes, keepdims=0)
        window = {"kernel_shape": layer.size, "strides": layer.stride, "pads": _pads(layer.padding)}
        if largest:
            return self.add("MaxPool", x, **window)
        return self.add("AveragePool", x, **window, count_include_pad=int(layer.count_padding))

    def clip(self, x: str) -> str:
        if all((values == values.flat[0]).all() for values in self.values.values()):
            bounds = {
                key: self.constant(key, np.array(values.flat[0])) for key, values in self.values.items()
            }
            return self.add("Clip", x, bounds.get("min", ""), bounds.get("max", ""))
        for field in self.values:
            x = self.add("Max" if field == "min" else "Min", x, self.spread(field))
        return x

    def activate(self, x: str) -> str:
        activation = self.layer.activation
        match activation.type:
            case "softmax" | "log_softmax":
                operator = "Softmax" if activation.type == "softmax" else "LogSoftmax"
                return self.add(operator, x, axis=activation.softmax_axis(self.node.shape) + 1)
            case "gelu_tanh":
                return self.add("Gelu", x, approximate="tanh")
            case "silu":
                return self.add("Mul", x, self.add("Sigmoid", x))
            case "step":
                zero = self.constant("zero", np.zeros((), helper.tensor_dtype_to_np_dtype(self.element)))
                return self.add("Cast", self.add("Greater", x, zero), to=self.element)
            case "leaky_relu" | "elu" | "hard_sigmoid":
                (option,) = activation.options.values()
                return self.add(_ACTIVATIONS[activation.type], x, alpha=float(option))
        return self.add(_ACTIVATIONS[activation.type], x)

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.node.name}/{operator}_{len(self.graph.node) - self.first + 1}"
        node = helper.make_node(operator, inputs, [name], name, **attributes)
        _note_digits(node, attributes, self.element)
        self.graph.node.append(node)
        return name

    def finish(self, stage: str) -> str:
        """Give the last result its name in the trace."""
        self.graph.node[-1].output[0] = name = f"{self.node.name}.{stage}"
        return name

    def constant(self, field: str, values: Array) -> str:
        self.graph.initializer.append(numpy_helper.from_array(values, name := f"{self.node.name}.{field}"))
        return name

    def parameter(self, field: str) -> str:
        return self.constant(field, self.values[field])

    def integers(self, field: str, values: Sequence[int]) -> str:
        return self.constant(field, np.array(values, np.int64))

    def spread(self, field: str) -> str:
        """A cellwise parameter, shaped to broadcast along its axis."""
        values, after = self.values[field], len(self.node.shape) - self.layer.axis - 1
        return self.constant(field, values.reshape(-1, *[1] * after) if values.ndim == 1 else values)


def _pads(pairs: Sequence[tuple[int, int]]) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in pairs]


def _note_digits(node: NodeProto, attributes: dict[str, Any], element: int) -> None:
    """An attribute is a float32. Its description carries a float64's digits back to the reader."""
    for attribute in node.attribute:
        value = attributes[attribute.name]
        if element == TensorProto.DOUBLE and isinstance(value, float) and value != attribute.f:
            attribute.doc_string = repr(value)
