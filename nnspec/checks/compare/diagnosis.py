"""Searching for the fewest mistakes that reproduce a port's values."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from nnspec.checks.compare.evidence import Evidence, NullModel
from nnspec.checks.compare.judge import Judge, Mismatch, distance, seconds
from nnspec.checks.compare.mutations import Mutation, mutated
from nnspec.checks.compare.report import UNKNOWN
from nnspec.checks.compare.slicing import has_integers
from nnspec.ir.memory import Buffer
from nnspec.ir.program import Program
from nnspec.typing import Array

Guess = tuple[Mutation, ...]
Sites = Mapping[str, Sequence[Buffer]]
_T = TypeVar("_T")

_COMBINATIONS = ((2, 0), (1, 1), (3, 0), (2, 1), (0, 2), (1, 2), (0, 3))
"""How many likely mistakes and wrong activations to try at once. Most of the many activations are far-fetched."""
_ODDS, _DIRECT_ODDS = 1000, 4
"""A cause is named if fewer than one in this many searches would have found as good a fit by chance.

Far less is asked where one layer lies between the dumped values. The place is then right in any case, and no other
layer can blur a mistake into the likeness of another: it is enough that no decoy fits, and the fit is no mere luck.
"""
_FITTED_DIGITS = {1: 1e5, 2: 1e7, 3: 1e9, 5: 1e18, 8: 1e18, 17: 1e24}
_MOST_GUESSES = 2500
_ROWS, _WITNESS_ROWS = 8, 64
_RUNNERS_UP = 8
_BUDGET = 12.0
"""Estimated seconds for all searches together. A clock would make the result depend on the machine."""


class Diagnosis(NamedTuple):
    mutations: Guess
    """Empty if a guess fits, but the values are too little evidence for it."""
    alternatives: Sequence[Guess] = ()
    """That guess; or else others that these values cannot tell from it."""


class Diagnoser:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._budget = _BUDGET
        self._repeated: Counter[frozenset[str]] = Counter()

    def hidden(self, program: Program, sites: Sites) -> list[str]:
        """The layers in which a mistake would not show in the values that `program` reproduces."""
        (result,) = program.outputs.values()
        inner = {layer: buffers[0] for layer, buffers in sites.items() if buffers[0] is not result.buffer}
        if not inner:
            return []
        rows = _varied(self._judge, program, self._judge.finite_rows(program), _WITNESS_ROWS)
        evidence = Evidence(self._judge, program, rows)
        layers = list(inner)
        if len(_affordable(layers, self._judge.seconds(program, 4 * len(rows)))) == len(layers):
            return [layer for layer in layers if not evidence.would_show(inner[layer])]
        # Too many to try each. What shows one layer's mistakes has come through those after it.
        if evidence.would_show(inner[layers[0]]):
            return []
        return layers[: bisect.bisect_left(layers, True, key=lambda layer: evidence.would_show(inner[layer]))]

    def diagnose(
        self, program: Program, known: Guess, catalogue: Iterable[Mutation], sites: Sites, mismatch: Mismatch
    ) -> Diagnosis | None:
        """`known` are mistakes that the port has already been found to make."""
        taken = {(mutation.layer, mutation.aspect) for mutation in known}
        mutations = [mutation for mutation in catalogue if (mutation.layer, mutation.aspect) not in taken]
        search = _Search(self._judge, program, known, mismatch)
        cost = self._judge.seconds(program, len(search.sample))
        # The deeper the program, the more there is to try, and the more of it the guesses share.
        cost /= 2 if len(sites) > 8 else 1
        allowance = max(int(self._budget / 6 / cost), min(60, int(1 / cost)), 3)
        allowance = min(allowance, 1 + len(mutations) + int(min(search.odds / _ODDS, _MOST_GUESSES)))
        for guesses in search.following_leads(self._rounds(mutations, allowance), mutations):
            found = search.best(itertools.islice(guesses, max(allowance - search.tried, 0)))
            if found:
                break
        if found and not search.is_borne_out(found.mutations, sites):
            found = Diagnosis((), [found.mutations])
        elif found:
            self._repeated[frozenset(mutation.detail for mutation in found.mutations)] += 1
        self._budget = max(self._budget - cost * search.tried, 0)
        return found

    def _rounds(self, mutations: list[Mutation], allowance: int) -> Iterator[Iterable[Guess]]:
        for details, count in self._repeated.most_common(1):
            if count > 3:
                yield [tuple(mutation for mutation in mutations if mutation.detail in details)]
        # One function of a port often serves all its layers.
        alike: defaultdict[str, list[Mutation]] = defaultdict(list)
        for mutation in mutations:
            alike[mutation.detail].append(mutation)
        everywhere = [tuple(group) for group in alike.values() if len(group) > 1]
        singles: list[Guess] = [(mutation,) for mutation in mutations]
        singles.sort(key=lambda guess: guess[0].is_unlikely + (guess[0].cause == "wrong_activation"))
        yield from (singles, everywhere) if len(singles) < allowance / 2 else _in_turn(singles, everywhere)
        likely = [mutation for mutation in mutations if not mutation.is_unlikely]
        unlikely = [mutation for mutation in mutations if mutation.is_unlikely and not mutation.is_rare]
        for likely_count, unlikely_count in _COMBINATIONS:
            yield _combinations(likely, likely_count, unlikely, unlikely_count)


def _in_turn(singles: list[Guess], everywhere: list[Guess]) -> Iterator[list[Guess]]:
    """Where not all can be tried: the likely mistakes, in every layer and in one, and only then the others."""
    for is_unlikely in (False, True):
        yield [guess for guess in (*everywhere, *singles) if guess[0].is_unlikely == is_unlikely]


def _combinations(
    likely: list[Mutation], count: int, unlikely: list[Mutation], unlikely_count: int
) -> Iterator[Guess]:
    for some in itertools.combinations(likely, count):
        for others in itertools.combinations(unlikely, unlikely_count):
            if _is_possible(some + others):
                yield some + others


def _is_possible(guess: Guess) -> bool:
    return len({(mutation.layer, mutation.aspect) for mutation in guess}) == len(guess)


class _Search:
    """One name that is wrong. Guesses are ranked on a few rows, and only the best are judged on all."""

    def __init__(self, judge: Judge, program: Program, known: Guess, mismatch: Mismatch) -> None:
        self._judge, self._program, self._known, self._mismatch = judge, program, known, mismatch
        self._rows = judge.finite_rows(program)
        self.sample = _varied(judge, program, np.append(mismatch.row, self._rows), _ROWS)
        self._scores: dict[Guess, float] = {}
        self._choices: dict[Guess, int] = {}
        """For a guess with a fitted number, how many numbers are as short."""
        self._port = judge.port(program, self.sample)
        self.tried = 0
        self._base = mutated(program, known)
        self._variant = judge.variants(self._base, self.sample)
        self._errors = distance(self._port, self._expected(()))
        self.odds = self._odds()
        self._lead: Guess = ()
        self._least_error = float(np.linalg.norm(self._errors))

    def following_leads(
        self, rounds: Iterable[Iterable[Guess]], mutations: list[Mutation]
    ) -> Iterator[Iterable[Guess]]:
        """The rounds and, whenever a guess has mended most of what was wrong, that guess with one more mistake."""
        for guesses in rounds:
            yield guesses
            while lead := self._lead:
                self._lead = ()
                yield filter(_is_possible, [(*lead, mutation) for mutation in mutations])

    def _odds(self) -> float:
        """Among how many guesses one would reproduce the wrong values by chance. Zeros and repeats come easily."""
        allowed = np.where(
            np.arange(len(self.sample))[:, None], self._mismatch.allowed.max(), self._mismatch.allowed
        )
        wrong = (self._errors > allowed) & (self._port != 0) & np.isfinite(self._errors)
        ratios = (self._errors / allowed)[wrong][np.unique(self._port[wrong], return_index=True)[1]]
        return float(ratios.prod())

    def best(self, guesses: Iterable[Guess]) -> Diagnosis | None:
        scored = [(self._score(guess), guess) for guess in guesses if guess]
        least = min((error for (_, error), _ in scored), default=np.inf)
        if least < self._least_error / 4:
            self._least_error = least
            lead = next(guess for (_, error), guess in scored if error <= 1.1 * least)
            # What is only described may be nearly right, and another mistake must not make up the rest.
            self._lead = () if any(mutation.cause == UNKNOWN for mutation in lead) else lead
        return self._confirmed(scored) or self._confirmed([(self._score(g), g) for g in self._tuned(scored)])

    def is_borne_out(self, guess: Guess, sites: Sites) -> bool:
        if has_integers(self._program):
            return self._is_exact_enough(guess)
        null = NullModel(self._judge, self._with(guess), self.sample)
        if len(sites) > 1:
            return self._false_fits(null, guess, sites) * _ODDS <= 1
        (result,) = self._program.outputs.values()
        near, total = dict.fromkeys([*itertools.chain(*sites.values()), result.buffer]), 0.0
        # A guess that changes far more than is wrong, or next to nothing, never had a chance.
        error = float(np.linalg.norm(self._errors))
        tries = self._tries(
            guess, (g for g, e in self._scores.items() if e < 3 * error and abs(e / error - 1) > 0.2)
        )
        for mutation in guess:
            without = self._with(tuple(other for other in guess if other is not mutation))
            total += tries * null.of_coincidence(without)
            if mutation.cause == "wrong_scale":  # It is what a decoy would be.
                continue
            if any(null.fits_decoy(without, site) for site in near):
                return False
            total += max(null.of_fitted_decoys(without, site, guess in self._choices) for site in near)
        return total * _DIRECT_ODDS <= 1

    def _is_exact_enough(self, guess: Guess) -> bool:
        """Integers have no slope. But the guess has told which of them are wrong, and which are not."""
        wrong = self._errors > self._mismatch.allowed.max()
        values = len(np.unique(self._port))
        odds = self.odds * math.comb(values, min(int(wrong.sum()), max(values - int(wrong.sum()), 0), 4))
        kinds = {other[0].detail: other for other in self._scores}
        return odds >= _DIRECT_ODDS * self._tries(guess, kinds.values()) and values > 2

    def _tries(self, guess: Guess, among: Iterable[Guess]) -> int:
        """How many guesses that are no more far-fetched have had their chance."""
        tries = sum(_unlikely_count(other) <= _unlikely_count(guess) for other in among)
        return max(tries, 1) * self._choices.get(guess, 1)

    def _false_fits(self, null: NullModel, guess: Guess, sites: Sites) -> float:
        """How many of the guesses so far would fit as well as this one, were the port's mistake none of them."""
        (result,) = self._program.outputs.values()
        layers = {mutation.layer for mutation in guess}
        # A rival blames other layers, and does not just add to this guess.
        others = (other for other in self._scores if {mutation.layer for mutation in other} != layers)
        others = (other for other in others if not set(guess).issubset(other))
        runners_up = sorted(others, key=self._scores.__getitem__)[:_RUNNERS_UP]
        total = sum(null.of_rival(self._with(other)) for other in runners_up)
        tries = self._tries(guess, self._scores)
        scaled = {mutation.layer for mutation in guess if mutation.cause == "wrong_scale"}
        sites = {layer: buffers[-1:] if layer in scaled else buffers for layer, buffers in sites.items()}
        everywhere = list(dict.fromkeys([result.buffer, *itertools.chain(*sites.values())]))
        cost = self._judge.seconds(self._program, 6 * len(self.sample))
        # Each of the mistakes must be borne out, and not only all of them together.
        for mutation in _affordable(guess, 30 * cost):
            without = self._with(tuple(other for other in guess if other is not mutation))
            decoys = null.of_decoys(without, _affordable(everywhere, len(guess) * cost))
            total += tries * (null.of_rival(without) + decoys)
            near = dict.fromkeys([*sites.get(mutation.layer, ()), *everywhere[-2:], result.buffer])
            total += max(
                null.of_fitted_decoys(without, site, guess in self._choices)
                + null.of_round_gain(without, site)
                for site in near
            )
            total += max(null.of_lost_cells(without, site) for site in near)
        return total

    def _with(self, guess: Guess) -> Program:
        if {mutation.layer for mutation in guess}.isdisjoint(mutation.layer for mutation in self._known):
            return mutated(self._base, guess)
        return mutated(self._program, self._known + guess)

    def _expected(self, guess: Guess) -> Array:
        self.tried += 1
        return self._variant(self._with(guess))

    def _score(self, guess: Guess) -> tuple[bool, float]:
        """Whether it leaves most of the wrong values as wrong as they were, and how far off it is."""
        errors, wrong = distance(self._port, self._expected(guess)), self._mismatch.wrong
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
        if fitting and self._scores[fitting[0]] > 0.1 * max(map(self._scores.__getitem__, fitting)):
            fitting.sort(key=_unlikely_count)
        return Diagnosis(self._minimal(fitting[0]), fitting[1:]) if fitting else None

    def _minimal(self, guess: Guess) -> Guess:
        """Without the mutations that change nothing, such as leaving out a bias of zeros."""
        error = self._scores[guess]
        for mutation in _affordable(guess, self._judge.seconds(self._program, len(self.sample))):
            rest = tuple(other for other in guess if other is not mutation)
            if rest and self._score(rest)[1] == error and self._holds(rest, self._rows):
                self._choices |= {rest: self._choices[guess]} if guess in self._choices else {}
                guess = rest
        return guess

    def _holds(self, guess: Guess, rows: Array) -> bool:
        verdict = self._judge.verdict(self._with(guess), rows, is_guess=True)
        return verdict.mismatch is None and verdict.is_telling

    def _tuned(self, scored: list[tuple[tuple[bool, float], Guess]]) -> Iterator[Guess]:
        """The best guesses that have a slope or an epsilon, with that number fitted to the port's values."""
        # A free number fits any one value, so the more digits it has, the more evidence it takes.
        lengths = [length for length, needed in _FITTED_DIGITS.items() if needed < self.odds]
        if not lengths:
            return
        families: dict[object, Guess] = {}
        for _, guess in sorted(scored, key=lambda entry: entry[0][1]):
            is_plausible = len(guess) == 1 or not any(mutation.is_rare for mutation in guess)
            if is_plausible and any(mutation.with_number for mutation in guess) and len(families) < 6:
                families.setdefault(tuple(_family(mutation) for mutation in guess), guess)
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
        number = next(mutation.number for mutation in guess if mutation.with_number)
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
    return any(mutation.aspect == "epsilon" for mutation in guess)


def _family(mutation: Mutation) -> object:
    return (
        (mutation.layer, mutation.aspect, mutation.facts.get("activation"))
        if mutation.with_number
        else mutation
    )


def _with_number(guess: Guess, number: float) -> Guess:
    return tuple(mutation.with_number(number) if mutation.with_number else mutation for mutation in guess)


def _unlikely_count(guess: Guess) -> int:
    return sum(mutation.is_unlikely for mutation in guess)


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
    return items[:: 1 + int(len(items) * seconds_each / (_BUDGET / 24))]
