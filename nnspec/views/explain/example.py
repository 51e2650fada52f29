"""The one row that is explained or drawn, with its trace."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnspec.arrays import index_text, shape_text
from nnspec.errors import InputError, quoted
from nnspec.ir.memory import Buffer
from nnspec.ir.names import OUT, Input, Output
from nnspec.network import BaseNetwork
from nnspec.trace import require_finite
from nnspec.typing import Array
from nnspec.views.explain.notation import figure, verbatim
from nnspec.views.explain.terms import Term, number

if TYPE_CHECKING:
    from nnspec.tables import Rows

MOST_DIGITS = 17


@dataclass(frozen=True)
class Candidates:
    """The rows among which the one to show is chosen."""

    inputs: Array
    targets: Array | None
    are_recorded: bool = False
    skipped: int = 0
    """How many rows before these were passed over."""

    @classmethod
    def around(cls, blocks: Iterable["Rows"], row: int, margin: int) -> Self:
        """Of a stream of blocks, those that hold `row` and `margin` rows on each side. The rest is not read."""
        kept: list[Rows] = []
        count = 0
        for block in blocks:
            # Stopping one block late lets a short input end, and so report targets that are left over.
            if count > max(row, 1) + margin:
                break
            kept = [*kept, block] if count >= row - margin else [block]
            count += len(block.input)
        rows = kept[0].joined(kept)
        return cls(rows.input, rows.target, skipped=count - len(rows.input))

    @classmethod
    def of(cls, network: BaseNetwork, x: Any, target: Any) -> "Candidates":
        """The rows of `x` or else the record's, which then gives the targets too."""
        if isinstance(x, Candidates):
            return x
        record = network.record if x is None else None
        if record:
            inputs = record[network.names.inputs[0].name]
            target = (
                record.get(network.names.outputs[0].target)
                if target is None and network.spec.loss
                else target
            )
        elif x is None:
            size = shape_text(network.input_shape)
            raise InputError(
                f"this network has no record to take the input from; give one (--input), with {size} value(s) a row"
            )
        else:
            inputs = network.input_rows(x)[0]
        if not len(inputs):
            raise InputError("the input has no rows")
        return cls(inputs, None if target is None else network.target_rows(target, len(inputs)), x is None)

    def __len__(self) -> int:
        return self.skipped + len(self.inputs)

    def one(self, row: int) -> tuple[Array, Array | None]:
        """The input and the target of a row, each as a batch of one."""
        one = slice(row - self.skipped - 1, row - self.skipped)
        return self.inputs[one], None if self.targets is None else self.targets[one]

    def caption(self, row: int) -> str:
        if len(self) == 1:
            return ""
        return f"row {row:,}" + (" of the record" if self.are_recorded else "")


class Example:
    """`row` counts from 1, as in messages and spreadsheets."""

    def __init__(
        self, network: BaseNetwork, rows: Candidates, row: int, digits: int, gradients: bool = False
    ) -> None:
        _require_count("row", row, len(rows))
        _require_count("digits", digits, MOST_DIGITS)
        trace = network.trace(*rows.one(row), gradients=gradients)
        require_finite(trace, network.names, row - 1)
        self.network, self.digits, self.caption = network, digits, rows.caption(row)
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

    def label(self, buffer: Buffer, cell: int) -> str:
        """What to call a value of a layer or of an input."""
        if labels := self.labels.get(buffer):
            return verbatim(labels[cell], 60)
        entry = self.network.names[self._names[buffer]]
        return verbatim(entry.owner if entry.part in (None, OUT) else entry.name, 60) + place(
            cell, entry.shape
        )


def value_labels(network: BaseNetwork) -> dict[Buffer, tuple[str, ...]]:
    """The names that a spec gives to the values of its inputs and outputs."""
    table = network.names
    ends: list[Input | Output] = [*table.inputs, *table.outputs]
    return {table.views[end.name].buffer: end.labels for end in reversed(ends) if end.labels}


def place(cell: int, shape: tuple[int, ...]) -> str:
    return index_text(tuple(map(int, np.unravel_index(cell, shape))))


def _require_count(what: str, value: object, most: int) -> None:
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{what} must be a whole number from 1 up, not {quoted(value)}")
    if value > most:
        raise InputError(f"{what} must be at most {most:,}, not {value:,}")
