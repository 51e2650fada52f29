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


def test_it_holds_nothing_but_the_network_and_the_rows_that_it_offers(cli, tmp_path):
    (folder := tmp_path / "secret").mkdir()
    np.save(folder / "secret.npy", np.ones((1, 2)))
    (folder / "net.yaml").write_text(
        "input: {names: [a, b]}  # secret\nlayout: out_in\nlayers: [{weights: {file: secret.npy}, bias: 0}]\n"
        "record: {input: [[777.25, 0]], output: [[777.25]]}",
        "utf-8",
    )
    (folder / "rows.csv").write_text("a,b,name,secret\n555.25,0,Ann,secret", "utf-8")
    words = "draw", str(folder / "net.yaml"), "--output", str(output := tmp_path / "page.html")
    cli(*words)
    assert "777.25" in output.read_text("utf-8")
    cli(*words, "--input", str(folder / "rows.csv"), "--label", "name")
    text = output.read_text("utf-8")
    assert "555.25" in text and "Ann" in text and not re.search(r"secret|777\.25", text)
