"""The names that a dump may hold: those of a trace, and a few that only ports have."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from nnspec.compiler.graph import Graph, Node
from nnspec.ir.names import LOSS, OUT, PRE, Entry, gradient_of, qualified
from nnspec.typing import Array, Shape

ROW_LOSS = "each row's loss"
"""Stands for a dumped loss that has a number for each row."""


def shown(name: str) -> str:
    """The name as the dump has it."""
    return LOSS if name == ROW_LOSS else name


def dump_entries(graph: Graph) -> dict[str, Entry]:
    """In the order of computing."""
    names, entries = graph.names, []
    for entry in map(names.__getitem__, names.forward):
        if entry.kind == "value" and entry.part == OUT and lacks_pre(graph.nodes[entry.owner]):
            entries.append(entry._replace(name=qualified(entry.owner, PRE), part=PRE))
        entries.append(entry)
    entries += [names[output.target] for output in names.outputs]
    entries += [
        Entry(LOSS, "loss", LOSS, None, (), graph.dtype),
        *map(names.__getitem__, names.gradients),
    ]
    return {entry.name: entry for entry in entries}


def lacks_pre(node: Node) -> bool:
    """Whether a dump may have a `pre` that a trace has not, since a port may wrongly add an activation."""
    return not (node.pre or node.layer.has_own_activation or node.layer.quantized)


def discrete_names(graph: Graph) -> set[str]:
    """Tokens, masks and the inputs that masks are made from: where these are whole, no port has rounded them."""
    masks: set[str] = set()
    for node in reversed(list(graph.nodes.values())):
        mask, sources = getattr(node.layer, "mask", None), zip(node.sources, node.source_names, strict=True)
        masks |= {name for source, name in sources if source == mask or not masks.isdisjoint(node.values)}
    return {*graph.tokens, *masks}


def images(graph: Graph) -> set[str]:
    """The layers and inputs that have channels: what a window slides over or gives, and all with the same axes."""
    found: set[str] = set()
    for node in (*graph.nodes.values(), *reversed(list(graph.nodes.values()))):
        ends, options = {node.name, *node.sources}, node.layer.options()
        keeps_axes = options.keys().isdisjoint(("axes", "shape", "units"))
        if "stride" in options or (keeps_axes and len(node.shape) > 1 and ends & found):
            found |= ends
    return found


def channels_first(array: Array, shape: Shape) -> Array:
    """Rows that hold values of this shape with the first axis last, in the right order."""
    return np.moveaxis(array.reshape(-1, *shape[1:], shape[0]), -1, 1).reshape(len(array), -1)


def image_shapes(graph: Graph, entries: Mapping[str, Entry]) -> dict[str, Shape]:
    """Of the names that have channels."""
    owners = images(graph)
    layers = {name: output.layer for output in graph.names.outputs for name in (output.name, output.target)}
    return {
        name: entry.shape
        for name, entry in entries.items()
        if entry.has_rows and layers.get(name, entry.owner) in owners
        if len(entry.shape) > 1 and 1 < entry.shape[0] < math.prod(entry.shape)
    }


def output_values(graph: Graph) -> dict[str, str]:
    """For each output, the name of the layer's value that it is."""
    return {output.name: output.source for output in graph.names.outputs}


def gradient_aliases(graph: Graph) -> dict[str, str]:
    """The names that a port may have for gradients which a trace has under another."""
    same = output_values(graph)
    readings = Counter(
        [*same.values(), *(name for node in graph.nodes.values() for name in node.source_names)]
    )
    for node in filter(lacks_pre, graph.nodes.values()):
        if node.before_activation is node.out:
            same[qualified(node.name, PRE)] = qualified(node.name, OUT)
        elif readings[node.source_names[0]] == 1:
            same[qualified(node.name, PRE)] = node.source_names[0]
    return {gradient_of(alias): gradient_of(name) for alias, name in same.items()}
