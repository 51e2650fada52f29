"""The two engines agree bit for bit, however the rows arrive and whatever vectors the code is built for."""

import functools
import multiprocessing
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_networks import ACTIVATIONS, KINDS, network, random_rows, random_spec, random_targets, seeds

pytest.importorskip("llvmlite")
from nnspec.backends import threads
from nnspec.backends.native import engine, sharing, target, tiles

SPECIAL = [
    0.0,
    -0.0,
    np.inf,
    -np.inf,
    np.nan,
    5e-324,
    -1e-310,
    1e-45,
    1e-38,
    3e38,
    -1e308,
    88.7,
    -745.0,
    20.0,
]
BATCHES = st.sampled_from([1, 2, 3, 5, 17, 33, 67, 131])


def bits(array):
    """The sign and payload of a NaN are outside the promise."""
    return array.shape, array.dtype, np.where(np.isnan(array), np.nan, array).tobytes()


def assert_same(data, rng, count, special=False, gradients=True):
    native, reference = (network(data, engine=name) for name in ("native", "numpy"))
    rows, targets = random_rows(rng, native, count), random_targets(rng, native, count)
    if special:
        with np.errstate(over="ignore"):
            values = rng.choice(SPECIAL, rows.shape).astype(rows.dtype)
        rows = np.where(rng.random(rows.shape) < 0.2, values, rows)
    found, expected = (net.trace(rows, targets, gradients=gradients) for net in (native, reference))
    for name in expected:
        assert bits(found[name]) == bits(expected[name]), name
    assert bits(native(rows)) == bits(expected["output"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "count"), [("float32", 1), ("float64", 2), ("float32", 19), ("float64", 67)]
)
def test_layer_kind(kind, dtype, count):
    rng = np.random.default_rng(count)
    data = random_spec(rng, [kind], depth=2, dtype=dtype, activations=["identity"], loss="mse", widest=20)
    assert_same(data, rng, count, special=count in (2, 19))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_activation_on_special_values(activation, dtype):
    data = {
        "dtype": dtype,
        "input": 5,
        "layers": [{"type": "activation", "activation": activation}],
        "loss": "mae",
    }
    assert_same(data, np.random.default_rng(0), 500, special=True)


@given(seeds, BATCHES, st.booleans())
@settings(max_examples=settings().max_examples // 2)
def test_whole_networks(seed, count, special):
    rng = np.random.default_rng(seed)
    assert_same(random_spec(rng, widest=11), rng, count, special)


@given(seeds, st.sampled_from([1, 4, 70]))
def test_wide_dense_layers(seed, count):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 300, 3).tolist()
    data = random_spec(rng, ["dense"], depth=1, loss="mse") | {"input": sizes[0]}
    assert_same(data | {"layers": [{"units": units} for units in sizes[1:]]}, rng, count, gradients=False)


def wide_network(rng):
    """Wide enough to have its channels last, and for the zeros after a ReLU to be skipped."""
    space = rng.integers(5, 10, rng.integers(1, 3)).tolist()
    channels = int(rng.choice([1, 3, 8, 20]))
    data = {"seed": 1, "dtype": str(rng.choice(["float32", "float64"])), "input": [channels, *space]}
    layers = [{"type": "activation", "activation": "relu", "name": "start"}]
    for number in range(rng.integers(1, 4)):
        kernel, name = int(rng.choice([1, 3, 3, 5])), f"conv{number}"
        groups = int(rng.choice([1, 1, 1, channels, 2 - channels % 2]))
        channels = groups * int(rng.choice([1, 2] if groups > 2 else [2, 8, 16, 35, 64, 100]))
        conv = {"type": "conv", "filters": channels, "kernel": kernel, "padding": "same", "groups": groups}
        layers.append(conv | {"name": name, "stride": int(rng.choice([1, 1, 2])), "activation": "relu"})
        pool = {"type": "max_pool", "size": 2, "stride": 1, "padding": "same"}
        branch = [conv | {"groups": 1, "name": f"{name}_b"}, {"type": "add", "from": [name, f"{name}_b"]}]
        layers += [[], [], [pool], branch][rng.integers(4)]
    layers += [{"type": "flatten"}, {"units": 70, "activation": "relu"}, {"units": 33}]
    return data | {"layers": layers, "init": {"bias": {"type": "uniform", "low": -0.2, "high": 0.2}}}


