nnspec: 1
description: "Every initializer, and a name whose stream key is not ASCII"
dtype: float32
seed: 18446744073709551615
layout: in_out
input: 3
layers:
  - {type: dense, name: zeros, from: input, units: 2, weights: zeros, bias: zeros}
  - {type: dense, name: ones, from: input, units: 2, weights: ones, bias: ones}
  - {type: dense, name: uniform, from: input, units: 2, weights: uniform, bias: uniform}
  - {type: dense, name: normal, from: input, units: 2, weights: normal, bias: normal}
  - type: dense
    name: glorot_uniform
    from: input
    units: 2
    weights: glorot_uniform
    bias: glorot_uniform
  - type: dense
    name: glorot_normal
    from: input
    units: 2
    weights: glorot_normal
    bias: glorot_normal
  - {type: dense, name: he_uniform, from: input, units: 2, weights: he_uniform, bias: he_uniform}
  - {type: dense, name: he_normal, from: input, units: 2, weights: he_normal, bias: he_normal}
  - type: dense
    name: lecun_uniform
    from: input
    units: 2
    weights: lecun_uniform
    bias: lecun_uniform
  - type: dense
    name: lecun_normal
    from: input
    units: 2
    weights: lecun_normal
    bias: lecun_normal
  - type: dense
    name: größe
    from: input
    units: 2
    weights: {type: uniform, low: 0.1, high: 0.4}
    bias: {type: uniform, low: 0.1, high: 0.4}
  - type: dense
    name: shifted
    from: input
    units: 2
    weights: {type: normal, mean: 0.5, std: 0.2}
    bias: {type: normal, mean: 0.5, std: 0.2}
  - type: add
    from: [zeros, ones, uniform, normal, glorot_uniform, glorot_normal, he_uniform, he_normal, lecun_uniform, lecun_normal, größe, shifted]
loss: mse
record:
  input:
    - [1.52, -0.66, -0.15]
    - [-0.08, -0.7, 1.15]
    - [-1.78, -1.1, 1.3]
  zeros.out:
    - [0.0, 0.0]
    - [0.0, 0.0]
    - [0.0, 0.0]
  ones.out:
    - [1.7099999, 1.7099999]
    - [1.37, 1.37]
    - [-0.58000016, -0.58000016]
  uniform.out:
    - [0.2586048, -0.06704949]
    - [-0.50277, 0.77877545]
    - [-0.9391537, 0.6746834]
  normal.out:
    - [0.72022355, -0.65395117]
    - [1.96299, 1.141057]
    - [2.928379, 3.5869231]
  glorot_uniform.out:
    - [0.49044704, 0.4851303]
    - [0.41461372, 0.7133376]
    - [-0.8892647, 0.6860231]
  glorot_normal.out:
    - [-0.101931036, -0.82614875]
    - [-0.8555101, 2.3889823]
    - [-2.555341, 4.101865]
  he_uniform.out:
    - [-0.4064685, -0.8998729]
    - [-1.5731815, 0.35053098]
    - [-1.6866424, 2.4035652]
  he_normal.out:
    - [0.8639669, 2.9310756]
    - [-0.97325265, -1.0182323]
    - [-1.8817216, -2.8055842]
  lecun_uniform.out:
    - [-0.51367795, -1.0714593]
    - [-0.3718963, -0.7149872]
    - [0.16624635, -0.23749697]
  lecun_normal.out:
    - [-0.65874255, -0.69262326]
    - [-2.053322, -0.927987]
    - [-2.1438456, -0.7187685]
  größe.out:
    - [0.24459712, 0.39242777]
    - [0.18984829, 0.5616472]
    - [-0.31679556, 0.23155549]
  shifted.out:
    - [0.8374152, 0.5326851]
    - [1.3113191, 0.33982494]
    - [0.77530754, -0.9604223]
  add1.out:
    - [3.4444344, 1.8402138]
    - [-1.0811615, 4.982949]
    - [-7.1228313, 6.3823433]
  output:
    - [3.4444344, 1.8402138]
    - [-1.0811615, 4.982949]
    - [-7.1228313, 6.3823433]
  target:
    - [0.62, 0.51]
    - [0.37, 0.13]
    - [0.46, 0.99]
  loss: 20.330095
  add1.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  shifted.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  shifted.weights.grad:
    - [5.9688907, -2.654894]
    - [2.4976003, -3.4021945]
    - [-3.983394, 4.1304684]
  shifted.bias.grad: [-2.0698528, 3.8585021]
  größe.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  größe.weights.grad:
    - [5.9688907, -2.654894]
    - [2.4976003, -3.4021945]
    - [-3.983394, 4.1304684]
  größe.bias.grad: [-2.0698528, 3.8585021]
  lecun_normal.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  lecun_normal.weights.grad:
    - [5.9688907, -2.654894]
    - [2.4976003, -3.4021945]
    - [-3.983394, 4.1304684]
  lecun_normal.bias.grad: [-2.0698528, 3.8585021]
  lecun_uniform.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  lecun_uniform.weights.grad:
    - [5.9688907, -2.654894]
    - [2.4976003, -3.4021945]
    - [-3.983394, 4.1304684]
  lecun_uniform.bias.grad: [-2.0698528, 3.8585021]
  he_normal.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  he_normal.weights.grad:
    - [5.9688907, -2.654894]
    - [2.4976003, -3.4021945]
    - [-3.983394, 4.1304684]
  he_normal.bias.grad: [-2.0698528, 3.8585021]
  he_uniform.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  he_uniform.weights.grad:
    - [5.9688907, -2.654894]
    - [2.4976003, -3.4021945]
    - [-3.983394, 4.1304684]
  he_uniform.bias.grad: [-2.0698528, 3.8585021]
  glorot_normal.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  glorot_normal.weights.grad:
    - [5.9688907, -2.654894]
    - [2.4976003, -3.4021945]
    - [-3.983394, 4.1304684]
  glorot_normal.bias.grad: [-2.0698528, 3.8585021]
  glorot_uniform.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  glorot_uniform.weights.grad:
    - [5.9688907, -2.654894]
    - [2.4976003, -3.4021945]
    - [-3.983394, 4.1304684]
  glorot_uniform.bias.grad: [-2.0698528, 3.8585021]
  normal.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  normal.weights.grad:
    - [5.9688907, -2.654894]
    - [2.4976003, -3.4021945]
    - [-3.983394, 4.1304684]
  normal.bias.grad: [-2.0698528, 3.8585021]
  uniform.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  uniform.weights.grad:
    - [5.9688907, -2.654894]
    - [2.4976003, -3.4021945]
    - [-3.983394, 4.1304684]
  uniform.bias.grad: [-2.0698528, 3.8585021]
  ones.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  ones.weights.grad:
    - [5.9688907, -2.654894]
    - [2.4976003, -3.4021945]
    - [-3.983394, 4.1304684]
  ones.bias.grad: [-2.0698528, 3.8585021]
  zeros.out.grad:
    - [0.94147813, 0.44340461]
    - [-0.4837205, 1.6176496]
    - [-2.5276105, 1.7974479]
  zeros.weights.grad:
    - [5.9688907, -2.654894]
    - [2.4976003, -3.4021945]
    - [-3.983394, 4.1304684]
  zeros.bias.grad: [-2.0698528, 3.8585021]
  input.grad:
    - [2.2649186, 3.2994306, 0.68353873]
    - [-2.5510929, -1.2168746, 2.417342]
    - [-8.326937, -8.083628, 2.647234]
