"""Activations and norms that exporters spell with several nodes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from nnspec.importers import composites
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.activations import over_axis, softmax
from nnspec.importers.onnx.operators.arithmetic import binary, is_parameter
from nnspec.importers.onnx.operators.linear import attended
from nnspec.importers.onnx.operators.norms import standardized
from nnspec.importers.onnx.patterns import (
    Found,
    Pattern,
    either,
    number,
    op,
    product,
    scalar,
    times,
    variable,
)
from nnspec.importers.onnx.scope import Scope
from nnspec.importers.onnx.values import Floats, Flow

Build = Callable[[Node, Flow, Found], Flow | None]


def recognised(node: Node) -> Flow | None:
    """The node's result, if it ends an idiom. The layers made for the nodes before it then go unread."""
    scope, root = node.scope, node.proto.output[0]
    for pattern, build in _IDIOMS.get(node.operator, ()):
        for found in pattern(scope, root, {"root": root}):
            x = scope.tensors.get(found["x"])
            if (
                isinstance(x, Flow)
                and x.dtype == scope.draft.dtype
                and x.rank
                and x.outer == 1
                and (y := build(node, x, found))
            ):
                return y
    return None


def _attribute(node: NodeProto, name: str, field: str, default: Any) -> Any:
    return next((getattr(a, field) for a in node.attribute if a.name == name), default)


def _is_relu6(scope: Scope, clip: NodeProto) -> bool:
    given = [scalar(scope, name) for name in clip.input[1:]]
    return (given or [_attribute(clip, name, "f", None) for name in ("min", "max")]) == [0, 6]


def _is_sixth(scope: Scope, node: NodeProto) -> bool:
    return bool(
        _attribute(node, "alpha", "f", 0.2) == np.float32(1 / 6) and _attribute(node, "beta", "f", 0.5) == 0.5
    )


def _is_to_dtype(scope: Scope, cast: NodeProto) -> bool:
    wanted = TensorProto.FLOAT if scope.draft.dtype == np.float32 else TensorProto.DOUBLE
    return bool(_attribute(cast, "to", "i", 0) == wanted and _attribute(cast, "saturate", "i", 1) in (0, 1))


def _reduced_axes(scope: Scope, x: Flow, *nodes: NodeProto) -> list[int] | None:
    """The axes that all of these reductions run over and keep."""
    found = set()
    for node in nodes:
        axes: Any = np.array(_attribute(node, "axes", "ints", ()))
        if node.op_type == "GlobalAveragePool":  # What tf2onnx makes of a mean over the axes from 2 on.
            axes = np.arange(2, x.rank)
        elif node.input[1:]:
            axes = scope.tensors.get(node.input[1])
        if not isinstance(axes, np.ndarray) or axes.dtype.kind != "i" or not 0 < axes.size <= x.rank:
            return None
        if _attribute(node, "keepdims", "i", 1) != 1:
            return None
        found.add(frozenset(x.axis(axis) for axis in axes.reshape(-1).tolist()))
    return sorted(found.pop()) if len(found) == 1 else None


def _activation(type: str) -> Build:
    return lambda node, x, found: node.activate(x, type)


def _leaky_relu(node: Node, x: Flow, found: Found) -> Flow | None:
    slope = scalar(node.scope, found["slope"])
    if slope is None or (node.operator == "Max" and slope > 1):
        return None
    return node.activate(x, "leaky_relu", slope=slope)


def _other_softmax(type: str) -> Build:
    return lambda node, x, found: softmax(node, x, type, _attribute(found["softmax"], "axis", "i", None))


def _log_sigmoid(node: Node, x: Flow, found: Found) -> Flow:
    return node.composite(composites.ACTIVATIONS["log_sigmoid"], x)


def _guarded_softplus(node: Node, x: Flow, found: Found) -> Flow | None:
    """PyTorch gives x itself above a threshold. That is softplus, if the difference is lost in rounding."""
    threshold, soft = scalar(node.scope, found["threshold"]), node.scope.tensors.get(found["soft"])
    lost = threshold is not None and threshold >= (16 if x.dtype == np.float32 else 36)
    return soft if lost and isinstance(soft, Flow) else None


