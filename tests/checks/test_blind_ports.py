"""Ports in C and NumPy whose bugs were chosen without a look at what `compare` knows."""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from c_exports import require

import nnspec
from nnspec.checks.compare.descriptions import Sample, trend
from nnspec.checks.compare.solving import solve

ROWS = 4
SEEDED = "seed: 5\ninit: {weights: {type: normal, std: 0.5}, bias: {type: normal, std: 0.5}}"
SPECS = {
    "mlp": """
dtype: float32
input: 8
layers:
  - {name: fc1, units: 6, activation: relu}
  - {name: fc2, units: 6, activation: tanh}
  - {name: fc3, units: 3}""",
    "cnn": """
dtype: float32
input: [2, 6, 6]
layers:
  - {type: conv, name: conv, filters: 3, kernel: 3, padding: 1}
  - {type: batchnorm, name: norm, mean: normal, variance: [0.6, 1.3, 1.9], gamma: [1.5, 0.7, 1.2], beta: -0.4}
  - {type: max_pool, name: pool, size: 2}
  - {type: flatten}
  - {name: head, units: 3}""",
    "recurrent": """
dtype: float32
input: [5, 3]
layers:
  - {type: rnn, name: elman, units: 4}
  - {type: lstm, name: memory, units: 4, gates: ifgo}
  - {name: head, units: 2}""",
    "picture": """
input: [2, 6, 6]
layers:
  - {type: conv, name: conv, filters: 3, kernel: 3, padding: 1, activation: relu}
  - {type: avg_pool, name: pool, size: 2}
  - {type: flatten}
  - {name: head, units: 3}""",
    "sequence": """
input: [5, 3]
layers:
  - {type: gru, name: gru, units: 6, gates: rzn, recurrent_bias: normal}
  - {type: layernorm, name: norm, gamma: {type: uniform, low: 0.5, high: 2}, beta: normal}
  - {type: attention, name: look, heads: 2, causal: true}
  - {name: head, units: 3}""",
    "words": """
input: 3
layers:
  - {type: embedding, name: embed, tokens: 6, units: 3}
  - {type: flatten}
  - {name: fc1, units: 5, activation: tanh}
  - {name: fc2, units: 4, activation: sigmoid}
  - {name: head, units: 3, activation: softmax}
loss: cross_entropy""",
}


@cache
def network(name):
    """A network and its input."""
    rng = np.random.default_rng(7)
    if name == "int8":
        net = nnspec.loads(f"""
rounding: tflite_micro
input: {{shape: [2, 4, 4], quantized: {{scale: 0.02, zero_point: -20}}}}
layers:
  - {{type: conv, name: conv, padding: 1, weights: {rng.integers(-127, 128, (3, 2, 3, 3)).tolist()},
     bias: [900, -1500, 40], weight_scale: [0.007, 0.005, 0.01], quantized: {{scale: 0.05, zero_point: 5}}}}
  - {{type: flatten}}
  - {{name: head, weights: {rng.integers(-127, 128, (4, 48)).tolist()},
     bias: [-700, 30, 1800, 250], weight_scale: 0.004, quantized: {{scale: 0.2, zero_point: -3}}}}""")
        return net, rng.integers(-128, 128, (ROWS, 2, 4, 4))
    net = nnspec.loads(SEEDED + SPECS[name])
    if name == "words":
        return net, np.array([[0, 1, 2], [3, 1, 4], [5, 0, 1], [2, 2, 4]])
    return net, rng.normal(size=(ROWS, *net.input_shape)).round(3).astype(net.dtype)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    require("gcc")
    folder = tmp_path_factory.mktemp("ports")
    lines = []
    for name in ("mlp", "cnn", "recurrent", "int8"):
        net, x = network(name)
        for key, value in {**net.weights, "input": x}.items():
            kind = "int" if name == "int8" and "scale" not in key else "float"
            cells = ", ".join(map(str, value.ravel().tolist()))
            lines.append(f"const {kind} {name}_{key.replace('.', '_')}[] = {{{cells}}};\n")
    (folder / "weights.h").write_text("".join(lines), encoding="utf-8")
    source = Path(__file__).with_name("blind_ports.c")
    subprocess.run(["gcc", source, "-I", folder, "-o", folder / "ports", "-lm"], check=True, timeout=60)
    return folder / "ports"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def picture(w, x, bug):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    z = 0
    for c in range(2):
        part = np.einsum("nrqij,fij->nfrq", windows[:, c], w["conv.weights"][:, c])
        z = part if bug == "last_channel_only" else z + part
    z = z + w["conv.bias"][:, None, None]
    a = np.maximum(z, 0)
    p = (
        a.reshape(-1, 3, 3, 3, 2, 2).mean((4, 5))
        if bug == "pool_reshape"
        else a.reshape(-1, 3, 3, 2, 3, 2).mean((3, 5))
    )
    y = p.reshape(ROWS, -1) @ w["head.weights"].T + w["head.bias"]
    return {"input": x, "conv.pre": z, "conv.out": a, "pool.out": p, "head.out": y}


