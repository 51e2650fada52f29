import os

import numpy as np
import pytest
from random_networks import network, random_rows, random_spec, random_targets
from views import browser as chromium

import nnspec
from nnspec.formats.examples import examples

pytestmark = pytest.mark.skipif(not chromium.PROGRAM or os.name != "posix", reason="needs Chromium")
SUM = "document.getElementById('sum').textContent"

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
    browser.press("Tab", "Tab", "ArrowDown", "ArrowDown")
    assert browser.value(SUM).startswith("edges[0][0][1]  z = −1·0 + ")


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
