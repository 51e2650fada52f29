"""From an importer's list of operations to the layers that a person would have written."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.arrays import rounded
from nnspec.layers.activation import Activation
from nnspec.layers.fields import name as checked_name
from nnspec.layers.layer import Layer
from nnspec.layers.model import written
from nnspec.typing import DType, Shape

INPUT = -1
"""The number that stands for the input among those of entries."""

_EXTENTS = ("kernel", "size", "stride", "dilation", "padding")


@dataclass(frozen=True)
class Entry:
    layer: Layer
    """With every option spelled out."""
    sources: tuple[int, ...]
    shape: Shape
    name: str | None
    sealed: bool = False
    """Whether its output keeps a place in the trace, so that no later entry is merged into it."""
    chosen: bool = False
    """Whether an author chose its name, so that it is not merged into an entry that has another."""


Merge = Callable[[Entry, Entry], Layer | None]
"""Given an entry without an activation and its only reader, one layer that does the work of both."""


def tidied(entries: Sequence[Entry], dtype: DType, merges: Sequence[Merge]) -> list[dict[str, Any]]:
    """The `layers` of a spec whose output is the last entry."""
    kept = _merged(entries, (_with_activation, *merges))
    limits.LAYERS.check(len(kept), "the network")
    limits.ROW_VALUES.check(sum(math.prod(entry.shape) for entry in kept.values()), "the network")
    names = {INPUT: "input", **_names(kept)}
    layers, previous = [], INPUT
    for number, entry in kept.items():
        head: dict[str, Any] = {"type": entry.layer.type, "name": names[number]}
        if entry.sources != (previous,):
            sources = [names[source] for source in entry.sources]
            head["from"] = sources if entry.layer.joins else sources[0]
        layers.append(head | _fields(entry.layer, dtype))
        previous = number
    return layers


def _merged(entries: Sequence[Entry], merges: Sequence[Merge]) -> dict[int, Entry]:
    """The entries that the last depends on. A merged pair takes the place of its second half."""
    readers = Counter([len(entries) - 1])
    for number in reversed(range(len(entries))):
        if number in readers:
            readers.update(entries[number].sources)
    kept: dict[int, Entry] = {}
    for number in sorted(readers.keys() - {INPUT}):
        kept[number] = entry = entries[number]
        first = entry.sources[0]
        host = kept.get(first)
        if not host or host.sealed or readers[first] > 1 or not host.layer.activation.is_identity:
            continue
        if entry.chosen and host.name:
            continue
        if layer := next(filter(None, (merge(host, entry) for merge in merges)), None):
            name = entry.name if entry.sealed else host.name or entry.name
            kept[number] = replace(entry, layer=layer, sources=host.sources + entry.sources[1:], name=name)
            del kept[first]
    return kept


def _with_activation(host: Entry, entry: Entry) -> Layer | None:
    if entry.layer.type != "activation":
        return None
    return host.layer.model_copy(update={"activation": entry.layer.activation})


def _names(entries: Mapping[int, Entry]) -> dict[int, str]:
    """Foreign names come first. A layer without one is called by its type and its place among that type."""
    places: Counter[str] = Counter()
    given, made = {}, {}
    for number, entry in entries.items():
        places[entry.layer.type] += 1
        if name := _valid(entry.name or ""):
            given[number] = name
        else:
            made[number] = f"{entry.layer.type}{places[entry.layer.type]}"
    last = max(entries)
    # A second layer of one name must not take the `NAME_2` that a later one has for its own.
    taken, spoken_for = {"input", "target", "loss"}, set(given.values())
    repeats, names = Counter[str](), {}
    for number, wanted in sorted((given | made).items(), key=lambda item: not entries[item[0]].chosen):
        name = wanted
        while (
            name in taken or (name == "output" and number != last) or (name != wanted and name in spoken_for)
        ):
            repeats[wanted] += 1
            name = f"{wanted[:190]}_{repeats[wanted] + 1}"
        taken.add(name)
        names[number] = name
    return names


def _valid(foreign: str) -> str:
    text = unicodedata.normalize("NFC", foreign)[:200]
    if _is_name(text):
        return text
    return re.sub("_+", "_", "".join(c if _is_name(c) else "_" for c in text)).strip("_")


def _is_name(text: str) -> bool:
    try:
        return checked_name(text) == text
    except ValueError:
        return False


def _fields(layer: Layer, dtype: DType) -> dict[str, Any]:
    """Options and parameters in their shortest spelling, without those that equal their default."""
    fields = {
        key: _extent(value) if key in _EXTENTS else _parameter(value, dtype, collapse=False)
        for key, value in layer.options().items()
    }
    if "size" in fields and fields["stride"] == fields["size"]:
        del fields["stride"]
    for key in layer.parameter_fields:
        fields[key] = _parameter(getattr(layer, key), dtype, collapse=key not in ("weights", "bias"))
    defaults = type(layer).model_fields
    fields = {
        key: written(value) for key, value in fields.items() if repr(defaults[key].default) != _text(value)
    }
    if not layer.activation.is_identity:
        fields["activation"] = _activation(layer.activation, dtype)
    return fields


def _text(value: Any) -> str:
    """Text tells 0.0 from −0.0, which `==` does not."""
    return "" if isinstance(value, np.ndarray) else repr(value)


def _extent(value: Any) -> Any:
    """One number where all axes and both sides are alike."""
    if not isinstance(value, tuple):
        return value
    if all(isinstance(pair, tuple) and pair[0] == pair[1] for pair in value):
        value = tuple(before for before, _ in value)
    return value[0] if isinstance(value[0], int) and len(set(value)) == 1 else value


def _parameter(values: Any, dtype: DType, collapse: bool) -> Any:
    if collapse and isinstance(values, np.ndarray):
        bits = values.view(f"u{values.itemsize}")
        if (bits == bits.flat[0]).all():
            values = float(values.flat[0])
    return _number(values, dtype) if isinstance(values, float) else values


def _number(value: float, dtype: DType) -> float:
    """The shortest decimal that is the same number in `dtype`: 0.2 for 0.20000000298."""
    exact = rounded(np.array(value), dtype)[()]
    short = float(str(exact))
    return short if np.isfinite(exact) and dtype.type(short) == exact else value


def _activation(activation: Activation, dtype: DType) -> Any:
    defaults = activation.defaults[activation.type]
    options = {
        key: value if key == "axis" else _number(value, dtype)
        for key, value in activation.options.items()
        if _number(value, dtype) != _number(defaults[key], dtype)
    }
    return {"type": activation.type, **options} if options else activation.type
