"""From "this cell is that one" to the slices, takes, reshapes and transposes that say so most briefly."""

import math

import numpy as np

from nnspec.importers.draft import Draft
from nnspec.importers.origins import Index
from nnspec.importers.value import Value, inverse


def arranged(draft: Draft, x: Value, index: Index) -> Value:
    """The value of the shape of `index`, whose cells are those of `x` at these places in row-major order."""
    x, index = _narrowed(draft, x, index)
    if permuted := _permuted(draft, x, index):
        return permuted
    for axis in range(index.ndim):
        _, first, order = np.unique(_line(index, axis), return_index=True, return_inverse=True)
        if not _counts_up(order) and ((core := index.take(first, axis)).take(order, axis) == index).all():
            return draft.take(arranged(draft, x, core), order, axis)
    return draft.take(draft.reshape(x, [x.size]), index, 0)


def _narrowed(draft: Draft, x: Value, index: Index) -> tuple[Value, Index]:
    """Without the positions on each axis that are never asked for."""
    is_used = np.zeros(x.shape, bool)
    is_used.reshape(-1)[index] = True
    if is_used.all():
        return x, index
    axes = range(is_used.ndim)
    kept = [np.flatnonzero(is_used.any(tuple(other for other in axes if other != axis))) for axis in axes]
    for axis in axes:
        x = draft.take(x, kept[axis], axis)
    numbers = np.zeros(is_used.shape, np.int64)
    numbers[np.ix_(*kept)] = np.arange(x.size).reshape(x.shape)
    return x, np.asarray(numbers.reshape(-1)[index])


def _permuted(draft: Draft, x: Value, index: Index) -> Value | None:
    """`x` reshaped, transposed and reshaped again, if that is enough."""
    if index.size != x.size:
        return None
    if _counts_up(index.ravel()):
        return draft.reshape(x, index.shape)
    own = [math.prod(x.shape[axis:]) for axis in range(len(x.shape), 0, -1)]
    digits = [digit for axis in range(index.ndim) for digit in _digits(_line(index, axis), own)]
    order = sorted(range(len(digits)), key=lambda place: -digits[place][1])
    view, axes = [digits[place][0] for place in order], inverse(order)
    if (
        math.prod(view) != x.size
        or (np.arange(x.size).reshape(view).transpose(axes).ravel() != index.ravel()).any()
    ):
        return None
    return draft.reshape(draft.reshape(x, view).transposed(axes), index.shape)


def _digits(line: Index, strides: list[int]) -> list[tuple[int, int]]:
    """The lengths and strides of nested loops that would visit these places, split at any of `strides`."""
    found = []
    while len(line) > 1 and (stride := int(line[1])) > 0:
        length = int(np.argmin([*(line == stride * np.arange(len(line))), False]))
        if length < 2:
            break
        inner = (own // stride for own in strides if own > stride and own % stride == 0)
        length = next((n for n in inner if length % n == 0), length)
        found.append((length, stride))
        line = line[::length]
    return found[::-1]


def _line(index: Index, axis: int) -> Index:
    return index[tuple(slice(None) if other == axis else 0 for other in range(index.ndim))]


def _counts_up(index: Index) -> bool:
    return bool((index == np.arange(len(index))).all())
