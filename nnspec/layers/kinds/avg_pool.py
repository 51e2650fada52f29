import math
from typing import ClassVar, Literal

from nnspec.ir.memory import View
from nnspec.layers.fields import Flag
from nnspec.layers.integers.steps import IntegerSteps, Quantized
from nnspec.layers.layer import Context
from nnspec.layers.pool import Pool
from nnspec.layers.wording import Placement, Wording
from nnspec.numerics import basic


class AvgPool(Pool):
    """The mean of each window, channel by channel. Without a size, of each whole channel."""

    integer_form: ClassVar = "mixes"

    type: Literal["avg_pool"] = "avg_pool"
    count_padding: Flag = False

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        axes = len(x.shape) - 1
        windows = self.windows(context, x, fill=0.0)
        if self.count_padding or windows.buffer is x.buffer:
            return context.mean(windows, axes)
        ones = context.constant(1.0).broadcast((1, *x.shape[1:]))
        counts = context.sum(self.windows(context, ones, fill=0.0), axes)
        return context.map(basic.divide, context.sum(windows, axes), counts)

    def lower_integers(self, context: Context, steps: IntegerSteps, inputs: list[Quantized]) -> View:
        x = steps.convert(inputs[0]) if inputs[0].how != steps.to else inputs[0].values
        axes = len(x.shape) - 1
        windows = self.windows(context, x, fill=steps.to.zero_point if self.count_padding else 0)
        if self.count_padding or windows.buffer is x.buffer:
            counts = steps.number(math.prod(windows.shape[-axes:]))
        else:
            counts = steps.total(
                self.windows(context, steps.number(1, "int8").broadcast((1, *x.shape[1:])), fill=0), axes
            )
        return steps.average(steps.total(windows, axes), counts)

    def wording(self, at: Placement) -> Wording:
        return Wording(f"mean(x), {at.over_windows}")
