"""`git diff` on networks that keep their weights in another file."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from keras_files import dense, description, input_layer, save_archive, sequential
from onnx_models import Graph

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


@pytest.fixture
def git(tmp_path):
    def run(*arguments):
        driver = f'diff.nnspec.command="{Path(sys.executable).as_posix()}" -m nnspec diff --git --'
        command = [
            "git",
            "-c",
            driver,
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            *arguments,
        ]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, encoding="utf-8").stdout

    (tmp_path / ".gitattributes").write_text(
        "*.onnx diff=nnspec\n*.onnx.data diff=nnspec\n*.yaml diff=nnspec\n"
    )
    (tmp_path / "my nets").mkdir()
    run("init")
    return run


@pytest.fixture
def export(tmp_path, git):
    """As PyTorch does it: the matrix goes into the .data file, and the small bias stays in the model."""

    def save(weight, bias, commit=True):
        g = Graph(["N", 100])
        weights, biases = np.full((100, 2), weight, np.float32), np.full(2, bias, np.float32)
        model = g.model(g.Gemm("x", g.constant(weights, "fc.weight"), biases))
        (tmp_path / "my nets/m.onnx.data").unlink(missing_ok=True)
        apart = {"save_as_external_data": True, "location": "m.onnx.data", "size_threshold": 256}
        onnx.save(model, tmp_path / "my nets/m.onnx", **apart)
        if commit:
            git("add", ".")
            git("commit", "-m", "Train")

    return save


def test_each_side_gets_the_data_of_its_own_commit(git, export):
    export(1, 1)
    export(2, 2)
    export(4, 4, commit=False)
    for revisions, change in [((), "2.0 -> 4.0"), (("HEAD~", "HEAD"), "1.0 -> 2.0")]:
        (line,) = [line for line in git("diff", *revisions, "--", "*.onnx").splitlines() if "weights" in line]
        assert line.startswith("fc.weights: 200 of 200 values changed")
        assert line.endswith(change)


def test_only_the_data_changes(git, export):
    export(1, 1)
    export(2, 1, commit=False)
    shown = git("diff")
    assert shown.startswith("nnspec diff my nets/m.onnx.data\nfc.weights: 200 of 200")
    assert shown.endswith("1.0 -> 2.0\n")


def test_a_model_that_went_with_two_data_files_is_shown_with_each(git, export):
    export(1, 1)
    export(2, 1)
    export(4, 4, commit=False)
    _, newer, older = git("diff", "--", "*.onnx").split("with the weights of ")
    assert newer.startswith("the index")
    assert "[0][0]: 2.0 -> 4.0" in newer
    assert older.startswith(f"commit {git('rev-parse', '--short', 'HEAD~').strip()}")
    assert "[0][0]: 1.0 -> 4.0" in older


def test_data_that_git_never_had_is_not_taken_from_the_working_tree(git, export, tmp_path):
    (tmp_path / ".gitignore").write_text("*.data\n")
    export(1, 1)
    export(2, 2, commit=False)
    assert "cannot be compared: git holds no version of my nets/m.onnx.data" in git("diff")


def test_a_spec_with_a_weight_file(git, tmp_path):
    for number in (1, 2):
        git("add", ".")
        spec = f"{{input: 2, layers: [{{weights: {{file: w.npy}}, bias: [{number}]}}]}}"
        (tmp_path / "my nets/m.yaml").write_text(spec)
        np.save(tmp_path / "my nets/w.npy", [[0.0, 10.0 * number]])
    assert "10.0 -> 20.0" in git("diff", "--", "*.yaml")


def test_a_keras_description_beside_its_weights(git, tmp_path):
    (tmp_path / ".gitattributes").write_text("*.json diff=nnspec\n*.h5 diff=nnspec\n")
    for number, activation in ((1.0, "relu"), (2.0, "tanh")):
        git("add", ".")
        arrays = np.full((1, 1), number), np.zeros(1)
        model = sequential(input_layer([1]), dense("a", *arrays, activation=activation))
        (tmp_path / "my nets/m.json").write_text(json.dumps({"module": "keras"} | description(model, "3")))
        with zipfile.ZipFile(save_archive(tmp_path / "whole", {}, {"layers/dense": arrays})) as whole:
            (tmp_path / "my nets/m.weights.h5").write_bytes(whole.read("model.weights.h5"))
    for changed in ("*.json", "*.h5"):
        shown = git("diff", "--", changed)
        assert "1.0 -> 2.0" in shown and "relu -> tanh" in shown
