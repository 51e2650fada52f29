"""What goes into a page, and what is said where it cannot run."""

import json
import re
from importlib import resources

import numpy as np
import pytest

import nnspec
from nnspec.errors import NnspecWarning
from nnspec.views import page
from nnspec.views.page.bundle import bundle


def data(picture):
    return json.loads(re.search(r'id="data">(.*?)</script>', picture.html())[1])


@pytest.mark.parametrize(("row", "first"), [(1, 1), (950, 950), (4000, 3001)])
def test_of_many_rows_it_holds_the_chosen_one_and_its_neighbours(row, first):
    x = np.arange(10_000).reshape(-1, 2)
    rows = data(nnspec.load("example:xor").draw(x=x, row=row, labels=x[:, 0]))["rows"]
    assert (rows["first"], rows["count"], rows["isPart"]) == (first, 2000, True)
    assert rows["labels"][rows["chosen"]] == str(2 * (row - 1))


@pytest.mark.parametrize("labels", [["one"], "abcd", 4])
def test_labels_must_match_the_rows(labels):
    with pytest.raises(nnspec.NnspecError, match="one for each row, and there are 4 rows"):
        nnspec.load("example:xor").draw(labels=labels)


def test_a_label_needs_a_table(cli):
    assert (
        "--label names a column"
        in cli("draw", "example:xor", "--label", "id", "--output", "a.html", status=2).output
    )


def test_a_network_that_is_too_large_gets_its_picture_and_the_reason(monkeypatch):
    monkeypatch.setattr(page, "_MOST_MEGABYTES", 1)
    net = nnspec.loads("{seed: 1, input: 500, layers: [{units: 400}]}")
    reason = "its parameters take 1.6 MB, and a page holds 1 MB"
    with pytest.warns(NnspecWarning, match=reason):
        text = net.draw(x=np.ones(500)).html()
    assert reason in text and "<svg" in text and "<script" not in text and len(text) < 100_000


def test_without_a_row_it_starts_where_the_values_are_finite():
    assert (
        data(nnspec.loads("{input: 1, layers: [{type: formula, formula: 1 / x}]}").draw())["rows"]["count"]
        == 1
    )
    with pytest.warns(NnspecWarning, match="give a row"):
        nnspec.loads("{input: 1, layers: [{type: formula, formula: log(x - 1)}]}").draw().html()


def test_every_module_is_in_the_bundle_and_imports_only_what_is_exported():
    script = bundle("scripts/main.js", {"machine.js": "export const arrays = [];\nexport const run = null;"})
    exports = dict(
        re.findall(r"^const \$(\w+) = .*?^return \{ (.*?) \};\n\}\)", script, re.MULTILINE | re.DOTALL)
    )
    files = (resources.files(page) / "scripts").rglob("*.js")
    assert exports.keys() == {"machine", *(file.stem for file in files)}
    for names, module in re.findall(r"^const \{ (.*) \} = \$(\w+);", script, re.MULTILINE):
        assert set(names.split(", ")) <= set(exports[module].split(", ")), module
