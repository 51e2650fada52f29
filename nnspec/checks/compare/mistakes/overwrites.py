"""One array for a matrix's input and its result, so that later neurons read what earlier ones wrote."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nnspec.checks.compare.mistakes.suspect import Suspect
from nnspec.checks.compare.mutations import Mutation, Rewriter, each_operation
from nnspec.checks.compare.report import UNKNOWN
from nnspec.ir.steps import Dot, Step, operations
from nnspec.layers.activation import Activation
from nnspec.layers.recurrent import Recurrent
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.numerics.piecewise import choose

_MOST_TURNS = 512
"""The neurons are replayed one at a time."""


def in_place(suspect: Suspect) -> Iterator[Mutation]:
    layer = suspect.node.layer
    is_recurrent = isinstance(layer, Recurrent) and layer.gate_count == 1
    slot = suspect.slots.get("recurrent_weights" if is_recurrent else "weights")
    if not (slot and suspect.is_alone and suspect.reads_dumped and (is_recurrent or layer.type == "dense")):
        return
    dots = (step for step in operations(suspect.steps) if isinstance(step, Dot))
    dot = next(step for step in dots if step.left.buffer is slot.view.buffer)
    if dot.out.shape[-1] < 2 or dot.out.shape[-1] * (dot.out.shape[0] if is_recurrent else 1) > _MOST_TURNS:
        return
    own, plain = layer.activation, Activation.parse("identity")
    ways = {"the state is updated in place": own}
    if not is_recurrent:
        ways = {"the sums overwrite the input": plain}
        if own.is_elementwise and not own.is_identity:
            ways[f"the values after {own} overwrite the input"] = own
    for how, activation in ways.items():
        detail = f"{how}, so each neuron reads the new values of those before it"
        rewrite = each_operation(partial(_in_turn, dot, activation))
        yield Mutation(suspect.node.name, UNKNOWN, detail, rewrite, "terms", is_rare=True)


def _in_turn(dot: Dot, activation: Activation, steps: Rewriter, step: Step) -> None:
    if step != dot:
        return
    axis, (count,) = len(dot.out.shape) - 1, dot.terms
    x = dot.right.narrow(axis, 0, 1)
    for neuron in range(dot.out.shape[axis]):
        weights, out = (view.narrow(axis, neuron, 1) for view in (dot.left, dot.out))
        z = steps.dot(weights, x, dot.bias and dot.bias.narrow(axis, neuron, 1))
        steps.copy(z, out=out)
        y = steps.map(ELEMENTWISE[activation.type][0], z, *activation.options.values())
        x = steps.map(choose, steps.constant(np.arange(count) == neuron), y.repeat(axis + 1, (1,)), x)
