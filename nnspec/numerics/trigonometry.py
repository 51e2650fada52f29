"""The sine and the cosine. Their order of operations is part of the format: docs/functions.md states it."""

import math

from nnspec.numerics import coefficients
from nnspec.numerics.elementary import by_width, nearest_integer, polynomial, with_sign_of
from nnspec.numerics.expression import Value, at_most, from_bits, to_bits, where
from nnspec.numerics.formula import Formula

_TWO_OVER_PI = 0.6366197723675814


@Formula
def sin(x: Value) -> Value:
    """sin(x)"""
    return with_sign_of(x, _sine(abs(x), quarter_turns=0))


@sin.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * cos(x)


@Formula
def cos(x: Value) -> Value:
    """cos(x)"""
    return _sine(abs(x), quarter_turns=1)


@cos.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * -sin(x)


def _sine(a: Value, quarter_turns: int) -> Value:
    """sin(a + quarter_turns · π/2) for a ≥ 0."""
    r, rest, k_bits = _reduced(at_most(a, by_width(a, 2.0**28, 2.0**52)))
    z = r * r
    half = 0.5 * z
    rough = 1 - half
    sine = to_bits(r + (r * z * polynomial(z, coefficients.SIN) + rest * rough))
    cosine = to_bits(rough + (((1 - rough) - half) + (z * z * polynomial(z, coefficients.COS) - r * rest)))
    quadrant = k_bits + quarter_turns
    chosen = sine ^ ((sine ^ cosine) & (0 - (quadrant & 1)))
    sign = (quadrant & 2) << (8 * a.dtype.itemsize - 2)
    return where(a < math.inf, from_bits(chosen ^ sign), math.nan)


def _reduced(a: Value) -> tuple[Value, Value, Value]:
    """a as k·π/2 + r + rest: r, the rest, and bits whose last two are those of k.

    Near a multiple of π/2 nearly all bits cancel. So π/2 comes in short parts and k in two, whose products are exact.
    """
    parts = coefficients.HALF_PI[8 * a.dtype.itemsize]
    leading, trailing = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    shifter = by_width(a, 3 * 2.0**34, 3 * 2.0**77)  # Rounds to a multiple of 2^12 or 2^26
    coarse = (a * _TWO_OVER_PI + shifter) - shifter
    for part in leading:
        a = a - coarse * part
    # The exponent's bias is 3 modulo 4, which this offset makes up for.
    fine, k_bits = nearest_integer((a - coarse * trailing[0]) * _TWO_OVER_PI, offset=1)
    for part in leading:
        a = a - fine * part
    k, rest = coarse + fine, a.like(0)
    for part in trailing:
        before, product = a, k * part
        a = before - product
        rest = rest + ((before - a) - product)
    return a, rest, k_bits
