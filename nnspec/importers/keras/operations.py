"""Expressions that a Functional model recorded outside any layer, such as `x + y`, `x / 255` or `relu(x)`."""

from typing import Any

from nnspec.errors import quoted, spec_error
from nnspec.importers import composites
from nnspec.importers.draft import Draft
from nnspec.importers.keras import activations
from nnspec.importers.keras.config import Layer
from nnspec.importers.keras.layers import LAYERS
from nnspec.importers.keras.options import Options
from nnspec.importers.keras.site import Converter, Site
from nnspec.importers.value import Value

_ARITHMETIC = {
    **dict.fromkeys(("add", "addv2"), "+"),
    **dict.fromkeys(("subtract", "sub"), "−"),
    **dict.fromkeys(("multiply", "mul"), "×"),
    **dict.fromkeys(("divide", "truedivide", "truediv", "realdiv"), "÷"),
}
_OPERANDS = ("x", "y", "x1", "x2", "features", "logits")
_WITHOUT_OPTIONS = (
    *("relu6", "selu", "silu", "swish", "sigmoid", "tanh", "softplus", "softsign"),
    *("hard_sigmoid", "hard_silu"),
)
_CLASSES = (
    *("Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Negative", "Concatenate"),
    *("ReLU", "Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Gelu", "Silu", "HardSilu"),
    *("Sigmoid", "HardSigmoid", "Tanh", "Softplus", "Softsign", "Softmax", "LogSoftmax"),
)
"""Keras 3's own spellings. Any other, such as `GELU`, is a user's class."""


def _named(activation: str) -> Converter:
    return lambda site: activations.by_name(site, site.x, activation, site.name)


def _leaky_relu(site: Site) -> Value:
    slope = site.options.number("negative_slope", site.options.number("alpha", 0.2))
    return site.draft.activate(site.x, {"type": "leaky_relu", "slope": slope}, site.name)


def _gelu(site: Site) -> Value:
    approximate = site.options.flag("approximate", site.version >= (3, 0))
    return site.draft.activate(site.x, "gelu_tanh" if approximate else "gelu", site.name)


def _softmax(site: Site, type: str) -> Value:
    # To Keras 3 an axis of None is every axis, the batch's too. To TensorFlow it is the last.
    if site.version >= (3, 0) and site.options.given.get("axis", -1) is None:
        raise site.options.unsupported("axis")
    axis = site.options.axis("axis", len(site.x.shape))
    return site.draft.activate(site.x, {"type": type, "axis": axis}, site.name)


_FUNCTIONS: dict[str, Converter] = {
    **{name.replace("_", ""): _named(name) for name in _WITHOUT_OPTIONS},
    **dict.fromkeys(("negative", "neg"), lambda site: composites.negative(site.draft, site.x, site.name)),
    **dict.fromkeys(("concat", "concatenate"), LAYERS["Concatenate"]),
    "relu": LAYERS["ReLU"],
    "elu": LAYERS["ELU"],
    "leakyrelu": _leaky_relu,
    "gelu": _gelu,
    "softmax": lambda site: _softmax(site, "softmax"),
    "logsoftmax": lambda site: _softmax(site, "log_softmax"),
}


def function(layer: Layer) -> str:
    """Its name in lower case and without `_`, from `nn.leaky_relu` or `LeakyRelu`."""
    match layer.options:
        case {"function": given} | {"node_def": {"op": given}}:
            pass
        case _ if layer.kind in _CLASSES:
            given = layer.kind
        case _:
            raise spec_error(f"the operation {quoted(layer.kind)} is not supported")
    name = str(given).rpartition(".")[2].lower().replace("_", "")
    if name not in _ARITHMETIC and name not in _FUNCTIONS:
        raise spec_error(f"the operation {quoted(given)} is not supported")
    return name


def is_division(layer: Layer) -> bool:
    return _ARITHMETIC.get(function(layer)) == "÷"


def convert(draft: Draft, layer: Layer, arguments: list[Any], keywords: dict[str, Any]) -> Value:
    called, options = function(layer), Options(layer.options | _attributes(layer) | keywords)
    options.pass_over("function", "node_def", "T")
    operands = arguments + [options.get(key) for key in _OPERANDS if key in keywords]
    if isinstance(constants := options.get("constants"), dict):  # By their places among the operands.
        for place, constant in sorted(constants.items()):
            operands.insert(int(place != "0"), constant)
    site = Site(draft, layer, options, [x for x in operands if isinstance(x, Value)], layer.name)
    if not site.inputs or (called in _FUNCTIONS and len(site.inputs) < len(operands)):
        raise spec_error("it is given constants, which are not supported here")
    y = _FUNCTIONS[called](site) if called in _FUNCTIONS else _arithmetic(site, _ARITHMETIC[called], operands)
    options.refuse_unread(off=(None,))  # A function's argument counts even if it is 0.
    return y


def _attributes(layer: Layer) -> dict[str, Any]:
    """The options of a TensorFlow node, which wraps a number as `{"f": 0.1}`."""
    match layer.options:
        case {"node_def": {"attr": dict(given)}}:
            return {
                key: item.get("f", item) if isinstance(item, dict) else item for key, item in given.items()
            }
    return {}


def _arithmetic(site: Site, sign: str, operands: list[Any]) -> Value:
    if len(operands) != 2:
        raise spec_error(f"it takes two operands, but is given {len(operands)}")
    draft, (first, second) = site.draft, operands
    if sign == "÷" and isinstance(second, Value):
        raise spec_error("only division by a constant is supported")
    if len(site.inputs) == 2:
        if sign == "−":
            return composites.subtract(draft, first, second, site.name)
        return draft.along("add" if sign == "+" else "multiply", first, second, name=site.name)
    constant = Options({"constant": second if isinstance(first, Value) else first}).array("constant")
    if constant.ndim > len(site.x.shape) and len(constant) == 1:  # It has an axis for the batch.
        constant = constant[0]
    if sign == "÷":
        return draft.cellwise("normalize", site.x, site.name, mean=0.0, std=constant)
    if sign == "−" and isinstance(second, Value):
        return draft.cellwise("scale", site.x, site.name, factor=-1.0, shift=constant)
    fields = {"factor": constant} if sign == "×" else {"shift": constant if sign == "+" else -constant}
    return draft.cellwise("scale", site.x, site.name, **fields)
