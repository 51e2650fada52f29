"""Several inputs and outputs, free lengths, shared parameters, blocks, and more ways to give a parameter."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec import InputError, SpecError

AGENT = """
seed: 3
inputs:
  picture: [2, 3]
  speed: {names: [vx, vy]}
layers:
  - {type: flatten, name: flat, from: picture}
  - {type: concat, name: both, from: [flat, speed]}
  - {name: policy, units: 2, activation: softmax}
  - {name: critic, from: both, units: 1}
outputs:
  action: {from: policy, names: [left, right], loss: cross_entropy}
  value: {from: critic, loss: mse}
  logits: policy.pre
"""
RNG = np.random.default_rng(0)
PICTURES, SPEEDS = RNG.normal(size=(4, 2, 3)), RNG.normal(size=(4, 2))
TARGETS = {"action": ["left", "right", "right", "left"], "value": [1, 2, 3, 4]}


def same(first, second):
    return list(first) == list(second) and all(first[key].tobytes() == second[key].tobytes() for key in first)


def test_several_ends(engine):
    net = nnspec.loads(AGENT, engine=engine)
    assert net.inputs == {"picture": (2, 3), "speed": (2,)}
    assert net.outputs == {"action": (2,), "value": (1,), "logits": (2,)}
    both, found = np.hstack([PICTURES.reshape(4, 6), SPEEDS]), net(PICTURES, SPEEDS)
    np.testing.assert_allclose(found["value"], both @ net.weights["critic.weights"].T)
    np.testing.assert_allclose(found["logits"], both @ net.weights["policy.weights"].T)
    frame = pd.DataFrame({"vy": SPEEDS[:, 1], "vx": SPEEDS[:, 0]})
    assert same(net({"speed": frame, "picture": PICTURES}), found)
    assert same(net(PICTURES[1], SPEEDS[1]), {key: rows[1] for key, rows in found.items()})


def test_the_loss_and_its_gradients_are_pytorchs(engine):
    torch = pytest.importorskip("torch")
    net = nnspec.loads(AGENT, engine=engine)
    trace = net.trace((PICTURES, SPEEDS), TARGETS, gradients=True)
    picture, speed, policy, critic = leaves = [
        torch.tensor(array, requires_grad=True)
        for array in (PICTURES, SPEEDS, net.weights["policy.weights"], net.weights["critic.weights"])
    ]
    both = torch.cat([picture.flatten(1), speed], 1)
    loss = torch.nn.functional.cross_entropy(both @ policy.T, torch.tensor([0, 1, 1, 0]))
    loss = loss + ((both @ critic.T - torch.arange(1, 5)[:, None]) ** 2).mean()
    loss.backward()
    assert trace["loss"] == pytest.approx(loss.item())
    assert trace["target.action"].tolist() == [[1, 0], [0, 1], [0, 1], [1, 0]]
    for name, leaf in zip(
        ("input.picture", "input.speed", "policy.weights", "critic.weights"), leaves, strict=True
    ):
        np.testing.assert_allclose(trace[f"{name}.grad"], leaf.grad)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ((PICTURES,), "takes 2 inputs: picture, speed"),
        ((PICTURES, SPEEDS, SPEEDS), "takes 2 inputs, not 3"),
        ((SPEEDS, PICTURES), r"input picture has shape \[4, 2\]"),
        ((PICTURES, SPEEDS[:3]), "picture has 4, speed has 3"),
        (({"picture": PICTURES, "sped": SPEEDS},), "'speed' is missing; the mapping has 'picture', 'sped'"),
    ],
)
def test_inputs_that_do_not_fit(given, cause):
    with pytest.raises(InputError, match=cause):
        nnspec.loads(AGENT)(*given)


def test_a_frame_with_a_column_for_each_input():
    net = nnspec.loads(
        "{inputs: {a: 1, b: 1}, layers: [{type: concat, from: [a, b]}, {weights: [[1, 100]]}]}"
    )
    assert net(pd.DataFrame({"b": [2, 4], "a": [1, 3]})).tolist() == [[201], [403]]
    assert net(1, 2).tolist() == net({"b": 2, "a": 1}).tolist() == [201]


FREE = """
seed: 1
input: [2, null]
layers:
  - {type: scale, factor: 2, axis: 1}
  - {type: conv, name: edge, filters: 3, kernel: 3, stride: 2, padding: same}
  - {type: max_pool, name: pool}
  - {name: last, units: 1}
