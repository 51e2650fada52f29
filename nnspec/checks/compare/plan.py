"""A network's steps, cut at the values that a port has dumped."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import cached_property

from nnspec.compiler.gradients import differentiate, first_match
from nnspec.compiler.graph import Node
from nnspec.compiler.losses import FINAL_ACTIVATIONS
from nnspec.compiler.programs import ROW_COUNT
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Fold, Map, Program, RowSum, Step
from nnspec.network import BaseNetwork
from nnspec.numerics import basic

ROW_LOSS = "each row's loss"


class Plan:
    """Here every layer has a `.pre` and then an activation, if only a copy, since a port may get either wrong."""

    def __init__(self, network: BaseNetwork, gradients: bool) -> None:
        graph = self.graph = network.graph
        self.nodes = {node.name: node for node in graph.nodes}
        self.views = {"input": graph.input, "target": graph.target}
        self.constants = graph.constants_with(network.weights)
        self.bodies: dict[str, Sequence[Step]] = {}
        self.activations: dict[str, Sequence[Step]] = {}
        self.owners: dict[int, str] = {}
        """The layer of each forward step, by the step's `id`."""
        self._steps: list[Step] = []
        self._writers: defaultdict[Buffer, list[int]] = defaultdict(list)
        self._readers: defaultdict[str, list[str]] = defaultdict(list)

        for node in graph.nodes:
            self._add_layer(node)
        last = graph.nodes[-1]
        self.views["output"] = output = _like(last.out)
        self._add([Map(output, basic.copy, (last.out,))], last.name)
        if graph.loss:
            total = View.of(Buffer("loss", 1, shared=True), ())
            self.views |= {"loss": total, ROW_LOSS: graph.loss.out}
            self._add([*graph.loss.steps, RowSum(total, basic.copy, (graph.loss.out,))], "loss")
        if gradients:
            backward = differentiate(graph)
            self.views |= {ROW_COUNT: backward.rows, **backward.values}
            self.constants |= backward.constants
            self._add([own for step in backward.steps for own in _self_contained(step)], None)

    def _add_layer(self, node: Node) -> None:
        steps = node.steps
        if pre := node.pre:
            cut = 1 + max(index for index, step in enumerate(steps) if step.out.buffer is pre.buffer)
            body, activation = list(steps[:cut]), list(steps[cut:])
        elif node.layer.activation.is_identity:
            pre = _like(node.out)
            body = [_moved(step, node.out.buffer, pre.buffer) for step in steps]
            activation = [Map(node.out, basic.copy, (pre,))]
        else:
            pre = _like(node.out)
            body = [Map(pre, basic.copy, node.inputs)]
            activation = [_moved(step, node.inputs[0].buffer, pre.buffer) for step in steps]
        self.views |= {f"{node.name}.pre": pre, f"{node.name}.out": node.out}
        self.bodies[node.name], self.activations[node.name] = body, activation
        self._add(body + activation, node.name)
        for source in node.source_names:
            self._readers[source].append(node.name)

    def _add(self, steps: Sequence[Step], owner: str | None) -> None:
        for step in steps:
            self._writers[step.out.buffer].append(len(self._steps))
            self._steps.append(step)
            if owner:
                self.owners[id(step)] = owner

    def program(self, name: str, known: Mapping[Buffer, str], without: Container[str] = ()) -> Program:
        """What computes `name` from the nearest known values, in a time that grows with its own length only."""
        wanted = self.views[name]
        inputs, constants, indices = {}, {}, []
        seen, pending = {wanted.buffer}, [wanted.buffer]
        while pending:
            buffer = pending.pop()
            if buffer in known and known[buffer] not in without:
                inputs[known[buffer]] = self.views[known[buffer]]
            elif buffer in self.constants:
                constants[buffer] = self.constants[buffer]
            elif buffer not in self._writers:
                inputs[buffer.name] = self.views[buffer.name]  # The input or the target, which is missing.
            else:
                indices += self._writers[buffer]
                read = [view.buffer for i in self._writers[buffer] for view in self._steps[i].operands]
                pending += [found for found in dict.fromkeys(read) if found not in seen]
                seen.update(read)
        steps = [self._steps[index] for index in sorted(indices)]
        return Program(self.graph.dtype, inputs, constants, steps, {name: wanted})

    def layers(self, program: Program) -> list[str]:
        """The layers that a program runs forwards, in order."""
        return list(dict.fromkeys(self.owners[id(s)] for s in program.steps if id(s) in self.owners))

    def sites(self, program: Program) -> dict[str, list[Buffer]]:
        """For each layer, those of its values and their gradients that the program computes, in that order."""
        sites: defaultdict[str, list[Buffer]] = defaultdict(list)
        for buffer in dict.fromkeys(step.out.buffer for step in program.steps):
            if buffer in self._site_layers:
                sites[self._site_layers[buffer]].append(buffer)
        return dict(sites)

    @cached_property
    def _site_layers(self) -> dict[Buffer, str]:
        return {view.buffer: name.partition(".")[0] for name, view in self.views.items() if "." in name}

    def backward_layers(self, name: str, known: Container[str]) -> list[str]:
        """The layers through which a gradient has come since the known ones, the nearest last."""
        last, loss = self.graph.nodes[-1].name, self.graph.loss
        layers: dict[str, None] = {}
        seen: set[str] = set()
        pending = [name.removesuffix(".grad")]
        for value in pending:
            if value in seen or (seen and f"{value}.grad" in known):
                continue
            seen.add(value)
            layer, _, part = value.partition(".")
            if part in ("", "out"):
                layers |= dict.fromkeys(self._readers[value] or ["loss"])
                pending += [f"{reader}.pre" for reader in self._readers[value]]
            else:
                layers[layer] = None
                pending.append(f"{layer}.out" if part == "pre" else f"{layer}.pre")
                if part == "pre" and layer == last and loss and loss.name in FINAL_ACTIVATIONS:
                    layers["loss"] = None
        return list(reversed(layers))


def _like(view: View) -> View:
    return View.of(Buffer(view.buffer.name, view.size), view.shape)


def _self_contained(step: Step) -> list[Step]:
    """The winner of a window is found from the window alone: a dumped maximum is rounded, and equals none of it."""
    if not isinstance(step, Fold) or step.formula is not first_match:
        return [step]
    (x, _, index), best = step.operands, _like(step.out)
    operands = (x, best.repeat(len(best.shape), step.window), index)
    return [Fold(best, basic.maximum, -math.inf, (x,)), step._replace(operands=operands)]


def _moved(step: Step, old: Buffer, new: Buffer) -> Step:
    def move(view: View) -> View:
        return view.on(new) if view.buffer is old else view

    if isinstance(step, Map | Fold):
        return step._replace(out=move(step.out), operands=tuple(map(move, step.operands)))
    return step._replace(out=move(step.out))
