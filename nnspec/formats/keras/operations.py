"""Expressions that a Functional model recorded outside any layer, such as `x + y`, `x / 255` or `relu(x)`."""

from typing import Any

from nnspec.errors import mistake, quoted
from nnspec.formats import composites
from nnspec.formats.draft import Draft, Value
from nnspec.formats.keras import activations
from nnspec.formats.keras.config import Layer
from nnspec.formats.keras.layers import LAYERS
from nnspec.formats.keras.options import Options
from nnspec.formats.keras.site import Site

_ARITHMETIC = {
    **dict.fromkeys(("add", "addv2"), "+"),
    **dict.fromkeys(("subtract", "sub"), "−"),
    **dict.fromkeys(("multiply", "mul"), "×"),
    **dict.fromkeys(("divide", "truedivide", "truediv", "realdiv"), "÷"),
}
_FUNCTIONS = ("relu6", "sigmoid", "tanh", "softplus", "softsign", "selu", "silu", "swish")
_LIKE_LAYERS = {"relu": "ReLU", "softmax": "Softmax", "concat": "Concatenate", "concatenate": "Concatenate"}
_OPERANDS = ("x", "y", "x1", "x2", "features", "logits")


def function(layer: Layer) -> str:
    """Its name in lower case, from `math.add`, `AddV2` or `Add`."""
    match layer.options:
        case {"function": given} | {"node_def": {"op": given}}:
            pass
        case _:
            given = layer.kind
    name = str(given).rpartition(".")[2].lower()
    if name not in (*_ARITHMETIC, *_FUNCTIONS, *_LIKE_LAYERS):
        raise mistake(f"the operation {quoted(given)} is not supported")
    return name


def convert(draft: Draft, layer: Layer, arguments: list[Any], keywords: dict[str, Any], name: str) -> Value:
    called, options = function(layer), Options(layer.options | keywords)
    options.pass_over("function", "node_def")
    operands = arguments + [options.get(key) for key in _OPERANDS if key in keywords]
    if isinstance(constants := options.get("constants"), dict):  # By their places among the operands.
        for place, constant in sorted(constants.items()):
            operands.insert(int(place != "0"), constant)
    site = Site(draft, layer, options, [x for x in operands if isinstance(x, Value)], name)
    if not site.inputs or (called not in _ARITHMETIC and len(site.inputs) < len(operands)):
        raise mistake("it is given constants, which are not supported here")
    if called in _ARITHMETIC:
        y = _arithmetic(site, _ARITHMETIC[called], operands)
    elif called in _FUNCTIONS:
        y = activations.by_name(site, site.x, called, name)
    else:
        y = LAYERS[_LIKE_LAYERS[called]](site)
    options.refuse_unread()
    return y


def _arithmetic(site: Site, sign: str, operands: list[Any]) -> Value:
    if len(operands) != 2:
        raise mistake(f"it takes two operands, but is given {len(operands)}")
    draft, (first, second) = site.draft, operands
    if sign == "÷" and isinstance(second, Value):
        raise mistake("only division by a constant is supported")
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
