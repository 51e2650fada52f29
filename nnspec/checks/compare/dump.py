"""A port's values, from a file or a mapping, checked against the names and shapes of a trace."""

import difflib
import json
import math
import os
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.arrays import read_npy, read_npz
from nnspec.checks.compare.entries import (
    channels_first,
    dump_entries,
    gradient_aliases,
    image_shapes,
    output_values,
)
from nnspec.checks.compare.precision import Values, is_padded, printed_digits, shortest_texts
from nnspec.checks.compare.printed import Printed, read_printed
from nnspec.compiler.graph import Graph
from nnspec.errors import InputError, quoted, suggestion
from nnspec.files import read_text, reading
from nnspec.formats import yaml
from nnspec.formats.loading import located
from nnspec.ir.names import OUT, OUTPUT, PRE, Entry, Input, Output, Spelling, qualified
from nnspec.network import BaseNetwork
from nnspec.rows import as_numbers, settled_shape
from nnspec.rows.frames import by_name, is_series
from nnspec.rows.tokens import numbered, require_tokens
from nnspec.typing import Array, Shape

_MOST_MISSPELLINGS = 20


@dataclass(frozen=True)
class Text:
    """What a port printed, where that is not in a file."""

    text: str
    source: str


Source = str | os.PathLike[str] | Mapping[str, Any] | Text


@dataclass(frozen=True)
class Dump:
    source: str
    network: BaseNetwork
    """With its free lengths as the port's rows have them."""
    entries: Mapping[str, Entry]
    images: Mapping[str, Shape]
    """The shapes of the names that have channels."""
    values: dict[str, Values]
    rows: int | None
    """Unknown if it holds only totals."""
    targets: dict[str, Any]
    """As they were given, for those that hold classes or labels, which take the number of rows to make sense of."""
    ignored: tuple[str, ...]
    channels_last: tuple[str, ...]
    """The names whose nesting showed their channels to be last. They have been moved to the front."""


def standard_input() -> Text:
    data = sys.stdin.buffer.read(limits.TEXT_BYTES.most + 1) if sys.stdin else b""
    limits.TEXT_BYTES.check(len(data), "standard input")
    return Text(data.decode(json.detect_encoding(data), "replace"), "standard input")


def read_dump(source: Source, network: BaseNetwork, inputs: Mapping[str, Array]) -> Dump:
    """`inputs` are the caller's, if any."""
    subject, contents = _contents(source, network.names.outputs)
    if not isinstance(contents, str):
        contents = {unicodedata.normalize("NFC", str(name)): value for name, value in contents.items()}
        for end in (end for end in network.names.inputs if end.tokens and end.name in contents):
            contents[end.name] = numbered(contents[end.name], end.tokens or (), one_each=not end.shape)
    network = network.sized_for(inputs) if inputs else _sized(network, contents, subject)
    graph, entries = network.graph, dump_entries(network.graph)
    is_text = isinstance(contents, str)
    sizes = {name: math.prod(entry.shape) for name, entry in entries.items()}
    found: dict[str, Any] = (
        read_printed(contents, sizes, subject) if isinstance(contents, str) else dict(contents)
    )
    for alias, name in gradient_aliases(graph).items():
        if alias in found:
            found.setdefault(name, found.pop(alias))
    printed: dict[str, Printed] = dict(found) if is_text else {}
    found |= {name: np.frombuffer(entry.values) for name, entry in printed.items()}
    ignored = _ignored(found, entries, network, subject)

    targets = {output: found.pop(output.target) for output in graph.names.outputs if output.target in found}
    for name, labels in _labels(graph).items():
        # A series of single values is a column, whose labels are those of the rows.
        if name in found and not (is_series(found[name]) and math.prod(entries[name].shape) == 1):
            found[name] = by_name(found[name], labels, name)
    arrays = {name: _numbers(found[name], name, subject) for name in entries if name in found}
    images = image_shapes(graph, entries)
    moved = tuple(name for name in arrays if name in images and _is_channels_last(arrays[name], images[name]))
    for name in moved:
        arrays[name] = channels_first(arrays[name].reshape(-1, math.prod(images[name])), images[name])
    arrays = {name: _rows(array, entries[name], subject) for name, array in arrays.items()}
    rows = _row_count({name: array for name, array in arrays.items() if entries[name].has_rows}, subject)
    given = {name for name, entry in entries.items() if entry.is_given}
    for name in (name for name in arrays if name in given and not np.isfinite(arrays[name]).all()):
        row = int(np.isfinite(arrays[name]).all(axis=1).argmin())
        raise InputError(f"{subject}: {name}[{row}] holds NaN or infinity; run the port on finite numbers")
    for output, target in targets.items():
        if _is_like_output(target, output, rows or 1):
            array = _numbers(target, output.target, subject)
            arrays[output.target] = _rows(array, entries[output.target], subject)

    written = {
        name: printed[name].texts if is_text else shortest_texts(array) for name, array in arrays.items()
    }
    digits = printed_digits(written, is_text, given)
    values = {
        n: Values(
            array, digits[n], is_padded(written[n]), n in given, last=printed[n].last if is_text else ""
        )
        for n, array in arrays.items()
    }
    require_tokens({name: array for name, array in arrays.items() if name in given}, graph.tokens)
    unread = {output.target: target for output, target in targets.items()}
    return Dump(subject, network, entries, images, values, rows, unread, ignored, moved)


