"""The one row that is explained or drawn, with its trace."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple, Self

import numpy as np

from nnspec.arrays import index_text
from nnspec.errors import InputError, quoted
from nnspec.ir.interpret import Interpreter
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import OUT, Input, Output, qualified
from nnspec.ir.program import needed
from nnspec.ir.steps import Scan, Step, operations
from nnspec.layers.layer import Slot
from nnspec.network import BaseNetwork
from nnspec.rows import free_shape_text
from nnspec.trace import require_finite
from nnspec.typing import Array, Shape
from nnspec.views.explain.notation import figure, verbatim
from nnspec.views.explain.terms import BLANK, Term, number

MOST_DIGITS = 17


class Excerpt(NamedTuple):
    """Some rows of a longer input, as a network takes them."""

    x: Any
    target: Any
    skipped: int
    labels: Sequence[str] = ()


@dataclass(frozen=True)
class Candidates:
    """The rows among which the one to show is chosen, under their names in a trace."""

    network: BaseNetwork
    """With any free lengths settled by these rows."""
    inputs: Mapping[str, Array]
    targets: Mapping[str, Array] | None
    are_recorded: bool
    skipped: int
    """How many rows before these were passed over."""

    @classmethod
    def of(cls, network: BaseNetwork, x: Any, target: Any) -> Self:
        """The rows of `x` or else the record's, which then gives the targets too."""
        x, target, skipped = x[:3] if isinstance(x, Excerpt) else (x, target, 0)
        table, record = network.names, network.record if x is None else None
        if record:
            inputs = {each.name: record[each.name] for each in table.inputs}
            if target is None and table.targets and all(name in record for name in table.targets):
                target = {name: record[name] for name in table.targets}
        elif x is None:
            sizes = " and ".join(map(free_shape_text, network.inputs.values()))
            wanted = "its words" if all(each.tokens for each in table.inputs) else f"{sizes} value(s) a row"
            raise InputError(
                f"this network has no record to take the input from; give one (--input), with {wanted}"
            )
        else:
            inputs = network.given_inputs(x)[0]
        if not (count := _count(inputs)):
            raise InputError("the input has no rows")
        network = network.sized_for(inputs)
        targets = None if target is None else network.given_targets(target, count)
        return cls(network, inputs, targets, x is None, skipped)

    def __len__(self) -> int:
        return self.skipped + _count(self.inputs)

    def one(self, row: int) -> tuple[dict[str, Array], dict[str, Array] | None]:
        """The inputs and the targets of a row, each as a batch of one."""
        one = slice(row - self.skipped - 1, row - self.skipped)
        inputs, targets = (
            {n: rows[one] for n, rows in own.items()} for own in (self.inputs, self.targets or {})
        )
        return inputs, targets or None

    def caption(self, row: int) -> str:
        if len(self) == 1:
            return ""
        return f"row {row:,}" + (" of the record" if self.are_recorded else "")


