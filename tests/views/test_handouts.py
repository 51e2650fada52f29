"""The update, worksheets, matrix forms and pictures in a worked sum, and what a notebook shows."""

import base64
import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from random_networks import network, random_rows, random_spec, random_targets, seeds

import nnspec
from nnspec.formats.examples import examples


def updates(text):
    """Each `new` cell's value, by layer."""
    return {
        (section.split()[0], name): float(value.replace("−", "-"))
        for section in text.split("Update of layer ")[1:]
        for name, value in re.findall(r"new (\S+\]) = .* = (\S+)$", section, re.MULTILINE)
    }


def test_the_update_has_mazurs_published_weights():
    found = updates(nnspec.load("example:mazur").explain(rate=0.5, digits=12).text())
    published = {
        "hidden": [0.149780716, 0.19956143, 0.24975114, 0.29950229],
        "output": [0.35891648, 0.408666186, 0.511301270, 0.561370121],
    }
    for layer, weights in published.items():
        assert [found[layer, f"W[{i}][{j}]"] for i, j in np.ndindex(2, 2)] == pytest.approx(weights, abs=1e-8)


@pytest.mark.parametrize(("layout", "rule"), [("out_in", "∂L/∂z · xᵀ"), ("in_out", "xᵀ · ∂L/∂z")])
def test_the_update_is_trains_step_in_either_layout(layout, rule):
    layer = "{name: h, units: 2, activation: tanh}"
    net = nnspec.loads(
        f"{{seed: 3, dtype: float32, layout: {layout}, input: 3, layers: [{layer}], loss: mse}}"
    )
    x, target = [[0.3, -1, 2]], [[0.5, -0.5]]
    text = net.explain(x, target, rate=0.1, digits=17).text()
    trained, found = (
        net.train(x, target, optimizer="sgd", rate=0.1, epochs=1).weights["h.weights"],
        updates(text),
    )
    assert [np.float32(found["h", f"W[{i}][{j}]"]) for i, j in np.ndindex(trained.shape)] == list(
        trained.flat
    )
    assert f"∂L/∂W = {rule}\n" in text


def test_every_example_with_gradients_has_an_update_in_each_format():
    for net in (nnspec.load(f"example:{name}") for name in examples()):
        if (
            net.record
            and net.names.trainable
            and net.names.targets
            and set(net.names.targets) <= set(net.record)
        ):
            sums = net.explain(rate=0.1)
            assert all("Update of layer" in text for text in (sums.text(), sums.markdown(), sums.latex()))


@pytest.mark.parametrize("rate", ["0", "-1", "nan", "inf"])
def test_a_rate_is_positive(cli, rate):
    assert "a positive number" in cli("explain", "example:mazur", "--rate", rate, status=2).output


def shown(value):
    texts = []
    value._repr_pretty_(SimpleNamespace(text=texts.append), False)
    return "".join(texts)


def test_a_trace_and_a_summary_show_themselves():
    net = nnspec.load("example:xor")
    assert "hidden.out: 1×2\n  [[2. 1.]]" in shown(net.trace([1, 1]))
    assert shown(net.info()) == net.info() and isinstance(net.info(), str)
    deep = nnspec.loads(f"{{seed: 1, input: 3, layers: {[{'units': 3}] * 100}}}").trace(np.ones((500, 3)))
    assert "... 62 more ..." in shown(deep) and len(shown(deep).splitlines()) < 400


def test_a_picture_has_the_digits_that_are_asked_for():
    picture = nnspec.load("example:mazur").draw(digits=4)
    assert ">0.5933<" in picture.svg() and ">0.5933<" in picture.html()
    with pytest.raises(nnspec.NnspecError, match="digits must be"):
        nnspec.load("example:mazur").draw(digits=0)


def figures(text):
    return set(re.findall(r"\d+\.\d{6,}", text))


@given(seeds)
def test_a_worksheet_gives_no_result_away(seed):
    rng = np.random.default_rng(seed)
    net = network(random_spec(rng, depth=3, widest=3, dtype="float64"))
    x, target = random_rows(rng, net, 1), random_targets(rng, net, 1)
    require_no_results(net, x, target)


@pytest.mark.parametrize(
    "layer", ["{type: lstm, units: 2}", "{type: gru, units: 2}", "{type: attention, causal: true}"]
)
def test_a_sequence_s_worksheet_gives_no_result_away(layer):
    rng = np.random.default_rng(0)
    net = nnspec.loads(f"{{seed: 1, input: [3, 2], layers: [{layer}, {{units: 2}}], loss: mse}}")
    require_no_results(net, rng.normal(size=(1, 3, 2)), rng.normal(size=(1, 3, 2)))


