"""Whether rounding explains the difference between a port's values and their replay."""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nnspec.arrays import rounded
from nnspec.backends import Runner
from nnspec.checks.compare.precision import Values
from nnspec.checks.compare.replaying import (
    BLOCK_CELLS,
    MANY_ROWS,
    block_cells,
    blocks,
    exact_runner,
    is_total,
    result_name,
    seconds,
    wide_runner,
    width,
)
from nnspec.checks.compare.rounding import Distortions, Probes
from nnspec.checks.compare.slicing import has_integers
from nnspec.ir.program import Program
from nnspec.ir.steps import operations
from nnspec.typing import Array, DType

_RUNGS = (4, 12, 112)
"""Probes in each round. More can only widen a bound, so a row that is within its bound needs no more."""
_REACH, _MARGIN = 2.0, 1.25
"""A bound is the furthest that a probe with `_REACH` times the errors strays, times `_MARGIN`."""
_FAR = 10
_SAMPLE_ROWS = 32


@dataclass(frozen=True)
class Mismatch:
    """A row that rounding does not explain: the one with the largest difference."""

    row: int
    port: Array
    expected: Array
    allowed: Array

    @property
    def wrong(self) -> Array:
        return np.asarray(distance(self.port, self.expected) > self.allowed)

    @property
    def cell(self) -> int:
        return int(np.argmax(np.where(self.wrong, distance(self.port, self.expected), -1)))


class Verdict(NamedTuple):
    mismatch: Mismatch | None
    difference: float
    """The largest one."""
    is_telling: bool
    """False if rounding alone leaves the values far apart, so that it would hide a mistake."""
    size: float
    """That of the differences, beside that of the port's values."""


def distance(port: Array, expected: Array) -> Array:
    """Infinite where only one side is finite, and 0 where neither is."""
    found: Array = np.abs(port - expected)
    if not np.isfinite(found).all():
        otherwise = np.where(np.isfinite(port) | np.isfinite(expected), np.inf, 0)
        found = np.where(np.isfinite(found), found, otherwise)
    return found


