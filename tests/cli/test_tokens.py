"""Words as input, and a class for each step as a target."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import nnspec
from nnspec.formats.examples import examples

SPEC = """
seed: 1
input: {shape: [STEPS], tokens: abc}
layers: [{type: embedding, tokens: 3, units: 2}, {units: 3, activation: softmax}]
loss: cross_entropy
"""
X, CLASSES = [[0, 1, 2], [2, 2, 0]], np.array([[1, 2, 0], [0, 1, 1]])
ONE_HOT = np.eye(3)[CLASSES]


@pytest.fixture(params=["null", "3"])
def net(request, cli):
    Path("net.yaml").write_text(SPEC.replace("STEPS", request.param), encoding="utf-8")
    return nnspec.load("net.yaml")


def evaluated(cli, *arguments):
    return json.loads(cli("eval", "net.yaml", *arguments, "--format", "json").stdout)


def test_targets_in_python(net):
    for target in (CLASSES, ["bca", "abb"], [list("bca"), list("abb")], ONE_HOT, ONE_HOT.reshape(2, 9)):
        assert net.trace(X, target)["target"].tolist() == ONE_HOT.tolist()
    for target in (CLASSES[0], "bca", ONE_HOT[0]):
        assert net.trace(X[0], target)["target"].tolist() == ONE_HOT[:1].tolist()
    for target, cause in (
        (CLASSES.T, r"2 rows of 3 steps need \[2, 3\]"),
        (CLASSES + 1, "'3' is not a class index"),
        (["bca", "abz"], "no token 'z'"),
    ):
        with pytest.raises(nnspec.InputError, match=cause):
            net.trace(X, target)


def test_a_softmax_across_the_steps_takes_no_classes():
    net = nnspec.loads(SPEC.replace("STEPS", "3").replace("softmax", "{type: softmax, axis: 0}"))
    with pytest.raises(nnspec.InputError, match="target"):
        net.trace(X, CLASSES)


def test_targets_of_a_command(net, cli):
    np.save("classes.npy", CLASSES), np.save("one_hot.npy", ONE_HOT), np.save("one_row.npy", CLASSES[0])
    Path("words.txt").write_bytes(b"\xef\xbb\xbfbca\r\n\r\nabb")
    Path("classes.csv").write_text("t0,t1,t2\n1,2,0\n0,1,1\n", encoding="utf-8")
    Path("one_hot.json").write_text(json.dumps(ONE_HOT.tolist()), encoding="utf-8")
    files = ("classes.npy", "one_hot.npy", "words.txt", "classes.csv", "one_hot.json")
    for target in ("bca;abb", "1,2,0;0,1,1", *files):
        assert (
            evaluated(cli, "--input", "abc;cca", "--target", target)["loss"] == net.trace(X, ONE_HOT)["loss"]
        )
    Path("steps.csv").write_text("letter,next\n0,1\n1,2\n2,0\n", encoding="utf-8")
    by_column = [("steps.csv", "next")] * net.spec.has_free_lengths
    for x, target in (("abc", "one_row.npy"), ("abc", "0,1,0,0,0,1,1,0,0"), *by_column):
        assert evaluated(cli, "--input", x, "--target", target)["loss"] == net.trace(X[0], ONE_HOT[0])["loss"]


def test_lines_of_words_and_each_steps_class(cli):
    Path("net.yaml").write_text(
        """
        input: {shape: [null], tokens: [the, cat, sat]}
        layers: [{type: embedding, weights: [[0, 1, 0], [0, 0, 1], [1, 0, 0]]}]
    """,
        encoding="utf-8",
    )
    Path("text.txt").write_text("the cat\nsat  the cat\n", encoding="utf-8")
    assert evaluated(cli, "--input", "text.txt", "--class")["class"] == ["cat sat", "the cat sat"]
    Path("text.txt").write_text("the cat\n\nthe cot\n", encoding="utf-8")
    assert (
        "text.txt:3: there is no token 'cot'"
        in cli("eval", "net.yaml", "--input", "text.txt", status=2).stderr
    )
    assert "no such file" in cli("eval", "net.yaml", "--input", "txet.txt", status=2).stderr.lower()


def test_the_recipe_gives_the_same_bytes_on_both_engines(cli, monkeypatch):
    pytest.importorskip("llvmlite")
    command, files = re.search("nnspec (train .*)", examples()["letters_recipe"].read_text("utf-8"))[1], set()
    for engine in ("numpy", "native"):
        monkeypatch.setenv("NNSPEC_ENGINE", engine)
        assert "accuracy 100.0%" in cli(*shlex.split(command), "--force").stdout
        files.add(Path("trained.yaml").read_bytes())
    assert len(files) == 1
    assert nnspec.load("trained.yaml").fingerprint.startswith("9b9f8e4bc1e03ec0")
    assert cli("eval", "trained.yaml", "--input", "hell", "--class").stdout.endswith(",ello\n")
