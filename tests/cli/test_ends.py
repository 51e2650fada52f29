"""Several inputs and outputs, and free lengths, through the commands. Each network passes its inputs on."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.shell_completion import ShellComplete
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from table_files import as_if_large

import nnspec
from nnspec.cli import main
from nnspec.errors import FreeShapes
from nnspec.tables import read_rows

AGENT = """
inputs:
  picture: [2, 2]
  speed: {names: [vx, vy]}
  age: 1
layers:
  - {type: flatten, name: flat, from: picture}
  - {type: concat, name: all, from: [flat, speed, age]}
  - {name: policy, from: speed, weights: [[1, 0], [0, 1]], activation: softmax}
  - {name: critic, from: all, weights: [[1, 1, 1, 1, 1, 1, 1]]}
outputs:
  seen: all
  action: {from: policy, names: [left, right], loss: cross_entropy}
  value: {from: critic, loss: mse}
layout: out_in
"""
SEEN = np.array([[1, 2, 3, 4, 5, 6, 7], [8, 9, 10, 11, 13, 12, 14.0]])
PARTS = {"picture": SEEN[:, :4].reshape(2, 2, 2), "speed": SEEN[:, 4:6], "age": SEEN[:, 6]}
LISTS = {key: rows.tolist() for key, rows in PARTS.items()}
OBJECTS = [{key: rows[at] for key, rows in LISTS.items()} for at in range(2)]
FILES = {
    "agent.yaml": AGENT,
    "plain.csv": "1,2,3,4,5,6,7\n8,9,10,11,13,12,14\n",
    "named.csv": "age,vy,a,b,c,d,VX\n7,6,1,2,3,4,5\n14,12,8,9,10,11,13\n",
    "cells.csv": "id,picture[1][0],picture[1][1],picture[0][0],picture[0][1],vx,vy,age,action,value\n"
    "p,3,4,1,2,5,6,7,right,28\nq,10,11,8,9,13,12,14,left,75\n",
    "prefixed.csv": "age,vx,vy,z,picture_a,picture_b,picture_c,picture_d\n7,5,6,0,1,2,3,4\n14,13,12,0,8,9,10,11\n",
    "rest.csv": "id,vy,age,vx,kind\np,6,7,5,right\nq,12,14,13,left\n",
    "targets.csv": "value,action\n28,right\n75,left\n",
    "members.json": json.dumps(LISTS),
    "trace.json": json.dumps({f"input.{key}": rows for key, rows in LISTS.items()}),
    "objects.json": json.dumps(OBJECTS),
    "objects.jsonl": "\n".join(map(json.dumps, OBJECTS)),
    "age=7.csv": "1,2,3,4,5,6,7\n8,9,10,11,13,12,14\n",
}
LOSS = np.log(1 + np.exp(-1)) + (0 + 2**2) / 2


@pytest.fixture
def run(cli):
    for name, text in FILES.items():
        Path(name).write_text(text, "utf-8")
    np.save("picture.npy", PARTS["picture"])
    np.savez("all.npz", **PARTS, action=[1, 0], value=[28, 75])
    np.savez("labels.npz", picture=PARTS["picture"], vy=SEEN[:, 5], vx=SEEN[:, 4], age=PARTS["age"])
    return lambda line, **settings: cli(*line.split(), **settings)


def results(run, line):
    return json.loads(run(f"eval {line} --format json").stdout)


@pytest.mark.parametrize(
    "inputs",
    [
        *(name for name in FILES if name not in ("agent.yaml", "rest.csv", "targets.csv")),
        "all.npz",
        "labels.npz",
        "1,2,3,4,5,6,7;8,9,10,11,13,12,14",
        "picture=picture.npy --input speed=5,6;13,12 --input age=7,14",
        "age=7 --input input.speed=rest.csv --input age=14 --input picture=all.npz",
        "picture=picture.npy --input rest.csv",
        "speed=plain.csv:5-6 --input members.json",
        "named.csv --columns 3-6,vx,2,age",
    ],
)
def test_every_way_to_give_several_inputs(run, inputs):
    assert results(run, f"agent.yaml --input {inputs}")["output.seen"] == SEEN.tolist()


@pytest.mark.parametrize(
    "rows",
    [
        "all.npz --target all.npz",
        "plain.csv --target targets.csv",
        "plain.csv --target right,28;left,75",
        "plain.csv --target 0,1,28;1,0,75",
        "plain.csv --target value=28,75 --target action=right,left",
        "cells.csv --target value,action",
        "cells.csv --target action=column:9 --target value=value",
        "picture=picture.npy --input rest.csv --target action=kind --target targets.csv",
    ],
)
def test_every_way_to_give_several_targets(run, rows):
    assert results(run, f"agent.yaml --input {rows}")["loss"] == pytest.approx(LOSS)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("picture=picture.npy", "the input speed is missing; add --input speed=..."),
        ("sped=1,2", "no input 'sped', and no file 'sped=1,2'; did you mean 'speed'?"),
        ("1,2,3", "has 3 columns, but the input picture needs 4, the input speed needs 2"),
        ("picture.npy", "--input picture=X --input speed=X"),
        (
            "picture=picture.npy --input speed=1,2 --input age=1,2",
            "speed has 1 row(s), but the input picture",
        ),
        ("picture=picture.npy --input targets.csv", "has no column 'vx'"),
        ("picture=1,2,3,4 --input speed=1,2 --input age=1 --input 3", "every input is given by name"),
        ("picture=picture.npy --input rest.csv --columns 2-4", "--columns is for one table"),
        ("picture=picture.npy --input rest.csv --keep nothing", "no input has all of these columns"),
        ("all.npz --columns 1-7", "has no columns to choose"),
        ("plain.csv --target action=left,left", "the target value is missing"),
        ("cells.csv --target action=acton --target value=value", "did you mean 'action'"),
        ("plain.csv --output out.npy", "choose one with --only-output"),
        ("plain.csv --only-output valu", "did you mean 'value'"),
        ("plain.csv --shape 1,two", "is not a shape"),
    ],
)
def test_refusals(run, rows, cause):
    assert cause in run(f"eval agent.yaml --input {rows}", status=2).stderr


def test_a_file_that_could_also_be_a_named_input(run):
    Path("7.csv").write_text("7\n14\n", "utf-8")
    assert "write ./age=7.csv for the file" in run("eval agent.yaml --input age=7.csv", status=2).stderr
    assert results(run, "agent.yaml --input ./age=7.csv")["output.seen"] == SEEN.tolist()


def test_a_named_source_is_not_overwritten(run):
    line = "eval agent.yaml --input picture=picture.npy --input speed=rest.csv --input age=1,2"
    assert "one of this command's inputs" in run(f"{line} --output rest.csv", status=2).stderr


def test_sources_in_blocks_stay_side_by_side(run):
    rows = np.random.default_rng(0).integers(0, 99, (300, 7)).astype(float)
    np.save("picture.npy", rows[:, :4])
    rows[::7, 5] = np.nan
    pd.DataFrame(rows[:, 4:], columns=["vx", "vy", "age"]).assign(id=range(300)).to_csv("rest.csv")
    with as_if_large(chunk_bytes=500, block_values=90):
        found = results(
            run, "agent.yaml --input picture=picture.npy --input rest.csv --drop-missing --keep id"
        )
    assert found["id"] == [str(at) for at in range(300) if at % 7]
    assert found["output.seen"] == rows[~np.isnan(rows[:, 5])].tolist()


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx", "json", "jsonl", "npz"])
def test_every_format_holds_every_output(run, suffix):
    for _ in range(2):  # Results may give way to others.
        run(f"eval agent.yaml --input all.npz --class --output out.{suffix}")
    if suffix in ("json", "jsonl", "npz"):
        readers = {"npz": np.load, "json": pd.read_json, "jsonl": lambda path: pd.read_json(path, lines=True)}
        found = readers[suffix](f"out.{suffix}")
        assert list(map(list, found["output.value"])) == [[28], [77]]
    else:
        readers = {
            "parquet": pd.read_parquet,
            "xlsx": pd.read_excel,
            "tsv": pd.read_table,
            "csv": pd.read_csv,
        }
        found = readers[suffix](f"out.{suffix}")
        assert list(found["output.value[0]"]) == [28, 77] and "output.action[left]" in found
    assert list(found["class.action"]) == ["right", "left"] and "class.value" not in found


def test_the_terminals_table(run):
    line = "eval agent.yaml --input all.npz --only-output value --only-output action --class --format table"
    assert run(line).stdout.split("\n")[:2] == [
        "row  output.value[0]  output.action[left]  output.action[right]  class.action",
        "  1               28             0.268941              0.731059  right",
    ]


def test_a_record_is_saved_verified_and_used(run):
    run("eval agent.yaml --input all.npz --target all.npz --gradients --save saved.npz")
    assert "ok" in run("verify saved.npz").stdout
    assert results(run, "saved.npz")["loss"] == pytest.approx(LOSS)
    assert results(run, "saved.npz --target right,28;left,77")["loss"] == pytest.approx(LOSS - 2)
    run("convert saved.npz critic.yaml --only-output value")
    assert "recorded values match" in run("verify critic.yaml").stdout
    assert results(run, "critic.yaml") == {"output.value": [[28], [77]], "loss": 2}


def test_gradients_without_a_loss(run):
    Path("net.yaml").write_text("{inputs: {a: 1, b: 1}, layers: [{type: multiply, from: [a, b]}]}", "utf-8")
    found = results(run, "net.yaml --input b=3 --input a=2 --gradients")
    assert (found["input.a.grad"], found["input.b.grad"]) == ([[3]], [[2]])


def test_a_row_is_explained_among_several(run):
    assert "= 77" in run("explain agent.yaml --input all.npz --row 2 --layer critic").stdout


def test_a_dump_of_one_output_is_compared(run):
    dump = "output.value: 28 77"
    assert run("compare agent.yaml - --input all.npz --only-output value", input=dump)
    assert run("compare agent.yaml - --input all.npz --only-output value", input=f"{dump}7", status=1)


def test_completion(run):
    def offered(line, typed):
        return [
            item.value for item in ShellComplete(main, {}, "nnspec", "").get_completions(line.split(), typed)
        ]

    assert offered("eval agent.yaml --input", "sp") == ["speed="]
    assert offered("train agent.yaml --target", "a") == ["action="]
    assert offered("verify agent.yaml --only-output", "") == ["seen", "action", "value"]
    assert offered("eval absent.yaml --only-output", "") == []


# Free lengths

STEPS = [[1, 2], [3, 4], [5, 6]]


def passing(shape, more=""):
    Path("net.yaml").write_text(f"{{input: {shape}, layers: [{{type: activation}}]{more}}}", "utf-8")


@pytest.mark.parametrize(
    ("shape", "text", "expected"),
    [
        ("[null, 2]", "a,b\n1,2\n3,4\n5,6", [STEPS]),
        ("[3, 2]", "a,b\n1,2\n3,4\n5,6", [STEPS]),
        ("[1, null, 2]", "1,2\n3,4\n5,6", [[STEPS]]),
        ("[null, 2]", "1,2,3,4,5,6\n1,2,3,4,5,6", [STEPS, STEPS]),
        ("[null, 2]", "[1, 2]\n[3, 4]\n[5, 6]", [STEPS]),
        ("[null, 2]", json.dumps(STEPS), [STEPS]),
        ("[null, 2]", json.dumps([STEPS, STEPS[:1], STEPS]), [STEPS, STEPS[:1], STEPS]),
        ("[null, 2]", f"{STEPS}\n{STEPS[:1]}", [STEPS, STEPS[:1]]),
        ("[3, null]", "1,2\n3,4\n5,6", [STEPS]),
        ("[null, null]", "1,2\n3,4\n5,6", [STEPS]),
        ("[null]", "1,2\n3,4\n5,6", STEPS),
        ("[null]", "x\n1\n2\n3", [[1, 2, 3]]),
        ("[null]", "[[1], [2], [3, 4]]", [[1], [2], [3, 4]]),
        ("[null]", '{"input": [1]}\n{"input": [3, 4]}', [[1], [3, 4]]),
    ],
)
def test_a_file_settles_free_lengths(run, shape, text, expected):
    passing(shape)
    Path("rows.txt").write_text(text, "utf-8")
    assert results(run, "net.yaml --input rows.txt")["output"] == expected


@pytest.mark.parametrize(
    ("shape", "rows", "expected"),
    [
        ("[null, 2]", "1,2;3,4;5,6", [STEPS]),
        ("[null, 2]", "1,2,3,4,5,6;1,2;1,2", [STEPS, STEPS[:1], STEPS[:1]]),
        ("[null, 2]", "[[[1,2]],[[1,2],[3,4],[5,6]]]", [STEPS[:1], STEPS]),
        ("[null, 1]", "1;2", [[[1], [2]]]),
        ("[null]", "1;2,3", [[1], [2, 3]]),
        ("[null]", "1;2;3,4", [[1], [2], [3, 4]]),
        ("{shape: [null], tokens: [the, cat]}", "cat,the;the", [[1, 0], [0]]),
        ("{shape: [null], tokens: [the, cat]}", "1,0", [[1, 0]]),
        ("{shape: 3, tokens: a.bc}", "a.b", [[0, 1, 2]]),
        ("{shape: [null], tokens: '210'}", "011", [[2, 1, 1]]),
    ],
)
def test_inline_rows_settle_free_lengths(run, shape, rows, expected):
    passing(shape)
    assert results(run, f"net.yaml --input {rows}")["output"] == expected


@given(
    st.lists(st.sampled_from([None, 1, 2, 3]), min_size=1, max_size=3), st.integers(1, 3), st.integers(1, 3)
)
def test_an_array_is_read_as_python_takes_it(tmp_path_factory, shape, length, rows):
    x = np.random.default_rng(0).normal(size=(rows, *(n or length for n in shape)))
    np.save(path := tmp_path_factory.getbasetemp() / "x.npy", x)
    assert read_rows(path, shape).input.tolist() == x.tolist()


@pytest.mark.parametrize(
    ("shape", "text", "options", "cause"),
    [
        ("[null, 2]", "1,2,3\n4,5,6", "", "a row is 3, but the input is ?×2"),
        ("[null, 2]", "[[1,2,3,4], [5,6,7,8]]", "", "a row is 2×4, but the input is ?×2"),
        ("[2, null]", "1,2\n3,4\n5,6", "", "a row is 3×2, but the input is 2×?"),
        ("[null]", "1,2\n3,4\n5,6,7", "", "give rows of different lengths as JSON"),
        ("[null]", "[[1], []]", "", "holds no values"),
        ("[null]", "[[1], [2, 3]]", "--output out.csv", "output is 2 in row 2, but 1 before it"),
        ("[null]", "[[1], [2, 3]]", "--save out.yaml", "must have the same length"),
        ("[null, 2]", "a,b,id\n1,2,x\n3,4,y", "--keep id", "the whole table is one row"),
        ("[null]", "1,2,3", "--shape 1,2", "has 3 columns, but the input needs 2"),
    ],
)
def test_free_lengths_that_do_not_fit(run, shape, text, options, cause):
    passing(shape)
    Path("rows.txt").write_text(text, "utf-8")
    assert cause in run(f"eval net.yaml --input rows.txt {options}", status=2).stderr
    assert not list(Path().glob("out.*"))


def test_a_chosen_column_is_a_long_row(run):
    passing("[null]")
    pd.DataFrame({"time": 0, "left": range(150)}).to_csv("sound.csv")
    for shape in ("", "--shape 1,150"):
        assert results(run, f"net.yaml --input sound.csv:left {shape}")["output"] == [list(range(150))]


def test_a_target_for_each_step(run):
    passing("[null, 1]", ", loss: mse")
    Path("rows.csv").write_text("y,x\n1,1\n2,2\n3,6\n", "utf-8")
    assert results(run, "net.yaml --input rows.csv --target y") == {"output": [[[1], [2], [6]]], "loss": 3}


def test_a_picture_settles_its_size(run):
    passing("[3, null, null]")
    Image.new("RGB", (5, 4), "red").save("red.png")
    assert np.array(results(run, "net.yaml --input red.png")["output"]).sum(axis=(0, 2, 3)).tolist() == [
        20,
        0,
        0,
    ]


def test_rows_of_different_lengths_on_a_terminal_and_explained(run):
    passing("[null]")
    assert (
        run("eval net.yaml --input 1;2,3 --format table").stdout
        == "row 1\noutput  1\n\nrow 2\noutput  2  3\n"
    )
    assert "7" in run("explain net.yaml --input 1;2,7;4 --row 2").stdout


@pytest.mark.parametrize(
    ("declared", "options", "shapes"),
    [
        ({"x": (None, None)}, "--input 1,2,3;4,5,6", [(1, 3)]),
        ({"x": (1, None, 2)}, "--input picture.npy", [(1, 2, 2)]),
        ({"x": (None, None)}, "--input rest.csv --keep id --target kind", [(1, 3)]),
        ({"x": (None,)}, "--input 1,2,3", [(3,)]),
        ({"x": (1, None), "rate": ()}, "--input rate=8 --input x=1,2", [(1, 2), ()]),
        ({"x": (1, None)}, "--input -", None),
    ],
)
def test_the_input_settles_a_foreign_files_shapes(run, monkeypatch, declared, options, shapes):
    def load(source, shapes, **_):
        raise nnspec.FileError(f"asked for {shapes}") if shapes else FreeShapes(declared)

    monkeypatch.setattr(nnspec, "load", load)
    expected = f"asked for {shapes}" if shapes else "--shape 1,N, or in Python shapes=[(1, N)]"
    assert expected in run(f"eval net.onnx {options}", status=2).stderr


def test_an_onnx_file_with_free_axes(run):
    onnx = pytest.importorskip("onnx")
    shapes = {"audio:0": ["batch", "time"], "gain": ["batch", 1], "y": ["batch", "time"]}
    *inputs, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in shapes.items())
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Mul", ["audio:0", "gain"], ["y"])], "g", inputs, [y]
    )
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), "net.onnx")
    np.save("audio.npy", [1.0, 2, 3])
    for options in ("audio_0=audio.npy --input gain=2", "1,2,3,2 --shape 1,3 --shape 1,1"):
        assert list(results(run, f"net.onnx --input {options}").values()) == [[[2, 4, 6]]]


def test_a_record_of_the_chosen_shape_stays(run):
    passing("[null]")
    run("eval net.yaml --input 1,2 --save net.yaml")
    assert "4 recorded values match" in run("verify net.yaml --shape 1,2").stdout
    assert "no recorded values" in run("verify net.yaml --shape 1,3").stdout


def test_an_override_is_never_passed_over(run):
    assert (
        "action has a loss of its own" in run("eval agent.yaml --input all.npz --loss mae", status=2).stderr
    )
