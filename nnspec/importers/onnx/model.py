"""Opening a model: its size, its operator sets, its own functions and the order of its nodes."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, inliner

from nnspec import limits
from nnspec.errors import FileError
from nnspec.files import reading, unpacking
from nnspec.importers.onnx.tensors import cells

OLDEST_OPSET = 6

WEIGHTED = ("Gemm", "MatMul", "Conv", "BatchNormalization", "LayerNormalization", "MaxPool", "AveragePool")
_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Elu", "Selu", "Softplus", "Softmax", "Gelu")


def open_model(path: Path) -> ModelProto:
    with unpacking(path, "ONNX", limits.ONNX_BYTES) as plain:
        limits.ONNX_BYTES.check(plain.stat().st_size, path)
        try:
            model = onnx.load_model_from_string(plain.read_bytes())
        except DecodeError:
            raise ValueError("it is cut short, as an unfinished download is, or damaged") from None
        if not model.graph.output:
            raise ValueError("it holds no graph with an output")
    limits.NODES.check(len(model.graph.node), path)
    if model.functions:
        _check_inlined(model, path)
        _pass_defaults(model, path)
        with reading(path, "ONNX"):
            model = inliner.inline_local_functions(model)
    version, newest = opsets(model).get("", 1), onnx.defs.onnx_opset_version()
    if version < OLDEST_OPSET and any(node.domain in ("", "ai.onnx") for node in model.graph.node):
        raise FileError(f"{path}: opset {version} is older than {OLDEST_OPSET}; export the model again")
    if version > newest:
        raise FileError(f"{path}: opset {version} is newer than {newest}; run `pip install --upgrade onnx`")
    # A layer has at most one operator of each group, so this refuses a huge graph before it is walked.
    counts = Counter(node.op_type for node in model.graph.node)
    limits.LAYERS.check(max(sum(counts[op] for op in group) for group in (WEIGHTED, _ACTIVATIONS)), path)
    limits.PARAMETERS.check(cells(model.graph.initializer), path)
    return model


def data_files(path: Path) -> set[str]:
    """The files in which a model keeps its larger tensors, as it names them."""
    graph = open_model(path).graph
    attributes = [attribute for node in nested(graph.node) for attribute in node.attribute]
    tensors = chain(graph.initializer, *((a.t, *a.g.initializer) for a in attributes))
    return {str(entry.value) for t in tensors for entry in t.external_data if entry.key == "location"}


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


def needed_for(graph: GraphProto, outputs: Iterable[str]) -> set[str]:
    """These tensors, and all that they depend on."""
    makers = {name: node for node in graph.node for name in node.output}
    needed, pending = set[str](), list(outputs)
    while pending:
        needed.add(name := pending.pop())
        if node := makers.get(name):
            for output in node.output:
                makers.pop(output, None)
            for inner in nested([node]):
                pending += filter(None, inner.input)
                pending += (end.name for attribute in inner.attribute for end in attribute.g.output)
    return needed


def _check_inlined(model: ModelProto, path: Path) -> None:
    """Check the size that the graph will have once each call of a function is replaced by its body."""
    main = list(nested(model.graph.node))
    bodies: dict[tuple[str, str], list[NodeProto]] = defaultdict(list)
    for function in model.functions:
        bodies[domain(function.domain), function.name] += nested(function.node)
    try:
        callees_first = list(
            TopologicalSorter({f: map(_called, body) for f, body in bodies.items()}).static_order()
        )
    except CycleError:
        raise FileError(f"{path}: damaged: one of its functions calls itself") from None

    def total(weight: Callable[[NodeProto], int]) -> int:
        sizes: dict[tuple[str, str], int] = {}
        for function in filter(bodies.__contains__, callees_first):
            sizes[function] = min(sum(weight(n) + sizes.get(_called(n), 0) for n in bodies[function]), 10**30)
        return sum(weight(n) + sizes.get(_called(n), 0) for n in main)

    limits.NODES.check(total(lambda node: 1), path)
    passed = [a for node in chain(main, *bodies.values()) if _called(node) in bodies for a in node.attribute]
    passed += [a for function in model.functions for a in function.attribute_proto]
    if any(a.g.node or a.graphs for a in passed):
        raise FileError(f"{path}: a graph as the attribute of a function is not supported")
    largest = max((a.ByteSize() for a in passed), default=0)
    limits.ONNX_BYTES.check(
        total(lambda node: node.ByteSize() + largest * sum(bool(a.ref_attr_name) for a in node.attribute)),
        path,
    )


def _pass_defaults(model: ModelProto, path: Path) -> None:
    """The inliner forgets the defaults of a function's attributes, so each call states them."""
    defaults = {}
    for function in model.functions:
        used = {a.ref_attr_name for node in nested(function.node) for a in node.attribute}
        key = domain(function.domain), function.name, function.overload
        defaults[key] = [a for a in function.attribute_proto if a.name in used]
    for caller in (model.graph, *model.functions):
        optional = set(getattr(caller, "attribute", ()))
        for node in nested(caller.node):
            given = {a.name: a for a in node.attribute}
            for default in defaults.get((*_called(node), node.overload), ()):
                if default.name not in given:
                    node.attribute.append(default)
                elif given[default.name].ref_attr_name in optional:
                    raise FileError(f"{path}: a default behind another function's attribute is not supported")


def _called(node: NodeProto) -> tuple[str, str]:
    return domain(node.domain), node.op_type


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from nested(graph.node)
