"""YAML as people write it, and as other readers read what nnspec writes."""

import json

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from random_networks import network

import nnspec
from nnspec.formats.yaml.parser import parse

SPEC = """\
# größe: a comment
name: plain
seed: 1  # the seed
input: 2
layers:
  - name: only
    weights: [[0.123456789, -0.987654321]]  # one neuron
    bias: normal

# the end
"""


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e-3", 1e-3), ("1e5", 1e5), ("-.5", -0.5), ("1e-05", 1e-5), ("−0.5", -0.5), ("010", 10), ("+2.", 2.0)],
)
def test_numbers(text, value):
    net = nnspec.loads(f"input: 2\nlayers: [{{weights: [[{text}, 0.0000000000000000]], bias: {text}}}]")
    assert (net.weights["dense1.weights"][0, 0], net.weights["dense1.bias"][0]) == (value, value)


@pytest.mark.parametrize("name", ["no", "true", "2024-01-01", "1e3", "010", "größe", "हिन्दी"])
def test_names_stay_text(name):
    net = nnspec.loads(
        f"name: {name}\nseed: 0\ninput: {{names: [{name}]}}\nlayers: [{{name: {name}, units: 1}}]"
    )
    assert (net.spec.name, net.input_names, net.layers[0].name) == (name, (name,), name)
    assert yaml.safe_load(net.dumps(explicit=True))["layers"][0]["name"] == name


def test_anchors_and_merges():
    net = nnspec.loads(
        "seed: 0\ninput: 2\nlayers:\n- &l {units: 3, activation: tanh}\n- *l\n- {<<: *l, units: 1}"
    )
    assert [(node.shape, node.layer.activation.type) for node in net.layers] == [((3,), "tanh")] * 2 + [
        ((1,), "tanh")
    ]


def test_lists_of_numbers_in_text_and_comments_are_left_alone():
    row = "[1.50, 2.50, 3.50, 4.50]"
    text = f"# é😀 {row}\r\na: '{row}'\r\nb: |\r\n  {row}\r\nc: x {row}\r\nnames: {row}\r\nd: {row}\r\n"
    assert parse(text)[0] == yaml.safe_load(text) | {"names": ["1.50", "2.50", "3.50", "4.50"]}


@given(
    st.lists(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers(), max_size=9)),
    st.booleans(),
)
def test_the_parser_agrees_with_pyyaml(rows, flow):
    assert parse(yaml.safe_dump({"rows": rows}, default_flow_style=flow))[0] == {"rows": rows}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, newline):
    (tmp_path / "net.YAML").write_bytes(SPEC.replace("\n", newline).encode(encoding))
    assert nnspec.load(tmp_path / "net.YAML").fingerprint == nnspec.loads(SPEC).fingerprint


def test_an_encoding_that_yaml_does_not_allow(tmp_path):
    (tmp_path / "net.yaml").write_bytes(SPEC.encode("cp1252"))
    with pytest.raises(nnspec.FileError, match=r"net\.yaml:1: .*save the file as UTF-8"):
        nnspec.load(tmp_path / "net.yaml")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@given(st.data())
def test_every_float_reads_back_exactly(dtype, data):
    patterns = data.draw(arrays(f"u{np.dtype(dtype).itemsize}", 40, fill=st.nothing())).view(dtype)
    hard = np.array(
        [1e-5, -0.0, 1e16, 1e22, 0.1, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal], dtype
    )
    twice_rounded = np.array([0x15AE43FD], np.uint32).view(np.float32).astype(dtype)  # 7.038531e-26
    values = np.concatenate([patterns[np.isfinite(patterns)], hard, twice_rounded])
    text = network({"dtype": dtype, "input": len(values), "layers": [{"weights": values[None]}]}).dumps()
    (row,) = yaml.safe_load(text)["layers"][0]["weights"]
    assert {type(value) for value in row} == {float}
    assert np.array(row).astype(dtype).tobytes() == values.tobytes()
    assert nnspec.loads(text).weights["dense1.weights"].tobytes() == values.tobytes()


