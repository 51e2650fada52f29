"""The NumPy engine: short, quick to start, and the reference for every other.

A buffer is an array of (values, rows), so that each operation runs along the rows. `np.sum`, `einsum` and `@`
choose their own order of addition and are never used.
"""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Map, Program, RowSum, Scatter, Step
from nnspec.numerics import basic
from nnspec.typing import Array

_BLOCK_BYTES = 1 << 18
"""The widest buffer of one block of rows, so that an operation's arrays stay in the cache."""
_FEW_SUMS = 400
"""Below this many sums, one NumPy call for each term would cost more than the arithmetic."""


class ReferenceEngine:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._last_uses = program.last_uses()
        self._constants = {buffer: array.reshape(-1, 1) for buffer, array in program.constants.items()}
        widest = max(
            (step.out.buffer.size for step in program.steps if not step.out.buffer.shared), default=1
        )
        self._block = max(1, _BLOCK_BYTES // (widest * program.dtype.itemsize))

    def bind(self, arrays: Mapping[str, Array], batch: int) -> Callable[[int, int], None]:
        """A function of (start, stop) that fills those rows of the outputs."""
        results = {view.buffer: arrays[name] for name, view in self._program.outputs.items()}
        shared = self._constants | {
            buffer: a.reshape(-1, 1) for buffer, a in results.items() if buffer.shared
        }

        def fill(start: int, stop: int) -> None:
            with np.errstate(all="ignore"):
                for first in range(start, stop, self._block):
                    block = slice(first, min(first + self._block, stop))
                    self._run(
                        _Memory(dict(shared), block.stop - first, self._program), arrays, results, block
                    )

        return fill

    def _run(
        self, memory: "_Memory", arrays: Mapping[str, Array], results: Mapping[Buffer, Array], rows: slice
    ) -> None:
        for name, view in self._program.inputs.items():
            memory.arrays[view.buffer] = np.ascontiguousarray(arrays[name][rows].reshape(-1, view.size).T)
        for step, finished in zip(self._program.steps, self._last_uses, strict=True):
            _execute(step, memory)
            for buffer in finished:
                values = memory.arrays.pop(buffer)
                if buffer in results:
                    results[buffer][rows].reshape(-1, buffer.size)[...] = values.T


class _Memory:
    def __init__(self, arrays: dict[Buffer, Array], rows: int, program: Program) -> None:
        self.arrays, self._rows, self._dtype = arrays, rows, program.dtype

    def __getitem__(self, view: View) -> Array:
        """The view's cells, with the rows as a last axis. A shared buffer has one row that stands for all."""
        array = self.arrays.get(view.buffer)
        if array is None:
            array = self.arrays[view.buffer] = np.empty((view.buffer.size, self._rows), self._dtype)
        rows, cell = array.shape[1], array.shape[1] * array.itemsize
        strides = (*(stride * cell for stride in view.strides), array.itemsize)
        return np.ndarray((*view.shape, rows), array.dtype, array, view.offset * cell, strides)


def _execute(step: Step, memory: _Memory) -> None:
    out, operands = memory[step.out], [memory[view] for view in step.operands]
    match step:
        case Map():
            out[...] = step.formula.evaluate(*operands)
        case Dot():
            weights = operands[0][(slice(None),) * 2 + (None,) * len(step.positions)]
            total = _sum_of_products([weights, operands[1][:, None]], out.shape)
            if step.bias:
                total += operands[2].reshape(*step.bias.shape, *(1,) * (out.ndim - 2))
            out[...] = total
        case Fold():
            out[...] = _fold(step, operands, out.shape)
        case Scatter():
            for index in np.ndindex(out.shape[: step.ordered]):
                out[index] += operands[1][index]
        case RowSum():
            terms = np.moveaxis(step.formula.evaluate(*operands), -1, 0)
            out[..., 0] = ordered_sum(out[..., 0], terms)


def _fold(step: Fold, operands: list[Array], shape: tuple[int, ...]) -> Array:
    if step.formula in (basic.add, basic.add_product):
        return _sum_of_products(operands, shape)
    if step.formula is basic.maximum and math.prod(shape) < _FEW_SUMS:
        # `argmax` picks the first of equal values, and any NaN, just as the formula does.
        cells = operands[0].reshape(*shape[:-1], -1, operands[0].shape[-1])
        return np.take_along_axis(cells, cells.argmax(axis=-2, keepdims=True), axis=-2)[..., 0, :]
    total = np.full(shape, step.start, operands[0].dtype)
    for cell in _window_cells(operands, len(shape) - 1):
        total = step.formula.evaluate(total, *cell)
    return total


def _sum_of_products(factors: list[Array], shape: tuple[int, ...]) -> Array:
    """Sum, from +0, one factor or the product of two over the axes between those of `shape` and the rows."""
    total, rank = np.zeros(shape, factors[0].dtype), len(shape) - 1
    if total.size < _FEW_SUMS:
        terms = factors[0] * factors[1] if factors[1:] else factors[0]
        return ordered_sum(total, np.moveaxis(terms.reshape(*shape[:-1], -1, terms.shape[-1]), -2, 0))
    product = np.empty_like(total)
    for cell in _window_cells(factors, rank):
        total += np.multiply(cell[0], cell[1], out=product) if cell[1:] else cell[0]
    return total


def _window_cells(operands: list[Array], rank: int) -> Iterator[list[Array]]:
    leading = (slice(None),) * rank
    for index in np.ndindex(operands[0].shape[rank:-1]):
        yield [operand[leading + index] for operand in operands]


def ordered_sum(start: Array, terms: Array) -> Array:
    """`start + terms[0] + terms[1] + ...` from left to right, in the dtype of `start`."""
    if start.size < _FEW_SUMS:
        running = np.empty((len(terms) + 1, *start.shape), start.dtype)
        running[0], running[1:] = start, terms
        last: Array = np.add.accumulate(running, out=running)[-1]
        return last
    total = start.copy()
    for term in terms:
        total += term
    return total
