"""Integer networks through the commands. The figures are those that docs/integers.md works out by hand."""

import json
import math
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from random_networks import network, random_rows, random_spec, seeds

import nnspec
from nnspec.layers.integers.fields import ROUNDINGS
from nnspec.views.draw import colours

TINY = """
dtype: float32
rounding: tflite_micro
input: {shape: [2], quantized: {scale: 0.01, zero_point: -28}}
layers:
  - name: hidden
    weights: [[64, -127], [127, 10], [-3, 90]]
    weight_scale: [0.004, 0.002, 0.01]
    bias: [500, -2000, 20000001]
    activation: relu
    quantized: {scale: 0.005, zero_point: -128}
  - {type: dequantize, name: real}
"""
INTEGERS = [72, -3, 3725, 10950, 20001951, -98, -84, 127]


@pytest.fixture
def run(cli):
    Path("tiny.yaml").write_text(TINY, "utf-8")

    def invoke(line, status=0, input=None):
        result = cli(*line.split(), status=status, input=input)
        return result.stderr if status == 2 else result.stdout

    return invoke


@pytest.mark.parametrize("rows", [1, 12, 10_000])
def test_integers_stay_integers_beside_reals_in_text(run, rows, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    np.save("x.npy", np.tile([72, -3], (rows, 1)))
    line = "eval tiny.yaml --input x.npy --layers"
    assert run(line).splitlines()[-1].startswith(",".join(map(str, INTEGERS)) + ",0.14999999,")
    assert '"hidden.sum": [[3725, 10950, 20001951]' in run(f"{line} --format json")
    assert "20001951" in run(f"{line} --format table")


def test_integers_stay_integers_in_files(run):
    polars, openpyxl = map(pytest.importorskip, ("polars", "openpyxl"))
    for suffix in ("parquet", "xlsx", "npz", "jsonl"):
        run(f"eval tiny.yaml --input 72,-3 --layers --output out.{suffix}")
    sheet = list(openpyxl.load_workbook("out.xlsx").active.values)[1]
    for row in (polars.read_parquet("out.parquet").row(0), sheet):
        assert list(map(repr, row[:8])) == list(map(repr, INTEGERS))
    assert repr(json.loads(Path("out.jsonl").read_text("utf-8"))["hidden.out"]) == "[-98, -84, 127]"
    with np.load("out.npz") as arrays:
        assert [array.dtype.name for array in arrays.values()] == ["int8", "int32", "int8", *["float32"] * 2]


def test_real_shows_what_they_stand_for_and_a_record_keeps_them(run):
    shown = json.loads(run("eval tiny.yaml --input 72,-3 --layers --real --format json --save kept.yaml"))
    assert shown["input"] == [[1, 0.25]] and shown["hidden.out"][0] == pytest.approx([0.15, 0.22, 1.275])
    assert shown["hidden.sum"][0][0] == pytest.approx(3725 * 0.01 * 0.004)
    for name in ("kept.json", "kept.npz"):
        run(f"convert kept.yaml {name}")
        assert "bit for bit" in run(f"verify {name}") and run(f"diff tiny.yaml {name}")
        assert run(f"eval {name} --layers").splitlines()[1].startswith("72,-3,3725,")


@pytest.mark.parametrize("cell", ["0.5", "128", "-129"])
def test_any_other_number_is_refused_with_its_line_and_the_fix(run, cell):
    Path("rows.csv").write_text(f"a,b\n1,2\n\n3,\n4,{cell}\n", "utf-8")
    message = run("eval tiny.yaml --input rows.csv --drop-missing", 2)
    assert re.search(rf"rows.csv:\D*5: column 2 .*-128 to 127, not {cell}; .*round\(x / 0.01\) - 28", message)


def test_real_numbers_are_quantized_on_request(run):
    Path("rows.csv").write_text("a,b\n1,0.25\n3,\n-9,0.126\n", "utf-8")
    shown = json.loads(
        run("eval tiny.yaml --input rows.csv --quantize --drop-missing --layers --format json")
    )
    assert shown["input"] == [[100 - 28, 25 - 28], [-128, 13 - 28]]


def test_a_picture_is_quantized_even_if_it_is_only_black_and_white(run):
    pytest.importorskip("PIL.Image").frombytes("L", (2, 1), b"\0\xff").save("two.png")
    assert json.loads(run("eval tiny.yaml --input two.png --layers --format json"))["input"] == [[-28, 72]]
    assert "not 255; --quantize" in run("eval tiny.yaml --input two.png:255", 2)


def test_a_lone_sigmoid_keeps_its_classes(run):
    spec = "{layout: out_in, input: 1, layers: [{weights: [[1]], activation: sigmoid}]}"
    small = nnspec.loads(spec).quantize([[-4], [4]])
    for net in (small, small.cut(stop=small.layers[-2].name)):
        net.save("lone.yaml")
        assert [line[-1] for line in run("eval lone.yaml --input=-1;0.01;1 --class").split()[1:]] == list(
            "001"
        )


def test_diff_names_the_scale_the_zero_point_and_the_rounding(run):
    other = TINY.replace("tflite_micro", "litert").replace("-28", "-27").replace("0.005", "0.006")
    Path("other.yaml").write_text(other.replace("[64, -127]", "[-128, -127]"), "utf-8")
    assert run("diff tiny.yaml other.yaml", 1).splitlines() == [
        "rounding: tflite_micro -> litert",
        "input: zero_point -28 -> -27",
        "hidden: scale 0.005 -> 0.006",
        "hidden.weights: 1 of 6 values changed, at most by 192 at [0][0]: 64 -> -128",
    ]


def test_info_and_train(run):
    text = run("info tiny.yaml")
    assert re.search(r"hidden +dense +relu +3 +int8 +0.005 +-128 ", text) and "multiply-adds 6 a row" in text
    assert "quantized network cannot be trained" in run("train tiny.yaml --input 1,2 --save out.yaml", 2)
    conv = nnspec.loads(
        "{seed: 1, input: [4, 9, 9], layers: [{type: conv, filters: 6, kernel: 3, groups: 2}]}"
    )
    assert f"multiply-adds {6 * 7 * 7 * 2 * 3 * 3:,} a row" in conv.info()


def test_a_picture_has_the_integers_in_the_colours_of_their_reals(run):
    run("draw tiny.yaml --input=-28,-28 --output tiny.html")
    page = Path("tiny.html").read_text("utf-8")
    assert re.search(rf'fill="{colours.shade(0)}"[^>]*/><text[^>]*>−28<', page)


def test_a_sequence_at_its_zero_point_is_drawn_without_colour():
    given = "{shape: [null, 2], quantized: {scale: 1, zero_point: -100}}"
    spec = f"{{rounding: litert, input: {given}, layers: [{{type: activation}}]}}"
    at_zero, below = (nnspec.loads(spec).draw(x=np.full((3, 2), q)).svg() for q in (-100, -101))
    assert f'stroke="{colours.shade(-colours.STEPS)}"' in below
    assert f'stroke="{colours.shade(-colours.STEPS)}"' not in at_zero


def test_quantize_reports_and_saves_the_same_bytes_everywhere(run, monkeypatch):
    spec = "{seed: 1, input: 3, layers: [{name: hidden, units: 20, activation: relu}, {units: 4}]}"
    (net := nnspec.loads(spec)).save("net.yaml")
    np.save("x.npy", x := np.random.default_rng(0).normal(size=(3000, 3)))
    np.save("y.npy", net(x).argmax(1))
    saved = set()
    for engine, threads in (("numpy", "1"), ("auto", "1"), ("auto", "3")):
        monkeypatch.setenv("NNSPEC_ENGINE", engine)
        monkeypatch.setenv("NNSPEC_THREADS", threads)
        report = run("quantize net.yaml --input x.npy --target y.npy --save small.yaml --force")
        saved.add(Path("small.yaml").read_text("utf-8"))
    small = net.quantize(x)
    assert saved == {small.dumps()} and not re.search(r"[1-9]\d{9}", saved.pop())
    count = (small(x).argmax(1) != net(x).argmax(1)).sum()
    assert f"{count} of 3,000 classes changed" in report and f"100.00% -> {1 - count / 3000:.2%}" in report
    assert re.search(rf"hidden +0 to {net.trace(x)['hidden.out'].max():.4g} .* [34]\d.\d dB", report)
    for line, cause in {
        "net.yaml --input x.npy --save small.yaml": "add --force",
        "net.yaml --save new.yaml": "give --input",
        "net.yaml --input x.npy --save new.yaml --rounding lite": "litert",
        "net.yaml --input 1e30,0,0 --save new.yaml": "too large",
        "small.yaml --input x.npy --save new.yaml": "quantized already",
    }.items():
        assert cause in run(f"quantize {line}", 2)
    assert not Path("new.yaml").exists()


def by_hand(text):
    """The exact value of some whole-number arithmetic, as `explain` writes it."""
    code = re.sub(r"[\d.]+", r"Fraction('\g<0>')", text).translate(str.maketrans({"−": "-", "·": "*"}))
    code = code.replace("^", "**").replace("²", "**2").replace("³", "**3")
    return eval(code, {"Fraction": Fraction, "clamp": lambda x, low, high: min(max(x, low), high)})


@given(seeds)
def test_every_line_of_an_explanation_holds(seed):
    rng = np.random.default_rng(seed)
    kinds = "dense conv max_pool avg_pool activation clip pad add multiply concat reduce take constant"
    activations = ["identity", "relu", "tanh", "leaky_relu", "softmax"]
    net = network(random_spec(rng, kinds.split(), depth=2, activations=activations, loss="mse"))
    small = net.quantize(x := random_rows(rng, net, 20), rounding=ROUNDINGS[seed % 4])
    explanation = small.explain(x, neuron=0)
    lines = re.sub(r"\n +(?=[+−=] )", " ", explanation.text())
    functions = set(re.findall(r"(\w+)\(", lines))  # None of them is a step's own name.
    assert functions <= {"round", "clamp", "table", "min", "max", "mean", "exp", *activations}
    checked = 0
    for sides in (line.split(" = ")[1:] for line in lines.splitlines()):
        term, value = sides[:1], sides[-1:]
        if not sides[1:] or not re.fullmatch(r"((round|clamp)?[-−+·/^²³(), \d])+", term[0] + value[0]):
            continue
        exact = by_hand(term[0].removeprefix("round"))
        if not term[0].startswith("round"):
            assert exact == by_hand(value[0]), sides
        elif "^" in term[0] and exact.denominator != 2:
            assert math.floor(exact + Fraction(1, 2)) == by_hand(value[0]), sides
        checked += 1
    assert checked
    assert explanation.latex() and small.draw(x=x).svg()


def test_an_onnx_file_gets_the_rounding_of_onnx(run):
    pytest.importorskip("onnx")
    (net := nnspec.loads("{seed: 1, dtype: float32, input: 2, layers: [{units: 3}]}")).save("net.yaml")
    run("quantize net.yaml --input 1,2;-3,4 --save small.onnx")
    x = [[1, 2], [-3, 4]]
    assert (nnspec.load("small.onnx")(x) == net.quantize(x, rounding="onnx")(x)).all()
    assert "another way" in run("quantize net.yaml --input 1,2 --save other.onnx --rounding litert", 2)
