"""Operators with weights or windows. Images are (1, height, width, channels), and layers take channels first."""

from functools import partial
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.errors import spec_error
from nnspec.importers import composites
from nnspec.importers.tflite.model import damaged
from nnspec.importers.tflite.site import REALS, REALS_OR_INT8, Site, reads
from nnspec.importers.value import Value
from nnspec.typing import Array

_SAME, _VALID = 0, 1


def _parameters(site: Site, weights: Array, scaled_axis: int, bias_place: int = 2) -> dict[str, Any]:
    """The fields of a layer. `weights` have the neurons first, and the file has them on `scaled_axis`."""
    stored = site.tensor(1)
    if not site.is_quantized and stored.type in ("int8", "uint8"):
        raise spec_error(
            "it has integer weights for real inputs (dynamic-range quantization), which is not supported; "
            "convert the model to float32, float16 or full int8"
        )
    site.check_type(1, site.result.type)
    fields: dict[str, Any] = {"weights": weights, "bias": False}
    if site.has(bias_place):
        site.check_type(bias_place, "int32" if site.is_quantized else "float32")
        fields["bias"] = site.constant(bias_place).reshape(-1)
    if not site.is_quantized:
        return fields
    scales, zeros = stored.scales, stored.zero_points
    if scales.size != 1 and (scales.size != len(weights) or stored.scaled_axis != scaled_axis):
        raise spec_error(f"{stored} needs one scale, or one for each of its {len(weights)} neurons")
    if zeros.any():
        if site.operator.kind != "FULLY_CONNECTED" or scales.size > 1:
            raise spec_error(f"{stored} has a zero point, which runtimes ignore or refuse here")
        fields["weight_zero_point"] = float(zeros[0])
    return fields | {"weight_scale": scales if scales.size > 1 else float(scales[0])}


@reads("FULLY_CONNECTED", types=REALS_OR_INT8)
def _dense(site: Site) -> Value:
    site.require(WeightsFormat=0)
    draft, x, weights = site.draft, site.value(0), site.constant(1, axes=2)
    units, width = weights.shape
    keeps_axes = site.option("KeepNumDims", False)
    if x.size % width or (keeps_axes and x.shape[-1:] != (width,)):
        raise damaged(f"weights of shape {list(weights.shape)} do not fit an input of {list(x.shape)}")
    leading = x.shape[:-1] if keeps_axes else (x.size // width,)
    fields = _parameters(site, weights, 0)
    y = site.fused(partial(draft.layer, "dense", site.row(draft.reshape(x, [*leading, width])), **fields))
    return draft.reshape(y, [*leading, units])


def _image(site: Site, place: int = 0) -> Value:
    x = site.value(place)
    if len(x.shape) != 4 or x.shape[0] != 1:
        raise spec_error(
            f"its input has shape {list(x.shape)}, and only [1, height, width, channels] is supported"
        )
    return site.row(x).moved(-1, 0)


def _batch(site: Site, image: Value) -> Value:
    y = image.moved(0, -1)
    return site.draft.reshape(y, (1, *y.shape))


def _window(site: Site) -> dict[str, Any]:
    if (padding := site.option("Padding")) not in (_SAME, _VALID):
        raise damaged(f"there is no padding {padding}")
    return {"stride": [site.option("StrideH"), site.option("StrideW")], "padding": 0 if padding else "same"}


@reads("CONV_2D", "DEPTHWISE_CONV_2D", types=REALS_OR_INT8)
def _conv(site: Site) -> Value:
    x, stored = _image(site), site.constant(1, axes=4)
    neuron_axis = 0 if site.operator.kind == "CONV_2D" else 3
    weights = stored.transpose(neuron_axis, 3 - neuron_axis, 1, 2)
    if x.shape[0] % weights.shape[1] or (neuron_axis and len(stored) > 1):
        raise damaged(f"weights of shape {list(stored.shape)} do not fit {x.shape[0]} channels")
    fields = _parameters(site, weights, neuron_axis) | _window(site)
    fields["dilation"] = [site.option("DilationHFactor"), site.option("DilationWFactor")]
    groups = x.shape[0] // weights.shape[1]
    return _batch(site, site.fused(partial(site.draft.layer, "conv", x, groups=groups, **fields)))


@reads("TRANSPOSE_CONV", types=REALS)
def _conv_transpose(site: Site) -> Value:
    x, weights, window = _image(site, 2), site.constant(1, axes=4).transpose(3, 0, 1, 2), _window(site)
    size, padding, extra = site.integers(0, 4)[1:3], [], []
    for n, wanted, cells, hop in zip(x.shape[1:], size, weights.shape[2:], window["stride"], strict=True):
        excess = (n - 1) * hop + cells - wanted
        if hop < 1 or n != (wanted - (1 if window["padding"] else cells)) // hop + 1:
            raise damaged(f"an input of {list(x.shape[1:])} cannot give a result of {size}")
        padding.append([max(excess, 0) // 2, (max(excess, 0) + 1) // 2])
        extra.append(max(-excess, 0))
    fields = _parameters(site, weights, 0, bias_place=3) | window
    fields.update(padding=padding, output_padding=extra)
    return _batch(site, site.fused(partial(site.draft.layer, "conv_transpose", x, **fields)))


@reads("MAX_POOL_2D", "AVERAGE_POOL_2D", types=REALS_OR_INT8)
def _pool(site: Site) -> Value:
    type = "max_pool" if site.operator.kind == "MAX_POOL_2D" else "avg_pool"
    size = [site.option("FilterHeight"), site.option("FilterWidth")]
    make = partial(site.draft.layer, type, _image(site), size=size, **_window(site))
    return _batch(site, site.fused(make, keeps_scale=True))


def _resizing(site: Site) -> tuple[Value, list[tuple[int, Array]]]:
    """The image, and where the new cells lie along each axis if a cell's place is its first corner."""
    x, size = _image(site), site.integers(1, 2)
    corners, centred = site.option("AlignCorners", False), site.option("HalfPixelCenters", False)
    if min(size) < 1 or (corners and centred):
        raise damaged(f"it cannot resize to {size} with these options")
    limits.ROW_VALUES.check(x.shape[0] * size[0] * size[1], "its output")
    site.budget.indices(2 * sum(size))
    axes = []
    for axis, n in enumerate(size, 1):
        less = corners and n > 1
        scale = np.float32(x.shape[axis] - less) / np.float32(n - less)
        axes.append((axis, (np.arange(n, dtype=np.float32) + np.float32(centred / 2)) * scale))
    return x, axes


@reads("RESIZE_NEAREST_NEIGHBOR", types=REALS_OR_INT8)
def _nearest(site: Site) -> Value:
    x, axes = _resizing(site)
    for axis, places in axes:
        cells = places.astype(np.float64) + site.option("AlignCorners", False) / 2
        x = site.draft.take(x, np.minimum(cells, x.shape[axis] - 1), axis, site.name)
    return _batch(site, x)


@reads("RESIZE_BILINEAR", types=REALS)
def _bilinear(site: Site) -> Value:
    x, axes = _resizing(site)
    half = np.float32(site.option("HalfPixelCenters", False) / 2)
    for axis, places in axes:
        x = composites.interpolated(site.draft, x, places - half, axis, site.name)
    return _batch(site, x)
