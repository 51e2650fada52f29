"""What is known of a graph so far, and what its constants have cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from nnspec import limits
from nnspec.arrays import rounded
from nnspec.errors import quoted, spec_error
from nnspec.importers.draft import Draft
from nnspec.importers.integers import Integers
from nnspec.importers.onnx.tensors import Store, cells
from nnspec.importers.onnx.values import (
    Constant,
    Length,
    Refused,
    Tensor,
)
from nnspec.importers.onnx.whole_numbers import is_whole, reach, require_exact
from nnspec.importers.value import Value


@dataclass
class Scope:
    draft: Draft
    rows: Length
    """The length of the input's batch axis."""
    opsets: dict[str, int]
    store: Store
    tensors: dict[str, Tensor] = field(default_factory=dict)
    makers: dict[str, NodeProto] = field(default_factory=dict)
    classes: dict[Value, list[str]] = field(default_factory=dict)
    """Names for the cells of a tensor."""
    stored_cells: int = 0
    computed_cells: int = 0
    unrolled_nodes: int = 0
    tables: dict[int, Constant] = field(default_factory=dict)
    """The matrices that may have a row for each position, by the address of their first cell."""
    finds_positions: bool = False
    """Whether the first rows of a stored table, one for each step, become an embedding of positions."""

    def lookup(self, name: str) -> Tensor:
        if name not in self.tensors:
            return Refused(spec_error(f"damaged: nothing defines the tensor {quoted(name)}"))
        return self.tensors[name]

    def __post_init__(self) -> None:
        self.integers = Integers(self.draft)

    def stored(self, tensor: TensorProto) -> Constant:
        self.stored_cells += cells([tensor])
        limits.PARAMETERS.check(self.stored_cells, "the constants stored up to here")
        if tensor.string_data:  # An array gives each text the room of the longest.
            self.reserve([len(tensor.string_data), max(map(len, tensor.string_data))])
        array = self.store.array(tensor)
        if self.finds_positions and array.dtype == self.draft.dtype and array.squeeze().ndim == 2:
            self.tables[array.ctypes.data] = array.squeeze()
        return array

    def positions(self, values: Constant) -> Constant | None:
        """The table of which these are the first rows."""
        rows = np.asarray(values).squeeze()
        table = self.tables.get(rows.ctypes.data)
        if table is None or rows.strides != table.strides or rows.shape[1:] != table.shape[1:]:
            return None
        return table if len(rows) < len(table) else None

    def real(self, values: Any, exact: bool = True) -> Constant:
        """A constant as the network's floats. Unless it is only compared with, its integers must stay `exact`."""
        array = np.asarray(values)
        if array.dtype == object:
            raise spec_error("it computes with the number of rows")
        if array.dtype.kind not in "fiub":
            raise spec_error("computing with text is not supported")
        if array.dtype == self.draft.dtype:
            return array
        self.reserve(array.shape)
        if exact and is_whole(array):
            require_exact(reach(array), self.draft.dtype)
        return rounded(array, self.draft.dtype)

    def reserve(self, shape: Sequence[int]) -> None:
        """Count a constant against the limit, before it is computed."""
        limits.NESTING.check(len(shape), "its result")
        self.computed_cells += math.prod(max(length, 1) for length in shape)
        limits.COMPUTED.check(self.computed_cells - 4 * self.stored_cells, "the model up to here")
