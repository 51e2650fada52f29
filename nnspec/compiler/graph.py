"""A compiled spec: each layer in its place, with its shapes and its steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Step
from nnspec.layers.layer import Layer, Slot
from nnspec.typing import Array, DType, Shape

TRAINABLE_FIELDS = ("weights", "bias", "gamma", "beta")


@dataclass(frozen=True)
class Node:
    name: str
    layer: Layer
    """With every option spelled out: sizes as tuples, padding as pairs, axes counted from the front."""
    sources: tuple[str, ...]
    """The layers that it reads, or `input`."""
    inputs: tuple[View, ...]
    slots: Mapping[str, Slot]
    """Its parameters, by field."""
    steps: tuple[Step, ...]
    pre: View | None
    out: View

    @property
    def shape(self) -> Shape:
        return self.out.shape

    @property
    def source_names(self) -> tuple[str, ...]:
        """The trace names of the values that it reads."""
        return tuple(source if source == "input" else f"{source}.out" for source in self.sources)

    @property
    def values(self) -> dict[str, View]:
        """What it adds to a trace."""
        return ({f"{self.name}.pre": self.pre} if self.pre else {}) | {f"{self.name}.out": self.out}


@dataclass(frozen=True)
class Loss:
    name: str
    steps: tuple[Step, ...]
    out: View
    """One row's loss."""


@dataclass(frozen=True)
class Backward:
    rows: View
    """An input: the number of rows that the loss is the mean of."""
    steps: Sequence[Step]
    constants: Mapping[Buffer, Array]
    values: Mapping[str, View]
    """The `.grad` names."""


@dataclass(frozen=True)
class Graph:
    dtype: DType
    input: View
    nodes: tuple[Node, ...]
    target: View
    loss: Loss | None
    constants: Mapping[Buffer, Array]

    @cached_property
    def values(self) -> dict[str, View]:
        """The names of a forward trace, in order."""
        inner = {name: view for node in self.nodes for name, view in node.values.items()}
        return {"input": self.input, **inner, "output": self.nodes[-1].out}

    @cached_property
    def parameters(self) -> dict[str, View]:
        return {
            f"{node.name}.{field}": slot.view for node in self.nodes for field, slot in node.slots.items()
        }

    @cached_property
    def trainable(self) -> dict[str, View]:
        return {name: v for name, v in self.parameters.items() if name.rpartition(".")[2] in TRAINABLE_FIELDS}

    @cached_property
    def gradient_shapes(self) -> dict[str, View]:
        """For each `.grad` name, from the output back to the input, the value whose shape it has."""
        found: dict[str, View] = {}
        for node in reversed(self.nodes):
            found |= dict(reversed(node.values.items()))
            names = (f"{node.name}.{field}" for field in node.slots)
            found |= {name: self.trainable[name] for name in names if name in self.trainable}
        return {f"{name}.grad": view for name, view in (found | {"input": self.input}).items()}

    def constants_with(self, weights: Mapping[str, Array]) -> dict[Buffer, Array]:
        """The values of every buffer that all rows share. The arrays of `weights` are not copied."""
        return {**self.constants, **{view.buffer: weights[name] for name, view in self.parameters.items()}}

    def forward_steps(self) -> Iterator[Step]:
        for node in self.nodes:
            yield from node.steps
        if self.loss:
            yield from self.loss.steps
