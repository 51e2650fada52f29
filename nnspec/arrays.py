"""Array files: .npy, .npz and .safetensors, checked before anything is allocated and never unpickled."""

import io
import json
import math
import zipfile
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from nnspec import limits
from nnspec.errors import FileError, optional_module
from nnspec.files import reading, unpacking
from nnspec.typing import Array, DType

_LONGEST_HEADER = 1 << 16
_PIECE = 1 << 20
_SAFETENSORS_FLOATS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"}


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Headers = Mapping[str, Header]


def npy_header(file: IO[bytes], subject: object) -> Header:
    """Read an array's header, and leave `file` at the first value."""
    magic = file.read(npy.MAGIC_LEN)
    if magic[:-2] != npy.MAGIC_PREFIX:
        raise FileError(f"{subject}: not a .npy array; write it with numpy.save")
    length = file.read(2 if magic[-2] == 1 else 4)
    header = _parse_header(length, file.read(min(int.from_bytes(length, "little"), _LONGEST_HEADER)))
    if header.dtype.hasobject:
        raise FileError(f"{subject}: holds pickled Python objects, which could run code; save plain numbers")
    if any(length < 0 for length in header.shape):
        raise FileError(f"{subject}: damaged: its shape is {header.shape}")
    return header


@lru_cache  # Parsing is slow, and the arrays of a deep network share a few headers.
def _parse_header(length: bytes, text: bytes) -> Header:
    read = npy.read_array_header_1_0 if len(length) == 2 else npy.read_array_header_2_0
    return Header(*read(io.BytesIO(length + text)))


def _read_array(file: IO[bytes], stored_bytes: int, subject: object) -> Array:
    header = npy_header(file, subject)
    needed = header.size * header.dtype.itemsize
    limits.ARRAY_BYTES.check(needed, subject)
    if needed > stored_bytes - file.tell():
        raise FileError(f"{subject}: cut short: shape {header.shape} needs {needed:,} bytes")
    return _read_values(file, header)


def _read_values(file: IO[bytes], header: Header) -> Array:
    array = np.ndarray(header.shape, header.dtype, order="F" if header.fortran_order else "C")
    needed = array.nbytes
    memory = array.ravel("K").view(np.uint8).data if needed else memoryview(b"")
    for start in range(0, needed, _PIECE):  # In one piece, zipfile would hold a second copy.
        memory[start : start + _PIECE] = file.read(min(_PIECE, needed - start))
    return frozen(array)


def read_npy(path: Path, admit: Callable[[Headers], None] = lambda headers: None) -> Array:
    with unpacking(path, ".npy", limits.ARRAY_BYTES) as plain, plain.open("rb") as file:
        admit({"": npy_header(file, path)})
        file.seek(0)
        return _read_array(file, plain.stat().st_size, path)


def read_npz(path: Path, admit: Callable[[Headers], None] = lambda headers: None) -> dict[str, Array]:
    """Every array of the file. `admit` sees all the shapes and dtypes first, and may refuse them."""
    headers, arrays = {}, {}
    with unpacking(path, ".npz", limits.ARRAY_BYTES) as plain, zipfile.ZipFile(plain) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if len(members) < len(archive.infolist()):
            raise FileError(f"{path}: holds two arrays with the same name")
        limits.ARRAY_BYTES.check(sum(member.file_size for member in members.values()), path)
        for name, member in members.items():
            with archive.open(member) as file:
                headers[name] = npy_header(file, f"{path}: {name}")
        admit(headers)
        for name, member in members.items():
            with archive.open(member) as file:
                arrays[name] = _read_array(file, member.file_size, f"{path}: {name}")
    return arrays


