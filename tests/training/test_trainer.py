import numpy as np
import pytest
from hypothesis import given, settings
from random_networks import KINDS, TAME_ACTIVATIONS, network, random_rows, random_spec, random_targets, seeds

import nnspec
from nnspec.layers.layer import listed
from nnspec.numerics.seeded import integers, stream_key

SMALL = """
seed: 5
input: 3
layers:
  - {name: hidden, units: 4, activation: tanh}
  - {name: norm, type: layernorm}
  - {name: output, units: 2, activation: softmax}
loss: cross_entropy
"""
X = np.random.default_rng(0).normal(size=(50, 3))
CLASSES = (X[:, 0] > X[:, 1]).astype(int)


def changed(before, after):
    return {name for name in before.weights if not np.array_equal(before.weights[name], after.weights[name])}


def test_mazurs_step(engine):
    """The figures are those of Matt Mazur's "A Step by Step Backpropagation Example"."""
    net = nnspec.load("example:mazur", engine=engine)
    x, target = [0.05, 0.1], [0.01, 0.99]
    stepped = net.train(x, target, optimizer="sgd", rate=0.5, epochs=1, freeze=["hidden.bias", "output.bias"])
    published = {
        "hidden.weights": [[0.149780716, 0.19956143], [0.24975114, 0.29950229]],
        "output.weights": [[0.35891648, 0.408666186], [0.51130127, 0.561370121]],
    }
    assert changed(net, stepped) == published.keys()
    for name, weights in published.items():
        np.testing.assert_allclose(stepped.weights[name], weights, rtol=0, atol=1e-8)
    assert stepped.verify()


@pytest.mark.parametrize(
    ("optimizer", "name", "options"),
    [
        ("sgd", "SGD", {}),
        ({"type": "sgd", "momentum": 0.9}, "SGD", {"momentum": 0.9}),
        ("adam", "Adam", {}),
        (
            {"type": "adam", "beta1": 0.5, "beta2": 0.9, "epsilon": 0.01},
            "Adam",
            {"betas": (0.5, 0.9), "eps": 0.01},
        ),
    ],
)
def test_steps_match_pytorch(optimizer, name, options):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.LayerNorm(4), nn.Linear(4, 2)).double()
    start = nnspec.from_torch(model, 3)
    net = nnspec.Network(start.spec.replace(loss="mse"))
    ours = net.train(X, X[:, :2], optimizer=optimizer, rate=0.05, epochs=20, batch=len(X))

    rule, x = getattr(torch.optim, name)(model.parameters(), lr=0.05, **options), torch.tensor(X)
    for _ in range(20):
        rule.zero_grad()
        nn.functional.mse_loss(model(x), x[:, :2]).backward()
        rule.step()
    np.testing.assert_allclose(ours(X), model(x).detach().numpy(), rtol=0, atol=1e-10)


def test_batches_follow_the_documented_order():
    """A plain loop of steps, over the rows as sorted by the stream `train.epochN`. The last batch is short."""
    by_hand = net = nnspec.loads(SMALL)
    for epoch in (1, 2):
        draws = integers(stream_key(5, f"train.epoch{epoch}"), len(X)).tolist()
        order = sorted(range(len(X)), key=draws.__getitem__)
        for rows in (order[:20], order[20:40], order[40:]):
            trace = by_hand.trace(X[rows], CLASSES[rows], gradients=True)
            layers = [
                node.layer.written()
                | {f: by_hand.weights[n := f"{node.name}.{f}"] - trace[f"{n}.grad"] * 0.1 for f in node.slots}
                for node in by_hand.layers
            ]
            by_hand = nnspec.Network(by_hand.spec.replace(layers=layers))
    assert (
        net.train(X, CLASSES, optimizer="sgd", rate=0.1, epochs=2, batch=20).fingerprint
        == by_hand.fingerprint
    )


@settings(max_examples=12)
@given(seeds)
def test_every_engine_and_thread_count_gives_the_same_file(seed):
    pytest.importorskip("llvmlite")
    rng = np.random.default_rng(seed)
    kinds = [kind for kind in KINDS if kind != "embedding"]  # As with `step`, no gradient gets through.
    data = random_spec(rng, kinds, depth=3, activations=[name for name in TAME_ACTIVATIONS if name != "step"])
    data["layers"].insert(0, {"type": "batchnorm"})  # So that there is something to train.
    for layer in data["layers"]:
        if "from" in layer:
            layer["from"] = ["batchnorm1" if name == "input" else name for name in listed(layer["from"])]
    nets = [network(data, engine=e, threads=n) for e, n in (("numpy", 1), ("native", 1), ("native", 3))]
    x, target = random_rows(rng, nets[0], 23), random_targets(rng, nets[0], 23)
    assert len({net.train(x, target, epochs=3, batch=9, validation=0.2).dumps() for net in nets}) == 1


