"""The exponential and the logarithm, from the operation set alone."""

import math

import numpy as np

from nnspec.numerics.expression import Value, at_least, at_most, from_bits, to_bits, where
from nnspec.numerics.formula import Formula


@Formula
def exp(x: Value) -> Value:
    """e^x"""
    info = np.finfo(x.dtype)
    limit = 104 if info.bits == 32 else 746
    x = at_most(at_least(x, -limit), limit)
    shifter = 1.5 * 2.0**info.nmant + 2 * (info.maxexp - 1)
    n = x * (1 / math.log(2)) + shifter
    k = n - shifter
    r = (x - k * 0.693359375) - k * -2.1219444005469057e-4
    p = x.like(1 / math.factorial(13))
    for i in range(12, -1, -1):
        p = p * r + 1 / math.factorial(i)
    half = to_bits(n) >> 1
    return p * from_bits(half << info.nmant) * from_bits((to_bits(n) - half) << info.nmant)


@exp.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy * y


@Formula
def log(x: Value) -> Value:
    """ln x"""
    info = np.finfo(x.dtype)
    root = to_bits(x.like(math.sqrt(0.5)))
    bits = to_bits(x) + (to_bits(x.like(1)) - root)
    big = x.like(2.0**info.nmant)
    k = from_bits((bits >> info.nmant) | to_bits(big)) - (2.0**info.nmant + info.maxexp - 1)
    f = from_bits((bits & (2**info.nmant - 1)) + root) - 1
    s = f / (2 + f)
    p = x.like(0)
    for i in range(23, 0, -2):
        p = p * (s * s) + 2 / i
    y = k * math.log(2) + s * p
    return where(x > 0, where(x < math.inf, y, x), where(x.equals(0), -math.inf, math.nan))


@log.gradient("x")
def _(dy: Value, y: Value, x: Value) -> Value:
    return dy / x