outputs: {steps: edge, score: {from: last, loss: mse}}
"""
TIED = """
seed: 1
input: 3
layers:
  - {name: encode, units: 2, activation: tanh}
  - {name: decode, weights: {same_as: encode.weights, transpose: true}}
loss: mse
"""
BLOCKS = """
seed: 1
input: 3
layers:
  - type: block
    name: stage
    repeat: 2
    layers:
      - {name: inner, units: 3, activation: tanh}
      - {type: add, from: [input, inner]}
  - {name: head, units: 2}
  - {type: concat, from: [stage, head]}
loss: mse
"""


@pytest.mark.parametrize("length", [1, 2, 7, 100])
def test_free_lengths_have_the_bits_of_fixed_ones(length, engine):
    free, x = nnspec.loads(FREE, engine=engine), np.random.default_rng(length).normal(size=(3, 2, length))
    fixed = nnspec.loads(FREE.replace("null", str(length)))
    assert (free.inputs, free.outputs) == ({"input": (2, None)}, {"steps": (3, None), "score": (1,)})
    assert same(free(x), fixed(x)) and same(free(x[0]), fixed(x[0]))
    assert free.trace(x, [1, 2, 3], gradients=True) == fixed.trace(x, [1, 2, 3], gradients=True)


def test_what_a_free_length_cannot_do():
    with pytest.raises(SpecError, match="layer dense1: the shape of its weights would follow a free length"):
        nnspec.loads("{seed: 1, input: [null], layers: [{units: 2}]}")
    net = nnspec.loads("{input: [1, null], layers: [{type: max_pool, size: 100}]}")
    with pytest.raises(InputError, match=r"cannot take rows of shape \[1, 5\]: layer max_pool1: its window"):
        net(np.ones((1, 5)))
    assert net.outputs == {"output": (1, None)}
    assert net(np.arange(200.0)).tolist() == [[99, 199]]


def test_a_shared_parameter_has_one_gradient(engine):
    torch = pytest.importorskip("torch")
    net, x = nnspec.loads(TIED, engine=engine), RNG.normal(size=(5, 3))
    assert list(net.weights) == ["encode.weights", "encode.bias", "decode.bias"]
    weights, rows = torch.tensor(net.weights["encode.weights"], requires_grad=True), torch.tensor(x)
    ((torch.tanh(rows @ weights.T) @ weights - rows) ** 2).mean().backward()
    np.testing.assert_allclose(net.trace(x, x, gradients=True)["encode.weights.grad"], weights.grad)
    assert "same_as" in net.train(x, x, epochs=2).dumps()


def test_a_block_is_its_layers_written_out():
    def turn(number, source):
        name = f"stage_{number}_inner"
        inner = {"name": name, "units": 3, "activation": "tanh"}
        return [inner, {"type": "add", "name": f"stage_{number}_add1", "from": [source, name]}]

    layers = [*turn(0, "input"), *turn(1, "stage_0_add1"), {"name": "head", "units": 2}]
    layers.append({"type": "concat", "from": ["stage_1_add1", "head"]})
    plain = nnspec.Network(nnspec.ModelSpec(seed=1, input=3, layers=layers))
    assert nnspec.loads(BLOCKS).fingerprint == plain.fingerprint


def test_a_turns_number_in_keys_and_slices_of_stored_arrays(tmp_path):
    stored = {f"h.{n}.both": np.arange(6.0).reshape(2, 3) + n for n in range(2)}
    np.savez(tmp_path / "model.npz", **stored)
    (spec := tmp_path / "net.yaml").write_text("""
        layout: out_in
        input: 2
        layers:
          - type: block
            repeat: 2
            layers:
              - weights: {file: model.npz, key: h.$turn.both, slice: ":, 0:2"}
                bias: {file: model.npz, key: h.$turn.both, slice: ":, 2"}
    """)
    net, expected = nnspec.load(spec), np.array([1.0, -1])
    for array in stored.values():
        expected = array[:, :2] @ expected + array[:, 2]
    assert net([1, -1]).tolist() == expected.tolist()
    net.save(tmp_path / "near.json")
    assert "$turn" in (tmp_path / "near.json").read_text()
    (tmp_path / "far").mkdir()
    net.save(tmp_path / "far" / "net.yaml")
    assert nnspec.load(tmp_path / "far" / "net.yaml").fingerprint == net.fingerprint


@pytest.mark.parametrize("suffix", [".yaml", ".json", ".npz"])
@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize(
    ("text", "x", "target"),
    [
        (AGENT, (PICTURES, SPEEDS), TARGETS),
        (FREE, PICTURES, [1, 2, 3, 4]),
        (TIED, PICTURES[0], PICTURES[1]),
        (BLOCKS, PICTURES[0], np.ones((2, 5))),
    ],
    ids=["agent", "free", "tied", "blocks"],
)
def test_saved_and_read_back(text, x, target, explicit, suffix, tmp_path):
    net = nnspec.Network(nnspec.loads(text).spec)
    trace = net.trace(x, target, gradients=True)
    net.save(path := tmp_path / f"net{suffix}", record=trace, explicit=explicit)
    read = pickle.loads(pickle.dumps(nnspec.load(path)))
    assert read.fingerprint == net.fingerprint and dict(read.record).keys() == dict(trace).keys()
    assert read.verify().checked > 0 and read.verify()
    assert read.spec.nnspec == (1 if text is BLOCKS and explicit else 2)


@pytest.mark.parametrize(
    ("weights", "bias"),
    [
        ("{file: w.csv}", "{file: column.csv}"),
        ("{file: sheet.csv}", "{file: row.csv, header: false}"),
        ("{file: named.json, key: fc.weight}", "{file: named.json, key: fc.bias}"),
        ("{file: list.json, slice: 0}", "{file: list.json, slice: 1}"),
        ("[[1/2, 4/2, 3], [4, 5, −3/2]]", "[[0], [1]]"),
    ],
)
def test_parameters_in_other_forms(weights, bias, tmp_path):
    matrix = [[0.5, 2, 3], [4, 5, -1.5]]
    files = {
        "w.csv": "0.5,2,3\n4,5,-1.5\n",
        "sheet.csv": "\ufeffa;b;c\r\n0,5;2;3\r\n4;5;-1,5\r\n",
        "column.csv": "0.0\n1.0\n",
        "row.csv": "0,1\n",
        "named.json": json.dumps({"fc": {"weight": matrix, "bias": [0, 1]}}),
        "list.json": json.dumps([matrix, [0, 1]]),
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    net = nnspec.loads(f"{{input: 3, layers: [{{weights: {weights}, bias: {bias}}}]}}", folder=tmp_path)
    assert net([2, 1, 2]).tolist() == [9, 11]


def test_a_matrix_with_a_gap_is_not_told_to_drop_rows(tmp_path):
    (tmp_path / "w.csv").write_text("1,2\n3,\n")
    with pytest.raises(SpecError, match=r"the cell is empty; correct it$"):
        nnspec.loads("{input: 2, layers: [{weights: {file: w.csv}, bias: false}]}", folder=tmp_path)


def test_rounded_draws():
    text = "{seed: 5, input: 40, layers: [{units: 9, weights: {type: uniform, low: -3, high: 3DECIMALS}}]}"
    plain, whole = (
        nnspec.loads(text.replace("DECIMALS", d)).weights["dense1.weights"] for d in ("", ", decimals: 0")
    )
    assert whole.tolist() == [[round(value) for value in row] for row in plain.tolist()]
    assert not np.signbit(whole[whole == 0]).any()


def test_gradients_without_a_loss_are_the_outputs():
    net = nnspec.loads("{input: 2, layers: [{weights: [[3, -4]]}]}")
    trace = net.trace([[1, 2], [10, 20]], gradients=True)
    assert trace["input.grad"].tolist() == [[3, -4]] * 2
    assert trace["dense1.weights.grad"].tolist() == [[11, 22]]
    assert nnspec.loads(net.dumps(record=trace)).verify()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{input: 1, inputs: {a: 1}, layers: [{units: 1}]}", "inputs: stands in place of `input`"),
        ("{inputs: {a: 1, b: 1}, layers: [{type: flatten}]}", "several inputs; say which"),
        ("{inputs: {a: 1}, layers: [{type: flatten, name: a}]}", "an input is called 'a' too"),
        ("{inputs: {a: [0]}, layers: [{type: flatten}]}", r"inputs.a\[0\]: must be at least 1"),
        (
            "{input: 1, layers: [{type: flatten}], outputs: {y: flaten1}}",
            "outputs.y.from: .*did you mean 'flatten1'",
        ),
        (
            "{input: 1, layers: [{type: flatten}], outputs: {y: flatten1.pre}}",
            "a trace has no 'flatten1.pre'",
        ),
        (TIED.replace(", transpose: true", ""), "fits the other way round, so change `transpose`"),
        (TIED.replace("encode.weights", "encode.weight"), "did you mean 'encode.weights'"),
        (BLOCKS.replace("name: stage", "name: input"), "an input or a block is called .input. too"),
        (BLOCKS.replace("units: 3", "unit: 3"), "<text>:9: layer inner in stage: unit: unknown key"),
        (BLOCKS.replace("units: 3", "units: 4"), "<text>:10: layer stage_0_add1: from: cannot join"),
        ("{input: 1, layers: [{weights: [[1/0]]}]}", "1/0 divides by zero"),
        (TIED.replace("encode.weights", "decode.bias"), "not its own"),
        ("{input: 1, layers: [{type: formula, formula: max(x, 0)}]}", "a comma needs quotes"),
        ("{input: 1, layers: [{formula: x + 1}]}", "add `type: formula`"),
        ("{input: 1, layers: [{repeat: 2, layers: [{units: 1}]}]}", "add `type: block`"),
        ("{inputs: {a: 1}, layers: [{type: flatten, from: input.a}]}", "from: only a trace .*; write 'a'"),
        ("{input: [2, 2], layers: [{type: attention, mask: causal}]}", "mask: there is no layer 'causal'"),
        ("{input: [null], layers: [{type: rnn, units: 1}]}", r"\[32\].*a free length was tried as 32"),
    ],
)
def test_errors(text, cause):
    with pytest.raises(SpecError, match=cause):
        nnspec.loads(text)


def test_blocks_cannot_multiply_past_the_limit():
    inner = {"type": "block", "repeat": 10**9, "layers": [{"type": "flatten"}]}
    with pytest.raises(nnspec.LimitError, match="layers"):
        nnspec.Network(
            nnspec.ModelSpec(input=1, layers=[{"type": "block", "repeat": 10**9, "layers": [inner]}])
        )


def test_selecting_outputs_and_fixing_shapes(tmp_path):
    (agent := tmp_path / "agent.yaml").write_text(AGENT)
    critic = nnspec.load(agent, outputs=["value"])
    assert [node.name for node in critic.layers] == ["flat", "both", "critic"]
    assert critic(PICTURES, SPEEDS).tobytes() == nnspec.load(agent)(PICTURES, SPEEDS)["value"].tobytes()
    (free := tmp_path / "free.yaml").write_text(FREE)
    assert nnspec.load(free, shapes=[(1, 2, 9)]).outputs == {"steps": (3, 5), "score": (1,)}
    with pytest.raises(InputError, match="no output 'valu'; did you mean 'value'"):
        nnspec.load(agent, outputs=["valu"])
