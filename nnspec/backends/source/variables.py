"""The variable that stands for each buffer, and the order in which each constant is stored."""

from collections.abc import Mapping
from copy import copy

from nnspec.backends.source.layout import coordinates, look_up
from nnspec.backends.source.tree import Title, Variable
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Fold, Map, Operation
from nnspec.numerics import basic
from nnspec.typing import Array

_RESULTS = {
    basic.add: "sum",
    basic.subtract: "difference",
    basic.multiply: "product",
    basic.divide: "quotient",
}


class Variables:
    """Programs that are lowered with the same variables share their constants."""

    def __init__(self, titles: Mapping[Buffer, Title]) -> None:
        self.titles = dict(titles)
        self._variables: dict[Buffer, Variable] = {}
        self._transposed: dict[Buffer, Variable] = {}
        self._twins: Mapping[Buffer, Buffer] = {}

    def sharing(self, titles: Mapping[Buffer, Title], twins: Mapping[Buffer, Buffer]) -> "Variables":
        """Another scope, in which the constants that `twins` names are stored as those of this one."""
        other = copy(self)
        other.titles, other._twins = {**self.titles, **titles}, twins
        return other

    def __getitem__(self, buffer: Buffer) -> Variable:
        if buffer not in self._variables:
            self._variables[buffer] = Variable(self._title(buffer), buffer.size, buffer.dtype, scope=self)
        return self._variables[buffer]

    def constants(self) -> list[Variable]:
        """Those that have been read so far."""
        found = (*self._variables.values(), *self._transposed.values())
        return [variable for variable in found if variable.values is not None]

    def name_result(self, step: Operation) -> None:
        """Values without a title are called after the first thing that is done to them."""
        if isinstance(step, Map | Fold):
            word = _RESULTS.get(step.formula.general, step.formula.name)
            self.titles.setdefault(step.out.buffer, (step.origin.layer, word))

    def constant(self, view: View, values: Array, stride: int, word: str) -> tuple[Variable, View]:
        """A constant, and the view as it is stored. Its first reader may have cells `stride` apart put side by side.

        One without a title is called after `word`.
        """
        view = view.on(buffer := self._twins.get(view.buffer, view.buffer))
        is_new = buffer not in self._variables and buffer not in self._transposed
        if is_new and stride > 1 and buffer.size % stride == 0:
            matrix = values.reshape(-1, stride).T
            self._transposed[buffer] = Variable(
                self._title(buffer, word), buffer.size, buffer.dtype, matrix, True
            )
        if (variable := self._transposed.get(buffer)) and variable.values is not None:
            stored = View.of(buffer, variable.values.shape).transpose((1, 0))
            if places := coordinates(view, stored.shape):
                return variable, look_up(stored, places)
        if buffer not in self._variables:
            self._variables[buffer] = Variable(self._title(buffer, word), buffer.size, buffer.dtype, values)
        return self._variables[buffer], view

    def _title(self, buffer: Buffer, word: str = "values") -> Title:
        return self.titles.get(buffer, (buffer.name, word))
