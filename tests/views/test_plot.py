"""Plots are read back from their SVG, by their own tick labels, and held against closed forms."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from random_networks import seeds

import nnspec
from nnspec.formats.examples import examples
from nnspec.views.plot.regions import outlines

DISC = """
input: {names: [u, v, w]}
layers:
  - {type: formula, name: squares, formula: x * x}
  - {name: near, weights: [[-1, -4, 1]], bias: 0, activation: sigmoid}
layout: out_in
output: {names: [near]}
"""


def formula(text, size=1):
    return nnspec.loads(f"{{input: {size}, layers: [{{type: formula, formula: '{text}'}}]}}")


class Chart:
    """A plot of one panel."""

    def __init__(self, markup):
        self.elements = list(ElementTree.fromstring(markup).iter())
        self.texts = [each.text for each in self.tagged("text")]
        self._across = self._scale(r"M (\S+) \S+ v 4")
        self._up = self._scale(r"M \S+ (\S+) h -4")

    def tagged(self, tag):
        return [each for each in self.elements if each.tag.endswith("}" + tag)]

    def _scale(self, tick):
        pairs = zip(self.elements, self.elements[1:], strict=False)
        found = [(m[1], label.text) for mark, label in pairs if (m := re.fullmatch(tick, mark.get("d", "")))]
        places, values = np.array([(float(at), float(text.replace("−", "-"))) for at, text in found]).T
        return np.poly1d(np.polyfit(places, values, 1))

    def line(self, path):
        xs, ys = np.array(re.findall(r"-?[\d.]+", path.get("d")), float).reshape(-1, 2).T
        return self._across(xs), self._up(ys)

    def curves(self):
        return [each for each in self.tagged("path") if each.get("stroke-width") == "2.5"]

    def regions(self):
        return [each for each in self.tagged("path") if each.get("fill-rule")]

    def circles(self):
        return [
            (self._across(float(c.get("cx"))), self._up(float(c.get("cy")))) for c in self.tagged("circle")
        ]


def test_a_curve_is_the_function():
    chart = Chart(formula("sin(x) * x").plot(range=(-2, 7)).svg())
    x, y = chart.line(*chart.curves())
    assert (x[0], x[-1]) == pytest.approx((-2, 7), abs=0.01)
    assert y == pytest.approx(np.sin(x) * x, abs=0.02)


def test_a_curve_breaks_at_a_pole_and_where_it_is_undefined():
    chart = Chart(formula("1 / (x - 0.0001)").plot().svg())
    assert chart.curves()[0].get("d").count("M") == 2 and abs(chart.line(*chart.curves())[1]).max() < 30
    chart = Chart(formula("sqrt(x)").plot().svg())
    assert chart.line(*chart.curves())[0].min() == pytest.approx(0, abs=0.02)
    assert "Values that are not finite are left out." in chart.texts


@pytest.mark.parametrize(("row", "w"), [(1, 1), (2, 1.5)])
def test_a_boundary_is_the_ellipse_that_the_other_values_give(row, w):
    rows = [[0.5, -0.25, 1], [-1, 0.75, 1.5], [9, 0, 0]]
    chart = Chart(nnspec.loads(DISC).plot(x=rows, over=["u", "v"], range=[(-2, 2), (-1, 1)], row=row).svg())
    u, v = chart.line(chart.regions()[1])
    assert np.sqrt(u**2 + 4 * v**2) == pytest.approx(w, abs=0.005)
    on_top_last = [rows[2 - row][:2], rows[row - 1][:2]]
    assert np.allclose(chart.circles(), on_top_last, atol=0.002)
    assert {"u", "v", "near", "not near"} <= set(chart.texts) and "2 of 3 rows" in " ".join(chart.texts)


def test_the_bands_of_a_map_lie_where_its_key_says():
    net = nnspec.loads("{input: 2, layout: out_in, layers: [{weights: [[1, 2]], bias: 1000}]}")
    chart = Chart(net.plot(range=(0, 1)).svg())
    swatches = zip(chart.elements, chart.elements[1:], strict=False)
    key = {box.get("fill"): float(label.text) for box, label in swatches if box.get("width") == "22"}
    assert sorted(key.values()) == list(np.arange(1000, 1003.1, 0.5))
    for region in chart.regions()[1:]:
        a, b = chart.line(region)
        assert (a + 2 * b + 1000).min() == pytest.approx(key[region.get("fill")] - 0.25, abs=0.003)


@given(seeds)
def test_outlines_hold_just_the_nodes_inside(seed):
    rng = np.random.default_rng(seed)
    inside = np.pad(rng.random((5, 6)) < 0.5, 1)
    rows, columns = np.indices(inside.shape)
    crossings = np.zeros(inside.shape, int)
    for line in outlines(inside, rng.uniform(0.1, 1, inside.shape)):
        for (x0, y0), (x1, y1) in zip(line, np.roll(line, 1, axis=0), strict=True):
            if y0 != y1:
                crossings += ((y0 > rows) != (y1 > rows)) & (
                    columns < x0 + (rows - y0) * (x1 - x0) / (y1 - y0)
                )
    assert (crossings % 2 == inside).all()


def test_an_integer_network_is_plotted_in_reals():
    net = nnspec.loads("{input: 1, layout: out_in, layers: [{weights: [[2]], bias: 1, activation: relu}]}")
    chart = Chart(net.quantize(np.linspace(-3, 3, 50)[:, None]).plot().svg())
    x, y = chart.line(*chart.curves())
    assert y == pytest.approx(np.maximum(2 * x + 1, 0), abs=0.08)


def test_the_command_takes_a_table_with_its_classes(cli):
    Path("net.yaml").write_text(
        "{input: {names: [a, b]}, layout: out_in, output: {names: [left, right]},"
        " layers: [{name: h, weights: [[-1, 0], [1, 0]], bias: 0, activation: softmax}]}",
        encoding="utf-8",
    )
    Path("rows.csv").write_text("b,a,kind\n5,-1,left\n6,2,right\n7,1,left\n", encoding="utf-8")
    words = "plot net.yaml --input rows.csv --target kind --output map.svg --range -2,3 --range 4:8"
    cli(*words.split())
    chart = Chart(Path("map.svg").read_text("utf-8"))
    assert np.allclose(chart.circles()[:2], [(1, 7), (-1, 5)], atol=0.002)
    cli(*words.split(), "--layer", "h")
    assert "Layer h, over a and b" in Path("map.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("example:divisible_by_3", "--over b4,b3"),
        ("example:xor --over a,c", "has no value 'c'"),
        ("example:xor --over a,a", "two different ones"),
        ("example:xor --over 2", "from 0 to 1, and not 2"),
        ("example:xor --range 1", "give two numbers"),
        ("example:xor --range 1,1", "cannot run from 1 to 1"),
        ("example:xor --range 0,nan", "cannot run from 0 to nan"),
        ("example:xor --range 0,1 --range 0,1 --range 0,1", "one for each"),
        ("example:xor --row 9", "at most 4"),
        ("example:xor --layer hiden", "did you mean 'hidden'"),
        ("example:handmade_transformer", "only tokens"),
    ],
)
def test_refusals(cli, words, message):
    assert message in cli("plot", *words.split(), "--output", "a.svg", status=2).output
    assert not Path("a.svg").exists()


def test_other_values_are_never_made_up():
    with pytest.raises(nnspec.NnspecError, match="come from a row"):
        nnspec.loads(DISC).plot(over="u")


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("text", ["0 * x", "0 * x - 5", "log(-abs(x) - 1)", "exp(x * 300)", "x * 1e-320"])
def test_extreme_values_still_give_a_picture(text, size):
    markup = formula(text, size).plot(layer="output").svg()
    assert ElementTree.fromstring(markup) is not None and not re.search(r"\b(nan|inf)\b", markup)


def test_every_example_of_numbers():
    for net in (nnspec.load(f"example:{name}") for name in examples()):
        if not net.graph.tokens:
            assert Chart(net.plot(over=0).svg()).curves()


def test_hostile_text_stays_text(hostile):
    texts = Chart(hostile.plot(over=[0, 1], layer="a--b").svg()).texts
    assert {"<script>alert(1)</script>", "<b>&"} <= set(texts)


def test_an_integer_network_has_the_classes_of_the_float_one():
    for activation, has_classes in (("softmax", True), ("tanh", False)):
        layer = f"{{weights: [[1, -1], [-1, 1]], bias: 0, activation: {activation}}}"
        net = nnspec.loads(f"{{layout: out_in, input: 2, layers: [{layer}]}}")
        for each in (net, net.quantize([[3, -3], [-3, 3]])):
            assert ("the largest" in each.plot().svg()) == has_classes
