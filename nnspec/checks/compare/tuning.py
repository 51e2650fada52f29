"""Fitting the slope, scale or epsilon of a guess to a port's values."""

from collections.abc import Iterable, Iterator

import numpy as np

from nnspec.checks.compare.mutations import Mutation
from nnspec.checks.compare.trials import Guess, Trials

_DIGITS = {1: 1e5, 2: 1e7, 3: 1e9, 5: 1e18, 8: 1e18, 17: 1e24}
"""A free number fits any one value, so the more digits it has, the longer the odds that it takes."""
_MOST_FAMILIES = 6


def tuned(trials: Trials, guesses: Iterable[Guess]) -> Iterator[Guess]:
    """Those of the best guesses that fit with another number, which is as short as it can be."""
    lengths = [length for length, needed in _DIGITS.items() if needed < trials.odds]
    families: dict[object, Guess] = {}
    for guess in sorted(guesses, key=trials.scores.__getitem__) if lengths else ():
        is_plausible = len(guess) == 1 or not any(mutation.is_rare for mutation in guess)
        if is_plausible and any(mutation.with_number for mutation in guess):
            families.setdefault(tuple(map(_family, guess)), guess)
    for guess in list(families.values())[:_MOST_FAMILIES]:
        if (number := _fitted(trials, guess)) is None:
            continue
        # On one row some epsilon fits any wrong variance, but not a round one.
        for length in (n for n in lengths if n <= 2 or not _has_epsilon(guess)):
            short = _with_number(guess, float(f"{number:.{length}g}"))
            if trials.is_hopeful(short) and trials.holds(short, trials.sample):
                trials.choices[short] = 10**length
                yield short
                break


def _fitted(trials: Trials, guess: Guess) -> float | None:
    """By least squares, with Gauss-Newton steps, unless the best number leaves most of the error."""
    number, least = next(mutation.number for mutation in guess if mutation.with_number), np.inf
    for _ in range(8):
        misses = trials.port - (here := trials.expected(_with_number(guess, number)))
        if abs((miss := float(np.linalg.norm(misses))) / least - 1) < 1e-3:
            return number if miss < 0.9 * np.linalg.norm(trials.errors) else None
        nudge, least = max(abs(number), 1e-6) / 1024, miss
        slope = (trials.expected(_with_number(guess, number + nudge)) - here) / nudge
        change = float(np.vdot(slope, misses) / np.vdot(slope, slope))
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
