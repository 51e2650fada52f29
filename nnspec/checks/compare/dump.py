"""A port's values, from a file or a mapping, checked against the names and shapes of a trace."""

import difflib
import json
import math
import os
import sys
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.arrays import read_npy, read_npz
from nnspec.checks.compare.conventions import channels_first, image_shapes
from nnspec.checks.compare.precision import Values, is_padded, printed_digits, shortest_texts
from nnspec.checks.compare.printed import read_printed
from nnspec.errors import InputError, quoted, suggestion
from nnspec.files import read_text, reading
from nnspec.formats import yaml
from nnspec.formats.loading import located
from nnspec.network import BaseNetwork
from nnspec.rows import as_numbers
from nnspec.rows.frames import by_name, is_series
from nnspec.trace import has_rows
from nnspec.typing import Array, Shape

_MOST_STRANGERS = 20
_SUFFIXES = (".pre", ".out", ".grad")


@dataclass(frozen=True)
class Text:
    """What a port printed, where that is not in a file."""

    text: str
    source: str


Source = str | os.PathLike[str] | Mapping[str, Any] | Text


@dataclass(frozen=True)
class Dump:
    source: str
    values: dict[str, Values]
    target: Any
    """As it was given if it holds classes or labels, which take the number of rows to make sense of."""
    ignored: tuple[str, ...]
    channels_last: tuple[str, ...]
    """The names whose nesting showed their channels to be last. They have been moved to the front."""


def standard_input() -> Text:
    data = sys.stdin.buffer.read(limits.TEXT_BYTES.most + 1) if sys.stdin else b""
    limits.TEXT_BYTES.check(len(data), "standard input")
    return Text(data.decode(json.detect_encoding(data), "replace"), "standard input")


def trace_shapes(network: BaseNetwork) -> dict[str, Shape]:
    """Every name that a port may dump. Unlike a trace, it may have a `.pre` for any layer."""
    graph = network.graph
    shapes = {"input": network.input_shape}
    shapes |= {f"{node.name}.{part}": node.shape for node in graph.nodes for part in ("pre", "out")}
    shapes |= {"output": network.output_shape, "target": network.output_shape, "loss": ()}
    return shapes | {name: view.shape for name, view in graph.gradient_shapes.items()}


def read_dump(source: Source, network: BaseNetwork) -> Dump:
    shapes = trace_shapes(network)
    subject, found, texts = _contents(source, {name: math.prod(shape) for name, shape in shapes.items()})
    found = {unicodedata.normalize("NFC", str(name)): value for name, value in found.items()}
    # Where a layer has no activation, these are two names for one gradient.
    aliases = {f"{n.name}.pre.grad": f"{n.name}.out.grad" for n in network.layers if not n.pre}
    for alias, name in (aliases | {"output.grad": f"{network.layers[-1].name}.out.grad"}).items():
        if alias in found:
            found.setdefault(name, found.pop(alias))
            if texts:
                texts.setdefault(name, texts.pop(alias))

    is_saved_network = "spec" in found
    expected = {*shapes, "spec", "tolerance", *(network.weights if is_saved_network else ())}
    strangers = [name for name in found if name not in expected]
    for name in [name for name in strangers if name not in network.weights][:_MOST_STRANGERS]:
        _refuse_misspelt(name, found, shapes, subject)
    if meant := next((name for name in strangers if name.endswith(_SUFFIXES)), None):
        alike = [name for name in shapes if name.rpartition(".")[2] == meant.rpartition(".")[2]]
        raise InputError(f"{subject}: a trace has no {quoted(meant)}; {suggestion('', alike or shapes)}")
    if found.keys().isdisjoint(shapes.keys() - {"input", "target"}):
        seen = f"only {', '.join(map(quoted, list(found)[:5]))}" if found else "no `name: numbers` line"
        example = f"`{network.layers[0].name}.out: 0.1 0.2 ...` or `output: ...`"
        raise InputError(f"{subject}: nothing to check: it has {seen}; dump values such as {example}")

    target = found.pop("target", None)
    columns = dict.fromkeys(("output", f"{network.layers[-1].name}.out"), network.output_names)
    for name, labels in (columns | {"input": network.input_names}).items():
        # A series of single values is a column, whose labels are those of the rows.
        if name in found and not (is_series(found[name]) and math.prod(shapes[name]) == 1):
            found[name] = by_name(found[name], labels, name)
    arrays = {name: _numbers(found[name], name, subject) for name in shapes if name in found}
    images = image_shapes(network.graph, arrays)
    moved = tuple(name for name, shape in images.items() if _is_channels_last(arrays[name], shape))
    for name in moved:
        arrays[name] = channels_first(arrays[name].reshape(-1, math.prod(shapes[name])), shapes[name])
    arrays = {name: _rows(array, name, shapes[name], subject) for name, array in arrays.items()}
    counts = {name: len(array) for name, array in arrays.items() if has_rows(name)}
    for name, count in counts.items():
        if count != counts[first := next(iter(counts))]:
            raise InputError(
                f"{subject}: {name} has {count:,} row(s) of {arrays[name].shape[1]:,}, but {first} has "
                f"{counts[first]:,}; dump every name for every row"
            )
    if "input" in arrays and not np.isfinite(arrays["input"]).all():
        row = int(np.isfinite(arrays["input"]).all(axis=1).argmin())
        raise InputError(f"{subject}: input[{row}] holds NaN or infinity; run the port on finite numbers")
    if target is not None and _is_like_output(target, network, max(counts.values(), default=1)):
        arrays["target"] = _rows(_numbers(target, "target", subject), "target", shapes["target"], subject)
    written = {name: texts[name] if texts else shortest_texts(array) for name, array in arrays.items()}
    digits = printed_digits(written, verbatim=bool(texts))
    values = {name: Values(array, digits[name], is_padded(written[name])) for name, array in arrays.items()}
    return Dump(subject, values, target, tuple(strangers), moved)


