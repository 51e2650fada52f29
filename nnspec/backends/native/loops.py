"""Planning `Cellwise` calls: which loop takes which axis, and how wide the vectors are."""

from collections.abc import Sequence
from typing import NamedTuple

from nnspec.backends.native.calls import Address, Calls, offsets
from nnspec.backends.native.code import Vector
from nnspec.backends.native.integers import Span
from nnspec.backends.native.kernels import Action, Cellwise
from nnspec.backends.native.moving import Transpose
from nnspec.ir.memory import merge_axes
from nnspec.numerics import basic
from nnspec.numerics.formula import Formula
from nnspec.typing import DType, Shape

_CACHED_CELLS = 1 << 14


class Loop(NamedTuple):
    """All about a step over cells but its addresses. Layers of one shape share it, and so their plan."""

    action: Action
    formula: Formula
    shape: Shape
    strides: tuple[Shape, ...]
    """In bytes: those of the result, then those of each operand, which go on through the window."""
    dtypes: tuple[DType, ...]
    spans: tuple[Span | None, ...]
    window: Shape = ()
    start: float = 0.0
    choices: tuple[int, int] | None = None
    """The length and stride of the axis that indices choose from."""


class _Planned(NamedTuple):
    kernel: Cellwise | Transpose
    head: tuple[int, ...]
    strides: list[Shape]
    """For each view, its middle stride and its stride in the run."""


class LoopPlanner:
    def __init__(self, calls: Calls, itemsize: int, widths: Sequence[int]) -> None:
        """`widths` are the lanes that a vector may have, the most first."""
        self._calls, self._itemsize, self._widths = calls, itemsize, widths
        self._planned: dict[Loop, _Planned] = {}

    def add(self, loop: Loop, addresses: Sequence[Address]) -> None:
        if (planned := self._planned.get(loop)) is None:
            planned = self._planned[loop] = self._plan(loop)
        arguments: list[int | Address] = list(planned.head)
        for address, strides in zip(addresses, planned.strides, strict=True):
            arguments += (address, *strides)
        self._calls.add(planned.kernel, arguments)

    def _plan(self, loop: Loop) -> _Planned:
        shape, strides = _merged(loop)
        kernel = self._transpose(loop, shape, strides) or self._cellwise(loop, shape, strides)
        if isinstance(kernel, Cellwise) and kernel.is_across:
            lanes = kernel.vectors[0].lanes
            shape = (*shape[:-2], shape[-1] // lanes, shape[-2])
            strides = [(*view[:-2], view[-1] * lanes, view[-2]) for view in strides]
        outer = offsets(shape[:-2], [view[:-2] for view in strides])
        head = (len(outer), *shape[-2:], self._calls.hold(outer))
        if isinstance(kernel, Cellwise):
            window = offsets(loop.window, [view[len(loop.shape) :] for view in loop.strides[1:]])
            head += loop.choices or (len(window), self._calls.hold(window))
        return _Planned(kernel, head, [view[-2:] for view in strides])

    def _transpose(self, loop: Loop, shape: Shape, strides: list[Shape]) -> Transpose | None:
        dtype, lanes = loop.dtypes[0], min(8, self._widths[0], 1 << min(shape[-2:]).bit_length() - 1)
        is_copy = loop.action == "map" and loop.formula.general is basic.copy and dtype == loop.dtypes[1]
        if is_copy and lanes >= 4 and strides[0][-1] == strides[1][-2] == dtype.itemsize < strides[1][-1]:
            return Transpose(Vector(lanes, self._itemsize).holding(dtype))
        return None

    def _cellwise(self, loop: Loop, shape: Shape, strides: list[Shape]) -> Cellwise:
        (out, *operands), run = strides, shape[-1]
        steps = [view[-1] / dtype.itemsize for view, dtype in zip(operands, loop.dtypes[1:], strict=True)]
        lanes = tuple(int(step) if step in (0, 1, 2) else None for step in steps)
        is_adjacent = out[-1] == loop.dtypes[0].itemsize and not (loop.choices and steps[-1])
        # Integers may be twice as wide inside a formula, and lanes that are loaded one by one each take a register.
        is_heavy = "integer" in loop.formula.kinds or None in lanes
        usable = [width for width in self._widths if width <= 8] if is_heavy else self._widths
        widths = self._choose([*usable, 1] if is_adjacent else [1], run, loop.action.startswith("add"))
        is_wide, is_map = widths[0] > 1, loop.action == "map"
        # Across, a run is long where the channels are few, and what each channel has of its own is steady.
        fits_across = is_wide and is_map and None not in lanes and run % widths[0] == 0 and shape[-2] > 1
        is_across = fits_across and (
            run <= 4 * widths[0]
            or (any(view[-1] and not view[-2] for view in operands) and run * shape[-2] <= _CACHED_CELLS)
        )
        return Cellwise(
            tuple(Vector(width, self._itemsize) for width in widths),
            loop.formula,
            lanes if is_wide else (1,) * len(lanes),
            loop.dtypes,
            loop.spans,
            tuple(is_wide and is_map and not view[-2 if is_across else -1] for view in operands),
            is_across,
            loop.action,
            loop.start,
        )

    def _choose(self, widths: list[int], run: int, exactly: bool) -> list[int]:
        """The widest that fits and, if no cell may be done twice, those that take what it leaves."""
        chosen = []
        for lanes in widths:
            if lanes <= run:
                chosen.append(lanes)
                run = run % lanes if exactly else 0
        return chosen


def _merged(loop: Loop) -> tuple[Shape, list[Shape]]:
    """Its cells on few axes, but at least two. Where they may go in any order, that is the result's."""
    order = list(range(len(loop.shape)))
    if loop.action in ("map", "fold"):
        order.sort(key=lambda axis: -abs(loop.strides[0][axis]))
    shape, *by_view = (tuple(own[axis] for axis in order) for own in (loop.shape, *loop.strides))
    shape, strides = merge_axes(shape, by_view)
    missing = max(0, 2 - len(shape))
    return (1,) * missing + shape, [(0,) * missing + view for view in strides]
