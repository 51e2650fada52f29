"""The second implementation's integer layers, written from docs/integers.md, in Python's own integers."""

import ast
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from conformance.cells import activate, choice
from conformance.formulas import parse
from conformance.layers import Layer, pad

ONE = 2**31 - 1
USUAL = {"softmax": (1 / 256, -128), "sigmoid": (1 / 256, -128), "tanh": (1 / 128, 0)}


class Scale(NamedTuple):
    size: float
    zero: int = 0
    dtype: str = "int8"


def each(function, *arrays):
    return np.frompyfunc(function, len(arrays), 1)(*(np.asarray(a).astype(object) for a in arrays))


def up(x):
    return math.floor(Fraction(x) + Fraction(1, 2))


def away(x):
    return up(x) if x >= 0 else -up(-x)


def held(x, bits):
    return min(max(x, -(2 ** (bits - 1))), 2 ** (bits - 1) - 1)


def product(a, b):
    return up(Fraction(a * b, 2**31))


def shifted(a, n, ties=away):
    return ties(Fraction(a, 2**n))


def parts(factor):
    fraction, s = math.frexp(factor)
    m = up(fraction * 2**31)
    m, s = (2**30, s + 1) if m == 2**31 else (m, s)
    return (0, 0) if s < -31 else (m, s)


def by_parts(x, m, s, ties=away):
    return shifted(product(held(x * 2 ** max(s, 0), 32), m), max(-s, 0), ties)


def rescale(x, factor, ties=away):
    return by_parts(x, *parts(factor), ties)


def argument(x, scale, w):
    """v, and the radius."""
    factor = min(scale * 2 ** (31 - w), ONE)
    return rescale(x, factor), math.floor((2**w - 1) * 2.0 ** (31 - w - parts(factor)[1]))


def exponential(v, w):
    q, c = 2 ** (29 - w), 1895147668
    r = v % q - q
    y = r * 2**w + 2**28
    y2 = product(y, y)
    p = y + shifted(product(shifted(product(y2, y2), 2) + product(y2, y), 715827883) + y2, 1)
    e = c + product(p, c)
    for bit, f in enumerate((1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242)):
        e = product(e, f) if (r - v) & (q << bit) else e
    return e if v else ONE


def divided(a):
    h = (a + 2**31) // 2
    g = 1515870810 + product(h, -1010580540)
    for _ in range(3):
        g += 4 * product(g, 2**29 - product(h, g))
    return g


def squashed(name, x, scale):
    v, radius = argument(x, scale, 4)
    if abs(x) >= radius:
        return 127 if x > 0 else -128
    if name == "tanh":
        u = min(4 * (divided(exponential(-abs(v), 5)) - 2**29), ONE)
        return shifted(u * ((v > 0) - (v < 0)), 24)
    u = min(2 * divided(exponential(-abs(v), 4)), ONE)
    return shifted(u if v > 0 else ONE - u if v else 2**30, 23) - 128


def softmax(row, scale):
    gaps = [x - int(row.max()) for x in row.tolist()]
    arguments = [argument(x, scale, 5) for x in gaps]
    powers = [
        exponential(v, 5) if -x <= radius else 0 for x, (v, radius) in zip(gaps, arguments, strict=True)
    ]
    t = sum(shifted(e, 12) for e in powers)
    b = t.bit_length() - 1
    i = min(2 * divided(t * 2 ** (31 - b) - 2**31), ONE)
    return [shifted(product(e, i), b + 4) - 128 for e in powers]


