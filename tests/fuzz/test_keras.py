"""A damaged Keras file gives a network or an NnspecError, and a damaged description gets a message of ours."""

import json
from contextlib import suppress

import numpy as np
import pytest
from fuzzing import generators

import nnspec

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

from nnspec.importers.keras.layers import LAYERS  # noqa: E402
from nnspec.importers.keras.operations import OPERATIONS  # noqa: E402

normal = random_arrays(0)
PAIR, KERNEL, MATRIX = abs(normal(2)), normal(2, 2, 2, 2), normal(2, 2)
WINDOW = {"kernel_size": [2, 2], "strides": [1, 1], "dilation_rate": 1, "padding": "same", "use_bias": False}
TEXTS = ["", "\0", "\ud800", "in", "x/y", "same", "causal", "full", "channels_first", "th", "softmax", "glu"]
VALUES = [
    *(None, True, False, 0, 1, 2, 3, -1, -3, 0.5, -0.0, 1e39, 1e-320, float("nan"), 10**9, 10**400),
    *(*TEXTS, "sum", "nn.gelu"),
    *([], [[]], [None], [1], [2, 1], [1, 2, 3], [[1, 2], [0, 1]]),
    *([None, 4], [None, 10**9, 10**9], ["in", 0, 0]),
    *({}, {"a": 1}, {"class_name": "ReLU", "config": {}}, {"class_name": "function", "config": []}),
    {"op": "LeakyRelu", "attr": {"alpha": {"f": []}, "T": 1}},
]
KINDS = [*LAYERS, "Sequential", "Functional", "Merge", "TFOpLambda", "Convolution2D", "LSTMCell", *OPERATIONS]
KEYS = """axis size n dims cropping padding keepdims groups activation data_format layer mode max_value threshold
negative_slope shared_axes target_shape output_size height width mean variance trainable dtype module constants
node_def shared_object_id approximate axes newshape pad_width repeats subscripts equation interpolation mask
initial_state return_state go_backwards merge_mode cell attention_mask attention_axes output_padding"""


def models():
    statistics = dict.fromkeys(("gamma", "beta", "moving_mean", "moving_variance"), PAIR)
    inner = sequential(dense("d", MATRIX, PAIR), name="inner", weights={"kernel": MATRIX, "bias": PAIR})
    yield functional(
        input_layer([4, 4, 2]),
        layer("Conv2D", "conv", {"kernel": KERNEL}, filters=2, activation="relu", **WINDOW)
        .on("in")
        .on("norm"),
        layer("BatchNormalization", "norm", statistics, axis=[3], epsilon=0.1).on("conv"),
        layer("Add", "sum").on(("conv", 1), "in"),
        layer("AveragePooling2D", "pool", pool_size=[2, 2], padding="valid").on("sum"),
        inner.on("pool"),
        layer("Concatenate", "join", axis=-1).on("pool", "inner"),
    )
    yield sequential(
        input_layer([4, 4, 2]),
        layer("Rescaling", "scale", scale=[1, 2], offset=0),
        layer("ZeroPadding2D", "pad", padding=[[1, 0], [0, 1]], data_format="channels_last"),
        layer("DepthwiseConv2D", "depth", {"kernel": KERNEL}, depth_multiplier=2, **WINDOW),
        layer("Reshape", "shape", target_shape=[-1, 2]),
        layer("Normalization", "norm", {"mean": PAIR, "variance": PAIR, "count": 1}, axis=[-1]),
        layer("PReLU", "prelu", {"alpha": PAIR[None]}, shared_axes=[1]),
        layer("Flatten", "flat"),
    )
    yield functional(
        input_layer([2]),
        layer("TFOpLambda", "times", function="math.multiply").on("in", y=2.0),
        dense("d", MATRIX, PAIR, activation="tanh").on("times"),
        operation("Subtract", "minus").on("d", "in"),
        layer("ReLU", "relu", max_value=6).on("minus", training=False),
    )
    cell = {"kernel": MATRIX, "recurrent_kernel": MATRIX, "bias": PAIR}
    inner = description(layer("SimpleRNN", "cell", units=2, return_sequences=True), "3")
    both = {f"{way}/{role}": array for way in "fb" for role, array in cell.items()}
    heads = {f"{n}/kernel": MATRIX[:, None] for n in "qkv"} | {"o/kernel": MATRIX[None]}
    yield functional(
        input_layer([None]),
        input_layer([2], "start"),
        layer("Embedding", "words", {"embeddings": MATRIX}, input_dim=2, output_dim=2, mask_zero=True).on(
            "in"
        ),
        layer("Bidirectional", "both", both, layer=inner, merge_mode="sum").on("words"),
        layer("MultiHeadAttention", "look", heads, num_heads=1, key_dim=2, use_bias=False).on("both", "both"),
        layer("Attention", "plain").on("look", "look"),
        layer("SimpleRNN", "last", cell, units=2).on("plain", "start"),
    )
    yield functional(
        input_layer([3, 2]),
        operation("GetItem", "part").on("in", subscript[..., ::-1, None, :]),
        operation("Pad", "pad", pad_width=[[0, 0], [1, 0], [0, 1], [0, 0]]).on("part"),
        layer("Conv2DTranspose", "up", {"kernel": KERNEL}, filters=2, **WINDOW).on("pad"),
        layer("Resizing", "resized", height=2, width=3).on("up"),
        operation("Mean", "mean", axis=[1]).on("resized"),
        operation("Matmul", "product").on("mean", MATRIX.tolist()),
        operation("Reshape", "shape", newshape=[-1, 2, 3]).on("product"),
        layer("Dot", "dot", axes=[2, 1]).on("shape", "in"),
    )


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damage(config, random):
    for _ in range(random.randint(1, 2)):
        everywhere = list(places(config))
        holder, key = random.choice(everywhere)
        other, other_key = random.choice(everywhere)
        new = json.loads(json.dumps(random.choice([other[other_key], *random.sample(VALUES, 3)])))
        if key == "class_name":
            holder[key] = random.choice(KINDS)
        elif isinstance(holder, dict) and random.random() < 0.3:
            holder[random.choice(KEYS.split())] = new
        elif random.random() < 0.2:
            del holder[key]
        else:
            holder[key] = new


