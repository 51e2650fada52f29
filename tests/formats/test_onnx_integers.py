"""Quantized ONNX, in and out. The expected integers are ONNX Runtime's."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layers.test_integers import every_kind, how, integer_rows
from onnx_models import Graph, assert_refused, imported, load, outline, session
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from random_networks import network

import nnspec

seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=settings().max_examples // 4)
OURS = "com.microsoft"


def scaling(scale, zero_point, dtype=np.int8):
    return np.array(scale, np.float32), np.array(zero_point, dtype)


def whole(rng, dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def assert_same_integers(model, folder, x):
    net = load(model, folder)
    np.testing.assert_array_equal(net(x), session(model).run(None, {"x": x})[0])
    return net


# Import


class Rows(CalibrationDataReader):
    def __init__(self, x):
        self.feeds = iter([{"x": x}])

    def get_next(self):
        return next(self.feeds, None)


def small_resnet():
    g = Graph(["n", 3, 8, 8])
    x = g.Relu(g.Conv("x", g.random(6, 3, 3, 3) / 3, g.random(6), pads=[1] * 4))
    x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    y = g.Clip(g.Conv(x, g.random(6, 1, 3, 3), g.random(6), pads=[1] * 4, group=6), 0.0, 6.0)
    x = g.LeakyRelu(g.Mul(g.Add(x, y), g.Sigmoid(y)))
    x = g.GlobalAveragePool(g.AveragePool(g.Concat(x, y, axis=1), kernel_shape=[3, 3]))
    x = g.Relu(g.Gemm(g.Flatten(x), g.random(7, 12) / 3, g.random(7), transB=1))
    model = g.model(g.Softmax(g.Add(g.MatMul(x, g.random(7, 4) / 3), g.random(4))))
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


@pytest.mark.parametrize("form", list(QuantFormat))
@pytest.mark.parametrize("dtype", [QuantType.QInt8, QuantType.QUInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_what_onnx_runtime_quantizes_is_integers_throughout(form, dtype, per_channel, tmp_path):
    x, path = np.random.default_rng(0).normal(size=(64, 3, 8, 8)).astype(np.float32), tmp_path / "q.onnx"
    options = {"per_channel": per_channel, "activation_type": dtype, "weight_type": dtype}
    # Per channel its kernels are int8, whose sums with uint8 values saturate on AVX2 at their full range.
    quantize_static(small_resnet(), path, Rows(x), quant_format=form, reduce_range=per_channel, **options)
    net, (expected,) = nnspec.load(path, engine="numpy"), session(path).run(None, {"x": x})
    assert [node.layer.type for node in net.layers if not node.layer.quantized] == ["dequantize"]
    steps = abs(net(x) - expected) / net.layers[-2].layer.quantized.step
    assert steps.max() < 1.001


@given(seeds, st.sampled_from([np.int8, np.uint8]), st.booleans())
@few
def test_sums_of_integers_are_exact(tmp_path_factory, seed, dtype, per_channel):
    g = Graph(["n", 4, 5, 6], dtype=dtype, seed=seed)
    a, b, c, d = (scaling(g.rng.uniform(1, 2) * 4**n / 100, whole(g.rng, dtype), dtype) for n in range(4))

    def weights(neurons, *shape):
        scales = g.rng.uniform(0.001, 0.003, neurons if per_channel else ())
        zeros = np.full(scales.shape, whole(g.rng, dtype))
        return whole(g.rng, dtype, *shape), *scaling(scales, zeros, dtype)

    bias = g.rng.integers(-9000, 9000, 6).astype(np.int32)
    x = g.QLinearConv("x", *a, *weights(6, 6, 2, 3, 2), *b, bias, group=2, pads=[1, 0, 1, 1], strides=[2, 1])
    x = g.Flatten(g.MaxPool(x, kernel_shape=[2, 2], pads=[1, 0, 0, 0]))
    x = g.QGemm(x, *b, *weights(6, 6, 90), bias, *c, transB=1, domain=OURS)
    model = g.model(g.QLinearMatMul(x, *c, *weights(5, 6, 5), *d))
    net = assert_same_integers(model, tmp_path_factory.mktemp("sums"), whole(g.rng, dtype, 20, 4, 5, 6))
    assert outline(net) == "conv max_pool flatten dense dense"


def test_a_bias_keeps_more_digits_than_float32_has(tmp_path):
    g, unit = Graph(["n", 1], dtype=np.int8), scaling(1, 0)
    y = g.QGemm("x", *unit, np.int8([[3]]), *unit, np.int32([2**26 + 1]), *scaling(2**20, 0), domain=OURS)
    net = assert_same_integers(g.model(y), tmp_path, np.int8([[2]]))
    assert net.trace([2])["dense1.sum"].tolist() == [[2**26 + 7]]
    with pytest.raises(nnspec.InputError):
        net([0.5])


ON_INTEGERS = {
    "cast": lambda g, q, how: g.Cast(q, to=onnx.TensorProto.FLOAT),
    "another scale": lambda g, q, how: g.DequantizeLinear(q, *scaling(0.5, 3)),
    "two scales": lambda g, q, how: g.Concat(q, g.QuantizeLinear("x", *scaling(0.1, 9)), axis=1),
    "pad with 0": lambda g, q, how: g.DequantizeLinear(g.Pad(q, [0, 0, 1, 0, 0, 2]), *how),
    "pad": lambda g, q, how: g.DequantizeLinear(g.Pad(q, [0, 0, 1, 0, 0, 2], np.int8(5)), *how),
    "clip": lambda g, q, how: g.Clip(q, np.int8(-30), np.int8(11)),
    "split": lambda g, q, how: g.Split(g.Transpose(q, perm=[0, 2, 1]), [1, 5], axis=1, outputs=2)[1],
    "class": lambda g, q, how: g.ArgMax(q, axis=2),
    "less a constant": lambda g, q, how: g.QuantizeLinear(
        g.Sub(g.DequantizeLinear(whole(g.rng, np.int8, 6), *scaling(0.013, 1)), g.DequantizeLinear(q, *how)),
        *how,
    ),
}


@pytest.mark.parametrize("case", ON_INTEGERS)
def test_standard_operators_see_the_integers_themselves(case, tmp_path):
    g, how = Graph(["n", 2, 6]), scaling(0.03, -7)
    x = g.random(30, 2, 6) * 4
    assert_same_integers(g.model(ON_INTEGERS[case](g, g.QuantizeLinear("x", *how), how)), tmp_path, x)


def fake(g, x, *how, **axis):
    return g.DequantizeLinear(g.QuantizeLinear(x, *how, **axis), *how, **axis)


@pytest.mark.parametrize(
    ("bias_scale", "layers"),
    [(0.0002, "quantize dense+relu"), (0.01, "quantize dequantize dense+relu quantize")],
)
def test_a_layer_stays_real_where_its_bias_is_off_the_steps_of_its_sums(bias_scale, layers, tmp_path):
    g = Graph(["n", 5])
    weights = g.Transpose(fake(g, g.random(3, 5), *scaling(0.01, 0)))
    bias = g.DequantizeLinear(np.int32([90, -7, 33]), np.float32(bias_scale))
    y = g.Relu(g.Add(g.MatMul(fake(g, "x", *scaling(0.02, 5)), weights), bias))
    net = assert_same_integers(g.model(g.QuantizeLinear(y, *scaling(0.01731, -9))), tmp_path, g.random(9, 5))
    assert outline(net) == layers


def test_quantized_weights_alone_are_reals(tmp_path):
    g = Graph(["n", 5])
    weights = g.DequantizeLinear(whole(g.rng, np.uint8, 5, 2), *scaling([0.1, 0.02], [3, 200], np.uint8))
    assert outline(imported(g.model(g.MatMul("x", weights)), tmp_path)) == "dense"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda g: g.DynamicQuantizeLinear("x", outputs=3)[0],
            "DynamicQuantizeLinear .*dynamic quantization",
        ),
        (lambda g: g.QuantizeLinear("x", *scaling(1, 0, np.int16)), "int16, and only int8 and uint8"),
        (lambda g: g.QuantizeLinear("x", *scaling([1, 2], [0, 0])), "only weights can have a scale for each"),
        (lambda g: g.QuantizeLinear("x", *scaling([[1]], [[0]]), block_size=2), "each block"),
        (lambda g: g.QuantizeLinear("x", *scaling(0, 0)), "above 0"),
        (lambda g: g.QLinearSigmoid("x", *scaling(1, 0), node=1, domain=OURS), "attribute .node."),
        (lambda g: g.QuantizeLinear("x", "x"), "`scale` depends on the network's input"),
        (lambda g: g.DequantizeLinear("x", *scaling(1, 0)), "damaged"),
        (lambda g: g.Add("x", g.DequantizeLinear(np.int8([1, 2]), *scaling([1] * 3, [0] * 3))), "do not fit"),
        (lambda g: g.QLinearConcat(*scaling(1, 0), axis=1, domain=OURS), "depend on any input"),
    ],
)
def test_refusals(build, message, tmp_path):
    g = Graph(["n", 2], opset=21)
    assert_refused(g.model(build(g)), tmp_path, message)


# Export


def exported(net, folder, *x, qdq=False):
    """ONNX Runtime's outputs for the export, which imports back to the same integers."""
    net.save(path := folder / "out.onnx", qdq=qdq)
    onnx.checker.check_model(path, full_check=True)
    runtime = session(path)
    feeds = {
        end.name: np.asarray(rows, net.names[end.name].dtype)
        for end, rows in zip(net.names.inputs, x, strict=True)
    }
    shapes = [(1, *rows.shape[1:]) for rows in x]
    back, own = (
        nnspec.load(path, engine="numpy", shapes=shapes).trace(x if x[1:] else x[0]),
        net.trace(x if x[1:] else x[0]),
    )
    for name in (f"{node.name}.out" for node in net.layers):
        np.testing.assert_array_equal(back[name], own[name], name, strict=True)
    return own, dict(zip((y.name for y in runtime.get_outputs()), runtime.run(None, feeds), strict=True))


