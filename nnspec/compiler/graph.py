"""A compiled spec: each layer in its place, with its shapes and its steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nnspec.errors import Location
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import OUT, PRE, Names, Output, qualified
from nnspec.ir.program import Program
from nnspec.ir.steps import Step
from nnspec.layers.layer import Layer, Slot
from nnspec.typing import Array, DType, Shape


@dataclass(frozen=True)
class Node:
    name: str
    layer: Layer
    """With every option spelled out: sizes as tuples, padding as pairs, axes counted from the front."""
    given: Layer
    """As the spec has it."""
    location: Location
    sources: tuple[str, ...]
    """The layers and inputs that it reads, as `from` has them."""
    source_names: tuple[str, ...]
    """The same as names of a trace."""
    inputs: tuple[View, ...]
    slots: Mapping[str, Slot]
    """Its parameters, by field."""
    steps: tuple[Step, ...]
    parts: Mapping[str, View]
    """What it adds to a trace, such as `pre` and `out`."""

    @cached_property
    def own_slots(self) -> dict[str, Slot]:
        """Without those that are an earlier layer's."""
        return {field: slot for field, slot in self.slots.items() if slot.name == qualified(self.name, field)}

    def own_of(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `parameters`, which go by name, that are its own, by field."""
        return {field: parameters[s.name] for field, s in self.own_slots.items() if s.name in parameters}

    @property
    def pre(self) -> View | None:
        return self.parts.get(PRE)

    @property
    def out(self) -> View:
        return self.parts[OUT]

    @property
    def shape(self) -> Shape:
        return self.out.shape

    @property
    def values(self) -> dict[str, View]:
        """Its parts under their names in a trace."""
        return {qualified(self.name, part): view for part, view in self.parts.items()}

    @property
    def before_activation(self) -> View:
        """What its activation reads: `pre`, or the input of a layer that does nothing else."""
        is_plain = self.layer.activation.is_identity or self.layer.has_own_activation
        return self.pre or (self.out if is_plain else self.inputs[0])


@dataclass(frozen=True)
class Graph:
    dtype: DType
    names: Names
    nodes: Mapping[str, Node]
    """By name, in order."""
    loss_steps: tuple[Step, ...]
    constants: Mapping[Buffer, Array]
    tokens: Mapping[str, int]
    """The names in a trace that must hold tokens, and how many tokens there are."""

    @property
    def steps(self) -> list[Step]:
        return [*(step for node in self.nodes.values() for step in node.steps), *self.loss_steps]

    def activation_of(self, output: Output) -> str | None:
        """The type of the activation that an output's values come from."""
        is_activated = self.names[output.source].part == OUT
        return self.nodes[output.layer].layer.activation.type if is_activated else None

    def program(self, weights: Mapping[str, Array]) -> Program:
        """From the inputs and targets to every forward value and each row's loss. It reads `weights` in place."""
        names, views = self.names, self.names.views
        constants = {**self.constants, **{views[name].buffer: weights[name] for name in names.parameters}}
        inputs = {name: views[name] for name in (*(each.name for each in names.inputs), *names.targets)}
        outputs = {name: views[name] for name in (*names.forward, *names.scoring) if name not in inputs}
        return Program(self.dtype, inputs, constants, self.steps, outputs)
