"""Solving for the numbers that a port's layer must have had, to give what it gave."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnspec.layers.activation import Activation
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.typing import Array

_NUDGE, _ROUNDS, _MOST_ALONE = 1e-6, 8, 3


class Solution(NamedTuple):
    changes: Array
    """As (groups, unknowns), and 0 where the values do not call for one."""
    uncertainty: Array


def solve(
    run: Callable[[Array], Array], port: Array, allowed: Array, count: int, shared: Array | None = None
) -> Solution | None:
    """The changes to `count` unknowns in each group that give the port's values, by Gauss-Newton steps.

    `run` takes changes as (tries, groups, unknowns) to values as (tries, groups, cells). With too few values for all
    the unknowns, it looks for a few that suffice. Either way some values must be left over, to bear the result out.
    `shared` has the slopes as (unknowns, cells), where they are the same in every group and everywhere.
    """
    changes, uncertainty = np.zeros((2, len(port), count))
    misses, worst = (port - run(changes[None])[0]) / allowed, np.inf
    for _ in range(_ROUNDS):
        if (miss := float(np.linalg.norm(misses))) > 0.7 * worst or not np.isfinite(miss):
            return None
        worst, is_sure = miss, True
        found = run(changes + _NUDGE * np.eye(count + 1, count, -1)[:, None]) if shared is None else misses
        for group in np.flatnonzero((np.abs(misses) > 1).any(axis=1) | changes.any(axis=1)):
            slopes = (found[1:, group] - found[0, group]) / _NUDGE if shared is None else shared
            own = np.nan_to_num(slopes / allowed[group], posinf=0, neginf=0).T
            changes[group], uncertainty[group], spare = _fit(own, misses[group] + own @ changes[group])
            is_sure &= spare > 0
        misses = (port - run(changes[None])[0]) / allowed
        if np.abs(misses).max() <= 2:
            return (
                Solution(np.where(np.abs(changes) > uncertainty, changes, 0), uncertainty)
                if is_sure
                else None
            )
    return None


def _fit(slopes: Array, misses: Array) -> tuple[Array, Array, int]:
    """The unknowns, how far off they may be, and how many values are to spare."""
    lengths = np.linalg.norm(slopes, axis=0)
    free = np.flatnonzero(lengths)
    values = _equations(slopes)
    chosen: list[int] = []
    rest = misses
    while len(chosen) < min(_MOST_ALONE, len(free), values // 2) and np.abs(rest).max() > 1:
        chosen.append(int(free[(np.abs(rest @ slopes[:, free]) / lengths[free]).argmax()]))
        rest = misses - slopes[:, chosen] @ np.linalg.lstsq(slopes[:, chosen], misses)[0]
    # Among many unknowns, one fits two values by chance.
    is_lucky = (
        np.abs(misses).max() ** (values - len(chosen)) < 100 * len(free) ** len(chosen)
        if values < 20
        else False
    )
    if values > len(free) and (np.abs(rest).max() > 1 or is_lucky):
        chosen, is_lucky = free.tolist(), np.linalg.matrix_rank(slopes, 1e-6 * lengths.max()) < len(free)
    changes, uncertainty = np.zeros((2, len(lengths)))
    if chosen:
        values = _equations(slopes[slopes[:, chosen].any(axis=1)])  # Others bear nothing out.
        inverse = np.linalg.pinv(slopes[:, chosen])
        changes[chosen], uncertainty[chosen] = inverse @ misses, 2 * np.linalg.norm(inverse, axis=1)
    return changes, uncertainty, 0 if is_lucky else values - len(chosen)


def _equations(slopes: Array) -> int:
    return len(np.unique(slopes[slopes.any(axis=1)].round(3), axis=0))


def undone(activation: Activation, port: Array, allowed: Array) -> tuple[Array, Array]:
    """The values before a rising activation, and how far off each may be: infinitely, where it is flat."""

    def apply(x: Array) -> Array:
        return ELEMENTWISE[activation.type][0].evaluate(x, *activation.options.values())

    def crossing(level: Array) -> Array:
        x, step = np.zeros_like(level), reach
        for _ in range(60):
            x += np.where(apply(x) < level, step := step / 2, -step)
        return x

    reach = 1e3 * (1 + np.abs(port))
    low, high = crossing(port - allowed), crossing(port + allowed)
    is_known = np.maximum(-low, high) < 0.99 * reach
    return np.where(is_known, (low + high) / 2, 0), np.where(is_known, (high - low) / 2 + 1e-13, np.inf)
