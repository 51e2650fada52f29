from collections.abc import Sequence
from typing import ClassVar, Literal

from nnspec.ir.memory import View
from nnspec.layers.recurrent import Cell, Gated
from nnspec.layers.wording import Part, Placement
from nnspec.numerics import basic
from nnspec.numerics.expression import Value
from nnspec.numerics.formula import Formula


@Formula
def remember(f: Value, c: Value, i: Value, g: Value) -> Value:
    return f * c + i * g


remember.gradient("f")(lambda dy, y, f, c, i, g: dy * c)
remember.gradient("c")(lambda dy, y, f, c, i, g: dy * f)
remember.gradient("i")(lambda dy, y, f, c, i, g: dy * g)
remember.gradient("g")(lambda dy, y, f, c, i, g: dy * i)


class Lstm(Gated):
    """Long short-term memory: (steps, features) to (steps, units), with c = f·c + i·g and h = o·activation(c)."""

    gate_count: ClassVar = 4
    states: ClassVar = {"state": "last", "cell": "last_cell"}
    letters: ClassVar = "ifgo"
    other_letters: ClassVar = {"c": "g"}
    usual_orders: ClassVar = "ifgo for PyTorch and Keras, iofg for ONNX"

    type: Literal["lstm"] = "lstm"

    def advance(self, cell: Cell, before: Sequence[View]) -> None:
        h, c = before
        driven, gate = cell.with_recurrent_bias(cell.driven, cell.recurrent_bias), self.gate_activation
        with cell.steps.scan():
            z = cell.recur(cell.recurrent_weights, h, driven)
            i = cell.activate(gate, self.part(z, "i"), cell.traced("input_gate"))
            f = cell.activate(gate, self.part(z, "f"), cell.traced("forget_gate"))
            g = cell.activate(self.activation, self.part(z, "g"), cell.traced("candidate"))
            o = cell.activate(gate, self.part(z, "o"), cell.traced("output_gate"))
            c = cell.commit("cell", remember, f, c, i, g)
            cell.commit("state", basic.multiply, o, cell.activate(self.activation, c))

    def cell_wording(self, at: Placement) -> list[Part]:
        return [
            self.gate_wording(at, "i", "input"),
            self.gate_wording(at, "f", "forget"),
            Part("candidate", "candidate", "g", f"{self.activation.type}({self.sum_wording(at, 'g')})"),
            self.gate_wording(at, "o", "output"),
            Part("cell", "cell", "c", "f·c_prev + i·g"),
            Part("state", "state", "h", f"o·{self.activation.type}(c)"),
        ]
