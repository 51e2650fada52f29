"""An export is valid ONNX, gives our trace in ONNX Runtime, and imports back to the same bits."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, outline, session
from random_networks import FIRST_ACTIVATIONS, FIRST_KINDS, network, random_rows, random_spec

import nnspec

EXAMPLES = sorted((Path(__file__).parents[2] / "specs").glob("*.yaml"))
EXAMPLES = [path for path in EXAMPLES if "nnspec: 1" in path.read_text("utf-8")]


def exported(net, path):
    net.save(path)
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    return model


def check_export(net, path):
    x = random_rows(np.random.default_rng(0), net, 3)
    trace, model = net.trace(x), exported(net, path)
    for end, name in ((model.graph.input, "input"), (model.graph.output, "output")):
        assert [(value.name, value.type.tensor_type.shape.dim[0].dim_param) for value in end] == [
            (name, "batch")
        ]

    back = nnspec.load(path)
    assert outline(back) == outline(net)
    assert {name: values.tobytes() for name, values in back.trace(x).items()} == {
        name: values.tobytes() for name, values in trace.items()
    }

    model.graph.output.extend(model.graph.value_info)
    try:
        runtime = session(model)
    except Exception as error:
        assert net.dtype == np.float64, error
        assert "NOT_IMPLEMENTED" in str(error)
        return check_export(nnspec.Network(net.spec.replace(dtype="float32", record=None)), path)
    names = [name for name in trace if name != "input"]
    for name, values in zip(names, runtime.run(names, {"input": x}), strict=True):
        assert values.shape == trace[name].shape
        assert_close(values, trace[name], 1e-4 if net.dtype == np.float32 else 1e-6)
    return None


@pytest.mark.parametrize("spec", EXAMPLES, ids=lambda path: path.stem)
def test_example(spec, tmp_path):
    check_export(nnspec.load(spec), tmp_path / "net.onnx")


@pytest.mark.parametrize("kind", FIRST_KINDS)
def test_layer(kind, tmp_path):
    for seed in range(4):
        check_export(
            network(random_spec(np.random.default_rng(seed), [kind], depth=2, activations=FIRST_ACTIVATIONS)),
            tmp_path / "net.onnx",
        )


@pytest.mark.parametrize("activation", FIRST_ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_activation(activation, dtype, tmp_path):
    rng = np.random.default_rng(0)
    spec = random_spec(rng, ["dense", "activation"], 4, dtype, [activation], "mse")
    check_export(network(spec), tmp_path / "net.onnx")


@pytest.mark.parametrize("seed", range(30))
def test_random_network(seed, tmp_path):
    check_export(
        network(random_spec(np.random.default_rng(seed), FIRST_KINDS, activations=FIRST_ACTIVATIONS)),
        tmp_path / "net.onnx",
    )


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
