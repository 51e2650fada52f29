"""How values move with one cell of a buffer: the rules of `derivatives.py`, applied forwards."""

from collections import defaultdict
from collections.abc import Container, Iterable
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from nnspec.ir.builder import Builder
from nnspec.ir.derivatives import Partial, if_winner, partials
from nnspec.ir.interpret import Interpreter
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Fold, Map, Operation, Step, operations
from nnspec.numerics import basic
from nnspec.numerics.expression import Value
from nnspec.numerics.formula import Formula
from nnspec.typing import Array


class Tangent(NamedTuple):
    """The places of a buffer that depend on the one cell, in order, and their derivatives with respect to it."""

    places: Array
    slopes: Array


class _Visit(NamedTuple):
    """An operation's place in the queue: its scan's first operation, the lap round that scan, and itself."""

    first: int
    lap: int
    number: int


class Tangents:
    """For one row, all of whose values an interpreter holds. It visits only the steps and cells that a cell reaches."""

    def __init__(self, values: Interpreter, steps: Iterable[Step]) -> None:
        self._values = values
        self._steps: list[Operation] = []
        self._firsts: list[int] = []
        """For each operation, the number of the first in its scan, or else its own."""
        for step in steps:
            own = list(operations([step]))
            self._firsts += [len(self._steps)] * len(own)
            self._steps += own
        self._readers: defaultdict[Buffer, list[int]] = defaultdict(list)
        for number, step in enumerate(self._steps):
            for buffer in {view.buffer for view in step.operands}:
                self._readers[buffer].append(number)
        self._rules: dict[tuple[int, Buffer], list[Partial]] = {}

    def of(self, results: Container[Buffer], by: Buffer, cell: int) -> dict[Buffer, Tangent]:
        """Each of `results` that the cell reaches without passing through another, or through that one's own cells.

        A scan's operations take all their turns at once, and go round again only while a change is still on its way.
        """
        reached: defaultdict[Buffer, list[Tangent]] = defaultdict(list)
        changes: dict[_Visit, list[tuple[Buffer, Tangent]]] = {}
        waiting: list[_Visit] = []

        def send(buffer: Buffer, change: Tangent, now: _Visit) -> None:
            for reader in self._readers[buffer]:
                first = self._firsts[reader]
                visit = _Visit(first, now.lap + (reader <= now.number) if first == now.first else 0, reader)
                if visit > now:
                    if visit not in changes:
                        heappush(waiting, visit)
                    changes.setdefault(visit, []).append((buffer, change))

        send(by, Tangent(np.array([cell]), np.ones(1, by.dtype)), _Visit(-1, 0, -1))
        with np.errstate(all="ignore"):
            while waiting:
                visit = heappop(waiting)
                out = self._steps[visit.number].out
                found = [
                    self._carry(rule, out, change)
                    for buffer, change in changes.pop(visit)
                    for rule in self._partials(visit.number, buffer)
                ]
                if not (found := [tangent for tangent in found if len(tangent.places)]):
                    continue
                if out.buffer in results:
                    reached[out.buffer] += found
                else:
                    send(out.buffer, _summed(found), visit)
        return {buffer: _summed(terms) for buffer, terms in reached.items()}

    def _partials(self, number: int, by: Buffer) -> list[Partial]:
        step, values = self._steps[number], self._values
        if is_fixed(step):
            return []
        if (number, by) not in self._rules:
            builder = Builder(step.origin, values.dtype)
            rules = self._rules[number, by] = list(partials(step, {by}, builder))
            # It may be flat, as `step` is, but its cells are still reached.
            if isinstance(step, Map) and not rules:
                rules += (Partial(view, _flat) for view in step.operands if view.buffer is by)
            values.arrays |= {buffer: array.reshape(-1, 1) for buffer, array in builder.constants.items()}
            for own in builder.steps:
                values.run(own)
        return self._rules[number, by]

    def _carry(self, rule: Partial, out: View, change: Tangent) -> Tangent:
        """A term for each cell of the operand that is reached. Several may fall on one place of `out`."""
        places, slopes = change
        which, index = _cells_at(rule.operand, places)

        def read(view: View) -> Array:
            return self._values.arrays[view.buffer].take(_places(view, index))

        if rule.indices or rule.formula is if_winner:
            first, second = (index[-1], read(rule.indices)) if rule.indices else map(read, rule.factors)
            which, index = which[first == second], index[:, first == second]
        changes = rule.formula.evaluate(slopes[which], *map(read, rule.factors))
        return Tangent(_places(out, index), changes if changes.ndim else np.full(len(which), changes))


def is_fixed(step: Operation) -> bool:
    """Whether no finite value moves its result."""
    return isinstance(step, Fold) and step.formula is basic.add_unless_finite


@Formula
def _flat(change: Value) -> Value:
    return change.like(0.0)


def _places(view: View, index: Array) -> Array:
    """Where cells lie, given a line of indices for each axis. Lines beyond the view's axes are passed over."""
    places: Array = np.array(view.strides, np.intp) @ index[: len(view.shape)] + view.offset
    return places


def _cells_at(view: View, places: Array) -> tuple[Array, Array]:
    """The cells of a view that lie on any of `places`: on which, and a line of their indices for each axis.

    It settles an axis at a time, from the longest stride down, and keeps the indices from which the other axes can
    still reach the place. So the time goes with the cells that are found, and not with the view's size.
    """
    if view.shape and view.is_whole:
        return np.arange(len(places)), np.array(np.unravel_index(places, view.shape))
    first, last = view.span
    which = np.arange(*np.searchsorted(places, (first, last + 1)))
    rest, reach = places[which] - first, last - first
    index = np.zeros((len(view.shape), len(which)), np.intp)
    long_axes = (axis for axis, length in enumerate(view.shape) if length > 1)
    for axis in sorted(long_axes, key=lambda axis: -abs(view.strides[axis])):
        top, stride = view.shape[axis] - 1, abs(view.strides[axis])
        reach -= top * stride
        low, high = np.zeros_like(rest), np.full_like(rest, top)
        if stride:
            low, high = np.maximum(low, -((reach - rest) // stride)), np.minimum(high, rest // stride)
        counts = np.maximum(high - low + 1, 0)
        at = np.arange(counts.sum()) - (counts.cumsum() - counts - low).repeat(counts)
        which, index, rest = which.repeat(counts), index.repeat(counts, 1), rest.repeat(counts) - at * stride
        index[axis] = top - at if view.strides[axis] < 0 else at
    return which, index


def _summed(terms: list[Tangent]) -> Tangent:
    places, slopes = map(np.concatenate, zip(*terms, strict=True)) if terms[1:] else terms[0]
    if len(places) == 1 or (places[1:] > places[:-1]).all():
        return Tangent(places, slopes)
    places, which = np.unique(places, return_inverse=True)
    sums = np.zeros(len(places), slopes.dtype)
    np.add.at(sums, which, slopes)
    return Tangent(places, sums)
