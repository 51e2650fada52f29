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
from benchmarks.timing import Job

Array = np.ndarray
Spec = dict[str, Any]


def mlp(sizes: list[int], activation: str, last: str = "identity") -> Spec:
    hidden = [{"units": units, "activation": activation} for units in sizes[1:-1]]
    return {"input": sizes[0], "layers": [*hidden, {"units": sizes[-1], "activation": last}]}


def convnet(shape: list[int], filters: list[int], kernel: int) -> Spec:
    conv = {"type": "conv", "kernel": kernel, "padding": "same", "activation": "relu"}
    stages = [layer for n in filters for layer in (conv | {"filters": n}, {"type": "max_pool", "size": 2})]
    return {"input": shape, "layers": [*stages, {"type": "flatten"}, {"units": 10}]}


def _conv(filters: int, kernel: int, stride: int = 1, **more: Any) -> Spec:
    sizes = {"filters": filters, "kernel": kernel, "stride": stride, "padding": kernel // 2}
    return {"type": "conv", "activation": "relu"} | sizes | more


def resnet(shape: list[int], stem: list[Spec], blocks: list[tuple[int, int]], classes: int) -> Spec:
    """Each block has its filters and its stride."""
    layers = [*stem[:-1], stem[-1] | {"name": "block0"}]
    for n, (filters, stride) in enumerate(blocks, 1):
        skip = f"block{n - 1}"
        layers += [_conv(filters, 3, stride), _conv(filters, 3, name=f"main{n}", activation="identity")]
        if stride > 1:
            layers.append(_conv(filters, 1, stride, name=f"skip{n}", activation="identity") | {"from": skip})
            skip = f"skip{n}"
        layers.append({"type": "add", "from": [f"main{n}", skip], "activation": "relu", "name": f"block{n}"})
    return {"input": shape, "layers": [*layers, {"type": "avg_pool"}, {"units": classes}]}


def mobilenet(side: int, width: int) -> Spec:
    layers, channels = [_conv(width, 3, 2)], width
    for times, stride in [(2, 1), (4, 2), (4, 1), (8, 2), (8, 1), (16, 2), *[(16, 1)] * 5, (32, 2), (32, 1)]:
        layers += [_conv(channels, 3, stride, groups=channels), _conv(channels := times * width, 1)]
    return {"input": [3, side, side], "layers": [*layers, {"type": "avg_pool"}, {"units": 2}]}


def recurrent(kind: str, steps: int | None, features: int, units: int) -> Spec:
    return {"input": [steps, features], "layers": [{"type": kind, "units": units}]}


def encoder(tokens: int, width: int, heads: int) -> Spec:
    wide = [{"units": 4 * width, "activation": "gelu"}, {"units": width}]
    norm = {"type": "layernorm"}
    return {"input": [tokens, width], "layers": [{"type": "attention", "heads": heads}, norm, *wide, norm]}


# The engine is not tuned to the networks that have a star.
BATCHED = {
    "4-24-24-3 ReLU": mlp([4, 24, 24, 3], "relu"),
    "4-10-3 tanh, softmax*": mlp([4, 10, 3], "tanh", "softmax"),
    "17-64-64-6 tanh": mlp([17, 64, 64, 6], "tanh"),
    "30-100-37-1 sigmoid*": mlp([30, 100, 37, 1], "sigmoid", "sigmoid"),
    "48-128-128-12 ReLU": mlp([48, 128, 128, 12], "relu"),
    "784-32-10 ReLU": mlp([784, 32, 10], "relu"),
    "784-256-128-10 ReLU": mlp([784, 256, 128, 10], "relu"),
    "200-500-500-20 ReLU*": mlp([200, 500, 500, 20], "relu"),
    "MNIST conv 8-16, 5×5": convnet([1, 28, 28], [8, 16], 5),
}
ONE_ROW = {
    "ResNet-18, 224×224": resnet(
        [3, 224, 224],
        [_conv(64, 7, 2), {"type": "max_pool", "size": 3, "stride": 2, "padding": 1}],
        [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)],
        1000,
    ),
    "ResNet-8, 32×32*": resnet([3, 32, 32], [_conv(16, 3)], [(16, 1), (32, 2), (64, 2)], 10),
    "MobileNet 0.25, 96×96": mobilenet(96, 8),
    "MobileNet 0.5, 160×160*": mobilenet(160, 16),
    "LSTM of 64, 50 steps": recurrent("lstm", 50, 16, 64),
    "GRU of 32, 100 steps": recurrent("gru", 100, 8, 32),
    "LSTM of 12, 300 steps*": recurrent("lstm", 300, 3, 12),
    "encoder block of 384, 32 tokens": encoder(32, 384, 12),
    "encoder block of 48, 20 tokens*": encoder(20, 48, 4),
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


def exported(net: nnspec.Network) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        net.save(path := Path(folder, "net.onnx"))
        return onnx.load(path)


def session(model: onnx.ModelProto, threads: int) -> onnxruntime.InferenceSession:
    """With ONNX Runtime's default optimizations."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def onnx_calls(runtime: onnxruntime.InferenceSession, feed: dict[str, Array]) -> dict[str, Job]:
    """The plain call, and one that copies the inputs into bound memory and has its outputs written in place."""
    binding, results = runtime.io_binding(), runtime.run(None, feed)
    places = [(array.copy(), array) for array in feed.values()]
    for name, (place, _) in zip(feed, places, strict=True):
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(place))
    for output, result in zip(runtime.get_outputs(), results, strict=True):
        binding.bind_ortvalue_output(output.name, onnxruntime.OrtValue.ortvalue_from_numpy(result))

    def bound() -> Array:
        for place, array in places:
            place[...] = array
        runtime.run_with_iobinding(binding)
        return results[0]

    return {"plain": lambda: runtime.run(None, feed)[0], "bound": bound}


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
