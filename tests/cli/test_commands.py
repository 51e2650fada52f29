"""What all commands share, and the small ones."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.shell_completion import ShellComplete

import nnspec
from nnspec.cli import COMMANDS, main

ROOT = Path(__file__).parents[2]


def command(name):
    return main.get_command(click.Context(main), name)


def test_every_module_with_a_command_is_listed():
    modules = (ROOT / "nnspec" / "cli").glob("*.py")
    assert {path.stem for path in modules if "@click.command" in path.read_text("utf-8")} == set(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_in_the_help_is_a_valid_command_line(cli, name):
    examples = re.findall(rf"(?:^ +|\| )nnspec {name}\b([^>\n]*)", cli(name, "--help").stdout, re.MULTILINE)
    assert examples
    for example in examples:
        words = shlex.split(example)
        command(name).make_context(name, list(words))
        if not any(word == "-" or Path(word).suffix[1:].isalpha() for word in words):  # It needs no file.
            cli(name, *words)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_has_every_command_and_option(name):
    page = (ROOT / "docs" / "commands.md").read_text("utf-8")
    shared = page.partition("\n## Shared options")[2]
    section = re.search(rf"^## {name}\n(.*?)(?=^## |\Z)", page, re.M | re.S)
    options = [param.opts[0] for param in command(name).params if isinstance(param, click.Option)]
    assert [option for option in options if f"`{option}" not in shared + section[1]] == []


def test_pipes_get_utf_8_whatever_the_locale():
    command = [sys.executable, "-m", "nnspec", "verify", "example:層"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "'層'".encode() in subprocess.run(command, capture_output=True, env=environment).stderr
    assert "1×".encode() in subprocess.check_output([*command[:3], "info", "example:conv"], env=environment)


def test_version():
    printed = subprocess.check_output([sys.executable, "-m", "nnspec", "--version"], text=True)
    assert printed == f"nnspec {nnspec.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evl"], "did you mean 'eval'?"),
        (["new", 2, 1, "--seed", 1, "--seed", 2], "--seed is given 2 times"),
        (["new", 2], "inputs"),
        (["new", 2, 3, 1, "--activation", "rleu"], "did you mean 'relu'?"),
        (["info", "example:xro"], "did you mean"),
        (["info", "missing.yaml"], "missing.yaml: cannot read it"),
        (["info", "model.pt"], "pickle"),
        (["eval", "example:xor", "--input", 0, 1], "without spaces"),
        (["eval", "example:xor", "--save", "net.onnx"], "no place for a record"),
        (["eval", "example:xor", "--loss", "cross_entropy"], "give layer output `activation: softmax`"),
        (["convert", "example:xor", "out.txt"], "can be saved as"),
    ],
)
def test_bad_input_exits_with_2_and_says_why(cli, arguments, message):
    result = cli(*arguments, status=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_new_prints_a_spec_that_works(cli):
    printed = cli(
        "new", 5, 3, 3, 2, "--activation", "relu", "--output-activation", "softmax", "--seed", 7
    ).stdout
    net = nnspec.loads(printed)
    assert [(node.shape, node.layer.activation.type) for node in net.layers] == [
        ((3,), "relu"),
        ((3,), "relu"),
        ((2,), "softmax"),
    ]
    assert net.spec.seed == 7
    assert all(layer.name for layer in net.spec.layers)


def test_info_gives_one_fingerprint_for_every_form(cli):
    cli("convert", "example:seeded_sigmoid", "net.npz")
    cli("convert", "net.npz", "net.yaml", "--explicit")
    shown = [cli("info", name).stdout for name in ("example:seeded_sigmoid", "net.npz", "net.yaml")]
    assert len({re.search(r"\b[0-9a-f]{64}\b", text)[0] for text in shown}) == 1
    assert re.search(r"\b38\b", shown[0])  # 5·3 + 3 + 3·3 + 3 + 3·2 + 2 parameters


def test_every_example_is_listed_printed_and_verified(cli):
    names = [line.split()[0] for line in cli("examples").stdout.splitlines()]
    assert sorted(names) == sorted(f"example:{path.stem}" for path in (ROOT / "specs").glob("*.yaml"))
    assert cli("verify", *names).stdout.count(" match") == len(names)
    assert cli("examples", "xor").stdout == (ROOT / "specs" / "xor.yaml").read_text("utf-8")


def test_schema(cli):
    assert "layers" in json.loads(cli("schema").stdout)["properties"]


def test_verify_goes_on_after_a_bad_file_and_exits_with_the_worst_status(cli):
    Path("wrong.yaml").write_text(cli("examples", "xor").stdout.replace("[-2]", "[-3]"), "utf-8")
    assert (
        "output[3][0] is recorded as 0.0 but computes to -1.0" in cli("verify", "wrong.yaml", status=1).stdout
    )
    assert "example:xor: ok" in cli("verify", "missing.yaml", "wrong.yaml", "example:xor", status=2).stdout


@pytest.mark.parametrize("suffix", [".yaml", ".json", ".npz"])
def test_only_an_exact_record_is_overwritten_without_force(cli, suffix):
    path = Path(f"net{suffix}")
    cli("convert", "example:seeded_sigmoid", path)
    cli("eval", path, "--input", "1,1,0,0,1", "--save", path)
    assert nnspec.load(path).record["input"].tolist() == [[1, 1, 0, 0, 1]]

    before = path.read_bytes()
    for arguments in (
        ["convert", "example:xor", path],
        ["convert", path, path, "--explicit"],
        ["eval", path, "--seed", 1, "--save", path],
        ["eval", "example:xor", "--output", path]
        if suffix != ".yaml"
        else ["convert", "example:mazur", path],
    ):
        assert "--force" in cli(*arguments, status=2).stderr
    assert path.read_bytes() == before

    cli("convert", "example:mazur", path, "--force")
    assert "--force" in cli("eval", path, "--save", path, status=2).stderr  # Its record is typed from a book.


@pytest.mark.parametrize(
    ("words", "typed", "expected"),
    [
        ([], "ex", ["explain", "examples"]),
        (["eval"], "example:x", ["example:xor"]),
        (["eval", "net.yaml", "--input"], "ro", ["ro"]),  # The shell completes a file's name.
        (["eval", "net.yaml", "--loss"], "h", ["half_sse"]),
        (["new", "--activation"], "ta", ["tanh"]),
        (["train"], "--ep", ["--epochs"]),
        (["eval", "net.yaml", "--format"], "j", ["json"]),
    ],
)
def test_shell_completion(words, typed, expected):
    completions = ShellComplete(main, {}, "nnspec", "_NNSPEC_COMPLETE").get_completions(words, typed)
    assert [item.value for item in completions] == expected
