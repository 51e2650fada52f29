from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.cellwise import Cellwise
from nnspec.layers.integers.steps import IntegerSteps, Quantized, given_numbers
from nnspec.layers.layer import Context
from nnspec.layers.parameter import Parameter
from nnspec.layers.wording import Placement, Wording
from nnspec.numerics.expression import Value, at_least, at_most, where
from nnspec.numerics.formula import Formula
from nnspec.typing import Array


@Formula
def clip_below(x: Value, low: Value) -> Value:
    return at_least(x, low)


@clip_below.gradient("x")
def _(dy: Value, y: Value, x: Value, low: Value) -> Value:
    return where(x < low, 0.0, dy)


@Formula
def clip_above(x: Value, high: Value) -> Value:
    return at_most(x, high)


@clip_above.gradient("x")
def _(dy: Value, y: Value, x: Value, high: Value) -> Value:
    return where(x > high, 0.0, dy)


class Clip(Cellwise):
    """x held between min and max. Either may be absent."""

    parameter_fields: ClassVar = ("min", "max")
    fixed_fields: ClassVar = parameter_fields
    integer_form: ClassVar = "moves"

    type: Literal["clip"] = "clip"
    min: Parameter | None = None
    max: Parameter | None = None

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        for field, formula in (("min", clip_below), ("max", clip_above)):
            if getattr(self, field) is not None:
                x = context.map(formula, x, self.spread(context, field, x.shape))
        return x

    def lower_integers(self, context: Context, steps: IntegerSteps, inputs: list[Quantized]) -> View:
        x, bounds = steps.convert(inputs[0]), {}
        for field in (field for field in self.parameter_fields if getattr(self, field) is not None):
            view = self.spread(context, field, x.shape)
            reals = given_numbers(getattr(self, field), context.slots[field].shape, 0, field)
            bounds[field] = (
                view.array(steps.nearest(reals).ravel())
                if np.ndim(getattr(self, field))
                else steps.nearest(reals.flat[0])
            )
        return steps.hold(x, bounds.get("min"), bounds.get("max"))

    def wording(self, at: Placement) -> Wording:
        raised = "x" if self.min is None else "max(x, min)"
        held = raised if self.max is None else f"min({raised}, max)"
        return Wording(f"{held}, {at.where_x}")

    def check(self, values: Mapping[str, Array]) -> None:
        if len(values) < 2:
            return
        low, high = (v.swapaxes(self.axis, -1) if v.ndim > 1 else v for v in (values["min"], values["max"]))
        if (low > high).any():
            raise spec_error("is above max; swap them", "min")
