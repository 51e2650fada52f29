"""`git diff` on networks that keep their weights in another file."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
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
