"""How a spec says what integers stand for."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import model_validator

from nnspec.arrays import rounded
from nnspec.layers.fields import Integer, choice, number
from nnspec.layers.model import Invalid, Model, Parsed
from nnspec.numerics.text import shortest

ROUNDINGS = ("tflite_micro", "litert_reference", "litert", "onnx")
Rounding = Annotated[str, choice("rounding", *ROUNDINGS)]


def _scale(value: Any) -> float:
    """Runtimes hold scales in float32. This keeps the shortest decimal for that number."""
    narrow = rounded(np.array(number(value)), np.dtype(np.float32))
    if not np.finfo(np.float32).tiny <= narrow < np.inf:
        raise Invalid(f"must be a float32 number above 0, not {value}")
    return float(shortest(narrow))


class Quantization(Model):
    """An integer q stands for scale · (q − zero_point)."""

    scale: Annotated[float, Parsed(_scale, lambda: float)]
    zero_point: Integer = 0
    dtype: Annotated[Literal["int8", "uint8"], choice("dtype", "int8", "uint8")] = "int8"

    @model_validator(mode="after")
    def _check_zero_point(self) -> Self:
        if not self.low <= self.zero_point <= self.high:
            raise Invalid(f"must be from {self.low} to {self.high} for {self.dtype}", "zero_point")
        return self

    @property
    def step(self) -> float:
        """The scale's exact value."""
        return float(np.float32(self.scale))

    @property
    def low(self) -> int:
        return int(np.iinfo(self.dtype).min)

    @property
    def high(self) -> int:
        return int(np.iinfo(self.dtype).max)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and dict(self) == dict(other)


QuantizationField = Annotated[Quantization, Parsed(Quantization.model_validate, lambda: Quantization)]
