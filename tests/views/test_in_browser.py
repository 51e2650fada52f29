import os

import numpy as np
import pytest
from random_networks import network, random_rows, random_spec, random_targets
from views import browser as chromium

import nnspec
from nnspec.formats.examples import examples

pytestmark = pytest.mark.skipif(not chromium.PROGRAM or os.name != "posix", reason="needs Chromium")
SUM = "document.getElementById('sum').textContent"
FADED = "document.querySelectorAll('.faded').length"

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


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium.started(tmp_path_factory.mktemp("profile")) as running:
        yield running


def visit(browser, net, folder, **rows):
    net.draw(folder / "page.html", **rows)
    browser.open(folder / "page.html")


def test_a_reader_picks_a_row_and_points_at_a_neuron(browser, tmp_path):
    visit(browser, nnspec.load("example:xor"), tmp_path, row=2)
    browser.point_at("[data-neuron='hidden 1']")
    assert "1·0 + 1·1 − 1 = 0" in browser.value(SUM)
    browser.press("Tab", "ArrowDown", "ArrowDown")
    assert "1·1 + 1·1 − 1 = 1" in browser.value(SUM)
    browser.point_at("[data-neuron='output 0']")
    assert "1·2 − 2·1 + 0 = 0" in browser.value(SUM)
    assert browser.value("[...new Set([...document.querySelectorAll('.faded')].map(g => g.dataset.to))]") == [
        "hidden 0",
        "hidden 1",
    ]
    browser.press("ArrowUp", "ArrowUp", "ArrowUp")
    assert "1·0 − 2·0 + 0 = 0" in browser.value(SUM)
    requests = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert requests == [(tmp_path / "page.html").as_uri()]
    assert not browser.seen("Runtime.exceptionThrown")


def test_a_heat_map_answers_cell_by_cell_and_to_the_keyboard(browser, tmp_path):
    visit(browser, nnspec.load("example:conv"), tmp_path)
    browser.point_at("rect[data-sum^='pool[0][0][0]']")
    assert browser.value(SUM) == "pool[0][0][0]  a = max(0, 0.5, 1.5, 2.5) = 2.5"
    browser.value("document.querySelectorAll('[role=group]')[1].focus()")
    browser.press("ArrowDown", "ArrowRight")
    assert browser.value(SUM).startswith("edges[0][0][1]  z = −1·0 + ")
    browser.press("ArrowDown")
    assert browser.value("document.activeElement.ariaLabel") == "edges[0][1][1]"


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 28, 28), {"filters": 8, "kernel": 5, "padding": 2, "activation": "relu"}),
        ((4, 9, 7), {"filters": 6, "kernel": [3, 2], "stride": 2, "groups": 2, "bias": False}),
        ((2, 40), {"filters": 3, "kernel": 3, "dilation": 2, "activation": "tanh"}),
    ],
)
def test_any_cell_of_a_convolution_has_the_whole_sum_of_explain(browser, tmp_path, shape, options):
    net = network({"seed": 1, "input": shape, "layers": [{"type": "conv", "name": "c", **options}]})
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, *shape)) * rng.choice([0, 1e-7, 1], (2, *shape))
    visit(browser, net, tmp_path, x=x)
    browser.press("Tab", "ArrowDown")
    for index in [(0,) * len(shape), *(tuple(rng.integers(net.output_shape).tolist()) for _ in range(4))]:
        label = "c" + "".join(f"[{at}]" for at in index)
        browser.point_at(f"[data-sum='{label}']")
        found = " ".join(browser.value(SUM).split())
        assert found.startswith(label) and found in " ".join(
            net.explain(x, row=2, neuron=index).text().split()
        )


def test_a_cell_marks_its_window_and_its_kernel(browser, tmp_path):
    layer = {"type": "conv", "name": "c", "filters": 2, "kernel": 3, "padding": 1}
    visit(
        browser, network({"seed": 1, "input": [1, 6, 6], "layers": [layer]}), tmp_path, x=np.ones((1, 6, 6))
    )
    browser.point_at("[data-sum='c[1][0][4]']")
    framed = """(mark => [...document.querySelectorAll("[data-sum^='input[']")].filter(cell => {
        const { x, y, width, height } = cell.getBBox();
        return mark.isPointInFill(new DOMPoint(x + width / 2, y + height / 2));
    }).map(cell => cell.dataset.sum.split(" ")[0]))(marks.firstChild)"""
    assert browser.value(framed) == [f"input[0][{row}][{column}]" for row in (0, 1) for column in (3, 4, 5)]
    corners = """[marks.lastChild, ...document.querySelectorAll("[data-kernels] > rect[fill=none]")]
        .map(box => ["x", "y", "width"].map(key => Math.round(box.getAttribute(key))))"""
    mark, first, second = browser.value(corners)
    assert mark == second != first


