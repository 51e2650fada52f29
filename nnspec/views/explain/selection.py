"""Which layers and neurons are shown, and at what length."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnspec.arrays import shape_text
from nnspec.compiler.graph import Node
from nnspec.errors import InputError, quoted, suggestion
from nnspec.network import BaseNetwork
from nnspec.typing import Shape
from nnspec.views.explain.example import value_labels
from nnspec.views.explain.notation import abridged, left_out

MOST_LAYERS, MOST_NEURONS, MOST_TERMS = 36, 10, 12
_MOST_NEURONS_OF_A_CHOSEN_LAYER, MOST_TERMS_OF_A_CHOSEN_NEURON = 256, 4096
_MOST_LINES, _MOST_LINES_OF_A_CHOSEN_LAYER = (6, 6), (32, 16)

Neuron = str | int | tuple[int, ...]


class Shown(NamedTuple):
    node: Node
    cells: Sequence[int | None]
    """`None` stands for those that are left out."""


class Selection(NamedTuple):
    layers: list[Shown | str]
    """A string tells how many are left out."""
    most_terms: int
    most_lines: Shape
    """How many rows of each part of a layer are worked out, and how many cells of each row."""
    is_whole: bool
    has_matrices: bool


def choose(network: BaseNetwork, layers: Sequence[str], neurons: Sequence[Neuron]) -> Selection:
    nodes = named_layers(network, layers) if layers else list(network.layers)
    if neurons:
        shown = _with_neurons(network, nodes, neurons)
    else:
        most = _MOST_NEURONS_OF_A_CHOSEN_LAYER if layers else MOST_NEURONS
        shown = [Shown(node, abridged(node.out.size, most)) for node in nodes]
    kept = abridged(len(shown), max(MOST_LAYERS, len(layers)))
    return Selection(
        [left_out(len(shown), kept, "layers") if index is None else shown[index] for index in kept],
        MOST_TERMS_OF_A_CHOSEN_NEURON if neurons else MOST_TERMS,
        _MOST_LINES_OF_A_CHOSEN_LAYER if layers and not neurons else _MOST_LINES,
        is_whole=not layers and not neurons,
        has_matrices=not neurons,
    )


def named_layers(network: BaseNetwork, layers: Sequence[str]) -> list[Node]:
    known = {name: name for name in network.graph.nodes}
    for output in network.names.outputs:
        known.setdefault(output.key, output.layer)
        known[output.name] = output.layer
    wanted = set()
    for layer in layers:
        if (name := unicodedata.normalize("NFC", str(layer))) not in known:
            raise InputError(f"there is no layer {quoted(layer)}; {suggestion(name, known)}")
        wanted.add(known[name])
    return [node for node in network.layers if node.name in wanted]


def _with_neurons(network: BaseNetwork, nodes: list[Node], neurons: Sequence[Neuron]) -> list[Shown]:
    labels = value_labels(network)
    cells = [[_cell(node, labels.get(node.out.buffer, ()), neuron) for neuron in neurons] for node in nodes]
    for neuron, places in zip(neurons, zip(*cells, strict=True), strict=True):
        if all(place is None for place in places):
            widest = max(nodes, key=lambda node: node.out.size)
            fix = f"give an index from 0 to {widest.out.size - 1}"
            if len(widest.shape) > 1:
                fix += f" or one for each axis of {shape_text(widest.shape)}, joined by commas"
            if names := [label for node in nodes for label in labels.get(node.out.buffer, ())]:
                fix += f", or an output's name: {suggestion(neuron, names)}"
            raise InputError(f"there is no neuron {quoted(neuron)}; {fix}")
    found = ([cell for cell in dict.fromkeys(row) if cell is not None] for row in cells)
    return [Shown(node, row) for node, row in zip(nodes, found, strict=True) if row]


def _cell(node: Node, names: Sequence[str], neuron: Neuron) -> int | None:
    """The cell that an output's name, a row-major index or an index for each axis stands for."""
    text = unicodedata.normalize("NFC", str(neuron))
    if isinstance(neuron, str) and text in names:
        return names.index(text)
    if not re.fullmatch(r"[\d,()\[\] ]{1,200}", text):
        return None
    index = tuple(map(int, re.findall(r"\d+", text)))
    shape = (node.out.size,) if len(index) == 1 else node.shape
    if len(index) != len(shape) or any(at >= length for at, length in zip(index, shape, strict=True)):
        return None
    return int(np.ravel_multi_index(index, shape))
