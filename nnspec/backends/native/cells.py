"""Planning `Cells` calls: which loop takes which axis, and how wide the vectors are."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from nnspec.backends.native.calls import Calls, Word, moved, offsets
from nnspec.backends.native.code import Vector
from nnspec.backends.native.kernels import Cells
from nnspec.numerics.formula import Formula
from nnspec.typing import Shape


class Loop(NamedTuple):
    """All about a step over cells but its addresses. Layers of one shape share it, and so their plan."""

    formula: Formula
    shape: Shape
    strides: tuple[Shape, ...]
    """Those of the result, then those of each operand, which go on through the window."""
    over: Literal["cell", "window", "rows"] = "cell"
    window: Shape = ()
    start: float = 0.0
    accumulates: bool = False
    """Whether the result is read too, so that no cell may be done twice."""


class _Part(NamedTuple):
    kernel: Cells
    head: tuple[int, ...]
    views: list[tuple[int, int, int]]
    """For each view, its offset from its address, its middle stride and its stride in the run."""


class CellPlanner:
    def __init__(self, calls: Calls, itemsize: int, widths: Sequence[int]) -> None:
        """`widths` are the lanes that a vector may have, the most first."""
        self._calls, self._itemsize, self._widths = calls, itemsize, widths
        self._plans: dict[Loop, list[_Part]] = {}

    def add(self, loop: Loop, addresses: Sequence[Word]) -> None:
        if loop not in self._plans:
            self._plans[loop] = self._plan(loop)
        for kernel, head, views in self._plans[loop]:
            words: list[Word] = list(head)
            for address, (offset, middle, run) in zip(addresses, views, strict=True):
                words += (moved(address, offset) if offset else address, middle, run)
            self._calls.add(kernel, words)

    def _plan(self, loop: Loop) -> list[_Part]:
        rank, hold = len(loop.shape), self._calls.hold
        shape, strides = coalesce(loop.shape, [view[:rank] for view in loop.strides], least_axes=2)
        outer = offsets(shape[:-2], [view[:-2] for view in strides])
        window = offsets(loop.window, [view[rank:] for view in loop.strides[1:]])
        run, steps = shape[-1], tuple(view[-1] // self._itemsize for view in strides[1:])
        adjacent = strides[0][-1] == (8 if loop.over == "rows" else self._itemsize) and max(steps) <= 2
        widths = [*self._widths, 1] if adjacent else [1]

        parts, done = [], 0
        while done < run:
            lanes = next(width for width in widths if width <= run - done)
            length = (run - done) // lanes * lanes if loop.accumulates else run
            vector = Vector(lanes, self._itemsize)
            kernel = Cells(
                vector, loop.formula, steps if lanes > 1 else (1,) * len(steps), loop.over, loop.start
            )
            head = (len(outer), shape[-2], length, hold(outer), len(window), hold(window))
            parts.append(_Part(kernel, head, [(done * view[-1], view[-2], view[-1]) for view in strides]))
            done += length
        return parts


def coalesce(shape: Shape, strides: Sequence[Shape], least_axes: int) -> tuple[Shape, list[Shape]]:
    """The same cells in the same order on fewer axes: neighbours merge where every view runs on across them."""
    axes: list[tuple[int, Shape]] = []
    for length, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if length == 1:
            continue
        if axes and all(outer == step * length for outer, step in zip(axes[-1][1], steps, strict=True)):
            length *= axes.pop()[0]
        axes.append((length, steps))
    axes[:0] = [(1, (0,) * len(strides))] * (least_axes - len(axes))
    return tuple(length for length, _ in axes), list(zip(*(steps for _, steps in axes), strict=True))
