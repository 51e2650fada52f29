"""What it is worth that a program reproduces a port's values: could they have refuted it?

The measure is *decoys*, wrong programs that no catalogue lists: some value on the way is scaled, shifted or lost.
Values that are saturated, constant or coarse let decoys fit too, or nearly, and then prove nothing.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nnspec.checks.compare.judge import Judge, distance
from nnspec.ir.memory import Buffer
from nnspec.ir.program import Program
from nnspec.ir.steps import operations
from nnspec.typing import Array

_GAINS = np.array([0, -1, 1 / 256, 0.5, 2, 256]).reshape(-1, 1, 1)
_DECIMAL_GAINS = np.array([0.01, 0.1, 10, 100]).reshape(-1, 1, 1)
_MOST_OFFSETS, _MOST_CELLS = 8, 32
"""More offsets do not all come out right by chance, and among more cells a mistake does not touch just one."""
_GAIN_SIZES = 10
"""A gain may be off by little or by much: about this many powers of e are equally likely."""
_DIRECTIONS, _NUDGE = 12, 1e-6
_SLIP = 0.25
"""Values clear a layer if they would show its own to be off by this much of their typical size."""


class Evidence:
    """Some rows of a dumped value, and a program that reproduces them."""

    def __init__(self, judge: Judge, program: Program, rows: Array) -> None:
        self._judge, self._program, self._rows = judge, program, rows
        self._port = judge.port(program, rows)
        self._allowed = np.maximum(judge.allowance(program, rows), np.finfo(np.float64).tiny)
        self._random = np.random.default_rng(0)

    def would_show(self, site: Buffer) -> bool:
        """Whether the values would be others if those at `site` were wrong."""

        def slipped(*sizes: float) -> Array:
            def change(x: Array) -> Array:
                noise = self._random.normal(size=(len(sizes), *x.shape[1:])) * np.reshape(sizes, (-1, 1, 1))
                return np.asarray(x + noise * np.sqrt(np.mean(_finite(x) ** 2)))

            return self._run(self._program, len(sizes), site, change)

        exact, *nudged = slipped(0, *[_NUDGE] * 3)
        if (_SLIP * distance(np.array(nudged), exact) / _NUDGE > self._allowed).any():
            return True
        # Saturated values have no slope, but enough of them show any slip by tipping over.
        return bool((self._misses(slipped(*[_SLIP] * 4)) > 1).any(axis=(1, 2)).all())

    def _run(self, program: Program, count: int, site: Buffer, change: Callable[[Array], Array]) -> Array:
        return self._judge.distorted(program, self._rows, count, {site: change})

    def _misses(self, found: Array) -> Array:
        """How far these are from the port's values, in units of what is allowed."""
        return np.asarray(distance(self._port, found) / self._allowed)


