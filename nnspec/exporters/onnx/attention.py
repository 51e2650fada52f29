"""Attention as plain nodes, which every runtime has."""

import math

import numpy as np

from nnspec.exporters.onnx.nodes import Nodes


def attention(nodes: Nodes) -> str:
    layer, add = nodes.layer, nodes.add
    count = len(nodes.sources) - len(layer.references)
    fields = (field for field in layer.reference_fields if getattr(layer, field))
    others = dict(zip(fields, range(count, len(nodes.sources)), strict=True))

    def stretched(field: str) -> str:
        """To (batch, heads, queries, keys)."""
        place = others[field]
        return nodes.unsqueezed(nodes.sources[place], range(1, 4 - len(nodes.shapes[place])))

    queries = _by_head(nodes, "query", 0, [0, 2, 1, 3])
    keys = _by_head(nodes, "key", min(1, count - 1), [0, 2, 3, 1])
    values = _by_head(nodes, "value", count - 1, [0, 2, 1, 3])
    scores = add(
        "Mul", add("MatMul", queries, keys), nodes.option("scale", layer.scale, nodes.export.net.dtype)
    )
    scores = nodes.traced(add("Add", scores, stretched("offsets")) if layer.offsets else scores, "scores")

    hidden = [_is_later(nodes, scores)] if layer.causal else []
    if layer.mask:
        hidden.append(masked := add("Equal", stretched("mask"), nodes.unnamed(0)))
        if (
            len(nodes.shapes[others["mask"]]) == 1
        ):  # Padding may hold NaN, which a weight of 0 would not hide.
            values = add("Where", add("Transpose", masked, perm=[0, 1, 3, 2]), nodes.unnamed(0), values)
    if hidden:
        left_out = add("Or", *hidden) if hidden[1:] else hidden[0]
        scores = add("Where", left_out, nodes.unnamed(-math.inf), scores)
    weights = add("Softmax", scores, axis=-1)
    if layer.mask:  # A query may have no key left.
        weights = add("Where", left_out, nodes.unnamed(0), weights)

    mixed = add("Transpose", add("MatMul", nodes.traced(weights, "attention"), values), perm=[0, 2, 1, 3])
    return _projected(
        nodes, "output", add("Reshape", mixed, nodes.unnamed([0, 0, layer.value_units], np.int64))
    )


def _projected(nodes: Nodes, name: str, x: str) -> str:
    return nodes.linear(x, f"{name}_weights", f"{name}_bias") if f"{name}_weights" in nodes.node.slots else x


def _by_head(nodes: Nodes, name: str, source: int, axes: list[int]) -> str:
    """A projection, with its axes (batch, steps, heads, width) in some order."""
    x, heads = nodes.traced(_projected(nodes, name, nodes.sources[source]), name), nodes.layer.heads
    shape = [0, 0, heads, nodes.node.parts[name].shape[-1] // heads]
    return nodes.add("Transpose", nodes.add("Reshape", x, nodes.unnamed(shape, np.int64)), perm=axes)


def _is_later(nodes: Nodes, scores: str) -> str:
    """For (queries, keys). It is computed, so that the file does not grow with the length."""
    return nodes.add("Less", nodes.unsqueezed(nodes.places(scores, 2), [1]), nodes.places(scores, 3))
