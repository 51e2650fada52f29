"""How Keras's files hold a model: its wiring, where its weights lie, and what a stranger's file may try."""

import json
import zipfile
import zlib

import numpy as np
import pytest

import nnspec
from nnspec import limits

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
)

normal = random_arrays(1)
X, A, B, C = normal(5, 3), *((normal(3, 3), normal(3)) for _ in range(3))
KERNEL = "model_weights/a/a/kernel:0"


def through(x, *layers):
    for kernel, bias in layers:
        x = x @ kernel + bias
    return x


def assert_computes(path, expected):
    np.testing.assert_allclose(nnspec.load(path)(X), expected, rtol=1e-11)


def plain():
    return sequential(input_layer([3]), dense("a", *A), dense("b", *B))


@pytest.fixture
def h5(tmp_path):
    return tmp_path / "model.h5"


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "model.keras"


def test_the_spec_reads_as_if_written_by_hand(h5):
    kernel = {"kernel": normal(3, 3, 2, 2).astype(np.float32)}
    conv = {"filters": 2, "kernel_size": [3, 3], "padding": "same", "use_bias": False}
    model = functional(
        input_layer([4, 4, 2]),
        layer("Conv2D", "first", kernel, **conv).on("in"),
        layer("Activation", "activation_7", activation="relu").on("first"),
        layer("Dropout", "drop", rate=0.1).on("activation_7"),
        layer("Conv2D", "block 1.conv", kernel, **conv).on("drop"),
        layer("Add", "sum").on("activation_7", "block 1.conv"),
        layer("GlobalAveragePooling2D", "pool").on("sum"),
        layer("Softmax", "softmax").on("pool"),
    )
    net = nnspec.load(save_h5(h5, model))
    assert (net.input_shape, net.dtype) == ((4, 4, 2), np.float32)
    assert [(node.name, node.layer.activation.type) for node in net.layers] == [
        ("transpose1", "identity"),
        ("first", "relu"),
        ("block_1_conv", "identity"),
        ("sum", "identity"),
        ("pool", "softmax"),
    ]
    assert net.layers[3].sources == ("first", "block_1_conv")


@pytest.mark.parametrize("version", ["2.4.0", "3.5.0"])
def test_a_layer_may_be_called_before_and_after_another(h5, version):
    model = functional(
        input_layer([3]), dense("a", *A).on("in").on("b"), dense("b", *B).on("a"), output=[["a", 1, 0]]
    )
    assert_computes(save_h5(h5, model, version), through(X, A, B, A))


@pytest.mark.parametrize(("version", "first", "last"), [("2.4.0", 1, 2), ("3.5.0", 0, 2)])
def test_calls_of_a_nested_model_are_numbered_by_version(h5, version, first, last):
    weights = {"a/kernel": A[0], "a/bias": A[1]}
    inner = functional(input_layer([3], "x"), dense("a", *A).on("x"), name="inner", weights=weights)
    layers = inner.on("in").on("b"), dense("b", *B).on(("inner", first))
    model = functional(input_layer([3]), *layers, output=[["inner", last, 0]])
    assert_computes(save_h5(h5, model, version), through(X, A, B, A))


@pytest.mark.parametrize("version", ["2.0.8", "2.15.0", "3.5.0"])
def test_a_nested_model_stores_what_trains_first(h5, version):
    order = {"n/beta": C[1], "b/kernel": B[0], "b/bias": B[1], "a/kernel": A[0], "a/bias": A[1]}
    order |= {"n/moving_mean": C[0][0], "n/moving_variance": np.full(3, 3.0)}
    norm = layer("BatchNormalization", "n", scale=False, epsilon=1)
    inner = sequential(dense("a", *A, trainable=False), norm, dense("b", *B), name="inner", weights=order)
    expected = through((through(X, A) - C[0][0]) / 2 + C[1], B)
    assert_computes(save_h5(h5, sequential(input_layer([3]), inner), version), expected)


def test_weights_out_of_order_are_refused(h5):
    norm = layer("LayerNormalization", "n", {"beta": A[1], "gamma": B[1]})
    with pytest.raises(nnspec.FileError, match="'n/beta:0' stands where its gamma should"):
        nnspec.load(save_h5(h5, sequential(input_layer([3]), norm)))


@pytest.mark.parametrize(
    ("version", "folders"),
    [
        ("2.13.1", ["_layer_checkpoint_dependencies/dense_2", "_layer_checkpoint_dependencies/dense_10"]),
        ("2.14.0", ["_layer_checkpoint_dependencies\\dense", "_layer_checkpoint_dependencies\\dense_2"]),
        ("2.15.0", ["layers/dense", "layers/dense_1"]),
        ("3.5.0", ["layers/dense", "layers/dense_1"]),
    ],
)
def test_archives_name_weights_by_class_and_number(archive, version, folders):
    arrays = dict(zip(folders, (A, B), strict=True)) | {"optimizer": C}
    assert_computes(save_archive(archive, description(plain(), version), arrays, version), through(X, A, B))


