# From the sheet "small" of RNN.xlsx, in Tom Yeh's AI by Hand.
nnspec: 2
name: rnn
description: A recurrent layer of three units, with one output for each of four steps
source: https://github.com/ImagineAILab/ai-by-hand-excel/blob/c2529f7a2a1a239136fc3d3f01634e9b2709f27d/advanced/RNN.xlsx
layout: out_in  # a row for each unit
input: [4, 4]  # steps, features
layers:
  - type: rnn
    name: hidden
    weights:
      - [1, 0, -1, 1]
      - [0, 2, 1, 0]
      - [1, 2, 1, 0]
    recurrent_weights:
      - [1, 0, 1]
      - [0, 1, 1]
      - [0, 1, 0]
    bias: [1, -1, -1]
  - {name: output, activation: sigmoid, weights: [[3, 0, -1]], bias: [3]}
record:  # the sheet's own figures
  tolerance: 1.0e-14
  input:
    - - [2, -1, 0, 1]
      - [1, 0, 1, 0]
      - [1, 1, 0, 0]
      - [1, 2, -1, 2]
  hidden.out:
    - - [0.9993292997390669, -0.9950547536867306, -0.7615941559557649]
      - [0.8448084096333945, -0.9421275468438982, 0.004945206000904266]
      - [0.9933271089659353, 0.06273516198820585, 0.7848482159821072]
      - [0.9999974083213511, 0.9932981797633572, 0.995636615315987]
  output:
    - - [0.9988416296090908]
      - [0.9960476313548632]
      - [0.9944870823712249]
      - [0.9933360432861683]
