from typing import ClassVar, Literal

from nnspec.ir.memory import View
from nnspec.layers.cellwise import Cellwise
from nnspec.layers.layer import Context
from nnspec.layers.parameter import Parameter
from nnspec.layers.wording import Placement, Wording
from nnspec.numerics import basic


class Scale(Cellwise):
    """x · factor + shift"""

    parameter_fields: ClassVar = ("factor", "shift")
    fixed_fields: ClassVar = parameter_fields

    type: Literal["scale"] = "scale"
    factor: Parameter = 1.0
    shift: Parameter = 0.0

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        factor, shift = (self.spread(context, field, x.shape) for field in self.parameter_fields)
        return context.map(basic.scale, x, factor, shift)

    def wording(self, at: Placement) -> Wording:
        return Wording(f"x·factor + shift, {at.where_x}")
