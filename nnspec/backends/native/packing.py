"""Weights in the order in which a kernel reads them. Every program that reads them so shares one copy."""

import math
import weakref
from typing import NamedTuple

import numpy as np

from nnspec.backends.native.calls import aligned_bytes
from nnspec.typing import Array, Shape

_PIECE_BYTES = 1 << 18


class Packing(NamedTuple):
    start: int
    shape: Shape
    strides: Shape
    """In bytes, as `start` is."""
    column_axis: int
    """The axes before it count the matrices, and those after it the terms."""
    lanes: int
    is_narrow: bool
    """Whether each word is two terms, which the copy has in a byte each."""


_copies: dict[int, dict[Packing, dict[int, Array]]] = {}
"""By the identity of a read-only array, for as long as that lives."""


def copies_of(values: Array, packing: Packing) -> dict[int, Array]:
    """Those made so far, and the place for others, by how many vectors of columns a block has."""
    if id(values) not in _copies:
        weakref.finalize(values, _copies.pop, id(values), None).atexit = False
    return _copies.setdefault(id(values), {}).setdefault(packing, {})


def packed(values: Array, packing: Packing, columns: Array) -> Array:
    """A copy of (matrices, blocks, terms, columns of a block). `columns` lists those of each block."""
    start, lengths, strides, axis, _, is_narrow = packing
    cells = np.ndarray(lengths, values.dtype, values, start, strides)
    cells = cells.reshape(math.prod(lengths[:axis]), lengths[axis], -1)
    shape = (len(cells), len(columns), cells.shape[2], columns.shape[1])
    copy = aligned_bytes(math.prod(shape) * values.itemsize).view(values.dtype).reshape(shape)
    step = _PIECE_BYTES // copy[:, 0].nbytes + 1  # In one piece, indexing would make another whole copy.
    for first in range(0, len(columns), step):
        copy[:, first : first + step] = cells[:, columns[first : first + step]].swapaxes(2, 3)
    return copy.view(np.int16).astype(np.int8) if is_narrow else copy


def fits_bytes(words: Array) -> bool:
    halves = words.view(np.int16)
    return bool(halves.min() >= -128 and halves.max() < 128)
