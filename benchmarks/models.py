"""One row of networks in the shapes that people publish, one step of a stream, and the cost of a call."""

from functools import partial

import numpy as np
import onnx

from benchmarks import networks
from benchmarks.timing import against_the_best, best_seconds, duration, heading, row, times


def one_row() -> None:
    heading("one row, float32", "one thread", "over ONNX Runtime", "two threads", "over ONNX Runtime")
    for name, spec in networks.ONE_ROW.items():
        cells = []
        for threads in (1, 2):
            net = networks.build(spec, "float32", engine="native", threads=threads)
            x = networks.random_rows(net, 1)
            peers = networks.onnx_calls(networks.session(networks.exported(net), threads), {"input": x})
            for peer in peers.values():
                networks.assert_close(net(x), peer())
            seconds, ratio = against_the_best(partial(net, x), peers, threads)
            cells += [duration(seconds), times(ratio)]
        row(name, *cells)


def streamed_step(features: int = 8, units: int = 20) -> None:
    """The peer is one LSTM operator, whose state the caller passes back in."""
    net = networks.build(networks.recurrent("lstm", None, features, units), "float32", engine="native")
    graph = (model := networks.exported(net)).graph
    (cell,) = (node for node in graph.node if node.op_type == "LSTM")
    cell.input[:], cell.output[:] = ["x", *cell.input[1:4], "", "h", "c"], ["", "next_h", "next_c"]
    for field in ("node", "input", "output", "value_info"):
        graph.ClearField(field)
    graph.node.append(cell)
    for ends, names in ((graph.input, ("x", "h", "c")), (graph.output, ("next_h", "next_c"))):
        ends.extend(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names)
    run, stream = networks.session(model, 1).run, net.stream()
    frame, zeros = np.ones(features, np.float32), np.zeros((1, 1, units), np.float32)
    feed = {"x": frame[None, None], "h": zeros, "c": zeros}

    def step() -> np.ndarray:
        feed["h"], feed["c"] = run(None, feed)
        return feed["h"]

    for _ in range(3):
        networks.assert_close(stream(frame), step())
    seconds, ratio = against_the_best(partial(stream, frame), {"onnx": step})
    row(f"one streamed step of an LSTM of {units}", duration(seconds), times(ratio), "", "")


def kinds_of_call() -> None:
    net = networks.build(networks.BATCHED["4-24-24-3 ReLU"], "float32", engine="native")
    (x,) = networks.random_rows(net, 1)
    jobs = {
        "an array of float32": partial(net, x),
        "of float64": partial(net, x.astype(np.float64)),
        "a list": partial(net, x.tolist()),
        "its trace": partial(net.trace, x),
    }
    heading("one row of 4-24-24-3 as", *jobs)
    row("time", *map(duration, best_seconds(jobs, threads=1).values()))


def run() -> None:
    one_row()
    streamed_step()
    kinds_of_call()
