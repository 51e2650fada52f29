"""A stream has the bits of the whole sequence, and sequences keep their other promises."""

import copy

import numpy as np
import pytest
from exported_graphs import TRANSFORMER

import nnspec
from nnspec import InputError, SpecError

RANDOM = "seed: 7\ninit: {bias: normal}\ndtype: float32\n"
SEQUENCES = {
    "rnn": "input: [null, 3]\nlayers: [{type: rnn, units: 4}, {type: scale}, {units: 2, activation: softmax}]",
    "stacked": "input: [null, 3]\nlayers: [{type: lstm, units: 5}, {type: gru, units: 4, recurrent_bias: normal}]",
    "fixed length": "input: [70, 3]\nlayers: [{type: gru, units: 4, reset_after: false}, {type: rmsnorm}]",
    "conv": """
input: [null, 3]
layers:
  - {type: transpose, axes: [1, 0]}
  - {type: conv, filters: 4, kernel: 3, dilation: 2, padding: [[4, 0]], activation: relu}
  - {type: batchnorm, mean: normal}
  - {type: conv, filters: 4, kernel: 1}
  - {type: transpose, axes: [1, 0]}
  - {type: reshape, shape: [-1, 2, 2]}
  - {type: reduce, by: max, axes: 1}
""",
}
SEQUENCES = {name: RANDOM + text for name, text in SEQUENCES.items()}
SEQUENCES["transformer"] = TRANSFORMER.replace("tokens: 20", "tokens: 70")


def load(text, engine=None):
    return nnspec.loads(RANDOM + text, engine=engine)


def sequences(net, rows=3, steps=70):
    rng = np.random.default_rng(0)
    return rng.integers(5, size=(rows, steps)) if net.graph.tokens else rng.normal(size=(rows, steps, 3))


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_stream_has_the_bits_of_the_whole_sequence(name, engine):
    net = nnspec.loads(SEQUENCES[name], engine=engine)
    x, stream = sequences(net), net.stream()
    whole = nnspec.loads(SEQUENCES[name], engine="numpy")(x)
    assert np.stack([stream(frame) for frame in x[0]]).tobytes() == whole[0].tobytes()
    stream.reset()
    assert np.stack([stream(x[:, step]) for step in range(40)], 1).tobytes() == whole[:, :40].tobytes()


@pytest.mark.parametrize("name", ["stacked", "conv", "transformer"])
def test_a_causal_position_has_the_same_bits_at_any_length(name, engine):
    net = nnspec.loads(SEQUENCES[name], engine=engine)
    whole = net(x := sequences(net))
    for steps in (1, 2, 17):
        assert net(x[:, :steps]).tobytes() == whole[:, :steps].tobytes()


@pytest.mark.parametrize(
    "end", ["{type: lstm, units: 2, keep: last}", "{type: rnn, units: 2}, {type: slice, start: -1}"]
)
def test_what_is_left_at_the_end_is_given_for_every_frame(end):
    net = load(f"input: [null, 3]\nlayers: [{end}, {{units: 1}}]")
    x, stream = sequences(net, 1, 5)[0], net.stream()
    assert [stream(frame).tobytes() for frame in x] == [net(x[: n + 1]).tobytes() for n in range(5)]


def test_a_convolution_streams_along_its_last_axis():
    net = load("input: [3, 9]\nlayers: [{type: conv, filters: 2, kernel: 2, padding: [[1, 0]]}]")
    x, stream = sequences(net, 1, 9)[0], net.stream()
    assert np.stack([stream(frame) for frame in x], 1).tobytes() == net(x.T).tobytes()