@pytest.mark.parametrize("shared", [True, False])
def test_a_shared_layer_is_stored_once_and_a_namesake_again(archive, shared):
    inner = sequential(dense("a", *A), name="inner").on("in")
    layers = (
        inner,
        dense("a", *A).on("inner"),
        operation("Add", "sum").on("a", "in"),
        dense("b", *B).on("sum"),
    )
    arrays = {"layers/sequential/layers/dense": A, "layers/dense_1": B} | (
        {} if shared else {"layers/dense": C}
    )
    save_archive(archive, description(functional(input_layer([3]), *layers), "3"), arrays)
    assert_computes(archive, through(through(X, A, A if shared else C) + X, B))


def test_the_content_tells_the_format_and_long_lists_come_in_parts(archive):
    save_h5(archive, plain(), compression="gzip", shuffle=True, fletcher32=True)
    with h5py.File(archive, "a") as file:
        names = file["model_weights"].attrs
        whole = names.pop("layer_names").tolist()
        names.update(layer_names0=whole[:2], layer_names1=whole[2:])
    assert_computes(archive, through(X, A, B))


@pytest.mark.parametrize("start", [[], [input_layer([None])]])
def test_a_width_that_is_not_stated_follows_from_the_weights(h5, start):
    assert_computes(save_h5(h5, sequential(*start, dense("a", *A))), through(X, A))


def test_a_deep_model_needs_no_recursion(h5):
    chain = [layer("Dropout", f"d{n + 1}").on(f"d{n}") for n in range(1200)]
    assert_computes(
        save_h5(h5, functional(input_layer([3]), dense("d0", *A).on("in"), *chain)), through(X, A)
    )


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (sequential(input_layer([4]), dense("a", *A)), r"layer a \(Dense\): its kernel has shape \[3, 3\]"),
        (sequential(input_layer([3]), dense("a", *A, dtype="mixed_float16")), "computes in 'mixed_float16'"),
        (sequential(input_layer([3]), dense("a", A[0].astype(np.int8), A[1])), "quantized"),
        (sequential(input_layer([3]), dense("a", *A, use_bias=False)), "the file has 2"),
        (sequential(input_layer([3]), dense("a", A[0], A[1] * np.nan)), "layer a .*not a finite number"),
        (functional(input_layer([3]), layer("Dropout", "d").on("in", training=True)), "'training' = True"),
        (functional(input_layer([3]), layer("Dropout", "d").on("d")), "depends on itself"),
        (functional(input_layer([3]), layer("Dropout", "d").on("gone")), "never computed"),
        (functional(input_layer([3]), dense("a", *A).on("in").on("a")), "nothing reads one of the calls"),
        (sequential(layer("InputLayer", "in", batch_input_shape=[1, 3], dtype="float16")), "in 'float16'"),
        (layer("MyModel", "m", layers=[]), "'MyModel' is defined by code"),
    ],
)
def test_refusals_name_their_cause(h5, model, cause):
    with pytest.raises(nnspec.FileError, match=cause):
        nnspec.load(save_h5(h5, model))


def test_keras_2_loses_the_wiring_of_a_layer_that_two_models_share(h5):
    # Both copies read "in", whatever the outer one was called on.
    inner = functional(input_layer([3]), layer("ReLU", "shared").on("in"), name="inner").on("shared")
    model = functional(input_layer([3]), layer("ReLU", "shared").on("in"), inner, output=[["inner", 1, 0]])
    config = description(model, "2.15")
    _, outer_copy, nested = config["config"]["layers"]
    outer_copy["shared_object_id"] = nested["config"]["layers"][1]["shared_object_id"] = 7
    with h5py.File(save_h5(h5, model), "a") as file:
        file.attrs["model_config"] = json.dumps(config)
    with pytest.raises(nnspec.FileError, match="'inner' and 'model' share the layer 'shared'"):
        nnspec.load(h5)


def test_a_namesake_of_a_keras_class_is_refused(archive):
    config = description(plain(), "3")
    config["config"]["layers"][1]["module"] = "mine"
    with pytest.raises(nnspec.FileError, match=r"layer a \(mine.Dense\): .*not supported"):
        nnspec.load(save_archive(archive, config, {"layers/dense": A, "layers/dense_1": B}))


@pytest.mark.parametrize(("count", "cause"), [(1, "no weights for it"), (3, "'dense_2', which fit no layer")])
def test_an_archive_must_have_just_the_weights_that_it_needs(archive, count, cause):
    arrays = dict.fromkeys(["layers/dense", "layers/dense_1", "layers/dense_2"][:count], A)
    with pytest.raises(nnspec.FileError, match=cause):
        nnspec.load(save_archive(archive, description(plain(), "3"), arrays))


def test_the_caller_may_have_the_file_open(h5):
    with h5py.File(save_h5(h5, plain())):
        assert_computes(h5, through(X, A, B))


def test_weights_alone_get_advice(h5):
    with h5py.File(h5, "w") as file:
        file["layers/dense/vars/0"] = A[0]
    with pytest.raises(nnspec.FileError, match="save the whole model"):
        nnspec.load(h5)


