from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np

from nnspec import limits
from nnspec.arrays import first_index
from nnspec.errors import spec_error
from nnspec.ir.check import exact_integers
from nnspec.ir.memory import View
from nnspec.layers.activation import checked_axis
from nnspec.layers.fields import Integer, integer, numbers
from nnspec.layers.layer import Context, Layer
from nnspec.layers.model import Invalid, Parsed
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Shape


def _indices(value: Any) -> Any:
    """A whole number, or nested lists of them."""
    if not isinstance(value, list | tuple | np.ndarray):
        return integer(value)
    found = numbers(value)
    if (unfit := (found != np.floor(found)) | (abs(found) > 2**53)).any():
        raise Invalid("an index is a whole number that counts along the axis", *first_index(unfit))
    return found.astype(np.int64).tolist()


class Take(Layer):
    """The cells at `indices` along an axis. Negatives count from the end, and nested lists give more axes."""

    since: ClassVar = 2
    integer_form: ClassVar = "moves"

    type: Literal["take"] = "take"
    axis: Integer = 0
    indices: Annotated[Any, Parsed(_indices, lambda: int | list[Any])]

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        axis, indices = checked_axis(self.axis, shapes[0], "axis"), np.array(self.indices)
        length = shapes[0][axis]
        if (outside := (indices < -length) | (indices >= length)).any():
            place = first_index(outside)
            cause = f"there is no cell {indices[place]} on an axis of {length}; cells count from 0"
            raise spec_error(cause, "indices", *place)
        if length > (most := exact_integers(context.dtype)):
            raise spec_error(f"an axis of more than {most:,} cells needs `dtype: float64`", "axis")
        limits.AXES.check(len(shapes[0]) - 1 + indices.ndim, "its result")
        # The turns of a block share one list, unless it must change.
        forwards = (indices % length).tolist() if indices.min() < 0 else self.indices
        return self.model_copy(update={"axis": axis, "indices": forwards})

    def lower(self, context: Context, inputs: list[View]) -> View:
        # An integer network has no reals.
        dtype = None if inputs[0].buffer.dtype.kind == "f" else np.dtype(np.int32)
        out = context.take(inputs[0], context.constant(np.array(self.indices), dtype), self.axis)
        return out.reshape(out.shape or (1,))

    def wording(self, at: Placement) -> Wording:
        return Wording(
            sentence=f"Chosen values of {at.source}, along axis {self.axis}.", stated=("axis", "indices")
        )
