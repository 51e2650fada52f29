from typing import ClassVar, Literal

from nnspec.ir.memory import View
from nnspec.layers.layer import Context, Layer
from nnspec.layers.wording import Placement, Wording


class Quantize(Layer):
    """Real values as the integers of `quantized`; or integers in another scale."""

    since: ClassVar = 2
    integer_form: ClassVar = "boundary"

    type: Literal["quantize"] = "quantize"

    def lower(self, context: Context, inputs: list[View]) -> View:
        """As far as real numbers go, it changes nothing."""
        return inputs[0]

    def wording(self, at: Placement) -> Wording:
        return Wording(f"round(x / scale) + zero_point, {at.where_x}")
