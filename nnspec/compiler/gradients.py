"""Reverse-mode gradients. There is a rule for each kind of step, and none for any kind of layer."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

import numpy as np

from nnspec.compiler.graph import Backward, Graph
from nnspec.compiler.losses import FINAL_ACTIVATIONS, bypassed_gradient
from nnspec.errors import LimitError
from nnspec.ir.builder import Builder
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Map, RowSum, Scatter, Step
from nnspec.numerics import basic
from nnspec.numerics.expression import Value, is_nan, where
from nnspec.numerics.formula import Formula


def differentiate(graph: Graph) -> Backward:
    assert graph.loss
    tape = _Tape(graph)
    rows = tape.new(())
    seed = tape.map(basic.divide, 1.0, rows)
    tape.shares[graph.loss.out.buffer].append(seed)
    for steps in (graph.loss.steps, *(node.steps for node in reversed(graph.nodes))):
        tape.reverse(steps)
    last = graph.nodes[-1]
    if graph.loss.name in FINAL_ACTIVATIONS:
        tape.shares[last.out.buffer].append(bypassed_gradient(tape, graph.loss, last, graph.target, seed))
        tape.total(last.out.buffer)
    tape.total(graph.input.buffer)
    values = {name: view.on(tape.totals[view.buffer].buffer) for name, view in graph.gradient_shapes.items()}
    return Backward(rows, tape.steps, tape.constants, values)


@Formula
def first_match(found: Value, x: Value, best: Value, index: Value) -> Value:
    """The index of the first x that equals `best`, or is NaN. `found` is negative until there is one."""
    return where((found < 0.0) & (x.equals(best) | is_nan(x)), index, found)


@Formula
def if_winner(dy: Value, index: Value, winner: Value) -> Value:
    return where(index.equals(winner), dy, 0.0)


class _Tape(Builder):
    def __init__(self, graph: Graph) -> None:
        super().__init__("gradient", graph.dtype)
        self.shares: defaultdict[Buffer, list[View]] = defaultdict(list)
        """Each reader's part of a buffer's gradient, the last reader first."""
        self.totals: dict[Buffer, View] = {}
        self._trainable = {view.buffer for view in graph.trainable.values()}
        self._traced = {view.buffer for view in graph.values.values()}
        self._varying = {graph.input.buffer}
        for step in graph.forward_steps():
            if any(view.buffer in self._varying for view in step.operands):
                self._varying.add(step.out.buffer)

    def total(self, buffer: Buffer) -> View | None:
        """A buffer's whole gradient: its readers' shares, added in the order in which they read it."""
        if shares := self.shares.pop(buffer, None):
            total = self._add(shares)
            # Adding +0 turns −0 into +0, so that the sign of a zero does not depend on the way it came.
            self.totals[buffer] = self.map(basic.add, total, 0.0) if buffer in self._traced else total
        return self.totals.get(buffer)

    def _add(self, shares: list[View]) -> View:
        flat = (share.reshape((share.size,)) for share in reversed(shares))
        return reduce(lambda total, share: self.map(basic.add, total, share), flat)

    def reverse(self, steps: Sequence[Step]) -> None:
        """Go back through one layer, and leave one share for each value that it reads."""
        made = {step.out.buffer for step in steps}
        read = [view.buffer for step in steps for view in step.operands if view.buffer not in made]
        later = {buffer: self.shares.pop(buffer, []) for buffer in dict.fromkeys(read)}
        for step in reversed(steps):
            if step.out.buffer in self._varying and (total := self.total(step.out.buffer)):
                dy = step.out.on(total.buffer)
                if isinstance(step, Map):
                    self._reverse_map(step, dy)
                elif isinstance(step, Fold):
                    self._reverse_fold(step, dy)
                elif isinstance(step, Dot):
                    self._reverse_dot(step, dy)
        for buffer, shares in later.items():
            if own := self.shares.pop(buffer, None):
                shares.append(self._add(own))
            self.shares[buffer] = shares

    def _reverse_map(self, step: Map, dy: View) -> None:
        for index, formula in reversed(step.formula.gradients.items()):
            operand = step.operands[index]
            if operand.buffer in self._varying:
                self._share(operand, self.map(formula, dy, step.out, *step.operands))
            elif operand.buffer in self._trainable:
                self._sum_over_rows(operand, self.map(formula, dy, step.out, *step.operands))

    def _reverse_fold(self, step: Fold, dy: View) -> None:
        (x,), rank = step.operands, len(step.out.shape)
        spread = dy.repeat(rank, step.window)
        if step.formula is basic.maximum:
            cells = math.prod(step.window)
            if cells > 2 ** (np.finfo(self.dtype).nmant + 1):
                raise LimitError(f"a maximum over {cells:,} values has gradients in float64 only")
            index = self.constant(np.arange(cells).reshape(step.window)).broadcast(x.shape)
            best = step.out.repeat(rank, step.window)
            winner = self.fold(first_match, -1.0, x, best, index, axes=len(step.window))
            spread = self.map(if_winner, spread, index, winner.repeat(rank, step.window))
        self._share(x, spread, window=range(rank, len(x.shape)))

    def _reverse_dot(self, step: Dot, dy: View) -> None:
        # Every view below has the axes (group, neuron, *positions, *terms).
        neurons, positions, terms = step.out.shape[1:2], step.positions, step.terms
        after_positions = 2 + len(positions)
        if step.bias:
            self._sum_over_rows(step.bias.repeat(2, positions), dy)
        factors = (dy.repeat(after_positions, terms), step.values.repeat(1, neurons))
        self._sum_over_rows(step.weights.repeat(2, positions), *factors)

        # Each term's gradient is a weighted sum too: over the neurons, with the weights transposed.
        groups, count = step.out.shape[0], math.prod(terms)
        strides = step.weights.strides
        weights = View(step.weights.buffer, (groups, count, *neurons), (strides[0], strides[-1], strides[1]))
        by_term = self.new(step.values.shape)
        out = by_term.reshape((groups, *positions, count)).move_axis(-1, 1)
        self.steps.append(Dot(out, weights, dy.move_axis(1, -1), None))
        self._share(step.values, by_term, window=range(after_positions, len(by_term.shape)))

    def _share(self, operand: View, gradient: View, window: Sequence[int] = ()) -> None:
        """Hand `gradient` to the cells that `operand` views. They meet only along `window` and repeats."""
        if not (operand.is_whole and gradient.is_whole):
            share = self.copy(0.0, out=self.new((operand.buffer.size,)))
            ordered = [axis for axis, stride in enumerate(operand.strides) if axis in window or stride == 0]
            axes = ordered + [axis for axis in range(len(operand.shape)) if axis not in ordered]
            target = operand.on(share.buffer).transpose(axes)
            self.steps.append(Scatter(target, gradient.transpose(axes), len(ordered)))
            gradient = share
        self.shares[operand.buffer].append(gradient)

    def _sum_over_rows(self, parameter: View, *factors: View) -> None:
        """A parameter's gradient: the product of `factors`, summed wherever the parameter repeats, then over rows."""
        repeats = [axis for axis, stride in enumerate(parameter.strides) if stride == 0]
        kept = [axis for axis in range(len(parameter.shape)) if axis not in repeats]
        if repeats:
            formula = basic.add if len(factors) == 1 else basic.add_product
            repeats_last = [factor.transpose(kept + repeats) for factor in factors]
            factors = (self.fold(formula, 0.0, *repeats_last, axes=len(repeats)),)
        total = Buffer(f"{parameter.buffer.name}.grad", parameter.buffer.size, shared=True)
        self.totals[parameter.buffer] = out = parameter.transpose(kept).on(total)
        self.steps.append(RowSum(out, basic.copy if len(factors) == 1 else basic.multiply, factors))
