"""Replaying guesses at a port's mistakes on a few of its rows."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from nnspec.checks.compare.judge import Judge, Mismatch, distance
from nnspec.checks.compare.mutations import Mutation, mutated
from nnspec.checks.compare.replaying import seconds
from nnspec.ir.program import Program
from nnspec.typing import Array

Guess = tuple[Mutation, ...]
_T = TypeVar("_T")

BUDGET = 12.0
"""Estimated seconds for all searches together. A clock would make the result depend on the machine."""
_ROWS = 8


class Trials:
    """For one name that is wrong. `known` are mistakes that the port has already been found to make."""

    def __init__(self, judge: Judge, program: Program, known: Guess, mismatch: Mismatch) -> None:
        self.judge, self.program, self._known, self.mismatch = judge, program, known, mismatch
        self.rows = judge.finite_rows(program)
        self.sample = varied(judge, program, np.append(mismatch.row, self.rows), _ROWS)
        """The few rows, the worst first."""
        self.port = judge.port(program, self.sample)
        self.count = 0
        self.scores: dict[Guess, float] = {}
        """How far off each guess has left the values."""
        self.choices: dict[Guess, int] = {}
        """For a guess with a fitted number, how many numbers are as short."""
        self._base = mutated(program, known)
        self._variant = judge.variants(self._base, self.sample)
        self.errors = distance(self.port, self.expected(()))
        self.odds = self._odds()

    def _odds(self) -> float:
        """Among how many guesses one would reproduce the wrong values by chance. Zeros and repeats come easily."""
        allowed = np.where(
            np.arange(len(self.sample))[:, None], self.mismatch.allowed.max(), self.mismatch.allowed
        )
        wrong = (self.errors > allowed) & (self.port != 0) & np.isfinite(self.errors)
        ratios = (self.errors / allowed)[wrong][np.unique(self.port[wrong], return_index=True)[1]]
        return float(ratios.prod())

    def making(self, guess: Guess) -> Program:
        if {mutation.layer for mutation in guess}.isdisjoint(mutation.layer for mutation in self._known):
            return mutated(self._base, guess)
        return mutated(self.program, self._known + guess)

    def expected(self, guess: Guess) -> Array:
        self.count += 1
        return self._variant(self.making(guess))

    def is_hopeful(self, guess: Guess) -> bool:
        """Score it, and say whether it mends most of the wrong values at least in part."""
        errors, wrong = distance(self.port, self.expected(guess)), self.mismatch.wrong
        self.scores[guess] = float(np.linalg.norm(errors))
        return bool((errors[0, wrong] < 0.6 * self.errors[0, wrong]).mean() >= 0.5)

    def holds(self, guess: Guess, rows: Array) -> bool:
        verdict = self.judge.verdict(self.making(guess), rows, is_guess=True)
        return verdict.mismatch is None and verdict.is_telling


def without(guess: Guess, mutation: Mutation) -> Guess:
    return tuple(other for other in guess if other is not mutation)


def unlikely_count(guess: Guess) -> int:
    return sum(mutation.is_unlikely for mutation in guess)


def varied(judge: Judge, program: Program, rows: Array, most: int) -> Array:
    """The first of the rows, and others from all over whose values differ, as many as replay quickly."""
    count = max(1, min(most, int(2e-3 / seconds(program, 1, overhead=0))))
    rows = _spaced(rows, 64 * count)
    firsts = {
        values.tobytes(): row for row, values in zip(rows[::-1], judge.port(program, rows[::-1]), strict=True)
    }
    return _spaced(np.array(sorted(firsts.values(), key=lambda row: row != rows[0])), count)


def _spaced(rows: Array, most: int) -> Array:
    return rows.take(np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int))


def affordable(items: Sequence[_T], seconds_each: float) -> Sequence[_T]:
    """The first, and others at even intervals."""
    return items[:: 1 + int(len(items) * seconds_each / (BUDGET / 24))]
