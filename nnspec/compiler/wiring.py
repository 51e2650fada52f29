"""Which layer reads which."""

from collections.abc import Sequence
from itertools import islice

from nnspec.compiler.problems import Problems
from nnspec.errors import spec_error, suggestion
from nnspec.layers.layer import Layer

_TAKEN = ("input", "target", "loss")


def wire(layers: Sequence[Layer], names: Sequence[str]) -> list[tuple[str, ...]]:
    """For each layer, the names of those that it reads."""
    if not layers:
        raise spec_error("a network needs at least one layer", "layers")
    problems, every = Problems(), set(names)
    earlier = {"input": None}
    wiring = []
    for index, (layer, name) in enumerate(zip(layers, names, strict=True)):
        with problems.at("layers", index, layer=name):
            _check_name(name, earlier, is_last=index == len(layers) - 1)
        with problems.at("layers", index, "from", layer=name):
            wiring.append(_sources(layer, earlier, every))
        earlier[name] = None
    problems.raise_any()

    read = {source for sources in wiring for source in sources}
    for index, name in enumerate(names[:-1]):
        with problems.at("layers", index, layer=name):
            if name not in read:
                raise spec_error("no layer reads it; name it in a later layer's `from`, or remove it")
    problems.raise_any()
    return wiring


def _check_name(name: str, earlier: dict[str, None], is_last: bool) -> None:
    if name in _TAKEN:
        raise spec_error(f"{name!r} is taken by the trace; choose another name", "name")
    if name == "output" and not is_last:
        raise spec_error("only the last layer may be called 'output'", "name")
    if name in earlier:
        raise spec_error(f"an earlier layer is called {name!r} too; give one of them another name", "name")


def _sources(layer: Layer, earlier: dict[str, None], every: set[str]) -> tuple[str, ...]:
    given = next(reversed(earlier)) if layer.from_ is None else layer.from_
    sources = (given,) if isinstance(given, str) else given
    for source in sources:
        if source in every and source not in earlier:
            raise spec_error(f"{source!r} does not come before this layer; a layer reads earlier ones only")
        if source not in earlier:
            # Searching every name for every mistake would take quadratic time in a deep network.
            nearby = islice(reversed(earlier), 30)
            raise spec_error(f"there is no layer {source!r}; {suggestion(source, nearby)}")
    if layer.joins and len(sources) < 2:
        raise spec_error(f"{layer.type} joins two or more layers; list them, as in `from: [first, second]`")
    if not layer.joins and len(sources) != 1:
        raise spec_error(f"{layer.type} reads one layer; join several with add, multiply or concat first")
    return sources
