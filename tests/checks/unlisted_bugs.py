"""Random ports with a bug, for most of which `compare` has no cause, so that any cause it names is false."""

from typing import NamedTuple

import numpy as np
from checks import numpy_port
from random_networks import network, pick

from nnspec.checks.compare.dump import Text

BENDS = ("relu", "relu", "tanh", "sigmoid", "gelu", "leaky_relu", "elu", "identity")
WEIGHTED = ("dense", "conv")


def parameter(field, change):
    return "parameters", lambda own: own | {field: change(own[field])}


def without_last(values, axis=-1):
    values = values.copy()
    np.moveaxis(values, axis, 0)[-1] = 0
    return values


# For each bug, the kinds of layer that can have it, and where and how it changes their values.
BUGS = {
    "double bias": (WEIGHTED, *parameter("bias", lambda b: 2 * b)),
    "subtracted bias": (WEIGHTED, *parameter("bias", lambda b: -b)),
    "first bias for all": (WEIGHTED, *parameter("bias", lambda b: np.full_like(b, b[0]))),
    "biases off by one": (WEIGHTED, *parameter("bias", lambda b: np.roll(b, 1))),
    "weights never loaded": (WEIGHTED, *parameter("weights", np.zeros_like)),
    "weights off by one": (WEIGHTED, *parameter("weights", lambda w: np.roll(w, 1))),
    "weights as integers": (WEIGHTED, *parameter("weights", np.trunc)),
    "weights to two decimals": (WEIGHTED, *parameter("weights", lambda w: w.round(2))),
    "dropped term": (WEIGHTED, "input", lambda x: without_last(x, 1)),
    "reversed input": (WEIGHTED, "input", lambda x: x[:, ::-1]),
    "unscaled input": (WEIGHTED, "input", lambda x: x * 255),
    "input as integers": (WEIGHTED, "input", np.trunc),
    "stale sum": (WEIGHTED, "pre", lambda y: y.cumsum(1)),
    "sum kept from the last row": (WEIGHTED, "pre", lambda y: y.cumsum(0)),
    "negated sum": (WEIGHTED, "pre", np.negative),
    "fixed point left unshifted": (WEIGHTED, "pre", lambda y: y * 4096),
    "half precision": (WEIGHTED, "pre", lambda y: y.astype(np.float16).astype(y.dtype)),
    "last neuron left out": (WEIGHTED, "out", lambda y: without_last(y, 1)),
    "dropout scaling": (WEIGHTED, "out", lambda y: y * 0.8),
    "constant added": (WEIGHTED, "out", lambda y: y + 0.5),
    "skipped layer": (
        ("normalize",),
        "parameters",
        lambda own: {"mean": 0 * own["mean"], "std": own["std"] ** 0},
    ),
    "variance for deviation": (("normalize",), *parameter("std", np.square)),
    "mean added": (("normalize", "batchnorm"), *parameter("mean", np.negative)),
    "no square root": (("batchnorm",), *parameter("variance", np.square)),
    "unbiased variance": (("layernorm",), "pre", lambda y: y * (1 - 1 / y.shape[-1]) ** 0.5),
    "integer division": (("avg_pool",), "pre", np.zeros_like),
    "sum for mean": (("avg_pool",), "pre", lambda y: y * 2),
    "window off by one": (("conv", "max_pool", "avg_pool"), "input", lambda x: np.roll(x, 1, -1)),
}
CAUSES = {
    "double bias": "double_bias",
    "dropped term": "dropped_term",
    "stale sum": "stale_sum",
    "sum kept from the last row": "stale_sum",
    "half precision": "low_precision",
    "skipped layer": "skipped_layer",
    "sum for mean": "wrong_scale",
    "mean added": "wrong_formula",
    "no square root": "wrong_formula",
    "unbiased variance": "wrong_formula",
}


def random_network(rng):
    """A small classifier or regressor of the usual build, and the mean and spread of its input."""

    def between(low, high):
        return int(rng.integers(low, high + 1))

    is_signal, layers = rng.random() < 0.35, []
    shape = [between(1, 3), between(8, 12)] if is_signal else [between(1, 12)]
    mean, std = np.zeros(shape), np.ones(shape)
    if rng.random() < 0.4:
        std = pick(rng, [3, 100]) ** rng.uniform(size=shape)
        mean = 3 * std * rng.normal(size=shape)
        layers.append({"type": "normalize", "mean": mean.tolist(), "std": std.tolist()})
    if is_signal:
        layers.append({"type": "conv", "filters": between(2, 6), "kernel": 3, "activation": pick(rng, BENDS)})
        variance = {"type": "uniform", "low": 0.2, "high": 2}
        layers += [{"type": "batchnorm", "variance": variance, "mean": "uniform"}] * between(0, 1)
        layers += [{"type": pick(rng, ["max_pool", "avg_pool"]), "size": 2}, {"type": "flatten"}]
    for _ in range(between(0, 2)):
        layers.append({"units": between(2, 12), "activation": pick(rng, BENDS)})
        layers += [{"type": "layernorm"}] * (rng.random() < 0.2)
    units, last = pick(rng, [(between(2, 5), "softmax"), (1, "sigmoid"), (between(1, 3), "identity")])
    layers.append({"units": units, "activation": last})
    init = {"weights": "he_normal", "bias": "uniform"}
    return network({"seed": between(0, 10**9), "init": init, "input": shape, "layers": layers}), mean, std


def output_alone(rng, net, x, mistakes):
    output = numpy_port.run(net, x, mistakes)["output"]
    form = f"%.{rng.integers(2, 7)}f"
    if rng.random() < 0.5:
        return Text(numpy_port.printed({"output": output}, form), "log"), x
    return Text(numpy_port.printed({"input": x, "output": output}, form), "log"), None


class Port(NamedTuple):
    net: object
    dump: Text
    x: object
    """The input, if the dump has none."""
    layer: str
    bug: str
    other_rows: np.ndarray

    def is_misdiagnosed(self, result):
        """A cause is fair only if it is the bug by another name, as one bias for all is none before a softmax."""
        named = [finding for finding in result.findings if finding.cause != "unknown"]
        if not named:
            return bool(result.findings) and result.layers[self.layer].startswith("ok")
        if [(finding.layer, finding.cause) for finding in named] == [(self.layer, CAUSES.get(self.bug))]:
            return False
        claimed, real = (
            numpy_port.run(self.net, self.other_rows, mistakes, np.float64)["output"]
            for mistakes in (list(map(planted, named)), [(self.layer, *BUGS[self.bug][1:])])
        )
        return not np.allclose(claimed, real, rtol=1e-9, atol=1e-9)


def planted(finding):
    facts = finding.facts
    activation = {"type": facts.get("activation")} | {
        key: facts[key] for key in ("slope", "alpha") if key in facts
    }
    return finding.layer, finding.cause, facts.get("epsilon", activation)


def faulty_port(seed):
    rng = np.random.default_rng(seed)
    net, mean, std = random_network(rng)
    present = {node.layer.type for node in net.layers}
    bug = pick(rng, [bug for bug, (kinds, *_) in BUGS.items() if present.intersection(kinds)])
    kinds, place, change = BUGS[bug]
    layer = pick(rng, [node.name for node in net.layers if node.layer.type in kinds])
    x = mean + std * rng.normal(size=(pick(rng, [1, 1, 2, 3, 5, 10]), *net.input_shape))
    dump, given = output_alone(rng, net, x, [(layer, place, change)])
    return Port(net, dump, given, layer, bug, mean + std * rng.normal(size=(200, *net.input_shape)))
