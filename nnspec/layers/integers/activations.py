"""Activations on integers. A function of one 8-bit value is a table of 256."""

import math

import numpy as np

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.activation import Activation
from nnspec.layers.integers.fields import Quantization
from nnspec.layers.integers.steps import INT32, IntegerSteps, Quantized
from nnspec.numerics import basic, fixed_point
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.typing import Array

_UINT8 = np.dtype(np.uint8)
_FIXED = {"softmax": (1 / 256, -128), "sigmoid": (1 / 256, -128), "tanh": (1 / 128, 0)}


def usual_quantization(activation: Activation) -> Quantization | None:
    """The one that the fixed-point form of a function gives, if it has such a form."""
    scale, zero_point = _FIXED.get(activation.type, (0, 0))
    return Quantization(scale=scale, zero_point=zero_point) if scale else None


def activate(steps: IntegerSteps, activation: Activation, x: Quantized) -> View:
    usual = usual_quantization(activation) if steps.rounding != "onnx" else None
    if usual and steps.to != usual:
        fix = f"scale {usual.scale:g} and zero point {usual.zero_point} in int8; leave `quantized` out"
        raise spec_error(f"an integer {activation.type} gives {fix}", "quantized")
    if activation.type == "softmax":
        return _softmax(steps, x, activation.softmax_axis(x.values.shape))
    if not activation.is_elementwise:
        raise spec_error(
            f"{activation.type} has no integer form; put a dequantize layer before it", "activation"
        )
    centred = np.arange(x.how.low, x.how.high + 1) - x.how.zero_point
    if usual:
        inner, is_inside = _in_fixed_point(centred, x.how.step, 4)
        function = fixed_point.sigmoid if activation.type == "sigmoid" else fixed_point.tanh
        table = np.where(is_inside, function.apply(inner), np.where(centred > 0, 127, -128))
    elif activation.type == "leaky_relu" and steps.rounding != "onnx":
        table = _leaky_relu(centred, x.how, steps.to, activation.options["slope"])
    elif activation.type == "hard_swish" and steps.rounding != "onnx":
        table = _hard_swish(centred, x.how, steps.to)
    else:
        reals = (centred * x.how.step).astype(np.float32)
        table = steps.nearest(ELEMENTWISE[activation.type][0].evaluate(reals, *activation.options.values()))
    return steps.look_up(
        table, steps.builder.map(basic.subtract, x.values, steps.number(x.how.low), dtype=_UINT8)
    )


def _in_fixed_point(
    centred: Array, step: float, whole_bits: int, closed: bool = False
) -> tuple[Array, Array]:
    """The real values with so many bits before the point, and which are small enough for that; the others are 0."""
    multiplier, shift = fixed_point.multiplier_and_shift(min(step * 2 ** (31 - whole_bits), 2**31 - 1))
    radius = math.floor((2**whole_bits - 1) * 2.0 ** (31 - whole_bits - shift))
    is_inside = abs(centred) < radius + closed
    return fixed_point.rescale.apply(centred * is_inside, np.int64(multiplier), np.int64(shift)), is_inside


def _leaky_relu(centred: Array, given: Quantization, to: Quantization, slope: float) -> Array:
    factors = (given.step / to.step, given.step * float(np.float32(slope)) / to.step)
    above, below = (
        fixed_point.rescale.apply(centred, *map(np.int64, fixed_point.multiplier_and_shift(f)))
        for f in factors
    )
    return np.asarray(np.clip(np.where(centred >= 0, above, below) + to.zero_point, to.low, to.high))


def _hard_swish(centred: Array, given: Quantization, to: Quantization) -> Array:
    """In 16 bits: x in the result's scale, times a gate that rises from 0 at −3 to 1 at 3."""
    fine, step = centred * 128, given.step / 128
    (size, size_shift), (slope, slope_shift) = map(_short_factor, (step / to.step, step / (3 / 2**15)))
    if size_shift > 0:
        raise spec_error("its scale is too small for that of its input", "quantized", "scale")

    def doubled(x: Array, times: int) -> Array:
        return np.asarray(np.clip(x << min(max(times, 0), 16), -(2**15), 2**15 - 1))

    ramp = (doubled(fine, slope_shift - 1) * slope + 2**14) >> 15
    ramp = doubled(ramp, 1) if slope_shift > 0 else fixed_point.halve.apply(ramp, np.int64(-slope_shift))
    product = ((ramp + 2**15) >> 1) * ((fine * size + 2**14) >> 15)
    scaled = fixed_point.halve.apply(np.sign(product) * (abs(product) >> 15), np.int64(-size_shift))
    return np.asarray(np.clip(scaled + to.zero_point, to.low, to.high))


def _short_factor(factor: float) -> tuple[int, int]:
    multiplier, shift = fixed_point.multiplier_and_shift(factor)
    return min((multiplier + 2**15) >> 16, 2**15 - 1), shift


def _softmax(integers: IntegerSteps, x: Quantized, axis: int) -> View:
    steps = integers.builder
    if x.values.shape[axis] >= 2**fixed_point.SUM_BITS:
        raise spec_error(
            f"an integer softmax takes fewer than {2**fixed_point.SUM_BITS:,} values", "activation"
        )
    inner, is_inside = _in_fixed_point(-np.arange(256), x.how.step, 5, closed=True)
    peak = steps.max(x.values.move_axis(axis, -1)).repeat(axis, (1,))
    gaps = steps.map(basic.subtract, peak, x.values, dtype=_UINT8)
    powers = integers.look_up(fixed_point.exp.apply(inner) * is_inside, gaps, INT32)
    total = steps.fold(fixed_point.add_power, 0, powers.move_axis(axis, -1)).repeat(axis, (1,))
    bit = steps.map(fixed_point.leading_bit, total)
    inverse = steps.map(fixed_point.inverse_of_sum, total, bit)
    return steps.map(fixed_point.probability, powers, inverse, bit, dtype=np.dtype(np.int8))
