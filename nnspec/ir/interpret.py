"""Steps on NumPy arrays: the one walk through a program, and the exact arithmetic that defines the bits.

A buffer is an array of (values, *lanes), so that each operation runs along the lanes. For the exact values those
are the rows; a constant has one lane that stands for all. `np.sum`, `einsum` and `@` choose their own order of
addition and are never used.
"""

import math
from collections.abc import Iterator, Sequence
from typing import assert_never

import numpy as np

from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Gather, Map, Operation, RowSum, Scan, Scatter, Step
from nnspec.numerics import basic
from nnspec.typing import Array, DType, Shape

_FEW_SUMS = 400
"""Below this many sums, one NumPy call for each term would cost more than the arithmetic."""
_MOST_TERMS = 1 << 18
"""How many terms are laid out at once."""


class Interpreter:
    """Runs steps exactly. Another arithmetic overrides the method for a kind of step, and keeps the walk.

    Each method gets the arrays of the step's result and operands. In a scan it gets one turn's, so it takes shapes
    from them and not from the step.
    """

    def __init__(self, arrays: dict[Buffer, Array], lanes: Shape, dtype: DType) -> None:
        """`arrays` holds the constants, inputs and totals, and gains each buffer that is written."""
        self.arrays, self.lanes, self.dtype = arrays, lanes, dtype

    def __getitem__(self, view: View) -> Array:
        if (array := self.arrays.get(view.buffer)) is None:
            array = self.arrays[view.buffer] = np.empty((view.buffer.size, *self.lanes), self._held(view))
        return view.array(array)

    def _held(self, view: View) -> DType:
        return self.dtype if view.buffer.dtype.kind == "f" else view.buffer.dtype

    def run(self, step: Step) -> None:
        if not isinstance(step, Scan):
            self.apply(step, self[step.out], [self[view] for view in step.operands])
            return
        body = [(each, self[each.out], [self[view] for view in each.operands]) for each in step.body]
        for turn in range(step.turns):
            for operation, out, operands in body:
                self.apply(operation, out[turn], [operand[turn] for operand in operands])

    def apply(self, step: Operation, out: Array, operands: list[Array]) -> None:
        match step:
            case Map():
                out[...] = self.map(step, operands)
            case Dot():
                out[...] = self.dot(step, operands, out.shape)
            case Fold():
                out[...] = self.fold(step, operands, out.shape)
            case Gather():
                out[...] = self.gather(step, *operands)
            case Scatter():
                self.scatter(step, out, operands)
            case RowSum():
                self.row_sum(step, out, operands)
            case _:
                assert_never(step)

    def map(self, step: Map | Scatter | RowSum, operands: list[Array]) -> Array:
        return step.formula.evaluate(*operands)

    def dot(self, step: Dot, operands: list[Array], shape: Shape) -> Array:
        total = self._sum_of_products(operands[:2], np.zeros(shape, self._held(step.out)))
        if step.bias:
            total += operands[2]
        return total

    def fold(self, step: Fold, operands: list[Array], shape: Shape) -> Array:
        total, rank = np.full(shape, step.start, self._held(step.out)), len(shape) - len(self.lanes)
        if step.formula.general is basic.add:
            return self._sum_of_products(operands, total)
        if step.formula.general in _FIRST_BEST and total.size < _FEW_SUMS:
            for (cells,) in self._pieces(operands, rank):
                cells = cells.reshape(*shape[:rank], -1, *cells.shape[-len(self.lanes) :])
                best = np.take_along_axis(
                    cells, _FIRST_BEST[step.formula.general](cells, rank, keepdims=True), rank
                )
                total = step.formula.evaluate(total, best.squeeze(rank))
            return total
        for cell in self._cells(operands, rank):
            total = step.formula.evaluate(total, *cell)
        return total

    def gather(self, step: Gather, table: Array, indices: Array) -> Array:
        axis = -1 - len(self.lanes)
        places, is_valid = _places(indices, table.shape[axis])
        found = np.take_along_axis(table, np.expand_dims(places, axis), axis).squeeze(axis)
        return (
            found if is_valid.all() else np.where(is_valid, found, np.nan if found.dtype.kind == "f" else 0)
        )

    def scatter(self, step: Scatter, out: Array, operands: list[Array]) -> None:
        rank = out.ndim - len(self.lanes)
        if step.indices:
            places, is_valid = _places(operands[-1], out.shape[rank - 1])
            shape = (*out.shape[: rank - 1], *self.lanes)
            index = list(np.indices(shape, sparse=True))
            index.insert(rank - 1, np.broadcast_to(places, shape))
            # Adding −0 changes nothing, and `add.at` takes the cells in order.
            np.add.at(out, tuple(index), np.where(is_valid, self.map(step, operands[:-1]), -0.0))
            return
        for cell in np.ndindex(out.shape[: max(0, step.ordered - (len(step.out.shape) - rank))]):
            out[cell] += self.map(step, [operand[cell] for operand in operands])

    def row_sum(self, step: RowSum, out: Array, operands: list[Array]) -> None:
        terms = np.broadcast_to(self.map(step, operands), (*out.shape[:-1], self.lanes[-1]))
        out[..., 0] = ordered_sum(out[..., 0], np.moveaxis(terms, -1, 0))

    def _sum_of_products(self, factors: list[Array], total: Array) -> Array:
        """Add to `total` one factor, or the product of two, over the axes between its own and the lanes."""
        shape, rank = total.shape, total.ndim - len(self.lanes)
        if total.size < _FEW_SUMS:
            for piece in self._pieces(factors, rank):
                terms = np.multiply(piece[0], piece[1], dtype=total.dtype) if piece[1:] else piece[0]
                terms = terms.reshape(*shape[:rank], -1, *terms.shape[-len(self.lanes) :])
                total = ordered_sum(total, np.moveaxis(terms, rank, 0))
            return total
        product = np.empty_like(total)
        for cell in self._cells(factors, rank):
            total += np.multiply(cell[0], cell[1], out=product, dtype=total.dtype) if cell[1:] else cell[0]
        return total

    def _cells(self, operands: Sequence[Array], rank: int) -> Iterator[list[Array]]:
        """The operands at each cell of the window in turn."""
        leading = (slice(None),) * rank
        for index in np.ndindex(operands[0].shape[rank : -len(self.lanes)]):
            yield [operand[leading + index] for operand in operands]

    def _pieces(self, operands: list[Array], rank: int) -> Iterator[list[Array]]:
        """The operands over consecutive parts of the window, each small enough to be copied."""
        shape, leading = operands[0].shape[: -len(self.lanes)], (slice(None),) * rank
        size = math.prod(shape) * math.prod(self.lanes)
        if size <= _MOST_TERMS or len(shape) == rank:
            yield operands
        elif lines := _MOST_TERMS * shape[rank] // size:
            for start in range(0, shape[rank], lines):
                yield [operand[(*leading, slice(start, start + lines))] for operand in operands]
        else:
            for line in range(shape[rank]):
                yield from self._pieces([np.moveaxis(operand, rank, 0)[line] for operand in operands], rank)


# Each picks the first of equal values, and any NaN, just as the formula does.
_FIRST_BEST = {basic.maximum: np.argmax, basic.minimum: np.argmin}


def _places(indices: Array, length: int) -> tuple[Array, Array]:
    """The indices as integers, with 0 for each that is no place on an axis, and which are."""
    is_valid = (indices >= 0) & (indices < length) & (indices == np.floor(indices))
    return np.where(is_valid, indices, 0).astype(np.intp), is_valid


def ordered_sum(start: Array, terms: Array) -> Array:
    """`start + terms[0] + terms[1] + ...` from left to right, in the dtype of `start`."""
    if start.size < _FEW_SUMS:
        running = np.empty((len(terms) + 1, *start.shape), start.dtype)
        running[0], running[1:] = start, terms
        last: Array = np.add.accumulate(running, dtype=running.dtype, out=running)[-1]
        return last
    total = start.copy()
    for term in terms:
        total += term
    return total
