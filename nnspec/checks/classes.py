"""Which class an output chooses."""

import math

import numpy as np

from nnspec.ir.names import Output
from nnspec.network import BaseNetwork
from nnspec.typing import Array

_KEEP_MEANING = ("quantize", "dequantize", "flatten", "reshape")


def final_activation(network: BaseNetwork, output: Output) -> str | None:
    """The type of the one that an output's values come from, through layers that keep their meaning."""
    graph = network.graph
    while (node := graph.nodes.get(output.layer)) and graph.activation_of(output) == "identity":
        if node.layer.type not in _KEEP_MEANING:
            break
        output = output._replace(layer=graph.names[node.source_names[0]].owner, source=node.source_names[0])
    return graph.activation_of(output)


def has_classes(network: BaseNetwork, output: Output) -> bool:
    return set(network.outputs[output.key]) != {1} or final_activation(network, output) == "sigmoid"


def chooses_class(network: BaseNetwork, output: Output) -> bool:
    """A picture or a map has no class."""
    is_list = sum(length != 1 for length in network.outputs[output.key]) < 2
    return output.has_steps or (is_list and has_classes(network, output))


def class_names(output: Output) -> list[str]:
    if (count := math.prod(output.shape)) > 1:
        return [*(output.labels or map(str, range(count)))]
    return [f"not {output.labels[0]}", output.labels[0]] if output.labels else ["0", "1"]


def winners(values: Array, output: Output) -> Array:
    """The first of the largest reals in each row, or step. A lone sigmoid gives 1 above one half, and else 0."""
    if output.has_steps:
        return np.asarray(values.argmax(axis=2))
    flat = values.reshape(len(values), -1)
    return (flat[:, 0] > 0.5).astype(int) if flat.shape[1] == 1 else flat.argmax(axis=1)


def are_classes(target: Array, chosen: Array) -> bool:
    """Whether a target says no more than its `winners` do: it is one-hot, or a lone 0 or 1."""
    is_one_each = target[0].size == 1 or np.count_nonzero(target) == chosen.size
    return bool(is_one_each and np.isin(target, (0, 1)).all())
