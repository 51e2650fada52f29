# A spec and its data are the whole recipe:
#   nnspec train example:divisible_by_3_recipe --input example:divisible_by_3.csv --target answer --save trained.yaml
# writes divisible_by_3_trained.yaml, byte for byte.
nnspec: 1
name: divisible-by-3
description: A 5-6-2 network for telling which five-bit numbers are divisible by 3
seed: 3  # draws the first weights, and the order of the rows in each epoch
input: {shape: 5, names: [b4, b3, b2, b1, b0]}  # a number's bits, the highest first
layers:
  - {name: hidden, units: 6, activation: tanh}
  - {name: output, units: 2, activation: softmax}
output: {names: [divisible, not_divisible]}
loss: cross_entropy
train: {optimizer: adam, rate: 0.05, epochs: 400, batch: 16}
record:
  input:
    - [0.0, 1.0, 0.0, 0.0, 1.0]
    - [0.0, 1.0, 1.0, 1.0, 0.0]
  output:
    - [0.7250084864890998, 0.2749915135109002]
    - [0.5111362498562355, 0.48886375014376454]
  target:
    - [1.0, 0.0]
    - [0.0, 1.0]
  loss: 0.5186216882941559
