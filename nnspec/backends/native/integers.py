"""A formula's integers, in 32 bits wherever their values are known to fit.

By definition they have 64, of which a vector holds half as many, and few instructions take those. So each value
carries its least and greatest, from which the next one's follow.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnspec.backends.native.code import Code, Vector
from nnspec.typing import Array, DType

_TRUE, _FALSE = "splat (i1 true)", "splat (i1 false)"
_TESTS = {"less": "slt", "less_equal": "sle", "greater": "sgt", "greater_equal": "sge", "equal": "eq"}
_MONOTONIC: dict[str, tuple[str, Callable[[int, int], int]]] = {
    "add": ("add", operator.add),
    "subtract": ("sub", operator.sub),
    "multiply": ("mul", operator.mul),
    "shift_left": ("shl", lambda a, places: a << min(max(places, 0), 63)),
    "shift_right": ("ashr", lambda a, places: a >> min(max(places, 0), 63)),
}
"""The operations that have their extremes where their operands do."""


class Span(NamedTuple):
    low: int
    high: int

    @staticmethod
    def of(values: Array | DType) -> "Span":
        if isinstance(values, np.ndarray):
            return Span(int(values.min()), int(values.max()))
        return Span(int(np.iinfo(values).min), int(np.iinfo(values).max))

    @property
    def size(self) -> int:
        return max(-self.low, self.high)

    @property
    def bits(self) -> int:
        return 32 if INT32.holds(self) else 64

    def holds(self, other: "Span") -> bool:
        return self.low <= other.low and other.high <= self.high

    def coarse(self, dtype: DType) -> "Span":
        """One of a few that hold it, so that layers can share a kernel."""
        usual = _SHIFTS if dtype.itemsize == 1 else _WORDS
        return next((span for span in usual if span.holds(self)), Span.of(dtype))


INT32 = Span(-(2**31), 2**31 - 1)
_SHIFTS = (Span(-30, -1), Span(-31, 0))
_WORDS = (Span(-255, 255), Span(-(2**29), 2**29), Span(-(2**31) + 2**16, 2**31 - 2**16))


class Integer(NamedTuple):
    """A register or a literal, with as many bits as its span needs."""

    name: str
    span: Span

    @staticmethod
    def literal(number: int) -> "Integer":
        return Integer("", Span(number, number))


class Integers:
    """Writes the operations on vectors of so many lanes."""

    def __init__(self, code: Code, lanes: int) -> None:
        self._code, self._lanes = code, lanes
        self._orders: dict[str, tuple[Integer, Integer]] = {}
        """For each test of order, the value that is the lesser where it holds, and the other."""

    def type(self, bits: int) -> str:
        return f"<{self._lanes} x i{bits}>"

    def cast(self, value: Integer, bits: int) -> str:
        if value.span.low == value.span.high:
            half = 1 << bits - 1
            return f"splat (i{bits} {(value.span.low + half) % (2 * half) - half})"
        word = self._resized(value.name, value.span.bits, max(32, bits))
        return word if bits >= 32 else self._code(f"trunc {self.type(32)} {word} to {self.type(bits)}")

    def to_real(self, value: Integer, real: Vector) -> str:
        bits = value.span.bits
        converted = self._code(f"sitofp {self.type(bits)} {self.cast(value, bits)} to {real}")
        return self._in_order(converted, real, bits)

    def _resized(self, name: str, old: int, new: int) -> str:
        """In 64 bits, the even lanes come before the odd ones. So none crosses from one word to another."""
        code, lanes = self._code, self._lanes
        if old == new:
            return name
        if lanes == 1:
            return code(f"{'sext' if old < new else 'trunc'} {self.type(old)} {name} to {self.type(new)}")
        if old > new:
            halves = Vector(2 * lanes, 4, is_whole=True)
            lows = [lane + lane % 2 * (lanes - 1) for lane in range(lanes)]
            return code.shuffle(halves, lows, code(f"bitcast {self.type(64)} {name} to {halves}"))
        words = Vector(lanes // 2, 8, is_whole=True)
        odd = code(f"bitcast {self.type(32)} {name} to {words}")
        even = code(f"shl {words} {odd}, splat (i64 32)")
        extended = [code(f"ashr {words} {own}, splat (i64 32)") for own in (even, odd)]
        return code.shuffle(words, range(lanes), *extended)

    def _in_order(self, name: str, kind: object, bits: int) -> str:
        """What has been computed from integers of so many bits."""
        order = [lane // 2 + lane % 2 * self._lanes // 2 for lane in range(self._lanes)]
        return self._code.shuffle(kind, order, name) if bits == 64 else name

    def _result(self, instruction: str, bits: int, low: int, high: int) -> Integer:
        span = Span(max(low, -(2**63)), min(high, 2**63 - 1))
        return Integer(self._resized(self._code(instruction), bits, span.bits), span)

    def _binary(self, instruction: str, a: Integer, b: Integer, span: Span, least_bits: int = 32) -> Integer:
        bits = max(least_bits, span.bits, a.span.bits, b.span.bits)
        return self._result(f"{instruction} {self._operands(a, b, bits)}", bits, *span)

    def _operands(self, a: Integer, b: Integer, bits: int) -> str:
        return f"{self.type(bits)} {self.cast(a, bits)}, {self.cast(b, bits)}"

    def operation(self, name: str, a: Integer, b: Integer | None = None) -> Integer | str:
        zero = Integer.literal(0)
        if b is None:
            negated = self._monotonic("subtract", zero, a)
            return negated if name == "negate" else self.where(self._test("less", a, zero), negated, a)
        if name in _TESTS:
            return self._test(name, a, b)
        if name in _MONOTONIC:
            return self._monotonic(name, a, b)
        if name == "divide":
            # The lanes past a tile's last row hold anything, and 0 or an overflow would stop the process.
            bits = b.span.bits
            is_zero = self._code(f"icmp eq {self.type(bits)} {self.cast(b, bits)}, zeroinitializer")
            is_zero = self._in_order(is_zero, self.type(1), bits)
            b = self.where(is_zero, Integer.literal(1), b)
            return self._binary("sdiv", a, b, Span(-a.span.size, a.span.size), 64)
        masks = [value.span.high for value in (a, b) if name == "and" and value.span.low >= 0]
        reach = 1 << max(a.span.bits, b.span.bits) - 1
        return self._binary(name, a, b, Span(0, min(masks)) if masks else Span(-reach, reach - 1))

    def _monotonic(self, name: str, a: Integer, b: Integer) -> Integer:
        instruction, function = _MONOTONIC[name]
        ends = [function(x, y) for x in a.span for y in b.span]
        shifts_far = name.startswith("shift") and b.span.high > 31
        return self._binary(instruction, a, b, Span(min(ends), max(ends)), 64 if shifts_far else 32)

    def _test(self, name: str, a: Integer, b: Integer) -> str:
        lesser, greater = (b, a) if name.startswith("greater") else (a, b)
        in_order = operator.le if name.endswith("equal") else operator.lt
        if name != "equal" and in_order(lesser.span.high, greater.span.low):
            return _TRUE
        if not in_order(lesser.span.low, greater.span.high):
            return _FALSE
        bits = max(a.span.bits, b.span.bits)
        truth = self._code(f"icmp {_TESTS[name]} {self._operands(a, b, bits)}")
        truth = self._in_order(truth, self.type(1), bits)
        if name != "equal":
            self._orders[truth] = (lesser, greater)
        return truth

    def where(self, truth: str, a: Integer, b: Integer) -> Integer:
        if truth in (_TRUE, _FALSE):
            return a if truth == _TRUE else b
        order, bits = self._orders.get(truth), max(a.span.bits, b.span.bits)
        low, high = (min, min) if order == (a, b) else (max, max) if order == (b, a) else (min, max)
        if bits == 64:
            truth = self._code.shuffle(self.type(1), sorted(range(self._lanes), key=lambda n: n % 2), truth)
        sides = ", ".join(f"{self.type(bits)} {self.cast(side, bits)}" for side in (a, b))
        ends = low(a.span.low, b.span.low), high(a.span.high, b.span.high)
        return self._result(f"select {self.type(1)} {truth}, {sides}", bits, *ends)
