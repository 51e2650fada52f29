"""No command takes away what a user wrote, and no number is saved as another."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import nnspec
from nnspec import files

JSON = '{\n  "input": 2,\n  "layers": [{"weights": [[1, 100]]}]\n}\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.json", JSON.replace("weights", "wieghts").encode()),
        ("m.json", JSON.replace("layers", "layer").encode()),
        ("m.json", JSON.replace("2,", "2").encode("utf-16")),
        ("m.json", JSON.replace("2,", '2,\n  "output": ["y"],').encode()),
        ("m.json", JSON.replace("2,", '2, "name": "é",').encode("latin-1")),
        ("m.YAML", b"input: 2\nlayers:\n\t- units: 1\n"),
        ("m.npz", b"PK\x03\x04 cut short"),
        ("m.onnx", b"of a kind that nnspec cannot import"),
    ],
)
def test_results_do_not_replace_a_network_with_a_mistake(cli, name, content):
    Path(name).write_bytes(content)
    arguments = ["eval", "example:xor", "--output", name, *["--format", "json"] * (name != "m.npz")]
    assert "--force" in cli(*arguments, status=2).stderr
    assert Path(name).read_bytes() == content
    cli(*arguments, "--force")
    assert Path(name).read_bytes() != content


def test_nor_a_network_behind_a_link_or_its_weights(cli, symlink):
    Path("m.json").write_text(JSON, "utf-8")
    symlink(Path("out.csv"), "m.json")
    np.savez("weights.npz", w=[1.0])
    for name in ("out.csv", "weights.npz"):
        assert "--force" in cli("eval", "example:xor", "--output", name, status=2).stderr


@pytest.mark.parametrize("name", ["out.json", "out.npz", "out.csv"])
def test_results_replace_results(cli, name):
    Path("in.csv").write_text("layers,spec,a,b\nx,y,1,2\n", "utf-8")
    arguments = ["eval", "example:mazur", "--input", "in.csv:a,b", "--layers", "--output", name]
    cli(*arguments, "--keep", "layers", "--target", "0,1", "--gradients")
    first = Path(name).read_bytes()
    cli(*arguments)
    assert Path(name).read_bytes() != first


@pytest.mark.parametrize("words", ["--input -", "--input=-:a,b", "--input 1,2 --target -"])
def test_a_file_on_standard_input_is_an_input(tmp_path, words):
    (path := tmp_path / "d.csv").write_bytes(b"a,b\n1,2\n")
    with path.open("rb") as rows:
        command = [sys.executable, "-m", "nnspec", "eval", "example:mazur", *words.split(), "--output", path]
        done = subprocess.run(command, stdin=rows, capture_output=True)
    assert (done.returncode, path.read_bytes()) == (2, b"a,b\n1,2\n")
    assert b"--force" in done.stderr


ENTRIES = [
    ["input: 2 # two\n", "? input\n: 2\n", "<<: {input: 2}\n"],
    ["layers: [{weights: [[1, 100]]}]\n", "? layers\n: - weights: [[1, 100]]\n"],
    ["", "record: {input: [5, 5]}\n", "? record\n: input: [5, 5]\n", "record:\n  input: [5, 5]\n\n"],
    [
        f"{key} {style}\n  two\n  # lines\n{gap}"
        for key in ("description:", "? description\n:")
        for style in ("|", "|+", "|-", ">", ">+")
        for gap in ("", "\n\n", "# after\n")
    ],
]


def assert_only_the_record_changes(text):
    net, before = nnspec.loads(text), yaml.safe_load(text)
    before.pop("record", None)
    for record, recorded in [({"input": [1, 2]}, {"record": {"input": [[1, 2]]}}), ({}, {})]:
        saved = net.dumps(record=record)
        assert yaml.safe_load(saved) == before | recorded
        assert saved.count("# ") == text.count("# ")


@pytest.mark.parametrize("last", ENTRIES[3])
@pytest.mark.parametrize("end", [None, -1])
def test_recording_after_text_in_block_style(last, end):
    assert_only_the_record_changes(f"# mine\n? input\n: 2\n{ENTRIES[1][1]}{last}"[:end])


@given(st.tuples(*map(st.sampled_from, ENTRIES)).flatmap(st.permutations), st.sampled_from(["\n", "\r\n"]))
def test_recording_changes_only_the_record(entries, newline):
    assert_only_the_record_changes("".join(["# mine\n", *entries]).replace("\n", newline))


def test_text_that_cannot_be_kept_needs_force(cli):
    text = "# mine\nrecord: {input: &row [1, 2]}\ninput: 2\nlayers: [{weights: [*row]}]\n"
    Path("a.yaml").write_text(text, "utf-8")
    assert "--force" in cli("eval", "a.yaml", "--save", "a.yaml", status=2).stderr
    assert Path("a.yaml").read_text("utf-8") == text
    cli("eval", "a.yaml", "--input", "3,4", "--save", "a.yaml", "--force")
    assert nnspec.load("a.yaml").record["output"] == 11


def test_a_record_is_not_converted_away(cli):
    Path("plain.json").write_text(JSON, "utf-8")
    cli("eval", "plain.json", "--input", "1,2", "--save", "recorded.npz")
    assert "--force" in cli("convert", "plain.json", "recorded.npz", status=2).stderr
    assert nnspec.load("recorded.npz").record["output"] == 201


def test_an_alias_of_a_layer_is_not_edited_with_it(tmp_path):
    np.save(tmp_path / "w.npy", [[2.0]])
    text = "layout: out_in\ninput: 1\nlayers: [&l {weights: {file: w.npy}, bias: 0}, *l]"
    assert nnspec.loads(nnspec.loads(text, folder=tmp_path).dumps())([1]) == 4


def test_subnormals_are_never_taken_for_zero(tmp_path):
    torch = pytest.importorskip("torch")
    tiny, zero = (
        nnspec.loads(f"dtype: float32\ninput: 2\nlayers: [{{weights: [[{weight}, 1]]}}]")
        for weight in (1e-42, 0)
    )
    actions = [tiny.dumps, tiny.info, lambda: tiny.fingerprint, lambda: tiny.diff(zero)]
    actions += [lambda s=s: tiny.save(tmp_path / f"net.{s}") for s in ("yaml", "json", "npz", "onnx", "c")]
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        for action in actions:
            with pytest.raises(nnspec.NnspecError, match="flush subnormal"):
                action()
    finally:
        torch.set_flush_denormal(False)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("words", ["--gradients", "--gradients --output out.csv", "--output absent/out.csv"])
def test_a_command_that_fails_saves_nothing(cli, monkeypatch, words):
    monkeypatch.setattr(nnspec.limits, "TABLE_COLUMNS", nnspec.limits.Limit(10, "columns"))
    cli("eval", "example:mazur", "--save", "net.npz", *words.split(), status=2)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("lacking", [None, "link", "open"])
def test_files_written_together(tmp_path, monkeypatch, lacking):
    def refuse(*_, **__):
        raise PermissionError

    def write(text, fault):
        with pytest.raises(fault), files.together():
            for name in "ab":
                files.write_text(tmp_path / name, text)
            raise fault
        return {path.name: path.read_text("utf-8") for path in tmp_path.iterdir()}

    (tmp_path / "a").write_bytes(b"old")
    (tmp_path / "a").chmod(0o600)
    mode = (tmp_path / "a").stat().st_mode
    if lacking:  # As on a system without nameless files, or where they cannot be given a name.
        monkeypatch.setattr(os, lacking, refuse)
    assert write("lost", KeyboardInterrupt) == {"a": "old"}
    assert write("new", BrokenPipeError) == {"a": "new", "b": "new"}
    assert (tmp_path / "a").stat().st_mode == mode
