"""A suffix names the format: a module with `read(path) -> Stored` or `write(contents, path)`.

A reader that can leave out what is not wanted has `read_selected(path, selection)` instead.
"""

import importlib
import re
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from nnspec import signatures
from nnspec.errors import FileError, FreeShapes
from nnspec.files import format_suffix, read_text
from nnspec.formats.stored import Selection, Stored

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
    ".tflite": "importers.tflite",
}
WRITERS = {
    ".yaml": "formats.yaml.writer",
    ".yml": "formats.yaml.writer",
    ".json": "formats.json",
    ".npz": "formats.npz",
    ".onnx": "exporters.onnx.writer",
    ".c": "exporters.c",
    ".h": "exporters.c",
    ".mjs": "exporters.js",
}

_KERAS_START = re.compile(r'\s*\{\s*"(class_name|module|config|backend|keras_version|build_config)"\s*:')
_WEIGHTS_ONLY = "it holds weights but no layers; write a spec that names it in `{file: ..., key: ...}`"
_ADVICE = {
    **dict.fromkeys((".safetensors", ".npy"), _WEIGHTS_ONLY),
    **dict.fromkeys((".pt", ".pth", ".pkl", ".pickle", ".joblib"), f"it is {signatures.PICKLE}"),
    ".mat": f"it is {signatures.MATLAB}",
    ".pb": "it is a TensorFlow graph or an ONNX tensor; convert a graph to ONNX, as tf2onnx does",
    **dict.fromkeys((".crdownload", ".part"), "it is an unfinished download; fetch it again"),
}


def read(path: Path, wanted: Selection) -> Stored:
    module = reader(path)
    try:
        stored: Stored = (
            module.read_selected(path, wanted) if hasattr(module, "read_selected") else module.read(path)
        )
    except FreeShapes as error:
        raise FreeShapes(error.inputs, path) from None
    return stored


def reader(path: Path) -> ModuleType:
    suffix = format_suffix(path)
    if suffix == ".json" and describes_keras_model(path):
        suffix = ".keras"
    if suffix in READERS:
        return importlib.import_module(f"nnspec.{READERS[suffix]}")
    if suffix in _ADVICE:
        raise FileError(f"{path}: {_ADVICE[suffix]}")
    cause = f"the suffix gives the format, and a network can be read from {', '.join(READERS)}"
    with suppress(OSError, ValueError):
        if path.is_file() and (found := signatures.diagnosis(path, "text")):
            cause = f"{found}; {cause}"
    raise FileError(f"{path}: {cause}")


def describes_keras_model(path: Path) -> bool:
    """Its first key tells: a spec has none of Keras's."""
    return path.is_file() and _KERAS_START.match(read_text(path)) is not None


def writer(path: Path) -> ModuleType:
    if path.suffix.lower() not in WRITERS:
        raise FileError(
            f"{path}: the suffix gives the format, and a network can be saved as {', '.join(WRITERS)}"
        )
    return importlib.import_module(f"nnspec.{WRITERS[path.suffix.lower()]}")
