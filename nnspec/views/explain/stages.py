"""The parts that a layer's wording names, found in its steps, and how each leads to the next."""

from collections.abc import Sequence
from typing import NamedTuple

from nnspec.compiler.graph import Node
from nnspec.ir.memory import Buffer, View, completed
from nnspec.ir.names import OUT, qualified
from nnspec.ir.steps import Dot, Map, Operation, operations
from nnspec.ir.tangents import is_fixed
from nnspec.layers.wording import Part, Wording
from nnspec.network import BaseNetwork
from nnspec.typing import Array
from nnspec.views.explain.definitions import wording_of
from nnspec.views.explain.example import Example, place


class Stage(NamedTuple):
    part: Part
    view: View

    @property
    def symbol(self) -> str:
        return self.part.symbol

    @property
    def axes(self) -> tuple[str, ...]:
        """What each axis runs along."""
        leading = len(self.view.shape) - len(self.part.axes)
        return (*(f"axis {axis}" for axis in range(leading)), *self.part.axes)

    def at(self, cell: int) -> str:
        return self.symbol + place(cell, self.view.shape)


def stages_of(node: Node, wording: Wording) -> list[Stage]:
    stages: list[Stage] = []
    for part in reversed(wording.parts):
        if part.name:
            view = node.parts[part.name]
        else:
            after = stages[-1].view
            (factor,) = (
                step.right.buffer
                for step in node.steps
                if isinstance(step, Dot) and step.out.buffer is after.buffer
            )
            view = View.of(factor, completed((*after.shape[:-1], -1), factor.size))
        stages.append(Stage(part, view))
    return stages[::-1]


def used_stages(network: BaseNetwork, node: Node) -> list[Stage]:
    """Without those that nothing reads, as a last state mostly is."""
    if not (stages := stages_of(node, wording_of(network, node))):
        return []
    read = {view.buffer for step in operations(node.steps) for view in step.operands}
    names = {name for other in network.layers for name in other.source_names}
    names |= {qualified(node.name, OUT), *(output.source for output in network.names.outputs)}
    return [s for s in stages if s.view.buffer in read or qualified(node.name, s.part.name) in names]


def skipped_steps(example: Example, node: Node) -> Array:
    """Where the mask of a recurrent layer is 0."""
    skipped: Array = example.array(node.inputs[-1]).reshape(node.inputs[0].shape[:-1]) == 0
    return skipped


class Link(NamedTuple):
    """A stage that is made from some value with no other stage between."""

    stage: Stage
    is_next: bool
    """Whether that is a turn later."""
    is_spread: bool
    """Whether one cell of the value may reach several of the stage."""

    def rule(self, symbol: str) -> str:
        """Its share of the value's gradient."""
        later = self.stage.symbol + "_next" * self.is_next
        return f"{'Σ ' * self.is_spread}∂L/∂{later} · ∂{later}/∂{symbol}"


def onward(node: Node, stages: Sequence[Stage], start: Buffer) -> list[Link]:
    steps = [step for step in operations(node.steps) if not is_fixed(step)]
    ends = {stage.view.buffer for stage in stages}
    reached: set[tuple[Buffer, bool, bool]] = set()
    waiting = [(start, -1, False, False)]
    while waiting:
        buffer, written, is_next, is_spread = waiting.pop()
        for number, step in enumerate(steps):
            for view in (view for view in step.operands if view.buffer is buffer):
                # Only a scan's state is read before the operation that writes it.
                way = is_next or number <= written, is_spread or _spreads(step, view)
                if (step.out.buffer, *way) not in reached:
                    reached.add((step.out.buffer, *way))
                    if step.out.buffer not in ends:
                        waiting.append((step.out.buffer, number, *way))
    return [
        Link(stage, is_next, (stage.view.buffer, is_next, True) in reached)
        for stage in stages
        for is_next in (False, True)
        if any((stage.view.buffer, is_next, is_spread) in reached for is_spread in (False, True))
    ]


def _spreads(step: Operation, operand: View) -> bool:
    return not (isinstance(step, Map) and operand.is_distinct)
