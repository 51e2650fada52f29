import math
from typing import Any, ClassVar, Literal, Self

import numpy as np

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.ir.steps import Dot
from nnspec.layers.fields import Count, Extent
from nnspec.layers.layer import Context, Layer
from nnspec.layers.parameter import Bias, Parameter
from nnspec.layers.window import Padding, per_axis, spatial, window_padding
from nnspec.typing import Shape


class Conv(Layer):
    """Weighted sums over a sliding window, in 1-D or 2-D: (channels, *space) to (filters, *positions).

    Weights are (filters, channels / groups, *kernel). The kernel is not flipped.
    """

    parameter_fields: ClassVar = ("weights", "bias")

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
        filters, kernel = self.filters, self.kernel
        if isinstance(self.weights, np.ndarray):
            if self.weights.ndim != 2 + len(space):
                axes = "length" if len(space) == 1 else "height, width"
                raise spec_error(f"must have the axes [filters, channels / groups, {axes}]", "weights")
            filters, kernel = filters or len(self.weights), kernel or self.weights.shape[2:]
        if filters is None or kernel is None:
            raise spec_error("its size is unknown; add filters and kernel, or give weights as an array")
        if channels % self.groups or filters % self.groups:
            raise spec_error(f"must divide both the {channels} channels and the {filters} filters", "groups")
        given = {"kernel": kernel, "stride": self.stride, "dilation": self.dilation}
        sizes = {field: per_axis(value, space, field) for field, value in given.items()}
        span = tuple((n - 1) * gap + 1 for n, gap in zip(sizes["kernel"], sizes["dilation"], strict=True))
        padding = window_padding(self.padding, space, span, sizes["stride"])
        return self.model_copy(update={"filters": filters, "padding": padding, **sizes})

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        sizes: Any = self  # Resolving has left only numbers and tuples.
        filters, kernel, groups = sizes.filters, sizes.kernel, self.groups
        channels = x.shape[0] // groups
        fans = (channels * math.prod(kernel), filters * math.prod(kernel))
        weights = context.parameter("weights", (filters, channels, *kernel), fans).split_first(groups)
        bias = None if self.bias is False else context.parameter("bias", (filters,), fans).split_first(groups)

        windows = context.pad(x, sizes.padding).windows(kernel, sizes.stride, sizes.dilation)
        out = context.new((filters, *windows.shape[1 : len(x.shape)]))
        values = windows.split_first(groups).move_axis(1, len(x.shape))
        context.steps.append(Dot(out.split_first(groups), weights, values, bias))
        return out
