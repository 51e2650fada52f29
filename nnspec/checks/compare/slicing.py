"""Backward slices of a network's program: the steps that give one dumped value from the nearest others."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnspec.checks.compare.entries import ROW_LOSS, dump_entries, images, lacks_pre
from nnspec.compiler.graph import Node
from nnspec.compiler.losses import LOSS_ORIGIN
from nnspec.ir.derivatives import first_match
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import LOSS, OUT, PRE, ROW_COUNT, qualified
from nnspec.ir.program import Program, needed
from nnspec.ir.steps import Fold, Map, Operation, Origin, RowSum, Scan, Step, operations, with_views
from nnspec.network import BaseNetwork
from nnspec.numerics import basic


class Slicer:
    """Here each name of a dump has a buffer of its own, since a port may get any one of them wrong."""

    def __init__(
        self, network: BaseNetwork, gradients: bool, outer: Iterable[str] = (), by_row: Container[str] = ()
    ) -> None:
        """The gradients in `outer` are without the share of a recurrent layer's own next step.

        Those in `by_row` are of parameters, but not summed over the rows.
        """
        graph, names = network.graph, network.names
        self.entries = dump_entries(graph)
        self.nodes = {name: _with_pre(node) for name, node in graph.nodes.items()}
        self.outputs, self.parameters = names.outputs, network.weights
        self.scalings, self.rounding = names.scalings, network.spec.rounding
        ends = zip((each.name for each in names.inputs), network.spec.every_input.values(), strict=True)
        self.quantizations = {name: given.quantized for name, given in ends}
        self.quantizations |= {
            qualified(name, OUT): node.layer.quantized for name, node in graph.nodes.items()
        }
        self._images = images(graph)
        self.views = names.views | {n: v for node in self.nodes.values() for n, v in node.values.items()}
        self._dtype, self.constants = graph.dtype, dict(graph.program(network.weights).constants)
        self._steps = [*(step for node in self.nodes.values() for step in node.steps), *graph.loss_steps]
        self._readers = _readers(self._steps)
        for output in names.outputs:
            self.views[output.name] = own = _like(value := names.views[output.name])
            self._steps.append(Map(own, basic.copy, (value,), Origin(output.layer, "activation")))
        if names.scoring:
            total = View.new(LOSS, (), np.dtype(np.float64), "total")
            self.views |= {LOSS: total, ROW_LOSS: names.views[LOSS]}
            self.entries[ROW_LOSS] = self.entries[LOSS]
            self._steps.append(RowSum(total, basic.copy, (names.views[LOSS],), LOSS_ORIGIN))
        if gradients:
            self.views |= {ROW_COUNT: network.backward.rows, **network.backward.gradients}
            self.constants |= network.backward.constants
            self._steps += _with_own_extremes(network.backward.steps, graph.steps)
        self._outer = {self.entries[name].gradient_of for name in outer}
        for name in outer:
            self._take_before_turns(name)

        self.entries |= {name: names[name] for name in names.parameters}
        self.order = {name: place for place, name in enumerate(self.entries) if name in self.views}
        self._names = {view.buffer: name for name, view in self.views.items()}
        self._writers: defaultdict[Buffer, list[tuple[int, Operation]]] = defaultdict(list)
        for index, step in enumerate(self._steps):
            # The gradient of a shared parameter is added up after all its readers.
            if isinstance(step, RowSum):
                name = self._names[step.out.buffer]
                step = step._replace(origin=step.origin._replace(layer=self.entries[name].owner))
                if name in by_row:
                    self.views[name] = own = View.new(name, self.views[name].shape, self._dtype)
                    self._names[own.buffer] = name
                    step = Map(step.out.on(own.buffer), step.formula, step.operands, step.origin)
                self._steps[index] = step
            for operation in operations((step,)):
                self._writers[operation.out.buffer].append((index, operation))

    def _take_before_turns(self, name: str) -> None:
        """Give the name to what a scan's running gradient starts from."""
        first_writers = {s.out.buffer: s for s in reversed(self._steps) if isinstance(s, Map)}
        start = first_writers[first_writers[self.views[name].buffer].operands[0].buffer]
        self.views[name] = _like(self.views[name])
        own, place = self.views[name].reshape(start.out.shape), self._steps.index(start)
        self._steps[place : place + 1] = [start._replace(out=own), start._replace(operands=(own,))]

    def slice(self, name: str, known: Mapping[Buffer, str], without: Container[str] = ()) -> Program:
        """What computes `name` from the nearest known values, in a time that grows with its own length only."""
        wanted = self.views[name]
        inputs, constants = {}, {}
        indices: set[int] = set()
        seen, pending = {wanted.buffer}, [wanted.buffer]
        while pending:
            buffer = pending.pop()
            if buffer in known and known[buffer] not in without:
                inputs[known[buffer]] = self.views[known[buffer]]
            elif buffer in self.constants:
                constants[buffer] = self.constants[buffer]
            elif buffer not in self._writers:  # An input or a target that the dump lacks.
                inputs[self._names[buffer]] = self.views[self._names[buffer]]
            else:
                indices.update(index for index, _ in self._writers[buffer])
                read = [view.buffer for _, step in self._writers[buffer] for view in step.operands]
                pending += [found for found in dict.fromkeys(read) if found not in seen]
                seen.update(read)
        given = {view.buffer for view in inputs.values()}
        steps = needed([self._steps[index] for index in sorted(indices)], given, {wanted.buffer})
        # A layer that is lowered anew may read others of its parameters.
        nodes = (self.nodes[layer] for layer in {step.origin.layer for step in steps} & self.nodes.keys())
        constants |= {
            s.view.buffer: self.constants[s.view.buffer] for node in nodes for s in node.slots.values()
        }
        return Program(self._dtype, inputs, constants, steps, {name: wanted})

    def name_of(self, buffer: Buffer) -> str:
        return self._names.get(buffer, "")

    def axes(self, name: str) -> tuple[str, ...]:
        """What a place on each axis is called."""
        entry, rank = self.entries[name], len(self.views[name].shape)
        words: tuple[str, ...] = ("step", "neuron")[2 - rank :] if 0 < rank < 3 else ()
        if entry.kind == "parameter":
            kernel = ("filter", "channel", "kernel line", "kernel column")
            words = [(), ("entry",), ("matrix row", "matrix column"), (*kernel[:2], "tap"), kernel][
                min(rank, 4)
            ]
        elif entry.part in ("scores", "attention"):
            words = ("head", "query", "key")
        elif entry.owner in self._images and rank in (2, 3):
            words = ("channel", "position") if rank == 2 else ("channel", "line", "column")
        elif entry.kind == "input" and words:
            words = (*words[:-1], "feature")
        return words if len(words) == rank else tuple(f"axis-{axis} place" for axis in range(rank))

    @staticmethod
    def inside_scans(program: Program) -> set[Buffer]:
        """What only the scan that writes it reads, so that it cannot be changed from outside."""
        read, written = {view.buffer for view in program.outputs.values()}, set()
        for step in program.steps:
            own = {operation.out.buffer for operation in operations([step])}
            read |= read_by([step]) - own
            written |= own
        return written - read

    def sites(self, program: Program) -> dict[str, list[Buffer]]:
        """For each layer, those of its values and gradients that the program computes, in that order."""
        sites: defaultdict[str, list[Buffer]] = defaultdict(list)
        inside = self.inside_scans(program)
        for buffer in dict.fromkeys(step.out.buffer for step in operations(program.steps)):
            if (
                buffer not in inside
                and buffer in self._names
                and (layer := self.entries[self._names[buffer]].layer)
            ):
                sites[layer].append(buffer)
        return dict(sites)

    def has_one_way_back(self, layer: str) -> bool:
        return len(self.outputs if layer == LOSS else self.nodes[layer].inputs) == 1

    def backward_layers(self, value: str, known: Container[Buffer]) -> list[str]:
        """The layers that a value's gradient has come through since the values with known ones, the nearest last."""
        places: dict[str, int] = {}
        pending = [self.views[value].buffer]
        seen = set(pending)
        for buffer in pending:
            for place, step in self._readers.get(buffer, ()):
                if value in self._outer and step.origin.layer == self.entries[value].owner:
                    continue
                places[step.origin.layer] = place
                if step.out.buffer not in seen and step.out.buffer not in known:
                    seen.add(step.out.buffer)
                    pending.append(step.out.buffer)
        # The loss of a softmax or sigmoid goes round its values, so nothing need read them.
        return sorted(places, key=places.__getitem__, reverse=True) or [LOSS]