class Judge:
    """Holds a port's values against the programs that replay them from its other values."""

    def __init__(
        self,
        values: Mapping[str, Values],
        rows: int,
        dtype: DType,
        tolerance: float | None,
        means: Container[str],
    ) -> None:
        """`means` are the sums over rows that the port divides by their number."""
        self._values, self._tolerance, self._means = dict(values), tolerance, means
        self.rows = rows
        self._float = np.finfo(dtype)
        # In float64 the replay's own rounding is as large as the port's.
        self._unit = float(self._float.eps) / 2 + 2.0**-54
        self._noise = np.random.PCG64(0)
        self._slacks: dict[int, tuple[Program, float]] = {}

    def coarser(self, bits: int) -> "Judge":
        """For a port whose floats have so many significant bits."""
        judge = copy(self)
        judge._unit, judge._tolerance = 2.0**-bits, None
        return judge

    def derive(self, name: str, values: Array, program: Program) -> None:
        """Add an input for programs, whose values were worked out from `program`'s in some or all of the rows."""
        if (key := id(program)) not in self._slacks:
            self._slacks[key] = program, float(self.allowance(program, self.finite_rows(program)[:8]).max())
        is_exact = bool((values % 1 == 0).all())
        self._values[name] = Values(values, slack=0.0 if is_exact else self._slacks[key][1] * self.rows**0.5)

    def finite_rows(self, program: Program) -> Array:
        """The rows that can be replayed. What a port makes of NaN or infinity is its own affair."""
        finite = np.ones(self.rows, bool)
        for name in program.inputs:
            finite &= np.isfinite(self._values[name].array).all(axis=1)
        return np.flatnonzero(finite.all(keepdims=True) if is_total(program) else finite)

    def dumped(self, name: str) -> Array | None:
        return self._values[name].array if name in self._values else None

    def port(self, program: Program, rows: Array) -> Array:
        return self._values[result_name(program)].rows(rows)

    def expected(self, program: Program, rows: Array) -> Array:
        return np.asarray(self.distorted(program, rows, 1, {})[0])

    def distorted(self, program: Program, rows: Array, count: int, distortions: Distortions) -> Array:
        """The results of `count` variants of the program, as (count, rows, size)."""
        return self._run(program, rows, count, 0.0, distortions)

    def allowance(self, program: Program, rows: Array) -> Array:
        """About how far each of the port's values may be from the program's."""
        expected = self.expected(program, rows)
        spread = self._spread(program, rows, expected, _RUNGS[0]) if self._tolerance is None else 0.0
        return np.asarray(self._allowed(program, self.port(program, rows), expected) + spread)

    def variants(self, program: Program, rows: Array) -> Callable[[Program], Array]:
        """`expected` for programs that begin as this one does. What they share with it is run only once."""
        if is_total(program):
            return partial(self.expected, rows=rows)
        first = Probes(program, 1, 0.0, self._noise, _REACH, {})
        given = {
            view.buffer: self._values[name].rows(rows).T[:, None] for name, view in program.inputs.items()
        }
        first.resume(0, {buffer: np.ascontiguousarray(x) for buffer, x in given.items()}, len(rows))

        def expected(other: Program) -> Array:
            pairs = enumerate(zip(program.steps, other.steps, strict=False))
            start = next((place for place, (old, new) in pairs if old is not new), 0)
            later = {step.out.buffer for step in operations(other.steps[start:])}
            is_split = any(step.out.buffer in later for step in operations(other.steps[:start]))
            if is_split or len(other.inputs) > len(program.inputs):
                return self.expected(other, rows)
            probes = Probes(other, 1, 0.0, self._noise, _REACH, {})
            probes.resume(start, {b: array for b, array in first.arrays.items() if b not in later}, len(rows))
            return np.asarray(probes.result(len(rows))[0])

        return expected

    def cells(self, program: Program, rows: Array) -> int:
        """The most values that a step holds in a replay of these rows."""
        return width(program) * (self.rows if is_total(program) else len(rows))

    def seconds(self, program: Program, rows: int, overhead: float = 1e-4) -> float:
        """About how long a replay of so many rows takes."""
        return seconds(program, rows * (self.rows if is_total(program) else 1), overhead)

    def verdict(self, program: Program, rows: Array, is_guess: bool = False) -> Verdict:
        """Where values are far off, fewer probes will do for a guess, or for a program that is slow to probe."""
        enough = 1 if is_guess else 2 if self.seconds(program, 3 * _RUNGS[-1]) > 0.5 else len(_RUNGS)
        is_many = len(rows) > MANY_ROWS and self._tolerance is None
        usual = self._usual_spread(program, rows) if is_many else 0.0
        pending: list[tuple[Array, ...]] = []
        difference = squares = signal = 0.0
        for block, expected in self._replayed(program, rows):
            port = self.port(program, block)
            # Past the range of the port's floats, infinity is the right answer.
            overflows = np.isinf(port) & (expected * np.sign(port) > self._float.max)
            expected[overflows] = port[overflows]
            errors = distance(port, expected)
            allowed = self._allowed(program, port, expected)
            difference = max(difference, float(errors.max()))
            squares, signal = squares + np.vdot(errors, errors), signal + np.vdot(port, port)
            excess = (errors - allowed - usual * (block >= _SAMPLE_ROWS)[:, None]).max(axis=1)
            if (over := excess > 0).any():
                pending.append((excess[over], block[over], expected[over]))
        mismatch = None
        if pending:
            excess, suspects, expected = map(np.concatenate, zip(*pending, strict=True))
            worst = np.argsort(-excess, kind="stable")
            mismatch = self._climb(
                program, suspects[worst], expected[worst], np.zeros(expected.shape), 0, enough
            )
        is_blurred = bool(pending) and difference > 0.05 and squares > 0.1 * signal
        return Verdict(
            mismatch, difference, not is_blurred, math.sqrt(squares / signal) if signal else math.inf
        )

    def _replayed(self, program: Program, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Blocks of the rows, each with what the program makes of it."""
        # A tolerance may be 0, so it is measured from nnspec's own bits.
        runner = None
        if not has_integers(program):
            runner = wide_runner(program, len(rows)) if self._tolerance is None else exact_runner(program)
        ends = max(view.size for view in (*program.inputs.values(), *program.outputs.values()))
        for block in blocks(len(rows), block_cells(program) // (ends if runner else width(program))):
            some = rows[block]
            yield some, self._by_engine(runner, some) if runner else self.expected(program, some)

    def _by_engine(self, runner: Runner, rows: Array) -> Array:
        program = runner.program
        chosen = slice(None) if is_total(program) else rows
        inputs = {name: rounded(self._values[name].array[chosen], program.dtype) for name in program.inputs}
        count = self.rows if is_total(program) else len(rows)
        inputs = {name: inputs[name].reshape(count, *view.shape) for name, view in program.inputs.items()}
        result = runner.run(inputs, count)[result_name(program)]
        result = rounded(result / count if result_name(program) in self._means else result, program.dtype)
        return result.reshape(len(rows), -1).astype(np.float64)

    def _allowed(self, program: Program, port: Array, expected: Array) -> Array:
        """What is allowed before any probe: the last rounding, and the printing."""
        size = np.where(np.isfinite(expected), np.abs(expected), 0)
        if self._tolerance is not None:
            # The shortest text of a float32 stands for that float32.
            text = np.where(rounded(port, program.dtype) == expected, distance(port, expected), 0)
            return np.asarray(np.maximum(self._tolerance * np.maximum(1, size), text))
        printing = self._values[result_name(program)].radius(np.where(np.isfinite(port), port, 0))
        if program.outputs[result_name(program)].buffer.dtype.kind != "f":
            return np.full(port.shape, 0.49 + np.max(printing))
        return np.asarray(printing + 2 * self._unit * size + float(self._float.tiny))

    def _climb(
        self, program: Program, rows: Array, expected: Array, spread: Array, rung: int, enough: int
    ) -> Mismatch | None:
        """Probe ever more on ever fewer rows, depth first, so that a real mistake ends the search early."""
        port = self.port(program, rows[:1])[0]
        allowed = self._allowed(program, port, expected[0]) + spread[0]
        is_far = rung >= enough and (distance(port, expected[0]) > _FAR * allowed).any()
        if is_far or rung == len(_RUNGS) or self._tolerance is not None:
            return Mismatch(int(rows[0]), port, expected[0], allowed)
        most = block_cells(program) // (_RUNGS[rung] * width(program))
        for block in [slice(1), *blocks(len(rows), most, start=1)] if rung else blocks(len(rows), most):
            some, centre = rows[block], expected[block]
            wider = np.maximum(spread[block], self._spread(program, some, centre, _RUNGS[rung]))
            port = self.port(program, some)
            over = (distance(port, centre) > self._allowed(program, port, centre) + wider).any(axis=1)
            if over.any() and (
                mismatch := self._climb(program, some[over], centre[over], wider[over], rung + 1, enough)
            ):
                return mismatch
        return None

    def _spread(self, program: Program, rows: Array, expected: Array, probes: int) -> Array:
        spread = np.zeros(expected.shape)
        each = self.cells(program, rows)
        at_once = 2 * max(1, block_cells(program) // (2 * each))
        for done in range(0, probes, at_once):
            strayed = np.abs(self._run(program, rows, min(at_once, probes - done), self._unit, {}) - expected)
            spread = np.fmax(spread, np.where(np.isfinite(strayed), strayed, 0).max(axis=0))
        return _MARGIN * spread

    def _usual_spread(self, program: Program, rows: Array) -> Array:
        """For each cell, a difference that is ordinary in the first rows and so needs no probe in the others."""
        expected = self.expected(program, rows[:_SAMPLE_ROWS])
        spread = self._spread(program, rows[:_SAMPLE_ROWS], expected, 16)
        # The median of those that are not 0, as a ReLU's mostly are.
        middle = (len(spread) - 1 + (spread == 0).sum(axis=0, keepdims=True)) // 2
        usual = np.take_along_axis(np.sort(spread, axis=0), middle, axis=0)[0]
        return np.asarray(np.fmin(usual, 0.01 * np.abs(expected).mean(axis=0)))

    def _radius(self, name: str, x: Array) -> Array | float:
        """How far the port's own values may be from those that it dumped."""
        values = self._values[name]
        return 0.0 if values.is_discrete else values.radius(x) + self._unit * np.abs(x)

    def is_discrete(self, name: str) -> bool:
        return self._values[name].is_discrete

    def _run(self, program: Program, rows: Array, count: int, unit: float, distortions: Distortions) -> Array:
        probes = Probes(program, count, unit, self._noise, _REACH, distortions)

        total = np.arange(self.rows if is_total(program) else 0)
        parts = blocks(len(total), 4 * BLOCK_CELLS // (count * width(program))) if len(total) else []
        for chosen in [total[block] for block in parts] or [rows]:
            inputs = {name: self._values[name].rows(chosen) for name in program.inputs}
            radii = {name: self._radius(name, x) if unit else 0.0 for name, x in inputs.items()}
            probes.replay({name: (x, radii[name]) for name, x in inputs.items()}, len(chosen))
        result = probes.result(self.rows)
        return result / self.rows if result_name(program) in self._means else result
