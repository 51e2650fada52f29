"""Dumps as ports really write them, and the command."""

import json

import numpy as np
import pytest
import yaml
from checks import numpy_port
from hypothesis import given
from hypothesis import strategies as st

import nnspec
from nnspec.checks.compare.dump import Text
from nnspec.checks.compare.precision import Values, printed_digits

MAZUR, CONV = nnspec.load("example:mazur"), nnspec.load("example:conv")
# The figures of Mazur's article.
HIDDEN, OUTPUT = "0.593269992 0.596884378", "0.75136507 0.772928465"


@pytest.mark.parametrize(
    "text",
    [
        "hidden.out: 0.593270 0.596884\r\noutput: 0.751365 0.772928\r\n",
        "hidden.out = [0.59326999, 0.59688438]\noutput = [0.75136507, 0.77292847]",
        "hidden.out: array([[0.59327,\n    0.596884]], dtype=float32)\noutput: tensor([0.7514, 0.7729], grad_fn=<S>)",
        "hidden.out: [np.float32(0.59327), np.float32(0.596884)]\noutput: {0.751365f, 0.772928f}",
        "hidden.out: 0,593270 0,596884\noutput: 0,751365 0,772928",
        "input: [0.05, 0.1]\nhidden.out: 0,593270 0,596884\noutput: 0,751365 0,772928",
        "hidden.out[0] = 5.9327E-1\nhidden.out[1] = 5.9688E-1\noutput[0] = 0.7514\noutput[1] = 0.7729",
        "hidden.out:\n  0.593270\n  0.596884\n\n17\noutput: 0.751365\n0.772928\n42\n",
        '{"hidden.out": [0.59327, 0.596884], "output": [0.751365, 0.772928]}',
        "12:00:01 [INFO] \x1b[1mhidden.out:\x1b[0m 0.593 0.597 (took 3 ms)\n"
        "input: 1 file\ntime: 3\noutput: 0.751 0.773 4ms",
        "hidden.out: 0x1.2fc116p-1 0x1.319ad4p-1\noutput: 0x1.80b2ecp-1 0x1.8bbd48p-1",
    ],
)
def test_ways_of_printing(text, tmp_path):
    (path := tmp_path / "port.log").write_bytes(text.encode())
    result = MAZUR.compare(path)
    assert result and result.checked == ("hidden.out", "output.out")
    wrong = text.replace("77", "78").replace("8bbd", "8cbd")
    assert [finding.layer for finding in MAZUR.compare(Text(wrong, "log")).findings] == ["output"]


@pytest.mark.parametrize(
    "form", ["npz", "json", "rounded.json", "yaml", "numpy.txt", "flat.npz", "utf16.txt"]
)
def test_formats_and_shapes(form, tmp_path):
    x, path = np.random.default_rng(1).normal(size=(3, 1, 6, 6)), tmp_path / f"port.{form}"
    values = numpy_port.run(CONV, x, [("edges", "flipped_kernel", None), ("flat", "flatten_order", None)])
    if form.endswith("npz"):
        np.savez(path, **{name: a.reshape(-1) if "flat" in form else a for name, a in values.items()})
    elif form.endswith("txt"):
        text = "".join(f"{name}: {array}\n" for name, array in values.items())
        path.write_text(text, encoding="utf-16" if "utf16" in form else "utf-8")
    else:
        lists = {
            name: a.astype(float).round(4 if "rounded" in form else 30).tolist() for name, a in values.items()
        }
        path.write_text(yaml.safe_dump(lists) if form == "yaml" else json.dumps(lists), encoding="utf-8")
    found = [(finding.layer, finding.cause) for finding in CONV.compare(path).findings]
    assert found == [("edges", "flipped_kernel"), ("flat", "flatten_order")]


@pytest.mark.parametrize("suffix", [".yaml", ".json", ".npz"])
def test_a_saved_network_serves_as_a_dump(suffix, tmp_path):
    MAZUR.save(path := tmp_path / f"net{suffix}", record=MAZUR.trace([1, 2], [0, 1], gradients=True))
    result = MAZUR.compare(path)
    assert result and "hidden.weights.grad" in result.checked and not result.ignored


@given(
    st.lists(st.floats(-1e9, 1e9, width=32), min_size=1, max_size=20),
    st.sampled_from(["%f", "%.3f", "%g", "%.3g", "%e", "%.2e", "%.17g"]),
)
def test_a_number_lies_within_the_radius_of_its_text(numbers, form):
    texts = [form % number for number in [*numbers, 0.123456789]]
    read = np.array(texts, float)[:-1]
    with np.errstate(divide="ignore"):
        radius = Values(read, printed_digits({"output": texts}, True)["output"]).radius(read)
    assert (abs(read - numbers) <= radius * (1 + 1e-6)).all()


