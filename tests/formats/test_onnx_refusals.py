"""What cannot be honoured is refused by name; so are damage, files out of reach, and sizes past the limits."""

import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx_models import Graph, assert_close, assert_refused, load

import nnspec

ONES = np.ones(2, np.float32)
KERNEL = np.ones((2, 2, 1, 1), np.float32)
DOUBLING = np.array([1, 1, 2, 2], np.float32)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g: g.Asin("x"), "this operator is not supported"),
        (lambda g: g.Relu("x", domain="com.example"), "this operator is not supported"),
        (lambda g: g.TopK("x", g.ConstantOfShape(g.Shape("x"))), "this operator is not supported"),
        (lambda g: g.ConstantOfShape("x"), "this operator is not supported on the network's values"),
        (lambda g: g.Gather("x", g.ArgMax("x", axis=1)), "`indices` depends on the network's input"),
        (lambda g: g.GatherElements("x", g.Cast("x", to=TensorProto.INT64), axis=1), "only for an ArgMax"),
        (lambda g: g.RandomNormalLike("x"), "draws random numbers"),
        (lambda g: g.RandomUniform(shape=[4]), "draws random numbers"),
        (lambda g: g.Multinomial(g.Flatten("x")), "draws random numbers"),
        (lambda g: g.Add(g.Cast("x", to=TensorProto.INT8), np.int8(1)), "int8 with values that may overflow"),
        (lambda g: g.Mul(g.ArgMax("x", axis=2), 2**23), "may pass 16,777,216"),
        (lambda g: g.Gather([0, 2**24 + 1], g.ArgMax("x", axis=1)), "may pass 16,777,216"),
        (lambda g: g.Where(g.IsNaN("x"), 2**24 + 1, 0), "may pass 16,777,216"),
        (lambda g: g.Equal(g.Cast("x", to=TensorProto.INT64), 2**24 + 1), "may pass 16,777,216"),
        (lambda g: g.Cast(g.Cast("x", to=TensorProto.INT64), to=TensorProto.UINT8), "may overflow"),
        (lambda g: g.Mod("x", 2.0, fmod=1), "remainder of integers"),
        (lambda g: g.Einsum("x", equation="abcc->ab"), "diagonal"),
        (
            lambda g: g.Resize("x", "", DOUBLING, coordinate_transformation_mode="tf_crop_and_resize"),
            "tf_crop",
        ),
        (
            lambda g: g.FusedConv("x", KERNEL, activation="Mish", domain="com.microsoft"),
            "activation = 'Mish'",
        ),
        (lambda g: g.FusedConv("x", KERNEL, strides=0.5, domain="com.microsoft"), "`strides`"),
        (lambda g: g.Imputer("x", imputed_value_floats=[1.0] * 4, domain="ai.onnx.ml"), "of a table"),
        (lambda g: g.Gelu("x"), "opset 17 has no such operator"),
        (lambda g: g.Relu("x", cap=6.0), "attribute 'cap'"),
        (lambda g: g.Elu("x", alpha=1), "attribute alpha has the wrong type"),
        (lambda g: g.ReduceSum("x", [1], keepdims=6), "keepdims is neither 0 nor 1"),
        (lambda g: g.MaxPool("x", kernel_shape=[2, 2], dilations=[2, 2]), r"dilations = \[2, 2\]"),
        (lambda g: g.MaxPool("x", kernel_shape=[2, 2], outputs=2)[1], "its output 't0_1'"),
        (
            lambda g: g.MaxPool("x", kernel_shape=[3, 3], strides=[2, 2], auto_pad="VALID", ceil_mode=1),
            "ceil_mode",
        ),
        (lambda g: g.Conv("x", KERNEL, strides=[4, 4], auto_pad="SAME_UPPER"), "runtimes disagree"),
        (lambda g: g.Conv(g.Unsqueeze("x", [2]), KERNEL[..., None]), "only 1-D and 2-D"),
        (lambda g: g.Conv("x", "x"), "`weights` depends on the network's input"),
        (lambda g: g.Div(1, g.Shape("x")), "number of rows"),
        (lambda g: g.BatchNormalization("x", ONES, ONES, ONES, ONES, training_mode=1), "training mode"),
        (lambda g: g.Dropout("x", 0.5, True), "training mode"),
        (lambda g: g.Cast(g.Relu("x"), to=TensorProto.FLOAT16), "float32 to float16"),
        (lambda g: g.MatMul("x", np.full((4, 2), np.nan, np.float32)), "finite"),
        (lambda g: g.MatMul("x", g.random(3, 2)), "has shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_node(build, cause, tmp_path):
    g = Graph(["N", 2, 4, 4])
    y = build(g)
    culprit = g.nodes[-1]
    culprit.name = "culprit"
    assert_refused(g.model(g.Add("x", g.Relu(y))), tmp_path, f"{culprit.op_type} node 'culprit': .*{cause}")


def test_more_cells_than_a_shape_can_count(tmp_path):
    g = Graph([2**63 - 1, 4])
    assert_refused(g.model(g.Reshape("x", g.Size("x"))), tmp_path, "Size node .* 64 bits")


def tensor_type(model):
    return model.graph.input[0].type.tensor_type


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.graph.ClearField("output"), "no graph with an output"),
        (lambda m: setattr(m.graph.output[0], "name", "c0"), "does not depend on any input"),
        (lambda m: setattr(m.opset_import[0], "version", 5), "opset 5 is older than 6"),
        (lambda m: setattr(m.opset_import[0], "version", 999), "pip install --upgrade onnx"),
        (lambda m: tensor_type(m).ClearField("shape"), "has no shape"),
        (lambda m: setattr(tensor_type(m), "elem_type", TensorProto.FLOAT16), "computes in float16"),
        (lambda m: setattr(tensor_type(m), "elem_type", TensorProto.STRING), "element type STRING"),
        (lambda m: m.graph.sparse_initializer.add(), "sparse"),
        (lambda m: m.graph.initializer[0].dims.append(3), "'c0': damaged: its values do not fill"),
        (lambda m: m.graph.initializer.pop(), "inputs|nothing defines the tensor 'c0'"),
        (lambda m: m.graph.node[0].input.__setitem__(1, "t1_0"), "nothing defines the tensor 't1_0'"),
        (lambda m: m.graph.node.append(m.graph.node[0]), "defined twice"),
        (lambda m: m.metadata_props.add(key="nnspec", value="["), "not a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_model(change, cause, tmp_path):
    g = Graph(["N", 2])
    change(model := g.model(g.Relu(g.Add("x", ONES))))
    assert_refused(model, tmp_path, cause)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "empty"), (b"\xff\xff", "not a readable ONNX file"), (b"version https://git-lfs", "git lfs pull")],
)
def test_file(data, cause, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(nnspec.FileError, match=cause):
        nnspec.load(path)


def test_missing_extra(tmp_path):
    code = "import sys; sys.modules['onnx'] = None; from nnspec.cli import main; main()"
    for files in (["model.onnx", "model.yaml"], ["example:xor", "xor.onnx"]):
        command = [sys.executable, "-c", code, "convert", *files]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert result.returncode == 2
        assert "pip install onnx" in result.stderr


@pytest.mark.parametrize("stated", [{}, {"is_test": 0}])
def test_opset_6_trains_unless_told_otherwise(stated, tmp_path):
    for operator, inputs in (("BatchNormalization", [np.ones(3, np.float32)] * 4), ("Dropout", [])):
        g = Graph(["N", 3], opset=6)
        assert_refused(g.model(g.node(operator, "x", *inputs, **stated)), tmp_path, "training mode")


def external(location, dims=(2, 2), **entries):
    g = Graph(["N", dims[0]])
    g.constants.append(weights := TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims))
    weights.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weights.external_data.add(key=key, value=str(value))
    return g.model(g.MatMul("x", "w"))


