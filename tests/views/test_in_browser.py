"""The page as a reader meets it, with a real mouse, finger and keyboard."""

import re

import numpy as np
import pytest
from random_networks import network, random_rows, random_spec, random_targets

import nnspec
from nnspec.formats.examples import examples
from nnspec.views.explain.notation import figure

FADED = "document.querySelectorAll('.faded').length"
FOCUSED = "document.activeElement.ariaLabel"
PLOTTED = """new Promise(done => {
  const look = () => (panels.ariaBusy === "false" ? done() : setTimeout(look, 20));
  look();
})"""

COLLISIONS = """
[...document.querySelectorAll("svg")].flatMap((svg, picture) => {
  const page = svg.getBoundingClientRect(), found = [];
  const texts = [...svg.querySelectorAll("text")].map(text => [text.textContent, text.getBoundingClientRect()]);
  texts.forEach(([words, a], index) => {
    if (a.left < page.left || a.right > page.right || a.top < page.top || a.bottom > page.bottom)
      found.push([picture, words, "is clipped"]);
    for (const [other, b] of texts.slice(0, index))
      if (a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom)
        found.push([picture, words, other]);
  });
  return found;
})
"""


def visit(browser, net, folder, **rows):
    net.draw(folder / "page.html", **rows)
    browser.open(folder / "page.html")


def neuron(name):
    return f"#picture [aria-label^='{name}']"


def box(name, kind="number"):
    return f"input[type={kind}][aria-label='{name}']"


def downloaded(browser, folder):
    """The network that a reader would get, and the row that it has recorded."""
    net = nnspec.load(browser.download("#download", folder))
    assert net.verify(require="all")
    return net, net.record["input"][0]


@pytest.fixture(autouse=True)
def nothing_is_thrown_or_requested(browser):
    yield
    assert not browser.seen("Runtime.exceptionThrown")
    requests = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert len(requests) == 1 and requests[0].startswith("file:")


def test_a_reader_changes_the_input_and_a_weight_and_downloads_the_result(browser, tmp_path, cli):
    visit(browser, nnspec.load("example:xor"), tmp_path, row=2)
    assert browser.text("#verdict") == (
        "This browser replayed the record’s 4 rows, and gave the same bits as nnspec. The record holds exactly."
    )
    browser.click(neuron("hidden[1]"))
    assert browser.text("#sum") == "z = 1·a + 1·b − 1 = 1·0 + 1·1 − 1 = 0 a = relu(0) = 0"
    browser.type(box("a"), "2.5")
    assert browser.text("#sum").endswith("1·2.5 + 1·1 − 1 = 2.5 a = relu(2.5) = 2.5")
    browser.type(box("hidden.weights[1][1]"), "-0.25")
    assert browser.text("#sum").endswith("relu(1.25) = 1.25") and browser.text("#outputs") == "xor1"
    assert "−0.25" in browser.text("#picture") and browser.text(neuron("hidden[1]")) == "1.25"

    net, row = downloaded(browser, tmp_path)
    assert net.weights["hidden.weights"].tolist() == [[1, 1], [1, -0.25]] and row.tolist() == [2.5, 1]
    assert "match bit for bit" in cli("verify", str(tmp_path / "xor.yaml")).output

    browser.click("#reset")
    assert browser.text("#sum") == "z = 1·a + 1·b − 1 = 1·0 + 1·1 − 1 = 0 a = relu(0) = 0"
    assert browser.value("[reset.disabled, row.selectedOptions[0].text]") == [True, "0, 1 (row 2)"]


def test_a_slider_moves_an_input_and_a_bad_number_is_not_taken(browser, tmp_path):
    visit(
        browser,
        nnspec.loads("{dtype: float32, layout: out_in, input: 1, layers: [{weights: [[2]], bias: 0}]}"),
        tmp_path,
    )
    browser.drag(box("input[0]", "range"), (0.5, 0.5), (1.2, 0.5))
    assert browser.text("#sum") == "a = 2·3 + 0 = 6"
    browser.type(box("input[0]"), "1e39")
    assert browser.text("#sum") == "a = 2·3 + 0 = 6" and "Give a finite number." in browser.text("#inputs")
    browser.type(box("input[0]"), "3e38")
    assert browser.text("#sum") == "a = 2·(3e38) + 0 = ∞"
    assert nnspec.load(browser.download("#download", tmp_path)).verify()


