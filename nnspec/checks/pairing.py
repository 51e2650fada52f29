"""Which layers, ends and values of two networks stand for each other."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping

import numpy as np

from nnspec.compiler.graph import Node
from nnspec.compiler.lengths import free_shape
from nnspec.ir.names import OUT, PRE, qualified
from nnspec.network import BaseNetwork
from nnspec.typing import Array, FreeShape, Shape

Pairing = Callable[[Mapping[str, Array], Mapping[str, Array]], Mapping[str, str]]
"""Given the old and the new network's real values for the first rows: for some new names, the old ones."""

_ROWS, _CELLS = 8, 512
"""How much of each value is looked at, to find which is like it."""
_MOST_NOISE, _CLEARLY_LESS = 0.1, 0.25


def partners_of(old: BaseNetwork, new: BaseNetwork) -> dict[str, Node]:
    """For each new layer's name, the old layer that it stands for."""

    def unnamed_values(network: BaseNetwork, node: Node) -> Hashable:
        # An unnamed layer is renumbered when another comes before it.
        if node.layer.name or not node.slots:
            return None
        arrays = (np.ascontiguousarray(by_neuron(network, node, field)) for field in node.slots)
        return (node.layer.type, *(hashlib.sha256(array.data).digest() for array in arrays))

    def values_and_name(network: BaseNetwork, node: Node) -> Hashable:
        return (values := unnamed_values(network, node)) and (values, node.name)

    keys: list[Callable[[BaseNetwork, Node], Hashable]] = [
        values_and_name,
        unnamed_values,
        lambda _, node: node.name,
        lambda network, node: (node.layer.type, shape_of(network, node)),
    ]
    partners: dict[str, Node] = {}
    for key in keys:
        taken = {node.name for node in partners.values()}
        waiting: defaultdict[Hashable, deque[Node]] = defaultdict(deque)
        for node in old.layers:
            if node.name not in taken and (found := key(old, node)):
                waiting[found].append(node)
        for node in new.layers:
            if waiting and node.name not in partners and (alike := waiting.get(key(new, node))):
                partners[node.name] = alike.popleft()
    return partners


def by_neuron(network: BaseNetwork, node: Node, field: str) -> Array:
    slot = node.slots[field]
    return slot.by_neuron(slot.array(network.weights))


def shape_of(network: BaseNetwork, node: Node) -> FreeShape:
    return free_shape(network.samples, qualified(node.name, OUT))


def paired_keys(old: Collection[str], new: Collection[str]) -> dict[str, str]:
    """The new key of each old input or output: the same, or else the next of those that are new."""
    others = zip((key for key in old if key not in new), (key for key in new if key not in old), strict=False)
    return {key: key for key in old if key in new} | dict(others)


def like_values(
    old: BaseNetwork, new: BaseNetwork, before: Mapping[str, Array], after: Mapping[str, Array]
) -> dict[str, str]:
    """For each new layer, its partner's values, unless others are clearly nearer, as after a norm was folded."""
    by_shape: defaultdict[Shape, list[str]] = defaultdict(list)
    for name in reversed(list(before)):
        if old.names[name].kind == "input" or old.names[name].part in (PRE, OUT):
            by_shape[before[name].shape].append(name)
    samples = {shape: np.stack([_sample(before[name]) for name in own]) for shape, own in by_shape.items()}
    partners, pairs = partners_of(old, new), {}
    # With the same kinds in the same order, even a layer that went far astray has no other partner.
    is_alike = [node.layer.type for node in old.layers] == [node.layer.type for node in new.layers]
    for node in new.layers:
        name = qualified(node.name, OUT)
        if not (alike := by_shape.get(after[name].shape)):
            continue
        partner = qualified(partners[node.name].name, OUT) if node.name in partners else None
        if is_alike and partner in alike:
            pairs[name] = partner
            continue
        with np.errstate(over="ignore"):
            noises = np.square(samples[after[name].shape] - (own := _sample(after[name]))).sum(axis=1)
            is_near = noises.min() <= _MOST_NOISE * np.square(own).sum()
        if partner in alike and not (is_near and noises.min() < _CLEARLY_LESS * noises[alike.index(partner)]):
            pairs[name] = partner
        elif is_near:
            pairs[name] = alike[noises.argmin()]
    return pairs


def _sample(values: Array) -> Array:
    flat = values[:_ROWS].ravel()
    # An odd step meets every place on axes whose lengths are powers of two.
    return flat[:: flat.size // _CELLS | 1]
