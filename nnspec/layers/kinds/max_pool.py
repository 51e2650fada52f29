import math
from typing import Literal

from nnspec.ir.memory import View
from nnspec.layers.layer import Context
from nnspec.layers.pool import Pool
from nnspec.layers.wording import Placement, Wording


class MaxPool(Pool):
    """The largest value of each window, channel by channel. Without a size, of each whole channel."""

    type: Literal["max_pool"] = "max_pool"

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        return context.max(self.windows(context, x, fill=-math.inf), axes=len(x.shape) - 1)

    def wording(self, at: Placement) -> Wording:
        return Wording(f"max(x), {at.over_windows}")
