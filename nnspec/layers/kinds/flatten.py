from typing import ClassVar, Literal

from nnspec.ir.memory import View
from nnspec.layers.layer import Context, Layer
from nnspec.layers.wording import Placement, Wording


class Flatten(Layer):
    """The values as one list, in row-major order."""

    integer_form: ClassVar = "moves"

    type: Literal["flatten"] = "flatten"

    def lower(self, context: Context, inputs: list[View]) -> View:
        return inputs[0].reshape((inputs[0].size,))

    def wording(self, at: Placement) -> Wording:
        return Wording(sentence=f"The values of {at.source} as one list, in row-major order.")
