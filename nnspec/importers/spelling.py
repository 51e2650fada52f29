"""A layer's fields as a person would write them: no defaults, the shortest numbers, and ties by name."""

import math
from typing import Any

import numpy as np

from nnspec.arrays import rounded
from nnspec.ir.names import qualified
from nnspec.layers.activation import Activation
from nnspec.layers.layer import Layer
from nnspec.layers.model import written
from nnspec.layers.parameter import SameAs
from nnspec.typing import Array, DType

_EXTENTS = ("kernel", "size", "stride", "dilation", "padding", "output_padding")


class Ties:
    """Parameters that are views of one array are one parameter."""

    def __init__(self, sure: bool) -> None:
        self._sure = sure
        self._owners: dict[tuple[Any, ...], str] = {}

    def applied(self, layer: Layer, name: str) -> Layer:
        ties, own = {}, {}
        for field, values in layer.given_parameters().items():
            if field in layer.fixed_fields or not isinstance(values, np.ndarray):
                continue
            # Exporters merge constants that are equal by chance, as fresh biases and gains are.
            if not self._sure and _is_uniform(values):
                continue
            if owner := self._owners.get(_identity(values)):
                ties[field] = SameAs(same_as=owner)
            elif values.ndim > 1 and (owner := self._owners.get(_identity(values.swapaxes(0, 1)))):
                ties[field] = SameAs(same_as=owner, transpose=True)
            else:
                own[_identity(values)] = qualified(name, field)
        self._owners |= own  # Only now, since a tie is to an earlier layer.
        return layer.with_parameters(ties)


def _identity(values: Array) -> tuple[Any, ...]:
    strides = [stride for stride, n in zip(values.strides, values.shape, strict=True) if n > 1]
    return values.__array_interface__["data"][0], values.dtype, values.shape, *strides


def _is_uniform(values: Array) -> bool:
    bits = values.view(f"u{values.itemsize}")
    return bool(bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all())


def shortest_fields(layer: Layer, dtype: DType) -> dict[str, Any]:
    """Options and parameters in their shortest spelling, without those that equal their default."""
    fields = {
        key: _extent(value) if key in _EXTENTS else _parameter(value, dtype, collapse=False)
        for key, value in layer.options().items()
    }
    if "size" in fields and fields["stride"] == fields["size"]:
        del fields["stride"]
    if layer.type == "attention":
        fields = {key: value for key, value in fields.items() if not _is_implied(layer, key)}
    for key in layer.parameter_fields:
        fields[key] = _parameter(getattr(layer, key), dtype, collapse=not key.endswith(("weights", "bias")))
    if layer.type == "formula":
        fields["parameters"] = layer.given_parameters() or None
    defaults = type(layer).model_fields
    fields = {
        key: written(value)
        for key, value in fields.items()
        if repr(written(defaults[key].default)) != _text(value)
    }
    if layer.quantized:
        fields["quantized"] = layer.quantized.written()
    if layer.activation != defaults["activation"].default:
        fields["activation"] = _activation(layer.activation, dtype)
    return fields


def _is_implied(attention: Any, option: str) -> bool:
    implied = {
        "scale": attention.scale == 1 / math.sqrt(attention.units // attention.heads),
        "value_units": attention.value_units == attention.units,
        "output_units": not isinstance(attention.output_weights, SameAs),
    }
    return bool(implied.get(option))


def _text(value: Any) -> str:
    """Text tells 0.0 from −0.0, which `==` does not."""
    return "" if isinstance(value, np.ndarray) else repr(value)


def _extent(value: Any) -> Any:
    """One number where all axes and both sides are alike."""
    if not isinstance(value, tuple):
        return value
    if all(isinstance(pair, tuple) and pair[0] == pair[1] for pair in value):
        value = tuple(before for before, _ in value)
    return value[0] if isinstance(value[0], int) and len(set(value)) == 1 else value


def _parameter(values: Any, dtype: DType, collapse: bool) -> Any:
    if collapse and isinstance(values, np.ndarray) and _is_uniform(values):
        values = float(values.flat[0])
    return _number(values, dtype) if isinstance(values, float) else values


def _number(value: float, dtype: DType) -> float:
    """The shortest decimal that is the same number in `dtype`: 0.2 for 0.20000000298."""
    exact = rounded(np.array(value), dtype)[()]
    short = float(str(exact))
    return short if np.isfinite(exact) and dtype.type(short) == exact else value


def _activation(activation: Activation, dtype: DType) -> Any:
    defaults = activation.defaults[activation.type]
    options = {
        key: value if key == "axis" else _number(value, dtype)
        for key, value in activation.options.items()
        if _number(value, dtype) != _number(defaults[key], dtype)
    }
    return {"type": activation.type, **options} if options else activation.type