def sequence(w, x, bug):
    h, states = np.zeros((ROWS, 6)), []
    for t in range(5):
        xr, xz, xn = np.split(x[:, t] @ w["gru.weights"].T + w["gru.bias"], 3, -1)
        hr, hz, hn = np.split(h @ w["gru.recurrent_weights"].T, 3, -1)
        br, bz, bn = np.split(w["gru.recurrent_bias"], 3)
        r, z = sigmoid(xr + hr + br), sigmoid(xz + hz + bz)
        n = np.tanh(xn + r * hn + bn if bug == "biases_merged" else xn + r * (hn + bn))
        h = (1 - z) * n + z * h
        states.append(h)
    g = np.stack(states, 1)
    variance = g.var(-1, keepdims=True, ddof=int(bug == "sample_variance"))
    a = (g - g.mean(-1, keepdims=True)) / np.sqrt(variance + 1e-5) * w["norm.gamma"] + w["norm.beta"]
    q, k, v = (a @ w[f"look.{part}_weights"].T + w[f"look.{part}_bias"] for part in ("query", "key", "value"))
    dump = {"input": x, "gru.out": g, "norm.out": a, "look.query": q, "look.key": k, "look.value": v}
    q, k, v = (
        m.reshape(-1, 2, 5, 3) if bug == "heads_reshape" else m.reshape(-1, 5, 2, 3).swapaxes(1, 2)
        for m in (q, k, v)
    )
    scores = q @ k.swapaxes(2, 3) / np.sqrt(6 if bug == "scale_by_width" else 3)
    p = softmax(scores * np.tri(5) if bug == "mask_multiplied" else np.where(np.tri(5), scores, -np.inf))
    o = (p @ v).swapaxes(1, 2).reshape(-1, 5, 6) @ w["look.output_weights"].T + w["look.output_bias"]
    y = o @ w["head.weights"].T + w["head.bias"]
    return dump | {"look.scores": scores, "look.attention": p, "look.out": o, "head.out": y}


def words(w, x, bug):
    target = np.eye(3)[[0, 2, 1, 2]]
    e = w["embed.weights"][x]
    a0 = e.reshape(ROWS, -1)
    a1 = np.tanh(a0 @ w["fc1.weights"].T + w["fc1.bias"])
    a2 = sigmoid(a1 @ w["fc2.weights"].T + w["fc2.bias"])
    p = softmax(a2 @ w["head.weights"].T + w["head.bias"])
    dump = {"input": x, "target": target, "embed.out": e, "fc1.out": a1, "fc2.out": a2, "head.out": p}
    dump["loss"] = -(target * np.log(p)).sum(1).mean()
    slope1 = 1 - (np.tanh(a1) if bug == "tanh_twice" else a1) ** 2
    delta = (p - target) / ROWS
    for name, a, slope in ("head", a2, a2 * (1 - a2)), ("fc2", a1, slope1), ("fc1", a0, 1):
        dump[f"{name}.pre.grad"] = delta
        dump[f"{name}.weights.grad"] = delta.T @ a
        dump[f"{name}.bias.grad"] = delta.mean(0) if bug == "bias_mean_twice" else delta.sum(0)
        weights = w[f"{name}.weights"] - (0.1 * delta.T @ a if bug == "updated_first" else 0)
        delta = delta @ weights * slope
    table = dump["embed.weights.grad"] = np.zeros((6, 3))
    if bug == "repeats_lost":
        table[x] += delta.reshape(e.shape)
    else:
        np.add.at(table, x, delta.reshape(e.shape))
    return dump


IN_NUMPY = {"picture": picture, "sequence": sequence, "words": words}

