"""Models saved by Keras 1, 2 and 3, read with h5py. Keras is not imported, and nothing in a file is run."""

import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from nnspec import limits
from nnspec.errors import spec_error
from nnspec.files import check_packing, unpacking
from nnspec.formats.stored import Stored
from nnspec.importers.draft import blaming
from nnspec.importers.keras import config, graph, hdf5, weights

_MEMBERS = ("metadata.json", "config.json", "model.weights.h5")
_MOST_IN_MEMORY = 64 << 20


def read(path: Path) -> Stored:
    with unpacking(path, "Keras", limits.ARRAY_BYTES) as plain, blaming(path), np.errstate(all="ignore"):
        with plain.open("rb") as file:
            # The suffix does not tell: until 2.13, Keras wrote HDF5 under the name .keras too.
            zipped = file.read(2) == b"PK"
        return _read_archive(plain) if zipped else _read_hdf5(plain)


def _read_hdf5(path: Path) -> Stored:
    with hdf5.opened(path) as file:
        if "model_config" not in file.attrs:
            raise spec_error("it holds no layers, at most weights; save the whole model with model.save")
        hdf5.check_heaps(path)
        layers = hdf5.member(file, "model_weights")
        version = hdf5.text(file, "keras_version")
        writer = config.Writer.of(version, weights.backend(file, layers, version))
        model = config.parse(hdf5.text(file, "model_config"), writer)
        graph.check_supported(model)
        weights.assign_by_name(model, layers)
        return Stored(graph.convert(model))


def _read_archive(path: Path) -> Stored:
    with zipfile.ZipFile(path) as archive, tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY) as unpacked:
        if missing := [name for name in _MEMBERS if name not in archive.namelist()]:
            raise spec_error(f"the archive has no {missing[0]}; save the model with model.save")
        metadata, layers, arrays = members = [archive.getinfo(name) for name in _MEMBERS]
        # Other methods unpack a whole block at once, whatever size the archive states.
        if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise spec_error("it is compressed by a method other than deflate; pack it as a plain zip file")
        limits.CONFIG_BYTES.check(metadata.file_size + layers.file_size, "its description")
        limits.ARRAY_BYTES.check(arrays.file_size, arrays.filename)
        # The shapes lie inside, and show only once all is unpacked.
        check_packing(arrays.file_size, min(arrays.compress_size, path.stat().st_size), arrays.filename)
        version = config.decoded(_text(archive, metadata)).get("keras_version", "")
        model = config.parse(_text(archive, layers), config.Writer.of(version, "tensorflow"))
        graph.check_supported(model)
        limits.PARAMETERS.check(weights.declared(model), "the model")
        with archive.open(arrays) as packed:
            shutil.copyfileobj(packed, unpacked)  # HDF5 jumps about, which a zip member does slowly.
        with hdf5.opened(unpacked) as file:
            weights.assign_by_class(model, file)
            return Stored(graph.convert(model))


def _text(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> str:
    with archive.open(member) as file:
        return file.read(member.file_size).decode("utf-8-sig")  # Without a size, a false one would not hold.
