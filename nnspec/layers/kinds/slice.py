from typing import ClassVar, Literal, Self

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.activation import checked_axis
from nnspec.layers.fields import Integer
from nnspec.layers.layer import Context, Layer
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Shape


class Slice(Layer):
    """The cells from `start` up to, but not including, `stop` along one axis. Negatives count from the end."""

    integer_form: ClassVar = "moves"

    type: Literal["slice"] = "slice"
    start: Integer = 0
    stop: Integer | None = None
    axis: Integer = 0

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        axis = checked_axis(self.axis, shapes[0], "axis")
        length = shapes[0][axis]
        ends = (self.start, length if self.stop is None else self.stop)
        start, stop = (end + length if end < 0 else end for end in ends)
        if not 0 <= start < stop <= length:
            raise spec_error(
                f"{ends[0]} to {ends[1]} is no part of an axis of {length}; correct start or stop"
            )
        return self.model_copy(update={"start": start, "stop": stop, "axis": axis})

    def lower(self, context: Context, inputs: list[View]) -> View:
        assert self.stop
        return inputs[0].narrow(self.axis, self.start, self.stop - self.start)

    def wording(self, at: Placement) -> Wording:
        return Wording(sentence=f"A part of {at.source}, from start up to but not including stop.")
