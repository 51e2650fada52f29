"""Which axes of a network's values are steps of a sequence, and which word stands at each step."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import Input
from nnspec.ir.steps import operations
from nnspec.layers.wording import KEY, STEP
from nnspec.network import BaseNetwork
from nnspec.views.explain.definitions import wording_of
from nnspec.views.explain.example import Example
from nnspec.views.explain.notation import figure, printable
from nnspec.views.explain.stages import stages_of

_BLANKS = str.maketrans({" ": "␣", "\n": "↵", "\t": "→"})


def word(given: Input, token: float) -> str:
    """What a value of an input stands for, with its blanks made visible."""
    tokens = given.tokens or ()
    is_known = token == int(token) and 0 <= token < len(tokens)
    return printable(tokens[int(token)].translate(_BLANKS), 30) if is_known else figure(token, 6)


class _Axis(NamedTuple):
    """A run through a buffer, whichever view takes it."""

    buffer: Buffer
    stride: int
    start: int
    length: int
    is_flipped: bool
    """Whether the steps run from its end to its start, as they do inside a layer in reverse."""

    @staticmethod
    def of(view: View, axis: int) -> "_Axis":
        stride = abs(view.strides[axis])
        return _Axis(
            view.buffer, stride, view.span[0] // (stride or 1), view.shape[axis], view.strides[axis] < 0
        )

    def flipped(self) -> "_Axis":
        return self._replace(is_flipped=not self.is_flipped)


class Timeline:
    """It follows axes through the steps, so words stay with their values through layers of any kind."""

    def __init__(self, network: BaseNetwork) -> None:
        self._network = network

    def step_axis(self, view: View) -> int | None:
        return next((axis for axis in range(len(view.shape)) if _Axis.of(view, axis) in self._steps), None)

    def source(self, view: View, axis: int) -> Input | None:
        """The input whose words run along an axis."""
        return self._sources.get(_Axis.of(view, axis))

    def word(self, example: Example, view: View, axis: int, step: int) -> str:
        given = self.source(view, axis)
        return word(given, example.values[given.name][step]) if given else ""

    @cached_property
    def _links(self) -> list[tuple[_Axis, _Axis]]:
        """Each axis of an operand with the axis of the result that runs beside it, in the order of the steps."""
        pairs = (
            (_Axis.of(view, axis), _Axis.of(step.out, axis))
            for node in self._network.layers
            for step in operations(node.steps)
            for view in step.operands
            for axis, stride in enumerate(step.out.strides)
            if view.buffer.role == "row" and stride and view.strides[axis]
        )
        return [
            link for before, after in pairs for link in ((before, after), (before.flipped(), after.flipped()))
        ]

    @cached_property
    def _sources(self) -> dict[_Axis, Input]:
        table = self._network.names
        found = {
            _Axis.of(table.views[given.name], 0): given
            for given in table.inputs
            if given.tokens and len(given.shape) == 1
        }
        for before, after in self._links if found else ():
            if before in found:
                found.setdefault(after, found[before])
        return found

    @cached_property
    def _steps(self) -> set[_Axis]:
        if found := {*self._sources, *self._declared()}:
            for before, after in reversed(self._links):
                found |= {before} if after in found else set()
            for before, after in self._links:
                found |= {after} if before in found else set()
        return found

    def _declared(self) -> Iterator[_Axis]:
        for node in self._network.layers:
            wording = wording_of(self._network, node)
            if wording.is_lookup and len(node.shape) == 2:
                yield _Axis.of(node.out, 0)
            for stage in stages_of(node, wording):
                yield from (
                    _Axis.of(stage.view, n) for n, axis in enumerate(stage.axes) if axis in (STEP, KEY)
                )
