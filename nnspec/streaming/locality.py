"""Which layers can take one step of a sequence at a time.

A kind that keeps a state says so. Any other is judged by its operations, compiled for two lengths: the axis that
differs is the steps', and each cell must read only its own step.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from nnspec.compiler.graph import Graph, Node
from nnspec.errors import SpecError, spec_error
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Operation, operations
from nnspec.typing import Shape

_MIXES = "it mixes the steps of the sequence"


class Locality:
    def __init__(self, short: Graph, long: Graph, lengths: tuple[int, int]) -> None:
        self._short, self._long, self._lengths = short, long, lengths
        self._strides: dict[Buffer, int] = {}
        """For each value that has steps, how far apart they lie."""
        self._summaries: set[Buffer] = set()
        """The values that depend on all steps so far, such as a last state."""
        for each in short.names.inputs:
            self._note(each.name)

    def step_axis(self, name: str) -> int | None:
        return self._axis(self._short.names[name].shape, self._long.names[name].shape)

    def keeps_state(self, node: Node) -> bool:
        """Layers must come in order. A `SpecError` says why one cannot stream."""
        axes = [self.step_axis(name) for name in node.source_names]
        if not node.layer.keeps_state([x.shape for x in node.inputs], axes):
            steps, others = (list(operations(each.steps)) for each in (node, self._long.nodes[node.name]))
            if len(steps) != len(others):
                raise spec_error(_MIXES)
            for step, other in zip(steps, others, strict=True):
                self._check(step, other)
            return False
        if any(x.buffer in self._summaries for x in node.inputs):
            raise spec_error("it reads a value that only the sequence's end settles")
        for name, view in node.values.items():
            with suppress(
                SpecError
            ):  # Scores have two axes of steps, and nothing that streams may read them.
                self._note(name)
            if view.buffer not in self._strides:
                self._summaries.add(view.buffer)
        return True

    def _note(self, name: str) -> None:
        if (axis := self.step_axis(name)) is not None:
            view = self._short.names.views[name]
            self._strides[view.buffer] = view.strides[axis]

    def _axis(self, short: Shape, long: Shape) -> int | None:
        differing = [axis for axis, pair in enumerate(zip(short, long, strict=True)) if pair[0] != pair[1]]
        if differing[1:] or any((short[axis], long[axis]) != self._lengths for axis in differing):
            raise spec_error(_MIXES)
        return differing[0] if differing else None

    def _check(self, step: Operation, other: Operation) -> None:
        axis, out, last = self._axis(step.out.shape, other.out.shape), step.out, self._lengths[0] - 1
        if axis is not None:
            self._strides.setdefault(out.buffer, out.strides[axis])
            self._require_own_step(out, axis)
        elif out.buffer.size != other.out.buffer.size:
            raise spec_error(_MIXES)
        for view, twin in zip(step.operands, other.operands, strict=True):
            if self._axis(view.shape, twin.shape) != axis:
                raise spec_error(_MIXES)
            if axis is not None and view.buffer in self._strides:
                self._require_own_step(view, axis)
            elif axis is not None and (view.strides[axis] or view.buffer in self._summaries):
                raise spec_error("it treats each step in a way of its own, or reads the sequence's end")
            elif view.buffer in self._strides and (
                view.offset == twin.offset or self._steps_of(view) != [last]
            ):
                raise spec_error("of a sequence, a stream can pick only the last step")
            elif view.buffer in self._strides or view.buffer in self._summaries:
                self._summaries.add(out.buffer)

    def _require_own_step(self, view: View, axis: int) -> None:
        stride = self._strides[view.buffer]
        if stride <= 0 or view.strides[axis] != stride or self._steps_of(view.narrow(axis, 0, 1)) != [0]:
            raise spec_error(_MIXES)

    def _steps_of(self, view: View) -> Sequence[int]:
        places = view.without_repeats().array(np.arange(view.buffer.size))
        found: list[int] = np.unique(places // self._strides[view.buffer] % self._lengths[0]).tolist()
        return found
