"""The .tflite reader without a runtime: ends, names, refusals and damage."""

import gzip

import numpy as np
import pytest
from tflite_files import File
from tflite_recipes import Kitchen

import nnspec
from nnspec.errors import FileError, FreeShapes, InputError, LimitError
from nnspec.importers.tflite.naming import layer_name


@pytest.fixture
def load(tmp_path):
    return lambda file, **options: nnspec.load(
        file.save(tmp_path / "model.tflite"), engine="numpy", **options
    )


def two_heads(kind="NEG"):
    file = File()
    a, b = (file.input([1, 2], name=f"serving_default_{name}:0") for name in "ba")
    total = file.add("ADD", [a, b], file.like(a, name="sum"))
    file.outputs = [total, file.add(kind, [b], file.like(b, name="model/other/Neg"))]
    return file


def test_bytes_in_and_out_with_int8_between(load):
    file = File()
    x = file.input([1, 2], "uint8", scale=0.5, zero=128)
    q = file.add("QUANTIZE", [x], file.like(x, dtype="int8", zero=0))
    w, b = file.constant([[1, 2], [-3, 4]], "int8", scale=[0.25, 0.5]), file.constant([8, 0])
    y = file.tensor(
        [1, 2], "int8", scale=0.25, zero=-1, name="net/head/MatMul;net/head/Relu;net/head/BiasAdd"
    )
    file.add("FULLY_CONNECTED", [q, w, b], y, FusedActivationFunction=1)
    file.add("QUANTIZE", [y], file.like(y, dtype="uint8", zero=127))
    net = load(file)
    trace = net.trace([138, 130])
    assert [layer.name for layer in net.spec.layers] == ["quantize1", "head", "quantize2"]
    assert trace["head.sum"].tolist() == [[10 + 2 * 2 + 8, -30 + 4 * 2]]
    assert trace["output"].tolist() == [[127 + 11, 127]] and trace["output"].dtype == np.uint8


@pytest.mark.parametrize(
    ("stored", "how"), [("float16", {}), ("int8", {"scale": [1, 1], "axis": 1}), ("uint8", {"scale": 1})]
)
def test_stored_weights_are_widened(stored, how, load):
    file = File()
    x, w = file.input([1, 2]), file.constant([[3, 4]], stored, **how)
    wide = file.add("DEQUANTIZE", [w], file.tensor([1, 2]))
    file.add("FULLY_CONNECTED", [x, wide, -1], file.tensor([1, 1]))
    net = load(file)
    assert len(net.spec.layers) == 1 and net([10, 1]).tolist() == [34]


def test_a_quantized_table_gives_its_own_integers(load):
    file, rows = File(), [[-128, 127], [3, -7]]
    table = file.constant(rows, "int8", scale=0.013, zero=9)
    file.add("GATHER", [table, file.input([1, 3], "int32")], file.like(table, [1, 3, 2]))
    assert load(file)([1, 0, 1]).tolist() == [rows[1], rows[0], rows[1]]


def test_ends_keep_their_order_and_names(load):
    net = load(two_heads())
    assert list(net.inputs) == ["b", "a"]
    found = net({"a": [1, 2], "b": [10, 20]})
    assert [(name, y.tolist()) for name, y in found.items()] == [
        ("sum", [11, 22]),
        ("model_other_Neg", [-1, -2]),
    ]
    assert load(two_heads(), outputs=["model/other/Neg"])([1, 2]).tolist() == [-1, -2]
    with pytest.raises(InputError, match="no output 'sun'; did you mean 'sum'"):
        load(two_heads(), outputs=["sun"])


@pytest.mark.parametrize(("kind", "said"), [("SVDF", "SVDF"), ("Detect", "the custom operator 'Detect'")])
def test_an_output_can_be_had_without_what_only_another_needs(kind, said, load):
    with pytest.raises(FileError, match=f"{said} is not supported; the output 'sum' does not need that"):
        load(two_heads(kind))
    assert load(two_heads(kind), outputs=["sum"])([1, 2], [3, 4]).tolist() == [4, 6]


