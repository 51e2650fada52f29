"""From an importer's list of operations to the layers that a person would have written."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from nnspec import limits
from nnspec.importers.entries import Entry, Merge, placeholder
from nnspec.importers.fusing import fused
from nnspec.importers.spelling import Ties, shortest_fields
from nnspec.ir.names import INPUT, LOSS, OUT, OUTPUT, PRE, TARGET, qualified
from nnspec.layers.fields import name as checked_name
from nnspec.layers.layer import Layer
from nnspec.typing import Array, DType

_MOST_FUSED = 16


def tidied(
    entries: Sequence[Entry],
    inputs: Mapping[int, str],
    outputs: Sequence[int],
    dtype: DType,
    merges: Sequence[Merge],
    sure_ties: bool,
    has_named_outputs: bool,
) -> tuple[list[dict[str, Any]], list[str], dict[int, str]]:
    """The `layers` of a spec, what it calls the entries that are its outputs, and what a trace calls any entry."""
    kept = _merged(entries, outputs, dtype, (_with_activation, *merges))
    own = {number: entry for number, entry in kept.items() if not entry.part}
    limits.LAYERS.check(len(own), "the network")
    limits.ROW_VALUES.check(sum(math.prod(entry.shape) for entry in own.values()), "the network")
    names = {**inputs, **_names(own, list(inputs.values()), None if has_named_outputs else outputs[0])}
    names |= {number: qualified(names[e.sources[0]], e.part) for number, e in kept.items() if e.part}
    taken = set(names.values())
    layers, previous, ties = [], next(iter(inputs)) if len(inputs) == 1 else None, Ties(sure_ties)
    for number, entry in own.items():
        head: dict[str, Any] = {"type": entry.layer.type, "name": names[number]}
        layer, listed = _with_names(entry, [names[source] for source in entry.sources], taken)
        if listed and (previous is None or listed != [names[previous]]):
            head["from"] = listed if listed[1:] else listed[0]
        layers.append(head | shortest_fields(ties.applied(layer, names[number]), dtype))
        previous = number
    traced = {number: qualified(names[number], None if e.part else OUT) for number, e in kept.items()}
    for number, entry in own.items():
        if (
            entries[number].layer.type == "activation" != entry.layer.type
            and not entry.layer.activation.is_identity
        ):
            traced[entries[number].sources[0]] = qualified(names[number], PRE)
    return layers, [names[number] for number in outputs], traced


def _merged(
    entries: Sequence[Entry], outputs: Sequence[int], dtype: DType, merges: Sequence[Merge]
) -> dict[int, Entry]:
    """The entries that the outputs depend on. A merged pair takes the place of its second half."""
    readers = Counter(outputs)
    for number in reversed(range(len(entries))):
        if number in readers:
            readers.update(entries[number].sources)
    kept: dict[int, Entry] = {}

    def host_at(entry: Entry, place: int) -> Entry | None:
        host = kept.get(source := entry.sources[place])
        is_free = (
            host
            and not (host.sealed or host.part or entry.part or host.is_quantized or entry.is_quantized)
            and readers[source] == 1
        )
        return host if host and is_free and not (entry.chosen and host.name) else None

    def joined(host: Entry, entry: Entry, place: int, both: Entry) -> Entry:
        del kept[entry.sources[place]]
        name = entry.name if entry.sealed else host.name or entry.name
        return replace(both, name=name, chosen=entry.chosen or (host.chosen and name == host.name))

    for number in sorted(source for source in readers if source >= 0):
        entry = entries[number]
        host = host_at(entry, 0) if len(entry.sources) > entry.named_sources else None
        if host and host.layer.activation.is_identity:
            layer = next(filter(None, (merge(host, entry) for merge in merges)), None)
            sources = host.sources + entry.sources[1:]
            if layer:
                both = replace(
                    entry,
                    layer=layer,
                    sources=sources,
                    named_sources=host.named_sources + entry.named_sources,
                )
                entry = joined(host, entry, 0, both)
        place = 0
        while place < len(entry.sources) <= _MOST_FUSED:
            host = host_at(entry, place)
            # A name that an author chose stays with the value that it was chosen for.
            if host and not host.chosen and (both_in_one := fused(host, entry, place, dtype)):
                entry, place = (
                    replace(joined(host, entry, place, both_in_one), name=entry.name or host.name),
                    0,
                )
            else:
                place += 1
        kept[number] = entry
    return kept


def _with_activation(host: Entry, entry: Entry) -> Layer | None:
    if entry.layer.type != "activation" or host.layer.has_own_activation:
        return None
    return host.layer.model_copy(update={"activation": entry.layer.activation})


def _with_names(entry: Entry, sources: list[str], taken: set[str]) -> tuple[Layer, list[str]]:
    """The layer with names in place of its placeholders, and those that are left for `from`."""
    layer, listed = entry.layer, sources[: len(sources) - entry.named_sources]
    meant = {placeholder(place): source for place, source in enumerate(sources)}
    if layer.type != "formula":
        return layer.renamed(lambda name: meant.get(name, name)) if entry.named_sources else layer, listed
    formula: Any = layer
    if len(sources) == 1 and "x" not in taken:
        meant, listed = {placeholder(0): "x"}, sources
    own: dict[str, Array] = {}
    for name, values in formula.given_parameters().items():
        meant[name] = name
        while meant[name] in (*sources, *own, "x"):
            meant[name] += "_"
        own[meant[name]] = values
    return layer.model_copy(
        update={"formula": str(formula.tree.substituted(meant)), "parameters": own or None}
    ), listed


def end_names(foreign: Sequence[str | None], word: str) -> list[str]:
    """Valid and different names for inputs or outputs."""
    names: dict[str, None] = {}
    for place, text in enumerate(foreign, 1):
        name = _valid(text or "") or f"{word}{place}"
        while name in names:
            name = f"{name[:190]}_{place}"
        names[name] = None
    return list(names)


def _names(entries: Mapping[int, Entry], inputs: Sequence[str], lone_output: int | None) -> dict[int, str]:
    """Foreign names come first. A layer without one is called by its type and its place among that type."""
    places: Counter[str] = Counter()
    given, made = {}, {}
    for number, entry in entries.items():
        places[entry.layer.type] += 1
        if name := _valid(entry.name or ""):
            given[number] = name
        else:
            made[number] = f"{entry.layer.type}{places[entry.layer.type]}"
    # A second layer of one name must not take the `NAME_2` that a later one has for its own.
    taken, spoken_for = {INPUT, TARGET, LOSS, *inputs}, set(given.values())
    repeats, names = Counter[str](), {}
    for number, wanted in sorted((given | made).items(), key=lambda item: not entries[item[0]].keeps_name):
        name = wanted
        while (
            name in taken
            or (name == OUTPUT and number != lone_output)
            or (name != wanted and name in spoken_for)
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


@lru_cache
def _is_name(text: str) -> bool:
    try:
        return checked_name(text) == text
    except ValueError:
        return False
