"""A foreign tensor as a draft holds it, with its reshapes and transposes still waiting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nnspec.errors import spec_error
from nnspec.layers.activation import checked_axis
from nnspec.typing import Shape


@dataclass(frozen=True)
class Value:
    """One row of a foreign tensor: a layer's output, reshaped to `view` and then transposed by `axes`."""

    source: int
    view: Shape
    axes: Shape

    @classmethod
    def of(cls, source: int, shape: Sequence[int]) -> "Value":
        return cls(source, tuple(shape), tuple(range(len(shape))))

    @cached_property
    def shape(self) -> Shape:
        return tuple(self.view[axis] for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.view)

    @property
    def in_order(self) -> bool:
        """Whether its cells lie in the order in which the layer gives them."""
        long = [axis for axis in self.axes if self.view[axis] > 1]
        return long == sorted(long)

    def transposed(self, axes: Sequence[int]) -> "Value":
        if sorted(axes) != list(range(len(self.axes))):
            raise spec_error(f"{list(axes)} is no order of the axes of {list(self.shape)}")
        return replace(self, axes=tuple(self.axes[axis] for axis in axes))

    def moved(self, axis: int, to: int) -> "Value":
        """With one axis elsewhere: `moved(-1, 0)` puts channels first, and `moved(0, -1)` last again."""
        axes = list(self.axes)
        axes.insert(checked_axis(to, self.view), axes.pop(checked_axis(axis, self.view)))
        return replace(self, axes=tuple(axes))


def inverse(axes: Sequence[int]) -> Shape:
    """The order of axes that undoes `axes`."""
    return tuple(axes.index(axis) for axis in range(len(axes)))
