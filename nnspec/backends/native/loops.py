"""Planning `Cellwise` calls: which loop takes which axis, and how wide the vectors are."""

from collections.abc import Sequence
from typing import NamedTuple

from nnspec.backends.native.calls import Address, Calls, offsets
from nnspec.backends.native.code import Vector
from nnspec.backends.native.kernels import Action, Cellwise
from nnspec.ir.memory import merge_axes
from nnspec.numerics.formula import Formula
from nnspec.typing import DType, Shape


class Loop(NamedTuple):
    """All about a step over cells but its addresses. Layers of one shape share it, and so their plan."""

    action: Action
    formula: Formula
    shape: Shape
    strides: tuple[Shape, ...]
    """In bytes: those of the result, then those of each operand, which go on through the window."""
    dtypes: tuple[DType, ...]
    window: Shape = ()
    start: float = 0.0
    choices: tuple[int, int] | None = None
    """The length and stride of the axis that indices choose from."""


class _Planned(NamedTuple):
    kernel: Cellwise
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
        rank, hold = len(loop.shape), self._calls.hold
        shape, strides = merge_axes(loop.shape, [view[:rank] for view in loop.strides])
        missing = max(0, 2 - len(shape))
        shape, strides = (1,) * missing + shape, [(0,) * missing + view for view in strides]
        outer = offsets(shape[:-2], [view[:-2] for view in strides])
        window = offsets(loop.window, [view[rank:] for view in loop.strides[1:]])
        run, steps = (
            shape[-1],
            tuple(
                view[-1] // dtype.itemsize for view, dtype in zip(strides[1:], loop.dtypes[1:], strict=True)
            ),
        )
        lanes = tuple(step if 0 <= step <= 2 else None for step in steps)
        is_adjacent = strides[0][-1] == loop.dtypes[0].itemsize and not (loop.choices and steps[-1])
        # Integers are twice as wide inside a formula, and lanes that are loaded one by one each take a register.
        is_heavy = "integer" in loop.formula.kinds or None in lanes
        usable = [width for width in self._widths if width <= 8] if is_heavy else self._widths
        widths = self._choose([*usable, 1] if is_adjacent else [1], run, loop.action.startswith("add"))
        vectors = tuple(Vector(lanes, self._itemsize) for lanes in widths)
        kernel = Cellwise(
            vectors,
            loop.formula,
            lanes if widths[0] > 1 else (1,) * len(steps),
            loop.dtypes,
            loop.action,
            loop.start,
        )
        head = (len(outer), shape[-2], run, hold(outer), *(loop.choices or (len(window), hold(window))))
        return _Planned(kernel, head, [view[-2:] for view in strides])

    def _choose(self, widths: list[int], run: int, exactly: bool) -> list[int]:
        """The widest that fits and, if no cell may be done twice, those that take what it leaves."""
        chosen = []
        for lanes in widths:
            if lanes <= run:
                chosen.append(lanes)
                run = run % lanes if exactly else 0
        return chosen