# A bug's network, the layers that have it, and words from its cause.
BUGS = {
    "sum_not_reset": ("mlp", "fc1", "sum is not reset"),
    "row_stride": ("mlp", "fc1", "read with 6 values"),
    "one_buffer": ("mlp", "fc2", "sums overwrite the input"),
    "border_wraps": ("cnn", "conv", "flat index"),
    "bias_per_channel": ("cnn", "conv", "added twice"),
    "no_sqrt": ("cnn", "norm", "no square root"),
    "flt_min": ("cnn", "pool", "largest of 0"),
    "pool_stride": ("cnn", "pool", "stride is 1"),
    "state_in_place": ("recurrent", "elman", "updated in place"),
    "state_kept": ("recurrent", "memory", "state is not reset"),
    "no_saturation": ("int8", "conv", "wrap"),
    "pads_with_0": ("int8", "conv", "padding counts as 0 in place of the zero point"),
    "one_multiplier": ("int8", "conv", "first weight_scale"),
    "last_channel_only": ("picture", "conv", "first channel is left out"),
    "pool_reshape": ("picture", "pool", "4 consecutive values"),
    "biases_merged": ("sequence", "gru", "outside the reset gate"),
    "sample_variance": ("sequence", "norm", "n − 1 = 5"),
    "heads_reshape": ("sequence", "look", "reshape alone"),
    "scale_by_width": ("sequence", "look", "1/√6"),
    "mask_multiplied": ("sequence", "look", "set to 0"),
    "updated_first": ("words", "fc1 fc2 head", "weights are updated"),
    "tanh_twice": ("words", "fc1", "value after it"),
    "bias_mean_twice": ("words", "fc1 fc2 head", "once too often"),
    "repeats_lost": ("words", "embed", "repeated in the batch"),
}


@pytest.fixture
def compare(request, tmp_path):
    def run(name, bug):
        net, x = network(name)
        if name in IN_NUMPY:
            return net.compare(IN_NUMPY[name](net.weights, x, bug))
        command = [request.getfixturevalue("program"), name, bug]
        (tmp_path / "dump.txt").write_bytes(subprocess.check_output(command, timeout=60))
        return net.compare(tmp_path / "dump.txt")

    return run


@pytest.mark.parametrize("name", dict.fromkeys(name for name, _, _ in BUGS.values()))
def test_a_sound_port_passes(compare, name):
    assert compare(name, "none")


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_is_placed_and_gets_no_false_cause(compare, bug):
    name, layers, words = BUGS[bug]
    findings = compare(name, bug).findings
    assert [finding.layer for finding in findings] == layers.split()
    for finding in findings:
        assert words in finding.detail


def test_a_dumped_value_is_not_solved_for():
    net, x = network("sequence")
    dump = sequence(net.weights, x, "none")
    dump["head.out"][3, 4, 2] += 0.25
    (finding,) = net.compare(dump).findings
    assert "solved for" not in finding.detail


def test_solving_needs_a_spare_value_that_the_unknowns_reach():
    blocks = np.kron(np.eye(8), [[1.0, 2.0], [3.0, -1.0]])
    port = np.eye(1, 16)
    assert solve(lambda tries: tries @ blocks.T, port, np.full_like(port, 1e-6), 16) is None


@pytest.mark.parametrize(("errors", "grows"), [([0, 0, 0, 1], False), ([0, 1, 2, 3], True)])
def test_an_error_in_the_last_row_alone_does_not_grow(errors, grows):
    expected, pattern = np.random.default_rng(1).normal(size=(2, 4, 5))
    port = expected + np.array(errors)[:, None] * np.sign(pattern)
    sample = Sample(port, expected, np.full_like(port, 1e-6), ("row", "neuron"), np.arange(4))
    assert (trend(sample) == "the error grows from row to row") == grows


@pytest.mark.parametrize("units", [3, 5, 7])
def test_activations_that_overwrite_the_input(units):
    net = nnspec.loads(f"{SEEDED}\ninput: 5\nlayers: [{{name: fc, units: {units}, activation: tanh}}]")
    x = np.random.default_rng(units).normal(size=(ROWS, 5))
    memory = np.pad(x, [(0, 0), (0, 2)])
    for at in range(units):
        memory[:, at] = np.tanh(memory[:, :5] @ net.weights["fc.weights"][at] + net.weights["fc.bias"][at])
    (finding,) = net.compare({"input": x, "fc.out": memory[:, :units]}).findings
    assert "the values after tanh overwrite the input" in finding.detail


def test_a_token_that_is_lost_only_within_a_row():
    net, x = network("words")
    dump = words(net.weights, x, "none")
    first_use = dump["fc1.pre.grad"][3] @ net.weights["fc1.weights"][:, :3]
    dump["embed.weights.grad"][x[3, 0]] -= first_use
    (finding,) = net.compare(dump).findings
    assert "repeated in a row" in finding.detail


def test_a_port_in_integers_is_judged_as_such(compare):
    assert str(compare("int8", "none")).endswith("judged as integers)")