@given(seeds, st.sampled_from([1, 1, 2, 7]), st.sampled_from([1, 3]), st.booleans())
@settings(max_examples=settings().max_examples // 3)
def test_wide_convolutions(seed, count, threads, is_wider):
    rng = np.random.default_rng(seed)
    data, built_for = wide_network(rng), wider() if is_wider else target.host()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "_WORTH_HELPERS", 1)
        patch.setattr(sharing, "_WORTH_A_PART", 1)
        patch.setattr(sharing, "_MOVING", 0)
        patch.setattr(target, "host", lambda: built_for)
        native, reference = network(data, engine="native", threads=threads), network(data, engine="numpy")
        rows = random_rows(rng, native, count)
        rows.flat[rng.integers(rows.size, size=3)] = rng.choice(
            [-0.0, 1e-45, *[np.nan, np.inf] * (seed % 2)], 3
        )
        expected = reference.trace(rows)
        assert bits(native(rows)) == bits(expected["output"])
        found = native.trace(rows)
    assert [bits(found[name]) for name in expected] == [bits(expected[name]) for name in expected]


def test_weights_that_are_not_finite_meet_every_zero():
    """0 · ∞ is NaN, and skipping it would hide that."""
    net = network(
        {"seed": 1, "input": 64, "layers": [{"type": "activation", "activation": "relu"}, {"units": 64}]},
        engine="native",
    )
    weights = {name: np.full_like(values, np.inf) for name, values in net.weights.items()}
    for values in weights.values():
        values.flags.writeable = False
    runner = net.new_runner(weights, ["input"], ["output"])
    assert np.isnan(runner.run({"input": -np.ones((1, 64))}, 1)["output"]).all()


@functools.cache
def narrower(features):
    if platform.machine() not in ("x86_64", "AMD64") or (features and target.host().vector_bytes < 32):
        pytest.skip("this processor has no narrower vectors")
    return target.Target("x86-64", features)


@pytest.mark.parametrize("features", ["", "+avx2,+fma"], ids=["sse2", "avx2"])
@given(seeds, BATCHES)
@settings(max_examples=settings().max_examples // 4)
def test_narrower_vectors(features, seed, count):
    rng, built_for = np.random.default_rng(seed), narrower(features)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, "host", lambda: built_for)
        assert_same(random_spec(rng, widest=11), rng, count, special=seed % 2)


@functools.cache
def wider():
    """Plans as for AVX-512. LLVM cuts the vectors into those that this processor has."""
    built_for = target.host.__wrapped__()
    built_for.vector_bytes, built_for.registers = 64, 32
    return built_for


@given(seeds, BATCHES)
@settings(max_examples=settings().max_examples // 4)
def test_wider_vectors(seed, count):
    rng, built_for = np.random.default_rng(seed), wider()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, "host", lambda: built_for)
        assert_same(random_spec(rng, widest=20), rng, count, special=seed % 2)


