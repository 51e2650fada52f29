"""The values of a graph's parameters: given, repeated from one number, or drawn from the seed."""

from typing import Any

import numpy as np

from nnspec.arrays import first_index, frozen, rounded
from nnspec.compiler.graph import Graph, Node
from nnspec.compiler.problems import Problems
from nnspec.errors import spec_error
from nnspec.layers.activation import Activation
from nnspec.layers.integers.steps import given_integers
from nnspec.layers.layer import Slot
from nnspec.layers.parameter import Initializer
from nnspec.numerics.seeded import stream_key
from nnspec.spec import ModelSpec
from nnspec.typing import Array, DType


def make_weights(spec: ModelSpec, graph: Graph) -> dict[str, Array]:
    """Each parameter's read-only array, in the spec's dtype and layout."""
    if spec.seed is None and (name := next(iter(seeded_names(spec, graph)), None)):
        raise spec_error(f"{name} is random, so the spec needs a seed; add a line such as `seed: 42`", "seed")
    problems, weights, largest = Problems(), {}, float(np.finfo(graph.dtype).max)
    for node in graph.nodes.values():
        for field, slot in node.own_slots.items():
            with problems.at(*node.location, *node.given.parameter_location(field), layer=node.name):
                weights[slot.name] = _finite(_values(spec, given(spec, node, field), slot, graph.dtype))
        if all(slot.name in weights for slot in node.slots.values()):
            with problems.at(*node.location, layer=node.name):
                _check_options(node, largest, graph.dtype)
                node.layer.check({field: slot.array(weights) for field, slot in node.slots.items()})
    problems.raise_any()
    return weights


def given(spec: ModelSpec, node: Node, field: str) -> Any:
    """What stands for a parameter: the layer's own entry, or else the spec's `init`."""
    own = node.layer.given_parameters()[field]
    if own is None and node.layer.quantized:
        return 0.0
    return own if own is not None else spec.init.bias if field.endswith("bias") else spec.init.weights


def seeded_names(spec: ModelSpec, graph: Graph) -> list[str]:
    sources = (
        (slot.name, given(spec, node, field))
        for node in graph.nodes.values()
        for field, slot in node.own_slots.items()
    )
    return [name for name, source in sources if isinstance(source, Initializer) and source.is_random]


def _values(spec: ModelSpec, source: Any, slot: Slot, dtype: DType) -> Array:
    if slot.view.buffer.dtype.kind != "f":
        return given_integers(source, slot.shape, slot.view.buffer.dtype)
    if isinstance(source, np.ndarray):
        return rounded(source if source.shape == slot.shape else source.reshape(slot.shape), dtype)
    if not isinstance(source, Initializer):
        return np.full(slot.shape, rounded(np.array(source), dtype))
    if source.needs_fans and slot.fans is None:
        raise spec_error(f"{source.type} suits only dense and conv layers; use uniform or normal here")
    drawn = source.draw(stream_key(spec.seed or 0, slot.name), slot.view.size, slot.fans, dtype)
    return drawn.reshape(slot.shape[::-1]).T.copy() if slot.transposed else drawn.reshape(slot.shape)


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise spec_error(f"is too large for {values.dtype}", *first_index(~np.isfinite(values)))
    return frozen(values)


def _check_options(node: Node, largest: float, dtype: DType) -> None:
    for field, option in vars(node.layer).items():
        if isinstance(option, (float, Activation)) and field not in node.layer.parameter_fields:
            values = [option] if isinstance(option, float) else option.options.values()
            if max(map(abs, values), default=0) > largest:
                raise spec_error(f"is too large for {dtype}", field)
