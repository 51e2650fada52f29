# A 6×6 picture with one channel. The first filter answers to upright edges, the second to level ones.
nnspec: 1
name: conv
description: Two edge filters, max pooling and a seeded softmax, on a 6×6 picture in float32
dtype: float32
seed: 3
input: [1, 6, 6]  # channels come first
layers:
  - type: conv
    name: edges
    activation: relu
    weights:  # filters, channels, rows, columns
      - - - [-1, 0, 1]
          - [-2, 0, 2]
          - [-1, 0, 1]
      - - - [-1, -2, -1]
          - [0, 0, 0]
          - [1, 2, 1]
    bias: -0.5
  - {type: max_pool, name: pool, size: 2}
  - {type: flatten, name: flat}
  - {name: scores, units: 3, activation: softmax}
loss: cross_entropy
record:
  input:
    - - - [0, 0, 0, 0, 0, 0]
        - [0, 0, 0, 0, 0, 0]
        - [0, 0, 0.5, 1, 1, 1]
        - [0, 0, 1, 1, 1, 1]
        - [0, 0, 1, 1, 0.5, 0]
        - [0, 0, 1, 1, 0, 0]
