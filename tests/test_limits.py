"""Input past a limit is refused before anything is allocated for it."""

import io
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


def repeated(formula, turns):
    return f"input: 1\nlayers: [{{type: block, repeat: {turns}, layers: [{{type: formula, formula: {formula}}}]}}]"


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
        ("input: " + "[" * 50_000, "levels of nesting"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "levels of nesting"),
        (aliases("x" * 1000, 9), "bytes of text"),
        (aliases("1", 12), "(bytes of text|parameters)"),
    ],
    ids=lambda value: value[:30],
)
def test_yaml(text, unit):
    assert_refused(lambda: nnspec.loads(text), unit)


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
