"""A suffix names the format: a module with `read(path) -> Stored` or `write(contents, path)`."""

import importlib
from pathlib import Path
from types import ModuleType

from nnspec.errors import FileError

READERS = {
    ".yaml": "formats.yaml",
    ".yml": "formats.yaml",
    ".json": "formats.json",
    ".npz": "formats.npz",
    ".onnx": "importers.onnx.reader",
    ".keras": "importers.keras",
    ".h5": "importers.keras",
    ".hdf5": "importers.keras",
    ".nnet": "importers.nnet",
}
WRITERS = {
    ".yaml": "formats.yaml.writer",
    ".yml": "formats.yaml.writer",
    ".json": "formats.json",
    ".npz": "formats.npz",
    ".onnx": "exporters.onnx.writer",
    ".c": "exporters.c",
}

_WEIGHTS_ONLY = "it holds weights but no layers; write a spec that names it in `{file: ..., key: ...}`"
_PICKLED = "it is a pickle, which could run code; load it yourself and use nnspec.from_torch or from_sklearn"
_ADVICE = dict.fromkeys((".safetensors", ".npy"), _WEIGHTS_ONLY) | dict.fromkeys(
    (".pt", ".pth", ".pkl", ".pickle", ".joblib"), _PICKLED
)


def reader(path: Path) -> ModuleType:
    if advice := _ADVICE.get(path.suffix.lower()):
        raise FileError(f"{path}: {advice}")
    return _module(path, READERS, "read from")


def writer(path: Path) -> ModuleType:
    return _module(path, WRITERS, "saved as")


def _module(path: Path, formats: dict[str, str], verb: str) -> ModuleType:
    if path.suffix.lower() not in formats:
        raise FileError(
            f"{path}: the suffix gives the format, and a network can be {verb} {', '.join(formats)}"
        )
    return importlib.import_module(f"nnspec.{formats[path.suffix.lower()]}")