def test_a_reader_draws_on_a_picture(browser, tmp_path):
    layers = [{"units": 8, "activation": "relu"}, {"units": 3, "activation": "softmax"}]
    visit(browser, network({"seed": 1, "dtype": "float32", "input": 784, "layers": layers}), tmp_path)
    browser.drag("canvas", (0.25, 0.25), (0.75, 0.25))
    net, row = downloaded(browser, tmp_path)
    picture = row.reshape(28, 28)
    assert (picture[6:8, 7:21] == 1).all() and not picture[10:].any()
    assert browser.text(".bar.won") == f"class {net(row).argmax()}{figure(net(row).max(), 4)}"
    browser.click(".pad button")
    assert browser.text(".bar.won") == "class 00.3333"


def test_a_reader_types_tokens(browser, tmp_path):
    visit(browser, nnspec.load("example:handmade_transformer"), tmp_path)
    browser.type(".line input", "bbaabaa")
    assert browser.text(".steps")[-1] == "b" and browser.text(".problem") == "It reads the last 5."
    words = "[...document.querySelectorAll('[data-mark*=word]')].slice(0, 5).map(g => g.textContent).join('')"
    assert browser.value(words) == "aabaa"
    browser.type(".line input", "abc")
    assert browser.text(".problem") == "There is no token “c”." and browser.value(words) == "aabaa"


def test_several_inputs_a_mask_and_a_tied_weight(browser, tmp_path):
    net = nnspec.loads("""
seed: 1
inputs: {words: {shape: 3, tokens: [pad, up, down]}, speed: {names: [vx, vy]}}
layers:
  - {type: embedding, from: words, tokens: 3, units: 2}
  - {type: gru, name: last, units: 2, keep: last, mask: words}
  - {type: add, from: [last, speed]}
  - {name: there, units: 20}
  - {name: back, units: 2, weights: {same_as: there.weights, transpose: true}}
""")
    visit(browser, net, tmp_path, x=("up down up", [1, 2]))
    veil = "document.querySelector('[data-mark*=veil] path').getAttribute('d')"
    assert browser.value(veil) == ""
    browser.type(".line input", "down up pad")
    browser.type(box("vy"), "-3")
    assert browser.value(veil).count("M") == 1
    assert figure(net("down up pad", [1, -3])[1], 4) in browser.text("#outputs")
    browser.value("document.querySelectorAll(\"[aria-label^='there.weights']\")[1].id = 'turned'")
    browser.click("#turned", 0.99, 0.1)
    assert browser.value("index.value") == "19, 0"


def test_integers_keep_to_their_range(browser, tmp_path):
    net = nnspec.load("example:mazur").quantize(np.random.default_rng(0).normal(size=(20, 2)))
    visit(browser, net, tmp_path, x=[0.5, -1])
    browser.click(neuron("hidden_pre[0]"))
    browser.type(box("hidden_pre.weights[0][1]"), "128")
    assert "Give a whole number from -128 to 127." in browser.text("#weights")
    browser.type(box("hidden_pre.weights[0][1]"), "-100")
    saved, row = downloaded(browser, tmp_path)
    assert saved.weights["hidden_pre.weights"][0, 1] == -100
    first = browser.text("#sum").partition(" a = ")[0]
    assert first in " ".join(saved.explain(row, layer="hidden_pre", neuron=0).text().split())


def test_the_plot_follows_a_weight_and_moves_the_input(browser, tmp_path):
    net = nnspec.loads("""
input: {names: [p, q, r]}
layers: [{name: one, weights: [[1, -1, 0]], bias: 0, activation: sigmoid}]
loss: binary_cross_entropy
""")
    visit(browser, net, tmp_path, x=[[0, 0, 0], [1, 1, 5]], target=[[0], [1]])

    def is_first_class(*points):
        browser.value(PLOTTED)
        return browser.value(
            f"{[*map(list, points)]}.map(p => document.querySelector('.region').isPointInFill(new DOMPoint(...p)))"
        )

    assert is_first_class((0.49, 0.51), (0.51, 0.49), (0.9, 0.8)) == [True, False, False]
    browser.type(box("one.weights[0][1]"), "-2")
    assert is_first_class((0.51, 0.49), (0.9, 0.8), (0.9, 0.2)) == [True, True, False]
    assert browser.value("document.querySelectorAll('.sheet [opacity]').length") == 1

    browser.drag(".area", (0.5, 0.5), (1.1, 1.1))
    assert "= 1·1.2 − 2·(−0.2) + 0·0 + 0 = 1.6" in browser.text("#sum")
    browser.pick("select[aria-label=Up]", "the output")
    browser.pick("#units", "one")
    browser.value(PLOTTED)
    assert (
        browser.text(".small.curve")
        == f"one{figure(net([0.2, 0, 0])[0], 3)} to {figure(net([1.6, 0, 0])[0], 3)}"
    )


