"""Operations that frameworks have and specs do not, each as a formula or a few layers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.draft import Draft
from nnspec.importers.value import Value, inverse

Name = str | None


def subtract(draft: Draft, x: Value, y: Value, name: Name) -> Value:
    return draft.formula("x - y", name, x=x, y=y)


def prelu(draft: Draft, x: Value, slopes: Any, name: Name) -> Value:
    """A leaky ReLU whose slopes broadcast against `x`."""
    if (slopes == slopes.flat[0]).all():
        return draft.activate(x, {"type": "leaky_relu", "slope": slopes.flat[0]}, name)
    return draft.formula("leaky_relu(x, slope)", name, x=x, slope=slopes)


def above(draft: Draft, x: Value, threshold: float, name: Name) -> Value:
    """x where it is above the threshold, and 0 elsewhere."""
    if threshold == 0:
        return draft.activate(x, "relu", name)
    return draft.formula("where(x <= threshold, 0, x)", name, x=x, threshold=threshold)


def soft_shrink(draft: Draft, x: Value, name: Name, margin: float = 0.5) -> Value:
    return draft.formula("x - min(max(x, -margin), margin)", name, x=x, margin=margin)


def gated(draft: Draft, x: Value, name: Name, axis: int = -1) -> Value:
    """The first half of an axis, times the sigmoid of the second."""
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise spec_error(f"cannot halve an axis of {x.shape[axis]}")
    first = draft.along("slice", x, axis=axis, stop=half)
    gate = draft.activate(draft.along("slice", x, axis=axis, start=half), "sigmoid")
    return draft.along("multiply", first, gate, name=name)


ACTIVATIONS: dict[str, Callable[[Draft, Value, Name], Value]] = {
    "relu6": lambda draft, x, name: draft.cellwise("clip", x, name, min=0.0, max=6.0),
    "hard_tanh": lambda draft, x, name: draft.cellwise("clip", x, name, min=-1.0, max=1.0),
    "mish": lambda draft, x, name: draft.formula("x * tanh(softplus(x))", name, x=x),
    "log_sigmoid": lambda draft, x, name: draft.formula("-softplus(-x)", name, x=x),
    "tanh_shrink": lambda draft, x, name: draft.formula("x - tanh(x)", name, x=x),
    "soft_shrink": soft_shrink,
    "glu": gated,
}


def cropped(draft: Draft, x: Value, margins: Sequence[Sequence[int]], name: Name) -> Value:
    """Channels-first `x` without so many cells before and after on each spatial axis."""
    for axis, (before, after) in enumerate(margins, start=1):
        if before + after >= x.shape[axis]:
            raise spec_error(f"cropping {before} and {after} cells leaves nothing of {x.shape[axis]}")
        if before or after:
            x = draft.along("slice", x, axis=axis, name=name, start=before, stop=x.shape[axis] - after)
    return x


def interpolated(draft: Draft, x: Value, places: Any, axis: int, name: Name) -> Value:
    """`x` at fractional places along an axis, on the line between two cells. Past an end, it is that end."""
    places = np.clip(places, 0, x.shape[axis] - 1)
    below, above = np.floor(places), np.ceil(places)
    if (below == above).all():
        return draft.take(x, below, axis, name)
    share = (places - below).astype(draft.dtype).reshape(-1, *(1 for _ in x.shape[axis:][1:]))
    a, b = draft.take(x, below, axis), draft.take(x, above, axis)
    return draft.formula("a + (b - a) * share", name, a=a, b=b, share=share)


def adaptive_pool(draft: Draft, type: str, x: Value, positions: Sequence[int], name: Name) -> Value:
    """Pool channels-first `x` down to so many positions, which must divide its own."""
    space = x.shape[1:]
    if set(positions) == {1}:
        return draft.reshape(draft.layer(type, x, name=name), [x.shape[0], *positions])
    if any(n % count for n, count in zip(space, positions, strict=True)):
        raise spec_error(f"pooling {list(space)} to {list(positions)} needs windows of unequal sizes")
    return draft.layer(
        type, x, name=name, size=[n // count for n, count in zip(space, positions, strict=True)]
    )


def over_axes(draft: Draft, x: Value, axes: Sequence[int], operation: Callable[[Value], Value]) -> Value:
    """Apply an operation on the last axis to several axes, taken as one."""
    order = [axis for axis in range(len(x.shape)) if axis not in axes] + list(axes)
    moved = x.transposed(order)
    joined = draft.reshape(moved, [*moved.shape[: -len(axes)], math.prod(moved.shape[-len(axes) :])])
    return draft.reshape(operation(joined), moved.shape).transposed(inverse(order))


def group_norm(draft: Draft, x: Value, groups: int, epsilon: float, name: Name, **affine: Any) -> Value:
    """Normalize each group of channels-first `x`. `affine` may have each channel's `factor` and `shift`."""
    if x.shape[0] % groups:
        raise spec_error(f"{groups} groups do not divide the {x.shape[0]} channels")
    rows = draft.reshape(x, [groups, x.size // groups])
    x = draft.reshape(draft.layer("layernorm", rows, name=name, epsilon=epsilon), x.shape)
    return draft.layer("scale", x, **affine) if affine else x


def overhang(length: int, padding: tuple[int, int], size: int, stride: int) -> int:
    """How far past the padding a pool's last window reaches when `ceil_mode` rounds the count up."""
    room = length + sum(padding) - size
    last_start = -(-room // stride) * stride
    # A window that would start after the input's last cell is left out.
    return last_start - room if last_start < length + padding[0] else 0
