"""The loss and its derivatives, as textbooks write them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnspec.compiler.losses import FINAL_ACTIVATIONS, LOSS_ORIGIN, lower_loss
from nnspec.ir.builder import Builder
from nnspec.ir.names import Output
from nnspec.views.explain.document import Block, Line, Prose, Section, arrays, formulas, line
from nnspec.views.explain.example import Example
from nnspec.views.explain.notation import as_symbol, verbatim
from nnspec.views.explain.terms import ONE, TWO, ZERO, Term, call, some, total

Rule = Callable[[Term, Term, Term], Term]
"""A formula in an output, its target and the number of outputs."""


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
    "mse": _Loss(lambda a, t: (a - t).squared(), lambda s, n: s / n, lambda a, t, n: TWO * (a - t) / n),
    "half_sse": _Loss(lambda a, t: (a - t).squared(), lambda s, n: s / TWO, lambda a, t, n: a - t),
    "mae": _Loss(lambda a, t: abs(a - t), lambda s, n: s / n, lambda a, t, n: call("sign", a - t) / n),
    "cross_entropy": _Loss(
        lambda a, t: t * call("ln", a), lambda s, n: -s, lambda a, t, n: ZERO if t == ZERO else -t / a
    ),
    "binary_cross_entropy": _Loss(_binary_term, lambda s, n: -s / n, _binary_slope),
}
_CROSS_ENTROPY_OF_LOGS = _Loss(lambda a, t: t * a, lambda s, n: -s, lambda a, t, n: -t)


class Objective:
    """An output that gradients start from. By itself it is one number, which stands in for a loss."""

    def __init__(self, example: Example, output: Output) -> None:
        self.buffer = example.network.names.views[output.name].buffer

    def slope(self, cell: int | None) -> Term:
        """∂L/∂a, in the figures of a cell or, without one, in symbols."""
        return ONE

    def shortcut(self, cell: int | None) -> Term | None:
        """∂L/∂z, where a loss and the last activation cancel."""
        return None


class OutputLoss(Objective):
    """One output's loss for one row."""

    def __init__(self, example: Example, output: Output) -> None:
        super().__init__(example, output)
        self._example, self.output, self.name = example, output, str(output.loss)
        self._node = example.network.graph.nodes[output.layer]
        self._activation = self._node.layer.activation
        self._a, self._t = example.values[output.name], example.values[output.target]
        is_of_logs = (self.name, self._activation.type) == ("cross_entropy", "log_softmax")
        self._rules = _CROSS_ENTROPY_OF_LOGS if is_of_logs else _LOSSES[self.name]

    def _figures(self, cell: int | None) -> tuple[Term, Term, Term]:
        if cell is None:
            return Term("a"), Term("t"), Term("n")
        example = self._example
        return example.operand(self.buffer, cell), example.figure(self._t.flat[cell]), Term(str(self._a.size))

    @cached_property
    def value(self) -> Term:
        """A trace has only the sum of the outputs' losses, so this runs the steps of one again."""
        example = self._example
        steps = Builder(LOSS_ORIGIN, example.network.dtype)
        loss = lower_loss(steps, self.output, self._node, example.network.names.views)
        return example.result(example.interpreted(steps.steps, steps.constants)[loss].flat[0])

    def blocks(self, symbol: str, most_terms: int) -> Iterator[Block]:
        rules, target = self._rules, self._t
        # A class that is not wanted adds nothing to a cross-entropy.
        cells = np.flatnonzero(target) if self.name == "cross_entropy" else np.arange(target.size)
        terms = some(len(cells), most_terms, lambda at: rules.term(*self._figures(int(cells[at]))[:2]))
        summed = total([term.summand() for term in terms])
        a, t, n = self._figures(None)
        rule = rules.whole(Term(f"Σ {rules.term(a, t).factor()}"), n)
        outputs = "n outputs" if rule.text.endswith("/ n") else "outputs"
        shown = {"t": target} if self._example.is_worksheet else {"a": self._a, "t": target}
        yield from arrays(shown, self._example.figure)
        yield formulas(
            [
                Line(symbol, f"{rule}, over the {outputs}"),
                line(symbol, rules.whole(summed, Term(str(target.size))), self.value),
            ]
        )
        if self.name in FINAL_ACTIVATIONS and np.isin(self._a, (0, 1)).any():
            yield Prose("The loss is computed from z, so it stays finite where a rounds to 0 or 1.")

    def slope(self, cell: int | None) -> Term:
        return self._rules.slope(*self._figures(cell))

    def shortcut(self, cell: int | None) -> Term | None:
        if self.name not in FINAL_ACTIVATIONS:
            return None
        a, t, n = self._figures(cell)
        if self.name == "binary_cross_entropy":
            return (a - t) / n
        p = call("exp", a) if self._activation.type == "log_softmax" else a
        sums = self._t.sum(self._activation.softmax_axis(self._node.shape), keepdims=True)
        if (sums != 1).any():
            sums = np.broadcast_to(sums, self._t.shape)
            p *= Term("Σ t") if cell is None else self._example.figure(sums.flat[cell])
        return p - t


def _losses(example: Example) -> list[OutputLoss]:
    outputs = example.network.names.outputs
    return [OutputLoss(example, output) for output in outputs if output.target in example.values]


def objectives(example: Example) -> Sequence[Objective]:
    return _losses(example) or [Objective(example, example.network.names.outputs[0])]


def loss_sections(example: Example, most_terms: int) -> Iterator[Section]:
    losses, outputs = _losses(example), example.network.names.outputs
    symbols = [f"L[{as_symbol(loss.output.key)}]" for loss in losses] if losses[1:] else ["L"]
    for loss, symbol in zip(losses, symbols, strict=False):
        title = f"Loss of output {verbatim(loss.output.key)}" if outputs[1:] else "Loss"
        yield Section(f"{title}: {verbatim(loss.name)}", list(loss.blocks(symbol, most_terms)))
    if losses[1:]:
        sides = " + ".join(symbols), total([loss.value for loss in losses]), example.result(example.loss)
        yield Section("Loss", [formulas([line("L", *sides)])])
    if example.gradients and not losses:
        output = line("L", example.result(example.values[outputs[0].name].flat[0]))
        yield Section("No loss", [Prose("The gradients are those of the output itself."), formulas([output])])
