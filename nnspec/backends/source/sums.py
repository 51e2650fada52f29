"""The order of a `Dot`'s loops. Each sum takes its terms in turn, but many sums may advance side by side."""

import math
from typing import NamedTuple

from nnspec.ir.steps import Dot, with_views, work

_WIDE = 4096
"""From this many products on, sums advance side by side, so that a compiler can vectorize them."""
_LANES = 16
"""A loop whose length is a multiple of this fills the vectors of any processor."""
_MOST_SUMS = 512
"""How many sums are kept apart from the result at once. They should stay in the nearest cache."""


class Order(NamedTuple):
    """The loops are those of `outer`, then those of the terms, then those of `inner`."""

    step: Dot
    """The same step, perhaps with an axis split in two."""
    outer: list[int]
    inner: list[int]
    is_apart: bool = False
    """Whether the sums grow in an array of their own, since the result's cells are not in the order of `inner`."""


def order(step: Dot, first: int = 0) -> Order:
    """For the result's axes from `first` on."""
    shape = step.out.shape
    axes = [axis for axis in range(first, len(shape)) if shape[axis] > 1]
    axes.sort(key=lambda axis: -abs(step.out.strides[axis]))
    # Integers are for small processors, where a sum is best kept in a register.
    if not axes or step.out.buffer.dtype.kind != "f" or work(step) < _WIDE * math.prod(shape[:first]):
        return Order(step, axes, [])

    # A constant can be stored in any order. So where it alone moves, a loop reads straight on with no gaps.
    last, roles = axes[-1], (step.left.buffer.role, step.right.buffer.role)
    weights = "np"[roles.index("constant")] if "constant" in roles else None
    neurons = [axis for axis in axes if letter(step, axis) == weights and shape[axis] % _LANES == 0]
    if neurons and letter(step, last) != weights:
        lanes = neurons[-1]
        run = max(n for n in range(1, max(1, _MOST_SUMS // shape[lanes]) + 1) if shape[last] % n == 0)
        rank = len(shape)
        split = with_views(step, lambda view: view.split(last, shape[last] // run).move_axis(last + 1, rank))
        assert isinstance(split, Dot)
        return Order(split, [axis for axis in axes if axis != lanes], [rank, lanes], is_apart=True)

    # Otherwise the innermost loops write straight on, for as long as one factor stands still.
    start = max((i + 1 for i, axis in enumerate(axes) if letter(step, axis) != letter(step, last)), default=0)
    return Order(step, axes[:start], axes[start:])


def terms_at_once(step: Dot) -> int:
    """How many neighbours along the last axis of the terms to write out in one turn of its loop."""
    return next(n for n in (4, 5, 3, 2, 7, 1) if step.terms[-1] % n == 0)


def letter(step: Dot, axis: int) -> str:
    """n for an axis along which only the left factor moves, as with neurons; p for the right; else g, for groups."""
    moves = (bool(step.left.strides[axis]), bool(step.right.strides[axis]))
    return {(True, False): "n", (False, True): "p"}.get(moves, "g")
