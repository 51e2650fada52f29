# Two heads read one trunk. Each output has a loss of its own, and `loss` is their sum.
nnspec: 2
name: actor-critic
description: A seeded policy and value function for balancing a pole on a cart
seed: 5
input: {names: [position, velocity, angle, spin]}
layers:
  - {name: trunk, units: 6, activation: tanh}
  - {name: actor, units: 2, activation: softmax}
  - {name: critic, from: trunk, units: 1}
outputs:
  action: {from: actor, names: [left, right], loss: cross_entropy}
  value: {from: critic, loss: mse}
record:
  input:
    - [0.02, -0.4, 0.05, 0.6]
  trunk.pre:
    - [0.5819486456929297, -0.4555288686220911, -0.2589349732206698, 0.008398362831728807, 0.2284142765663057, -0.15628028845782727]
  trunk.out:
    - [0.5240803031770054, -0.426433119469866, -0.25329910761426677, 0.008398165384795455, 0.2245231033304176, -0.1550202910975055]
  actor.pre:
    - [0.23687822217281895, -0.22760070856687675]
  actor.out:
    - [0.6140761636720689, 0.3859238363279311]
  critic.out:
    - [1.1536051803521972]
  output.action:
    - [0.6140761636720689, 0.3859238363279311]
  output.value:
    - [1.1536051803521972]
  target.action:
    - [0.0, 1.0]
  target.value:
    - [1.0]
  loss: 0.9757097956301587
