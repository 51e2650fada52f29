"""Steps as loops. A view is affine, so each cell is a variable at a sum of counters times strides."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar, assert_never, cast

import numpy as np

from nnspec.backends.source import sums
from nnspec.backends.source.fusion import Fused
from nnspec.backends.source.layout import Bound, Padding, ignores_border
from nnspec.backends.source.spans import span_of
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
from nnspec.ir.steps import Dot, Fold, Gather, Map, Operation, RowSum, Scan, Scatter, Step, with_views
from nnspec.numerics import basic
from nnspec.numerics.expression import kind_of, unsigned
from nnspec.typing import Array, DType, Shape

Counters = Sequence[Counter]
"""One for each axis of a view."""
_Cellwise = TypeVar("_Cellwise", bound=Map | Gather | Scatter | RowSum)
Then = Sequence[Map | Gather]
"""The steps that take a result as soon as it is there, in the same loops."""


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
        self._passed: dict[Buffer, Local] = {}

    def of(self, step: Step | Fused) -> list[Statement]:
        if isinstance(step, Fused):
            return self._operation(step.first, [], step.then)
        if isinstance(step, Scan):
            turn = [Counter("t", step.turns)]
            return _nest(turn, [line for each in step.body for line in self._operation(each, turn)])
        return self._operation(step, [])

    def _operation(self, step: Operation, given: Counters, then: Then = ()) -> list[Statement]:
        """The first axes have the `given` counters, whose loops stand round these."""
        match step:
            case Map() | Gather():
                steps: Then = _merged([step, *then], len(given))
                own = _counters("i", steps[0].out.shape[len(given) :])
                return _nest(own, self._in_turn(steps, [*given, *own]))
            case Fold():
                return self._fold(step, given, then)
            case Dot():
                return self._dot(step, given, then)
            case Scatter(indices=View() as indices):
                own, choice = _counters("i", indices.shape[len(given) :]), Counter("j", step.out.shape[-1])
                term = Apply(step.formula, [self._read(view, [*given, *own]) for view in step.arguments])
                add = Add(self._cell(step.out, [*given, *own, choice]), term)
                return _nest(own, [Select(choice, self._read(indices, [*given, *own]), [add])])
            case Scatter() | RowSum():
                (step,) = _merged([step], len(given))
                own = _counters("i", step.out.shape[len(given) :])
                term = Apply(step.formula, [self._read(view, [*given, *own]) for view in step.operands])
                return _nest(own, [Add(self._cell(step.out, [*given, *own]), term)])
            case _:
                assert_never(step)

    def _in_turn(self, steps: Then, counters: Counters) -> list[Statement]:
        """One cell of each result."""
        step, *then = steps
        if isinstance(step, Gather):
            return self._gather(step, counters)
        named = zip(step.operands, step.formula.arguments, strict=True)
        cells = [self._read(view, counters, word=word) for view, word in named]
        value = cells[0] if step.formula.general is basic.copy else Apply(step.formula, cells)
        return self._hand_on(value, step.out, then, counters)

    def _hand_on(self, value: Expression, out: View, then: Then, counters: Counters) -> list[Statement]:
        if not then:
            target = self._cell(out, counters)
            return [] if value == target else [Assign(target, value)]
        is_held = isinstance(value, Local) and value.dtype == out.buffer.dtype
        local = value if isinstance(value, Local) and is_held else self._local("v", out.buffer.dtype)
        self._passed[out.buffer] = local
        return [*([] if is_held else [Declare(local, value)]), *self._in_turn(then, counters)]

    def _gather(self, step: Gather, counters: Counters) -> list[Statement]:
        out, choice = self._cell(step.out, counters), Counter("j", step.table.shape[-1])
        index = self._read(step.indices, counters)
        take = Select(choice, index, [Assign(out, self._read(step.table, [*counters, choice], word="table"))])
        if (span := span_of(index)) and span.low >= 0 and span.high < choice.length:
            return [take]
        return [Assign(out, Number(math.nan if out.variable.dtype.kind == "f" else 0)), take]

    def _fold(self, step: Fold, given: Counters, then: Then) -> list[Statement]:
        own, window = _counters("i", step.out.shape[len(given) :]), _counters("k", step.window)
        total = self._local("total", step.out.buffer.dtype)
        cells, bounds, border = self._terms(step, step.operands, [*given, *own, *window])
        inside, outside = (
            [Assign(total, Apply(step.formula, [total, *each]))] if each else [] for each in (cells, border)
        )
        body = [
            Declare(total, _number(step.start, total.dtype)),
            *_nest(window, inside, bounds, outside),
            *self._hand_on(total, step.out, then, [*given, *own]),
        ]
        return _nest(own, body)

    def _dot(self, step: Dot, given: Counters, then: Then) -> list[Statement]:
        step, outer_axes, inner_axes, is_apart = sums.order(step, len(given))
        counters, terms = [*given, *_sum_counters(step, len(given))], _counters("k", step.terms)
        outer, inner = ([counters[axis] for axis in axes] for axes in (outer_axes, inner_axes))
        dtype = step.out.buffer.dtype
        multiply, add = (formula.on((kind_of(dtype),) * 2) for formula in (basic.multiply, basic.add))

        innermost = inner_axes[-1] if inner else None
        # Sums side by side lie in memory, so each takes a few terms while it is at hand.
        is_padded = any(view.buffer in self._paddings for view in step.operands)
        at_once = sums.terms_at_once(step) if inner and terms and not is_padded else 1
        parts = [step.operands[:2]]
        if at_once > 1:
            last, turns = len(step.left.shape) - 1, step.terms[-1] // at_once
            parts = [tuple(view.narrow(last, i, turns, at_once) for view in parts[0]) for i in range(at_once)]
            terms[-1] = terms[-1]._replace(length=turns)
        found = [self._terms(step, part, [*counters, *terms], innermost) for part in parts]
        products, (_, bounds, border) = [Apply(multiply, factors) for factors, _, _ in found], found[0]
        zero = _number(0, dtype)
        bias = self._read(step.bias, counters, word="offsets") if step.bias else None
        if (
            dtype.kind != "f"
        ):  # Any order gives the same sum, so the innermost loop is long and tests nothing.
            tested = {counter for each in bounds for counter, _ in each.place.terms}
            terms.sort(key=lambda counter: (counter not in tested, counter.length))

        total: Cell | Local
        if inner and not is_apart:
            total = self._cell(step.out, counters)
            return [
                *_nest([*outer, *inner], [Assign(total, zero)]),
                *_nest([*outer, *terms, *inner], [Add(total, each) for each in products], bounds),
                *(_nest([*outer, *inner], [Add(total, bias)]) if bias else []),
            ]
        total = (
            self._temporary((step.origin.layer, "sums"), inner, dtype) if inner else self._local("sum", dtype)
        )
        outside = [Add(total, Apply(multiply, border))] if border else []
        result = Apply(add, [total, bias]) if bias else total
        body = [
            *_nest(inner, [Declare(total, zero) if isinstance(total, Local) else Assign(total, zero)]),
            *_nest([*terms, *inner], [Add(total, each) for each in products], bounds, outside),
            *_nest(inner[::-1], self._hand_on(result, step.out, then, counters)),
        ]
        return _nest(outer, body)

    def _terms(
        self, step: Dot | Fold, views: Sequence[View], counters: Counters, innermost: int | None = None
    ) -> tuple[list[Expression], list[Within], list[Expression]]:
        """The cells, the bounds in which to read them, and what stands for them beyond, if that counts."""
        cells: list[Expression] = []
        bounds: list[Within] = []
        fills: dict[int, Expression] = {}
        for view in views:
            if padding := self._paddings.get(view.buffer):
                unpadded = padding.unpadded(view)
                assert unpadded
                view, limits = unpadded
                bounds += _conditions(limits, counters)
                if not ignores_border(step, padding, self._constants):
                    fills[len(cells)] = Number(padding.fill)
            cells.append(self._read(view, counters, 1 if innermost is None else view.strides[innermost]))
        return cells, bounds, [fills.get(i, cell) for i, cell in enumerate(cells)] if fills else []

    def _temporary(self, title: Title, counters: Counters, dtype: DType) -> Cell:
        shape = tuple(counter.length for counter in counters)
        view = View.new(title[0], shape, dtype)
        self.temporaries.append(view.buffer)
        self._variables.titles[view.buffer] = title
        return Cell(self._variables[view.buffer], _index(view, counters))

    def _local(self, word: str, dtype: DType) -> Local:
        """Each has a name of its own, since no loop need stand between two of them."""
        self._locals[word] += 1
        return Local(word if self._locals[word] == 1 else f"{word}{self._locals[word]}", dtype)

    def _cell(self, view: View, counters: Counters) -> Cell:
        return Cell(self._holder(view.buffer), _index(view, counters))

    def _read(self, view: View, counters: Counters, stride: int = 1, word: str = "values") -> Expression:
        """`stride` is that of the innermost loop, which a constant's layout may shorten."""
        if view.buffer in self._passed:
            return self._passed[view.buffer]
        if view.buffer.role != "constant":
            return self._cell(view, counters)
        values = self._constants[view.buffer]
        if view.buffer not in self._variables.titles:
            if values.size == 1:
                return Number(values.item())
            if limit := _only_change(values):  # A causal mask, stored, would grow with the length.
                return Either(_index(view, counters), limit, Number(values.item(0)), Number(values.item(-1)))
        variable, view = self._variables.constant(view, values, stride, word)
        return Cell(variable, _index(view, counters))