@pytest.fixture
def folder(tmp_path):
    """A folder for a model, with the numbers 0 to 5 in data/inside.bin and in ../outside.bin."""
    (tmp_path / "model/data").mkdir(parents=True)
    for name in ("outside.bin", "model/data/inside.bin"):
        np.arange(6, dtype="<f4").tofile(tmp_path / name)
    return tmp_path / "model"


def test_external_data_as_onnx_saves_it(tmp_path):
    g = Graph(["N", 3])
    model = g.model(g.Gemm("x", g.random(3, 2), g.random(2)))
    fingerprint = load(model, tmp_path).fingerprint
    onnx.save(model, tmp_path / "apart.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    assert (tmp_path / "w.bin").exists()
    assert nnspec.load(tmp_path / "apart.onnx").fingerprint == fingerprint


@pytest.mark.parametrize("location", ["data/inside.bin", "data\\inside.bin", "data/../data/inside.bin"])
def test_external_data_inside_the_folder(location, folder):
    assert_close(load(external(location, offset=8, length=16), folder)([1, 10]), [42, 53])


def test_external_data_out_of_reach(folder):
    for location in (
        "../outside.bin",
        "..\\outside.bin",
        folder.parent / "outside.bin",
        "C:outside.bin",
        "a\0",
    ):
        assert_refused(external(location), folder, "'w': its data file .* lies outside the model's folder")


def test_external_data_behind_links(folder, symlink):
    symlink(folder / "in.bin", folder / "data/inside.bin")
    symlink(folder / "out.bin", folder.parent / "outside.bin")
    symlink(folder / "up", folder.parent)
    assert_close(load(external("in.bin"), folder)([1, 10]), [20, 31])
    for location in ("out.bin", "up/outside.bin"):
        assert_refused(external(location), folder, "lies outside")


def test_external_data_in_a_download_cache(folder, symlink):
    """As Hugging Face lays it out: each file of a snapshot is a link into one folder of blobs."""
    (snapshot := folder.parent / "snapshots/main/onnx").mkdir(parents=True)
    (folder / "1a").write_bytes(external("model.onnx_data").SerializeToString())
    (folder / "2b").write_bytes((folder / "data/inside.bin").read_bytes())
    symlink(model := snapshot / "model.onnx", "../../../model/1a")
    with pytest.raises(nnspec.FileError, match="is missing"):
        nnspec.load(model)
    symlink(data := snapshot / "model.onnx_data", "../../../model/2b")
    assert_close(nnspec.load(model)([1, 10]), [20, 31])
    data.unlink()
    symlink(data, "../../../outside.bin")
    with pytest.raises(nnspec.FileError, match="lies outside"):
        nnspec.load(model)
    data.unlink()
    (folder / "2b").rename(data)
    assert_close(nnspec.load(model)([1, 10]), [20, 31])


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        ("gone.bin", {}, "is missing"),
        ("data", {}, "is missing"),
        ("data/inside.bin", {"offset": 12}, "is cut short"),
        ("data/inside.bin", {"offset": -4}, "offset or length"),
        ("data/inside.bin", {"length": 24}, "offset or length"),
    ],
)
def test_damaged_external_data(location, entries, cause, folder):
    assert_refused(external(location, **entries), folder, cause)


