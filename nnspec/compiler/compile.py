"""From a spec to a graph. Only shapes are handled here, so limits are met before anything is allocated."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.compiler.graph import Graph, Node
from nnspec.compiler.losses import lower_loss
from nnspec.compiler.problems import Problems
from nnspec.compiler.wiring import wire
from nnspec.errors import spec_error
from nnspec.ir.memory import Buffer, View
from nnspec.layers.layer import Context, Layer
from nnspec.spec.model_spec import ModelSpec, layer_names
from nnspec.typing import Array


def compile_spec(spec: ModelSpec, from_files: Mapping[str, Array]) -> Graph:
    dtype, names, problems = np.dtype(spec.dtype), layer_names(spec.layers), Problems()
    wiring = wire(spec.layers, names)
    values, parameters = math.prod(spec.input.row_shape), 0
    limits.ROW_VALUES.check(values, "input")
    outs = {"input": View.of(Buffer("input", values), spec.input.row_shape)}
    constants: dict[Buffer, Array] = {}
    nodes = []
    for index, (layer, name, sources) in enumerate(zip(spec.layers, names, wiring, strict=True)):
        if not all(source in outs for source in sources):
            continue  # A mistake further up has left its input's shape unknown.
        context = Context(name, dtype, spec.layout or "out_in")
        filed = {f: from_files[key] for f in layer.parameter_fields if (key := f"{name}.{f}") in from_files}
        with problems.at("layers", index, layer=name):
            node = _lower(layer.model_copy(update=filed) if filed else layer, context, sources, outs)
            nodes.append(node)
            outs[name] = node.out
            constants |= context.constants
            values += node.out.size
            parameters += sum(slot.view.size for slot in node.slots.values())
            limits.PARAMETERS.check(parameters, "the network up to here")
            limits.ROW_VALUES.check(values, "the network up to here")
            _check_parameters(node, context, problems, index, any_filed=bool(filed))
    problems.raise_any()

    last = nodes[-1]
    target, loss = View.of(Buffer("target", last.out.size), last.shape), None
    with problems.at("layout"):
        _check_layout(spec, nodes)
    with problems.at("output", "names"):
        if spec.output and len(spec.output.names) != last.out.size:
            raise spec_error(
                f"has {len(spec.output.names)} name(s), but the last layer has {last.out.size} values"
            )
    with problems.at("loss"):
        if spec.loss:
            loss = lower_loss(spec.loss, last, target, dtype, constants)
    problems.raise_any()
    return Graph(dtype, outs["input"], tuple(nodes), target, loss, constants)


def _lower(layer: Layer, context: Context, sources: tuple[str, ...], outs: Mapping[str, View]) -> Node:
    inputs = [outs[source] for source in sources]
    layer = layer.resolved(context, [x.shape for x in inputs])
    pre = layer.lower(context, inputs)
    activates = not layer.activation.is_identity
    only_activates = activates and layer.type == "activation"
    # Each name of a trace has a buffer to itself, so that each has a gradient of its own.
    if not only_activates and (not pre.is_whole or any(pre.buffer is x.buffer for x in inputs)):
        pre = context.copy(pre)
    out = layer.activation.lower(context, pre)
    traced_pre = pre if activates and not only_activates else None
    return Node(
        context.name, layer, sources, tuple(inputs), context.slots, tuple(context.steps), traced_pre, out
    )


def _check_parameters(node: Node, context: Context, problems: Problems, index: int, any_filed: bool) -> None:
    for field, slot in node.slots.items():
        given = getattr(node.layer, field)
        if any_filed and (given is None or field not in node.layer.model_fields_set):
            with problems.at("layers", index, layer=node.name):
                none = ", or `bias: false` for none" if field == "bias" else ""
                raise spec_error(f"a layer with a parameter in a file must state them all; add {field}{none}")
        if isinstance(given, np.ndarray) and given.shape != slot.shape:
            with problems.at("layers", index, field, layer=node.name):
                raise spec_error(_misfit(given, slot.shape, node, context))


def _misfit(given: Any, needed: tuple[int, ...], node: Node, context: Context) -> str:
    cause = f"has shape {list(given.shape)}, but the layer needs {list(needed)}"
    if node.layer.type != "dense" or len(needed) != 2:
        return f"{cause} for its input of shape {list(node.inputs[0].shape)}"
    rows = "a row for each neuron" if context.layout == "out_in" else "a row for each input"
    if given.shape != needed[::-1]:
        return f"{cause}: {node.shape[-1]} neurons and {node.inputs[0].shape[-1]} inputs, with {rows}"
    other = "in_out" if context.layout == "out_in" else "out_in"
    return f"{cause}, with {rows}; it fits when transposed, so transpose it or set `layout: {other}`"


def _check_layout(spec: ModelSpec, nodes: list[Node]) -> None:
    given = [getattr(node.layer, "weights") for node in nodes if node.layer.type == "dense"]  # noqa: B009
    shapes = [matrix.shape for matrix in given if isinstance(matrix, np.ndarray)]
    if spec.layout is None and shapes and all(rows == columns for rows, columns in shapes):
        raise spec_error(
            "every matrix is square, so it could be meant either way round; add `layout: out_in` for "
            "a row for each neuron (W·x), or `layout: in_out` for a row for each input (x·W)"
        )
