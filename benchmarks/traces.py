"""Every layer's values for a batch, on one thread."""

from functools import partial

import numpy as np
import onnx
import torch

import nnspec
from benchmarks import networks
from benchmarks.timing import best_seconds, heading, ratios, row


def measure(net: nnspec.Network, x: np.ndarray) -> dict[str, float]:
    names = tuple(net.trace(x[:1]))[1:-1]
    model, module, seen = networks.exported(net), networks.in_torch(net), []
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names[:-1])
    session = partial(networks.session(model, 1).run, None, {"input": x})
    for part in module:
        part.register_forward_hook(lambda _, __, output: seen.append(output))

    def hooked() -> list[np.ndarray]:
        module(torch.from_numpy(x))
        return [seen.pop(0).numpy() for _ in module]

    trace, (output, *inner) = net.trace(x), session()
    for name, *theirs in zip(names, [*inner, output], hooked(), strict=True):
        for values in theirs:
            networks.assert_close(trace[name], values)
    del trace, output, inner
    return best_seconds({"nnspec": lambda: net.trace(x), "onnx": session, "torch": hooked})


def run() -> None:
    heading("every layer's values, float32", "nnspec", "ONNX Runtime, all outputs", "PyTorch, hooks")
    torch.set_num_threads(1)
    for name, spec in networks.BATCHED.items():
        net = networks.build(spec, "float32", threads=1)
        x = networks.large_batch(net)
        row(f"{name}, {len(x):,} rows", *ratios(measure(net, x)))
