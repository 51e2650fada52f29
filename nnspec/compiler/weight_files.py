"""Parameters that a spec keeps in other files."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path

from nnspec import arrays, limits
from nnspec.compiler.problems import Problems
from nnspec.errors import FileError, NnspecWarning, spec_error, suggestion
from nnspec.files import inside
from nnspec.ir.names import qualified
from nnspec.layers.fields import numbers
from nnspec.layers.model import Invalid
from nnspec.layers.parameter import FileReference
from nnspec.spec.model_spec import ModelSpec, layer_names
from nnspec.typing import Array

_READERS: dict[str, Callable[..., dict[str, Array]]] = {
    ".npy": lambda path, admit: {"": arrays.read_npy(path, admit)},
    ".npz": arrays.read_npz,
    ".safetensors": arrays.read_safetensors,
}


class WeightFiles:
    """The array files inside one folder. Each is read once."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.realpath(folder))
        self._files: dict[Path, dict[str, Array]] = {}
        self._used: dict[tuple[Path, str], Array] = {}
        self._values_read = 0

    def path(self, reference: FileReference) -> Path:
        if (path := inside(self.folder, reference.file)) is None:
            fix = "copy it in, and give its path relative to the spec"
            raise spec_error(f"{reference.file} lies outside the spec's folder; {fix}", "file")
        return path

    def array(self, reference: FileReference) -> Array:
        path = self.path(reference)
        stored = self._stored(path, reference.file)
        if reference.key is None and len(stored) != 1:
            raise spec_error(
                f"{reference.file} holds {len(stored)} arrays; add key: {suggestion('', stored)}"
            )
        key = next(iter(stored)) if reference.key is None or "" in stored else reference.key
        if key not in stored:
            raise spec_error(f"{reference.file} has no float array {key!r}; {suggestion(key, stored)}", "key")
        if (path, key) not in self._used:
            try:
                self._used[path, key] = numbers(stored[key])
            except Invalid as error:
                raise spec_error(
                    f"{reference.file}: {key}{arrays.index_text(error.location)}: {error}"
                ) from None
        return self._used[path, key]

    def _stored(self, path: Path, written: str) -> dict[str, Array]:
        if path not in self._files:
            read = _READERS.get(Path(written).suffix.lower())
            if read is None:
                raise spec_error(f"parameters can be read from {', '.join(_READERS)} files only", "file")
            if not os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises on a name that is too long.
                raise spec_error(f"there is no file {written} in the spec's folder", "file")
            try:
                self._files[path] = read(path, lambda headers: self._admit(headers, written))
            except FileError as error:
                raise spec_error(str(error), "file") from None
        return self._files[path]

    def _admit(self, headers: arrays.Headers, subject: str) -> None:
        self._values_read += sum(header.size for header in headers.values())
        limits.PARAMETERS.check(self._values_read, subject)

    def warn_of_unused(self) -> None:
        for path, stored in self._files.items():
            unused = [
                key for key, a in stored.items() if a.dtype.kind == "f" and (path, key) not in self._used
            ]
            if unused:
                listed = ", ".join(unused[:8]) + (f" and {len(unused) - 8} more" if unused[8:] else "")
                warnings.warn(f"{path.name}: no layer uses {listed}", NnspecWarning, stacklevel=2)


def read_weight_files(spec: ModelSpec, folder: Path) -> dict[str, Array]:
    """The array of each parameter that is given as a file, by the parameter's name."""
    files, problems = WeightFiles(folder), Problems()
    found = {}
    for index, (layer, name) in enumerate(zip(spec.layers, layer_names(spec.layers), strict=True)):
        for field in layer.parameter_fields:
            if isinstance(reference := getattr(layer, field), FileReference):
                with problems.at("layers", index, field, layer=name):
                    found[qualified(name, field)] = files.array(reference)
    problems.raise_any()
    files.warn_of_unused()
    return found
