"""A quantized network stays near the float one."""

import numpy as np
import pytest
from hypothesis import given, settings
from random_networks import network, random_rows, random_spec, seeds

import nnspec

KINDS = "dense conv max_pool avg_pool activation normalize scale batchnorm clip flatten reshape transpose pad slice"
KINDS = [*KINDS.split(), "add", "multiply", "concat", "reduce", "take", "constant"]


@given(seeds)
@settings(max_examples=3 * settings().max_examples)
def test_random_networks(seed):
    rng = np.random.default_rng(seed)
    activations = ["identity", "relu", "tanh", "sigmoid", "leaky_relu", "softmax"]
    net = network(random_spec(rng, KINDS, depth=int(rng.integers(1, 4)), activations=activations, loss="mse"))
    x = random_rows(rng, net, 50)
    small, trace = net.quantize(x), net.trace(x)
    assert (small.inputs, small.outputs, small(x).dtype) == (net.inputs, net.outputs, net.dtype)
    # A few steps of the coarsest value on the way.
    coarsest = max(abs(values).max() for values in trace.values()) / 127
    assert np.median(abs(small(x) - trace["output"])) <= 4 * coarsest


def test_digits_lose_little_and_give_the_same_bytes_on_both_engines():
    datasets, networks = (pytest.importorskip(f"sklearn.{name}") for name in ("datasets", "neural_network"))
    x, y = datasets.load_digits(return_X_y=True)
    fitted = networks.MLPClassifier(32, random_state=0, tol=0.01, learning_rate_init=0.01).fit(
        x[:1200], y[:1200]
    )
    spec = nnspec.from_sklearn(fitted).spec
    small, other = (nnspec.Network(spec, engine=name).quantize(x[:300]) for name in ("numpy", "auto"))
    assert (small(x[1200:]).argmax(1) == y[1200:]).mean() >= fitted.score(x[1200:], y[1200:]) - 0.01
    assert small.dumps() == other.dumps()
    assert {array.dtype.name for name, array in small.weights.items() if name.endswith("weights")} == {"int8"}


def test_a_batch_norm_is_folded_and_a_value_keeps_its_name():
    net = nnspec.loads("""
        seed: 1
        input: [2, 6]
        layers:
          - {type: normalize, mean: [100, 0], std: [50, 0.01]}
          - {type: conv, filters: 3, kernel: 3}
          - {type: batchnorm, name: norm, mean: normal, gamma: normal, activation: relu}
          - {type: flatten}
          - {name: output, units: 2, activation: log_softmax}
    """)
    x = np.random.default_rng(0).normal([[100], [0]], [[50], [0.01]], (200, 2, 6))
    small = net.quantize(x)
    assert [node.layer.type for node in small.layers] == [
        "normalize",
        "quantize",
        "conv",
        "flatten",
        "dense",
        "dequantize",
    ]
    np.testing.assert_allclose(small.trace(x, real=True)["norm.out"], net.trace(x)["norm.out"], atol=0.08)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ("{type: layernorm}", "layernorm1: layernorm has no"),
        ("{type: formula, formula: x / x}", "x / x has no"),
    ],
)
def test_a_layer_without_an_integer_form_is_refused_by_name(layer, cause):
    with pytest.raises(nnspec.InputError, match=cause):
        nnspec.loads(f"{{input: 3, layers: [{layer}]}}").quantize([[1, 2, 3]])


def test_raw_features_stay_real_until_they_are_normalized():
    net = nnspec.loads("""
        input: [2, 1]
        layers:
          - {type: transpose, axes: [1, 0]}
          - {type: flatten}
          - {type: normalize, mean: [1000, 0], std: [500, 0.01]}
          - {weights: [[0, 1]]}
    """)
    x = np.random.default_rng(0).normal([[1000], [0]], [[500], [0.01]], (200, 2, 1))
    np.testing.assert_allclose(net.quantize(x)(x), x[:, 1] / 0.01, atol=0.04)


@pytest.mark.parametrize("first", ["", "{weights: [[1]]},"])
@pytest.mark.parametrize("cut", ["{type: activation, activation: relu}", "{type: clip, min: 0}"])
def test_what_is_cut_off_takes_no_integers(first, cut):
    net, x = (
        nnspec.loads(f"{{layout: out_in, input: 1, layers: [{first} {cut}]}}"),
        np.linspace(-1, 1, 999)[:, None],
    )
    assert net.quantize(x).layers[-2].layer.quantized.scale == pytest.approx(1 / 255)
