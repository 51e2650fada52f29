"""Going through a graph node by node, and working out what each tensor is."""

import math
from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import zip_longest
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, defs, helper

from nnspec import limits
from nnspec.errors import LimitError, SpecError, quoted, spec_error
from nnspec.importers.onnx import registry
from nnspec.importers.onnx.evaluating import evaluated
from nnspec.importers.onnx.idioms import recognised
from nnspec.importers.onnx.model import domain, in_order, needed_for
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.quantized import drafted_among_integers
from nnspec.importers.onnx.scanning import unrolled
from nnspec.importers.onnx.scope import Scope
from nnspec.importers.onnx.values import (
    Batch,
    Constant,
    CountsRows,
    Flow,
    MixesRows,
    NeedsOneRow,
    Refused,
    Tensor,
)
from nnspec.ir.names import OUT

_NUMPY_REFUSALS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_RUNTIME_ONLY = ("com.microsoft.", "SimplifiedLayerNormalization")
"""ONNX Runtime's own operators, of which the `onnx` package has no definitions."""
_PLAIN = (
    AttributeProto.INT,
    AttributeProto.INTS,
    AttributeProto.FLOAT,
    AttributeProto.FLOATS,
    AttributeProto.STRING,
)
_INDEXED = ("GatherND", "ScatterND")
_ROW_BY_ROW = (
    *("Reshape", "Shape", "Gemm", "MatMul", "Add"),
    *("QuantizeLinear", "DequantizeLinear", "QGemm", "QLinearMatMul", "QLinearAdd"),
)


def walk(graph: GraphProto, scope: Scope, needed: Container[str]) -> None:
    """Fill `scope.tensors`. A node that cannot be honoured leaves a refusal in place of its results."""
    for tensor in (tensor for tensor in graph.initializer if tensor.name in needed):
        try:
            scope.tensors[tensor.name] = scope.stored(tensor)
        except SpecError as error:
            scope.tensors[tensor.name] = Refused(spec_error(f"tensor {quoted(tensor.name)}: {error}"))
    for proto in in_order(graph):
        if not any(name in needed for name in proto.output):
            continue
        node = Node(proto, scope, needed)
        for name in filter(None, proto.output):
            if name in scope.tensors or name in scope.makers:
                raise spec_error(f"{node}: damaged: the tensor {quoted(name)} is defined twice")
        scope.makers[proto.output[0]] = proto
        try:
            results = _results(node)
        except SpecError as error:
            results = [Refused(spec_error(f"{node}: {error}"), error)] * len(proto.output)
        except LimitError as error:
            raise LimitError(f"{node}: {error}") from None
        for name, result in zip_longest(proto.output, results[: len(proto.output)]):
            unsupported = spec_error(f"{node}: its output {quoted(name)} is not supported")
            scope.tensors[name] = Refused(unsupported) if result is None else result


def _results(node: Node) -> list[Any]:
    proto, scope = node.proto, node.scope
    inputs = [scope.lookup(name) if name else None for name in proto.input]
    result: Any = None
    if any(isinstance(x, Flow) and x.outer > 1 for x in inputs):
        return [_in_turns(node, inputs)]
    if not domain(proto.domain) and any(isinstance(x, Flow) for x in inputs):
        result = recognised(node)
    if result is None:
        result = _applied(node, inputs)
    if isinstance(result, Flow) and node.traced and node.traced.part == OUT and result.rank:
        result = node.unrow(result, scope.draft.seal(node.row(result), node.traced.owner))
    return result if isinstance(result, list) else [result]


def _in_turns(node: Node, inputs: list[Any]) -> Any:
    """PyTorch's attention projects a (steps · batch, features) matrix. Nothing else may see rows in turns."""
    x, *others = (each for each in inputs if isinstance(each, Flow))
    if others or node.operator not in _ROW_BY_ROW:
        raise MixesRows
    y = _applied(node, inputs)
    y = y[0] if isinstance(y, list) else y
    return replace(y, outer=x.outer) if isinstance(y, Flow) and node.operator != "Reshape" else y


def _applied(node: Node, inputs: list[Any]) -> Any:
    proto = node.proto
    name = ".".join(filter(None, map(str, (domain(proto.domain), proto.op_type))))
    if name.startswith(_RANDOM):
        raise spec_error(
            "it draws random numbers, and a network gives the same result every time; "
            "export the model without sampling, as with deterministic=True"
        )
    flows = [x for x in inputs if isinstance(x, Flow)]
    known = name == "Scan" or any(
        name in table for table in (registry.layers, registry.views, registry.folds)
    )
    # An unknown operator on the network's values says more than a constant that was refused on its behalf.
    if (refused := next((x for x in inputs if isinstance(x, Refused)), None)) and (known or not flows):
        if (
            name in _INDEXED
            and any(x is refused for x in inputs[1:2])
            and isinstance(refused.cause, CountsRows)
        ):
            raise NeedsOneRow  # To assign to a slice, PyTorch lists the indices of every row.
        return [refused] * len(proto.output)
    if name == "If" and not flows:
        return _branch(node, inputs, _attributes(node, name))
    if name == "Scan":
        return unrolled(node, inputs, _attributes(node, name), walk)
    if not known or (flows and name not in registry.layers and name not in registry.views):
        where = " on the network's values" if known else ""
        raise spec_error(f"this operator is not supported{where}")
    attributes = _attributes(node, name)
    if flows:
        return drafted_among_integers(
            node, name, attributes, inputs, partial(_drafted, name, attributes, node)
        )
    if name in registry.folds:
        return _folded(node, registry.folds[name], inputs, attributes)
    return evaluated(node, partial(_drafted, name, attributes), inputs)


