"""Operators that cut, repeat, pad or join tensors."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from nnspec import limits
from nnspec.errors import quoted, spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.windows import image_of
from nnspec.importers.onnx.registry import views
from nnspec.importers.onnx.values import Batch, Constant, Flow, Ints, Length, NeedsOneRow, Operand
from nnspec.importers.onnx.whole_numbers import reach
from nnspec.importers.value import inverse

ENDLESS = 2**31 - 1
"""Exporters write "to the end" as the largest integer of 32 or 64 bits."""


@views("Concat")
def concat(node: Node, *parts: Operand, axis: int) -> Flow:
    first = next(part for part in parts if isinstance(part, Flow))
    first.inner_axis(axis)
    flows = as_flows(node, [x for x in parts if isinstance(x, Flow) or x.size])
    return node.along("concat", flows, axis) if flows[1:] else first


def as_flows(node: Node, operands: Sequence[Operand]) -> list[Flow]:
    """Tensors of one rank, with a layer for each constant among them."""
    first = next(x for x in operands if isinstance(x, Flow))
    return [x if isinstance(x, Flow) else beside(node, x, first) for x in operands]


def beside(node: Node, values: Constant, x: Flow) -> Flow:
    """A constant with the axes of `x`, as a layer. It must be the same for every row."""
    if values.ndim != x.rank:
        raise spec_error("its inputs differ in their number of axes")
    if x.batch is None:
        return node.constant(values)
    if values.shape[x.batch] != node.lengths(x)[x.batch]:
        raise NeedsOneRow
    shape = [x.shape[axis] if axis == x.batch else n for axis, n in enumerate(values.shape)]
    return node.constant(np.broadcast_to(node.fitted(values, x, [x.batch]), shape), x.batch)


@views("Slice")
def slice_(
    node: Node, x: Flow, starts: list[int], ends: list[Length], axes: Ints = None, steps: Ints = None
) -> Flow:
    for axis, start, end, step in cuts(starts, ends, axes, steps):
        length = node.lengths(x)[x.axis(axis)]
        to_the_end = end == length or (isinstance(end, int) and end >= ENDLESS)
        if start == 0 and step == 1 and to_the_end and not node.traced:
            continue
        if isinstance(end, Batch):
            raise spec_error("its end depends on the number of rows")
        x = node.take(x, cut(x.shape[x.inner_axis(axis)], start, end, step), axis)
    return x


def cuts(
    starts: list[int], ends: Sequence[Length], axes: Ints, steps: Ints
) -> list[tuple[int, int, Length, int]]:
    axes, steps = axes or list(range(len(starts))), steps or [1] * len(starts)
    if not len(axes) == len(starts) == len(ends) == len(steps) <= limits.NESTING.most or 0 in steps:
        raise spec_error("damaged: its starts, ends, axes and steps do not fit together")
    return list(zip(axes, starts, ends, steps, strict=True))


def cut(length: int, start: int, end: int, step: int) -> range:
    """As in Python, except that a start before the first cell means the first cell when going backwards too."""
    return range(length)[max(start, -length) : end : step]


@views("Split")
def split(node: Node, x: Flow, split: Ints = None, *, axis: int = 0, num_outputs: int = 0) -> list[Flow]:
    parts = split_parts(node, x.shape[x.inner_axis(axis)], split)
    return [node.take(x, part, axis) for part in parts]


def split_parts(node: Node, length: int, sizes: Ints) -> list[range]:
    limits.LAYERS.check(count := len(node.proto.output), "its parts")
    even = -(-length // count)
    sizes = sizes or [*[even] * (count - 1), length - even * (count - 1)]
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise spec_error(f"parts of {quoted(sizes)} do not make up an axis of {length}")
    return [range(start, stop) for start, stop in pairwise([0, *accumulate(sizes)])]


@views("Tile")
def tile(node: Node, x: Flow, repeats: list[int]) -> Flow:
    if len(repeats) != x.rank or min(repeats, default=1) < 1:
        raise spec_error(f"repeats = {quoted(repeats)} does not fit an input with {x.rank} axes")
    for axis, count in enumerate(repeats):
        if count > 1:
            limits.ROW_VALUES.check(x.value.size * count, "its output")
            length = x.shape[x.inner_axis(axis)]
            x = node.take(x, node.counting(length * count) % length, axis)
    return x


@views("Expand")
def expand(node: Node, x: Flow, shape: list[Length]) -> Flow:
    x, repeats = node.with_rank(x, len(shape)), []
    for own, wanted in zip(node.lengths(x), [*[1] * (x.rank - len(shape)), *shape], strict=True):
        if wanted in (1, own):
            repeats.append(1)
        elif own == 1 and isinstance(wanted, int):
            repeats.append(wanted)
        else:
            raise spec_error(f"it cannot stretch an input of shape {list(x.shape)} in this way")
    return tile(node, x, repeats)


@views("Pad")
def pad(
    node: Node,
    x: Flow,
    pads: list[int],
    value: Constant | None = None,
    axes: Ints = None,
    *,
    mode: str = "constant",
) -> Flow:
    axes = axes or list(range(x.rank))
    if len(pads) != 2 * len(axes):
        raise spec_error(f"pads = {quoted(pads)} does not fit an input with {x.rank} axes")
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise spec_error(f"mode = {quoted(mode)} is not supported")
    border = [(0, 0)] * x.rank
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        if not before and not after:
            continue
        length = x.shape[x.inner_axis(axis)]
        kept, added = range(max(-before, 0), length + min(after, 0)), (max(before, 0), max(after, 0))
        x = x if len(kept) == length else node.take(x, kept, axis)
        if mode == "constant":
            border[axis] = added
        else:
            node.scope.reserve([len(kept) + sum(added)])
            x = node.take(x, np.pad(np.arange(len(kept)), added, mode), axis)  # type: ignore[call-overload]
    if not node.traced and not any(map(any, border)):
        return x
    y = _zero_padded(node, x, border)
    if value is None or not node.scope.real(value).any():
        return y
    if value.size != 1:
        raise spec_error("damaged: its value is not a single number")
    # The layer pads with zeros, so any other value is put in afterwards.
    node.scope.reserve([n if any(pair) else 1 for n, pair in zip(y.shape, border, strict=True)])
    inside = np.pad(np.ones([n if any(pair) else 1 for n, pair in zip(x.shape, border, strict=True)]), border)
    y = node.formula("where(inside, x, value)", x=y, inside=inside, value=value.reshape(()))
    return replace(y, reach=max(reach(x), reach(value)))


def _zero_padded(node: Node, x: Flow, pairs: list[tuple[int, int]]) -> Flow:
    """The layer pads all axes but the first, so one without padding is put there."""
    row = x.value if any(map(any, pairs[:1])) else node.row(x)
    pairs = pairs[x.rank - len(row.shape) :]
    order = list(inverse(row.axes))
    if len(order) > 1 and any(pairs[order[0]]) and not any(pairs[order[-1]]):
        order.insert(0, order.pop())
    inner, padding = row.transposed(order), [pairs[axis] for axis in order]
    if len(order) < 2 or not any(padding[0]):
        out = node.draft.layer("pad", inner, padding=padding[1:] or padding)
    else:
        out = node.draft.layer("pad", node.draft.reshape(inner, (1, *inner.shape)), padding=padding)
        out = node.draft.reshape(out, out.shape[1:])
    return node.unrow(x, out.transposed(inverse(tuple(order))))


@views("DepthToSpace", "SpaceToDepth")
def shuffle(node: Node, x: Flow, *, blocksize: int, mode: str = "DCR") -> Flow:
    if x.rank != 4 or blocksize < 1 or mode not in ("DCR", "CRD"):
        raise spec_error("damaged: it needs 2-D images, a blocksize, and the mode DCR or CRD")
    (channels, height, width), n = image_of(node, x).shape, blocksize
    if node.operator == "SpaceToDepth":
        apart, whole = [channels, height // n, n, width // n, n], [channels * n * n, height // n, width // n]
        order = [2, 4, 0, 1, 3] if mode == "DCR" else [0, 2, 4, 1, 3]
    else:
        left = channels // (n * n)
        apart = [n, n, left, height, width] if mode == "DCR" else [left, n, n, height, width]
        whole = [left, height * n, width * n]
        order = [2, 3, 0, 4, 1] if mode == "DCR" else [0, 3, 1, 4, 2]
    moved = node.draft.reshape(x.value, apart).transposed(order)
    return x.holding(node.draft.reshape(moved, [1, *whole]))