def test_an_attribute_with_a_damaged_type_is_not_read(h5):
    data = bytearray(save_h5(h5, plain()).read_bytes())
    data[data.index(b"model_config") + 17] = 0xFF  # What kind of variable length it has.
    h5.write_bytes(data)
    with pytest.raises(nnspec.FileError, match="model_config is not text"):
        nnspec.load(h5)


def test_a_stretch_of_zeros_among_the_attributes_is_an_error(h5):
    data = bytearray(save_h5(h5, plain()).read_bytes())
    start = data.index(b"GCOL") + 16
    data[start : start + 512] = bytes(512)
    h5.write_bytes(data)
    with pytest.raises(nnspec.FileError, match="garbled"):
        nnspec.load(h5)


def virtual(file, other):
    layout = h5py.VirtualLayout((3, 3), float)
    layout[:] = h5py.VirtualSource(other, "kernel", (3, 3))
    file.create_virtual_dataset(KERNEL, layout)


def overfull_chunk(file, other):
    dataset = file.create_dataset(KERNEL, (3, 3), float, chunks=(3, 3), compression="gzip")
    dataset.id.write_direct_chunk((0, 0), zlib.compress(bytes(100_000)))


def huge_chunk(file, other):
    file.create_dataset(KERNEL, (3, 3), float, chunks=(20_000, 20_000), maxshape=(None, None))


@pytest.mark.parametrize(
    ("replace", "cause"),
    [
        (
            lambda file, other: file.update({KERNEL: h5py.ExternalLink(other, "kernel")}),
            "links are not followed",
        ),
        (lambda file, other: file.update({KERNEL: h5py.SoftLink("/elsewhere")}), "links are not followed"),
        (
            lambda file, other: file.create_dataset(KERNEL, (3, 3), float, external=[(other, 0, 72)]),
            "other files",
        ),
        (virtual, "other files"),
        (lambda file, other: file.create_dataset(KERNEL, (3, 3), float), "has no values"),
        (lambda file, other: file.create_dataset(KERNEL, (3, 3), float, chunks=(1, 1)), "lacks some"),
        (lambda file, other: file.create_dataset(KERNEL, data=A[0], compression="lzf"), "other than gzip"),
        (lambda file, other: file.create_dataset(KERNEL, data=[b"text"]), "not plain numbers"),
        (lambda file, other: file.create_dataset(KERNEL, (10**6, 10**6), float, chunks=True), "the limit is"),
        (overfull_chunk, "stated size"),
        (huge_chunk, "the limit is"),
    ],
)
def test_only_whole_arrays_inside_the_file_are_read(h5, replace, cause):
    with h5py.File(other := h5.with_name("other.h5"), "w") as file:
        file["kernel"] = A[0]
    with h5py.File(save_h5(h5, plain()), "a") as file:
        del file[KERNEL]
        replace(file, str(other))
    with pytest.raises(nnspec.NnspecError, match=cause):
        nnspec.load(h5)


def test_an_archive_is_measured_before_it_is_unpacked(archive, monkeypatch):
    config = description(plain(), "3")
    config["config"]["layers"][1]["build_config"] = {"input_shape": [None, 10**8]}
    with pytest.raises(nnspec.LimitError, match="300,000,000 parameters"):
        nnspec.load(save_archive(archive, config, {}, method=zipfile.ZIP_DEFLATED))
    for name in ("ARRAY_BYTES", "CONFIG_BYTES"):
        monkeypatch.setattr(limits, name, limits.Limit(100, name))
        with pytest.raises(nnspec.LimitError, match=name):
            nnspec.load(archive)
    with pytest.raises(nnspec.FileError, match="other than deflate"):
        nnspec.load(save_archive(archive, config, {}, method=zipfile.ZIP_BZIP2))


def test_weights_that_unpack_to_far_more_stay_packed(archive):
    arrays = {"layers/dense": [np.zeros(9_000_000)]}
    with pytest.raises(nnspec.LimitError, match="for each packed byte"):
        nnspec.load(save_archive(archive, description(plain(), "3"), arrays, method=zipfile.ZIP_DEFLATED))


def test_a_description_is_counted_before_it_is_parsed(h5):
    with h5py.File(save_h5(h5, plain()), "a") as file:
        file.attrs["model_config"] = "[{}," * 600_000
    with pytest.raises(nnspec.LimitError, match="1,200,000 lists and objects"):
        nnspec.load(h5)


@pytest.mark.parametrize(("depth", "cause"), [(30, "layers; the limit"), (40, "levels of nesting")])
def test_nested_calls_count_as_expanded(archive, depth, cause):
    model = layer("Dropout", "m")
    for _ in range(depth):
        model = functional(input_layer([3]), model.on("in").on("m"), name="m", output=[["m", 1, 0]])
    with pytest.raises(nnspec.LimitError, match=cause):
        nnspec.load(save_archive(archive, description(model, "3"), {}))


def test_a_description_nested_without_end_is_an_error(h5):
    with h5py.File(save_h5(h5, plain()), "a") as file:
        file.attrs["model_config"] = "[" * 100_000 + json.dumps({})
    with pytest.raises(nnspec.FileError, match="not a readable Keras file"):
        nnspec.load(h5)
