"""Modules with channels and spatial axes: convolution, pooling, padding and upsampling."""

import math
from collections.abc import Sequence

from nnspec.errors import spec_error
from nnspec.importers import composites
from nnspec.importers.torch.site import Converter, Site
from nnspec.importers.value import Value


def _conv(site: Site) -> Value:
    m = site.module
    padding = {"valid": 0, "same": "same"}.get(m.padding, m.padding)
    if padding not in (0, (0,), (0, 0)):
        site.require(padding_mode="zeros")
    stride, dilation = site.per_axis(m.stride), site.per_axis(m.dilation)
    return site.weighted("conv", stride=stride, padding=padding, dilation=dilation, groups=m.groups)


def _pool(site: Site) -> Value:
    m = site.module
    site.require(dilation=1, return_indices=False, divisor_override=None)
    size, stride, padding = map(site.per_axis, (m.kernel_size, m.stride or m.kernel_size, m.padding))
    axes = zip(site.x.shape[1:], [(n, n) for n in padding], size, stride, strict=True)
    extra = [composites.overhang(*axis) if m.ceil_mode else 0 for axis in axes]
    window = {
        "size": size,
        "stride": stride,
        "padding": [(n, n + more) for n, more in zip(padding, extra, strict=True)],
    }
    if site.kind.startswith("Max"):
        return site.layer("max_pool", **window)
    counted = m.count_include_pad and any(padding)
    if not (counted and any(extra)):
        return site.layer("avg_pool", count_padding=counted, **window)
    # The padding counts, but what hangs over its end does not.
    padded = site.draft.layer("pad", site.x, padding=padding)
    return site.draft.layer(
        "avg_pool", padded, name=site.name, **window | {"padding": [(0, n) for n in extra]}
    )


def _adaptive_pool(site: Site) -> Value:
    site.require(return_indices=False)
    wanted = zip(site.per_axis(site.module.output_size), site.x.shape[1:], strict=True)
    type = "max_pool" if "Max" in site.kind else "avg_pool"
    return composites.adaptive_pool(site.draft, type, site.x, [count or n for count, n in wanted], site.name)


def _pad(site: Site) -> Value:
    site.require(value=0)
    sides, draft = site.module.padding, site.draft
    pairs = list(zip(sides[::2], sides[1::2], strict=True))[::-1]  # PyTorch starts from the last axis.
    if len(site.x.shape) < len(pairs):
        raise spec_error(f"it would pad the batch's axis, since rows have the shape {list(site.x.shape)}")
    rest, space = site.x.shape[: -len(pairs)], site.x.shape[-len(pairs) :]
    x = draft.reshape(site.x, [math.prod(rest), *space])
    if max(sides) > 0:
        x = draft.layer("pad", x, name=site.name, padding=[(max(a, 0), max(b, 0)) for a, b in pairs])
    x = composites.cropped(draft, x, [(max(-a, 0), max(-b, 0)) for a, b in pairs], site.name)
    return draft.reshape(x, [*rest, *x.shape[1:]])


def _upsample(site: Site) -> Value:
    m, space = site.module, site.x.shape[1:]
    if m.mode not in ("nearest", "nearest-exact"):
        site.require(mode="nearest")
    given = m.size or m.scale_factor
    given = list(given) if isinstance(given, Sequence) else [given] * len(space)
    times = [size / n for size, n in zip(given, space, strict=False)] if m.size else given
    if not space or len(given) != len(space) or not all(n and n >= 1 and n % 1 == 0 for n in times):
        raise spec_error(f"only a whole factor for each spatial axis of {list(site.x.shape)} is supported")
    return composites.repeated(site.draft, site.x, [1, *map(int, times)], site.name)


_KINDS: dict[str, Converter] = {
    "Conv": _conv,
    **dict.fromkeys(("MaxPool", "AvgPool"), _pool),
    **dict.fromkeys(("AdaptiveMaxPool", "AdaptiveAvgPool"), _adaptive_pool),
    **dict.fromkeys(("ZeroPad", "ConstantPad"), _pad),
}
MODULES: dict[str, Converter] = {
    **{f"{kind}{rank}d": convert for kind, convert in _KINDS.items() for rank in (1, 2)},
    "Upsample": _upsample,
}
