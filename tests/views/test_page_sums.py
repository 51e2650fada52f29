"""The page's scripts without the page, on many networks: their bits, their sums and the specs that they write."""

import re
from pathlib import Path

import numpy as np
import pytest
from random_networks import network, random_rows, random_spec

import nnspec
from nnspec.formats.examples import examples
from nnspec.views.explain.example import Candidates, Example
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.notation import translate
from nnspec.views.explain.sums import Sums

CONFORMANCE = sorted((Path(__file__).parents[1] / "conformance").glob("*/*.yaml"))

TOUR = """
let seed = 0;
const pick = size => Math.floor(size * (seed = (seed + 0.618) % 1));
replay.replay();
network.reset();
network.flush();
const cells = data.data.entries.filter(entry => entry.lines)
  .flatMap(entry => [0, 1].map(() => ({ entry, cell: pick(views.sizeOf(entry.shape)) })));
const worked = cells.map(each => [each.entry.key, each.cell, sums.workedSum(each).lines]);

const changes = data.data.entries.filter(entry => entry.kind === "parameter").map(entry => {
  const cell = pick(views.sizeOf(entry.shape)), value = entry.limits ? pick(200) - 100 : pick(64) / 16 - 2;
  network.setCell(entry, cell, value);
  return [entry.key, cell, value];
});
network.flush();
return { verdict: elements.verdict.textContent, worked, changes, spec: download.specText() };
"""


def explained(example, key, cell):
    entry = example.network.names[key]
    values = LayerValues(example, example.network.graph.nodes[entry.owner])
    worked = Sums(values, 4096).of_cell(example.network.names.views[key].buffer, cell)
    lines = (line for each in worked for line in (*dict.fromkeys(each.statistics), *each.lines))
    return " ".join(translate(f"{left} = {right}").strip() for left, right in lines)


def check(browser, net, x=None):
    found = browser.run(net.draw(x=x).html(), TOUR)
    assert found["verdict"].count("gave the same bits") and "not hold" not in found["verdict"]

    example = Example(Candidates.of(net, x, None), 1, 6)
    table = example.network.names
    assert len(found["worked"]) >= 2 * len(net.layers)
    for key, cell, lines in found["worked"]:
        if table.scalings.keys().isdisjoint({key, *net.graph.nodes[table[key].owner].source_names}):
            text = " ".join(" = ".join([line["symbol"], *line["sides"]]) for line in lines)
            assert text == explained(example, key, cell), (key, cell)
        else:
            assert_adds_up(lines)

    weights = {name: array.copy() for name, array in net.weights.items()}
    for key, cell, value in found["changes"]:
        weights[key].flat[cell] = value
    saved = nnspec.loads(found["spec"])
    assert saved.fingerprint == net.replace(weights).fingerprint
    assert saved.verify(require=[each.name for each in table.outputs]) and saved.spec.record.tolerance is None


def assert_adds_up(lines):
    """On integers the page has lines of its own. Python works each out, to within the roundings."""
    functions = {"rescale": lambda x, m: x * m, "clamp": np.clip, "round": round, "max": lambda *x: max(x)}
    for line in lines:
        text = line["sides"][0].translate(str.maketrans({"−": "-", "·": "*", "^": "**"}))
        if set(re.findall(r"[a-z_]{2,}", text)) <= functions.keys() and "[" not in text:
            value = float(line["sides"][-1].replace("−", "-"))
            is_rounded = "rescale" in text or "round" in text
            assert eval(text, functions) == pytest.approx(value, rel=1e-4, abs=1.01 * is_rounded), line


@pytest.mark.parametrize("path", CONFORMANCE, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_conformance_set(browser, path):
    check(browser, nnspec.load(path))


@pytest.mark.parametrize("name", [name for name in examples() if "recipe" not in name])
def test_every_example(browser, name):
    check(browser, nnspec.load(f"example:{name}"))


@pytest.mark.parametrize("seed", range(12))
def test_random_networks(browser, seed):
    rng = np.random.default_rng(seed)
    net = network(random_spec(rng, depth=4, widest=4))
    check(browser, net, random_rows(rng, net, 2))


def test_kinds_that_no_view_has_heard_of(browser, new_kind):
    check(browser, new_kind, [3, 1])