def damage_weights(file, random):
    names = []
    file.visit(names.append)
    name = random.choice(names)
    new = random.choice([None, 1, b"text", PAIR, MATRIX * np.inf, np.zeros(0), h5py.Empty("f"), file["/"]])
    del file[name]
    if new is not None:
        file[name] = new


def loads(path, seed, causes=()):
    """`causes` are the exceptions of libraries that an error may stem from."""
    try:
        net = nnspec.load(path, engine="numpy")
    except nnspec.NnspecError as error:
        assert error.__cause__ is None or isinstance(error.__cause__, causes), f"seed {seed}: {error}"
        return False
    if sum(node.out.size for node in net.layers) < 100_000:
        rows = [np.zeros([9 if n is None else n for n in shape]) for shape in net.inputs.values()]
        with suppress(nnspec.InputError):  # A token may be out of range, or a length too short.
            net(*rows)
    return True


def test_damaged_h5_files(tmp_path):
    path, loaded = tmp_path / "model.h5", 0
    for seed, random in generators(quick=120):
        version = random.choice(["1.2.2", "2.2.4", "2.15.0", "3.5.0", "3.5.0"])
        model = random.choice(list(models()))
        with h5py.File(save_h5(path, model, version, random.choice(["tensorflow", "theano"])), "a") as file:
            config = json.loads(file.attrs["model_config"])
            damage(config, random) if seed % 8 else damage_weights(file, random)
            file.attrs["model_config"] = json.dumps(config)
        loaded += loads(path, seed)
    assert loaded


def test_damaged_bytes_of_h5_files(tmp_path):
    path, loaded = tmp_path / "model.h5", 0
    originals = [save_h5(path, model).read_bytes() for model in models()]
    for seed, random in generators(quick=30):
        data = bytearray(random.choice(originals))
        start = random.choice([place for place, byte in enumerate(data) if byte and not 32 <= byte < 127])
        new = random.choice([b"\0", b"\xff", random.randbytes(1), random.randbytes(4), bytes(512)])
        data[start : start + len(new)] = new
        path.write_bytes(data)
        loaded += loads(path, seed, Exception)
    assert loaded


def test_damaged_archives(tmp_path):
    path, loaded = tmp_path / "model.keras", 0
    arrays = {
        "conv2d": [KERNEL],
        "batch_normalization": [PAIR] * 4,
        "sequential/layers/dense": [MATRIX, PAIR],
    }
    for seed, random in generators(quick=60):
        config = json.loads(json.dumps(description(next(models()), "3")))
        if seed % 3:
            damage(config, random)
        save_archive(
            path, config, {f"layers/{key}": value for key, value in arrays.items()}, method=seed % 2 * 8
        )
        if not seed % 3:
            data = bytearray(path.read_bytes())
            start = random.choice([random.randrange(len(data)), -random.randrange(2, 250)])
            data[start : start + 1] = random.randbytes(random.choice([0, 1, 1, 4]))
            path.write_bytes(data)
        loaded += loads(path, seed, () if seed % 3 else Exception)
    assert loaded
