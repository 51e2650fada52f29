"""The arrays that a reader can point at: inputs, layers' values and parameters, with what leads to each."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnspec.checks.classes import class_names
from nnspec.compiler.graph import Node
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import OUT, Input, Output, qualified
from nnspec.ir.steps import Dot
from nnspec.network import BaseNetwork
from nnspec.views.draw.channels import channel_axes
from nnspec.views.draw.heat import as_tiles
from nnspec.views.draw.winners import has_winner, names_classes
from nnspec.views.explain.definitions import wording_of
from nnspec.views.explain.example import Example
from nnspec.views.explain.forward import summary
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.notation import printable, translate
from nnspec.views.explain.timeline import word
from nnspec.views.page.integers import patterns_of
from nnspec.views.page.machine import Machine

Data = dict[str, Any]
_LARGEST_INTEGER_BIAS = 2**30
"""It leaves the other half of 32 bits to the sum."""


def described(example: Example, machine: Machine) -> Data:
    network, table = example.network, example.network.names
    entries = [_input(example, each) for each in table.inputs]
    steps: list[object] = []
    for node in network.layers:
        patterns = patterns_of(LayerValues(example, node), machine)
        steps += patterns.steps()
        for entry in _values(example, node):
            entries.append(entry | {"lines": patterns.lines(entry["array"])})
        entries += _parameters(example, node)
    outputs = [_output(example, each) for each in table.outputs]
    return {"entries": entries, "outputs": outputs, "steps": steps}


def _entry(example: Example, key: str, name: str, about: str) -> Data:
    """`key` is its name in a trace, and `name` what a reader calls it."""
    table = example.network.names
    view = table.views[key]
    entry: Data = {"kind": table[key].kind, "key": key, "name": printable(name, 60), "about": about}
    entry |= {"array": view.buffer, "shape": view.shape}
    if labels := example.labels.get(view.buffer):
        entry["labels"] = [printable(label, 60) for label in labels]
    if scaling := table.scalings.get(key):
        scales = np.broadcast_to(scaling.scale, view.shape) if np.ndim(scaling.scale) else [scaling.scale]
        entry |= {"zero": int(scaling.zero_point), "scales": np.array(scales, np.float64)}
    return entry


def _input(example: Example, given: Input) -> Data:
    network = example.network
    view, count = network.names.views[given.name], network.graph.tokens.get(given.name)
    entry = _entry(example, given.name, given.key, "input")
    if count or given.tokens:
        words = [word(given, at) for at in range(len(given.tokens or ()))]
        most = min(count or math.inf, len(words) or math.inf) - 1
        return entry | {"isTokens": True, "limits": [0, most], "tokens": given.tokens, "words": words}
    lengths, strides = as_tiles(view.shape, channel_axes(network).get(view.buffer))
    return entry | {"limits": _limits(view.buffer), "picture": [lengths, strides]}


def _limits(buffer: Buffer) -> list[int] | None:
    """Of whole numbers."""
    if buffer.dtype.kind == "f":
        return None
    ends = np.iinfo(buffer.dtype)
    return [max(ends.min, -_LARGEST_INTEGER_BIAS), min(ends.max, _LARGEST_INTEGER_BIAS)]


def _values(example: Example, node: Node) -> Iterator[Data]:
    """A layer's parts, such as its gates, and then its result."""
    for part in wording_of(example.network, node).parts:
        if part.name not in (None, OUT):
            yield _entry(example, key := qualified(node.name, part.name), key, part.title)
    yield _entry(example, qualified(node.name, OUT), node.name, translate(summary(node)))


def _parameters(example: Example, node: Node) -> Iterator[Data]:
    """A reader may change those that train, and an integer layer's weights and bias."""
    table = example.network.names
    for field, slot in node.own_slots.items():
        entry = _entry(example, slot.name, slot.name, "parameter")
        if slot.name in table.trainable:
            yield entry
        elif "weight_scale" in node.slots and field in ("weights", "bias"):
            followers = [*_followers(example.network, node, field)]
            yield entry | {"limits": _limits(slot.view.buffer), "followers": followers}


def _followers(network: BaseNetwork, node: Node, field: str) -> Iterator[tuple[View, int]]:
    """The constants that an integer layer works out from a parameter: a cell for each of its own, and a factor."""
    step, slot = next(step for step in node.steps if isinstance(step, Dot)), node.slots[field]
    assert step.bias
    offsets = View.of(step.bias.buffer, (step.bias.buffer.size,))
    if field == "bias":
        yield offsets, 1
        return
    yield (
        offsets.along(int(slot.transposed), slot.shape),
        -network.names.scalings[node.source_names[0]].zero_point,
    )
    if (
        step.left.buffer is not slot.view.buffer
    ):  # The weights less their zero points, with a row for each neuron.
        stored = View.of(step.left.buffer, slot.shape[::-1] if slot.transposed else slot.shape)
        yield stored.transpose((1, 0)) if slot.transposed else stored, 1


def _output(example: Example, output: Output) -> Data:
    network, views = example.network, example.network.names.views
    found = _entry(example, output.name, output.key, "output")
    if has_winner(network, output):
        found["classes"] = [printable(name, 60) for name in class_names(output)]
    found["hasWinner"] = "classes" in found or (output.has_steps and names_classes(network, output))
    if output.tokens:
        given = Input("", "", (), tokens=output.tokens)
        found["words"] = [word(given, at) for at in range(len(output.tokens))]
    return found | {
        "hasSteps": output.has_steps,
        "target": views[output.target].buffer if output.loss else None,
    }