def test_any_cell_of_a_convolution_has_its_whole_sum_its_window_and_its_kernel(browser, tmp_path):
    layer = {"type": "conv", "name": "c", "filters": 12, "kernel": 5, "padding": 2, "activation": "relu"}
    net = network({"seed": 1, "input": [1, 28, 28], "layers": [layer]})
    visit(browser, net, tmp_path, x=(x := np.random.default_rng(0).normal(size=(1, 28, 28))))

    def is_explained(*index):
        return browser.text("#sum") in " ".join(net.explain(x, neuron=index).text().split())

    browser.point_at(neuron("c[") + " > rect:nth-of-type(3)", 20.5 / 28, 0.5 / 28)
    assert is_explained(1, 0, 20) and browser.text("#sum").count("·") == 25

    def outlined(name):
        """The cells of a map that lie within the lines that are drawn on it."""
        return browser.value(f"""(group => {{
            const {{ tiles, rows, columns, size: [width, height] }} = JSON.parse(group.dataset.mark)[1];
            const inside = (x, y) => [...read.getAttribute("d").matchAll(/M(\\S+) ([^v]+?)([hv])/g)]
                .filter(([, left, top, way]) => way === "v" && left < x && top < y && y < +top + height)
                .filter(([, left]) => left >= tiles[0][1] - 0.1).length % 2;
            return tiles.flatMap(([first, left, top]) => rows.flatMap((down, r) => columns
                .filter((_, c) => inside(left + (c + 0.5) * width, top + (r + 0.5) * height))
                .map(right => first + down + right)));
        }})(document.querySelector("{neuron(name)}"))""")

    assert outlined("input") == [28 * row + column for row in range(3) for column in range(18, 23)]
    assert outlined("c.weights") == [*range(25, 50)]
    browser.type("#index", "11, 27, 3")  # The picture leaves this channel out.
    assert is_explained(11, 27, 3)
    for bad in ("12, 0, 0", "-1, 2, 3", "1.5, 2", ""):
        browser.type("#index", bad)
        assert browser.text("#misfit") == "Give an index from [0, 0, 0] to [11, 27, 27]."
        assert is_explained(11, 27, 3)


def test_a_click_holds_a_neuron_until_it_is_let_go(browser, tmp_path):
    visit(browser, nnspec.load("example:xor"), tmp_path)
    for let_go in (lambda: browser.press("Escape"), lambda: browser.click(neuron("hidden[1]"))):
        browser.click(neuron("hidden[1]"))
        browser.point_at(neuron("xor"))
        assert "relu" in browser.text("#sum") and browser.value(FADED) == 8
        let_go()
        browser.point_at(neuron("xor"))
        assert browser.text("#sum") == "a = 1·0 − 2·0 + 0 = 0"
        browser.point_at("#sum")
        assert not browser.value(FADED)


