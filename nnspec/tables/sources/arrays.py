"""Arrays as tables: .npy in blocks, and the members of .npz."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np

from nnspec import limits
from nnspec.arrays import npy_header, read_npz, shape_text
from nnspec.errors import FileError, InputError, optional_module, quoted, suggestion
from nnspec.files import reading
from nnspec.ir.names import INPUT, TARGET
from nnspec.rows.frames import by_name
from nnspec.tables.notation import Notation, cell_text
from nnspec.tables.request import Wanted, together
from nnspec.tables.table import Cells, Line, Opened, Table, block_rows
from nnspec.typing import Array, DType, Shape
from nnspec.wording import first_few

_USUAL_NAMES = {INPUT: (INPUT, "inputs", "x"), TARGET: (TARGET, "targets", "y", "labels")}


class ArrayTable(Table):
    def __init__(
        self, name: str, shape: Shape, dtype: DType, load: Callable[[], Array], wanted: Wanted
    ) -> None:
        limits.AXES.check(len(shape) - 1, name)
        if dtype.kind not in "fiubU" or not dtype.itemsize:
            raise InputError(f"{name}: holds {quoted(str(dtype))} values; save an array of real numbers")
        if not math.prod(shape):
            raise InputError(f"{name}: holds no rows: its shape is {shape_text(shape)}")
        self.name, self._load = name, load
        self._is_one_row = is_one_row(shape, dtype.kind == "f", wanted)
        self._rows, row_shape = (1, shape) if self._is_one_row else (shape[0], shape[1:])
        self.width, self.row_shape = math.prod(row_shape), row_shape
        limits.ROW_VALUES.check(self.width, name)

    def cells(self, numbers: Sequence[int], texts: Sequence[int], notation: Notation) -> Iterator[Cells]:
        step = block_rows(self.width)
        for start in range(0, self._rows, step):
            rows = ... if self._is_one_row else slice(start, start + step)
            block = np.array(self._load()[rows], order="C").reshape(-1, self.width)
            values = block if numbers == range(self.width) else block[:, numbers]
            if block.dtype.kind == "U":
                _require_unicode(block, self.name)
                values = notation.numbers(values.ravel().tolist()).reshape(values.shape)
            kept = [list(map(str, block[:, column].tolist())) for column in texts]
            self.done = (start + len(block)) / self._rows
            yield Cells(values, kept, partial(self._line, block.copy() if values is block else block, start))

    def _line(self, block: Array, start: int, index: int) -> Line:
        return start + index + 1, list(map(cell_text, block[index].tolist()))


def is_one_row(shape: Shape, may_be_weights: bool, wanted: Wanted) -> bool:
    """Whether an array of this shape is a single row, without a row axis."""
    if shape == wanted.spelled_out:
        return True
    if wanted.is_free:
        # With as many axes as a row, it is rather one of a wrong shape than several flat ones.
        is_batch = len(shape) > len(wanted.shape or ()) or not wanted.fitted(shape)
        return len(shape) <= len(wanted.axes) or not is_batch
    if len(shape) != 1:
        return not shape or (wanted.fitted(shape) is not None and shape[0] != 1)
    if wanted.classes:
        return may_be_weights and shape[0] == wanted.size
    return wanted.size != 1 and (wanted.size is not None or wanted.role == INPUT)


def _require_unicode(values: Array, name: str) -> None:
    codes = values.astype(values.dtype.newbyteorder("=")).view(np.uint32)
    if ((codes > 0x10FFFF) | ((codes >= 0xD800) & (codes < 0xE000))).any():
        raise FileError(f"{name}: damaged: its text is not Unicode")


def npy_table(path: Path, name: str, wanted: Wanted) -> Table:
    with reading(path, ".npy"), path.open("rb") as file:
        shape, fortran_order, dtype = npy_header(file, name)
        offset = file.tell()

    def load() -> Array:
        # Mapped anew for each block, so that the pages of earlier ones leave this process's memory.
        with reading(path, ".npy"):
            return np.memmap(path, dtype, "r", offset, shape or (1,), "F" if fortran_order else "C")

    table = ArrayTable(name, shape, dtype, load, wanted)
    if (needed := math.prod(shape) * dtype.itemsize) > path.stat().st_size - offset:
        raise FileError(f"{name}: cut short: shape {shape_text(shape)} needs {needed:,} bytes")
    return table


def array_table(name: str, array: Array, wanted: Wanted) -> Table:
    return ArrayTable(name, array.shape, array.dtype, array.view, wanted)


def tensor_table(path: Path, name: str, wanted: Wanted) -> Table:
    """A TensorProto, as in the test data that comes with ONNX models."""
    onnx = optional_module("onnx", "onnx")
    limits.ONNX_BYTES.check(path.stat().st_size, name)
    with reading(path, "ONNX tensor"):
        tensor = onnx.load_tensor_from_string(path.read_bytes())
        if not tensor.data_type or tensor.data_location == tensor.EXTERNAL:
            raise ValueError("it holds no values")
        array = onnx.numpy_helper.to_array(tensor)
    return array_table(name, array, wanted)


def open_npz(path: Path, name: str, part: str, ends: Sequence[Wanted]) -> Opened:
    """The array that `part` names, each end's own, one with a usual name, or else all of numbers."""
    arrays, wanted = read_npz(path), together(ends)
    if part and part not in arrays:
        raise InputError(f"{name}: there is no array {quoted(part)}; {suggestion(part, arrays)}")
    own = [] if part else [_own_table(arrays, name, end) for end in ends]
    if any(own):
        members = (table or missing_member(name, end, arrays) for table, end in zip(own, ends, strict=True))
        return Opened.of_members([Opened([table]) for table in members])
    usual = [key for key in arrays if key.lower() in _USUAL_NAMES[wanted.role]]
    numeric = [key for key, array in arrays.items() if array.dtype.kind in "fiub" and array.size]
    if not (keys := [part] if part else usual or numeric or list(arrays)):
        raise InputError(f"{name}: holds no arrays")
    if len(ends) > 1 and len(keys) > 1:
        missing_member(name, ends[0], arrays)
    return Opened([array_table(f"{name}:{key}", arrays[key], wanted) for key in keys])


def _own_table(arrays: Mapping[str, Array], name: str, wanted: Wanted) -> Table | None:
    """From an array for each of the names of its values, or from the array of its own name."""
    if wanted.names and len(wanted.names) > 1 and arrays.keys() >= set(wanted.names):
        return array_table(name, by_name(arrays, wanted.names, wanted.role), wanted)
    key = member_key(name, wanted, arrays) if wanted.key else None
    return None if key is None else array_table(f"{name}:{key}", arrays[key], wanted)


def member_key(name: str, wanted: Wanted, keys: Collection[str]) -> str | None:
    found = [key for key in wanted.spellings if key in keys]
    if len(found) > 1:
        raise InputError(
            f"{name}: both {found[0]!r} and {found[1]!r} would be the {wanted.title}; remove one"
        )
    return found[0] if found else None


def missing_member(name: str, wanted: Wanted, keys: Collection[str]) -> NoReturn:
    raise InputError(
        f"{name}: has no {wanted.key!r}, only {first_few([quoted(key) for key in keys], 8)}; "
        f"add it, or give it on its own: --{wanted.role} {wanted.key}=..."
    )
