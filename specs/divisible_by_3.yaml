# From Satvik Nema, "Neural Networks implementation from the ground up", part 2.
# The weights are the draws of java.util.Random(1) on [-1, 1): all biases, then all matrices.
# The network is untrained, so its outputs are far from the targets; divisible_by_3_trained does the job.
nnspec: 1
name: divisible-by-3
description: An untrained 5-3-3-2 network from Satvik Nema's article, with Java's own outputs
layout: out_in  # a row for each neuron
input: {shape: 5, names: [b4, b3, b2, b1, b0]}  # a number's bits, the highest first
layers:
  - name: hidden1
    activation: sigmoid
    weights:
      - [0.8943898353263877, 0.8741642977919393, -0.2056513156305888, -0.3049639415937795, -0.41188593599192647]
      - [0.012967254652470173, -0.7680658239346845, 0.5410717601583555, 0.31978541738683997, -0.6865062188603075]
      - [-0.24359590935788944, -0.7204746341924977, 0.38989595920498377, 0.6104555429474274, -0.9899496480150949]
    bias: [0.4617563814065817, -0.17983837701559668, -0.5845703173805659]
  - name: hidden2
    activation: sigmoid
    weights:
      - [0.04627031157666606, 0.4879689724746332, -0.7159545935681477]
      - [-0.03654339684880403, 0.08910961778734738, 0.154200522748553]
      - [-0.5901729084828768, 0.2467276212633316, -0.6305858194441027]
    bias: [-0.33456588808097765, 0.9355118188482414, -0.9877656354684774]
  - name: output
    weights:
      - [-0.9786311780355423, -0.6779133532565955, -0.6438903067256505]
      - [0.08079412956759291, 0.9476680198374003, -0.5091468928374088]
    bias: [0.9274095940464153, 0.8797307775638197]
output: {names: [divisible, not_divisible]}
loss: mse
record:  # the article's own figures, for 14 and 9
  tolerance: 1.0e-15  # Java's exp may differ from ours in the last bit
  input:
    - [0, 1, 1, 1, 0]
    - [0, 1, 0, 0, 1]
  output:
    - [-0.08266908882116297, 1.5195448278508819]
    - [-0.10386840368442773, 1.496952583483225]
  target:
    - [0, 1]
    - [1, 0]
