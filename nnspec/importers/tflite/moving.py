"""Operators that only move cells. Most are said once, in NumPy, for constants and for a value's places alike."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.arranging import arranged
from nnspec.importers.tflite.casts import real_constant
from nnspec.importers.tflite.model import damaged
from nnspec.importers.tflite.site import REALS_OR_INT8, WHOLE, Operand, Site, axis_of, reads, without_batch
from nnspec.importers.value import Value, inverse
from nnspec.typing import Array


def _moved(site: Site, move: Callable[[Array], Any], place: int = 0, times: int = 1) -> Operand:
    """An operand after `move`, which makes it at most so many `times` as large."""
    x = site.operand(place)
    site.check_type(place, site.result.type)
    site.budget.constants([x.size, times])
    try:
        cells = np.asarray(move(np.arange(x.size).reshape(x.shape) if isinstance(x, Value) else x))
    except (ValueError, IndexError):
        raise damaged(f"its options do not fit an input of shape {list(x.shape)}") from None
    if not isinstance(x, Value):
        return cells
    if not cells.size:
        raise spec_error("its result holds no values")
    site.budget.indices(sum(cells.shape))
    since = len(site.draft.entries)
    y = arranged(site.draft, site.row(x), cells.reshape(without_batch(cells.shape)))
    if site.name and y.source >= since:
        site.draft.offer_name(y, site.name, chosen=False)
    return site.draft.reshape(y, cells.shape)


def _reshaped(site: Site, shape: Sequence[int], place: int = 0) -> Operand:
    x = site.operand(place)
    site.check_type(place, site.result.type)
    if isinstance(x, Value):
        return site.draft.reshape(x, shape)
    return _moved(site, lambda cells: cells.reshape(shape), place)


@reads("RESHAPE", types=None)
def _reshape(site: Site) -> Operand:
    if site.has(1) and len(site.tensor(1).shape) == 1:
        shape = site.integers(1)
    else:
        shape = list(site.option("NewShape", ()) or site.result.shape)
    if shape == [0]:  # How early converters wrote a single number.
        shape = []
    if len(shape) <= 9 and shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0:
        shape[shape.index(-1)] = site.operand(0).size // rest
    return _reshaped(site, shape)


@reads("SQUEEZE", types=None)
def _squeeze(site: Site) -> Operand:
    shape = site.operand(0).shape
    axes = {axis_of(axis, len(shape)) for axis in site.option("SqueezeDims", ())}
    return _reshaped(site, [n for axis, n in enumerate(shape) if (axis not in axes if axes else n > 1)])


@reads("EXPAND_DIMS", types=None)
def _expand(site: Site) -> Operand:
    shape = site.operand(0).shape
    axis = axis_of(site.integers(1, 1)[0], len(shape) + 1)
    return _reshaped(site, (*shape[:axis], 1, *shape[axis:]))


@reads("SHAPE", types=WHOLE)
def _shape(site: Site) -> Array:
    return np.array(site.operand(0).shape, site.result.type)


@reads("FILL", types=None)
def _fill(site: Site) -> Operand:
    return _stretched(site, 1, site.integers(0))


@reads("BROADCAST_TO", types=None)
def _broadcast(site: Site) -> Operand:
    return _stretched(site, 0, site.integers(1))


def _stretched(site: Site, place: int, shape: list[int]) -> Operand:
    site.budget.constants(shape)
    return _moved(site, lambda cells: np.broadcast_to(cells, shape), place)


@reads("TRANSPOSE", types=None)
def _transpose(site: Site) -> Operand:
    x = site.operand(0)
    axes = [axis_of(axis, len(x.shape)) for axis in site.integers(1, len(x.shape))]
    return (
        site.value(0).transposed(axes) if isinstance(x, Value) else _moved(site, lambda a: a.transpose(axes))
    )


@reads("SLICE", types=None)
def _slice(site: Site) -> Operand:
    shape = site.operand(0).shape
    starts, sizes = site.integers(1, len(shape)), site.integers(2, len(shape))
    stops = [n if size == -1 else start + size for start, size, n in zip(starts, sizes, shape, strict=True)]
    if not all(0 <= start <= stop <= n for start, stop, n in zip(starts, stops, shape, strict=True)):
        raise damaged(f"{starts} to {stops} is no part of {list(shape)}")
    return _moved(site, lambda cells: cells[tuple(map(slice, starts, stops))])


@reads("STRIDED_SLICE", types=None)
def _strided_slice(site: Site) -> Operand:
    site.require(Offset=False)
    starts = site.integers(1)
    parts: list[Any] = []
    for place, ends in enumerate(zip(starts, *(site.integers(n, len(starts)) for n in (2, 3)), strict=True)):
        masks = ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
        from_first, to_last, rest, new, single = (site.option(f"{m}Mask", 0) >> place & 1 for m in masks)
        start, stop = None if from_first else ends[0], None if to_last else ends[1]
        parts.append(
            ... if rest else None if new else (start or 0) if single else slice(start, stop, ends[2])
        )
    return _moved(site, lambda cells: cells[tuple(parts)])


@reads("SPLIT", "SPLIT_V", "UNPACK", types=None)
def _split(site: Site) -> list[Operand]:
    kind, count = site.operator.kind, len(site.operator.outputs)
    place = int(kind == "SPLIT")
    x = site.operand(place)
    chosen = site.option("Axis", 0) if kind == "UNPACK" else site.integers(0 if place else 2, 1)[0]
    axis = axis_of(chosen, len(x.shape))
    length = x.shape[axis]
    sizes = site.integers(1, count) if kind == "SPLIT_V" else [length // count if place else 1] * count
    sizes = [length - sum(sizes) - 1 if n == -1 else n for n in sizes]
    if sum(sizes) != length or min(sizes) < 1:
        raise damaged(f"it cannot split an axis of {length} into these {count} parts")
    parts: list[Operand] = []
    for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False):
        site.budget.constants([size])
        cells = np.arange(start, start + size).reshape(() if kind == "UNPACK" else -1)
        parts.append(_taken(site, place, cells, axis))
    return parts


def _taken(site: Site, place: int, cells: Array, axis: int) -> Operand:
    x = site.operand(place)
    shape = (*x.shape[:axis], *cells.shape, *x.shape[axis + 1 :])
    if not isinstance(x, Value) or (axis == 0 and x.shape[0] == 1):
        return _moved(site, lambda a: a.take(cells, axis), place, times=-(-cells.size // x.shape[axis]))
    y = site.draft.take(site.row(site.value(place)), cells.ravel(), axis - len(x.shape), site.name)
    return site.draft.reshape(y, shape)


@reads("GATHER", "EMBEDDING_LOOKUP", types=None)
def _gather(site: Site) -> Operand:
    site.require(BatchDims=0)
    place = int(site.operator.kind == "EMBEDDING_LOOKUP")
    site.check_type(1 - place, *WHOLE)
    shape, indices = site.operand(place).shape, site.operand(1 - place)
    axis = axis_of(site.option("Axis", 0), len(shape))
    if not isinstance(indices, Value):
        if indices.min() < 0 or indices.max() >= shape[axis]:
            raise damaged(f"its indices lie outside an axis of {shape[axis]}")
        site.budget.indices(indices.size)
        return _taken(site, place, indices, axis)
    if axis or not (site.result.type == "float32" or site.is_quantized):
        raise spec_error("indices that depend on the input can only choose rows of real numbers")
    table = real_constant(site, place).reshape(shape[0], -1)
    y = site.draft.layer("embedding", site.row(indices), name=site.name, weights=table)
    if site.is_quantized:  # This gives the table's own integers back.
        _check_same_scale(site, place)
        y = site.draft.layer("quantize", y, quantized=site.result.quantization())
    return site.draft.reshape(y, indices.shape + shape[1:])


def _check_same_scale(site: Site, place: int) -> None:
    if site.tensor(place).quantization() != site.result.quantization():
        raise spec_error(
            f"{site.tensor(place)} has another scale than the result, which runtimes ignore or refuse"
        )


@reads("TILE", types=None)
def _tile(site: Site) -> Operand:
    times = site.integers(1, len(site.operand(0).shape))
    return _moved(site, lambda cells: np.tile(cells, times), times=math.prod(max(n, 1) for n in times))


@reads("REVERSE_V2", types=None)
def _reverse(site: Site) -> Operand:
    axes = [axis_of(axis, len(site.operand(0).shape)) for axis in site.integers(1)]
    return _moved(site, lambda cells: np.flip(cells, tuple(axes)))


@reads("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", types=None)
def _blocks(site: Site) -> Operand:
    if (n := site.option("BlockSize")) < 1:
        raise damaged(f"its blocks have the size {n}")

    def move(cells: Array) -> Array:
        rows, height, width, _ = cells.shape
        if site.operator.kind == "DEPTH_TO_SPACE":
            blocks = cells.reshape(rows, height, width, n, n, -1)
            return blocks.swapaxes(2, 3).reshape(rows, height * n, width * n, -1)
        blocks = cells.reshape(rows, height // n, n, width // n, n, cells.shape[3])
        return blocks.swapaxes(2, 3).reshape(rows, height // n, width // n, -1)

    return _moved(site, move)


def _margins(site: Site) -> list[tuple[int, int]]:
    numbers = site.integers(1, 2 * len(site.operand(0).shape))
    if min(numbers, default=-1) < 0:
        raise damaged(f"it cannot pad by {numbers}")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


@reads("MIRROR_PAD", types=None)
def _mirror(site: Site) -> Operand:
    margins, shape, repeats_edge = _margins(site), site.operand(0).shape, bool(site.option("Mode", 0))
    if any(max(pair) >= n + repeats_edge for pair, n in zip(margins, shape, strict=True)):
        raise damaged(f"it mirrors more cells than {list(shape)} has")
    site.budget.constants([n + sum(pair) for pair, n in zip(margins, shape, strict=True)])
    mode: Any = "symmetric" if repeats_edge else "reflect"
    return _moved(site, lambda cells: np.pad(cells, margins, mode))


@reads("PAD", "PADV2", types=REALS_OR_INT8)
def _pad(site: Site) -> Value:
    draft, given, margins = site.draft, site.value(0), _margins(site)
    how = site.result.quantization()
    if site.has(2) and (site.constant(2) != (how["zero_point"] if how else 0)).any():
        raise spec_error("padding with another value than 0 is not supported")
    shape = [n + sum(pair) for n, pair in zip(given.shape, margins, strict=True)]
    x = given if any(margins[0]) else site.row(given)
    if len(x.shape) == 3 and x.in_order and not any(margins[-1]):  # A convolution is sure to follow.
        x = Value.of(draft.settle(x.moved(-1, 0)), x.moved(-1, 0).shape).moved(0, -1)
    # The layer pads all axes but its first, in the order in which the cells lie.
    inner = [margins[-len(x.shape) :][axis] for axis in inverse(x.axes)]
    view, padding = ((1, *x.view), inner) if any(inner[0]) and inner[1:] else (x.view, inner[1:] or inner)
    y = draft.layer("pad", Value.of(x.source, view), name=site.name, padding=padding)
    return draft.reshape(draft.reshape(y, y.shape[-len(x.shape) :]).transposed(x.axes), shape)


@reads("CONCATENATION", "PACK", types=None)
def _concat(site: Site) -> Operand:
    site.require(FusedActivationFunction=0)
    places, stacks = range(max(len(site.operator.inputs), 1)), site.operator.kind == "PACK"
    shapes = [site.operand(place).shape for place in places]
    axis = axis_of(site.option("Axis", 0), len(shapes[0]) + stacks)
    shapes = [(*shape[:axis], 1, *shape[axis:]) if stacks else shape for shape in shapes]
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise damaged(f"its inputs differ on other axes than {axis}")
    for place in places:
        _check_same_scale(site, place)
    if not any(isinstance(site.operand(place), Value) for place in places):
        parts: list[Any] = [_reshaped(site, shapes[place], place) for place in places]
        return np.concatenate(parts, axis)
    values = [site.draft.reshape(site.value(place), shapes[place]) for place in places]
    if not values[1:]:
        return values[0]
    join = partial(site.draft.along, "concat", axis=axis - len(shapes[0]), name=site.name)
    y = join(*(map(site.row, values) if axis else values))
    return site.draft.reshape(y, (1,) * (len(shapes[0]) - len(y.shape)) + y.shape)
