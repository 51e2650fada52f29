"""Families of random networks for `differential.py`. Each draws the keys and values of a valid spec."""

import math
from contextlib import suppress

from exported_graphs import random_attention, random_recurrent
from random_integers import random_integer_spec
from random_networks import ACTIVATIONS, KINDS, network, pick, random_spec

import nnspec
from nnspec.layers.integers.fields import ROUNDINGS

_WIDTHS = [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 128]
"""At and beside the multiples of each size of vector."""
_FUNCTIONS = ["relu"] * 6 + ["identity", "identity", "leaky_relu", "hard_swish", "tanh", "sigmoid", "gelu"]


def _spec(rng, shape, layers):
    return {
        "dtype": pick(rng, ["float32", "float32", "float64"]),
        "seed": int(rng.integers(2**32)),
        "layout": pick(rng, ["out_in", "in_out"]),
        "init": {"weights": "he_uniform", "bias": pick(rng, ["uniform", "zeros"])},
        "input": shape,
        "layers": layers,
        "loss": "mse",
    }


def _weighted(rng):
    """Weights of one sign, and a bias of -0 or none, show whether a sum of zeros keeps its sign."""
    negative = {"type": "uniform", "low": -0.1, "high": 0}
    weights = pick(rng, [None] * 12 + [negative, 0.03125, -0.0, {"type": "normal", "std": 1e-20}])
    return {
        "weights": weights,
        "bias": pick(rng, [None, None, None, False, -0.0, -1.0]),
        "activation": pick(rng, _FUNCTIONS),
    }


def small(rng):
    return random_spec(rng, activations=ACTIVATIONS, widest=4)


def wide(rng):
    return random_spec(rng, depth=int(rng.integers(1, 5)), widest=pick(rng, [9, 18, 35]))


def free(rng):
    """Any layers over a free length. Few of them can stream, and the others must say so."""
    while True:
        data = random_spec(rng, [pick(rng, KINDS) for _ in range(2)], depth=int(rng.integers(1, 4)), widest=5)
        data["input"][pick(rng, [0, 0, -1])] = None
        with suppress(nnspec.SpecError):
            network(data)
            return data


def _with_loss(data):
    return data | {"outputs": data["outputs"] | {"y": {"from": data["outputs"]["y"], "loss": "mse"}}}


def recurrent(rng):
    return _with_loss(random_recurrent(rng))


def attention(rng):
    return _with_loss(random_attention(rng))


def decoder(rng):
    """Blocks of causal layers with shared weights, over tokens or features."""
    heads, tokens = pick(rng, [1, 2, 3]), pick(rng, [5, 33, 300])
    width, reach, dilation = heads * pick(rng, _WIDTHS[:14]), int(rng.integers(4)), int(rng.integers(1, 3))
    turn = {"type": "transpose", "axes": [1, 0]}
    window = {"kernel": reach + 1, "dilation": dilation, "padding": [[reach * dilation, 0]]}
    tied = {"same_as": "up.weights", "transpose": True}
    parts = [
        *([{"type": kind, "units": width}] for kind in ("rnn", "lstm", "gru")),
        *[[{"type": "attention", "heads": heads, "causal": True}]] * 2,
        [{"name": "up", "units": 4 * width, "activation": pick(rng, _FUNCTIONS)}, {"weights": tied}],
        [turn, {"type": "conv", "filters": width, "groups": pick(rng, [1, heads, width]), **window}, turn],
    ]

    def block():
        norm, join = pick(rng, ["layernorm", "rmsnorm"]), pick(rng, ["input + x", "input + x * sigmoid(x)"])
        layers = [{"type": norm}, *pick(rng, parts), {"type": "formula", "formula": join}]
        return {"type": "block", "repeat": int(rng.integers(1, 3)), "layers": layers}

    stack = {"type": "block", "repeat": int(rng.integers(1, 3)), "layers": [block(), block()]}
    if rng.random() < 0.5:
        return _spec(rng, [None, pick(rng, _WIDTHS)], [{"units": width}, stack])
    layers = [
        {"type": "embedding", "name": "words", "tokens": tokens, "units": width},
        {"type": "embedding", "name": "places", "of": "positions", "tokens": 70, "units": width},
        {"type": "add", "from": ["words", "places"]},
        stack,
        {"weights": {"same_as": "words.weights"}, "activation": "softmax"},
    ]
    return _spec(rng, [None], layers) | {"layout": "out_in", "loss": "cross_entropy"}


