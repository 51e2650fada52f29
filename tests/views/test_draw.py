import re
import struct
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from random_networks import KINDS, network, random_rows, random_spec, random_targets

import nnspec
from nnspec.views.draw import draw_curves
from nnspec.views.draw.heat import HeatMap

BLUE, ORANGE = "#0072b2", "#d55e00"


def elements(svg, tag):
    return ElementTree.fromstring(svg).findall(f".//{{*}}{tag}")


def texts(svg):
    return [element.text for element in elements(svg, "text")]


def edges_into(svg, neuron):
    return [line for group in elements(svg, f"g[@data-to='{neuron}']") for line in group.findall("{*}path")]


def test_a_tiny_network_shows_its_figures():
    svg = nnspec.load("example:mazur").draw().svg()
    weights = {"0.15", "0.2", "0.25", "0.3", "0.4", "0.45", "0.5", "0.55", "bias 0.35", "bias 0.6"}
    values = {"0.05", "0.1", "0.59", "0.60", "0.75", "0.77", "target 0.01", "target 0.99", "loss 0.2984"}
    assert weights | values | {"i1", "o2", "hidden", "dense, sigmoid", "weight", "value"} <= set(texts(svg))
    assert len(elements(svg, "circle")) == 6


@pytest.mark.parametrize(
    ("layout", "weights"), [("out_in", [[1, -3], [-2, 2]]), ("in_out", [[1, -2], [-3, 2]])]
)
def test_a_weight_is_the_colour_and_width_of_its_own_line(layout, weights):
    svg = network({"input": 2, "layout": layout, "layers": [{"name": "d", "weights": weights}]}).draw().svg()
    first, second = edges_into(svg, "d 0")
    assert (first.get("stroke"), second.get("stroke")) == (BLUE, ORANGE)
    assert float(second.get("stroke-width")) > 2 * float(first.get("stroke-width"))
    heights = [circle.get("cy") for circle in elements(svg, "circle")]
    assert second.get("d").split()[2::3] == [heights[1], heights[2]]


def test_a_value_is_the_fill_of_its_circle():
    svg = network({"input": 3, "layers": [{"type": "scale"}]}).draw(x=[-1, 0, 1]).svg()
    negative, zero, positive = (bytes.fromhex(c.get("fill")[1:]) for c in elements(svg, "circle")[:3])
    assert negative[0] > negative[2] and positive[0] < positive[2] and min(zero) > 240


def test_a_heat_map_has_each_cell_in_its_place():
    x = np.zeros((28, 28))
    x[3, 5:9] = 1
    svg = network({"input": 784, "layers": [{"type": "slice", "stop": 2}]}).draw(x=x.ravel()).svg()
    assert [line.get("d") for line in elements(svg, "g[@shape-rendering]/{*}path")] == ["M5 3h4"]
    assert "0 to 1" in texts(svg)


@pytest.mark.parametrize(("shape", "same"), [([1, 4], "y"), ([4, 1], "x")])
def test_a_short_row_or_column_is_not_folded(shape, same):
    svg = network({"input": shape, "layers": [{"type": "scale", "factor": 0}]}).draw(x=[5, 6, 7, 8]).svg()
    places = [text.get(same) for text in elements(svg, "text") if text.text in ("5", "6", "7", "8")]
    assert places == [places[0]] * 4


def test_a_skip_joins_its_two_layers():
    svg = nnspec.load("example:residual").draw().svg()
    places = {text.text: float(text.get("x")) for text in elements(svg, "text[@font-weight]")}
    (skip,) = [line.get("d") for line in elements(svg, "path[@stroke='#1f2933']") if "H" in line.get("d")]
    ends = map(float, re.search(r"M (\S+) .* H (\S+)", skip).groups())
    assert list(ends) == pytest.approx([places["embed"], places["skip"]], abs=20)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_drawn(kind):
    rng = np.random.default_rng(0)
    net = network(random_spec(rng, kinds=[kind, "dense"], depth=4, widest=4))
    for rows in ((), (random_rows(rng, net, 2), random_targets(rng, net, 2))):
        picture = net.draw(None, *rows)
        assert {"input", *(node.name for node in net.layers)} <= set(texts(picture.svg()))
        assert not re.search(r"\b(nan|inf)\b", picture.html())


def test_a_new_kind_of_layer_is_drawn_with_its_sums(new_kind):
    picture = new_kind.draw(x=[1, 3])
    assert {"part", "share", "0.5", "3"} <= set(texts(picture.svg()))
    assert "a = (3 / 4)·4 = 3" in picture.html()


