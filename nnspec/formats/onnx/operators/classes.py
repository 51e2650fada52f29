"""What scikit-learn's exporter puts behind a classifier's probabilities: the winning class, and class names."""

from typing import Any

from nnspec.errors import mistake
from nnspec.formats.onnx.node import Node
from nnspec.formats.onnx.registry import labels, layers
from nnspec.formats.onnx.values import Constant, Flow, Label


@layers("ArgMax", "ai.onnx.ml.Binarizer")
def choose(
    node: Node,
    x: Flow,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
    threshold: float = 0.0,
) -> Label:
    refusal = mistake(
        f"{node}: a chosen class cannot be computed with or be the only output; export the scores"
    )
    return Label(x.value, refusal)


@labels("ai.onnx.ml.ArrayFeatureExtractor")
def name_classes(node: Node, classes: Constant, label: Label) -> Label:
    node.scope.classes[label.scores] = _names(classes.reshape(-1).tolist())
    return label


@labels("Identity", "Reshape", "Cast")
def pass_on(
    node: Node, label: Label, shape: Any = None, *, to: int = 0, allowzero: int = 0, saturate: int = 1
) -> Label:
    return label


@layers("ai.onnx.ml.ZipMap")
def zip_map(node: Node, x: Flow, *, classlabels_int64s: Any = (), classlabels_strings: Any = ()) -> Flow:
    node.scope.classes[x.value] = _names([*classlabels_int64s, *classlabels_strings])
    return x


def _names(classes: list[Any]) -> list[str]:
    return [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in classes]
