"""Loops over flat arrays, in no language in particular.

Every choice is made by now: the order of the loops, the layout of constants, and where each value lives.
A printer only spells it out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nnspec.ir.memory import Buffer
from nnspec.ir.steps import Origin
from nnspec.numerics.formula import Formula
from nnspec.typing import Array, DType

Title = tuple[str, ...]
"""The words to name something by, such as a layer and a part. They may be any text, and need not be unique."""


@dataclass(frozen=True, eq=False)
class Variable:
    """A flat array."""

    title: Title
    size: int
    dtype: DType
    values: Array | None = None
    """A constant's, in the order in which they are stored."""
    is_transposed: bool = False
    scope: object = None
    """The same for all that may meet in a function."""


class Counter(NamedTuple):
    """A whole number from 0 up to, but not including, `length`."""

    name: str
    length: int


class Index(NamedTuple):
    """The sum of each counter times its stride, and the offset."""

    terms: tuple[tuple[Counter, int], ...]
    offset: int

    def __str__(self) -> str:
        terms = [
            {1: name, -1: f"-{name}"}.get(stride, f"{stride} * {name}") for (name, _), stride in self.terms
        ]
        if self.offset or not terms:
            terms.append(str(self.offset))
        return " + ".join(terms).replace("+ -", "- ")


# Expressions


class Cell(NamedTuple):
    variable: Variable
    place: Index


class Local(NamedTuple):
    name: str
    dtype: DType


class Number(NamedTuple):
    """An `int` is an integer, and a `float` a real."""

    value: float


class Apply(NamedTuple):
    """Its arguments are no `Apply`. An integer result fits the cell or the local that takes it."""

    formula: Formula
    arguments: Sequence["Expression"]


class Either(NamedTuple):
    """One number while `place < limit`, and another from there on."""

    place: Index
    limit: int
    below: Number
    beyond: Number


Expression = Cell | Local | Number | Either | Apply


# Statements


class Declare(NamedTuple):
    """A local that lasts to the end of the body that it stands in."""

    local: Local
    value: Expression


class Assign(NamedTuple):
    target: Cell | Local
    value: Expression


class Add(NamedTuple):
    """`target += value`, in the dtype of the target."""

    target: Cell | Local
    value: Expression


class Loop(NamedTuple):
    counter: Counter
    body: Sequence["Statement"]


class Within(NamedTuple):
    """Runs the body if `start <= place < stop`, and else `otherwise`. A bound that always holds is `None`."""

    start: int | None
    place: Index
    stop: int | None
    body: Sequence["Statement"]
    otherwise: Sequence["Statement"] = ()

    @property
    def condition(self) -> str:
        bounds = ((">=", self.start), ("<", self.stop))
        return " && ".join(f"{self.place} {sign} {n}" for sign, n in bounds if n is not None)


class Select(NamedTuple):
    """Runs the body once with the counter at `value`, if that is a value that the counter can have."""

    counter: Counter
    value: Expression
    body: Sequence["Statement"]


Statement = Declare | Assign | Add | Loop | Within | Select


class Parameter(NamedTuple):
    variable: Variable
    is_written: bool
    replaces: Variable | None = None
    """What it holds on entry, if the function works in place."""


class Function(NamedTuple):
    """The steps of one layer. No two of its parameters overlap."""

    origin: Origin
    parameters: Sequence[Parameter]
    body: Sequence[Statement]
    results: Mapping[Buffer, Variable]
    """The buffers that it finishes and that are still there when it returns."""


class Routine(NamedTuple):
    """A program: functions to call in order, on the caller's inputs, totals and state, and on one workspace."""

    inputs: Mapping[str, Variable]
    outputs: Mapping[str, Variable]
    """A row's own lie in the workspace at the end. The others are the caller's: totals, and one that is lent."""
    functions: Sequence[Function]
    offsets: Mapping[Variable, int]
    workspace: Mapping[DType, int]
    """The length of an array for each dtype. A variable's offset counts values in the array of its own."""
    state: Mapping[Variable, int]
    """What one call leaves for the next, and where in the caller's state it lies."""
    lent: Mapping[Variable, Variable] = {}
    """Those that lie in an output of the caller's and not in the workspace, with that output."""
