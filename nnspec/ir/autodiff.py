"""Reverse-mode gradients of any steps.

There is one way to accumulate, for values and parameters alike. Each reading of a buffer contributes a gradient
of the buffer's size; a layer's contributions are added from left to right, and then the layers' in order. Only
the values that a scan carries differ: theirs are added as its turns run backwards.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import partial, reduce
from itertools import groupby

import numpy as np

from nnspec.ir.builder import Builder
from nnspec.ir.derivatives import Partial, no_rule, partials
from nnspec.ir.memory import Buffer, View, tangled_axes
from nnspec.ir.steps import Operation, Origin, RowSum, Scan, Scatter, Step, operations, with_views
from nnspec.numerics import basic
from nnspec.numerics.formula import Formula

_ALWAYS_FITS = 1 << 20
_MOST_COPIES = 16
"""A gradient for each cell of each window is kept whole if it is that small, or at most this many times the
value's own size. Otherwise it is made for one cell of the window at a time."""


def differentiate(
    builder: Builder, steps: Sequence[Step], seeds: Sequence[tuple[View, View]], by: Collection[Buffer]
) -> dict[Buffer, Buffer]:
    """Add to `builder` the way back through `steps`, from pairs of a whole value and its gradient.

    Gives the gradient of each buffer in `by` that any reaches: a total over rows, for a constant.
    """
    tape = _Tape(builder, steps, by)
    for value, gradient in seeds:
        tape.contributions[value.buffer].append((builder.origin, gradient.buffer))
    for step in reversed(steps):
        if isinstance(step, Scan):
            tape.reverse_scan(step)
        else:
            tape.reverse(step)
    return {buffer: found for buffer in by if (found := tape.gradient(buffer))}


