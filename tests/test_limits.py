"""Input past a limit is refused before anything is allocated for it."""

import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import nnspec
from nnspec import limits


def assert_refused(action, unit):
    tracemalloc.start()
    try:
        with pytest.raises(nnspec.LimitError, match=f"{unit}; the limit is"):
            action()
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def block(layer, turns):
    return f"input: 1\nlayers: [{{type: block, repeat: {turns}, layers: [{layer}]}}]"


def repeated(formula, turns):
    return block(f"{{type: formula, formula: {formula}}}", turns)


def blocks_of_aliases(levels):
    blocks = (f"- &a{n + 1} {{type: block, layers: [{f'*a{n}, ' * 10}]}}\n" for n in range(levels))
    return "input: 1\nlayers:\n- &a0 {type: scale}\n" + "".join(blocks)


def aliases(leaf, levels):
    return f"a0: &a0 {leaf}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("seed: 0\ninput: 20000\nlayers: [{units: 20000}]", "parameters"),
        ("seed: 0\ninput: 1000\nlayers: [" + "{units: 1000}, " * 300 + "]", "parameters"),
        ("input: [100000, 100000]\nlayers: [{type: flatten}]", "values a row"),
        ("input: 1\nlayers: [{type: pad, padding: 9000000000000000000}]", "values a row"),
        ("input: 30000000\nlayers: [" + "{type: flatten}, " * 5 + "]", "values a row"),
        (
            "seed: 0\ninput: [1, 1]\nlayers: [{type: conv, filters: 1, kernel: 2, dilation: 999999999, padding: same}]",
            "values a row",
        ),
        ("input: 1\nlayers: [&l {units: 1}" + ", *l" * 20_000 + "]", "layers"),
        ("input: 1\nlayers:\n" + "- {units: 1}\n" * 500_000, "layers"),
        (repeated("+".join("x" * 5000), 20_000), "steps"),
        (repeated("+".join(["x**63"] * 10), 20_000), "steps"),
        (repeated(f'"max({"x, " * 3000} input)"', 20_000), "steps"),
        (block("{type: add, from: [" + "input, " * 5000 + "]}", 20_000), "steps"),
        (blocks_of_aliases(7), "layers"),
        (
            "input: 10000000\nlayers: [{type: scale, name: s}]\n"
            f"outputs: {{{', '.join(f'o{n}: s' for n in range(11))}}}",
            "values a row",
        ),
        ("input: " + "[" * 50_000, "levels of nesting"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "levels of nesting"),
        (aliases("x" * 1000, 9), "bytes of text"),
        (aliases("1", 12), "(bytes of text|parameters)"),
    ],
    ids=lambda value: value[:30],
)
def test_yaml(text, unit):
    assert_refused(lambda: nnspec.loads(text), unit)


def test_values_on_the_way_count_while_they_are_needed():
    def runner(formula):
        net = nnspec.loads(f"input: 40000000\nlayers: [{{type: formula, formula: {formula}}}]")
        return net.runner(("input",), ("output",))

    assert runner("+".join(["sin(x)"] * 30)).program.most_at_once() == 3 * 40_000_000
    assert_refused(lambda: runner("sin(x) + (" * 30 + "x" + ")" * 30), "values at once for a row")


def test_a_stream_of_attention_cannot_grow_for_ever(monkeypatch):
    monkeypatch.setattr(limits, "WORKING_VALUES", limits.Limit(2000, "values at once for a row"))
    stream = nnspec.loads("{seed: 1, input: [null, 4], layers: [{type: attention, causal: true}]}").stream()
    assert_refused(lambda: [stream(np.ones(4)) for _ in range(500)], "values at once for a row")
    assert stream.steps > 32


def test_quantizing_counts_each_use_of_a_shared_parameter():
    turns = "{type: block, repeat: 999, layers: [{weights: {same_as: a.weights}}]}"
    net = nnspec.loads(f"input: 500\nlayers: [{{name: a, units: 500, weights: 1}}, {turns}]")
    assert_refused(lambda: net.quantize(np.ones(500)), "parameters")


def test_overlapping_slices_of_a_file_each_count(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PARAMETERS", limits.Limit(5_000_000, "parameters"))
    np.save(tmp_path / "w.npy", np.ones(1_000_000, np.float32))
    layers = "".join(f"- {{type: constant, value: {{file: w.npy, slice: '{n}:'}}}}\n" for n in range(50))
    text = f"input: 1\nlayers:\n{layers}outputs: {{{', '.join(f'o{n}: constant{n + 1}' for n in range(50))}}}"
    assert_refused(lambda: nnspec.loads(text, folder=tmp_path), "parameters")


def test_long_keys_of_a_json_file_count_for_each_list(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", limits.Limit(10**6, "bytes of text"))
    (tmp_path / "w.json").write_text(json.dumps({"k" * 50_000: dict.fromkeys(range(5000), (1,))}))
    text = "input: 1\nlayers: [{type: constant, value: {file: w.json, key: a}}]"
    assert_refused(lambda: nnspec.loads(text, folder=tmp_path), "bytes of text")


def test_a_name_must_fit_a_file_with_its_block_written_out():
    layers = f"[{{type: block, name: {'a' * 150}, layers: [{{type: scale, name: {'b' * 50}}}]}}]"
    with pytest.raises(nnspec.SpecError, match="with its blocks' names, a name has at most 200"):
        nnspec.loads(f"input: 1\nlayers: {layers}")


def test_a_text_file_is_measured_before_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", limits.Limit(100, "bytes of text"))
    (tmp_path / "net.yaml").write_bytes(b"\xff" * 101)
    assert_refused(lambda: nnspec.load(tmp_path / "net.yaml"), "bytes of text")
    assert_refused(lambda: nnspec.load("example:xor"), "bytes of text")


@pytest.mark.parametrize(
    ("member", "count", "unit"),
    [("a.weights", 3 * 10**8, "parameters"), ("input", 10**12, "bytes of arrays")],
)
def test_npz(tmp_path, member, count, unit):
    nnspec.load("example:residual").save(path := tmp_path / "net.npz", record={})
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (count,)})
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{member}.npy", header.getvalue())
    assert_refused(lambda: nnspec.load(path), unit)
    spec = f"input: 1\nlayers: [{{weights: {{file: net.npz, key: {member}}}, bias: 0}}]"
    assert_refused(lambda: nnspec.loads(spec, folder=tmp_path), "parameters")


def test_the_manual_lists_every_limit():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text("utf-8")
    stated = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert [limit for limit in stated if f"| {limit.most:,} {limit.unit} |" not in page] == []