def test_a_click_holds_a_neuron_until_it_is_let_go(browser, tmp_path):
    visit(browser, nnspec.load("example:xor"), tmp_path)
    for let_go in (lambda: browser.press("Escape"), lambda: browser.click("[data-neuron='hidden 1']")):
        browser.click("[data-neuron='hidden 1']")
        browser.point_at("[data-neuron='output 0']")
        assert browser.value(SUM).startswith("hidden[1]") and browser.value(FADED)
        let_go()
        browser.point_at("#sum")
        browser.point_at("[data-neuron='output 0']")
        assert browser.value(SUM).startswith("xor")
        browser.point_at("#sum")
        assert not browser.value(FADED)


def test_arrow_keys_go_their_way_among_named_neurons(browser, tmp_path):
    visit(browser, nnspec.load("example:mazur"), tmp_path)
    browser.value("document.querySelector('[data-neuron]').focus()")
    names = []
    for key in ("ArrowRight", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowUp", "ArrowLeft"):
        browser.press(key)
        names.append(browser.value("document.activeElement.ariaLabel"))
    h1, h2 = "hidden[0]: 0.59327", "hidden[1]: 0.596884"
    assert names == [h1, h2, h2, "o2: 0.772928, the largest", "o1: 0.751365", h1]


def test_rows_go_by_their_values_and_the_winner_is_marked(browser, tmp_path):
    bits = [[n >> shift & 1 for shift in range(4, -1, -1)] for n in range(10)]
    visit(browser, nnspec.load("example:divisible_by_3_trained"), tmp_path, x=bits, row=9)
    state = "[row.value, outcome.textContent, document.querySelector('[data-wins]').dataset.neuron.at(-1)]"
    assert browser.value(state) == [
        "0, 1, 0, 0, 0 → not_divisible (row 9)",
        "output: class not_divisible",
        "1",
    ]
    browser.press("Tab", "ArrowDown")
    assert browser.value(state) == ["0, 1, 0, 0, 1 → divisible (row 10)", "output: class divisible", "0"]


def test_on_a_phone_all_is_in_sight_and_a_tap_shows_a_sum(browser, tmp_path):
    with browser.as_phone():
        visit(browser, nnspec.load("example:divisible_by_3_trained"), tmp_path)
        browser.tap("[data-wins]")
        assert "divisible" in browser.value(SUM) and browser.value(FADED)
        assert browser.value("""[...document.querySelectorAll("[data-neuron], #sum, #outcome, button")]
            .map(each => each.getBoundingClientRect())
            .every(box => box.left >= 0 && box.right <= 390 && box.bottom <= 740)""")
        assert browser.value("sum.scrollWidth <= sum.clientWidth")


def test_a_wide_network_stays_legible_and_zooms(browser, tmp_path):
    net = network({"seed": 1, "input": 16, "layers": [{"units": 16}] * 20})
    visit(browser, net, tmp_path, x=np.ones(16))
    scale = "document.querySelector('main > svg').getScreenCTM().a"
    assert (first := browser.value(scale)) > 0.69
    browser.click("#larger")
    assert browser.value(scale) == pytest.approx(1.4 * first, rel=0.01)
    browser.click("#fit")
    assert browser.value(
        "[...document.querySelectorAll('main')].every(m => m.scrollHeight <= m.clientHeight)"
    )


def test_hostile_text_runs_nothing(browser, hostile, tmp_path):
    visit(browser, hostile, tmp_path)
    browser.point_at("[data-neuron='a--b 0']")
    assert browser.value(SUM).startswith("</text><script>  a = ")
    assert browser.value("[document.title, document.scripts.length]") == ["<script>alert(1)</script>", 1]
    assert not browser.seen("Runtime.exceptionThrown")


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
