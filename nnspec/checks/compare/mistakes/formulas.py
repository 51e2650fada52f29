"""One operation of a layer's formula in place of another."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from nnspec.checks.compare.mistakes.suspect import Suspect
from nnspec.checks.compare.mutations import Mutation, Rewrite, Rewriter, changing, substitute
from nnspec.checks.compare.slicing import on_buffers
from nnspec.ir.steps import Dot, Fold, Map, Step
from nnspec.numerics import basic
from nnspec.numerics.expression import Value, sqrt
from nnspec.numerics.formula import Formula


@Formula
def _first(a: Value, b: Value) -> Value:
    return a


@Formula
def _last(a: Value, b: Value) -> Value:
    return b


@Formula
def _epsilon_outside(variance: Value, epsilon: Value) -> Value:
    return sqrt(variance) + epsilon


_INSTEAD = {
    basic.add: {
        "subtracts where it should add": basic.subtract,
        "multiplies where it should add": basic.multiply,
    },
    basic.subtract: {"does not subtract the mean": _first, "adds the mean": basic.add},
    basic.multiply: {"adds where it should multiply": basic.add},
    basic.divide: {"leaves out a division": _first, "multiplies where it should divide": basic.multiply},
    basic.deviation: {
        "takes no square root of the variance": basic.add,
        "adds epsilon after the square root": _epsilon_outside,
    },
}
_FOLDS = {
    "largest value": (basic.maximum, -math.inf),
    "smallest value": (basic.minimum, math.inf),
    "largest of 0 and the values": (basic.maximum, 0.0),
    "sum": (basic.add, 0.0),
    "mean": (basic.add, 0.0),
    "last value": (_last, 0.0),
    "first value": (_last, 0.0),
}


def others(suspect: Suspect) -> Iterator[Mutation]:
    """Only where the layer is certain, since they are many."""
    if suspect.is_alone:
        for find in (_operations, _variances, _reductions, _parameters, _activations):
            for how, rewrite in find(suspect):
                yield suspect.rare("wrong_formula", f"the port {how}", rewrite, how)


def _operations(suspect: Suspect) -> Iterator[tuple[str, Rewrite]]:
    for step in (step for step in suspect.steps if isinstance(step, Map) and step.origin.part == "body"):
        for how, formula in _INSTEAD.get(step.formula, {}).items():
            yield how, partial(substitute, step, step._replace(formula=formula))


def _variances(suspect: Suspect) -> Iterator[tuple[str, Rewrite]]:
    """For a norm that takes its statistics from its input."""

    def unbiased(old: Map, factor: float, rewriter: Rewriter, step: Step) -> None:
        if step == old:
            variance, epsilon = old.operands
            rewriter.map(
                basic.deviation, rewriter.map(basic.multiply, variance, factor), epsilon, out=old.out
            )

    for step in (step for step in suspect.steps if isinstance(step, Map) and step.formula is basic.deviation):
        if "variance" not in suspect.node.slots and (n := suspect.node.inputs[0].size // step.out.size) > 1:
            how = f"divides the sum of squares by n − 1 = {n - 1} in place of {n}"
            yield how, partial(unbiased, step, n / (n - 1))


def _reductions(suspect: Suspect) -> Iterator[tuple[str, Rewrite]]:
    """For a layer that reduces windows, or axes, to one value each."""
    folds = [step for step in suspect.steps if isinstance(step, Fold) and step.origin.part == "body"]
    if not folds or suspect.options.keys().isdisjoint(("size", "by")):
        return
    cells, axes, out = folds[-1].operands[0], len(folds[-1].window), suspect.node.before_activation

    def reduce(what: str, rewriter: Rewriter, step: Step) -> None:
        if isinstance(step, Map | Fold) and step.out.buffer is out.buffer:
            window = cells
            for axis in range(len(cells.shape) - axes, len(cells.shape)) if what == "first value" else ():
                window = window.flip(axis)
            found = (
                rewriter.mean(window, axes)
                if what == "mean"
                else rewriter.fold(*_FOLDS[what], window, axes=axes)
            )
            rewriter.copy(found.reshape(out.shape), out=out)

    for what in _FOLDS:
        yield f"takes the {what}{' of each window' * ('size' in suspect.options)}", partial(reduce, what)


def _parameters(suspect: Suspect) -> Iterator[tuple[str, Rewrite]]:
    slots = suspect.slots

    def swap(first: str, second: str, rewriter: Rewriter, step: Step) -> None:
        one, other = slots[first].view.buffer, slots[second].view.buffer
        rewriter.steps.append(on_buffers(step, {one: other, other: one}))

    for first, second in itertools.combinations(slots, 2):
        if slots[first].shape == slots[second].shape:
            yield f"has {first} and {second} swapped", partial(swap, first, second)
    if {"mean", "variance"} <= slots.keys() and suspect.may_mix_rows:
        (x,) = suspect.node.inputs
        values = suspect.replayed(x).reshape(suspect.judge.rows, x.shape[0], -1)
        both = [
            changing([slots[field].view.buffer], partial(np.full_like, fill_value=of(values, axis=(0, 2))))
            for field, of in (("mean", np.mean), ("variance", np.var))
        ]
        yield "uses the batch's own mean and variance, as in training", partial(_either, both)


def _either(rewrites: list[Rewrite], rewriter: Rewriter, step: Step) -> None:
    """For rewrites of different steps."""
    for rewrite in rewrites:
        rewrite(rewriter, step)


def _activations(suspect: Suspect) -> Iterator[tuple[str, Rewrite]]:
    node, activation = suspect.node, suspect.node.layer.activation
    if activation.is_identity or node.layer.has_own_activation:
        return
    pre = node.before_activation
    sums = [
        step
        for step in suspect.steps
        if isinstance(step, Dot) and step.out.buffer is pre.buffer and step.bias
    ]

    def twice(rewriter: Rewriter, step: Step) -> None:
        if isinstance(step, Map) and step.out.buffer is node.out.buffer:
            rewriter.copy(activation.lower(rewriter, activation.lower(rewriter, pre)), out=node.out)

    def late(rewriter: Rewriter, step: Step) -> None:
        if isinstance(step, Map) and step.out.buffer is node.out.buffer and sums[0].bias:
            bias = rewriter.new(pre.shape)
            rewriter.copy(sums[0].bias, out=sums[0].out.on(bias.buffer))
            y = activation.lower(rewriter, rewriter.map(basic.subtract, pre, bias))
            rewriter.map(basic.add, y, bias, out=node.out)

    yield f"applies {activation} twice", twice
    if sums:
        yield f"adds the bias after {activation}, and not before", late
