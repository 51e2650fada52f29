"""HDF5 files from strangers: nothing outside the file is followed, and sizes are known before reading."""

import math
import mmap
import os
import struct
import zlib
from itertools import count, takewhile
from typing import IO, Any, TypeAlias

import numpy as np

from nnspec import limits
from nnspec.errors import optional_module, quoted, spec_error
from nnspec.signatures import CUT_SHORT
from nnspec.typing import Array

h5py = optional_module("h5py", "keras")

Group: TypeAlias = Any
Dataset: TypeAlias = Any

_DEFLATE, _SHUFFLE, _CHECKSUM = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32
_HEAP = b"GCOL\x01\0\0\0"
_HEAP_HEADER = struct.Struct("<H6xQ")
"""A heap and each of its items start with 16 bytes, which end in a size. An item's start with its number."""


def opened(source: IO[bytes]) -> Any:
    """Given a path, HDF5 would mind locks, and how the caller's own program has the file open."""
    try:
        return h5py.File(source, "r")
    except OSError as error:
        if "truncated file" in str(error):
            raise spec_error(CUT_SHORT) from error
        raise


def check_heaps(file: IO[bytes]) -> None:
    """Attributes keep their text in heaps, and HDF5 loops for ever on one that has a stretch of zeros."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        file.seek(0, os.SEEK_END)  # On Windows, mapping rewinds the file without telling its buffer.
        start = data.find(_HEAP)
        while start >= 0:
            end = min(start + _HEAP_HEADER.unpack_from(data, start)[1], len(data))
            place = start + _HEAP_HEADER.size
            while place + _HEAP_HEADER.size <= end:
                number, size = _HEAP_HEADER.unpack_from(data, place)
                # Item 0 is the free space, whose size counts its header. Others are padded to 8 bytes.
                place += _HEAP_HEADER.size + size + -size % 8 if number else size
                if not (number or size) or place > end:
                    raise spec_error("damaged: the text of its attributes is garbled; copy or save it again")
            start = data.find(_HEAP, place)


def text(group: Group, attribute: str, default: str = "") -> str:
    return "".join(_texts(group, attribute)) if attribute in group.attrs else default


def names(group: Group, attribute: str) -> list[str]:
    """A list of names. Keras splits a long one into `NAME0`, `NAME1` and so on."""
    if attribute in group.attrs:
        return _texts(group, attribute)
    parts = takewhile(group.attrs.__contains__, (f"{attribute}{number}" for number in count()))
    return [name for part in parts for name in _texts(group, part)]


def _texts(group: Group, attribute: str) -> list[str]:
    stored = group.attrs.get_id(attribute)
    if stored.shape == (0,):  # An empty list is stored as floats.
        return []
    # HDF5 crashes on reading a value whose type is damaged.
    if stored.get_type().get_class() != h5py.h5t.STRING:
        raise spec_error(f"damaged: the attribute {attribute} is not text")
    items = np.asarray(group.attrs[attribute], object).flat
    return [item.decode() if isinstance(item, bytes) else str(item) for item in items]


def member(group: Group, path: str) -> Any:
    """The group or dataset at `path`, reached through no link that could lead to another file."""
    for part in filter(None, path.split("/")):
        if not isinstance(group, h5py.Group) or not group.id.links.exists(part.encode()):
            raise spec_error(f"incomplete: {quoted(path)} is missing")
        if group.id.links.get_info(part.encode()).type != h5py.h5l.TYPE_HARD:
            raise spec_error(f"{quoted(path)} is a link, and links are not followed; save the model again")
        group = group[part]
    return group


def dataset(group: Group, path: str) -> Dataset:
    found = member(group, path)
    if not isinstance(found, h5py.Dataset) or found.shape is None:
        raise spec_error(f"{quoted(path)} is not an array")
    if found.is_virtual or found.external:
        raise spec_error(f"{quoted(path)} keeps its values in other files, which are not followed")
    if found.dtype.kind not in "fiu" or found.dtype.itemsize > 8:
        raise spec_error(f"{quoted(path)} holds {found.dtype.name}, not plain numbers")
    return found


def unpacked_bytes(source: Dataset) -> int:
    """A chunk is unpacked whole, even where it reaches past the array's end."""
    steps = source.chunks or (1,) * len(source.shape)
    return math.prod(n + -n % step for n, step in zip(source.shape, steps, strict=True)) * int(
        source.dtype.itemsize
    )


def values(source: Dataset) -> Array:
    if source.chunks:
        _check_chunks(source)
    elif source.id.get_storage_size() != source.nbytes or not source.size:
        raise spec_error(f"incomplete: {quoted(source.name)} has no values")
    return np.asarray(source[()])


def _check_chunks(source: Dataset) -> None:
    """HDF5 would fill in missing chunks, load a plugin for a filter, and inflate a chunk to any size."""
    name, settings, cells = quoted(source.name), source.id.get_create_plist(), math.prod(source.chunks)
    chunks = math.prod(-(-n // step) for n, step in zip(source.shape, source.chunks, strict=True))
    limits.ARRAY_BYTES.check(unpacked_bytes(source), name)
    if not chunks or source.id.get_num_chunks() != chunks:
        raise spec_error(f"incomplete: {name} lacks some of its values")
    filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
    if filters != [known for known in (_SHUFFLE, _DEFLATE, _CHECKSUM) if known in filters]:
        raise spec_error(f"{name} is compressed by a method other than gzip; save the model again")
    size = cells * source.dtype.itemsize
    for chunk in source.iter_chunks() if _DEFLATE in filters else ():
        skipped, packed = source.id.read_direct_chunk(tuple(part.start for part in chunk))
        if not skipped >> filters.index(_DEFLATE) & 1 and _inflated_size(packed, size) != size:
            raise spec_error(f"damaged: a chunk of {name} does not unpack to its stated size")


def _inflated_size(packed: bytes, most: int) -> int:
    return len(zlib.decompressobj().decompress(packed, most + 1))
