"""What `nnspec eval` shows of a network's trace, for rows that may come in blocks."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from nnspec import limits
from nnspec.compiler.overflow import OVERFLOW
from nnspec.errors import InputError
from nnspec.network import BaseNetwork
from nnspec.numerics.text import number_texts
from nnspec.tables import Rows
from nnspec.tables.results import Results
from nnspec.tables.table import block_rows
from nnspec.trace import MeanLoss, Trace, require_finite
from nnspec.typing import Array


class Evaluation:
    def __init__(self, network: BaseNetwork, *, layers: bool, gradients: bool, classes: bool) -> None:
        self._network, self._layers, self._gradients, self._classes = network, layers, gradients, classes
        self._trace_size = sum(network.names.views[name].size for name in network.names.forward)
        self._output_size = math.prod(network.output_shape)
        self._mean = MeanLoss()
        self.rows = 0
        self.loss: str | None = None
        """The exact text of the loss over the rows so far."""
        if (
            classes
            and self._output_size == 1
            and network.graph.nodes[network.names.outputs[0].layer].layer.activation.type != "sigmoid"
        ):
            raise InputError("--class needs several outputs, or one that ends in a sigmoid")

    def at_once(self, rows: Rows) -> tuple[Iterable[Results], Trace]:
        """The results, and the whole trace that they are taken from."""
        size = 2 * self._trace_size if self._gradients else self._trace_size
        limits.ARRAY_BYTES.check(len(rows.input) * size * rows.input.itemsize, "the trace of all rows")
        trace = self._network.trace(rows.input, rows.target, gradients=self._gradients)
        require_finite(trace, self._network.names)
        return [self._results(trace, rows)], trace

    def in_blocks(self, blocks: Iterable[Rows]) -> Iterator[Results]:
        step = block_rows(self._trace_size if self._layers else self._output_size)
        for rows in (part for block in blocks for part in block.split(step)):
            trace = self._trace(rows)
            if not all(np.isfinite(array).all() for array in trace.values()):
                self._name_overflow(rows)
            yield self._results(trace, rows)

    def _trace(self, rows: Rows) -> Trace:
        if self._layers:
            return self._network.trace(rows.input, rows.target)
        given, names = {"input": rows.input}, ["output", OVERFLOW]
        if rows.target is not None:
            given["target"] = self._network.target_rows(rows.target, len(rows.input))
            names.append("loss")
        return self._network.replay(given, names)

    def _name_overflow(self, rows: Rows) -> None:
        """Only the whole trace tells which layer was first."""
        done = self.rows
        for part in rows.split(block_rows(self._trace_size)):
            require_finite(self._network.trace(part.input, part.target), self._network.names, done)
            done += len(part.input)

    def _results(self, trace: Trace, rows: Rows) -> Results:
        network, loss = self._network, None
        self.rows += len(rows.input)
        if trace.row_losses is not None:
            loss = self._mean.add(trace.row_losses).value
            require_finite({"loss": loss}, network.names)
            self.loss = number_texts(loss)[0]
        gradients = network.names.gradients if self._gradients else {}
        shown = [name for name in trace if self._layers or name == "output" or name in gradients]
        return Results(
            values={name: trace[name] for name in shown if network.names[name].has_rows},
            names={
                "input": network.input_names,
                "output": network.output_names,
                "target": network.output_names,
            },
            kept=rows.kept,
            classes=_winners(trace["output"]) if self._classes else None,
            class_names=network.output_names if self._output_size > 1 else None,
            row_losses=trace.row_losses,
            loss=loss,
            gradients={
                name: trace[name] for name in shown if name != "loss" and not network.names[name].has_rows
            },
        )


def _winners(output: Array) -> Array:
    """The first of the largest outputs; a lone sigmoid gives 1 above one half, and else 0."""
    flat = output.reshape(len(output), -1)
    return np.asarray(flat.argmax(axis=1) if flat.shape[1] > 1 else flat[:, 0] > 0.5, np.int64)
