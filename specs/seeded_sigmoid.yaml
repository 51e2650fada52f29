# No weight is written here: each follows from the seed and from its layer's name.
# `nnspec convert example:seeded_sigmoid weights.yaml --explicit` writes them out.
nnspec: 1
name: seeded-sigmoid
description: A 5-3-3-2 sigmoid network with seeded weights and biases on U(-1, 1)
seed: 42
init:
  weights: {type: uniform, low: -1, high: 1}
  bias: {type: uniform, low: -1, high: 1}
input: 5
layers:
  - {name: hidden1, units: 3, activation: sigmoid}
  - {name: hidden2, units: 3, activation: sigmoid}
  - {name: output, units: 2, activation: sigmoid}
record:
  input: [[0, 1, 1, 1, 0]]
