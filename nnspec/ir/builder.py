"""Writing steps as if they were array operations."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from nnspec import limits
from nnspec.arrays import frozen, in_dtype
from nnspec.ir.memory import Buffer, View, broadcast_shape
from nnspec.ir.steps import Dot, Fold, Gather, Map, Origin, Scan, Step, accumulator, operations
from nnspec.numerics import basic
from nnspec.numerics.expression import kind_of
from nnspec.numerics.formula import Formula
from nnspec.typing import Array, DType, Shape

Padding = Sequence[tuple[int, int]]
"""Cells before and after, for each of the last axes."""


class Builder:
    """Collects steps. Only shapes pass through it, so it allocates nothing. Operands stretch as in NumPy."""

    def __init__(self, origin: Origin, dtype: DType) -> None:
        self.origin = origin
        """That of the steps to come."""
        self.dtype = dtype
        self.steps: list[Step] = []
        self.constants: dict[Buffer, Array] = {}

    def new(self, shape: Shape, dtype: DType | None = None) -> View:
        """Room for one row's values."""
        return View.new(self.origin.layer, shape, dtype or self.dtype)

    def constant(self, values: Array | float, dtype: DType | None = None) -> View:
        array = frozen(in_dtype(np.array(values), dtype or self.dtype))
        view = View.new(self.origin.layer, array.shape, array.dtype, "constant")
        self.constants[view.buffer] = array
        return view

    def map(
        self, formula: Formula, *operands: View | float, out: View | None = None, dtype: DType | None = None
    ) -> View:
        """Apply `formula` cell by cell. An integer result has `dtype`, or else that of the first operand."""
        views = [operand if isinstance(operand, View) else self.constant(operand) for operand in operands]
        formula = formula.on(tuple(kind_of(view.buffer.dtype) for view in views))
        if out is None:
            is_real = formula.result_kind(self.dtype) == "real"
            out = self.new(
                broadcast_shape(*(view.shape for view in views)),
                None if is_real else dtype or views[0].buffer.dtype,
            )
        self.steps.append(Map(out, formula, tuple(view.broadcast(out.shape) for view in views), self.origin))
        return out

    def copy(self, values: View | float, out: View | None = None) -> View:
        source = (
            values if isinstance(values, View) else self.constant(values, out.buffer.dtype if out else None)
        )
        return self.map(basic.copy, source, out=out)

    def fold(
        self, formula: Formula, start: float, *operands: View, axes: int = 1, out: View | None = None
    ) -> View:
        """Reduce the last `axes` axes in index order."""
        shape = operands[0].shape
        out = out or self.new(shape[: len(shape) - axes], operands[0].buffer.dtype)
        formula = formula.on(tuple(kind_of(view.buffer.dtype) for view in (out, *operands)))
        self.steps.append(Fold(out, formula, start, operands, self.origin))
        return out

    def sum(self, values: View, axes: int = 1, out: View | None = None) -> View:
        return self.fold(basic.add, 0.0, values, axes=axes, out=out)

    def mean(self, values: View, axes: int = 1) -> View:
        return self.map(basic.divide, self.sum(values, axes), math.prod(values.shape[-axes:]))

    def max(self, values: View, axes: int = 1) -> View:
        return self.fold(basic.maximum, extremes(values.buffer.dtype)[0], values, axes=axes)

    def min(self, values: View, axes: int = 1) -> View:
        return self.fold(basic.minimum, extremes(values.buffer.dtype)[1], values, axes=axes)

    def dot(
        self, left: View, right: View, bias: View | None = None, axes: int = 1, out: View | None = None
    ) -> View:
        """Sum the products over the last `axes` axes in index order, and add the bias."""
        shape = broadcast_shape(left.shape, right.shape)
        out = out or self.new(shape[: len(shape) - axes], accumulator(left.buffer.dtype))
        shape = out.shape + shape[len(shape) - axes :]
        bias = bias and bias.broadcast(out.shape)
        self.steps.append(Dot(out, left.broadcast(shape), right.broadcast(shape), bias, self.origin))
        return out

    def take(self, values: View, indices: View, axis: int) -> View:
        """The values at `indices`, whose axes take the place of `axis`."""
        before, after = values.shape[:axis], values.shape[axis + 1 :]
        out = self.new(before + indices.shape + after, values.buffer.dtype)
        table = values.move_axis(axis, -1).repeat(axis, indices.shape)
        self.steps.append(
            Gather(out, table, indices.repeat(len(indices.shape), after).repeat(0, before), self.origin)
        )
        return out

    def pad(self, values: View, padding: Padding, fill: float = 0.0) -> View:
        """`values` inside a border of `fill`; `values` itself where there is no border."""
        if not any(before or after for before, after in padding):
            return values
        first = len(values.shape) - len(padding)
        grown = (n + before + after for n, (before, after) in zip(values.shape[first:], padding, strict=True))
        inner = whole = self.copy(fill, out=self.new((*values.shape[:first], *grown), values.buffer.dtype))
        limits.ROW_VALUES.check(whole.size, "with its padding")
        for axis, (before, _) in enumerate(padding, first):
            inner = inner.narrow(axis, before, values.shape[axis])
        self.copy(values, out=inner)
        return whole

    @contextmanager
    def scan(self) -> Iterator[None]:
        """The steps of the block take turns along their first axis."""
        first = len(self.steps)
        yield
        if body := tuple(operations(self.steps[first:])):
            self.steps[first:] = [Scan(body, self.origin)]


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value."""
    return (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
