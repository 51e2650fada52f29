"""The operation set: everything that a formula may do.

A formula is ordinary Python arithmetic on `Value`s. Running it computes nothing; it builds the expression
that NumPy, LLVM and C each replay. Every operation here is exact or correctly rounded in IEEE 754, so all
three give the same bits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nnspec.typing import DType

Kind = Literal["real", "integer", "bits", "truth"]
"""A float of the formula's dtype; a signed integer of 64 bits, which must not overflow; an unsigned integer as
wide as the float, which wraps round; or a boolean. An integer's quotient is cut towards zero, and its shift to
the right rounds down."""


def _binary(operation: str, kind: Kind | None = None) -> Callable[["Value", "Value | float"], "Value"]:
    def method(self: "Value", other: "Value | float") -> "Value":
        return Value(operation, (self, self.like(other)), kind or self.kind, self.dtype)

    return method


def _reflected(operation: str) -> Callable[["Value", float], "Value"]:
    def method(self: "Value", other: float) -> "Value":
        return Value(operation, (self.like(other), self), self.kind, self.dtype)

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """One node of an expression. Comparisons are for reals and integers, and are false where either side is NaN."""

    operation: str
    operands: tuple["Value", ...]
    kind: Kind
    dtype: DType
    detail: Any = None
    """A constant's number, an argument's name, or the formula that is called."""

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right")
    __lt__, __le__ = _binary("less", "truth"), _binary("less_equal", "truth")
    __gt__, __ge__ = _binary("greater", "truth"), _binary("greater_equal", "truth")
    equals = _binary("equal", "truth")

    def __neg__(self) -> "Value":
        return Value("negate", (self,), self.kind, self.dtype)

    def __abs__(self) -> "Value":
        return Value("abs", (self,), self.kind, self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value; use `where`")

    def like(self, number: "Value | float") -> "Value":
        """`number` as a constant of this value's kind, rounded to its dtype."""
        if isinstance(number, Value):
            return number
        scalar = held_as(self.kind, self.dtype).type
        return Value("constant", (), self.kind, self.dtype, scalar(number))


def where(condition: Value, if_true: Value | float, if_false: Value | float) -> Value:
    """Both sides are computed, and neither warns. Two plain numbers are taken as reals."""
    real = Value("constant", (), "real", condition.dtype)
    model = next((side for side in (if_true, if_false) if isinstance(side, Value)), real)
    return Value("where", (condition, model.like(if_true), model.like(if_false)), model.kind, model.dtype)


def is_nan(x: Value) -> Value:
    return Value("is_nan", (x,), "truth", x.dtype)


def sqrt(x: Value) -> Value:
    return Value("sqrt", (x,), "real", x.dtype)


def to_bits(x: Value) -> Value:
    return Value("to_bits", (x,), "bits", x.dtype)


def from_bits(bits: Value) -> Value:
    return Value("from_bits", (bits,), "real", bits.dtype)


def to_real(x: Value) -> Value:
    """The nearest to an integer."""
    return Value("to_real", (x,), "real", x.dtype)


def to_integer(x: Value) -> Value:
    """A real that fits 32 bits, cut towards zero."""
    return Value("to_integer", (x,), "integer", x.dtype)


def at_least(x: Value, floor: Value | float) -> Value:
    """The larger of the two; `x` itself where it is NaN or they are equal. One instruction on x86."""
    return where(x < floor, floor, x)


def at_most(x: Value, ceiling: Value | float) -> Value:
    """The smaller of the two; `x` itself where it is NaN or they are equal. One instruction on x86."""
    return where(x > ceiling, ceiling, x)


def kind_of(dtype: DType) -> Kind:
    """What a stored value of this dtype is inside a formula."""
    return "real" if dtype.kind == "f" else "integer"


def held_as(kind: Kind, dtype: DType) -> DType:
    """The type of a value of this kind, in a formula whose reals have `dtype`."""
    return np.dtype(np.int64) if kind == "integer" else unsigned(dtype) if kind == "bits" else dtype


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")