def test_short_inputs_are_as_exact_as_the_rest():
    assert MAZUR.compare(Text("input: 0.05 0.1\nhidden.pre: 0.3775 0.3925", "log"), require="hidden.pre")
    assert MAZUR.compare(Text("input: 0.05 0.1\nhidden.pre: 0.3785 0.3925", "log")).findings


def test_an_input_with_fewer_digits_than_the_results_may_be_exact_or_rounded():
    net = nnspec.loads("{input: 2, layers: [{name: a, weights: [[1, 1]], activation: gelu}]}")

    def findings(text, x, *mistakes):
        values = {"output": numpy_port.run(net, np.reshape(x, (-1, 2)), mistakes)["output"]}
        return net.compare(Text(f"input: {text}\n{numpy_port.printed(values, '%g')}", "log")).findings

    assert not findings("1.25 -3.75", [1.25, -3.75]) and not findings("1.25 -3.75", [1.254, -3.746])
    bend = ("a", "wrong_activation", {"type": "gelu_tanh"})
    x = [3.25, -1.25, 0.75, -2.25, -1.25, -1.5]
    assert [finding.cause for finding in findings(" ".join(map(str, x)), x, bend)] == ["wrong_activation"]


def test_the_input_is_the_dumps_or_the_callers_or_the_records():
    other = MAZUR.trace([1, 2])
    assert MAZUR.compare(other) and MAZUR.compare({"output": other["output"]}, [1, 2])
    result = MAZUR.compare({"output": other["output"]})
    assert not result and "read with the record's input" in str(result)
    assert [finding.layer for finding in MAZUR.compare(other, [2, 1]).findings] == ["input"]


def test_without_any_input_the_later_layers_are_still_checked():
    net = MAZUR.derive(MAZUR.spec.replace(record=None))
    result = net.compare(Text(f"hidden.out: {HIDDEN}\noutput: {OUTPUT}", "log"))
    assert result and result.layers["hidden"].startswith("not checked")
    assert "no mistake found, but 1 layer not checked" in str(result)
    with pytest.raises(nnspec.InputError, match=r"hidden\.out holds NaN"):
        net.compare({"hidden.out": [[0.593269992, 0.596884378], [np.nan, 0]], "output": [OUTPUT.split()] * 2})
    with pytest.raises(nnspec.InputError, match=r"nothing to check.*--input"):
        net.compare(Text(f"output: {OUTPUT}", "log"))


def test_other_names_are_reported():
    result = MAZUR.compare(Text(f"epoch: 3\nhidden.bias: 1 2\noutput: {OUTPUT}", "log"))
    assert result and result.ignored == ("epoch", "hidden.bias") and "epoch" in str(result)


@pytest.mark.parametrize(
    ("dump", "message"),
    [
        ({}, "nothing to check"),
        ({"input": [1, 2]}, "nothing to check"),
        ("Segmentation fault", "nothing to check"),
        ("output: [D@1b6d3586", "no numbers follow output"),
        ("input: nan 1\noutput: nan nan", r"input\[0\] holds NaN"),
        (f"hidden.out: [D@1b6d3586\noutput: {OUTPUT}", "log:1: no numbers follow hidden.out"),
        (f"output: {OUTPUT}\nhidden.out:", "log:2: no numbers follow hidden.out"),
        (f"hidden.out: {HIDDEN}\nfc2.out: {OUTPUT}", "has no 'fc2.out'; choose from hidden.out, output.out"),
        ("input: 1 2\nloss: 0.3", "nothing to check.*needs the target"),
        (f"hiden.out: {HIDDEN}\noutput: {OUTPUT}", "did you mean 'hidden.out'"),
        (f"hidden: {HIDDEN}\noutput: {OUTPUT}", "did you mean 'hidden.out'"),
        (f"hidden.out: {HIDDEN}\nOutput: {OUTPUT}", "did you mean 'output'"),
        ("output: 0.1 0.2 0.3", r"has 3 value\(s\), but needs \[2\]"),
        ("output: [0.1 ... 0.3]", "abridged"),
        (f"input: 1 2\noutput: {OUTPUT}\noutput: {OUTPUT}", r"output has 2 row\(s\).*input has 1"),
        (f"output: {OUTPUT}\noutput: {OUTPUT}", "the record's input has 1"),
        ({"output": [[1, 2], [3]]}, "rows of equal length"),
        ({"output": ["a", "b"]}, "real numbers"),
        ({"output": np.zeros((2, 3))}, r"has shape \[2, 3\]"),
        ([1, 2], "a path or a mapping"),
    ],
)
def test_bad_dumps_are_errors(dump, message):
    with pytest.raises(nnspec.InputError, match=message):
        MAZUR.compare(Text(dump, "log") if isinstance(dump, str) else dump)


