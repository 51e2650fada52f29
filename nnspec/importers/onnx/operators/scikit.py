"""The operators of `ai.onnx.ml` that skl2onnx writes round a network."""

import math
from typing import Any

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers.onnx.classes import class_names
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.arithmetic import add, multiply, subtract
from nnspec.importers.onnx.operators.indexing import gather
from nnspec.importers.onnx.operators.linear import matmul
from nnspec.importers.onnx.operators.norms import unit_length
from nnspec.importers.onnx.operators.reductions import reduced
from nnspec.importers.onnx.operators.selection import concat
from nnspec.importers.onnx.operators.shapes import converted
from nnspec.importers.onnx.registry import layers, views
from nnspec.importers.onnx.values import Constant, Floats, Flow
from nnspec.importers.onnx.whole_numbers import is_whole

_FLOAT = np.dtype(np.float32)
_TRANSFORMS = {"NONE": "identity", "LOGISTIC": "sigmoid", "SOFTMAX": "softmax"}


@views("ai.onnx.ml.FeatureVectorizer")
def columns(node: Node, *parts: Flow, inputdimensions: list[int]) -> Flow:
    tables = [node.with_rank(converted(node, x, _FLOAT), 2) for x in parts]
    if [x.shape[1:] for x in tables] != [(n,) for n in inputdimensions]:
        raise spec_error(f"inputdimensions = {quoted(inputdimensions)} does not fit its inputs")
    return concat(node, *tables, axis=1)


@views("ai.onnx.ml.ArrayFeatureExtractor")
def features(node: Node, x: Flow, indices: Constant) -> Flow:
    return gather(node, node.with_rank(x, 2), indices.reshape(-1), axis=-1)


@layers("ai.onnx.ml.Imputer")
def imputer(node: Node, x: Flow, *, imputed_value_floats: Floats, replaced_value_float: float = 0.0) -> Flow:
    is_missing = "x != x" if math.isnan(replaced_value_float) else "x == missing"
    if imputed_value_floats.shape not in ((1,), x.shape[x.rank > 1 :]):
        raise spec_error("it needs one value to impute, or one for each column of a table")
    return node.formula(
        f"where({is_missing}, fill, x)", x=x, fill=imputed_value_floats, missing=replaced_value_float
    )


@layers("ai.onnx.ml.Scaler", whole=True)
def scaler(node: Node, x: Flow, *, offset: Floats, scale: Floats) -> Flow:
    x = converted(node, x, _FLOAT) if is_whole(x) else x
    return multiply(node, subtract(node, x, offset.astype(x.dtype)), scale.astype(x.dtype))


@layers("ai.onnx.ml.Normalizer")
def normalizer(node: Node, x: Flow, *, norm: str = "MAX") -> Flow:
    if norm not in ("MAX", "L1", "L2") or x.rank > 2:
        raise spec_error(f"norm = {quoted(norm)} is not supported for {x.rank} axes")
    if norm == "MAX":
        return node.formula("x / where(top == 0, 1, top)", x=x, top=reduced(node, x, "max", [-1]))
    return unit_length(node, x, p=int(norm[1]))


@layers("ai.onnx.ml.Binarizer")
def binarizer(node: Node, x: Flow, *, threshold: float = 0.0) -> Flow:
    return node.formula("x > threshold", x=x, threshold=threshold)


@layers("ai.onnx.ml.LinearRegressor")
def regressor(
    node: Node,
    x: Flow,
    *,
    coefficients: Floats,
    intercepts: Floats | None = None,
    targets: int = 1,
    post_transform: str = "NONE",
) -> Flow:
    x = node.with_rank(x, 2)
    if x.rank > 2 or coefficients.size != targets * x.shape[1]:
        raise spec_error(f"its coefficients do not fit an input of shape {list(x.shape)}")
    if post_transform not in _TRANSFORMS or (targets == 1 and post_transform != "NONE"):
        raise spec_error(f"post_transform = {quoted(post_transform)} is not supported")
    y = matmul(node, x, coefficients.astype(x.dtype).reshape(targets, -1).T)
    y = y if intercepts is None else add(node, y, intercepts.astype(x.dtype))
    return node.activate(y, _TRANSFORMS[post_transform])


@layers("ai.onnx.ml.LinearClassifier")
def classifier(
    node: Node,
    x: Flow,
    *,
    classlabels_ints: Any = (),
    classlabels_strings: Any = (),
    multi_class: int = 0,
    coefficients: Floats,
    intercepts: Floats | None = None,
    post_transform: str = "NONE",
) -> list[Flow | None]:
    classes = [*classlabels_ints, *classlabels_strings]
    scores = regressor(
        node,
        x,
        coefficients=coefficients,
        intercepts=intercepts,
        targets=len(classes),
        post_transform=post_transform,
    )
    return [None, _named(node, scores, classes)]


@layers("ai.onnx.ml.ZipMap")
def zip_map(node: Node, x: Flow, *, classlabels_int64s: Any = (), classlabels_strings: Any = ()) -> Flow:
    return _named(node, x, [*classlabels_int64s, *classlabels_strings])


def _named(node: Node, scores: Flow, classes: list[Any]) -> Flow:
    if names := class_names(classes):
        node.scope.classes[scores.value] = names
    return scores