def test_it_learns_and_reports_each_epoch():
    epochs = []
    net = nnspec.loads(SMALL)
    trained = net.train(X, CLASSES, rate=0.05, epochs=60, on_epoch=epochs.append)
    assert [epoch.number for epoch in epochs] == list(range(1, 61))
    assert epochs[-1].loss < epochs[0].loss / 5
    assert epochs[-1].loss == trained.trace(X, CLASSES)["loss"]
    assert epochs[-1].accuracy == np.mean(trained(X).argmax(axis=1) == CLASSES) == 1
    assert net.fingerprint == nnspec.loads(SMALL).fingerprint


def test_validation_rows_are_scored_and_never_trained_on():
    net, epochs = nnspec.loads(SMALL), []
    held = X[40:], CLASSES[40:]
    trained = net.train(X[:40], CLASSES[:40], epochs=3, validation=held, on_epoch=epochs.append)
    assert trained.fingerprint == net.train(X[:40], CLASSES[:40], epochs=3).fingerprint
    assert epochs[-1].validation_loss == trained.trace(*held)["loss"]
    assert epochs[-1].validation_accuracy == np.mean(trained(held[0]).argmax(axis=1) == held[1])


def test_a_share_of_the_rows_is_held_out():
    net = nnspec.loads(SMALL)
    usual = net.train(X[:10], CLASSES[:10], epochs=1, validation=0.3).fingerprint
    flipped = (CLASSES[:10] ^ (np.arange(10) == row) for row in range(10))
    assert sum(net.train(X[:10], t, epochs=1, validation=0.3).fingerprint == usual for t in flipped) == 3


@pytest.mark.parametrize(
    ("freeze", "kept"),
    [
        ("hidden", {"hidden.weights", "hidden.bias"}),
        (["norm.beta", "output.bias"], {"norm.beta", "output.bias"}),
    ],
)
def test_freezing(freeze, kept):
    net = nnspec.loads(SMALL)
    assert changed(net, net.train(X, CLASSES, epochs=1, freeze=freeze)) == net.weights.keys() - kept


def test_arguments_override_the_specs_settings():
    net = nnspec.loads(SMALL + "train: {optimizer: {type: sgd, momentum: 0.5}, rate: 0.2, epochs: 2}")
    spelled_out = nnspec.loads(SMALL).train(X, CLASSES, optimizer="sgd", momentum=0.5, rate=0.2, epochs=3)
    assert net.train(X, CLASSES, epochs=3).dumps() == spelled_out.dumps()


def test_the_result_is_explicit_and_holds_no_training_rows():
    trained = nnspec.loads(SMALL).train(X, CLASSES, epochs=1)
    assert trained.record is None
    assert nnspec.loads(trained.dumps().replace("seed: 5\n", "")).fingerprint == trained.fingerprint


@pytest.mark.parametrize("epochs", [1, 50])
def test_divergence_suggests_a_lower_rate(engine, epochs):
    net = nnspec.loads("seed: 1\ninput: 3\nlayers: [{units: 1}]\nloss: mse", engine=engine)
    with pytest.raises(nnspec.InputError, match=r"diverged in epoch 1.*lower rate, such as 1000\b"):
        net.train(X, X[:, :1], optimizer="sgd", rate=1e4, epochs=epochs, batch=len(X) if epochs == 1 else 8)


@pytest.mark.parametrize(
    ("x", "target", "options", "message"),
    [
        (X, None, {}, "needs a target"),
        (X, CLASSES[:7], {}, "7"),
        (np.where(X > 1.9, np.nan, X), CLASSES, {}, "input in row .* is not a finite"),
        (X, CLASSES, {"freeze": "hiden"}, "did you mean 'hidden'"),
        (X, CLASSES, {"freeze": ["hidden", "norm", "output"]}, "nothing to train"),
        (X, CLASSES, {"rate": 0}, "rate: must be above 0"),
        (X, CLASSES, {"epochs": 0}, "epochs"),
        (X, CLASSES, {"momentum": 0.9}, "momentum"),
        (X[:1], CLASSES[:1], {"validation": 0.5}, "leaves none"),
    ],
)
def test_mistakes(x, target, options, message):
    with pytest.raises(nnspec.InputError, match=message):
        nnspec.loads(SMALL).train(x, target, **options)


def test_validation_rows_need_their_targets():
    with pytest.raises(nnspec.InputError, match="a pair of other rows and their targets"):
        nnspec.load("example:mazur").train([[1, 2]], [[0, 1]], validation=([[1, 2]],))


def test_weights_behind_a_step_are_refused():
    layers = [{"name": "hidden", "units": 3, "activation": "step"}, {"name": "last", "units": 1}]
    net = nnspec.Network(nnspec.ModelSpec(seed=1, input=2, layers=layers, loss="mse"))
    x, target = [[0, 1], [1, 0], [1, 1]], [1, 1, 0]
    with pytest.raises(
        nnspec.InputError, match=r"no gradient reaches the weights of hidden, .*--freeze hidden"
    ):
        net.train(x, target)
    assert (net.train(x, target, freeze="hidden").weights["last.bias"] != 0).all()
    assert not net.trace(x, target, gradients=True)["hidden.weights.grad"].any()
