"""Narrow integer factors, made as wide as their sums. Where it can, a word takes two terms, which halves the work."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.ir.memory import View
from nnspec.numerics import basic
from nnspec.numerics.formula import Formula
from nnspec.typing import Array, DType


def _in_one_word(low: Any, high: Any) -> Any:
    """For a formula's values, or for arrays."""
    return (low - ((low >> 16) << 16)) + (high << 16)


_PAIR = Formula(_in_one_word).on(("integer", "integer"))


def pairing_axis(factors: Sequence[View], rank: int) -> int | None:
    """An axis of terms that can be taken two at a time. The axes before `rank` are the result's."""
    if any(view.buffer.dtype.itemsize > 1 for view in factors):
        return None
    shape = factors[0].shape
    even = (axis for axis in range(rank, len(shape)) if shape[axis] % 2 == 0)
    return next((axis for axis in even if all(view.strides[axis] > 0 for view in factors)), None)


class Widening:
    """`view` is the factor in its new buffer, which `formula` of `operands` fills through `out`."""

    def __init__(self, factor: View, dtype: DType, paired_axis: int | None) -> None:
        narrow, wide = factor.buffer, replace(factor.buffer, dtype=dtype)
        self.view, self.formula, starts = factor.on(wide), basic.copy.on(("integer",)), [0]
        if paired_axis is not None:
            shape, strides = list(factor.shape), list(factor.strides)
            self.formula, starts = _PAIR, [0, strides[paired_axis]]
            shape[paired_axis] //= 2
            strides[paired_axis] *= 2
            self.view = View(wide, tuple(shape), tuple(strides), factor.offset)
        cells = (narrow.size - starts[-1],)
        self.out = View(wide, cells, (1,))
        self.operands = tuple(View(narrow, cells, (1,), start) for start in starts)

    def of_constant(self, values: Array) -> Array:
        wide, flat = np.zeros(values.size, self.out.buffer.dtype), values.reshape(-1)
        low, *high = (flat[view.offset :][: view.size].astype(wide.dtype) for view in self.operands)
        wide[: len(low)] = _in_one_word(low, *high) if high else low
        return wide
