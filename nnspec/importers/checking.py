"""Checking a foreign layer as soon as it is read, so that a mistake or a limit is blamed on it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import ValidationError

from nnspec import limits
from nnspec.errors import Problem, SpecError, spec_error
from nnspec.importers.entries import placeholder
from nnspec.ir.memory import View
from nnspec.ir.names import OUT
from nnspec.layers import kind
from nnspec.layers.integers.fields import Quantization
from nnspec.layers.layer import Context, Layer
from nnspec.layers.lowering import lower_layer
from nnspec.typing import DType, Shape

T = TypeVar("T")


class Checked(NamedTuple):
    layer: Layer
    """With every option spelled out."""
    parts: dict[str, Shape]
    quantized: Quantization | None


class Checker:
    def __init__(self, dtype: DType, rounding: str | None) -> None:
        self._dtype, self._rounding = dtype, rounding
        self._arrays: set[tuple[int, int]] = set()
        self._parameters = 0

    def __call__(
        self,
        type: str,
        fields: Mapping[str, Any],
        sources: Sequence[tuple[Shape, Quantization | None]],
        named_sources: int,
    ) -> Checked:
        given = self._layer(type, fields)
        shapes = {placeholder(place): shape for place, (shape, _) in enumerate(sources)}
        hows = {placeholder(place): how for place, (_, how) in enumerate(sources)}
        order = tuple(shapes)[: len(sources) - named_sources]
        if named_sources:
            order = given.model_copy(update={"from_": order or None}).sources(None, shapes)
        context = Context(type, self._dtype, "out_in")
        layer = given.resolved(context, [shapes[name] for name in order])
        context.rounding = self._rounding
        dtypes = {name: np.dtype(how.dtype) if how else self._dtype for name, how in hows.items()}
        inputs = [View.new(type, shapes[name], dtypes[name]) for name in order]
        quantized = lower_layer(layer, context, inputs, [hows[name] for name in order])
        limits.ROW_VALUES.check(context.parts[OUT].size, "its output")
        for field, slot in context.slots.items():
            values = layer.given_parameters()[field]
            if isinstance(values, np.ndarray) and values.shape != slot.shape:
                read = " and ".join(str(list(shape)) for shape in shapes.values())
                cause = f"has shape {list(values.shape)}, but an input of {read} needs"
                raise spec_error(f"{cause} {list(slot.shape)}", field)
        return Checked(layer, {part: view.shape for part, view in context.parts.items()}, quantized)

    def _layer(self, type: str, fields: Mapping[str, Any]) -> Layer:
        own = fields.get("parameters") or {field: fields.get(field) for field in kind(type).parameter_fields}
        for array in (array for array in own.values() if isinstance(array, np.ndarray)):
            key = (array.__array_interface__["data"][0], array.size)
            # A shared array counts once, unless it may be one number throughout, which is never tied.
            if key not in self._arrays or not array.size or array.flat[0] == array.flat[-1]:
                self._arrays.add(key)
                self._parameters += array.size
        limits.PARAMETERS.check(self._parameters, "the network up to here")
        # Validation copies an array, so sound ones pass it by: nothing is allocated before all are counted.
        sound = {field: array for field, array in own.items() if _is_sound(array)}
        zeros = dict.fromkeys(sound, 0.0)
        spare = {"parameters": own | zeros} if fields.get("parameters") else zeros
        return validated(kind(type).model_validate, {"type": type, **fields, **spare}).with_parameters(sound)


def validated(validate: Callable[[Any], T], data: Any) -> T:
    try:
        return validate(data)
    except ValidationError as error:
        raise SpecError(*(Problem(found["msg"], found["loc"]) for found in error.errors())) from None
    except ValueError as error:
        raise spec_error(str(error)) from None


def _is_sound(values: Any) -> bool:
    floats = isinstance(values, np.ndarray) and values.dtype in (np.float32, np.float64)
    return bool(floats and values.ndim and values.size and np.isfinite(values).all())
