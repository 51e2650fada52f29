import itertools
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnspec
from nnspec import tables
from nnspec.tables.rows import around
from nnspec.views.explain.example import Candidates, Excerpt


@pytest.fixture
def run(cli):
    def invoke(line, status=0):
        result = cli(*shlex.split(line), status=status)
        return result.stderr if status else result.stdout

    return invoke


def test_explain_prints_and_writes_each_form(run):
    line = "explain example:mazur --input 0.5,1 --target 0,1 --gradients --layer hidden --neuron 1 --digits 3"
    wanted = nnspec.load("example:mazur").explain(
        [0.5, 1], [0, 1], gradients=True, layer="hidden", neuron=1, digits=3
    )
    assert "0.25·0.5 + 0.3·1 + 0.35 = 0.775" in run(line)
    for form, name in {"text": "a.txt", "markdown": "a.md", "latex": "a.tex"}.items():
        assert run(f"{line} --output {name}") == run(f"{line} --output other --format {form}") == ""
        written = [Path(file).read_text("utf-8") for file in (name, "other")]
        assert [*written, run(f"{line} --format {form}")] == [getattr(wanted, form)() + "\n"] * 3


def test_rows_come_from_the_record_or_from_a_table(run):
    assert "row 4 of the record" in run('explain example:xor --row 4 --target "0;1;1;0" --gradients')
    Path("rows.csv").write_text("wanted,b,a\n0,0,0\n9,3,2\n", "utf-8")
    text = run("explain example:xor --input rows.csv --target wanted --row 2")
    assert "a = 2, b = 3" in text and "t = [9]" in text
    run("draw example:xor --input rows.csv --target wanted --row 2 --output xor.svg")
    assert ">target 9<" in Path("xor.svg").read_text("utf-8")


@pytest.mark.parametrize("margin", [0, 2, 7])
def test_the_rows_round_one_are_kept_whatever_the_blocks(margin):
    net = nnspec.loads("{input: 1, loss: mse, layers: [{type: scale}]}")
    numbers = np.arange(1, 21).reshape(-1, 1)
    for size, row in itertools.product([1, 3, 20], range(1, 21)):
        kept, skipped = around(tables.Rows({"input": numbers, "target": -numbers}).split(size), row, margin)
        rows = Candidates.of(net, Excerpt(kept.input, kept.target, skipped), None)
        for near in range(max(row - margin, 1), min(row + margin, 20) + 1):
            assert [array.item() for given in rows.one(near) for array in given.values()] == [near, -near]
        assert len(rows.inputs["input"]) <= 2 * (margin + size) + 1


def test_a_long_input_is_read_only_as_far_as_needed(run):
    rows = np.ones((3_000_000, 2), np.float32)
    rows[:, 0] = np.arange(1, len(rows) + 1)
    rows[-1] = np.nan
    np.save("rows.npy", rows)
    assert "xor, row 3" in run("explain example:xor --input rows.npy --row 3")
    assert "a = 2000001, b = 1" in run("explain example:xor --input rows.npy --row 2000001 --digits 7")
    assert "3000000" in run("explain example:xor --input rows.npy --row 3000000", 2).replace(",", "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain example:xor --layer nope", "there is no layer 'nope'; choose from hidden, output"),
        ("explain example:conv --layer edges --neuron 0,9,9", "one for each axis of 2×4×4"),
        ("explain example:xor --input 0,1 --row 2", "row must be at most 1, not 2"),
        ("explain example:xor --input 0,1;1,1 --target 0;1;1", "target"),
        ("explain bare.yaml", "give one (--input), with 2 value(s) a row"),
        ("explain example:xor --output a.pdf", ".txt, .md or .tex"),
        ("explain bare.yaml --input 1,2 --output bare.yaml --format text", "add --force"),
        ("draw example:xor --row 5 --output a.svg", "row must be at most 4, not 5"),
        ("draw bare.yaml --row 2 --output a.svg", "no record"),
        ("draw example:xor --output a.jpg", ".svg, .png or .html"),
        ("draw example:xor --output missing/a.svg", "its folder does not exist"),
    ],
)
def test_mistakes(run, line, message):
    Path("bare.yaml").write_text(spec := "{seed: 1, input: 2, layers: [{units: 1}]}", "utf-8")
    assert message in run(line, 2)
    assert {path.name: path.read_text("utf-8") for path in Path().iterdir()} == {"bare.yaml": spec}


def test_the_same_bytes_on_every_run():
    script = """
import hashlib, nnspec
for name, target in (("conv", 1), ("residual", [1, 0])):
    net = nnspec.load(f"example:{name}")
    sums, picture = net.explain(target=target, gradients=True), net.draw()
    forms = sums.text() + sums.markdown() + sums.latex() + picture.svg() + picture.html()
    print(hashlib.sha256(forms.encode()).hexdigest())
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second and len(first.split()) == 2
