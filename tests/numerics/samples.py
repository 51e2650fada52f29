"""The functions under test, and the arguments at which they are most likely to go wrong."""

import random

import numpy as np
import pytest

from nnspec.layers.formulas import functions
from nnspec.numerics.powers import power

FUNCTIONS = {name: entry for name, entry in functions.FUNCTIONS.items() if entry[0].arguments[0] == "x"}
FUNCTIONS["power"] = (power, {"p": 0.3125})
both_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])

LN2 = 0.6931471805599453
CLAMPS = [3, 6, 9, 10, 15, 20, 30, 38.75, 40, 45, 89, 105, 110, 710, 746, 752, 2.0**60]
ROOTS = [0.7071067811865476, 1, 1.4142135623730951]


def values(name, x, *options):
    formula, defaults = FUNCTIONS[name]
    return formula.evaluate(x, *(options or defaults.values()))


def gradients(name, dy, x, *options):
    formula, defaults = FUNCTIONS[name]
    options = options or defaults.values()
    return np.broadcast_to(
        formula.gradients[0].evaluate(np.full_like(x, dy), values(name, x, *options), x, *options), x.shape
    )


def arguments(dtype):
    """Finite arguments of both signs. They are the same on every machine, since bits are pinned at them."""
    info = np.finfo(dtype)
    lowest = info.minexp - info.nmant
    # Where the reduction moves to the next power of two, and where a result overflows or turns subnormal.
    seams = [k * LN2 / 4 for k in (1, 2, 3, 5, 6, 7, 10, 14, 18, 22)]
    extremes = [k * LN2 for k in (info.maxexp, info.minexp, lowest, lowest - 1, info.nmant + 2)]
    edges = np.array([*CLAMPS, *ROOTS, *seams, *extremes, info.smallest_normal, info.eps], dtype)
    below, above = (np.nextafter(edges, np.full_like(edges, side)) for side in (0, np.inf))
    draw = random.Random(1).random
    spread = [draw() * scale for scale in (0.5, 2, 8, 40, -lowest * LN2) for _ in range(30)]
    binades = [(1 + draw()) * 2.0 ** int(lowest + draw() * (info.maxexp - lowest)) for _ in range(40)]
    subnormal = [float(info.smallest_subnormal) * n for n in (0, 1, 2, 3, 1001)]
    x = np.concatenate([edges, below, above, np.array([*spread, *binades, *subnormal, info.max], dtype)])
    return np.concatenate([x, -x])