def reads_unpadded(
    step: Dot | Fold, buffer: Buffer, padding: Padding, constants: Mapping[Buffer, Array]
) -> bool:
    """Whether it does without a padded copy.

    Integers do wherever they can, to save memory. Sums of reals do where that takes no time, since the border
    adds nothing and their innermost loop stays on one of its cells.
    """
    if buffer.dtype.kind != "f":
        return all(padding.unpadded(view) for view in step.operands if view.buffer is buffer)
    if isinstance(step, Fold) or not ignores_border(step, padding, constants):
        return False
    step, _, inner, _ = sums.order(step)
    view = step.left if step.left.buffer is buffer else step.right
    return bool(inner and view.strides[inner[-1]] == 0 and padding.unpadded(view))


def _number(value: float, dtype: DType) -> Number:
    return Number(float(value) if dtype.kind == "f" else int(value))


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


def _nest(
    counters: Counters,
    body: Sequence[Statement],
    conditions: Sequence[Within] = (),
    otherwise: Sequence[Statement] = (),
) -> list[Statement]:
    """`body` in a loop for each counter that moves. A condition stands as far out as its counters allow."""
    for counter in reversed(counters):
        for condition in (each for each in conditions if counter in dict(each.place.terms)):
            body = [condition._replace(body=body, otherwise=otherwise)]
        conditions = [each for each in conditions if counter not in dict(each.place.terms)]
        if counter.length > 1:
            body, otherwise = ([Loop(counter, each)] if each else [] for each in (body, otherwise))
    for condition in conditions:
        body = [condition._replace(body=body, otherwise=otherwise)]
    return list(body)


def _merged(steps: Sequence[_Cellwise], first: int) -> list[_Cellwise]:
    """The same cells in the same order, with as few of the results' axes from `first` on as can be."""
    views, rank = [view for step in steps for view in (step.out, *step.operands)], len(steps[0].out.shape)
    shape, strides = merge_axes(views[0].shape[first:], [view.strides[first:rank] for view in views])
    merged = {
        view: view._replace(
            shape=view.shape[:first] + shape + view.shape[rank:],
            strides=view.strides[:first] + own + view.strides[rank:],
        )
        for view, own in zip(views, strides, strict=True)
    }
    return [cast(_Cellwise, with_views(step, merged.__getitem__)) for step in steps]
