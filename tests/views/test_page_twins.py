"""What a page must work out as the reader types is written in JavaScript too. Each gives what Python gives."""

import json
import operator
import re

import numpy as np
import pytest

import nnspec
from nnspec.views.draw import colours, svg
from nnspec.views.draw.curves import round_step
from nnspec.views.explain.notation import figure
from nnspec.views.explain.terms import number
from nnspec.views.plot.panels import extent
from nnspec.views.plot.regions import outlines


@pytest.fixture(scope="module")
def apply(browser):
    """A function of the page's scripts, on each list of arguments."""
    page = nnspec.load("example:xor").draw().html()
    return lambda function, cases: browser.run(
        page, f"return {json.dumps(cases)}.map(each => ({function})(...each));"
    )


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def values(rng):
    drawn = [
        *(rng.normal(size=300) * 10.0 ** rng.integers(-9, 22, 300)),
        *(rng.integers(-999, 999, 300) / 16),
    ]
    return [*map(float, drawn), 0.0, 0.99999999, 999999.5, 9.9999999e-5, 1e16, 5e-324, 250.0, 1.5e6]


def test_figures(apply, values):
    cases = [(value, digits) for value in values for digits in (1, 2, 4, 6, 12, 17)]
    assert apply("figures.figure", cases) == [figure(*case) for case in cases]


def test_figures_in_circles(apply, values):
    assert apply("figures.short", [[value] for value in values]) == [*map(svg.short, values)]


def test_shades(apply, rng):
    values = np.append(rng.uniform(-8, 8, 200), range(-8, 9))
    found = apply("colours.levelOf", [(value, 8) for value in values.tolist()])
    assert found == colours.levels(values, 8).tolist()


def test_round_steps(apply, values):
    sizes = [abs(value) for value in values if abs(value) > 1e-300]
    assert apply("ranges.roundStep", [[size] for size in sizes]) == pytest.approx([*map(round_step, sizes)])


def test_what_a_plot_takes_in(apply, rng):
    x = np.linspace(-3, 3, 501) + 0.001
    curves = [x, x**2, 1 / x, np.tan(x), 0 * x, 0 * x - 2, 5 + 1e-9 * x, np.exp(9 * x), rng.normal(size=501)]
    for targets in ([], [-40.0, 1.0]):
        found = apply("ranges.spanOf", [([curve.tolist()], targets) for curve in curves])
        assert np.allclose(found, [extent(curve, np.array(targets)) for curve in curves])


def test_brackets(apply, rng):
    words = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
    words |= {"divide": operator.truediv, "power": operator.pow, "negate": operator.neg}

    def grown(depth):
        if not depth or rng.random() < 0.2:
            return str(rng.choice(["0", "2", "3", "−1.5", "1e−5", "−2e7", "0.25"]))
        word = str(rng.choice(list(words)))
        return [word, *(grown(depth - 1) for _ in range(1 if word == "negate" else 2))]

    def written(tree):
        return number(tree) if isinstance(tree, str) else words[tree[0]](*map(written, tree[1:]))

    script = """function written(tree) {
        return Array.isArray(tree) ? terms.operations[tree[0]](...tree.slice(1).map(written)) : terms.number(tree);
    }"""
    trees = [grown(3) for _ in range(500)]
    assert [term["text"] for term in apply(script, [[tree] for tree in trees])] == [
        written(t).text for t in trees
    ]


def test_contours(apply, rng):
    def areas(loops):
        return sorted(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in (loop.T for loop in loops))

    grids = rng.normal(size=(20, 9, 9))
    script = "grid => contours.contour(9, node => grid[node] > 0, node => Math.abs(grid[node]))"
    for grid, path in zip(grids, apply(script, [[grid.ravel().tolist()] for grid in grids]), strict=True):
        loops = [8 * np.array(loop.split(), float).reshape(-1, 2) for loop in re.findall("M(.*?)z", path)]
        assert areas(loops) == pytest.approx(areas(outlines(grid > 0, abs(grid))), abs=0.01)
