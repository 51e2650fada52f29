"""Keras models with several ends, free lengths and shared layers, and a description beside its weights."""

import json
import zipfile

import numpy as np
import pytest

import nnspec
from nnspec.errors import FreeShapes

h5py = pytest.importorskip("h5py")
from keras_files import (  # noqa: E402
    dense,
    description,
    functional,
    input_layer,
    layer,
    operation,
    random_arrays,
    save_archive,
    save_h5,
    sequential,
    subscript,
)

normal = random_arrays(2)
X, Y, A, B = normal(5, 3), normal(5, 3), (normal(3, 3), normal(3)), (normal(3, 2), normal(2))
VERSIONS = ["2.15.0", "3.5.0"]


@pytest.fixture
def h5(tmp_path):
    return tmp_path / "model.h5"


def two_heads(second=None, **ends):
    layers = input_layer([3], "right"), input_layer([3], "left"), dense("policy", *A).on("left")
    ends = {"output": [["value", 0, 0], ["policy", 0, 0]]} | ends
    return functional(*layers, (second or dense("value", *B)).on("right"), **ends)


@pytest.mark.parametrize("version", VERSIONS)
def test_ends_keep_their_order_and_names(h5, version):
    net = nnspec.load(save_h5(h5, two_heads(), version))
    found = net(X, Y)
    assert (list(net.inputs), list(found)) == (["right", "left"], ["value", "policy"])
    np.testing.assert_allclose(found["value"], X @ B[0] + B[1])
    np.testing.assert_allclose(found["policy"], Y @ A[0] + A[1])


def test_dictionaries_go_by_their_keys_as_in_keras(h5):
    inputs, output = (
        {"z": ["right", 0, 0], "a": ["left", 0, 0]},
        {"v": ["value", 0, 0], "p": ["policy", 0, 0]},
    )
    net = nnspec.load(save_h5(h5, two_heads(inputs=inputs, output=output)))
    assert (list(net.inputs), list(net.outputs)) == (["a", "z"], ["p", "v"])
    np.testing.assert_allclose(net({"z": X, "a": Y})["v"], X @ B[0] + B[1])


@pytest.mark.parametrize("kind", ["Lambda", "Conv3D"])
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_what_only_other_outputs_need_is_dropped(h5, kind, suffix):
    model = two_heads(layer(kind, "value", {"kernel": B[0]}))
    arrays = {"layers/dense": A, f"layers/{kind.lower()}": B}
    path = (
        save_h5(h5, model)
        if suffix == ".h5"
        else save_archive(h5.with_suffix(suffix), description(model, "3"), arrays)
    )
    with pytest.raises(nnspec.FileError, match=f"layer value .{kind}"):
        nnspec.load(path)
    net = nnspec.load(path, outputs=["policy"])
    np.testing.assert_allclose(net(Y), Y @ A[0] + A[1])
    assert (list(net.inputs), list(net.outputs)) == (["left"], ["policy"])
    with pytest.raises(nnspec.InputError, match="did you mean 'policy'"):
        nnspec.load(path, outputs=["polcy"])


@pytest.mark.parametrize("bias", [A[1], np.zeros(3)])
def test_layers_that_are_used_twice_stay_tied(h5, bias):
    norm = layer("LayerNormalization", "norm", {"gamma": np.ones(3), "beta": bias})
    layers = dense("twice", A[0], bias).on("in").on("norm"), norm.on("twice").on(("twice", 1))
    net = nnspec.load(save_h5(h5, functional(input_layer([3]), *layers, output=[["norm", 1, 0]])))
    assert list(net.weights) == ["twice.weights", "twice.bias", "norm.gamma", "norm.beta"]
    assert len(net.layers) == 4


def test_only_what_is_a_weight_in_keras_trains(h5):
    layers = (
        layer("PReLU", "prelu", {"alpha": A[1]}).on("in"),
        operation("Matmul", "turned").on("prelu", A[0].tolist()),
        operation("Multiply", "scaled").on("turned", A[1].tolist()),
        dense("last", *B).on("scaled"),
        operation("OnesLike", "ones").on("last"),
        operation("Subtract", "rest").on("ones", "last"),
    )
    net = nnspec.load(save_h5(h5, functional(input_layer([3]), *layers), "3.5.0"))
    trained = {name for name in net.weights if {name, name.split(".")[0]}.isdisjoint(net.spec.train.freeze)}
    assert trained == {"prelu.slope", "last.weights", "last.bias"}


