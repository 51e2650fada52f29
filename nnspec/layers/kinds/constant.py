from collections.abc import Container
from typing import ClassVar, Literal, Self

import numpy as np

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.integers.steps import IntegerSteps, Quantized
from nnspec.layers.layer import Context, Layer
from nnspec.layers.parameter import Parameter
from nnspec.layers.shaped import Lengths, shape_of
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Shape


class Constant(Layer):
    """The same values for every row, such as a class token or a table of positions. They train."""

    since: ClassVar = 2
    parameter_fields: ClassVar = ("value",)
    integer_form: ClassVar = "exact"

    type: Literal["constant"] = "constant"
    shape: Lengths | None = None
    value: Parameter

    def sources(self, previous: str | None, known: Container[str]) -> tuple[str, ...]:
        if self.from_:
            raise spec_error("a constant reads nothing; remove this", "from")
        return ()

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        return self.model_copy(update={"shape": self.shape or shape_of(self.value)})

    def lower(self, context: Context, inputs: list[View]) -> View:
        assert self.shape
        return context.parameter("value", self.shape)

    def lower_integers(self, context: Context, steps: IntegerSteps, inputs: list[Quantized]) -> View:
        context.parameter_dtypes["value"] = np.dtype(steps.to.dtype)
        return steps.hold(self.lower(context, []))

    def wording(self, at: Placement) -> Wording:
        return Wording(sentence="The same values for every row.", stated=("shape",))
