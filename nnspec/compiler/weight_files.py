"""Parameters that a spec keeps in other files."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnspec import arrays, limits
from nnspec.compiler.problems import Problems
from nnspec.errors import FileError, InputError, NnspecWarning, spec_error, suggestion
from nnspec.files import inside, read_text, reading
from nnspec.ir.names import qualified
from nnspec.layers.fields import numbers
from nnspec.layers.model import Invalid
from nnspec.layers.parameter import FileReference
from nnspec.spec.blocks import Placed
from nnspec.typing import Array

_READERS = (".npy", ".npz", ".safetensors", ".json", ".csv")


class WeightFiles:
    """The array files inside one folder. Each is read once."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.realpath(folder))
        self._files: dict[Path, dict[str, Any]] = {}
        self._used: dict[tuple[Path, str], dict[str | None, Array]] = {}
        self._values_read = self._values_taken = 0

    def path(self, reference: FileReference) -> Path:
        if (path := inside(self.folder, reference.file)) is None:
            fix = "copy it in, and give its path relative to the spec"
            raise spec_error(f"{reference.file} lies outside the spec's folder; {fix}", "file")
        return path

    def array(self, reference: FileReference) -> Array:
        path = self.path(reference)
        stored = self._stored(path, reference)
        if reference.key is None and len(stored) != 1:
            raise spec_error(
                f"{reference.file} holds {len(stored)} arrays; add key: {suggestion('', stored)}"
            )
        key = next(iter(stored)) if reference.key is None or "" in stored else reference.key
        if key not in stored:
            raise spec_error(f"{reference.file} has no float array {key!r}; {suggestion(key, stored)}", "key")
        used = self._used.setdefault((path, key), {})
        if reference.slice not in used:
            try:
                used[reference.slice] = np.atleast_1d(numbers(_part(stored[key], reference)))
            except Invalid as error:
                raise spec_error(
                    f"{reference.file}: {key}{arrays.index_text(error.location)}: {error}"
                ) from None
            self._values_taken += used[reference.slice].size  # Slices are copies, and may overlap.
            limits.PARAMETERS.check(self._values_taken, "the network up to here")
        return used[reference.slice]

    def _stored(self, path: Path, reference: FileReference) -> dict[str, Any]:
        if path not in self._files:
            if (suffix := Path(reference.file).suffix.lower()) not in _READERS:
                raise spec_error(f"parameters can be read from {', '.join(_READERS)} files only", "file")
            if not os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises on a name that is too long.
                raise spec_error(f"there is no file {reference.file} in the spec's folder", "file")
            try:
                self._files[path] = self._read(path, suffix, reference)
            except (FileError, InputError) as error:
                cause = re.sub(
                    "--header|--no-header",
                    lambda m: f"`header: {str(m[0] == '--header').lower()}`",
                    re.sub("[,;]( or)? --drop-missing .*", "", str(error)),  # A matrix needs all its rows.
                )
                raise spec_error(cause, "file") from None
        return self._files[path]

    def _read(self, path: Path, suffix: str, reference: FileReference) -> dict[str, Any]:
        admit = partial(self._admit, subject=reference.file)
        if suffix == ".npy":
            return {"": arrays.read_npy(path, admit)}
        if suffix == ".csv":
            from nnspec.tables import read_rows

            limits.TEXT_BYTES.check(path.stat().st_size, path)
            return {"": read_rows(path, header=reference.header).input}
        if suffix == ".json":
            text = read_text(path)
            with reading(path, "JSON"):
                found, spelled = {}, 0
                for key, values in _by_path(json.loads(text), ""):
                    found[key], spelled = values, spelled + len(key)
                    limits.TEXT_BYTES.check(spelled, f"{reference.file}, with its keys written out")
                return found
        return (arrays.read_npz if suffix == ".npz" else arrays.read_safetensors)(path, admit)

    def _admit(self, headers: arrays.Headers, subject: str) -> None:
        self._values_read += sum(header.size for header in headers.values())
        limits.PARAMETERS.check(self._values_read, subject)

    def warn_of_unused(self) -> None:
        for path, stored in self._files.items():
            if unused := [
                key for key, a in stored.items() if (path, key) not in self._used and _may_be_learnt(a)
            ]:
                listed = ", ".join(unused[:8]) + (f" and {len(unused) - 8} more" if unused[8:] else "")
                warnings.warn(f"{path.name}: no layer uses {listed}", NnspecWarning, stacklevel=2)


def _may_be_learnt(stored: Any) -> bool:
    """Counters are not, nor is a causal mask, which GPT-2's files keep under the name `attn.bias`."""
    if isinstance(stored, list):
        return True
    steps = max(stored.shape, default=0)
    is_mask = (
        steps > 1 and stored.size == steps**2 and np.array_equal(stored.squeeze(), np.tri(steps, dtype=bool))
    )
    return stored.dtype.kind == "f" and not is_mask


def _by_path(data: Any, key: str) -> Iterator[tuple[str, Any]]:
    """The lists of numbers in a JSON document, under the keys that lead to them, joined by dots."""
    if isinstance(data, list) and data and isinstance(data[0], dict):
        data = dict(enumerate(data))
    if isinstance(data, dict):
        for part, inner in data.items():
            yield from _by_path(inner, f"{key}.{part}" if key else str(part))
    elif isinstance(data, list):
        yield key, data


def _part(stored: Any, reference: FileReference) -> Any:
    """A list in JSON may hold arrays of different shapes, as Keras's `get_weights` gives them."""
    index = reference.index
    while (
        isinstance(stored, list)
        and index
        and isinstance(index[0], int)
        and -len(stored) <= index[0] < len(stored)
    ):
        stored, index = stored[index[0]], index[1:]
    if not index:
        return stored
    array = stored if isinstance(stored, np.ndarray) else numbers(stored)
    ends = ([part.start, part.stop] if isinstance(part, slice) else [part] for part in index)
    # NumPy would quietly shorten a range that runs past the end.
    is_inside = all(abs(end or 0) <= n for own, n in zip(ends, array.shape, strict=False) for end in own)
    with suppress(IndexError, ValueError):
        if is_inside:
            return np.asarray(array[index])
    raise spec_error(f"{reference.slice!r} is no part of an array of shape {list(array.shape)}", "slice")


def file_references(layers: Iterable[Placed]) -> Iterator[tuple[Placed, str, FileReference]]:
    for placed in layers:
        for field, given in placed.layer.given_parameters().items():
            if isinstance(given, FileReference):
                yield placed, field, given


def read_weight_files(layers: Iterable[Placed], folder: Path) -> dict[str, Array]:
    """The array of each parameter that is given as a file, by the parameter's name."""
    files, problems = WeightFiles(folder), Problems()
    found = {}
    for placed, field, reference in file_references(layers):
        with problems.at(*placed.location, *placed.layer.parameter_location(field), layer=placed.name):
            found[qualified(placed.name, field)] = files.array(reference)
    problems.raise_any()
    files.warn_of_unused()
    return found
