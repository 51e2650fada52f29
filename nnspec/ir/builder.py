"""Writing steps as if they were array operations."""

import math
from collections.abc import Sequence

import numpy as np

from nnspec import limits
from nnspec.arrays import frozen, rounded
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Fold, Map, Step
from nnspec.numerics import basic
from nnspec.numerics.formula import Formula
from nnspec.typing import Array, DType, Shape

Padding = Sequence[tuple[int, int]]
"""Cells before and after, for each of the last axes."""


class Builder:
    """Collects the steps of one layer. Only shapes pass through it, so it allocates nothing."""

    def __init__(self, name: str, dtype: DType) -> None:
        self.name = name
        self.dtype = dtype
        self.steps: list[Step] = []
        self.constants: dict[Buffer, Array] = {}

    def new(self, shape: Shape) -> View:
        """Room for one row's values."""
        return View.of(Buffer(self.name, math.prod(shape)), shape)

    def constant(self, values: Array | float) -> View:
        array = frozen(rounded(np.array(values), self.dtype))
        buffer = Buffer(self.name, array.size, shared=True)
        self.constants[buffer] = array
        return View.of(buffer, array.shape)

    def map(self, formula: Formula, *operands: View | float, out: View | None = None) -> View:
        """Apply `formula` cell by cell. Operands broadcast as in NumPy."""
        views = [operand if isinstance(operand, View) else self.constant(operand) for operand in operands]
        out = out or self.new(broadcast_shape([view.shape for view in views]))
        self.steps.append(Map(out, formula, tuple(view.broadcast(out.shape) for view in views)))
        return out

    def copy(self, values: View | float, out: View | None = None) -> View:
        return self.map(basic.copy, values, out=out)

    def fold(self, formula: Formula, start: float, *operands: View, axes: int = 1) -> View:
        """Reduce the last `axes` axes in index order."""
        shape = operands[0].shape
        out = self.new(shape[: len(shape) - axes])
        self.steps.append(Fold(out, formula, start, operands))
        return out

    def sum(self, values: View, axes: int = 1) -> View:
        return self.fold(basic.add, 0.0, values, axes=axes)

    def mean(self, values: View, axes: int = 1) -> View:
        return self.map(basic.divide, self.sum(values, axes), math.prod(values.shape[-axes:]))

    def max(self, values: View, axes: int = 1) -> View:
        return self.fold(basic.maximum, -math.inf, values, axes=axes)

    def pad(self, values: View, padding: Padding, fill: float = 0.0) -> View:
        """`values` inside a border of `fill`; `values` itself where there is no border."""
        if not any(before or after for before, after in padding):
            return values
        first = len(values.shape) - len(padding)
        grown = (n + before + after for n, (before, after) in zip(values.shape[first:], padding, strict=True))
        inner = whole = self.copy(fill, out=self.new((*values.shape[:first], *grown)))
        limits.ROW_VALUES.check(whole.size, "with its padding")
        for axis, (before, _) in enumerate(padding, first):
            inner = inner.narrow(axis, before, values.shape[axis])
        self.copy(values, out=inner)
        return whole


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape that all of `shapes` stretch to, if they do."""
    rank = max(map(len, shapes))
    return tuple(map(max, zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)))
