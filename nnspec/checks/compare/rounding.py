"""Running steps in float64 as a sound port might have run them.

In a probe, every value that a port would round or print moves up or down by the most that it could have moved.
The steps then carry those errors as they would the port's, so cancellation, kinks and softmax need no rules.
Nothing here promises bits, so sums are free to use BLAS.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from nnspec.compiler.losses import binary_cross_entropy, by_binary_probability
from nnspec.ir.interpret import Interpreter
from nnspec.ir.memory import Buffer, View
from nnspec.ir.program import Program
from nnspec.ir.steps import Dot, Fold, Gather, Map, RowSum, Scatter, operations
from nnspec.numerics import basic
from nnspec.numerics.activations import sigmoid, tanh
from nnspec.numerics.elementary import exp
from nnspec.numerics.formula import Formula
from nnspec.typing import Array, DType, Shape

_FLOAT64 = np.dtype(np.float64)
_ROUNDED = frozenset({"add", "subtract", "multiply", "divide", "sqrt", "call"})
_LIBRARY_FUNCTION = 8
"""A formula with more operations than this stands for a call of a maths library in the port."""

_QUICKER: dict[Formula, Callable[..., Array]] = {
    exp: np.exp,
    tanh: np.tanh,
    sigmoid: lambda x: 1 / (1 + np.exp(-x)),
}

Distortions = Mapping[Buffer, Callable[[Array], Array]]
"""What becomes of some buffers' values, as (probes, rows, size), before they are read."""


