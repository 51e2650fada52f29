"""Keras files that look like a plain model and are not, and the names by which a dump finds its layers."""

import numpy as np
import pytest

import nnspec

pytest.importorskip("h5py")
from keras_files import (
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
)

normal = random_arrays(0)
KERNEL, BIAS = normal(4, 3), normal(3)


def source(shape, dtype="float32", name="in"):
    """An InputLayer with the options that Keras itself writes."""
    made = input_layer(shape, name)
    made.options |= {"dtype": dtype, "sparse": False}
    return made


@pytest.fixture
def load(tmp_path):
    return lambda model, version="3.5.0": nnspec.load(save_h5(tmp_path / "m.h5", model, version))


@pytest.mark.parametrize("kind", ["LeakyReLU", "Softmax", "Add", "Tanh"])
@pytest.mark.parametrize("make", [layer, operation])
def test_a_class_from_another_module(tmp_path, kind, make):
    config = description(functional(source([4]), make(kind, "mine").on("in")), "3.5.0")
    config["config"]["layers"][1]["module"] = None
    with pytest.raises(nnspec.FileError, match=r"layer mine .* a user's own class"):
        nnspec.load(save_archive(tmp_path / "m.keras", config, {}))


@pytest.mark.parametrize(
    ("mine", "version"),
    [
        *((layer(kind, "mine"), "2.15.0") for kind in ("LeakyReLU", "ReLU", "Softmax", "Flatten", "Dropout")),
        (layer("LeakyReLU", "mine", alpha=0.1), "3.5.0"),
        (layer("Add", "mine", autocast=True), "3.5.0"),
        (layer("Activation", "mine", activation={"class_name": "ELU", "config": {"name": "e"}}), "2.15.0"),
        (operation("LeakyReLU", "mine"), "3.5.0"),
        (operation("GELU", "mine"), "3.5.0"),
    ],
)
def test_a_namesake_in_a_file_without_modules(load, mine, version):
    with pytest.raises(nnspec.FileError, match=r"layer mine .* not supported"):
        load(sequential(source([4]), mine), version)


@pytest.mark.parametrize(("version", "slope"), [("2.15.0", "alpha"), ("3.5.0", "negative_slope")])
def test_the_built_in_is_no_namesake(load, version, slope):
    net = load(sequential(source([2]), layer("LeakyReLU", "theirs", **{slope: 0.5})), version)
    assert net([-4, 4]).tolist() == [-2, 4]


@pytest.mark.parametrize(("axis", "whole"), [(1, 2), (2, 3), (-1, 3), (-2, 2)])
@pytest.mark.parametrize("as_activation", [False, True])
def test_a_time_distributed_softmax_counts_the_axes_of_one_step(load, axis, whole, as_activation):
    inner = description(layer("Softmax", "inner", axis=axis), "3.5.0")
    if as_activation:
        inner = description(layer("Activation", "outer", activation=inner), "3.5.0")
    x = normal(2, 3, 4, 5)
    net = load(sequential(source(x.shape[1:]), layer("TimeDistributed", "each", layer=inner)))
    np.testing.assert_allclose(net(x), np.exp(x) / np.exp(x).sum(whole, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"), [({"axis": -2}, "not the batch's"), ({"axis": -1, "dtype": "float16"}, "float16")]
)
def test_what_a_time_distributed_wraps_is_checked(load, options, cause):
    inner = description(layer("Softmax", "inner", **options), "3.5.0")
    with pytest.raises(nnspec.FileError, match=cause):
        load(sequential(source([3, 4]), layer("TimeDistributed", "each", layer=inner)))


def flat():
    return layer("Flatten", "flat", data_format="channels_last").on("in")


@pytest.mark.parametrize(
    "step",
    [
        operation("Subtract", "step").on("flat", 128),
        operation("Negative", "step").on("flat"),
        layer("Add", "step").on("flat", "flat"),
        layer("Activation", "step", activation="tanh").on("flat"),
    ],
)
def test_arithmetic_in_integers_is_refused(load, step):
    with pytest.raises(nnspec.FileError, match=r"layer step .* computes in uint8"):
        load(functional(source([2, 2], "uint8"), flat(), step))


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (operation("Subtract", "step").on("flat", 128.0), [-120, 0]),
        (operation("TrueDivide", "step").on("flat", 16), [0.5, 8]),
        (layer("Rescaling", "step", scale=4, offset=0).on("flat"), [32, 512]),
    ],
)
def test_integers_that_become_floats_first(load, step, expected):
    after = operation("Negative", "after").on("step")
    assert (-load(functional(source([2], "uint8"), flat(), step, after))([8, 128])).tolist() == expected


