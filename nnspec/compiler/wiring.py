"""Which layer reads which, and which are the outputs."""

from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from nnspec.compiler.problems import Problems
from nnspec.errors import Location, spec_error, suggestion
from nnspec.ir.names import INPUT, LOSS, OUTPUT, TARGET, Spelling, with_owner
from nnspec.layers.fields import LONGEST_NAME
from nnspec.spec.blocks import Block, Placed, layer_names, place
from nnspec.spec.model_spec import ModelSpec


class End(NamedTuple):
    """An output, whichever way the spec gives it."""

    key: str | None
    source: str
    labels: tuple[str, ...] | None
    loss: str | None
    location: Location


class Wiring(NamedTuple):
    layers: list[Placed]
    sources: list[tuple[str, ...]]
    """For each layer, the layers, parts of layers and inputs that it reads."""
    outputs: list[End]
    blocks: dict[str, str]
    """The layer that each block's name stands for."""


def wire(spec: ModelSpec) -> Wiring:
    if not spec.layers:
        raise spec_error("a network needs at least one layer", "layers")
    earlier = {key or INPUT: None for key in spec.every_input}
    before = next(iter(earlier)) if len(earlier) == 1 else None
    layers, blocks = place(spec.layers, before)
    problems, every, sources = Problems(), {placed.name for placed in layers}, []
    taken = {INPUT, *earlier}
    for index, name in enumerate(layer_names(spec.layers) if blocks else ()):
        if isinstance(spec.layers[index], Block):
            with problems.at("layers", index, layer=name):
                if name in taken:
                    raise spec_error(
                        f"an input or a block is called {name!r} too; choose another name", "name"
                    )
            taken.add(name)
    for index, placed in enumerate(layers):
        with problems.at(*placed.location, layer=placed.name):
            may_be_output = placed is layers[-1] and spec.outputs is None
            _check_name(placed.name, spec, earlier, blocks, may_be_output)
        with problems.at(*placed.location, layer=placed.name):
            if placed.previous != before:  # A block's `from` becomes the layer's own, as when written out.
                spelled = placed.layer.reading(placed.layer.sources(placed.previous, earlier))
                layers[index] = placed = placed._replace(layer=spelled)
            sources.append(placed.layer.sources(placed.previous, earlier))
            for source in sources[-1]:
                _check_source(source, earlier, every, placed.layer.field_of(source))
        earlier[before := placed.name] = None
    outputs = _outputs(spec, layers[-1].name, blocks)
    for output in outputs:
        with problems.at(*output.location):
            if output.source in (spec.inputs or (INPUT,)) and output.source not in every:
                raise spec_error("an output is a layer's; put `{type: activation}` after the input")
            _check_source(output.source, earlier, every)
    problems.raise_any()

    read = {Spelling.of(source).owner for own in (*sources, [o.source for o in outputs]) for source in own}
    for placed in layers:
        if placed.name not in read:
            with problems.at(*placed.location, layer=placed.name):
                where = "a later layer's `from`" + (" or in `outputs`" if spec.outputs else "")
                raise spec_error(f"no layer reads it; name it in {where}, or remove it")
    problems.raise_any()
    return Wiring(layers, sources, outputs, blocks)


def _outputs(spec: ModelSpec, last: str, blocks: dict[str, str]) -> list[End]:
    if spec.outputs is None:
        return [End(None, last, spec.output.names if spec.output else None, spec.loss, ("output",))]
    return [
        End(
            key,
            with_owner(end.from_, lambda o: blocks.get(o, o)),
            end.names,
            end.loss or spec.loss,
            ("outputs", key),
        )
        for key, end in spec.outputs.items()
    ]


def _check_name(
    name: str, spec: ModelSpec, earlier: Collection[str], blocks: Collection[str], may_be_output: bool
) -> None:
    if len(name) > LONGEST_NAME:  # Once its block is written out, the file could not be read.
        raise spec_error(f"with its blocks' names, a name has at most {LONGEST_NAME} characters", "name")
    if name in (INPUT, TARGET, LOSS) or (name == OUTPUT and spec.outputs):
        raise spec_error(f"{name!r} is taken by the trace; choose another name", "name")
    if name == OUTPUT and not may_be_output:
        raise spec_error("only the last layer may be called 'output'", "name")
    if name in earlier or name in blocks:
        other = (
            "an input" if name in (spec.inputs or ()) else "a block" if name in blocks else "an earlier layer"
        )
        raise spec_error(f"{other} is called {name!r} too; give one of them another name", "name")


def _check_source(source: str, earlier: dict[str, None], every: set[str], field: str = "from") -> None:
    owner = Spelling.of(source).owner
    if owner in every and owner not in earlier:
        raise spec_error(f"{owner!r} does not come before this layer; a layer reads earlier ones only", field)
    if owner not in earlier:
        if owner == INPUT and (key := source.partition(".")[2]) in earlier:
            raise spec_error(f"only a trace calls it {source!r}; write {key!r}", field)
        # Searching every name for every error would take quadratic time in a deep network.
        nearby = islice(reversed(earlier), 30)
        raise spec_error(f"there is no layer {owner!r}; {suggestion(owner, nearby)}", field)
