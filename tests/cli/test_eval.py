"""`nnspec eval`, on a network small enough to work out by hand."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from table_files import as_if_large, parquet, saved, write, xlsx

import nnspec
from nnspec.backends.runner import Runner

SPEC = """\
layout: out_in
input: {shape: 2, names: [a, b]}
layers:
  - {name: mix, weights: [[1, 1], [1, -1]], bias: [0, 0.5], activation: relu}
output: {names: [sum, gap]}
loss: half_sse
"""
RESULTS = "sum,gap\n3.0,0.0\n3.0,5.5\n"
COMMAND = [sys.executable, "-m", "nnspec", "eval", "net.yaml"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs terminals and named pipes")


@pytest.fixture
def run(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    write(SPEC, "net.yaml")
    write("id,B,a,kind\np,2,1,sum\nq,-1,4,gap\n")
    return lambda words, **options: cli("eval", "net.yaml", *words.split(), **options)


@pytest.mark.parametrize(
    "rows", ["1,2;4,-1", "1,2 --input 4,-1", "in.csv", "in.csv:a,b", "in.csv --columns 3,2"]
)
def test_a_pipe_gets_csv_and_nothing_else(run, rows):
    done = run(f"--input {rows}")
    assert (done.stdout, done.stderr) == (RESULTS, "")


@pytest.mark.parametrize(
    "content",
    [
        "b;a\n2;1\n-1;4\n".encode("utf-16"),
        b"[[1, 2], [4, -1]]",
        saved(np.save, [[1, 2], [4, -1]]),
        parquet({"b": [2, -1], "a": [1, 4]}),
        xlsx(data=[[1, 2], [4, -1]]),
    ],
    ids=["csv", "json", "npy", "parquet", "xlsx"],
)
def test_standard_input(run, content):
    assert run("--input -", input=content).stdout == RESULTS


def test_the_table(run):
    assert run("--input in.csv --keep id --class --target 3,1;1,5.5 --format table").stdout == (
        "row  id  sum  gap  loss  class\n"
        "  1  p     3    0   0.5  sum\n"
        "  2  q     3  5.5     2  gap\n"
        "\n"
        "loss  1.25\n"
    )


def test_the_table_of_layers(run):
    assert run("--input 1,2 --layers --format table").stdout == (
        "            a     b\n"
        "input       1     2\n"
        "mix.pre     3  -0.5\n"
        "mix.out     3     0\n"
        "          sum   gap\n"
        "output      3     0\n"
    )


def test_a_table_says_when_it_leaves_something_out(cli, run):
    long = run(f"--input {';'.join(f'{row},0' for row in range(1, 301))} --format table").stdout.splitlines()
    assert long[-6].startswith("... 100 more rows") and long[-1].split() == ["300", "300", "300.5"]
    wide = cli("eval", "example:conv", "--layers", "--format", "table").stdout.splitlines()
    assert max(map(len, wide)) <= 80 and wide[-1].startswith("Some values are left out")


def test_json_is_an_object_of_trace_names(run):
    assert json.loads(run("--input 1,2 --target 1,0 --layers --gradients --format json").stdout) == {
        "input": [[1, 2]],
        "mix.pre": [[3, -0.5]],
        "mix.out": [[3, 0]],
        "output": [[3, 0]],
        "target": [[1, 0]],
        "loss": 2,
        "mix.out.grad": [[2, 0]],
        "mix.pre.grad": [[2, 0]],
        "input.grad": [[2, 2]],
        "mix.weights.grad": [[2, 4], [0, 0]],
        "mix.bias.grad": [2, 0],
    }


def test_csv_has_each_rows_loss_and_the_mean_goes_to_standard_error(run):
    done = run("--input in.csv --target 3,1;1,5.5")
    assert (done.stdout, done.stderr) == ("sum,gap,loss\n3.0,0.0,0.5\n3.0,5.5,2.0\n", "loss: 1.25\n")


def test_a_column_of_classes_as_the_target(cli, run):
    write(SPEC.replace("relu", "softmax"), "net.yaml")
    found = json.loads(run("--input in.csv --target kind --loss cross_entropy --class --format json").stdout)
    assert found["class"] == ["sum", "gap"]
    assert found["loss"] == pytest.approx((np.log1p(np.exp(-3.5)) + np.log1p(np.exp(-2.5))) / 2)


def test_the_class_of_a_lone_sigmoid(run):
    write("input: 1\nlayers: [{type: activation, activation: sigmoid}]", "net.yaml")
    assert json.loads(run("--input -1;0;1 --class --format json").stdout)["class"] == [0, 0, 1]
    write("input: 1\nlayers: [{type: activation, activation: tanh}]", "net.yaml")
    assert "--class needs several outputs" in run("--input 1 --class", status=2).stderr


def test_dropped_rows_are_counted(run):
    done = run("--input - --drop-missing", input="a,b\n1,2\nNA,0\n,0\n4,-1\n")
    assert (done.stdout, done.stderr) == (RESULTS, "skipped 2 rows with a missing value\n")


def test_a_saved_record_verifies_and_is_the_default_input(cli, run):
    run("--input in.csv --save net.yaml")
    assert nnspec.load("net.yaml").record["mix.pre"].tolist() == [[3, -0.5], [3, 5.5]]
    cli("verify", "net.yaml")
    assert run("").stdout == RESULTS
    assert run("--target 3,1;1,5.5").stderr == "loss: 1.25\n"


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx", "npy", "npz", "json"])
def test_results_in_a_file_can_be_read_again(cli, run, suffix):
    assert run(f"--input in.csv --output out.{suffix}").output == ""
    write("input: {shape: 2, names: [sum, gap]}\nlayers: [{type: flatten}]", "same.yaml")
    again = cli("eval", "same.yaml", "--input", f"out.{suffix}", "--format", "json")
    assert json.loads(again.stdout) == {"output": [[3, 0], [3, 5.5]]}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_streamed_results_are_those_of_one_call(run, dtype):
    write(f"dtype: {dtype}\n" + SPEC.replace("relu", "tanh"), "net.yaml")
    x, target = np.random.default_rng(0).normal(size=(2, 700, 2))
    np.savetxt("x.txt", x)
    np.save("t.npy", target)
    with as_if_large(chunk_bytes=3001, block_values=190):
        found = json.loads(run("--input x.txt --target t.npy --layers --format json").stdout)
    trace = nnspec.load("net.yaml").trace(x, target)
    assert nnspec.Trace({name: np.array(value).astype(dtype) for name, value in found.items()}) == trace


@pytest.mark.parametrize(
    ("row", "message"),
    [("1,x", "big.csv:902: column 2 ('b')"), ("1e308,1e308", "layer mix: mix.pre overflows in row 901")],
)
def test_a_late_error_leaves_the_old_results(run, row, message):
    write("a,b\n" + "1,2\n" * 900 + f"{row}\n", "big.csv")
    write("precious", "out.csv")
    with as_if_large(chunk_bytes=500, block_values=100):
        assert message in run("--input big.csv --output out.csv", status=2).stderr
    assert Path("out.csv").read_text("utf-8") == "precious"
    assert {path.name for path in Path().iterdir()} == {"net.yaml", "in.csv", "big.csv", "out.csv"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "no record to take the input from; give --input"),
        ("--input 1,2,3", "has 3 value(s), but the input needs 2"),
        ("--input 1,inf", "'inf' is not a finite float64 number"),
        ("--input absent.csv", "absent.csv: cannot read it"),
        ("--input absent.csv:a,b", "absent.csv: cannot read it"),
        (r"--input Q:\absent.csv", r"Q:\absent.csv: cannot read it"),
        (r"--input Q:\absent.csv:a,b", r"Q:\absent.csv: cannot read it"),
        ("--input absent", "neither a file nor finite numbers"),
        ("--input 1,2 --gradients", "needs a target"),
        ("--input 1,2 --target 1,0;1,0", "the target has more rows, but the input has 1"),
        ("--input - --target -", "standard input can be read only once"),
        ("--keep id", "--keep copies columns from the file of --input"),
        ("--input in.csv --output in.csv", "is one of this command's inputs; add --force"),
        ("--input in.csv:a,b --output in.csv", "is one of this command's inputs; add --force"),
        ("--input in.csv --output a.npz --save a.npz", "name the same file"),
        ("--input in.csv --output absent/out.csv", "its folder does not exist"),
    ],
)
def test_mistakes_print_no_results(run, words, message):
    done = run(words, status=2)
    assert message in done.stderr and done.stdout == ""


@posix_only
def test_a_terminal_gets_a_table_and_a_progress_bar(run):
    np.save("x.npy", np.ones((900_000, 2), np.int8))
    screen, terminal = os.openpty()
    with subprocess.Popen([*COMMAND, "--input", "x.npy"], stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # How Linux reports the end.
            while piece := os.read(screen, 1 << 16):
                shown += piece
    os.close(screen)
    assert process.returncode == 0 and b"100%" in shown and b"899,800 more rows" in shown


@posix_only
def test_a_named_pipe(run):
    os.mkfifo("pipe")
    with subprocess.Popen([*COMMAND, "--input", "pipe"], stdout=subprocess.PIPE) as process:
        write("1,2\n4,-1\n", "pipe")
        assert process.stdout.read().decode() == RESULTS


@posix_only
def test_a_named_pipe_as_the_dump(run):
    os.mkfifo("pipe")
    command = [sys.executable, "-m", "nnspec", "compare", "net.yaml", "pipe"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        write("input: 1 2\noutput: 3 0\n", "pipe")
        try:
            assert b"the port agrees" in process.communicate(timeout=60)[0]
        finally:
            process.kill()


def test_an_overflow_that_a_later_activation_hides(run, engine, monkeypatch):
    monkeypatch.setenv("NNSPEC_ENGINE", engine)
    write("input: 2\nlayers: [{weights: [[2, 2]], activation: tanh}, {units: 1, weights: 1}]", "net.yaml")
    assert "layer dense1: dense1.pre overflows in row 2" in run("--input 1,1;1e308,1", status=2).stderr


def test_the_engine_hears_of_a_whole_file_before_its_first_block(run, monkeypatch):
    heard = []
    monkeypatch.setattr(Runner, "expect", lambda self, calls, rows: heard.append(rows))
    Path("rows.csv").write_text(f"1,2.{'0' * 395}\n" * 2000, "utf-8")
    with as_if_large(chunk_bytes=200_000, polars=False):
        run("--input rows.csv")
    assert heard[0] == pytest.approx(2000, rel=0.05)
    assert heard[1] < 1000


@pytest.mark.parametrize("loss", ["", "loss: cross_entropy"])
@pytest.mark.parametrize("options", ["", "--layers --format json", "--output out.npy"])
def test_accuracy_over_all_blocks_with_or_without_a_loss(run, loss, options):
    write(SPEC.replace("relu", "softmax").replace("loss: half_sse", loss), "net.yaml")
    x = np.random.default_rng(0).normal(size=(500, 2))
    write("a,b,kind\n" + "".join(f"{a},{b},{'sum' if a > b else 'gap'}\n" for a, b in x))
    right = sum((a + b > a - b + 0.5) == (a > b) for a, b in x)
    with as_if_large(chunk_bytes=1000, block_values=50):
        told = run(f"--input in.csv --target kind {options}").stderr
    assert told.endswith(f"accuracy: {right / 500:.2%} ({right} of 500)\n")


def test_targets_that_are_not_classes_have_no_accuracy_and_need_a_loss(run):
    assert "accuracy: 50.00% (1 of 2)" in run("--input 1,2;4,-1 --target 1,0;1,0").stderr
    assert "accuracy" not in run("--input 1,2;4,-1 --target 1,0;1,1").stderr
    write(SPEC.replace("loss: half_sse", ""), "net.yaml")
    for options in ("1,0;1,1", "sum,gap --save out.yaml"):
        assert "needs a loss" in run(f"--input 1,2;4,-1 --target {options}", status=2).stderr


def test_the_input_as_its_own_target(run):
    given = run("--input in.csv --target 1,2;4,-1 --format json").stdout
    assert run("--input in.csv --target input --format json").stdout == given
    assert run("--input - --target input --format json", input="1,2\n4,-1\n").stdout == given
    write(SPEC.replace("[sum, gap]", "[sum]").replace(", [1, -1]", "").replace(", 0.5", ""), "net.yaml")
    assert "has 2 values a row, but the target needs 1" in run("--input 1,2 --target input", status=2).stderr
    column = run("--input - --target input --format json", input="a,b,input\n1,2,5\n").stdout
    assert json.loads(column)["loss"] == 2


def test_explicit_saves_the_seeded_weights(run):
    write("{seed: 1, input: 2, layers: [{units: 2}]}", "net.yaml")
    run("--input 1,2 --save out.yaml --explicit")
    assert "weights:" in Path("out.yaml").read_text("utf-8") and nnspec.load("out.yaml").verify()
    assert "--force" in run("--input 1,2 --save net.yaml --explicit", status=2).stderr
    assert "is for the file of --save" in run("--input 1,2 --explicit", status=2).stderr
