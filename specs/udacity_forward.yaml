# From the multilayer perceptron exercise of Udacity's Deep Learning programme; the figures are from a
# student's public copy. The input and the weights are NumPy's draws after np.random.seed(42).
nnspec: 1
name: udacity-forward
description: A 4-3-2 sigmoid network without biases, from a Udacity exercise
layout: in_out  # the exercise writes np.dot(x, W), with a row for each input
input: 4
layers:
  - name: hidden
    activation: sigmoid
    weights:
      - [-0.023415337472333597, -0.023413695694918055, 0.15792128155073915]
      - [0.07674347291529088, -0.04694743859349521, 0.05425600435859647]
      - [-0.046341769281246226, -0.04657297535702569, 0.02419622715660341]
      - [-0.1913280244657798, -0.1724917832513033, -0.05622875292409727]
    bias: false
  - name: output
    activation: sigmoid
    weights:
      - [-0.10128311203344238, 0.03142473325952739]
      - [-0.0908024075521211, -0.14123037013352915]
      - [0.14656487689215542, -0.02257763004865357]
    bias: false
record:  # as the exercise prints them
  tolerance: 1.0e-08
  input: [[0.4967141530112327, -0.13826430117118466, 0.6476885381006925, 1.5230298564080254]]
  hidden.out: [[0.41492192, 0.42604313, 0.5002434]]
  output: [[0.49815196, 0.48539772]]
