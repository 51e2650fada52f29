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
from nnspec.views.draw.scene import Scene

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
        assert not re.search(r"\b(nan|inf)\b", picture.svg()) and "cannot run" not in picture.html()


def test_a_new_kind_of_layer_is_drawn(new_kind):
    picture = new_kind.draw(x=[1, 3])
    assert {"part", "share", "0.5", "3"} <= set(texts(picture.svg()))


def test_a_picture_does_not_grow_with_the_network():
    deep = network({"seed": 1, "input": 3, "layers": [{"units": 3}] * 500}).draw(x=[1, 2, 3]).svg()
    wide = network({"seed": 1, "input": 2000, "layers": [{"units": 500}]}).draw(x=np.ones(2000)).svg()
    assert {"482 more layers", "dense500"} <= set(texts(deep))
    assert max(len(deep), len(wide)) < 100_000


def test_hostile_text_stays_text(hostile):
    picture, tags, words = hostile.draw(), [], []
    expected = {"<script>alert(1)</script>", "<b>&", "$\\{%}$", "a|b_*/\"'", "</text><script>", "_слой_-全"}
    assert expected <= set(texts(picture.svg()))
    assert hostile.spec.description.partition("\x1b")[0] in " ".join(texts(picture.svg()))
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), words.append
    parser.feed(picture.html())
    assert tags.count("script") == 2 and "b" not in tags and expected <= set(words)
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


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("network.svg", "draw example:divisible_by_3_trained"),
        ("gradients.svg", "draw example:mazur --gradients"),
        ("plot.svg", "plot example:xor --layer hidden"),
    ],
)
def test_the_manual_s_pictures_are_current(cli, name, command):
    cli(*command.split(), "--output", name)
    shipped = (Path(__file__).parents[2] / "docs" / name).read_text("utf-8")
    assert shipped == Path(name).read_text("utf-8"), f"run: nnspec {command} --output docs/{name}"


def drawn_cells(net):
    return {column.name: column.heat.cells for column in Scene(net, None).layout.columns if column.heat}


@pytest.mark.parametrize("shape", [(12, 12, 2), (25, 5, 8), (6, 6, 8)])
def test_channels_that_are_last_are_tiles_too(shape):
    first, last = ({"type": "transpose", "axes": axes} for axes in ([2, 0, 1], [1, 2, 0]))
    layers = [
        {"type": "scale"},
        first,
        {"type": "max_pool", "size": 1},
        last,
        {"type": "scale", "name": "end"},
    ]
    cells = drawn_cells(network({"input": list(shape), "layers": layers}))
    expected = np.arange(np.prod(shape)).reshape(shape).transpose(2, 0, 1)
    assert np.array_equal(cells["input"], expected) and np.array_equal(cells["end"], expected)


def test_a_few_last_channels_need_no_window_to_tell_them():
    assert drawn_cells(network({"input": [12, 12, 2], "layers": [{"type": "scale"}]}))["input"].shape[0] == 2


def test_a_small_convolution_shows_its_kernels_by_filter_and_channel_and_its_padding():
    weights = np.arange(101, 155).reshape(2, 3, 3, 3)
    conv = {
        "type": "conv",
        "weights": weights.tolist(),
        "bias": [7, 8],
        "stride": 2,
        "padding": [[1, 0], [2, 1]],
    }
    svg = network({"input": [3, 5, 5], "layers": [conv]}).draw(x=np.ones((3, 5, 5))).svg()
    figures = elements(svg, "g[@data-kernels]/{*}text")
    read = [int(each.text) for each in sorted(figures, key=lambda e: (float(e.get("y")), float(e.get("x"))))]
    assert read == weights.transpose(0, 2, 1, 3).ravel().tolist()
    assert {"b 7, 8", "stride 2, padding 1+0 × 2+1", "padding"} <= set(texts(svg))
    frame, tile = elements(svg, "rect[@stroke-dasharray]")[1], elements(svg, "rect[@stroke='#8d98a4']")[6]
    cell = float(tile.get("width")) / 5
    excess = [(float(frame.get(key)) - float(tile.get(key))) / cell for key in ("x", "y", "width", "height")]
    assert excess == pytest.approx([-2, -1, 3, 1], abs=0.01)


def ringed(svg):
    """The figures that have a ring or a frame round them."""
    figures = [(float(e.get("x")), float(e.get("y")), e.text) for e in elements(svg, "text")]
    middles = [(float(e.get("cx")), float(e.get("cy"))) for e in elements(svg, "ellipse")] + [
        (float(e.get("x")) + float(e.get("width")) / 2, float(e.get("y")) + float(e.get("height")) / 2)
        for e in elements(svg, "rect[@stroke='#009e73']")
    ]
    return [text for cx, cy in middles for x, y, text in figures if abs(x - cx) < 1 and abs(y - cy) < 8]


@pytest.mark.parametrize("size", [3, 20])
def test_the_winning_class_has_a_ring(size):
    net = network({"input": size, "layers": [{"type": "scale", "factor": 2}]})
    assert ringed(net.draw(x=np.roll(np.arange(size), 2)).svg()) == [str(2 * size - 2)]


def test_each_step_has_its_own_winner():
    net = nnspec.load("example:handmade_transformer")
    largest = net.trace(net.record["input"])["output"][0].max(axis=1)
    assert sorted(map(float, ringed(net.draw().svg()))) == sorted(largest.round())


@pytest.mark.parametrize("name", ["rnn", "residual", "tied_autoencoder", "xor"])
def test_values_that_do_not_compete_have_no_winner(name):
    net = nnspec.load(f"example:{name}")
    assert "largest" not in net.draw().svg() + net.plot(over=[0, 1]).svg()


def test_the_way_back_has_mazurs_published_gradients(cli, tmp_path):
    cli("draw", "example:mazur", "--gradients", "--digits", "5", "--output", tmp_path / "back.svg")
    shown = texts((tmp_path / "back.svg").read_text("utf-8"))
    back = shown[shown.index("Backward: gradients") :]
    assert {"0.74137", "0.082167", "0.03635", "0.00043857", "∂L/∂b 0.1385"} <= set(back)
    assert "0.75137" in shown and "0.75137" not in back


@pytest.mark.parametrize("name", ["micrograd", "letters_recipe", "actor_critic", "tied_autoencoder"])
def test_the_way_back_has_every_layer_again(name):
    net = nnspec.load(f"example:{name}")
    picture = net.draw(gradients=True)
    names = [each.text for each in elements(picture.svg(), "text[@font-weight]")][1:]
    assert all(names.count(node.name) == 2 for node in net.layers)
    with pytest.raises(nnspec.NnspecError, match="a page shows no gradients"):
        picture.html()


def test_gradients_need_a_row_and_a_target():
    with pytest.raises(nnspec.NnspecError, match="needs a target"):
        nnspec.load("example:conv").draw(gradients=True)
    with pytest.raises(nnspec.NnspecError, match="--input"):
        network({"input": 1, "layers": [{"type": "scale"}]}).draw(gradients=True)