def test_a_nested_model_that_casts_to_integers(load):
    with pytest.raises(nnspec.FileError, match="casts values to int32"):
        load(sequential(source([4]), sequential(source([4], "int32", "inner"), name="nested")))


def pooled_twice(tmp_path, last_built_for):
    pool = layer("MaxPooling1D", "pool", pool_size=2, strides=2, padding="valid")
    config = description(sequential(source([8, 1]), pool, layer("GlobalMaxPooling1D", "top")), "3.5.0")
    config["config"]["layers"][-1]["build_config"] = {"input_shape": [None, last_built_for, 1]}
    return nnspec.load(save_archive(tmp_path / "m.keras", config, {}))


def test_a_sequential_whose_second_use_of_a_layer_was_not_saved(tmp_path):
    with pytest.raises(nnspec.FileError, match="holds the layer 'pool' twice"):
        pooled_twice(tmp_path, last_built_for=2)
    assert pooled_twice(tmp_path, last_built_for=100)(np.arange(8).reshape(8, 1)).tolist() == [7]


def test_a_sequential_that_lists_a_layer_twice(tmp_path):
    square, x = dense("twice", KERNEL[:3], BIAS), normal(2, 3)
    config = description(sequential(input_layer([3]), square, square), "3.5.0")
    net = nnspec.load(save_archive(tmp_path / "m.keras", config, {"layers/dense": [KERNEL[:3], BIAS]}))
    np.testing.assert_allclose(net(x), (x @ KERNEL[:3] + BIAS) @ KERNEL[:3] + BIAS)


def test_scales_that_fit_either_end_of_an_image(load):
    with pytest.raises(nnspec.FileError, match="first axis or the last"):
        load(sequential(source([3, 3, 3]), layer("Rescaling", "r", scale=[1, 2, 3], offset=0)))


def test_each_named_layer_is_in_the_trace_with_its_own_values(load):
    steps = [
        (layer("Reshape", "grid", target_shape=[3, 3, 4]), lambda x: x.reshape(-1, 3, 3, 4)),
        (layer("Permute", "turned", dims=[2, 1, 3]), lambda x: x.swapaxes(1, 2)),
        (dense("fc", KERNEL, BIAS), lambda x: x @ KERNEL + BIAS),
        (layer("ReLU", "relu"), lambda x: np.maximum(x, 0)),
        (layer("ReLU", "capped", negative_slope=0.5, max_value=1), lambda x: np.minimum(x, 1)),
        (layer("Flatten", "flatten"), lambda x: x.reshape(-1, 27)),
        (layer("Flatten", "features"), lambda x: x),
        (layer("Activation", "logits", activation="linear"), lambda x: x),
        (layer("Reshape", "reshape_4", target_shape=[9, 3]), lambda x: x.reshape(-1, 9, 3)),
    ]
    x = normal(2, 36)
    trace = load(sequential(input_layer([36]), *(step for step, _ in steps))).trace(x)
    for step, function in steps:
        np.testing.assert_allclose(trace[f"{step.name}.out"], x := function(x), err_msg=step.name)


def test_a_second_call_does_not_take_the_name_of_another_layer(load):
    square = (KERNEL[:3], BIAS)
    shared, other = dense("dense", *square).on("in").on("dense"), dense("dense_2", *square).on(("dense", 1))
    assert [node.name for node in load(functional(input_layer([3]), shared, other)).layers][-1] == "dense_2"
