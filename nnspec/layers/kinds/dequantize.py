from typing import ClassVar, Literal

from nnspec.ir.memory import View
from nnspec.layers.layer import Context, Layer
from nnspec.layers.wording import Placement, Wording


class Dequantize(Layer):
    """The real values that integers stand for."""

    since: ClassVar = 2
    integer_form: ClassVar = "boundary"

    type: Literal["dequantize"] = "dequantize"

    def lower(self, context: Context, inputs: list[View]) -> View:
        """As far as real numbers go, it changes nothing."""
        return inputs[0]

    def wording(self, at: Placement) -> Wording:
        return Wording(f"(x − zero_point)·scale, {at.where_x}")
