"""The Python interface."""

import copy
import pickle

import numpy as np
import pytest
from random_networks import network

import nnspec

IMAGE = {"seed": 0, "input": [2, 3], "layers": [{"type": "flatten"}, {"units": 4}]}


@pytest.mark.parametrize(
    ("given", "returned"),
    [((2, 3), (4,)), ((6,), (4,)), ((1, 2, 3), (1, 4)), ((5, 6), (5, 4)), ((0, 6), (0, 4))],
)
def test_one_row_or_many(engine, given, returned):
    net = network(IMAGE, engine=engine)
    assert [net(np.ones(given)).shape for _ in range(2)] == [returned] * 2


@pytest.mark.parametrize(
    "x",
    [
        np.ones((3, 2)),
        np.ones(5),
        [[1, 2, 3], [4]],
        ["1"] * 6,
        np.ones(6, complex),
        None,
        np.ma.masked_all(6),
    ],
)
def test_input_that_does_not_fit(x):
    with pytest.raises(nnspec.InputError, match="the input"):
        network(IMAGE)(x)


def test_each_call_gives_a_new_array(engine):
    net, x = network({"input": 2, "layers": [{"type": "activation"}]}, engine=engine), np.ones(2)
    outputs = [net(x) for _ in range(3)]
    outputs[0][0] = outputs[1][0] = 5
    assert (outputs[2].tolist(), x.tolist()) == ([1, 1], [1, 1])


def test_a_network_cannot_be_changed():
    matrix, x = np.ones((1, 2)), np.ones((1, 2))
    net = network({"input": 2, "layers": [{"weights": matrix}]})
    trace = net.trace(x)
    matrix[:] = x[:] = 0
    assert (net([1, 1]).tolist(), trace["input"].tolist()) == ([2], [[1, 1]])
    for array in (net.weights["dense1.weights"], net.spec.layers[0].weights, trace["output"]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    for mapping in (net.weights, trace):
        with pytest.raises(TypeError):
            mapping["output"] = x
    with pytest.raises(AttributeError):
        net.spec = None


def test_pickling_keeps_everything(engine, tmp_path):
    np.save(tmp_path / "w.npy", np.ones((1, 2)))
    net = nnspec.loads(
        "input: 2 # c\nlayers: [{weights: {file: w.npy}, bias: 1}]", folder=tmp_path, engine=engine
    )
    trace = net.trace([1, 2])
    net(np.ones(2))
    (tmp_path / "w.npy").unlink()
    for other in (pickle.loads(pickle.dumps(net)), copy.deepcopy(net)):
        assert (type(other), other.trace([1, 2]), other.dumps()) == (nnspec.Network, trace, net.dumps())
        assert not other.weights["dense1.weights"].flags.writeable
    assert pickle.loads(pickle.dumps(trace)) == trace


def test_trace_names():
    layers = [
        {"name": "a", "units": 2, "activation": "relu"},
        {"units": 2},
        {"type": "activation", "activation": "tanh"},
    ]
    net = network({"seed": 0, "input": 2, "layers": layers, "loss": "mse"})
    forward = ["input", "a.pre", "a.out", "dense2.out", "activation1.out", "output"]
    assert list(net.trace([1, 2], [0, 0])) == [*forward, "target", "loss"]
    assert list(net.trace([1, 2], names=["a.out"])) == ["a.out"]
    with pytest.raises(nnspec.InputError, match=r"did you mean 'a\.out'"):
        net.trace([1, 2], names=["a.otu"])


@pytest.mark.parametrize("target", [[1, 2], [[1], [2]], ["green", "blue"], [[0, 1, 0], [0, 0, 1]]])
def test_ways_to_give_classes(target):
    trace = nnspec.load("example:seeded_classifier").trace(np.ones((2, 4)), target)
    assert trace["target"].tolist() == [[0, 1, 0], [0, 0, 1]]
    assert trace["loss"] == pytest.approx(-np.log(trace["output"][0, 1:]).mean())


@pytest.mark.parametrize(
    ("target", "words"),
    [(3, "from 0 to 2"), (0.5, "from 0 to 2"), ("gren", "'green'"), (np.eye(3), "target has 3")],
)
def test_targets_that_do_not_fit(target, words):
    with pytest.raises(nnspec.InputError, match=words):
        nnspec.load("example:seeded_classifier").trace(np.ones(4), target)


def test_a_spec_survives_its_own_dump():
    spec = nnspec.load("example:conv").spec
    assert nnspec.ModelSpec(**spec.model_dump()) == nnspec.loads(spec.model_dump_json()).spec == spec
    assert spec != spec.replace(seed=4)


@pytest.mark.parametrize(("name", "value"), [("NNSPEC_ENGINE", "gpu"), ("NNSPEC_THREADS", "0")])
def test_bad_settings(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(nnspec.InputError, match=name):
        nnspec.load("example:xor")


def test_five_thousand_layers(tmp_path, engine):
    layers = [{"units": 2, "weights": 0.5, "bias": 1, "activation": "relu"}] * 5000
    net = network({"input": 2, "layers": layers}, engine=engine)
    net.save(tmp_path / "deep.npz", record=net.trace([0, 0], names=["input", "output"]))
    assert nnspec.load(tmp_path / "deep.npz").record["output"].tolist() == [[5000, 5000]]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frames_columns_are_matched_by_name(library):
    frame, net = pytest.importorskip(library).DataFrame, nnspec.load("example:mazur")
    shuffled = frame({"o2": [0.99], "I2 ": [0.1], "note": ["x"], "i1": [0.05], "o1": [0.01]})
    assert net.trace(shuffled, shuffled) == net.trace([0.05, 0.1], [0.01, 0.99])
    assert net(frame(np.array([[0.05, 0.1]]))).tolist() == net([[0.05, 0.1]]).tolist()
    with pytest.raises(nnspec.InputError, match="no column 'i2'"):
        net(frame({"i_2": [0.1], "i1": [0.05]}))


def test_one_column_of_a_frame_does_not_serve_two_names():
    frame = pytest.importorskip("pandas").DataFrame
    net = nnspec.loads("{input: {names: [t, T]}, layers: [{type: flatten}]}")
    assert net(frame({"T": [2], "t": [1]})).tolist() == [[1, 2]]
    with pytest.raises(nnspec.InputError, match="'t' matches two names"):
        net(frame({"t": [1], "temperature": [2]}))
