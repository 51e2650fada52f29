"""The `record:` of a spec: a trace to check the network against."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from nnspec.layers.fields import NotNegative, Numbers, numbers, text
from nnspec.layers.model import Model, Parsed
from nnspec.typing import Array


def _target(value: Any) -> Array | tuple[str, ...]:
    if isinstance(value, str):
        return (text(value),)
    if isinstance(value, list | tuple) and any(isinstance(name, str) for name in value):
        return tuple(text(name, index) for index, name in enumerate(value))
    return numbers(value)


class Record(Model):
    """`input`, and any other names of a trace. Without a tolerance they are checked bit for bit."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Numbers] = Field(init=False)

    tolerance: NotNegative | None = None
    input: Numbers
    target: Annotated[Array | tuple[str, ...], Parsed(_target, lambda: float | str | list[Any])] | None = None
