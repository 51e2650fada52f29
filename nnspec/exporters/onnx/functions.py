"""Activations and formulas as nodes."""

import math
from typing import NamedTuple

from nnspec.exporters.onnx.nodes import Nodes
from nnspec.layers.activation import Activation
from nnspec.layers.formulas.functions import FUNCTIONS
from nnspec.layers.formulas.tree import Call, Name, Number, Term

OPERATORS = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
    "**": "Pow",
    "abs": "Abs",
    "cos": "Cos",
    "elu": "Elu",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "gelu": "Gelu",
    "hard_sigmoid": "HardSigmoid",
    "hard_swish": "HardSwish",
    "identity": "Identity",
    "leaky_relu": "LeakyRelu",
    "log": "Log",
    "max": "Max",
    "min": "Min",
    "relu": "Relu",
    "round": "Round",
    "selu": "Selu",
    "sigmoid": "Sigmoid",
    "sign": "Sign",
    "sin": "Sin",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
}
_COMPARISONS = {"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual", "==": "Equal"}


def activate(nodes: Nodes, activation: Activation, x: str) -> str:
    if activation.is_elementwise:
        return _elementwise(nodes, activation.type, x, *activation.options.values())
    operator = "Softmax" if activation.type == "softmax" else "LogSoftmax"
    return nodes.add(operator, x, axis=activation.softmax_axis(nodes.node.shape) + 1)


def _elementwise(nodes: Nodes, function: str, x: str, option: float | None = None) -> str:
    match function:
        case "gelu_tanh":
            return nodes.add("Gelu", x, approximate="tanh")
        case "silu":
            return nodes.add("Mul", x, nodes.add("Sigmoid", x))
        case "step":
            is_free = "zero" not in nodes.node.slots
            zero = nodes.option("zero", 0, nodes.export.net.dtype) if is_free else nodes.unnamed(0)
            return nodes.as_number(nodes.add("Greater", x, zero))
    return nodes.add(OPERATORS[function], x, **({} if option is None else {"alpha": float(option)}))


class _Truth(NamedTuple):
    """A comparison's result. It becomes a number only where one is needed."""

    tensor: str


_Operand = str | float | _Truth


def formula(nodes: Nodes) -> str:
    layer, rank = nodes.layer, len(nodes.node.shape)
    # Shapes stretch from the last axis back, which must not bring the batch axis along.
    sources = (
        nodes.unsqueezed(source, range(1, 1 + rank - len(shape)))
        for source, shape in zip(nodes.sources, nodes.shapes, strict=True)
    )
    tensors = dict(zip(layer.read_names(len(nodes.sources)), sources, strict=True))
    tensors |= {field: nodes.parameter(field) for field in nodes.node.slots}

    def written(part: Term, arguments: list[_Operand]) -> _Operand:
        match part:
            case Number(value):
                return value
            case Name(name):
                return tensors.get(name, math.pi)
        assert isinstance(part, Call)
        return _call(nodes, part.function, arguments)

    result = _tensor(nodes, layer.tree.fold(written))
    return result if nodes.sources else nodes.for_each_row(result)


def _tensor(nodes: Nodes, operand: _Operand) -> str:
    if isinstance(operand, _Truth):
        return nodes.as_number(operand.tensor)
    return operand if isinstance(operand, str) else nodes.unnamed(operand)


def _call(nodes: Nodes, function: str, arguments: list[_Operand]) -> _Operand:
    first, *rest = arguments
    if function == "where":
        condition = first if isinstance(first, _Truth) else _call(nodes, "!=", [first, 0.0])
        assert isinstance(condition, _Truth)
        return nodes.add("Where", condition.tensor, *(_tensor(nodes, each) for each in rest))
    x = _tensor(nodes, first)
    if function in FUNCTIONS and (defaults := FUNCTIONS[function][1]):
        option = [*rest, *defaults.values()][0]
        if isinstance(option, float):
            return _elementwise(nodes, function, x, option)
        return _with_varying_option(nodes, function, x, _tensor(nodes, option))
    others = [_tensor(nodes, each) for each in rest]
    if function == "!=":
        return _Truth(nodes.add("Not", nodes.add("Equal", x, *others)))
    if function in _COMPARISONS:
        return _Truth(nodes.add(_COMPARISONS[function], x, *others))
    if others:
        return nodes.add(OPERATORS[function], x, *others)
    return nodes.add("Neg", x) if function == "-" else _elementwise(nodes, function, x)


def _with_varying_option(nodes: Nodes, function: str, x: str, option: str) -> str:
    """ONNX has these functions with a fixed option only."""
    add, number = nodes.add, nodes.unnamed
    if function == "hard_sigmoid":
        return add("Clip", add("Add", add("Mul", x, option), number(0.5)), number(0), number(1))
    below = x if function == "leaky_relu" else add("Elu", x)
    return add("Where", add("Greater", x, number(0)), x, add("Mul", option, below))
