# From the sheet "small" of Self-Attention.xlsx, in Tom Yeh's AI by Hand. Its columns are rows here.
nnspec: 2
name: self-attention
description: One head of attention over four tokens, from Q, K and V to the weighted sum
source: https://github.com/ImagineAILab/ai-by-hand-excel/blob/c2529f7a2a1a239136fc3d3f01634e9b2709f27d/advanced/Self-Attention.xlsx
layout: in_out  # Q = X·W
input: [4, 6]  # tokens, features
layers:
  - type: attention
    name: look
    query_weights:
      - [1, 0, 0]
      - [1, 1, 0]
      - [0, 0, 1]
      - [0, 1, 0]
      - [0, 0, 1]
      - [0, 0, 1]
    key_weights:
      - [0, 0, 1]
      - [0, 1, 0]
      - [1, 0, 0]
      - [0, 0, 0]
      - [0, 0, 0]
      - [0, 0, -1]
    value_weights:
      - [10, 0, 0]
      - [0, 0, 10]
      - [0, 0, 0]
      - [0, 10, 0]
      - [0, 0, 0]
      - [0, 0, 0]
    output_weights: false
    query_bias: false
    key_bias: false
    value_bias: false
record:  # the sheet's own figures
  tolerance: 1.0e-14
  input:
    - - [2, 0, 0, 0, 2, 1]
      - [0, 1, 2, 0, 0, 0]
      - [0, 0, 1, 1, 0, 1]
      - [2, 0, 0, 1, 0, 1]
  look.attention:
    - - - [0.25768992519603773, 0.45902620089740415, 0.025593948710520373, 0.25768992519603773]
        - [0.2526379583741795, 0.4500270708944241, 0.04469701235721694, 0.2526379583741795]
        - [0.37584028966758737, 0.21099069277691304, 0.03732872788791222, 0.37584028966758737]
        - [0.07652050458229058, 0.7704384862531284, 0.07652050458229058, 0.07652050458229058]
  output:
    - - [10.307597007841508, 2.832838739065581, 4.590262008974041]
      - [10.105518334967181, 2.9733497073139645, 4.5002707089442415]
      - [15.033611586703495, 4.131690175554996, 2.1099069277691305]
      - [3.0608201832916233, 1.5304100916458117, 7.704384862531284]
