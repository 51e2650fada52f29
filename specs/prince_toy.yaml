# From notebook 7.1, "Backpropagation in Toy Model", of Simon Prince's Understanding Deep Learning.
nnspec: 2
name: prince-toy
description: A chain of sin, exp and cos with eight parameters, for backpropagation by hand
source: https://github.com/udlbook/udlbook/blob/a8fe82b5e155cb4f42415d2461ffa23224b1173b/Notebooks/Chap07/7_1_Backpropagation_in_Toy_Model.ipynb
input: 1
layers:
  - {type: formula, name: f0, formula: beta + omega * x, parameters: {beta: 1, omega: 0.1}}
  - {type: formula, name: f1, formula: beta + omega * sin(f0), parameters: {beta: 2, omega: -0.4}}
  - {type: formula, name: f2, formula: beta + omega * exp(f1), parameters: {beta: -3, omega: 2}}
  - {type: formula, name: f3, formula: beta + omega * cos(f2), parameters: {beta: 0.4, omega: 3}}
loss: mse
record:  # as the notebook prints them
  tolerance: 6.0e-04
  input: [[2.3]]
  f0.out: [[1.230]]
  f1.out: [[1.623]]
  f2.out: [[7.137]]
  f3.out: [[2.372]]
  target: [[2]]
  f3.out.grad: [[0.745]]
  f2.out.grad: [[-1.683]]
  f1.out.grad: [[-17.060]]
  f0.out.grad: [[2.281]]
