"""Ways in which a sound port may write its values down other than a trace does."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from nnspec.checks.compare.precision import Values
from nnspec.compiler.graph import Graph
from nnspec.compiler.programs import ROW_COUNT
from nnspec.trace import has_rows
from nnspec.typing import Array, Shape
from nnspec.wording import first_few


@dataclass(frozen=True)
class Reading:
    """A dump's values in a trace's terms."""

    values: dict[str, Values]
    channels_last: tuple[str, ...] = ()
    """The names whose channels have been moved to the front."""
    own_gradients: bool = False
    """Whether each row has the gradients of its own loss, and only the parameters' are divided by the rows."""

    @property
    def means(self) -> set[str]:
        """The sums over rows that are still to be divided by their number."""
        return {name for name in self.values if self.own_gradients and not has_rows(name)} | {"loss"}

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"with channels last: {first_few(self.channels_last, 8)}"] if self.channels_last else []
        own = "with each row's gradients as those of its own loss, not divided by the number of rows"
        return (*notes, own) if self.own_gradients else tuple(notes)


def conventions(plain: Reading, images: Mapping[str, Shape], is_input_known: bool) -> Iterator[Reading]:
    """The plain reading, and then each other one that would make a difference."""
    movable = [name for name in plain.values if name in images and name not in plain.channels_last]
    results = [name for name in movable if name != "input"]
    # An input that alone fits channels last may as well be one that the port indexes wrongly.
    orders = [[], results, movable] if results or is_input_known else [[]]
    for names in dict.fromkeys(map(tuple, orders)):
        moved = {
            n: replace(plain.values[n], array=channels_first(plain.values[n].array, images[n])) for n in names
        }
        reading = Reading(plain.values | moved, plain.channels_last + names)
        yield reading
        count = plain.values.get(ROW_COUNT)
        if count and len(count.array) > 1 and any(n.endswith(".grad") and has_rows(n) for n in plain.values):
            yield Reading(
                reading.values | {ROW_COUNT: Values(np.ones_like(count.array))}, reading.channels_last, True
            )


def channels_first(array: Array, shape: Shape) -> Array:
    """Rows that hold values of this shape with the first axis last, in the right order."""
    return np.moveaxis(array.reshape(-1, *shape[1:], shape[0]), -1, 1).reshape(len(array), -1)


def image_shapes(graph: Graph, names: Collection[str]) -> dict[str, Shape]:
    """Those of the names that have channels: what a window slides over or gives, and all with the same axes."""
    images: set[str] = set()
    for node in (*graph.nodes, *reversed(graph.nodes)):
        ends, options = {node.name, *node.sources}, node.layer.options()
        keeps_axes = options.keys().isdisjoint(("axes", "shape", "units"))
        if "stride" in options or (keeps_axes and len(node.shape) > 1 and ends & images):
            images |= ends
    shapes = {node.name: node.shape for node in graph.nodes} | {"input": graph.input.shape}
    found = {}
    for name in names:
        layer = graph.nodes[-1].name if name in ("output", "target") else name.partition(".")[0]
        if has_rows(name) and layer in images and 1 < shapes[layer][0] < np.prod(shapes[layer]):
            found[name] = shapes[layer]
    return found