class _Tape:
    def __init__(self, builder: Builder, steps: Sequence[Step], by: Collection[Buffer]) -> None:
        self.contributions: defaultdict[Buffer, list[tuple[Origin, Buffer]]] = defaultdict(list)
        """Those not yet added up, the last reader's first."""
        self._builder, self._wanted, self._active = builder, set(by), set(by)
        self._gradients: dict[Buffer, Buffer] = {}
        self._readings = Counter(view.buffer for step in operations(steps) for view in step.operands)
        self._writings = Counter(step.out.buffer for step in operations(steps))
        for step in steps:
            # What a scan carries goes round, and may take a round for each operation to reach all others.
            for operation in step.body * len(step.body) if isinstance(step, Scan) else (step,):
                if any(view.buffer in self._active for view in operation.operands):
                    self._active.add(operation.out.buffer)

    def gradient(self, buffer: Buffer) -> Buffer | None:
        if contributions := self.contributions.pop(buffer, None):
            layers = groupby(reversed(contributions), lambda contribution: contribution[0].layer)
            add = partial(self._builder.map, basic.add)
            total = reduce(add, [reduce(add, [_flat(part) for _, part in own]) for _, own in layers])
            if buffer.role == "constant":
                self._sum_over_rows(_flat(buffer), basic.copy, (total,))
            else:
                # Adding +0 turns −0 into +0, so that the sign of a zero does not depend on the way it came.
                self._gradients[buffer] = (add(total, 0.0) if buffer in self._wanted else total).buffer
        return self._gradients.get(buffer)

    def reverse(self, step: Operation, by: Collection[Buffer] | None = None) -> None:
        self._builder.origin = step.origin._replace(backward=True)
        if step.out.buffer not in self._active or not (gradient := self.gradient(step.out.buffer)):
            return
        found = list(partials(step, self._active if by is None else by, self._builder))
        if found and step.out.covers and self._writings[step.out.buffer] > 1:
            raise no_rule(step, "values that are overwritten")
        for each in reversed(found):
            self._contribute(each, step.out.on(gradient))

    def reverse_scan(self, scan: Scan) -> None:
        """Only what the scan carries needs its turns. The rest follows afterwards, for all turns at once."""
        builder = self._builder
        builder.origin = scan.origin._replace(backward=True)
        carried = {step.out.buffer: None for step in scan.body if step.out.buffer in self._active}
        if not any(buffer in self.contributions for buffer in carried):
            return
        for buffer in carried:
            later = self.gradient(buffer)
            running = builder.copy(_flat(later) if later else 0.0, out=builder.new((buffer.size,)))
            self._gradients[buffer] = running.buffer
        first = len(builder.steps)
        for step in reversed(scan.body):
            if step.out.buffer not in carried:
                continue
            if not step.out.is_distinct:
                raise no_rule(step, "values that each turn overwrites")
            builder.origin = step.origin._replace(backward=True)
            for each in reversed(list(partials(step, carried, builder))):
                self._add_in_turn(each, step.out.on(self._gradients[step.out.buffer]))
        if body := [
            with_views(step, lambda view: view.flip(0)) for step in operations(builder.steps[first:])
        ]:
            builder.steps[first:] = [Scan(tuple(body), builder.origin)]
        for buffer in carried:
            if buffer in self._wanted:
                self._gradients[buffer] = builder.map(basic.add, _flat(self._gradients[buffer]), 0.0).buffer
        for step in reversed(scan.body):
            self.reverse(step, {v.buffer for v in step.operands if v.buffer not in carried} & self._active)

    def _contribute(self, partial: Partial, dy: View) -> None:
        builder, buffer = self._builder, partial.operand.buffer
        target, terms, summed = _arranged(partial, dy)
        is_plain = target.is_distinct and not partial.indices
        if is_plain and buffer.role == "constant" and self._readings[buffer] == 1:
            if summed:
                own = target.on(builder.new((buffer.size,)).buffer) if target.covers else None
                self._sum_over_rows(target, basic.copy, (self._sum(partial.formula, terms, summed, own),))
            else:
                self._sum_over_rows(target, partial.formula, terms)
            return
        if (
            partial.formula is basic.copy
            and is_plain
            and not summed
            and target.is_whole
            and terms[0].is_whole
        ):
            contribution = terms[0].buffer
        else:
            contribution = builder.new((buffer.size,)).buffer
            if not (is_plain and target.covers):
                builder.copy(0.0, out=_flat(contribution))
            if is_plain:
                self._sum(partial.formula, terms, summed, target.on(contribution))
            else:
                self._scatter(partial, target.on(contribution), terms, summed)
        self.contributions[buffer].append((builder.origin, contribution))

    def _add_in_turn(self, partial: Partial, dy: View) -> None:
        target, terms, summed = _arranged(partial, dy, fixed=1)
        self._add(partial, target.on(self._gradients[target.buffer]), terms, summed)

    def _scatter(self, partial: Partial, target: View, terms: tuple[View, ...], summed: int) -> None:
        if not summed or target.size <= max(_ALWAYS_FITS, _MOST_COPIES * target.buffer.size):
            self._add(partial, target, terms, summed)
            return
        ordered = Scatter(target, basic.copy, (), None, self._builder.origin).ordered
        for index in np.ndindex(target.shape[: ordered - 1]):
            part = target.at(*index)
            with self._builder.scan():
                reused = self._builder.new(part.shape[1:]).repeat(0, part.shape[:1])
                self._add(partial, part, tuple(term.at(*index) for term in terms), summed, reused)

    def _add(
        self, partial: Partial, target: View, terms: tuple[View, ...], summed: int, spare: View | None = None
    ) -> None:
        formula = partial.formula
        if summed:
            formula, terms = basic.copy, (self._sum(formula, terms, summed, spare),)
        self._builder.steps.append(Scatter(target, formula, terms, partial.indices, self._builder.origin))

    def _sum(self, formula: Formula, terms: tuple[View, ...], axes: int, out: View | None) -> View:
        """The formula's values, summed over the last `axes`."""
        builder = self._builder
        if not axes:
            return builder.map(formula, *terms, out=out)
        if formula is basic.multiply:
            return builder.dot(terms[1], terms[0], axes=axes, out=out)
        return builder.sum(terms[0] if formula is basic.copy else builder.map(formula, *terms), axes, out)

    def _sum_over_rows(self, target: View, formula: Formula, terms: tuple[View, ...]) -> None:
        total = Buffer(target.buffer.name, target.buffer.size, np.dtype(np.float64), "total")
        self._gradients[target.buffer] = total
        self._builder.steps.append(RowSum(target.on(total), formula, terms, self._builder.origin))


def _arranged(partial: Partial, dy: View, fixed: int = 0) -> tuple[View, tuple[View, ...], int]:
    """The operand's cells, the formula's arguments, and how many last axes of those are summed first.

    Those are the axes along which the operand repeats. Where its cells still meet, as in overlapping windows, the
    window's axes come first, so that a cell gets its terms in the order of its place in the window. The first
    `fixed` axes stay as they are.
    """
    operand, rank = partial.operand, len(dy.shape)
    if partial.indices:
        return operand, (dy, *partial.factors), 0
    free = range(fixed, len(operand.shape))
    repeats = [axis for axis in free if operand.strides[axis] == 0 and operand.shape[axis] > 1]
    kept = [axis for axis in free if axis not in repeats]
    own = operand.transpose(kept)
    meeting = {kept[axis] for axis in tangled_axes(own.shape, own.strides)}
    axes = [*range(fixed), *sorted(kept, key=lambda axis: axis < rank or axis not in meeting)]
    terms = (dy.repeat(rank, operand.shape[rank:]), *partial.factors)
    return operand.transpose(axes), tuple(term.transpose(axes + repeats) for term in terms), len(repeats)


def _flat(buffer: Buffer) -> View:
    return View(buffer, (buffer.size,), (1,))
