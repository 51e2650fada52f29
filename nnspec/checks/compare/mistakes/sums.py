"""Work that is left out, and sums that do not start from 0."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from nnspec.checks.compare.mistakes.suspect import Suspect, row_before
from nnspec.checks.compare.mutations import Lower, Mutation, Variant, substitute
from nnspec.ir.memory import View
from nnspec.ir.steps import Dot, Fold, Map
from nnspec.layers.layer import Context
from nnspec.numerics import basic
from nnspec.typing import Shape


def skipped(suspect: Suspect) -> Iterator[Mutation]:
    node = suspect.node
    if not suspect.has_body or not node.inputs or node.layer.type == "activation":
        return
    if node.layer.joins or node.inputs[0].shape != node.shape:
        return

    def lower(usual: Lower, context: Context, layer: Any, inputs: list[View]) -> View:
        return inputs[0]

    whole = Variant(node, lower, activates=False)
    yield suspect.rare("skipped_layer", "the input is passed on as it is", whole, "activation")
    if not (node.layer.activation.is_identity or node.layer.has_own_activation):
        yield suspect.variant("skipped_layer", "the input goes straight to the activation", lower)


def dropped_terms(suspect: Suspect) -> Iterator[Mutation]:
    node = suspect.node
    if node.layer.type == "add" and suspect.has_body:
        for place, source in enumerate(node.sources):
            yield suspect.variant("dropped_term", f"{source} is not added", partial(_without_input, place))
    sums = [step for step in suspect.steps if isinstance(step, Dot | Fold) and step.origin.part == "body"]
    if not suspect.reads_dumped or not sums or not (len(sums) == 1 or "stride" in suspect.options):
        return
    step = sums[-1]
    rank, count = len(step.out.shape), len(step.operands[0].shape) - len(step.out.shape)
    words = ["term of each sum"]
    if "stride" in suspect.options:
        cells = ["line of each window", "column of each window"]
        words = ["channel"] * isinstance(step, Dot) + (
            cells if len(node.inputs[0].shape) == 3 else ["cell of each window"]
        )
    for axis, word in zip(range(rank, rank + count), words, strict=False):
        for start, which in ((0, "last"), (1, "first")) if (n := step.operands[0].shape[axis]) > 1 else ():
            kept = [view.narrow(axis, start, n - 1) for view in step.operands[:2]]
            new = (
                step._replace(left=kept[0], right=kept[1])
                if isinstance(step, Dot)
                else step._replace(operands=tuple(kept))
            )
            detail, rewrite = f"the {which} {word} is left out", partial(substitute, step, new)
            yield suspect.rare("dropped_term", detail, rewrite, "terms")


def _without_input(place: int, usual: Lower, context: Context, layer: Any, inputs: list[View]) -> View:
    zeros = context.constant(0.0).broadcast(inputs[place].shape)
    return usual(context, layer, [zeros if at == place else x for at, x in enumerate(inputs)])


def undivided(suspect: Suspect) -> Iterator[Mutation]:
    """For a layer that takes means."""
    if suspect.is_alone and ("count_padding" in suspect.options or suspect.options.get("by") == "mean"):
        for step in suspect.steps:
            if isinstance(step, Map) and step.formula is basic.divide and step.origin.part == "body":
                rewrite = partial(
                    substitute, step, step._replace(formula=basic.copy, operands=step.operands[:1])
                )
                detail = "the sum is not divided by the number of its terms"
                yield suspect.rare("wrong_scale", detail, rewrite, "mean")


def stale_sums(suspect: Suspect) -> Iterator[Mutation]:
    node, options = suspect.node, suspect.options
    if (
        "weights" not in suspect.slots
        or node.layer.has_own_activation
        or "bias" not in node.layer.parameter_fields
    ):
        return
    bias, pre = node.slots.get("bias"), node.before_activation
    axis = 0 if "stride" in options else len(node.shape) - 1
    offsets = bias.view.along(axis, node.shape) if bias else None
    spans = {"value": pre.size}
    if len(node.shape) > 1:
        spans |= {"value of a line": node.shape[-1], "value of a channel": math.prod(node.shape[1:])}
    for keeps_bias in (False, True) if bias else (True,):
        own, also = None if keeps_bias else offsets, ", with its bias" * (keeps_bias and bool(bias))
        for span, word in {n: word for word, n in reversed(spans.items()) if n > 1}.items():
            detail = f"the sum is not reset, so each {word} starts from the one before{also}"
            yield suspect.variant("stale_sum", detail, partial(_running, node.shape, span, own))
        if suspect.may_mix_rows:
            sums = suspect.replayed(pre)
            if bias and own:
                sums = sums - own.array(suspect.program.constants[bias.view.buffer].ravel()).ravel()
            inputs = suspect.given(f"earlier sums{also}", row_before(sums.cumsum(axis=0)), pre)
            detail = f"the sums are not reset, so each row starts from those of the row before{also}"
            yield suspect.variant(
                "stale_sum", detail, partial(_added, next(iter(inputs.values()))), inputs=inputs
            )


def _running(
    shape: Shape, span: int, bias: View | None, usual: Lower, context: Context, layer: Any, inputs: list[View]
) -> View:
    """Running sums over runs of `span` values, by doubling. `bias` is added to each afterwards."""
    y = _shaped(usual(context, layer, inputs), shape)
    total = (context.map(basic.subtract, y, bias) if bias else context.copy(y)).reshape(
        (y.size // span, span)
    )
    for gap in (1 << np.arange((span - 1).bit_length())).tolist():
        total = context.map(basic.add, total, context.pad(total.narrow(1, 0, span - gap), [(gap, 0)]))
    return context.map(basic.add, total.reshape(y.shape), bias or 0.0)


def _added(earlier: View, usual: Lower, context: Context, layer: Any, inputs: list[View]) -> View:
    return context.map(basic.add, _shaped(usual(context, layer, inputs), earlier.shape), earlier)


def _shaped(y: View, shape: Shape) -> View:
    """A wrong stride or padding beside this mistake may give more values than the port's loops would."""
    return y._replace(shape=shape)
