"""How two networks differ, whichever formats and layouts they came in."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nnspec.arrays import index_text, shape_text
from nnspec.backends import require_ieee_mode
from nnspec.checks.behaviour import Behaviour, behaviour
from nnspec.checks.pairing import by_neuron, like_values, paired_keys, partners_of, shape_of
from nnspec.checks.requirements import check_tolerance
from nnspec.compiler.fingerprint import structure
from nnspec.compiler.graph import Node
from nnspec.errors import InputError, quoted
from nnspec.ir.names import LOSS, Input, Output, Spelling, qualified, with_owner
from nnspec.network import BaseNetwork
from nnspec.numerics.text import number_texts
from nnspec.rows import free_shape_text
from nnspec.spec.blocks import Block, layer_names
from nnspec.typing import Array
from nnspec.wording import counted, first_few

End = TypeVar("End", Input, Output)


@dataclass(frozen=True)
class Change:
    """Of the structure. The subject is a layer, an input, an output or a key of the spec."""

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
    """True if the two are the same network, which is when their fingerprints are equal, or else if they pass.

    They pass with outputs within the tolerance or, without rows, with the same structure and parameters within it.
    """

    structure: Sequence[Change]
    parameters: Sequence[ValueChange]
    notes: Sequence[Change]
    """Changes that leave the network as it is, such as of its description or its record."""
    behaviour: Behaviour | None = None
    tolerance: float | None = None

    @property
    def largest(self) -> float:
        """The largest difference in an output or, without rows, in a parameter."""
        if self.behaviour:
            return self.behaviour.largest
        return max((change.largest for change in self.parameters), default=0)

    def __bool__(self) -> bool:
        if not self.behaviour and (self.structure or (self.parameters and self.tolerance is None)):
            return False
        return self.largest <= (self.tolerance or 0)

    def __str__(self) -> str:
        lines = [*map(str, (*self.structure, *self.parameters))] or ["the same network"]
        lines += [f"note: {note}" for note in self.notes]
        lines += ["", str(self.behaviour)] if self.behaviour else []
        return "\n".join(lines + ([self._verdict()] if self.behaviour or self.tolerance is not None else []))

    __repr__ = __str__

    def _verdict(self) -> str:
        if self.structure and not self.behaviour:
            return "the structure differs, which no tolerance covers; give --input to compare the outputs"
        what = "outputs" if self.behaviour else "parameters"
        found = (
            f"the {what} differ by at most {self.largest:.3g}" if self.largest else f"the {what} are equal"
        )
        if self.tolerance is None:
            return found
        return f"{found}: {'within' if self else 'beyond'} the tolerance of {self.tolerance:g}"

    def data(self) -> dict[str, Any]:
        """As JSON holds it."""
        changes = {key: list(map(asdict, getattr(self, key))) for key in ("structure", "parameters", "notes")}
        verdict = {"ok": bool(self), "largest": self.largest, "tolerance": self.tolerance}
        return verdict | changes | (self.behaviour.data() if self.behaviour else {})


def diff(
    old: BaseNetwork,
    new: BaseNetwork,
    blocks: Iterable[tuple[Any, Any]] | None = None,
    tolerance: float | None = None,
) -> Difference:
    """`blocks` are rows with their targets, for the one of the two that is `leading`."""
    require_ieee_mode()  # Or a subnormal weight would equal 0.
    check_tolerance(tolerance)
    if not isinstance(new, BaseNetwork):
        raise InputError(f"diff takes a network or its file, not {type(new).__name__}")
    partners = partners_of(old, new)
    names = {before.name: name for name, before in partners.items()}
    readable = paired_keys(old.inputs, new.inputs) | names
    changes = [
        *_changes({"dtype": (old.spec.dtype, new.spec.dtype), "rounding": (_rounding(old), _rounding(new))}),
        *_ends(old, new, names),
    ]
    changes += [
        Change(node.name, f"removed ({_outline(old, node)})") for node in old.layers if node.name not in names
    ]
    values: list[ValueChange] = []
    for node in new.layers:
        if (before := partners.get(node.name)) is None:
            changes.append(Change(node.name, f"added ({_outline(new, node)})"))
            continue
        changes += _layer_changes(before, node, readable, (old, new))
        for field in node.own_slots:
            if field in before.slots:
                values += _value_change(
                    node, field, by_neuron(old, before, field), by_neuron(new, node, field)
                )
    kept = [node.name for node in new.layers if node.name in partners]
    if kept != [names[node.name] for node in old.layers if node.name in names]:
        changes.append(Change("layers", "stand in another order"))
    found = None if blocks is None else behaviour(old, new, blocks, partial(like_values, old, new))
    return Difference(tuple(changes), tuple(values), tuple(_notes(old, new)), found, tolerance)


def _rounding(network: BaseNetwork) -> str | None:
    return network.spec.rounding if network.names.scalings else None


def _quantized(network: BaseNetwork, end: Input) -> dict[str, Any] | None:
    given = list(network.spec.every_input.values())[network.names.inputs.index(end)]
    return dict(given.quantized) if given.quantized else None


def _outline(network: BaseNetwork, node: Node) -> str:
    activation = [] if node.layer.activation.is_identity else [str(node.layer.activation)]
    return ", ".join([node.layer.type, *activation, f"{free_shape_text(shape_of(network, node))} values"])


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        options = ", ".join(f"{key} {_text(option)}" for key, option in value.items() if key != "type")
        return f"{value['type']} ({options})" if options and "type" in value else value.get("type", options)
    if isinstance(value, tuple | list):
        return f"[{first_few(list(map(_text, value)), 24)}]"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _changes(pairs: Mapping[str, tuple[Any, Any]], text: Callable[[Any], str] = _text) -> Iterator[Change]:
    for key, (before, after) in pairs.items():
        if before != after:
            yield Change(
                key, " -> ".join("none" if value is None else text(value) for value in (before, after))
            )


def _by_option(
    before: Mapping[str, Any] | None, after: Mapping[str, Any] | None
) -> dict[str, tuple[Any, Any]]:
    """Of two quantizations, so that a change names the scale or the zero point."""
    if before and after:
        return {key: (before[key], after[key]) for key in after}
    return {"quantized": (before, after)}


def _ends(old: BaseNetwork, new: BaseNetwork, layers: Mapping[str, str]) -> list[Change]:
    changes: list[Change] = []
    for before, after in _end_pairs(old.names.inputs, new.names.inputs, changes):
        shapes = old.inputs[before.key], new.inputs[after.key]
        changes += _changes({after.name: shapes}, free_shape_text)
        pairs = _by_option(_quantized(old, before), _quantized(new, after))
        changes += (Change(after.name, f"{each.subject} {each.description}") for each in _changes(pairs))
        changes += _relabelled(f"{after.name} names", before.labels, after.labels)
        changes += _relabelled(f"{after.name} tokens", before.tokens, after.tokens)
    for was, now in _end_pairs(old.names.outputs, new.names.outputs, changes):
        is_named = old.spec.outputs or new.spec.outputs  # Or else it is the last layer's, whichever that is.
        if is_named and _renamed(was.source, layers) != now.source:
            changes.append(Change(now.name, f"is {now.source} in place of {was.source}"))
        changes += _relabelled(f"{now.name} names", was.labels, now.labels)
    return changes


def _end_pairs(old: Sequence[End], new: Sequence[End], changes: list[Change]) -> Iterator[tuple[End, End]]:
    """The inputs, or the outputs, that stand for each other. What became of the others goes to `changes`."""
    before, after = ({end.key: end for end in ends} for ends in (old, new))
    keys = paired_keys(before, after)
    earlier = {key: before[was] for was, key in keys.items()}
    changes += [Change(end.name, "removed") for end in old if end.key not in keys]
    if [keys[key] for key in before if key in keys] != [key for key in after if key in earlier]:
        changes.append(Change(f"{Spelling.of(new[0].name).owner}s", "stand in another order"))
    for end in new:
        if (was := earlier.get(end.key)) is None:
            changes.append(Change(end.name, "added"))
            continue
        if was.name != end.name:
            changes.append(Change(end.name, f"renamed from {was.name}"))
        yield was, end


def _relabelled(subject: str, before: Sequence[str] | None, after: Sequence[str] | None) -> Iterator[Change]:
    if not (before and after and len(before) == len(after)):
        yield from _changes({subject: (before, after)}, lambda names: quoted(list(names)))
    elif renamed := [f"{quoted(a)} -> {quoted(b)}" for a, b in zip(before, after, strict=True) if a != b]:
        yield Change(subject, first_few(renamed, 8))


def _renamed(reference: str, names: Mapping[str, str]) -> str:
    """A removed layer's name may have gone to another, so it must match nothing."""
    return with_owner(reference, lambda owner: names.get(owner, ""))


