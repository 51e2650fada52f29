"""Another activation, or none."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from nnspec.checks.compare.mistakes.suspect import Suspect
from nnspec.checks.compare.mutations import Mutation, Rewrite, Rewriter, Variant
from nnspec.compiler.graph import Node
from nnspec.ir.steps import Map, Scan, Step, operations
from nnspec.layers.activation import Activation
from nnspec.numerics import basic
from nnspec.numerics.activations import ELEMENTWISE, sigmoid
from nnspec.numerics.elementary import exp
from nnspec.numerics.expression import Value
from nnspec.numerics.formula import Formula

_USUAL_OPTIONS = {"leaky_relu": (0.1, 0.2, 0.3), "hard_sigmoid": (0.2,)}
_OF_CELLS = ("identity", "tanh", "sigmoid", "relu", "hard_sigmoid")


def _is_last(node: Node, step: Step) -> bool:
    """Only the last step of an activation goes, because gradients read the values inside a softmax."""
    return isinstance(step, Map) and step.out.buffer is node.out.buffer and not node.layer.has_own_activation


def others(suspect: Suspect) -> Iterator[Mutation]:
    node = suspect.node

    def activate(activation: Activation, rewriter: Rewriter, step: Step) -> None:
        if _is_last(node, step):
            rewriter.copy(activation.lower(rewriter, node.before_activation), out=node.out)

    if any(_is_last(node, step) for step in suspect.steps):
        yield from in_place_of(node, node.layer.activation, Activation.defaults, partial(partial, activate))


def of_cells(suspect: Suspect) -> Iterator[Mutation]:
    def change(field: str, activation: Activation) -> Rewrite | Variant:
        return suspect.with_options("", "", None, **{field: activation}).change

    node = suspect.node
    for field, prefix in (("activation", ""), ("gate_activation", "in the gates, ")):
        if node.layer.has_own_activation and (own := getattr(node.layer, field, None)):
            yield from in_place_of(node, own, _OF_CELLS, partial(change, field), prefix)


def of_one_gate(suspect: Suspect) -> Iterator[Mutation]:
    """A cell's activations, one at a time."""
    node = suspect.node
    scans = [step for step in suspect.steps if isinstance(step, Scan)]
    usual = [getattr(node.layer, field, None) for field in ("activation", "gate_activation")]
    formulas = {
        ELEMENTWISE[each.type][0]: each for each in usual if each and scans and "gates" in suspect.options
    }
    parts = {view.buffer: part.replace("_", " ") for part, view in node.parts.items()}

    def applying(old: Map, formula: Formula, *options: float) -> Rewrite:
        def rewrite(rewriter: Rewriter, step: Step) -> None:
            if isinstance(step, Scan) and old in step.body:
                rewriter.map(formula, old.operands[0], *options, out=old.out)
                (new,) = operations(rewriter.steps)
                rewriter.steps[:] = [
                    step._replace(body=tuple(new if each == old else each for each in step.body))
                ]

        return rewrite

    def change(old: Map, other: Activation) -> Rewrite:
        return applying(old, ELEMENTWISE[other.type][0], *other.options.values())

    for step in (step for step in operations(scans) if isinstance(step, Map) and step.formula in formulas):
        own, part = formulas[step.formula], parts.get(step.out.buffer, "cell")
        for mutation in in_place_of(node, own, _OF_CELLS[:3], partial(change, step), f"for the {part}, "):
            yield replace(mutation, is_rare=True)
        if step.formula is sigmoid:
            detail = f"the {part} and 1 minus it have changed places"
            yield suspect.rare("gate_order", detail, applying(step, _complement), part)


@Formula
def _complement(x: Value) -> Value:
    return sigmoid(-x)


def over_rows(suspect: Suspect) -> Iterator[Mutation]:
    node, own = suspect.node, suspect.node.layer.activation
    if own.is_elementwise or not suspect.may_mix_rows or not any(_is_last(node, s) for s in suspect.steps):
        return
    pre = suspect.replayed(node.before_activation)

    def mutation(how: str, totals: np.ndarray) -> Mutation:
        inputs = suspect.given(how, np.broadcast_to(totals, pre.shape), node.out)

        def rewrite(rewriter: Rewriter, step: Step) -> None:
            if _is_last(node, step):
                logs = rewriter.map(basic.subtract, node.before_activation, *inputs.values())
                rewriter.map(exp if own.type == "softmax" else basic.copy, logs, out=node.out)

        detail = f"the {own.type} is taken {how}"
        return Mutation(node.name, "wrong_activation", detail, rewrite, "activation", inputs=inputs)

    yield mutation("over the rows of the batch", np.logaddexp.reduce(pre))
    yield mutation("over the whole batch at once", np.logaddexp.reduce(pre.ravel()))


def in_place_of(
    node: Node,
    own: Activation,
    names: Iterable[str],
    change: Callable[[Activation], Rewrite | Variant],
    prefix: str = "",
) -> Iterator[Mutation]:
    """The mutations that `change` makes of the activations in `names`."""

    def mutation(name: str, number: float | None = None) -> Mutation:
        other, aspect = _activation(name, number), f"{prefix}activation"
        if other.is_identity:
            return Mutation(
                node.name, "missing_activation", f"{prefix}{own} is not applied", change(other), aspect
            )
        detail = f"{prefix}{other} in place of {'no activation' if own.is_identity else own}"
        tune = partial(mutation, name) if other.options.keys() - {"axis"} else None
        facts = {"activation": name, **other.options}
        return Mutation(
            node.name, "wrong_activation", detail, change(other), aspect, facts, number or 0, tune
        )

    for name in names:
        defaults = Activation.defaults[name]
        numbers: list[float | None] = [*defaults.values(), *_USUAL_OPTIONS.get(name, ())] or [None]
        if "axis" in defaults:
            numbers = [None, *range(len(node.shape) - 1)]
        for number in numbers:
            if name != own.type or _activation(name, number).options != own.options:
                yield mutation(name, number)


@cache
def _activation(name: str, number: float | None) -> Activation:
    options = {} if number is None else dict.fromkeys(Activation.defaults[name], number)
    return Activation.parse({"type": name, **options})