def built(build, shape=("N", 1000)):
    g = Graph(shape)
    return g.model(build(g))


def repeatedly(step, count, x="x"):
    for _ in range(count):
        x = step(x)
    return x


def nested_functions(levels, body="b = Relu(a)"):
    """Each calls the one before it twice."""
    bodies = [body, *(f"c = mine.F{n}(a) b = mine.F{n}(c)" for n in range(levels))]
    imports = 'opset_import: ["" : 17, "mine" : 1]'
    return onnx.parser.parse_model(
        f"<ir_version: 8, {imports}> net (float[N, 3] x) => (float[N, 3] y) {{ y = mine.F{levels}(x) }}"
        + "".join(f'<domain: "mine", {imports}> F{n} (a) => (b) {{ {b} }}' for n, b in enumerate(bodies))
    )


HUGE, ONE = [10**6, 10**6], numpy_helper.from_array(np.ones(1, np.int64))
LONG = "x" * 200_000
BODY = onnx.parser.parse_graph("step (float[1] a) => (float[1] b) { b = Identity(a) }")
SCAN = {"body": BODY, "num_scan_inputs": 1, "scan_input_axes": [1], "scan_output_axes": [1]}
PAST_A_LIMIT = {
    "filled": (lambda: built(lambda g: g.Add("x", g.ConstantOfShape(HUGE))), "parameters"),
    "filled integers": (
        lambda: built(lambda g: g.Gather("x", g.ConstantOfShape([10**8], value=ONE))),
        "computed",
    ),
    "expanded": (lambda: built(lambda g: g.Add("x", g.Expand(1.0, HUGE))), "parameters"),
    "tiled": (lambda: built(lambda g: g.Add("x", g.Tile([[1.0]], HUGE))), "computed"),
    "range": (lambda: built(lambda g: g.Gather("x", g.Range(0, 10**8, 1))), "computed"),
    "outer sum": (
        lambda: built(lambda g: g.Add("x", g.Add(g.random(10**4, 1), g.random(10**4)))),
        "computed",
    ),
    "doubled": (
        lambda: built(lambda g: g.Add("x", repeatedly(lambda c: g.Concat(c, c, axis=0), 99, [True]))),
        "computed",
    ),
    "external": (lambda: external("w.bin", HUGE), "parameters"),
    "input": (lambda: built(lambda g: g.Relu("x"), ["N", *HUGE]), "values a row"),
    "axes": (lambda: built(lambda g: g.Relu("x"), [1] * 10), "axes"),
    "padded": (lambda: built(lambda g: g.Pad("x", [0, 0, 0, 10**12])), "values a row"),
    "mirrored": (lambda: built(lambda g: g.Pad("x", [0, 0, 0, 10**12], mode="reflect")), "computed"),
    "joined": (lambda: built(lambda g: repeatedly(lambda x: g.Concat(x, x, axis=1), 99)), "values a row"),
    "wide layers": (lambda: built(lambda g: repeatedly(g.Tanh, 3), [1, 6 * 10**7]), "values a row"),
    "repeated": (lambda: built(lambda g: g.Tile("x", [1, 10**9])), "values a row"),
    "stretched": (lambda: built(lambda g: g.Expand("x", [1, 10**9]), ["N", 1]), "values a row"),
    "resized": (lambda: built(lambda g: g.Resize("x", "", [1.0, 1e9])), "values a row"),
    "evaluated": (lambda: built(lambda g: g.Add("x", g.Pow(g.random(5000, 1), g.random(5000)))), "computed"),
    "slow constant": (
        lambda: built(
            lambda g: g.Add("x", g.MaxPool(g.ConstantOfShape([1, 1, 999, 999]), kernel_shape=[400] * 2))
        ),
        "computed",
    ),
    "steps": (lambda: built(lambda g: g.Scan("x", **SCAN), [1, 50_000]), "layers"),
    "attended": (
        lambda: built(lambda g: g.MatMul(g.Softmax(g.MatMul("x", g.Transpose("x"))), "x"), [9000, 1]),
        "values a row",
    ),
    "layers": (lambda: nested_functions(15), "layers"),
    "inlined": (lambda: nested_functions(14, f'b = Elu <note = "{LONG}"> (a)'), "bytes"),
    "texts": (lambda: built(lambda g: g.Add("x", np.array([LONG, *[""] * 10**4], object))), "computed"),
    "nodes": (lambda: nested_functions(60), "nodes"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_past_a_limit(case, tmp_path):
    build, unit = PAST_A_LIMIT[case]
    model = build()
    tracemalloc.start()
    try:
        with pytest.raises(nnspec.LimitError, match=f"model.onnx: .* {unit}.*; the limit is"):
            load(model, tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_function_that_calls_itself(tmp_path):
    assert_refused(nested_functions(1, "b = mine.F1(a)"), tmp_path, "calls itself")
