"""An export is valid ONNX, gives our trace in ONNX Runtime, and imports back to the same bits."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from exported_graphs import AGENT, TIED, TRANSFORMER, random_attention, random_recurrent, rows_for
from onnx_models import assert_close, outline, session
from random_networks import ACTIVATIONS, FIRST_ACTIVATIONS, FIRST_KINDS, KINDS, network, random_spec

import nnspec
from nnspec.spec.versions import lowest_version

EXAMPLES = sorted((Path(__file__).parents[2] / "specs").glob("*.yaml"))


def exported(net, path):
    net.save(path)
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    return model


def check_export(net, path, lengths=(5,)):
    model = exported(net, path)
    for found, ends in ((model.graph.input, net.names.inputs), (model.graph.output, net.names.outputs)):
        assert [(value.name, value.type.tensor_type.shape.dim[0].dim_param) for value in found] == [
            (end.name, "batch") for end in ends
        ]
    if lowest_version(net.spec) == 1:
        check_import(net, path)
    check_runtime(net, path, lengths)
    return model


def check_import(net, path):
    back, x = nnspec.load(path), rows_for(net)
    assert outline(back) == outline(net)
    assert {name: values.tobytes() for name, values in back.trace(x).items()} == {
        name: values.tobytes() for name, values in net.trace(x).items()
    }


def check_runtime(net, path, lengths):
    model = onnx.load(path)
    model.graph.output.extend(model.graph.value_info)
    try:
        runtime = session(model)
        runtime.run(None, net.given_inputs(rows_for(net, lengths[0]))[0])
    except Exception as error:
        assert net.dtype == np.float64, error
        assert "NOT_IMPLEMENTED" in str(error) or "does not support double" in str(error)
        exported(net := nnspec.Network(net.spec.replace(dtype="float32", record=None)), path)
        return check_runtime(net, path, lengths)
    declared = {value.name: value.type.tensor_type.shape.dim for value in model.graph.output}
    for length in lengths:
        trace = net.trace(rows_for(net, length))
        given = {each.name: trace[each.name] for each in net.names.inputs}
        names = [name for name in trace if name in declared]
        assert {each.name for each in net.names.outputs} <= set(names)
        for name, values in zip(names, runtime.run(names, given), strict=True):
            assert values.shape == trace[name].shape
            assert all(axis.dim_value in (0, n) for axis, n in zip(declared[name], values.shape, strict=True))
            assert_close(values, trace[name], 1e-4 if net.dtype == np.float32 else 1e-6)
    return None


@pytest.mark.parametrize("spec", EXAMPLES, ids=lambda path: path.stem)
def test_example(spec, tmp_path):
    check_export(nnspec.load(spec), tmp_path / "net.onnx")


@pytest.mark.parametrize("kind", KINDS)
def test_layer(kind, tmp_path):
    for seed in range(4):
        check_export(
            network(random_spec(np.random.default_rng(seed), [kind], depth=2)), tmp_path / "net.onnx"
        )


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_activation(activation, dtype, tmp_path):
    rng = np.random.default_rng(0)
    spec = random_spec(rng, ["dense", "activation"], 4, dtype, [activation], "mse")
    check_export(network(spec), tmp_path / "net.onnx")


@pytest.mark.parametrize("seed", range(30))
def test_random_network(seed, tmp_path):
    choices = {"kinds": FIRST_KINDS, "activations": FIRST_ACTIVATIONS} if seed % 2 else {}
    check_export(network(random_spec(np.random.default_rng(seed), **choices)), tmp_path / "net.onnx")


def check_outputs_import(net, path):
    """The layers may come back spelled in another way."""
    net.save(path)
    back, x = nnspec.load(path), rows_for(net)
    assert (back.inputs, back.outputs) == (net.inputs, net.outputs)
    ours, theirs = net.trace(x), back.trace(x)
    assert all(ours[each.name].tobytes() == theirs[each.name].tobytes() for each in net.names.outputs)
    return back


@pytest.mark.parametrize("kind", ["constant", "conv_transpose", "matmul", "reduce", "rmsnorm", "take"])
def test_newer_kinds_import_back_to_the_same_bits(kind, tmp_path):
    for seed in range(6):
        net = network(random_spec(np.random.default_rng(seed), [kind], depth=2))
        check_outputs_import(net, tmp_path / "net.onnx")


def test_formulas_ties_and_several_ends_import_back(tmp_path):
    path = tmp_path / "net.onnx"
    formula = (
        "{type: formula, formula: 'where(x > w, sin(x) ** 3, x / 7) - 0.1', parameters: {w: [0, 1, -1]}}"
    )
    check_outputs_import(nnspec.loads(f"{{input: [2, 3], layers: [{formula}]}}"), path)
    assert "same_as" in check_outputs_import(nnspec.loads(TIED), path).dumps()
    names = check_outputs_import(nnspec.loads(AGENT), path).names
    assert (names.inputs[1].labels, names.outputs[0].labels) == (("vx", "vy"), ("left", "right"))


def test_several_ends(tmp_path):
    model = check_export(nnspec.loads(AGENT), tmp_path / "net.onnx")
    assert [value.name for value in (*model.graph.input, *model.graph.output)] == [
        *("input.picture", "input.speed"),
        *("output.action", "output.value", "output.logits", "output.again", "output.seen"),
    ]


@pytest.mark.parametrize("layout", ["out_in", "in_out"])
def test_a_shared_parameter_is_one_initializer(layout, tmp_path):
    net = nnspec.loads(f"layout: {layout}\n{TIED}")
    stored = check_export(net, tmp_path / "net.onnx").graph.initializer
    assert {each.name for each in stored if each.data_type == onnx.TensorProto.FLOAT} == set(net.weights)


@pytest.mark.parametrize(
    "layer",
    [
        "{type: formula, formula: x}",
        "{type: formula, formula: x * w + one, parameters: {w: {value: normal, shape: [4, 2, 3]}}}",
        "{type: formula, formula: 'where(x, step(x) + zero, -x) + where(x != 0, 1, 2)', parameters: {zero: 5}}",
        "{type: formula, formula: 'elu(x, one) + leaky_relu(x, one) + hard_sigmoid(x, one) + (x == x)'}",
        "{type: formula, formula: 2 * pi, name: c}, {type: formula, formula: c * input}",
        "{type: take, indices: 0, from: one}",
        "{type: matmul, from: [one, one]}",
        "{type: reduce, from: input, by: min}",
    ],
)
def test_corners_of_the_newer_kinds(layer, tmp_path):
    before = "{type: reduce, name: one}, {type: activation, from: input, name: same}"
    layers = f"[{before}, {layer}, {{type: flatten, name: last}}]"
    text = (
        f"{{seed: 1, dtype: float32, input: [2, 3], layers: {layers}, outputs: {{a: one, b: same, c: last}}}}"
    )
    check_export(nnspec.loads(text), tmp_path / "net.onnx")


@pytest.mark.parametrize(
    "layer",
    [
        "{type: conv, filters: 3, kernel: 4, stride: 3, padding: same}",
        "{type: conv, filters: 3, kernel: 2, dilation: 3, padding: same}",
        "{type: conv, filters: 3, kernel: 1, stride: 4, padding: same}",
        "{type: conv_transpose, filters: 3, kernel: 3, stride: 2, padding: same}",
        "{type: max_pool, size: 3, stride: 2, padding: same}",
        "{type: avg_pool, size: 4, stride: 2, padding: same}",
        "{type: avg_pool, size: 4, stride: 3, padding: same, count_padding: true}",
        "{type: max_pool, size: 1, stride: 70}",
        "{type: avg_pool}",
        "{type: reshape, shape: [-1, 1, 2]}",
        "{type: flatten}, {type: scale, factor: 2}, {type: clip, min: 0}, {type: pad, padding: 2}",
        "{type: slice, axis: 1, start: 1}",
        "{type: slice, axis: 1, start: -4, stop: -1}",
        "{type: take, axis: 1, indices: [-1, 0]}",
        "{type: reduce, by: mean, axes: 1, keep_axes: true, name: m}, {type: formula, formula: input - m}",
        "{type: transpose, axes: [1, 0], name: t}, {type: matmul, from: [t, input], activation: softmax}",
        "{type: transpose, axes: [1, 0]}, {units: 3}, {type: rmsnorm}",
    ],
)
def test_free_lengths(layer, tmp_path):
    net = nnspec.loads(f"{{seed: 1, dtype: float32, input: [2, null], layers: [{layer}]}}")
    model = check_export(net, tmp_path / "net.onnx", (4, 5, 6, 7, 150))
    assert model.graph.input[0].type.tensor_type.shape.dim[2].dim_param == "length"


@pytest.mark.parametrize("seed", range(60))
def test_recurrent(seed, tmp_path):
    check_export(network(random_recurrent(np.random.default_rng(seed))), tmp_path / "net.onnx", (1, 6))


@pytest.mark.parametrize("kind", ["rnn", "lstm", "gru"])
def test_a_usual_recurrent_layer_is_onnxs_own(kind, tmp_path):
    net = nnspec.loads(f"{{seed: 1, dtype: float32, input: [null, 3], layers: [{{type: {kind}, units: 2}}]}}")
    nodes = check_export(net, tmp_path / "net.onnx").graph.node
    assert [node.op_type for node in nodes] == ["Transpose", kind.upper(), "Squeeze", "Transpose", "Identity"]


@pytest.mark.parametrize("seed", range(30))
def test_attention(seed, tmp_path):
    check_export(network(random_attention(np.random.default_rng(seed))), tmp_path / "net.onnx", (1, 6))


def test_a_transformer(tmp_path):
    check_export(nnspec.loads(TRANSFORMER), tmp_path / "free.onnx", (1, 20))
    for length in (2, 20):
        check_export(nnspec.loads(TRANSFORMER.replace("null", str(length))), tmp_path / f"{length}.onnx")
    assert (tmp_path / "2.onnx").stat().st_size == (tmp_path / "20.onnx").stat().st_size


@pytest.mark.parametrize("layer", ["type: attention", "type: gru, units: 2"])
def test_masked_steps_may_hold_anything(layer, tmp_path):
    ends = "seed: 1, dtype: float32, inputs: {x: [null, 2], keep: [null]}"
    net = nnspec.loads(f"{{{ends}, layers: [{{{layer}, from: x, mask: keep}}]}}")
    x, keep = np.float32([[[1, 2], [np.nan, np.inf], [3, -1]]]), np.float32([[1, 0, 1]])
    (found,) = session(exported(net, tmp_path / "net.onnx")).run(None, {"input.x": x, "input.keep": keep})
    assert_close(found[:, ::2], net(x[:, ::2], keep[:, ::2]))


def test_padding_that_onnx_cannot_work_out_is_refused(tmp_path):
    layer = "{type: conv, name: wide, filters: 1, kernel: 3, stride: 2, dilation: 2, padding: same}"
    with pytest.raises(nnspec.FileError, match=r"layer wide: at a free length.*--shape"):
        nnspec.loads(f"{{seed: 1, input: [1, null], layers: [{layer}]}}").save(tmp_path / "net.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "layer",
    [
        "{type: clip}",
        "{type: clip, min: 0}",
        "{type: scale}",
        "{type: normalize, mean: 0, std: 1}",
        "{type: pad, padding: 0}",
        "{type: slice}",
        "{type: transpose, axes: [0, 1]}",
        "{type: conv, filters: 2, kernel: 3}",
        "{type: activation, name: output}",
    ],
)
def test_layer_that_an_import_would_simplify(layer, tmp_path):
    check_export(nnspec.loads(f"seed: 1\ninput: [2, 3]\nlayers: [{layer}]"), tmp_path / "net.onnx")


def test_names_and_text_survive(tmp_path):
    net = nnspec.loads("""
        name: größe
        description: "two\\nlines"
        input: {names: [a, "=b"]}
        layers: [{name: 層-1, weights: [[1, 2]], bias: 0}]
        output: {names: [sum]}
    """)
    check_export(net, path := tmp_path / "net.onnx")
    back = nnspec.load(path).spec
    assert (back.name, back.description) == ("größe", "two\nlines")
    assert (back.input.names, back.output.names) == (("a", "=b"), ("sum",))


def test_bytes_depend_only_on_the_network(tmp_path):
    net = nnspec.load("example:residual")
    net.save(tmp_path / "a.onnx")
    net.save(tmp_path / "net.npz")
    nnspec.load(tmp_path / "net.npz").save(tmp_path / "b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
