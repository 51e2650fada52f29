"""Building small ONNX models, and comparing what nnspec makes of them with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import nnspec

onnxruntime.set_default_logger_severity(4)
DOMAINS = ("ai.onnx.ml", "com.microsoft")


class Graph:
    """`g.Relu("x")` adds a node and gives the name of its result. Inputs other than names are constants."""

    def __init__(self, shape, opset=17, dtype=np.float32, seed=0):
        self.declared, self.opset, self.dtype = shape, opset, np.dtype(dtype)
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.further = [], [], []

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *inputs, **attributes: self.node(operator, *inputs, **attributes)

    def node(self, operator, *inputs, outputs=None, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"t{len(self.nodes)}_{n}" for n in range(outputs or 1)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results if outputs else results[0]

    def moved(self, since, operator, x, late, **attributes):
        """A node whose `late` arguments were attributes until the opset `since`, and are inputs from then on."""
        if self.opset >= since:
            return self.node(operator, x, *("" if v is None else v for v in late.values()), **attributes)
        return self.node(operator, x, **late, **attributes)

    def constant(self, values, name=None):
        array = np.asarray(values)
        if not isinstance(values, np.ndarray) and array.dtype.kind == "f":
            array = array.astype(self.dtype)
        self.constants.append(numpy_helper.from_array(array, name or f"c{len(self.constants)}"))
        return self.constants[-1].name

    def input(self, name, shape, dtype=np.float32):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.further.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def random(self, *shape, low=-1.0):
        return self.rng.uniform(low, 1, shape).astype(self.dtype)

    def model(self, *outputs):
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        source = helper.make_tensor_value_info("x", element, self.declared)
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", [source, *self.further], results, self.constants)
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(area, 1) for area in DOMAINS)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"], enable_fallback=0)


def run(model, rows=3):
    """A random input, and ONNX Runtime's last output for it."""
    runtime = session(model)
    (source,) = runtime.get_inputs()
    shape = [n if isinstance(n, int) and n > 0 else rows for n in source.shape]
    dtype = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(source.type[7:-1].upper()))
    x = np.random.default_rng(1).normal(size=shape) * 2
    x = np.asarray(abs(x) if dtype.kind == "u" else x).astype(dtype)
    y = runtime.run(None, {source.name: x})[-1]
    return x, np.array([list(row.values()) for row in y], np.float32) if isinstance(y, list) else y


def load(model, folder, **options):
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return nnspec.load(path, engine="numpy", **options)


def assert_close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))


def assert_runs_alike(net, model, rows=3):
    x, y = run(model, rows)
    found = net(x.reshape(-1, *net.input_shape))
    assert found.shape in (y.shape, (1, *y.shape), (*y.shape, 1))
    assert_close(found.reshape(y.shape), y)


def imported(model, folder, rows=3):
    """The network, once it is seen to give what ONNX Runtime gives."""
    assert_runs_alike(net := load(model, folder), model, rows)
    return net


def imported_with(model, folder, feeds, **options):
    """The same for any inputs and outputs. `feeds` are the rows of each input."""
    net, runtime = load(model, folder, **options), session(model)
    found = net(
        *(x.reshape(-1, *shape) for x, shape in zip(feeds.values(), net.inputs.values(), strict=True))
    )
    found = found.values() if len(net.outputs) > 1 else [found]
    for y, expected in zip(found, runtime.run(None, feeds), strict=True):
        assert_close(y.reshape(expected.shape), expected.astype(float))
    return net


def assert_refused(model, folder, message):
    with pytest.raises(nnspec.NnspecError, match=message) as caught:
        load(model, folder)
    assert str(caught.value).startswith(str(folder / "model.onnx"))


def outline(net):
    """Such as "dense+relu flatten"."""
    layers = (node.layer for node in net.layers)
    return " ".join(f"{layer.type}+{layer.activation.type}".removesuffix("+identity") for layer in layers)
