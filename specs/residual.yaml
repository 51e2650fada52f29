# A layer reads the one before it, unless `from` says otherwise. Here `skip` adds a block to its own input.
nnspec: 1
name: residual
description: A seeded residual block with layer normalization and GELU
seed: 11
input: 3
layers:
  - {name: embed, units: 4}
  - {type: layernorm, name: norm}
  - {name: expand, units: 6, activation: gelu}
  - {name: project, units: 4}
  - {type: add, name: skip, from: [embed, project]}
  - {name: output, units: 2, activation: tanh}
loss: mse
record:
  input: [[0.5, -1, 2]]
