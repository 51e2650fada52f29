"""Ways in which a sound port may write its values down other than a trace does."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nnspec.checks.compare.dump import Dump
from nnspec.checks.compare.entries import channels_first
from nnspec.checks.compare.precision import Values
from nnspec.compiler.graph import Graph
from nnspec.ir.names import LOSS, OUT, PRE, ROW_COUNT, gradient_of, qualified
from nnspec.layers.recurrent import Recurrent
from nnspec.wording import first_few


@dataclass(frozen=True)
class Reading:
    """A dump's values in a trace's terms."""

    values: dict[str, Values]
    in_order: frozenset[str]
    """The names whose order is not in doubt, as that of the caller's rows is not."""
    channels_last: tuple[str, ...]
    """The names whose channels have been moved to the front."""
    means: frozenset[str] = frozenset({LOSS})
    """The sums over rows that are still to be divided by their number."""
    outer: tuple[str, ...] = ()
    """The gradients of recurrent layers' results that hold only what comes from later layers, as in PyTorch."""
    standing_for: Mapping[str, str] = field(default_factory=dict)
    """The dumped names that are read as others."""
    remarks: tuple[str, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        moved = f"with channels last: {first_few(self.channels_last, 8)}"
        return (moved, *self.remarks) if self.channels_last else self.remarks

    def noting(self, remark: str, **changes: Any) -> "Reading":
        return replace(self, remarks=(*self.remarks, remark), **changes)


def conventions(plain: Reading, dump: Dump, known_inputs: Container[str]) -> list[Reading]:
    """The plain reading, and then each other one that would make a difference."""
    graph = dump.network.graph
    readings = list(_orders(_without_masked_scores(_in_integers(plain, graph), graph), dump, known_inputs))
    for others in (_gradients, _outer_gradients, _foldings):
        readings += [other for reading in readings for other in others(reading, graph)]
    return readings


def _in_integers(plain: Reading, graph: Graph) -> Reading:
    """A quantized value may be dumped as its integer, or as the real number that it stands for."""
    values, scalings = dict(plain.values), graph.names.scalings
    names = [name for name in values if name in scalings]
    real = [name for name in names if (values[name].array % 1 > 0).any()]
    real = [name for name in names if name in real or (real and not values[name].array.any())]
    for name in names:
        own, slack = values[name], 0.0
        array = own.rows(slice(None))
        if name in real:
            steps = np.broadcast_to(scalings[name].scale, graph.names[name].shape).ravel()
            slack = float(np.floor(np.max((own.radius(array) + 2.0**-23 * np.abs(array)) / steps) + 0.5))
            array = np.rint(array / steps) + scalings[name].zero_point
        values[name] = replace(own, array=array, digits=(), padded=False, is_discrete=not slack, slack=slack)
    remark = f"with real values for the integers: {first_few(real, 8)}"
    return plain.noting(remark, values=values) if real else replace(plain, values=values)


def _without_masked_scores(plain: Reading, graph: Graph) -> Reading:
    """Most ports mask their scores in place. The attention that follows shows any mistake in them."""
    masked = (node for node in graph.nodes.values() if "scores" in node.parts)
    names = [
        qualified(node.name, "scores")
        for node in masked
        if any(map(node.layer.options().get, ("causal", "mask")))
    ]
    if names := [name for name in names if name in plain.values and (plain.values[name].array <= -9e3).any()]:
        values = {name: found for name, found in plain.values.items() if name not in names}
        return plain.noting(f"without {first_few(names, 8)}, which are masked", values=values)
    return plain


def _orders(plain: Reading, dump: Dump, known_inputs: Container[str]) -> Iterator[Reading]:
    entries, shapes, values = dump.entries, dump.images, plain.values
    movable = tuple(name for name in values if name in shapes and name not in plain.in_order)
    results = tuple(name for name in movable if not (values[name].is_given and entries[name].kind == "input"))
    # An input that alone fits channels last may as well be one that the port indexes wrongly.
    corroborated = movable if results else tuple(name for name in movable if name in known_inputs)
    for names in dict.fromkeys([(), results, corroborated]):
        moved = {n: replace(values[n], array=channels_first(values[n].array, shapes[n])) for n in names}
        yield replace(plain, values=values | moved, channels_last=plain.channels_last + names)


def _gradients(reading: Reading, graph: Graph) -> Iterator[Reading]:
    """Of each row's own loss, with the parameters' as their mean or as their sum."""
    values = reading.values
    if ROW_COUNT not in values or not graph.names.scoring or len(values[ROW_COUNT].array) == 1:
        return
    gradients = [name for name in graph.names.gradients if name in values]
    totals = {name for name in gradients if len(values[name].array) == 1}
    values = values | {ROW_COUNT: replace(values[ROW_COUNT], array=np.ones_like(values[ROW_COUNT].array))}
    if len(totals) < len(gradients):
        own = "with each row's gradients as those of its own loss, not divided by the number of rows"
        yield reading.noting(own, values=values, means=reading.means | totals)
    if totals:
        yield reading.noting("with the gradients summed over the rows, not averaged", values=values)
    if LOSS in values:
        yield reading.noting(
            "with the loss and its gradients summed over the rows", values=values, means=frozenset()
        )


def _outer_gradients(reading: Reading, graph: Graph) -> Iterator[Reading]:
    recurrent = (node for node in graph.nodes.values() if isinstance(node.layer, Recurrent))
    results = (gradient_of(qualified(node.name, OUT)) for node in recurrent if "state" not in node.parts)
    if outer := tuple(name for name in results if name in reading.values):
        yield reading.noting(
            f"without what comes back from the next step: {first_few(outer, 8)}", outer=outer
        )


def _foldings(reading: Reading, graph: Graph) -> Iterator[Reading]:
    """A layer's `out` may hold its values after the batch norm that follows it, or after that one's activation."""
    readers = Counter(name for node in graph.nodes.values() for name in node.source_names)
    after = {node.source_names[0]: node for node in graph.nodes.values() if node.source_names}
    ways: list[dict[str, str]] = [{}, {}, {}]
    for node in (node for node in graph.nodes.values() if "weights" in node.slots and not node.pre):
        pre, out = qualified(node.name, PRE), qualified(node.name, OUT)
        if readers[out] == 1 and out in after and (norm := after[out]).layer.type == "batchnorm":
            ends = [qualified(norm.name, part) for part in (PRE, OUT, OUT)]
            if readers[ends[1]] == 1 and ends[1] in after and after[ends[1]].layer.type == "activation":
                ends[2] = qualified(after[ends[1]].name, OUT)
            for way, end in zip(ways, ends, strict=True):
                way |= {name: to for name, to in ((pre, ends[0]), (out, end)) if name in reading.values}
    for way in (way for place, way in enumerate(ways) if way and way not in ways[:place]):
        values = {way[name]: reading.values[name] for name in way}
        values |= {name: found for name, found in reading.values.items() if name not in way}
        # Where both names are dumped, one is left out, which it may be only if it says the same.
        if all(np.array_equal(values[way[name]].array, reading.values[name].array) for name in way):
            remark = f"with batch norms folded into the layers before: {first_few(list(way), 8)}"
            yield reading.noting(remark, values=values, standing_for=way)
