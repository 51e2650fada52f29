"""Roots and powers. Their order of operations is part of the format: docs/functions.md states it.

x^p is e^(p · ln x), which multiplies the error of the logarithm by up to 745. So the logarithm is carried as the
sum of two floats.
"""

import math

from nnspec.numerics import coefficients
from nnspec.numerics.elementary import (
    by_width,
    clamp,
    exp_of_sum,
    exponent_and_mantissa,
    log,
    polynomial,
    with_sign_of,
)
from nnspec.numerics.expression import Value, is_nan, sqrt, where
from nnspec.numerics.formula import Formula
from nnspec.numerics.piecewise import nearest

Pair = tuple[Value, Value]
"""A rounded result, and what the rounding lost."""


@Formula.named("sqrt")
def root(x: Value) -> Value:
    """√x"""
    return sqrt(x)


@root.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy / (y + y)


@Formula
def power(x: Value, p: Value) -> Value:
    """x^p, with the special cases of IEEE 754"""
    a, reach = abs(x), by_width(x, 2.0**32, 2.0**64)
    held = clamp(p, -reach, reach)
    high, low = _long_log(a)
    product, lost = _exact_product(held, high)
    # The rest is only large where the result is 0 or infinite whatever it is.
    size = exp_of_sum(product, clamp(lost + held * low, -0.001, 0.001))
    size = where(a.equals(0), where(p > 0, 0, math.inf), size)
    size = where(a.equals(math.inf), where(p > 0, math.inf, 0), size)
    half = 0.5 * p
    if_whole = where(nearest(half).equals(half), size, with_sign_of(x, size))
    y = where(nearest(p).equals(p), if_whole, where((x < 0) & (a < math.inf), math.nan, size))
    return where(x.equals(1) | p.equals(0), 1, where(is_nan(x) | is_nan(p), math.nan, y))


@power.gradient("x")
def _(dy: Value, y: Value, x: Value, p: Value) -> Value:
    return where(p.equals(0), 0, dy * (p * power(x, p - 1)))


@power.gradient("p")
def _(dy: Value, y: Value, x: Value, p: Value) -> Value:
    return where(x.equals(0) & (p >= 0), 0, dy * (y * log(x)))


def _long_log(x: Value) -> Pair:
    """ln x for a positive finite x, as k·ln 2 + 2s + 2s³/3 + …, with s = (m − 1) / (m + 1)."""
    k, m = exponent_and_mantissa(x)
    f = m - 1
    bottom, bottom_lost = _exact_sum(f.like(2), f)
    s = f / bottom
    back, back_lost = _exact_product(s, bottom)
    s_lost = (((f - back) - back_lost) - s * bottom_lost) / bottom
    z, z_lost = _exact_product(s, s)
    cube, cube_lost = _exact_product(z, s)
    third = cube / 1.5
    third_lost = (((cube - third) - 0.5 * third) + (cube_lost + z_lost * s)) / 1.5
    high, low = coefficients.LN2[8 * x.dtype.itemsize]
    series = cube * z * polynomial(z, coefficients.LONG_LOG)
    small = third_lost + (s_lost + s_lost) / (1 - z) + k * low + series
    first, first_lost = _exact_sum(k * high, s + s)
    second, second_lost = _exact_sum(first, third)
    return _exact_sum(second, (first_lost + second_lost) + small)


def _exact_sum(larger: Value, smaller: Value) -> Pair:
    total = larger + smaller
    return total, (larger - total) + smaller


def _exact_product(a: Value, b: Value) -> Pair:
    """Dekker's product, which needs no fused multiply-add."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low


def _halves(x: Value) -> Pair:
    scaled = x * by_width(x, 2**12 + 1, 2**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high
