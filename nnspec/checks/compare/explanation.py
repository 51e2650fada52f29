"""Describing a wrong value that no listed mistake gives, and working out what the port computes instead."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nnspec.arrays import index_text
from nnspec.checks.compare.descriptions import Sample, curve, places, ratio_text, rule, trend, usual_shift
from nnspec.checks.compare.judge import Judge, Mismatch
from nnspec.checks.compare.likenesses import Change, changes
from nnspec.checks.compare.slicing import Slicer, read_by
from nnspec.checks.compare.solving import solve, undone
from nnspec.ir.memory import Buffer, View
from nnspec.ir.program import Program
from nnspec.typing import Array

_MOST_ROWS, _MOST_OTHERS = 2000, 24
_SECONDS, _MOST_CELLS = 0.5, 1 << 23
"""What one round of tries may take by estimate, and how many values it may hold at once."""
_ODDS = 1e5


class _Operand(NamedTuple):
    name: str
    view: View

    @property
    def has_rows(self) -> bool:
        return self.view.buffer.role == "row"


def sampled(
    slicer: Slicer, judge: Judge, program: Program, mismatch: Mismatch, seconds: float = 0.004
) -> Sample:
    """The first rows, as many as replay quickly, and the worst."""
    ((name, view),) = program.outputs.items()
    count = int(np.clip(seconds / judge.seconds(program, 1, overhead=0), 2, _MOST_ROWS))
    rows = np.union1d(judge.finite_rows(program)[:count], [mismatch.row])
    allowed = judge.allowance(program, rows)
    allowed[rows == mismatch.row] = mismatch.allowed
    allowed[rows != mismatch.row] *= 2  # These have had fewer probes.
    arrays = (judge.port(program, rows), judge.expected(program, rows), allowed)
    port, expected, allowed = (array.reshape(-1, *view.shape) for array in arrays)
    return Sample(port, expected, allowed, ("row", *slicer.axes(name)), rows)


class Explainer:
    def __init__(
        self, slicer: Slicer, judge: Judge, program: Program, sample: Sample, dumped: Mapping[str, Array]
    ) -> None:
        """`dumped` has the port's values that it had before these."""
        self._slicer, self._judge, self._program, self._sample = slicer, judge, program, sample
        self._dumped = dumped
        ((self._name, self._result),) = program.outputs.items()
        self._seconds = judge.seconds(program, len(sample.rows), overhead=0)
        self._is_total = self._result.buffer.role == "total"

    def clues(self, layers: Sequence[str]) -> list[str]:
        sample = self._sample
        if not sample.wrong.any():
            return []
        operands = self._operands(layers)
        known = {
            operand.name: values for operand in operands if (values := self._spread(operand)) is not None
        }
        where, how = places(sample), rule(sample, known)
        is_plain = how and "another order" not in how
        if is_plain or not np.isfinite(sample.port).all():
            return list(filter(None, [where, how]))
        found = self._likeness([_Operand(self._name, self._result), *operands]) or how
        found = found or next(filter(None, self._solutions(operands)), "")
        curves = (
            curve(sample, name, values) for name, values in known.items() if values.shape == sample.port.shape
        )
        found = found or usual_shift(sample) or next(filter(None, curves), "") or trend(sample)
        return list(filter(None, [where, found]))

    def solution(self, layers: Sequence[str]) -> str:
        """The parameters that the port's layer has, for a sample with too many rows to try all else on."""
        parameters = [each for each in self._operands(layers) if not each.has_rows]
        return self._solved(parameters, *self._linearized()) if 0 < len(parameters) < 3 else ""

    def _operands(self, layers: Sequence[str]) -> list[_Operand]:
        """The named values and parameters that the steps read, nearest first, unless there are many layers."""
        steps = [step for step in self._program.steps if step.origin.layer in layers]
        if len(layers) > 1 and not self._slicer.entries[self._name].needs_loss:
            return []
        read, inside = read_by(steps), self._slicer.inside_scans(self._program)
        names = (self._slicer.name_of(buffer) for buffer in read - inside - {self._result.buffer})
        found = [_Operand(name, self._slicer.views[name]) for name in names if name in self._slicer.order]
        return sorted(found, key=lambda each: (each.has_rows, -self._slicer.order[each.name]))[:_MOST_OTHERS]

    def _values(self, operand: _Operand) -> Array:
        """As (rows, size), or with one row for a parameter."""
        if not operand.has_rows:
            return self._slicer.constants[operand.view.buffer].reshape(1, -1).astype(np.float64)
        program = replace(self._program, outputs={operand.name: operand.view})
        return self._judge.expected(program, self._sample.rows)

    def _spread(self, operand: _Operand) -> Array | None:
        """Its values in the result's shape, if it has that or is a list along the result's neurons."""
        shape, own = self._result.shape, operand.view.shape
        if self._is_total or not shape:
            return None
        if own == shape:
            return self._values(operand).reshape(-1, *shape)
        axis = self._unit_axis
        if own == shape[axis : axis + 1] and not operand.has_rows:
            return self._values(operand).reshape(-1, *[1] * (len(shape) - 1 - axis))
        return None

    @property
    def _unit_axis(self) -> int:
        return 0 if "channel" in self._sample.axes else len(self._result.shape) - 1

    def _run(self, program: Program, count: int, changed: Mapping[Buffer, Change]) -> Array:
        return self._judge.distorted(program, self._sample.rows, count, changed)

    # One simple change to one array

    def _likeness(self, operands: Sequence[_Operand]) -> str:
        sample, best, best_score = self._sample, "", 0.0
        port, wrong = sample.port.ravel(), sample.wrong.ravel()
        gain = np.fmax(1, np.linalg.norm(port) / np.linalg.norm(sample.expected))
        allowed = np.maximum(sample.allowed.ravel(), np.median(sample.allowed)) * np.fmin(gain, 1e4) * 2
        odds = np.log(np.fmax(np.abs(port - sample.expected.ravel()) / allowed, 1))
        distinct = np.unique(np.where(wrong, port, 0), return_index=True)[1]
        distinct = distinct[port[distinct] != 0]
        for operand in operands:
            for wording, found in self._tried(operand):
                fits = np.abs(found.ravel() - port) <= allowed
                # A read past an array's end spoils a few values, whatever is tried.
                score = float(fits[wrong].mean()) if fits[~wrong].sum() >= 0.9 * (~wrong).sum() else 0.0
                if score > max(best_score, 0.65) and odds[distinct][fits[distinct]].sum() > math.log(_ODDS):
                    share = "the values are" if fits.all() else f"{fits.sum():,} of {fits.size:,} values are"
                    best, best_score = f"{share} as if {operand.name} were {wording}", score
                    if fits.all():
                        return best
        return best

    def _tried(self, operand: _Operand) -> Iterator[tuple[str, Array]]:
        shape, has_rows = operand.view.shape, operand.has_rows and len(self._sample.rows) > 1
        ways = [*changes(shape, self._slicer.axes(operand.name), has_rows), *self._stand_ins(operand)]

        def apply(some: Sequence[tuple[str, Change]], x: Array) -> Array:
            values = x[0].reshape(-1, *shape)
            return np.stack([change(values).reshape(x.shape[1:]) for _, change in some])

        ways = ways[: max(8, int(_SECONDS / self._seconds))]
        at_once = max(
            1, _MOST_CELLS // 8 // max(operand.view.size, self._judge.cells(self._program, self._sample.rows))
        )
        for some in (ways[first : first + at_once] for first in range(0, len(ways), at_once)):
            found = self._run(self._program, len(some), {operand.view.buffer: partial(apply, some)})
            yield from zip((wording for wording, _ in some), found, strict=True)

    def _stand_ins(self, operand: _Operand) -> Iterator[tuple[str, Change]]:
        """Other arrays that a port may have read in its place."""
        slicer, size = self._slicer, operand.view.size
        rows = slice(None) if self._is_total else self._sample.rows
        others = slicer.parameters if not operand.has_rows else self._dumped
        names = [name for name in others if name != operand.name and name in slicer.order]
        names = [
            name
            for name in names
            if slicer.views[name].size >= size and slicer.entries[name].has_rows == operand.has_rows
        ]
        for name in sorted(names, key=lambda name: abs(slicer.order[name] - slicer.order[operand.name]))[
            :_MOST_OTHERS
        ]:
            values = (others[name][rows] if operand.has_rows else others[name].reshape(1, -1))[:, :size]
            wording = f"replaced by {'the start of ' * (slicer.views[name].size > size)}{name}"
            yield wording, partial(_stand_in, values)

    # Any change to the parameters

    def _solutions(self, operands: Sequence[_Operand]) -> Iterator[str]:
        """The fewer numbers an account needs, the sooner it is tried."""
        if not operands:
            return
        program, port, allowed = self._linearized()
        ways = {operand.name: self._scaled(operand, program, port, allowed) for operand in operands}
        if how := next(filter(None, ways.values()), ""):
            yield f"the values are as if {' or '.join(name for name in ways if ways[name] == how)} were {how}"
        parameters = sorted((each for each in operands if not each.has_rows), key=lambda each: each.view.size)
        # The other operands are known from the dump, so they are no unknowns.
        for group in (*([each] for each in parameters), *[parameters] * (len(parameters) == 2)):
            yield self._solved(group, program, port, allowed)

    def _linearized(self) -> tuple[Program, Array, Array]:
        """The program and the port's values, both before the activation if that can be undone."""
        sample, entry = self._sample, self._slicer.entries[self._name]
        node, allowed = (
            self._slicer.nodes.get(entry.owner),
            np.maximum(sample.allowed, np.median(sample.allowed)),
        )
        is_plain = node and node.layer.activation.is_elementwise and not node.layer.has_own_activation
        if node and is_plain and node.out is self._result and node.pre and node.pre.buffer not in self._given:
            port, allowed = undone(
                node.layer.activation, sample.port, allowed + 1e-9 * np.abs(sample.port).max()
            )
            program = replace(self._program, outputs={self._name: node.pre})
            return program, port, np.maximum(allowed, np.median(sample.allowed))
        return self._program, sample.port, allowed

    @property
    def _given(self) -> set[Buffer]:
        return {view.buffer for view in self._program.inputs.values()}

    def _scaled(self, operand: _Operand, program: Program, port: Array, allowed: Array) -> str:
        def run(change: np.ufunc, tries: Array) -> Array:
            numbers = tries + change.identity
            found = self._run(program, len(tries), {operand.view.buffer: lambda x: change(x, numbers)})
            return found.reshape(len(tries), 1, -1)

        allowed = allowed * np.fmax(1, np.linalg.norm(port) / np.linalg.norm(self._sample.expected))
        for change in (np.multiply, np.add):
            found = solve(partial(run, change), port.reshape(1, -1), allowed.reshape(1, -1), 1)
            if found and (number := float(found.changes[0, 0])):
                return (
                    f"off by {number:+.3g}"
                    if change is np.add
                    else f"{ratio_text(1 + number)} times as large"
                )
        return ""

    def _solved(self, operands: Sequence[_Operand], program: Program, port: Array, allowed: Array) -> str:
        cells, indices = self._groups(operands)
        ends = np.cumsum([0, *(index.shape[1] for index in indices)])
        held = max(self._judge.cells(program, self._sample.rows), *(each.view.size for each in operands))
        count, (groups, size) = int(ends[-1]), cells.shape
        is_large = count * self._seconds > 2 * _SECONDS or count * held > 4 * _MOST_CELLS
        most_groups = int(3 * _SECONDS / (1e-3 + 1e-9 * size * count * min(size, count)))
        if not most_groups or (is_large and count / groups * held > 4 * _MOST_CELLS):
            return ""
        spared = np.flatnonzero(self._sample.wrong.ravel()[cells].any(axis=1))[most_groups:]
        allowed = allowed.ravel()[cells]
        allowed[spared] = np.inf

        def laid_out(place: int, tries: Array) -> Array:
            found = np.zeros((len(tries), indices[place].size))
            found[:, indices[place]] = tries[..., ends[place] : ends[place + 1]]
            return found.reshape(len(tries), -1, operands[place].view.size)

        def run(tries: Array) -> Array:
            changed = {
                each.view.buffer: partial(np.add, laid_out(at, tries)) for at, each in enumerate(operands)
            }
            return self._run(program, len(tries), changed).reshape(len(tries), -1)[:, cells]

        shared = None
        if (
            is_large
        ):  # In weighted sums all neurons have the same slopes, so each can try another of the unknowns.
            tries = np.eye(-(-count // groups) * groups + groups, count, -groups).reshape(-1, groups, count)
            shared = ((tried := run(tries))[1:] - tried[0]).reshape(-1, size)[:count]
        if not (found := solve(run, port.ravel()[cells], allowed, count, shared)):
            return ""
        changed, unsure = found.changes[None], found.uncertainty[None]
        accounts = (
            self._account(each, laid_out(at, changed), laid_out(at, unsure), is_whole=not len(spared))
            for at, each in enumerate(operands)
        )
        text = "; ".join(filter(None, accounts))
        return f"{text}, in the part that there was time for" if text and len(spared) else text

    def _groups(self, operands: Sequence[_Operand]) -> tuple[Array, list[Array]]:
        """The result's cells and each operand's, in groups that have nothing to do with each other."""
        cells = np.arange(self._sample.port.size).reshape(self._sample.port.shape)
        indices = [np.arange(each.view.size).reshape(each.view.shape) for each in operands]
        entry = self._slicer.entries[self._name]
        node, units = (
            self._slicer.nodes.get(entry.owner),
            self._result.shape[self._unit_axis] if self._result.shape else 0,
        )
        if node and not entry.needs_loss and len(node.parts) == 2 and not node.layer.has_own_activation:
            slots = {slot.name: slot for slot in node.slots.values()}
            own = [
                slots[each.name].by_neuron(slots[each.name].array({each.name: index}))
                for each, index in zip(operands, indices, strict=True)
            ]
            is_apart = node.layer.activation.is_elementwise or node.pre is self._result
            if is_apart and all(len(index) == units for index in own):
                by_unit = np.moveaxis(cells, 1 + self._unit_axis, 0)
                return by_unit.reshape(units, -1), [index.reshape(units, -1) for index in own]
        return cells.reshape(1, -1), [index.reshape(1, -1) for index in indices]

    def _account(self, operand: _Operand, differences: Array, uncertainty: Array, is_whole: bool) -> str:
        """Which of the parameter's values differ in the port, and how."""
        shape = (-1, *operand.view.shape)
        right, differences = self._values(operand).reshape(shape), differences.reshape(shape)
        rows = np.zeros(1, int)
        allowed = np.minimum(uncertainty.reshape(shape), np.abs(differences) / 2)
        solved = Sample(right + differences, right, allowed, ("row", *self._slicer.axes(operand.name)), rows)
        if not (count := int(solved.wrong.sum())):
            return ""
        examples = []
        for row, *index in np.argwhere(solved.wrong)[:3].tolist():
            place, own = index_text(tuple(index)), solved.port[row, *index]
            own = 0.0 if abs(own) < allowed[row, *index] else own
            examples.append(f"{operand.name}{place} = {own:.4g} in place of {right[row, *index]:.4g}")
        text = f"solved for, the port has {', '.join(examples)}"
        if count <= 3:
            return text
        pattern = ", and ".join(filter(None, [places(solved) * is_whole, rule(solved, {})]))
        return f"{text} and {count - 3:,} more that differ" + f" ({pattern})" * bool(pattern)


def _stand_in(values: Array, x: Array) -> Array:
    """A sum over many rows is replayed in blocks, which the values do not fit."""
    return values.astype(np.float64) if values.size == x.size else x
