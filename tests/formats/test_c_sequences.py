"""The C export of sequences: whole, and a step at a time."""

import re

import numpy as np
import pytest
from c_exports import called, saved, selftest
from exported_graphs import TRANSFORMER, random_attention, random_recurrent, rows_for
from random_networks import network

import nnspec

RANDOM = "seed: 7\ndtype: float32\ninit: {bias: normal}\n"
STREAMS = {
    "stacked": "input: [null, 3]\nlayers: [{type: lstm, units: 40}, {type: gru, units: 48}, {units: 300}]",
    "classifier": "input: [null, 3]\nlayers: [{type: rnn, units: 4, keep: last}, {units: 2, activation: softmax}]",
    "stateless": "input: [null, 3]\nlayers: [{units: 2}]",
    "conv": """
input: [3, null]
layers:
  - {type: conv, filters: 4, kernel: 3, dilation: 2, padding: [[4, 0]], activation: relu}
  - {type: scale, factor: 2}
  - {type: conv, filters: 2, kernel: 2, padding: [[1, 0]]}
""",
    "started and masked": """
inputs: {x: [null, 3], keep: [null], h: 1, c: 1}
layers: [{type: lstm, name: state, from: x, units: 1, state: [h, c], mask: keep}]
outputs: {y: state, gate: state.forget_gate, last: state.last_cell}
""",
    "computed tokens": "input: [null]\nlayers: [{type: scale, shift: 1}, {type: embedding, tokens: 9, units: 2}]",
}
STREAMS = {name: RANDOM + text for name, text in STREAMS.items()} | {"transformer": TRANSFORMER}


def macros(path):
    return {name: int(n) for name, n in re.findall(r"#define NET_(\w+) (\d+)", path.read_text("utf-8"))}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("random", [random_recurrent, random_attention])
def test_values_and_gradients(random, seed, tmp_path):
    data = random(np.random.default_rng(seed))
    net = network(data | {"outputs": data["outputs"] | {"y": {"from": data["outputs"]["y"], "loss": "mse"}}})
    x = rows_for(net, 4)
    target = np.ones_like(net.trace(x)["output.y"])
    assert selftest(saved(net, tmp_path, record=net.trace(x, {"y": target}, gradients=True))) == 0


@pytest.mark.parametrize("length", ["null", "5"])
@pytest.mark.parametrize("name", STREAMS)
def test_streams(name, length, tmp_path):
    path = saved(nnspec.loads(STREAMS[name].replace("null", length)), tmp_path)
    assert ("WORK" in macros(path)) == (length != "null")
    assert ("STATE" in macros(path)) == (length == "null" or name not in ("stateless", "computed tokens"))
    assert selftest(path, "clang" if length == "null" else "gcc", "-std=c99") == 0


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("stacked", "state[i] = 0;", "state[i] += 0;"),
        ("classifier", "state[i] = 0;", "state[i] = 1;"),
        ("transformer", "+ 1.0f;", "+ 0.0f;"),
    ],
)
def test_the_selftest_notices_a_wrong_state(name, right, wrong, tmp_path):
    path = saved(nnspec.loads(STREAMS[name]), tmp_path)
    path.write_text(path.read_text("utf-8").replace(right, wrong), "utf-8")
    assert selftest(path) == 1


def test_two_sequences_side_by_side_and_what_a_step_refuses(tmp_path):
    net = nnspec.loads(TRANSFORMER)
    printed = called(
        saved(net, tmp_path),
        """float state[2][NET_STATE], work[NET_STEP_WORK], output[NET_STEP_OUTPUTS], bad[] = {-1, 5, 0.5f};
        net_reset(state[0]), net_reset(state[1]);
        for (int t = 0; t < 2 * NET_MOST_STEPS; t++) {
            float token = (float)(t * t / 3 % 5);
            for (int i = 0; i < NET_STEP_WORK; i++) work[i] = 1e30f;
            if (net_step(&token, output, state[t % 2], work) || !net_step(bad + t % 3, output, state[0], work))
                return 1;
            for (int i = 0; i < NET_STEP_OUTPUTS; i++) printf("%.9g ", output[i]);
        }
        return !net_step((float[]){0}, output, state[0], work);""",
    )
    tokens = (np.arange(40) ** 2 // 3 % 5).reshape(20, 2)
    assert np.array(printed, np.float32).tobytes() == net(tokens.T).swapaxes(0, 1).tobytes()


def test_a_token_out_of_range_gives_nan_and_reads_nothing(tmp_path):
    net = nnspec.loads("{input: 7, layers: [{type: embedding, weights: [[10], [20]]}]}")
    printed = called(
        saved(net, tmp_path),
        """volatile double zero = 0;
        double input[] = {1, -1, 2, 0.5, 1e300, zero / zero, 0}, output[7], work[NET_WORK];
        net_run(input, output, work);
        for (int i = 0; i < 7; i++) printf("%g ", output[i]);""",
    )
    np.testing.assert_array_equal(np.array(printed, float), [20, *[np.nan] * 5, 10])


def test_the_file_does_not_grow_with_the_length(tmp_path):
    layers = "[{type: lstm, units: 4}, {type: gru, units: 4}, {type: attention, causal: true}]"
    sizes = [
        saved(nnspec.loads(f"{RANDOM}input: [{n}, 3]\nlayers: {layers}"), tmp_path).stat().st_size
        for n in (1500, 500)  # Both are long enough for all sums to advance side by side.
    ]
    assert sizes[0] < 1.02 * sizes[1]
    assert selftest(tmp_path / "net.c", "gcc", "-O1") == 0


@pytest.mark.parametrize("name", ["stacked", "transformer"])
def test_the_stream_reads_the_weights_of_the_whole_sequence(name, tmp_path):
    net = nnspec.loads(STREAMS[name].replace("null", "9"))
    shipped = saved(net, tmp_path).read_text("utf-8").partition("---- The self-test")[0]
    sizes = re.findall(r"static const nn_real \w+\[(\d+)\]", shipped)
    assert sorted(map(int, sizes)) == sorted(values.size for values in net.weights.values())


def test_how_many_steps_attention_keeps(tmp_path):
    text = RANDOM + "input: [null, 2]\nlayers: [{type: attention, causal: true}]"
    with pytest.raises(nnspec.FileError, match=r"--shape 1,32,2.*attention keeps every step"):
        saved(nnspec.loads(text), tmp_path)
    assert macros(saved(nnspec.loads(text.replace("null", "7")), tmp_path))["MOST_STEPS"] == 7
    net = nnspec.loads(TRANSFORMER)
    found = macros(saved(net, tmp_path, record=net.trace("abc")))
    assert (found["INPUTS"], found["MOST_STEPS"]) == (3, 20)
