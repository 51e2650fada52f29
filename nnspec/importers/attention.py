"""One `attention` layer from what a framework spells as many operations.

The layer takes over the work of earlier entries of the draft, which drop out if nothing else reads them.
Queries, keys, values and results are (..., steps, size), and all the axes before those count as heads.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.importers.arranging import arranged
from nnspec.importers.draft import Draft
from nnspec.importers.origins import (
    Index,
    is_all_of,
    maker,
    origin,
    places,
    plain_entry,
    unscaled,
    unshifted,
    whole,
)
from nnspec.importers.scores import Scores
from nnspec.importers.value import Value
from nnspec.typing import Array, Shape


def attention(
    draft: Draft,
    q: Value,
    k: Value,
    v: Value,
    scale: float,
    name: str | None,
    causal: bool = False,
    mask: Value | Array | None = None,
    offsets: Value | Array | None = None,
) -> Value:
    """softmax(q·kᵀ·scale + offsets)·v, without the keys where `mask` is 0 or an offset is −∞."""
    _check_size((*q.shape[:-1], k.shape[-2]), v.shape[-1], q.size)
    scores = Scores(draft, finds_product=False, causal=causal)
    if isinstance(mask, Value):
        scores.masks.append((mask.source, places(mask), False))
    elif mask is not None:
        scores.fixed = np.where(mask, 0, -np.inf)
    if isinstance(offsets, Value):
        scores.add(offsets.source, places(offsets))
    elif offsets is not None:
        scores.fixed = scores.fixed + offsets
    return _layer(draft, q, k, v, scale, name, scores)


def recognised(draft: Draft, weights: Value, v: Value, name: str | None) -> Value | None:
    """`weights`·v as attention, if the weights are the softmax of a product that was only scaled and masked."""
    layer = maker(draft, weights.source, "activation")
    if not layer or layer.layer.activation.type != "softmax" or min(len(v.shape), len(weights.shape)) < 2:
        return None
    _check_size(weights.shape, v.shape[-1])
    _, index = origin(draft, weights.source, places(weights))
    # Keras multiplies the keys by the queries, and transposes the weights afterwards.
    axis = layer.layer.activation.softmax_axis(layer.shape) - len(layer.shape)
    if axis < -2 or not is_all_of(index.swapaxes(axis, -1), layer.shape):
        return None
    if axis == -2 and index.shape[-1] != layer.shape[-2]:
        return None
    scores = Scores(draft, finds_product=True, key_axis=axis)
    scores.add(layer.sources[0], index)
    if not scores.product or (scores.replaces and not scores.is_decided()):
        return None
    product, scale = scores.product
    q, k = (whole(draft, source) for source in product.sources)
    if min(len(q.shape), len(k.shape)) < 2 or product.shape[-2:] != index.swapaxes(axis, -1).shape[-2:]:
        return None
    k = k if product.layer.options()["transpose"] else k.moved(-1, -2)
    q, k = (q, k) if axis == -1 else (k, q)
    q, k = (
        draft.reshape(_stretched(draft, x, product.shape[:-2]), weights.shape[:-2] + x.shape[-2:])
        for x in (q, k)
    )
    return _layer(draft, q, k, v, scale, name, scores)


def projected(draft: Draft, x: Value, weights: Array, bias: Any) -> Value | None:
    """A dense layer on `x` as the output projection of the attention that gave it, if that has none."""
    entry = plain_entry(draft, x.source, "attention")
    if not entry or not x.in_order or x.shape[-1] != entry.shape[-1]:
        return None
    layer: Any = entry.layer
    if layer.output_weights is not False:
        return None
    read = [whole(draft, source) for source in entry.sources]
    count = len(read) - entry.named_sources
    fields = {"heads": layer.heads, "causal": layer.causal, "scale": layer.scale, **layer.given_parameters()}
    fields |= zip(
        (field for field in layer.reference_fields if getattr(layer, field)), read[count:], strict=True
    )
    fields |= {"output_weights": weights, "output_bias": bias}
    y = draft.layer("attention", *read[:count], name=entry.name, **fields)
    return draft.reshape(y, (*x.shape[:-1], len(weights)))


def _check_size(scores: Shape, width: int, given: int = 0) -> None:
    """Following cells takes memory, so the limit comes first: for the scores, the weights and the result."""
    limits.ROW_VALUES.check(given + math.prod(scores[:-1]) * (2 * scores[-1] + width), "its attention")


def _layer(
    draft: Draft, q: Value, k: Value, v: Value, scale: float, name: str | None, scores: Scores
) -> Value:
    lead = np.broadcast_shapes(*(x.shape[:-2] for x in (q, k, v)))
    heads, steps = math.prod(lead), q.shape[-2]
    # Each becomes the places of (steps, heads · size) cells.
    sides = [
        (
            x.source,
            np.moveaxis(np.broadcast_to(places(x), lead + x.shape[-2:]), -2, 0).reshape(x.shape[-2], -1),
        )
        for x in (q, k, v)
    ]
    sides = [origin(draft, *side) for side in sides]
    for place in (0, 1):
        source, index, factor = unscaled(draft, *sides[place])
        sides[place], scale = (source, index), scale * factor
    projections: list[tuple[Value, Any, Any]] = [
        found for side in sides if (found := _projection(draft, *side))
    ]
    if len(projections) < 3:
        projections = [
            (arranged(draft, whole(draft, source), index), False, False) for source, index in sides
        ]
    fields = _masking(draft, scores, (*lead, steps, k.shape[-2])) | {"output_weights": False}
    for role, (_, weights, own_bias) in zip(("query", "key", "value"), projections, strict=True):
        fields |= {f"{role}_weights": weights} | ({} if weights is False else {f"{role}_bias": own_bias})
    read = [x for x, _, _ in projections]
    read = read if read[1] != read[2] else read[:2] if read[0] != read[1] else read[:1]
    usual = 1 / math.sqrt(q.shape[-1])
    scale = usual if math.isclose(scale, usual, rel_tol=2 * float(np.finfo(draft.dtype).eps)) else scale
    y = draft.layer("attention", *read, name=name, heads=heads, scale=scale, **fields)
    return draft.reshape(y, (steps, *lead, v.shape[-1])).moved(0, -2)


def _masking(draft: Draft, scores: Scores, shape: Shape) -> dict[str, Any]:
    """The layer's `causal`, `mask` and `offsets`, for scores of this shape."""

    def cells(source: int, index: Index) -> Value:
        source, index = origin(draft, source, index)
        return arranged(draft, whole(draft, source), _by_head(index, shape))

    hidden = scores.hidden()
    fixed, hidden = _by_head(np.where(hidden, 0, scores.fixed), shape), _by_head(hidden, shape)
    later = np.arange(shape[-2])[:, None] < np.arange(shape[-1]) if hidden.any() else hidden
    causal = bool(later.any() and (hidden >= later).all())
    hidden = hidden & ~later if causal else hidden
    masks = [
        draft.formula("x == 0", x=cells(source, index)) if hides else cells(source, index)
        for source, index, hides in scores.masks
    ]
    masks += [draft.constant(~hidden)] if hidden.any() else []
    offsets = [cells(*found) for found in scores.offsets]
    if not scores.finds_product:
        masks += [draft.formula("x != -1 / 0", x=x) for x in offsets]
        offsets = [draft.formula("where(x == -1 / 0, 0, x)", x=x) for x in offsets]
    offsets += [draft.constant(fixed.astype(draft.dtype))] if fixed.any() else []
    found: dict[str, Any] = {"causal": causal or scores.causal}
    if masks:
        found["mask"] = reduce(lambda a, b: draft.formula("a * b", a=a, b=b), masks)
    if offsets:
        found["offsets"] = reduce(lambda a, b: draft.formula("a + b", a=a, b=b), offsets)
    return found


