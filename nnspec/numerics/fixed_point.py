"""The arithmetic of quantized networks, as formulas on integers. docs/integers.md defines it in words.

A fraction is an integer that stands for itself divided by 2³¹, unless fewer bits after the point are named.
"""

import math

from nnspec.numerics.elementary import with_sign_of
from nnspec.numerics.expression import Value, at_least, at_most, is_nan, to_integer, to_real, where
from nnspec.numerics.formula import Formula
from nnspec.numerics.piecewise import nearest

_ONE = 2**31 - 1
"""The largest fraction, which stands in for 1."""


def multiplier_and_shift(factor: float) -> tuple[int, int]:
    """`factor` as a fraction from 1/2 up, times 2 to the power of the shift."""
    fraction, shift = math.frexp(factor)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    return (0, 0) if shift < -31 else (multiplier, shift)


def wide_multiplier_and_shift(factor: float) -> tuple[int, int, int]:
    """All 53 bits of `factor`: the first 31 as a fraction, the other 22, and the shift."""
    fraction, shift = math.frexp(factor)
    return (0, 0, 0) if shift < -31 else (*divmod(int(fraction * 2**53), 2**22), shift)


def _times(a: Value, b: Value | int) -> Value:
    """By a fraction, with ties up."""
    return (a * b + 2**30) >> 31


def _halved(x: Value, times: Value | int, ties_up: bool = False) -> Value:
    """Divided by 2 to this power, with ties away from zero."""
    half = (x.like(1) << times) >> 1
    return (x + (half if ties_up else where((x < 0) & (half > 0), half - 1, half))) >> times


def _clamped(x: Value, low: Value | int, high: Value | int) -> Value:
    return at_most(at_least(x, low), high)


def _doubled(x: Value, shift: Value) -> Value:
    """Where a runtime's 32 bits would overflow, this stays at their end."""
    return _clamped(x * (x.like(1) << at_least(shift, 0)), -_ONE - 1, _ONE)


# The ways to multiply by a real factor


@Formula
def rescale(x: Value, multiplier: Value, shift: Value) -> Value:
    """x · multiplier · 2^(shift − 31), rounded twice: with ties up, and then away from zero"""
    return _halved(_times(_doubled(x, shift), multiplier), at_least(-shift, 0))


@Formula
def rescale_ties_up(x: Value, multiplier: Value, shift: Value) -> Value:
    """x · multiplier · 2^(shift − 31), rounded twice with ties up"""
    return _halved(_times(_doubled(x, shift), multiplier), at_least(-shift, 0), ties_up=True)


@Formula
def rescale_in_floats(x: Value, factor: Value) -> Value:
    """x · factor in floating point, with ties to even"""
    return to_integer(nearest(_clamped(to_real(x) * factor, -512, 512)))


def _requantizing(way: Formula) -> Formula:
    def requantize(x: Value, multiplier: Value, shift: Value, zero: Value, low: Value, high: Value) -> Value:
        """x in the result's scale, plus its zero point, and held between low and high"""
        return _clamped(way(x, multiplier, shift) + zero, low, high)

    return Formula(requantize, way.name.replace("rescale", "requantize"))


requantize, requantize_ties_up = map(_requantizing, (rescale, rescale_ties_up))


@Formula
def requantize_in_floats(x: Value, factor: Value, zero: Value, low: Value, high: Value) -> Value:
    """x in the result's scale, plus its zero point, and held between low and high"""
    return _clamped(rescale_in_floats(x, factor) + zero, low, high)


@Formula
def requantize_either_way(
    x: Value, multiplier: Value, shift: Value, ties_up: Value, zero: Value, low: Value, high: Value
) -> Value:
    """x · multiplier · 2^(shift − 31), rounded twice, plus the zero point, and held between low and high"""
    scaled = where(ties_up > 0, rescale_ties_up(x, multiplier, shift), rescale(x, multiplier, shift))
    return _clamped(scaled + zero, low, high)


@Formula
def requantize_as_doubles(
    x: Value, multiplier: Value, rest: Value, shift: Value, zero: Value, low: Value, high: Value
) -> Value:
    """x · (multiplier + rest / 2²²) · 2^(shift − 31) in float64, rounded with ties away from zero, plus zero"""
    size = where(x < 0, -x, x)
    upper, lower = size * multiplier, size * rest
    # A product that is within half a float64's last place of a tie becomes that tie.
    nudge = (x.like(1) << leading_bit((upper + (lower >> 22)) >> 30)) >> 1
    whole = _halved(upper + ((lower + nudge) >> 22), 31 - shift, ties_up=True)
    return _clamped(where(x < 0, -whole, whole) + zero, low, high)


# Between reals and integers


@Formula
def quantize(x: Value, scale: Value, zero: Value, low: Value, high: Value) -> Value:
    """round(x / scale) + zero, with ties away from zero, held between low and high"""
    steps = _in_steps(x, scale)
    whole = to_real(to_integer(steps))
    return _clamped(
        to_integer(where(abs(steps - whole) < 0.5, whole, whole + with_sign_of(steps, x.like(1)))) + zero,
        low,
        high,
    )


