# A character model: at each step of a word, the target is the next letter.
#   nnspec train example:letters_recipe --input "hell;lemo;melo" --target "ello;emon;elon" --save trained.yaml
# writes the same bytes on every machine. `nnspec eval trained.yaml --input hell --class` then gives "ello".
nnspec: 2
name: letters
description: An embedding and an LSTM that learn to finish three words, a letter at a time
seed: 1  # draws the first weights, and the order of the rows in each epoch
input: {shape: [null], tokens: ehlmno}
layers:
  - {type: embedding, name: letters, tokens: 6, units: 4}
  - {type: lstm, name: memory, units: 5}
  - {name: next, units: 6, activation: softmax}
loss: cross_entropy
train: {optimizer: adam, rate: 0.05, epochs: 120, batch: 2}
record:
  input: [[1, 0, 2, 2]]  # hell
  target: [ello]
  loss: 7.129629578726672
