import math
from typing import Annotated, ClassVar, Literal, Self

from nnspec.errors import spec_error
from nnspec.ir.memory import View, completed
from nnspec.layers.fields import integers
from nnspec.layers.layer import Context, Layer
from nnspec.layers.model import Parsed
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Shape


class Reshape(Layer):
    """The values in another shape, in row-major order. One length may be −1, for whatever is left."""

    integer_form: ClassVar = "moves"

    type: Literal["reshape"] = "reshape"
    shape: Annotated[Shape, Parsed(lambda value: integers(value, -1), lambda: int | list[int])]

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        size = math.prod(shapes[0])
        shape = completed(self.shape, size)
        if math.prod(shape) != size or self.shape.count(-1) > 1:
            raise spec_error(
                f"{list(self.shape)} does not hold the {size} values of {list(shapes[0])}", "shape"
            )
        return self.model_copy(update={"shape": shape})

    def lower(self, context: Context, inputs: list[View]) -> View:
        return inputs[0].reshape(self.shape)

    def wording(self, at: Placement) -> Wording:
        return Wording(sentence=f"The values of {at.source} in another shape, in row-major order.")
