"""Sums are those of a textbook loop, and a row's bits do not depend on its company."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from random_networks import ACTIVATIONS, network, random_rows, random_spec, random_targets, seeds

import nnspec
from nnspec.backends import ieee


def loop(weights, values, bias):
    total = type(bias)(0)
    for weight, value in zip(weights, values, strict=True):
        total = total + weight * value
    return total + bias


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [1, 90])
def test_dense_is_a_plain_loop(engine, dtype, count):
    net = network(
        {"dtype": dtype, "seed": 1, "input": 61, "layers": [{"units": 5, "bias": "normal"}]}, engine=engine
    )
    rows = random_rows(np.random.default_rng(0), net, count)
    neurons = list(zip(net.weights["dense1.weights"], net.weights["dense1.bias"], strict=True))
    assert net(rows).tolist() == [[loop(weights, row, bias) for weights, bias in neurons] for row in rows]


@pytest.mark.parametrize("count", [1, 20])
def test_conv_sums_by_channel_then_row_then_column(engine, count):
    layer = {"type": "conv", "filters": 2, "kernel": [2, 3], "bias": "normal"}
    net = network({"dtype": "float32", "seed": 1, "input": [3, 5, 6], "layers": [layer]}, engine=engine)
    rows = random_rows(np.random.default_rng(0), net, count)
    output, weights, bias = net(rows), net.weights["conv1.weights"], net.weights["conv1.bias"]
    for r, f, y, x in itertools.product(*map(range, output.shape)):
        assert output[r, f, y, x] == loop(weights[f].flat, rows[r, :, y : y + 2, x : x + 3].flat, bias[f])


@pytest.mark.parametrize("count", [1, 500])
def test_a_sum_starts_at_plus_zero(engine, count):
    net = network({"input": 2, "layers": [{"weights": [[-1, -1]], "bias": False}]}, engine=engine)
    assert not np.signbit(net(np.zeros((count, 2)))).any()


def test_sums_over_rows_run_in_order_and_in_float64(engine):
    net = network(
        {"dtype": "float32", "seed": 1, "input": 3, "layers": [{"units": 2}], "loss": "mse"}, engine=engine
    )
    rng = np.random.default_rng(0)
    trace = net.trace(random_rows(rng, net, 5000), random_targets(rng, net, 5000), gradients=True)
    loss = gradient = 0.0
    for row_loss, x, dy in zip(trace.row_losses, trace["input"], trace["dense1.out.grad"], strict=True):
        loss, gradient = loss + float(row_loss), gradient + float(dy[1] * x[2])
    assert (trace["loss"], trace["dense1.weights.grad"][1, 2]) == (
        np.float32(loss / 5000),
        np.float32(gradient),
    )


@given(seeds)
def test_a_row_has_the_same_bits_alone_as_in_a_batch(seed):
    rng = np.random.default_rng(seed)
    net = network(random_spec(rng), engine="numpy")
    rows = random_rows(rng, net, 450)
    assert [net(row).tobytes() for row in rows[::150]] == [output.tobytes() for output in net(rows)[::150]]


@pytest.mark.parametrize(
    "layer",
    [
        *({"type": "activation", "activation": name} for name in ACTIVATIONS),
        {"type": "max_pool"},
        {"type": "max_pool", "size": 3},
        {"type": "clip", "min": 0, "max": 1},
    ],
    ids=str,
)
def test_nothing_hides_a_nan_or_spreads_it_to_other_rows(engine, layer):
    rows = np.array([[[np.nan, 1, 2]], [[1, np.nan, 2]], [[1, 2, np.nan]], [[1, 2, 3]]])
    output = network({"input": [1, 3], "layers": [layer]}, engine=engine)(rows)
    assert np.isnan(output).reshape(4, -1).any(axis=1).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("activation", "loss", "target", "expected"),
    [("softmax", "cross_entropy", [0, 1], 2000), ("sigmoid", "binary_cross_entropy", [0, 1], 1000)],
)
def test_entropy_stays_finite_where_the_output_saturates(activation, loss, target, expected):
    net = network({"input": 2, "layers": [{"type": "activation", "activation": activation}], "loss": loss})
    trace = net.trace([1000, -1000], target)
    assert (trace["output"].tolist(), trace["loss"]) == ([[1, 0]], expected)


def test_flushing_subnormals_is_refused(engine):
    torch = pytest.importorskip("torch")
    net, row = nnspec.load("example:xor", engine=engine), np.zeros(2)
    net(row)
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        for action in (
            ieee.require_ieee_mode,
            lambda: net(row),
            lambda: net.trace(row),
            lambda: nnspec.load("example:xor"),
        ):
            with pytest.raises(nnspec.NnspecError, match="flush subnormal"):
                action()
    finally:
        torch.set_flush_denormal(False)


SAVE = """
import sys, numpy as np
from random_networks import *
for seed in range(6):
    rng = np.random.default_rng(seed)
    net = network(random_spec(rng, depth=4))
    rows, targets = rng.uniform(-1, 1, (9, *net.input_shape)), random_targets(rng, net, 9)
    for suffix in ("yaml", "npz"):
        net.save(f"{sys.argv[1]}/{seed}.{suffix}", record=net.trace(rows, targets, gradients=True), explicit=True)
"""


def test_saved_files_are_the_same_on_a_plainer_processor(tmp_path, engine):
    wide = "X86_V3 X86_V4 AVX512_ICL AVX512_SPR AVX2 FMA3 AVX512F AVX512_SKX"
    switches = {"NPY_DISABLE_CPU_FEATURES": wide, "OPENBLAS_CORETYPE": "Nehalem", "NNSPEC_ENGINE": "numpy"}
    saved = []
    for name, environment in {"host": {"NNSPEC_ENGINE": engine}, "plain": switches}.items():
        (folder := tmp_path / name).mkdir()
        environment |= {"PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run([sys.executable, "-c", SAVE, folder], env=os.environ | environment, check=True)
        saved.append({path.name: path.read_bytes() for path in folder.iterdir()})
    assert len(saved[0]) == 12
    assert saved[0] == saved[1]
