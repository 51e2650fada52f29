"""Sums, means, extremes and norms along some axes."""

import math

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.onnx.frame import Frame
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import Flow, Ints
from nnspec.importers.onnx.whole_numbers import bounded, reach
from nnspec.importers.value import inverse

_POOLS = {"mean": "avg_pool", "max": "max_pool"}
SUMS = {
    "ReduceL1": ("abs(x)", None),
    "ReduceL2": ("x ** 2", "sqrt(x)"),
    "ReduceLogSum": (None, "log(x)"),
    "ReduceSumSquare": ("x ** 2", None),
}
"""The formulas before and after the sum."""


@layers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Flow) -> Flow:
    by, axes = "max" if node.operator == "GlobalMaxPool" else "mean", list(range(2, x.rank))
    return _pooled(node, x, by, axes) or reduced(node, x, by, axes)


@layers("ReduceMean", "ReduceProd", "ReduceLogSumExp", *SUMS)
@layers("ReduceSum", "ReduceMax", "ReduceMin", whole=True)
def reduce(
    node: Node, x: Flow, axes: Ints = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Flow:
    axes = sorted({x.inner_axis(axis) for axis in axes or ([] if noop_with_empty_axes else range(x.rank))})
    by = node.operator.removeprefix("Reduce").lower()
    if node.operator in SUMS:
        y = summed(node, x, node.operator, axes)
    elif node.operator == "ReduceLogSumExp":
        y = _log_sum_exp(node, x, axes)
    elif node.operator == "ReduceProd":
        y = _multiplied(node, x, axes)
    else:
        # One axis that is kept belongs to a norm, as a rule, and not to a picture.
        y = (_pooled(node, x, by, axes) if axes[1:] or not keepdims else None) or reduced(node, x, by, axes)
    if by == "sum":
        y = bounded(y, reach(x) * math.prod(x.shape[axis] for axis in axes), node.draft.dtype)
    return y if keepdims else without(node, y, axes)


def reduced(node: Node, x: Flow, by: str, axes: list[int]) -> Flow:
    """`axes` stay, with length 1."""
    axes = [axis for axis in map(x.inner_axis, axes) if x.shape[axis] > 1]
    frame = Frame(node.draft, [x], axes)
    (value,), inner = frame.values, [frame.axis(axis) for axis in axes]
    return x.holding(frame.restored(node.draft.reduce(value, by, inner, keep=True)))


def summed(node: Node, x: Flow, operator: str, axes: list[int]) -> Flow:
    before, after = SUMS[operator]
    total = reduced(node, node.formula(before, x=x) if before else x, "sum", axes)
    return node.formula(after, x=total) if after else total


def without(node: Node, x: Flow, axes: list[int]) -> Flow:
    return node.reshape(x, [n for axis, n in enumerate(node.lengths(x)) if axis not in axes])


def _log_sum_exp(node: Node, x: Flow, axes: list[int]) -> Flow:
    top = node.formula("where(abs(x) < 1 / 0, x, 0)", x=reduced(node, x, "max", axes))
    total = reduced(node, node.formula("exp(x - top)", x=x, top=top), "sum", axes)
    return node.formula("log(total) + top", total=total, top=top)


def _multiplied(node: Node, x: Flow, axes: list[int]) -> Flow:
    """No layer takes a product along an axis, so its halves are multiplied until one cell is left."""
    for axis in axes:
        while (count := x.shape[axis]) > 1:
            half = count // 2
            pairs = node.along("multiply", [node.take(x, range(at, at + half), axis) for at in (0, half)])
            x = (
                node.along("concat", [pairs, node.take(x, range(count - 1, count), axis)], axis)
                if count % 2
                else pairs
            )
    return x


def _pooled(node: Node, x: Flow, by: str, axes: list[int]) -> Flow | None:
    """A global pool, if a layer gives `x` as channels followed by just these axes."""
    if by not in _POOLS or not 0 < len(axes) == x.rank - 2 < 3 or x.shape[0] != 1 or 0 in axes:
        return None
    row = node.row(x)
    if row.axes[next(a for a in range(1, x.rank) if a not in axes) - 1] != 0:
        return None
    pooled = node.draft.layer(_POOLS[by], row.transposed(inverse(row.axes)))
    for axis in axes:
        x.inner_axis(axis)
    return x.holding(node.draft.reshape(pooled, [1 if a in axes else n for a, n in enumerate(x.shape)]))


@layers("CumSum", whole=True)
def running_sum(
    node: Node, x: Flow, axis: list[int], *, exclusive: bool = False, reverse: bool = False
) -> Flow:
    """Each round adds the sums from twice as far back."""
    if len(axis) != 1:
        raise spec_error("damaged: it needs one axis")
    along = x.inner_axis(axis[0])
    count, y = x.shape[along], x

    def back(y: Flow, distance: int) -> Flow:
        places = node.counting(count) + (distance if reverse else -distance)
        inside = ((places >= 0) & (places < count)).reshape(-1, *[1] * (x.rank - along - 1))
        moved = node.take(y, np.clip(places, 0, count - 1), along)
        return node.formula("where(inside, x, 0)", x=moved, inside=inside)

    y = back(y, 1) if exclusive else y
    for power in range((count - 1).bit_length()):
        y = node.formula("x + earlier", x=y, earlier=back(y, 2**power))
    return bounded(y, reach(x) * count, node.draft.dtype)