def test_a_picture_does_not_grow_with_the_network():
    deep = network({"seed": 1, "input": 3, "layers": [{"units": 3}] * 500}).draw(x=[1, 2, 3]).svg()
    wide = network({"seed": 1, "input": 2000, "layers": [{"units": 500}]}).draw(x=np.ones(2000)).svg()
    assert {"482 more layers", "dense500"} <= set(texts(deep))
    assert max(len(deep), len(wide)) < 100_000


def test_a_page_holds_the_rows_round_the_chosen_one():
    page = nnspec.load("example:xor").draw(x=np.arange(2000).reshape(-1, 2), row=950).html()
    assert "This page holds rows 901 to 1,000." in page
    assert " selected>1898, 1899 (row 950)</option>" in page


def test_hostile_text_stays_text(hostile):
    picture, tags, words = hostile.draw(), [], []
    expected = {"<script>alert(1)</script>", "<b>&", "$\\{%}$", "a|b_*/\"'", "</text><script>", "_слой_-全"}
    assert expected <= set(texts(picture.svg()))
    assert hostile.spec.description.partition("\x1b")[0] in " ".join(texts(picture.svg()))
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), words.append
    parser.feed(picture.html())
    assert tags.count("script") == 1 and "b" not in tags and expected <= set(words)
    assert picture.html().replace("\n", "").isprintable()


def test_notebooks_show_networks_with_or_without_a_record():
    assert "0.59" in texts(nnspec.load("example:mazur")._repr_svg_())
    bare = nnspec.loads("{seed: 1, input: 2, layers: [{units: 1}]}")
    assert bare._repr_svg_() == bare.draw()._repr_svg_()
    assert len(elements(bare._repr_svg_(), "circle")) == 3


def test_a_png_has_twice_the_svg_s_size(tmp_path):
    pytest.importorskip("resvg_py")
    try:
        picture = nnspec.load("example:xor").draw(tmp_path / "xor.PNG")
    except nnspec.NnspecError as error:
        assert "needs a font" in str(error)
        pytest.skip("needs a font")
    root, data = ElementTree.fromstring(picture.svg()), (tmp_path / "xor.PNG").read_bytes()
    assert data.startswith(b"\x89PNG")
    assert struct.unpack(">II", data[16:24]) == (2 * int(root.get("width")), 2 * int(root.get("height")))


def test_a_png_without_its_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "resvg_py", None)
    with pytest.raises(nnspec.NnspecError, match=r'pip install resvg-py.*"\.\[png\]"'):
        nnspec.load("example:xor").draw(tmp_path / "xor.png")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "losses", [[0.5], [0.0, 0.0], [3.0, 1e-9], [-2.0, -1.0], [1.0, np.inf, np.nan, 0.5], [1e299, 1e-299], []]
)
def test_any_losses_make_a_curve(losses, tmp_path):
    draw_curves({"<training>": losses}, tmp_path / "curve.svg")
    svg = (tmp_path / "curve.svg").read_text("utf-8")
    assert any(text.startswith("<training>") for text in texts(svg))
    assert all(
        0 < float(dot.get("cx")) < 800 and 0 < float(dot.get("cy")) < 450 for dot in elements(svg, "circle")
    )


def test_a_long_curve_keeps_its_spike(tmp_path):
    losses = np.ones(100_000)
    losses[54_321] = 7
    draw_curves({"training": losses}, tmp_path / "curve.svg")
    svg = (tmp_path / "curve.svg").read_text("utf-8")
    points = max((line.get("d") for line in elements(svg, "path")), key=len).split()[1:]
    (seven,) = [float(text.get("y")) for text in elements(svg, "text") if text.text == "7"]
    assert min(map(float, points[1::2])) == pytest.approx(seven, abs=6)
    assert len(svg) < 50_000


def test_the_readme_s_picture_is_current():
    shipped = (Path(__file__).parents[2] / "docs" / "network.svg").read_text("utf-8")
    fix = "run: nnspec draw example:divisible_by_3_trained --output docs/network.svg"
    assert shipped == nnspec.load("example:divisible_by_3_trained").draw().svg(), fix


def test_a_small_picture_with_its_channels_last_is_square_tiles():
    cells = HeatMap.of((12, 12, 2), 200, 3).cells
    assert (cells == np.arange(288).reshape(12, 12, 2).transpose(2, 0, 1)).all()
