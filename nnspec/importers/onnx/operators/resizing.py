"""Resizing, one axis at a time. Each new cell is an old one, or a weighted sum of its neighbours."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nnspec import limits
from nnspec.errors import quoted, spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import Constant, Floats, Flow, Ints, Length, MixesRows
from nnspec.importers.onnx.whole_numbers import is_whole

_TIE = 1e-6
"""A place that misses the middle between two cells by no more than this counts as a tie."""
_ROUNDINGS: dict[str, Any] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5 - _TIE),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5 + _TIE),
}


class _Axis(NamedTuple):
    old: int
    new: int
    scale: float

    def places(self, cells: Constant, mode: str) -> Any:
        """Where the new cells lie among the old ones, worked out in the type of `cells`."""
        scale = cells.dtype.type(self.scale)
        match mode:
            case "asymmetric":
                return cells / scale
            case "tf_half_pixel_for_nn":
                return (cells + 0.5) / scale
            case "align_corners":
                return cells * (self.old - 1) / max(self.new - 1, 1)
            case "pytorch_half_pixel" if self.new == 1:
                return cells
            case "half_pixel" | "pytorch_half_pixel":
                return (cells + 0.5) / scale - 0.5
            case "half_pixel_symmetric":
                return self.old / 2 * (1 - self.new / (scale * self.old)) + (cells + 0.5) / scale - 0.5
        raise spec_error(f"coordinate_transformation_mode = {quoted(mode)} is not supported")


@layers("Upsample", whole=True)
def upsample(node: Node, x: Flow, scales: Floats, *, mode: str = "nearest") -> Flow:
    return resize(node, x, node.scope.real(scales).astype(np.float32), mode=mode)


@layers("Resize", whole=True)
def resize(
    node: Node,
    x: Flow,
    roi: Constant | None = None,
    scales: Constant | None = None,
    sizes: list[Length] | None = None,
    *,
    mode: str = "nearest",
    axes: Ints = None,
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    keep_aspect_ratio_policy: str = "stretch",
    antialias: bool = False,
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
) -> Flow:
    placing = coordinate_transformation_mode
    is_early = node.opset < 11 or node.operator == "Upsample"
    if is_early:  # The second input is `scales`, and there is but one way to place cells.
        scales, placing = roi, "asymmetric"
    if mode not in ("nearest", "linear", "cubic") or (mode != "nearest" and is_whole(x)):
        raise spec_error(f"mode = {quoted(mode)} is not supported for {x.dtype}")
    if nearest_mode not in _ROUNDINGS:
        raise spec_error(f"nearest_mode = {quoted(nearest_mode)} is not supported")
    _Axis(1, 1, 1).places(np.zeros(1), placing)
    chosen = [x.axis(axis) for axis in axes or range(x.rank)]
    count = len(sizes or ()) if sizes or scales is None else scales.size
    if not len(set(chosen)) == len(chosen) == count:
        raise spec_error("damaged: it needs a scale or a size for each axis")
    policy = keep_aspect_ratio_policy
    changes = _by_sizes(node, x, chosen, sizes, policy) if sizes else _by_scales(x, chosen, scales)
    if any(change.new < 1 for change in changes.values()):
        raise spec_error("its result is empty, which is not supported")
    if all(change.old == change.new for change in changes.values()):
        return x
    for axis, change in changes.items():
        limits.ROW_VALUES.check(x.value.size // change.old * change.new, "its output")
        cells = node.counting(change.new)
        if mode == "nearest":
            rounding = ("ceil" if change.scale < 1 else "floor") if is_early else nearest_mode
            # Ties fall as in ONNX Runtime, which works in float32.
            nearest = _ROUNDINGS[rounding](
                change.places(cells.astype(np.float32), placing).astype(np.float64)
            )
            x = node.take(x, np.clip(nearest, 0, change.old - 1).astype(np.int64), axis)
            continue
        places = change.places(cells.astype(np.float64), placing)
        width = min(change.scale, 1) if antialias else 1
        kernel, radius = (_tent, 1) if mode == "linear" else (partial(_cubic, a=cubic_coeff_a), 2)
        side = math.ceil(radius / width)
        limits.FORMULA_LENGTH.check(2 * side * len(" + x * w"), "the sum of its neighbours")
        node.scope.reserve([change.new, 2 * side])
        neighbours = np.floor(places).astype(np.int64) + np.arange(1 - side, side + 1)[:, None]
        weights = kernel(abs(neighbours - places) * width)
        if exclude_outside:
            weights = np.where((neighbours >= 0) & (neighbours < change.old), weights, 0)
        x = _blended(node, x, axis, np.clip(neighbours, 0, change.old - 1), weights)
    return x


def _by_scales(x: Flow, axes: list[int], scales: Constant | None) -> dict[int, _Axis]:
    if scales is None or scales.dtype != np.float32 or not ((scales > 0) & (scales < 2**31)).all():
        raise spec_error("damaged: its scales are not positive numbers")
    pairs = [(x.inner_axis(axis), scale) for axis, scale in zip(axes, scales.flat, strict=True) if scale != 1]
    return {
        axis: _Axis(x.shape[axis], int(scale * np.float32(x.shape[axis])), float(scale))
        for axis, scale in pairs
    }


def _by_sizes(node: Node, x: Flow, axes: list[int], sizes: list[Length], policy: str) -> dict[int, _Axis]:
    own, wanted = node.lengths(x), dict(zip(axes, sizes, strict=True))
    changes = {}
    for axis, size in wanted.items():
        if size != own[axis]:
            if not isinstance(size, int):
                raise MixesRows
            changes[axis] = _Axis(x.shape[x.inner_axis(axis)], size, size / x.shape[axis])
    if policy in ("not_larger", "not_smaller"):
        scales = [changes[axis].scale if axis in changes else 1 for axis in axes]
        scale = min(scales) if policy == "not_larger" else max(scales)
        lengths = {axis: x.shape[x.inner_axis(axis)] for axis in axes if scale != 1}
        changes = {axis: _Axis(n, int(scale * n + 0.5), scale) for axis, n in lengths.items()}
    elif policy != "stretch":
        raise spec_error(f"keep_aspect_ratio_policy = {quoted(policy)} is not supported")
    return changes


def _tent(distance: Constant) -> Any:
    return np.maximum(1 - distance, 0)


def _cubic(distance: Constant, a: float) -> Any:
    """Keys's kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _blended(node: Node, x: Flow, axis: int, neighbours: Constant, weights: Constant) -> Flow:
    """Both arrays have a row for each neighbour, and a column for each new cell."""
    with np.errstate(all="ignore"):
        weights = weights / sum(weights)
    used = [(cells, share) for cells, share in zip(neighbours, weights, strict=True) if share.any()]
    text = " + ".join(f"x{number} * w{number}" for number in range(1, len(used) + 1))
    limits.FORMULA_LENGTH.check(len(text), "the sum of its neighbours")
    operands: dict[str, Any] = {}
    for number, (cells, share) in enumerate(used, 1):
        operands[f"x{number}"] = node.take(x, cells, axis)
        operands[f"w{number}"] = share.reshape(-1, *[1] * (x.rank - axis - 1))
    return node.formula(text, **operands)