def require_no_results(net, x, target):
    """Every long figure on the sheet is one of the givens, or a constant that other givens leave as it is."""
    sheet = net.explain(x, target, rate=0.5, digits=17, worksheet=True).text()
    givens = np.concatenate([np.ravel(each) for each in (x, target, *net.weights.values())])
    known = {repr(abs(float(value))).partition("e")[0] for value in givens}
    other = net.replace({name: 0.75 * net.weights[name] + 0.01 for name in net.names.trainable})
    constants = figures(other.explain(0.5 * x, target, rate=0.5, digits=17).text())
    assert figures(sheet) - known - constants == set()
    assert "= ______" in sheet


def test_a_worksheet_calls_earlier_results_by_name():
    mazur = nnspec.load("example:mazur").explain(rate=0.5, worksheet=True).text()
    for line in (
        "= 0.15·0.05 + 0.2·0.1 + 0.35 = ______",
        "z = 0.4·hidden[0] + 0.45·hidden[1] + 0.6 = ______",
        "∂L/∂a = ______·0.4 + ______·0.5 = ______",
        "new b[0] = 0.6 − 0.5·∂L/∂b[0] = ______",
    ):
        assert line in mazur
    lstm = nnspec.load("example:lstm").explain(worksheet=True).text()
    assert "c[1][0] = f[1][0]·c[0][0] + i[1][0]·g[1][0] = ______\n" in lstm
    assert "i[1][0] = sigmoid(1·h[0][0] + 0·h[0][1] + (2·2 + 0·1 + 3·0 + 1))" in lstm


def test_integers_have_no_worksheet():
    with pytest.raises(nnspec.NnspecError, match="needs a network of reals"):
        nnspec.load("example:xor").quantize([[0, 0], [1, 1]]).explain([1, 0], worksheet=True)


@pytest.mark.parametrize(
    ("layout", "shape", "forms"),
    [
        ("out_in", (3,), ["dz xT", "WT dz"]),
        ("in_out", (3,), ["xT dz", "dz WT"]),
        ("out_in", (4, 3), ["dzT x", "dz W"]),
        ("in_out", (4, 3), ["xT dz", "dz WT"]),
    ],
)
def test_the_matrix_form_of_a_gradient_multiplies_out(layout, shape, forms):
    layer = "{units: 2, activation: tanh}"
    net = nnspec.loads(f"{{seed: 1, layout: {layout}, input: {list(shape)}, layers: [{layer}], loss: mse}}")
    rng = np.random.default_rng(0)
    sums = net.explain(rng.normal(size=shape), rng.normal(size=(*shape[:-1], 2)), gradients=True, digits=4)
    shown = re.findall(r"\$\$\n(.+)\n", sums.markdown().partition("Gradients of layer")[2])
    for display, form in zip(shown, forms, strict=True):
        left, right, product = (
            np.array([row.split("&") for row in cells.split(r"\\")], float)
            for cells in re.findall(r"\\begin{bmatrix}(.*?)\\end", display)
        )
        assert left @ right == pytest.approx(product, abs=2e-3)
        symbols = re.findall(r"\\textstyle (.*?)}{\\begin", display)[:2]
        assert [("dz" if "z" in s else s[0]) + "T" * ("top" in s) for s in symbols] == form.split()


def test_a_handout_finds_its_picture_from_its_own_folder(cli, tmp_path):
    (tmp_path / "week 1").mkdir()
    picture, handout = tmp_path / "week 1" / "the net.svg", tmp_path / "handout.md"
    cli("explain", "example:mazur", "--gradients", "--picture", picture, "--output", handout)
    assert "](week%201/the%20net.svg)" in handout.read_text("utf-8")
    assert picture.read_text("utf-8") == nnspec.load("example:mazur").draw(gradients=True).svg()
    refusal = cli("explain", "example:mazur", "--picture", picture, "--format", "latex", status=2)
    assert "from a .png file" in refusal.output


def test_a_notebook_has_the_picture_within_and_a_worksheet_s_is_blank():
    markdown = nnspec.load("example:mazur").explain(picture=True, worksheet=True)._repr_markdown_()
    svg = base64.b64decode(re.search(r"\(data:image/svg\+xml;base64,(.*)\)", markdown)[1]).decode()
    assert ">0.05<" in svg and ">0.15<" in svg and not re.search(r">(0\.59|0\.75|loss .*|largest)<", svg)
