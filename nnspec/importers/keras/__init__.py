"""Models saved by Keras 1, 2 and 3, read with h5py. Keras is not imported, and nothing in a file is run."""

import re
import shutil
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from nnspec import limits
from nnspec.errors import spec_error
from nnspec.files import check_packing, format_suffix, read_text, unpacking
from nnspec.formats.stored import Selection, Stored
from nnspec.importers.draft import blaming
from nnspec.importers.keras import config, hdf5, roles, weights
from nnspec.importers.keras.network import Network

_MEMBERS = ("metadata.json", "config.json", "model.weights.h5")
_MOST_IN_MEMORY = 64 << 20
_ARCHITECTURE_ENDING = re.compile(r"([._-]?(architecture|config))?\.json(\.gz)?$", re.IGNORECASE)


def read_selected(path: Path, wanted: Selection) -> Stored:
    with np.errstate(all="ignore"):
        if format_suffix(path) == ".json":
            return _read_architecture(path, wanted)
        with unpacking(path, "Keras", limits.ARRAY_BYTES) as plain, blaming(path), plain.open("rb") as source:
            # The suffix does not tell: until 2.13, Keras wrote HDF5 under the name .keras too.
            read = _read_archive if source.read(2) == b"PK" else _read_hdf5
            return read(source, wanted, path.stat().st_size)


def weights_names(architecture: str) -> list[list[str]]:
    """What the weights beside a description of this name may be called: the sure names, and then the others."""
    stem = _ARCHITECTURE_ENDING.sub("", architecture) or "model"
    plain = ["weights"] if stem == "model" else []
    ranks = [f"{stem}.weights", f"{stem}_weights", f"{stem}-weights", *plain], [stem]
    return [[name + suffix for name in stems for suffix in (".h5", ".hdf5")] for stems in ranks]


def _weights_file(architecture: Path) -> Path:
    ranks = weights_names(architecture.name)
    for names in ranks:
        match [path for path in map(architecture.with_name, names) if path.exists()]:
            case [only]:
                return only
            case [first, second, *_]:
                raise spec_error(f"its weights could be {first.name} or {second.name}; move one away")
    raise spec_error(f"it describes a Keras model, but has no weights; put them beside it as {ranks[0][0]}")


def _read_architecture(path: Path, wanted: Selection) -> Stored:
    text = read_text(path)
    with blaming(path):
        try:
            described = config.decoded(text)
        except (ValueError, RecursionError) as error:
            raise spec_error(f"it begins like a Keras model, but is damaged: {error}") from None
        beside = _weights_file(path)
    with (
        unpacking(beside, "Keras", limits.ARRAY_BYTES) as plain,
        blaming(f"{path} with {beside.name}"),
        plain.open("rb") as source,
        hdf5.opened(source) as file,
    ):
        hdf5.check_heaps(source)
        layers = hdf5.member(file, "model_weights") if file.id.links.exists(b"model_weights") else file
        by_name = "layer_names" in layers.attrs or "layer_names0" in layers.attrs
        # Keras 3 states no version here, and nor did the first releases of Keras 1.
        version = str(described.get("keras_version") or ("3.0" if "module" in described else "1.0"))
        backend = weights.backend(file, layers, version) if by_name else "tensorflow"
        writer = replace(
            config.Writer.of(version, backend),
            names_release="module" not in described or "keras_version" in described,
        )
        model = config.parse(text, writer, path.stat().st_size)
        network = Network(model, wanted)
        if by_name:
            weights.assign_by_name(model, layers)
        else:
            weights.assign_by_class(model, file)
        return network.stored(beside.stat().st_size)


def _read_hdf5(source: IO[bytes], wanted: Selection, file_bytes: int) -> Stored:
    with hdf5.opened(source) as file:
        if "model_config" not in file.attrs:
            raise spec_error(
                "it holds no layers, at most weights; open the model's .json file, or save the whole model "
                "with model.save"
            )
        hdf5.check_heaps(source)
        layers = hdf5.member(file, "model_weights")
        version = hdf5.text(file, "keras_version")
        writer = config.Writer.of(version, weights.backend(file, layers, version))
        model = config.parse(hdf5.text(file, "model_config"), writer, file_bytes)
        network = Network(model, wanted)
        weights.assign_by_name(model, layers)
        return network.stored(file_bytes)


def _read_archive(source: IO[bytes], wanted: Selection, file_bytes: int) -> Stored:
    with zipfile.ZipFile(source) as archive, tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY) as unpacked:
        if missing := [name for name in _MEMBERS if name not in archive.namelist()]:
            raise spec_error(f"the archive has no {missing[0]}; save the model with model.save")
        metadata, layers, arrays = members = [archive.getinfo(name) for name in _MEMBERS]
        # Other methods unpack a whole block at once, whatever size the archive states.
        if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise spec_error("it is compressed by a method other than deflate; pack it as a plain zip file")
        limits.CONFIG_BYTES.check(metadata.file_size + layers.file_size, "its description")
        limits.ARRAY_BYTES.check(arrays.file_size, arrays.filename)
        # The shapes lie inside, and show only once all is unpacked.
        check_packing(arrays.file_size, min(arrays.compress_size, file_bytes), arrays.filename)
        version = config.decoded(_text(archive, metadata)).get("keras_version", "")
        model = config.parse(_text(archive, layers), config.Writer.of(version, "tensorflow"), file_bytes)
        network = Network(model, wanted)
        limits.PARAMETERS.check(roles.declared(model), "the model")
        with archive.open(arrays) as packed:
            shutil.copyfileobj(packed, unpacked)  # HDF5 jumps about, which a zip member does slowly.
        with hdf5.opened(unpacked) as file:
            weights.assign_by_class(model, file)
            return network.stored(file_bytes)


def _text(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> str:
    with archive.open(member) as file:
        return file.read(member.file_size).decode("utf-8-sig")  # Without a size, a false one would not hold.
