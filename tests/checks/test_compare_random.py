"""`compare` on random networks, against a port that shares no code with nnspec."""

import numpy as np
import pytest
from checks import numpy_port
from random_networks import FIRST_ACTIVATIONS, network, pick, random_rows, random_spec, random_targets

from nnspec.checks.compare.dump import Text

KINDS = "dense conv max_pool avg_pool normalize scale clip batchnorm layernorm flatten reshape"
KINDS = (*KINDS.split(), "transpose", "pad", "slice", "add", "multiply", "concat", "activation")
FORMS = (None, "%f", "%g", "%.3f", "%e", "%a", "%.9g")
BENDS = [{"type": name} for name in ("relu", "tanh", "sigmoid", "gelu", "gelu_tanh", "silu", "elu")]
BENDS += [{"type": "leaky_relu", "slope": slope} for slope in (0.01, 0.2, 0.37)]


def dumped(values, form):
    return Text(numpy_port.printed(values, form), "log") if form else values


def sound_case(seed):
    rng = np.random.default_rng(seed)
    net = network(random_spec(rng, KINDS, activations=FIRST_ACTIVATIONS))
    x = rng.normal(size=(pick(rng, [1, 2, 9]), *net.input_shape))
    values = numpy_port.run(net, x, dtype=pick(rng, [np.float32, np.float32, np.float64]))
    share = pick(rng, [1, 0.5, 0])
    some = {name: array for name, array in values.items() if name == "output" or rng.random() < share}
    return net, dumped(some, pick(rng, FORMS)), None if "input" in some else x


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in range(0, 200, 50)], ids=str)
def test_sound_ports_have_no_findings(seeds):
    for seed in seeds:
        net, dump, x = sound_case(seed)
        assert (result := net.compare(dump, x)), f"seed {seed}\n{result}"


def faulty_case(seed):
    """A network of the usual build, and one to three mistakes, each in a layer of its own."""
    rng = np.random.default_rng(seed)
    spread = {"type": "uniform", "low": 0.2, "high": 1}
    layers = [
        {"type": "conv", "filters": 3, "kernel": int(rng.integers(2, 4)), "activation": pick(rng, BENDS)},
        {"type": "batchnorm", "variance": spread, "mean": "uniform"},
        {"type": pick(rng, ["max_pool", "avg_pool"]), "size": 2},
        {"type": "flatten"},
    ] * int(rng.integers(2))
    shape = [2, 7, 8] if layers else int(rng.integers(3, 40))
    for _ in range(rng.integers(1, 4)):
        layers.append({"units": int(rng.integers(6, 30)), "activation": pick(rng, BENDS)})
        layers += [{"type": "layernorm"}] * int(rng.integers(2))
    layers.append({"units": 4, "activation": "softmax"})
    settings = {"dtype": pick(rng, ["float32", "float64"]), "layout": pick(rng, ["out_in", "in_out"])}
    init = {"weights": "he_normal", "bias": "uniform"}
    net = network({"seed": seed, "init": init, "input": shape, "layers": layers, **settings})

    mistakes = []
    for node in rng.choice(np.array(net.layers), min(len(layers), rng.integers(1, 4)), replace=False):
        own = {"type": node.layer.activation.type, **node.layer.activation.options}
        other = pick(rng, [bend for bend in BENDS if not bend.items() <= own.items()])
        shared = [("missing_bias", None), ("missing_activation", None), ("wrong_activation", other)]
        possible = {
            "dense": [("transposed_weights", None), *shared],
            "conv": [("flipped_kernel", None), *shared],
            "batchnorm": [("wrong_epsilon", 1e-3)],
            "layernorm": [("wrong_epsilon", 1e-3)],
            "flatten": [("flatten_order", None)],
        }
        mistakes.append(
            (node.name, *pick(rng, possible.get(node.layer.type, [("wrong_activation", BENDS[1])])))
        )
    values = numpy_port.run(net, rng.normal(size=(6, *net.input_shape)), mistakes)
    if rng.random() < 0.5:
        values = {name: array for name, array in values.items() if not name.endswith(".pre")}
    return net, dumped(values, pick(rng, [form for form in FORMS if form != "%.3f"])), mistakes


def check_named(net, dump, mistakes):
    found = {(finding.layer, finding.cause): finding.facts for finding in net.compare(dump).findings}
    assert found.keys() == {(layer, cause) for layer, cause, _ in mistakes}
    for layer, cause, value in mistakes:
        if cause == "wrong_activation":
            facts = found[layer, cause]
            assert (facts["activation"], facts.get("slope")) == (value["type"], value.get("slope"))
        if cause == "wrong_epsilon":
            assert found[layer, cause]["epsilon"] == value


@pytest.mark.parametrize("seed", range(40))
def test_planted_mistakes_are_named(seed):
    check_named(*faulty_case(seed))


@pytest.mark.parametrize("seed", range(40))
def test_a_wrong_layer_of_any_kind_is_found(seed):
    rng = np.random.default_rng(seed)
    net = network(random_spec(rng))
    x, layer = random_rows(rng, net, 3), pick(rng, net.layers).name
    wrong = net.trace(x)[f"{layer}.out"] + rng.uniform(0.5, 1, net.graph.nodes[layer].shape)
    result = net.compare(net.trace(x, patch={layer: wrong}))
    assert [finding.layer for finding in result.findings] == [layer], str(result)


def gradient_case(seed):
    """The port is nnspec in float32, and the reference the same network in float64."""
    rng = np.random.default_rng(seed)
    data = random_spec(rng, dtype="float32")
    port = network(data)
    x = random_rows(rng, port, pick(rng, [1, 5]))
    trace = port.trace(x, random_targets(rng, port, len(x)), gradients=True)
    share, form = pick(rng, [1, 0.4]), pick(rng, [None, "%f", "%g"])
    some = {
        name: a
        for name, a in trace.items()
        if name in ("input", "target", "input.grad") or rng.random() < share
    }
    return network(data | {"dtype": "float64"}), dumped(
        {n: a[None] for n, a in some.items()}, form
    ) if form else some


@pytest.mark.parametrize("seed", range(30))
def test_sound_gradients_have_no_findings(seed):
    net, dump = gradient_case(seed)
    assert not (result := net.compare(dump)).findings, str(result)
