"""Large arrays with a row a line: read and written whole, with the results of reading them entry by entry."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import nnspec
from nnspec.formats.yaml import matrices, number_rows
from nnspec.formats.yaml.parser import parse
from nnspec.layers.model import with_lists

ROWS = [f"    - [{n}.5, -{n}.25]" for n in range(100)]
HEAD = ["input: 2", "layers:", "- name: wide", "  weights:"]


@contextmanager
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matrices, "_VALUES_AT_ONCE", 7)
        patch.setattr(matrices, "_CHARACTERS_AT_ONCE", 30)
        patch.setattr(number_rows, "_SHORTEST_MATRIX", 0)
        yield


def record_lines(shape):
    array = np.random.default_rng(0).normal(size=shape) * 10.0 ** (np.arange(shape[-1]) * -5)
    return array, ["record:", "  x:", *"".join(matrices.matrix_text(array, "    ")).splitlines()]


@small_pieces()
@given(array_shapes(min_dims=2, max_dims=5, max_side=3), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_any_shape_reads_back_as_one_array(shape, newline, is_last):
    array, lines = record_lines(shape)
    text = newline.join(lines if is_last else [*lines, "  y: 1", ""])
    assert yaml.safe_load(text)["record"]["x"] == array.tolist()
    np.testing.assert_array_equal(parse(text)[0]["record"]["x"], array, strict=True)
    assert isinstance(parse(text)[0]["record"]["x"], np.ndarray)


SLIPS = [
    lambda line: [],
    lambda line: [line, line],
    lambda line: ["# a note", line],
    lambda line: [line, ""],
    lambda line: [line + " # a note"],
    lambda line: [line + "5"],
    lambda line: [" " + line],
    lambda line: [line[2:]],
    lambda line: [line.replace("- ", "  ", 1)],
    lambda line: [line.replace("  - ", "- - ", 1)],
    lambda line: [line.replace("[", "[0.5, ")],
    lambda line: [line.replace("[", "[[").replace("]", "]]")],
    lambda line: [line.replace("]", "")],
    lambda line: [line.replace("]", ",]")],
    lambda line: [line.replace(", ", ",")],
    lambda line: [line.replace("[", "[{}, ")],
    lambda line: [line.partition("[")[0] + "[]" * ("[" in line)],
    lambda line: [line.replace(", ", ", - ")],
    lambda line: [line.replace("x:", "x: |")],
    lambda line: [line.replace("x:", "x: &anchor")],
]


@small_pieces()
@given(array_shapes(min_dims=2, max_dims=4, max_side=3), st.data())
def test_an_edited_array_reads_as_pyyaml_reads_it(shape, data):
    lines = record_lines(shape)[1]
    for slip in data.draw(st.lists(st.sampled_from(SLIPS), min_size=1, max_size=2)):
        at = data.draw(st.integers(1, len(lines) - 1))
        lines[at : at + 1] = slip(lines[at])
    text = "\n".join([*lines, "last: 1"])
    try:
        expected = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError:
        expected = None
    try:
        assert with_lists(parse(text)[0]) == expected
    except nnspec.SpecError as error:
        assert expected is None or "has no value" in str(error) or "given twice" in str(error)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([*HEAD, *ROWS, "    - [1, 2, 3]", *ROWS], r":105: .*weights\[100\].*has 3 value"),
        ([*HEAD, *ROWS, "    - [1, 1e999]", *ROWS], r":105: .*weights\[100\]\[1\].*not a finite"),
        ([*HEAD, *ROWS, "  bais: 0"], ":105: .*unknown key"),
        ([*HEAD, *ROWS, "  name: again"], "on lines 3 and 105"),
        ([*HEAD, *ROWS, "  bias: [1, 2"], ":105: not valid YAML"),
        ([*HEAD[:-1], "  units:", *ROWS], ":4: .*expected a whole number, not a list"),
        (["layers: [{units: 1}]", "input:", *ROWS], ":2: .*has 100 axes"),
    ],
)
def test_mistakes_in_and_after_an_array_keep_their_lines(lines, message):
    with pytest.raises(nnspec.SpecError, match=message):
        nnspec.loads("\n".join(lines))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_record_after_an_array_is_replaced_in_place(newline):
    def text(rows):
        return newline.join([*HEAD, *ROWS, "  bias: 0", "record:", "  input:", *rows, "name: größe # é", ""])

    assert nnspec.loads(text(ROWS)).dumps(record={"input": [1, 2]}) == text(["    - [1.0, 2.0]"])


def peak(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_short_rows_take_a_few_times_their_text_in_memory(tmp_path):
    net, path = nnspec.load("example:xor"), tmp_path / "net.yaml"
    trace = net.trace(np.random.default_rng(0).normal(size=(10_000, 2)))
    net.save(path, record=trace)
    assert nnspec.load(path).verify()
    assert peak(lambda: nnspec.load(path).verify()) < 4 * path.stat().st_size
    assert peak(lambda: net.save(path, record=trace)) < 4 * path.stat().st_size
