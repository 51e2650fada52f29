"""Mistakes in recurrent layers and attention."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnspec.checks.compare.mistakes.suspect import Suspect, row_before
from nnspec.checks.compare.mutations import Lower, Mutation, Rewriter, each_operation, mutated
from nnspec.ir.memory import View
from nnspec.ir.program import needed
from nnspec.ir.steps import Dot, Map, Step, operations, with_views
from nnspec.layers.layer import Context
from nnspec.layers.masking import kept_power
from nnspec.layers.recurrent import Recurrent
from nnspec.numerics import basic
from nnspec.numerics.piecewise import choose

_MOST_CARRIES = 12
"""Over so many rows a state is followed. It has mostly faded by then."""


def gates(suspect: Suspect) -> Iterator[Mutation]:
    options = suspect.options
    if own := options.get("gates"):
        for order in map("".join, list(itertools.permutations(own))[1:]):
            detail = f"the gates are taken in the order {order}, but the weights have them as {own}"
            yield replace(suspect.with_options("gate_order", detail, gates=order), facts={"gates": order})
    if "reset_after" in options:
        detail = (
            f"the reset gate is applied {'before' if options['reset_after'] else 'after'} the recurrent sum"
        )
        yield suspect.with_options("gate_order", detail, "reset", reset_after=not options["reset_after"])
    if "reverse" in options:
        detail = f"the steps are taken from the {'first to the last' if options['reverse'] else 'last to the first'}"
        yield suspect.with_options("wrong_option", detail, "reverse", reverse=not options["reverse"])


def reset_biases(suspect: Suspect) -> Iterator[Mutation]:
    """A GRU whose two biases were added up, which is right for its other gates."""
    if not (suspect.options.get("reset_after") and (slot := suspect.slots.get("recurrent_bias"))):
        return
    dots = (step for step in operations(suspect.steps) if isinstance(step, Dot))
    biases = {dot.out.buffer: dot.bias for dot in dots if dot.bias and dot.bias.buffer is slot.view.buffer}

    def rewrite(rewriter: Rewriter, step: Step) -> None:
        if isinstance(step, Dot) and step.out.buffer in biases:
            rewriter.steps.append(step._replace(bias=None))
        elif isinstance(step, Map) and step.formula is basic.scale and step.operands[1].buffer in biases:
            gate, total, driven = step.operands
            driven = rewriter.map(basic.add, driven, biases[total.buffer])
            rewriter.map(basic.scale, gate, total, driven, out=step.out)

    if biases:
        detail = "the candidate's recurrent_bias is added outside the reset gate, which should multiply it"
        yield suspect.rare("gate_order", detail, each_operation(rewrite), "reset")


def zeroed_scores(suspect: Suspect) -> Iterator[Mutation]:
    def rewrite(rewriter: Rewriter, step: Step) -> None:
        if isinstance(step, Map) and step.formula is kept_power:
            kept, scores, _, flaws = step.operands
            scores = rewriter.map(choose, kept, scores, 0.0)
            rewriter.map(kept_power, 1.0, scores, rewriter.max(scores).repeat(2, (1,)), flaws, out=step.out)

    if any(isinstance(step, Map) and step.formula is kept_power for step in suspect.steps):
        detail = "masked scores are set to 0 in place of −∞, so they still have a weight"
        yield suspect.rare("missing_mask", detail, rewrite, "causal")


def masks(suspect: Suspect) -> Iterator[Mutation]:
    node, options = suspect.node, suspect.options

    def unmasked(usual: Lower, context: Context, layer: Any, inputs: list[View]) -> View:
        place = node.sources.index(layer.mask)
        return usual(
            context,
            layer,
            [*inputs[:place], context.constant(np.ones(inputs[place].shape)), *inputs[place + 1 :]],
        )

    if options.get("causal"):
        yield suspect.with_options(
            "missing_mask", "each step sees the later ones too", "causal", causal=False
        )
    elif "causal" in options:
        yield suspect.with_options(
            "wrong_option", "each step sees only those up to itself", "causal", causal=True
        )
    if options.get("mask"):
        yield suspect.variant("missing_mask", f"the mask {options['mask']} is not applied", unmasked)


def scales(suspect: Suspect) -> Iterator[Mutation]:
    if not (count := suspect.options.get("heads")):
        return
    own, units = suspect.options["scale"], suspect.options["units"]
    size = units // count

    def with_scale(scale: float, written: str = "") -> Mutation:
        detail = f"the scores are scaled by {written or f'{scale:.4g}'} in place of {own:.4g}"
        mutation = suspect.with_options("wrong_scale", detail, scale=scale)
        return replace(mutation, facts={"scale": scale}, number=scale, with_number=with_scale)

    usual = {n**-0.5: f"1/√{n}" for n in (size, units, count, suspect.node.inputs[0].shape[0])}
    usual |= {1 / size: f"1/{size}", size**0.5: f"√{size}", 1.0: "1"}
    yield from (with_scale(scale, text) for scale, text in usual.items() if not math.isclose(scale, own))


def heads(suspect: Suspect) -> Iterator[Mutation]:
    """A port that splits or joins its heads in another way. Its scores would have another shape or meaning."""
    options, node = suspect.options, suspect.node
    if not (own := options.get("heads")):
        return
    (name,), units = suspect.program.outputs, math.gcd(options["units"], options["value_units"])
    if suspect.slicer.entries[name].part not in ("scores", "attention"):
        for count in (n for n in range(1, 17) if n != own and units % n == 0):
            detail = f"there {'is 1 head' if count == 1 else f'are {count} heads'} in place of {own}"
            for scale in dict.fromkeys([options["scale"], (options["units"] // count) ** -0.5]):
                yield suspect.with_options("wrong_option", detail, "heads", heads=count, scale=scale)
    projections = {node.parts[part].buffer for part in ("query", "key", "value")}

    def reshaped(splits: bool, joins: bool, rewriter: Rewriter, step: Step) -> None:
        """Reshaping to (head, step, width) takes the place of splitting the width and transposing."""

        def read(view: View) -> View:
            if view.buffer not in projections or not splits or view is written:
                return view
            steps, width = next(whole.shape for whole in node.parts.values() if whole.buffer is view.buffer)
            moved = View.of(view.buffer, (own, steps, width // own)).transpose((1, 0, 2))
            return view.on(rewriter.copy(moved).buffer)

        if isinstance(step, Dot | Map):
            written = step.out
            new = with_views(step, read)
            if joins and isinstance(step, Dot) and step.left.buffer is node.parts["attention"].buffer:
                new = new._replace(out=View.of(step.out.buffer, step.out.shape))
            rewriter.steps.append(new)

    ways = {"split": (True, False), "joined": (False, True), "split and joined": (True, True)}
    for verb, way in ways.items() if own > 1 else ():
        detail = f"the heads are {verb} by a reshape alone, without the transpose of heads and steps"
        yield suspect.rare("flatten_order", detail, partial(reshaped, *way), "heads")


def stale_states(suspect: Suspect) -> Iterator[Mutation]:
    node, layer = suspect.node, suspect.node.layer
    if not (isinstance(layer, Recurrent) and suspect.may_mix_rows and suspect.reads_dumped) or layer.starts:
        return
    lasts = [node.parts[part] for part in layer.states.values()]
    inputs: dict[str, View] = {}
    for part, last in zip(layer.states, lasts, strict=True):
        inputs |= suspect.given(part, np.zeros((suspect.judge.rows, last.size)), last)

    def lower(usual: Lower, context: Context, own: Any, read: list[View]) -> View:
        starting = own.model_copy(update={"state": tuple(inputs)})
        return usual(context, starting, [read[0], *inputs.values(), *read[1:]])

    detail = "the state is not reset, so each row starts from the last state of the row before"
    mutation = suspect.variant("stale_sum", detail, lower, inputs=inputs)
    sources = {name: suspect.program.inputs[name] for name in node.source_names}
    steps = needed(node.steps, (), {last.buffer for last in lasts})
    ends = replace(
        suspect.program, inputs=sources, steps=steps, outputs=dict(zip(layer.states, lasts, strict=True))
    )
    whole = mutated(ends, [mutation])
    for _ in range(min(suspect.judge.rows - 1, _MOST_CARRIES)):
        for part, last in ends.outputs.items():
            suspect.given(part, row_before(suspect.replayed(last, whole)), last)
    yield mutation
