"""HDF5 files from strangers: nothing outside the file is followed, and sizes are known before reading."""

import math
import zlib
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from nnspec import limits
from nnspec.errors import mistake, optional_module, quoted
from nnspec.numerics.formula import Array

h5py = optional_module("h5py", "keras")

Group: TypeAlias = Any
Dataset: TypeAlias = Any

_DEFLATE, _SHUFFLE, _CHECKSUM = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32


def opened(source: Path | IO[bytes]) -> Any:
    return h5py.File(source, "r", locking=False)


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def names(group: Group, attribute: str) -> list[str]:
    """A list of names. Keras splits a long one into `NAME0`, `NAME1` and so on."""
    attributes = group.attrs
    if attribute in attributes:
        return [text(name) for name in attributes[attribute]]
    found, part = [], 0
    while f"{attribute}{part}" in attributes:
        found += [text(name) for name in attributes[f"{attribute}{part}"]]
        part += 1
    return found


def member(group: Group, path: str) -> Any:
    """The group or dataset at `path`, reached through no link that could lead to another file."""
    for part in filter(None, path.split("/")):
        if not isinstance(group, h5py.Group) or not group.id.links.exists(part.encode()):
            raise mistake(f"incomplete: {quoted(path)} is missing")
        if group.id.links.get_info(part.encode()).type != h5py.h5l.TYPE_HARD:
            raise mistake(f"{quoted(path)} is a link, and links are not followed; save the model again")
        group = group[part]
    return group


def dataset(group: Group, path: str) -> Dataset:
    found = member(group, path)
    if not isinstance(found, h5py.Dataset) or found.shape is None:
        raise mistake(f"{quoted(path)} is not an array")
    if found.is_virtual or found.external:
        raise mistake(f"{quoted(path)} keeps its values in other files, which are not followed")
    if found.dtype.kind not in "fiu" or found.dtype.itemsize > 8:
        raise mistake(f"{quoted(path)} holds {found.dtype.name}, not plain numbers")
    return found


def values(source: Dataset) -> Array:
    if source.chunks:
        _check_chunks(source)
    elif source.id.get_storage_size() != source.nbytes or not source.size:
        raise mistake(f"incomplete: {quoted(source.name)} has no values")
    return np.asarray(source[()])


def _check_chunks(source: Dataset) -> None:
    """HDF5 would fill in missing chunks, load a plugin for a filter, and inflate a chunk to any size."""
    name, settings, cells = quoted(source.name), source.id.get_create_plist(), math.prod(source.chunks)
    limits.PARAMETERS.check(cells, f"a chunk of {name}")
    count = math.prod(-(-n // step) for n, step in zip(source.shape, source.chunks, strict=True))
    limits.ARRAY_BYTES.check(count * cells * source.dtype.itemsize, name)
    if not count or source.id.get_num_chunks() != count:
        raise mistake(f"incomplete: {name} lacks some of its values")
    filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
    if filters != [known for known in (_SHUFFLE, _DEFLATE, _CHECKSUM) if known in filters]:
        raise mistake(f"{name} is compressed by a method other than gzip; save the model again")
    size = cells * source.dtype.itemsize
    for chunk in source.iter_chunks() if _DEFLATE in filters else ():
        skipped, packed = source.id.read_direct_chunk(tuple(part.start for part in chunk))
        if not skipped >> filters.index(_DEFLATE) & 1 and _inflated_size(packed, size) != size:
            raise mistake(f"damaged: a chunk of {name} does not unpack to its stated size")


def _inflated_size(packed: bytes, most: int) -> int:
    return len(zlib.decompressobj().decompress(packed, most + 1))
