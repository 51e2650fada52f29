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
    panel: int
    """How many vectors of columns lie side by side, term after term."""
    is_narrow: bool
    """Whether each word is two terms, which the copy has in a byte each."""


_copies: dict[int, dict[Packing, Array]] = {}
"""By the identity of a read-only array, for as long as that lives."""


def packed(values: Array, packing: Packing) -> Array:
    """A copy of (matrices, panels, terms, columns of a panel). The last vector repeats to fill its panel."""
    if id(values) not in _copies:
        weakref.finalize(values, _copies.pop, id(values), None).atexit = False
    own = _copies.setdefault(id(values), {})
    if packing not in own:
        own[packing] = _copied(values, packing)
    return own[packing]


def vector_starts(length: int, lanes: int, multiple: int = 1) -> Array:
    """A multiple of so many. Those that would run past the end are moved back."""
    stop = math.ceil(length / (lanes * multiple)) * lanes * multiple
    return np.minimum(np.arange(0, stop, lanes, dtype=np.int64), length - lanes)


def _copied(values: Array, packing: Packing) -> Array:
    start, lengths, strides, axis, lanes, panel, is_narrow = packing
    cells = np.ndarray(lengths, values.dtype, values, start, strides)
    cells = cells.reshape(math.prod(lengths[:axis]), lengths[axis], -1)
    columns = (vector_starts(lengths[axis], lanes, panel)[:, None] + np.arange(lanes)).reshape(
        -1, panel * lanes
    )
    shape = (len(cells), len(columns), cells.shape[2], columns.shape[1])
    copy = aligned_bytes(math.prod(shape) * values.itemsize).view(values.dtype).reshape(shape)
    step = _PIECE_BYTES // copy[:, 0].nbytes + 1  # In one piece, indexing would make another whole copy.
    for first in range(0, len(columns), step):
        copy[:, first : first + step] = cells[:, columns[first : first + step]].swapaxes(2, 3)
    return copy.view(np.int16).astype(np.int8) if is_narrow else copy


def fits_bytes(words: Array) -> bool:
    halves = words.view(np.int16)
    return bool(halves.min() >= -128 and halves.max() < 128)