def _window(rng, channels, space):
    """A convolution's options: plain, pointwise, grouped or depthwise."""
    groups = pick(
        rng, [1, 1, 1, channels, pick(rng, [g for g in range(1, channels + 1) if not channels % g])]
    )
    each = pick(
        rng, [1, 1, 1, 2] if groups == channels > 1 else [n for n in _WIDTHS if n * groups <= 128] or [1]
    )

    def sizes(*choices):
        return (
            [pick(rng, choices)] * len(space) if rng.random() < 0.7 else [pick(rng, choices) for _ in space]
        )

    kernel, dilation = sizes(1, 1, 2, 3, 3, 3, 4, 5, 7), sizes(1, 1, 1, 1, 2, 3)
    short = [max((k - 1) * d + 1 - n, 0) for k, d, n in zip(kernel, dilation, space, strict=True)]
    uneven = [[int(rng.integers(4)), int(rng.integers(4)) + n] for n in short]
    padding = pick(rng, ["same", "same", uneven, [[0, n] for n in short]])
    geometry = {"kernel": kernel, "stride": sizes(1, 1, 1, 2, 2, 3), "dilation": dilation, "padding": padding}
    return {"type": "conv", "filters": groups * each, "groups": groups, **geometry}


def convolutions(rng):
    space = pick(
        rng, [[rng.integers(1, 200)], rng.integers(1, 36, 2), [pick(rng, [4, 7, 8, 14, 16, 28, 32])] * 2]
    )
    data = _spec(rng, shape := [pick(rng, [1, 3, pick(rng, _WIDTHS)]), *map(int, space)], layers := [])
    for _ in range(rng.integers(1, 7)):
        conv = _window(rng, shape[0], shape[1:]) | _weighted(rng)
        same = conv | {"filters": shape[0], "stride": 1, "padding": "same", "name": "inner"}
        join = {"type": "add", "from": ["input", "inner"], "activation": pick(rng, _FUNCTIONS)}
        norm = {"type": "batchnorm", "mean": "normal", "gamma": "normal", "activation": "relu"}
        pool = {"type": pick(rng, ["max_pool", "avg_pool"]), "size": pick(rng, [2, 3]), "padding": "same"}
        choices = [
            *[[conv]] * 4,
            [{"type": "block", "layers": [same, join]}],
            [conv | {"activation": "identity"}, norm],
            [conv, {"type": "clip", "min": 0, "max": 6}],
            [conv, pool | {"stride": pick(rng, [1, 2, 2])}],
            [{"type": "pad", "padding": 1}, conv],
        ]
        if math.prod(shape[1:]) < 100:
            choices.append([conv | {"type": "conv_transpose", "padding": "same"}])
        layers += pick(rng, choices)
        shape = network(data).output_shape
    if rng.random() < 0.6:
        layers += [{"type": pick(rng, ["flatten", "avg_pool"])}, {"units": pick(rng, _WIDTHS[:12])}]
    return data


def dense(rng):
    def size():
        return pick(rng, [pick(rng, _WIDTHS), pick(rng, [256, 512, 784, 1024]), int(rng.integers(1, 1500))])

    layers = [{"units": size(), **_weighted(rng)} for _ in range(rng.integers(1, 5))]
    return _spec(rng, [*pick(rng, [[], [], [], [int(rng.integers(1, 20))]]), size()], layers)


def integers(rng):
    return random_integer_spec(rng, pick(rng, ROUNDINGS))


def wide_integers(rng):
    """Weights and zero points out to the ends of their range, where narrow products would overflow."""

    def how(scale):
        return {"scale": scale, "zero_point": pick(rng, [-128, -128, 127, 0, int(rng.integers(-128, 128))])}

    shape = [pick(rng, _WIDTHS), *map(int, rng.integers(1, 15, rng.integers(1, 3)))]
    layers = [{"type": "quantize", "quantized": how(scale := 0.02)}]
    data = _spec(rng, shape, layers) | {"layout": "out_in", "rounding": pick(rng, ROUNDINGS), "loss": None}
    for _ in range(rng.integers(1, 4)):
        if len(shape) > 1 and rng.random() < 0.7:
            layer = _window(rng, shape[0], shape[1:])
            size = (layer["filters"], shape[0] // layer["groups"], *layer["kernel"])
        else:
            layers += [{"type": "flatten"}] * (math.prod(shape) < 2000)
            layer, size = {}, (pick(rng, _WIDTHS), network(data).output_shape[-1])
        weights = pick(rng, [rng.integers(-128, 128, size), rng.choice([-128, 127, 127], size)])
        layer |= {"weights": weights, "weight_scale": rng.uniform(0.005, 0.02, size[0]).tolist()}
        layer |= {"bias": rng.integers(-9999, 9999, size[0]), "activation": pick(rng, ["relu", "identity"])}
        scale *= math.prod(size[1:]) ** pick(rng, [0.5, 0.5, 1])
        layers.append(layer | {"quantized": how(scale)})
        shape = network(data).output_shape
    return data


def quantized(rng):
    while True:
        net = network(pick(rng, [convolutions, convolutions, dense, wide])(rng))
        with suppress(nnspec.InputError):  # Some layer has no integer form.
            x = rng.normal(size=(2, *net.input_shape))
            return net.quantize(x, rounding=pick(rng, ROUNDINGS)).spec.written()


FAMILIES = {
    family.__name__: family
    for family in (
        *(small, wide, free, recurrent, attention, decoder, convolutions, dense),
        *(integers, wide_integers, quantized),
    )
}
