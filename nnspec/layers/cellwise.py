"""What `normalize`, `scale` and `clip` share: parameters that meet the input cell by cell."""

from typing import Self

import numpy as np

from nnspec.ir.memory import View
from nnspec.layers.activation import checked_axis
from nnspec.layers.fields import Integer
from nnspec.layers.layer import Context, Layer
from nnspec.layers.parameter import serves_as
from nnspec.typing import Shape


class Cellwise(Layer):
    axis: Integer = 0

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        return self.model_copy(update={"axis": checked_axis(self.axis, shapes[0], "axis")})

    def spread(self, context: Context, field: str, shape: Shape) -> View:
        """A parameter that is one number, a list along `axis`, or of the input's whole shape."""
        given = getattr(self, field)
        if isinstance(given, float) and context.has_free_lengths:  # A list would have to follow the length.
            return context.parameter(field, (1,)).broadcast(shape)
        is_whole = isinstance(given, np.ndarray) and given.ndim > 1
        if is_whole and (given.shape == shape or not serves_as(given.shape, (shape[self.axis],))):
            return context.parameter(field, shape)
        return context.parameter(field, (shape[self.axis],)).along(self.axis, shape)
