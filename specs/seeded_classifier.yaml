# An untrained classifier. With cross_entropy a target may be a row, a class index or an output's name:
#   nnspec eval example:seeded_classifier --input 0.5,-1,2,0 --target green
nnspec: 1
name: seeded-classifier
description: A seeded tanh, ReLU and softmax classifier with cross-entropy
seed: 7
input: 4
layers:
  - {name: hidden1, units: 5, activation: tanh}  # glorot_uniform weights and zero biases, the defaults
  - {name: hidden2, units: 4, activation: relu, weights: he_normal, bias: 0.1}
  - {name: scores, units: 3, activation: softmax}
output: {names: [red, green, blue]}
loss: cross_entropy
record:
  input: [[0.5, -1, 2, 0], [1, 0.25, -0.5, 3]]
  target: [green, blue]
