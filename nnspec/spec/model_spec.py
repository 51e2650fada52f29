"""A whole spec."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import ValidationError

from nnspec import limits
from nnspec.errors import Location, Problem, SpecError, spec_error
from nnspec.layers.fields import Layout, Text, choice, integer
from nnspec.layers.integers.fields import Rounding
from nnspec.layers.model import Model, Parsed, expected
from nnspec.layers.parameter import Initializer, Spread
from nnspec.spec.blocks import Entry, layer_names
from nnspec.spec.ends import Input, InputField, Inputs, Loss, Output, Outputs
from nnspec.spec.recipe import Recipe
from nnspec.spec.record import Record

FORMAT_VERSION = 2


def _on_demand(model: type[Model]) -> Parsed:
    """A part that most specs lack, so its validator is built only when one has it."""
    return Parsed(model.model_validate, lambda: model)


class Init(Model):
    """What dense and conv layers start from when they give nothing themselves."""

    weights: Spread = Initializer.parse("glorot_uniform")
    bias: Spread = Initializer.parse("zeros")


class ModelSpec(Model):
    """A neural network. The arguments are the keys of a spec file; mistakes raise one `SpecError`."""

    nnspec: Annotated[int, Parsed(lambda value: integer(value, 1), lambda: Literal[1, 2])] = 1
    name: Text | None = None
    description: Text | None = None
    source: Text | None = None
    license: Text | None = None
    dtype: Annotated[Literal["float64", "float32"], choice("dtype", "float64", "float32")] = "float64"
    rounding: Rounding | None = None
    seed: Annotated[int, Parsed(lambda value: integer(value, 0, 2**64 - 1), lambda: int)] | None = None
    layout: Annotated[Layout, choice("layout", "out_in", "in_out")] | None = None
    init: Annotated[Init, _on_demand(Init)] = Init.model_construct()
    input: InputField | None = None
    inputs: Inputs | None = None
    layers: tuple[Entry, ...]
    output: Annotated[Output, _on_demand(Output)] | None = None
    outputs: Outputs | None = None
    loss: Loss | None = None
    train: Annotated[Recipe, _on_demand(Recipe)] | None = None
    record: Annotated[Record, _on_demand(Record)] | None = None

    def __init__(self, /, **data: Any) -> None:
        version, layers = data.get("nnspec"), data.get("layers")
        if type(version) is int and version > FORMAT_VERSION:
            cause = f"the spec has format version {version}, and this nnspec reads up to {FORMAT_VERSION}"
            raise spec_error(f"{cause}; upgrade nnspec", "nnspec")
        if not isinstance(layers, list | tuple):
            layers = []
        limits.LAYERS.check(_written_layers(layers, limits.LAYERS.most), "layers")
        given = {key for key, value in data.items() if value is not None}
        problems = [
            Problem(f"stands in place of `{one}`; remove one of them", (f"{one}s",))
            for one in ("input", "output")
            if {one, f"{one}s"} <= given
        ]
        if given.isdisjoint(("input", "inputs")):
            problems.append(Problem("this key is required; add it", ("input",)))
        try:
            super().__init__(**data)
        except ValidationError as error:
            problems += (_problem(found["msg"], found["loc"], layers) for found in error.errors())
        if problems:
            raise SpecError(*problems)

    @property
    def every_input(self) -> Mapping[str | None, Input]:
        """By name, which a lone `input` does not have."""
        return {None: self.input} if self.input else dict((self.inputs or {}).items())

    @property
    def has_free_lengths(self) -> bool:
        return any(None in given.shape for given in self.every_input.values())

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


def _written_layers(entries: Sequence[Any], most: int) -> int:
    """With those in blocks, which aliases can multiply. Counting stops once there are too many."""
    count = len(entries)
    for entry in entries:
        if (
            count <= most
            and isinstance(entry, dict)
            and isinstance(inner := entry.get("layers"), list)
            and inner
        ):
            count += _written_layers(inner, most - count + 1) - 1
    return count


def _problem(cause: str, location: Location, layers: Sequence[Any]) -> Problem:
    """With the name of the layer that it lies in, inside any blocks."""
    names, rest = [], location
    while len(rest) > 1 and rest[0] == "layers" and isinstance(layers, list | tuple) and layers:
        names.append(layer_names(layers)[int(rest[1])])
        entry, rest = layers[int(rest[1])], rest[2:]
        layers = entry.get("layers", ()) if isinstance(entry, dict) else ()
    return Problem(cause, location, " in ".join(reversed(names))[:200] or None)
