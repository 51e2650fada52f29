from collections.abc import Sequence
from typing import ClassVar, Literal

from nnspec.ir.memory import View
from nnspec.layers.fields import Flag
from nnspec.layers.recurrent import Cell, Gated
from nnspec.layers.wording import Part, Placement
from nnspec.numerics import basic
from nnspec.numerics.expression import Value
from nnspec.numerics.formula import Formula


@Formula
def blend(z: Value, n: Value, h: Value) -> Value:
    return (1 - z) * n + z * h


blend.gradient("z")(lambda dy, y, z, n, h: dy * (h - n))
blend.gradient("n")(lambda dy, y, z, n, h: dy * (1 - z))
blend.gradient("h")(lambda dy, y, z, n, h: dy * z)


class Gru(Gated):
    """A gated recurrent unit: (steps, features) to (steps, units), with h = (1 − z)·n + z·h."""

    gate_count: ClassVar = 3
    letters: ClassVar = "rzn"
    other_letters: ClassVar = {"h": "n"}
    usual_orders: ClassVar = "rzn for PyTorch, zrn for Keras and ONNX"

    type: Literal["gru"] = "gru"
    reset_after: Flag = True
    """Whether the reset gate multiplies the recurrent sum, as in PyTorch, or the state before it."""

    def advance(self, cell: Cell, before: Sequence[View]) -> None:
        (h,), steps = before, cell.steps
        weights = {gate: self.part(cell.recurrent_weights, gate, 0) for gate in self.letters}
        biases = {gate: cell.recurrent_bias and self.part(cell.recurrent_bias, gate) for gate in self.letters}
        late = biases.pop("n") if self.reset_after else None
        driven = {g: cell.with_recurrent_bias(self.part(cell.driven, g), biases.get(g)) for g in self.letters}
        with steps.scan():
            r, z = (
                cell.activate(
                    self.gate_activation, cell.recur(weights[gate], h, driven[gate]), cell.traced(name)
                )
                for gate, name in (("r", "reset_gate"), ("z", "update_gate"))
            )
            if self.reset_after:
                total = steps.map(basic.scale, r, cell.recur(weights["n"], h, late), driven["n"])
            else:
                total = cell.recur(weights["n"], steps.map(basic.multiply, r, h), driven["n"])
            cell.commit("state", blend, z, cell.activate(self.activation, total, cell.traced("candidate")), h)

    def cell_wording(self, at: Placement) -> list[Part]:
        total = self.sum_wording(at, "n", "h_prev" if self.reset_after else "(r·h_prev)", self.reset_after)
        return [
            self.gate_wording(at, "r", "reset"),
            self.gate_wording(at, "z", "update"),
            Part("candidate", "candidate", "n", f"{self.activation.type}({total})"),
            Part("state", "state", "h", "(1 − z)·n + z·h_prev"),
        ]