def forward_layers(program: Program) -> list[str]:
    return list(dict.fromkeys(step.origin.layer for step in program.steps if not step.origin.backward))


def has_integers(program: Program) -> bool:
    return any(
        view.buffer.dtype.kind != "f"
        for step in operations(program.steps)
        for view in (step.out, *step.operands)
    )


def read_by(steps: Iterable[Step]) -> set[Buffer]:
    return {view.buffer for step in operations(steps) for view in step.operands}


def _readers(steps: Iterable[Step]) -> dict[Buffer, list[tuple[int, Operation]]]:
    readers = defaultdict(list)
    for place, step in enumerate(operations(steps)):
        for view in step.operands:
            readers[view.buffer].append((place, step))
    return readers


def _like(view: View) -> View:
    return View.new(view.buffer.name, view.shape, view.buffer.dtype)


def _with_pre(node: Node) -> Node:
    """A copy stands in for the part that a layer lacks: its activation, or all before that."""
    if not lacks_pre(node):
        return node
    pre = _like(old := node.before_activation)
    steps = [on_buffers(step, {old.buffer: pre.buffer}) for step in node.steps]
    if old is node.out:
        steps.append(Map(old, basic.copy, (pre,), Origin(node.name, "activation")))
    else:
        steps.insert(0, Map(pre, basic.copy, (old,), Origin(node.name)))
    return replace(node, steps=tuple(steps), parts={**node.parts, PRE: pre})


def _with_own_extremes(backward: Sequence[Step], forward: Sequence[Step]) -> list[Step]:
    """The winner of a window is found from the window alone: a dumped maximum is rounded, and equals none of it."""
    folds = {step.out.buffer: step for step in forward if isinstance(step, Fold)}
    steps: list[Step] = []
    for step in backward:
        if (
            isinstance(step, Fold)
            and step.formula is first_match
            and (fold := folds.get(step.operands[1].buffer))
        ):
            own = {fold.out.buffer: replace(fold.out.buffer)}
            steps += [on_buffers(fold._replace(origin=step.origin), own), on_buffers(step, own)]
        else:
            steps.append(step)
    return steps


def on_buffers(step: Step, buffers: Mapping[Buffer, Buffer]) -> Step:
    """The same step with other buffers in place of some."""

    def moved(operation: Operation) -> Operation:
        return with_views(operation, lambda view: view.on(buffers.get(view.buffer, view.buffer)))

    return step._replace(body=tuple(map(moved, step.body))) if isinstance(step, Scan) else moved(step)