class NullModel(Evidence):
    """The chance that a wrong program fits the values as well as this one does.

    A rival that misses a value by d times what is allowed would have hit it about once in d tries. Those chances
    multiply, but only over values that are free to vary, and to vary apart from each other.
    """

    def __init__(self, judge: Judge, program: Program, rows: Array) -> None:
        super().__init__(judge, program, rows)
        # What is allowed covers the worst rounding. A rival has to come about as close as the program really does.
        self._allowed *= np.clip(2 * self._misses(judge.expected(program, rows)).max(), 0.25, 1)
        response = self._response()
        self._range = np.linalg.norm(response, axis=0)
        """How far each value can move: not at all if it is saturated or constant."""
        self._freedom = np.linalg.svd(response.swapaxes(0, 1), compute_uv=False)
        """The same for each row's independent directions: a softmax of two values has one."""

    def of_coincidence(self, program: Program) -> float:
        """The chance that values which are as far from `program`'s come out as these. Repeats count once."""
        misses = self._misses(self._judge.expected(program, self._rows))
        distinct = np.unique(self._port[misses > 1], return_index=True)[1]
        return float(1 / misses[misses > 1][distinct].prod())

    def fits_decoy(self, program: Program, site: Buffer) -> bool:
        """Whether `program` fits too with the values at `site` scaled, or with one of them or the last row lost."""
        gains = np.concatenate([_GAINS, _DECIMAL_GAINS])
        rows = (self._rows < self._judge.rows - 1)[None, :, None]
        cells = 1 - np.eye(site.size)[:, None] if site.size <= _MOST_CELLS else _GAINS[:1]
        runs = (self._run(program, len(by), site, partial(np.multiply, by)) for by in (gains, rows, cells))
        return any((self._misses(found) <= 1).all(axis=(1, 2)).any() for found in runs)

    def of_rival(self, rival: Program) -> float:
        return float(self._chances(self._judge.expected(rival, self._rows)[None])[0])

    def of_decoys(self, program: Program, sites: Sequence[Buffer]) -> float:
        """The mean chance of `program` with the values at one of the sites scaled."""
        runs = (self._run(program, len(_GAINS), site, lambda x: x * _GAINS) for site in sites)
        return float(np.mean([self._chances(found) for found in runs]))

    def of_lost_cells(self, program: Program, site: Buffer) -> float:
        """The best chance of `program` with one of the values at `site` left at 0."""
        if site.size > _MOST_CELLS:
            return 0.0
        kept = 1 - np.eye(site.size)[:, None]
        return float(self._chances(self._run(program, site.size, site, lambda x: x * kept)).max())

    def of_fitted_decoys(self, program: Program, site: Buffer, is_tuned: bool) -> float:
        """The chance of `program` with the gain, or the offsets, at `site` that fit best.

        A mistake of that form would still need luck to have just those numbers, unless the guess `is_tuned`
        and so has no number of its own to be right about.
        """
        _, chance, width = self._fitted(program, site, np.multiply, np.ones(1))
        total = chance * (1 if is_tuned else width / _GAIN_SIZES)
        if site.size <= _MOST_OFFSETS:
            _, chance, width = self._fitted(program, site, np.add, np.zeros(site.size))
            total += chance * width
        return total

    def of_round_gain(self, program: Program, site: Buffer) -> float:
        """The chance of `program` with the gain of one digit at `site` that fits best."""
        gain = float(f"{self._fitted(program, site, np.multiply, np.ones(1))[0][0]:.1g}")
        return float(self._chances(self._run(program, 1, site, lambda x: x * gain))[0])

    def _fitted(
        self, program: Program, site: Buffer, change: np.ufunc, start: Array
    ) -> tuple[Array, float, float]:
        """By Gauss-Newton: the numbers, their chance, and what fraction of numbers of that size fit as well."""
        nudges = _NUDGE * np.eye(len(start) + 1, len(start), -1)[:, None]

        def linearized(numbers: Array) -> tuple[Array, Array]:
            found = self._run(program, len(nudges), site, lambda x: change(x, numbers + nudges))
            return found[:1], _finite((found[1:] - found[0]) / _NUDGE / self._allowed).reshape(len(start), -1)

        numbers = start
        found, slopes = linearized(numbers)
        for _ in range(8):
            errors = _finite((self._port - found) / self._allowed).ravel()
            step = np.linalg.lstsq(slopes.T, errors, rcond=1e-6)[0]
            if np.abs(step @ slopes).max() < 0.1:
                break
            found, slopes = linearized(numbers := numbers + step)
        ranges = np.linalg.svd(slopes, compute_uv=False) * np.abs(numbers - start).max()
        return numbers, float(self._chances(found)[0]), float(1 / np.fmax(ranges, 1).prod())

    def _response(self) -> Array:
        """How the values move with all that the program starts from, as (directions, rows, size)."""

        def nudged(x: Array) -> Array:
            noise = self._random.normal(size=(_DIRECTIONS, *x.shape[1:]))
            return np.asarray(x + _NUDGE * noise * np.maximum(np.abs(_finite(x)), 1))

        program = self._program
        views = (*program.inputs.values(), *next(operations(program.steps)).operands)
        fixed = {view.buffer for name, view in program.inputs.items() if self._judge.is_discrete(name)}
        starts = [view.buffer for view in views if view.buffer not in fixed]
        found = self._judge.distorted(program, self._rows, _DIRECTIONS, dict.fromkeys(starts, nudged))
        moves = (found - self._judge.expected(program, self._rows)) / _NUDGE / np.sqrt(_DIRECTIONS)
        return _finite(moves / self._allowed)

    def _chances(self, found: Array) -> Array:
        misses = self._misses(found)
        largest = -np.sort(-np.fmin(misses, self._range))[..., : self._freedom.shape[1]]
        return np.asarray(1 / np.fmax(np.fmin(largest, self._freedom), 1).prod(axis=(1, 2)))


def _finite(values: Array) -> Array:
    """Also bounded, so that squares stay finite where a tolerance of 0 allows nothing."""
    return np.asarray(np.clip(np.where(np.isfinite(values), values, 0), -1e100, 1e100))
