"""Operators with channels and spatial axes: convolution, pooling, padding and resizing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nnspec.errors import spec_error
from nnspec.importers import composites
from nnspec.importers.draft import Draft
from nnspec.importers.torch.ledger import Flow
from nnspec.importers.torch.site import Site, converts, require, rewrites
from nnspec.importers.value import Value
from nnspec.typing import Array

Sizes = Sequence[int]
Taps = tuple[Array, Array]
"""For each new cell along an axis, some old cells and their weights."""


def _per_axis(sizes: Sizes, rank: int) -> list[int]:
    return list(sizes) * (rank // len(sizes))


@converts("convolution", "_convolution")
def convolution(
    site: Site,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Any,
    dilation: Sizes,
    transposed: bool,
    extra: Sizes,
    groups: int,
    *_: Any,
) -> Flow:
    if (rank := weight.ndim - 2) > 2:
        raise spec_error("a 3-D convolution is not supported")
    sizes = {"stride": stride, "dilation": dilation} | ({"output_padding": extra} if transposed else {})
    fields: dict[str, Any] = {field: _per_axis(given, rank) for field, given in sizes.items()}
    padding = padding if padding == "same" else _per_axis(padding, rank)
    type = "conv_transpose" if transposed else "conv"
    layer = partial(site.weighted, type, weight=weight, bias=bias, padding=padding, groups=groups, **fields)
    return site.items(x, rank + 1, layer)


@converts("_convolution_mode")
def padded_by_name(
    site: Site, x: Tensor, weight: Tensor, bias: Any, stride: Sizes, mode: str, dilation: Sizes, groups: int
) -> Flow:
    padding = mode if mode == "same" else [0]
    return convolution(site, x, weight, bias, stride, padding, dilation, False, [0], groups)


def _window(
    x: Value, size: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool
) -> tuple[dict[str, Any], list[int]]:
    """A pool's fields, and how far its last windows hang over the padding."""
    size, stride, padding = (_per_axis(sizes, len(x.shape) - 1) for sizes in (size, stride or size, padding))
    axes = zip(x.shape[1:], [(n, n) for n in padding], size, stride, strict=True)
    extra = [composites.overhang(*axis) if ceil_mode else 0 for axis in axes]
    pairs = [(n, n + more) for n, more in zip(padding, extra, strict=True)]
    return {"size": size, "stride": stride, "padding": pairs}, extra


def _with_places(site: Site, flow: Flow) -> Any:
    return flow if isinstance(site.result, Tensor) else (flow, spec_error("its indices are not supported"))


def max_pool(rank: int, site: Site, x: Tensor, *options: Any) -> Any:
    size, stride, padding, dilation, ceil_mode = options

    def layer(planes: Value) -> Value:
        return site.draft.layer("max_pool", planes, **_window(planes, size, stride, padding, ceil_mode)[0])

    require("dilation", dilation, 1)
    return _with_places(site, site.planes(x, rank, layer))


def avg_pool(rank: int, site: Site, x: Tensor, *options: Any) -> Flow:
    size, stride, padding, ceil_mode, counted, *divisor = options

    def layer(planes: Value) -> Value:
        window, extra = _window(planes, size, stride, padding, ceil_mode)
        if not (counted and any(padding) and any(extra)):
            return site.draft.layer("avg_pool", planes, count_padding=counted and any(padding), **window)
        # The padding counts, but what hangs over its end does not.
        padded = site.draft.layer("pad", planes, padding=_per_axis(padding, rank))
        window["padding"] = [(0, n) for n in extra]
        return site.draft.layer("avg_pool", padded, **window)

    require("divisor_override", divisor, None)  # Only in 2-D is there one.
    return site.planes(x, rank, layer)


@rewrites("avg_pool3d")
def pool_across_channels(x: Tensor, size: Sizes, stride: Sizes, padding: Sizes, *options: Any) -> Any:
    """As a local response norm does."""
    size, stride, padding = (_per_axis(sizes, 3) for sizes in (size, stride or size, padding))
    if {*size[1:], *stride[1:]} != {1}:
        return NotImplemented
    window = [size[0], 1], [stride[0], 1], [padding[0], 0]
    return torch.nn.functional.avg_pool2d(x.flatten(-2), *window, *options).unflatten(-1, x.shape[-2:])


