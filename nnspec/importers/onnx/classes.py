"""A classifier's winning class, where the file gives it beside the scores. It says nothing new, but may name them."""

from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

from onnx import GraphProto, NodeProto, TensorProto

_CLASS_TYPES = (TensorProto.INT32, TensorProto.INT64, TensorProto.STRING, TensorProto.BOOL)
_CHOOSING = ("ArgMax", "Binarizer")
_LOOKING_UP = ("ArrayFeatureExtractor", "Gather")
_PASSING = (
    "Identity",
    "Cast",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "LabelEncoder",
    "CategoryMapper",
)
_RESCORING = (*_PASSING, "Softmax", "LogSoftmax", "Sigmoid", "Exp", "Normalizer", "ZipMap")


class Label(NamedTuple):
    scores: str
    """The output that it follows from."""
    classes: str | None
    """The tensor in which its index is looked up."""


def labels(graph: GraphProto) -> dict[str, Label]:
    """The outputs that are such classes."""
    makers = {name: node for node in graph.node for name in node.output}
    outputs = [output.name for output in graph.output]
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {
        name: a.t for name, node in makers.items() if node.op_type == "Constant" for a in node.attribute
    }
    lists = {name for name, t in stored.items() if len(t.dims) == 1 and t.data_type in _CLASS_TYPES}
    choices = {name: choice for name in outputs if (choice := _choice(makers, name, lists))}
    others = [name for name in outputs if name not in choices]
    shown = {source: name for name in others for source in _chain(makers, name, _RESCORING)}
    found = {}
    for name, (scores, classes) in choices.items():
        beside = [shown[source] for source in _chain(makers, scores, _RESCORING) if source in shown]
        if beside:
            found[name] = Label(beside[0], classes)
    return found


def class_names(classes: list[Any]) -> list[str] | None:
    names = [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in classes]
    return names if all(name.strip() for name in names) and len(set(names)) == len(names) else None


def _choice(makers: Mapping[str, NodeProto], name: str, lists: Container[str]) -> Label | None:
    *_, name = _chain(makers, name, _PASSING)
    classes, node = None, makers.get(name)
    if node and node.op_type in _LOOKING_UP and len(node.input) == 2 and node.input[0] in lists:
        *_, name = _chain(makers, node.input[1], _PASSING)
        classes, node = node.input[0], makers.get(name)
    if node and node.op_type == "LinearClassifier" and node.output[1:] and name == node.output[0]:
        return Label(node.output[1], classes)
    return Label(node.input[0], classes) if node and node.op_type in _CHOOSING and node.input else None


def _chain(makers: Mapping[str, NodeProto], name: str, operators: tuple[str, ...]) -> Iterator[str]:
    """A tensor, and the first few from which these operators lead to it."""
    for _ in range(20):
        yield name
        node = makers.get(name)
        if not node or not node.input or node.op_type not in operators:
            return
        name = node.input[0]