def _layer_changes(
    old: Node, new: Node, names: Mapping[str, str], networks: tuple[BaseNetwork, BaseNetwork]
) -> Iterator[Change]:
    if old.name != new.name:
        yield Change(new.name, f"renamed from {old.name}")
    before, after = structure(networks[0].samples, old.name), structure(networks[1].samples, new.name)
    # Layers of two types have no options in common.
    keys = after | before if before["type"] == after["type"] else [key for key in after if key in before]
    pairs = {
        key: (before.get(key), after.get(key))
        for key in keys
        if key not in ("name", "from", "parameters", "quantized")
    }
    pairs |= _by_option(before.get("quantized"), after.get("quantized"))
    if [_renamed(source, names) for source in old.sources] != list(new.sources):
        now, was = (", ".join(node.sources) or "nothing" for node in (new, old))
        yield Change(new.name, f"reads {now} in place of {was}")
    for change in _changes(pairs):
        yield Change(new.name, f"{change.subject} {change.description}")
    for field in {**old.slots, **new.slots}:
        first, second = before["parameters"].get(field), after["parameters"].get(field)
        is_tie = isinstance(first, dict)
        if (first | {"same_as": _renamed(first["same_as"], names)} if is_tie else first) != second:
            is_turned = field in new.slots and new.slots[field].transposed
            was, now = (_parameter_text(parameter, is_turned) for parameter in (first, second))
            alone = "added" if now else "removed"
            yield Change(new.name, f"{field} {was} -> {now}" if was and now else f"{field} {alone}")


