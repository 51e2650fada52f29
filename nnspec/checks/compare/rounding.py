"""Running steps in float64 as a sound port might have run them.

In a probe, every value that a port would round or print moves up or down by the most that it could have moved.
The steps then carry those errors as they would the port's, so cancellation, kinks and softmax need no rules.
Nothing here promises bits, so sums are free to use BLAS.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from nnspec.compiler.losses import binary_surprise, by_binary_probability
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Map, Program, RowSum, Scatter
from nnspec.numerics import basic
from nnspec.numerics.elementary import exp
from nnspec.numerics.formula import Formula
from nnspec.typing import Array

_FLOAT64 = np.dtype(np.float64)
_ROUNDED = frozenset({"add", "subtract", "multiply", "divide", "sqrt", "call"})
_LIBRARY_FUNCTION = 8
"""A formula with more operations than this stands for a call of a maths library in the port."""

Distortions = Mapping[Buffer, Callable[[Array], Array]]
"""What becomes of some buffers' values before they are read. It may differ from probe to probe."""


class Probes:
    """Runs a program on arrays of (probes, rows, size). With a `unit` of 0 there are no errors."""

    def __init__(
        self,
        program: Program,
        count: int,
        unit: float,
        noise: np.random.BitGenerator,
        reach: float,
        distortions: Distortions,
    ) -> None:
        """`unit` is the port's largest relative rounding error. All errors are multiplied by `reach`."""
        self._program, self._count, self._unit = program, count, unit
        self._noise, self._reach, self._distortions = noise, reach, distortions
        self._last_writers = {step.out.buffer: step for step in program.steps}
        (self._result,) = program.outputs.values()
        self._arrays: dict[Buffer, Array] = {}
        self._rows = 0
        self._row_sum = np.zeros((2, count, 1, self._result.size if self._result.buffer.shared else 0))

    def run(self, inputs: Mapping[str, tuple[Array, Array | float]]) -> Array:
        """The result for a block of rows, given each input's values and radius. See `total` for a sum over rows."""
        program = self._program
        self._arrays = arrays = {}
        for name, (values, radius) in inputs.items():
            self._rows = len(values)
            given = self._moved(values[None], radius + self._unit * np.abs(values)) if self._unit else values
            arrays[program.inputs[name].buffer] = np.ascontiguousarray(given).reshape(-1, *values.shape)
            self._distort(program.inputs[name].buffer)
        for step, finished in zip(program.steps, program.last_uses(), strict=True):
            operands = [self._read(view) for view in step.operands]
            match step:
                case Map():
                    self._write(step.out, self._map(step.formula, operands))
                case Dot():
                    self._write(step.out, self._dot(step, operands))
                case Fold():
                    self._write(step.out, self._fold(step, operands))
                case Scatter():
                    self._scatter(step, operands[1])
                case RowSum():
                    for part, values in zip(self._row_sum, self._sums(operands, (1,)), strict=False):
                        _cells(part, step.out)[...] += values[:, None]
            if self._last_writers[step.out.buffer] is step and not step.out.buffer.shared:
                self._distort(step.out.buffer)
            for buffer in finished:
                if buffer is not self._result.buffer:
                    del arrays[buffer]
        return arrays.get(self._result.buffer, self._row_sum[0])

    def total(self, rows: int) -> Array:
        """The sum over all the `rows` that have been run."""
        self._arrays[self._result.buffer] = self._summed(list(self._row_sum), rows)
        self._distort(self._result.buffer)
        return self._arrays[self._result.buffer]

    def _distort(self, buffer: Buffer) -> None:
        if change := self._distortions.get(buffer):
            self._arrays[buffer] = np.ascontiguousarray(change(self._arrays[buffer]))

    def _read(self, view: View) -> Array:
        if view.buffer not in self._arrays:
            constant = self._program.constants[view.buffer]
            self._arrays[view.buffer] = np.ascontiguousarray(constant, _FLOAT64).reshape(1, 1, -1)
            self._distort(view.buffer)
        return _cells(self._arrays[view.buffer], view)

    def _write(self, view: View, values: Array) -> None:
        if view.buffer not in self._arrays:
            self._arrays[view.buffer] = np.empty((self._count, self._rows, view.buffer.size))
        _cells(self._arrays[view.buffer], view)[...] = values

    def _moved(self, values: Array, radius: Array | float) -> Array:
        """Each value plus or minus its radius.

        Equal values often carry equal errors, which add up instead of cancelling. So in every other probe the
        sign is a hash of the value, and in the rest it is random.
        """
        signs = self._noise.random_raw((self._count, *values.shape[1:]))
        factor, offset = self._noise.random_raw((2, (self._count + 1) // 2) + (1,) * (values.ndim - 1))
        signs[::2] = values[::2].view(np.uint64) * (factor | np.uint64(1)) + offset
        return np.asarray(values + np.copysign(self._reach * radius, signs.view(_FLOAT64)))

    def _map(self, formula: Formula, operands: list[Array]) -> Array:
        if not self._unit or not _rounds(formula):
            return formula.evaluate(*operands)
        # An error in each operand covers any way of arranging the formula, and constants rounded to float32.
        unit, named = self._unit, dict(zip(formula.arguments, operands, strict=True))
        radii = {name: unit * np.abs(values) for name, values in named.items()}
        if formula in (binary_surprise, by_binary_probability):  # Ports take 1 − p from a rounded p.
            radii["x"] = radii["x"] + unit * (1 + np.exp(np.minimum(named["x"], -math.log(unit))))
        y = formula.evaluate(*(self._moved(values, radii[name]) for name, values in named.items()))
        if formula.operations(_FLOAT64) <= _LIBRARY_FUNCTION:
            return self._moved(y, unit * np.abs(y))
        # Textbook forms such as 1 + erf(x) and e^x − 1 are accurate next to 1, and not next to their result.
        # The factor is for PyTorch, whose float32 GELU strays by 1e-6.
        floor = 3 * (1 + np.minimum(np.abs(named.get("x", 0.0)), 8)) * np.abs(named.get("dy", 1.0))
        return self._moved(y, unit * (3 * np.abs(y) + (0 if formula is exp else floor)))

    def _dot(self, step: Dot, operands: list[Array]) -> Array:
        positions, first_term = len(step.positions), 2 + len(step.out.shape)
        weights = operands[0][(slice(None),) * 4 + (None,) * positions]
        axes = range(first_term, first_term + len(step.terms))
        sums = self._sums([operands[1][:, :, :, None], weights], axes)
        if step.bias:
            bias = operands[2][(..., *(None,) * positions)]
            sums = [part + term for part, term in zip(sums, (bias, np.abs(bias)), strict=False)]
        return self._summed(sums, math.prod(step.terms))

    def _fold(self, step: Fold, operands: list[Array]) -> Array:
        axes = tuple(range(-len(step.window), 0))
        if step.formula in (basic.add, basic.add_product):
            sums = self._sums(operands, [axis % operands[0].ndim for axis in axes])
            return self._summed(sums, math.prod(step.window))
        if step.formula is basic.maximum and math.prod(step.window) > 16:
            return np.asarray(operands[0].max(axes))
        total = np.array(step.start)
        for cell in np.ndindex(step.window):
            total = step.formula.evaluate(total, *(operand[(..., *cell)] for operand in operands))
        return total

    def _scatter(self, step: Scatter, values: Array) -> None:
        total = self._arrays[step.out.buffer]
        sums, shared = [total, np.abs(total)], step.out.shape[: step.ordered]
        for part, terms in zip(sums, (values, np.abs(values)), strict=True):
            cells = _cells(part, step.out)
            for index in np.ndindex(shared):
                cells[(slice(None), slice(None), *index)] += terms[(slice(None), slice(None), *index)]
        total[...] = self._summed(sums, math.prod(shared))

    def _sums(self, factors: list[Array], axes: Sequence[int]) -> list[Array]:
        """The sum of products over `axes` and, if there are to be errors, the sum of their sizes."""
        factors = [_without_repeats(factor, axes) for factor in factors]
        both = [factors, [np.abs(factor) for factor in factors]] if self._unit else [factors]
        return [_contract(pair[0], pair[1], axes) if pair[1:] else pair[0].sum(tuple(axes)) for pair in both]

    def _summed(self, sums: list[Array], terms: int) -> Array:
        """A sum with the error of adding its terms in any order, with or without fused multiply-add."""
        if not self._unit:
            return sums[0]
        total, sizes = sums
        size = np.abs(total)
        # Products and weights are rounded, and so is each partial sum, which is at most (sizes + size) / 2.
        # Those errors grow as √n, but as n where the terms are alike, which takes terms of one sign.
        one_signed = size / np.maximum(sizes, 1e-300)
        error = 1.5 * sizes + 0.4 * math.sqrt(terms) * (sizes + size) + 0.2 * terms * size * one_signed
        return self._moved(total, self._unit * error)


@cache
def _rounds(formula: Formula) -> bool:
    """Whether it does more than compare and choose."""
    start = [False] * len(formula.arguments)
    return formula.replay(_FLOAT64, start, lambda node, found: node.operation in _ROUNDED or any(found))


def _cells(array: Array, view: View) -> Array:
    strides = (*array.strides[:2], *(8 * stride for stride in view.strides))
    return np.ndarray((*array.shape[:2], *view.shape), _FLOAT64, array, 8 * view.offset, strides)


def _without_repeats(array: Array, keep: Sequence[int]) -> Array:
    repeats = (stride == 0 and axis not in keep for axis, stride in enumerate(array.strides))
    return array[tuple(slice(1) if repeat else slice(None) for repeat in repeats)]


def _contract(a: Array, b: Array, axes: Sequence[int]) -> Array:
    """`(a * b).sum(axes)` as one matrix product."""
    kept = [axis for axis in range(a.ndim) if axis not in axes]
    left = [axis for axis in kept if b.shape[axis] == 1]
    right = [axis for axis in kept if b.shape[axis] > 1 and a.shape[axis] == 1]
    both = [axis for axis in kept if b.shape[axis] > 1 and a.shape[axis] > 1]
    batch, terms = (math.prod(a.shape[axis] for axis in group) for group in (both, axes))
    rows = a.transpose(*both, *left, *right, *axes).reshape(batch, -1, terms)
    columns = b.transpose(*both, *axes, *left, *right).reshape(batch, terms, -1)
    order = both + left + right
    product: Array = (rows @ columns).reshape([max(a.shape[axis], b.shape[axis]) for axis in order])
    return product.transpose(sorted(range(len(order)), key=order.__getitem__))
