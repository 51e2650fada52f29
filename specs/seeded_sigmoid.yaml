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
  input:
    - [0.0, 1.0, 1.0, 1.0, 0.0]
  hidden1.pre:
    - [-0.8488078047413481, -0.4241967945006262, -0.780486752249745]
  hidden1.out:
    - [0.2996830074740714, 0.39551293150145084, 0.3142149892902569]
  hidden2.pre:
    - [0.3117796640632047, -1.1360919507655214, -0.4735950809696035]
  hidden2.out:
    - [0.5773195973976305, 0.2430386059158904, 0.3837656898954346]
  output.pre:
    - [-0.8002959927885174, 1.3542042247351243]
  output.out:
    - [0.30996220670539715, 0.7948161175761179]
  output:
    - [0.30996220670539715, 0.7948161175761179]