@given(seeds)
@settings(max_examples=settings().max_examples // 4)
def test_rows_too_large_for_a_tile(seed):
    rng = np.random.default_rng(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "_LARGEST_TILE_BYTES", 0)
        assert_same(random_spec(rng), rng, 9)


@given(seeds, st.sampled_from([(1, False), (2, False), (5, False), (6, False), (16, True), (32, True)]))
@settings(max_examples=settings().max_examples // 2)
def test_any_tile(seed, tile):
    rng, (count, in_lanes) = np.random.default_rng(seed), tile
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles.Tiles, "best", lambda *_: tiles.Tile(count, in_lanes))
        assert_same(random_spec(rng, widest=11), rng, 7, special=seed % 2)


@given(seeds, st.sampled_from([1, 5, 20]))
@settings(max_examples=settings().max_examples // 4)
def test_threads_within_a_tile(seed, count):
    rng = np.random.default_rng(seed)
    data = random_spec(rng, widest=40)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "_WORTH_A_THREAD", 1)
        patch.setattr(engine, "_WORTH_HELPERS", 1)
        patch.setattr(sharing, "_WORTH_A_PART", 1)
        patch.setattr(sharing, "_MOVING", 0)
        native = network(data, engine="native", threads=3)
        rows = random_rows(rng, native, count)
        assert bits(native(rows)) == bits(network(data, engine="numpy")(rows))


MLP = {"seed": 1, "input": 37, "layers": [{"units": 50, "activation": "tanh"}, {"units": 3}]}


@pytest.mark.parametrize("width", [20, 700])
def test_every_size_of_batch_in_every_form(width):
    data = MLP | {"dtype": "float32", "layers": [{"units": width, "activation": "relu"}, {"units": 3}]}
    net, reference = network(data, engine="native"), network(data, engine="numpy")
    rows = np.random.default_rng(0).normal(size=(1000, 37))
    expected = reference.trace(rows)
    for part in [0, 0, *(slice(count) for count in (*range(1, 80), 129, 257, 1000))] * 2:
        for given_as in (rows[part], rows[part].astype(np.float32), rows[part].tolist()):
            assert bits(net(given_as)) == bits(expected["output"][part])
        trace = net.trace(rows[part].astype(np.float32))
        assert [trace[name].tobytes() for name in trace] == [expected[n][part].tobytes() for n in expected]


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({}, None),
    ],
)
def test_a_containers_share_of_time(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert threads._quota(tmp_path) == cores


@pytest.mark.parametrize("count", [1, 2, 3, 16])
def test_threads(count):
    rows = np.random.default_rng(0).normal(size=(20_011, 37))
    assert bits(network(MLP, engine="native", threads=count)(rows)) == bits(
        network(MLP, engine="numpy")(rows)
    )


@pytest.mark.parametrize("name", ["numpy", "native"])
def test_any_layout_in_memory(name):
    net, wide = network(MLP, engine=name), np.random.default_rng(0).normal(size=(70, 74))
    unaligned = np.frombuffer(b"\0" + wide[:, :37].tobytes(), np.float64, offset=1).reshape(70, 37)
    repeated = np.broadcast_to(wide[0, :37], (70, 37))
    for rows in (
        wide[::-1, ::2],
        np.asfortranarray(wide[:, :37]),
        wide[:, :37].astype(">f8"),
        unaligned,
        repeated,
    ):
        expected = network(MLP, engine="numpy")(np.array(rows.tolist()))
        assert bits(net(rows)) == bits(expected)
        assert [bits(net(row)) for row in rows[:3]] == [bits(row) for row in expected[:3]]
    assert net(wide[:0, :37]).shape == (0, 3)


@pytest.mark.parametrize("name", ["auto", "native"])
def test_concurrent_callers(name):
    net, rows = network(MLP, engine=name), np.random.default_rng(0).normal(size=(4000, 37))
    expected = network(MLP, engine="numpy")(rows)
    parts = [index if index % 5 else slice(index, index + index % 200) for index in range(len(rows))]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda part: net(rows[part]), parts))
    assert [bits(output) for output in found] == [bits(expected[part]) for part in parts]
    assert net.runner(("input",), ("output",)).native, "so many calls repay compiling"


def test_native_code_is_never_given_a_wrong_array():
    runner = network(MLP, engine="native").runner(("input",), ("output",))
    for rows in (np.zeros((2, 37)), np.zeros((3, 36)), np.zeros((3, 37), np.float32)):
        with pytest.raises(ValueError, match="must be contiguous float64 of shape"):
            runner.run({"input": rows}, 3)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_after_a_fork():
    net, rows = network(MLP, engine="native", threads=2), np.random.default_rng(0).normal(size=(20_000, 37))
    expected = net(rows)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert bits(pool.apply_async(net, [rows]).get(60)) == bits(expected)


def test_the_other_way_to_broadcast(monkeypatch):
    if target.host().vector_bytes < 64:
        pytest.skip("needs AVX-512")
    monkeypatch.setattr(target.host(), "shares_broadcasts", not target.host().shares_broadcasts)
    assert_same(MLP | {"loss": "mse"}, np.random.default_rng(0), 70)


def test_a_call_while_python_exits():
    script = f"""
import atexit, numpy, nnspec
net = nnspec.Network(nnspec.ModelSpec(**{MLP}), engine="native", threads=2)
net(rows := numpy.ones((20_000, 37)))
atexit.register(lambda: print(net(rows).shape))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(20000, 3)\n"
