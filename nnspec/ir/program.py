"""Steps with their inputs, constants and outputs: all that a back end needs."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnspec import limits
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Map, Origin, Scan, Step, operations
from nnspec.numerics import basic
from nnspec.typing import Array, DType


@dataclass(frozen=True)
class Program:
    dtype: DType
    inputs: Mapping[str, View]
    constants: Mapping[Buffer, Array]
    steps: Sequence[Step]
    outputs: Mapping[str, View]

    @property
    def is_training(self) -> bool:
        """Whether constants may change between runs, so that a back end must read them in place."""
        return any(array.flags.writeable for array in self.constants.values())

    @property
    def has_totals(self) -> bool:
        return any(view.buffer.role == "total" for view in self.outputs.values())

    def cut(self, inputs: Mapping[str, View], outputs: Mapping[str, View]) -> "Program":
        """The program that computes some of this one's values from some others."""
        given, wanted = ({view.buffer for view in ends.values()} for ends in (inputs, outputs))
        steps, outputs = needed(self.steps, given, wanted), dict(outputs)
        for name, view in outputs.items():
            if view.buffer in given:
                outputs[name] = View.new(name, view.shape, view.buffer.dtype)
                steps.append(Map(outputs[name], basic.copy, (view,), Origin(view.buffer.name)))
        program = Program(self.dtype, inputs, self.constants, steps, outputs)
        if sum(step.out.buffer.size for step in operations(steps)) > limits.WORKING_VALUES.most:
            limits.WORKING_VALUES.check(program.most_at_once(), "this computation")
        return program

    def most_at_once(self) -> int:
        """How many of one row's values have been written and are still to be read, at the step that has most."""
        written, held, most = set[Buffer](), 0, 0
        for step, finished in zip(self.steps, self.last_uses(), strict=True):
            new = {each.out.buffer for each in operations((step,)) if each.out.buffer.role == "row"} - written
            written |= new
            held += sum(buffer.size for buffer in new)
            most = max(most, held)
            held -= sum(buffer.size for buffer in finished if buffer in written)
        return most

    def last_uses(self) -> list[list[Buffer]]:
        """For each step, the buffers of single rows that no later step touches."""
        last = {
            view.buffer: index
            for index, step in enumerate(self.steps)
            for operation in operations((step,))
            for view in (operation.out, *operation.operands)
        }
        finished: list[list[Buffer]] = [[] for _ in self.steps]
        for buffer, index in last.items():
            if buffer.role == "row":
                finished[index].append(buffer)
        return finished

    def new_outputs(self, rows: int) -> dict[str, Array]:
        """An array for each output buffer, under every name that the buffer has."""

        def new(view: View) -> Array:
            dtype, is_total = view.buffer.dtype, view.buffer.role == "total"
            return np.zeros(view.shape, dtype) if is_total else np.empty((rows, *view.shape), dtype)

        arrays = {view.buffer: new(view) for view in dict.fromkeys(self.outputs.values())}
        return {name: arrays[view.buffer] for name, view in self.outputs.items()}


def needed(steps: Sequence[Step], given: Container[Buffer], wanted: set[Buffer]) -> list[Step]:
    """The steps on the way from `given` to `wanted`, which grows by all that they read."""

    def keep(step: Step) -> bool:
        if isinstance(step, Scan):
            # A turn reads the turn before, so a later operation may be needed for an earlier one.
            return any([keep(operation) for _ in step.body for operation in step.body])  # noqa: C419
        if step.out.buffer not in wanted or step.out.buffer in given:
            return False
        wanted.update(view.buffer for view in step.operands)
        return True

    kept = [step for step in reversed(steps) if keep(step)]
    return [
        step._replace(body=tuple(filter(keep, step.body))) if isinstance(step, Scan) else step
        for step in reversed(kept)
    ]
