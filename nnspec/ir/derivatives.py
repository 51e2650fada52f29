"""How a step's result moves with each operand. There is a rule for each kind of step, and none for any layer.

A rule is linear in the change that it is given, so it serves both ways: from the result's gradient to an
operand's, and from a change of an operand to that of the result.
"""

import math
from collections.abc import Container, Iterator
from typing import NamedTuple, assert_never

import numpy as np

from nnspec.errors import LimitError, NnspecError
from nnspec.ir.builder import Builder
from nnspec.ir.check import exact_integers
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Gather, Map, Operation, RowSum, Scatter
from nnspec.numerics import basic
from nnspec.numerics.expression import Value, is_nan, where
from nnspec.numerics.formula import Formula


class Partial(NamedTuple):
    """`formula(d, *factors[i, k])` is d times the derivative of `out[i]` by `operand[i, k]`.

    With `indices` it is that by `operand[i, indices[i]]`, and there is no k.
    """

    operand: View
    formula: Formula
    factors: tuple[View, ...] = ()
    indices: View | None = None


def no_rule(step: Operation, what: str) -> NnspecError:
    return NnspecError(f"layer {step.origin.layer}: there is no gradient through {what}")


def partials(step: Operation, by: Container[Buffer], builder: Builder) -> Iterator[Partial]:
    """Those by the operands in `by`, from left to right. `builder` gets the steps that their factors need."""
    if any(view.buffer.dtype.kind != "f" for view in (step.out, *step.operands)):
        raise no_rule(step, "integers")
    match step:
        case Map():
            yield from _of_map(step, by)
        case Dot():
            for factor, other in ((step.left, step.right), (step.right, step.left)):
                if factor.buffer in by:
                    yield Partial(factor, basic.multiply, (other,))
            if step.bias and step.bias.buffer in by:
                yield Partial(step.bias, basic.copy)
        case Fold():
            if any(view.buffer in by for view in step.operands):
                yield _of_fold(step, builder)
        case Gather():
            if step.table.buffer in by:
                yield Partial(step.table, basic.copy, indices=step.indices)
        case Scatter() | RowSum():
            raise no_rule(step, f"a {type(step).__name__}")
        case _:
            assert_never(step)


def _of_map(step: Map, by: Container[Buffer]) -> Iterator[Partial]:
    formula = step.formula
    for index, operand in enumerate(step.operands):
        if operand.buffer not in by:
            continue
        if index not in formula.gradients:
            raise no_rule(step, f"{formula.name} to its {formula.arguments[index]}")
        # A rule that ignores the gradient that it is given, as that of `step` does, passes nothing on.
        if (gradient := formula.gradients[index]).reads(0, operand.buffer.dtype):
            yield Partial(operand, gradient, (step.out, *step.operands))


def _of_fold(step: Fold, builder: Builder) -> Partial:
    x, rank, cells = step.operands[0], len(step.out.shape), math.prod(step.window)
    if step.formula is basic.add:
        return Partial(x, basic.copy)
    if step.formula not in (basic.maximum, basic.minimum):
        raise no_rule(step, f"a reduction by {step.formula.name}")
    if cells > exact_integers(builder.dtype):
        raise LimitError(f"a {step.formula.name} over {cells:,} values has gradients in float64 only")
    index = builder.constant(np.arange(cells).reshape(step.window)).broadcast(x.shape)
    winner = builder.fold(
        first_match, -1.0, x, step.out.repeat(rank, step.window), index, axes=len(step.window)
    )
    return Partial(x, if_winner, (index, winner.repeat(rank, step.window)))


@Formula
def first_match(found: Value, x: Value, best: Value, index: Value) -> Value:
    """The index of the first x that equals `best`, or is NaN. `found` is negative until there is one."""
    return where((found < 0.0) & (x.equals(best) | is_nan(x)), index, found)


@Formula
def if_winner(dy: Value, index: Value, winner: Value) -> Value:
    return where(index.equals(winner), dy, 0.0)
