"""What scikit-learn's exporter puts behind a classifier's probabilities: the winning class, and class names."""

from typing import Any

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import Flow, Label
from nnspec.importers.value import Value


@layers("ArgMax", "ai.onnx.ml.Binarizer")
def choose(
    node: Node,
    x: Flow,
    *,
    axis: int = 0,
    keepdims: bool = True,
    select_last_index: int = 0,
    threshold: float = 0.0,
) -> Label:
    refusal = spec_error(
        f"{node}: this operator is supported only beside an output of scores; export those too"
    )
    return Label(x.value, refusal)


def followed(node: Node, inputs: list[Any], label: Label) -> Label:
    """The result of any node on a chosen class. The one that looks it up in a list names the scores."""
    names = inputs[0]
    if (
        node.proto.op_type == "ArrayFeatureExtractor"
        and isinstance(names, np.ndarray)
        and names.dtype.kind != "f"
    ):
        _note(node, label.scores, names.reshape(-1).tolist() if names.size == label.scores.size else [])
    return label


@layers("ai.onnx.ml.ZipMap")
def zip_map(node: Node, x: Flow, *, classlabels_int64s: Any = (), classlabels_strings: Any = ()) -> Flow:
    _note(node, x.value, [*classlabels_int64s, *classlabels_strings])
    return x


def _note(node: Node, scores: Value, classes: list[Any]) -> None:
    names = [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in classes]
    if all(name.strip() for name in names):
        node.scope.classes[scores] = names
