"""How two networks differ, whichever formats and layouts they came in."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnspec.arrays import index_text, shape_text
from nnspec.compiler.fingerprint import structure
from nnspec.compiler.graph import Node
from nnspec.errors import InputError, quoted
from nnspec.network import BaseNetwork
from nnspec.numerics.text import number_texts
from nnspec.typing import Array
from nnspec.wording import counted, first_few


@dataclass(frozen=True)
class Change:
    """Of the structure. The subject is a layer, `input`, `output` or a key of the spec."""

    subject: str
    description: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.description}"


@dataclass(frozen=True)
class ValueChange:
    """Of one parameter. `index`, `before` and `after` are those of its largest change."""

    subject: str
    changed: int
    size: int
    largest: float
    index: tuple[int, ...]
    """In the second network's layout."""
    before: str
    after: str

    def __str__(self) -> str:
        count = f"{self.changed:,} of {counted(self.size, 'value')} changed"
        where = f"{index_text(self.index)}: {self.before} -> {self.after}"
        return f"{self.subject}: {count}, at most by {self.largest:.3g} at {where}"


@dataclass(frozen=True, repr=False)
class Difference:
    """True if the two are the same network, which is when their fingerprints are equal."""

    structure: Sequence[Change]
    parameters: Sequence[ValueChange]
    notes: Sequence[Change]
    """Changes that leave the network as it is, such as of its description or its record."""

    def __bool__(self) -> bool:
        return not self.structure and not self.parameters

    def __str__(self) -> str:
        lines = [*map(str, (*self.structure, *self.parameters))] or ["the same network"]
        return "\n".join(lines + [f"note: {note}" for note in self.notes])

    __repr__ = __str__


def diff(old: BaseNetwork, new: BaseNetwork) -> Difference:
    if not isinstance(new, BaseNetwork):
        raise InputError(f"diff takes a network or its file, not {type(new).__name__}")
    partners = _partners(old, new)
    names = {before.name: name for name, before in partners.items()}
    changes = [*_changes({"dtype": (old.spec.dtype, new.spec.dtype)}), *_ends(old, new)]
    changes += [
        Change(node.name, f"removed ({_outline(node)})") for node in old.layers if node.name not in names
    ]
    values: list[ValueChange] = []
    for node in new.layers:
        if (before := partners.get(node.name)) is None:
            changes.append(Change(node.name, f"added ({_outline(node)})"))
            continue
        changes += _layer_changes(before, node, names, (old, new))
        for field in node.slots:
            if field in before.slots:
                values += _value_change(
                    node, field, _by_neuron(old, before, field), _by_neuron(new, node, field)
                )
    kept = [node.name for node in new.layers if node.name in partners]
    if kept != [names[node.name] for node in old.layers if node.name in names]:
        changes.append(Change("layers", "stand in another order"))
    return Difference(tuple(changes), tuple(values), tuple(_notes(old, new)))


def _partners(old: BaseNetwork, new: BaseNetwork) -> dict[str, Node]:
    """For each new layer's name, the old layer that it stands for."""

    def unnamed_values(network: BaseNetwork, node: Node) -> Hashable:
        # An unnamed layer is renumbered when another comes before it.
        if node.layer.name or not node.slots:
            return None
        arrays = (np.ascontiguousarray(_by_neuron(network, node, field)) for field in node.slots)
        return (node.layer.type, *(hashlib.sha256(array.data).digest() for array in arrays))

    def values_and_name(network: BaseNetwork, node: Node) -> Hashable:
        return (values := unnamed_values(network, node)) and (values, node.name)

    keys: list[Callable[[BaseNetwork, Node], Hashable]] = [
        values_and_name,
        unnamed_values,
        lambda _, node: node.name,
        lambda _, node: (node.layer.type, node.shape),
    ]
    partners: dict[str, Node] = {}
    for key in keys:
        taken = {node.name for node in partners.values()}
        waiting: defaultdict[Hashable, deque[Node]] = defaultdict(deque)
        for node in old.layers:
            if node.name not in taken and (found := key(old, node)):
                waiting[found].append(node)
        for node in new.layers:
            if waiting and node.name not in partners and (alike := waiting.get(key(new, node))):
                partners[node.name] = alike.popleft()
    return partners


def _by_neuron(network: BaseNetwork, node: Node, field: str) -> Array:
    return node.slots[field].by_neuron(network.weights[f"{node.name}.{field}"])


