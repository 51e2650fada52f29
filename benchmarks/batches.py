"""A network's output at every size of batch, against the fastest way to call the fastest peer."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import nnspec
from benchmarks import networks
from benchmarks.chart import draw
from benchmarks.timing import against_the_best, heading, row, times

SIZES = (1, 2, 3, 5, 9, 16, 33, 64, 65, 150, 256, 1024, 4096, 10_000)
CHUNK_BYTES = 1 << 18
"""The widest layer of one chunk, for ONNX Runtime in pieces that fit the cache."""


def sweep(net: nnspec.Network, threads: int, sizes: tuple[int, ...]) -> Iterator[tuple[int, float]]:
    runtime, module = networks.session(networks.exported(net), threads), networks.in_torch(net)
    chunk = max(8, threads * CHUNK_BYTES // (max(node.out.size for node in net.layers) * net.dtype.itemsize))

    def in_chunks(x: np.ndarray) -> np.ndarray:
        pieces = (runtime.run(None, {"input": x[i : i + chunk]})[0] for i in range(0, len(x), chunk))
        return np.concatenate(list(pieces))

    torch.set_num_threads(threads)
    for rows in (size for size in sizes if size <= len(networks.large_batch(net))):
        x = networks.random_rows(net, rows)
        peers = networks.onnx_calls(runtime, {"input": x}) | {"torch": partial(module, torch.from_numpy(x))}
        if rows > chunk:
            peers["chunks"] = partial(in_chunks, x)
        if not networks.has_conv(net):
            peers["numpy"] = partial(networks.in_numpy(net), x)
        for peer in peers.values():
            networks.assert_close(net(x), np.asarray(peer()))
        with threadpool_limits(threads), torch.inference_mode():
            yield rows, against_the_best(partial(net, x), peers, threads)[1]


def run() -> None:
    heading("network", "one row", "mean", "least", "mean, float64", "10,000 rows, two threads")
    lines = {}
    for name, spec in networks.BATCHED.items():

        def measure(
            dtype: str, threads: int, sizes: tuple[int, ...], spec: networks.Spec = spec
        ) -> dict[int, float]:
            return dict(sweep(networks.build(spec, dtype, engine="native", threads=threads), threads, sizes))

        lines[name] = ratios = measure("float32", 1, SIZES)
        worst = min(ratios, key=ratios.__getitem__)
        cells = [
            times(ratios[1]),
            times(geometric_mean(ratios.values())),
            f"{times(ratios[worst])} at {worst:,}",
        ]
        if isinstance(spec["input"], int):  # ONNX Runtime has no convolution in float64.
            others = (measure("float64", 1, SIZES[::2]), measure("float32", 2, SIZES[-1:]))
            cells += [times(geometric_mean(each.values())) for each in others]
        row(name, *cells, *[""] * (5 - len(cells)))
    draw(lines, Path(__file__).parents[1] / "docs" / "speed.svg")
