"""Specs that are no plain chain, for both exports."""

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
