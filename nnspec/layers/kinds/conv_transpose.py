import itertools
import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from nnspec import limits
from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.fields import Count, Extent, integer, integers
from nnspec.layers.layer import Context, Layer
from nnspec.layers.model import Parsed
from nnspec.layers.parameter import Bias, Parameter
from nnspec.layers.window import Padding, pairs, per_axis, settled_filters, spatial
from nnspec.layers.wording import Placement, Wording
from nnspec.numerics import basic
from nnspec.typing import Shape


def _extra(value: Any) -> int | Shape:
    return integers(value, 0) if isinstance(value, list | tuple) else integer(value, 0)


class ConvTranspose(Layer):
    """Each input cell adds a weighted kernel to the output: (channels, *space) to (filters, *positions).

    Weights are (channels, filters / groups, *kernel). `padding` is cut from the result.
    """

    since: ClassVar = 2
    parameter_fields: ClassVar = ("weights", "bias")

    type: Literal["conv_transpose"] = "conv_transpose"
    filters: Count | None = None
    kernel: Extent | None = None
    stride: Extent = 1
    padding: Padding = 0
    output_padding: Annotated[int | Shape, Parsed(_extra, lambda: int | list[int])] = 0
    dilation: Extent = 1
    groups: Count = 1
    weights: Parameter | None = None
    bias: Bias | None = None

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        channels, space = shapes[0][0], spatial(shapes[0])
        filters, kernel = self.filters, self.kernel
        if isinstance(self.weights, np.ndarray):
            if self.weights.ndim != len(space) + 2:
                axes = "length" if len(space) == 1 else "height, width"
                raise spec_error(
                    f"must have the axes [channels, filters / groups, {axes}] for an input of shape "
                    f"{list(shapes[0])}, whose first axis is the channels",
                    "weights",
                )
            filters, kernel = filters or self.weights.shape[1] * self.groups, kernel or self.weights.shape[2:]
        filters, kernel = settled_filters(channels, filters, kernel, self.groups)
        sizes = {f: per_axis(getattr(self, f), space, f) for f in ("stride", "dilation", "output_padding")}
        sizes["kernel"] = per_axis(kernel, space, "kernel")
        if self.padding == "same":
            if any(sizes["output_padding"]):
                raise spec_error("`padding: same` settles the size already; remove one", "output_padding")
            geometry = zip(sizes["kernel"], sizes["dilation"], sizes["stride"], strict=True)
            excess = [(cells - 1) * gap + 1 - hop for cells, gap, hop in geometry]
            sizes["padding"] = tuple((max(n, 0) // 2, (max(n, 0) + 1) // 2) for n in excess)
            sizes["output_padding"] = tuple(max(-n, 0) for n in excess)
        else:
            sizes["padding"] = pairs(self.padding, space)
        return self.model_copy(update={"filters": filters, **sizes})

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        sizes: Any = self  # Resolving has left only numbers and tuples.
        filters, kernel = sizes.filters, sizes.kernel
        geometry = (x.shape[1:], kernel, sizes.stride, sizes.dilation, sizes.padding, sizes.output_padding)
        axes = [_Axis(*each) for each in zip(*geometry, strict=True)]
        for axis in axes:
            axis.check()
        fans = (x.shape[0] // self.groups * math.prod(kernel), filters * math.prod(kernel))
        weights = context.parameter("weights", (x.shape[0], filters // self.groups, *kernel), fans)
        out = self._spread(context, x, weights, axes)
        for index, axis in enumerate(axes, 1):
            out = out.narrow(index, axis.padding[0], axis.kept)
        if self.bias is False:
            return out
        return context.map(basic.add, out, context.parameter("bias", (filters,), fans).along(0, out.shape))

    def wording(self, at: Placement) -> Wording:
        bias = "" if self.bias is False else " + b"
        return Wording(f"Σ W·x{bias}, over the cells x of {at.source} that reach it", is_weighted_sum=True)

    def _spread(self, context: Context, x: View, weights: View, axes: list["_Axis"]) -> View:
        """The sums before the padding is cut. Each takes only the taps that reach it, and no inserted zeros."""
        rank = len(axes)
        whole = context.new((weights.shape[1] * self.groups, *(axis.whole for axis in axes)))
        limits.ROW_VALUES.check(whole.size, "with its padding")
        padded = context.pad(x, [(axis.border, axis.border) for axis in axes])
        products = []
        for runs in itertools.product(*(axis.runs() for axis in axes)):
            out, taps, cells = whole, weights, padded
            for run in runs:
                out, taps, cells = run.out.of(out, 1), run.taps.of(taps, 2), run.cells.of(cells, 1)
            # Each axis of space has become (phase, position, turn). The terms are (channel, *turns).
            phases, positions, turns = (range(3 + first, 3 + 3 * rank, 3) for first in range(3))
            order = [0, 2, *phases, *positions, 1, *turns]
            out = out.split(0, self.groups).repeat(1, (1,)).transpose(order[: -1 - rank])
            taps = taps.split(0, self.groups).transpose(order)
            products.append((out, taps, cells.split(0, self.groups).repeat(2, (1,)).transpose(order)))
        if sum(out.size for out, _, _ in products) < whole.size:
            context.copy(0.0, out=whole)
        for out, taps, cells in products:
            context.dot(taps, cells, axes=1 + rank, out=out)
        return whole


class _Grid(NamedTuple):
    """Places on one axis, by phase, position and turn."""

    start: int
    shape: Shape
    steps: Shape

    def of(self, view: View, axis: int) -> View:
        """The view with one axis taken out, and these three added at the end."""
        stride, rest = view.strides[axis], view.move_axis(axis, 0).at(self.start)
        strides = (stride * step if n > 1 else 0 for n, step in zip(self.shape, self.steps, strict=True))
        return rest._replace(shape=rest.shape + self.shape, strides=(*rest.strides, *strides))


class _Run(NamedTuple):
    """Neighbouring phases that one product can serve."""

    out: _Grid
    taps: _Grid
    cells: _Grid


class _Axis(NamedTuple):
    """Cell i and tap k meet at i · stride + k · dilation.

    So taps that lie a period apart reach the same places: tap `phase + turn · period` reaches
    `position · stride + phase · dilation` from cell `position − turn · shift`.
    """

    length: int
    kernel: int
    stride: int
    dilation: int
    padding: tuple[int, int]
    output_padding: int

    @property
    def period(self) -> int:
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def shift(self) -> int:
        return self.dilation // math.gcd(self.stride, self.dilation)

    @property
    def border(self) -> int:
        return (self.kernel - 1) // self.period * self.shift

    @property
    def whole(self) -> int:
        return (self.length - 1) * self.stride + (self.kernel - 1) * self.dilation + 1 + self.output_padding

    @property
    def kept(self) -> int:
        return self.whole - sum(self.padding)

    def check(self) -> None:
        if self.output_padding >= max(self.stride, self.dilation):
            raise spec_error("must be less than the stride or the dilation", "output_padding")
        if self.kept < 1:
            raise spec_error(f"cuts {sum(self.padding)} cells from a result of {self.whole}", "padding")

    def runs(self) -> Iterator[_Run]:
        """Phases share a run while they have equally many taps, and reach less than a stride apart."""
        period, phase = self.period, 0
        while phase < min(period, self.kernel):
            turns = len(range(phase, self.kernel, period))
            end = min(period, self.kernel - (turns - 1) * period, phase - (-self.stride // self.dilation))
            phases, positions = end - phase, self.length + (turns - 1) * self.shift
            yield _Run(
                _Grid(phase * self.dilation, (phases, positions, 1), (self.dilation, self.stride, 0)),
                _Grid(phase, (phases, 1, turns), (1, 0, period)),
                _Grid(self.border, (1, positions, turns), (0, 1, -self.shift)),
            )
            phase = end
