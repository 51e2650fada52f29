"""Ways in which a sound port may write its values down other than a trace does."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

import numpy as np

from nnspec.checks.compare.entries import dump_entries
from nnspec.checks.compare.precision import Values
from nnspec.compiler.graph import Graph
from nnspec.ir.names import LOSS, OUT, ROW_COUNT, gradient_of, qualified
from nnspec.layers.recurrent import Recurrent
from nnspec.typing import Array, Shape
from nnspec.wording import first_few


@dataclass(frozen=True)
class Reading:
    """A dump's values in a trace's terms."""

    values: dict[str, Values]
    in_order: frozenset[str]
    """The names whose order is not in doubt, as that of the caller's rows is not."""
    channels_last: tuple[str, ...]
    """The names whose channels have been moved to the front."""
    own_gradients: bool = False
    """Whether each row has the gradients of its own loss, and only the parameters' are divided by the rows."""
    means: frozenset[str] = frozenset({LOSS})
    """The sums over rows that are still to be divided by their number."""
    outer: tuple[str, ...] = ()
    """The gradients of recurrent layers' results that hold only what comes from later layers, as in PyTorch."""

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"with channels last: {first_few(self.channels_last, 8)}"] if self.channels_last else []
        if self.outer:
            notes.append(f"without what comes back from the next step: {first_few(self.outer, 8)}")
        own = "with each row's gradients as those of its own loss, not divided by the number of rows"
        return (*notes, own) if self.own_gradients else tuple(notes)


def conventions(plain: Reading, graph: Graph, known_inputs: Container[str]) -> Iterator[Reading]:
    """The plain reading, and then each other one that would make a difference."""
    recurrent = (node for node in graph.nodes.values() if isinstance(node.layer, Recurrent))
    results = (gradient_of(qualified(node.name, OUT)) for node in recurrent if "state" not in node.parts)
    for outer in dict.fromkeys([(), tuple(name for name in results if name in plain.values)]):
        yield from _orders(replace(plain, outer=outer), graph, known_inputs)


def _orders(plain: Reading, graph: Graph, known_inputs: Container[str]) -> Iterator[Reading]:
    entries, images, values = dump_entries(graph), image_shapes(graph), plain.values
    movable = tuple(name for name in values if name in images and name not in plain.in_order)
    results = tuple(name for name in movable if not (values[name].is_given and entries[name].kind == "input"))
    # An input that alone fits channels last may as well be one that the port indexes wrongly.
    corroborated = movable if results else tuple(name for name in movable if name in known_inputs)
    gradients = [entry for name, entry in entries.items() if name in values and entry.gradient_of]
    for names in dict.fromkeys([(), results, corroborated]):
        moved = {n: replace(values[n], array=channels_first(values[n].array, images[n])) for n in names}
        yield (reading := replace(plain, values=values | moved, channels_last=plain.channels_last + names))
        if (
            graph.names.scoring
            and any(entry.has_rows for entry in gradients)
            and len(values[ROW_COUNT].array) > 1
        ):
            one = replace(values[ROW_COUNT], array=np.ones_like(values[ROW_COUNT].array))
            means = plain.means | {entry.name for entry in gradients if not entry.has_rows}
            yield replace(reading, values=reading.values | {ROW_COUNT: one}, means=means, own_gradients=True)


def channels_first(array: Array, shape: Shape) -> Array:
    """Rows that hold values of this shape with the first axis last, in the right order."""
    return np.moveaxis(array.reshape(-1, *shape[1:], shape[0]), -1, 1).reshape(len(array), -1)


def image_shapes(graph: Graph) -> dict[str, Shape]:
    """The names that have channels: what a window slides over or gives, and all with the same axes."""
    images: set[str] = set()
    for node in (*graph.nodes.values(), *reversed(list(graph.nodes.values()))):
        ends, options = {node.name, *node.sources}, node.layer.options()
        keeps_axes = options.keys().isdisjoint(("axes", "shape", "units"))
        if "stride" in options or (keeps_axes and len(node.shape) > 1 and ends & images):
            images |= ends
    layers = {name: output.layer for output in graph.names.outputs for name in (output.name, output.target)}
    return {
        name: entry.shape
        for name, entry in dump_entries(graph).items()
        if entry.has_rows and layers.get(name, entry.owner) in images
        if len(entry.shape) > 1 and 1 < entry.shape[0] < math.prod(entry.shape)
    }
