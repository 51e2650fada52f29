"""A choice with options: `{type: NAME, option: value}`, or the bare `NAME` for its defaults."""

from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from nnspec.layers.model import Invalid, Model, Parsed, one_of


class Choice(Model):
    what: ClassVar[str]
    defaults: ClassVar[Mapping[str, Mapping[str, float]]]
    """For each name, the options that it takes."""

    common: ClassVar[tuple[str, ...]] = ("type",)
    """The keys that every name takes."""

    type: str

    @property
    def options(self) -> dict[str, Any]:
        """Every option of this type, given or not."""
        values = ((key, getattr(self, key), default) for key, default in self.defaults[self.type].items())
        return {key: default if given is None else given for key, given, default in values}

    def written(self) -> Any:
        fields = super().written()
        return fields if len(fields) > 1 else self.type

    def __str__(self) -> str:
        changed = [
            f"{key} {value:g}" for key, value in self.options.items() if getattr(self, key) is not None
        ]
        return f"{self.type} ({', '.join(changed)})" if changed else self.type

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        taken = self.defaults[self.type]
        for key, _ in self._fields():
            if key not in self.common and key not in taken and getattr(self, key) is not None:
                raise Invalid(f"{self.type} has no such option; it takes {', '.join(taken) or 'none'}", key)
        return self

    @classmethod
    def canonical(cls, name: Any) -> str:
        return one_of(name, cls.defaults, cls.what)

    @classmethod
    def parse(cls, value: Any) -> Self:
        if isinstance(value, dict | cls):
            return cls.model_validate(value)
        bare: Self = _bare(cls, cls.canonical(value))
        return bare

    @classmethod
    def field(cls, names: tuple[str, ...]) -> Parsed:
        return Parsed(cls.parse, lambda: Literal[names] | cls)


@cache
def _bare(choice: Any, name: str) -> Any:
    return choice.model_construct(type=name)
