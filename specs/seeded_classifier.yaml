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
  input:
    - [0.5, -1.0, 2.0, 0.0]
    - [1.0, 0.25, -0.5, 3.0]
  hidden1.pre:
    - [0.2760481394493626, -0.43020162603316714, 0.2533368916818829, 1.7034672470467624, 0.10784025996571933]
    - [0.6726710196043355, -1.0239058376011967, 1.6192257375630075, -0.7622015765804466, -0.5517636520333822]
  hidden1.out:
    - [0.26924361368537614, -0.4054897967448372, 0.24805281705944826, 0.9358411077529402, 0.10742415196667307]
    - [0.5867341304967999, -0.7714526277100917, 0.9245118162426357, -0.642371904799204, -0.5018408650985479]
  hidden2.pre:
    - [-0.799794961298919, -0.07499845917276476, -1.433049983814354, -0.7667055669305552]
    - [-0.38388798049526074, 2.1817751446357185, -1.6803151437136923, -1.1920430684219978]
  hidden2.out:
    - [0.0, 0.0, 0.0, 0.0]
    - [0.0, 2.1817751446357185, 0.0, 0.0]
  scores.pre:
    - [0.0, 0.0, 0.0]
    - [-0.04252746997160142, -1.5886111304922934, 1.3064272687322993]
  scores.out:
    - [0.3333333333333333, 0.3333333333333333, 0.3333333333333333]
    - [0.19737583076018866, 0.04205700757179164, 0.7605671616680196]
  output:
    - [0.3333333333333333, 0.3333333333333333, 0.3333333333333333]
    - [0.19737583076018866, 0.04205700757179164, 0.7605671616680196]
  target:
    - [0.0, 1.0, 0.0]
    - [0.0, 0.0, 1.0]
  loss: 0.6861515736673718
