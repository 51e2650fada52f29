"""Operators that leave the values as they are."""

from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.errors import Problem, spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.arithmetic import TOWARDS_ZERO
from nnspec.importers.onnx.registry import folds, views
from nnspec.importers.onnx.tensors import element_type
from nnspec.importers.onnx.values import (
    Batch,
    Constant,
    Flow,
    Length,
    MixesRows,
    NeedsOneRow,
    Operand,
    OtherType,
    merged,
)
from nnspec.importers.onnx.whole_numbers import reach
from nnspec.typing import DType


@views("Identity")
@folds("Identity")
def identity(node: Node, x: Operand) -> Operand:
    return x


@views("Dropout")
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
def cast(node: Node, x: Operand, *, to: int, saturate: bool = True, round_mode: str = "up") -> Operand:
    return cast_like(node, x, np.empty(0, element_type(to)))


@views("CastLike")
@folds("CastLike")
def cast_like(
    node: Node, x: Operand, like: Operand, *, saturate: bool = True, round_mode: str = "up"
) -> Operand:
    dtype = np.dtype(np.int64) if like.dtype == object else like.dtype
    return converted(node, x, dtype) if isinstance(x, Flow) else _cast_constant(node, x, dtype)


def _cast_constant(node: Node, x: Constant, dtype: DType) -> Constant:
    if x.dtype == object:  # Older exporters carry shapes as floats on the way.
        if dtype.itemsize < 4:
            raise spec_error("it depends on the number of rows")
        plain: Any = {"float32": float, "float64": np.float64}.get(dtype.name, int)
        cells = [n if isinstance(n, Batch) else plain(n) for n in x.flat]
        return np.array(cells, object).reshape(x.shape)
    if "U" in (x.dtype.kind, dtype.kind):
        raise spec_error("computing with text is not supported")
    node.scope.reserve(x.shape if x.dtype != dtype else ())
    return x.astype(dtype, copy=False)


def converted(node: Node, x: Flow, dtype: DType) -> Flow:
    """No layer computes in another float than the network's, so a cast to that only rounds the input."""
    own = node.draft.dtype
    if dtype == x.dtype:
        return x
    loses_digits = dtype.kind == "f" and dtype.itemsize < own.itemsize
    needs_digits = dtype.kind != "f" and x.dtype.kind == "f" and x.dtype.itemsize > own.itemsize
    if loses_digits or needs_digits:
        raise OtherType(Problem(f"a cast from {x.dtype} to {dtype} inside the network is not supported"))
    if dtype.kind == "f":
        return Flow(x.value, x.batch, dtype)
    if dtype.kind == "b":
        return node.formula("x != 0", bool, x=x)
    if x.dtype.kind == "f":
        return node.formula(TOWARDS_ZERO.format("x"), dtype, x=x)
    if dtype == np.int32 and x.dtype == np.int64 and x.value.source < 0:
        return replace(x, dtype=dtype)  # Tokens. An input too large for this is too large for any table.
    if not np.can_cast(x.dtype, dtype) and (dtype.kind == "u" or reach(x) > np.iinfo(dtype).max):
        raise spec_error(f"a cast from {x.dtype} to {dtype} may overflow, which is not supported")
    return replace(x, dtype=dtype, reach=reach(x))


@views("Shape")
def shape(node: Node, x: Flow, *, start: int = 0, end: int | None = None) -> Constant:
    return _cells(node.lengths(x)[start:end])


@views("Size")
def size(node: Node, x: Flow) -> Constant:
    return _cells([merged(node.lengths(x))]).reshape(())


@views("Reshape")
def reshape(node: Node, x: Flow, shape: list[Length], *, allowzero: bool = False) -> Flow:
    own = node.lengths(x)
    wanted = [own[axis] if n == 0 and axis < x.rank and not allowzero else n for axis, n in enumerate(shape)]
    y = node.reshape(x, wanted, in_turns=True)
    return _as_layer(node, x, y, "reshape", shape=y.shape[1:])


@views("Flatten")
def flatten(node: Node, x: Flow, *, axis: int = 1) -> Flow:
    own, axis = node.lengths(x), axis if axis == x.rank else x.axis(axis)
    return _as_layer(node, x, node.reshape(x, [merged(own[:axis]), merged(own[axis:])]), "flatten")


@views("Transpose")
def transpose(node: Node, x: Flow, *, perm: list[int] | None = None) -> Flow:
    axes = perm or list(reversed(range(x.rank)))
    y = x.transpose(axes)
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
    if (source := y.value.source) >= 0 and y.value.in_order:
        entry = node.draft.entries[source]
        if entry.layer.type == "attention" and not entry.sealed:
            return y  # It only puts that layer's heads side by side.
    return y.holding(node.draft.reshape(node.draft.layer(type, node.row(x), **fields), y.shape))


def _cells(lengths: list[Length]) -> Constant:
    if any(isinstance(n, int) and n > np.iinfo(np.int64).max for n in lengths):
        raise spec_error("damaged: with so many rows, its result does not fit in 64 bits")
    return np.array(lengths, object if any(isinstance(n, Batch) for n in lengths) else np.int64)
