"""The exponential, the logarithm and their relatives, from the operation set alone.

Every order of operations here is part of the format: docs/functions.md states it, and tests pin its bits.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from nnspec.numerics import coefficients
from nnspec.numerics.expression import Value, at_least, at_most, from_bits, to_bits, where
from nnspec.numerics.formula import Formula

_LN2 = 0.6931471805599453
_LOG2_E = 1.4426950408889634
_ERF_SLOPE = 1.1283791670955126  # 2/√π
_HEADROOM = 64
"""Both parts of a ratio are scaled by 2 to this power, so that only their quotient can be subnormal."""


def by_width(x: Value, float32: float, float64: float) -> float:
    return float32 if x.dtype.itemsize == 4 else float64


def clamp(x: Value, low: float, high: float) -> Value:
    return at_most(at_least(x, low), high)


def with_sign_of(x: Value, y: Value) -> Value:
    """y, negated where x has its sign bit set. It makes an odd function of one that is known for |x|."""
    return from_bits(to_bits(y) ^ (to_bits(x) & to_bits(x.like(-0.0))))


def polynomial(x: Value, table: Mapping[int, Sequence[float]]) -> Value:
    """By Horner's rule. A long one goes in pairs of terms, in powers of x², which halves the wait."""
    terms = [x.like(number) for number in table[8 * x.dtype.itemsize]]
    if len(terms) > 4:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    total = terms.pop()
    for term in reversed(terms):
        total = total * x + term
    return total


@Formula
def exp(x: Value) -> Value:
    """e^x"""
    return exp_of_sum(x, None)


def exp_of_sum(x: Value, rest: Value | None) -> Value:
    """e^(x + rest), where `rest` is what x is too short to hold."""
    x = clamp(x, by_width(x, -105, -746), by_width(x, 89, 710))
    k, exponent = nearest_integer(x * _LOG2_E, offset=_bias(x))
    head, tail = _remainder(x, k)
    if rest is not None:
        tail = tail - rest
    r = head - tail
    rough = 1 + head
    lost = (1 - rough) + head
    mantissa = rough + ((lost - tail) + (r * r) * polynomial(r, coefficients.EXP))
    # 2^k goes in two halves, because it may itself be out of range.
    half = exponent >> 1
    return mantissa * _power_of_two(half) * _power_of_two(exponent - half)


@exp.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * y


@Formula
def log(x: Value) -> Value:
    """ln x"""
    k, m = exponent_and_mantissa(x)
    f = m - 1
    s = f / (2 + f)
    z = s * s
    half_square = 0.5 * f * f
    high, low = coefficients.LN2[8 * x.dtype.itemsize]
    small = s * (half_square + z * polynomial(z, coefficients.LOG)) + k * low
    y = ((small - half_square) + f) + k * high
    return where(x > 0, where(x < math.inf, y, x), where(x.equals(0), -math.inf, math.nan))


@log.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy / x


def expm1_of_negative(x: Value) -> Value:
    """e^x − 1 for x ≤ 0."""
    x = at_least(x, -40)
    k, exponent = nearest_integer(x * _LOG2_E)
    r = x - k * _LN2  # The error of this product grows with −x, but e^x shrinks faster.
    scale = _power_of_two(exponent)
    return scale * (r + (r * r) * polynomial(r, coefficients.EXP)) + (scale - 1)


def log1p_of_fraction(t: Value) -> Value:
    """ln(1 + t) for 0 ≤ t ≤ 1."""
    # Spares a subnormal correction that changes nothing.
    f = where(t < by_width(t, 2.0**-25, 2.0**-54), 0, t)
    s = f / (2 + f)
    z = s * s
    return t - s * (f - z * polynomial(z, coefficients.LOG1P))


def exp_as_ratio(x: Value) -> tuple[Value, Value]:
    """Two numbers whose quotient is e^x, for x from −113 to 20 in float32 and from −752 to 45 in float64.

    A ratio needs half the terms of a polynomial, and is free to a caller that divides anyway.
    """
    k, exponent = nearest_integer(x * _LOG2_E, offset=_HEADROOM)
    head, tail = _remainder(x, k)
    r = head - tail
    z = r * r
    even, odd = polynomial(z, coefficients.EVEN), r * polynomial(z, coefficients.ODD)
    return (even + odd) * _power_of_two(exponent), (even - odd) * 2.0**_HEADROOM


def tanh_of_positive(a: Value) -> Value:
    """tanh a for a ≥ 0.

    With e^−2a = 2^k · e^−2r and b = r·coth(r) − r, e^−2r is b / (b + 2r). Nothing cancels where k is 0, and
    the denominator is never below the numerator.
    """
    a = at_most(a, by_width(a, 10, 20))
    k, exponent = nearest_integer(a * (-2 * _LOG2_E))
    r = a + k * (_LN2 / 2)
    z = r * r
    b = 1 + (z * polynomial(z, coefficients.COTH) - r)
    scaled = b * _power_of_two(exponent)
    numerator = 0.5 * (b - scaled) + r
    return numerator / (numerator + scaled)


def erfc_factor(a: Value) -> tuple[Value, Value]:
    """Two numbers whose quotient is erfc(a/√2) · e^(a²/2), for a ≥ 0."""
    q = polynomial(a, coefficients.TAIL_Q)
    return q, q + a * polynomial(a, coefficients.TAIL_P)


@Formula
def erf(x: Value) -> Value:
    """2/√π · ∫ e^(−t²) dt from 0 to x"""
    a = at_most(abs(x), 6)
    z = a * a
    p, q = erfc_factor(a * math.sqrt(2))
    return with_sign_of(x, where(a >= 1, 1 - exp(-z) * p / q, a + a * polynomial(z, coefficients.ERF)))


@erf.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * (_ERF_SLOPE * exp(-(x * x)))


def fraction_bits(x: Value) -> int:
    return int(np.finfo(x.dtype).nmant)


def _bias(x: Value) -> int:
    return int(np.finfo(x.dtype).maxexp) - 1


def nearest_integer(x: Value, offset: int = 0) -> tuple[Value, Value]:
    """k, the integer nearest to x, and bits that end in the biased exponent of 2^(k + offset).

    Adding a number so large that it has no fraction bits does the rounding.
    """
    shifter = 1.5 * 2.0 ** fraction_bits(x) + _bias(x) + offset
    shifted = x + shifter
    return shifted - shifter, to_bits(shifted)


def _power_of_two(exponent: Value) -> Value:
    return from_bits(exponent << fraction_bits(exponent))


def _remainder(x: Value, k: Value) -> tuple[Value, Value]:
    """x − k·ln 2 as head − tail, where the head is exact and the tail is small."""
    high, low = coefficients.LN2[8 * x.dtype.itemsize]
    return x - k * high, k * low


def exponent_and_mantissa(x: Value) -> tuple[Value, Value]:
    """k and m with x = 2^k · m and √½ ≤ m < √2, for a positive finite x."""
    width = fraction_bits(x)
    unit = 2.0**width  # From here up, the last bit of a float counts ones.
    subnormal = x < 2.0 ** (1 - _bias(x))
    root = to_bits(x.like(math.sqrt(0.5)))
    bits = to_bits(where(subnormal, x * unit, x)) + (to_bits(x.like(1)) - root)
    exponent = from_bits((bits >> width) | to_bits(x.like(unit)))
    k = exponent - where(subnormal, unit + _bias(x) + width, unit + _bias(x))
    return k, from_bits((bits & (2**width - 1)) + root)
