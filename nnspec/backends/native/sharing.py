"""Cutting a step into parts that different threads may run. Every sum stays whole, so the bits stay too."""

from itertools import pairwise

from nnspec.ir.steps import Dot, Fold, Map, Operation, cost, with_views

_WORTH_A_PART = 150_000
"""In multiply-adds: a few microseconds."""
_MOVING, _CACHED = 40, 1 << 17
"""What it costs that a value moves to another core, unless there are more than one core's cache would keep."""
_READING = 3
"""How much longer a weight takes to read than to multiply."""


def parts(step: Operation, rows: int, threads: int) -> list[Operation]:
    if threads == 1 or not isinstance(step, Map | Fold | Dot) or not step.out.shape:
        return [step]
    shape, strides = step.out.shape, step.out.strides
    weights = [view for view in step.operands[:2] if isinstance(step, Dot) and view.buffer.role == "constant"]
    shared = sum(view.without_repeats().size for view in weights)
    values = rows * sum(view.buffer.size for view in (step.out, *step.operands) if view.buffer.role == "row")
    # A value that is only copied takes far longer than a multiply-add.
    work = rows * max(cost(step), 8 * step.out.size) + _READING * shared
    count = min(threads, (work - _MOVING * values * (values < _CACHED)) // _WORTH_A_PART)
    if count < 2:
        return [step]
    # Each thread reads a part of the larger: the weights, or else the values, of which it then tends to have its own.
    axes = [axis for axis, length in enumerate(shape) if length >= count]
    if 2 * shared > values:
        axes = [axis for axis in axes if weights[0].strides[axis]] or axes
    if not axes:
        return [step]
    axis = max(axes, key=lambda axis: abs(strides[axis]))
    unit = max(n for n in (1, 16, 64) if n == 1 or (strides[axis] == 1 and shape[axis] >= n * count))
    ends = [shape[axis] * part // count // unit * unit for part in range(count)]
    return [_part(step, axis, first, stop) for first, stop in pairwise([*ends, shape[axis]])]


def _part(step: Operation, axis: int, first: int, stop: int) -> Operation:
    return with_views(step, lambda view: view.narrow(axis, first, stop - first))
