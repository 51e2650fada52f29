"""Operators that change the size of an image."""

import math

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers import composites
from nnspec.importers.draft import Draft
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.windows import image_of, padding_pairs, sizes
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import Constant, Floats, Flow, Ints, Length
from nnspec.importers.value import Value

_ROUNDING = ("round_prefer_floor", "round_prefer_ceil")
_REPEATING = {
    "asymmetric": ("floor",),
    "tf_half_pixel_for_nn": ("floor",),
    **dict.fromkeys(("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"), _ROUNDING),
}
"""For each way to place the new cells, the ways to round under which a whole factor repeats every cell."""


@layers("Upsample")
def upsample(node: Node, x: Flow, scales: Floats, *, mode: str = "nearest") -> Flow:
    if mode != "nearest":
        raise spec_error(f"mode = {quoted(mode)} is not supported")
    if scales.shape != (x.rank,) or not all(1 <= n < math.inf and n % 1 == 0 for n in scales.tolist()):
        raise spec_error("only a whole factor for each axis is supported")
    times = [int(n) for n in scales]
    for axis, count in enumerate(times):
        if count > 1:
            x.inner_axis(axis)
            node.scope.count_pieces(count)
    return x.holding(composites.repeated(node.draft, x.value, times, None))


@layers("Resize")
def resize(
    node: Node,
    x: Flow,
    roi: Constant | None = None,
    scales: Floats | None = None,
    sizes: list[Length] | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Flow:
    if node.opset < 11:  # The second input is `scales`, and there is but one way to place cells.
        scales = roi
    elif mode == "nearest" and nearest_mode not in _REPEATING.get(coordinate_transformation_mode, ()):
        placing = f"coordinate_transformation_mode = {quoted(coordinate_transformation_mode)}"
        raise spec_error(f"{placing} with nearest_mode = {quoted(nearest_mode)} is not supported")
    if sizes and keep_aspect_ratio_policy != "stretch":
        raise spec_error(f"keep_aspect_ratio_policy = {quoted(keep_aspect_ratio_policy)} is not supported")
    if sizes and len(sizes) == x.rank:
        scales = np.array([_factor(new, old) for new, old in zip(sizes, node.lengths(x), strict=True)])
    if scales is None or scales.dtype.kind != "f":
        raise spec_error("damaged: it needs a scale or a size for each axis")
    return upsample(node, x, scales, mode=mode)


def _factor(new: Length, old: Length) -> float:
    return new / old if isinstance(new, int) and isinstance(old, int) else float(new == old)


@layers("DepthToSpace", "SpaceToDepth")
def shuffle(node: Node, x: Flow, *, blocksize: int, mode: str = "DCR") -> Flow:
    if x.rank != 4 or blocksize < 1 or mode not in ("DCR", "CRD"):
        raise spec_error("damaged: it needs 2-D images, a blocksize, and the mode DCR or CRD")
    (channels, height, width), n = image_of(node, x).shape, blocksize
    if node.proto.op_type == "SpaceToDepth":
        apart, whole = [channels, height // n, n, width // n, n], [channels * n * n, height // n, width // n]
        order = [2, 4, 0, 1, 3] if mode == "DCR" else [0, 2, 4, 1, 3]
    else:
        left = channels // (n * n)
        apart = [n, n, left, height, width] if mode == "DCR" else [left, n, n, height, width]
        whole = [left, height * n, width * n]
        order = [2, 3, 0, 4, 1] if mode == "DCR" else [0, 3, 1, 4, 2]
    moved = node.draft.reshape(x.value, apart).transposed(order)
    return x.holding(node.draft.reshape(moved, [1, *whole]))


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
    pads: Ints = None,
    strides: Ints = None,
) -> Flow:
    """A convolution with the kernel flipped, over the input with zeros between its cells."""
    image = image_of(node, x)
    channels, space, kernel = image.shape[0], image.shape[1:], weights.shape[2:]
    if auto_pad not in ("NOTSET", "VALID"):
        raise spec_error(f"auto_pad = {quoted(auto_pad)} is not supported")
    fits = len(kernel) == len(space) and kernel == tuple(kernel_shape or kernel) and weights.size
    if not fits or len(weights) != channels or group < 1 or channels % group:
        raise spec_error(f"weights of shape {list(weights.shape)} do not fit its input or its kernel_shape")
    stride, dilation = sizes(strides, space, "strides"), sizes(dilations, space, "dilations")
    extra = output_padding or [0] * len(space)
    if len(extra) != len(space) or min(extra) < 0:
        raise spec_error(f"output_padding = {quoted(extra)} does not fit {len(space)} spatial axes")
    cut = padding_pairs(auto_pad, pads, space, kernel, stride)
    margins = [
        ((n - 1) * gap - before, (n - 1) * gap - after + more - (hop - 1))
        for n, gap, hop, (before, after), more in zip(kernel, dilation, stride, cut, extra, strict=True)
    ]
    node.scope.reserve(weights.shape)
    grouped = np.flip(weights, tuple(range(2, weights.ndim))).reshape(group, channels // group, -1, *kernel)
    out = node.draft.layer(
        "conv",
        _spread(node.draft, image, stride),
        name=node.layer_name(),
        weights=grouped.swapaxes(1, 2).reshape(-1, channels // group, *kernel),
        bias=False if bias is None else bias,
        groups=group,
        dilation=dilation,
        padding=[(max(before, 0), max(after, 0)) for before, after in margins],
    )
    crop = [(max(-before, 0), max(-after, 0)) for before, after in margins]
    return node.unrow(x, composites.cropped(node.draft, out, crop, None))


def _spread(draft: Draft, image: Value, stride: tuple[int, ...]) -> Value:
    """`image` with `stride` − 1 zeros after each cell."""
    shape = list(image.shape)
    for axis, hop in enumerate(stride, start=1):
        if hop > 1:
            apart = draft.reshape(image, [math.prod(shape[: axis + 1]), 1, math.prod(shape[axis + 1 :])])
            image = draft.layer("pad", apart, padding=[(0, hop - 1), (0, 0)])
            shape[axis] *= hop
    return draft.reshape(image, shape)
