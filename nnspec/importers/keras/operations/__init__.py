"""Expressions that a Functional model recorded outside any layer, such as `x + y`, `x[:, 0]` or `ops.exp(x)`.

They go by the names of Keras 3's classes. TensorFlow's functions and their arguments are translated to those.
"""

from typing import Any

from nnspec.errors import quoted, spec_error
from nnspec.importers.keras import integers
from nnspec.importers.keras.calls import flat
from nnspec.importers.keras.config import Layer
from nnspec.importers.keras.operations import arithmetic, indexing
from nnspec.importers.keras.operations.operation import Operation
from nnspec.importers.keras.options import Options
from nnspec.importers.keras.site import Conversion, Site, Tensor
from nnspec.importers.value import Value

OPERATIONS = {
    name: operation._replace(name=name)
    for name, operation in (arithmetic.OPERATIONS | indexing.OPERATIONS).items()
}
_FALSE_FRIENDS = ("Dot", "Average", "Normalize")
"""TensorFlow's functions of these names compute something else."""
_FUNCTIONS = {name.lower(): name for name in OPERATIONS if name not in _FALSE_FRIENDS} | {
    function: name
    for name, functions in {
        "Add": "addv2 biasadd",
        "Subtract": "sub",
        "Multiply": "mul",
        "Divide": "truediv realdiv",
        "FloorDivide": "floordiv",
        "Mod": "floormod",
        "Power": "pow",
        "Negative": "neg",
        "Absolute": "abs",
        "Equal": "eq",
        "NotEqual": "ne",
        "Clip": "clipbyvalue",
        "Silu": "swish",
        "Var": "variance",
        "Normalize": "l2normalize",
        "Matmul": "batchmatmulv2",
        "Concatenate": "concat concatv2",
        "Take": "gather gatherv2",
        "Flip": "reverse reversev2",
    }.items()
    for function in functions.split()
}
_ARGUMENTS = {
    other: name
    for name, others in {
        "x": "x1 a features logits",
        "y": "x2 b bias",
        "x_min": "clip_value_min",
        "x_max": "clip_value_max",
        "key": "slice_spec",
        "axes": "perm",
        "axis": "squeeze_dims",
        "keepdims": "keep_dims",
        "newshape": "shape",
        "repeats": "multiples",
        "pad_width": "paddings",
        "sections": "num_or_size_splits indices_or_sections",
        "interpolation": "method",
    }.items()
    for other in others.split()
}


def find(layer: Layer) -> Operation:
    match layer.options:
        case {"function": given} | {"node_def": {"op": given}}:
            function = str(given).rpartition(".")[2].removeprefix("reduce_")
            name = _FUNCTIONS.get(function.lower().replace("_", ""))
            # With a list for a condition, TensorFlow 1's `where` picks whole rows.
            name = None if given in ("compat.v1.where", "Where") else name
        case _:
            name = given = layer.kind  # Any other spelling, such as `GELU`, is a user's class.
    if name not in OPERATIONS:
        raise spec_error(f"the operation {quoted(given)} is not supported")
    return OPERATIONS[name]


def convert(
    conversion: Conversion, layer: Layer, arguments: list[Any], keywords: dict[str, Any]
) -> list[Any]:
    """Its results: tensors, or parts of a tensor's shape."""
    operation, arguments = find(layer), list(arguments)
    if isinstance(constants := layer.options.get("constants"), dict):  # By their places among the operands.
        for place in range(len(arguments) + len(constants)):
            if str(place) in constants:
                arguments.insert(place, constants[str(place)])
    named = layer.options | _attributes(layer) | keywords
    given = {_ARGUMENTS.get(key, key): item for key, item in named.items()} | _bound(operation, arguments)
    options = Options(given)
    options.pass_over("function", "node_def", "constants", "out_type")
    site = Site(conversion, layer, options, [x for x in flat(given) if isinstance(x, Tensor)], layer.name)
    result = operation.convert(site)
    options.refuse_unread(off=(None,))  # A function's argument counts even if it is 0.
    integer = integers.selected(site.tensors) if operation.selects and site.tensors else None
    return [
        Tensor(y, integer) if isinstance(y, Value) else y
        for y in (result if isinstance(result, list) else [result])
    ]


def _bound(operation: Operation, arguments: list[Any]) -> dict[str, Any]:
    names = operation.signature.split()
    if names[0] == "*xs":
        count = len(arguments) - (len(arguments) > 1 and isinstance(arguments[-1], int))
        names[0], arguments = "xs", [arguments[:count], *arguments[count:]]
    if len(arguments) > len(names):
        raise spec_error(f"it takes at most {len(names)} operand(s), but is given {len(arguments)}")
    return dict(zip(names, arguments, strict=False))


def _attributes(layer: Layer) -> dict[str, Any]:
    """The options of a TensorFlow node, which wraps a number as `{"f": 0.1}`. Capitals are for types and counts."""
    match layer.options:
        case {"node_def": {"attr": dict(given)}}:
            found = {key: item for key, item in given.items() if not key[:1].isupper()}
            unwrapped = {
                key: item.get("f", item.get("b", item)) if isinstance(item, dict) else item
                for key, item in found.items()
            }
            return {key: item for key, item in unwrapped.items() if item is not False}
    return {}