def _drafted(name: str, attributes: dict[str, Any], node: Node, inputs: list[Any]) -> Any:
    if name in registry.views:
        return registry.views[name](node, inputs, attributes)
    operator = registry.layers[name]
    _require_type(node, inputs, operator.whole)
    result = operator(node, inputs, attributes)
    _require_type(node, [result], whole=True)
    return result


def _require_type(node: Node, tensors: list[Any], whole: bool) -> None:
    for dtype in (x.dtype for x in tensors if isinstance(x, Flow)):
        if dtype.kind == "f" or not whole:
            node.require_dtype(dtype)


def _folded(
    node: Node, fold: registry.Operator, inputs: list[Any], attributes: dict[str, Any]
) -> list[Tensor]:
    try:
        with np.errstate(all="ignore"):
            result = fold(node, inputs, attributes)
        parts = result if isinstance(result, list) else [result]
        return [part if isinstance(part, Flow) else _plain(np.asarray(part)) for part in parts]
    except _NUMPY_REFUSALS as error:
        if any(isinstance(x, np.ndarray) and x.dtype == object for x in inputs):
            raise spec_error("it computes with the number of rows") from None
        raise spec_error(f"damaged: its constants do not fit together: {str(error)[:100]}") from None


def _plain(values: Constant) -> Constant:
    """Beside a batch, a Python float stands for a float32. Without one, a shape is plain numbers again."""
    if values.dtype != object:
        return values
    cells = [float(np.float32(n)) if type(n) is float else n for n in values.flat]
    kinds = {Batch: object, np.float64: np.float64, float: np.float32}
    dtype = next((dtype for kind, dtype in kinds.items() if kind in map(type, cells)), np.int64)
    return np.array(cells, dtype).reshape(values.shape)


def _branch(node: Node, inputs: list[Any], attributes: dict[str, Any]) -> list[Tensor]:
    """PyTorch asks whether an axis has length 1 before it squeezes it."""
    condition = inputs[0]
    if condition is None or condition.dtype != bool or condition.size != 1 or len(attributes) != 2:
        raise spec_error("damaged: it needs a condition and two branches")
    graph = attributes["then_branch" if condition.item() else "else_branch"]
    walk(graph, node.scope, needed_for(graph, [output.name for output in graph.output]))
    return [node.scope.lookup(output.name) for output in graph.output]


def _attributes(node: Node, name: str) -> dict[str, Any]:
    """A node's attributes, once it is seen to fit its operator's definition."""
    proto, area = node.proto, domain(node.proto.domain)
    for attribute in proto.attribute:
        if math.isnan(attribute.f) and attribute.name != "replaced_value_float":
            raise spec_error(f"damaged: its attribute {quoted(attribute.name)} is not a number")
    if name.startswith(_RUNTIME_ONLY):
        if any(a.ref_attr_name or a.type not in _PLAIN for a in proto.attribute):
            raise spec_error("damaged: one of its attributes has the wrong type")
        return {str(attribute.name): _value(attribute) for attribute in proto.attribute}
    types, counts = _definition(proto.op_type, area, node.scope.opsets.get(area, 1))
    if len(proto.input) not in counts:
        raise spec_error(f"damaged: it has {len(proto.input)} inputs")
    found = {}
    for attribute in proto.attribute:
        if attribute.name not in types:
            raise spec_error(f"its attribute {quoted(attribute.name)} is not supported")
        if attribute.type != types[attribute.name] or attribute.ref_attr_name:
            raise spec_error(f"damaged: its attribute {attribute.name} has the wrong type")
        found[attribute.name] = _value(attribute)
    return found


def _value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRING:
        return value.decode(errors="replace")
    if attribute.type == AttributeProto.FLOAT and attribute.doc_string:
        # An attribute is a float32, so an export notes all the digits of a float64 beside it.
        with suppress(ValueError), np.errstate(over="ignore"):
            if np.float32(exact := float(attribute.doc_string)) == value:
                return exact
    return value


@cache
def _definition(operator: str, area: str, version: int) -> tuple[dict[str, int], range]:
    """The type of each attribute, and how many inputs there may be."""
    try:
        schema: Any = defs.get_schema(operator, min(max(version, 0), 1000), area)
    except (defs.SchemaError, TypeError):
        raise spec_error(f"opset {version} has no such operator") from None
    types = {name: int(attribute.type) for name, attribute in schema.attributes.items()}
    return types, range(schema.min_input, min(schema.max_input, limits.LAYERS.most) + 1)
