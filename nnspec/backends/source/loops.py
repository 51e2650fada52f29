"""Steps as loops. A view is affine, so each cell is a variable at a sum of counters times strides."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import assert_never

import numpy as np

from nnspec.backends.source import sums
from nnspec.backends.source.layout import Bound, Padding
from nnspec.backends.source.tree import (
    Add,
    Apply,
    Assign,
    Cell,
    Counter,
    Declare,
    Either,
    Expression,
    Index,
    Local,
    Loop,
    Number,
    Select,
    Statement,
    Title,
    Variable,
    Within,
)
from nnspec.backends.source.variables import Variables
from nnspec.ir.memory import Buffer, View, merge_axes
from nnspec.ir.steps import Dot, Fold, Gather, Map, Operation, RowSum, Scan, Scatter, Step
from nnspec.numerics import basic
from nnspec.numerics.expression import unsigned
from nnspec.typing import Array, Shape

Counters = Sequence[Counter]
"""One for each axis of a view."""


class Loops:
    """Writes the body of one function."""

    def __init__(
        self,
        variables: Variables,
        constants: Mapping[Buffer, Array],
        paddings: Mapping[Buffer, Padding],
        holder: Callable[[Buffer], Variable],
    ) -> None:
        """`paddings` are the buffers that are never made, and `holder` gives the variable that a buffer lies in."""
        self._variables, self._constants = variables, constants
        self._paddings, self._holder = paddings, holder
        self.temporaries: list[Buffer] = []
        self._locals: defaultdict[str, int] = defaultdict(int)

    def of(self, step: Step) -> list[Statement]:
        if isinstance(step, Scan):
            turn = [Counter("t", step.turns)]
            return _nest(turn, [line for each in step.body for line in self._operation(each, turn)])
        return self._operation(step, [])

    def _operation(self, step: Operation, given: Counters) -> list[Statement]:
        """The first axes have the `given` counters, whose loops stand round these."""
        match step:
            case Map() | RowSum():
                return self._over_cells(step, given)
            case Fold():
                return self._fold(step, given)
            case Dot():
                return self._dot(step, given)
            case Gather():
                own, choice = _counters("i", step.out.shape[len(given) :]), Counter("j", step.table.shape[-1])
                out = self._cell(step.out, [*given, *own])
                take = Assign(out, self._read(step.table, [*given, *own, choice]))
                index = self._read(step.indices, [*given, *own])
                return _nest(own, [Assign(out, Number(math.nan)), Select(choice, index, [take])])
            case Scatter(indices=View() as indices):
                own, choice = _counters("i", indices.shape[len(given) :]), Counter("j", step.out.shape[-1])
                term = Apply(step.formula, [self._read(view, [*given, *own]) for view in step.arguments])
                add = Add(self._cell(step.out, [*given, *own, choice]), term)
                return _nest(own, [Select(choice, self._read(indices, [*given, *own]), [add])])
            case Scatter():
                return self._over_cells(step, given)
            case _:
                assert_never(step)

    def _over_cells(self, step: Map | Scatter | RowSum, given: Counters) -> list[Statement]:
        out, *operands = _merged([step.out, *step.operands], len(given))
        own = _counters("i", out.shape[len(given) :])
        target, cells = (
            self._cell(out, [*given, *own]),
            [self._read(view, [*given, *own]) for view in operands],
        )
        if not isinstance(step, Map):
            return _nest(own, [Add(target, Apply(step.formula, cells))])
        if step.formula is basic.copy and cells == [target]:
            return []
        return _nest(own, [Assign(target, Apply(step.formula, cells))])

    def _fold(self, step: Fold, given: Counters) -> list[Statement]:
        own, window = _counters("i", step.out.shape[len(given) :]), _counters("k", step.window)
        total = self._local("total")
        cells = [self._read(view, [*given, *own, *window]) for view in step.operands]
        body: list[Statement] = [
            Declare(total, Number(step.start)),
            *_nest(window, [Assign(total, Apply(step.formula, [total, *cells]))]),
            Assign(self._cell(step.out, [*given, *own]), total),
        ]
        return _nest(own, body)

    def _dot(self, step: Dot, given: Counters) -> list[Statement]:
        step, outer_axes, inner_axes, is_apart = sums.order(step, len(given))
        counters, terms = [*given, *_sum_counters(step, len(given))], _counters("k", step.terms)
        outer, inner = ([counters[axis] for axis in axes] for axes in (outer_axes, inner_axes))
        out = self._cell(step.out, counters)

        factors: list[Expression] = []
        bounds: list[Within] = []
        for view in (step.left, step.right):
            if view.buffer in self._paddings:
                unpadded = self._paddings[view.buffer].unpadded(view)
                assert unpadded
                view, limits = unpadded
                bounds += _conditions(limits, [*counters, *terms])
            factors.append(
                self._read(view, [*counters, *terms], view.strides[inner_axes[-1]] if inner else 1)
            )
        product, zero = Apply(basic.multiply, factors), Number(0.0)
        bias = self._read(step.bias, counters) if step.bias else None

        if inner and not is_apart:
            return [
                *_nest([*outer, *inner], [Assign(out, zero)]),
                *_nest([*outer, *terms, *inner], [Add(out, product)], bounds),
                *(_nest([*outer, *inner], [Add(out, bias)]) if bias else []),
            ]
        total = self._temporary((step.origin.layer, "sums"), inner, out) if inner else self._local("sum")
        body: list[Statement] = [
            *_nest(inner, [Declare(total, zero) if isinstance(total, Local) else Assign(total, zero)]),
            *_nest([*terms, *inner], [Add(total, product)], bounds),
            *_nest(inner[::-1], [Assign(out, Apply(basic.add, [total, bias]) if bias else total)]),
        ]
        return _nest(outer, body)

    def _temporary(self, title: Title, counters: Counters, like: Cell) -> Cell:
        shape = tuple(counter.length for counter in counters)
        view = View.new(title[0], shape, like.variable.dtype)
        self.temporaries.append(view.buffer)
        self._variables.titles[view.buffer] = title
        return Cell(self._variables[view.buffer], _index(view, counters))

    def _local(self, word: str) -> Local:
        """Each has a name of its own, since no loop need stand between two of them."""
        self._locals[word] += 1
        return Local(word if self._locals[word] == 1 else f"{word}{self._locals[word]}")

    def _cell(self, view: View, counters: Counters) -> Cell:
        return Cell(self._holder(view.buffer), _index(view, counters))

    def _read(self, view: View, counters: Counters, stride: int = 1) -> Expression:
        """`stride` is that of the innermost loop, which a constant's layout may shorten."""
        if view.buffer.role != "constant":
            return self._cell(view, counters)
        values = self._constants[view.buffer]
        if view.buffer not in self._variables.titles:
            if values.size == 1:
                return Number(values.item())
            if limit := _only_change(values):  # A causal mask, stored, would grow with the length.
                return Either(_index(view, counters), limit, Number(values.item(0)), Number(values.item(-1)))
        variable, view = self._variables.constant(view, values, stride)
        return Cell(variable, _index(view, counters))


