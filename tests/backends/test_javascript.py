"""The JavaScript export has the bits of the records, and of the NumPy engine, under Node and in a browser."""

import json
import os
import subprocess
from base64 import b64decode, b64encode
from pathlib import Path

import numpy as np
import pytest
from c_exports import require
from random_programs import IntegerProgram, RandomProgram, bits
from views import browser as chromium

import nnspec
from nnspec.backends import Runner
from nnspec.backends.source import sums
from nnspec.backends.source.js.printer import Printer
from nnspec.backends.source.lowering import lower
from nnspec.backends.source.variables import Variables
from nnspec.exporters import js
from nnspec.formats.examples import examples

CONFORMANCE = sorted((Path(__file__).parents[1] / "conformance").glob("*/*.yaml"))
ENCODE = "const encode = a => btoa(String.fromCharCode(...new Uint8Array(a.slice().buffer)));\n"


def node(script):
    """What the script passes to `report`."""
    require("node")
    script = f"{ENCODE}const report = x => console.log(JSON.stringify(x));\n{script}"
    done = subprocess.run(
        ["node", "--input-type=module"], input=script, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


def imported(net, folder, **settings):
    """An expression for the network's module."""
    net.save(folder / "net.mjs", **settings)
    return f'(await import("data:text/javascript;base64,{b64encode((folder / "net.mjs").read_bytes()).decode()}"))'


def replay(net, values, folder):
    """An expression for each row's trace, and what it must give."""
    inputs = [values[each.name] for each in net.names.inputs]
    rows = [[cell for own in row for cell in own.ravel().tolist()] for row in zip(*inputs, strict=True)]
    names = [name for name in net.names.forward if name in values]
    traces = f"{json.dumps(rows)}.map({imported(net, folder)}.trace)"
    script = f"{traces}.map(trace => {json.dumps(names)}.map(name => encode(trace[name])))"
    return script, [
        [b64encode(values[name][row].tobytes()).decode() for name in names] for row in range(len(rows))
    ]


@pytest.fixture(scope="module")
def conformance(tmp_path_factory):
    """A script that reports each file's forward values, and the records'."""
    folder, nets = tmp_path_factory.mktemp("modules"), [nnspec.load(path) for path in CONFORMANCE]
    scripts, expected = zip(*(replay(net, net.record, folder) for net in nets), strict=True)
    return f"report([{', '.join(scripts)}])", list(expected)


def differing(found, expected):
    return [str(path) for path, a, b in zip(CONFORMANCE, found, expected, strict=True) if a != b]


def test_the_conformance_set_under_node(conformance):
    script, expected = conformance
    assert expected and differing(node(script), expected) == []


@pytest.mark.skipif(not chromium.PROGRAM or os.name != "posix", reason="needs Chromium")
def test_the_conformance_set_in_chromium(conformance, tmp_path):
    script, expected = conformance
    with chromium.started(tmp_path) as browser:
        expression = f"(async report => {{ {ENCODE} return {script}; }})(x => x)"
        reply = browser.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
    assert differing(reply["result"]["value"], expected) == []


def test_every_example(tmp_path):
    nets = [net for name in examples() if (net := nnspec.load(f"example:{name}")).record]
    traces = [
        net.replay({i.name: net.record[i.name] for i in net.names.inputs}, net.names.forward) for net in nets
    ]
    scripts, expected = zip(*map(replay, nets, traces, [tmp_path] * len(nets)), strict=True)
    assert node(f"report([{', '.join(scripts)}])") == list(expected)


@pytest.mark.parametrize("rounding", ["tflite_micro", "litert_reference", "litert", "onnx"])
def test_integers(rounding, tmp_path):
    net = nnspec.loads("""
seed: 1
dtype: float32
input: [2, 8, 8]
layers:
  - {type: conv, filters: 16, kernel: 3, padding: 1, activation: relu}
  - {type: max_pool, size: 2}
  - {type: flatten}
  - {units: 12, activation: tanh}
  - {units: 4, activation: softmax}
""")
    x = np.random.default_rng(0).normal(size=(8, 2, 8, 8))
    net = net.quantize(x, rounding=rounding)
    script, expected = replay(net, net.trace(x), tmp_path)
    assert node(f"report({script})") == expected


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("wide", [1, 4096], ids=["side by side", "one by one"])
def test_random_programs_have_the_bits_of_numpy(wide, dtype, monkeypatch):
    monkeypatch.setattr(sums, "_WIDE", wide)
    monkeypatch.setattr(sums, "_LANES", 2)
    scripts, expected = [], []
    for seed in range(30):
        rng = np.random.default_rng([seed, wide])
        made = (IntegerProgram if seed % 2 else RandomProgram)(rng, dtype)
        program = made.with_gradients() if seed % 4 == 2 else made.forward()
        inputs = made.rows(1) if seed % 8 else made.rows(1, bad_indices=True)
        routine = lower(program, Variables({}))
        printer = Printer(routine, program.dtype)
        lines = [*printer.pieces(lambda origin: origin.layer)]
        lines += [
            f"{printer.name(v)}.set({json.dumps(inputs[k].ravel().tolist())});"
            for k, v in routine.inputs.items()
        ]
        results = ", ".join(map(printer.name, routine.outputs.values()))
        scripts.append(f"(() => {{ {''.join(lines)} compute(); return [{results}].map(encode); }})()")
        found = Runner(program, "numpy", 1).run(inputs, 1)
        expected.append([found[name] for name in routine.outputs])
    for seed, (found, arrays) in enumerate(
        zip(node(f"report([{', '.join(scripts)}])"), expected, strict=True)
    ):
        for text, array in zip(found, arrays, strict=True):
            assert bits(np.frombuffer(b64decode(text), array.dtype).reshape(array.shape)) == bits(array), seed


def test_run_takes_and_returns_flat_arrays(cli):
    cli("convert", "example:xor", "xor.mjs")
    script = """import { run } from "./xor.mjs";
        report([[0, 0], [0, 1], Float32Array.of(1, 0), [1, 1]].map(run))"""
    assert node(script) == [[0], [1], [1], [0]]


def test_several_inputs_and_outputs_stand_side_by_side(tmp_path):
    net = nnspec.loads("""
inputs: {a: 2, b: 1}
layers: [{type: formula, name: c, formula: a * b}, {type: formula, name: d, formula: b + 1}]
outputs: {second: d, first: c}
""")
    assert node(f"report({imported(net, tmp_path)}.run([2, 3, 10]))") == [11, 20, 30]


def test_bad_rows_are_refused(tmp_path):
    reals = nnspec.loads("{dtype: float32, seed: 1, input: 2, layers: [{units: 1}]}")
    tokens = nnspec.loads("{seed: 1, input: 2, layers: [{type: embedding, tokens: 3, units: 1}]}")
    cases = {
        "[1]": "a row is a flat array of 2 number(s); this is one of 1",
        "'12'": "this is no array",
        "[1, '2']": "row[1] is no number",
        "[[1], [2]]": "row[0] is no number",
        "[NaN, 1]": "row[0] is NaN",
        "[1, 1e39]": "finite number that fits Float32Array",
    }
    calls = [f"() => reals.run({row})" for row in cases] + [
        "() => tokens.run([0, 3])",
        "() => tokens.run([0.5, 1])",
    ]
    found = node(f"""const reals = {imported(reals, tmp_path)}, tokens = {imported(tokens, tmp_path)};
        report([{", ".join(calls)}].map(call => {{ try {{ call(); }} catch (error) {{ return error.message; }} }}))""")
    for message, part in zip(found, [*cases.values(), "holds 3, and a token", "holds 0.5"], strict=True):
        assert part in message


def test_users_text_stays_text(tmp_path):
    text = '*/ throw 1; </script> `${x}` "\\ \u2028 é'
    layers = [{"name": name, "units": 1, "weights": 2} for name in ("class", "work", "a-b", "a_b", "Math")]
    spec = {
        "description": text,
        "input": {"names": [text[:12]]},
        "layers": [{**each, "bias": 0} for each in layers],
    }
    module = imported(nnspec.loads(json.dumps(spec)), tmp_path, name=text)
    found = node(f"const m = {module}; report([m.name, m.description, m.inputs[0].names, m.run([1])])")
    assert found == [text, text, [text[:12]], [32]]
    assert "</" not in (tmp_path / "net.mjs").read_text("utf-8")


def test_what_cannot_be_a_module_is_refused(tmp_path, monkeypatch):
    with pytest.raises(nnspec.NnspecError, match=r"needs fixed shapes.*--shape 1,"):
        nnspec.loads("{seed: 1, input: [null, 2], layers: [{units: 1}]}").save(tmp_path / "net.mjs")
    monkeypatch.setattr(js, "_MOST_MEGABYTES", 0)
    with pytest.raises(nnspec.NnspecError, match="a JavaScript module can hold"):
        nnspec.load("example:xor").save(tmp_path / "net.mjs")
    assert not list(tmp_path.iterdir())


def test_only_an_untouched_module_counts_as_generated(tmp_path):
    nnspec.load("example:xor").save(path := tmp_path / "net.mjs")
    assert js.is_generated(path)
    path.write_bytes(b"// Mine.\n" + path.read_bytes())
    assert not js.is_generated(path)
