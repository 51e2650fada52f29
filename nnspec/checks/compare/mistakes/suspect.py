"""A layer that may hold the mistake, with all that it takes to think of some."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nnspec.checks.compare.judge import Judge
from nnspec.checks.compare.mutations import Lower, Mutation, Rewrite, Variant
from nnspec.checks.compare.slicing import Slicer, read_by
from nnspec.compiler.graph import Node
from nnspec.ir.memory import Buffer, View
from nnspec.ir.program import Program
from nnspec.ir.steps import Step
from nnspec.layers.layer import Context, Slot
from nnspec.typing import Array

_MOST_ROWS_SECONDS = 0.1


@dataclass(frozen=True)
class Suspect:
    node: Node
    steps: Sequence[Step]
    """Its own in the program, in the direction of the program's result."""
    program: Program
    slicer: Slicer
    judge: Judge
    is_alone: bool
    """Whether no other layer has a step in that direction."""

    @cached_property
    def options(self) -> dict[str, Any]:
        """Its fields, unless only its activation is in question."""
        return self.node.layer.options() if self.has_body else {}

    @property
    def has_body(self) -> bool:
        return any(step.origin.part == "body" for step in self.steps)

    @cached_property
    def read(self) -> set[Buffer]:
        return read_by(self.steps)

    @property
    def slots(self) -> dict[str, Slot]:
        """The parameters that its steps read."""
        return {field: slot for field, slot in self.node.slots.items() if slot.view.buffer in self.read}

    @property
    def reads_dumped(self) -> bool:
        """If not, a mistake in reading its input cannot be told from one in writing it."""
        return self.has_body and all(name in self.program.inputs for name in self.node.source_names)

    @property
    def may_mix_rows(self) -> bool:
        """Whether mistakes that carry values from row to row are worth trying. They take a replay of all rows."""
        rows = self.judge.rows
        return self.is_alone and rows > 1 and self.judge.seconds(self.program, rows) < _MOST_ROWS_SECONDS

    def rare(
        self, cause: str, detail: str, change: Rewrite | Variant, aspect: str, **fields: Any
    ) -> Mutation:
        return Mutation(self.node.name, cause, detail, change, aspect, is_rare=True, **fields)

    def variant(
        self,
        cause: str,
        detail: str,
        lower: Callable[[Lower, Context, Any, list[View]], View],
        aspect: str | None = None,
        **fields: Any,
    ) -> Mutation:
        given = [self.slicer.quantizations.get(name) for name in self.node.source_names]
        change = Variant(self.node, lower, rounding=self.slicer.rounding, given=given)
        return self.rare(cause, detail, change, aspect or cause, **fields)

    def with_options(self, cause: str, detail: str, aspect: str | None = None, **options: Any) -> Mutation:
        def lower(usual: Lower, context: Context, layer: Any, inputs: list[View]) -> View:
            return usual(context, layer.model_copy(update=options), inputs)

        return self.variant(cause, detail, lower, aspect)

    def replayed(self, view: View, program: Program | None = None) -> Array:
        """The values of all rows."""
        program = replace(program or self.program, outputs={view.buffer.name: view})
        return self.judge.expected(program, np.arange(self.judge.rows))

    def given(self, label: str, values: Array, like: View) -> Mapping[str, View]:
        """An input for a mutation, with values for each row that were worked out from the port's."""
        name = f"{self.node.name}: {label}"
        self.judge.derive(name, values, self.program)
        return {name: View.new(name, like.shape, like.buffer.dtype)}


def row_before(values: Array) -> Array:
    return np.concatenate([np.zeros_like(values[:1]), values[:-1]])
