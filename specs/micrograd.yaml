# The expression from the README of Andrej Karpathy's micrograd, a step at a time.
# It has no loss, so the gradients are those of g itself.
nnspec: 2
name: micrograd
description: A scalar expression of two inputs, and its gradients
source: https://github.com/karpathy/micrograd/blob/c911406e5ace8742e5841a7e0df113ecb5d54685/README.md
inputs: {a: 1, b: 1}
layers:
  - {type: formula, name: c1, formula: a + b}
  - {type: formula, name: d1, formula: a * b + b ** 3}
  - {type: formula, name: c2, formula: c1 + (c1 + 1)}
  - {type: formula, name: c3, formula: c2 + (1 + c2 - a)}
  - {type: formula, name: d2, formula: d1 + (2 * d1 + relu(b + a))}
  - {type: formula, name: d3, formula: d2 + (3 * d2 + relu(b - a))}
  - {type: formula, name: f, formula: (c3 - d3) ** 2}
  - {type: formula, name: g, formula: f / 2 + 10 / f}
record:  # as the README prints them
  tolerance: 6.0e-05
  input.a: [[-4]]
  input.b: [[2]]
  output: [[24.7041]]
  input.a.grad: [[138.8338]]
  input.b.grad: [[645.5773]]
