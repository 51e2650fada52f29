"""What the pooling layers share."""

from typing import Any, Self

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.fields import Extent
from nnspec.layers.layer import Context, Layer
from nnspec.layers.window import Padding, per_axis, spatial, window_padding
from nnspec.typing import Shape


class Pool(Layer):
    size: Extent | None = None
    stride: Extent | None = None
    padding: Padding = 0

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        space = spatial(shapes[0])
        if self.size is None:
            if self.stride is not None or self.padding != 0:
                raise spec_error("without a size the pool is global and takes no stride or padding; add size")
            return self
        size = per_axis(self.size, space, "size")
        stride = per_axis(self.stride or size, space, "stride")
        padding = window_padding(self.padding, space, size, stride)
        if any(max(pair) >= cells for pair, cells in zip(padding, size, strict=True)):
            raise spec_error("must be less than size, or a window could hold nothing but padding", "padding")
        return self.model_copy(update={"size": size, "stride": stride, "padding": padding})

    def windows(self, context: Context, x: View, fill: float) -> View:
        """(channels, *positions, *cells); a global pool has one window and no position axes."""
        geometry: Any = self  # Resolving has left only tuples.
        if self.size is not None:
            padded = context.pad(x, geometry.padding, fill)
            x = padded.windows(geometry.size, geometry.stride, (1,) * len(geometry.size))
        return x
