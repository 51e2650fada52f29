"""One hash for a network, whichever way its file spells it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnspec.backends import require_ieee_mode
from nnspec.compiler.graph import Graph, Node
from nnspec.layers.layer import Slot
from nnspec.spec import ModelSpec
from nnspec.typing import Array


def structure(graphs: Sequence[Graph], name: str) -> dict[str, Any]:
    """All that defines a layer but its parameters' values, with nothing left to a default.

    `graphs` are a network's samples. An option that follows a free length counts as it is written.
    """
    node, other = graphs[0].nodes[name], graphs[-1].nodes[name]
    options, activation = node.layer.options(), node.layer.activation
    if node is not other:
        written, later = node.given.options(), other.layer.options()
        options |= {
            key: written[key] for key in options if options[key] != later[key] or written[key] == "same"
        }
    own = (
        {"axis": activation.softmax_axis(node.shape)} if "axis" in activation.options else activation.options
    )
    return {
        "name": name,
        "type": node.layer.type,
        "from": node.sources,
        **options,
        **({"quantized": dict(node.layer.quantized)} if node.layer.quantized else {}),
        "activation": {"type": activation.type, **own},
        "parameters": {field: _parameter(graphs[0], node, field, slot) for field, slot in node.slots.items()},
    }


def _parameter(graph: Graph, node: Node, field: str, slot: Slot) -> Any:
    if field in node.own_slots:
        return slot.shape[::-1] if slot.transposed else slot.shape
    entry = graph.names[slot.name]
    owner = graph.nodes[entry.owner].slots[entry.part or ""]
    return {"same_as": slot.name, "transpose": slot.is_swapped ^ slot.transposed ^ owner.transposed}


def fingerprint(spec: ModelSpec, graphs: Sequence[Graph], weights: Mapping[str, Array]) -> str:
    require_ieee_mode()  # Or a subnormal option would be written as 0.
    graph = graphs[0]
    inputs = [
        (
            key,
            {"shape": given.row_shape, "names": given.names}
            | ({"tokens": given.tokens} if given.tokens else {}),
        )
        for key, given in spec.every_input.items()
    ]
    outputs = [(each.key, {"from": each.source, "names": each.labels}) for each in graph.names.outputs]
    outline: dict[str, Any] = {
        "dtype": spec.dtype,
        "input": inputs if spec.inputs else inputs[0][1],
        "layers": [structure(graphs, name) for name in graph.nodes],
        "output": outputs if spec.outputs else {"names": graph.names.outputs[0].labels},
    }
    if graph.names.scalings:
        ends = [given.quantized and dict(given.quantized) for given in spec.every_input.values()]
        outline |= {"rounding": spec.rounding, "quantized": ends}
    digest = hashlib.sha256(json.dumps(outline, sort_keys=True, separators=(",", ":")).encode())
    for node in graph.nodes.values():
        for slot in node.own_slots.values():
            values = slot.by_neuron(weights[slot.name])
            digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
