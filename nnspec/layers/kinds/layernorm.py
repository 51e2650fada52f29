from typing import ClassVar, Literal

from nnspec.ir.memory import View
from nnspec.layers.fields import NotNegative
from nnspec.layers.layer import Context, Layer
from nnspec.layers.parameter import Parameter
from nnspec.layers.wording import Placement, Wording
from nnspec.numerics import basic


class Layernorm(Layer):
    """(x − mean) / sqrt(variance + epsilon) · gamma + beta, with the statistics of the last axis."""

    parameter_fields: ClassVar = ("gamma", "beta")

    type: Literal["layernorm"] = "layernorm"
    epsilon: NotNegative = 1e-5
    gamma: Parameter = 1.0
    beta: Parameter = 0.0

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        last = len(x.shape) - 1
        gamma, beta = (context.parameter(field, x.shape[last:]) for field in self.parameter_fields)
        centred = context.map(basic.subtract, x, context.mean(x).repeat(last, (1,)))
        std = context.map(basic.deviation, context.mean(context.map(basic.square, centred)), self.epsilon)
        normal = context.map(basic.divide, centred, std.repeat(last, (1,)))
        return context.map(basic.scale, normal, gamma, beta)

    def wording(self, at: Placement) -> Wording:
        return Wording(f"((x − mean) / √(variance + epsilon))·gamma + beta, {at.where_x}")