def reads_unpadded(step: Dot, buffer: Buffer, padding: Padding) -> bool:
    """Whether the sums can do without a padded copy at no cost: their innermost loop stays on one of its cells."""
    step, _, inner, _ = sums.order(step)
    view = step.left if step.left.buffer is buffer else step.right
    return bool(inner and view.strides[inner[-1]] == 0 and padding.unpadded(view))


def _only_change(values: Array) -> int | None:
    """The place at which a list goes from one number to another, if it does so just once."""
    bits = values.reshape(-1).view(unsigned(values.dtype))
    changes = np.flatnonzero(bits[1:] != bits[:-1])
    return int(changes[0]) + 1 if len(changes) == 1 else None


def _counters(letter: str, shape: Shape) -> list[Counter]:
    return _numbered([letter] * len(shape), shape)


def _sum_counters(step: Dot, first: int) -> list[Counter]:
    shape = step.out.shape
    return _numbered([sums.letter(step, axis) for axis in range(first, len(shape))], shape[first:])


def _numbered(letters: list[str], shape: Shape) -> list[Counter]:
    """Loops that have the same letter get a number each."""
    looped = [letter if n > 1 else "" for letter, n in zip(letters, shape, strict=True)]
    return [
        Counter(f"{letter}{looped[:axis].count(letter)}" if looped.count(letter) > 1 else letter, shape[axis])
        for axis, letter in enumerate(looped)
    ]


def _index(view: View, counters: Counters) -> Index:
    terms = zip(counters, view.strides, strict=True)
    return Index(
        tuple((counter, stride) for counter, stride in terms if counter.length > 1 and stride), view.offset
    )


def _conditions(bounds: Sequence[Bound], counters: Counters) -> list[Within]:
    """Those that can fail, each still without a body."""
    found = []
    for start, along, stop in bounds:
        low, high = along.span
        if low < start or high >= stop:
            place = _index(along, counters)
            found.append(Within(start if low < start else None, place, stop if high >= stop else None, []))
    return found


def _nest(counters: Counters, body: list[Statement], conditions: Sequence[Within] = ()) -> list[Statement]:
    """`body` in a loop for each counter that moves. A condition stands as far out as its counters allow."""
    for counter in reversed(counters):
        for condition in (each for each in conditions if counter in dict(each.place.terms)):
            body = [condition._replace(body=body)]
        conditions = [each for each in conditions if counter not in dict(each.place.terms)]
        if counter.length > 1:
            body = [Loop(counter, body)]
    for condition in conditions:
        body = [condition._replace(body=body)]
    return body


def _merged(views: Sequence[View], first: int) -> list[View]:
    """The same cells in the same order, with as few axes from `first` on as can be."""
    shape, strides = merge_axes(views[0].shape[first:], [view.strides[first:] for view in views])
    return [
        View(view.buffer, view.shape[:first] + shape, view.strides[:first] + own, view.offset)
        for view, own in zip(views, strides, strict=True)
    ]
