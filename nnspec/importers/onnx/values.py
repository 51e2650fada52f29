"""What the tensors of a graph are known to be before it has an input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnspec.errors import NnspecError, Problem, SpecError, spec_error
from nnspec.importers.value import Value
from nnspec.typing import DType, Shape

Constant = np.ndarray[Any, DType]
"""A tensor that does not depend on the input's values. A computed shape may hold `Batch` cells."""
Ints = list[int] | None
Floats = np.ndarray[Any, np.dtype[np.floating[Any]]]


class MixesRows(SpecError):
    """An operator works across the axis that was taken for the batch."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems or [Problem("it works across the batch axis, and rows must stay apart")])


class NeedsOneRow(MixesRows):
    """The batch axis is declared free, but the graph cannot run on more than one row."""


class CountsRows(SpecError):
    """A list as long as the batch, which no network can hold."""


class OtherType(SpecError):
    """An operator computes in another element type than the one that was taken for the network's."""


@dataclass(frozen=True)
class Batch:
    """A multiple of the number of rows, where the graph leaves that free."""

    times: int

    def __mul__(self, factor: object) -> "Batch":
        if not isinstance(factor, int | float) or factor < 1 or factor % 1:
            raise spec_error("it computes with the number of rows")
        return Batch(self.times * int(factor))

    __rmul__ = __mul__

    def __floordiv__(self, divisor: object) -> "Length":
        by = divisor.times if isinstance(divisor, Batch) else divisor
        if not isinstance(by, int) or by < 1 or self.times % by:
            raise spec_error("it computes with the number of rows")
        return self.times // by if isinstance(divisor, Batch) else Batch(self.times // by)

    def __abs__(self) -> "Batch":
        return self


Length = int | Batch


def merged(lengths: Sequence[Length]) -> Length:
    """The length of several axes, taken as one."""
    plain = math.prod(n for n in lengths if isinstance(n, int))
    return next((n * plain for n in lengths if isinstance(n, Batch)), plain)


@dataclass(frozen=True)
class Flow:
    """A tensor that depends on the input, as it is for a batch of one row."""

    value: Value
    batch: int | None
    """The axis that grows with the batch, row after row, if there is one."""
    dtype: DType
    """In the file. The network holds integers and booleans as floats."""
    reach: float = math.inf
    """No integer in it is larger than this in magnitude."""
    outer: int = 1
    """How often the rows take turns along the batch axis, as in a (steps · batch, features) matrix."""

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def rank(self) -> int:
        return len(self.value.axes)

    def holding(self, value: Value) -> "Flow":
        return replace(self, value=value)

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise spec_error(f"its input has {self.rank} axes, so there is no axis {axis}")
        return axis % self.rank

    def inner_axis(self, axis: int) -> int:
        """The same, for an operator that works across that axis."""
        if self.axis(axis) == self.batch:
            raise MixesRows
        return self.axis(axis)

    def transpose(self, axes: list[int]) -> "Flow":
        """As an array's, so that it serves for any operand."""
        value = self.value.transposed(axes)
        return replace(self, value=value, batch=None if self.batch is None else axes.index(self.batch))


@dataclass(frozen=True)
class Refused:
    """A tensor that cannot be computed. That is an error only once the output turns out to depend on it."""

    error: NnspecError
    cause: SpecError | None = None


Operand = Flow | Constant
Tensor = Operand | Refused
