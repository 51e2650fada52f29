"""The numbers inside one layer, for one row. Steps are all that this knows, so it serves every kind of layer."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nnspec.backends import Runner
from nnspec.compiler.graph import Node
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Map, Program, Step, needed
from nnspec.numerics import basic
from nnspec.typing import Array
from nnspec.views.explain.example import Example

Index = tuple[int, ...]


def cell_at(view: View, index: Sequence[int]) -> int:
    return view.offset + sum(int(i) * stride for i, stride in zip(index, view.strides, strict=True))


def strided(flat: Array, view: View) -> Array:
    strides = tuple(stride * flat.itemsize for stride in view.strides)
    return np.ndarray(view.shape, flat.dtype, flat, view.offset * flat.itemsize, strides)


class Cells:
    def __init__(self, example: Example, node: Node) -> None:
        self.example, self.node = example, node
        self.before_activation = node.pre or node.out
        """The layer's own result. A layer of type `activation` has nothing else to show."""
        self.sources = {view.buffer: name for view, name in zip(node.inputs, node.sources, strict=True)}
        self._traced = dict(zip(node.source_names, node.inputs, strict=True)) | node.values
        self._writers: defaultdict[Buffer, list[Step]] = defaultdict(list)
        for step in node.steps:
            self._writers[step.out.buffer].append(step)
        network, read = example.network, {view.buffer for step in node.steps for view in step.operands}
        constants = network.graph.constants
        self._constants = {
            buffer: constants[buffer] if buffer in constants else network.weights[buffer.name]
            for buffer in read
            if buffer.shared
        }
        traced = {view.buffer: example.values[name] for name, view in self._traced.items()}
        self._flat = {buffer: np.ravel(values) for buffer, values in (self._constants | traced).items()}

    def flat(self, buffer: Buffer) -> Array:
        """A buffer's values: the trace's own or, for one that a trace leaves out, the engine's."""
        if buffer not in self._flat:
            wanted = {"wanted": View.of(buffer, (buffer.size,))}
            steps = needed(self.node.steps, self._traced, wanted)
            program = Program(self.example.network.dtype, self._traced, self._constants, steps, wanted)
            given = {name: self.example.values[name][None] for name in self._traced}
            self._flat[buffer] = Runner(program, "numpy", 1).run(given, 1)["wanted"][0]
        return self._flat[buffer]

    def array(self, view: View) -> Array:
        return strided(self.flat(view.buffer), view)

    def writer(self, buffer: Buffer, cell: int) -> tuple[Step, Index]:
        """The step that leaves a cell its value, and the cell's index in that step's output."""
        places = ((step, _index_of(step.out, cell)) for step in reversed(self._writers[buffer]))
        return next((step, index) for step, index in places if index is not None)

    def slopes(self, result: View, buffer: Buffer, cell: int) -> tuple[Array, Array]:
        """The cells of `result` that depend on one cell of `buffer`, and their derivatives with respect to it."""
        dtype = self.example.network.dtype
        reached: dict[Buffer, tuple[Array, Array]] = {}

        def tracks(view: View) -> tuple[Array, Array]:
            if view.buffer not in reached:
                reached[view.buffer] = np.zeros(view.buffer.size, bool), np.zeros(view.buffer.size, dtype)
            depends, slope = reached[view.buffer]
            return strided(depends, view), strided(slope, view)

        for track in tracks(View(buffer, (), (), cell)):
            track[...] = 1
        with np.errstate(all="ignore"):
            for step in needed(self.node.steps, {}, {"": result}):
                for position, operand in enumerate(step.operands):
                    if operand.buffer not in reached:
                        continue
                    if not isinstance(step, Dot):
                        self._carry(step, position, *tracks(operand), *tracks(step.out))
                        continue
                    depends, slope = tracks(operand)
                    # Searching a whole matrix for each of its weights would take too long.
                    is_plain = operand.buffer is buffer and buffer.shared and operand.size == buffer.size
                    places = [_index_of(operand, cell)] if is_plain else map(tuple, np.argwhere(depends))
                    for index in filter(None, places):
                        self._carry_product(step, position, index, slope[index], *tracks(step.out))
        depends, slope = (track.ravel() for track in tracks(result))
        return np.flatnonzero(depends), slope[depends]

    def _carry(
        self, step: Step, position: int, depends: Array, slope: Array, reach: Array, out: Array
    ) -> None:
        """Add to a step's `reach` and `out` what follows from one operand's `depends` and `slope`."""
        if isinstance(step, Map) and position in step.formula.gradients:
            arguments = map(self.array, (step.out, *step.operands))
            out += np.where(depends, step.formula.gradients[position].evaluate(slope, *arguments), 0)
            reach |= depends
        elif isinstance(step, Fold):
            depends, slope = (track.reshape(*out.shape, -1) for track in (depends, slope))
            if step.formula is basic.maximum:
                winner = self.array(step.operands[0]).reshape(depends.shape).argmax(-1, keepdims=True)
                depends, slope = (np.take_along_axis(track, winner, -1) for track in (depends, slope))
            out += slope.sum(-1)
            reach |= depends.any(-1)

    def _carry_product(
        self, step: Dot, position: int, index: Index, slope: Array, reach: Array, out: Array
    ) -> None:
        """The same for one cell of a weighted sum's weights, values or bias."""
        split = len(index) - len(step.terms)
        group, term = index[0], index[split:]
        # Every neuron reads a value at one position; one neuron reads a parameter at every position.
        where: tuple[int | slice, ...] = (group, slice(None), *index[1:split]) if position == 1 else index[:2]
        partner = 1 if position == 2 else self.array(step.operands[1 - position])[group][(..., *term)]
        out[where] += slope * partner
        reach[where] = True


def _index_of(view: View, cell: int) -> Index | None:
    """Where a view whose cells are all different holds `cell`, if it does."""
    index, rest = [0] * len(view.shape), cell - view.offset
    for axis in sorted(range(len(index)), key=lambda axis: -view.strides[axis]):
        if view.shape[axis] > 1:
            index[axis], rest = divmod(rest, view.strides[axis])
            if not 0 <= index[axis] < view.shape[axis]:
                return None
    return None if rest else tuple(index)
