"""Keras's operations on tensors, and its layers of products and resizing, against NumPy and PyTorch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnspec

pytest.importorskip("h5py")
from keras_files import functional, input_layer, layer, operation, random_arrays, save_h5, subscript, tensor

normal = random_arrays(3)
X, IMAGE, W = normal(3, 5, 4), normal(2, 4, 3, 2), normal(4, 2)
SAME = ["in", 0, 0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("keras") / "model.h5"

    def run(*layers, x=X, version=None, output=None):
        version = version or ("2.15.0" if "function" in layers[-1].options else "3.5.0")
        wide = layer("Identity", "end", dtype="float64").on((layers[-1].name, 0, output or 0))
        model = functional(input_layer(x.shape[1:]), *layers, wide)
        return nnspec.load(save_h5(path, model, version), engine="numpy")(x)

    return run


def assert_same(found, expected, tolerance=1e-11):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def op(kind, *operands, **options):
    return operation(kind, "o", **options).on(*operands or ["in"])


def tf(function, **keywords):
    return layer("TFOpLambda", "o", function=function).on("in", **keywords)


CASES = [
    (op("Tan"), np.tan(X)),
    (op("Ceil"), np.ceil(X)),
    (op("Sinh"), np.sinh(X)),
    (op("Expm1"), np.expm1(X)),
    (op("Power", 2, "in"), 2**X),
    (op("TrueDivide", 1, "in"), 1 / X),
    (op("Mod", "in", 0.75), X % 0.75),
    (op("Maximum", "in", [W[:, :1].T.tolist()]), np.maximum(X, W[:, 0])),
    (op("Clip", x_min=-0.5, x_max=1), X.clip(-0.5, 1)),
    (op("Sum", axis=1, keepdims=False), X.sum(1)),
    (op("Max", axis=[1, 2], keepdims=True, initial=None), X.max((1, 2), keepdims=True)),
    (op("Std", axis=-1), X.std(-1)),
    (op("Logsumexp", axis=1), np.logaddexp.reduce(X, 1)),
    (op("Norm", axis=-1, ord=None), np.linalg.norm(X, axis=-1)),
    (op("Normalize", axis=1, order=2), X / np.linalg.norm(X, axis=1, keepdims=True)),
    (op("Matmul", "in", W.tolist()), X @ W),
    (op("Matmul", X[0, :, :2].T.tolist(), "in"), X[0, :, :2].T @ X),
    (op("Einsum", "in", "in", subscripts="bij,bkj->bki"), X @ X.swapaxes(1, 2)),
    (op("ExpandDims", axis=-2), X[:, :, None]),
    (op("Reshape", newshape=[-1, 2, 10]), X.reshape(3, 2, 10)),
    (op("Swapaxes", axis1=-1, axis2=1), X.swapaxes(1, 2)),
    (op("Stack", [tensor("in"), tensor("in")], axis=-1), np.stack([X, X], -1)),
    (op("Take", "in", [[3, -4]], axis=2), X[:, :, [[3, 0]]]),
    (op("Flip", axis=1), X[:, ::-1]),
    (op("Roll", shift=-1, axis=2), np.roll(X, -1, 2)),
    (op("Repeat", repeats=2, axis=1), X.repeat(2, 1)),
    (op("Tile", repeats=[1, 1, 2]), np.tile(X, 2)),
    (op("Pad", pad_width=[[0, 0], [1, 2], [0, 0]]), np.pad(X, [(0, 0), (1, 2), (0, 0)])),
    (op("Pad", pad_width=[[0, 0], [1, 0], [0, 2]]), np.pad(X, [(0, 0), (1, 0), (0, 2)])),
    (
        tf("pad", paddings=[[0, 0], [2, 0], [0, 1]], mode="REFLECT"),
        np.pad(X, [(0, 0), (2, 0), (0, 1)], "reflect"),
    ),
    (tf("math.reduce_mean", axis=-1, keepdims=True), X.mean(-1, keepdims=True)),
    (tf("linalg.matmul", b=SAME, transpose_a=True), X.swapaxes(1, 2) @ X),
    (tf("compat.v1.transpose", perm=[0, 2, 1], conjugate=False), X.swapaxes(1, 2)),
    (tf("slice", begin=[0, 1, 0], size=[-1, 2, -1]), X[:, 1:3]),
    (tf("math.squared_difference", y=1), (X - 1) ** 2),
    (layer("Add", "o").on([tensor("in"), X[:1].tolist()]), X + X[0]),
    (layer("Dot", "o", axes=[1, -2]).on("in", "in"), X.swapaxes(1, 2) @ X),
    (layer("UnitNormalization", "o", axis=[-1]).on("in"), X / np.linalg.norm(X, axis=-1, keepdims=True)),
    (
        layer("RMSNormalization", "o", {"scale": W[:, 0]}, epsilon=0.5).on("in"),
        X / np.sqrt((X**2).mean(-1, keepdims=True) + 0.5) * W[:, 0],
    ),
    (
        layer("LayerNormalization", "o", {"gamma": W[:, 0]}, rms_scaling=True).on("in"),
        X / np.sqrt(X.var(-1, keepdims=True) + 1e-3) * W[:, 0],
    ),
    (
        layer("EinsumDense", "o", {"kernel": W, "bias": W[0]}, equation="...c,cd->...d", bias_axes="d").on(
            "in"
        ),
        X @ W + W[0],
    ),
]


@pytest.mark.parametrize(
    ("item", "expected"), CASES, ids=[c.options.get("function", c.kind) for c, _ in CASES]
)
def test_operations(run, item, expected):
    assert_same(run(item), expected)


def test_log1p_keeps_a_small_argument(run):
    x = np.array([[1e-300, -1e-12, 0, 0.5, 1e300]])
    np.testing.assert_allclose(run(op("Log1p"), x=x), np.log1p(x), rtol=1e-15)


ENDS = st.none() | st.integers(-6, 6)
KEYS = st.integers(-4, 3) | st.none() | st.builds(slice, ENDS, ENDS, st.sampled_from([None, 2, -1, -2]))


@given(st.sampled_from([slice(None), ...]), st.lists(KEYS, min_size=1, max_size=2), st.booleans())
def test_subscripts(run, first, rest, is_keras_3):
    key, expected = subscript[(first, *rest)], X[(first, *rest)]
    item = op("GetItem", "in", key) if is_keras_3 else tf("__operators__.getitem", slice_spec=key)
    if expected.size:
        assert_same(run(item), expected if expected.ndim > 1 else expected[:, None])
    else:
        with pytest.raises(nnspec.FileError, match="leaves nothing"):
            run(item)


def test_a_list_is_places_to_keras_3_and_sizes_to_tensorflow(run):
    assert_same(run(op("Split", indices_or_sections=[1, 3], axis=1), output=1), X[:, 1:3])
    assert_same(run(tf("split", num_or_size_splits=[1, -1, 1], axis=1), output=1), X[:, 1:4])


def test_a_reshape_may_take_the_batch_from_a_shape(run):
    shape = layer("TFOpLambda", "shape", function="compat.v1.shape").on("in", out_type="int32")
    rows = layer("SlicingOpLambda", "rows", function="__operators__.getitem").on("shape", slice_spec=0)
    assert_same(run(shape, rows, tf("reshape", shape=[["rows", 0, 0], -1, 2])), X.reshape(3, 10, 2))


def test_comparisons_select_and_are_no_numbers(run):
    above = operation("Greater", "above").on("in", 0)
    assert_same(run(above, op("Where", "above", "in", -1.0)), np.where(X > 0, X, -1))
    assert_same(run(above, op("Cast", "above", dtype="float32")), (X > 0) * 1.0)
    with pytest.raises(nnspec.FileError, match="computes in bool"):
        run(above, op("Add", "above", "above"))


@pytest.mark.parametrize(
    "item",
    [
        op("GetItem", "in", subscript[0]),
        op("GetItem", "in", subscript[None, :]),
        op("GetItem", "in", subscript[1:, 0]),
        op("Mean", axis=None),
        op("Sum", axis=0),
        op("Flip", axis=-3),
        op("ExpandDims", axis=0),
        op("Reshape", newshape=[-1, 4]),
        op("Transpose", axes=None),
        op("Tile", repeats=[2, 1, 1]),
        op("Add", "in", X.tolist()),
        op("Einsum", "in", "in", subscripts="aij,bij->ab"),
        op("Dot", "in", "in"),
        tf("concat", axis=0),
    ],
)
def test_what_mixes_the_rows_of_a_batch_is_refused(run, item):
    with pytest.raises(nnspec.FileError, match=r"layer o .*batch"):
        run(item)


def test_values_of_different_ranks_would_line_up_with_the_batch(run):
    with pytest.raises(nnspec.FileError, match="along the batch's axis"):
        run(operation("Sum", "total", axis=1).on("in"), op("Multiply", "in", "total"))


@given(st.integers(1, 4), st.integers(1, 3), st.sampled_from(["valid", "same"]))
def test_a_transposed_convolution_is_the_adjoint_of_the_convolution(run, size, stride, padding):
    kernel, options = (
        normal(size, 3, 4),
        {"kernel_size": size, "strides": stride, "padding": padding, "use_bias": False},
    )
    spread = run(layer("Conv1DTranspose", "o", {"kernel": kernel}, filters=3, **options).on("in"))
    assert spread.shape[1] == 5 * stride + (max(size - stride, 0) if padding == "valid" else 0)
    other = normal(*spread.shape)
    gathered = run(layer("Conv1D", "o", {"kernel": kernel}, filters=4, **options).on("in"), x=other)
    assert (spread * other).sum() == pytest.approx((gathered * X).sum())


@pytest.mark.parametrize(
    ("item", "size", "mode"),
    [
        (layer("UpSampling2D", "o", size=[2, 3], interpolation="bilinear"), (8, 9), "bilinear"),
        (layer("Resizing", "o", height=7, width=2), (7, 2), "bilinear"),
        (layer("Resizing", "o", height=7, width=2, interpolation="nearest"), (7, 2), "nearest-exact"),
    ],
)
def test_resizing(run, item, size, mode):
    torch = pytest.importorskip("torch")
    expected = torch.nn.functional.interpolate(torch.tensor(IMAGE).permute(0, 3, 1, 2), size, mode=mode)
    assert_same(run(item.on("in"), x=IMAGE), expected.permute(0, 2, 3, 1).numpy(), 1e-6)


def test_keras_on_its_own_upsamples_from_the_corner(run):
    up, x = (
        layer("UpSampling2D", "o", size=[1, 2], interpolation="bilinear").on("in"),
        np.array([[[[0.0], [4]]]]),
    )
    assert run(up, x=x, version="2.2.4").ravel().tolist() == [0, 2, 4, 4]
    assert run(up, x=x, version="2.3.0-tf").ravel().tolist() == [0, 1, 3, 4]
    with pytest.raises(nnspec.FileError, match="is not known"):
        run(up, x=x, version="2.2.4-tf")


def test_a_resized_image_of_integers_stays_one(run):
    whole = operation("Cast", "whole", dtype="int32").on("in")
    with pytest.raises(nnspec.FileError, match="computes in int32"):
        run(whole, op("Resize", "whole", size=[2, 2], interpolation="bilinear"), x=IMAGE)
    nearest = operation("Resize", "near", size=[2, 2], interpolation="nearest").on("whole")
    with pytest.raises(nnspec.FileError, match=r"layer o .*computes in int32"):
        run(whole, nearest, op("Add", "near", 200), x=IMAGE)


def test_tensorflows_normalize_is_not_that_of_keras(run):
    with pytest.raises(nnspec.FileError, match=r"linalg\.normalize' is not supported"):
        run(tf("linalg.normalize", axis=1))


@pytest.mark.parametrize(("version", "shortest"), [("2.15.0", 1e-6), ("3.5.0", 1e-6), ("3.6.0", 1e-12)])
def test_unit_normalization_of_a_tiny_row(run, version, shortest):
    unit = layer("UnitNormalization", "o", axis=-1).on("in")
    assert_same(run(unit, x=np.array([[1e-13, 0]]), version=version), np.array([[1e-13 / shortest, 0]]))