def _projection(draft: Draft, source: int, index: Index) -> tuple[Value, Array, Any] | None:
    """The input, weights and bias, if each step has the same neurons of a dense layer on that step."""
    source, index, shift = unshifted(draft, source, index)
    if not (entry := plain_entry(draft, source, "dense")):
        return None
    steps, neurons = np.divmod(index, entry.shape[-1])
    if (steps != steps[:, :1]).any() or (neurons != neurons[0]).any():
        return None
    rows: Any = neurons[0]
    rows = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows  # A view stays tied.
    given, source = entry.layer.given_parameters(), entry.sources[0]
    width = draft.shape_of(source)[-1]
    while reshaped := plain_entry(draft, source, "reshape"):
        source = reshaped.sources[0]
    x = whole(draft, source)
    x = draft.take(draft.reshape(x, [x.size // width, width]), steps[:, 0], 0)
    if not all(isinstance(given[field], np.ndarray | bool) for field in ("weights", "bias")):
        return None
    if shift is None:
        return x, given["weights"][rows], given["bias"] is not False and given["bias"][rows]
    return (x, given["weights"][rows], shift) if given["bias"] is False else None


def _by_head(array: Any, shape: Shape) -> Any:
    """As (heads, queries, keys), with one cell along an axis where all are alike, and no leading ones."""
    array = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
    array = np.broadcast_to(array, shape[:-2] + array.shape[-2:]).reshape(-1, *array.shape[-2:])
    for axis in range(3):
        array = first if (array == (first := array.take([0], axis))).all() else array
    while array.ndim > 1 and len(array) == 1:
        array = array[0]
    return array


def _stretched(draft: Draft, x: Value, lead: Shape) -> Value:
    return arranged(draft, x, np.broadcast_to(np.arange(x.size).reshape(x.shape), lead + x.shape[-2:]))
