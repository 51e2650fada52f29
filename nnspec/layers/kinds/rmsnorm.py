from typing import ClassVar, Literal, Self

import numpy as np

from nnspec.ir.memory import View
from nnspec.layers.fields import NotNegative
from nnspec.layers.layer import Context, Layer
from nnspec.layers.parameter import Parameter
from nnspec.layers.wording import Placement, Wording
from nnspec.numerics import basic
from nnspec.typing import Shape


class Rmsnorm(Layer):
    """x / sqrt(mean(x²) + epsilon) · gamma, with the mean of the last axis."""

    since: ClassVar = 2
    parameter_fields: ClassVar = ("gamma",)

    type: Literal["rmsnorm"] = "rmsnorm"
    epsilon: NotNegative | None = None
    gamma: Parameter = 1.0

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        if self.epsilon is not None:
            return self
        return self.model_copy(update={"epsilon": float(np.finfo(context.dtype).eps)})  # As in PyTorch

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        assert self.epsilon is not None
        last = len(x.shape) - 1
        gamma = context.parameter("gamma", x.shape[last:])
        rms = context.map(basic.deviation, context.mean(context.map(basic.square, x)), self.epsilon)
        return context.map(basic.multiply, context.map(basic.divide, x, rms.repeat(last, (1,))), gamma)

    def wording(self, at: Placement) -> Wording:
        return Wording(f"(x / √(mean(x²) + epsilon))·gamma, {at.where_x}")
