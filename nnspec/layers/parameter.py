"""How a spec gives a parameter: as numbers, as an initializer, or in a file."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from nnspec.layers.choice import Choice
from nnspec.layers.fields import NotNegative, Number, Text, number, numbers
from nnspec.layers.model import Invalid, Model, Parsed, expected
from nnspec.numerics import seeded
from nnspec.typing import Array, DType

Fans = tuple[int, int]
"""How many values feed one neuron, and how many one input feeds."""

_FAN_SCALED = [f"{rule}_{shape}" for rule in ("glorot", "he", "lecun") for shape in ("uniform", "normal")]
_DEFAULTS: dict[str, dict[str, float]] = {
    "zeros": {},
    "ones": {},
    "uniform": {"low": -1.0, "high": 1.0},
    "normal": {"mean": 0.0, "std": 1.0},
    **{name: {} for name in _FAN_SCALED},
}
INITIALIZER_NAMES = tuple(_DEFAULTS)


class Initializer(Choice):
    """Values drawn from the spec's seed."""

    what: ClassVar = "initializer"
    defaults: ClassVar = _DEFAULTS

    type: Annotated[str, Parsed(lambda name: Initializer.canonical(name), lambda: Literal[INITIALIZER_NAMES])]
    low: Number | None = None
    high: Number | None = None
    mean: Number | None = None
    std: NotNegative | None = None

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.type == "uniform" and self.options["low"] > self.options["high"]:
            raise Invalid("low ({low:g}) is above high ({high:g}); swap them".format(**self.options))
        return self

    @property
    def is_random(self) -> bool:
        return self.type not in ("zeros", "ones")

    @property
    def needs_fans(self) -> bool:
        return self.type in _FAN_SCALED

    def draw(self, key: int, count: int, fans: Fans | None, dtype: DType) -> Array:
        """The first `count` values of the stream with this key."""
        if not self.is_random:
            return np.full(count, self.type == "ones", dtype)
        first, second = self._scaled(fans) if fans and self.needs_fans else self.options.values()
        draw = seeded.uniform if self.type.endswith("uniform") else seeded.normal
        with np.errstate(all="ignore"):
            return draw(key, count, first, second, dtype)

    def _scaled(self, fans: Fans) -> tuple[float, float]:
        rule, shape = self.type.split("_")
        variance = {"glorot": 2 / sum(fans), "he": 2 / fans[0], "lecun": 1 / fans[0]}[rule]
        limit = math.sqrt(3 * variance)
        return (-limit, limit) if shape == "uniform" else (0.0, math.sqrt(variance))


class FileReference(Model):
    """An array in a .npy, .npz or .safetensors file inside the spec's folder."""

    file: Text
    key: Text | None = None


Given = float | Array | Initializer | FileReference


def _spread(value: Any) -> float | Initializer:
    if isinstance(value, dict | Initializer) or (isinstance(value, str) and value[:1].isalpha()):
        return Initializer.parse(value)
    return number(value)


def _parameter(value: Any) -> Given:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, list | tuple | np.ndarray):
        return numbers(value)
    if isinstance(value, FileReference) or (isinstance(value, dict) and value.keys() & {"file", "key"}):
        return FileReference.model_validate(value)
    if isinstance(value, bool):
        raise expected("numbers, an initializer or a file", value)
    return _spread(value)


def _spread_spellings() -> Any:
    return float | Literal[INITIALIZER_NAMES] | Initializer


def _spellings() -> Any:
    return _spread_spellings() | list[Any] | FileReference


Spread = Annotated[float | Initializer, Parsed(_spread, _spread_spellings)]
"""A way to fill an array of any shape."""
Parameter = Annotated[Given, Parsed(_parameter, _spellings)]
Bias = Annotated[
    Given | Literal[False],
    Parsed(
        lambda value: False if value is False else _parameter(value), lambda: _spellings() | Literal[False]
    ),
]
