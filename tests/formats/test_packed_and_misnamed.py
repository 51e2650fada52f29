"""Files as they come from a download: packed with gzip, cut off, or something else altogether."""

import gzip
import io
import pickle
import tarfile
import tempfile

import keras_files
import numpy as np
import onnx
import pytest
from onnx_models import Graph, assert_refused

import nnspec
from nnspec import limits

SUFFIXES = [".yaml", ".json", ".npz", ".onnx", ".h5", ".keras", ".nnet"]
BINARY = [".npz", ".onnx", ".h5", ".keras"]


@pytest.fixture
def model(tmp_path):
    """The bytes of a network that gives 201 for [1, 2], in the format of a suffix."""

    def make(suffix):
        path, kernel, bias = tmp_path / f"whole{suffix}", np.array([[1.0], [100.0]]), np.zeros(1)
        layers = keras_files.sequential(keras_files.input_layer([2]), keras_files.dense("d", kernel, bias))
        if suffix == ".h5":
            keras_files.save_h5(path, layers)
        elif suffix == ".keras":
            config = keras_files.description(layers, "3.5.0")
            keras_files.save_archive(path, config, {"layers/dense": [kernel, bias]})
        elif suffix == ".nnet":
            path.write_text("1\n2, 1\n0\n0\n0\n0\n0\n1, 100\n0\n")
        else:
            nnspec.loads("{input: 2, layers: [{weights: [[1, 100]], bias: [0]}]}").save(path)
        return path.read_bytes()

    return make


@pytest.fixture
def load(tmp_path):
    def write_and_load(name, content):
        (tmp_path / name).write_bytes(content)
        return nnspec.load(tmp_path / name)

    return write_and_load


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_gzip_is_read_whatever_the_name_says(model, load, suffix, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    plain = model(suffix)
    packed = gzip.compress(plain[:20]) + gzip.compress(plain[20:])
    for name, content in [(f"m{suffix}.GZ", packed), (f"m{suffix}", packed), (f"m{suffix}.gz", plain)]:
        assert load(name, content)([1, 2]).tolist() == [201]
    assert not list(scratch.iterdir())


def test_a_packed_spec_keeps_its_name_and_lines(load):
    with pytest.raises(nnspec.SpecError, match=r"m\.yaml\.gz:2: "):
        load("m.yaml.gz", gzip.compress(b"input: 2\nlayers: [{units: -1}]\n"))


def test_a_packed_file_is_held_to_its_limits(load, monkeypatch):
    with pytest.raises(nnspec.LimitError, match="bytes for each packed byte"):
        load("m.onnx.gz", gzip.compress(bytes(1 << 20)) * 5000)
    monkeypatch.setattr(limits, "TEXT_BYTES", limits.Limit(1000, "bytes of text"))
    with pytest.raises(nnspec.LimitError, match=r"m\.yaml\.gz, unpacked so far: 1,001 bytes of text"):
        load("m.yaml.gz", gzip.compress(b" " * 1001))


def test_damaged_gzip(model, load):
    packed = gzip.compress(model(".onnx"))
    with pytest.raises(nnspec.FileError, match="cannot unpack it: CRC check failed"):
        load("m.onnx.gz", packed[:-8] + bytes(4) + packed[-4:])
    with pytest.raises(nnspec.FileError, match="cut short"):
        load("m.onnx.gz", packed[:-20])


@pytest.mark.parametrize("suffix", BINARY)
def test_a_cut_off_download(model, load, suffix):
    whole = model(suffix)
    with pytest.raises(nnspec.FileError, match="cut short"):
        load(f"m{suffix}", whole[: len(whole) // 2])


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".onnx.gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_web_page(load, suffix, pack):
    with pytest.raises(nnspec.FileError, match=f"m{suffix}: this is a web page"):
        load(f"m{suffix}", pack(b'\n\n<!DOCTYPE html>\n<html lang="en">'))


def tar():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return file.getvalue()


@pytest.mark.parametrize("suffix", BINARY)
@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"404: Not Found", "text, which begins '404: Not Found'"),
        (b"MATLAB 5.0 MAT-file, Platform: GLNXA64".ljust(124) + b"\0\1IM", "a MATLAB file"),
        (pickle.dumps({"weights": [1.5]}), "a pickle"),
        (tar(), "a tar archive"),
        (bytes(4096), "blank at its start"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_something_else(load, suffix, content, what):
    with pytest.raises(nnspec.FileError, match=f"m{suffix}: .*this is {what}"):
        load(f"m{suffix}", content)


@pytest.mark.parametrize(
    ("real", "name", "what"),
    [
        (".onnx", "m.npz", "an ONNX model"),
        (".onnx", "download", "an ONNX model; the suffix gives the format"),
        (".h5", "m.onnx", "an HDF5 file"),
        (".npz", "m.yaml", "a zip archive"),
        (".h5", "m.mat", "a MATLAB file"),
    ],
)
def test_another_suffix(model, load, real, name, what):
    with pytest.raises(nnspec.FileError, match=what):
        load(name, model(real))


def test_onnx_without_its_weights(tmp_path):
    g = Graph(["n", 2])
    model = g.model(g.Add(g.MatMul("x", g.Transpose("fc.weight")), "fc.bias"))
    assert_refused(model, tmp_path, "exported without its weights: .*fc.weight")
    for name, shape in {"fc.weight": [3, 2], "fc.bias": [3]}.items():
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    assert_refused(model, tmp_path, "exported without its weights: .*fc.weight")