def test_float32_is_written_as_briefly_as_numpy_prints_it():
    values = np.random.default_rng(0).normal(size=(1, 3000)).astype(np.float32)
    text = network({"dtype": "float32", "input": 3000, "layers": [{"weights": values}]}).dumps()
    assert yaml.safe_load(text)["layers"][0]["weights"][0] == [float(str(value)) for value in values[0]]


@given(
    st.text()
    | st.sampled_from(["null", "No", "~", "a: b", "a #b", " a", "1_000", "0x1f", "\x85", "\u2028", "<<"])
)
def test_any_description_survives(tmp_path_factory, text):
    net = network({"description": text, "input": 1, "layers": [{"type": "flatten"}]})
    assert yaml.safe_load(net.dumps())["description"] == nnspec.loads(net.dumps()).spec.description == text
    net.save(path := tmp_path_factory.mktemp("json") / "net.json")
    assert json.loads(path.read_bytes())["description"] == nnspec.load(path).spec.description == text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_recording_keeps_the_authors_text(newline):
    net = nnspec.loads(SPEC.replace("\n", newline))
    recorded = net.dumps(record={"input": [1, 2]})
    record = "record:\n  input:\n    - [1.0, 2.0]\n"
    assert recorded == SPEC.replace("normal\n", f"normal\n{record}").replace("\n", newline)
    again = nnspec.loads(recorded)
    assert again.dumps(record={"input": [3, 2]}) == recorded.replace("[1.0,", "[3.0,")
    assert again.dumps(record={}) == SPEC.replace("\n", newline)


@pytest.mark.parametrize(
    "text",
    [
        "record:\n  input: [5, 5]  # old\n# about the seed\nseed: 1\ninput: 2\nlayers: [{units: 1}]",
        "---\n  seed: 1 # indented\n  input: 2\n  layers:\n  - units: 1\n...\n",
        "seed: 1 # c\ninput: 2\nlayers: [{units: 1}]\ndescription: |\n  two\n  lines\n",
        "{seed: 1, input: 2, # c\n layers: [{units: 1}],}",
        '{"record": {"input": [5, 5]}, # c\n "seed": 1, "input": 2, "layers": [{"units": 1}]}',
        "# c\nseed: 1\ninput: &n 2\nlayers: [{units: *n}]",
    ],
)
def test_recording_into_unusual_layouts(text):
    net = nnspec.loads(text)
    saved = net.dumps(record=(trace := net.trace([[1, 2], [3, 4]])))
    again = nnspec.loads(saved)
    assert (again.record, again.spec.replace(record=None)) == (trace, net.spec.replace(record=None))
    assert "#" in saved
    assert nnspec.loads(again.dumps(record={})).spec == net.spec.replace(record=None)


def test_overrides_change_only_their_keys(tmp_path):
    (tmp_path / "net.yaml").write_text(SPEC, "utf-8", newline="\n")
    saved = nnspec.load(tmp_path / "net.yaml", seed=7, loss="mae").dumps()
    assert saved == SPEC.replace("seed: 1", "seed: 7").replace("normal\n", "normal\nloss: mae\n")


def test_another_seed_drops_the_values_that_it_changes():
    assert list(nnspec.loads(nnspec.load("example:seeded_sigmoid", seed=1).dumps()).record) == ["input"]


@pytest.mark.parametrize(
    "text",
    [
        "input: 1\nlayers: [{type: flatten}]\nloss: mse\nrecord: {input: [1]}#note\n",
        "{input: 1, loss: mse, layers: [{type: flatten}]#note\n}",
    ],
)
def test_a_comment_that_touches_the_place_of_the_record(text):
    net = nnspec.loads(text)
    saved = net.dumps(record=net.trace([2], [5]))
    assert "#note" in saved
    assert nnspec.loads(saved).record["loss"] == 9
