"""One row of .onnx or .tflite files, on one thread, against ONNX Runtime or LiteRT with XNNPACK."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
from ai_edge_litert.interpreter import Interpreter

import nnspec
from benchmarks import networks
from benchmarks.timing import Job, against_the_best, duration, heading, row, times

FREE_LENGTH = 32


def measure(path: Path) -> tuple[float, float]:
    net, rng = nnspec.load(path, engine="native", threads=1), np.random.default_rng(0)
    given = {}
    for part in net.input_parts:
        shape = [FREE_LENGTH if length is None else length for length in part.shape]
        # Ones and zeros do for numbers, tokens and masks alike.
        given[part.key] = rng.integers(2, size=shape).astype(part.dtype or net.dtype)
    ours = partial(net, given if len(given) > 1 else next(iter(given.values())))
    peers = (onnx_runtime if path.suffix == ".onnx" else litert)(path, list(given.values()))
    return against_the_best(ours, peers)


def onnx_runtime(path: Path, arrays: list[np.ndarray]) -> dict[str, Job]:
    runtime, feed = networks.session(onnx.load(path), 1), {}
    for end, array in zip(runtime.get_inputs(), arrays, strict=True):
        element = onnx.TensorProto.DataType.Value(end.type.removeprefix("tensor(").removesuffix(")").upper())
        known = [length if isinstance(length, int) and length > 0 else None for length in end.shape]
        free = iter([1] * (known.count(None) > 1) + [-1] + [FREE_LENGTH] * len(known))
        shaped = array.reshape([length or next(free) for length in known])
        feed[end.name] = shaped.astype(onnx.helper.tensor_dtype_to_np_dtype(element))
    return networks.onnx_calls(runtime, feed)


def litert(path: Path, arrays: list[np.ndarray]) -> dict[str, Job]:
    runtime = Interpreter(str(path), num_threads=1)
    runtime.allocate_tensors()
    ends = zip(runtime.get_input_details(), arrays, strict=True)
    feed = [(end["index"], array.reshape(end["shape"]).astype(end["dtype"])) for end, array in ends]
    outputs = [end["index"] for end in runtime.get_output_details()]

    def call() -> list[np.ndarray]:
        for index, array in feed:
            runtime.set_tensor(index, array)
        runtime.invoke()
        return [runtime.get_tensor(index) for index in outputs]

    return {"litert": call}


def run(paths: Sequence[Path]) -> None:
    heading("one row of", "nnspec", "over its own runtime")
    ratios = []
    for path in paths:
        seconds, ratio = measure(path)
        row(str(path), duration(seconds), times(ratio))
        ratios.append(ratio)
    row("geometric mean", "", times(geometric_mean(ratios)))
