"""Whether a port's values are evidence enough: to name a mistake that fits them, or to clear a layer."""

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nnspec.checks.compare.evidence import Evidence, NullModel
from nnspec.checks.compare.judge import Judge
from nnspec.checks.compare.slicing import has_integers
from nnspec.checks.compare.trials import Guess, Trials, affordable, unlikely_count, varied, without
from nnspec.ir.memory import Buffer
from nnspec.ir.program import Program

Sites = Mapping[str, Sequence[Buffer]]
"""For each layer, those of its values that a program computes."""

ODDS, _DIRECT_ODDS = 1000, 4
"""A cause is named if fewer than one in this many searches would have found as good a fit by chance.

Far less is asked where one layer lies between the dumped values. The place is then right in any case, and no other
layer can blur a mistake into the likeness of another: it is enough that no decoy fits, and the fit is no mere luck.
"""
_WITNESS_ROWS, _RUNNERS_UP = 64, 8


def hidden(judge: Judge, program: Program, sites: Sites) -> list[str]:
    """The layers in which a mistake would not show in the values that `program` reproduces."""
    (result,) = program.outputs.values()
    inner = {layer: buffers[0] for layer, buffers in sites.items() if buffers[0] is not result.buffer}
    if not inner:
        return []
    rows = varied(judge, program, judge.finite_rows(program), _WITNESS_ROWS)
    evidence, layers = Evidence(judge, program, rows), list(inner)
    if len(affordable(layers, judge.seconds(program, 4 * len(rows)))) == len(layers):
        return [layer for layer in layers if not evidence.would_show(inner[layer])]
    # Too many to try each. What shows one layer's mistakes has come through those after it.
    if evidence.would_show(inner[layers[0]]):
        return []
    return layers[: bisect.bisect_left(layers, True, key=lambda layer: evidence.would_show(inner[layer]))]


def is_borne_out(trials: Trials, guess: Guess, sites: Sites) -> bool:
    if has_integers(trials.program):
        return _is_exact_enough(trials, guess)
    null = NullModel(trials.judge, trials.making(guess), trials.sample)
    if len(sites) > 1:
        return _false_fits(trials, null, guess, sites) * ODDS <= 1
    (result,) = trials.program.outputs.values()
    near, total = dict.fromkeys([*itertools.chain(*sites.values()), result.buffer]), 0.0
    # A guess that changes far more than is wrong, or next to nothing, never had a chance.
    error = float(np.linalg.norm(trials.errors))
    rivals = (g for g, e in trials.scores.items() if e < 3 * error and abs(e / error - 1) > 0.2)
    tries = _tries(trials, guess, rivals)
    for mutation in guess:
        rest = trials.making(without(guess, mutation))
        total += tries * null.of_coincidence(rest)
        if mutation.cause == "wrong_scale":  # It is what a decoy would be.
            continue
        if any(null.fits_decoy(rest, site) for site in near):
            return False
        total += max(null.of_fitted_decoys(rest, site, guess in trials.choices) for site in near)
    return total * _DIRECT_ODDS <= 1


def _is_exact_enough(trials: Trials, guess: Guess) -> bool:
    """Integers have no slope. But the guess has told which of them are wrong, and which are not."""
    wrong, values = int((trials.errors > trials.mismatch.allowed.max()).sum()), len(np.unique(trials.port))
    odds = trials.odds * math.comb(values, min(wrong, max(values - wrong, 0), 4))
    kinds = {other[0].detail: other for other in trials.scores}
    return odds >= _DIRECT_ODDS * _tries(trials, guess, kinds.values()) and values > 2


def _tries(trials: Trials, guess: Guess, among: Iterable[Guess]) -> int:
    """How many guesses that are no more far-fetched have had their chance."""
    tries = sum(unlikely_count(other) <= unlikely_count(guess) for other in among)
    return max(tries, 1) * trials.choices.get(guess, 1)


def _false_fits(trials: Trials, null: NullModel, guess: Guess, sites: Sites) -> float:
    """How many of the guesses so far would fit as well as this one, were the port's mistake none of them."""
    (result,) = trials.program.outputs.values()
    layers = {mutation.layer for mutation in guess}
    # A rival blames other layers, and does not just add to this guess.
    others = (other for other in trials.scores if {mutation.layer for mutation in other} != layers)
    others = (other for other in others if not set(guess).issubset(other))
    runners_up = sorted(others, key=trials.scores.__getitem__)[:_RUNNERS_UP]
    total = sum(null.of_rival(trials.making(other)) for other in runners_up)
    tries = _tries(trials, guess, trials.scores)
    scaled = {mutation.layer for mutation in guess if mutation.cause == "wrong_scale"}
    sites = {layer: buffers[-1:] if layer in scaled else buffers for layer, buffers in sites.items()}
    everywhere = list(dict.fromkeys([result.buffer, *itertools.chain(*sites.values())]))
    cost = trials.judge.seconds(trials.program, 6 * len(trials.sample))
    # Each of the mistakes must be borne out, and not only all of them together.
    for mutation in affordable(guess, 30 * cost):
        rest = trials.making(without(guess, mutation))
        decoys = null.of_decoys(rest, affordable(everywhere, len(guess) * cost))
        total += tries * (null.of_rival(rest) + decoys)
        near = dict.fromkeys([*sites.get(mutation.layer, ()), *everywhere[-2:], result.buffer])
        total += max(
            null.of_fitted_decoys(rest, site, guess in trials.choices) + null.of_round_gain(rest, site)
            for site in near
        )
        total += max(null.of_lost_cells(rest, site) for site in near)
    return total