def test_free_lengths_are_asked_for(load):
    file = File()
    x = file.input([1, 1, 2], name="audio", ShapeSignature=[-1, -1, 2])
    file.add("MEAN", [x, file.constant([1])], file.tensor([1, 2]))
    with pytest.raises(FreeShapes, match=r"'audio' is \[\?, \?, 2\]"):
        load(file)
    with pytest.raises(InputError, match=r"has the shape \[\?, \?, 2\], not \[1, 3, 3\]"):
        load(file, shapes=[(1, 3, 3)])
    assert load(file, shapes=[(1, 3, 2)])([[1, 0], [2, 0], [6, 3]]).tolist() == [3, 1]


@pytest.mark.parametrize(
    ("result", "parameters", "name"),
    [
        ("m/act/Relu;m/bn/FusedBatchNormV3;m/second/Conv2D;m/first/BiasAdd/ReadVariableOp", [""], "first"),
        ("StatefulPartitionedCall:0", ["sequential/dense_2/MatMul"], "dense_2"),
        ("model/pool/AvgPool", [], "pool"),
        ("labels", [], "labels"),
        ("Identity_1", [], None),
        ("tfl.quantize", [], None),
    ],
)
def test_layers_get_their_authors_names(result, parameters, name):
    assert layer_name(result, parameters) == name


@pytest.mark.parametrize(
    ("kind", "dtype", "tensor", "change", "cause"),
    [
        ("CONV_2D", "float32", 1, {"dtype": "int8", "shape": None}, "dynamic-range quantization"),
        ("CONV_2D", "int8", 1, {"zero": 3}, "has a zero point"),
        ("CONV_2D", "int8", 1, {"scale": [1] * 99}, "needs one scale, or one for each"),
        ("CONV_2D", "int8", -1, {"dtype": "int16"}, "CONV_2D .* float32 and int8, and not in int16"),
        ("CONV_2D", "int8", -1, {"shape": [1, 99, 1, 1]}, r"but the file says \[1, 99, 1, 1\]"),
        ("CONV_2D", "int8", 1, {"data": b"\0"}, "damaged: .* has 1 bytes"),
        ("MAX_POOL_2D", "int8", -1, {"scale": 7}, "but the file says int8 with scale 7 "),
        ("SOFTMAX", "int8", -1, {"zero": 0}, "zero point -128, but the file says"),
        ("CONCATENATION", "int8", 1, {"scale": 7}, "another scale than the result"),
        ("ADD", "int8", -1, {"scale": None}, "its integers have no scale"),
        ("RELU", "float32", 0, {"dtype": "string"}, "holds string"),
    ],
)
def test_what_cannot_be_honoured_is_refused(kind, dtype, tensor, change, cause, load):
    file = Kitchen(kind, 0, dtype)
    own = file.tensors[tensor]
    if change.get("shape", ()) is None:  # A byte for each weight, where there were four.
        change = change | {"shape": own["shape"], "data": own["data"][::4]}
    own.update(change)
    with pytest.raises(FileError, match=cause):
        load(file)


@pytest.mark.parametrize("count", [10_000_000, 2**31 - 1])
def test_a_small_file_cannot_ask_for_many_indices(count, load):
    file = File()
    x, shape = file.input([1, 1]), [1, count]
    file.add("TILE", [x, file.constant(shape)], file.tensor(shape))
    with pytest.raises(LimitError, match="computed constants"):
        load(file)


def test_a_small_file_cannot_ask_for_many_steps(load):
    file, shape = File(), [1, 10_000_000, 1]
    weights, bias = file.constant([[1]], "float32"), file.constant([1], "float32")
    states = [file.tensor([1, 1], IsVariable=True) for _ in range(2)]
    operands = [file.input(shape), *[weights] * 8, -1, -1, -1, *[bias] * 4, -1, -1, *states]
    options = {"FusedActivationFunction": 4, "CellClip": 10.0}
    file.add("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, file.tensor(shape), **options)
    with pytest.raises(LimitError, match="its steps"):
        load(file)


def test_cut_short_packed_and_misnamed(tmp_path):
    data, path = bytes(two_heads()), tmp_path / "model.tflite"
    for length in range(8, len(data) - 24, 7):
        path.write_bytes(data[:length])
        with pytest.raises(FileError, match="cut short"):
            nnspec.load(path)
    path.write_bytes(gzip.compress(data))
    assert list(nnspec.load(path).inputs) == ["b", "a"]
    path.write_bytes(b"\x89HDF\r\n" + data)
    with pytest.raises(FileError, match="this is an HDF5 file"):
        nnspec.load(path)
