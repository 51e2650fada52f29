"""Each Keras layer against its formula in NumPy. Weights are float64, so that any slip shows."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnspec

pytest.importorskip("h5py")
from keras_files import functional, input_layer, layer, operation, random_arrays, save_h5, sequential

normal = random_arrays(0)
LIST, ROWS, IMAGE = normal(3, 4) * 3, normal(3, 5, 4), normal(3, 6, 5, 4)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("keras") / "model.h5"

    def run(x, *layers, make=sequential, **how):
        for item in layers:
            if "trainable" in item.options:  # An operation has no type of its own.
                item.options["dtype"] = "float64"
        return nnspec.load(save_h5(path, make(input_layer(x.shape[1:]), *layers), **how), engine="numpy")(x)

    return run


def assert_same(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-12)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


def gelu_tanh(x):
    return x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2


def standardized(x, axes, epsilon=1e-3):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def windows(x, size, stride, dilation, padding, fill):
    """(rows, *positions, *cells, channels) of channels-last values, with TensorFlow's padding."""
    spans = [(n - 1) * dilation + 1 for n in size]
    pairs = []
    for n, span in zip(x.shape[1:-1], spans, strict=True):
        total = max((math.ceil(n / stride) - 1) * stride + span - n, 0)
        pairs.append(
            {"valid": (0, 0), "same": (total // 2, total - total // 2), "causal": (span - 1, 0)}[padding]
        )
    padded = np.pad(x, [(0, 0), *pairs, (0, 0)], constant_values=fill)
    found = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(1, x.ndim - 1)))
    steps = [None, *[stride] * len(size), None, *[dilation] * len(size)]
    return np.moveaxis(found[tuple(slice(None, None, step) for step in steps)], x.ndim - 1, -1)


def correlated(x, kernel, stride=1, dilation=1, padding="valid", groups=1):
    cells = windows(x, kernel.shape[:-2], stride, dilation, padding, 0)
    parts = zip(np.split(cells, groups, -1), np.split(kernel, groups, -1), strict=True)
    return np.concatenate([np.tensordot(a, b, kernel.ndim - 1) for a, b in parts], -1)


def run_either_way(run, x, first, item):
    item.options["data_format"] = "channels_first" if first else "channels_last"
    return np.moveaxis(run(np.moveaxis(x, -1, 1), item), 1, -1) if first else run(x, item)


SIZES = st.lists(st.integers(1, 3), min_size=1, max_size=2)
STEPS = st.integers(1, 2)
PADDINGS = st.sampled_from(["valid", "same"])


