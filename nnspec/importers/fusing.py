"""Joining a chain of cell-wise entries into one formula, with the same operations in the same order."""

from collections import Counter
from dataclasses import replace
from functools import reduce
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from nnspec.importers.entries import Entry, placeholder
from nnspec.layers.activation import Activation
from nnspec.layers.formulas.tree import Name, Term, call, term
from nnspec.layers.kinds.formula import Formula
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.typing import Array, DType

_LONGEST = 100
"""A longer formula is easier to read, and to check in a trace, as two."""
STAGES: dict[str, tuple[tuple[str, str, int | None], ...]] = {
    "scale": (("factor", "*", 1), ("shift", "+", 0)),
    "normalize": (("mean", "-", 0), ("std", "/", 1)),
    "clip": (("min", "max", None), ("max", "min", None)),
}
"""The two operations of each cell-wise kind, each with the value for which it does nothing."""


class Cellwise(NamedTuple):
    tree: Term
    parameters: dict[str, Array]


def fused(host: Entry, entry: Entry, place: int, dtype: DType) -> Entry | None:
    """`entry` with the work of `host`, its source at `place`, if one of them is a formula and both can be."""
    if "formula" not in (host.layer.type, entry.layer.type):
        return None
    inner, outer = as_formula(host, dtype), as_formula(entry, dtype)
    if inner is None or outer is None or _uses(outer.tree)[placeholder(place)] != 1:
        return None
    if (inner_tree := _activated(inner.tree, host.layer.activation, dtype)) is None:
        return None
    renamed: dict[str, str] = {}
    for name in filter(outer.parameters.__contains__, inner.parameters):
        renamed[name] = _unused(name, {*outer.parameters, *inner.parameters, *renamed.values()})
    parameters = outer.parameters | {renamed.get(name, name): a for name, a in inner.parameters.items()}
    inner_tree = inner_tree.substituted({**renamed, **_by_number(host)})
    tree = outer.tree.substituted({**_by_number(entry), placeholder(place): inner_tree})
    if len(str(tree)) > _LONGEST:
        return None
    read = [name for name in tree.names if name not in parameters]
    text = str(tree.substituted({name: placeholder(at) for at, name in enumerate(read)}))
    layer = Formula.model_construct(
        formula=text, parameters=parameters or None, activation=entry.layer.activation
    )
    return replace(entry, layer=layer, sources=tuple(int(name[1:]) for name in read), named_sources=len(read))


def _by_number(entry: Entry) -> dict[str, str]:
    return {placeholder(place): f"#{source}" for place, source in enumerate(entry.sources)}


def _uses(tree: Term) -> Counter[str]:
    return Counter(part.name for part in tree.walk() if isinstance(part, Name))


def _unused(name: str, taken: set[str]) -> str:
    return next(
        other for number in count(2) if (other := f"{name.rstrip('0123456789')}{number}") not in taken
    )


def _activated(tree: Term, activation: Activation, dtype: DType) -> Term | None:
    if activation.is_identity:
        return tree
    if activation.type not in ELEMENTWISE:
        return None
    is_plain = activation.options == activation.defaults[activation.type]
    return call(activation.type, tree, *(() if is_plain else map(dtype.type, activation.options.values())))


def as_formula(entry: Entry, dtype: DType) -> Cellwise | None:
    """What the entry does before its activation."""
    layer: Any = entry.layer
    read = [term(placeholder(place)) for place in range(len(entry.sources))]
    if entry.part:
        return None
    if layer.type == "formula":
        return Cellwise(layer.tree, dict(layer.parameters or {}))
    if layer.type in ("activation", "add", "multiply"):
        return Cellwise(reduce(lambda a, b: call("+" if layer.type == "add" else "*", a, b), read), {})
    if layer.type not in STAGES:
        return None
    tree, parameters = read[0], {}
    for field, operation, idle in STAGES[layer.type]:
        value = getattr(layer, field)
        if isinstance(value, np.ndarray):
            name = {"min": "low", "max": "high"}.get(field, field)
            parameters[name] = (
                value.reshape(-1, *(1,) * (len(entry.shape) - 1 - layer.axis)) if value.ndim == 1 else value
            )
            tree = call(operation, tree, name)
        elif value != idle:
            tree = _with_number(operation, tree, dtype.type(value))
    return Cellwise(tree, parameters)


def _with_number(operation: str, tree: Term, number: Any) -> Term:
    if (operation, number) == ("*", -1):
        return call("-", tree)
    return call("-", tree, -number) if operation == "+" and number < 0 else call(operation, tree, number)