@given(
    st.lists(st.sampled_from([*"[](),:= \n-.e", "output", "input", "loss", "0.5", "1", "nan", "0x1p9", "f"]))
)
def test_any_text_gives_a_result_or_a_message(pieces):
    try:
        assert MAZUR.compare(Text("output: " + "".join(pieces), "log")).checked
    except nnspec.InputError as error:
        assert str(error).startswith(("log", "the target"))


def test_the_command(cli):
    def run(text, *options, status):
        return cli("compare", "example:mazur", "-", *options, input=text, status=status)

    run(f"output: {OUTPUT}\nloss: 0.298371109", status=0)
    run(f"output: {OUTPUT}", "--input", "1,2", status=1)
    run(f"output: {OUTPUT}", "--input", "1,2", "--tolerance", "0.5", status=0)
    run(f"input: 0.05 0.1\noutput: {OUTPUT}\nloss: 0.298371109", "--target", "0,1", status=1)
    run(f"output: {OUTPUT}\r\n".encode("utf-16"), status=0)
    run("nothing", status=2)
    run(f"output: {OUTPUT}", "--tolerance", "nan", status=2)
    done = run("hidden.pre: 0.0275 0.0425", "--format", "json", status=1)
    (finding,) = json.loads(done.stdout)["findings"]
    assert (finding["layer"], finding["cause"]) == ("hidden", "missing_bias")


def test_a_lone_array_is_the_output(tmp_path):
    np.save(path := tmp_path / "out.npy", np.array([[0.75136507, 0.772928465]], np.float32))
    assert MAZUR.compare(path)
    assert not MAZUR.compare(path, [[1, 0]])


def test_a_dump_is_incomplete_without_what_is_required():
    net = nnspec.load("example:mazur")
    trace = dict(net.trace([0.05, 0.1], [0.01, 0.99], gradients=True))
    cut_off, ends = ({name: trace[name] for name in ("input", last)} for last in ("hidden.out", "output"))
    result = net.compare(cut_off)
    assert not result and not result.findings and result.data()["missing"] == ["output"]
    assert net.compare(cut_off, require="hidden") and net.compare(trace, require="all,gradients,loss")
    assert net.compare(ends, require="all").missing == ("hidden.out",)
    assert "hidden.weights.grad" in net.compare(ends, require=["gradients"]).missing
    with pytest.raises(nnspec.InputError, match="did you mean 'hidden"):
        net.compare(trace, require="hiden.out")


def test_several_dumps_get_a_line_each(cli, tmp_path):
    lines = {
        "good": "output: 0.751365 0.772928",
        "bad": "output: 1.105906 1.224921",
        "cut": "hidden.out: 0.593270 0.596884",
    }
    for name, line in lines.items():
        (tmp_path / name).write_text(line)
    good, bad, cut = cli("compare", "example:mazur", *lines, status=1).stdout.splitlines()
    assert good == "good: the port agrees" and bad == "bad: 1 mistake: missing_activation in output"
    assert cut == "cut: incomplete: output not checked"
    cli("compare", "example:mazur", "cut", "cut", "--require", "hidden")
    reports = json.loads(cli("compare", "example:mazur", "none", "good", "--format", "json", status=2).stdout)
    assert ["error" in report for report in reports] == [True, False]


@pytest.mark.parametrize("end", ["0", "0.", "0.7", "0.7729", "7.729285e-0"])
def test_a_log_that_ends_inside_a_number_blames_no_layer(end):
    with pytest.raises(nnspec.InputError, match="cut off inside the last number of output"):
        MAZUR.compare(Text(f"hidden.out: {HIDDEN}\noutput: 0.75136507 {end}", "log"))


@pytest.mark.parametrize("output", ["0.75136507 0.7\n", "0.75136507 0.6", "0.51234567 0.7"])
def test_a_short_last_number_may_be_a_mistake(output):
    (finding,) = MAZUR.compare(Text(f"hidden.out: {HIDDEN}\noutput: {output}", "log")).findings
    assert finding.layer == "output"
