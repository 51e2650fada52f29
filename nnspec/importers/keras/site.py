"""One call of one layer: what its conversion works with."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.draft import Draft
from nnspec.importers.keras import hdf5
from nnspec.importers.keras.config import Layer
from nnspec.importers.keras.options import Options
from nnspec.importers.value import Value
from nnspec.typing import Array, Shape


@dataclass(frozen=True)
class Site:
    draft: Draft
    layer: Layer
    options: Options
    inputs: list[Value]
    name: str

    @property
    def x(self) -> Value:
        if len(self.inputs) != 1:
            raise spec_error(f"it takes one input, but is given {len(self.inputs)}")
        return self.inputs[0]

    @property
    def version(self) -> tuple[int, int]:
        return self.layer.writer.version

    def run(self, convert: "Converter") -> Value:
        """Convert it, and let none of its options go unheeded."""
        y = convert(self)
        self.options.refuse_unread()
        return y

    def weight(self, role: str, shape: Shape) -> Array:
        stored = self.layer.weights[role]
        if stored.shape != shape:
            raise spec_error(f"its {role} has shape {list(stored.shape)}, but should have {list(shape)}")
        if stored.dtype.kind != "f":
            raise spec_error(f"its {role} is quantized to {stored.dtype.name}; save the model in float32")
        return hdf5.values(stored).astype(self.draft.dtype, copy=False)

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


Converter = Callable[[Site], Value]
