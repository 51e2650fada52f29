"""A network as an ONNX graph of ordinary operators, whose tensors have the names of the trace."""

import json
from pathlib import Path
from typing import Any

from onnx import ModelProto, helper

from nnspec import limits
from nnspec.errors import FileError
from nnspec.exporters.onnx.functions import activate
from nnspec.exporters.onnx.integers import integer_layer, is_integer_layer, require_onnx_rounding
from nnspec.exporters.onnx.kinds import KINDS
from nnspec.exporters.onnx.nodes import Export, Nodes
from nnspec.files import replacing
from nnspec.formats.contents import Contents
from nnspec.importers.onnx import EXPORTED_FIELDS
from nnspec.ir.names import INPUT, OUT, OUTPUT, PRE
from nnspec.network import BaseNetwork

OPSET = 20
"""The first with Gelu."""
_IR_VERSION = 9


def write(contents: Contents, path: Path) -> None:
    if contents.record:
        raise FileError(f"{path}: an ONNX file has no place for a record; save it as .yaml or .npz")
    require_onnx_rounding(contents.network, path)
    model = _model(contents.network, contents.qdq)
    model.graph.name = contents.name or model.graph.name
    limits.ONNX_BYTES.check(model.ByteSize(), path)
    with replacing(path) as file:
        file.write(model.SerializeToString(deterministic=True))


def _model(net: BaseNetwork, qdq: bool) -> ModelProto:
    model = ModelProto(ir_version=_IR_VERSION, producer_name="nnspec", doc_string=net.spec.description)
    model.opset_import.add(domain="", version=OPSET)
    model.graph.name = net.spec.name or "network"
    export = Export(net, model.graph, qdq)
    for node in net.layers:
        _write_layer(Nodes(export, node))
    for output in net.names.outputs:
        model.graph.node.append(helper.make_node("Identity", [output.source], [output.name], output.name))
    _declare_shapes(export)
    if noted := _noted(net):
        model.metadata_props.add(key=EXPORTED_FIELDS, value=json.dumps(noted, ensure_ascii=False))
    return model


def _write_layer(nodes: Nodes) -> None:
    layer = nodes.node.layer
    if layer.type not in KINDS:
        raise nodes.refusal(f"{layer.type} cannot be exported to ONNX")
    if is_integer_layer(nodes):
        nodes.traced(integer_layer(nodes, KINDS[layer.type]), OUT)
        return
    x = KINDS[layer.type](nodes)
    if not (layer.activation.is_identity or layer.has_own_activation):
        x = activate(nodes, layer.activation, nodes.traced(x, PRE) if nodes.node.pre else x)
    nodes.traced(x, OUT)


def _declare_shapes(export: Export) -> None:
    """A name for an axis promises that all of that name are equal, so only the inputs' free axes have one."""
    net, graph = export.net, export.graph
    free = [(key, axis) for key, shape in net.inputs.items() for axis, n in enumerate(shape) if n is None]
    lengths = {place: f"length_{number}" if free[1:] else "length" for number, place in enumerate(free, 1)}
    written = {
        *(each.name for each in net.names.inputs),
        *(name for node in graph.node for name in node.output),
    }
    for name in filter(written.__contains__, net.names.forward):
        entry, shape = net.names[name], list[int | str | None](export.shape(name))
        if entry.kind == "input":
            shape = [lengths.get((entry.owner, axis), n) for axis, n in enumerate(shape)]
        described = {"input": graph.input, "output": graph.output}.get(entry.kind, graph.value_info)
        described.append(export.typed(name, ["batch", *shape]))


def _noted(net: BaseNetwork) -> dict[str, Any]:
    """What a graph has no place for. Inputs and outputs that have keys are noted under them."""
    noted = {key: getattr(net.spec, key) for key in ("name", "description", "source", "license")}
    inputs, outputs = net.names.inputs, net.names.outputs
    if inputs[0].name == INPUT:
        noted |= {"input_names": inputs[0].labels, "input_tokens": inputs[0].tokens}
    else:
        noted["inputs"] = {each.key: _given({"names": each.labels, "tokens": each.tokens}) for each in inputs}
    if outputs[0].name == OUTPUT:
        noted["output_names"] = net.spec.output and net.spec.output.names
    else:
        noted["outputs"] = {each.key: _given({"names": each.labels, "loss": each.loss}) for each in outputs}
    return _given(noted)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
