"""Each operator against ONNX Runtime, with random shapes and attributes, in every opset that has it."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_idioms import IDIOMS
from onnx_models import (
    Graph,
    assert_close,
    assert_runs_alike,
    imported,
    load,
    outline,
    session,
)
from onnx_recipes import RECIPES
from random_networks import pick

from nnspec.importers.onnx import registry, walk  # noqa: F401  Fills the registry.

NEWEST = onnx.defs.onnx_opset_version()
PLACES = np.array([[2, 0, -2], [1, 1, 0]])
WHOLE_TENSORS = {
    "GatherElements": (13, lambda g: g.GatherElements("x", PLACES, axis=1)),
    "GatherND": (13, lambda g: g.GatherND("x", [[[3], [0]], [[1], [1]], [[2], [-1]]], batch_dims=1)),
    "ScatterND": (13, lambda g: g.ScatterND("x", [[2, 1], [0, -1]], g.random(2))),
    "ScatterElements": (18, lambda g: g.ScatterElements("x", PLACES, g.random(2, 3), reduction="add")),
    "Scatter": (10, lambda g: g.Scatter(g.random(4, 4), [[3, 2, 1, 0]] * 3, "x", axis=1)),
    "ConvTranspose": (
        13,
        lambda g: g.ConvTranspose(g.Unsqueeze("x", [0]), g.random(3, 2, 3), strides=[2], output_shape=[8]),
    ),
    "Resize": (19, lambda g: g.Resize("x", "", "", [2, 3], mode="linear", antialias=1)),
    "MatMul": (13, lambda g: g.MatMul("x", g.ReduceSum("x", [0], keepdims=0))),
    "Gemm": (13, lambda g: g.Gemm(g.random(3, 2), g.random(2, 4), "x", beta=0.5)),
    "Log1p": (29, lambda g: g.Div(g.Log1p(small := g.Exp(g.Sub(g.Mul("x", 4.0), 9.0))), small)),
    "Expm1": (29, lambda g: g.Div(g.Expm1(small := g.Mul("x", 1e-6)), small)),
    "SwiGLU": (28, lambda g: g.SwiGLU("x", g.Neg("x"), alpha=0.5)),
    "GeGLU": (29, lambda g: g.GeGLU("x", g.Neg("x"), approximate="tanh")),
}
"""Uses that work across the first axis, or that ONNX Runtime does not know yet, each with its opset."""


def test_every_operator_has_a_recipe():
    classes = {"ai.onnx.ml.LinearClassifier", "ai.onnx.ml.ZipMap"}  # See test_onnx_exporters.py.
    sequences = {"RNN", "LSTM", "GRU", "Attention"}  # See test_onnx_sequences.py.
    refused = {name for name in registry.layers if "DynamicQuantize" in name}
    assert {*registry.layers, *registry.views} - classes - sequences - refused == {*RECIPES, *WHOLE_TENSORS}


@pytest.mark.parametrize("operator", RECIPES)
def test_operator(operator, tmp_path):
    build, opsets, ranks = RECIPES[operator]
    for seed, opset in enumerate(n for n in opsets if n <= NEWEST):
        rng = np.random.default_rng(seed)
        shape = rng.integers(1, 7, pick(rng, ranks)).tolist()
        g = Graph([pick(rng, ["N", 1, 2]), *shape], opset, seed=seed)
        net = load(model := g.model(build(g, "x", shape)), tmp_path)
        # ONNX Runtime knows opsets 7 to 24 or so. The recipes mean the same just outside them.
        model.opset_import[0].version = min(max(opset, 7), 24)
        assert_runs_alike(net, model)


@pytest.mark.parametrize(("layers", "build"), IDIOMS, ids=[layers for layers, _ in IDIOMS])
@pytest.mark.parametrize("opset", [11, 18])
def test_idiom(layers, build, opset, tmp_path):
    g = Graph(["N", 3, 4], opset)
    assert outline(imported(g.model(build(g, "x")), tmp_path)) == layers


@pytest.mark.parametrize("operator", WHOLE_TENSORS)
def test_operator_against_the_reference(operator, tmp_path):
    opset, build = WHOLE_TENSORS[operator]
    if opset > NEWEST:
        pytest.skip(f"needs opset {opset}")
    g = Graph([3, 4], opset)
    model, x = g.model(build(g)), g.random(3, 4) * 2
    (y,) = (session(model) if opset < 20 else ReferenceEvaluator(model)).run(None, {"x": x})
    assert_close(load(model, tmp_path)(x).reshape(y.shape), y)


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.Mul(g.Mul("x", g.Add(g.Erf(g.Div("x", 1.414)), 1.0)), 0.5),
        lambda g: g.Where(g.Greater("x", 2.0), "x", g.Softplus("x")),
        lambda g: g.Div(g.Exp("x"), g.ReduceSum(g.Exp(g.Neg("x")), [1])),
    ],
)
def test_near_miss_of_an_idiom(build, tmp_path):
    g = Graph(["N", 4])
    assert outline(imported(g.model(build(g)), tmp_path)).endswith("formula")


def resized(g, size, **options):
    return g.Resize("x", "", "", [size], axes=[2], **options)


def masked(g):
    mask = g.Expand(np.float32([0, -np.inf, 0, 0, 1]), g.Shape("x"))
    return g.Exp(g.Concat("x", mask, axis=1))


CORNERS = {
    "a bound from the input": (18, lambda g: g.Clip("x", "", g.ReduceMean(g.Abs("x"), keepdims=0))),
    "clipped integers": (18, lambda g: g.Clip(g.Cast("x", to=TensorProto.INT64), -1, 2**63 - 1)),
    "an infinite bound": (18, lambda g: g.Min(g.Max("x", -np.inf), np.inf)),
    "bounds as attributes": (10, lambda g: g.Clip("x", min=0.0, max=float(np.finfo(np.float32).max))),
    "truth of reals": (18, lambda g: g.Where(g.Cast(g.Relu("x"), to=TensorProto.BOOL), "x", 7.0)),
    "a gain from the input": (18, lambda g: g.LayerNormalization("x", g.Tanh("x"), g.random(5))),
    "a gain for each group": (
        18,
        lambda g: g.GroupNormalization("x", g.random(2), g.random(2), num_groups=2),
    ),
    "counted padding and an overhang": (
        19,
        lambda g: g.AveragePool(
            "x", kernel_shape=[3], strides=[2], pads=[1, 0], ceil_mode=1, count_include_pad=1
        ),
    ),
    "symmetric": (
        19,
        lambda g: resized(g, 8, mode="linear", coordinate_transformation_mode="half_pixel_symmetric"),
    ),
    "aspect": (
        19,
        lambda g: g.Resize("x", "", "", [7, 7], axes=[1, 2], keep_aspect_ratio_policy="not_larger"),
    ),
    "a mask for each row": (18, masked),
    "NaN is not shrunk": (18, lambda g: g.Shrink(g.Log("x"))),
    "NaN is below a threshold": (18, lambda g: g.ThresholdedRelu(g.Log("x"), alpha=0.0)),
}


@pytest.mark.parametrize("corner", CORNERS)
def test_corner(corner, tmp_path):
    opset, build = CORNERS[corner]
    g = Graph([2 if "bound from" in corner else "N", 4, 5], opset)
    imported(g.model(build(g)), tmp_path)


def test_steep_maximum_is_no_leaky_relu(tmp_path):
    g = Graph(["N", 4])
    assert "leaky_relu" not in outline(imported(g.model(g.Max("x", g.Mul("x", 2.0))), tmp_path))


def test_opset_6(tmp_path):
    """ONNX Runtime has no kernels for these, so the expected values follow the operators' documentation."""
    g = Graph([2, 3, 4], opset=6)
    shift, slope, gamma, beta, mean, variance = g.random(6, 3, low=0.2)
    weights, bias = g.random(5, 12), g.random(5)
    y = g.PRelu(g.Add("x", shift, broadcast=1, axis=1), slope)
    y = g.Dropout(g.BatchNormalization(y, gamma, beta, mean, variance, is_test=1), is_test=1)
    y = g.Mul(g.Gemm(g.Flatten(y), weights, bias, broadcast=1, transB=1), 2.0, broadcast=1)
    x = g.random(2, 3, 4) * 3
    z = x.swapaxes(1, 2) + shift
    z = (np.where(z < 0, z * slope, z) - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    assert_close(load(g.model(y), tmp_path)(x), (z.swapaxes(1, 2).reshape(2, 12) @ weights.T + bias) * 2)


@pytest.mark.skipif(NEWEST < 29, reason="needs opset 29")
def test_gemm_keeps_leading_axes(tmp_path):
    g = Graph(["N", 4, 1], opset=29)
    x, weights, bias = g.random(3, 4, 1), g.random(4, 2), g.random(2)
    y = load(g.model(g.Gemm("x", weights, bias, transA=1)), tmp_path)(x)
    assert y.shape == (3, 1, 2)
    assert_close(y, x.swapaxes(1, 2) @ weights + bias)


def as_float(g, x):
    return g.Cast(x, to=TensorProto.FLOAT)


A, B = np.array([[1.5, -2, 3], [4, 0.25, -6]], np.float32), np.array([2, -3, 0.25], np.float32)
FOLDS = {
    **{
        op: lambda g, op=op: g.node(op, A) for op in ("Abs", "Neg", "Ceil", "Floor", "Reciprocal", "Identity")
    },
    **{op: lambda g, op=op: g.node(op, A, B) for op in ("Add", "Sub", "Mul", "Div")},
    **{op: lambda g, op=op: g.node(op, A, B, 1.0) for op in ("Sum", "Max", "Min")},
    **{
        op: lambda g, op=op: as_float(g, g.node(op, A, 3.0))
        for op in ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
    },
    **{op: lambda g, op=op: as_float(g, g.node(op, A > 0, B > 0)) for op in ("And", "Or")},
    **{op: lambda g, op=op: as_float(g, g.node(op, A)) for op in ("Shape", "Size")},
    "Not": lambda g: as_float(g, g.Not(A > 0)),
    "Sqrt": lambda g: g.Sqrt(abs(A)),
    "Where": lambda g: g.Where(A > 0, A, B),
    "Mod": lambda g: as_float(g, g.Add(g.Mod([7, -7, 7], [3, 3, -3]), g.Mod([7, -7, 7], [4, 4, -4], fmod=1))),
    "Cast": lambda g: as_float(g, g.Div(g.Cast(A * 3, to=TensorProto.INT64), [2, 4, -4])),
    "CastLike": lambda g: g.CastLike(A.astype(np.float16), B),
    "Constant": lambda g: g.Add(
        g.Constant(value=numpy_helper.from_array(A)), g.Constant(value_floats=B.tolist())
    ),
    "ConstantOfShape": lambda g: g.Add(
        g.ConstantOfShape([3]), g.ConstantOfShape([2, 1], value=numpy_helper.from_array(B[:1]))
    ),
    "Expand": lambda g: g.Expand(B, [2, 1]),
    "Tile": lambda g: g.Tile(A, [2, 3]),
    "Range": lambda g: g.Add(as_float(g, g.Range(10, 1, -4)), g.Range(0.5, 1.2, 0.25)),
    "Reshape": lambda g: g.Reshape(A, [0, 1, -1]),
    "Flatten": lambda g: g.Flatten(A, axis=-1),
    "Transpose": lambda g: g.Transpose(A),
    "Squeeze": lambda g: g.Transpose(g.Squeeze(A[None, :, None], [0]), perm=[2, 0, 1]),
    "Unsqueeze": lambda g: g.Transpose(g.Unsqueeze(A, [-1, 0]), perm=[0, 2, 3, 1]),
    "Concat": lambda g: g.Concat(A, -A, axis=-1),
    "Gather": lambda g: g.Gather(A, [[-1, 0]], axis=1),
    "Slice": lambda g: g.Slice(A, [9, -9], [-9, 1], [1, 0], [-2, 1]),
    "Split": lambda g: g.Split(A, [1, 2], axis=1, outputs=2)[1],
    "ReduceProd": lambda g: as_float(g, g.ReduceProd([[2, 3], [4, 5]], axes=[0])),
    "QuantizeLinear": lambda g: as_float(g, g.QuantizeLinear(A, [0.001, 0.3], np.int8([3, -9]), axis=0)),
    "DequantizeLinear": lambda g: g.DequantizeLinear(np.int8([[-128, 127]]), [0.5, 0.3], np.int8([3, -9])),
    "com.microsoft.QuantizeLinear": lambda g: as_float(g, g.QuantizeLinear(A, 0.1, domain="com.microsoft")),
    "com.microsoft.DequantizeLinear": lambda g: g.DequantizeLinear(
        np.int32([7]), 0.1, domain="com.microsoft"
    ),
}


EVALUATED = {
    "Exp": lambda g: g.Exp(A),
    "ReduceL2": lambda g: g.Div(A, g.ReduceL2(A, axes=[1])),
    "MatMul": lambda g: g.MatMul(A, B),
    "Softmax": lambda g: g.Softmax(np.triu(np.full((3, 3), -np.inf, np.float32), 1)),
    "Pad": lambda g: as_float(g, g.Pad([1, 2], [1, 2], 7)),
    "ReduceMax": lambda g: as_float(g, g.ReduceMax([2**40, 3], keepdims=0)),
}


def test_every_fold_has_a_case():
    assert set(FOLDS) == set(registry.folds)


@pytest.mark.parametrize("operator", FOLDS | EVALUATED)
def test_constants_fold(operator, tmp_path):
    g = Graph(["N", 1])
    assert (
        outline(
            imported(g.model(g.MatMul("x", g.Reshape((FOLDS | EVALUATED)[operator](g), [1, -1]))), tmp_path)
        )
        == "dense"
    )


def test_shapes_keep_their_fractions_as_floats(tmp_path):
    g = Graph(["N", 6])
    lengths = as_float(g, g.Shape("x"))
    quarter = g.Div(g.Gather(lengths, 1), 4.0)
    imported(g.model(g.Add(g.Mul("x", quarter), g.Gather(g.Mul(lengths, [1.0, 0.25]), 1))), tmp_path)
