"""Which class an output chooses."""

import numpy as np

from nnspec.ir.names import Output
from nnspec.network import BaseNetwork
from nnspec.typing import Array

_KEEP_MEANING = ("quantize", "dequantize", "flatten", "reshape")


def has_classes(network: BaseNetwork, output: Output) -> bool:
    if set(network.outputs[output.key]) != {1}:
        return True
    graph = network.graph
    while (node := graph.nodes.get(output.layer)) and graph.activation_of(output) == "identity":
        if node.layer.type not in _KEEP_MEANING:
            break
        output = output._replace(layer=graph.names[node.source_names[0]].owner, source=node.source_names[0])
    return graph.activation_of(output) == "sigmoid"


def chooses_class(network: BaseNetwork, output: Output) -> bool:
    """A picture or a map has no class."""
    is_list = sum(length != 1 for length in network.outputs[output.key]) < 2
    return output.has_steps or (is_list and has_classes(network, output))


def winners(values: Array, output: Output) -> Array:
    """The first of the largest reals in each row, or step. A lone sigmoid gives 1 above one half, and else 0."""
    if output.has_steps:
        return np.asarray(values.argmax(axis=2))
    flat = values.reshape(len(values), -1)
    return (flat[:, 0] > 0.5).astype(int) if flat.shape[1] == 1 else flat.argmax(axis=1)
