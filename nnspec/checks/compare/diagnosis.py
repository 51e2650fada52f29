"""Searching for the fewest mistakes that reproduce a port's values."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nnspec.checks.compare.judge import Judge, Mismatch
from nnspec.checks.compare.mutations import Mutation
from nnspec.checks.compare.proof import ODDS, Sites, is_borne_out
from nnspec.checks.compare.trials import BUDGET, Guess, Trials, affordable, unlikely_count, without
from nnspec.checks.compare.tuning import tuned
from nnspec.ir.program import Program

_COMBINATIONS = ((2, 0), (1, 1), (3, 0), (2, 1), (0, 2), (1, 2), (0, 3))
"""How many likely mistakes and wrong activations to try at once. Most of the many activations are far-fetched."""
_MOST_GUESSES = 2500
_NO_LEADS = ("wrong_formula", "wrong_option", "update_order", "wrong_zero_point")
"""One of these may be nearly right by chance, and another mistake must not make up the rest."""


class Diagnosis(NamedTuple):
    mutations: Guess
    """Empty if a guess fits, but the values are too little evidence for it."""
    alternatives: Sequence[Guess] = ()
    """That guess; or else others that these values cannot tell from it."""


class Diagnoser:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._budget = BUDGET
        self._repeated: Counter[frozenset[str]] = Counter()

    def diagnose(
        self, program: Program, known: Guess, catalogue: Iterable[Mutation], sites: Sites, mismatch: Mismatch
    ) -> Diagnosis | None:
        """`known` are mistakes that the port has already been found to make."""
        taken = {(mutation.layer, mutation.aspect) for mutation in known}
        mutations = [mutation for mutation in catalogue if (mutation.layer, mutation.aspect) not in taken]
        trials = Trials(self._judge, program, known, mismatch)
        cost = self._judge.seconds(program, len(trials.sample))
        # The deeper the program, the more there is to try, and the more of it the guesses share.
        cost /= 2 if len(sites) > 8 else 1
        allowance = max(int(self._budget / 6 / cost), min(60, int(1 / cost)), 3)
        allowance = min(allowance, 1 + len(mutations) + int(min(trials.odds / ODDS, _MOST_GUESSES)))
        found = _search(trials, self._rounds(mutations, allowance), mutations, allowance)
        if found and not is_borne_out(trials, found.mutations, sites):
            found = Diagnosis((), [found.mutations])
        elif found:
            self._repeated[frozenset(mutation.detail for mutation in found.mutations)] += 1
        self._budget = max(self._budget - cost * trials.count, 0)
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
        for count, other_count in _COMBINATIONS:
            yield _combinations(likely, count, unlikely, other_count)


def _in_turn(singles: list[Guess], everywhere: list[Guess]) -> Iterator[list[Guess]]:
    """Where not all can be tried: the likely mistakes, in every layer and in one, and only then the others."""
    for is_unlikely in (False, True):
        yield [guess for guess in (*everywhere, *singles) if guess[0].is_unlikely == is_unlikely]


def _combinations(
    likely: list[Mutation], count: int, unlikely: list[Mutation], other_count: int
) -> Iterator[Guess]:
    for some in itertools.combinations(likely, count):
        for others in itertools.combinations(unlikely, other_count):
            if _is_possible(some + others):
                yield some + others


def _is_possible(guess: Guess) -> bool:
    return len({(mutation.layer, mutation.aspect) for mutation in guess}) == len(guess)


def _search(
    trials: Trials, rounds: Iterable[Iterable[Guess]], mutations: list[Mutation], allowance: int
) -> Diagnosis | None:
    """Each round and, whenever a guess has mended most of what was wrong, that guess with one more mistake."""
    least_error = float(np.linalg.norm(trials.errors))
    for guesses in rounds:
        while tried := list(filter(None, itertools.islice(guesses, max(allowance - trials.count, 0)))):
            hopeful = list(filter(trials.is_hopeful, tried))
            if found := _confirmed(trials, hopeful) or _confirmed(trials, list(tuned(trials, tried))):
                return found
            if not (least := min(map(trials.scores.__getitem__, tried))) < least_error / 4:
                break
            lead, least_error = next(guess for guess in tried if trials.scores[guess] <= 1.1 * least), least
            if any(mutation.cause in _NO_LEADS for mutation in lead):
                break
            guesses = filter(_is_possible, [(*lead, mutation) for mutation in mutations])
    return None


def _confirmed(trials: Trials, hopeful: list[Guess]) -> Diagnosis | None:
    """Guesses are ranked on a few rows, and only the best are judged on all."""
    score = trials.scores.__getitem__
    least = min(map(score, hopeful), default=0.0)
    # Among guesses that fit equally well, the catalogue's order is that of likelihood.
    hopeful.sort(key=lambda guess: max(score(guess), 1.1 * least))
    best = hopeful[:3] + [guess for guess in hopeful[3:6] if score(guess) == least]
    fitting = [guess for guess in best if trials.holds(guess, trials.sample)]
    if len(trials.rows) > len(trials.sample):
        fitting = [guess for guess in fitting if trials.holds(guess, trials.rows)]
    if fitting and score(fitting[0]) > 0.1 * max(map(score, fitting)):
        fitting.sort(key=unlikely_count)
    return Diagnosis(_minimal(trials, fitting[0]), fitting[1:]) if fitting else None


def _minimal(trials: Trials, guess: Guess) -> Guess:
    """Without the mutations that change nothing, such as leaving out a bias of zeros."""
    error = trials.scores[guess]
    for mutation in affordable(guess, trials.judge.seconds(trials.program, len(trials.sample))):
        rest = without(guess, mutation)
        if (
            rest
            and trials.is_hopeful(rest)
            and trials.scores[rest] == error
            and trials.holds(rest, trials.rows)
        ):
            trials.choices |= {rest: trials.choices[guess]} if guess in trials.choices else {}
            guess = rest
    return guess
