# From Matt Mazur, "A Step by Step Backpropagation Example".
nnspec: 1
name: mazur
description: The 2-2-2 sigmoid network of Matt Mazur's backpropagation example
layout: out_in  # a row for each neuron
input: {shape: 2, names: [i1, i2]}
layers:
  - name: hidden
    activation: sigmoid
    weights:
      - [0.15, 0.2]  # w1, w2
      - [0.25, 0.3]  # w3, w4
    bias: 0.35       # b1, the same for both neurons
  - name: output
    activation: sigmoid
    weights:
      - [0.4, 0.45]  # w5, w6
      - [0.5, 0.55]  # w7, w8
    bias: 0.6        # b2
output: {names: [o1, o2]}
loss: half_sse
record:  # the article's own figures
  tolerance: 1.0e-08
  input: [[0.05, 0.1]]
  hidden.out: [[0.593269992, 0.596884378]]
  output: [[0.75136507, 0.772928465]]
  target: [[0.01, 0.99]]
  loss: 0.298371109
