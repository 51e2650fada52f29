"""Quantized layers against exact fractions and against their real functions, on both engines and through files."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_networks import network, seeds

import nnspec
from nnspec import InputError, SpecError

ROUNDINGS = ["tflite_micro", "litert_reference", "litert", "onnx"]


def how(rng, low=0.01, high=0.1):
    return {"scale": float(np.float32(rng.uniform(low, high))), "zero_point": int(rng.integers(-128, 128))}


def ties_up(x):
    return math.floor(x + Fraction(1, 2))


def by_fractions(total, factor, rounding):
    fraction, shift = math.frexp(factor)
    exact = Fraction(total * ties_up(Fraction(fraction) * 2**31), 2**31)
    if rounding == "litert_reference":
        return int(math.copysign(ties_up(abs(Fraction(total * factor))), total))
    first = ties_up(exact * 2 ** max(shift, 0)) * Fraction(2) ** min(shift, 0)
    return ties_up(first) if rounding == "litert" or first > 0 else -ties_up(-first)


@pytest.mark.parametrize("rounding", ROUNDINGS[:3])
@given(seeds)
@settings(max_examples=settings().max_examples // 4)
def test_a_dense_layer_rounds_as_its_runtime_is_said_to(rounding, seed):
    rng = np.random.default_rng(seed)
    before, after = how(rng), how(rng, 0.001, 0.2)
    weights, bias = rng.integers(-9, 9, (6, 3)), rng.integers(-999, 999, 6)
    scales = rng.uniform(0.01, 0.5, 6).astype(np.float32)
    layer = {"weights": weights, "bias": bias, "weight_scale": scales, "quantized": after}
    net = network({"rounding": rounding, "input": {"shape": 3, "quantized": before}, "layers": [layer]})
    x = rng.integers(-128, 128, (50, 3))
    sums, factors = (
        (x - before["zero_point"]) @ weights.T + bias,
        scales.astype(float) * before["scale"] / after["scale"],
    )
    expected = [
        [by_fractions(*pair, rounding) for pair in zip(row, factors, strict=True)] for row in sums.tolist()
    ]
    trace = net.trace(x)
    assert trace["dense1.sum"].tolist() == sums.tolist() and trace["output"].dtype == np.int8
    assert trace["output"].tolist() == np.clip(np.array(expected) + after["zero_point"], -128, 127).tolist()


def every_kind(rng, rounding):
    """Each integer layer reads `q` or `other`, and is an output. Beside it stands its real twin."""
    kernel, scale = rng.integers(-127, 128, (4, 1, 3, 3)), 0.002
    conv = {"type": "conv", "padding": 1, "groups": 2, "bias": False}
    wide = {"quantized": how(rng, 0.05, 0.1)}
    pairs = {
        "conv": (
            conv | wide | {"weights": kernel, "weight_scale": scale},
            conv | {"weights": kernel * scale},
        ),
        "add": ({"type": "add", "from": ["q", "other"], "activation": "relu"} | wide, None),
        "multiply": ({"type": "multiply", "from": ["q", "other"]} | wide, None),
        "subtract": ({"type": "formula", "formula": "q - other", "from": ["q", "other"]} | wide, None),
        "concat": ({"type": "concat", "from": ["q", "other"], "axis": 1}, None),
        "average": ({"type": "avg_pool", "size": 3, "stride": 2, "padding": 1}, None),
        "counted": ({"type": "avg_pool", "size": 2, "padding": 1, "count_padding": True}, None),
        "peak": ({"type": "max_pool", "size": 2, "padding": 1}, None),
        "mean": ({"type": "reduce", "by": "mean", "axes": [1, 2]} | wide, None),
        "pad": ({"type": "pad", "padding": 1}, None),
        "clip": ({"type": "clip", "min": -0.5, "max": [0.7, 1.5]}, None),
        "take": ({"type": "take", "indices": [4, 0, 0], "axis": 1}, None),
    }
    for name in ("softmax", "sigmoid", "tanh", "leaky_relu", "gelu"):
        pairs[name] = (
            {"type": "activation", "activation": name} | (wide if name.endswith("lu") else {}),
            None,
        )
    inputs = {name: {"shape": [2, 5, 9], "quantized": how(rng, 0.01, 0.03)} for name in ("q", "other")}
    ends = {"dtype": "float32", "outputs": {name: name for name in pairs}}
    layers = [{"name": name, "from": "q"} | layer for name, (layer, _) in pairs.items()]
    twins = [
        {"name": name, "from": "q"} | (twin or layer) | {"quantized": None}
        for name, (layer, twin) in pairs.items()
    ]
    real = ends | {"inputs": dict.fromkeys(inputs, (2, 5, 9)), "layers": twins}
    return ends | {"rounding": rounding, "inputs": inputs, "layers": layers}, real


def integer_rows(rng, count):
    return tuple(rng.integers(-128, 128, (2, count, 2, 5, 9)))


@given(seeds, st.sampled_from(ROUNDINGS))
@settings(max_examples=settings().max_examples // 2)
def test_every_layer_is_within_a_step_of_its_real_twin(seed, rounding):
    rng = np.random.default_rng(seed)
    net, twin = map(network, every_kind(rng, rounding))
    trace = net.trace(integer_rows(rng, 4), real=True)
    for key, values in twin(trace["input.q"], trace["input.other"]).items():
        scale, zero_point = net.names.scalings[f"output.{key}"]
        expected = np.clip(values, (-128 - zero_point) * scale, (127 - zero_point) * scale)
        assert abs(trace[f"output.{key}"] - expected).max() <= 1.001 * scale, key


@pytest.mark.parametrize("rounding", ["tflite_micro", "onnx"])
@pytest.mark.parametrize("rows", [1, 11, 70])
def test_both_engines_give_the_same_integers(rounding, rows):
    pytest.importorskip("llvmlite")
    rng = np.random.default_rng(rows)
    data, x = every_kind(rng, rounding)[0], integer_rows(rng, rows)
    assert network(data, engine="native").trace(x) == network(data, engine="numpy").trace(x)


@pytest.mark.parametrize("suffix", [".yaml", ".json", ".npz"])
def test_saved_and_read_back(suffix, tmp_path):
    rng = np.random.default_rng(0)
    net = network(every_kind(rng, "litert")[0])
    net.save(path := tmp_path / f"net{suffix}", record=net.trace(integer_rows(rng, 2)))
    read = nnspec.load(path)
    assert read.fingerprint == net.fingerprint and read.verify() and read.verify().checked
    assert read.weights["conv.weights"].dtype == read.record["output.pad"].dtype == np.int8
    assert network(every_kind(np.random.default_rng(0), "onnx")[0]).fingerprint != net.fingerprint


@pytest.mark.parametrize(
    ("rounding", "expected"), [("tflite_micro", [1, -3, 2, 127, -128, 0]), ("onnx", [0, -2, 2, 127, -128, 0])]
)
def test_quantizing_ties_and_extremes(rounding, expected, engine):
    net = nnspec.loads(
        f"{{rounding: {rounding}, input: 6, layers: [{{type: quantize, quantized: {{scale: 2}}}}]}}",
        engine=engine,
    )
    assert net([1, -5, 4.9, np.inf, -1e300, np.nan]).tolist() == expected


BYTES = "rounding: litert\ninput: {shape: 2, quantized: {scale: 0.5}}\nlayers: "
DENSE = "weights: [[1, 2]], weight_scale: 0.1, quantized: {scale: 1}"


@pytest.mark.parametrize("x", [[0.5, 1], [128, 0], [np.nan, 0]])
def test_an_integer_input_takes_nothing_else(x):
    with pytest.raises(InputError, match=r"not a whole number from -128 to 127; .*round\(x / scale\)"):
        nnspec.loads(f"{BYTES}[{{{DENSE}}}]")(x)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BYTES + "[{type: layernorm}]", "layernorm has no integer form"),
        (BYTES + f"[{{{DENSE}, activation: tanh}}]", "needs a layer of its own"),
        (BYTES + f"[{{{DENSE.replace('2]', '2.5]')}}}]", "weights: 2.5 is not a whole number"),
        (BYTES + f"[{{{DENSE}, bias: 2147483647}}]", "could overflow 32 bits"),
        (BYTES + "[{weights: [[1, 2]], quantized: {scale: 1}}]", "add weight_scale"),
        (BYTES + "[{weights: [[1, 2]], weight_scale: 1}]", "say what its integers stand for"),
        (BYTES + f"[{{{DENSE}}}]\nloss: mse", "a loss needs real values"),
        (BYTES.partition("\n")[2] + f"[{{{DENSE}}}]", "add a line such as `rounding"),
        ("input: 2\nlayers: [{weights: [[1, 2]], weight_scale: 1}]", "its input is not quantized"),
    ],
)
def test_errors(text, cause):
    with pytest.raises(SpecError, match=cause):
        nnspec.loads(text)


def test_a_scale_at_the_end_of_float32():
    start = "dtype: float32\nrounding: onnx\ninput: {shape: 1, quantized: {scale: 3e38}}\nlayers: "
    assert nnspec.loads(start + "[{type: flatten}]").trace([2], real=True)["output"] == np.inf
    with pytest.raises(nnspec.SpecError, match="too large or too far apart for float32"):
        nnspec.loads(start + "[{type: activation, activation: sigmoid}]")
