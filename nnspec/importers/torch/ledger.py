"""What each cell of each tensor is: a constant, or a cell of some layer's output for some row of the batch.

Beside a tensor's memory lies a shadow of it, which holds `cell * rows + row`, or −1 for a constant. Views share
their shadow as they share their memory, and an operator that only moves values is simply run on shadows too. So
neither needs a rule, writes in place reach every alias, and no row can stray into another unseen.
"""

import bisect
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import torch
from torch import Tensor

from nnspec.errors import NnspecError, Problem, SpecError, spec_error
from nnspec.importers.arranging import arranged
from nnspec.importers.draft import Draft
from nnspec.importers.origins import Index
from nnspec.importers.value import Value, inverse
from nnspec.typing import Array, Shape

CONSTANT = -1


class MixesRows(SpecError):
    def __init__(self, *problems: Problem) -> None:
        cause = "it works across the batch's axis, so a row's values would depend on the rest of its batch"
        super().__init__(*problems or [Problem(cause)])


class Batch(NamedTuple):
    """Where the rows lie in a tensor."""

    axis: int
    """Counted from the end, so that broadcasting leaves it alone."""
    rows: Shape
    """The row of each position on that axis. There are several for each where it is merged with another."""

    @property
    def share(self) -> int:
        return self.rows.count(0)

    @property
    def is_in_order(self) -> bool:
        """Whether the rows follow each other as they do in the input, perhaps several times over."""
        run, count = self.rows.index(1), len(self.rows) // self.share
        return all(row == place // run % count for place, row in enumerate(self.rows)) if run else False

    def row_shape(self, shape: Shape) -> Shape:
        before, after = shape[: self.axis], shape[len(shape) + self.axis + 1 :]
        return (*before, *[self.share] * (self.share > 1), *after)

    def apart(self, array: Any) -> Any:
        """An array of the tensor's shape, with the rows first."""
        order = np.argsort(self.rows, kind="stable").reshape(-1, self.share)
        rows = np.moveaxis(array.take(order, self.axis), self.axis - 1, 0)
        return rows.reshape(len(order), *self.row_shape(array.shape))

    def one_row(self, array: Any) -> Any:
        """What all rows have alike."""
        rows = self.apart(array)
        if not np.array_equal(rows[1:], rows[:-1], equal_nan=True):
            raise MixesRows
        return rows[0, ...]


class Flow(NamedTuple):
    """A tensor that depends on the input. Its value lacks the batch's axis, unless a row has a share of that."""

    value: Value
    batch: Batch

    def axis(self, dim: int) -> int:
        """The value's axis for an operator that works along the tensor's `dim`."""
        is_dropped = self.batch.share == 1
        rank = len(self.value.shape) + is_dropped
        if (dim := dim % rank - rank) == self.batch.axis:
            raise MixesRows
        return len(self.value.shape) + dim + (is_dropped and dim < self.batch.axis)

    def holding(self, value: Value) -> "Flow":
        return Flow(value, self.batch)


@dataclass
class _Shadow:
    cells: Tensor
    """In float64, which all operators take and which counts far enough."""
    dtype: torch.dtype
    flows: dict[tuple[Any, ...], Flow] = field(default_factory=dict)
    """What its views are known to be."""


class Ledger:
    def __init__(self, draft: Draft, rows: int, keeps_values: bool) -> None:
        self.draft, self.rows = draft, rows
        self.values: dict[int, Array] | None = {} if keeps_values else None
        """What PyTorch computed for the entries of the draft."""
        self.tables: WeakKeyDictionary[Any, tuple[Tensor, str | None]] = WeakKeyDictionary()
        """For the memory of a constant that was looked up in an embedding: the table, and its name."""
        self.attention: dict[int, Tensor] = {}
        """The weights of each attention entry that was spelled out, and may yet take on a projection."""
        self.learned: WeakSet[Any] = WeakSet()
        """The memory of the module's parameters, and of what is made from them."""
        self._learned_arrays: dict[int, Array] = {}
        self._sources: list[Value | NnspecError] = []
        self._starts = [0]
        self._shadows: WeakKeyDictionary[Any, _Shadow] = WeakKeyDictionary()
        self._arrays: WeakKeyDictionary[Any, dict[torch.dtype, Array]] = WeakKeyDictionary()

    def depends(self, tensor: Any) -> bool:
        """Whether it is a tensor, and no constant."""
        if not isinstance(tensor, Tensor) or not (shadow := self._shadow(tensor)) or not tensor.numel():
            return False
        return _geometry(tensor) in shadow.flows or _has_flow(self.cells(tensor))

    def array(self, tensor: Tensor) -> Array:
        """A constant's values as they are now. Tensors that share memory give arrays that do, and so stay tied."""
        if tensor.layout != torch.strided or tensor.is_complex() or tensor.is_quantized:
            raise spec_error("sparse, complex and quantized tensors are not supported")
        arrays = self._arrays.setdefault(tensor.untyped_storage(), {})
        if tensor.dtype not in arrays:
            whole = tensor.as_strided([_length(tensor)], [1], 0)
            arrays[tensor.dtype] = whole.to(getattr(torch, self.draft.dtype.name), copy=True).numpy(
                force=True
            )
            self._note_if_learned(tensor, arrays[tensor.dtype])
        array = arrays[tensor.dtype]
        strides = [stride * array.itemsize for stride in tensor.stride()]
        return np.lib.stride_tricks.as_strided(array[tensor.storage_offset() :], tuple(tensor.shape), strides)

    def is_learned(self, array: Any) -> bool:
        """Whether an array that the draft was given comes from the module's parameters."""
        while array is not None and id(array) not in self._learned_arrays:
            array = getattr(array, "base", None)
        return array is not None

    def _note_if_learned(self, tensor: Tensor, array: Array) -> None:
        if tensor.untyped_storage() in self.learned:
            self._learned_arrays[id(array)] = array

    def cells(self, tensor: Tensor) -> Tensor:
        if not (shadow := self._shadow(tensor)):
            return torch.full(tensor.shape, CONSTANT, dtype=torch.float64)
        return shadow.cells.as_strided(*_geometry(tensor))

    def write(self, tensor: Tensor, cells: Any) -> None:
        """Note what the tensor now holds."""
        storage = tensor.untyped_storage()
        self._arrays.pop(storage, None)
        if storage not in self._shadows:
            if cells is CONSTANT:
                return
            blank = torch.full([_length(tensor)], CONSTANT, dtype=torch.float64)
            self._shadows[storage] = _Shadow(blank, tensor.dtype)
        self._shadows[storage].flows.clear()
        self.cells(tensor).copy_(torch.as_tensor(cells))

    def refuse(self, tensor: Tensor, error: NnspecError) -> None:
        """Note why a tensor cannot be computed. That is an error only once an output turns out to depend on it."""
        self.write(tensor, self._add(error, 1) * self.rows)

    def place(self, tensor: Tensor, flow: Flow) -> None:
        """Note an operator's result. The value is reshaped to fit it, or else stretched."""
        batch, shape = flow.batch, flow.batch.row_shape(tuple(tensor.shape))
        is_whole = flow.value.size == math.prod(shape)
        value = self.draft.reshape(flow.value, shape) if is_whole else flow.value
        start = self._add(value, value.size)
        first_row = np.arange(start * self.rows, (start + value.size) * self.rows, self.rows, dtype=float)
        cells = np.broadcast_to(first_row.reshape(value.shape), shape)
        if batch.share == 1:
            cells = np.expand_dims(cells, batch.axis)
        else:
            cells = cells.take(np.argsort(np.argsort(batch.rows, kind="stable")) % batch.share, batch.axis)
        self.write(tensor, cells + np.reshape(batch.rows, (-1, *[1] * (-1 - batch.axis))))
        if is_whole:
            self._know(tensor, flow.holding(value))

    def _know(self, tensor: Tensor, flow: Flow) -> None:
        """Have later readers of this tensor take its values from this flow."""
        self._shadows[tensor.untyped_storage()].flows[_geometry(tensor)] = flow
        if self.values is not None:
            x, rows = flow.value, flow.batch.apart(self.array(tensor))
            rows = rows.transpose(0, *(axis + 1 for axis in inverse(x.axes)))
            self.values.setdefault(x.source, rows.reshape(self.rows, *self.draft.shape_of(x.source)))

    def read(self, tensor: Tensor) -> Flow:
        flows = self._shadows[tensor.untyped_storage()].flows
        if _geometry(tensor) not in flows:
            numbers = self.cells(tensor).numpy().astype(np.int64)
            cells, rows = np.divmod(numbers, self.rows)
            for owner in np.flatnonzero(np.bincount(self._owners(cells).ravel())[1:]):
                if isinstance(error := self._sources[owner], NnspecError):
                    raise error
            batch = self._batch(np.where(numbers < 0, CONSTANT, rows))
            constants = batch.one_row(np.where(numbers < 0, tensor.numpy(force=True), 0))
            self._know(tensor, Flow(self._assembled(tensor, batch.one_row(cells), constants), batch))
        return flows[_geometry(tensor)]

    def _shadow(self, tensor: Tensor) -> _Shadow | None:
        shadow = self._shadows.get(tensor.untyped_storage()) if tensor.layout == torch.strided else None
        if shadow and shadow.dtype != tensor.dtype:
            raise spec_error("reading a tensor's bits as another type is not supported")
        return shadow

    def _add(self, source: Value | NnspecError, size: int) -> int:
        self._sources.append(source)
        self._starts.append(self._starts[-1] + size)
        return self._starts[-2]

    def _owners(self, cells: Index) -> Index:
        """The source of each cell, counted from 1, and 0 for a constant."""
        first, last = (bisect.bisect(self._starts, end) for end in (cells.min(), cells.max()))
        return np.asarray(np.searchsorted(self._starts[first:last], cells, "right") + first)

    def _batch(self, rows: Index) -> Batch:
        for axis in range(rows.ndim):
            along = rows.max(tuple(other for other in range(rows.ndim) if other != axis), keepdims=True)
            shares = np.bincount(along.ravel() + 1, minlength=self.rows + 1)
            if (shares[1:] * self.rows == along.size).all() and ((rows == along) | (rows < 0)).all():
                return Batch(axis - rows.ndim, tuple(along.ravel().tolist()))
        raise MixesRows

    def _assembled(self, tensor: Tensor, cells: Index, constants: Array) -> Value:
        """One row from cells of any sources."""
        draft, owners = self.draft, self._owners(cells)
        axes = [axis for axis in range(cells.ndim) if np.diff(owners, axis=axis).any()]
        if not axes:
            if not (owner := int(owners.flat[0])):
                self._note_if_learned(tensor, array := constants.astype(draft.dtype))
                return draft.constant(array)
            source: Any = self._sources[owner - 1]
            return arranged(draft, source, np.asarray(cells - self._starts[owner - 1]))
        if axes[1:]:
            return draft.reshape(self._assembled(tensor, cells.ravel(), constants.ravel()), cells.shape)
        (axis,) = axes
        line = np.moveaxis(owners, axis, 0).reshape(cells.shape[axis], -1)[:, 0]
        groups = np.split(np.arange(len(line)), np.flatnonzero(np.diff(line)) + 1)
        if len(groups) > 2 * len(found := dict.fromkeys(line.tolist())):  # They interleave.
            groups = [np.flatnonzero(line == owner) for owner in found]
        parts = [
            self._assembled(tensor, cells.take(group, axis), constants.take(group, axis)) for group in groups
        ]
        return draft.take(draft.along("concat", *parts, axis=axis), np.argsort(np.concatenate(groups)), axis)


def _has_flow(cells: Tensor) -> bool:
    """The first cell mostly tells."""
    return bool(cells[(0,) * cells.ndim] > CONSTANT or cells.max() > CONSTANT)


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def _length(tensor: Tensor) -> int:
    """How many cells its memory has."""
    return int(tensor.untyped_storage().nbytes() // tensor.element_size())
