import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from random_networks import network, random_spec, seeds

import nnspec

MAZUR = nnspec.load("example:mazur")


def edited(old, new):
    text = MAZUR.dumps(record={})
    assert old in text
    return nnspec.loads(text.replace(old, new, 1))


def stack(*layers, **settings):
    return network({"seed": 1, "input": 2, "layout": "out_in", "layers": list(layers), **settings})


def lines(result):
    return [str(change) for change in (*result.structure, *result.parameters)]


@pytest.mark.parametrize("suffix", [".yaml", ".json", ".npz"])
def test_every_form_of_a_network_is_the_same(suffix, tmp_path):
    net = nnspec.load("example:residual")
    net.save(path := tmp_path / f"net{suffix}", explicit=True)
    assert net.diff(path) and str(net.diff(path)).startswith("the same network")


@given(seeds, seeds)
def test_it_is_true_exactly_when_the_fingerprints_are_equal(first, second):
    data = random_spec(np.random.default_rng(first))
    others = [data | {"seed": 0}, data | {"dtype": "float32"}, random_spec(np.random.default_rng(second))]
    net = network(data)
    for other in map(network, others):
        assert bool(net.diff(other)) == (net.fingerprint == other.fingerprint) == (not lines(net.diff(other)))


def test_values_are_counted_and_the_largest_change_is_located():
    result = MAZUR.diff(edited("[0.5, 0.55]", "[0.25, 0.5]"))
    assert not result and not result.structure
    assert lines(result) == ["output.weights: 2 of 4 values changed, at most by 0.25 at [1][0]: 0.5 -> 0.25"]


def test_layouts_are_compared_by_meaning():
    matrix = np.arange(6.0).reshape(3, 2)
    old = stack({"weights": matrix})
    assert old.diff(stack({"weights": matrix.T}, layout="in_out"))
    matrix[2, 0] = 9
    assert old.diff(stack({"weights": matrix.T}, layout="in_out")).parameters[0].index == (0, 2)


def test_the_last_bit_and_the_sign_of_zero_count():
    (change,) = (
        stack({"units": 2, "bias": [0.0, 0.1]}).diff(stack({"units": 2, "bias": [-0.0, 0.1]})).parameters
    )
    assert (change.changed, change.largest, change.after) == (1, 0, "-0.0")
    result = stack({"weights": [[0.1, 1]]}).diff(stack({"weights": [[0.1, 1]]}, dtype="float32"))
    assert lines(result)[0] == "dtype: float64 -> float32"
    assert lines(result)[1].endswith("at most by 1.49e-09 at [0][0]: 0.1 -> 0.10000000149011612")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "activation: sigmoid",
            "activation: leaky_relu",
            "hidden: activation sigmoid -> leaky_relu (slope 0.01)",
        ),
        ("name: hidden", "name: middle", "middle: renamed from hidden"),
        ("bias: 0.6", "bias: false", "output: bias removed"),
        ("i2", "j2", "input names: 'i2' -> 'j2'"),
    ],
)
def test_changes_of_structure(old, new, expected):
    assert lines(MAZUR.diff(edited(old, new))) == [expected]


def test_a_new_unnamed_layer_is_not_a_change_of_all_later_ones():
    first, new, last = ({"weights": [[n, 1], [2, 3]]} for n in range(3))
    assert lines(stack(first, last).diff(stack(first, new, last))) == [
        "dense2: added (dense, 2 values)",
        "dense3: renamed from dense2",
        "dense3: reads dense2 in place of dense1",
    ]
    assert lines(stack(first, new, last).diff(stack(first, last)))[0] == "dense2: removed (dense, 2 values)"


def test_what_leaves_the_network_alone_is_a_note():
    result = MAZUR.diff(edited("loss: half_sse", "loss: mse"))
    assert result and [note.subject for note in result.notes] == ["loss", "record", "tolerance"]


