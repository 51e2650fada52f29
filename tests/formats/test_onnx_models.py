"""Whole models: the habits of exporters, and the layers and names that come of them."""

import numpy as np
import onnx
import pytest
import yaml
from click.testing import CliRunner
from onnx import TensorProto, helper
from onnx_models import Graph, assert_close, assert_refused, imported, imported_with, load, outline, run

import nnspec
from nnspec.cli import main
from nnspec.errors import FreeShapes


def dense(g, x, inputs, units):
    return g.Add(g.MatMul(x, g.random(inputs, units)), g.random(units))


def perceptron(g, x="x"):
    return dense(g, g.Relu(dense(g, x, 4, 5)), 5, 3)


@pytest.mark.parametrize("batch", [["N"], [None], [-1], [1], [2], [4], [789_444], []])
def test_any_batch_axis_is_free(batch, tmp_path):
    g = Graph([*batch, 4])
    y = g.Reshape(perceptron(g), [n if isinstance(n, int) else -1 for n in batch] + [3])
    net = load(g.model(y), tmp_path)
    assert (net.input_shape, net.output_shape, outline(net)) == ((4,), (3,), "dense+relu dense")
    g = Graph(["N", 4])
    x, y = run(g.model(perceptron(g)), rows=7)
    assert_close(net(x), y)


@pytest.mark.parametrize(
    ("shape", "build"),
    [
        ([2, 5, 5], lambda g: g.Conv(g.Unsqueeze("x", [0]), g.random(3, 2, 3, 3))),
        ([2, 2], lambda g: perceptron(g, g.Reshape("x", [1, 4]))),
        ([4, 1], lambda g: g.MatMul(g.random(3, 4), "x")),
        ([3, 4], lambda g: g.Softmax("x", axis=0)),
        ([3, 4], lambda g: g.Add("x", g.random(3, 4))),
    ],
)
def test_first_axis_that_is_no_batch(shape, build, tmp_path):
    g = Graph(shape)
    assert imported(g.model(build(g)), tmp_path).input_shape == tuple(shape)


def test_input_without_axes(tmp_path):
    g = Graph([])
    x = g.Unsqueeze("x", [0])
    assert imported(g.model(g.MatMul(g.Concat(x, x, axis=0), g.random(2, 3))), tmp_path).output_shape == (3,)


@pytest.mark.parametrize("shape", [[1, 4], [1, -1]])
def test_free_batch_in_a_graph_for_one_row(shape, tmp_path):
    g = Graph(["N", 2, 2])
    assert imported(g.model(perceptron(g, g.Reshape("x", shape))), tmp_path, rows=1).input_shape == (2, 2)


def test_batch_folded_with_another_axis(tmp_path):
    g = Graph(["N", 6, 4])
    net = imported(g.model(g.Reshape(perceptron(g, g.Reshape("x", [-1, 4])), [-1, 6, 3])), tmp_path)
    assert outline(net) == "dense+relu dense"


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.Softmax("x", axis=0),
        lambda g: g.Sub("x", g.ReduceMean("x", axes=[0])),
        lambda g: g.Concat("x", "x", axis=0),
        lambda g: g.Add(g.Transpose("x"), g.random(3)),
        lambda g: g.Add("x", g.Transpose("x")),
        lambda g: g.Reshape(g.Transpose("x"), [-1, 4]),
        lambda g: g.Slice("x", [1], [99], [0]),
        lambda g: g.Pad("x", [1, 0, 0, 0]),
    ],
)
def test_rows_stay_apart(build, tmp_path):
    g = Graph(["N", 4])
    assert_refused(g.model(build(g)), tmp_path, "node .*: it works across the batch axis")


