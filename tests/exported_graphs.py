"""Specs that are no plain chain, for both exports."""

import numpy as np
from random_networks import pick

AGENT = """
name: agent
seed: 3
dtype: float32
inputs:
  picture: [2, 3]
  speed: {names: [vx, vy]}
layers:
  - {type: flatten, name: flat, from: picture}
  - {type: concat, name: both, from: [flat, speed]}
  - type: block
    name: stage
    repeat: 2
    layers:
      - {name: inner, units: 8, activation: tanh}
      - {type: add, from: [input, inner, inner.pre]}
  - {name: policy, units: 2, activation: softmax}
  - {name: critic, from: both, units: 1}
  - {type: activation, name: same, from: speed}
outputs:
  action: {from: policy, names: [left, right], loss: cross_entropy}
  value: {from: critic, loss: mse}
  logits: policy.pre
  again: critic
  seen: same
"""
TIED = """
seed: 1
dtype: float32
init: {bias: uniform}
input: [4, 80]
layers:
  - {type: scale, name: gain, factor: uniform, shift: uniform}
  - {type: batchnorm, gamma: {same_as: gain.factor}}
  - {type: clip, min: {same_as: gain.shift}}
  - {type: conv, name: mix, filters: 4, kernel: 3, padding: 1}
  - {type: conv, weights: {same_as: mix.weights, transpose: true}, padding: 1}
  - {name: encode, units: 64, activation: tanh}
  - {name: decode, weights: {same_as: encode.weights, transpose: true}}
  - {type: reduce, by: mean, axes: 0}
  - {weights: {same_as: decode.weights, transpose: true}, bias: {same_as: encode.bias}}
  - {weights: {same_as: decode.weights}}
loss: mse
"""
TRANSFORMER = """
seed: 7
dtype: float32
init: {bias: normal}
input: {shape: [null], tokens: abcde}
layers:
  - {type: embedding, name: words, tokens: 5, units: 6}
  - {type: embedding, name: places, of: positions, tokens: 20, units: 6}
  - {type: add, from: [words, places]}
  - type: block
    repeat: 2
    layers:
      - {type: layernorm}
      - {type: attention, name: look, heads: 2, causal: true}
      - {type: formula, formula: input + gelu(look)}
  - {weights: {same_as: words.weights}, activation: softmax}
"""
_PARTS = {
    "rnn": ["pre"],
    "lstm": ["input_gate", "forget_gate", "candidate", "output_gate", "cell", "last_cell"],
    "gru": ["reset_gate", "update_gate", "candidate"],
}
_CELL_ACTIVATIONS = [
    *("tanh", "sigmoid", "relu", "softsign", "hard_sigmoid", "softplus", "identity", "silu"),
    *({"type": "leaky_relu", "slope": 0.3}, {"type": "elu", "alpha": 0.7}),
    {"type": "hard_sigmoid", "slope": 0.2},
]


def rows_for(net, length=None):
    """Three rows for each input, with tokens where they are needed and zeros in one that is called `keep`."""
    rng, found = np.random.default_rng(0), {}
    for each in net.names.inputs:
        shape = (3, *(n or length for n in net.inputs[each.key]))
        count = net.graph.tokens.get(each.name, 3 * (each.key == "keep"))
        found[each.key] = (rng.integers(count, size=shape) if count else rng.normal(size=shape)).astype(
            net.dtype
        )
    return found


def _spec(rng, inputs, layers, parts):
    return {
        "seed": int(rng.integers(99)),
        "dtype": pick(rng, ["float32", "float32", "float64"]),
        "layout": pick(rng, ["out_in", "in_out"]),
        "init": {"bias": "uniform"},
        "inputs": inputs,
        "layers": layers,
        "outputs": {"y": layers[-1]["name"], **{part: f"it.{part}" for part in parts}},
    }


def random_recurrent(rng):
    kind, steps, units = pick(rng, list(_PARTS)), pick(rng, [None, None, 1, 5]), int(rng.integers(1, 5))
    outer = [2] * (rng.random() < 0.15)
    inputs = {"x": [*outer, steps, 3]}
    layer = {"type": kind, "name": "it", "from": "x", "units": units, "keep": pick(rng, ["all", "last"])}
    layer |= {"reverse": bool(rng.random() < 0.3), "activation": pick(rng, _CELL_ACTIVATIONS)}
    layer |= {field: pick(rng, ["uniform", False]) for field in ("bias", "recurrent_bias")}
    if kind != "rnn":
        layer["gates"] = "".join(rng.permutation(list("ifgo" if kind == "lstm" else "rzn")))
        layer["gate_activation"] = pick(rng, ["sigmoid", "hard_sigmoid", _CELL_ACTIVATIONS[-1]])
    if kind == "gru":
        layer["reset_after"] = bool(rng.integers(2))
    if rng.random() < 0.5:
        layer["state"] = ["h", "c"][: 1 + (kind == "lstm")]
        inputs |= {key: pick(rng, [[], [1]]) + outer + [units] for key in layer["state"]}
    if rng.random() < 0.3:
        layer["mask"], inputs["keep"] = "keep", [*outer, steps, *pick(rng, [[], [1]])]
    parts = ["last", *["state"] * (layer["keep"] == "last"), *_PARTS[kind]]
    layers = [layer]
    if rng.random() < 0.1:
        layers.append(layer | {"name": "twin", "weights": {"same_as": "it.weights"}})
        return _spec(rng, inputs, layers, ["last"])
    return _spec(rng, inputs, layers, [part for part in parts if rng.random() < 0.15])


def random_attention(rng):
    steps, heads = pick(rng, [None, None, 1, 5]), pick(rng, [1, 2, 4])
    keys = pick(rng, [steps, steps, 3])
    inputs = {"q": [steps, 4]} | {key: [keys, 4] for key in "kv"[: rng.integers(keys != steps, 3)]}
    layer = {"type": "attention", "name": "it", "from": list(inputs), "heads": heads}
    layer |= {"causal": bool(rng.integers(2)), "scale": pick(rng, [None, 0.3])}
    for name in ("query", "key", "value", "output"):
        layer |= pick(rng, [{}, {}, {f"{name}_weights": False}, {f"{name}_bias": False}])
    for field, key in (("mask", "keep"), ("offsets", "shift")):
        if rng.random() < 0.4:
            layer[field], inputs[key] = key, pick(rng, [[keys], [keys], [steps, keys], [heads, 1, keys]])
    return _spec(
        rng, inputs, [layer], [part for part in ("key", "scores", "attention") if rng.random() < 0.2]
    )
