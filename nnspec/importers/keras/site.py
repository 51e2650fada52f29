"""One call of one layer: what its conversion works with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from nnspec import limits
from nnspec.errors import quoted, spec_error
from nnspec.importers.budget import Budget
from nnspec.importers.draft import Draft
from nnspec.importers.keras import hdf5
from nnspec.importers.keras.config import Layer
from nnspec.importers.keras.options import Options
from nnspec.importers.value import Value
from nnspec.typing import Array, Shape

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Tensor:
    """A value, with what Keras carries beside it."""

    value: Value
    integer: str | None = None
    """Its type, unless that is a float."""
    mask: Value | None = None
    """0 for each step that is padding."""

    def __repr__(self) -> str:
        return "a tensor"


@dataclass
class Conversion:
    """What all the calls of one model share."""

    draft: Draft
    apply: Callable[[Layer, list[Tensor]], list[Tensor]]
    """Calls a layer or a model that another layer holds."""
    arrays: dict[hdf5.Dataset, Array]
    """Each dataset is read once, so that the layers which share it stay tied."""
    has_free_lengths: bool
    copies: int = 1
    """How many calls the present one stands for. The first step of a TimeDistributed stands for all its steps."""
    calls: int = 0
    budget: Budget = field(default_factory=Budget)

    def count_calls(self, count: int) -> None:
        """A few lines of a description can ask for any number of layers."""
        self.calls += count * self.copies
        limits.LAYERS.check(self.calls, "the model")


@dataclass(frozen=True)
class Site:
    conversion: Conversion
    layer: Layer
    options: Options
    tensors: list[Tensor]
    name: str
    keywords: Options = field(default_factory=lambda: Options({}))
    """Those of the call."""

    @property
    def draft(self) -> Draft:
        return self.conversion.draft

    @property
    def inputs(self) -> list[Value]:
        return [tensor.value for tensor in self.tensors]

    @property
    def x(self) -> Value:
        return self.exactly(1)[0]

    @property
    def version(self) -> tuple[int, int]:
        return self.layer.writer.version

    def exactly(self, count: int) -> list[Value]:
        if len(self.tensors) != count:
            raise spec_error(f"it takes {count} input{'s' * (count > 1)}, but is given {len(self.tensors)}")
        return self.inputs

    def inside(self, layer: Layer, outer_axes: int = 0) -> "Site":
        """The same call, passed on to a layer that this one holds."""
        return replace(
            self, layer=layer, options=Options(layer.options, self.options.outer_axes + outer_axes)
        )

    def run(self, convert: Callable[["Site"], T]) -> T:
        """Convert it, and let none of its options go unheeded."""
        result = convert(self)
        self.options.refuse_unread()
        return result

    def tensor(self, keyword: str) -> Value | None:
        """What the call gives under this keyword."""
        match self.keywords.get(keyword):
            case None:
                return None
            case Tensor(value):
                return value
            case other:
                raise spec_error(f"its {keyword} is {quoted(other)}, but should be what a layer computes")

    def weight(self, role: str, shape: Shape) -> Array:
        stored, arrays = self.layer.weights[role], self.conversion.arrays
        if stored.shape != shape:
            raise spec_error(f"its {role} has shape {list(stored.shape)}, but should have {list(shape)}")
        if stored.dtype.kind != "f":
            raise spec_error(f"its {role} is quantized to {stored.dtype.name}; save the model in float32")
        if stored not in arrays:
            arrays[stored] = hdf5.values(stored).astype(self.draft.dtype, copy=False)
        return arrays[stored]

    @property
    def budget(self) -> Budget:
        return self.conversion.budget

    def filled(self, shape: Shape, number: float, name: str | None = None) -> Value:
        self.budget.constants(shape)
        return self.draft.constant(np.full(shape, number), name)

    def taken(self, x: Value, axis: int, count: int, cell: Callable[[Array], Any]) -> Value:
        """`x` with `count` cells along an axis. `cell` tells from their places which of the old ones they are."""
        self.budget.indices(count)
        return self.draft.take(x, cell(np.arange(count)), axis, self.name)

    def repeated(self, x: Value, axis: int, times: int) -> Value:
        """With each cell so many times in a row."""
        return self.taken(x, axis, x.shape[axis] * times, lambda place: place // times) if times > 1 else x

    def bias(self, units: int) -> Any:
        return self.options.flag("use_bias", True) and self.weight("bias", (units,))

    def affine(self, shape: Shape, names: tuple[str, str] = ("gamma", "beta")) -> dict[str, Array]:
        """A normalization's gamma and beta, as far as it has them, flat and under these names."""
        self.options.pass_over("scale", "center")
        roles = zip(names, ("gamma", "beta"), strict=True)
        return {
            name: np.reshape(self.weight(role, shape), math.prod(shape))
            for name, role in roles
            if role in self.layer.weights
        }


Result = Value | Tensor | Sequence[Value | Tensor]
"""A plain value gets its type and its mask by the rules for the layer's kind."""
Converter = Callable[[Site], Result]
