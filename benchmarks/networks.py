"""The networks that are timed, and the same networks in each peer."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

import nnspec

Array = np.ndarray
Spec = dict[str, Any]


def mlp(sizes: list[int], activation: str, last: str = "identity") -> Spec:
    hidden = [{"units": units, "activation": activation} for units in sizes[1:-1]]
    return {"input": sizes[0], "layers": [*hidden, {"units": sizes[-1], "activation": last}]}


def convnet(shape: list[int], filters: list[int], kernel: int) -> Spec:
    conv = {"type": "conv", "kernel": kernel, "padding": "same", "activation": "relu"}
    stages = [layer for n in filters for layer in (conv | {"filters": n}, {"type": "max_pool", "size": 2})]
    return {"input": shape, "layers": [*stages, {"type": "flatten"}, {"units": 10}]}


TUNED = {
    "5-3-3-2 sigmoid": mlp([5, 3, 3, 2], "sigmoid", "sigmoid"),
    "5-50×6-5 ReLU": mlp([5, *[50] * 6, 5], "relu"),
    "17-64-64-6 tanh": mlp([17, 64, 64, 6], "tanh"),
    "784-256-128-10 ReLU": mlp([784, 256, 128, 10], "relu"),
    "MNIST conv 8-16, 5×5": convnet([1, 28, 28], [8, 16], 5),
}
UNTUNED = {
    "4-10-3 tanh, softmax": mlp([4, 10, 3], "tanh", "softmax"),
    "30-100-37-1 sigmoid": mlp([30, 100, 37, 1], "sigmoid", "sigmoid"),
    "200-500-500-20 ReLU": mlp([200, 500, 500, 20], "relu"),
    "CIFAR conv 16-32-64, 3×3": convnet([3, 32, 32], [16, 32, 64], 3),
}


def build(spec: Spec, dtype: str, **settings: Any) -> nnspec.Network:
    init = {"bias": {"type": "uniform", "low": -0.1, "high": 0.1}}
    return nnspec.Network(nnspec.ModelSpec(seed=1, dtype=dtype, init=init, **spec), **settings)


def has_conv(net: nnspec.Network) -> bool:
    return len(net.input_shape) > 1


def random_rows(net: nnspec.Network, count: int) -> Array:
    return np.random.default_rng(0).standard_normal((count, *net.input_shape), net.dtype)


def large_batch(net: nnspec.Network) -> Array:
    return random_rows(net, 1000 if has_conv(net) else 10_000 if net.input_shape[0] > 100 else 100_000)


def session(
    net: nnspec.Network, threads: int, outputs: tuple[str, ...] = ()
) -> Callable[[Array], list[Array]]:
    """ONNX Runtime with its default optimizations. It gives `output`, and then any other `outputs`."""
    with tempfile.TemporaryDirectory() as folder:
        net.save(path := Path(folder, "net.onnx"))
        model = onnx.load(path)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    run = onnxruntime.InferenceSession(model.SerializeToString(), options).run
    return lambda x: run(None, {"input": x})


def in_torch(net: nnspec.Network) -> torch.nn.Sequential:
    nn, modules = torch.nn, list[torch.nn.Module]()
    activations = {"sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU, "softmax": lambda: nn.Softmax(-1)}
    for node in net.layers:
        if node.slots:
            weights, bias = (torch.tensor(net.weights[f"{node.name}.{field}"]) for field in node.slots)
            outs, ins, *kernel = weights.shape
            module = nn.Conv2d(ins, outs, kernel, padding="same") if kernel else nn.Linear(ins, outs)
            module.weight.data, module.bias.data = weights, bias
            modules.append(module)
        else:
            modules.append(nn.Flatten() if node.layer.type == "flatten" else nn.MaxPool2d(2))
        if node.layer.activation.type != "identity":
            modules.append(activations[node.layer.activation.type]())
    return nn.Sequential(*modules).eval().requires_grad_(False)


def in_numpy(net: nnspec.Network) -> Callable[[Array], Array]:
    """Dense layers as a tutorial writes them."""
    activations = {
        "identity": lambda x: x,
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "tanh": np.tanh,
        "relu": lambda x: np.maximum(x, 0),
        "softmax": lambda x: (powers := np.exp(x)) / powers.sum(-1, keepdims=True),
    }
    layers = [
        (
            net.weights[f"{n.name}.weights"].T.copy(),
            net.weights[f"{n.name}.bias"],
            activations[n.layer.activation.type],
        )
        for n in net.layers
    ]

    def forward(x: Array) -> Array:
        for weights, bias, activation in layers:
            x = activation(x @ weights + bias)
        return x

    return forward


def assert_close(ours: Array, theirs: Any) -> None:
    tolerance = 1e-4 if ours.dtype == np.float32 else 1e-9
    np.testing.assert_allclose(ours, np.reshape(theirs, ours.shape), rtol=tolerance, atol=tolerance)
