"""A network's output, for a large batch and for one row a call."""

from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import nnspec
from benchmarks import networks
from benchmarks.timing import Job, best_seconds, heading, ratios, row

CHUNK_BYTES = 1 << 18
"""The widest layer of one chunk, for ONNX Runtime in pieces that fit the cache."""


def jobs(net: nnspec.Network, x: np.ndarray, threads: int) -> dict[str, Job]:
    session, module = networks.session(net, threads), networks.in_torch(net)
    rows = max(8, threads * CHUNK_BYTES // (max(node.out.size for node in net.layers) * x.itemsize))
    found: dict[str, Job] = {"nnspec": partial(net, x), "plain": partial(session, x)}
    if len(x) > 1:
        found["chunks"] = lambda: np.concatenate(
            [session(x[i : i + rows])[0] for i in range(0, len(x), rows)]
        )
    found["torch"] = lambda: module(torch.from_numpy(x)).numpy()
    if not networks.has_conv(net):
        found["numpy"] = partial(networks.in_numpy(net), x)
    return found


def table(title: str, threads: int, one_row: bool) -> None:
    heading(title, "dtype", "nnspec", "ONNX Runtime", *["in chunks"] * (not one_row), "PyTorch", "NumPy")
    torch.set_num_threads(threads)
    for name, spec in (networks.TUNED | networks.UNTUNED).items():
        for dtype in ("float32", "float64"):
            net = networks.build(spec, dtype, threads=threads)
            if dtype == "float64" and networks.has_conv(net):
                continue  # ONNX Runtime has no kernel for it.
            x = networks.random_rows(net, 1) if one_row else networks.large_batch(net)
            timed = jobs(net, x, threads)
            for job in timed.values():
                networks.assert_close(net(x), job())
            with threadpool_limits(threads), torch.inference_mode():
                seconds = best_seconds(timed, turns=10)
            row(name if one_row else f"{name}, {len(x):,} rows", dtype, *ratios(seconds))


def run() -> None:
    for threads, words in ((1, "one thread"), (2, "two threads")):
        table(f"large batch, {words}", threads, one_row=False)
        table(f"one row a call, {words}", threads, one_row=True)
