import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.ir.steps import accumulator
from nnspec.layers.fields import Count, Extent
from nnspec.layers.layer import Context
from nnspec.layers.parameter import Bias, Parameter
from nnspec.layers.weighted import Weighted
from nnspec.layers.window import Padding, per_axis, settled_filters, spatial, window_padding, with_one_channel
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Shape


class Conv(Weighted):
    """Weighted sums over a sliding window, in 1-D or 2-D: (channels, *space) to (filters, *positions).

    Weights are (filters, channels / groups, *kernel). The kernel is not flipped.
    """

    neuron_axis: ClassVar = 0

    type: Literal["conv"] = "conv"
    filters: Count | None = None
    kernel: Extent | None = None
    stride: Extent = 1
    padding: Padding = 0
    dilation: Extent = 1
    groups: Count = 1
    weights: Parameter | None = None
    bias: Bias | None = None

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        channels, space = shapes[0][0], spatial(shapes[0])
        self._check_axes(shapes[0])
        filters, kernel = self.filters, self.kernel
        if isinstance(self.weights, np.ndarray):
            filters, kernel = filters or len(self.weights), kernel or self.weights.shape[2:]
        filters, kernel = settled_filters(channels, filters, kernel, self.groups)
        given = {"kernel": kernel, "stride": self.stride, "dilation": self.dilation}
        sizes = {field: per_axis(value, space, field) for field, value in given.items()}
        span = tuple((n - 1) * gap + 1 for n, gap in zip(sizes["kernel"], sizes["dilation"], strict=True))
        padding = window_padding(self.padding, space, span, sizes["stride"])
        return self.model_copy(update={"filters": filters, "padding": padding, **sizes})

    def _check_axes(self, shape: Shape) -> None:
        """Textbooks write an image and its kernel as bare matrices. One message gives all that they lack."""
        stored = self.weights.shape if isinstance(self.weights, np.ndarray) else ()
        two_axes = isinstance(self.kernel, tuple) and len(self.kernel) == 2
        # Three axes are a 1-D kernel's, unless its channels do not fit and it is square.
        stacked = len(stored) == 3 and stored[1] == stored[2] > 1 and stored[1] * self.groups != shape[0]
        if len(shape) == 2 and (
            two_axes or stacked or len(stored) == 4 or (len(stored) == 2 and shape[0] > 1)
        ):
            cause = f"its kernel is 2-D, but its input {list(shape)} is [channels, length]"
            nested = [math.prod(stored[:-2]), 1, *stored[-2:]]
            also = f", and nest the weights to the shape {nested}" if len(stored) in (2, 3) else ""
            raise spec_error(f"{cause}; {with_one_channel(shape)}{also}")
        if stored and len(stored) != len(shape) + 1:
            axes = "length" if len(shape) == 2 else "height, width"
            bare = len(stored) == len(shape) - 1 and shape[0] == 1
            fix = (
                f"; put two more pairs of brackets round it, for the shape {[1, 1, *stored]}" if bare else ""
            )
            raise spec_error(f"must have the axes [filters, channels / groups, {axes}]{fix}", "weights")

    def keeps_state(self, shapes: Sequence[Shape], step_axes: Sequence[int | None]) -> bool:
        sizes: Any = self
        reach = (sizes.kernel[0] - 1) * sizes.dilation[0]
        if len(shapes[0]) != 2 or step_axes[0] != 1 or not reach:
            return False
        if self.quantized:
            raise spec_error("a quantized convolution cannot stream")
        if sizes.stride != (1,) or sizes.padding != ((reach, 0),):
            raise spec_error(
                f"only a causal convolution can stream, with stride 1 and `padding: [[{reach}, 0]]`"
            )
        return True

    def parameters(self, context: Context, x: View) -> tuple[View, View | None]:
        sizes: Any = self  # Resolving has left only numbers and tuples.
        filters, kernel, channels = sizes.filters, sizes.kernel, x.shape[0] // self.groups
        fans = (channels * math.prod(kernel), filters * math.prod(kernel))
        weights = context.parameter("weights", (filters, channels, *kernel), fans)
        return weights, None if self.bias is False else context.parameter("bias", (filters,), fans)

    def sums(self, context: Context, x: View, weights: View, bias: View | None, outside: float) -> View:
        sizes: Any = self
        filters, kernel, groups = sizes.filters, sizes.kernel, self.groups
        if context.stream:
            padded = context.stream.recent(context, x, 1, sizes.padding[0][0] + 1)
        else:
            padded = context.pad(x, sizes.padding, outside)
        windows = padded.windows(kernel, sizes.stride, sizes.dilation)
        positions = windows.shape[1 : len(x.shape)]
        out = context.new((filters, *positions), accumulator(x.buffer.dtype))
        # The axes are (group, filter, *positions), and then the terms: (channel, *kernel).
        context.dot(
            weights.repeat(1, positions).split(0, groups),
            windows.split(0, groups).move_axis(1, len(x.shape)).repeat(1, (1,)),
            bias and bias.repeat(1, positions).split(0, groups),
            axes=len(x.shape),
            out=out.split(0, groups),
        )
        return out

    def wording(self, at: Placement) -> Wording:
        bias = "" if self.bias is False else " + b"
        return Wording(f"Σ W·x{bias}, {at.over_windows}", is_weighted_sum=True)
