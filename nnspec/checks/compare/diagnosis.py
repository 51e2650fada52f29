"""Searching for the fewest mistakes that reproduce a port's values."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nnspec.checks.compare.judge import Judge, Miss, distance
from nnspec.checks.compare.mistakes import Mistake, applied
from nnspec.ir.steps import Dot, Program, RowSum, work
from nnspec.typing import Array

Guess = tuple[Mistake, ...]

_COMBINATIONS = ((2, 0), (1, 1), (3, 0), (2, 1), (0, 2), (1, 2), (0, 3))
"""How many plain mistakes and wrong activations to try at once. Most of the many activations are far-fetched."""
_ODDS = 1000
"""Guesses beyond the single mistakes end where the odds of a fit by chance would pass one in this many."""
_FITTED_DIGITS = {1: 1e5, 2: 1e7, 3: 1e9, 5: 1e18, 8: 1e18, 17: 1e24}
_MOST_GUESSES = 2500
_ROWS = 8
_BUDGET = 24.0
"""Estimated seconds for all searches together. A clock would make the result depend on the machine."""


class Diagnosis(NamedTuple):
    mistakes: Guess
    alternatives: Sequence[Guess] = ()
    """Other guesses that these values cannot tell from it."""


class Detective:
    def __init__(self, judge: Judge, rows: int) -> None:
        self._judge, self._rows = judge, rows
        self._budget = _BUDGET
        self._habits: Counter[frozenset[str]] = Counter()

    def diagnose(
        self, program: Program, known: Guess, catalogue: Iterable[Mistake], miss: Miss
    ) -> Diagnosis | None:
        """`known` are mistakes that the port has already been found to make."""
        taken = {(mistake.layer, mistake.part) for mistake in known}
        mistakes = [mistake for mistake in catalogue if (mistake.layer, mistake.part) not in taken]
        case = _Case(self._judge, program, known, miss)
        is_total = isinstance(program.steps[-1], RowSum)
        cost = _seconds(program, self._rows if is_total else len(case.sample))
        allowance = max(int(self._budget / 6 / cost), min(60, int(2 / cost)), 3)
        allowance = min(allowance, 1 + len(mistakes) + int(min(case.evidence / _ODDS, _MOST_GUESSES)))
        for guesses in case.following_leads(self._rounds(mistakes), mistakes):
            found = case.best(itertools.islice(guesses, max(allowance - case.tried, 0)))
            if found:
                self._habits[frozenset(mistake.detail for mistake in found.mistakes)] += 1
                break
        self._budget = max(self._budget - cost * case.tried, 0)
        return found

    def _rounds(self, mistakes: list[Mistake]) -> Iterator[Iterable[Guess]]:
        for habit, count in self._habits.most_common(1):
            if count > 3:
                yield [tuple(mistake for mistake in mistakes if mistake.detail in habit)]
        # One function of a port often serves all its layers.
        alike: defaultdict[str, list[Mistake]] = defaultdict(list)
        for mistake in mistakes:
            alike[mistake.detail].append(mistake)
        everywhere = [tuple(group) for group in alike.values() if len(group) > 1]
        singles = [(mistake,) for mistake in mistakes]
        yield from (singles, everywhere) if len(singles) < 1000 else (everywhere, singles)
        plain = [mistake for mistake in mistakes if mistake.cause != "wrong_activation"]
        wild = [mistake for mistake in mistakes if mistake.cause == "wrong_activation"]
        for plain_count, wild_count in _COMBINATIONS:
            yield _combinations(plain, plain_count, wild, wild_count)


def _combinations(plain: list[Mistake], count: int, wild: list[Mistake], wild_count: int) -> Iterator[Guess]:
    for some in itertools.combinations(plain, count):
        for others in itertools.combinations(wild, wild_count):
            if _is_possible(some + others):
                yield some + others


def _is_possible(guess: Guess) -> bool:
    return len({(mistake.layer, mistake.part) for mistake in guess}) == len(guess)


class _Case:
    """One name that is wrong. Guesses are ranked on a few rows, and only the best are judged on all."""

    def __init__(self, judge: Judge, program: Program, known: Guess, miss: Miss) -> None:
        self._judge, self._program, self._known, self._miss = judge, program, known, miss
        self._rows = judge.finite_rows(program)
        count = max(1, min(_ROWS, int(2e-3 / _seconds(program, 1, overhead=0))))
        others = self._rows[self._rows != miss.row]
        self.sample = np.array([miss.row, *others[:: max(1, len(others) // count)][: count - 1]])
        self._port = judge.port(program, self.sample)
        self.tried = 0
        self._errors = distance(self._port, self._expected(()))
        self.evidence = self._evidence()
        self._lead: Guess = ()
        self._least_error = float(np.linalg.norm(self._errors))

    def following_leads(
        self, rounds: Iterable[Iterable[Guess]], mistakes: list[Mistake]
    ) -> Iterator[Iterable[Guess]]:
        """The rounds and, whenever a guess has mended most of what was wrong, that guess with one more mistake."""
        for guesses in rounds:
            yield guesses
            while lead := self._lead:
                self._lead = ()
                yield filter(_is_possible, [(*lead, mistake) for mistake in mistakes])

    def _evidence(self) -> float:
        """Among how many guesses one would reproduce the wrong values by chance. Zeros and repeats come easily."""
        allowed = np.where(np.arange(len(self.sample))[:, None], self._miss.allowed.max(), self._miss.allowed)
        wrong = (self._errors > allowed) & (self._port != 0) & np.isfinite(self._errors)
        ratios = (self._errors / allowed)[wrong][np.unique(self._port[wrong], return_index=True)[1]]
        return float(ratios.prod())

    def best(self, guesses: Iterable[Guess]) -> Diagnosis | None:
        scored = [(self._score(guess), guess) for guess in guesses if guess]
        least = min((error for (_, error), _ in scored), default=np.inf)
        if least < self._least_error / 4:
            self._least_error = least
            self._lead = next(guess for (_, error), guess in scored if error <= 1.1 * least)
        return self._confirmed(scored) or self._confirmed([(self._score(g), g) for g in self._tuned(scored)])

    def _expected(self, guess: Guess) -> Array:
        self.tried += 1
        return self._judge.expected(applied(self._program, self._known + guess), self.sample)

    def _score(self, guess: Guess) -> tuple[bool, float]:
        """Whether it leaves most of the wrong values as wrong as they were, and how far off it is."""
        errors, wrong = distance(self._port, self._expected(guess)), self._miss.wrong
        mended = errors[0, wrong] < 0.6 * self._errors[0, wrong]
        return bool(mended.mean() < 0.5), float(np.linalg.norm(errors))

    def _confirmed(self, scored: list[tuple[tuple[bool, float], Guess]]) -> Diagnosis | None:
        hopeful = [(error, guess) for (is_hopeless, error), guess in scored if not is_hopeless]
        least = min((error for error, _ in hopeful), default=0.0)
        # Among guesses that fit equally well, the catalogue's order is that of likelihood.
        hopeful.sort(key=lambda entry: max(entry[0], 1.1 * least))
        fitting = [guess for _, guess in hopeful[:3] if self._holds(guess, self.sample)]
        if len(self._rows) > len(self.sample):
            fitting = [guess for guess in fitting if self._holds(guess, self._rows)]
        return Diagnosis(fitting[0], fitting[1:]) if fitting else None

    def _holds(self, guess: Guess, rows: Array) -> bool:
        verdict = self._judge.verdict(applied(self._program, self._known + guess), rows)
        return verdict.miss is None and verdict.is_telling

    def _tuned(self, scored: list[tuple[tuple[bool, float], Guess]]) -> Iterator[Guess]:
        """The best guesses that have a slope or an epsilon, with that number fitted to the port's values."""
        # A free number fits any one value, so the more digits it has, the more evidence it takes.
        lengths = [length for length, needed in _FITTED_DIGITS.items() if needed < self.evidence]
        if not lengths:
            return
        families: dict[object, Guess] = {}
        for _, guess in sorted(scored, key=lambda entry: entry[0][1]):
            if any(mistake.with_number for mistake in guess) and len(families) < 6:
                families.setdefault(tuple(_family(mistake) for mistake in guess), guess)
        for guess in families.values():
            if (number := self._fitted(guess)) is None:
                continue
            # On one row some epsilon fits any wrong variance, but not a round one.
            roundings = (float(f"{number:.{n}g}") for n in lengths if n <= 2 or not _has_epsilon(guess))
            short = (_with_number(guess, rounded) for rounded in dict.fromkeys(roundings))
            hopeful = (guess for guess in short if not self._score(guess)[0])
            yield from itertools.islice((guess for guess in hopeful if self._holds(guess, self.sample)), 1)

    def _fitted(self, guess: Guess) -> float | None:
        """By least squares, with Gauss-Newton steps."""
        number = next(mistake.number for mistake in guess if mistake.with_number)
        for _ in range(8):
            nudge = max(abs(number), 1e-6) / 1024
            here, there = (self._expected(_with_number(guess, number + step)) for step in (0, nudge))
            slope = (there - here) / nudge
            change = float(np.vdot(slope, self._port - here) / np.vdot(slope, slope))
            if not abs(number + change) < 1e6:
                return None
            number = max(number + change, number / 10) if _has_epsilon(guess) else number + change
            if abs(change) < 1e-6 * nudge:
                break
        return number


def _has_epsilon(guess: Guess) -> bool:
    return any(mistake.part == "epsilon" for mistake in guess)


def _family(mistake: Mistake) -> object:
    return (mistake.layer, mistake.part, mistake.facts.get("activation")) if mistake.with_number else mistake


def _with_number(guess: Guess, number: float) -> Guess:
    return tuple(mistake.with_number(number) if mistake.with_number else mistake for mistake in guess)


def _seconds(program: Program, rows: int, overhead: float = 1e-4) -> float:
    each = sum(work(step) * (2e-10 if isinstance(step, Dot | RowSum) else 2e-8) for step in program.steps)
    weights = sum(buffer.size for buffer in program.constants)
    return rows * each + overhead * (len(program.steps) + weights / 1e5)
