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
    - - - [0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
        - [0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
        - [0.0, 0.0, 0.5, 1.0, 1.0, 1.0]
        - [0.0, 0.0, 1.0, 1.0, 1.0, 1.0]
        - [0.0, 0.0, 1.0, 1.0, 0.5, 0.0]
        - [0.0, 0.0, 1.0, 1.0, 0.0, 0.0]
  edges.pre:
    - - - [0.0, 0.5, 0.0, -0.5]
        - [1.5, 2.5, 0.5, -0.5]
        - [3.0, 3.5, -0.5, -1.5]
        - [3.5, 3.5, -2.5, -3.5]
      - - [0.0, 1.5, 3.0, 3.5]
        - [0.5, 2.5, 3.5, 3.5]
        - [0.0, 0.5, -0.5, -2.5]
        - [-0.5, -0.5, -1.5, -3.5]
  edges.out:
    - - - [0.0, 0.5, 0.0, 0.0]
        - [1.5, 2.5, 0.5, 0.0]
        - [3.0, 3.5, 0.0, 0.0]
        - [3.5, 3.5, 0.0, 0.0]
      - - [0.0, 1.5, 3.0, 3.5]
        - [0.5, 2.5, 3.5, 3.5]
        - [0.0, 0.5, 0.0, 0.0]
        - [0.0, 0.0, 0.0, 0.0]
  pool.out:
    - - - [2.5, 0.5]
        - [3.5, 0.0]
      - - [2.5, 3.5]
        - [0.5, 0.0]
  flat.out:
    - [2.5, 0.5, 3.5, 0.0, 2.5, 3.5, 0.5, 0.0]
  scores.pre:
    - [0.46930152, 0.25846848, 1.5643873]
  scores.out:
    - [0.20836161, 0.16875401, 0.6228844]
  output:
    - [0.20836161, 0.16875401, 0.6228844]