def _parameter_text(parameter: Any, is_turned: bool) -> str:
    """Its shape, in the new layout, or what it is shared with."""
    if isinstance(parameter, dict):
        return f"same as {parameter['same_as']}" + (", transposed" if parameter["transpose"] else "")
    return "" if parameter is None else shape_text(parameter[::-1] if is_turned else parameter)


def _value_change(node: Node, field: str, before: Array, after: Array) -> list[ValueChange]:
    # Integers and reals have no difference to speak of, and the layer's `quantized` is among the changes.
    if before.shape != after.shape or (before.dtype.kind == "f") != (after.dtype.kind == "f"):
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
    return [ValueChange(qualified(node.name, field), count, after.size, float(sizes[index]), index, *texts)]


def _notes(old: BaseNetwork, new: BaseNetwork) -> Iterator[Change]:
    before, after = _surroundings(old), _surroundings(new)
    yield from _changes({key: (before.get(key), after.get(key)) for key in after | before})
    if before["record"] == after["record"] and old.record != new.record:
        yield Change("record", "holds other values")


def _surroundings(network: BaseNetwork) -> dict[str, Any]:
    spec, record = network.spec, network.record
    entries = zip(layer_names(spec.layers), spec.layers, strict=True)
    blocks = ", ".join(f"{entry.repeat} × {name}" for name, entry in entries if isinstance(entry, Block))
    return {
        "name": spec.name and quoted(spec.name),
        "description": spec.description and repr(spec.description),
        "source": spec.source and repr(spec.source),
        "license": spec.license and repr(spec.license),
        "seed": spec.seed,
        "layout": spec.layout or "out_in",
        "blocks": blocks or None,
        **{LOSS if o.name == o.key else f"{o.name} {LOSS}": o.loss for o in network.names.outputs},
        "train": spec.train and spec.train.written(),
        "record": record and f"{len(record[network.names.inputs[0].name]):,} row(s) of {len(record)} name(s)",
        "tolerance": spec.record and spec.record.tolerance,
    }
