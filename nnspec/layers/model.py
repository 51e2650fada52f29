"""The pydantic base of every part of a spec: frozen, closed to unknown keys, and plain in its messages."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_serializer, model_validator
from pydantic_core import CoreSchema, ErrorDetails, InitErrorDetails, PydanticCustomError, core_schema

from nnspec.errors import Location, quoted, suggestion
from nnspec.wording import first_few

_MOST_ERRORS_KEPT = 200
_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "keys and values",
    "finite_number": "a finite number",
    "float_type": "a number",
    "int_type": "a whole number",
    "model_type": "keys and values",
    "string_type": "text",
    "tuple_type": "a list",
}


class Invalid(ValueError):
    """A validator's complaint about the part of its value at `location`."""

    def __init__(self, cause: str, *location: str | int) -> None:
        super().__init__(cause)
        self.location = location


def expected(what: str, value: object, *location: str | int) -> Invalid:
    hint = ""
    if isinstance(value, str):
        words = value.replace("−", "-").split()
        if words and all(word.strip("+-.0123456789eE") == "" and word.strip("+-.eE") for word in words):
            hint = "; put commas between numbers" if words[1:] else "; write a number without quotes"
    kind = list if isinstance(value, np.ndarray) and value.ndim else type(value)
    found = {dict: "keys and values", list: "a list", type(None): "nothing"}.get(kind)
    found = str(value).lower() if isinstance(value, bool) else found or quoted(value)
    return Invalid(f"expected {what}, not {found}{hint}", *location)


def one_of(value: object, known: Collection[str], what: str, *location: str | int) -> str:
    if not isinstance(value, str):
        raise expected(f"the name of {'an' if what[0] in 'aeiou' else 'a'} {what}", value, *location)
    if value not in known:
        # Between two choices, the nearer is a mere guess.
        if len(known) == 2:
            fix = f"use {' or '.join(known)}"
        elif meant := misspelt(value, known):
            fix = f"did you mean {meant!r}?"
        else:
            fix = f"choose from {first_few(list(known), 24)}"
        raise Invalid(f"unknown {what} {quoted(value)}; {fix}", *location)
    return value


def misspelt(word: str, known: Iterable[str]) -> str | None:
    """The name of which `word` is another spelling or a slip of the fingers.

    A name that is merely alike is another function: `sign` is no `softsign`, and `relu6` no `relu`.
    """
    import difflib

    folded = re.sub(r"[\W_]|[12]d$", "", word[:100].casefold())
    names = {name.replace("_", ""): name for name in known}
    swapped = [name for name in names if sorted(name) == sorted(folded)]
    longer = [name for name in names if len(name) > 4 and name not in folded[1:]]
    found = swapped or difflib.get_close_matches(folded, longer, n=1, cutoff=0.82)
    return names[found[0]] if found else None


@dataclass(frozen=True)
class Parsed:
    """Annotates a field that has several spellings.

    One function reads them all, so that a mistake gives one message and not one for each branch of a union.
    """

    parse: Callable[[Any], Any]
    spellings: Callable[[], Any]
    """The type that the JSON Schema shows. It is a function so that nothing is built until then."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.parse)

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: Any) -> Any:
        return handler.generate_json_schema.generate_inner(TypeAdapter(self.spellings()).core_schema)


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        populate_by_name=True,
        allow_inf_nan=False,
        defer_build=True,
        protected_namespaces=(),
    )

    def written(self) -> Any:
        """What a file would hold: the fields that were given, each in its shortest spelling."""
        given = self.model_fields_set
        fields = {field.alias or name: getattr(self, name) for name, field in self._fields() if name in given}
        fields.update(self.model_extra or {})
        return {key: written(value) for key, value in fields.items() if value is not None}

    @classmethod
    def _fields(cls) -> Iterable[tuple[str, Any]]:
        return cls.__pydantic_fields__.items()

    @model_serializer
    def _serialize(self) -> Any:
        return with_lists(self.written())

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and bool(self.model_dump() == other.model_dump())

    @model_validator(mode="wrap")
    @classmethod
    def _reword(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        try:
            return validate(data)
        except ValidationError as error:
            keys = [field.alias or name for name, field in cls._fields()]
            errors = [_reworded(found, keys) for found in error.errors()[:_MOST_ERRORS_KEPT]]
            raise ValidationError.from_exception_data(cls.__name__, errors) from None


def written(value: Any) -> Any:
    if isinstance(value, Model):
        return value.written()
    if isinstance(value, dict):
        return {key: written(item) for key, item in value.items()}
    return [written(item) for item in value] if isinstance(value, tuple) else value


def with_lists(data: Any) -> Any:
    """`data` with nested lists in place of arrays."""
    if isinstance(data, Mapping):
        return {key: with_lists(value) for key, value in data.items()}
    if isinstance(data, list):
        return [with_lists(item) for item in data]
    return data.tolist() if isinstance(data, np.ndarray) else data


def _reworded(error: ErrorDetails, keys: list[str]) -> InitErrorDetails:
    location: Location = error["loc"]
    raised = error.get("ctx", {}).get("error")
    if error["type"] in _EXPECTED:
        raised = expected(_EXPECTED[error["type"]], error["input"])
    if isinstance(raised, Invalid):
        cause, location = str(raised), (*location, *raised.location)
    elif error["type"] in ("extra_forbidden", "invalid_key"):
        cause = f"unknown key; {suggestion(location[-1], keys)}"
    elif error["type"] == "missing":
        cause = "this key is required; add it"
    elif error["msg"].startswith("Input should be"):
        cause = f"{error['msg'].replace('Input should be', 'must be')}, not {quoted(error['input'])}"
    else:
        cause = error["msg"]
    return {"type": PydanticCustomError("spec", "{cause}", {"cause": cause}), "loc": location, "input": None}
