"""One hash for a network, whichever way its file spells it."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnspec.backends import require_ieee_mode
from nnspec.compiler.graph import Graph, Node
from nnspec.ir.names import qualified
from nnspec.spec import ModelSpec
from nnspec.typing import Array


def structure(node: Node) -> dict[str, Any]:
    """All that defines a layer but its parameters' values, with nothing left to a default."""
    activation = node.layer.activation
    options = activation.options
    if "axis" in options:
        options = {"axis": activation.softmax_axis(node.shape)}
    return {
        "name": node.name,
        "type": node.layer.type,
        "from": node.sources,
        **node.layer.options(),
        "activation": {"type": activation.type, **options},
        "parameters": {
            f: slot.shape[::-1] if slot.transposed else slot.shape for f, slot in node.slots.items()
        },
    }


def fingerprint(spec: ModelSpec, graph: Graph, weights: Mapping[str, Array]) -> str:
    require_ieee_mode()  # Or a subnormal option would be spelled as 0.
    outline = {
        "dtype": spec.dtype,
        "input": {"shape": spec.input.row_shape, "names": spec.input.names},
        "layers": [structure(node) for node in graph.nodes.values()],
        "output": {"names": spec.output and spec.output.names},
    }
    digest = hashlib.sha256(json.dumps(outline, sort_keys=True, separators=(",", ":")).encode())
    for node in graph.nodes.values():
        for field, slot in node.slots.items():
            values = slot.by_neuron(weights[qualified(node.name, field)])
            digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
