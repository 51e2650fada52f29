"""A whole spec."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, Union

from pydantic import ValidationError

from nnspec import limits
from nnspec.errors import Location, Problem, SpecError, quoted, spec_error
from nnspec.layers import kind, kind_names
from nnspec.layers.activation import ACTIVATION_NAMES
from nnspec.layers.fields import Layout, Text, choice, integer
from nnspec.layers.layer import Layer
from nnspec.layers.model import Invalid, Model, Parsed, expected, misspelt, one_of
from nnspec.layers.parameter import Initializer, Spread
from nnspec.spec.ends import InputField, Output
from nnspec.spec.recipe import Recipe
from nnspec.spec.record import Record

FORMAT_VERSION = 1
LOSS_NAMES = ("mse", "half_sse", "mae", "cross_entropy", "binary_cross_entropy")


def _layer(value: Any) -> Layer:
    if isinstance(value, Layer):
        return value
    if isinstance(value, str):
        _refuse_activation(value)
    if not isinstance(value, dict):
        raise expected("a layer, such as {units: 3, activation: relu}", value)
    type_name = value.get("type", "dense")
    if isinstance(type_name, str) and type_name not in kind_names():
        _refuse_activation(type_name, "type")
    return kind(one_of(type_name, kind_names(), "layer type", "type")).model_validate(value)


def _refuse_activation(word: str, *location: str) -> None:
    """Other frameworks make a layer of each activation."""
    meant = misspelt(word, ACTIVATION_NAMES)
    if meant == "linear":  # PyTorch's word for a dense layer.
        raise Invalid(f"unknown layer type {quoted(word)}; did you mean 'dense'?", *location)
    if meant:
        raise Invalid(
            f"{meant} is an activation, not a layer type; add `activation: {meant}` to the layer before it, "
            f"or write `{{type: activation, activation: {meant}}}`",
            *location,
        )


def _any_layer() -> Any:
    return Union[tuple(map(kind, kind_names()))]  # noqa: UP007


def _on_demand(model: type[Model]) -> Parsed:
    """A part that most specs lack, so its validator is built only when one has it."""
    return Parsed(model.model_validate, lambda: model)


class Init(Model):
    """What dense and conv layers start from when they give nothing themselves."""

    weights: Spread = Initializer.parse("glorot_uniform")
    bias: Spread = Initializer.parse("zeros")


class ModelSpec(Model):
    """A neural network. The arguments are the keys of a spec file; mistakes raise one `SpecError`."""

    nnspec: Annotated[int, Parsed(lambda value: integer(value, 1), lambda: Literal[1])] = FORMAT_VERSION
    name: Text | None = None
    description: Text | None = None
    dtype: Annotated[Literal["float64", "float32"], choice("dtype", "float64", "float32")] = "float64"
    seed: Annotated[int, Parsed(lambda value: integer(value, 0, 2**64 - 1), lambda: int)] | None = None
    layout: Annotated[Layout, choice("layout", "out_in", "in_out")] | None = None
    init: Annotated[Init, _on_demand(Init)] = Init.model_construct()
    input: InputField
    layers: tuple[Annotated[Layer, Parsed(_layer, _any_layer)], ...]
    output: Annotated[Output, _on_demand(Output)] | None = None
    loss: Annotated[str, choice("loss", *LOSS_NAMES)] | None = None
    train: Annotated[Recipe, _on_demand(Recipe)] | None = None
    record: Annotated[Record, _on_demand(Record)] | None = None

    def __init__(self, /, **data: Any) -> None:
        version, layers = data.get("nnspec"), data.get("layers")
        if type(version) is int and version > FORMAT_VERSION:
            cause = f"the spec has format version {version}, and this nnspec reads up to {FORMAT_VERSION}"
            raise spec_error(f"{cause}; upgrade nnspec", "nnspec")
        if not isinstance(layers, list | tuple):
            layers = []
        limits.LAYERS.check(len(layers), "layers")
        try:
            super().__init__(**data)
        except ValidationError as error:
            names = layer_names(layers)
            raise SpecError(
                *(_problem(found["msg"], found["loc"], names) for found in error.errors())
            ) from None

    @classmethod
    def from_data(cls, data: Any) -> Self:
        """The spec that a YAML or JSON document holds."""
        if not isinstance(data, Mapping):
            raise spec_error(f"{expected('keys such as input and layers', data)}; `nnspec new` prints a spec")
        return cls(**{str(key): value for key, value in data.items()})

    def replace(self, **changes: Any) -> Self:
        """A validated copy with other values for some keys. `None` removes a key.

        Unless a `record` is given, the copy keeps only the recorded values that the changes cannot affect.
        """
        fields = {name: getattr(self, name) for name in self.model_fields_set} | changes
        spec = type(self)(**{name: value for name, value in fields.items() if value is not None})
        if self.record is None or "record" in changes:
            return spec
        from nnspec.spec.changes import unaffected

        recorded = self.record.written()
        kept = unaffected(recorded, self, spec, changes)
        return spec if len(kept) == len(recorded) else spec.replace(record=kept or None)


def layer_names(layers: Sequence[Any]) -> list[str]:
    """Each layer's own name, or else its type and its place among that type. They need not be valid yet."""
    seen: Counter[str] = Counter()
    names = []
    for layer in layers:
        fields = vars(layer) if isinstance(layer, Layer) else layer if isinstance(layer, dict) else {}
        type_name, name = fields.get("type", "dense"), fields.get("name")
        type_name = type_name if isinstance(type_name, str) and type_name in kind_names() else "layer"
        seen[type_name] += 1
        names.append(name if isinstance(name, str) and name else f"{type_name}{seen[type_name]}")
    return names


def _problem(cause: str, location: Location, names: list[str]) -> Problem:
    in_layer = len(location) > 1 and location[0] == "layers" and names
    return Problem(cause, location, names[int(location[1])][:200] if in_layer else None)
