"""The numbers inside one layer, for one row. Steps are all that this knows, so it serves every kind of layer."""

from collections import defaultdict

import numpy as np

from nnspec.compiler.graph import Node
from nnspec.ir.interpret import Interpreter
from nnspec.ir.memory import Buffer, View
from nnspec.ir.program import needed
from nnspec.ir.steps import Operation, operations
from nnspec.ir.tangents import Tangents
from nnspec.typing import Array
from nnspec.views.explain.example import Example

Index = tuple[int, ...]


class Cells:
    def __init__(self, example: Example, node: Node) -> None:
        self.example, self.node = example, node
        self.before_activation = node.pre or node.out
        """The layer's own result. A layer of type `activation` has nothing else to show."""
        self.sources = {view.buffer: name for view, name in zip(node.inputs, node.sources, strict=True)}
        self._writers: defaultdict[Buffer, list[Operation]] = defaultdict(list)
        for step in operations(node.steps):
            self._writers[step.out.buffer].append(step)
        network, traced = (
            example.network,
            dict(zip(node.source_names, node.inputs, strict=True)) | node.values,
        )
        constants, read = (
            network.graph.constants,
            (v.buffer for s in operations(node.steps) for v in s.operands),
        )
        known = {view.buffer: example.values[name] for name, view in traced.items()}
        known |= {
            b: constants[b] if b in constants else network.weights[b.name]
            for b in read
            if b.role == "constant"
        }
        self._known = set(known)
        self._values = Interpreter(
            {b: array.reshape(-1, 1) for b, array in known.items()}, (1,), network.dtype
        )

    def flat(self, buffer: Buffer) -> Array:
        """A buffer's values: the trace's own or, for one that a trace leaves out, the interpreter's."""
        if buffer not in self._known:
            with np.errstate(all="ignore"):
                for step in (steps := needed(self.node.steps, self._known, {buffer})):
                    self._values.run(step)
            self._known.update(step.out.buffer for step in operations(steps))
        return self._values.arrays[buffer][:, 0]

    def array(self, view: View) -> Array:
        return view.array(self.flat(view.buffer))

    def writer(self, buffer: Buffer, cell: int) -> tuple[Operation, Index]:
        """The step that leaves a cell its value, and the cell's index in that step's output."""
        places = ((step, _index_of(step.out, cell)) for step in reversed(self._writers[buffer]))
        return next((step, index) for step, index in places if index is not None)

    def slopes(self, result: View, buffer: Buffer, cell: int) -> tuple[Array, Array]:
        """The cells of `result` that depend on one cell of `buffer`, and their derivatives with respect to it."""
        for written in self._writers:
            self.flat(written)
        return Tangents(self._values, needed(self.node.steps, {buffer}, {result.buffer}), buffer, cell).of(
            result
        )


def _index_of(view: View, cell: int) -> Index | None:
    """Where a view whose cells are all different holds `cell`, if it does."""
    index, rest = [0] * len(view.shape), cell - view.offset
    for axis in sorted(range(len(index)), key=lambda axis: -view.strides[axis]):
        if view.shape[axis] > 1:
            index[axis], rest = divmod(rest, view.strides[axis])
            if not 0 <= index[axis] < view.shape[axis]:
                return None
    return None if rest else tuple(index)