def _sized(network: BaseNetwork, contents: str | Mapping[str, Any], subject: str) -> BaseNetwork:
    """For the lengths of the dump's inputs, or else of the record's."""
    if not network.spec.has_free_lengths:
        return network
    parts = network.input_parts
    steps = {part.name: math.prod(filter(None, part.shape)) for part in parts}
    found = read_printed(contents, steps, subject) if isinstance(contents, str) else contents
    shapes = []
    for part, recorded in zip(parts, network.names.inputs, strict=True):
        if None not in part.shape or (part.name not in found and network.record):
            shapes.append(recorded.shape)
        elif part.name not in found:
            raise InputError(f"{subject}: the {part.name} has a free length; dump it too, or give --input")
        elif isinstance(own := found[part.name], Printed):
            length, rest = divmod(len(own.values), own.rows(len(part.shape), steps[part.name]))
            if rest:
                raise InputError(f"{subject}: the rows of {part.name} differ in length; dump each apart")
            shapes.append(settled_shape((length,), part.shape, part.name))
        else:
            shapes.append(settled_shape(_numbers(own, part.name, subject).shape, part.shape, part.name))
    return network.sized(shapes)


def _ignored(
    found: Mapping[str, Any], entries: Mapping[str, Entry], network: BaseNetwork, subject: str
) -> tuple[str, ...]:
    """The names that no trace has, unless they seem meant for one that does, or leave nothing to check."""
    is_saved_network = "spec" in found
    expected = {*entries, "spec", "tolerance", *(network.weights if is_saved_network else ())}
    others = [name for name in found if name not in expected]
    for name in [name for name in others if name not in network.weights][:_MOST_MISSPELLINGS]:
        _refuse_misspelt(name, found, entries, subject)
    if meant := next((name for name in others if _ending(name)), None):
        alike = [name for name in entries if _ending(name) == _ending(meant)]
        raise InputError(f"{subject}: a trace has no {quoted(meant)}; {suggestion('', alike or entries)}")
    if all(entries[name].is_given for name in found if name in entries):
        seen = f"only {', '.join(map(quoted, list(found)[:5]))}" if found else "no `name: numbers` line"
        first, output = qualified(network.layers[0].name, OUT), network.names.outputs[0].name
        example = f"`{first}: 0.1 0.2 ...` or `{output}: ...`"
        raise InputError(f"{subject}: nothing to check: it has {seen}; dump values such as {example}")
    return tuple(others)


def _ending(text: str) -> str | None:
    """How a text ends, if as a trace's names do. Its owner may be a foreign one, with dots of its own."""
    spelling = Spelling.of(text)
    if spelling.is_gradient:
        return "gradient"
    return next((part for part in (PRE, OUT) if text.endswith(qualified("", part))), None)


def _labels(graph: Graph) -> dict[str, tuple[str, ...] | None]:
    """For each name whose values a frame could hold, what its columns are called."""
    names, layers = graph.names, output_values(graph)
    ends: list[Input | Output] = [*names.inputs, *names.outputs]
    return {layers[end.name]: end.labels for end in names.outputs} | {end.name: end.labels for end in ends}


