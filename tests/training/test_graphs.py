"""Training with several ends, free lengths, ties and blocks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nnspec

RNG = np.random.default_rng(0)
HEADS = """
seed: 1
inputs: {a: 2, b: 1}
layers:
  - {type: concat, name: both, from: [a, b]}
  - {name: policy, units: 2, activation: softmax}
  - {name: critic, from: both, units: 1}
  - {name: spare, from: both, units: 1}
outputs: {action: {from: policy, loss: cross_entropy}, value: {from: critic, loss: mse}, other: spare}
"""
A, B, VALUES = RNG.normal(size=(40, 2)), RNG.normal(size=(40, 1)), RNG.normal(size=(40, 1))
ACTIONS = (A[:, 0] > B[:, 0]).astype(int)
BLOCKS = """
seed: 1
input: 2
layers:
  - {type: block, name: stage, repeat: 2, layers: [{name: inner, units: 2}, {type: add, from: [input, inner]}]}
  - {name: head, units: 2}
  - {name: again, weights: {same_as: head.weights, transpose: true}}
loss: mse
"""


def test_several_losses_take_pytorchs_steps():
    torch = pytest.importorskip("torch")
    net, epochs = nnspec.loads(HEADS), []
    trained = net.train(
        (A, B), (ACTIONS, VALUES), optimizer="sgd", rate=0.1, epochs=5, batch=40, on_epoch=epochs.append
    )
    own = {name: torch.tensor(array, requires_grad=True) for name, array in net.weights.items()}
    x, functional, rule = (
        torch.tensor(np.hstack([A, B])),
        torch.nn.functional,
        torch.optim.SGD(own.values(), 0.1),
    )

    def head(name):
        return functional.linear(x, own[f"{name}.weights"], own[f"{name}.bias"])

    for _ in range(5):
        rule.zero_grad()
        loss = functional.cross_entropy(head("policy"), torch.tensor(ACTIONS))
        (loss + functional.mse_loss(head("critic"), torch.tensor(VALUES))).backward()
        rule.step()
    for name, array in own.items():
        np.testing.assert_allclose(trained.weights[name], array.detach(), atol=1e-12)
    assert epochs[-1].accuracy == np.mean(head("policy").argmax(1).numpy() == ACTIONS)


def test_the_command_gives_the_bytes_of_the_call(cli):
    Path("net.yaml").write_text(HEADS, "utf-8")
    frame = pd.DataFrame(
        {"a_0": A[:, 0], "a_1": A[:, 1], "b": B[:, 0], "action": ACTIONS, "value": VALUES[:, 0]}
    )
    frame.to_csv("rows.csv")
    frame[frame.columns[::-1]].to_csv("other.csv")
    line = "train net.yaml --input rows.csv --target action,value --validation-input other.csv --epochs 2"
    printed = cli(*line.split(), "--save", "out.yaml").stdout
    epochs, rows = [], ((A, B), (ACTIONS, VALUES))
    trained = nnspec.load("net.yaml").train(*rows, epochs=2, validation=rows, on_epoch=epochs.append)
    assert Path("out.yaml").read_text("utf-8") == trained.dumps() and str(epochs[-1]) in printed
    assert epochs[-1].validation_loss == epochs[-1].loss


def test_free_lengths_train_like_fixed_ones():
    text = "{seed: 1, input: [null, 2], layers: [{units: 1}], loss: mse}"
    x, other, epochs = RNG.normal(size=(6, 5, 2)), RNG.normal(size=(2, 9, 2)), []
    held = (other, other[..., :1])
    free = nnspec.loads(text).train(x, x[..., :1], epochs=3, validation=held, on_epoch=epochs.append)
    fixed = nnspec.loads(text.replace("null", "5")).train(x, x[..., :1], epochs=3)
    assert free.inputs == {"input": (None, 2)} and not free.diff(fixed).parameters
    assert epochs[-1].validation_loss == free.trace(*held)["loss"]


@pytest.mark.parametrize(
    ("freeze", "changed"),
    [
        ("stage", {"head", "again"}),
        ("stage_1,head", {"stage_0_inner", "again"}),
        ("stage,again.weights,head.bias", {"again"}),
    ],
)
def test_freezing_blocks_and_shared_parameters(cli, freeze, changed):
    Path("net.yaml").write_text(BLOCKS, "utf-8")
    rows = ["--input", "1,2", "--target", "3,4", "--epochs", 1]
    cli("train", "net.yaml", *rows, "--freeze", freeze, "--save", "once.yaml")
    cli("train", "once.yaml", *rows, "--save", "twice.yaml")  # The recipe still names what is there.
    difference = nnspec.load("net.yaml").diff("twice.yaml")
    assert {change.subject.partition(".")[0] for change in difference.parameters} == changed
    assert not difference.structure


@pytest.mark.parametrize(
    "layers",
    [
        "{type: formula, formula: 'k * sin(x) + c', parameters: {k: 0.5, c: {value: 0, shape: [2, 3]}}}",
        "{type: constant, name: c, value: 0.1, shape: [2, 3]}, {type: add, from: [input, c]}",
        "{name: d, units: 3}, {type: matmul, from: [input, d], transpose: true}",
        "{units: 3}, {type: reduce, by: max, axes: 0}, {type: take, indices: [2, 0, 0]}",
        "{type: conv_transpose, filters: 1, kernel: 2}, {type: rmsnorm}",
        "{type: lstm, units: 2}, {type: gru, units: 2}, {type: attention}",
    ],
)
def test_each_kind_takes_a_step_down_its_gradient(layers):
    net = nnspec.loads(f"{{seed: 1, input: [2, 3], layers: [{layers}], loss: mse}}")
    x = RNG.normal(size=(4, 2, 3))
    target = np.zeros_like(net(x))
    trace, stepped = (
        net.trace(x, target, gradients=True),
        net.train(x, target, optimizer="sgd", rate=1 / 8, epochs=1),
    )
    read = nnspec.loads(stepped.dumps())
    for name, array in net.weights.items():
        np.testing.assert_allclose(read.weights[name], array - trace[f"{name}.grad"] / 8, atol=1e-14)
    assert net.diff(read).parameters and not net.diff(read).structure
