"""A graph's inputs and outputs: which of them are wanted, and the shapes of the inputs."""

import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from onnx import GraphProto, ValueInfoProto

from nnspec.errors import FreeShapes, InputError, quoted, spec_error, suggestion
from nnspec.importers.onnx.model import WEIGHTED
from nnspec.importers.onnx.tensors import element_type
from nnspec.importers.tidying import end_names
from nnspec.ir.names import OUTPUT
from nnspec.typing import DType, FreeShape, Shape
from nnspec.wording import first_few

_PARAMETER = re.compile(r"(^|\.)(weight|bias)$")


class Source(NamedTuple):
    """An input of the graph."""

    name: str
    dtype: DType
    shape: Shape
    """With 1 for a free batch axis."""
    rows: int | None
    """The length of the first axis if that may be the batch, with 0 for a free one."""


def chosen_outputs(keys: dict[str, str], wanted: Sequence[str]) -> list[str]:
    """`keys` has what the network calls each tensor. A caller may use either name."""
    known = dict(zip(end_names(list(keys.values()), OUTPUT), keys, strict=True))
    if len(keys) == 1:
        known[OUTPUT] = next(iter(keys))
    for name in wanted:
        if name not in keys and name not in known:
            raise InputError(f"there is no output {quoted(name)}; {suggestion(name, known)}")
    return list(dict.fromkeys(name if name in keys else known[name] for name in wanted))


def fed_inputs(graph: GraphProto, needed: Container[str]) -> list[ValueInfoProto]:
    """Those that have no stored value."""
    if graph.sparse_initializer:
        raise spec_error("sparse initializers are not supported")
    stored = {tensor.name for tensor in graph.initializer}
    inputs = list({source.name: source for source in graph.input if source.name not in stored}.values())
    if unfilled := [name for name in _weights_without_values(graph, inputs) if name in needed]:
        raise spec_error(
            f"it was exported without its weights: {quoted(unfilled)} have no values; "
            "export it again with them, as PyTorch does unless export_params=False"
        )
    return inputs


def _weights_without_values(graph: GraphProto, inputs: list[ValueInfoProto]) -> list[str]:
    """What stands where operators take their weights, and is undefined or a further input of a fixed shape."""
    nodes = [node for node in graph.node if node.input and node.output]
    sources = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Transpose"}
    weights = {
        sources.get(name, name): n.op_type for n in nodes if n.op_type in WEIGHTED for name in n.input[1:]
    }
    batched = [x for x in inputs if None in (_declared(x) or ())]
    filled = {"", *(x.name for x in (*inputs[:1], *batched, *graph.initializer))}
    filled |= {name for node in graph.node for name in node.output}
    unfilled = [name for name in weights if name not in filled]
    # A product may well be of two inputs.
    factors = {x.name for x in inputs if weights.get(x.name) in ("Gemm", "MatMul")}
    return unfilled if any(name not in factors or _PARAMETER.search(str(name)) for name in unfilled) else []


def sources(inputs: Sequence[ValueInfoProto], shapes: Sequence[Shape] | None) -> list[Source]:
    """`shapes` are the caller's, for a batch of one."""
    if shapes is not None:
        if len(shapes) != len(inputs):
            names = first_few([quoted(source.name) for source in inputs], 8)
            raise InputError(f"give a shape for each of the {len(inputs)} input(s): {names}")
        return [_source(x, _agreed(x, shape)) for x, shape in zip(inputs, shapes, strict=True)]
    declared = {}
    for x in inputs:
        if (shape := _declared(x)) is None:
            raise spec_error(f"input {quoted(x.name)} has no shape; give one, as with --shape 1,4")
        declared[x.name] = shape
    batches = {axis.dim_param for x in inputs for axis in x.type.tensor_type.shape.dim[:1]} - {""}
    for x in inputs:
        # A state such as [2, batch, 128] has the batch further in.
        inner = batches if declared[x.name][:1] != (None,) else ()
        if any(n.dim_value < 1 and n.dim_param not in inner for n in x.type.tensor_type.shape.dim[1:]):
            raise FreeShapes(declared)
    return [_source(x, tuple(n or 1 for n in declared[x.name])) for x in inputs]


def _declared(source: ValueInfoProto) -> FreeShape | None:
    tensor = source.type.tensor_type
    lengths = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    return lengths if tensor.HasField("shape") else None


def _agreed(source: ValueInfoProto, given: Shape) -> Shape:
    declared = _declared(source)
    if declared is None:
        return given
    if not declared and given == (1,):
        return ()
    if (
        declared[1:] and declared[0] and given[:1] == (1,)
    ):  # A fixed batch is freed, so one row may stand for it.
        given = (declared[0], *given[1:])
    if len(given) != len(declared) or any(n not in (None, m) for n, m in zip(declared, given, strict=True)):
        own = ", ".join(str(n or "?") for n in declared[:20])
        raise InputError(f"input {quoted(source.name)} has the shape [{own}], so it cannot be {list(given)}")
    return given


def _source(source: ValueInfoProto, shape: Shape) -> Source:
    declared = _declared(source)
    rows: int | None = shape[0] if shape[1:] else None
    if declared is None or declared[:1] == (None,):
        rows = 0 if shape[:1] == (1,) else None
    if not source.type.HasField("tensor_type"):
        raise spec_error(f"input {quoted(source.name)} is not a tensor")
    return Source(source.name, element_type(source.type.tensor_type.elem_type), shape, rows)
