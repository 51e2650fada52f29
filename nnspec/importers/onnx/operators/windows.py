"""Convolution and pooling."""

from typing import Any

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers import composites
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.registry import apply, layers
from nnspec.importers.onnx.values import Floats, Flow, Ints, merged
from nnspec.importers.value import Value
from nnspec.layers.window import Pairs, window_padding
from nnspec.typing import Shape

_SAME = ("SAME_UPPER", "SAME_LOWER")


@layers("Conv")
def conv(
    node: Node,
    x: Flow,
    weights: Floats,
    bias: Floats | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Flow:
    image, kernel = image_of(node, x), weights.shape[2:]
    space = image.shape[1:]
    stride, dilation, span = _geometry(weights, space, kernel_shape, strides, dilations)
    padding = padding_pairs(auto_pad, pads, space, span, stride)
    fields: dict[str, Any] = {"name": node.layer_name(), "bias": False if bias is None else bias}
    # One window over the whole input is a dense layer, with its sums in the same order.
    whole = weights.shape[1:] == image.shape and span == space and group == 1 and not np.any(padding)
    if whole and not node.traced:
        flat, matrix = node.draft.reshape(image, [image.size]), weights.reshape(len(weights), -1)
        out = node.draft.layer("dense", flat, weights=matrix, **fields)
        return x.holding(node.draft.reshape(out, (1, out.size, *[1] * len(space))))
    geometry = {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}
    return x.holding(_windowed(node, "conv", image, geometry, groups=group, weights=weights, **fields))


@layers("ConvTranspose")
def conv_transpose(
    node: Node,
    x: Flow,
    weights: Floats,
    bias: Floats | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Flow:
    image = image_of(node, x)
    space = image.shape[1:]
    stride, dilation, span = _geometry(weights, space, kernel_shape, strides, dilations)
    extra = output_padding or [0] * len(space)
    if len(extra) != len(space) or min(extra) < 0:
        raise spec_error(f"output_padding = {quoted(extra)} does not fit {len(space)} spatial axes")
    if output_shape or auto_pad in _SAME:
        wanted = output_shape or [n * hop for n, hop in zip(space, stride, strict=True)]
        lengths = zip(
            space, stride, span, extra, sizes(wanted[-len(space) :], space, "output_shape"), strict=True
        )
        excess = [(n - 1) * hop + cells + more - length for n, hop, cells, more, length in lengths]
        if min(excess) < 0 and not output_shape:
            raise spec_error(
                f"auto_pad = {auto_pad} with so long a stride is not supported; runtimes disagree"
            )
        extra = [more - min(n, 0) for more, n in zip(extra, excess, strict=True)]
        halves = [(max(n, 0) // 2, (max(n, 0) + 1) // 2) for n in excess]
        padding = tuple((less, more) if auto_pad == "SAME_UPPER" else (more, less) for less, more in halves)
    else:
        padding = padding_pairs(auto_pad, pads, space, span, stride)
    geometry = {"stride": stride, "dilation": dilation, "padding": padding, "output_padding": extra}
    fields = {"weights": weights, "bias": False if bias is None else bias, "groups": group}
    sized = {"filters": weights.shape[1] * group, "kernel": weights.shape[2:]}
    out = node.draft.layer("conv_transpose", image, name=node.layer_name(), **geometry, **fields, **sized)
    return node.unrow(x, out)


def _geometry(
    weights: Floats, space: Shape, kernel_shape: Ints, strides: Ints, dilations: Ints
) -> tuple[Shape, Shape, Shape]:
    """The stride, the dilation, and how many cells the kernel spans."""
    kernel = weights.shape[2:]
    if len(kernel) != len(space) or kernel != tuple(kernel_shape or kernel) or not weights.size:
        raise spec_error(f"weights of shape {list(weights.shape)} do not fit its input or its kernel_shape")
    dilation = sizes(dilations, space, "dilations")
    span = tuple((n - 1) * gap + 1 for n, gap in zip(kernel, dilation, strict=True))
    return sizes(strides, space, "strides"), dilation, span


@layers("MaxPool", "AveragePool")
def pool(
    node: Node,
    x: Flow,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> Flow:
    space = x.shape[2:]
    size, stride = sizes(kernel_shape, space, "kernel_shape"), sizes(strides, space, "strides")
    if any(gap != 1 for gap in dilations or ()):
        raise spec_error(f"dilations = {quoted(dilations)} is not supported")
    padding = padding_pairs(auto_pad, pads, space, size, stride)
    extra = [
        composites.overhang(*axis) if ceil_mode else 0
        for axis in zip(space, padding, size, stride, strict=True)
    ]
    if any(extra) and auto_pad == "VALID":
        raise spec_error("ceil_mode with auto_pad = VALID is not supported; runtimes disagree")
    if len(space) > 2:  # A box is pooled along one axis after another.
        flags = {"ceil_mode": int(ceil_mode), "count_include_pad": int(count_include_pad)}
        for axis, (cells, hop, pair) in enumerate(zip(size, stride, padding, strict=True), 2):
            if cells > 1 or hop > 1 or any(pair):
                x = pooled_along(node, node.operator, x, axis, [cells], list(pair), [hop], **flags)
        return x
    image = image_of(node, x)
    counted = count_include_pad and (bool(node.traced) or bool(np.any(padding)))
    if counted and any(extra):  # The file's padding counts towards the mean, and the overhang does not.
        image = node.draft.layer("pad", image, padding=padding)
        padding, counted = ((0, 0),) * len(space), False
    padding = tuple((before, after + more) for (before, after), more in zip(padding, extra, strict=True))
    geometry = {"size": size, "stride": stride, "padding": padding}
    if node.operator == "MaxPool":
        return x.holding(_windowed(node, "max_pool", image, geometry))
    return x.holding(_windowed(node, "avg_pool", image, geometry, count_padding=counted))


def pooled_along(
    node: Node,
    operator: str,
    x: Flow,
    axis: int,
    kernel_shape: list[int],
    pads: list[int],
    strides: Ints = None,
    **flags: int,
) -> Flow:
    """A 1-D pool along any axis but the first."""
    own, axis = node.lengths(x), x.inner_axis(axis)
    image = node.reshape(x, [own[0], merged(own[1:axis]), own[axis], merged(own[axis + 1 :])])
    window = {
        "kernel_shape": [*kernel_shape, 1],
        "strides": [*(strides or [1]), 1],
        "pads": [pads[0], 0, pads[1], 0],
    }
    y = apply(node, operator, image, **window, **flags)
    return node.reshape(y, [*own[:axis], y.shape[2], *own[axis + 1 :]])


def image_of(node: Node, x: Flow) -> Value:
    """Channels and space, from a tensor whose first axis is the batch."""
    if x.rank not in (3, 4):
        raise spec_error(f"its input has {x.rank} axes, and only 1-D and 2-D windows are supported")
    for axis in range(1, x.rank):
        x.inner_axis(axis)
    if x.shape[0] != 1:
        raise spec_error(f"it runs on {x.shape[0]} images for each row, which is not supported")
    return node.row(x)


def _windowed(node: Node, type: str, image: Value, geometry: dict[str, Any], **fields: Any) -> Value:
    """The layer, with the batch axis in front. TensorFlow's 2-D spelling of a 1-D window becomes 1-D again."""
    window, space = geometry.get("kernel") or geometry["size"], image.shape[1:]
    idle = [
        axis for axis, n in enumerate(space) if n == window[axis] == 1 and not any(geometry["padding"][axis])
    ]
    if len(space) == 2 == len(node.draft.shape_of(image.source)) and idle and not node.traced:
        other = 1 - idle[0]
        if "weights" in fields:
            fields["weights"] = fields["weights"].squeeze(2 + idle[0])
        fields |= {key: value[other : other + 1] for key, value in geometry.items()}
        out = node.draft.layer(type, node.draft.reshape(image, (image.shape[0], space[other])), **fields)
        return node.draft.reshape(out, (1, *out.shape[: 2 - other], 1, *out.shape[2 - other :]))
    out = node.draft.layer(type, image, **geometry, **fields)
    return node.draft.reshape(out, (1, *out.shape))


def sizes(given: Ints, space: Shape, attribute: str) -> Shape:
    if given and (len(given) != len(space) or min(given) < 1):
        raise spec_error(f"{attribute} = {quoted(given)} does not fit {len(space)} spatial axes")
    return tuple(given or [1] * len(space))


def padding_pairs(auto_pad: str, pads: Ints, space: Shape, span: Shape, stride: Shape) -> Pairs:
    if auto_pad in _SAME:
        if any(
            n - 1 - (n - 1) // hop * hop > cells for n, cells, hop in zip(space, span, stride, strict=True)
        ):
            raise spec_error(
                f"auto_pad = {auto_pad} with so long a stride is not supported; runtimes disagree"
            )
        pairs = window_padding("same", space, span, stride)
        return pairs if auto_pad == "SAME_UPPER" else tuple((after, before) for before, after in pairs)
    if auto_pad not in ("NOTSET", "VALID", ""):
        raise spec_error(f"auto_pad = {quoted(auto_pad)} is not supported")
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * len(space)
    if len(pads) != 2 * len(space) or min(pads) < 0:
        raise spec_error(f"pads = {quoted(pads)} does not fit {len(space)} spatial axes")
    return tuple(zip(pads[: len(space)], pads[len(space) :], strict=True))
