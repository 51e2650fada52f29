"""How a description says which layer reads which."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from nnspec.errors import quoted, spec_error


class Source(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int


class Call(NamedTuple):
    """Sources and constants, which may lie in nests of lists and dictionaries."""

    arguments: list[Any]
    keywords: dict[str, Any]

    @property
    def sources(self) -> list[Source]:
        return [item for item in flat([self.arguments, self.keywords]) if isinstance(item, Source)]


def flat(nest: Any) -> Iterator[Any]:
    """What a nest holds. Keras goes through a dictionary in the order of its keys."""
    if type(nest) not in (list, dict):
        yield nest
        return
    for item in nest if isinstance(nest, list) else map(nest.get, sorted(nest)):
        yield from flat(item)


def mapped(change: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: mapped(change, item) for key, item in nest.items()}
    return [mapped(change, item) for item in nest] if isinstance(nest, list) else change(nest)


def with_sources(nest: Any) -> Any:
    """With a source for each [layer, call, output]."""
    match nest:
        case [str(layer), int(call), int(output), *_]:
            return Source(layer, call, output)
        case list():
            return [with_sources(item) for item in nest]
        case dict():
            return {key: with_sources(item) for key, item in nest.items()}
    return nest


def parse(node: Any) -> Call:
    match node:
        case {"args": list(arguments), "kwargs": dict(keywords)}:
            return Call(arguments, keywords)
        case {"args": _}:
            raise spec_error(f"damaged: {quoted(node)} is no call of a layer")
    # Before Keras 3, each input is [layer, call, output], with the call's keywords at its end.
    call = Call([], {})
    for item in _inputs(node):
        call.arguments.append(item[2] if item[0] == "_CONSTANT_VALUE" else with_sources(item))
        call.keywords.update(with_sources(item[-1]) if isinstance(item[-1], dict) else {})
    return call


def _inputs(nest: Any) -> Iterator[Any]:
    match nest:
        case [str(), _, _, *_]:
            yield nest
        case list() | dict():
            for item in nest if isinstance(nest, list) else map(nest.get, sorted(nest)):
                yield from _inputs(item)
        case _:
            raise spec_error(f"damaged: {quoted(nest)} is no input of a layer")
