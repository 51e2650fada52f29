"""The names that a dump may hold: those of a trace, and a few that only ports have."""

from collections import Counter

from nnspec.compiler.graph import Graph
from nnspec.ir.names import LOSS, OUT, PRE, Entry, gradient_of, qualified

ROW_LOSS = "each row's loss"
"""Stands for a dumped loss that has a number for each row."""


def dump_entries(graph: Graph) -> dict[str, Entry]:
    """In the order of computing. Any layer may have a `pre`, since a port may wrongly give it an activation."""
    names, entries = graph.names, []
    for entry in map(names.__getitem__, names.forward):
        if entry.kind == "value" and entry.part == OUT and (pre := qualified(entry.owner, PRE)) not in names:
            entries.append(entry._replace(name=pre, part=PRE))
        entries.append(entry)
    entries += [names[output.target] for output in names.outputs]
    entries += [Entry(LOSS, "loss", LOSS, None, ()), *map(names.__getitem__, names.gradients)]
    return {entry.name: entry for entry in entries}


def output_values(graph: Graph) -> dict[str, str]:
    """For each output, the name of the layer's value that it is."""
    return {output.name: qualified(output.layer, OUT) for output in graph.names.outputs}


def gradient_aliases(graph: Graph) -> dict[str, str]:
    """The names that a port may have for gradients which a trace has under another."""
    same = output_values(graph)
    readings = Counter(
        [*same.values(), *(name for node in graph.nodes.values() for name in node.source_names)]
    )
    for node in (node for node in graph.nodes.values() if not node.pre):
        if node.before_activation is node.out:
            same[qualified(node.name, PRE)] = qualified(node.name, OUT)
        elif readings[node.source_names[0]] == 1:
            same[qualified(node.name, PRE)] = node.source_names[0]
    return {gradient_of(alias): gradient_of(name) for alias, name in same.items()}
