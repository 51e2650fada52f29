"""The numbers inside one layer, for one row. Steps are all that this knows, so it serves every kind of layer."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from nnspec.compiler.graph import Node
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import OUT, qualified
from nnspec.ir.steps import Operation, operations
from nnspec.ir.tangents import Tangents
from nnspec.typing import Array
from nnspec.views.explain.example import Example


class LayerValues:
    def __init__(self, example: Example, node: Node) -> None:
        self.example, self.node = example, node
        scalings = example.network.names.scalings
        self.scaling = scalings.get(qualified(node.name, OUT))
        self.source_scalings = [scalings[name] for name in node.source_names if name in scalings]
        self.has_integers = bool(self.scaling or self.source_scalings)
        self._writers: defaultdict[Buffer, list[Operation]] = defaultdict(list)
        self._written: dict[Buffer, Array] = {}
        for step in operations(node.steps):
            self._writers[step.out.buffer].append(step)
        self._values = example.interpreted(node.steps, {})

    @cached_property
    def tangents(self) -> Tangents:
        return Tangents(self._values, self.node.steps)

    def flat(self, buffer: Buffer) -> Array:
        return self._values.arrays[buffer][:, 0]

    def array(self, view: View) -> Array:
        return view.array(self.flat(view.buffer))

    def writer(self, buffer: Buffer, cell: int) -> tuple[Operation, int]:
        """The step that leaves a cell its value, and which cell of that step's result it is, in row-major order."""
        steps = self._writers[buffer]
        if steps[-1].out.is_whole:
            return steps[-1], cell
        if buffer not in self._written:
            numbers, cells = self._written[buffer] = np.empty((2, buffer.size), np.intp)
            for number, (out, *_) in enumerate(steps):
                out.array(numbers)[...] = number
                out.array(cells)[...] = np.arange(out.size).reshape(out.shape)
        number, own = self._written[buffer][:, cell].tolist()
        return steps[number], own
