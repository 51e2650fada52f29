"""Keras's recurrent layers, attention and masks, against plain loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnspec

pytest.importorskip("h5py")
from keras_files import (
    description,
    functional,
    input_layer,
    layer,
    random_arrays,
    save_archive,
    save_h5,
    sequential,
    tensor,
)

normal = random_arrays(4)
KEPT = np.array([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1], [1, 0, 1, 0, 1]], bool)
X, START, UNITS = normal(3, 5, 4) * KEPT[..., None], normal(3, 2), 2
GATES = {"SimpleRNN": 1, "LSTM": 4, "GRU": 3}
KINDS = st.sampled_from(list(GATES))


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("keras") / "model.h5"

    def load(*layers, version="2.15.0", shape=(5, 4), **ends):
        make = functional if layers[-1].calls else sequential
        return nnspec.load(save_h5(path, make(input_layer(shape), *layers, **ends), version), engine="numpy")

    return load


def assert_same(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def arrays(kind, features=4, reset_after=False):
    rows = GATES[kind] * UNITS
    bias = normal(2, rows) if reset_after else normal(rows)
    return {"kernel": normal(features, rows), "recurrent_kernel": normal(UNITS, rows), "bias": bias}


def step(kind, weights, x, h, c, gate):
    kernel, recurrent, bias = weights.values()
    if kind == "SimpleRNN":
        return np.tanh(x @ kernel + h @ recurrent + bias), c
    if kind == "LSTM":
        i, f, g, o = np.split(x @ kernel + h @ recurrent + bias, 4, -1)
        c = gate(f) * c + gate(i) * np.tanh(g)
        return gate(o) * np.tanh(c), c
    first, second = bias if bias.ndim > 1 else (bias, 0)
    (xz, xr, xn), (hz, hr, hn) = np.split(x @ kernel + first, 3, -1), np.split(h @ recurrent + second, 3, -1)
    z, r = gate(xz + hz), gate(xr + hr)
    n = np.tanh(xn + (r * hn if bias.ndim > 1 else r * h @ recurrent[:, -UNITS:]))
    return z * h + (1 - z) * n, c


def looped(kind, weights, x=X, kept=True, backwards=False, start=0.0, gate=sigmoid):
    """The outputs in the order in which the steps are taken, and the last states."""
    h = c = np.zeros((len(x), UNITS)) + start
    outputs, kept = [0 * h], np.broadcast_to(kept, x.shape[:2])
    for t in range(x.shape[1])[:: -1 if backwards else 1]:
        new_h, new_c = step(kind, weights, x[:, t], h, c, gate)
        h, c = np.where(kept[:, t, None], new_h, h), np.where(kept[:, t, None], new_c, c)
        outputs.append(np.where(kept[:, t, None], h, outputs[-1]))
    return np.stack(outputs[1:], 1), [h, c][: 1 + (kind == "LSTM")]


def masking():
    return layer("Masking", "pad", mask_value=0.0)


@given(KINDS, *[st.booleans()] * 5)
def test_recurrent_layers(load, kind, keeps_all, backwards, masked, started, reset_after):
    options = {"reset_after": reset_after} if kind == "GRU" else {}
    weights, count = arrays(kind, **options), 1 + (kind == "LSTM")
    options |= {"return_sequences": keeps_all, "go_backwards": backwards, "return_state": True}
    cell = layer(kind, "cell", weights, units=UNITS, **options).on("pad", *["start"] * count * started)
    first = (masking() if masked else layer("Identity", "pad")).on("in")
    net = load(input_layer([UNITS], "start"), first, cell, output=[["cell", 0, n] for n in range(1 + count)])
    outputs, states = looped(kind, weights, X, KEPT | (not masked), backwards, START * started)
    expected = [outputs if keeps_all else outputs[:, -1], *states]
    for found, wanted in zip(net(X, START).values(), expected, strict=True):
        assert_same(found, wanted)


def test_keras_3_heeds_only_a_stated_mask_beside_a_first_state(load):
    weights = arrays("GRU")
    for keywords, kept in (({}, True), ({"mask": tensor("kept")}, KEPT)):
        cell = layer("GRU", "cell", weights, units=UNITS).on("pad", initial_state=tensor("start"), **keywords)
        ends = input_layer([UNITS], "start"), input_layer([5], "kept")
        net = load(*ends, masking().on("in"), cell, version="3.5.0")
        assert_same(net(X, START, KEPT * 1.0), looped("GRU", weights, X, kept, start=START)[0][:, -1])


@pytest.mark.parametrize(("version", "zeroes"), [("2.2.4", False), ("2.15.0", True), ("3.5.0", True)])
@pytest.mark.parametrize(("mode", "merge"), [("concat", np.dstack), ("ave", lambda both: sum(both) / 2)])
def test_bidirectional(load, version, zeroes, mode, merge):
    both = arrays("LSTM"), arrays("LSTM")
    weights = {
        f"{way}/{role}": array for way, own in zip("fb", both, strict=True) for role, array in own.items()
    }
    inner = description(layer("LSTM", "lstm", units=UNITS, return_sequences=True), version)
    net = load(
        masking(), layer("Bidirectional", "both", weights, layer=inner, merge_mode=mode), version=version
    )
    ways = [looped("LSTM", both[0], X, KEPT)[0], looped("LSTM", both[1], X, KEPT, True)[0][:, ::-1]]
    assert_same(net(X), merge(ways) * (KEPT[..., None] if zeroes else 1))


def test_a_stack_of_cells_in_an_archive(tmp_path):
    kinds, folders = ["GRU", "LSTM", "GRU"], ["gru_cell", "lstm_cell", "gru_cell_1"]
    weights = [arrays(kind, features) for kind, features in zip(kinds, [4, UNITS, UNITS], strict=True)]
    cells = [description(layer(f"{kind}Cell", "cell", units=UNITS), "3") for kind in kinds]
    stack = description(layer("StackedRNNCells", "stack", cells=cells), "3")
    model = sequential(input_layer([None, 4]), layer("RNN", "rnn", cell=stack, return_sequences=True))
    stored = {
        f"layers/rnn/cell/cells/{name}": own.values() for name, own in zip(folders, weights, strict=True)
    }
    net, expected = nnspec.load(save_archive(tmp_path / "m.keras", description(model, "3"), stored)), X
    for kind, own in zip(kinds, weights, strict=True):
        expected = looped(kind, own, expected)[0]
    assert net.inputs == {"input": (None, 4)}
    assert_same(net(X), expected)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_cudnn_layers_store_each_gate_transposed(load, kind):
    weights = arrays(kind, reset_after=True)
    kernel, recurrent = (np.hsplit(weights[role], GATES[kind]) for role in ("kernel", "recurrent_kernel"))
    stored = {
        "kernel": np.hstack([block.T.reshape(block.shape) for block in kernel]),
        "recurrent_kernel": np.hstack([block.T for block in recurrent]),
        "bias": weights["bias"].ravel(),
    }
    plain = weights | {"bias": weights["bias"].sum(0)} if kind == "LSTM" else weights
    net = load(layer(f"CuDNN{kind}", "cell", stored, units=UNITS), version="2.2.4")
    assert_same(net(X), looped(kind, plain)[0][:, -1])


@pytest.mark.parametrize(("kind", "order"), [("LSTM", [0, 2, 1, 3]), ("GRU", [0, 1, 2])])
def test_keras_1_stores_each_gate_apart(load, kind, order):
    weights = arrays(kind)
    parts = [np.split(array, len(order), -1) for array in weights.values()]
    stored = {f"{role}_{gate}": own[gate] for gate in order for role, own in zip("WUb", parts, strict=True)}
    cell = layer(kind, "cell", stored, output_dim=UNITS, inner_activation="hard_sigmoid", consume_less="cpu")
    expected = looped(kind, weights, gate=lambda x: (0.2 * x + 0.5).clip(0, 1))[0][:, -1]
    assert_same(load(cell, version="1.2.2")(X), expected)


def test_a_stateful_model_says_what_it_does(load):
    weights = arrays("GRU")
    with pytest.warns(
        nnspec.NnspecWarning, match="cell: stateful in Keras, but here each sequence starts from zeros"
    ):
        net = load(layer("GRU", "cell", weights, units=UNITS, stateful=True), shape=(1, 4))
    stream = net.stream()
    assert "stream()" in net.spec.description
    assert_same(np.stack([stream(frame) for frame in X[0]]), looped("GRU", weights)[0][0])


@pytest.mark.parametrize(
    ("between", "version", "survives"),
    [
        (layer("Dropout", "a"), "3.16.0", True),
        (layer("Identity", "a"), "3.16.0", True),
        (layer("Identity", "a"), "2.15.0", False),
        (layer("Reshape", "a", target_shape=[5, UNITS]), "2.15.0", False),
        (layer("TimeDistributed", "a", layer=description(layer("Dropout", "b"), "3")), "3.15.0", True),
        (layer("TimeDistributed", "a", layer=description(layer("Dropout", "b"), "3")), "3.16.0", False),
    ],
)
def test_a_mask_goes_as_far_as_in_the_files_release(load, between, version, survives):
    table, tokens = normal(7, UNITS), KEPT * np.arange(2, 7)
    words = layer("Embedding", "words", {"embeddings": table}, input_dim=7, output_dim=UNITS, mask_zero=True)
    net = load(words, between, layer("GlobalAveragePooling1D", "mean"), version=version, shape=[5])
    assert_same(net(tokens), table[tokens].mean(1, where=KEPT[..., None] | (not survives)))


def test_a_cast_that_changes_nothing_keeps_the_mask(load):
    cast = layer("TFOpLambda", "cast", function="cast").on("pad", dtype="float32")
    net = load(masking().on("in"), cast, layer("GlobalAveragePooling1D", "mean").on("cast"))
    np.testing.assert_allclose(net(X), X.mean(1, where=KEPT[..., None]), atol=1e-6)


@pytest.mark.parametrize("kind", ["Softmax", "RandomFlip"])
def test_a_mask_that_cannot_be_honoured_is_refused(load, kind):
    with pytest.raises(nnspec.FileError, match=rf"layer a \({kind}\): it is given a mask"):
        load(masking(), layer(kind, "a"))


def softmax(scores, allowed, zeroes):
    scores = np.where(allowed, scores, -1e9)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True) * (allowed if zeroes else 1)


SHAPES = {"query": (4, 2, 3), "key": (4, 2, 3), "value": (4, 2, 5), "output": (2, 5, 4)}
HEADS = {
    f"{part}/{role}": normal(*shape[skipped:])
    for part, shape in SHAPES.items()
    for role, skipped in (("kernel", 0), ("bias", 1 + (part == "output")))
}


def heads(**options):
    return layer("MultiHeadAttention", "look", HEADS, num_heads=2, key_dim=3, value_dim=5, **options)


def attended(allowed, zeroes=False):
    q, k, v = (
        np.einsum("btf,fhd->bhtd", X, HEADS[f"{p}/kernel"]) + HEADS[f"{p}/bias"][:, None]
        for p in list(SHAPES)[:3]
    )
    weights = softmax(q @ k.swapaxes(2, 3) / 3**0.5, allowed[:, None], zeroes)
    return np.einsum("bhtd,hdf->btf", weights @ v, HEADS["output/kernel"]) + HEADS["output/bias"]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("version", "dropout", "masked", "zeroes"),
    [
        ("2.9.0", 0, False, False),
        ("2.15.0", 0.1, True, False),
        ("3.16.0", 0, True, False),
        ("3.16.0", 0.1, True, True),
    ],
)
def test_multi_head_attention(load, causal, version, dropout, masked, zeroes):
    net = load(
        masking().on("in"), heads(dropout=dropout).on("pad", "pad", use_causal_mask=causal), version=version
    )
    allowed = (KEPT[:, None] & KEPT[..., None] | (not masked)) & (np.tri(5, dtype=bool) | (not causal))
    assert_same(net(X), attended(allowed, zeroes))


def test_an_attention_mask_may_leave_a_query_no_key(load):
    allowed = (normal(3, 5, 5) > 0) & KEPT[..., None]
    look = heads().on("in", value=["in", 0, 0], attention_mask=["allowed", 0, 0])
    assert_same(load(input_layer([5, 5], "allowed"), look)(X, allowed * 1.0), attended(allowed))


@pytest.mark.parametrize(("version", "survives"), [("2.15.0", True), ("3.7.0", True), ("3.16.0", False)])
def test_attention_takes_the_mask_off_a_residual(load, version, survives):
    layers = masking().on("in"), heads().on("pad", "pad"), layer("Add", "sum").on("pad", "look")
    net = load(*layers, layer("GlobalAveragePooling1D", "mean").on("sum"), version=version)
    total = X + attended(KEPT[:, None] & KEPT[..., None])
    assert_same(net(X), total.mean(1, where=KEPT[..., None] | (not survives)))


def test_a_mask_that_depends_on_the_order_of_calls_is_refused(load):
    layers = masking().on("in"), heads().on("pad", "pad"), layer("GlobalAveragePooling1D", "mean").on("pad")
    with pytest.raises(nnspec.FileError, match="shares a masked input"):
        load(*layers, version="3.16.0", output=[["look", 0, 0], ["mean", 0, 0]])


@pytest.mark.parametrize(
    ("kind", "scale", "score"),
    [
        ("Attention", np.array(0.7), lambda scale: X @ X.swapaxes(1, 2) * scale),
        ("AdditiveAttention", normal(4), lambda scale: np.tanh(X[:, :, None] + X[:, None]) @ scale),
    ],
)
@pytest.mark.parametrize("version", ["2.15.0", "3.16.0"])
def test_attention_without_projections(load, kind, scale, score, version):
    look = layer(kind, "look", {"scale": scale}, use_scale=True).on("pad", "pad")
    expected = softmax(score(scale), KEPT[:, None], False) @ X * KEPT[..., None]
    assert_same(load(masking().on("in"), look, version=version)(X), expected)


def test_any_layer_may_be_time_distributed(load):
    weights, x = arrays("GRU"), normal(2, 3, 5, 4)
    inner = description(layer("GRU", "cell", units=UNITS), "2.15")
    net = load(layer("TimeDistributed", "each", weights, layer=inner), shape=(3, 5, 4))
    assert_same(net(x), looped("GRU", weights, x.reshape(6, 5, 4))[0][:, -1].reshape(2, 3, UNITS))
    assert len(net.weights) == 3
