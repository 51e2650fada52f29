from collections.abc import Callable
from typing import Annotated, ClassVar, Literal, Self

from nnspec import limits
from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.activation import checked_axis
from nnspec.layers.fields import Flag, choice, integers
from nnspec.layers.integers.steps import IntegerSteps, Quantized
from nnspec.layers.layer import Context, Layer
from nnspec.layers.model import Parsed
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Shape

Axes = Annotated[Shape, Parsed(lambda value: integers(value, -limits.AXES.most), lambda: int | list[int])]


class Reduce(Layer):
    """The sum, mean, largest or smallest value along some axes. Without `axes`, of all values."""

    since: ClassVar = 2
    integer_form: ClassVar = "mixes"

    type: Literal["reduce"] = "reduce"
    by: Annotated[str, choice("reduction", "sum", "mean", "max", "min")] = "sum"
    axes: Axes | None = None
    keep_axes: Flag = False

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        axes = sorted(checked_axis(axis, shapes[0], "axes") for axis in self.axes or range(len(shapes[0])))
        if len(set(axes)) < len(axes):
            raise spec_error("names an axis twice", "axes")
        return self.model_copy(update={"axes": tuple(axes)})

    def lower(self, context: Context, inputs: list[View]) -> View:
        reductions = {"sum": context.sum, "mean": context.mean, "max": context.max, "min": context.min}
        return self._reduced(inputs[0], reductions[self.by])

    def lower_integers(self, context: Context, steps: IntegerSteps, inputs: list[Quantized]) -> View:
        (x,) = inputs
        if self.by in ("max", "min"):
            return self.lower(context, [steps.convert(x)])
        return self._reduced(
            x.values,
            lambda values, axes: steps.sum_or_mean(Quantized(values, x.how), axes, self.by == "mean"),
        )

    def _reduced(self, x: View, over_last_axes: Callable[[View, int], View]) -> View:
        assert self.axes
        kept = [axis for axis in range(len(x.shape)) if axis not in self.axes]
        out = over_last_axes(x.transpose([*kept, *self.axes]), len(self.axes))
        if self.keep_axes:
            return out.reshape(tuple(n if axis in kept else 1 for axis, n in enumerate(x.shape)))
        return out.reshape(out.shape or (1,))

    def wording(self, at: Placement) -> Wording:
        assert self.axes
        axes = f"{'axes' if self.axes[1:] else 'axis'} {', '.join(map(str, self.axes))}"
        total = "Σ x" if self.by == "sum" else f"{self.by}(x)"
        return Wording(f"{total}, along {axes} of {at.source}", stated=("by", "axes", "keep_axes"))
