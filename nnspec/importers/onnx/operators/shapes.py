"""Operators that leave the values as they are."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.registry import folds, layers, views
from nnspec.importers.onnx.tensors import element_type
from nnspec.importers.onnx.values import Batch, Constant, Flow, Length, MixesRows, NeedsOneRow
from nnspec.typing import DType


@views("Identity")
@folds("Identity")
def identity(node: Node, x: Flow | Constant) -> Flow | Constant:
    return x


@layers("Dropout")
def dropout(
    node: Node,
    x: Flow,
    ratio: float = 0.5,
    training_mode: Constant | None = None,
    *,
    is_test: bool = False,
    seed: int = 0,
) -> Flow:
    training = not is_test if node.opset < 7 else training_mode is not None and training_mode.any()
    if training and ratio:
        raise spec_error("it is in training mode; export the model for inference, as after model.eval()")
    return x


@views("Cast")
@folds("Cast")
def cast(node: Node, x: Flow | Constant, *, to: int, saturate: bool = True, round_mode: str = "up") -> Any:
    return (
        _cast(node, x, element_type(to)) if isinstance(x, Flow) else _cast_constant(node, x, element_type(to))
    )


@views("CastLike")
@folds("CastLike")
def cast_like(
    node: Node, x: Flow | Constant, like: Flow | Constant, *, saturate: bool = True, round_mode: str = "up"
) -> Any:
    dtype = np.dtype(np.int64) if like.dtype == object else like.dtype
    return _cast(node, x, dtype) if isinstance(x, Flow) else _cast_constant(node, x, dtype)


def _cast_constant(node: Node, x: Constant, dtype: DType) -> Constant:
    if x.dtype == object:  # Older exporters carry shapes as floats on the way.
        if dtype.itemsize < 4:
            raise spec_error("it depends on the number of rows")
        cells = [n if isinstance(n, Batch) else float(n) if dtype.kind == "f" else int(n) for n in x.flat]
        return np.array(cells, object).reshape(x.shape)
    if "U" in (x.dtype.kind, dtype.kind):
        raise spec_error("computing with text is not supported")
    node.scope.reserve(x.shape if x.dtype != dtype else ())
    return x.astype(dtype, copy=False)


def _cast(node: Node, x: Flow, dtype: DType) -> Flow:
    draft = node.draft
    untouched = not draft.entries and not node.scope.cast
    if dtype in (np.float32, np.float64) and dtype != x.dtype and untouched:
        # A cast at the very start says what the network computes in; rows are rounded to that anyway.
        draft.dtype, node.scope.cast = dtype, True
    elif dtype != x.dtype and (dtype.kind != "f" or dtype.itemsize < draft.dtype.itemsize):
        raise spec_error(f"a cast from {x.dtype} to {dtype} inside the network is not supported")
    return replace(x, dtype=dtype)


@views("Shape")
def shape(node: Node, x: Flow, *, start: int = 0, end: int | None = None) -> Constant:
    return _cells(node.lengths(x)[start:end])


@views("Size")
def size(node: Node, x: Flow) -> Constant:
    return _cells([_product(node.lengths(x))]).reshape(())


@views("Reshape")
def reshape(node: Node, x: Flow, shape: list[Length], *, allowzero: bool = False) -> Flow:
    own = node.lengths(x)
    wanted = [own[axis] if n == 0 and axis < x.rank and not allowzero else n for axis, n in enumerate(shape)]
    y = node.reshape(x, wanted)
    return _as_layer(node, x, y, "reshape", shape=y.shape[1:])


@views("Flatten")
def flatten(node: Node, x: Flow, *, axis: int = 1) -> Flow:
    own, axis = node.lengths(x), axis if axis == x.rank else x.axis(axis)
    return _as_layer(node, x, node.reshape(x, [_product(own[:axis]), _product(own[axis:])]), "flatten")


@views("Transpose")
def transpose(node: Node, x: Flow, *, perm: list[int] | None = None) -> Flow:
    axes = perm or list(reversed(range(x.rank)))
    y = x.transposed(axes)
    return _as_layer(node, x, y, "transpose", axes=[axis - 1 for axis in axes[1:]]) if axes[:1] == [0] else y


@views("Squeeze")
def squeeze(node: Node, x: Flow, axes: list[int] | None = None) -> Flow:
    own = node.lengths(x)
    gone = {x.axis(axis) for axis in axes} if axes else {axis for axis, n in enumerate(own) if n == 1}
    if x.batch in gone:
        raise NeedsOneRow if isinstance(node.scope.rows, Batch) else MixesRows
    return node.reshape(x, [n for axis, n in enumerate(own) if axis not in gone])


@views("Unsqueeze")
def unsqueeze(node: Node, x: Flow, axes: list[int]) -> Flow:
    rank, own = x.rank + len(axes), iter(node.lengths(x))
    added = {axis % rank for axis in axes if -rank <= axis < rank}
    if len(added) != len(axes):
        raise spec_error(f"its axes do not fit an input with {x.rank} axes")
    return node.reshape(x, [1 if axis in added else next(own) for axis in range(rank)])


def _as_layer(node: Node, x: Flow, y: Flow, type: str, **fields: Any) -> Flow:
    """`y`, which is `x` rearranged. In an export of ours that was a layer, and becomes one again."""
    if not node.traced or min(x.rank, y.rank) < 2 or not x.shape[0] == y.shape[0] == 1:
        return y
    return y.holding(node.draft.reshape(node.draft.layer(type, node.row(x), **fields), y.shape))


def _product(lengths: list[Length]) -> Length:
    plain = math.prod(n for n in lengths if isinstance(n, int))
    return next((n * plain for n in lengths if isinstance(n, Batch)), plain)


def _cells(lengths: list[Length]) -> Constant:
    if any(isinstance(n, int) and n > np.iinfo(np.int64).max for n in lengths):
        raise spec_error("damaged: with so many rows, its result does not fit in 64 bits")
    return np.array(lengths, object if any(isinstance(n, Batch) for n in lengths) else np.int64)
