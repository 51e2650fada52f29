"""Values that are read after they were overwritten, or before they were updated."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nnspec.checks.compare.mistakes.suspect import Suspect
from nnspec.checks.compare.mutations import Mutation, Rewriter, each_operation
from nnspec.ir.memory import View
from nnspec.ir.steps import Dot, Map, Step, operations
from nnspec.layers.activation import Activation
from nnspec.layers.recurrent import Recurrent
from nnspec.numerics import basic
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.numerics.piecewise import choose

_MOST_TURNS = 512
"""The neurons are replayed one at a time."""


def old_states(suspect: Suspect) -> Iterator[Mutation]:
    """A turn that goes on from a state as it found it, as with an LSTM's h = o·tanh(c) before c is updated."""
    node = suspect.node
    states = {
        node.parts[name].buffer: name for name in getattr(node.layer, "states", ()) if name in node.parts
    }
    for step in operations(suspect.steps):
        # The new value is copied to a history, which has the one that the turn started from a place earlier.
        if isinstance(step, Map) and step.formula is basic.copy and step.operands[0].buffer in states:
            (new,), old = step.operands, step.out._replace(offset=0)
            if step.out.offset and any(
                new in other.operands for other in operations(suspect.steps) if other != step
            ):
                detail = f"the output is worked out from the {states[new.buffer]} of the step before, not the new one"
                rewrite = each_operation(partial(_reading, old, new))
                yield suspect.rare("update_order", detail, rewrite, "state")


def _reading(old: View, new: View, steps: Rewriter, step: Step) -> None:
    if isinstance(step, Map) and step.out.buffer is not old.buffer and new in step.operands:
        steps.steps.append(step._replace(operands=tuple(old if x == new else x for x in step.operands)))


def in_place(suspect: Suspect) -> Iterator[Mutation]:
    """One array for a matrix's input and its result, so that later neurons read what earlier ones wrote."""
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
        yield suspect.rare("update_order", detail, rewrite, "terms")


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