def test_a_state_passed_in_and_out():
    net = load("""
inputs: {x: [null, 3], h: 4, c: 4}
layers: [{type: lstm, name: cell, from: x, units: 4, state: [h, c]}]
outputs: {y: cell, new_h: cell.last, new_c: cell.last_cell}
""")
    x, zeros, ones = sequences(net, 1, 6)[0], np.zeros(4), np.ones(4)
    chunks = net.stream(carry={"new_h": "h", "new_c": "c"})
    assert np.concatenate([chunks(x[:2]), chunks(x[2:])]).tobytes() == net(x, zeros, zeros)["y"].tobytes()
    frames = net.stream()
    assert (
        np.stack([frames(frame, ones, -ones)["y"] for frame in x]).tobytes()
        == net(x, ones, -ones)["y"].tobytes()
    )
    with pytest.raises(InputError, match="from outputs to inputs, and there is no output 'h'"):
        net.stream(carry={"h": "new_h"})


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ("{type: gru, units: 2, reverse: true}", "gru1: it runs in reverse"),
        ("{type: attention}", "only causal attention"),
        ("{type: activation, activation: {type: softmax, axis: 0}}", "mixes the steps"),
        ("{type: reduce, axes: 0}", "mixes the steps"),
        ("{type: flatten}", "mixes the steps"),
        ("{type: slice, stop: 1}", "only the last step"),
        ("{type: slice, start: 1, stop: 2}", "only the last step"),
        ("{type: slice, name: end, start: -1}, {type: add, from: [input, end]}", "reads the sequence's end"),
        ("{type: transpose, axes: [1, 0]}, {type: conv, filters: 1, kernel: 3, padding: 1}", r"\[\[2, 0\]\]"),
        ("{type: transpose, axes: [1, 0]}, {type: conv, filters: 1, kernel: 5}", r"\[\[4, 0\]\]"),
    ],
)
def test_what_cannot_stream(layers, cause):
    with pytest.raises(InputError, match=f"cannot stream: .*{cause}"):
        load(f"input: [null, 3]\nlayers: [{layers}]").stream()


def test_tokens():
    net = nnspec.loads(TRANSFORMER)
    expected = net([1, 0, 4]).tobytes()
    assert {net(x).tobytes() for x in ("bae", "b a e", "b,a,e", ["b", "a", "e"], ["bae"])} == {expected}
    stream = net.stream()
    assert b"".join(stream(word).tobytes() for word in "bae") == expected
    for bad, cause in (
        ([0, 5], "holds 5 in row 1"),
        ([[0], [0.5]], "0.5 in row 2"),
        ([-1], "from 0 to 4"),
        ("az", "no token 'z'"),
    ):
        with pytest.raises(InputError, match=cause):
            net(bad)
    with pytest.raises(InputError, match="20 positions, too few for 21 steps"):
        net([0] * 21)
    computed = load("input: 1\nlayers: [{type: scale, factor: 2}, {type: embedding, tokens: 3, units: 1}]")
    with pytest.raises(InputError, match=r"scale1\.out holds 4"):
        computed([2])


@pytest.mark.parametrize("junk", [1e30, np.inf, np.nan])
@pytest.mark.parametrize(
    "layer", ["{type: attention, from: x, mask: keep}", "{type: lstm, from: x, units: 3, mask: keep}"]
)
def test_a_masked_position_never_changes_a_result(layer, junk, engine):
    net = load(f"inputs: {{x: [null, 3], keep: [null]}}\nlayers: [{layer}]", engine)
    x = sequences(net, 1, 5)[0]
    padded = np.insert(x, [0, 2, 5], junk, axis=0)
    keep = np.insert(np.ones(5), [0, 2, 5], 0)
    assert net(padded, keep)[keep == 1].tobytes() == net(x, np.ones(5)).tobytes()


@pytest.mark.parametrize("junk", [np.inf, np.nan])
@pytest.mark.parametrize("kind", ["rnn, units: 2", "lstm, units: 2", "gru, units: 2", "attention"])
def test_a_masked_position_never_changes_a_gradient(kind, junk, engine):
    layers = f"{{type: {kind}, from: x, mask: keep}}, {{type: slice, start: -1}}, {{type: reduce}}"
    net = load(f"inputs: {{x: [null, 3], keep: [null]}}\nlayers: [{layers}]", engine)
    x, keep = sequences(net, 1, 5)[0], np.insert(np.ones(5), [0, 2], 0)
    padded = net.trace({"x": np.insert(x, [0, 2], junk, axis=0), "keep": keep}, gradients=True)
    plain = net.trace({"x": x, "keep": np.ones(5)}, gradients=True)
    for name in net.weights:
        assert padded[f"{name}.grad"].tobytes() == plain[f"{name}.grad"].tobytes()
    assert padded["input.x.grad"].tolist() == np.insert(plain["input.x.grad"], [0, 2], 0, axis=1).tolist()


