"""Layers with channels and spatial axes: convolution, pooling, padding, cropping and upsampling.

Each works on channels-first values. The transposes round it cancel with those of its neighbours.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers import composites
from nnspec.importers.keras import masks, resizing
from nnspec.importers.keras.activations import activated
from nnspec.importers.keras.options import Options
from nnspec.importers.keras.site import Converter, Site
from nnspec.importers.value import Value
from nnspec.typing import Array, Shape

_BACKENDS = ("tensorflow", "jax", "torch", "numpy", "openvino", "plaidml", "theano", "cntk")


def _channels_first(site: Site, rank: int) -> bool:
    default, stated = "channels_last", site.layer.writer.data_formats
    if site.version < (2, 0) and rank == 2 and "data_format" not in site.options.given:
        # Keras 1 leaves the order of some layers unsaid, so that they follow the installation's.
        if len(stated) != 1:
            raise spec_error("the file does not tell whether its channels come first or last")
        (default,) = stated
    chosen: str = site.options.choice("data_format", default, "channels_last", "channels_first")
    return chosen != "channels_last"


def _spatial(convert: Callable[[Site, Value], Value], rank: int) -> Converter:
    def converter(site: Site) -> Value:
        if len(site.x.shape) != rank + 1:
            raise spec_error(f"it needs an input with {rank + 1} axes, but is given {list(site.x.shape)}")
        if _channels_first(site, rank):
            return activated(site, convert(site, site.x))
        return activated(site, convert(site, site.x.moved(-1, 0)).moved(0, -1))

    return converter


def _padding(site: Site, x: Value, spans: Shape, strides: Shape, theano_before: Callable[[int], int]) -> Any:
    backend = site.layer.writer.backend
    if not backend.startswith(_BACKENDS):
        raise spec_error(f"how the backend {quoted(backend)} slides its windows is not known")
    mode = site.options.choice("padding", "valid", "same", "causal", "full")
    if mode != "same":
        return [(0 if mode == "valid" else n - 1, n - 1 if mode == "full" else 0) for n in spans]
    if backend == "cntk" and (max(strides) > 1 or not all(n % 2 for n in spans)):
        raise spec_error("CNTK's padding 'same' is supported only for odd windows and a stride of 1")
    if backend != "theano":
        return "same"
    # Theano pads both ends alike, and Keras then drops the positions past ceil(length / stride).
    axes = zip(x.shape[1:], spans, strides, map(theano_before, spans), strict=True)
    return [(before, max((n - 1) // hop * hop + span - n - before, 0)) for n, span, hop, before in axes]


def _window(site: Site, x: Value) -> tuple[Shape, dict[str, Any]]:
    """A convolution's kernel size, and the fields that place its windows."""
    options, rank = site.options, len(x.shape) - 1
    kernel, stride = options.per_axis("kernel_size", rank), options.per_axis("strides", rank, 1)
    dilation = options.per_axis("dilation_rate", rank, 1)
    spans = tuple((n - 1) * gap + 1 for n, gap in zip(kernel, dilation, strict=True))
    padding = _padding(site, x, spans, stride, lambda span: span // 2)
    return kernel, {"stride": stride, "dilation": dilation, "padding": padding}


def _kernel(site: Site, role: str, filters: int, channels: int, size: Shape) -> Array:
    """A kernel as (filters, channels, *size)."""
    if site.version < (2, 0):
        if len(size) == 1:  # Stored as a column of a 2-D kernel, in an order that changed in 1.1.
            column = (*size, 1, channels, filters)
            if site.layer.weights[role].shape == column:
                return site.weight(role, column)[:, 0].T
            return site.weight(role, (filters, channels, *size, 1))[..., 0]
        if _channels_first(site, 2):
            return site.weight(role, (filters, channels, *size))
    return np.moveaxis(site.weight(role, (*size, channels, filters)), (-1, -2), (0, 1))


def _conv(site: Site, x: Value) -> Value:
    filters, groups = site.options.count("filters"), site.options.count("groups", 1)
    size, window = _window(site, x)
    weights = _kernel(site, "kernel", filters, x.shape[0] // groups, size)
    if site.layer.writer.backend == "theano":  # It convolves in the strict sense, with the kernel reversed.
        weights = np.flip(weights, tuple(range(2, weights.ndim)))
    bias = site.bias(filters)
    return site.draft.layer("conv", x, name=site.name, groups=groups, weights=weights, bias=bias, **window)


def _conv_transpose(site: Site, x: Value) -> Value:
    options, rank, filters = site.options, len(x.shape) - 1, site.options.count("filters")
    if site.layer.writer.backend in ("theano", "cntk"):
        raise spec_error("it is supported only as TensorFlow computes it")
    options.choice("groups", 1)
    size, stride = options.per_axis("kernel_size", rank), options.per_axis("strides", rank, 1)
    dilation, same = (
        options.per_axis("dilation_rate", rank, 1),
        options.choice("padding", "valid", "same") == "same",
    )
    spans = [(n - 1) * gap + 1 for n, gap in zip(size, dilation, strict=True)]
    # How far the result is to reach from the start of the last cell's window.
    if options.get("output_padding") is None:
        reach = [hop if same else max(span, hop) for span, hop in zip(spans, stride, strict=True)]
    else:
        extra = options.per_axis("output_padding", rank, least=0)
        reach = [(span % 2 if same else span) + more for span, more in zip(spans, extra, strict=True)]
    cuts = [span - kept for span, kept in zip(spans, reach, strict=True)]
    return site.draft.layer(
        "conv_transpose",
        x,
        name=site.name,
        stride=stride,
        dilation=dilation,
        padding=[(max(cut, 0) // 2, (max(cut, 0) + 1) // 2) for cut in cuts],
        output_padding=[max(-cut, 0) for cut in cuts],
        weights=_kernel(site, "kernel", x.shape[0], filters, size),
        bias=site.bias(filters),
    )


def _depthwise(site: Site, x: Value, separable: bool = False) -> Value:
    channels, multiplier = x.shape[0], site.options.count("depth_multiplier", 1)
    site.options.choice("groups", 1)
    size, window = _window(site, x)
    weights = np.moveaxis(
        site.weight("kernel", (*size, channels, multiplier)).reshape(*size, 1, -1), (-1, -2), (0, 1)
    )
    bias = False if separable else site.bias(len(weights))
    name = f"{site.name}_depthwise" if separable else site.name
    return site.draft.layer("conv", x, name=name, groups=channels, weights=weights, bias=bias, **window)


def _separable(site: Site, x: Value) -> Value:
    x, filters = _depthwise(site, x, separable=True), site.options.count("filters")
    even = not all(n % 2 for n in site.options.integers("kernel_size"))
    if site.layer.writer.backend == "theano" and even and site.options.get("padding") == "same":
        raise spec_error("Theano's padding 'same' is supported here only for odd kernels")
    weights = _kernel(site, "pointwise_kernel", filters, x.shape[0], (1,) * (len(x.shape) - 1))
    return site.draft.layer("conv", x, name=site.name, weights=weights, bias=site.bias(filters))


def _pool_type(site: Site) -> str:
    return "max_pool" if "Max" in site.layer.kind else "avg_pool"


def _pool(site: Site, x: Value) -> Value:
    size = site.options.per_axis("pool_size", len(x.shape) - 1, 2)
    stride = site.options.per_axis("strides", len(size), size)
    same = site.options.choice("padding", "valid", "same") == "same"
    unsettled = site.layer.writer.backend == "theano" and (2, 0) <= site.version < (2, 2)
    if same and unsettled and _pool_type(site) == "avg_pool":
        raise spec_error(
            "some releases of Keras 2.0 and 2.1 count Theano's padding; save it with a later one"
        )
    padding = _padding(site, x, size, stride, lambda n: n - 2 if n > 2 and n % 2 else n - 1)
    return site.draft.layer(_pool_type(site), x, name=site.name, size=size, stride=stride, padding=padding)


def _global_pool(site: Site, x: Value) -> Value:
    draft, space, by = site.draft, range(1, len(x.shape)), "max" if "Max" in site.layer.kind else "mean"
    if site.layer.kind == "GlobalAveragePooling1D" and site.tensors[0].mask:
        y = masks.mean_of_steps(site, x.moved(0, -1))
    elif site.conversion.has_free_lengths:  # A pool would state its size.
        y = draft.reduce(x, by, space, False, site.name)
    else:
        y = draft.layer(_pool_type(site), x, name=site.name)
    return draft.reshape(y, [*y.shape, *(1 for _ in space if site.options.flag("keepdims", False))])


def _adaptive_pool(site: Site, x: Value) -> Value:
    positions = site.options.per_axis("output_size", len(x.shape) - 1)
    return composites.adaptive_pool(site.draft, _pool_type(site), x, positions, site.name)


def _margins(site: Site, key: str, rank: int) -> list[Shape]:
    """Cells before and after on each axis. In 1-D, a pair of numbers is those two."""
    given = site.options.get(key)
    per_axis = given if rank > 1 and isinstance(given, list) else [given] * rank
    found = [Options({key: margin}).integers(key, least=0) for margin in per_axis]
    if len(found) != rank or max(map(len, found)) > 2:
        raise site.options.unsupported(key)
    return [(margin[0], margin[-1]) for margin in found]


def _pad(site: Site, x: Value) -> Value:
    return site.draft.layer("pad", x, name=site.name, padding=_margins(site, "padding", len(x.shape) - 1))


def _crop(site: Site, x: Value) -> Value:
    return composites.cropped(site.draft, x, _margins(site, "cropping", len(x.shape) - 1), site.name)


def _center_crop(site: Site, x: Value) -> Value:
    spare = [n - site.options.count(key) for n, key in zip(x.shape[1:], ("height", "width"), strict=True)]
    if min(spare) < 0:
        raise spec_error("it is larger than its input, and resizing is not supported")
    return composites.cropped(site.draft, x, [(n // 2, n - n // 2) for n in spare], site.name)


def _resize(site: Site, x: Value) -> Value:
    return resizing.resized(site, x, (site.options.count("height"), site.options.count("width")))


_KINDS: dict[str, Callable[[Site, Value], Value]] = {
    "Conv": _conv,
    "DepthwiseConv": _depthwise,
    "SeparableConv": _separable,
    "MaxPooling": _pool,
    "AveragePooling": _pool,
    "GlobalMaxPooling": _global_pool,
    "GlobalAveragePooling": _global_pool,
    "AdaptiveMaxPooling": _adaptive_pool,
    "AdaptiveAveragePooling": _adaptive_pool,
    "ZeroPadding": _pad,
    "Cropping": _crop,
    "UpSampling": resizing.upsampled,
}
LAYERS: dict[str, Converter] = {
    **{f"{kind}{rank}D": _spatial(convert, rank) for kind, convert in _KINDS.items() for rank in (1, 2)},
    **{f"Conv{rank}DTranspose": _spatial(_conv_transpose, rank) for rank in (1, 2)},
    "CenterCrop": _spatial(_center_crop, 2),
    "Resizing": _spatial(_resize, 2),
}
