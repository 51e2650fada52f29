"""The arrays that a model stores, in itself or in files beside it."""

import math
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from nnspec import limits
from nnspec.errors import FileError, quoted, spec_error
from nnspec.files import inside, reading
from nnspec.importers.onnx.values import Constant
from nnspec.typing import DType

_NUMERIC = ("FLOAT", "DOUBLE", "FLOAT16", "BOOL", *(f"{u}INT{n}" for u in ("", "U") for n in (8, 16, 32, 64)))
_DTYPES = {code: helper.tensor_dtype_to_np_dtype(code) for code in map(TensorProto.DataType.Value, _NUMERIC)}


def element_type(code: int) -> DType:
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise spec_error(f"the element type {name} is not supported")
    return np.dtype(_DTYPES[code])


def cells(tensors: Iterable[TensorProto]) -> int:
    return sum(abs(math.prod(tensor.dims[: limits.NESTING.most])) for tensor in tensors)


class Store:
    """The tensors of the model in `file`. Each is decoded once, however often the graph is walked."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._decoded: dict[int, tuple[TensorProto, Constant]] = {}

    def array(self, tensor: TensorProto) -> Constant:
        """Its size must have been counted."""
        if id(tensor) not in self._decoded:  # Holding the tensor keeps its id its own.
            self._decoded[id(tensor)] = tensor, _array(tensor, self._file)
        return self._decoded[id(tensor)][1]


def _array(tensor: TensorProto, file: Path) -> Constant:
    if len(tensor.dims) > limits.NESTING.most or min(tensor.dims, default=0) < 0:
        raise spec_error(f"damaged: its shape is {quoted(list(tensor.dims))}")
    if tensor.data_location == TensorProto.EXTERNAL:
        return _external(tensor, file)
    if tensor.data_type != TensorProto.STRING:
        element_type(tensor.data_type)
    try:
        values = numpy_helper.to_array(tensor)
    except (ValueError, TypeError):
        raise spec_error(f"damaged: its values do not fill its shape {list(tensor.dims)}") from None
    return values.astype(np.str_) if values.dtype == object else values


def _external(tensor: TensorProto, file: Path) -> Constant:
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location, offset = entries.get("location", ""), entries.get("offset", "0")
    dtype, count = element_type(tensor.data_type).newbyteorder("<"), math.prod(tensor.dims)
    length = str(count * dtype.itemsize)
    if not offset.isdecimal() or len(offset) > 18 or entries.get("length", length) != length:
        raise spec_error("damaged: the offset or length of its external data does not fit its shape")
    path = _data_file(file, location)
    try:
        with reading(path, "data"):
            if path.stat().st_size < int(offset) + int(length):
                raise spec_error(f"its data file {quoted(location)} is cut short")
            return np.fromfile(path, dtype, count, offset=int(offset)).reshape(tuple(tensor.dims))
    except FileError as error:
        raise spec_error(str(error)) from None


def _data_file(model: Path, location: str) -> Path:
    """A model that is a link has two folders, its own and its target's, and its data may lie in either.

    In a download cache, both the model and its data are links into one folder of files named by their hashes.
    """
    real, named = Path(os.path.realpath(model)).parent, Path(os.path.realpath(model.parent))
    places = [inside(real, location), inside(named, location) or inside(real, location, start=named)]
    for path in places:
        if path and os.path.isfile(path):  # noqa: PTH113  `Path.is_file` raises on a name that is too long.
            return path
    if None in places:
        raise spec_error(f"its data file {quoted(location)} lies outside the model's folder")
    raise spec_error(f"its data file {quoted(location)} is missing; put it beside the model")
