"""The way back from a graph's loss, under the `.grad` names of a trace."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnspec.compiler.graph import Graph
from nnspec.compiler.losses import FINAL_ACTIVATIONS, LOSS_ORIGIN, bypassed_gradient
from nnspec.errors import InputError
from nnspec.ir.autodiff import differentiate
from nnspec.ir.builder import Builder
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import LOSS, ROW_COUNT
from nnspec.ir.program import Program, needed
from nnspec.ir.steps import Origin, RowSum, Step
from nnspec.numerics import basic
from nnspec.typing import Array


@dataclass(frozen=True)
class Backward:
    rows: View
    """An input: the number of rows that the loss is the mean of."""
    steps: Sequence[Step]
    constants: Mapping[Buffer, Array]
    gradients: Mapping[str, View]
    unreached: Sequence[str]
    """The values and parameters whose gradient is zero whatever the rows, as behind a `step`."""

    def after(self, forward: Program) -> Program:
        """The graph's program, going on to the gradients."""
        return Program(
            forward.dtype,
            {**forward.inputs, ROW_COUNT: self.rows},
            {**forward.constants, **self.constants},
            [*forward.steps, *self.steps],
            {**forward.outputs, **self.gradients},
        )


def backward(graph: Graph, patched: Collection[str] = ()) -> Backward:
    """No gradient goes back beyond the `patched` values, since they do not follow from what comes before."""
    names, builder = graph.names, Builder(LOSS_ORIGIN._replace(backward=True), graph.dtype)
    if names.scalings:
        raise InputError("a quantized network has no gradients; use the one that it was made from")
    values = {name: names.views[value] for name, value in names.gradients.items()}
    rows = builder.new(())
    assert names.objective
    objective = names.views[names.objective]
    seed = builder.map(basic.divide, 1.0, rows) if names.objective == LOSS else builder.copy(1.0)
    wanted = dict.fromkeys(view.buffer for view in values.values())
    steps = needed(graph.steps, {names.views[name].buffer for name in patched}, {objective.buffer})
    found = differentiate(builder, steps, [(objective, seed)], wanted)

    builder.origin = LOSS_ORIGIN._replace(backward=True)
    for output in names.outputs:
        if output.loss in FINAL_ACTIVATIONS:
            node = graph.nodes[output.layer]
            shown = bypassed_gradient(builder, output.loss, node, names.views[output.target], seed)
            others = found.get(node.out.buffer)
            found[node.out.buffer] = builder.map(
                basic.add, shown, node.out.on(others) if others else 0.0
            ).buffer

    unreached = [name for name in names.gradients.values() if names.views[name].buffer not in found]
    for name in unreached:
        builder.origin = Origin(names[name].owner, backward=True)
        found[names.views[name].buffer] = _zeros(builder, names.views[name])
    gradients = {name: view.on(found[view.buffer]) for name, view in values.items()}
    return Backward(rows, builder.steps, builder.constants, gradients, unreached)


def _zeros(builder: Builder, like: View) -> Buffer:
    if like.buffer.role == "row":
        return builder.copy(0.0, out=builder.new(like.shape)).buffer
    total = View.new(like.buffer.name, like.shape, np.dtype(np.float64), "total")
    builder.steps.append(
        RowSum(total, basic.copy, (builder.constant(0.0).broadcast(like.shape),), builder.origin)
    )
    return total.buffer