def convolved(*after, **options):
    conv = layer(
        "Conv1D", "conv", {"kernel": np.ones((3, 2, 1))}, filters=1, kernel_size=3, use_bias=False, **options
    )
    return sequential(input_layer([None, 2]), conv, *after)


@pytest.mark.parametrize("length", [3, 4, 300])
def test_a_length_stays_free_where_no_layer_depends_on_it(h5, length):
    net, x = nnspec.load(save_h5(h5, convolved(layer("GlobalMaxPooling1D", "top")))), normal(length, 2)
    assert net.inputs == {"input": (None, 2)}
    np.testing.assert_allclose(net(x), [np.convolve(x.sum(1), np.ones(3), "valid").max()])


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (convolved(strides=2, padding="same"), (3, 1)),  # Both trial lengths are odd.
        (convolved(layer("UpSampling1D", "up", size=2)), (8, 1)),
        (
            functional(
                input_layer([None, 2]),
                operation("GetItem", "start").on("in", subscript[:, :1000]),
            ),
            (6, 2),
        ),
    ],
)
def test_other_lengths_must_be_given(h5, model, shape):
    with pytest.raises(FreeShapes, match="--shape 1,N,2"):
        nnspec.load(save_h5(h5, model, "3.5.0"))
    assert nnspec.load(h5, shapes=[(1, 6, 2)]).output_shape == shape
    with pytest.raises(nnspec.InputError, match=r"which is \[1, N, 2\]"):
        nnspec.load(h5, shapes=[(1, 6, 3)])


def described(path, version):
    model = sequential(input_layer([3]), dense("a", *A))
    stated = {"keras_version": version} if version < "3" else {}
    path.write_text(
        json.dumps(({} if stated else {"module": "keras"}) | description(model, version) | stated)
    )
    return model


@pytest.mark.parametrize(
    ("name", "beside"),
    [
        ("model.json", "model.weights.h5"),
        ("net.json", "net_weights.h5"),
        ("net_architecture.json", "net.h5"),
        ("architecture.json", "weights.h5"),
    ],
)
@pytest.mark.parametrize("version", VERSIONS)
def test_a_description_beside_its_weights(tmp_path, name, beside, version):
    model = described(tmp_path / name, version)
    with pytest.raises(nnspec.FileError, match=r"has no weights; put them beside it as \w+\.weights\.h5"):
        nnspec.load(tmp_path / name)
    if version < "3":
        with (
            h5py.File(save_h5(tmp_path / "whole", model)) as whole,
            h5py.File(tmp_path / beside, "w") as file,
        ):
            file.attrs.update(whole["model_weights"].attrs)
            for key, group in whole["model_weights"].items():
                file.copy(group, key)
    else:
        with zipfile.ZipFile(save_archive(tmp_path / "whole", {}, {"layers/dense": A})) as whole:
            (tmp_path / beside).write_bytes(whole.read("model.weights.h5"))
    net = nnspec.load(tmp_path / name)
    np.testing.assert_allclose(net(X), X @ A[0] + A[1])
    net.save(tmp_path / name)
    assert nnspec.load(tmp_path / name)(X).tobytes() == net(X).tobytes()


def test_weights_are_not_guessed(tmp_path):
    save_h5(tmp_path / "model_weights.h5", described(tmp_path / "model.json", "2.15.0"))
    (tmp_path / "model.weights.h5").touch()
    with pytest.raises(nnspec.FileError, match=r"could be model\.weights\.h5 or model_weights\.h5"):
        nnspec.load(tmp_path / "model.json")


def test_a_description_that_is_cut_short(tmp_path):
    (tmp_path / "model.json").write_text('{"class_name": "Sequential", "config": [')
    with pytest.raises(nnspec.FileError, match=r"model\.json: .*Keras"):
        nnspec.load(tmp_path / "model.json")