@Formula
def quantize_ties_even(x: Value, scale: Value, zero: Value, low: Value, high: Value) -> Value:
    """round(x / scale) + zero, with ties to even, held between low and high"""
    return _clamped(to_integer(nearest(_in_steps(x, scale))) + zero, low, high)


def _in_steps(x: Value, scale: Value) -> Value:
    return where(is_nan(x), 0.0, _clamped(x / scale, -512, 512))


@Formula
def dequantize(q: Value, scale: Value, zero: Value) -> Value:
    return to_real(q - zero) * scale


# Layers


@Formula
def hold(q: Value, low: Value, high: Value) -> Value:
    """q held between low and high"""
    return _clamped(q, low, high)


@Formula
def move(
    q: Value, zero: Value, multiplier: Value, shift: Value, new_zero: Value, low: Value, high: Value
) -> Value:
    """q in another scale"""
    return requantize(q - zero, multiplier, shift, new_zero, low, high)


@Formula
def halve(x: Value, times: Value) -> Value:
    """x / 2^times, with ties away from zero"""
    return _halved(x, times)


HEADROOM = 20
"""The bits by which the terms of a sum grow before they come to one scale."""


@Formula
def widen(q: Value, zero: Value, multiplier: Value, shift: Value) -> Value:
    """a term of a sum, in the scale that both terms share"""
    return rescale((q - zero) * 2**HEADROOM, multiplier, shift)


@Formula
def centred_product(a: Value, a_zero: Value, b: Value, b_zero: Value) -> Value:
    return (a - a_zero) * (b - b_zero)


@Formula
def average(total: Value, count: Value, low: Value, high: Value) -> Value:
    """total / count, with ties away from zero"""
    half = count >> 1
    return _clamped(where(total > 0, total + half, total - half) / count, low, high)


# Functions


def _exp(x: Value, whole_bits: int) -> Value:
    """e^x for x ≤ 0: a series round −1/8, times a factor for each higher bit of x."""
    point = 31 - whole_bits
    quarter = 1 << point - 2
    rest = (x & (quarter - 1)) - quarter
    y = rest * 2**whole_bits + 2**28
    square = _times(y, y)
    higher = _times(_halved(_times(square, square), 2) + _times(square, y), _fraction(1 / 3))
    power = _times(y + _halved(higher + square, 1), _EXP_OF_MINUS[-3]) + _EXP_OF_MINUS[-3]
    for bit in range(-2, whole_bits):
        power = where(((rest - x) & (1 << point + bit)) > 0, _times(power, _EXP_OF_MINUS[bit]), power)
    return where(x.equals(0), _ONE, power)


def _fraction(number: float) -> int:
    return round(number * 2**31)


_EXP_OF_MINUS = dict(
    enumerate((1895147668, 1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242), -3)
)
"""e^(−2^n) as a fraction, by n."""


def _two_over_one_plus(x: Value) -> Value:
    """2 / (1 + x) with 29 bits after the point, by three steps of Newton's method."""
    half = (x + 2**31) >> 1
    guess = _times(half, _fraction(-32 / 17 / 4)) + _fraction(48 / 17 / 4)
    for _ in range(3):
        guess = guess + _times(guess, 2**29 - _times(half, guess)) * 4
    return guess


def _reciprocal(x: Value) -> Value:
    """1 / (1 + x)"""
    return at_most(_two_over_one_plus(x) * 2, _ONE)


@Formula
def sigmoid(x: Value) -> Value:
    """For x with 27 bits after the point, in steps of 1/256 from −128."""
    upper = _reciprocal(_exp(-abs(x), 4))
    return at_most(_halved(where(x > 0, upper, where(x < 0, _ONE - upper, 2**30)), 23) - 128, 127)


@Formula
def tanh(x: Value) -> Value:
    """For x with 27 bits after the point, in steps of 1/128."""
    upper = at_most((_two_over_one_plus(_exp(-abs(x), 5)) - 2**29) * 4, _ONE)
    return at_most(_halved(where(x > 0, upper, where(x < 0, -upper, 0)), 24), 127)


@Formula
def exp(x: Value) -> Value:
    """For x ≤ 0 with 26 bits after the point."""
    return _exp(x, 5)


SUM_BITS = 12
"""The bits before the point in a softmax's sum, which so holds 4,095 terms."""


@Formula
def add_power(total: Value, power: Value) -> Value:
    return total + _halved(power, SUM_BITS)


@Formula
def leading_bit(x: Value) -> Value:
    """the place of the highest 1 among 32 bits"""
    place = x.like(0)
    for step in (16, 8, 4, 2, 1):
        place = where((x >> (place + step)) > 0, place + step, place)
    return place


@Formula
def inverse_of_sum(total: Value, bit: Value) -> Value:
    """1 over the sum as it is with its highest 1 before the point"""
    return _reciprocal((total << (31 - bit)) - 2**31)


@Formula
def probability(power: Value, inverse: Value, bit: Value) -> Value:
    """power / sum, in steps of 1/256 from −128"""
    return at_most(_halved(_times(power, inverse), bit + (SUM_BITS - 8)) - 128, 127)