@given(st.sampled_from(["", "Depthwise", "Separable"]), SIZES, STEPS, STEPS, PADDINGS, STEPS, st.booleans())
def test_convolutions(run, kind, size, stride, dilation, padding, count, first):
    x, rank = (ROWS, IMAGE)[len(size) - 1], len(size)
    options = {"kernel_size": size, "strides": [stride] * rank, "dilation_rate": dilation, "padding": padding}
    if kind:
        weights = {"depthwise_kernel": normal(*size, 4, count)}
        options["depth_multiplier"] = count
        y = correlated(x, weights["depthwise_kernel"].reshape(*size, 1, -1), stride, dilation, padding, 4)
    else:
        weights = {"kernel": normal(*size, 4 // count, 6)}
        options |= {"groups": count, "filters": 6}
        y = correlated(x, weights["kernel"], stride, dilation, padding, count)
    if kind == "Separable":
        weights["pointwise_kernel"], options["filters"] = normal(*[1] * rank, 4 * count, 3), 3
        y = correlated(y, weights["pointwise_kernel"])
    weights["bias"] = normal(y.shape[-1])
    item = layer(f"{kind}Conv{rank}D", "c", weights, activation="tanh", **options)
    assert_same(run_either_way(run, x, first, item), np.tanh(y + weights["bias"]))


@given(st.sampled_from(["Max", "Average"]), SIZES, STEPS, PADDINGS, st.booleans())
def test_pooling_leaves_padding_out(run, kind, size, stride, padding, first):
    x, reduce = (ROWS, IMAGE)[len(size) - 1], np.nanmax if kind == "Max" else np.nanmean
    item = layer(f"{kind}Pooling{len(size)}D", "p", pool_size=size, strides=stride, padding=padding)
    expected = reduce(windows(x, size, stride, 1, padding, np.nan), tuple(range(-1 - len(size), -1)))
    assert_same(run_either_way(run, x, first, item), expected)


K, A, B, V = normal(4, 4), normal(4), normal(4), abs(normal(4)) + 0.5
CONV, GRID = normal(2, 4, 3), normal(5, 4)
INNER = {"class_name": "Dense", "config": {"units": 4, "use_bias": False}}
LEAKY = {"class_name": "LeakyReLU", "config": {"alpha": 0.1}}
LEAKY_NODE = {"op": "LeakyRelu", "attr": {"alpha": {"f": 0.25}, "T": {"type": "DT_FLOAT"}}}
STATISTICS = {"moving_mean": A, "moving_variance": V}
CASES = [
    (
        "Dense",
        ROWS,
        {"kernel": K, "bias": B},
        {"units": 4, "activation": "softmax"},
        lambda x: softmax(x @ K + B),
    ),
    ("TimeDistributed", ROWS, {"kernel": K}, {"layer": INNER}, lambda x: x @ K),
    ("TimeDistributed", ROWS, {}, {"layer": LEAKY}, lambda x: np.where(x > 0, x, x * 0.1)),
    (
        "Conv1D",
        ROWS,
        {"kernel": CONV},
        {"filters": 3, "kernel_size": [2], "dilation_rate": [2], "padding": "causal", "use_bias": False},
        lambda x: correlated(x, CONV, 1, 2, "causal"),
    ),
    ("GlobalMaxPooling1D", ROWS, {}, {}, lambda x: x.max(1)),
    ("GlobalAveragePooling2D", IMAGE, {}, {"keepdims": True}, lambda x: x.mean((1, 2), keepdims=True)),
    ("AdaptiveMaxPooling2D", IMAGE, {}, {"output_size": [3, 1]}, lambda x: x.reshape(3, 3, 1, 10, 4).max(3)),
    ("ZeroPadding1D", ROWS, {}, {"padding": [1, 2]}, lambda x: np.pad(x, [(0, 0), (1, 2), (0, 0)])),
    (
        "ZeroPadding2D",
        IMAGE,
        {},
        {"padding": [[0, 1], 2]},
        lambda x: np.pad(x, [(0, 0), (0, 1), (2, 2), (0, 0)]),
    ),
    ("Cropping1D", ROWS, {}, {"cropping": [2, 0]}, lambda x: x[:, 2:]),
    ("Cropping2D", IMAGE, {}, {"cropping": [[1, 2], [0, 1]]}, lambda x: x[:, 1:-2, :-1]),
    ("CenterCrop", IMAGE, {}, {"height": 3, "width": 3}, lambda x: x[:, 1:4, 1:4]),
    ("Resizing", IMAGE, {}, {"height": 6, "width": 5, "fill_mode": "constant"}, lambda x: x),
    ("UpSampling2D", IMAGE, {}, {"size": [2, 3]}, lambda x: x.repeat(2, 1).repeat(3, 2)),
    ("RepeatVector", LIST, {}, {"n": 2}, lambda x: np.stack([x, x], 1)),
    ("Flatten", IMAGE, {}, {}, lambda x: x.reshape(3, -1)),
    ("Flatten", ROWS, {}, {"data_format": "channels_first"}, lambda x: x.swapaxes(1, 2).reshape(3, -1)),
    ("Reshape", ROWS, {}, {"target_shape": [2, -1]}, lambda x: x.reshape(3, 2, 10)),
    ("Permute", IMAGE, {}, {"dims": [3, 1, 2]}, lambda x: x.transpose(0, 3, 1, 2)),
    ("Dropout", LIST, {}, {"rate": 0.5}, lambda x: x),
    ("Rescaling", IMAGE, {}, {"scale": A.tolist(), "offset": -1}, lambda x: x * A - 1),
    (
        "Normalization",
        ROWS,
        {"mean": A, "variance": V, "count": 9},
        {"axis": [-1]},
        lambda x: (x - A) / V**0.5,
    ),
    ("Normalization", LIST, {}, {"axis": [], "mean": 1, "variance": 0}, lambda x: (x - 1) / 1e-7),
    (
        "Normalization",
        LIST,
        {},
        {"axis": 1, "mean": A.tolist(), "variance": 4, "invert": True},
        lambda x: x * 2 + A,
    ),
    (
        "BatchNormalization",
        IMAGE,
        {"gamma": K[0], "beta": B, **STATISTICS},
        {"axis": [3], "momentum": 0.9},
        lambda x: (x - A) / np.sqrt(V + 1e-3) * K[0] + B,
    ),
    (
        "BatchNormalization",
        LIST,
        {"beta": B, **STATISTICS},
        {"scale": False},
        lambda x: (x - A) / (V + 1e-3) ** 0.5 + B,
    ),
    (
        "LayerNormalization",
        ROWS,
        {"gamma": GRID},
        {"axis": [1, 2], "center": False},
        lambda x: standardized(x, (1, 2)) * GRID,
    ),
    (
        "GroupNormalization",
        ROWS,
        {"gamma": A, "beta": B},
        {"groups": 2},
        lambda x: standardized(x.reshape(3, 5, 2, 2), (1, 3)).reshape(x.shape) * A + B,
    ),
    ("ReLU", LIST, {}, {"max_value": {"type": "ndarray", "value": 2.0}}, lambda x: x.clip(0, 2)),
    (
        "ReLU",
        LIST,
        {},
        {"negative_slope": 0.2, "max_value": 2},
        lambda x: np.where(x > 0, x.clip(0, 2), x * 0.2),
    ),
    ("ReLU", LIST, {}, {"negative_slope": 0.2, "threshold": 1}, lambda x: np.where(x > 1, x, (x - 1) * 0.2)),
    ("ThresholdedReLU", LIST, {}, {}, lambda x: x * (x > 1)),
    ("LeakyReLU", LIST, {}, {}, lambda x: np.where(x > 0, x, x * 0.3)),
    ("PReLU", ROWS, {"alpha": A[None]}, {"shared_axes": [1]}, lambda x: np.where(x > 0, x, x * A)),
    ("ELU", LIST, {}, {"alpha": 0.5}, lambda x: np.where(x > 0, x, np.expm1(x) / 2)),
    ("Softmax", IMAGE, {}, {"axis": [1, 3]}, lambda x: softmax(x, (1, 3))),
    ("Activation", LIST, {}, {"activation": LEAKY}, lambda x: np.where(x > 0, x, x * 0.1)),
]


@pytest.mark.parametrize(
    ("kind", "x", "weights", "options", "formula"), CASES, ids=[case[0] for case in CASES]
)
def test_layers(run, kind, x, weights, options, formula):
    assert_same(run(x, layer(kind, "a", weights, **options)), formula(x))


@pytest.mark.parametrize(
    ("version", "name", "formula"),
    [
        ("2.15.0", "hard_sigmoid", lambda x: (0.2 * x + 0.5).clip(0, 1)),
        ("3.5.0", "hard_sigmoid", lambda x: (x / 6 + 0.5).clip(0, 1)),
        ("3.5.0", "leaky_relu", lambda x: np.where(x > 0, x, x * 0.2)),
        ("2.4.0", "swish", lambda x: x * sigmoid(x)),
        ("2.4.0", "gelu", gelu),
        ("3.5.0", "hard_silu", lambda x: x * (x + 3).clip(0, 6) / 6),
        ("3.5.0", "mish", lambda x: x * np.tanh(np.log1p(np.exp(x)))),
        ("3.5.0", "relu6", lambda x: x.clip(0, 6)),
        ("3.9.0", "log_sigmoid", lambda x: np.log(sigmoid(x))),
        ("3.9.0", "sparse_sigmoid", lambda x: ((x + 1) / 2).clip(0, 1)),
        ("3.9.0", "glu", lambda x: x[:, :2] * sigmoid(x[:, 2:])),
    ],
)
def test_activations_have_their_versions_meaning(run, version, name, formula):
    assert_same(run(LIST, layer("Activation", "a", activation=name), version=version), formula(LIST))


MERGES = {
    "Add": np.add,
    "Subtract": np.subtract,
    "Multiply": np.multiply,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Average": lambda a, b: (a + b) / 2,
    "Concatenate": lambda a, b: np.concatenate([a, b], -1),
}


@pytest.mark.parametrize(("kind", "version"), list(itertools.product(MERGES, ["2.4.0", "3.5.0"])))
def test_merges(run, kind, version):
    conv = layer("Conv2D", "c", {"kernel": K[None, None]}, filters=4, kernel_size=1, use_bias=False).on("in")
    found = run(IMAGE, conv, layer(kind, "m").on("c", "in"), make=functional, version=version)
    assert_same(found, MERGES[kind](IMAGE @ K, IMAGE))


def test_a_list_multiplies_every_position_of_an_image(run):
    layers = layer("GlobalMaxPooling2D", "p").on("in"), layer("Multiply", "m").on("in", "p")
    assert_same(run(IMAGE, *layers, make=functional), IMAGE * IMAGE.max((1, 2), keepdims=True))


@pytest.mark.parametrize(
    ("version", "item", "formula"),
    [
        ("3.5.0", operation("Add", "o").on("in", "in"), lambda x: x + x),
        ("3.5.0", operation("Subtract", "o").on(1, "in"), lambda x: 1 - x),
        ("3.5.0", operation("TrueDivide", "o").on("in", 255.0), lambda x: x / 255),
        ("3.5.0", operation("Softmax", "o", axis=1).on("in"), lambda x: softmax(x, 1)),
        ("3.5.0", operation("LogSoftmax", "o", axis=-1).on("in"), lambda x: np.log(softmax(x))),
        ("3.5.0", operation("Negative", "o").on("in"), lambda x: -x),
        ("3.5.0", operation("Gelu", "o", approximate=True).on("in"), gelu_tanh),
        ("3.5.0", operation("SpatialDropout1D", "o", rate=0.5, dtype="float64").on("in"), lambda x: x),
        ("2.9.0", layer("TFOpLambda", "o", function="nn.gelu").on("in"), gelu),
        (
            "2.9.0",
            layer("TFOpLambda", "o", function="nn.leaky_relu").on("in"),
            lambda x: np.maximum(x, x / 5),
        ),
        (
            "2.3.0",
            layer("TensorFlowOpLayer", "o", node_def=LEAKY_NODE).on("in"),
            lambda x: np.maximum(x, x / 4),
        ),
        (
            "2.9.0",
            layer("TFOpLambda", "o", function="math.multiply").on("in", y=["in", 0, 0]),
            lambda x: x * x,
        ),
        (
            "2.9.0",
            layer("TFOpLambda", "o", function="math.subtract").on(2.0, y=["in", 0, 0]),
            lambda x: 2 - x,
        ),
        ("2.9.0", layer("TFOpLambda", "o", function="math.subtract").on("in", y=A.tolist()), lambda x: x - A),
        (
            "2.9.0",
            layer("TFOpLambda", "o", function="concat").on("in", "in", axis=1),
            lambda x: np.tile(x, (2, 1)),
        ),
        (
            "2.3.0",
            layer("TensorFlowOpLayer", "o", node_def={"op": "Sub"}, constants={"0": 3}).on("in"),
            lambda x: 3 - x,
        ),
    ],
)
def test_expressions(run, version, item, formula):
    end = layer("Identity", "end").on("o")
    assert_same(run(ROWS, item, end, make=functional, version=version), formula(ROWS))


@pytest.mark.parametrize("backend", ["theano", "tensorflow"])
@pytest.mark.parametrize("ordering", ["th", "tf"])
def test_keras_1_kernels_are_reversed_on_theano_alone(run, backend, ordering):
    kernel = normal(2, 3, 4, 2)
    stored = {"W": kernel.transpose(3, 2, 0, 1) if ordering == "th" else kernel}
    options = {
        "nb_filter": 2,
        "nb_row": 2,
        "nb_col": 3,
        "bias": False,
        "border_mode": "same",
        "init": "uniform",
    }
    conv = layer("Convolution2D", "c", stored, dim_ordering=ordering, subsample=[1, 1], **options)
    pad = layer("ZeroPadding2D", "p", padding=[1, 0, 0, 2])  # It states no ordering.
    x = np.moveaxis(IMAGE, -1, 1) if ordering == "th" else IMAGE
    found = run(x, pad, conv, version="1.2.2", backend=backend)
    # Theano puts the odd cell of padding before, and TensorFlow after.
    rows, kernel = ((2, 0), kernel[::-1, ::-1]) if backend == "theano" else ((1, 1), kernel)
    expected = correlated(np.pad(IMAGE, [(0, 0), rows, (1, 3), (0, 0)]), kernel)
    assert_same(np.moveaxis(found, 1, -1) if ordering == "th" else found, expected)


@pytest.mark.parametrize("stored", [CONV[:, None], CONV.T[..., None]])
def test_keras_1_stores_1d_kernels_in_two_ways(run, stored):
    conv = layer("Convolution1D", "c", {"W": stored}, nb_filter=3, filter_length=2, bias=False)
    assert_same(run(ROWS, conv, version="1.1.0"), correlated(ROWS, CONV))


def test_keras_1_merges(run):
    dense = layer("Dense", "d", {"W": K}, output_dim=4, bias=False).on("in")
    merge = layer("Merge", "m", mode="concat", concat_axis=1, dot_axes=-1, mode_type="raw").on("in", "d")
    assert_same(run(ROWS, dense, merge, make=functional, version="1.2.2"), np.hstack([ROWS, ROWS @ K]))


def test_theano_pads_both_ends_of_a_pool(run):
    pool = layer("MaxPooling1D", "p", pool_size=[2], strides=[2], padding="same")
    expected = np.stack([ROWS[:, 0], ROWS[:, 1:3].max(1), ROWS[:, 3:].max(1)], 1)
    assert_same(run(ROWS, pool, version="2.2.4", backend="theano"), expected)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("Lambda", {"function": ["4wEAAAA=", None, None]}, "never run"),
        ("ConvLSTM2D", {}, "not supported"),
        ("Conv3D", {}, "not supported"),
        ("TFOpLambda", {"function": "math.cumsum"}, "'math.cumsum' is not supported"),
        ("Activation", {"activation": "sparsemax"}, "'sparsemax' is not supported"),
        ("Activation", {"activation": "hard_swish"}, "'hard_swish' is not supported"),
        (
            "Activation",
            {"activation": {"class_name": "function", "module": "mine", "config": "relu"}},
            "code",
        ),
        ("UpSampling2D", {"interpolation": "bicubic"}, "'interpolation' = 'bicubic'"),
        ("Resizing", {"height": 2, "width": 2, "antialias": True}, "'antialias' = True"),
        ("Flatten", {"from_the_future": 3}, "'from_the_future' = 3"),
        ("Softmax", {"axis": 0}, "not the batch's"),
        ("Cropping2D", {"cropping": 3}, "leaves nothing"),
        ("MaxPooling1D", {}, "needs an input with 2 axes"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(run, kind, options, cause):
    with pytest.raises(nnspec.FileError, match=rf"model\.h5: layer odd \({kind}\): .*{cause}"):
        run(IMAGE, layer(kind, "odd", **options))


AVERAGE = {"pool_size": [3], "padding": "same"}


@pytest.mark.parametrize(
    ("version", "backend", "item", "cause"),
    [
        ("2.2.4", "tensorflow", layer("Activation", "odd", activation="gelu"), "'gelu' is not supported"),
        ("2.0.8", "theano", layer("AveragePooling1D", "odd", **AVERAGE), "count Theano's padding"),
        ("1.2.2", "tensorflow", layer("AveragePooling1D", "odd", **AVERAGE), "the backend 'unknown'"),
        ("2.2.4", "mxnet", layer("AveragePooling1D", "odd", **AVERAGE), "the backend 'mxnet'"),
        ("3.5.0", "jax", operation("Softmax", "odd", axis=None), "'axis' = None"),
        (
            "2.9.0",
            "tensorflow",
            layer("TFOpLambda", "odd", function="nn.silu").on("in", beta=0),
            "'beta' = 0",
        ),
    ],
)
def test_what_a_version_computes_in_another_way_is_refused(run, version, backend, item, cause):
    with pytest.raises(nnspec.FileError, match=f"layer odd .*{cause}"):
        run(ROWS, item if item.calls else item.on("in"), make=functional, version=version, backend=backend)
