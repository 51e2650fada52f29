"""Values that are read or written in another order."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

from nnspec.checks.compare.mistakes.parameters import reorders
from nnspec.checks.compare.mistakes.suspect import Suspect
from nnspec.checks.compare.mutations import Lower, Mutation, substitute
from nnspec.ir.memory import View
from nnspec.ir.steps import Map
from nnspec.layers.layer import Context
from nnspec.numerics import basic


def reshapes(suspect: Suspect) -> Iterator[Mutation]:
    """For a layer that only gives its values another shape: the other orders to take or to lay them in."""
    node, body = suspect.node, [step for step in suspect.steps if step.origin.part == "body"]
    if not (len(body) == len(node.inputs) == 1 and isinstance(step := body[0], Map)):
        return
    (before,) = node.inputs
    if step.formula is not basic.copy or not step.operands[0].is_whole or before.shape == node.shape:
        return
    for view, verb in ((before, "taken"), (step.out, "laid out")) if before.size == step.out.size else ():
        axes = tuple(range(len(view.shape)))
        named = {(*axes[1:], 0): "channels last"}
        named.setdefault(axes[::-1], "column by column")
        for order in dict.fromkeys([*named, *itertools.islice(itertools.permutations(axes), 24)]):
            if reorders(view.shape, order):
                turned = view.transpose(order)
                source = turned if view is before else before.reshape(turned.shape)
                out = step.out.reshape(turned.shape) if view is before else turned
                detail = f"the values are {verb} {named.get(order, f'in the axis order {list(order)}')}"
                rewrite = partial(substitute, step, step._replace(out=out, operands=(source,)))
                yield Mutation(node.name, "flatten_order", detail, rewrite, "order", {"axes": list(order)})


def channels(suspect: Suspect) -> Iterator[Mutation]:
    """For a layer that treats its first axis as channels."""
    node = suspect.node
    if not suspect.reads_dumped or len(node.inputs) != 1 or len((x := node.inputs[0]).shape) < 2:
        return
    has_lists = node.shape == x.shape and any(slot.shape == x.shape[:1] for slot in node.slots.values())
    if not (has_lists or "stride" in suspect.options):
        return

    def lower(
        reads: bool, writes: bool, usual: Lower, context: Context, layer: Any, inputs: list[View]
    ) -> View:
        y = usual(context, layer, [context.copy(_interleaved(inputs[0]))] if reads else inputs)
        return context.copy(y.move_axis(0, -1)) if writes else y

    def backwards(usual: Lower, context: Context, layer: Any, inputs: list[View]) -> View:
        return usual(context, layer, [context.copy(inputs[0].flip(0))])

    reads, writes = (1 < view.shape[0] < view.size for view in (x, node.out))
    ways = {
        "the input is read as if its channels were last": (reads, False),
        "the result is written with its channels last": (False, writes and suspect.is_alone),
        "the values are read and written as if their channels were last": (reads and writes,) * 2,
    }
    for detail, way in ways.items():
        if any(way):
            yield suspect.variant("channel_order", detail, partial(lower, *way))
    if x.shape[0] > 1:
        yield suspect.variant("channel_order", "the channels are read in reverse, as BGR for RGB", backwards)


def _interleaved(x: View) -> View:
    return x.reshape((*x.shape[1:], x.shape[0])).move_axis(-1, 0)