def hard_swish(x, scale, to):
    def times(a, m):
        return up(Fraction(a * min((m + 2**15) // 2**16, 2**15 - 1), 2**15))

    (first_m, first_s), (m, s) = parts(scale / (128 * to)), parts(scale / 128 / (3 / 2**15))
    r = held(2 * times(held(128 * x * 2 ** (s - 1), 16), m), 16) if s > 0 else shifted(times(128 * x, m), -s)
    return shifted(int(Fraction((r + 2**15) // 2 * times(128 * x, first_m), 2**15)), -first_s)


def real(q, scale, dtype):
    return (q.astype(np.int64) - scale.zero).astype(dtype) * np.array(scale.size, dtype)


class IntegerLayer:
    def __init__(self, spec, entry, inputs, scales):
        self.rounding, self.kind, self.get = spec["rounding"], entry.get("type", "dense"), entry.get
        self.inputs, self.scales, self.sums = inputs, scales, None
        # Doubles hold every integer here, so the real layers serve for sums and for choosing cells.
        self.real, self.exact = Layer(spec, entry, ""), Layer({"dtype": "float64"}, entry, "")
        self.dtype = self.real.dtype
        self.function = choice(self.get("activation", "identity"))
        if given := self.get("quantized"):
            self.to = scale_of(given)
        else:
            self.to = Scale(*USUAL[self.function["type"]]) if self.function["type"] in USUAL else scales[0]

    def result(self):
        name = self.function["type"]
        is_function = name not in ("identity", "relu")
        if self.rounding == "onnx" and (
            name == "softmax" or self.kind in ("add", "multiply", "formula", "avg_pool", "reduce")
        ):
            reals = [real(*pair, self.dtype) for pair in zip(self.inputs, self.scales, strict=True)]
            q = self.quantized(activate(self.function, getattr(self.real, self.kind)(*reals)[0])[0])
        else:
            q = self.activated(name) if is_function else getattr(self, self.kind, self.chosen)()
        return self.within(np.maximum(q, self.to.zero) if name == "relu" else q).astype(self.to.dtype)

    def within(self, q):
        return np.clip(
            np.asarray(q).astype(np.int64), np.iinfo(self.to.dtype).min, np.iinfo(self.to.dtype).max
        )

    def centred(self, place=0):
        return self.inputs[place].astype(np.int64) - self.scales[place].zero

    def rescaled(self, x, factor):
        return each(rescale, x, factor) + self.to.zero

    def quantized(self, x):
        steps = np.clip(x / np.array(self.to.size, x.dtype), -999, 999)
        return self.within(
            each(round if self.rounding == "onnx" else away, np.atleast_1d(steps)) + self.to.zero
        )

    def converted(self, place=0):
        q, scale = self.inputs[place], self.scales[place]
        if scale is None or self.rounding == "onnx":
            return self.quantized(real(q, scale, self.dtype) if scale else q)
        return self.within(self.rescaled(self.centred(place), scale.size / self.to.size))

    def chosen(self):
        inputs = (self.converted(place).astype(float) for place in range(len(self.inputs)))
        return getattr(self.exact, self.kind)(*inputs)[0]

    quantize = converted

    def constant(self):
        return np.array(self.get("value"))

    def pad(self):
        return pad(self.converted(), self.get("padding"), self.to.zero)[0]

    def clip(self):
        q = self.converted()
        ends = self.real.along("min", q, -np.inf), self.real.along("max", q, np.inf)
        return np.clip(q, *(self.quantized(end.astype(np.float32)) for end in ends))

    def weighted(self):
        weights = (self.real.in_layout if self.kind == "dense" else np.array)(self.get("weights"))
        weights = (weights.T - self.get("weight_zero_point", 0)).T
        layer = Layer(self.exact.spec, self.exact.entry | {"weights": weights.tolist()}, "")
        self.sums = getattr(layer, self.kind)(self.centred().astype(float))[0].astype(np.int32)
        is_dense, size, count = self.kind == "dense", self.scales[0].size, len(weights)
        by_neuron = [-1] + [1] * (0 if is_dense else self.sums.ndim - 1)
        scales = np.array(self.get("weight_scale"), np.float32).reshape(by_neuron)
        if self.rounding == "onnx":
            factors = np.float32(size) * scales / np.float32(self.to.size)
            return each(round, self.sums.astype(self.dtype) * factors) + self.to.zero
        factors = size * scales.astype(float) / self.to.size
        if self.rounding == "litert_reference" and is_dense:
            return each(away, self.sums * factors) + self.to.zero
        if self.get("groups", 1) > 1:
            count = count - count % 8 if weights.shape[1] == 1 else 0
        ties = [up if self.rounding == "litert" and n < count else away for n in range(len(weights))]
        return each(rescale, self.sums, factors, np.reshape(ties, by_neuron)) + self.to.zero

    dense = conv = weighted

    def add(self, sign=1):
        t = 2 * max(scale.size for scale in self.scales)
        a, b = (each(rescale, self.centred(n) * 2**20, self.scales[n].size / t) for n in (0, 1))
        return self.rescaled(a + sign * b, t / (2**20 * self.to.size))

    def formula(self):
        tree = parse(self.get("formula"))
        if tree.left.value > tree.right.value:  # The inputs come in the order of their names.
            self.inputs, self.scales = self.inputs[::-1], self.scales[::-1]
        return {ast.Add: self.add, ast.Sub: lambda: self.add(-1), ast.Mult: self.multiply}[type(tree.op)]()

    def multiply(self):
        a, b = self.scales
        return self.rescaled(self.centred(0) * self.centred(1), a.size * b.size / self.to.size)

    def avg_pool(self):
        q, counts_padding = self.converted(), self.get("count_padding", False)
        totals = self.exact.pool_windows(q, self.to.zero * counts_padding)[0].sum(1)
        counts = self.exact.pool_windows(np.ones_like(q), counts_padding)[0].sum(1)
        return each(lambda total, count: away(Fraction(total, count)), totals, counts)

    def reduce(self):
        if self.get("by") in ("max", "min"):
            return self.chosen()
        totals = self.centred().sum(tuple(np.atleast_1d(self.get("axes"))))
        m, s = parts(self.scales[0].size / self.to.size)
        if self.get("by") == "mean":
            n = self.inputs[0].size // totals.size
            k = min(n.bit_length() - 1, 31 + s)
            m, s = m * 2**k // n, s - k
        return each(by_parts, totals, m, s) + self.to.zero

    def activated(self, name):
        x, size = self.centred(), self.scales[0].size
        match self.rounding != "onnx" and name:
            case "softmax":
                return np.apply_along_axis(softmax, self.function.get("axis", -1), x, size)
            case "sigmoid" | "tanh":
                return each(squashed, name, x, size)
            case "hard_swish":
                return each(hard_swish, x, size, self.to.size) + self.to.zero
            case "leaky_relu":
                slope = float(np.float32(self.function.get("slope", 0.01)))
                return self.rescaled(x, np.where(x < 0, size * slope, size) / self.to.size)
        return self.quantized(activate(self.function, real(self.inputs[0], self.scales[0], np.float32))[0])


def scale_of(given):
    return Scale(float(np.float32(given["scale"])), given.get("zero_point", 0), given.get("dtype", "int8"))
