"""The kinds of step. Layers lower themselves to these, and back ends know nothing else.

A step describes the work for one row. Wherever it loops, it does so in row-major order, which fixes the bits.
`check.py` has the rules that steps must keep.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple, assert_never

import numpy as np

from nnspec.ir.memory import View, tangled_axes
from nnspec.numerics.formula import Formula
from nnspec.typing import DType, Shape


class Origin(NamedTuple):
    """What a step was written for. A step on the way back has the layer and part that it differentiates."""

    layer: str
    part: Literal["body", "activation", "loss"] = "body"
    backward: bool = False


class Map(NamedTuple):
    """`out[i] = formula(*operands[i])`. Copying between views makes it transpose, pad, slice and join too."""

    out: View
    formula: Formula
    operands: tuple[View, ...]
    origin: Origin


class Fold(NamedTuple):
    """`out[i]` begins as `start`; then, for each cell j of a window, `out[i] = formula(out[i], *operands[i, j])`."""

    out: View
    formula: Formula
    start: float
    operands: tuple[View, ...]
    origin: Origin

    @property
    def window(self) -> Shape:
        return self.operands[0].shape[len(self.out.shape) :]


class Dot(NamedTuple):
    """`out[i] = (+0 + Σ over k of left[i, k] · right[i, k]) + bias[i]`, where i and k are any number of axes.

    A factor that does not vary along an axis has a stride of 0 there, as a matrix has along the positions.
    Integers are summed in 32 bits, which the sum must fit.
    """

    out: View
    left: View
    right: View
    bias: View | None
    origin: Origin

    @property
    def operands(self) -> tuple[View, ...]:
        return (self.left, self.right, self.bias) if self.bias else (self.left, self.right)

    @property
    def terms(self) -> Shape:
        return self.left.shape[len(self.out.shape) :]


class Gather(NamedTuple):
    """`out[i] = table[i, indices[i]]`, or NaN where the index is no place on the last axis; of integers, 0."""

    out: View
    table: View
    indices: View
    origin: Origin

    @property
    def operands(self) -> tuple[View, ...]:
        return (self.table, self.indices)


class Scatter(NamedTuple):
    """`out[i] += formula(*arguments[i])` for each i in turn, since cells of `out` may meet.

    With `indices` it adds to `out[i, indices[i]]`, and leaves out an index that is no place on that axis.
    """

    out: View
    formula: Formula
    arguments: tuple[View, ...]
    indices: View | None
    origin: Origin

    @property
    def operands(self) -> tuple[View, ...]:
        return (*self.arguments, self.indices) if self.indices else self.arguments

    @property
    def ordered(self) -> int:
        """How many of the first axes must be taken in turn. At one place on them, no cells of `out` meet."""
        shape, strides = self.out.shape, self.out.strides
        return next(n for n in range(len(shape) + 1) if not tangled_axes(shape[n:], strides[n:]))


class RowSum(NamedTuple):
    """`out[i] += float64(formula(*operands[i]))` for each row in turn. `out` is a total, and begins as +0."""

    out: View
    formula: Formula
    operands: tuple[View, ...]
    origin: Origin


Operation = Map | Fold | Dot | Gather | Scatter | RowSum


class Scan(NamedTuple):
    """Operations that take turns along the first axis of all their views: each does its part of turn 0, and so on.

    So one may read what a later one wrote in the turn before. A state is a buffer of turns + 1 lines, read from
    the first line on and written from the second.
    """

    body: tuple[Operation, ...]
    origin: Origin

    @property
    def turns(self) -> int:
        return self.body[0].out.shape[0]

    def turn(self, number: int) -> list[Operation]:
        return [with_views(operation, lambda view: view.at(number)) for operation in self.body]


Step = Operation | Scan


def accumulator(dtype: DType) -> DType:
    """That of a `Dot`'s result and bias, for factors of this dtype."""
    return dtype if dtype.kind == "f" else np.dtype(np.int32)


def operations(steps: Iterable[Step]) -> Iterator[Operation]:
    """The steps with each scan's body in its place. Each still says what a cell is made of, though not when."""
    for step in steps:
        if isinstance(step, Scan):
            yield from step.body
        else:
            yield step


def with_views(step: Operation, change: Callable[[View], View]) -> Operation:
    """The same operation on other views."""
    out = change(step.out)
    match step:
        case Map() | Fold() | RowSum():
            return step._replace(out=out, operands=tuple(map(change, step.operands)))
        case Dot():
            return Dot(
                out, change(step.left), change(step.right), step.bias and change(step.bias), step.origin
            )
        case Gather():
            return Gather(out, change(step.table), change(step.indices), step.origin)
        case Scatter():
            arguments, indices = tuple(map(change, step.arguments)), step.indices and change(step.indices)
            return Scatter(out, step.formula, arguments, indices, step.origin)
        case _:
            assert_never(step)


def work(step: Operation) -> int:
    """How many times the innermost operation runs for one row."""
    return math.prod((step.out if isinstance(step, Gather) else step.operands[0]).shape)


def cost(step: Operation) -> int:
    """Roughly what one row takes, counted in the multiply-adds that would take as long."""
    match step:
        case Dot():
            return work(step)
        case Gather():
            return 8 * work(step)
        case Map() | Fold() | Scatter() | RowSum():
            reals = (view.buffer.dtype for view in step.operands if view.buffer.dtype.kind == "f")
            return work(step) * (2 + step.formula.operations(next(reals, np.dtype(np.float32))))
        case _:
            assert_never(step)
