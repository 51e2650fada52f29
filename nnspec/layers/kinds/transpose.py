from typing import Annotated, ClassVar, Literal, Self

from nnspec import limits
from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.activation import checked_axis
from nnspec.layers.fields import integers
from nnspec.layers.layer import Context, Layer
from nnspec.layers.model import Parsed
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Shape


class Transpose(Layer):
    """The axes in another order: axis i of the result is axis `axes[i]` of the input."""

    integer_form: ClassVar = "moves"

    type: Literal["transpose"] = "transpose"
    axes: Annotated[Shape, Parsed(lambda value: integers(value, -limits.AXES.most), lambda: list[int])]

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        axes = tuple(checked_axis(axis, shapes[0], "axes") for axis in self.axes)
        if sorted(axes) != (every := list(range(len(shapes[0])))):
            raise spec_error(f"must name each of the axes {every} once", "axes")
        return self.model_copy(update={"axes": axes})

    def lower(self, context: Context, inputs: list[View]) -> View:
        return inputs[0].transpose(self.axes)

    def wording(self, at: Placement) -> Wording:
        return Wording(sentence=f"The values of {at.source} with their axes in another order.")
