{input: 2, layers: [{weights: [[1, 0.1], [0, 1], [-1, 0]], activation: softmax}],
 output: {names: [3, 1, 2]}, loss: cross_entropy,
 record: {tolerance: 0.001, input: [[1, 2], [0, 0]], target: ["1", "3"], loss: 0.75196}}