def _unstretched(node: Node, x: Flow, found: Found) -> Flow | None:
    """PyTorch's `x * gate.expand_as(x)`. Arithmetic stretches the gate by itself."""
    gate, stretched = (node.scope.tensors.get(found[label]) for label in ("gate", "stretched"))
    if not isinstance(gate, Flow) or not isinstance(stretched, Flow) or gate.dtype != x.dtype:
        return None
    return binary(node, x, gate) if node.lengths(stretched) == node.lengths(x) else None


def _softmax(type: str) -> Build:
    def build(node: Node, x: Flow, found: Found) -> Flow | None:
        axes = _reduced_axes(node.scope, x, *(found[label] for label in ("sum", "max") if label in found))
        return over_axis(node, x, type, axes[0]) if axes and len(axes) == 1 else None

    return build


def _norm(node: Node, x: Flow, found: Found) -> Flow | None:
    """A layer norm or, where no mean is subtracted, an RMS norm."""
    scope, means = node.scope, [found[label] for label in ("mean", "variance", "drift") if label in found]
    axes, epsilon = _reduced_axes(scope, x, *means), scalar(scope, found["epsilon"])
    affine: dict[str, Floats] = {}
    for field in ("factor", "shift"):
        if field in found:
            if not isinstance(values := scope.tensors.get(found[field]), np.ndarray) or not is_parameter(
                node, values, x
            ):
                return None
            affine[field] = values
    if axes is None or epsilon is None or not 0 <= epsilon < math.inf:
        return None
    name = node.layer_name() if "/" in str(node.proto.name) else None
    y = standardized(node, x, axes, epsilon, name, "layernorm" if "mean" in found else "rmsnorm")
    return node.cellwise("scale", y, **affine) if affine else y


def _guarded_attention(node: Node, x: Flow, found: Found) -> Flow | None:
    """A query with no key left gets zeros, and a hidden value is ignored, as in an `attention` layer."""
    values = node.scope.tensors.get(found["values"])
    if "turn" in found and _attribute(found["turn"], "perm", "ints", ()) != [0, 1, 3, 2]:
        return None
    return attended(node, x, values) if isinstance(values, Flow) and values.outer == 1 else None


def _guarded_products() -> list[Pattern]:
    zero, values, masked = number(0), variable("values"), variable("masked")
    hidden = _same("hidden", either(masked, op("Or", variable("later"), masked)))
    soft = _same("x", op("Softmax", op("Where", hidden, number(-math.inf), variable("scores")), label="soft"))
    cleared = op("Where", op("Transpose", masked, label="turn"), zero, values)
    return [
        op("MatMul", op("Where", hidden, zero, soft), cleared),
        op("MatMul", op("Where", hidden, zero, soft), values),
        op("MatMul", op("Where", op("IsNaN", variable("x")), zero, variable("x")), values),
    ]


def _same(label: str, pattern: Pattern) -> Pattern:
    """`pattern`, and the very same tensor wherever the label appears."""
    return lambda scope, name, found: (
        more for bound in variable(label)(scope, name, found) for more in pattern(scope, name, bound)
    )


def _mean(pattern: Pattern, label: str) -> Pattern:
    return either(op("ReduceMean", pattern, label=label), op("GlobalAveragePool", pattern, label=label))


def _square(pattern: Pattern) -> Pattern:
    return either(op("Mul", pattern, pattern), op("Pow", pattern, number(2)))


def _root(variance: Pattern) -> tuple[Pattern, Pattern]:
    """The square root of variance + epsilon, and its reciprocal."""
    spread = op("Add", variance, variable("epsilon"))
    root = either(op("Sqrt", spread), op("Pow", spread, number(0.5)))
    return root, either(op("Reciprocal", root), op("Div", number(1), root), op("Pow", spread, number(-0.5)))


