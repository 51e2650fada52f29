"""How a spec gives a parameter: as numbers, as an initializer, or in a file."""

import builtins
import math
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from nnspec.layers.choice import Choice
from nnspec.layers.fields import Flag, NotNegative, Number, Text, integer, number, numbers, text
from nnspec.layers.model import Invalid, Model, Parsed, expected
from nnspec.numerics import seeded
from nnspec.typing import Array, DType, Shape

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
    common: ClassVar = ("type", "decimals")

    type: Annotated[str, Parsed(lambda name: Initializer.canonical(name), lambda: Literal[INITIALIZER_NAMES])]
    low: Number | None = None
    high: Number | None = None
    mean: Number | None = None
    std: NotNegative | None = None
    decimals: Annotated[int, Parsed(lambda value: integer(value, 0, 15), lambda: int)] | None = None
    """To how many places the draws are rounded, for sums on paper."""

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
        if self.decimals is None:
            return draw(key, count, first, second, dtype)
        wide, power = draw(key, count, first, second, np.dtype(np.float64)), float(10**self.decimals)
        with np.errstate(all="ignore"):
            return (np.rint(wide * power) / power + 0.0).astype(dtype)

    def _scaled(self, fans: Fans) -> tuple[float, float]:
        rule, shape = self.type.split("_")
        variance = {"glorot": 2 / sum(fans), "he": 2 / fans[0], "lecun": 1 / fans[0]}[rule]
        limit = math.sqrt(3 * variance)
        return (-limit, limit) if shape == "uniform" else (0.0, math.sqrt(variance))


def _slice_text(value: Any) -> str:
    found = text(value)
    try:
        _index(found)
    except (ValueError, TypeError):
        raise expected("whole numbers and ranges in quotes, such as ':, 0:768'", value) from None
    return found


def _index(written: str) -> tuple[int | slice, ...]:
    def part(one: str) -> int | slice:
        return slice(*(int(n) if n.strip() else None for n in one.split(":"))) if ":" in one else int(one)

    return tuple(map(part, written.split(",")))


class FileReference(Model):
    """An array in a file inside the spec's folder, or a part of one."""

    file: Text
    key: Text | None = None
    slice: Annotated[str, Parsed(_slice_text, lambda: str | int)] | None = None
    """As in NumPy's brackets, such as `:, 0:768`."""
    header: Flag | None = None
    """Whether a table's first row holds names, where the table does not show it."""

    @property
    def index(self) -> tuple[int | builtins.slice, ...]:
        return _index(self.slice) if self.slice is not None else ()


class SameAs(Model):
    """An earlier layer's parameter: one array, with one gradient. `transpose` swaps its first two axes."""

    same_as: Text
    transpose: Flag = False


Given = float | Array | Initializer | FileReference | SameAs


def serves_as(given: Shape, needed: Shape) -> bool:
    """A matrix of one row or one column serves as a list."""
    return given == needed or (len(needed) == 1 and given in ((1, *needed), (*needed, 1)))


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
    if isinstance(value, SameAs) or (isinstance(value, dict) and value.keys() & {"same_as", "transpose"}):
        return SameAs.model_validate(value)
    if isinstance(value, bool):
        raise expected("numbers, an initializer or a file", value)
    return _spread(value)


Fraction = Annotated[str, Field(pattern=r"^\S+ */ *\S+$")]


def _spread_spellings() -> Any:
    return float | Literal[INITIALIZER_NAMES] | Initializer


def _spellings() -> Any:
    return _spread_spellings() | list[Any] | FileReference | SameAs | Fraction


Spread = Annotated[float | Initializer, Parsed(_spread, _spread_spellings)]
"""A way to fill an array of any shape."""
Parameter = Annotated[Given, Parsed(_parameter, _spellings)]
Bias = Annotated[
    Given | Literal[False],
    Parsed(
        lambda value: False if value is False else _parameter(value), lambda: _spellings() | Literal[False]
    ),
]
