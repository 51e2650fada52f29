"""What `nnspec eval` shows of a network's trace, for rows that may come in blocks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnspec import limits
from nnspec.arrays import in_dtype
from nnspec.checks.classes import are_classes, chooses_class, has_classes, winners
from nnspec.compiler.overflow import OVERFLOW
from nnspec.errors import InputError
from nnspec.ir.names import LOSS, Names, Output, qualified
from nnspec.network import BaseNetwork
from nnspec.numerics.text import number_texts
from nnspec.rows import as_target
from nnspec.rows.tokens import spelled
from nnspec.tables import Rows
from nnspec.tables.results import Results
from nnspec.tables.table import block_rows
from nnspec.trace import MeanLoss, Trace, in_reals, require_finite
from nnspec.typing import Array

_CLASS = "class"


@dataclass
class Accuracy:
    """Of one output, over its rows or their steps."""

    right: int = 0
    choices: int = 0

    def __str__(self) -> str:
        return f"{self.right / self.choices:.2%} ({self.right:,} of {self.choices:,})"


class Evaluation:
    """`scored` are the outputs that the rows have targets for."""

    def __init__(
        self,
        network: BaseNetwork,
        scored: Sequence[Output],
        *,
        layers: bool,
        gradients: bool,
        classes: bool,
        real: bool = False,
    ) -> None:
        self._network, self._layers, self._gradients = network, layers, gradients
        self._real, self._mean = real, MeanLoss()
        self.rows = 0
        self.loss: str | None = None
        """The exact text of the loss over the rows so far."""
        self.accuracies = {each: Accuracy() for each in scored if chooses_class(network, each)}
        """Of the outputs whose targets have all been classes."""
        self._has_loss = bool(network.names.scoring)
        self._outputs = [output.name for output in network.names.outputs]
        self._classified = [each for each in network.names.outputs if classes and has_classes(network, each)]
        if classes and not self._classified:
            raise InputError("--class needs several outputs, or one that ends in a sigmoid")

    def at_once(self, rows: Rows) -> tuple[Iterable[Results], Trace]:
        """The results, and the whole trace that they are taken from."""
        size = self._size(rows, self._network.names.forward) * (2 if self._gradients else 1)
        limits.ARRAY_BYTES.check(len(rows) * size * self._network.dtype.itemsize, "the trace of all rows")
        trace = self._network.trace(rows.input, self._target(rows), gradients=self._gradients)
        require_finite(trace, self._network.names)
        return [self._results(trace, rows)], trace

    def in_blocks(self, blocks: Iterable[Rows]) -> Iterator[Results]:
        shown = self._network.names.forward if self._layers else self._outputs
        for block in filter(None, blocks):
            total = int((self.rows + len(block)) / (block.done or 1))
            for rows in block.split(block_rows(self._size(block, shown))):
                trace = self._trace(rows, coming=total - self.rows)
                if not all(np.isfinite(array).all() for array in trace.values()):
                    self._name_overflow(rows)
                yield self._results(trace, rows)

    def _target(self, rows: Rows) -> object:
        """Without a loss, targets serve only the accuracy."""
        return rows.target if self._has_loss else None

    def _size(self, rows: Rows, names: Iterable[str]) -> int:
        views = self._network.sized_for(rows.inputs).names.views
        return sum(views[name].size for name in names)

    def _trace(self, rows: Rows, coming: int) -> Trace:
        if self._layers:
            return self._network.trace(rows.input, self._target(rows))
        network, names = self._network.sized_for(rows.inputs), [*self._outputs, OVERFLOW]
        given = {name: in_dtype(x, network.names[name].dtype) for name, x in rows.inputs.items()}
        if self._target(rows) is not None:
            given |= network.given_targets(rows.target, len(rows))
            names.append(LOSS)
        # Rows to come may have other free lengths, and then another runner.
        return network.replay(given, names, coming if network is self._network else 0)

    def _name_overflow(self, rows: Rows) -> None:
        """Only the whole trace tells which layer was first."""
        done, names = self.rows, self._network.names
        for part in rows.split(block_rows(self._size(rows, names.forward))):
            require_finite(self._network.trace(part.input, self._target(part)), names, done)
            done += len(part)

    def _results(self, trace: Trace, rows: Rows) -> Results:
        names, loss = self._network.sized_for(rows.inputs).names, None
        self.rows += len(rows)
        if trace.row_losses is not None:
            loss = self._mean.add(trace.row_losses).value
            require_finite({LOSS: loss}, names)
            self.loss = number_texts(loss)[0]
        wanted = {*self._outputs, *(names.gradients if self._gradients else ())}
        shown = [name for name in trace if self._layers or name in wanted]
        labels = {each.name: each.labels for each in names.inputs}
        labels |= {name: each.labels for each in names.outputs for name in (each.name, each.target)}
        needs_reals = self._real or self._classified or self.accuracies
        reals = in_reals(trace, names, self._network.dtype) if needs_reals else trace
        self._score(reals, rows, names)
        return Results(
            values={name: (reals if self._real else trace)[name] for name in shown if names[name].has_rows},
            names=labels,
            kept=rows.kept,
            winners={
                qualified(_CLASS, None if each.name == each.key else each.key): _winners(
                    self._network, reals[each.name], each
                )
                for each in self._classified
            },
            outputs=self._outputs,
            row_losses=trace.row_losses,
            loss=loss,
            gradients={name: trace[name] for name in shown if names[name].kind == "parameter"},
        )

    def _score(self, reals: Trace, rows: Rows, names: Names) -> None:
        for output, accuracy in list(self.accuracies.items()):
            sized = output._replace(shape=names[output.name].shape)
            target = as_target(rows.arrays[output.target], len(rows), sized, self._network.dtype)
            if are_classes(target, wanted := winners(target, sized)):
                accuracy.right += int(np.count_nonzero(winners(reals[output.name], sized) == wanted))
                accuracy.choices += wanted.size
            else:
                del self.accuracies[output]
                if not self.accuracies:
                    self._network.require_loss("a --target that is not classes")


def _winners(network: BaseNetwork, values: Array, output: Output) -> list[str] | list[int]:
    found = winners(values, output)
    if output.has_steps and network.outputs[output.key][0] != 1:
        return spelled(found, output.tokens)
    indices: list[int] = found.ravel().tolist()
    is_lone = values[0].size == 1
    return [output.labels[index] for index in indices] if output.labels and not is_lone else indices