def _idioms() -> dict[str, list[tuple[Pattern, Build]]]:
    x, one, half = variable("x"), number(1), math.sqrt(0.5)
    square = _square(x)
    cube = either(op("Pow", x, number(3)), op("Mul", square, x))

    erf = op("Erf", times(x, half))
    erf_of_negative = op("Erf", either(times(op("Neg", x), half), times(x, -half)))
    gelu = product(x, either(op("Add", erf, one), op("Sub", one, erf_of_negative)), 0.5)
    cubic, root = 0.044715, math.sqrt(2 / math.pi)
    inner = either(
        times(op("Add", x, either(times(cube, cubic), product(square, x, cubic))), root),
        product(x, op("Add", one, either(times(square, cubic), product(x, x, cubic))), root),
    )
    gelu_tanh = product(x, op("Add", op("Tanh", inner), one), 0.5)

    shifted = op("Add", x, number(3))
    relu6 = either(op("Clip", shifted, check=_is_relu6), op("Min", op("Relu", shifted), number(6)))
    hard_swish = either(product(x, relu6, 1 / 6), op("Mul", x, op("HardSigmoid", x, check=_is_sixth)))
    positive, sloped = op("Greater", x, number(0)), op("Mul", x, variable("slope"))

    sharpened = op("Mul", x, variable("beta"))
    softened = [(x, op("Softplus", x)), (sharpened, op("Div", op("Softplus", sharpened), variable("beta")))]

    lowered = _same("lowered", either(op("Sub", x, op("ReduceMax", x, label="max")), x))
    total = op("ReduceSum", op("Exp", lowered), label="sum")

    mean = _same("centre", _mean(x, "mean"))
    centred = op("Sub", x, mean)
    variance = _mean(_square(centred), "variance")
    # Keras 3 corrects that by the mean of the centred values, which is 0 but for rounding.
    corrected = op("Max", op("Sub", variance, _square(_mean(centred, "drift"))), number(0))
    deviation, inverse = _root(either(variance, corrected))
    rms, inverse_rms = _root(_mean(square, "variance"))
    stretched = _same("stretched", op("Expand", variable("gate"), variable("shape")))
    # TensorFlow computes x · rate + (beta − mean · rate).
    rate = _same("rate", either(op("Mul", inverse, variable("factor")), inverse))
    shift, lowering = variable("shift"), op("Mul", op("Neg", mean), rate)
    offset = either(op("Sub", shift, op("Mul", mean, rate)), op("Add", lowering, shift), lowering)

    scaled: list[tuple[Pattern, Build]] = [
        (gelu, _activation("gelu")),
        (gelu_tanh, _activation("gelu_tanh")),
        (hard_swish, _activation("hard_swish")),
        (times(relu6, 1 / 6), _activation("hard_sigmoid")),
    ]
    return {
        "Mul": [
            (op("Mul", x, op("Sigmoid", x)), _activation("silu")),
            *scaled,
            (op("Mul", centred, rate), _norm),
            (op("Mul", x, inverse_rms), _norm),
            (op("Mul", x, stretched), _unstretched),
        ],
        "Div": [
            *scaled,
            (op("Div", centred, deviation), _norm),
            (op("Div", x, rms), _norm),
            (op("Div", x, stretched), _unstretched),
            (op("Div", op("Exp", lowered), total), _softmax("softmax")),
            (op("Div", x, op("Add", op("Abs", x), one)), _activation("softsign")),
            (op("Div", one, op("Add", op("Exp", op("Neg", x)), one)), _activation("sigmoid")),
        ],
        "Add": [(op("Add", op("Mul", x, rate), offset), _norm), (op("Add", x, stretched), _unstretched)],
        "Sub": [
            (op("Sub", lowered, op("Log", total)), _softmax("log_softmax")),
            (op("Sub", x, op("ReduceLogSumExp", x, label="sum")), _softmax("log_softmax")),
            (op("Sub", x, stretched), _unstretched),
        ],
        "Log": [
            (op("Log", op("Softmax", x, label="softmax")), _other_softmax("log_softmax")),
            (op("Log", op("Sigmoid", x)), _log_sigmoid),
            (op("Log", op("Add", op("Exp", x), one)), _activation("softplus")),
        ],
        "Exp": [(op("Exp", op("LogSoftmax", x, label="softmax")), _other_softmax("softmax"))],
        "Max": [(op("Max", x, sloped), _leaky_relu)],
        "Where": [
            (op("Where", positive, x, sloped), _leaky_relu),
            *(
                (
                    op("Where", op("Greater", z, variable("threshold")), x, _same("soft", soft)),
                    _guarded_softplus,
                )
                for z, soft in softened
            ),
        ],
        "MatMul": [(pattern, _guarded_attention) for pattern in _guarded_products()],
        "Cast": [(op("Cast", positive, check=_is_to_dtype), _activation("step"))],
    }


_IDIOMS = _idioms()