def _row_count(arrays: Mapping[str, Array], subject: str) -> int | None:
    counts = {name: len(array) for name, array in arrays.items()}
    for name, count in counts.items():
        if count != counts[first := next(iter(counts))]:
            raise InputError(
                f"{subject}: {name} has {count:,} row(s) of {arrays[name].shape[1]:,}, but {first} has "
                f"{counts[first]:,}; dump every name for every row"
            )
    return next(iter(counts.values()), None)


def _contents(source: Source, outputs: Sequence[Output]) -> tuple[str, Mapping[Any, Any] | str]:
    """What to call the dump, and its values by name or its printed text."""
    if isinstance(source, Mapping):
        return "the dump", source
    if isinstance(source, Text):
        return source.source, source.text
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a dump is a path or a mapping from names to values, not {type(source).__name__}")
    path = Path(source)
    if path.suffix.lower() in (".npz", ".json", ".yaml", ".yml"):
        return str(path), _structured(path)
    if path.suffix.lower() != ".npy":
        return str(path), read_text(path)
    if len(outputs) > 1:
        raise InputError(f"{path}: it holds one array, but there are several outputs; save them as .npz")
    return str(path), {outputs[0].name: read_npy(path)}


def _structured(path: Path) -> Mapping[Any, Any]:
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.suffix.lower() == ".json":
        with reading(path, "JSON"):
            data = json.loads(read_text(path))
    else:
        with located(path):
            data = yaml.read(path).data
    if not isinstance(data, dict):
        raise InputError(f'{path}: expected names with their values, such as {{"{OUTPUT}": [[0.1, 0.9]]}}')
    record = data.get("record")
    return record if isinstance(record, dict) else data


def _refuse_misspelt(name: str, found: Mapping[str, Any], entries: Mapping[str, Entry], subject: str) -> None:
    """Passing over a name that was meant for a missing one would leave a layer unchecked."""
    try:
        count = as_numbers(found[name], name).size
    except InputError:
        return
    missing = [
        entry
        for known, entry in entries.items()
        if known not in found and count % math.prod(entry.shape) == 0
        if bool(entry.gradient_of) == ("grad" in name)
    ]
    layer = Spelling.of(name).owner
    if qualified(layer, OUT) in entries:  # The layer is right, so no other layer's name was meant.
        missing = [entry for entry in missing if entry.layer == layer]
    names = {entry.name.casefold(): entry.name for entry in missing}
    meant = qualified(name, OUT) if qualified(name, OUT) in names.values() else name
    if close := difflib.get_close_matches(meant[:200].casefold(), names, 1, 0.75):
        raise InputError(f"{subject}: a trace has no {quoted(name)}; did you mean {names[close[0]]!r}?")


def _numbers(value: Any, name: str, subject: str) -> Array:
    try:
        array = as_numbers(value, f"value of {name}")
    except InputError as error:
        try:  # JSON and YAML writers spell NaN and infinity as null or as text.
            array = np.array(value if isinstance(value, list) else "", np.float64)
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{subject}: {error}") from None
    width = min(array.dtype.itemsize, 8) if array.dtype.kind == "f" else 8
    return np.asarray(array, f"f{width}")


def _is_channels_last(array: Array, shape: Shape) -> bool:
    return array.shape[-len(shape) :] == (*shape[1:], shape[0]) != shape


def _rows(array: Array, entry: Entry, subject: str) -> Array:
    name, shape, size = entry.name, entry.shape, math.prod(entry.shape)
    lengths, wanted = ([n for n in axes if n != 1] for axes in (array.shape, shape))
    fits = len(lengths) <= 1 or lengths[-1] == size or lengths[-len(wanted) :] == wanted
    if array.size and array.size % size == 0 and fits:
        return array.reshape(-1, size)
    has = f"{array.size:,} value(s)" if array.ndim < 2 else f"shape {list(array.shape)}"
    needs = (
        f"{list(shape)}, summed over all rows" if entry.kind == "parameter" else f"{list(shape)} for each row"
    )
    moved = len(wanted) > 1 and sorted(lengths[-len(wanted) :]) == sorted(wanted)
    hint = "; put the axes in that order, channels first" if moved and not fits else ""
    raise InputError(f"{subject}: {name} has {has}, but needs {needs}{hint}")


def _is_like_output(target: Any, output: Output, rows: int) -> bool:
    try:
        is_plain = by_name(target, output.labels, output.target) is target
        return is_plain and bool(as_numbers(target, output.target).size == rows * math.prod(output.shape))
    except InputError:
        return False