class Example:
    """`row` counts from 1, as in messages and spreadsheets."""

    def __init__(
        self, rows: Candidates, row: int, digits: int, gradients: bool = False, is_worksheet: bool = False
    ) -> None:
        require_count("row", row, len(rows))
        require_count("digits", digits, MOST_DIGITS)
        network = rows.network
        trace = network.trace(*rows.one(row), gradients=gradients)
        require_finite(trace, network.names, row - 1)
        self.network, self.digits, self.caption = network, digits, rows.caption(row)
        self.is_worksheet = is_worksheet
        self.values = {
            name: array[0] if network.names[name].has_rows else array for name, array in trace.items()
        }
        self.arrays: dict[Buffer, Array] = dict(network.graph.constants)
        """The same values, and the parameters, by the buffers that steps know them as."""
        self.gradients: dict[Buffer, Array] = {}
        self.loss: Array | None = None
        self._names: dict[Buffer, str] = {}
        for name, array in (*network.weights.items(), *self.values.items()):
            entry = network.names[name]
            buffer = network.names.views[entry.gradient_of or name].buffer
            if entry.kind == "loss":
                self.loss = array
            elif entry.gradient_of:
                self.gradients[buffer] = array
            else:
                self.arrays[buffer] = array
                self._names.setdefault(buffer, name)
        self.labels = value_labels(network)

    def figure(self, value: Any) -> Term:
        return number(figure(value, self.digits))

    def result(self, value: Any) -> Term:
        """A figure that takes working out, which a worksheet leaves blank."""
        return BLANK if self.is_worksheet else self.figure(value)

    def figures(self, buffer: Buffer) -> Callable[[Any], Term]:
        """How a buffer's values are written."""
        return self.figure if self.is_given(buffer) else self.result

    def operand(self, buffer: Buffer, cell: int) -> Term:
        """A value of the trace within a sum. A worksheet calls an earlier result by its name."""
        if self.is_worksheet and not self.is_given(buffer):
            return Term(self.label(buffer, cell))
        return self.figure(self.arrays[buffer].flat[cell])

    def is_given(self, buffer: Buffer) -> bool:
        """Whether it is an input, a target or a parameter, and so takes no working out."""
        name = self._names.get(buffer)
        return buffer.role == "constant" or (name is not None and self.network.names[name].is_given)

    def array(self, view: View) -> Array:
        return view.array(self.arrays[view.buffer].ravel())

    def gradient(self, view: View) -> Array:
        return view.array(self.gradients[view.buffer].ravel())

    def interpreted(self, steps: Sequence[Step], constants: Mapping[Buffer, Array]) -> Interpreter:
        """Every value of some steps: the trace's own or, where a trace leaves it out, the interpreter's."""
        touched = {view.buffer for step in operations(steps) for view in (step.out, *step.operands)}
        known = {buffer: self.arrays[buffer] for buffer in touched if buffer in self.arrays} | dict(constants)
        values = Interpreter(
            {b: array.reshape(-1, 1) for b, array in known.items()}, (1,), self.network.dtype
        )
        with np.errstate(all="ignore"):
            for step in needed(steps, known, touched):
                for whole in _without_turns(step):
                    values.run(whole)
        return values

    def label(self, buffer: Buffer, cell: int) -> str:
        """What to call a value of a layer or of an input."""
        if labels := self.labels.get(buffer):
            return verbatim(labels[cell], 60)
        entry = self.network.names[self._names[buffer]]
        return verbatim(entry.owner if entry.part in (None, OUT) else entry.name, 60) + place(
            cell, entry.shape
        )


def _without_turns(step: Step) -> Sequence[Step]:
    """Where the trace has a scan's states, what is left of it need not wait for the turn before."""
    if not isinstance(step, Scan):
        return [step]
    earlier = {
        own: [other for other in step.body if any(v.buffer is other.out.buffer for v in own.operands)]
        for own in step.body
    }
    try:
        return list(TopologicalSorter(earlier).static_order())
    except CycleError:
        return [step]


def value_labels(network: BaseNetwork) -> dict[Buffer, tuple[str, ...]]:
    """The names that a spec gives to the values of its inputs and outputs."""
    table = network.names
    ends: list[Input | Output] = [*table.inputs, *table.outputs]
    return {table.views[end.name].buffer: end.labels for end in reversed(ends) if end.labels}


def ends_with_its_output(network: BaseNetwork) -> bool:
    """Whether the one output is the last layer's values, which goes without saying."""
    return [output.source for output in network.names.outputs] == [qualified(network.layers[-1].name, OUT)]


def slot_index(slot: Slot, cell: int) -> Shape:
    """Where a cell of a parameter's buffer is, as one layer has that parameter."""
    if not slot.is_swapped:
        return unravel(cell, slot.shape)
    second, first, *others = unravel(cell, slot.swapped().shape)
    return (first, second, *others)


def slot_place(slot: Slot, cell: int) -> str:
    return index_text(slot_index(slot, cell))


def unravel(cell: int, shape: Shape) -> Shape:
    return (cell,) if len(shape) == 1 else tuple(map(int, np.unravel_index(cell, shape)))


def place(cell: int, shape: Shape) -> str:
    return index_text(unravel(cell, shape))


def _count(arrays: Mapping[str, Array]) -> int:
    return len(next(iter(arrays.values())))


def require_count(what: str, value: object, most: int) -> None:
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{what} must be a whole number from 1 up, not {quoted(value)}")
    if value > most:
        raise InputError(f"{what} must be at most {most:,}, not {value:,}")