def write_npz(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """Write what `np.load` opens, with bytes that depend on nothing but the names and the values."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            plain = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
            member = zipfile.ZipInfo(f"{name}.npy")
            member.create_system, member.external_attr = 3, 0o644 << 16
            member.file_size = plain.nbytes  # Lets zipfile see in advance whether it needs 64-bit sizes.
            with archive.open(member, "w") as stream:
                stream.write(_header_bytes(plain))
                stream.write(plain.reshape(-1).view(np.uint8).data)


def _header_bytes(array: Array) -> bytes:
    # NumPy's own writer has changed its padding between releases.
    text = f"{{'descr': '{array.dtype.str}', 'fortran_order': False, 'shape': {array.shape}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return npy.MAGIC_PREFIX + b"\x01\x00" + len(text).to_bytes(2, "little") + text.encode()


def read_safetensors(path: Path, admit: Callable[[Headers], None]) -> dict[str, Array]:
    """The file's float arrays, of 32 bits or more. Counters such as `num_batches_tracked` are left out."""
    safetensors = optional_module("safetensors", "safetensors")
    arrays = {}
    with reading(path, ".safetensors"), path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        _check_safetensors_size(path, length)
        # The library checks the header. Its readers have no bfloat16, or else hold the whole file twice.
        with safetensors.safe_open(path, "numpy") as checked:
            shapes = {name: tuple(checked.get_slice(name).get_shape()) for name in checked.keys()}  # noqa: SIM118
        admit({name: Header(shape, False, np.dtype(np.float32)) for name, shape in shapes.items()})
        entries = json.loads(file.read(length))
        for name in sorted(shapes):
            if (kind := entries[name]["dtype"]) in _SAFETENSORS_FLOATS:
                file.seek(8 + length + entries[name]["data_offsets"][0])
                array = _read_values(file, Header(shapes[name], False, np.dtype(_SAFETENSORS_FLOATS[kind])))
                if kind == "BF16":  # The upper half of a float32.
                    array = np.asarray(array.astype(np.uint32) << 16).view(np.float32)
                arrays[name] = frozen(array.astype(np.promote_types(array.dtype, np.float32), copy=False))
    return arrays


def _check_safetensors_size(path: Path, header: int) -> None:
    """The library maps the whole file and parses the whole header before it tells any shape."""
    size = path.stat().st_size
    limits.ARRAY_BYTES.check(size, path)
    if header < size:  # Otherwise it is damaged, as the library will say.
        limits.HEADER_BYTES.check(header, path)
        limits.PARAMETERS.check((size - header) // 8 - 1, f"{path}, even at 8 bytes a value")


def rounded(values: Array, dtype: DType) -> Array:
    """`values` in `dtype` and in row-major order, by way of float64 as text would go."""
    if values.dtype == dtype:
        return np.asarray(values, order="C")
    with np.errstate(all="ignore"):
        return np.asarray(values, np.float64).astype(dtype, order="C", copy=False)


def frozen(array: Array) -> Array:
    array.setflags(write=False)
    return array


def first_index(mask: Array) -> tuple[int, ...]:
    """Where `mask` is first true, in row-major order."""
    return tuple(int(index) for index in np.unravel_index(np.argmax(mask), mask.shape))


def shape_text(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape)) or "one number"


def shapes_text(shapes: Iterable[tuple[int, ...]]) -> str:
    """Each that differs, as a spec writes it."""
    return " and ".join(dict.fromkeys(str(list(shape)) for shape in shapes))


def index_text(index: tuple[int | str, ...]) -> str:
    return "".join(f"[{position}]" for position in index)


def in_one_array(arrays: Mapping[str, Array], dtype: DType) -> tuple[Array, dict[str, Array]]:
    """A flat copy of all the arrays, and each one's part of it."""
    whole = np.concatenate([np.empty(0, dtype), *arrays.values()], axis=None, dtype=dtype)
    parts = np.split(whole, np.cumsum([array.size for array in arrays.values()]))
    return whole, {
        name: part.reshape(array.shape) for (name, array), part in zip(arrays.items(), parts, strict=False)
    }


def whole(values: Array, dtype: DType) -> Array:
    """`values` in an integer dtype. A `ValueError` names the first that it cannot hold."""
    if values.dtype != dtype:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        wide = values.astype(np.float64, copy=False)
        if not (fits := (wide >= low) & (wide <= high) & (wide == np.floor(wide))).all():
            raise ValueError(f"{wide[first_index(~fits)]:.10g} is not a whole number from {low} to {high}")
    return np.asarray(values, dtype, order="C")


def in_dtype(values: Array, dtype: DType) -> Array:
    return rounded(values, dtype) if dtype.kind == "f" else whole(values, dtype)