def _outline(node: Node) -> str:
    activation = [] if node.layer.activation.is_identity else [str(node.layer.activation)]
    return ", ".join([node.layer.type, *activation, f"{shape_text(node.shape)} values"])


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        options = ", ".join(f"{key} {_text(option)}" for key, option in value.items() if key != "type")
        return f"{value['type']} ({options})" if options and "type" in value else value.get("type", options)
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_text, value))}]"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _changes(pairs: Mapping[str, tuple[Any, Any]], text: Callable[[Any], str] = _text) -> Iterator[Change]:
    for key, (before, after) in pairs.items():
        if before != after:
            yield Change(
                key, " -> ".join("none" if value is None else text(value) for value in (before, after))
            )


def _ends(old: BaseNetwork, new: BaseNetwork) -> Iterator[Change]:
    yield from _changes({"input": (old.input_shape, new.input_shape)}, shape_text)
    ends = {"input": (old.input_names, new.input_names), "output": (old.output_names, new.output_names)}
    for end, (before, after) in ends.items():
        if before and after and len(before) == len(after):
            renamed = [f"{quoted(a)} -> {quoted(b)}" for a, b in zip(before, after, strict=True) if a != b]
            if renamed:
                yield Change(f"{end} names", first_few(renamed, 8))
        else:
            yield from _changes({f"{end} names": (before, after)}, lambda names: quoted(list(names)))


def _layer_changes(
    old: Node, new: Node, names: Mapping[str, str], networks: tuple[BaseNetwork, BaseNetwork]
) -> Iterator[Change]:
    if old.name != new.name:
        yield Change(new.name, f"renamed from {old.name}")
    before, after = structure(networks[0].samples, old.name), structure(networks[1].samples, new.name)
    # Layers of two types have no options in common.
    keys = [key for key in after if key in before and key not in ("name", "from", "parameters")]
    pairs = {key: (before[key], after[key]) for key in keys}
    # A removed layer's name may have gone to another.
    if [source if source == "input" else names.get(source) for source in old.sources] != list(new.sources):
        yield Change(new.name, f"reads {', '.join(new.sources)} in place of {', '.join(old.sources)}")
    shapes = {f: (before["parameters"].get(f), after["parameters"].get(f)) for f in (*old.slots, *new.slots)}
    transposed = {field for field, slot in new.slots.items() if slot.transposed}
    shapes |= {
        field: (shapes[field][0] and shapes[field][0][::-1], new.slots[field].shape) for field in transposed
    }
    for change in (*_changes(pairs), *_changes(shapes, shape_text)):
        yield Change(new.name, f"{change.subject} {change.description}")


def _value_change(node: Node, field: str, before: Array, after: Array) -> list[ValueChange]:
    if before.shape != after.shape:
        return []
    if node.slots[field].transposed:
        before, after = before.T, after.T
    changed = (before != after) | (np.signbit(before) != np.signbit(after))
    if not changed.any():
        return []
    with np.errstate(over="ignore"):
        sizes = np.where(changed, np.abs(np.subtract(after, before, dtype=np.float64)), -1)
    index = tuple(int(position) for position in np.unravel_index(sizes.argmax(), sizes.shape))
    # Across dtypes, the shortest texts of two different numbers can be the same.
    texts = number_texts(np.array([before[index], after[index]]))
    count = int(np.count_nonzero(changed))
    return [ValueChange(f"{node.name}.{field}", count, after.size, float(sizes[index]), index, *texts)]


def _notes(old: BaseNetwork, new: BaseNetwork) -> Iterator[Change]:
    before, after = _surroundings(old), _surroundings(new)
    yield from _changes({key: (before[key], after[key]) for key in before})
    if before["record"] == after["record"] and old.record != new.record:
        yield Change("record", "holds other values")


def _surroundings(network: BaseNetwork) -> dict[str, Any]:
    spec, record = network.spec, network.record
    return {
        "name": spec.name and quoted(spec.name),
        "description": spec.description and repr(spec.description),
        "seed": spec.seed,
        "layout": spec.layout or "out_in",
        "loss": spec.loss,
        "train": spec.train and spec.train.written(),
        "record": record and f"{len(record['input']):,} row(s) of {len(record)} name(s)",
        "tolerance": spec.record and spec.record.tolerance,
    }