def _even_shares(_: int, length: int, count: int) -> Taps:
    """The windows of an adaptive pool."""
    starts = np.arange(count)[:, None] * length // count
    sizes = -(-np.arange(1, count + 1)[:, None] * length // count) - starts
    offsets = np.arange(sizes.max())
    return starts + offsets, (offsets < sizes) / sizes


def adaptive_pool(type: str, rank: int, site: Site, x: Tensor, counts: Sizes) -> Any:
    counts = _per_axis(counts, rank)
    if type == "avg_pool" and any(n % count for n, count in zip(x.shape[-rank:], counts, strict=True)):
        return site.planes(x, rank, lambda planes: _resampled(site.draft, planes, counts, _even_shares))
    layer = partial(composites.adaptive_pool, site.draft, type, positions=counts, name=None)
    return _with_places(site, site.planes(x, rank, layer))


for _rank in (1, 2):
    converts[f"max_pool{_rank}d"] = converts[f"max_pool{_rank}d_with_indices"] = partial(max_pool, _rank)
    converts[f"avg_pool{_rank}d"] = partial(avg_pool, _rank)
    for _type in ("max_pool", "avg_pool"):
        converts[f"adaptive_{_type}{_rank}d"] = partial(adaptive_pool, _type, _rank)


@converts(
    "upsample_linear1d",
    "upsample_bilinear2d",
    "upsample_bicubic2d",
    "_upsample_bilinear2d_aa",
    "_upsample_bicubic2d_aa",
)
def resize(site: Site, x: Tensor, counts: Sizes, *options: Any) -> Any:
    """An operator that is linear along each axis. What it makes of single cells shows its weights."""
    if site.operator._overloadname == "vec":  # PyTorch has yet to work out the sizes.
        return NotImplemented

    def probed(axis: int, length: int, count: int) -> Taps:
        # No result draws on two cells that lie a period apart, so one probe can hold all of those.
        period = 4 * (length // max(count - 1, 1) + 2) if "_aa" in site.operator.name() else 4
        cells = torch.arange(length, dtype=x.dtype)
        combs = (cells % period == torch.arange(min(period, length))[:, None]).to(x.dtype)
        # The other axes have two equal cells: PyTorch's antialiasing goes wrong on an axis of one.
        others = [2] * (len(counts) - 1)
        probes = torch.stack([combs, combs * cells]).reshape(2, -1, length, *[1] * len(others))
        probes = probes.expand(-1, -1, -1, *others).movedim(2, 2 + axis).contiguous()
        spread = site.operator(probes, [*others[:axis], count, *others[axis:]], *options).movedim(2 + axis, 1)
        weights, moments = spread.reshape(2, count, len(combs), -1)[..., 0]
        return (moments / weights).nan_to_num(0).round().long().numpy(), weights.numpy()

    return site.planes(x, len(counts), lambda planes: _resampled(site.draft, planes, counts, probed))


def _resampled(draft: Draft, x: Value, counts: Sizes, taps: Callable[[int, int, int], Taps]) -> Value:
    """Channels-first `x` with other lengths. `taps` takes a spatial axis, its length and the new one."""
    for axis, count in enumerate(counts):
        x = _weighted_sums(draft, x, axis + 1, *taps(axis, x.shape[axis + 1], count))
    return x


def _weighted_sums(draft: Draft, x: Value, axis: int, taps: Array, weights: Array) -> Value:
    order = np.lexsort((taps, weights == 0))[:, : np.count_nonzero(weights, axis=1).max()]
    taps, weights = (np.take_along_axis(array, order, 1) for array in (taps, weights.astype(draft.dtype)))
    taps = np.where(weights == 0, taps[:, :1], taps)
    if (weights == 1).all():
        return draft.take(x, taps[:, 0], axis)
    if taps.shape[1] == 2 and (np.diff(taps) <= 1).all() and (weights >= 0).all():
        return composites.interpolated(draft, x, taps[:, 0] + weights[:, 1], axis, None)
    weights = weights.reshape(*taps.shape, *[1] * (len(x.shape) - 1 - axis))
    terms = draft.formula("x * weight", x=draft.take(x, taps, axis), weight=weights)
    return draft.reduce(terms, "sum", [axis + 1], keep=False)


@converts("constant_pad_nd")
def pad(site: Site, x: Tensor, sides: Sizes, value: float) -> Any:
    pairs = list(zip(sides[::2], sides[1::2], strict=True))[::-1]  # PyTorch starts from the last axis.
    while pairs and pairs[0] == (0, 0):
        del pairs[0]
    if value or not 0 < len(pairs) <= 2 or site.flow(x).batch.axis >= -len(pairs):
        return NotImplemented

    def layer(planes: Value) -> Value:
        if max(sides) > 0:
            planes = site.draft.layer("pad", planes, padding=[(max(a, 0), max(b, 0)) for a, b in pairs])
        return composites.cropped(site.draft, planes, [(max(-a, 0), max(-b, 0)) for a, b in pairs], None)

    return site.planes(x, len(pairs), layer)


@rewrites("constant_pad_nd")
def pad_by_joining(x: Tensor, sides: Sizes, value: float) -> Tensor:
    for place, (before, after) in enumerate(zip(sides[::2], sides[1::2], strict=True)):
        dim = x.ndim - 1 - place
        ends = [x.new_full([*x.shape[:dim], max(n, 0), *x.shape[dim + 1 :]], value) for n in (before, after)]
        x = torch.cat([ends[0], x, ends[1]], dim)
        x = x.narrow(dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0))
    return x
