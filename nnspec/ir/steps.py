"""The five kinds of step. Layers lower themselves to these, and engines know nothing else.

A step describes the work for one row. Wherever it loops, it does so in row-major order, which fixes the bits.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnspec.ir.memory import Buffer, View
from nnspec.numerics.formula import Formula
from nnspec.typing import Array, DType, Shape


class Map(NamedTuple):
    """`out[i] = formula(*operands[i])`. Copying between views makes it transpose, pad, slice and join too."""

    out: View
    formula: Formula
    operands: tuple[View, ...]


class Fold(NamedTuple):
    """`out[i]` begins as `start`; then, for each cell j of a window, `out[i] = formula(out[i], *operands[i, j])`.

    The operands' axes beyond those of `out` are the window.
    """

    out: View
    formula: Formula
    start: float
    operands: tuple[View, ...]

    @property
    def window(self) -> Shape:
        return self.operands[0].shape[len(self.out.shape) :]


class Dot(NamedTuple):
    """`out[g, n, p] = (+0 + Σ over k of weights[g, n, k] · values[g, p, k]) + bias[g, n]`.

    For group g and neuron n. The position p and the term k each stand for any number of axes.
    """

    out: View
    weights: View
    values: View
    bias: View | None

    @property
    def operands(self) -> tuple[View, ...]:
        return (self.weights, self.values, self.bias) if self.bias else (self.weights, self.values)

    @property
    def positions(self) -> Shape:
        return self.out.shape[2:]

    @property
    def terms(self) -> Shape:
        return self.weights.shape[2:]


class Scatter(NamedTuple):
    """`out[j, i] += values[j, i]`, where j is the first `ordered` axes and only different j share a cell."""

    out: View
    values: View
    ordered: int

    @property
    def operands(self) -> tuple[View, ...]:
        return (self.out, self.values)


class RowSum(NamedTuple):
    """`out[i] += float64(formula(*operands[i]))` for each row in turn. `out` is shared and begins as +0."""

    out: View
    formula: Formula
    operands: tuple[View, ...]


Step = Map | Fold | Dot | Scatter | RowSum


@dataclass(frozen=True)
class Program:
    """All that an engine needs. Each input and output is a whole buffer; a shared output is a `RowSum`'s."""

    dtype: DType
    inputs: Mapping[str, View]
    constants: Mapping[Buffer, Array]
    steps: Sequence[Step]
    outputs: Mapping[str, View]

    def last_uses(self) -> list[list[Buffer]]:
        """For each step, the buffers of single rows that no later step touches."""
        last = {
            view.buffer: index for index, step in enumerate(self.steps) for view in (step.out, *step.operands)
        }
        finished: list[list[Buffer]] = [[] for _ in self.steps]
        for buffer, index in last.items():
            if not buffer.shared:
                finished[index].append(buffer)
        return finished

    def new_outputs(self, rows: int) -> dict[str, Array]:
        """An array for each output buffer, under every name that the buffer has."""

        def new(view: View) -> Array:
            return np.zeros(view.shape) if view.buffer.shared else np.empty((rows, *view.shape), self.dtype)

        arrays = {view.buffer: new(view) for view in dict.fromkeys(self.outputs.values())}
        return {name: arrays[view.buffer] for name, view in self.outputs.items()}


def needed(steps: Sequence[Step], inputs: Mapping[str, View], outputs: Mapping[str, View]) -> list[Step]:
    """The steps on the way from `inputs` to `outputs`."""
    given = {view.buffer for view in inputs.values()}
    wanted = {view.buffer for view in outputs.values()}
    kept = []
    for step in reversed(steps):
        if step.out.buffer in wanted and step.out.buffer not in given:
            kept.append(step)
            wanted.update(view.buffer for view in step.operands)
    return kept[::-1]


def work(step: Step) -> int:
    """How many times the step's innermost operation runs for one row."""
    return step.out.size * math.prod(step.terms) if isinstance(step, Dot) else step.operands[0].size