def test_the_order_of_given_gates_is_never_guessed():
    with pytest.raises(SpecError, match="add `gates`: ifgo for PyTorch"):
        nnspec.loads(
            "{input: [2, 1], layers: [{type: lstm, weights: [[1], [2], [3], [4]], recurrent_weights: 0}]}"
        )
    seeded = nnspec.loads(SEQUENCES["stacked"])
    assert nnspec.loads(seeded.dumps(explicit=True)).fingerprint == seeded.fingerprint


@pytest.mark.parametrize(
    "layer",
    ["type: attention, scale: 1e39", "type: gru, units: 1, gate_activation: {type: elu, alpha: 1e39}"],
)
def test_options_must_fit_the_dtype(layer):
    with pytest.raises(SpecError, match="too large for float32"):
        load(f"input: [2, 2]\nlayers: [{{{layer}}}]")


def test_steps_do_not_grow_with_the_length():
    counts = [len(nnspec.loads(SEQUENCES["stacked"].replace("null", n)).graph.steps) for n in ("2", "100000")]
    assert counts[0] == counts[1]


def test_the_handmade_transformer_gets_27_of_27():
    net, text = nnspec.load("example:handmade_transformer"), "aab" * 10
    assert "".join("ab"[net(text[:n][-5:])[-1].argmax()] for n in range(2, 29)) == text[2:29]


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_copy_goes_on_by_itself(copied, engine):
    net = load("input: [null, 3]\nlayers: [{type: lstm, units: 4}, {type: attention, causal: true}]", engine)
    first, second = np.random.default_rng(0).normal(size=(2, 40, 3)).astype(net.dtype)
    second[:5], stream = first[:5], net.stream()
    start = [stream(frame) for frame in first[:5]]
    twin = copied(stream)
    rest = [(stream(one), twin(other)) for one, other in zip(first[5:], second[5:], strict=True)]
    for frames, found in zip((first, second), zip(*rest, strict=True), strict=True):
        assert np.stack([*start, *found]).tobytes() == net(frames).tobytes()


def test_a_network_without_steps_is_pointed_to_carry():
    with pytest.raises(InputError, match=r"no layer keeps a state; .* give `carry`"):
        load("inputs: {x: 2, h: 2}\nlayers: [{type: concat, from: [x, h]}, {units: 2}]").stream()


def test_a_constant_mask_stays_as_it_is_in_training():
    net = load("""input: [2, 2]
loss: mse
layers: [{type: constant, name: m, value: [[1, 0], [1, 1]]}, {type: attention, name: a, from: input, mask: m}]""")
    trained = net.train(np.eye(2), np.ones((2, 2)), epochs=1)
    assert trained.weights["m.value"].tolist() == [[1, 0], [1, 1]]
    assert (trained.weights["a.output_bias"] != net.weights["a.output_bias"]).all()


def test_a_mask_for_one_length_cannot_stream():
    layers = "{type: constant, name: m, value: 1, shape: [4, 4]}, {type: attention, from: input, mask: m}"
    with pytest.raises(InputError, match=r"with only a few steps, layer attention1: mask: .*\[2, 2\]"):
        load(f"input: [4, 2]\nlayers: [{layers}]").stream()


def test_a_wrong_token_is_refused_after_many_right_ones(engine):
    net = load("input: 3\nlayers: [{type: embedding, tokens: 5, units: 2}]", engine)
    first = net([4, 0, 1])
    assert [net([4, 0, 1]).tobytes() for _ in range(2)] == [first.tobytes()] * 2
    for wrong in ([5, 0, 1], [0.5, 0, 1], np.array([-1, 0, 1], net.dtype)):
        with pytest.raises(nnspec.InputError, match="token"):
            net(wrong)
