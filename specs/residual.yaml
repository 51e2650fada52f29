# A layer reads the one before it, unless `from` says otherwise. Here `skip` adds a block to its own input.
nnspec: 1
name: residual
description: A seeded residual block with layer normalization and GELU
seed: 11
input: 3
layers:
  - {name: embed, units: 4}
  - {type: layernorm, name: norm}
  - {name: expand, units: 6, activation: gelu}
  - {name: project, units: 4}
  - {type: add, name: skip, from: [embed, project]}
  - {name: output, units: 2, activation: tanh}
loss: mse
record:
  input:
    - [0.5, -1.0, 2.0]
  embed.out:
    - [0.6752123658049141, -0.8503212315400239, -0.6720642179624905, 0.6063877396659406]
  norm.out:
    - [1.0442417830752704, -1.1219359081946312, -0.8688202988130441, 0.9465144239324053]
  expand.pre:
    - [0.9118602260353517, 0.11512532361741507, -0.8871415006638954, -0.7472285369110077, 0.5742907577384772, -0.318382965238665]
  expand.out:
    - [0.7468854246124091, 0.06283852221691388, -0.16634023922185695, -0.16996670314807782, 0.4118322116869342, -0.1194245680688047]
  project.out:
    - [-0.6242097901543937, -3.523361742183845e-05, 0.1912646638979777, -0.4972858855294946]
  skip.out:
    - [0.051002575650520354, -0.8503564651574458, -0.4807995540645128, 0.10910185413644602]
  output.pre:
    - [0.6113134111451765, -0.8325506856004293]
  output.out:
    - [0.545050981917792, -0.6818432268572547]
  output:
    - [0.545050981917792, -0.6818432268572547]
