"""The ends of a network: its inputs' shapes, its outputs, and names for the values that go in and come out."""

import math
import unicodedata
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from nnspec.errors import quoted
from nnspec.layers.fields import choice, integers, name, text
from nnspec.layers.integers.fields import QuantizationField
from nnspec.layers.layer import Reference
from nnspec.layers.model import Invalid, Model, Parsed, expected
from nnspec.typing import FreeShape

LOSS_NAMES = ("mse", "half_sse", "mae", "cross_entropy", "binary_cross_entropy")
Loss = Annotated[str, choice("loss", *LOSS_NAMES)]


def _names(value: Any, may_be_blank: bool = False) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        raise expected("a list of names", value)
    names: dict[str, None] = {}
    for index, item in enumerate(value):
        label = unicodedata.normalize("NFC", text(item, index))
        if not (label if may_be_blank else label.strip()):
            raise Invalid("a name cannot be blank", index)
        if label in names:
            raise Invalid(f"{quoted(label)} stands twice; each value needs its own name", index)
        names[label] = None
    return tuple(names)


Names = Annotated[tuple[str, ...], Parsed(_names, lambda: list[str | float | bool])]


def _tokens(value: Any) -> tuple[str, ...]:
    return _names(
        list(unicodedata.normalize("NFC", value)) if isinstance(value, str) else value, may_be_blank=True
    )


def _shape(value: Any) -> FreeShape:
    if not isinstance(value, list | tuple):
        return integers(value, 1)
    if value and isinstance(value[0], str | int) and str(value[0]) in ("None", "-1"):
        raise Invalid(
            "a shape has no batch axis; leave out the first entry, or write null for a free length", 0
        )
    lengths = integers([1 if length is None else length for length in value], 1)
    return tuple(None if given is None else length for given, length in zip(value, lengths, strict=True))


class Input(Model):
    """One row's shape, without a batch axis, and a name for each of its values. `null` is a free length."""

    shape: Annotated[FreeShape, Parsed(_shape, lambda: int | list[int | None])] = ()
    names: Names | None = None
    tokens: Annotated[tuple[str, ...], Parsed(_tokens, lambda: str | list[str | float | bool])] | None = None
    """The words that the numbers 0, 1, 2 and so on stand for. Text gives one for each of its letters."""
    quantized: QuantizationField | None = None
    """It takes integers, which stand for this."""

    @model_validator(mode="after")
    def _check_count(self) -> Self:
        if not self.shape and not self.names:
            raise Invalid("give a shape, names, or both")
        if self.shape and self.names is not None:
            if None in self.shape:
                raise Invalid("an input of a free length cannot have a name for each value", "names")
            if len(self.names) != (size := math.prod(filter(None, self.shape))):
                raise Invalid(f"has {len(self.names)} name(s) for {size} values", "names")
        return self

    @property
    def row_shape(self) -> FreeShape:
        return self.shape or (len(self.names or ()),)

    def written(self) -> Any:
        lengths = self.row_shape
        shape = lengths[0] if len(lengths) == 1 and lengths[0] else list(lengths)
        lists = {key: list(words) for key, words in (("names", self.names), ("tokens", self.tokens)) if words}
        more = {**lists, **({"quantized": self.quantized.written()} if self.quantized else {})}
        return {"shape": shape, **more} if more else shape


def _input(value: Any) -> Input:
    if isinstance(value, dict | Input):
        return Input.model_validate(value)
    return Input.model_construct(shape=_shape(value))


InputField = Annotated[Input, Parsed(_input, lambda: int | list[int | None] | Input)]


class Output(Model):
    """A name for each value of the last layer."""

    names: Names


class NamedOutput(Model):
    """One of `outputs`: the layer whose values it is, a name for each of them, and its part of the loss."""

    from_: Reference = Field(alias="from")
    names: Names | None = None
    loss: Loss | None = None

    def written(self) -> Any:
        fields = super().written()
        return fields if len(fields) > 1 else self.from_


def _named_output(value: Any) -> NamedOutput:
    return NamedOutput.model_validate(value if isinstance(value, dict | NamedOutput) else {"from": value})


def _by_name(what: str, parse: Callable[[Any], Any], spellings: Callable[[], Any]) -> Parsed:
    def parse_all(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping) or not value:
            raise expected(f"a name for each {what}", value)
        found = {}
        for key, item in value.items():
            try:
                found[name(key)] = parse(item)
            except Invalid as error:
                raise Invalid(str(error), str(key), *error.location) from None
            except ValidationError as error:
                first = error.errors()[0]
                raise Invalid(first["msg"], str(key), *first["loc"]) from None
        if len(found) < len(value):
            raise Invalid(f"two {what}s have the same name")
        return found

    return Parsed(parse_all, spellings)


Inputs = Annotated[dict[str, Input], _by_name("input", _input, lambda: dict[str, InputField])]
Outputs = Annotated[
    dict[str, NamedOutput], _by_name("output", _named_output, lambda: dict[str, str | NamedOutput])
]
