"""The two ends of a network: the input's shape, and names for the values that go in and come out."""

import math
import unicodedata
from typing import Annotated, Any, Self

from pydantic import model_validator

from nnspec.errors import quoted
from nnspec.layers.fields import integers, text
from nnspec.layers.model import Invalid, Model, Parsed, expected
from nnspec.typing import Shape


def _names(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        raise expected("a list of names", value)
    names: dict[str, None] = {}
    for index, item in enumerate(value):
        name = unicodedata.normalize("NFC", text(item, index))
        if not name.strip():
            raise Invalid("a name cannot be blank", index)
        if name in names:
            raise Invalid(f"{quoted(name)} stands twice; each value needs its own name", index)
        names[name] = None
    return tuple(names)


Names = Annotated[tuple[str, ...], Parsed(_names, lambda: list[str | float | bool])]


class Input(Model):
    """One row's shape, without a batch axis, and a name for each of its values."""

    shape: Annotated[Shape, Parsed(lambda value: integers(value, 1), lambda: int | list[int])] = ()
    names: Names | None = None

    @model_validator(mode="after")
    def _check_count(self) -> Self:
        if not self.shape and not self.names:
            raise Invalid("give a shape, names, or both")
        if self.shape and self.names is not None and len(self.names) != math.prod(self.shape):
            raise Invalid(f"has {len(self.names)} name(s) for {math.prod(self.shape)} values", "names")
        return self

    @property
    def row_shape(self) -> Shape:
        return self.shape or (len(self.names or ()),)

    def written(self) -> Any:
        shape = self.row_shape[0] if len(self.row_shape) == 1 else list(self.row_shape)
        return {"shape": shape, "names": list(self.names)} if self.names else shape


def _input(value: Any) -> Input:
    if isinstance(value, dict | Input):
        return Input.model_validate(value)
    if (
        isinstance(value, list | tuple)
        and value
        and not isinstance(value[0], list | dict)
        and str(value[0]) in ("None", "-1")
    ):
        raise Invalid("a shape has no batch axis; leave out the first entry", 0)
    return Input.model_construct(shape=integers(value, 1))


InputField = Annotated[Input, Parsed(_input, lambda: int | list[int] | Input)]


class Output(Model):
    """A name for each value of the last layer."""

    names: Names
