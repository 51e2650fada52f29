from typing import Literal

from nnspec.ir.memory import View
from nnspec.layers.fields import Flag
from nnspec.layers.layer import Context
from nnspec.layers.pool import Pool
from nnspec.layers.wording import Placement, Wording
from nnspec.numerics import basic


class AvgPool(Pool):
    """The mean of each window, channel by channel. Without a size, of each whole channel."""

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

    def wording(self, at: Placement) -> Wording:
        return Wording(f"mean(x), {at.over_windows}")
