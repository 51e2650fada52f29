"""Groups of layers that repeat, and the plain list of layers that a spec stands for."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from string import Template
from typing import Annotated, Any, Literal, NamedTuple, Union

from pydantic import Field

from nnspec import limits
from nnspec.errors import Location, quoted
from nnspec.ir.names import INPUT, with_owner
from nnspec.layers import kind, kind_names
from nnspec.layers.activation import ACTIVATION_NAMES
from nnspec.layers.fields import Count, Name
from nnspec.layers.layer import Layer, Reference
from nnspec.layers.model import Invalid, Model, Parsed, expected, misspelt, one_of
from nnspec.layers.parameter import FileReference


def _entry(value: Any) -> "Layer | Block":
    if isinstance(value, Layer | Block):
        return value
    if isinstance(value, str):
        _refuse_activation(value)
    if not isinstance(value, dict):
        raise expected("a layer, such as {units: 3, activation: relu}", value)
    for key, meant in () if "type" in value else (("formula", "formula"), ("layers", "block")):
        if key in value:
            raise Invalid(f"unknown key, since a layer without a type is dense; add `type: {meant}`", key)
    type_name = _type_of(value)
    if type_name == "block":
        return Block.model_validate(value)
    if isinstance(type_name, str) and type_name not in kind_names():
        _refuse_activation(type_name, "type")
    return kind(one_of(type_name, (*kind_names(), "block"), "layer type", "type")).model_validate(value)


def _type_of(fields: Mapping[str, Any]) -> Any:
    return fields.get("type", "dense")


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


class Block(Model):
    """Layers that stand `repeat` times in a row. Inside, `input` is what a turn is given."""

    type: Literal["block"] = "block"
    name: Name | None = None
    from_: Reference | None = Field(None, alias="from")
    repeat: Count = 1
    counter: Name = "turn"
    """What the turn's number, from 0, is called in the file names and keys inside: `$turn`."""
    layers: tuple[Annotated[Any, Parsed(_entry, lambda: _any_layer() | dict[str, Any])], ...] = Field(
        min_length=1
    )

    def written(self) -> Any:
        return {"type": self.type} | dict(super().written())


Entry = Annotated[Layer | Block, Parsed(_entry, lambda: _any_layer() | Block)]


class Placed(NamedTuple):
    """A layer in the plain list. All that it refers to is called by its name there."""

    name: str
    layer: Layer
    location: Location
    """Where it stands in the spec."""
    previous: str | None
    """What it reads if it does not say."""


def layer_names(entries: Sequence[Any]) -> list[str]:
    """Each entry's own name, or else its type and its place among that type. They need not be valid yet."""
    seen: Counter[str] = Counter()
    names = []
    for entry in entries:
        fields = vars(entry) if isinstance(entry, Model) else entry if isinstance(entry, dict) else {}
        type_name, name = _type_of(fields), fields.get("name")
        is_known = isinstance(type_name, str) and (type_name in kind_names() or type_name == "block")
        type_name = type_name if is_known else "layer"
        seen[type_name] += 1
        names.append(name if isinstance(name, str) and name else f"{type_name}{seen[type_name]}")
    return names


def place(entries: Sequence[Layer | Block], first: str | None) -> tuple[list[Placed], dict[str, str]]:
    """The plain list, whose first layer reads `first`; and for each block, the layer that its name stands for."""
    limits.LAYERS.check(_total(entries, lambda layer: 1), "layers")
    limits.STEPS.check(_total(entries, lambda layer: layer.fewest_steps), "layers")
    blocks: dict[str, str] = {}
    return list(_expand(entries, ("layers",), first, "", blocks, {})), blocks


def _total(entries: Sequence[Layer | Block], count: Callable[[Layer], int]) -> int:
    return sum(
        each.repeat * _total(each.layers, count) if isinstance(each, Block) else count(each)
        for each in entries
    )


def _expand(
    entries: Sequence[Layer | Block],
    location: Location,
    previous: str | None,
    prefix: str,
    meant: dict[str, str],
    turns: Mapping[str, int],
) -> Iterator[Placed]:
    """`meant` has the names that stand for others here, and gains those of the entries."""

    def rename(reference: str) -> str:
        return with_owner(reference, lambda owner: meant.get(owner, owner))

    for index, (entry, name) in enumerate(zip(entries, layer_names(entries), strict=True)):
        if isinstance(entry, Layer):
            layer = _in_turn(entry, rename, turns) if meant or turns else entry
            yield Placed(prefix + name, layer, (*location, index), previous)
            previous = prefix + name
        else:
            previous = rename(entry.from_) if entry.from_ else previous
            for turn in range(entry.repeat):
                inside = meant | ({INPUT: previous} if previous else {})
                counters = {**turns, entry.counter: turn}
                where = (*location, index, "layers")
                for placed in _expand(
                    entry.layers, where, previous, f"{prefix}{name}_{turn}_", inside, counters
                ):
                    yield placed
                previous = placed.name
        if previous and previous != name:
            meant[name] = previous


def _in_turn(layer: Layer, rename: Callable[[str], str], turns: Mapping[str, int]) -> Layer:
    def counted(text: str | None) -> str | None:
        return text and Template(text).safe_substitute(turns)

    references = {
        field: given.model_copy(update={key: counted(getattr(given, key)) for key in ("file", "key")})
        for field, given in layer.given_parameters().items()
        if isinstance(given, FileReference) and turns
    }
    return layer.with_parameters(references).renamed(rename)
