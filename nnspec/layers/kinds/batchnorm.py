from collections.abc import Mapping
from typing import ClassVar, Literal

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.fields import NotNegative
from nnspec.layers.layer import Context, Layer
from nnspec.layers.parameter import Parameter
from nnspec.layers.wording import Placement, Wording
from nnspec.numerics import basic
from nnspec.typing import Array


class Batchnorm(Layer):
    """(x − mean) / sqrt(variance + epsilon) · gamma + beta, with stored statistics along the first axis."""

    parameter_fields: ClassVar = ("mean", "variance", "gamma", "beta")
    fixed_fields: ClassVar = ("mean", "variance")

    type: Literal["batchnorm"] = "batchnorm"
    epsilon: NotNegative = 1e-5
    mean: Parameter = 0.0
    variance: Parameter = 1.0
    gamma: Parameter = 1.0
    beta: Parameter = 0.0

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        mean, variance, gamma, beta = (
            context.parameter(field, x.shape[:1]) for field in self.parameter_fields
        )
        std = context.map(basic.deviation, variance, self.epsilon)
        normal = context.map(basic.standardize, x, mean.along(0, x.shape), std.along(0, x.shape))
        return context.map(basic.scale, normal, gamma.along(0, x.shape), beta.along(0, x.shape))

    def wording(self, at: Placement) -> Wording:
        return Wording(f"((x − mean) / √(variance + epsilon))·gamma + beta, {at.where_x}")

    def check(self, values: Mapping[str, Array]) -> None:
        if not (basic.deviation.evaluate(values["variance"], self.epsilon) > 0).all():
            raise spec_error("variance + epsilon must be above zero", "variance")