class Probes(Interpreter):
    """An interpreter whose lanes are (probes, rows). With a `unit` of 0 there are no errors."""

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
        super().__init__({}, (count, 0), _FLOAT64)
        self._program, self._count, self._unit = program, count, unit
        self._noise, self._reach, self._distortions = noise, reach, distortions
        (self._result,) = (view.buffer for view in program.outputs.values())
        self._total, self._total_sizes = np.zeros(
            (2, self._result.size * (self._result.role == "total"), count, 1)
        )
        self._last_writers = {
            operation.out.buffer: step
            for step in (program.steps if distortions else ())
            for operation in operations((step,))
            if operation.out.buffer in distortions and operation.out.buffer.role == "row"
        }

    def replay(self, inputs: Mapping[str, tuple[Array, Array | float]], rows: int) -> None:
        """Run a block of rows, given each input's values and radius."""
        program, self.lanes = self._program, (self._count, rows)
        self.arrays = {self._result: self._total} if self._result.role == "total" else {}
        for name, (values, radius) in inputs.items():
            given = values.T[:, None]
            if self._unit:
                given = self._moved(given, np.broadcast_to(radius, values.shape).T[:, None])
            self._store(program.inputs[name].buffer, given)
        for step, finished in zip(program.steps, program.last_uses(), strict=True):
            self.run(step)
            for buffer in (buffer for buffer, last in self._last_writers.items() if last is step):
                self._store(buffer, self.arrays[buffer])
            for buffer in finished:
                if buffer is not self._result:
                    del self.arrays[buffer]

    def resume(self, start: int, arrays: Mapping[Buffer, Array], rows: int) -> None:
        """Run the steps from `start` on, given all that those before have left. Every value is kept."""
        self.lanes, self.arrays = (self._count, rows), dict(arrays)
        for step in self._program.steps[start:]:
            self.run(step)

    def result(self, rows: int) -> Array:
        """As (probes, rows, size): that of the last block or, for a total, of all the `rows` that have been run."""
        if self._result.role == "total":
            self._store(self._result, self._summed([self._total, self._total_sizes], rows))
        return np.ascontiguousarray(self.arrays[self._result].transpose(1, 2, 0))

    def __getitem__(self, view: View) -> Array:
        if view.buffer.role == "constant" and view.buffer not in self.arrays:
            self._store(view.buffer, self._program.constants[view.buffer].reshape(-1, 1, 1))
        return super().__getitem__(view)

    def _held(self, view: View) -> DType:
        return _FLOAT64  # It holds any integer of 32 bits, and their sums of products.

    def map(self, step: Map | Scatter | RowSum, operands: list[Array]) -> Array:
        formula = step.formula
        if formula is not formula.general:  # On integers, which every port computes exactly.
            return formula.evaluate(
                *(x.astype(view.buffer.dtype) for x, view in zip(operands, step.operands, strict=False))
            )
        evaluate = _QUICKER.get(formula, formula.evaluate)
        if not self._unit or not _rounds(formula):
            return evaluate(*operands)
        # An error in each operand covers any way of arranging the formula, and constants rounded to float32.
        unit, named = self._unit, dict(zip(formula.arguments, operands, strict=True))
        radii = {name: unit * np.abs(values) for name, values in named.items()}
        if formula in (binary_cross_entropy, by_binary_probability):  # Ports take 1 − p from a rounded p.
            radii["x"] = radii["x"] + unit * (1 + np.exp(np.minimum(named["x"], -math.log(unit))))
        y = evaluate(*(self._moved(values, radii[name]) for name, values in named.items()))
        if formula.operations(_FLOAT64) <= _LIBRARY_FUNCTION:
            return self._moved(y, unit * np.abs(y))
        # Textbook forms such as 1 + erf(x) and e^x − 1 are accurate next to 1, and not next to their result.
        # The factor is for PyTorch, whose float32 GELU strays by 1e-6.
        floor = 3 * (1 + np.minimum(np.abs(named.get("x", 0.0)), 8)) * np.abs(named.get("dy", 1.0))
        return self._moved(y, unit * (3 * np.abs(y) + (0 if formula is exp else floor)))

    def dot(self, step: Dot, operands: list[Array], shape: Shape) -> Array:
        sums = self._sums(operands[:2], _window(operands[0], shape))
        if step.bias:
            sums = [part + term for part, term in zip(sums, (operands[2], np.abs(operands[2])), strict=False)]
        return self._summed(sums, math.prod(step.terms)) if step.out.buffer.dtype.kind == "f" else sums[0]

    def fold(self, step: Fold, operands: list[Array], shape: Shape) -> Array:
        axes = _window(operands[0], shape)
        if step.out.buffer.dtype.kind != "f":
            is_plain = step.formula.general in (basic.add, basic.maximum, basic.minimum)
            return super().fold(
                step._replace(formula=step.formula.general) if is_plain else step, operands, shape
            )
        if step.formula is basic.add:
            return step.start + self._summed(self._sums(operands, axes), math.prod(step.window))
        if step.formula is basic.maximum:
            return np.asarray(operands[0].max(axes, initial=step.start))
        return super().fold(step, operands, shape)

    def gather(self, step: Gather, table: Array, indices: Array) -> Array:
        return super().gather(step, table, np.rint(indices))  # No port rounds an index.

    def scatter(self, step: Scatter, out: Array, operands: list[Array]) -> None:
        count = len(step.arguments)
        terms, indices = self.map(step, operands[:count]), map(np.rint, operands[count:])
        if self._unit:  # Each term carries its part of the error of adding them in any order.
            meeting = math.prod((step.indices.shape if step.indices else step.out.shape)[: step.ordered])
            terms = self._moved(terms, self._unit * (1.5 + meeting) * np.abs(terms))
        super().scatter(step._replace(formula=basic.copy), out, [terms, *indices])

    def row_sum(self, step: RowSum, out: Array, operands: list[Array]) -> None:
        factors = operands if step.formula is basic.multiply else [self.map(step, operands)]
        factors = [np.broadcast_to(factor, (*factor.shape[:-1], self.lanes[-1])) for factor in factors]
        sums = self._sums(factors, (out.ndim - 1,))
        for total, part in zip((out, step.out.array(self._total_sizes)), sums, strict=False):
            total[..., 0] += part

    def _store(self, buffer: Buffer, values: Array) -> None:
        values = np.asarray(values, _FLOAT64)
        if change := self._distortions.get(buffer):
            values = change(values.transpose(1, 2, 0)).transpose(2, 0, 1)
        self.arrays[buffer] = np.ascontiguousarray(values)

    def _moved(self, values: Array, radius: Array | float) -> Array:
        """Each value plus or minus its radius.

        Equal values often carry equal errors, which add up instead of cancelling. So in every other probe the
        sign is a hash of the value, and in the rest it is random.
        """
        signs = self._noise.random_raw((*values.shape[:-2], self._count, values.shape[-1]))
        factor, offset = self._noise.random_raw((2, (self._count + 1) // 2, 1))
        signs[..., ::2, :] = values[..., ::2, :].view(np.uint64) * (factor | np.uint64(1)) + offset
        return np.asarray(values + np.copysign(self._reach * radius, signs.view(_FLOAT64)))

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


def _window(operand: Array, shape: Shape) -> tuple[int, ...]:
    """The operand's axes between those of the result and the two of the lanes."""
    return tuple(range(len(shape) - 2, operand.ndim - 2))


@cache
def _rounds(formula: Formula) -> bool:
    """Whether it does more than compare and choose."""
    start = [False] * len(formula.arguments)
    return formula.replay(_FLOAT64, start, lambda node, found: node.operation in _ROUNDED or any(found))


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
