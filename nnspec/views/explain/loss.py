"""The loss and its derivatives, as textbooks write them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnspec.compiler.losses import FINAL_ACTIVATIONS
from nnspec.views.explain.document import Line, Prose, Section, arrays, formulas, line
from nnspec.views.explain.example import Example
from nnspec.views.explain.notation import verbatim
from nnspec.views.explain.terms import ONE, ZERO, Term, call, some, total

Rule = Callable[[Term, Term, Term], Term]
"""A formula in an output, its target and the number of outputs."""
SYMBOLS = (Term("a"), Term("t"), Term("n"))
_TWO = Term("2")


class _Loss(NamedTuple):
    term: Callable[[Term, Term], Term]
    whole: Callable[[Term, Term], Term]
    """From the sum of the terms and the number of outputs."""
    slope: Rule


def _binary_term(a: Term, t: Term) -> Term:
    """A target of 0 or 1 leaves one half of this, and of its slope."""
    yes, no = call("ln", a), call("ln", ONE - a)
    return {ONE: yes, ZERO: no}.get(t, t * yes + (ONE - t) * no)


def _binary_slope(a: Term, t: Term, n: Term) -> Term:
    return {ONE: -ONE / a, ZERO: ONE / (ONE - a)}.get(t, (ONE - t) / (ONE - a) - t / a) / n


_LOSSES = {
    "mse": _Loss(lambda a, t: (a - t).squared(), lambda s, n: s / n, lambda a, t, n: _TWO * (a - t) / n),
    "half_sse": _Loss(lambda a, t: (a - t).squared(), lambda s, n: s / _TWO, lambda a, t, n: a - t),
    "mae": _Loss(lambda a, t: abs(a - t), lambda s, n: s / n, lambda a, t, n: call("sign", a - t) / n),
    "cross_entropy": _Loss(
        lambda a, t: t * call("ln", a), lambda s, n: -s, lambda a, t, n: ZERO if t == ZERO else -t / a
    ),
    "binary_cross_entropy": _Loss(_binary_term, lambda s, n: -s / n, _binary_slope),
}
_CROSS_ENTROPY_OF_LOGS = _Loss(lambda a, t: t * a, lambda s, n: -s, lambda a, t, n: -t)


def _loss(example: Example) -> _Loss:
    name, activation = str(example.network.spec.loss), example.network.layers[-1].layer.activation.type
    return _CROSS_ENTROPY_OF_LOGS if (name, activation) == ("cross_entropy", "log_softmax") else _LOSSES[name]


def figures(example: Example, cell: int) -> tuple[Term, Term, Term]:
    """What `SYMBOLS` stand for at one output."""
    output, target = example.values["output"], example.values["target"]
    return example.figure(output.flat[cell]), example.figure(target.flat[cell]), Term(str(output.size))


def loss_section(example: Example, most_terms: int) -> Section:
    name, loss, target = str(example.network.spec.loss), _loss(example), example.values["target"]
    # A class that is not wanted adds nothing to a cross-entropy.
    cells = np.flatnonzero(target) if name == "cross_entropy" else np.arange(target.size)
    terms = some(len(cells), most_terms, lambda at: loss.term(*figures(example, int(cells[at]))[:2]))
    summed = total([term.summand() for term in terms])
    rule = loss.whole(Term(f"Σ {loss.term(*SYMBOLS[:2]).factor()}"), SYMBOLS[2])
    lines = [
        Line(
            "L", f"{rule}, over the n outputs" if rule.text.endswith("/ n") else f"{rule}, over the outputs"
        ),
        line("L", loss.whole(summed, Term(str(target.size))), example.figure(example.values["loss"])),
    ]
    blocks = [*arrays({"a": example.values["output"], "t": target}, example.figure), formulas(lines)]
    if name in FINAL_ACTIVATIONS and np.isin(example.values["output"], (0, 1)).any():
        blocks.append(Prose("The loss is computed from z, so it stays finite where a rounds to 0 or 1."))
    return Section(f"Loss: {verbatim(name)}", blocks)


def slope_rule(example: Example) -> Rule:
    """∂L/∂a for an output."""
    return _loss(example).slope


def shortcut(example: Example, cell: int | None) -> Line | None:
    """∂L/∂z for an output, where the loss and the last activation cancel; without a cell, in symbols."""
    node, name = example.network.layers[-1], example.network.spec.loss
    if name not in FINAL_ACTIVATIONS or not node.pre:
        return None
    a, t, n = SYMBOLS if cell is None else figures(example, cell)
    if name == "binary_cross_entropy":
        return line("∂L/∂z", (a - t) / n)
    p = call("exp", a) if node.layer.activation.type == "log_softmax" else a
    target = example.values["target"]
    sums = target.sum(node.layer.activation.softmax_axis(node.shape), keepdims=True)
    if (sums != 1).any():
        p *= Term("Σ t") if cell is None else example.figure(np.broadcast_to(sums, target.shape).flat[cell])
    return line("∂L/∂z", p - t)