def _contents(
    source: Source, sizes: Mapping[str, int]
) -> tuple[str, Mapping[Any, Any], dict[str, list[str]] | None]:
    """What to call the dump, its values by name and, if it is printed text, how they were written."""
    if isinstance(source, Mapping):
        return "the dump", source, None
    if not isinstance(source, str | os.PathLike | Text):
        raise InputError(f"a dump is a path or a mapping from names to values, not {type(source).__name__}")
    if not isinstance(source, Text):
        path = Path(source)
        if path.suffix.lower() in (".npz", ".json", ".yaml", ".yml"):
            return str(path), _structured(path), None
        if path.suffix.lower() == ".npy":
            return str(path), {"output": read_npy(path)}, None
        source = Text(read_text(path), str(path))
    printed = read_printed(source.text, sizes, source.source)
    values = {name: np.frombuffer(entry.values) for name, entry in printed.items()}
    return source.source, values, {name: entry.texts for name, entry in printed.items()}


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
        raise InputError(f'{path}: expected names with their values, such as {{"output": [[0.1, 0.9]]}}')
    record = data.get("record")
    return record if isinstance(record, dict) else data


def _refuse_misspelt(name: str, found: Mapping[str, Any], shapes: Mapping[str, Shape], subject: str) -> None:
    """Passing over a name that was meant for a missing one would leave a layer unchecked."""
    try:
        count = as_numbers(found[name], name).size
    except InputError:
        return
    missing = {
        known.casefold(): known
        for known, shape in shapes.items()
        if known not in found and count % math.prod(shape) == 0 and ("grad" in known) == ("grad" in name)
    }
    stem, folded = name.partition(".")[0], name[:200].casefold()
    if f"{stem}.out" in shapes:  # The layer is right, so no other layer's name was meant.
        missing = {key: known for key, known in missing.items() if known.startswith(f"{stem}.")}
    is_bare_layer = f"{name}.out" in missing.values()
    if close := difflib.get_close_matches(f"{folded}.out" if is_bare_layer else folded, missing, 1, 0.75):
        raise InputError(f"{subject}: a trace has no {quoted(name)}; did you mean {missing[close[0]]!r}?")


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


def _rows(array: Array, name: str, shape: Shape, subject: str) -> Array:
    size = math.prod(shape)
    lengths, wanted = ([n for n in axes if n != 1] for axes in (array.shape, shape))
    fits = len(lengths) <= 1 or lengths[-1] == size or lengths[-len(wanted) :] == wanted
    is_one = name != "loss" and not has_rows(name)
    if array.size and array.size % size == 0 and fits and not (is_one and array.size > size):
        return array.reshape(-1, size)
    has = f"{array.size:,} value(s)" if array.ndim < 2 else f"shape {list(array.shape)}"
    needs = f"{list(shape)}, summed over all rows" if is_one else f"{list(shape)} for each row"
    moved = len(wanted) > 1 and sorted(lengths[-len(wanted) :]) == sorted(wanted)
    hint = "; put the axes in that order, channels first" if moved and not fits else ""
    raise InputError(f"{subject}: {name} has {has}, but needs {needs}{hint}")


def _is_like_output(target: Any, network: BaseNetwork, rows: int) -> bool:
    try:
        is_plain = by_name(target, network.output_names, "target") is target
        return is_plain and bool(as_numbers(target, "target").size == rows * math.prod(network.output_shape))
    except InputError:
        return False