@given(seeds, st.booleans())
@few
def test_every_integer_layer_exports(tmp_path_factory, seed, qdq):
    rng = np.random.default_rng(seed)
    net = network(every_kind(rng, "onnx")[0])
    own, theirs = exported(net, tmp_path_factory.mktemp("kinds"), *integer_rows(rng, 4), qdq=qdq)
    by_reals = ("average", "counted", "mean", "softmax", "sigmoid", "tanh", "gelu", *["conv"] * qdq)
    for name, values in theirs.items():
        assert values.dtype == np.int8
        assert abs(values.astype(int) - own[name]).max() <= name.endswith(by_reals), name


@given(seeds, st.sampled_from([[5], [3, 5], [None, 5], [2, 3, 5]]), st.booleans())
@few
def test_dense_layers_export_in_any_types(tmp_path_factory, seed, shape, qdq):
    rng = np.random.default_rng(seed)

    def result():
        own = how(rng)
        return own | {"dtype": "uint8", "zero_point": own["zero_point"] + 128} if rng.integers(2) else own

    dense = {
        "weights": rng.integers(-128, 128, (5, 5)),
        "weight_scale": rng.uniform(0.001, 0.01, 5) if rng.integers(2) else 0.004,
        "weight_zero_point": rng.integers(-9, 9, 5) if rng.integers(2) else None,
        "bias": rng.integers(-999, 999, 5) if rng.integers(3) else False,
        "activation": ["identity", "relu"][rng.integers(2)],
    }
    offset = {
        "type": "constant",
        "value": rng.integers(-99, 99, [1] * len(shape[1:]) + [5]),
        "quantized": how(rng),
    }
    layers = [
        {"type": "quantize", "quantized": result()},
        dense | {"name": "sums", "quantized": result()},
        offset | {"name": "offset"},
        {"type": "add", "name": "total", "from": ["sums", "offset"], "quantized": result()},
        {"type": "dequantize", "name": "real", "activation": "relu"},
    ]
    spec = {"dtype": "float32", "rounding": "onnx", "layout": ["in_out", "out_in"][rng.integers(2)]}
    net = network(spec | {"input": shape, "layers": layers, "outputs": {"sums": "sums", "real": "real"}})
    x = rng.normal(size=(8, *(n or 4 for n in shape))).astype(np.float32)
    own, theirs = exported(net, tmp_path_factory.mktemp("dense"), x, qdq=qdq)
    assert abs(theirs["output.sums"].astype(int) - own["output.sums"]).max() <= qdq
    assert qdq or (theirs["output.real"] == own["output.real"]).all()


