"""The `record:` of a spec: a trace to check the network against."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from nnspec.layers.fields import NotNegative, Numbers, is_fraction, numbers, text
from nnspec.layers.model import Model, Parsed
from nnspec.typing import Array


def _values(value: Any) -> Array | tuple[str, ...]:
    """Numbers, or the names of classes."""
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list | tuple) and items and isinstance(items[0], str) and not is_fraction(items[0]):
        return tuple(text(name, index) for index, name in enumerate(items))
    return numbers(value)


def _target(value: Any) -> Array | tuple[str, ...]:
    """A class may have a name that looks like a fraction."""
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list | tuple) and items and all(isinstance(item, str) for item in items):
        return tuple(text(name, index) for index, name in enumerate(items))
    return _values(value)


Values = Annotated[Array | tuple[str, ...], Parsed(_values, lambda: float | str | list[Any])]


class Record(Model):
    """The inputs, and any other names of a trace. Without a tolerance they are checked bit for bit."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Values] = Field(init=False)

    tolerance: NotNegative | None = None
    input: Numbers | None = None
    target: Annotated[Array | tuple[str, ...], Parsed(_target, lambda: float | str | list[Any])] | None = None

    @property
    def values(self) -> dict[str, Array | tuple[str, ...]]:
        """By their names in a trace."""
        every = {"input": self.input, "target": self.target, **(self.model_extra or {})}
        return {name: values for name, values in every.items() if values is not None}
