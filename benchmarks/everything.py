"""Each command as a whole process, and the Python call that does its job, so that a slow one stands out."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import nnspec
from benchmarks import networks
from benchmarks.timing import Job, best_seconds, duration, heading, python, row

NETWORKS = {
    "5-3-3-2": networks.mlp([5, 3, 3, 2], "sigmoid", "sigmoid"),
    "784-256-128-10": networks.BATCHED["784-256-128-10 ReLU"],
    "MNIST conv": networks.BATCHED["MNIST conv 8-16, 5×5"],
    "5,000 layers": networks.mlp([4] * 5001, "tanh"),
}
MANY = 100_000

Jobs = Mapping[str, tuple[str, Job]]
"""For each title, a command line and a Python call."""


def without_rows(net: nnspec.Network) -> Jobs:
    for suffix in ("npz", "onnx"):
        net.save(f"net.{suffix}")
    net.save("explicit.yaml", explicit=True)
    copy = nnspec.load("net.npz")
    loads = {
        f"info, load {name}": (f"info {name}", lambda name=name: nnspec.load(name).info())
        for name in ("net.yaml", "explicit.yaml", "net.npz", "net.onnx")
    }
    saves = {
        f"convert, save .{suffix}": (
            f"convert net.yaml out.{suffix} --explicit --force",
            lambda suffix=suffix: net.save(f"out.{suffix}", explicit=True),
        )
        for suffix in ("yaml", "npz", "onnx", "c")
    }
    return loads | saves | {"diff": ("diff net.yaml net.npz", lambda: str(net.diff(copy)))}


def with_rows(net: nnspec.Network, count: int) -> Jobs:
    x = networks.random_rows(net, count)
    target = np.zeros((count, *net.output_shape), net.dtype)
    np.save("x.npy", x)
    np.save("t.npy", target)
    ends = net.trace(x, names=["input", "output"])
    net.save("recorded.npz", record=ends)
    np.savez("dump.npz", **ends)
    recorded, rows = nnspec.load("recorded.npz"), "net.yaml --input x.npy"
    return {
        "eval, call": (f"eval {rows} --output y.npy", lambda: net(x)),
        "verify": ("verify recorded.npz", recorded.verify),
        "compare": ("compare net.yaml dump.npz", lambda: net.compare(ends)),
        "explain": (f"explain {rows}", lambda: str(net.explain(x))),
        "draw": (f"draw {rows} --output net.svg", lambda: net.draw("net.svg", x)),
        "train an epoch": (
            f"train {rows} --target t.npy --epochs 1 --save out.npz --force",
            lambda: net.train(x, target, epochs=1),
        ),
    } | (
        {
            "eval --gradients, trace": (
                f"eval {rows} --target t.npy --layers --gradients --output y.npz",
                lambda: net.trace(x, target, gradients=True),
            )
        }
        if count * sum(node.out.size for node in net.layers) < 1e8  # Else the trace alone takes gigabytes.
        else {}
    )


def timed(jobs: Jobs, suffix: str = "") -> dict[str, str]:
    cells = {}
    for title, (command, call) in jobs.items():
        pair = {"command": python(Path.cwd(), "-m", "nnspec", *command.split()), "call": call}
        first = best_seconds(pair, turns=1)
        seconds = first if max(first.values()) > 3 else best_seconds(pair, turns=3)
        cells[title + suffix] = " / ".join(map(duration, seconds.values()))
    return cells


def column(spec: networks.Spec) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        networks.build(spec | {"loss": "mse"}, "float32").save("net.yaml")
        net = nnspec.load("net.yaml")
        return (
            timed(without_rows(net))
            | timed(with_rows(net, 1), ", 1 row")
            | timed(with_rows(net, MANY), f", {MANY:,} rows")
        )


def run() -> None:
    columns = [column(spec) for spec in NETWORKS.values()]
    heading("command / Python call", *NETWORKS)
    for title in columns[0]:
        row(title, *(cells.get(title, "") for cells in columns))

    heading("command", "whole process")
    for command in ("--help", "new 5 3 3 2", "examples", "schema"):
        row(command, duration(best_seconds({"": python(Path.cwd(), "-m", "nnspec", *command.split())})[""]))
