"""How values move with one cell of a buffer: the rules of `derivatives.py`, applied forwards."""

from collections.abc import Iterable

import numpy as np

from nnspec.ir.builder import Builder
from nnspec.ir.derivatives import if_winner, partials
from nnspec.ir.interpret import Interpreter
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Operation, Scan, Step
from nnspec.typing import Array


class Tangents:
    """For one row, whose values an interpreter holds. It works only on the cells that the one cell reaches."""

    def __init__(self, values: Interpreter, steps: Iterable[Step], buffer: Buffer, cell: int) -> None:
        self._values = values
        self._reached: dict[Buffer, tuple[Array, Array]] = {}
        for track in self._tracks(View(buffer, (), (), cell)):
            track[...] = 1
        with np.errstate(all="ignore"):
            for step in steps:
                turns = map(step.turn, range(step.turns)) if isinstance(step, Scan) else [[step]]
                for operation in (operation for turn in turns for operation in turn):
                    self._carry(operation)

    def of(self, view: View) -> tuple[Array, Array]:
        """The cells of a value that depend on the one cell, and their derivatives with respect to it."""
        depends, slope = (track.ravel() for track in self._tracks(view))
        return np.flatnonzero(depends), slope[depends]

    def _tracks(self, view: View) -> tuple[Array, Array]:
        if (buffer := view.buffer) not in self._reached:
            self._reached[buffer] = np.zeros(buffer.size, bool), np.zeros(buffer.size, buffer.dtype)
        depends, slope = self._reached[buffer]
        return view.array(depends), view.array(slope)

    def _carry(self, step: Operation) -> None:
        values, builder = self._values, Builder(step.origin, self._values.dtype)
        found = list(partials(step, self._reached, builder))
        values.arrays |= {buffer: array.reshape(-1, 1) for buffer, array in builder.constants.items()}
        for own in builder.steps:
            values.run(own)
        for operand, formula, factors, indices in found:
            depends, slope = self._tracks(operand)
            if indices:
                places = values[indices].astype(np.intp)
                depends, slope = (np.take_along_axis(track, places, -1) for track in (depends, slope))
            elif formula is if_winner:
                depends = depends & (values[factors[0]] == values[factors[1]])[..., 0]
            # The added axis lets a single number be indexed like any other value.
            where = np.nonzero(depends[None])
            changes = formula.evaluate(slope[None][where], *(values[f][None, ..., 0][where] for f in factors))
            reach, total = (track[None] for track in self._tracks(step.out))
            reach[where[: reach.ndim]] = True
            np.add.at(total, where[: reach.ndim], changes)
