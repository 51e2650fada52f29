from typing import ClassVar, Literal

from nnspec.ir.builder import extremes
from nnspec.ir.memory import View
from nnspec.layers.layer import Context
from nnspec.layers.pool import Pool
from nnspec.layers.wording import Placement, Wording


class MaxPool(Pool):
    """The largest value of each window, channel by channel. Without a size, of each whole channel."""

    integer_form: ClassVar = "moves"

    type: Literal["max_pool"] = "max_pool"

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        return context.max(self.windows(context, x, fill=extremes(x.buffer.dtype)[0]), axes=len(x.shape) - 1)

    def wording(self, at: Placement) -> Wording:
        return Wording(f"max(x), {at.over_windows}")
