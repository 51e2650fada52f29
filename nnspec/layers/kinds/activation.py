from typing import ClassVar, Literal

from nnspec.ir.memory import View
from nnspec.layers.layer import Context, Layer
from nnspec.layers.wording import Placement, Wording


class Activation(Layer):
    """Its activation alone."""

    integer_form: ClassVar = "moves"

    type: Literal["activation"] = "activation"

    def lower(self, context: Context, inputs: list[View]) -> View:
        return inputs[0]

    def wording(self, at: Placement) -> Wording:
        return Wording(f"x, {at.where_x}")