def test_initializers_listed_as_inputs_and_nodes_out_of_order(tmp_path):
    g = Graph([1, 4], opset=9)
    y = perceptron(g)
    g.nodes.reverse()
    model = g.model(y)
    model.ir_version = 3
    for tensor in g.constants:
        model.graph.input.insert(0, helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    assert outline(imported(model, tmp_path)) == "dense+relu dense"


def test_channels_last(tmp_path):
    g, first, last = Graph(["N", 6, 6, 3]), {"perm": [0, 3, 1, 2]}, {"perm": [0, 2, 3, 1]}
    y = g.Transpose(g.Conv(g.Transpose("x", **first), g.random(4, 3, 3, 3)), **last)
    y = g.Relu(g.Add(y, g.random(4)))
    y = g.Transpose(g.MaxPool(g.Transpose(y, **first), kernel_shape=[2, 2], strides=[2, 2]), **last)
    net = imported(g.model(dense(g, g.Reshape(y, [-1, 16]), 16, 2)), tmp_path)
    assert net.input_shape == (6, 6, 3)
    assert outline(net) == "transpose conv+relu max_pool transpose flatten dense"


def test_tensorflow_conv_1d(tmp_path):
    g = Graph(["N", 8, 3])
    image = g.Transpose(g.Unsqueeze("x", [1]), perm=[0, 3, 1, 2])
    y = g.Squeeze(g.Transpose(g.Conv(image, g.random(4, 3, 1, 3)), perm=[0, 2, 3, 1]), [1])
    net = imported(g.model(g.ReduceMean(g.Relu(g.Add(y, g.random(4))), axes=[1], keepdims=0)), tmp_path)
    assert outline(net) == "transpose conv+relu avg_pool"


def test_tensorflow_layer_norm_by_global_pools(tmp_path):
    g = Graph(["N", 3, 4])
    centred = g.Sub("x", mean := g.GlobalAveragePool("x"))
    rate = g.Mul(g.Reciprocal(g.Sqrt(g.Add(g.GlobalAveragePool(g.Mul(centred, centred)), 0.01))), g.random(4))
    y = g.Add(g.Mul("x", rate), g.Sub(g.random(4), g.Mul(mean, rate)))
    assert outline(imported(g.model(y), tmp_path)) == "layernorm"


def test_tensorflow_tensordot(tmp_path):
    g = Graph(["N", 5, 4])
    shape = g.Cast(g.Shape("x"), to=TensorProto.INT32)
    free, summed = g.Gather(shape, [0, 1]), g.Gather(shape, [2])
    flat = g.Concat(g.ReduceProd(free), g.ReduceProd(summed), axis=0)
    y = g.MatMul(g.Reshape("x", g.Cast(flat, to=TensorProto.INT64)), g.random(4, 3))
    y = g.Reshape(y, g.Cast(g.Concat(free, np.array([3], np.int32), axis=0), to=TensorProto.INT64))
    assert outline(imported(g.model(g.Tanh(g.Add(y, g.random(3)))), tmp_path)) == "dense+tanh"


@pytest.mark.parametrize(("opset", "axes"), [(11, (1, 2)), (13, 1)])
def test_softmax_changed_its_meaning(opset, axes, tmp_path):
    g = Graph(["N", 2, 3], opset)
    net = imported(g.model(g.Softmax("x", axis=1)), tmp_path)
    assert_close(net(g.random(5, 2, 3)).sum(axes), 1)


def test_matlab_convolutions_are_dense_layers(tmp_path):
    g = Graph([1, 1, 1, 5], opset=8)
    y = g.Relu(g.Conv(g.Sub("x", np.zeros((1, 1, 1, 5), np.float32)), g.random(6, 1, 1, 5), g.random(6)))
    y = g.Flatten(g.Conv(y, g.random(2, 6, 1, 1), g.random(2)))
    assert outline(imported(g.model(y), tmp_path)) == "flatten dense+relu dense"


@pytest.mark.parametrize(
    ("layers", "build"),
    [
        ("normalize", lambda g: g.Div(g.Sub("x", g.random(2, 1)), g.random(2, 1, low=0.5))),
        ("scale", lambda g: g.Add(g.Mul("x", g.random(5)), g.random(5))),
        ("scale scale", lambda g: g.Add(g.Mul("x", g.random(5)), g.random(2, 1))),
        ("clip", lambda g: g.Min(g.Max("x", -1.0), 1.0)),
        ("clip clip", lambda g: g.Min(g.Max("x", 1.0), -1.0)),
        ("conv", lambda g: g.Conv(g.Pad("x", [0, 0, 2, 0, 0, 1]), g.random(3, 2, 2))),
        ("avg_pool", lambda g: g.AveragePool(g.Pad("x", [0, 0, 1, 0, 0, 1]), kernel_shape=[3])),
        ("pad max_pool", lambda g: g.MaxPool(g.Pad("x", [0, 0, 1, 0, 0, 1]), kernel_shape=[3])),
        ("dense scale", lambda g: g.Add(g.MatMul("x", g.random(5, 2)), g.random(2, 1))),
        ("dense activation+relu add", lambda g: g.Add(y := dense(g, "x", 5, 5), g.Relu(y))),
        ("activation", lambda g: g.Transpose(g.Dropout(g.Transpose("x")))),
        ("take", lambda g: g.Slice("x", [0], [5], [2], [2])),
        ("take", lambda g: g.Pad("x", [0, 0, 2, 0, 0, 2], mode="reflect")),
        ("formula", lambda g: g.Log(g.Add(g.Mul(g.Sqrt(g.Abs("x")), g.random(5, low=0)), 1.5))),
        ("formula reduce formula", lambda g: g.Div("x", g.Clip(g.ReduceL2("x", axes=[2]), 1e-12))),
        ("dense+exp", lambda g: g.Exp(dense(g, "x", 5, 2))),
        ("matmul", lambda g: g.MatMul("x", g.Transpose("x", perm=[0, 2, 1]))),
        ("slice multiply", lambda g: g.Mul("x", g.Expand(g.Slice("x", [0], [1], [2]), g.Shape("x")))),
    ],
)
def test_nodes_merge_where_one_layer_does_the_same(layers, build, tmp_path):
    g = Graph(["N", 2, 5])
    assert outline(imported(g.model(build(g)), tmp_path)) == layers


@pytest.mark.parametrize(
    ("node", "weights", "name"),
    [
        ("Gemm_0", "encoder.fc1.weight", "encoder_fc1"),
        ("/fc/MatMul", "onnx::MatMul_7", "fc"),
        ("/layer1/layer1.0/fc/MatMul", "onnx::MatMul_7", "layer1_0_fc"),
        ("/0/MatMul", "0.weight", "dense1"),
        ("StatefulPartitionedCall/sequential/hidden/Tensordot/MatMul", "w", "hidden"),
        ("MatMul3", "dense_4/kernel:0", "dense_4"),
        ("node_linear", "val_0", "dense1"),
        ("input", "w", "input_2"),
    ],
)
def test_layer_names(node, weights, name, tmp_path):
    g = Graph(["N", 2])
    y = g.MatMul("x", g.constant(g.random(2, 2), weights), name=node)
    assert load(g.model(y), tmp_path).layers[0].name == name


def test_converted_spec_reads_as_if_written_by_hand(tmp_path):
    g = Graph([1, 2])
    y = g.Gemm("x", g.constant([[0.1, 0.2]], "hidden.weight"), [0.3], transB=1)
    load(g.model(g.LeakyRelu(y, alpha=0.2)), tmp_path)
    result = CliRunner().invoke(main, ["convert", str(tmp_path / "model.onnx"), str(tmp_path / "model.yaml")])
    assert result.exit_code == 0
    spec = yaml.safe_load((tmp_path / "model.yaml").read_text(encoding="utf-8"))
    assert (spec["dtype"], spec["input"]) == ("float32", 2)
    assert spec["layers"] == [
        {
            "type": "dense",
            "name": "hidden",
            "units": 1,
            "activation": {"type": "leaky_relu", "slope": 0.2},
            "weights": [[0.1, 0.2]],
            "bias": [0.3],
        }
    ]


@pytest.mark.parametrize(
    ("given", "computed"),
    [("u1", "f4"), ("i8", "f4"), ("f2", "f4"), ("f8", "f4"), ("f4", "f8"), ("f8", "f8")],
)
def test_a_cast_in_front_settles_the_dtype(given, computed, tmp_path):
    g = Graph(["N", 4], dtype=computed)
    y = perceptron(g, g.Cast("x", to=helper.np_dtype_to_tensor_dtype(g.dtype)))
    g.dtype = np.dtype(given)
    assert imported(g.model(y), tmp_path).dtype == computed


@pytest.mark.parametrize("length", [1, 2])
def test_if_on_a_shape(length, tmp_path):
    g = Graph(["N", length])
    branches = {
        key: helper.make_graph([helper.make_node(op, ["x"], [key])], key, [], [onnx.ValueInfoProto(name=key)])
        for key, op in (("then_branch", "Relu"), ("else_branch", "Tanh"))
    }
    net = imported(g.model(g.If(g.Equal(g.Gather(g.Shape("x"), 1), 1), **branches)), tmp_path)
    assert outline(net) == ("activation+relu" if length == 1 else "activation+tanh")


def test_functions_of_the_model(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17, "mine" : 1]>
        net (float[N, 3] x) => (float[N, 3] y) { y = mine.Leak <slope = 0.3> (x) }
        <domain: "mine", opset_import: ["" : 17]>
        Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
    """)
    assert outline(imported(model, tmp_path)) == "activation+leaky_relu"


def test_weights_that_are_used_twice_stay_one_parameter(tmp_path):
    g = Graph(["N", 4])
    weights = g.constant(g.random(4, 2))
    net = imported(g.model(g.MatMul(g.Tanh(g.MatMul("x", weights)), g.Transpose(weights))), tmp_path)
    assert net.names.trainable == ["dense1.weights"]


def test_constant_that_one_formula_uses_twice(tmp_path):
    g = Graph(["N", 4])
    shared = g.constant(g.random(4))
    assert outline(imported(g.model(g.Sub(shared, g.Cos(g.Sub(shared, "x")))), tmp_path)) == "formula"


def test_joined_formulas_keep_their_parameters_apart(tmp_path):
    g = Graph(["N", 2, 3])
    up = [g.Resize(x, "", [1.0, 1.0, 2.5], mode="linear") for x in ("x", g.Tanh("x"))]
    assert outline(imported(g.model(g.Add(*up)), tmp_path)).count("formula") == 1


def test_constant_indices_that_are_repeated_for_each_row(tmp_path):
    g = Graph(["N", 4])
    indices = g.Expand([[3, 0]], g.Concat(g.Slice(g.Shape("x"), [0], [1]), [2], axis=0))
    assert outline(imported(g.model(g.GatherElements("x", indices, axis=1)), tmp_path)) == "take"


def two_heads():
    g = Graph(["N", 4])
    both = g.Concat("x", g.input("speed:0", ["M", 2]), axis=1)
    g.input("unread", ["N", 1])
    heads = {"value/head": dense(g, both, 6, 1), "action": perceptron(g)}
    g.nodes += [helper.make_node("Identity", [tensor], [name]) for name, tensor in heads.items()]
    return g, g.model(*heads)


def test_several_inputs_and_outputs_keep_their_order(tmp_path):
    g, model = two_heads()
    net = imported_with(
        model, tmp_path, {"x": g.random(5, 4), "speed:0": g.random(5, 2), "unread": g.random(5, 1)}
    )
    assert list(net.inputs.items()) == [("x", (4,)), ("speed_0", (2,)), ("unread", (1,))]
    assert list(net.outputs.items()) == [("value_head", (1,)), ("action", (3,))]


def test_chosen_outputs_drop_what_only_the_others_need(tmp_path):
    g, model = two_heads()
    x = g.random(5, 4)
    expected = load(model, tmp_path)(x, g.random(5, 2), g.random(5, 1))["action"]
    assert list(load(model, tmp_path, outputs=["action", "value_head"]).outputs) == ["action", "value_head"]
    assert list(load(model, tmp_path, outputs=["value/head"]).inputs) == ["x", "speed_0"]
    model.graph.node[0].op_type = "LSTM"
    assert_refused(model, tmp_path, "LSTM node .* 'action' does not need that, and --only-output")
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "steps"
    alone = load(model, tmp_path, outputs=["action"])
    assert (list(alone.inputs), list(alone.outputs)) == (["x"], ["action"])
    assert alone(x).tobytes() == expected.tobytes()
    with pytest.raises(nnspec.InputError, match="did you mean 'action'"):
        load(model, tmp_path, outputs=["actions"])


def test_free_axes_need_shapes(tmp_path):
    g = Graph(["N", 1, "height", "width"])
    model = g.model(g.Conv("x", g.random(2, 1, 3, 3)))
    with pytest.raises(FreeShapes) as caught:
        load(model, tmp_path)
    assert caught.value.inputs == {"x": (None, 1, None, None)}
    net = imported_with(model, tmp_path, {"x": g.random(3, 1, 5, 6)}, shapes=[(1, 1, 5, 6)])
    assert net.output_shape == (2, 3, 4)
    for shapes, cause in (([(1, 2, 5, 6)], "cannot be"), ([(5, 6)], "cannot be"), ([(1,), (1,)], "for each")):
        with pytest.raises(nnspec.InputError, match=cause):
            load(model, tmp_path, shapes=shapes)


def test_free_first_axis_that_is_a_length(tmp_path):
    g = Graph(["samples"])
    model = g.model(g.Sub("x", g.ReduceMean("x")))
    assert_refused(model, tmp_path, "across the batch axis.*--shape")
    assert imported_with(model, tmp_path, {"x": g.random(7)}, shapes=[(7,)]).input_shape == (7,)


def test_state_with_the_batch_further_in(tmp_path):
    g = Graph(["N", 4])
    state = g.Add(g.input("state", [2, "N", 4]), g.Mul("x", g.input("gain", [])))
    feeds = {"x": g.random(1, 4), "state": g.random(2, 1, 4), "gain": np.array(3, np.float32)}
    net = imported_with(g.model(g.ReduceSum(state, [0], keepdims=0), state), tmp_path, feeds)
    assert list(net.inputs.values()) == [(4,), (2, 1, 4), (1,)]


def test_masks_and_integers_from_inputs(tmp_path):
    g = Graph(["N", 4])
    mask = g.And(g.Not(g.Equal(g.input("tokens", ["N", 4], np.int64), 0)), g.input("legal", ["N", 4], bool))
    scores = g.Where(mask, "x", -np.inf)
    count = g.ReduceSum(g.Cast(mask, to=TensorProto.INT64), [1])
    feeds = {"x": g.random(2, 4), "tokens": np.array([[5, 0, 2**40, 1]] * 2), "legal": g.random(2, 4) > -0.6}
    imported_with(g.model(g.Softmax(scores), count, mask), tmp_path, feeds)


def test_product_of_two_inputs_and_weights_without_values(tmp_path):
    g = Graph([2, 3])
    imported_with(
        g.model(g.MatMul("x", g.input("b", [3, 2]))), tmp_path, {"x": g.random(2, 3), "b": g.random(3, 2)}
    )
    g = Graph([2, 3])
    assert_refused(g.model(g.Gemm("x", g.input("fc.weight", [3, 2]))), tmp_path, "without its weights")


def test_constant_output_beside_others(tmp_path):
    g = Graph([1, 4])
    imported_with(g.model(g.Identity([3.0]), perceptron(g)), tmp_path, {"x": g.random(1, 4)})


def test_class_is_left_out_only_beside_its_own_scores(tmp_path):
    g = Graph(["N", 4])
    scores = perceptron(g)
    winner, shares, value = g.ArgMax(scores, axis=1), g.Softmax(scores), dense(g, "x", 4, 1)
    assert load(g.model(winner, shares), tmp_path).outputs == {"output": (3,)}
    assert len(load(g.model(winner, shares), tmp_path, outputs=[winner, shares]).outputs) == 2
    imported_with(g.model(winner, value), tmp_path, {"x": g.random(5, 4)})


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.Gather(g.random(4, 3), g.ArgMax("x", axis=1, keepdims=0)),
        lambda g: g.Gather(g.random(4), g.ArgMax("x", axis=1)),
        lambda g: g.Gather([5, 6, 7, 8], g.ArgMax(g.Neg("x"), axis=1)),
    ],
    ids=["a codebook", "reals", "other scores"],
)
def test_what_a_winner_looks_up_is_an_output_unless_it_is_a_class(build, tmp_path):
    g = Graph(["N", 4])
    net = imported_with(g.model(g.Softmax("x"), build(g)), tmp_path, {"x": g.random(5, 4)})
    assert len(net.outputs) == 2


def test_an_input_that_nothing_reads_keeps_its_place(tmp_path):
    g = Graph(["N", 4])
    model = g.model(g.Relu(g.input("read", ["N", 2])))
    net = imported_with(model, tmp_path, {"x": g.random(3, 4), "read": g.random(3, 2)})
    assert list(net.inputs) == ["x", "read"]
    assert load(model, tmp_path, outputs=["output"]).inputs == {"input": (2,)}


def test_entropy_clips_the_log_of_zero_at_the_lowest_float(tmp_path):
    g = Graph(["N", 4])
    p = g.Relu("x")
    imported(g.model(g.Mul(g.Clip(g.Log(p), np.finfo(np.float32).min), p)), tmp_path)


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_a_shape_with_a_free_batch_is_scaled_in_its_own_precision(real, tmp_path):
    g = Graph(["N", 1, 10])
    shape = g.Cast(g.Shape("x"), to=helper.np_dtype_to_tensor_dtype(np.dtype(real)))
    sizes = g.Cast(g.Mul(shape, np.float32([1, 1, 0.7]).astype(real)), to=TensorProto.INT64)
    imported(g.model(g.Resize("x", "", "", sizes)), tmp_path)


def test_integers_have_no_negative_zero(tmp_path):
    g = Graph(["N", 2])
    net = load(g.model(g.Cast("x", to=TensorProto.INT64)), tmp_path)
    assert net([-0.5, -1.5]).tobytes() == np.float32([0, -1]).tobytes()


def test_default_of_a_functions_attribute(tmp_path):
    imports = 'opset_import: ["" : 17, "mine" : 1]'
    model = onnx.parser.parse_model(
        f"<ir_version: 9, {imports}> net (float[N, 3] x) => (float[N, 3] y)"
        "{ h = mine.Leaky(x) y = mine.Leaky <slope = 3.0> (h) }"
        f'<domain: "mine", {imports}> Leaky <slope: float = 0.5> (a) => (b)'
        "{ b = LeakyRelu <alpha: float = @slope> (a) }"
    )
    imported(model, tmp_path)


def test_node_that_no_output_depends_on(tmp_path):
    g = Graph(["N", 4])
    g.Asin("x")
    assert outline(imported(g.model(perceptron(g)), tmp_path)) == "dense+relu dense"
