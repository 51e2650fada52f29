"""The engines where the system is unkind, or the job is large."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
import time
import tracemalloc

import numpy as np
import pytest
from random_networks import network

import nnspec
from nnspec.backends import threads

MLP = {"seed": 1, "input": 37, "layers": [{"units": 50, "activation": "tanh"}, {"units": 3}]}
POSIX = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def python(script):
    start = (
        f"import os, numpy as np, nnspec\nMLP = nnspec.ModelSpec(**{MLP})\nrows = np.ones((200_000, 37))\n"
    )
    command = [sys.executable, "-W", "ignore", "-c", start + textwrap.dedent(script)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100, check=True).stdout


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [7, 13, 28, 37])
@pytest.mark.parametrize(
    "window",
    [
        {"type": "avg_pool", "size": 3},
        {"type": "max_pool", "size": 3},
        {"type": "conv", "filters": 1, "kernel": 3},
    ],
)
def test_overlapping_windows_add_in_the_same_order(dtype, width, window):
    pytest.importorskip("llvmlite")
    layers = [{"type": "conv", "filters": 4, "kernel": 1}, window | {"stride": 1, "padding": 1}]
    data = {"seed": 1, "dtype": dtype, "input": [1, 9, width], "layers": layers, "loss": "mse"}
    native, reference = (network(data, engine=name) for name in ("native", "numpy"))
    x, target = (
        np.random.default_rng(0).normal(size=shape) for shape in (native.input_shape, native.output_shape)
    )
    assert native.trace(x, target, gradients=True) == reference.trace(x, target, gradients=True)


def test_every_row_is_written_however_threads_take_turns(monkeypatch):
    engine = pytest.importorskip("nnspec.backends.native.engine")
    monkeypatch.setattr(engine, "_CHUNK", 1)
    rows, interval = np.random.default_rng(0).normal(size=(30_001, 37)), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        found = network(MLP, engine="native", threads=8)(rows)
    finally:
        sys.setswitchinterval(interval)
    assert found.tobytes() == network(MLP, engine="numpy")(rows).tobytes()


def test_without_any_thread_to_be_had(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    pytest.importorskip("llvmlite")
    monkeypatch.setattr(threads, "_idle", [])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    rows = np.random.default_rng(0).normal(size=(30_000, 37))
    assert (
        network(MLP, engine="native", threads=4)(rows).tobytes()
        == network(MLP, engine="numpy")(rows).tobytes()
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("compiled_before", [False, True])
def test_where_executable_memory_is_denied(compiled_before):
    pytest.importorskip("llvmlite")
    said = python(f"""
        import ctypes
        net, expected = nnspec.Network(MLP), nnspec.Network(MLP, engine="numpy")(rows)
        if {compiled_before}:
            net(rows)
        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # Before Linux 6.3 only the probe can be made to fail.
            import llvmlite.binding
            llvmlite.binding.check_jit_execution = lambda: os.close(-1)
        print(net(rows).tobytes() == expected.tobytes(), net(rows[0]).tobytes() == expected[0].tobytes())
        try:
            nnspec.Network(MLP.replace(dtype="float32"), engine="native")(rows)
        except nnspec.NnspecError as error:
            print(error)
    """)
    assert said.startswith("True True\nthis process may not run machine code")


@POSIX
def test_a_fork_during_another_threads_first_call():
    assert (
        python("""
        import signal, threading, time
        net, children = nnspec.Network(MLP), []
        (first := threading.Thread(target=net, args=[rows])).start()
        while len(children) < 4:
            time.sleep(0.02)
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(int(net(rows).shape != (200_000, 3)))
            children.append(child)
        print([os.waitpid(child, 0)[1] for child in children])
    """)
        == "[0, 0, 0, 0]\n"
    )


def pool_over(padding):
    layers = [{"type": "pad", "padding": padding}, {"type": "max_pool", "size": padding, "stride": 1}]
    return {"input": [1, 1, 1], "layers": layers}


def test_a_row_of_too_much_work_is_refused():
    with pytest.raises(nnspec.LimitError, match=r"1,004,0.* operations a row"):
        network(pool_over(1000))([1.0])


@POSIX
def test_a_signal_ends_one_long_row():
    """Unheard, the call would return a result, and only then be interrupted."""
    pytest.importorskip("llvmlite")
    assert (
        python(f"""
        import signal, time
        from nnspec.backends import threads
        from nnspec.backends.native import engine
        begin, returned = engine.together, []
        def interrupted(job, *others, **options):
            begin(lambda: (signal.setitimer(signal.ITIMER_REAL, 0.05), job(), returned.append(1)), *others, **options)
        engine.together = interrupted
        signal.signal(signal.SIGALRM, lambda *_: (print(len(returned)), signal.default_int_handler(*_)))
        try:
            nnspec.Network(nnspec.ModelSpec(**{pool_over(600)}), engine="native")([1.0])
        except KeyboardInterrupt:
            while not returned or threads._lent:
                time.sleep(0.01)
            print("stopped")
    """)
        == "0\nstopped\n"
    )


@pytest.mark.parametrize(
    "window", [{"type": "conv", "filters": 1, "kernel": 15}, {"type": "max_pool", "size": 15, "stride": 1}]
)
def test_gradients_of_wide_windows_take_memory_in_step_with_the_picture(engine, window):
    net = network({"seed": 1, "input": [1, 200, 200], "layers": [window], "loss": "mse"}, engine=engine)
    x, target = (np.random.default_rng(0).normal(size=shape) for shape in (net.input_shape, net.output_shape))
    net.trace(x)  # Imports are no part of it.
    tracemalloc.start()
    try:
        net.trace(x, target, gradients=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * x.nbytes  # A gradient for each cell of each window would take 195 times.


def test_threads_on_loan_do_not_pile_up(monkeypatch):
    """Each shape of call has a job of its own, and on a busy machine the threads leave them late."""
    monkeypatch.setattr(threads, "_lent", lent := [])
    may_leave = threading.Event()
    monkeypatch.setattr(threads, "_idle", idle := [])
    for _ in range(50):
        threads.lend(lambda: may_leave.wait(), 2)
    count = len(lent)
    may_leave.set()
    while len(idle) < count:
        time.sleep(0.001)
    for helper in idle:
        helper.wait()
        helper.retire()
    assert (count, lent) == (8, [])


@pytest.mark.parametrize("shape", [[4, 300], [None, 300]])
def test_a_deleted_network_frees_its_memory_at_once(engine, shape):
    data, rows = {"seed": 1, "input": shape, "layers": [{"units": 300}]}, np.ones((4, 300))
    network(data, engine=engine, threads=1)(rows)  # Imports and kernels stay.
    gc.disable()
    tracemalloc.start()
    try:
        net = network(data, engine=engine, threads=1)
        net(rows), net(rows), net.trace(rows)
        size = net.weights["dense1.weights"].nbytes
        del net
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert left < size / 2
