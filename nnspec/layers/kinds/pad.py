from typing import ClassVar, Literal, Self

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.integers.steps import IntegerSteps, Quantized
from nnspec.layers.layer import Context, Layer
from nnspec.layers.window import Padding, pairs
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Shape


class Pad(Layer):
    """Zeros round the axes after the channels, or round a plain list."""

    integer_form: ClassVar = "moves"

    type: Literal["pad"] = "pad"
    padding: Padding

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        if self.padding == "same":
            raise spec_error("same needs a window; give numbers", "padding")
        return self.model_copy(update={"padding": pairs(self.padding, shapes[0][1:] or shapes[0])})

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        return context.pad(x, pairs(self.padding, x.shape[1:] or x.shape))

    def lower_integers(self, context: Context, steps: IntegerSteps, inputs: list[Quantized]) -> View:
        x = steps.convert(inputs[0])
        return context.pad(x, pairs(self.padding, x.shape[1:] or x.shape), steps.to.zero_point)

    def wording(self, at: Placement) -> Wording:
        return Wording(sentence=f"The values of {at.source} inside a border of zeros.")
