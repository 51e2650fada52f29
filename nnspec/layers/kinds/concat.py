from typing import ClassVar, Literal, Self

from nnspec.arrays import shapes_text
from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.activation import checked_axis
from nnspec.layers.fields import Integer
from nnspec.layers.layer import Context, Layer
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Shape


class Concat(Layer):
    """The layers in `from`, one after another along an axis."""

    joins: ClassVar = True
    integer_form: ClassVar = "moves"

    type: Literal["concat"] = "concat"
    axis: Integer = 0

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        axis = checked_axis(self.axis, shapes[0], "axis")
        if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
            rule = f"they may differ on axis {axis} only"
            raise spec_error(f"cannot join the shapes {shapes_text(shapes)}; {rule}", "from")
        return self.model_copy(update={"axis": axis})

    def lower(self, context: Context, inputs: list[View]) -> View:
        shape = list(inputs[0].shape)
        shape[self.axis] = sum(x.shape[self.axis] for x in inputs)
        out, start = context.new(tuple(shape), inputs[0].buffer.dtype), 0
        for x in inputs:
            context.copy(x, out=out.narrow(self.axis, start, x.shape[self.axis]))
            start += x.shape[self.axis]
        return out

    def wording(self, at: Placement) -> Wording:
        return Wording(sentence=f"The values of {at.source}, one after another.")
