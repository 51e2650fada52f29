"""Operators that pick, repeat, pad or join cells."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from nnspec import limits
from nnspec.errors import quoted, spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import Batch, Constant, Flow, Ints, Length
from nnspec.importers.value import inverse


@layers("Concat")
def concat(node: Node, *parts: Flow | Constant, axis: int) -> Flow:
    flows = [part for part in parts if isinstance(part, Flow)]
    if any(part.size for part in parts if not isinstance(part, Flow)):
        raise spec_error("it joins a layer to a constant, which is not supported")
    return node.along("concat", flows, axis) if flows[1:] else flows[0]


@layers("Slice")
def slice_(
    node: Node, x: Flow, starts: list[int], ends: list[Length], axes: Ints = None, steps: Ints = None
) -> Flow:
    for axis, start, end, step in cuts(starts, ends, axes, steps):
        length = node.lengths(x)[x.axis(axis)]
        # Exporters write "to the end" as the largest integer of 32 or 64 bits.
        to_the_end = end == length or (isinstance(end, int) and end >= 2**31 - 1)
        if start == 0 and step == 1 and to_the_end and not node.traced:
            continue
        if isinstance(end, Batch):
            raise spec_error("its end depends on the number of rows")
        x = _taken(node, x, axis, cut(x.shape[x.inner_axis(axis)], start, end, step))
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


@layers("Split")
def split(node: Node, x: Flow, split: Ints = None, *, axis: int = 0, num_outputs: int = 0) -> list[Flow]:
    parts = split_parts(node, x.shape[x.inner_axis(axis)], split)
    return [_taken(node, x, axis, part) for part in parts]


def split_parts(node: Node, length: int, sizes: Ints) -> list[range]:
    node.scope.count_pieces(count := len(node.proto.output))
    even = -(-length // count)
    sizes = sizes or [*[even] * (count - 1), length - even * (count - 1)]
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise spec_error(f"parts of {quoted(sizes)} do not make up an axis of {length}")
    return [range(start, stop) for start, stop in pairwise([0, *accumulate(sizes)])]


@layers("Gather")
def gather(node: Node, x: Flow, indices: Constant, *, axis: int = 0) -> Flow:
    axis, own = x.inner_axis(axis), node.lengths(x)
    length = x.shape[axis]
    node.scope.reserve(indices.shape)
    if indices.dtype.kind != "i" or not indices.size or indices.min() < -length or indices.max() >= length:
        raise spec_error(f"its indices do not fit an axis of {length}")
    y = _taken(node, x, axis, indices.reshape(-1).astype(np.int64) % length)
    return node.reshape(y, [*own[:axis], *indices.shape, *own[axis + 1 :]])


@layers("ai.onnx.ml.ArrayFeatureExtractor")
def features(node: Node, x: Flow, indices: Constant) -> Flow:
    return gather(node, node.with_rank(x, 2), indices.reshape(-1), axis=-1)


@layers("Tile")
def tile(node: Node, x: Flow, repeats: list[int]) -> Flow:
    if len(repeats) != x.rank or min(repeats, default=1) < 1:
        raise spec_error(f"repeats = {quoted(repeats)} does not fit an input with {x.rank} axes")
    for axis, count in enumerate(repeats):
        x = node.repeated(x, axis, count)
    return x


@layers("Expand")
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


@layers("Pad")
def pad(
    node: Node, x: Flow, pads: list[int], value: float = 0.0, axes: Ints = None, *, mode: str = "constant"
) -> Flow:
    axes = axes or list(range(x.rank))
    if len(pads) != 2 * len(axes):
        raise spec_error(f"pads = {quoted(pads)} does not fit an input with {x.rank} axes")
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise spec_error(f"mode = {quoted(mode)} is not supported")
    if mode == "constant" and value != 0 and any(n > 0 for n in pads):
        raise spec_error(f"it pads with {value:g}, and only zeros are supported")
    zeros = [(0, 0)] * x.rank
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        if not before and not after:
            continue
        length = x.shape[x.inner_axis(axis)]
        kept, added = range(max(-before, 0), length + min(after, 0)), (max(before, 0), max(after, 0))
        x = x if len(kept) == length else _taken(node, x, axis, kept)
        if mode == "constant":
            zeros[axis] = added
        else:
            node.scope.reserve([len(kept) + sum(added)])
            x = _taken(node, x, axis, np.pad(np.arange(len(kept)), added, mode))  # type: ignore[call-overload]
    return _zero_padded(node, x, zeros) if node.traced or any(map(any, zeros)) else x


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


def _taken(node: Node, x: Flow, axis: int, indices: range | Constant) -> Flow:
    """A slice for each run of neighbouring cells, and their concatenation."""
    if not len(indices):
        raise spec_error("its result is empty, which is not supported")
    if isinstance(indices, range) and indices.step == 1:
        runs = [(indices.start, indices.stop)]
    elif isinstance(indices, range) and indices.step > 1:
        return _strided(node, x, x.axis(axis), indices)
    else:
        node.scope.reserve([len(indices)])
        if isinstance(indices, range):
            indices = np.arange(indices.start, indices.stop, indices.step)
        breaks = np.flatnonzero(np.diff(indices) != 1) + 1
        node.scope.count_pieces(len(breaks) + 1)
        runs = [(int(run[0]), int(run[-1]) + 1) for run in np.split(np.asarray(indices), breaks)]
    whole = None if node.traced else (0, x.shape[axis])
    pieces = {
        run: x if run == whole else node.along("slice", [x], axis, start=run[0], stop=run[1])
        for run in dict.fromkeys(runs)
    }
    return concat(node, *(pieces[run] for run in runs), axis=axis)


def _strided(node: Node, x: Flow, axis: int, cells: range) -> Flow:
    """Every so-manyth cell: a pool with windows of one cell."""
    if cells.start or cells[-1] + cells.step < x.shape[axis]:
        x = _taken(node, x, axis, range(cells.start, cells[-1] + 1))
    if len(cells) == x.shape[axis]:
        return x
    image, place = node.row(x), axis - x.rank
    if len(image.shape) not in (2, 3) or place == -len(image.shape):
        around = [math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])]
        image, place = node.draft.reshape(image, around), -2
    stride = [cells.step if at == place else 1 for at in range(1 - len(image.shape), 0)]
    out = node.draft.layer("max_pool", image, size=1, stride=stride)
    return x.holding(node.draft.reshape(out, [*x.shape[:axis], len(cells), *x.shape[axis + 1 :]]))
