# From the section "Transposed Convolution" of Dive into Deep Learning; the figures are from readers' public copies.
nnspec: 2
name: transposed-conv
description: Each cell of a 2×2 picture adds its multiple of a 2×2 kernel to a 3×3 result
source: https://d2l.ai
input: [1, 2, 2]  # channels come first
layers:
  - type: conv_transpose
    name: spread
    weights:  # channels, filters, rows, columns
      - - - [0, 1]
          - [2, 3]
    bias: false
record:  # as the book prints them
  input:
    - - - [0, 1]
        - [2, 3]
  output:
    - - - [0, 0, 1]
        - [0, 4, 6]
        - [4, 12, 9]
