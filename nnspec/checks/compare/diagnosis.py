"""Searching for the fewest mistakes that reproduce a port's values."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from nnspec.checks.compare.evidence import Evidence, Luck
from nnspec.checks.compare.judge import Judge, Miss, distance, seconds
from nnspec.checks.compare.mistakes import Mistake, applied
from nnspec.ir.memory import Buffer
from nnspec.ir.steps import Program
from nnspec.typing import Array

Guess = tuple[Mistake, ...]
Sites = Mapping[str, Sequence[Buffer]]
_T = TypeVar("_T")

_COMBINATIONS = ((2, 0), (1, 1), (3, 0), (2, 1), (0, 2), (1, 2), (0, 3))
"""How many plain mistakes and wrong activations to try at once. Most of the many activations are far-fetched."""
_ODDS, _DIRECT_ODDS = 1000, 100
"""A cause is named if fewer than one in this many searches would have found as good a fit by chance.

Less is asked where one layer lies between the dumped values, because the place is then right in any case.
"""
_FITTED_DIGITS = {1: 1e5, 2: 1e7, 3: 1e9, 5: 1e18, 8: 1e18, 17: 1e24}
_MOST_GUESSES = 2500
_ROWS, _WITNESS_ROWS = 8, 64
_RUNNERS_UP = 8
_BUDGET = 24.0
"""Estimated seconds for all searches together. A clock would make the result depend on the machine."""


class Diagnosis(NamedTuple):
    mistakes: Guess
    """None if a guess fits, but the values are too little evidence for it."""
    alternatives: Sequence[Guess] = ()
    """Other guesses that these values cannot tell from it."""


class Detective:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._budget = _BUDGET
        self._habits: Counter[frozenset[str]] = Counter()

    def hidden(self, program: Program, sites: Sites) -> list[str]:
        """The layers in which a mistake would not show in the values that `program` reproduces."""
        (result,) = program.outputs.values()
        inner = {layer: buffers[0] for layer, buffers in sites.items() if buffers[0] is not result.buffer}
        if not inner:
            return []
        rows = _varied(self._judge, program, self._judge.finite_rows(program), _WITNESS_ROWS)
        evidence = Evidence(self._judge, program, rows)
        tested = set(_affordable(list(inner), self._judge.seconds(program, 2 * len(rows))))
        hidden, shows = [], False
        for layer, site in inner.items():
            # What shows a layer's mistakes has come through the layers after it.
            shows = evidence.would_show(site) if layer in tested else shows
            hidden += [] if shows else [layer]
        return hidden

    def diagnose(
        self, program: Program, known: Guess, catalogue: Iterable[Mistake], sites: Sites, miss: Miss
    ) -> Diagnosis | None:
        """`known` are mistakes that the port has already been found to make."""
        taken = {(mistake.layer, mistake.part) for mistake in known}
        mistakes = [mistake for mistake in catalogue if (mistake.layer, mistake.part) not in taken]
        case = _Case(self._judge, program, known, miss)
        cost = self._judge.seconds(program, len(case.sample))
        allowance = max(int(self._budget / 6 / cost), min(60, int(2 / cost)), 3)
        allowance = min(allowance, 1 + len(mistakes) + int(min(case.evidence / _ODDS, _MOST_GUESSES)))
        for guesses in case.following_leads(self._rounds(mistakes), mistakes):
            found = case.best(itertools.islice(guesses, max(allowance - case.tried, 0)))
            if found:
                break
        if found and case.false_fits(found.mistakes, sites) * (_ODDS if len(sites) > 1 else _DIRECT_ODDS) > 1:
            found = Diagnosis(())
        elif found:
            self._habits[frozenset(mistake.detail for mistake in found.mistakes)] += 1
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
        plain = [mistake for mistake in mistakes if not mistake.is_far_fetched]
        wild = [mistake for mistake in mistakes if mistake.is_far_fetched]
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
        self.sample = _varied(judge, program, np.append(miss.row, self._rows), _ROWS)
        self._scores: dict[Guess, float] = {}
        self._choices: dict[Guess, int] = {}
        """For a guess with a fitted number, how many numbers are as short."""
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

    def false_fits(self, guess: Guess, sites: Sites) -> float:
        """How many of the guesses so far would fit as well as this one, were the port's mistake none of them."""
        (result,) = self._program.outputs.values()
        luck = Luck(self._judge, self._with(guess), self.sample, is_direct=len(sites) <= 1)
        layers = {mistake.layer for mistake in guess}
        # Another guess about the same layers is reported as an alternative. One about others is a rival.
        others = (other for other in self._scores if {mistake.layer for mistake in other} != layers)
        runners_up = sorted(others, key=self._scores.__getitem__)[:_RUNNERS_UP]
        total = sum(luck.of_rival(self._with(other)) for other in runners_up)
        tries = sum(_wildness(other) <= _wildness(guess) for other in self._scores)
        tries *= self._choices.get(guess, 1)
        everywhere = list(dict.fromkeys([result.buffer, *itertools.chain(*sites.values())]))
        cost = self._judge.seconds(self._program, 6 * len(self.sample))
        # Each of the mistakes must be borne out, and not only all of them together.
        for mistake in _affordable(guess, 30 * cost):
            without = self._with(tuple(other for other in guess if other is not mistake))
            decoys = luck.of_decoys(without, _affordable(everywhere, len(guess) * cost))
            total += tries * (luck.of_rival(without) + decoys)
            near = dict.fromkeys([*sites.get(mistake.layer, ()), *everywhere[-2:], result.buffer])
            total += max(luck.of_fitted_decoys(without, site, guess in self._choices) for site in near)
            total += max(luck.of_lost_cells(without, site) for site in near)
        return total

    def _with(self, guess: Guess) -> Program:
        return applied(self._program, self._known + guess)

    def _expected(self, guess: Guess) -> Array:
        self.tried += 1
        return self._judge.expected(self._with(guess), self.sample)

    def _score(self, guess: Guess) -> tuple[bool, float]:
        """Whether it leaves most of the wrong values as wrong as they were, and how far off it is."""
        errors, wrong = distance(self._port, self._expected(guess)), self._miss.wrong
        mended = errors[0, wrong] < 0.6 * self._errors[0, wrong]
        self._scores[guess] = float(np.linalg.norm(errors))
        return bool(mended.mean() < 0.5), self._scores[guess]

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
        verdict = self._judge.verdict(self._with(guess), rows)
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
            for length in (n for n in lengths if n <= 2 or not _has_epsilon(guess)):
                short = _with_number(guess, float(f"{number:.{length}g}"))
                if not self._score(short)[0] and self._holds(short, self.sample):
                    self._choices[short] = 10**length
                    yield short
                    break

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


def _wildness(guess: Guess) -> int:
    return sum(mistake.is_far_fetched for mistake in guess)


def _varied(judge: Judge, program: Program, rows: Array, most: int) -> Array:
    """The first of the rows, and others from all over whose values differ, as many as replay quickly."""
    count = max(1, min(most, int(2e-3 / seconds(program, 1, overhead=0))))
    rows = _spaced(rows, 64 * count)
    firsts = {
        values.tobytes(): row for row, values in zip(rows[::-1], judge.port(program, rows[::-1]), strict=True)
    }
    return _spaced(np.array(sorted(firsts.values(), key=lambda row: row != rows[0])), count)


def _spaced(rows: Array, most: int) -> Array:
    return rows.take(np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int))


def _affordable(items: Sequence[_T], seconds_each: float) -> Sequence[_T]:
    """The first, and others at even intervals."""
    return items[:: 1 + int(len(items) * seconds_each / (_BUDGET / 12))]
