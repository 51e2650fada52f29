# From Goodfellow, Bengio and Courville, "Deep Learning", section 6.1.
# One ReLU unit counts the ones; the other fires only when there are two, and is subtracted twice.
nnspec: 1
name: xor
description: Exclusive or with two ReLU units, from Goodfellow, Bengio and Courville
layout: in_out  # the book writes x·W, with a row for each input
input: {shape: 2, names: [a, b]}
layers:
  - name: hidden
    activation: relu
    weights:
      - [1, 1]
      - [1, 1]
    bias: [0, -1]
  - name: output
    weights:
      - [1]
      - [-2]
    bias: [0]
output: {names: [xor]}
loss: mse
record:  # the book's own figures
  tolerance: 0
  input: [[0, 0], [0, 1], [1, 0], [1, 1]]
  hidden.pre: [[0, -1], [1, 0], [1, 0], [2, 1]]
  hidden.out: [[0, 0], [1, 0], [1, 0], [2, 1]]
  output: [[0], [1], [1], [0]]
