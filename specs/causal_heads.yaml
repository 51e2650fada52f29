# From chapter 3 of Sebastian Raschka's Build a Large Language Model (From Scratch).
# The weights are PyTorch's draws after torch.manual_seed(123), as in its notebook.
nnspec: 2
name: causal-heads
description: Two heads of causal attention over six tokens, of which none sees a later one
source: https://github.com/rasbt/LLMs-from-scratch/blob/28c65cdfbc3338e2e040016eea4b7fdf556e4d57/ch03/01_main-chapter-code/ch03.ipynb
dtype: float32
layout: in_out  # Q = X·W, with a column for each head
input: [null, 3]  # tokens, features
layers:
  - type: attention
    name: look
    heads: 2
    causal: true
    query_weights:
      - [-0.23542964, 0.21772662]
      - [0.019124476, -0.4919342]
      - [-0.28674594, 0.42322308]
    key_weights:
      - [-0.4196414, 0.2614782]
      - [-0.45901766, -0.2133264]
      - [-0.36482018, 0.21605217]
    value_weights:
      - [-0.49001414, -0.11346072]
      - [-0.35029206, -0.44043937]
      - [-0.2119892, 0.37804362]
    output_weights:
      - [-0.16675779, 0.500026]
      - [0.22697258, 0.13173823]
    query_bias: false
    key_bias: false
    value_bias: false
    output_bias: [0.19335887, 0.68254095]
record:  # as the notebook prints them
  tolerance: 6.0e-05
  input:
    - - [0.43, 0.15, 0.89]
      - [0.55, 0.87, 0.66]
      - [0.57, 0.85, 0.64]
      - [0.22, 0.58, 0.33]
      - [0.77, 0.25, 0.1]
      - [0.05, 0.8, 0.55]
  output:
    - - [0.319, 0.4858]
      - [0.2943, 0.3897]
      - [0.2856, 0.3593]
      - [0.2693, 0.3873]
      - [0.2639, 0.3928]
      - [0.2575, 0.4028]
