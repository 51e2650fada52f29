"""The program for one frame of a stream: one step of each input and the state in, the same of the outputs out."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from nnspec.compiler.graph import Graph, Node
from nnspec.compiler.lengths import filled
from nnspec.errors import InputError, LimitError, SpecError
from nnspec.ir.builder import Builder
from nnspec.ir.program import Program
from nnspec.ir.steps import Origin
from nnspec.layers.recurrent import Recurrent
from nnspec.layers.state import StreamState
from nnspec.network import BaseNetwork
from nnspec.streaming.locality import Locality
from nnspec.typing import Shape

_LENGTHS, _LONG_LENGTHS = (2, 3), (64, 65)


class FrameProgram(NamedTuple):
    program: Program
    """The inputs and outputs have their names in a trace, and an axis of one step where they have steps."""
    graph: Graph
    state: Mapping[str, str]
    """For each input that is a part of the state, the output that it takes next. They all start as zeros."""
    kept: StreamState


class Frames:
    """What a network is frame by frame. It raises an `InputError` that names a layer which cannot stream."""

    def __init__(self, network: BaseNetwork) -> None:
        self.keeping: list[str] = []
        """The layers that keep a state."""
        self.shapes: dict[str, Shape] = {}
        """One frame's shape for each input and output, under its name in a trace."""
        errors = []
        # Without a free length, steps are the first axis of a sequence, or the last of a convolution's input.
        has_steps = any(map(_may_keep_state, network.layers))
        for axis in (None,) if network.spec.has_free_lengths else (0, -1) if has_steps else ():
            try:
                self.network = network if axis is None else _with_free_axis(network, axis)
                self._analyse()
                if self.keeping or axis is None:
                    return
            except (SpecError, InputError) as error:
                errors.append(str(error))
        if len(errors) == 2 and any(node.layer.type == "conv" for node in network.layers):
            errors.reverse()
        cause = (
            errors[0] if errors else "no layer keeps a state; for a model that passes its own, give `carry`"
        )
        raise InputError(f"the network cannot stream: {cause}")

    def _analyse(self) -> None:
        if any(shape.count(None) > 1 for shape in self.network.inputs.values()):
            raise InputError("an input has several free lengths, and only one can be its steps")
        try:
            self._analyse_at(_LENGTHS)
        except SpecError as error:
            with suppress(SpecError, LimitError):
                self._analyse_at(_LONG_LENGTHS)  # Where its windows fit, a layer tells the real cause.
            raise InputError(f"with only a few steps, {error}") from None

    def _analyse_at(self, lengths: tuple[int, int]) -> None:
        shapes = self.network.inputs.values()
        short, long = (self.network.compile([filled(shape, n) for shape in shapes]) for n in lengths)
        locality, self.keeping = Locality(short, long, lengths), []
        for node in short.nodes.values():
            try:
                self.keeping += [node.name] * locality.keeps_state(node)
            except SpecError as error:
                raise InputError(f"layer {node.name}: {error}") from None
        for name in (each.name for ends in (short.names.inputs, short.names.outputs) for each in ends):
            axis = locality.step_axis(name)
            self.shapes[name] = tuple(n for at, n in enumerate(short.names[name].shape) if at != axis)

    def program(self, window: int) -> FrameProgram:
        """Attention sees so many steps, with the present one. Past that it would forget the earliest."""
        network, kept = self.network, StreamState(max(2, window))
        graph = network.compile(
            [filled(shape, 1) for shape in network.inputs.values()], dict.fromkeys(self.keeping, kept)
        )
        whole, names, leaving = (
            graph.program(network.weights),
            graph.names,
            Builder(Origin("state"), graph.dtype),
        )
        inputs = {each.name: names.views[each.name] for each in names.inputs}
        outputs = {
            name: names.views[name]
            for name in (*(each.name for each in names.outputs), *graph.tokens)
            if name not in inputs
        }
        state = {f"state {number}": f"next state {number}" for number in range(len(kept.carried))}
        for (name, following), (before, after) in zip(state.items(), kept.carried, strict=True):
            inputs[name], outputs[following] = before, leaving.copy(after)
        return FrameProgram(
            replace(whole, steps=[*whole.steps, *leaving.steps]).cut(inputs, outputs), graph, state, kept
        )


def _may_keep_state(node: Node) -> bool:
    """For steps along any of its axes. Trying a network with a free axis takes far longer than asking this."""
    shapes = [x.shape for x in node.inputs]
    axes = range(len(shapes[0]) if shapes else 0)
    try:
        return any(node.layer.keeps_state(shapes, [axis] * len(shapes)) for axis in axes)
    except SpecError:
        return True  # Its cause is worth telling.


def _with_free_axis(network: BaseNetwork, axis: int) -> BaseNetwork:
    """Inputs as long as the first along that axis get a free length there."""
    spec, inputs = network.spec, dict[Any, Any]()
    length = next(iter(network.inputs.values()))[axis]
    starts = {
        source for node in network.layers if isinstance(node.layer, Recurrent) for source in node.layer.starts
    }
    for key, given in spec.every_input.items():
        shape = list(given.row_shape)
        if shape[axis] == length and key not in starts:
            shape[axis] = None
        inputs[key] = given.model_copy(update={"shape": tuple(shape), "names": None})
    ends = {"input": inputs[None]} if spec.input else {"inputs": inputs}
    outputs = spec.outputs and {
        key: end.model_copy(update={"names": None}) for key, end in spec.outputs.items()
    }
    return network.derive(spec.replace(**ends, output=None, outputs=outputs, record=None))
