"""The steps of integer layers. All that depends only on scales is worked out here, once."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnspec.arrays import whole
from nnspec.errors import spec_error
from nnspec.ir.builder import Builder
from nnspec.ir.memory import View
from nnspec.layers.integers.fields import Quantization
from nnspec.numerics import basic, fixed_point
from nnspec.numerics.formula import Formula
from nnspec.typing import Array

INT32 = np.dtype(np.int32)
_MOST_SHIFT = 30


class Quantized(NamedTuple):
    values: View
    how: Quantization


class IntegerSteps:
    """Writes one layer's integer steps. Each result has the quantization `to`, and is at least `low`."""

    def __init__(self, steps: Builder, rounding: str, to: Quantization, rectifies: bool = False) -> None:
        self.builder, self.rounding, self.to = steps, rounding, to
        self.low = to.zero_point if rectifies else to.low
        self._dtype = np.dtype(to.dtype)

    def number(self, values: Any, dtype: Any = INT32) -> View:
        return self.builder.constant(np.asarray(values), np.dtype(dtype))

    @property
    def _ends(self) -> tuple[View, View, View]:
        return self.number(self.to.zero_point), self.number(self.low), self.number(self.to.high)

    def factor(
        self,
        factors: float | Array,
        split: Callable[[float], tuple[int, ...]] = fixed_point.multiplier_and_shift,
    ) -> tuple[View, ...]:
        """Real factors as multipliers and shifts."""
        parts = np.array([split(f) for f in np.ravel(factors).tolist()])
        *multipliers, shifts = parts.T.reshape(-1, *np.shape(factors))
        if shifts.max() > _MOST_SHIFT:
            raise spec_error("its scale is too small for that of its input", "quantized", "scale")
        return *map(self.number, multipliers), self.number(shifts, np.int8)

    def requantize(self, sums: View, factors: float | Array) -> View:
        return self._finish(fixed_point.requantize, sums, *self.factor(factors))

    def _finish(self, formula: Formula, *operands: View) -> View:
        """By a formula whose last arguments are the result's zero point and its ends."""
        return self.builder.map(formula, *operands, *self._ends, dtype=self._dtype)

    def from_sums(
        self, sums: View, step: float, weight_scales: Array, is_dense: bool, in_vectors: Array
    ) -> View:
        """Weighted sums, in the result's scale. The float32 `weight_scales` stretch against them.

        So does `in_vectors`, which tells the neurons that LiteRT's default kernels round with vector instructions.
        """
        scales = weight_scales.flat[0] if (weight_scales == weight_scales.flat[0]).all() else weight_scales
        if self.rounding == "onnx":
            narrow = np.asarray(scales * np.float32(step) / np.float32(self.to.step))
            return self._finish(fixed_point.requantize_in_floats, sums, self.builder.constant(narrow))
        factors = np.asarray(scales, np.float64) * step / self.to.step
        if self.rounding == "litert_reference" and is_dense:
            wide = self.factor(factors, fixed_point.wide_multiplier_and_shift)
            return self._finish(fixed_point.requantize_as_doubles, sums, *wide)
        if self.rounding != "litert" or not in_vectors.any():
            return self.requantize(sums, factors)
        if in_vectors.all():
            return self._finish(fixed_point.requantize_ties_up, sums, *self.factor(factors))
        ties_up = self.number(in_vectors, np.int8)
        return self._finish(fixed_point.requantize_either_way, sums, *self.factor(factors), ties_up)

    def quantize(self, x: View) -> View:
        formula = fixed_point.quantize_ties_even if self.rounding == "onnx" else fixed_point.quantize
        return self._finish(formula, x, self.builder.constant(self.to.step))

    def convert(self, x: Quantized) -> View:
        """The same real values, as near as the result's integers come."""
        if x.how == self.to:
            return self.hold(x.values)
        if self.rounding == "onnx":
            return self.quantize(dequantize(self.builder, x))
        zero, factor = self.number(x.how.zero_point), self.factor(x.how.step / self.to.step)
        return self._finish(fixed_point.move, x.values, zero, *factor)

    def hold(self, q: View, low: Any = None, high: Any = None) -> View:
        low, high = (
            np.maximum(self.low, self.low if low is None else low),
            self.to.high if high is None else high,
        )
        if np.all(low == self.to.low) and np.all(high == self.to.high):
            return q
        return self.builder.map(fixed_point.hold, q, self.number(low), self.number(high))

    def nearest(self, values: Array) -> Array:
        """The result's integers for some real numbers."""
        formula = fixed_point.quantize_ties_even if self.rounding == "onnx" else fixed_point.quantize
        ends = (np.int32(n) for n in (self.to.zero_point, self.to.low, self.to.high))
        return formula.apply(np.asarray(values, np.float32), np.float32(self.to.step), *ends)

    def join(self, operation: Formula, a: Quantized, b: Quantized) -> View:
        """`basic.add`, `subtract` or `multiply`."""
        if operation is basic.multiply:
            return self._multiply(a, b)
        shared = 2 * max(a.how.step, b.how.step)
        terms = (
            self.builder.map(
                fixed_point.widen,
                x.values,
                self.number(x.how.zero_point),
                *self.factor(x.how.step / shared),
                dtype=INT32,
            )
            for x in (a, b)
        )
        total = self.builder.map(operation, *terms)
        return self.requantize(total, shared / (2**fixed_point.HEADROOM * self.to.step))

    def _multiply(self, a: Quantized, b: Quantized) -> View:
        operands = (view for x in (a, b) for view in (x.values, self.number(x.how.zero_point)))
        product = self.builder.map(fixed_point.centred_product, *operands, dtype=INT32)
        return self.requantize(product, a.how.step * b.how.step / self.to.step)

    def total(self, values: View, axes: int, start: int = 0) -> View:
        if math.prod(values.shape[-axes:]) > 2**23:
            raise spec_error("it adds more integers than 32 bits can hold")
        return self.builder.fold(
            basic.add, start, values, axes=axes, out=self.builder.new(values.shape[:-axes], INT32)
        )

    def average(self, totals: View, counts: View) -> View:
        return self.builder.map(fixed_point.average, totals, counts, *self._ends[1:], dtype=self._dtype)

    def sum_or_mean(self, x: Quantized, axes: int, divides: bool) -> View:
        count = math.prod(x.values.shape[-axes:])
        total = self.total(x.values, axes, -x.how.zero_point * count)
        multiplier, shift = fixed_point.multiplier_and_shift(x.how.step / self.to.step)
        if divides:  # The division joins the multiplier, which grows first so that it loses few digits.
            grown = min(count.bit_length() - 1, 31 + shift)
            multiplier, shift = (multiplier << grown) // count, shift - grown
        factor = self.number(multiplier), self.number(min(shift, _MOST_SHIFT))
        return self._finish(fixed_point.requantize, total, *factor)

    def look_up(self, table: Array, places: View, dtype: Any = None) -> View:
        return self.builder.take(self.number(table, dtype or self._dtype), places, 0)


def dequantize(steps: Builder, x: Quantized) -> View:
    zero = steps.constant(x.how.zero_point, INT32)
    return steps.map(fixed_point.dequantize, x.values, steps.constant(x.how.step), zero)


def given_integers(given: Any, shape: Sequence[int], dtype: Any, *field: str) -> Array:
    """A parameter that lowering needs the values of. Zeros stand in where its shape is wrong, which is reported."""
    values = given_numbers(given, shape, 0, *field)
    try:
        return whole(values, np.dtype(dtype))
    except ValueError as error:
        raise spec_error(str(error), *field) from None


def given_numbers(given: Any, shape: Sequence[int], otherwise: float, *field: str) -> Array:
    if not isinstance(given, np.ndarray | float):
        raise spec_error("an integer layer needs its numbers given; `nnspec quantize` works them out", *field)
    if isinstance(given, np.ndarray) and given.size == math.prod(shape):
        return given.reshape(shape)
    return np.broadcast_to(given if isinstance(given, float) else otherwise, shape)
