"""Parameters whose shape no input settles: those of a `constant` and of a `formula`."""

from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, TypeAdapter

from nnspec.ir.names import OUT, PRE
from nnspec.layers.fields import Name, integers
from nnspec.layers.model import Invalid, Model, Parsed
from nnspec.layers.parameter import Parameter
from nnspec.typing import Shape

Lengths = Annotated[Shape, Parsed(lambda value: integers(value, 1), lambda: int | list[int])]
_PARAMETER: TypeAdapter[Any] = TypeAdapter(Parameter)


class Shaped(Model):
    """A number or an initializer that fills an array of a stated shape."""

    shape: Lengths
    value: Parameter


def shape_of(given: Any) -> Shape:
    return given.shape if isinstance(given, Shaped | np.ndarray) else (1,)


def _entry(value: Any) -> Any:
    if isinstance(value, dict) and "shape" in value and "value" not in value:
        raise Invalid("state a shape beside the value, as in {value: normal, shape: [3]}", "shape")
    if isinstance(value, Shaped) or (isinstance(value, dict) and "value" in value):
        return Shaped.model_validate(value)
    return _PARAMETER.validate_python(value)


def _free_names(parameters: dict[str, Any]) -> dict[str, Any]:
    for name in (PRE, OUT, "grad"):
        if name in parameters:
            raise Invalid(f"{name!r} is taken by the trace; choose another name", name)
    return parameters


NamedParameters = Annotated[
    dict[Name, Annotated[Any, Parsed(_entry, lambda: Parameter | Shaped)]], AfterValidator(_free_names)
]
