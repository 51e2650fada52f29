"""An ONNX file as a spec: finding the input, the batch axis and the output."""

import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto

from nnspec.errors import quoted, spec_error
from nnspec.formats.stored import Stored
from nnspec.importers.draft import Draft, blaming
from nnspec.importers.onnx import EXPORTED_FIELDS
from nnspec.importers.onnx.merging import MERGES
from nnspec.importers.onnx.model import WEIGHTED, open_model, opsets
from nnspec.importers.onnx.node import Scope
from nnspec.importers.onnx.tensors import element_type
from nnspec.importers.onnx.values import Batch, Flow, Label, Length, MixesRows, NeedsOneRow, Refused
from nnspec.importers.onnx.walk import lookup, walk
from nnspec.importers.value import Value

Outcome = dict[str, Any] | Refused

_EXTRACT = "cut out the part that you want with onnx.utils.extract_model"


def read(path: Path) -> Stored:
    model = open_model(path)
    with blaming(path):
        source = _input(model.graph)
        found = _spec(partial(_attempt, model, path, source), *_lengths(source))
        if isinstance(found, Refused):
            raise found.error
    return Stored(found)


def _spec(
    attempt: Callable[[Length | None, list[int]], Outcome], first: Length | None, rest: list[int]
) -> Outcome:
    """The first axis is taken for the batch, until the graph shows that it is none."""
    if isinstance(first, int) and not rest:
        return attempt(None, [first])
    found = attempt(first, rest)
    if not isinstance(found, Refused):
        return found
    if isinstance(first, int) and isinstance(found.cause, MixesRows):
        return attempt(None, [first, *rest])
    if isinstance(found.cause, NeedsOneRow):
        return attempt(1, rest)
    return found


def _input(graph: GraphProto) -> ValueInfoProto:
    """The one input that has no stored value and that something reads."""
    if graph.sparse_initializer:
        raise spec_error("sparse initializers are not supported")
    read = {name for node in graph.node for name in node.input} | {output.name for output in graph.output}
    read -= {tensor.name for tensor in graph.initializer}
    inputs: list[ValueInfoProto] = [source for source in graph.input if source.name in read]
    if unfilled := _weights_without_values(graph, inputs):
        raise spec_error(
            f"it was exported without its weights: {quoted(unfilled)} have no values; "
            "export it again with them, as PyTorch does unless export_params=False"
        )
    if len(inputs) != 1:
        names = quoted([source.name for source in inputs])
        raise spec_error(f"it has {len(inputs)} inputs {names}, and a network has one")
    return inputs[0]


def _weights_without_values(graph: GraphProto, inputs: list[ValueInfoProto]) -> list[str]:
    """What stands where operators take their weights, and is undefined or a further input of a fixed shape."""
    nodes = [node for node in graph.node if node.input and node.output]
    sources = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Transpose"}
    weights = [
        sources.get(name, name) for n in nodes if n.op_type in WEIGHTED for name in n.input[1:] if name
    ]
    batched = [x for x in inputs if any(axis.dim_value < 1 for axis in x.type.tensor_type.shape.dim)]
    filled = {x.name for x in (*inputs[:1], *batched, *graph.initializer)}
    filled |= {name for node in graph.node for name in node.output}
    return [name for name in dict.fromkeys(weights) if name not in filled]


def _lengths(source: ValueInfoProto) -> tuple[Length | None, list[int]]:
    """The length of the first axis, if there is one, and those of the others."""
    tensor = source.type.tensor_type
    lengths = [axis.dim_value for axis in tensor.shape.dim]
    if not tensor.HasField("shape") or any(length < 1 for length in lengths[1:]):
        shape = [axis.dim_value if axis.dim_value > 0 else axis.dim_param or "?" for axis in tensor.shape.dim]
        raise spec_error(
            f"input {quoted(source.name)} has {f'the shape {quoted(shape)}' if shape else 'no shape'}, and only "
            "the first axis may be free; fix the others with `python -m onnxruntime.tools.make_dynamic_shape_fixed`"
        )
    if not lengths:
        return None, []
    return lengths[0] if lengths[0] > 0 else Batch(1), lengths[1:]


def _attempt(
    model: ModelProto, path: Path, source: ValueInfoProto, rows: Length | None, shape: list[int]
) -> Outcome:
    """The spec, if the input is a batch of `rows` rows of this shape, or a single row without such an axis."""
    dtype = element_type(source.type.tensor_type.elem_type)
    draft = Draft(np.float64 if dtype == np.float64 else np.float32)
    draft.add_input(shape or [1])
    scope = Scope(draft, rows or 1, opsets(model), path)
    whole = draft.reshape(draft.inputs[0], shape if rows is None else [1, *shape])
    scope.tensors[source.name] = Flow(whole, None if rows in (None, 1) else 0, dtype)
    walk(model.graph, scope)
    output = _output(model.graph, scope)
    if isinstance(output, Refused):
        return output
    axis = 0 if output.batch is None else output.batch
    if math.prod(output.shape[:axis]) > 1:
        return Refused(spec_error("its output does not have the batch as its first axis"), MixesRows())
    row = list(output.shape)
    if rows is not None and row[axis : axis + 1] == [1]:
        del row[axis]
    data = draft.data(draft.reshape(output.value, row or [1]), MERGES)
    return data | _labelling(model, draft.inputs[0], output.value, scope.classes.get(output.value))


def _output(graph: GraphProto, scope: Scope) -> Flow | Refused:
    """The one output that is not a class chosen from the scores."""
    outputs = {output.name: lookup(scope, output.name) for output in graph.output}
    scores = {name: x for name, x in outputs.items() if not isinstance(x, Label)}
    for x in (scores or outputs).values():
        if isinstance(x, Refused | Label):
            return x if isinstance(x, Refused) else Refused(x.refusal)
    if len(scores) > 1:
        raise spec_error(
            f"it has {len(scores)} outputs {quoted(list(scores))}, and a network has one; {_EXTRACT}"
        )
    ((name, x),) = scores.items()
    if not isinstance(x, Flow):
        raise spec_error(f"its output {quoted(name)} does not depend on the values of its input")
    if x.dtype not in (np.float32, np.float64) or x.dtype.itemsize < scope.draft.dtype.itemsize:
        raise spec_error(f"its output {quoted(name)} is {x.dtype}, and a network gives float32 or float64")
    return x


def _labelling(model: ModelProto, source: Value, output: Value, classes: list[str] | None) -> dict[str, Any]:
    """Names for the network and its two ends, where they are known and still fit the graph."""
    text = next((entry.value for entry in model.metadata_props if entry.key == EXPORTED_FIELDS), "{}")
    try:
        noted = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise spec_error(f"damaged: its metadata entry {EXPORTED_FIELDS} is not a JSON object") from None
    fields = {key: noted[key] for key in ("name", "description") if key in noted}
    inputs, outputs = noted.get("input_names"), noted.get("output_names", classes)
    if isinstance(inputs, list) and len(inputs) == source.size:
        fields["input"] = {"shape": list(source.shape), "names": inputs}
    if isinstance(outputs, list) and len(outputs) == output.size:
        fields["output"] = {"names": outputs}
    return fields
