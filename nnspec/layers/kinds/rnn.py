from collections.abc import Sequence
from typing import Literal

from nnspec.ir.memory import View
from nnspec.ir.names import PRE
from nnspec.layers.recurrent import Cell, Recurrent
from nnspec.layers.wording import Part, Placement
from nnspec.numerics.activations import ELEMENTWISE


class Rnn(Recurrent):
    """A plain recurrent layer: (steps, features) to (steps, units), with h = activation(W·x + b + U·h)."""

    type: Literal["rnn"] = "rnn"

    def advance(self, cell: Cell, before: Sequence[View]) -> None:
        (h,) = before
        driven = cell.with_recurrent_bias(cell.driven, cell.recurrent_bias)
        with cell.steps.scan():
            z = cell.recur(cell.recurrent_weights, h, driven, out=cell.traced(PRE))
            cell.commit("state", ELEMENTWISE[self.activation.type][0], z, *self.activation.options.values())

    def cell_wording(self, at: Placement) -> list[Part]:
        return [
            Part(PRE, "sum", "z", self.sum_wording(at), is_drawn=False),
            Part("state", "state", "h", f"{self.activation.type}(z)"),
        ]
