"""From a spec to a graph. Only shapes are handled here, so limits are met before anything is allocated."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.compiler.graph import Graph, Node
from nnspec.compiler.losses import LOSS_ORIGIN, lower_loss
from nnspec.compiler.problems import Problems
from nnspec.compiler.wiring import wire
from nnspec.errors import spec_error
from nnspec.ir.builder import Builder
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import INPUT, OUT, PRE, Names, qualified
from nnspec.ir.steps import Origin
from nnspec.layers.layer import Context, Layer
from nnspec.spec.model_spec import ModelSpec, layer_names
from nnspec.typing import Array


def compile_spec(spec: ModelSpec, from_files: Mapping[str, Array]) -> Graph:
    dtype, layers, problems = np.dtype(spec.dtype), layer_names(spec.layers), Problems()
    wiring, names = wire(spec.layers, layers), Names()
    values, parameters = math.prod(spec.input.row_shape), 0
    limits.ROW_VALUES.check(values, "input")
    first = names.add_input(None, View.new(INPUT, spec.input.row_shape, dtype), spec.input.names)
    readable = {first.key: first.name}
    constants: dict[Buffer, Array] = {}
    nodes = {}
    for index, (layer, name, sources) in enumerate(zip(spec.layers, layers, wiring, strict=True)):
        if not all(source in readable for source in sources):
            continue  # An error further up has left its input's shape unknown.
        context = Context(name, dtype, spec.layout or "out_in")
        filed = {
            f: from_files[key] for f in layer.parameter_fields if (key := qualified(name, f)) in from_files
        }
        with problems.at("layers", index, layer=name):
            read = {source: readable[source] for source in sources}
            node = _lower(layer.model_copy(update=filed) if filed else layer, context, sources, read, names)
            nodes[name], readable[name] = node, qualified(name, OUT)
            constants |= context.constants
            values += node.out.size
            parameters += sum(slot.view.size for slot in node.slots.values())
            limits.PARAMETERS.check(parameters, "the network up to here")
            limits.ROW_VALUES.check(values, "the network up to here")
            _check_parameters(node, context, problems, index, any_filed=bool(filed))
    problems.raise_any()

    output = names.add_output(None, layers[-1], spec.output.names if spec.output else None, spec.loss)
    with problems.at("layout"):
        _check_layout(spec, nodes.values())
    with problems.at("output", "names"):
        if output.labels is not None and len(output.labels) != (size := math.prod(output.shape)):
            raise spec_error(f"has {len(output.labels)} name(s), but the last layer has {size} values")
    loss = Builder(LOSS_ORIGIN, dtype)
    with problems.at("loss"):
        if output.loss:
            names.add_loss(lower_loss(loss, output.loss, nodes[output.layer], names.views[output.target]))
    problems.raise_any()
    return Graph(dtype, names, nodes, tuple(loss.steps), constants | loss.constants)


def _lower(
    layer: Layer, context: Context, sources: tuple[str, ...], read: Mapping[str, str], names: Names
) -> Node:
    source_names = tuple(read[source] for source in sources)
    inputs = [names.views[name] for name in source_names]
    layer = layer.resolved(context, [x.shape for x in inputs])
    pre = layer.lower(context, inputs)
    activates = not layer.activation.is_identity
    only_activates = activates and layer.type == "activation"
    # Each name of a trace has a buffer to itself, so that each has a gradient of its own.
    if not only_activates and (not pre.is_whole or any(pre.buffer is x.buffer for x in inputs)):
        pre = context.copy(pre)
    if activates and not only_activates:
        context.parts[PRE] = pre
    context.origin = Origin(context.name, "activation")
    context.parts[OUT] = layer.activation.lower(context, pre)
    parameters = {field: slot.view for field, slot in context.slots.items()}
    names.add_layer(
        context.name, context.parts, parameters, (f for f in parameters if f not in layer.fixed_fields)
    )
    steps = tuple(context.steps)
    return Node(
        context.name, layer, sources, source_names, tuple(inputs), context.slots, steps, context.parts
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


def _check_layout(spec: ModelSpec, nodes: Iterable[Node]) -> None:
    given = [getattr(node.layer, "weights") for node in nodes if node.layer.type == "dense"]  # noqa: B009
    shapes = [matrix.shape for matrix in given if isinstance(matrix, np.ndarray)]
    if spec.layout is None and shapes and all(rows == columns for rows, columns in shapes):
        raise spec_error(
            "every matrix is square, so it could be meant either way round; add `layout: out_in` for "
            "a row for each neuron (W·x), or `layout: in_out` for a row for each input (x·W)"
        )
