"""Native code keeps an integer in 32 bits only where it fits. Python's own integers say what is right."""

import operator

import numpy as np
import pytest
from hypothesis import given
from random_networks import pick, seeds

from nnspec.backends import Runner
from nnspec.ir.builder import Builder
from nnspec.ir.program import Program
from nnspec.ir.steps import Origin
from nnspec.numerics.expression import Value, where
from nnspec.numerics.formula import Formula

pytest.importorskip("llvmlite")

ROWS, CELLS = 9, 11
EDGES = [
    sign * 2**power + step
    for power in (0, 5, 8, 15, 16, 23, 24, 29, 30, 31, 32, 47)
    for sign in (1, -1)
    for step in (-1, 0, 1)
]


def choose(truth, a, b):
    return where(truth, a, b) if isinstance(truth, Value) else np.where(truth, a, b)


def divide(a, b):
    b = choose(equal(b, 0), b + 1, b)
    return a / b if isinstance(a, Value) else abs(a) // abs(b) * np.sign(a * b)


def equal(a, b):
    return a.equals(b) if isinstance(a, Value) else a == b


ORDERS = [operator.lt, operator.le, operator.gt, operator.ge, equal]
OPERATIONS = [
    *(operator.add, operator.sub, operator.mul) * 2,
    *(operator.and_, operator.or_, operator.xor, divide),
    lambda a, b: -a,
    lambda a, b: abs(a),
    *(lambda a, b, most=most: a << (b & most) for most in (1, 7, 31, 32)),
    *(lambda a, b, most=most: a >> (b & most) for most in (1, 31, 32, 63)),
    *(lambda a, b, holds=holds: choose(holds(a, b), a, b) for holds in ORDERS),
    *(lambda a, b, holds=holds: choose(holds(a, b), b, a) for holds in ORDERS),
    *(lambda a, b, holds=holds: choose(holds(a, b), a + 1, -b) for holds in ORDERS),
]


def at_the_edges(rng, dtype, shape):
    """Integers of the dtype, from the whole of it or from between two edges."""
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    low, high = ends if len(shape) > 1 else np.sort(np.clip(rng.choice(EDGES, 2), *ends))
    edges = np.clip(rng.choice([*EDGES, *[low, high] * 40], shape), low, high)
    return np.where(rng.random(shape) < 0.8, edges, rng.integers(low, high + 1, shape)).astype(dtype)


def random_formula(rng, arrays):
    """A formula of as many arguments that never leaves 64 bits, and its result, to which every step counts."""
    literals = rng.choice(EDGES, 4).tolist()
    exact = [np.broadcast_to(each, (ROWS, CELLS)).astype(object) for each in (*arrays, *literals)]
    steps = []
    while len(steps) < 24:
        operation, places = pick(rng, OPERATIONS), rng.integers(len(exact), size=2)
        result = operation(*(exact[place] for place in places))
        if abs(result).max() < 2**62:
            steps.append((operation, places))
            exact.append(result)

    def digest(values):
        total = values[0]
        for value in values[-len(steps) :]:
            total = (total * 3 + ((value ^ (value >> 29)) & 2**31 - 1)) & 2**31 - 1
        return total

    def function(*arguments):
        values = [*arguments, *map(arguments[0].like, literals)]
        for operation, places in steps:
            values.append(operation(*(values[place] for place in places)))
        return digest(values)

    return Formula(function, arguments=len(arrays)), digest(exact)


@given(seeds)
def test_random_formulas_on_values_at_the_edges(seed):
    rng, builder = np.random.default_rng(seed), Builder(Origin("layer"), np.dtype(np.float32))
    dtypes = [np.dtype(name) for name in ("int8", "uint8", "int16", "int32")]
    given_rows = {dtype.name: at_the_edges(rng, dtype, (ROWS, CELLS)) for dtype in dtypes}
    constants = [at_the_edges(rng, dtype, (CELLS,)) for dtype in (dtypes[0], dtypes[3], dtypes[3])]
    formula, expected = random_formula(rng, [*given_rows.values(), *constants])
    inputs = {dtype.name: builder.new((CELLS,), dtype) for dtype in dtypes}
    operands = [*inputs.values(), *(builder.constant(each, each.dtype) for each in constants)]
    outputs = {"y": builder.map(formula, *operands, dtype=dtypes[3])}
    program = Program(builder.dtype, inputs, builder.constants, builder.steps, outputs)
    for engine in ("numpy", "native"):
        assert Runner(program, engine, 1).run(given_rows, ROWS)["y"].tolist() == expected.tolist(), engine
