from collections.abc import Mapping
from typing import ClassVar, Literal

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.cellwise import Cellwise
from nnspec.layers.layer import Context
from nnspec.layers.parameter import Parameter
from nnspec.layers.wording import Placement, Wording
from nnspec.numerics import basic
from nnspec.typing import Array


class Normalize(Cellwise):
    """(x − mean) / std"""

    parameter_fields: ClassVar = ("mean", "std")
    fixed_fields: ClassVar = parameter_fields

    type: Literal["normalize"] = "normalize"
    mean: Parameter
    std: Parameter

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        mean, std = (self.spread(context, field, x.shape) for field in self.parameter_fields)
        return context.map(basic.standardize, x, mean, std)

    def wording(self, at: Placement) -> Wording:
        return Wording(f"(x − mean) / std, {at.where_x}")

    def check(self, values: Mapping[str, Array]) -> None:
        if not values["std"].all():
            raise spec_error(
                "holds a zero, which nothing can be divided by; use 1 for a constant input", "std"
            )
