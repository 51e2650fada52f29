"""Gradients against finite differences, and the rules for where there is no one right answer."""

import numpy as np
import pytest
from random_networks import ACTIVATIONS, KINDS, LOSSES, network, random_rows, random_spec, random_targets

import nnspec

STEP = 1e-6


def check(seed, **choices):
    """Move the input and each parameter a little in a random direction, and see the loss follow the gradient."""
    rng = np.random.default_rng(seed)
    data = random_spec(rng, dtype="float64", depth=2, **choices)
    net = network(data)
    rows, target = random_rows(rng, net, 3), random_targets(rng, net, 3)
    trace = net.trace(rows, target, gradients=True)

    def loss(name, values):
        if name == "input":
            return net.trace(values, target)["loss"]
        return net.replace(weights={name: values}).trace(rows, target)["loss"]

    for name, values in {"input": rows, **{name: net.weights[name] for name in net.names.trainable}}.items():
        direction = rng.normal(size=values.shape)
        slope = (loss(name, values + STEP * direction) - loss(name, values - STEP * direction)) / (2 * STEP)
        assert (trace[f"{name}.grad"] * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-6), name


@pytest.mark.parametrize("kind", KINDS)
def test_layer_kind(kind):
    for seed in range(4):
        check(seed, kinds=[kind], activations=["tanh"], loss="mse")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation(activation):
    for seed in range(3):
        check(seed, kinds=["dense"], activations=[activation], loss="half_sse")


@pytest.mark.parametrize("loss", LOSSES)
def test_loss(loss):
    for seed in range(3):
        check(seed, kinds=["dense"], activations=["tanh"], loss=loss)


def test_mazurs_published_gradients():
    trace = nnspec.load("example:mazur").trace([0.05, 0.1], [0.01, 0.99], gradients=True)
    assert trace["output.weights.grad"][0, 0] == pytest.approx(0.082167041, abs=1e-8)
    assert trace["hidden.weights.grad"][0, 0] == pytest.approx(0.000438568, abs=1e-8)


def input_gradient(layers, x, target, engine):
    net = network({"input": list(np.shape(x)), "layers": layers, "loss": "half_sse"}, engine=engine)
    return net.trace(x, target, gradients=True)["input.grad"][0].tolist()


def test_relu_has_no_slope_at_zero(engine):
    layers = [{"type": "activation", "activation": "relu"}]
    assert input_gradient(layers, [0, 2], [1, 1], engine) == [0, 1]


def test_the_first_of_equal_maxima_wins(engine):
    assert input_gradient([{"type": "max_pool"}], [[1, 3, 3, 2]], [0], engine) == [[0, 3, 0, 0]]


def test_readers_gradients_add_in_layer_order(engine):
    factors = {"a": 1.0, "b": 1e16, "c": -1e16}
    layers = [{"type": "scale", "name": name, "from": "input", "factor": f} for name, f in factors.items()]
    found = input_gradient([*layers, {"type": "add", "from": list(factors)}], [0], [-1], engine)
    assert found == [(1.0 + 1e16) - 1e16] != [1.0 + (1e16 - 1e16)]


def test_only_trainable_parameters_have_gradients():
    net = network(
        {"input": 2, "layers": [{"type": "batchnorm", "name": "n"}, {"type": "scale"}], "loss": "mse"}
    )
    names = {name for name in net.trace([1, 2], [0, 0], gradients=True) if name.endswith(".grad")}
    assert names == {"scale1.out.grad", "n.out.grad", "n.gamma.grad", "n.beta.grad", "input.grad"}