def test_the_keyboard_reaches_named_neurons_and_changes_a_weight(browser, tmp_path):
    visit(browser, nnspec.load("example:mazur"), tmp_path)
    browser.press("Tab", "Tab")
    names = [browser.value(FOCUSED)]
    for key in ("ArrowRight", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowUp", "ArrowLeft"):
        browser.press(key)
        names.append(browser.value(FOCUSED))
    h1, h2 = "hidden[0]: 0.59327", "hidden[1]: 0.596884"
    assert names == ["i1: 0.05", h1, h2, h2, "o2: 0.772928, the largest", "o1: 0.751365", h1]
    browser.press("Enter")
    for _ in range(30):
        if browser.value(FOCUSED) != "hidden.bias[0]":
            browser.press("Tab")
    browser.press("ArrowRight")
    assert "0.15·0.05 + 0.2·0.1 + 0.36 = 0.3875" in browser.text("#sum")


def test_the_keyboard_walks_through_a_heat_map(browser, tmp_path):
    visit(browser, nnspec.load("example:conv"), tmp_path)
    browser.click(neuron("pool"), 0.25, 0.1)
    assert browser.text("#sum") == "a = max(0, 0.5, 1.5, 2.5) = 2.5"
    browser.press("ArrowDown", "ArrowRight")
    assert browser.value(FOCUSED) == "pool[0][1][1]: 0"
    browser.press("ArrowLeft", shift=True)
    assert browser.value(FOCUSED).startswith("edges[")


def test_rows_go_by_the_users_labels_and_the_winner_is_marked(browser, tmp_path, cli):
    rows = [f"{','.join(f'{n:05b}')},<b>{n}" for n in range(10)]
    (tmp_path / "bits.csv").write_text("\n".join(["b4,b3,b2,b1,b0,number", *rows]), "utf-8")
    page = tmp_path / "page.html"
    cli("draw", "example:divisible_by_3_trained", "--input", str(tmp_path / "bits.csv"), "--label", "number",
        "--row", "9", "--output", str(page))  # fmt: skip
    browser.open(page)
    state = "[row.selectedOptions[0].text, document.querySelector('[aria-label$=largest]').ariaLabel.split(':')[0]]"
    assert browser.value(state) == ["<b>8 (row 9)", "not_divisible"]
    browser.pick("#row", "<b>9 (row 10)")
    assert browser.value(state)[1] == "divisible" and browser.text(".won").startswith("divisible")


def test_a_phone_shows_all_and_takes_a_finger(browser, tmp_path):
    def is_in_sight(*selectors):
        return browser.value(f"""[...document.querySelectorAll("{", ".join(selectors)}")]
            .map(each => each.getBoundingClientRect())
            .every(box => box.left >= 0 && box.right <= 390 && box.top >= 0 && box.bottom <= 740.5)""")

    with browser.as_phone():
        visit(browser, nnspec.load("example:conv"), tmp_path)
        assert is_in_sight("#picture [role]", "#outputs")
        assert browser.value("document.documentElement.scrollWidth") == 390
        browser.touch(neuron("pool"), (0.25, 0.1))
        assert browser.text("#sum") == "a = max(0, 0.5, 1.5, 2.5) = 2.5" and is_in_sight("#sum")
        browser.value("document.querySelector('canvas').scrollIntoView()")
        browser.touch("canvas", (0.4, 0.1), (0.4, 0.25))
        assert browser.text("#sum") == "a = max(3, 0.5, 2.5, 2.5) = 3"
        assert is_in_sight("#sum")


def test_a_wide_network_stays_legible_and_zooms(browser, tmp_path):
    visit(
        browser,
        network({"seed": 1, "input": [1, 28, 28], "layers": [{"type": "max_pool", "size": 1}] * 8}),
        tmp_path,
    )
    scale = "picture.firstElementChild.getScreenCTM().a"
    assert (first := browser.value(scale)) > 0.59
    browser.click("#larger")
    assert browser.value(scale) == pytest.approx(1.4 * first, rel=0.01)
    browser.click("#fit")
    assert browser.value("picture.scrollWidth <= picture.clientWidth")


def test_other_bits_and_a_false_record_are_told(browser, tmp_path):
    net = nnspec.loads(
        "{layout: out_in, input: 1, layers: [{weights: [[0.25]], bias: 0}], record: {input: [[3]], output: [[1]]}}"
    )
    page = net.draw().html()
    (tmp_path / "page.html").write_text(page.replace("Float64Array([0.25])", "Float64Array([0.5])"), "utf-8")
    browser.open(tmp_path / "page.html")
    assert browser.value("verdict.className") == "different"
    assert browser.text("#verdict").endswith(
        "other bits than nnspec: in row 1, dense1.out[0] is 1.5 and not 0.75. "
        "The record does not hold: output[0][0] is recorded as 1.0 but computes to 0.75; "
        "1 of 1 values do not match bit for bit."
    )


def test_of_a_long_record_it_replays_the_rows_that_it_offers(browser, tmp_path):
    net = nnspec.load("example:xor")
    net = nnspec.loads(net.dumps(record=net.trace(np.arange(4020).reshape(-1, 2))))
    visit(browser, net, tmp_path, row=2010)
    assert "2,000 of the record’s 2,010 rows, and gave the same bits" in browser.text("#verdict")


def test_hostile_text_stays_text(browser, hostile, tmp_path):
    visit(browser, hostile, tmp_path)
    browser.click(neuron("_слой_-全[0]"))
    assert re.match(r"z = \S+·<b>& ", browser.text("#sum")) and "</text><script>" in browser.text("#outputs")
    assert browser.value("[document.title, document.scripts.length]") == ["<script>alert(1)</script>", 2]
    saved = downloaded(browser, tmp_path)[0]
    assert (saved.spec.description, saved.fingerprint) == (hostile.spec.description, hostile.fingerprint)


def test_no_text_is_clipped_or_lies_on_other_text(browser, hostile, tmp_path):
    rng = np.random.default_rng(2)
    pictures = [hostile.draw(), *(nnspec.load(f"example:{name}").draw() for name in examples())]
    for depth, widest in [(2, 3), (3, 20), (5, 5), (8, 7), (14, 4), (30, 3)] * 4:
        net = network(random_spec(rng, depth=depth, widest=widest))
        pictures.append(net.draw(None, random_rows(rng, net, 2), random_targets(rng, net, 2)))
    page = tmp_path / "all.html"
    page.write_text('<meta charset="utf-8">' + "".join(picture.svg() for picture in pictures), "utf-8")
    browser.open(page)
    assert browser.value("document.querySelectorAll('svg').length") == len(pictures)
    assert browser.value(COLLISIONS) == []