def test_exit_statuses(cli):
    cli("diff", "example:xor", "example:xor", status=0)
    cli("diff", "example:xor", "example:mazur", status=1)
    cli("diff", "example:xor", status=2)
    cli("diff", "example:xor", "no.yaml", status=2)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_as_a_git_diff_driver(tmp_path):
    def git(*arguments):
        driver = f'diff.nnspec.command="{Path(sys.executable).as_posix()}" -m nnspec diff --git --'
        command = ["git", "-c", driver, *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, encoding="utf-8").stdout

    (tmp_path / ".gitattributes").write_text("*.npz diff=nnspec\n", encoding="utf-8")
    MAZUR.save(tmp_path / "-my net.npz")
    np.savez(tmp_path / "data.npz", x=[1])
    git("init")
    git("add", ".")
    assert "added\nlayer" in git("diff", "--cached", "--", "-my net.npz")
    edited("0.55", "0.65").save(tmp_path / "-my net.npz")
    np.savez(tmp_path / "data.npz", x=[2])
    shown = git("diff")
    assert "nnspec diff -my net.npz\noutput.weights: 1 of 4 values changed" in shown
    assert "nnspec diff data.npz\nchanged, but cannot be compared" in shown


GRAPH = """
seed: 1
inputs: {a: [null, 2], b: {shape: [1, 2], names: [x, y]}}
layers:
  - {type: formula, name: mix, formula: a * b + k, parameters: {k: 1}}
  - {name: first, units: 2, activation: tanh}
  - {name: second, weights: {same_as: first.weights}}
  - {type: block, name: stage, repeat: 1, layers: [{type: rmsnorm}]}
outputs: {y: stage, z: {from: first, loss: mse}}
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("[null, 2]", "[3, 2]", ["input.a: ?×2 -> 3×2"]),
        ("[x, y]", "[x, w]", ["input.b names: 'y' -> 'w'"]),
        ("a: [null, 2]", "a: {shape: [null, 2], tokens: uv}", ["input.a tokens: none -> ['u', 'v']"]),
        ("a * b + k", "a * b - k", ["mix: formula a * b + k -> a * b - k"]),
        ("{k: 1}", "{k: 2}", ["mix.k: 1 of 1 value changed, at most by 1 at [0]: 1.0 -> 2.0"]),
        (
            "weights}",
            "weights, transpose: true}",
            ["second: weights same as first.weights -> same as first.weights, transposed"],
        ),
        ("weights: {same_as: first.weights}", "units: 2", ["second: weights same as first.weights -> 2×2"]),
        ("from: first,", "from: first.pre,", ["output.z: is first.pre in place of first.out"]),
        ("z:", "w:", ["output.w: renamed from output.z"]),
        ("y: stage,", "y: stage, m: mix,", ["output.m: added"]),
        (", z: {from: first, loss: mse}", "", ["output.z: removed"]),
        ("y: stage, z: {from: first, loss: mse}", "z: first, y: stage", ["outputs: stand in another order"]),
        (
            "repeat: 1",
            "repeat: 2",
            [
                "output.y: is stage_1_rmsnorm1.out in place of stage_0_rmsnorm1.out",
                "stage_1_rmsnorm1: added (rmsnorm, ?×2 values)",
            ],
        ),
        ("loss: mse", "loss: mae", []),
    ],
)
def test_changes_of_a_graph(old, new, expected):
    first, second = nnspec.loads(GRAPH), nnspec.loads(GRAPH.replace(old, new))
    assert [line for line in lines(first.diff(second)) if "second.weights:" not in line] == expected
    assert bool(second.diff(first)) == (first.fingerprint == second.fingerprint) == (not expected)


def test_notes_on_a_graph():
    first = nnspec.loads(GRAPH)
    second = nnspec.loads(first.dumps(explicit=True).replace("mse", "mae") + "license: MIT\n")
    assert str(first.diff(second)).split("\n") == [
        "the same network",
        "note: license: none -> 'MIT'",
        "note: seed: 1 -> none",
        "note: output.z loss: mse -> mae",
    ]
    assert str(first.diff(first.cut())) == "the same network\nnote: blocks: 1 × stage -> none"
