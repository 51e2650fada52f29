# From Theia Vogel's article on a transformer made by hand; the figures are from readers' public copies.
# From the last five letters of aabaab..., it predicts the next: b after two a, and otherwise a.
nnspec: 2
name: handmade-transformer
description: A transformer with weights set by hand, which continues aabaabaab
source: https://vgel.me/posts/handmade-transformer
layout: in_out  # Q = X·W
input: {shape: [null], tokens: [a, b]}
layers:
  - type: embedding
    name: letters
    weights:  # columns 5 and 6 hold the letter
      - [0, 0, 0, 0, 0, 1, 0, 0]
      - [0, 0, 0, 0, 0, 0, 1, 0]
  - type: embedding
    name: places
    of: positions
    weights:  # columns 0 to 4 hold its place
      - [1, 0, 0, 0, 0, 0, 0, 0]
      - [0, 1, 0, 0, 0, 0, 0, 0]
      - [0, 0, 1, 0, 0, 0, 0, 0]
      - [0, 0, 0, 1, 0, 0, 0, 0]
      - [0, 0, 0, 0, 1, 0, 0, 0]
  - {type: add, name: embedded, from: [letters, places]}
  - type: attention
    name: look
    causal: true
    query_weights:  # each place asks for itself and the one before
      - [1024, 0, 0, 0, 0, 0, 0, 0]
      - [1024, 1024, 0, 0, 0, 0, 0, 0]
      - [0, 1024, 1024, 0, 0, 0, 0, 0]
      - [0, 0, 1024, 1024, 0, 0, 0, 0]
      - [0, 0, 0, 1024, 1024, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
    key_weights:
      - [1, 0, 0, 0, 0, 0, 0, 0]
      - [0, 1, 0, 0, 0, 0, 0, 0]
      - [0, 0, 1, 0, 0, 0, 0, 0]
      - [0, 0, 0, 1, 0, 0, 0, 0]
      - [0, 0, 0, 0, 1, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
    value_weights:  # 1 for a, and -1 for b
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 1]
      - [0, 0, 0, 0, 0, 0, 0, -1]
      - [0, 0, 0, 0, 0, 0, 0, 0]
    output_weights:  # a mean of 1 votes for b; with the bias, a mean of 0 votes for a
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, 0, 0, 0]
      - [0, 0, 0, 0, 0, -1024, 1024, 0]
    output_bias: [0, 0, 0, 0, 0, 1024, 0, 0]
  - {type: add, name: residual, from: [embedded, look]}
  - {name: logits, weights: {same_as: letters.weights, transpose: true}, bias: false}
record:  # the article's logits after baab and baaba; the three before them follow from the weights
  input: [[1, 0, 0, 1, 0]]
  logits.out:
    - - [2048, -1023]
      - [1025, 0]
      - [1, 1024]
      - [1024, 1]
      - [1025, 0]
