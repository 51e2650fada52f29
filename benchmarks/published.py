"""One row of .onnx or .tflite files, on one thread, against ONNX Runtime or LiteRT with XNNPACK."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

import nnspec
from benchmarks import networks
from benchmarks.timing import Job, against_the_best, duration, heading, row, times

FREE_LENGTH = 32


def measure(argument: str) -> tuple[float, float]:
    """For a file, with `@` and a shape for each input if it needs `--shape`."""
    name, *written = argument.split("@")
    path, shapes = Path(name), [tuple(map(int, shape.split(","))) for shape in written]
    net, rng = nnspec.load(path, engine="native", threads=1, shapes=shapes or None), np.random.default_rng(0)
    given = {}
    for part in net.input_parts:
        shape = [FREE_LENGTH if length is None else length for length in part.shape]
        # Ones and zeros do for numbers, tokens and masks alike.
        given[part.key] = rng.integers(2, size=shape).astype(part.dtype or net.dtype)
    if path.suffix == ".onnx":
        runtime = networks.session(onnx.load(path), 1)
        feed = onnx_feed(runtime, list(given.values()), shapes)
        peers = networks.onnx_calls(runtime, feed)
        # Some files fix a batch of several rows, and then nnspec takes as many.
        pairs = zip(given.items(), feed.values(), strict=True)
        given = {key: np.stack([row] * (theirs.size // row.size)) for (key, row), theirs in pairs}
    else:
        peers = litert(path, list(given.values()))
    return against_the_best(partial(net, given if len(given) > 1 else next(iter(given.values()))), peers)


def onnx_feed(
    runtime: onnxruntime.InferenceSession, rows: list[np.ndarray], shapes: Sequence[Sequence[int]]
) -> dict[str, np.ndarray]:
    feed = {}
    for place, (end, row_values) in enumerate(zip(runtime.get_inputs(), rows, strict=True)):
        element = onnx.TensorProto.DataType.Value(end.type.removeprefix("tensor(").removesuffix(")").upper())
        known = [length if isinstance(length, int) and length > 0 else None for length in end.shape]
        free = iter([1] * (known.count(None) > 1) + [-1] + [FREE_LENGTH] * len(known))
        shape = shapes[place] if shapes else [length or next(free) for length in known]
        shaped = row_values.reshape(shape) if -1 in shape else np.resize(row_values, shape)
        feed[end.name] = shaped.astype(onnx.helper.tensor_dtype_to_np_dtype(element))
    return feed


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


def run(files: Sequence[str]) -> None:
    heading("one row of", "nnspec", "over its own runtime")
    ratios = []
    for file in files:
        seconds, ratio = measure(file)
        row(file, duration(seconds), times(ratio))
        ratios.append(ratio)
    row("geometric mean", "", times(geometric_mean(ratios)))