@pytest.mark.parametrize("keys", ["a", "ab"])
def test_integer_inputs_of_a_free_length_import_back(keys, tmp_path):
    rng = np.random.default_rng(0)
    inputs = {key: {"shape": [2, None], "quantized": how(rng)} for key in keys}
    join = {"type": "add", "from": [keys[0], keys[-1]], "quantized": how(rng)}
    net = network({"dtype": "float32", "rounding": "onnx", "inputs": inputs, "layers": [join]})
    net.save(tmp_path / "free.onnx")
    x = whole(rng, np.int8, len(keys), 3, 2, 7)
    np.testing.assert_array_equal(
        nnspec.load(tmp_path / "free.onnx", engine="numpy")(*x), net(*x), strict=True
    )


def test_another_rounding_is_refused_with_its_fix(tmp_path):
    x = np.random.default_rng(0).random((50, 2), np.float32)
    net, path = nnspec.load("example:xor").quantize(x), tmp_path / "xor.onnx"
    with pytest.raises(nnspec.FileError, match="set `rounding: onnx` and `dtype: float32`"):
        net.save(path)
    assert not path.exists()
    twin = net.derive(net.spec.replace(rounding="onnx", dtype="float32"))
    twin.save(path)
    np.testing.assert_array_equal(session(path).run(None, {"input": x})[0], twin(x))


@pytest.mark.parametrize(("flags", "product"), [([], "QLinearConv"), (["--qdq"], "Gemm")])
def test_the_command_writes_either_form(flags, product, cli, tmp_path):
    net = nnspec.Network(nnspec.load("example:xor").spec.replace(dtype="float32", record=None))
    net.quantize([[0, 0], [1, 1]], rounding="onnx").save(spec := tmp_path / "xor.yaml")
    cli("convert", spec, path := tmp_path / "xor.onnx", *flags)
    assert product in {node.op_type for node in onnx.load(path).graph.node}
