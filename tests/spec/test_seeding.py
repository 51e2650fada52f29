"""How parameters get their draws."""

import math

import numpy as np
import pytest
from random_networks import network

UNIFORM_42_HIDDEN1_WEIGHTS = [
    -0.4781678002484335,
    -0.37206712422278265,
    0.08367600643692263,
    -0.09858990153539016,
    -0.08476944778621953,
    0.49155242796881304,
]


def seeded(layers, **top):
    return network({"seed": 42, "input": 3, "layers": layers} | top).weights


@pytest.mark.parametrize("layout", ["out_in", "in_out"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_matrix_fills_neuron_by_neuron(layout, dtype):
    found = seeded([{"name": "hidden1", "units": 2, "weights": "uniform"}], layout=layout, dtype=dtype)
    by_neuron = np.array(UNIFORM_42_HIDDEN1_WEIGHTS, dtype).reshape(2, 3)
    assert found["hidden1.weights"].tolist() == (by_neuron if layout == "out_in" else by_neuron.T).tolist()


def test_a_new_layer_leaves_named_layers_alone():
    named = {"name": "kept", "units": 3}
    assert (seeded([named])["kept.weights"] == seeded([{"units": 3}, named])["kept.weights"]).all()


@pytest.mark.parametrize(
    ("layer", "shape", "fan_in", "fan_out"),
    [
        ({"units": 5}, 3, 3, 5),
        ({"type": "conv", "filters": 6, "kernel": [2, 3], "groups": 2}, [4, 5, 5], 12, 36),
    ],
)
@pytest.mark.parametrize("rule", ["glorot", "he", "lecun"])
def test_scaled_initializers(layer, shape, fan_in, fan_out, rule):
    def draws(initializer):
        return seeded([layer | {"name": "a", "weights": initializer}], input=shape)["a.weights"].tolist()

    variance = {"glorot": 2 / (fan_in + fan_out), "he": 2 / fan_in, "lecun": 1 / fan_in}[rule]
    limit = math.sqrt(3 * variance)
    assert draws(f"{rule}_uniform") == draws({"type": "uniform", "low": -limit, "high": limit})
    assert draws(f"{rule}_normal") == draws({"type": "normal", "std": math.sqrt(variance)})


def test_defaults_and_numbers():
    found = seeded([{"units": 2}, {"units": 2, "weights": "ones", "bias": 0.35}, {"units": 1, "bias": False}])
    assert (
        found["dense1.weights"] == seeded([{"units": 2, "weights": "glorot_uniform"}])["dense1.weights"]
    ).all()
    assert found["dense1.bias"].tolist() == [0, 0]
    assert (found["dense2.weights"].tolist(), found["dense2.bias"].tolist()) == (
        [[1, 1], [1, 1]],
        [0.35, 0.35],
    )
    assert "dense3.bias" not in found
