"""Opening a model: its size, its operator sets, its own functions and the order of its nodes."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, NodeProto, inliner

from nnspec import limits
from nnspec.errors import FileError
from nnspec.files import reading
from nnspec.formats.onnx.tensors import cells

OLDEST_OPSET = 6

_WEIGHTED = ("Gemm", "MatMul", "Conv", "BatchNormalization", "LayerNormalization", "MaxPool", "AveragePool")
_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Elu", "Selu", "Softplus", "Softmax", "Gelu")


def open_model(path: Path) -> ModelProto:
    with reading(path, "ONNX"):
        limits.ONNX_BYTES.check(path.stat().st_size, path)
        model = onnx.load_model_from_string(path.read_bytes())
    if not model.graph.output:
        raise FileError(f"{path}: not a readable ONNX file: it holds no graph with an output")
    limits.NODES.check(_count_inlined(model, path), path)
    if model.functions:
        with reading(path, "ONNX"):
            model = inliner.inline_local_functions(model)
    version, newest = opsets(model).get("", 1), onnx.defs.onnx_opset_version()
    if version < OLDEST_OPSET and any(node.domain in ("", "ai.onnx") for node in model.graph.node):
        raise FileError(f"{path}: opset {version} is older than {OLDEST_OPSET}; export the model again")
    if version > newest:
        raise FileError(f"{path}: opset {version} is newer than {newest}; run `pip install --upgrade onnx`")
    # A layer has at most one operator of each group, so this refuses a huge graph before it is walked.
    counts = Counter(node.op_type for node in model.graph.node)
    limits.LAYERS.check(max(sum(counts[op] for op in group) for group in (_WEIGHTED, _ACTIVATIONS)), path)
    limits.PARAMETERS.check(cells(model.graph.initializer), path)
    return model


def opsets(model: ModelProto) -> dict[str, int]:
    return {domain(entry.domain): entry.version for entry in model.opset_import}


def domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def in_order(graph: GraphProto) -> list[NodeProto]:
    """Each node after those that it reads, and otherwise as the file lists them. A cycle is left out."""
    nodes = list(graph.node)
    made = {name for node in nodes for name in node.output if name}
    waiting = [made.intersection(node.input) for node in nodes]
    readers = defaultdict(list)
    for index, names in enumerate(waiting):
        for name in names:
            readers[name].append(index)
    ready, ordered = [index for index, names in enumerate(waiting) if not names], []
    while ready:
        ordered.append(node := nodes[heapq.heappop(ready)])
        for name in node.output:
            for index in readers.pop(name, ()):
                waiting[index].remove(name)
                if not waiting[index]:
                    heapq.heappush(ready, index)
    return ordered


def _count_inlined(model: ModelProto, path: Path) -> int:
    """How many nodes the graph has once each call of a function is replaced by its body."""
    limits.NODES.check(len(model.graph.node), path)
    bodies: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for function in model.functions:
        bodies[domain(function.domain), function.name] += _calls(function.node)
    sizes: dict[tuple[str, str], int] = {}
    try:
        for name in TopologicalSorter(bodies).static_order():
            sizes[name] = min(1 + _total(bodies.get(name, ()), sizes), 10**30)
    except CycleError:
        raise FileError(f"{path}: damaged: one of its functions calls itself") from None
    return _total(list(_calls(model.graph.node)), sizes)


def _calls(nodes: Sequence[NodeProto]) -> Iterator[tuple[str, str]]:
    for node in nodes:
        yield domain(node.domain), node.op_type
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _calls(graph.node)


def _total(calls: Sequence[tuple[str, str]], sizes: Mapping[tuple[str, str], int]) -> int:
    return sum(sizes.get(call, 1) for call in calls)
