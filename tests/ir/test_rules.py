"""Steps that no layer of the first release made give true values, and those that break a rule are refused."""

import numpy as np
import pytest

from nnspec import NnspecError
from nnspec.backends import Runner
from nnspec.ir.autodiff import differentiate
from nnspec.ir.builder import Builder
from nnspec.ir.check import ProgramError, check
from nnspec.ir.memory import View
from nnspec.ir.program import Program
from nnspec.ir.steps import Dot, Map, Origin, RowSum, Scatter
from nnspec.numerics import basic
from nnspec.numerics.formula import Formula

REAL, HERE = np.dtype(np.float64), Origin("probe")


def run(lower, x, engine, rows=1):
    """The values of `lower(builder, x)`, and the gradients of their sum by x and by any parameters it gives too."""
    builder = Builder(HERE, REAL)
    given = builder.new((len(x),))
    y, *parameters = lower(builder, given)
    forward, by = list(builder.steps), [given, *parameters]
    seeds = [(y, builder.copy(1.0, out=builder.new(y.shape)))]
    found = differentiate(builder, forward, seeds, [view.buffer for view in by])
    outputs = {"y": y} | {f"d{n}": view.on(found[view.buffer]) for n, view in enumerate(by)}
    program = Program(REAL, {"x": given}, builder.constants, builder.steps, outputs)
    results = Runner(program, engine, 1).run({"x": np.tile(np.array(x, REAL), (rows, 1))}, rows)
    return [
        (array[-1] if outputs[name].buffer.role == "row" else array / rows).tolist()
        for name, array in results.items()
    ]


@pytest.mark.parametrize("rows", [1, 16])
def test_a_product_on_a_slice_of_a_matrix(engine, rows):
    matrix = np.arange(48.0).reshape(16, 3)

    def lower(builder, x):
        weights = builder.constant(matrix)
        return builder.dot(weights.narrow(0, 8, 8), x), weights

    y, by_x, by_weights = run(lower, [1, 0, 2], engine, rows)
    assert y == (matrix[8:] @ [1, 0, 2]).tolist()
    assert by_x == matrix[8:].sum(0).tolist()
    assert by_weights == [[0, 0, 0]] * 8 + [[1, 0, 2]] * 8


@pytest.mark.parametrize("rows", [1, 16])
def test_a_parameter_used_twice(engine, rows):
    def lower(builder, x):
        weight = builder.constant(np.array([[4.0]]))
        return builder.dot(weight, builder.dot(weight, x)), weight

    assert run(lower, [8], engine, rows) == [[128], [16], [[64]]]


@pytest.mark.parametrize("rows", [1, 16])
def test_a_product_of_two_computed_values(engine, rows):
    assert run(lambda builder, x: [builder.dot(builder.copy(x), x)], [2, 3], engine, rows) == [13, [4, 6]]


@Formula
def cube(x):
    return x * x * x


@pytest.mark.parametrize(
    ("lower", "cause"),
    [
        (lambda builder, x: [builder.fold(basic.multiply, 1.0, x)], "a reduction by multiply"),
        (lambda builder, x: [builder.map(basic.add, builder.map(cube, x), x)], "cube to its x"),
        (
            lambda builder, x: [y := builder.copy(x), builder.copy(0.0, out=y.at(0))][:1],
            "values that are overwritten",
        ),
    ],
)
def test_what_has_no_rule_is_refused(lower, cause):
    with pytest.raises(NnspecError, match=f"layer probe: there is no gradient through {cause}"):
        run(lower, [2, 3], "numpy")


X, Y, Z = (View.new(name, (4,), REAL) for name in "xyz")
WEIGHTS, TOTAL = View.new("w", (4,), REAL, "constant"), View.new("t", (4,), REAL, "total")


def copy(source, out=Y):
    return Map(out, basic.copy, (source,), HERE)


def in_turns(*steps):
    builder = Builder(HERE, REAL)
    with builder.scan():
        builder.steps += steps
    return builder.steps[0]


@pytest.mark.parametrize(
    ("steps", "rule"),
    [
        ([copy(X._replace(offset=1))], "leaves its buffer"),
        ([copy(X._replace(strides=(-1,)))], "leaves its buffer"),
        ([copy(X, Y._replace(strides=(2,)))], "leaves its buffer"),
        ([copy(X, Y._replace(strides=(0,)))], "may meet"),
        ([copy(X.narrow(0, 0, 3))], "shapes"),
        ([Map(Y, basic.add, (X,), HERE)], "shapes"),
        ([Dot(Y, X.repeat(0, (4,)), X.repeat(0, (3,)), None, HERE)], "shapes"),
        ([copy(View.new("n", (4,), np.dtype(np.float32)))], "another dtype"),
        ([copy(Z)], "has not been given"),
        ([copy(WEIGHTS)], "has not been given"),
        ([copy(X.at(0), Z.at(0)), copy(Z)], "has not been given"),
        ([copy(X.at(0), Y.at(0))], "no step writes all of y"),
        ([copy(X), copy(Y.flip(0))], "reads cells that it writes"),
        ([copy(X), copy(Y, X)], "given, summed or already read"),
        ([copy(X, Z), copy(Z), copy(X.at(0), Z.at(0))], "given, summed or already read"),
        ([copy(X), copy(X.at(0), Y.at(1)), copy(X.at(2), Y.at(1))], "another step has written"),
        ([copy(X, WEIGHTS)], "role"),
        ([Scatter(Y, basic.copy, (X,), None, HERE)], "no value"),
        ([RowSum(TOTAL, basic.copy, (X,), HERE)] * 2, "given, summed or already read"),
        ([RowSum(TOTAL, basic.copy, (X,), HERE), copy(TOTAL)], "cannot be read"),
        ([in_turns(copy(Z), copy(X, Z))], "only a later turn writes"),
        ([in_turns(copy(X), copy(X.narrow(0, 0, 3), Z.narrow(0, 0, 3)))], "counts the turns"),
    ],
)
def test_broken_rules(steps, rule):
    check(Program(REAL, {"x": X}, {}, [copy(X)], {"y": Y}))
    with pytest.raises(ProgramError, match=rule):
        check(Program(REAL, {"x": X}, {}, steps, {"y": Y}))
