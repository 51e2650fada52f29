"""MultiHeadAttention, and the Attention layers without projections."""

import math
from functools import reduce
from typing import Any

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.keras import masks
from nnspec.importers.keras.site import Converter, Site, Tensor
from nnspec.importers.value import Value

_VERY_LOW = -1e9
"""What Keras makes of a masked score."""


def _allowed(site: Site, parts: list[Value | None]) -> Value | None:
    """Where all these masks are set. They stretch as in NumPy."""
    given = list(dict.fromkeys(filter(None, parts)))
    return reduce(lambda a, b: site.draft.formula("a * b", a=a, b=b), given) if given else None


def _earlier(site: Site, queries: Value, keys: Value) -> Value:
    site.budget.constants([queries.shape[0], keys.shape[0]])
    return site.draft.constant(np.tri(queries.shape[0], keys.shape[0]), f"{site.name}_causal")


def _attend(
    site: Site,
    sequences: list[Value],
    kept: Value | None,
    shown: Value | None,
    evenly: bool,
    fields: dict[str, Any],
) -> tuple[Value, Value | None]:
    """An `attention` layer, and its weights if the call asks for them.

    `kept` masks the keys, and `shown` the queries. One that has no key left gets no value, or with `evenly` the
    mean of all: Keras only lowers masked scores, and then they are all alike.
    """
    draft, (queries, keys, values) = site.draft, sequences
    wants_weights, is_masked = site.keywords.flag("return_attention_scores", False), kept or shown
    mask = kept if evenly else _allowed(site, [kept, shown])
    read = sequences if keys != values else [queries, keys] if queries != keys else [queries]
    name = f"{site.name}_unpadded" if evenly and is_masked else site.name
    y = draft.layer("attention", *read, name=name, **fields, **({"mask": mask} if mask else {}))
    weights = draft.part(y, "attention") if wants_weights else None
    if not (evenly and is_masked):
        return y, weights
    has_key = shown
    if kept and not (shown and shown == draft.reshape(kept, (kept.size, 1))):  # Else each query has itself.
        if len(kept.shape) > 2:
            raise spec_error("a mask for each head is not supported")
        pairs = _allowed(site, [kept, _earlier(site, queries, keys) if fields["causal"] else None])
        assert pairs
        has_key = _allowed(site, [shown, draft.reduce(pairs, "max", [-1], True)])
    mean = draft.reduce(values, "mean", [0], True, f"{site.name}_mean")
    for part in ("value", "output"):
        if fields[f"{part}_weights"] is not False:
            projection = {"weights": fields[f"{part}_weights"], "bias": fields[f"{part}_bias"]}
            mean = draft.layer("dense", mean, name=f"{site.name}_mean_{part}", **projection)
    if weights:
        weights = draft.formula(
            "where(has_key, x, share)", has_key=has_key, x=weights, share=1 / keys.shape[0]
        )
    return draft.formula("where(has_key, y, mean)", site.name, has_key=has_key, y=y, mean=mean), weights


def _stated_mask(site: Site) -> Value | None:
    """The call's `attention_mask`, without the batch's axis or others of length 1 before its last."""
    given = site.keywords.get("attention_mask")
    if given is None:
        return None
    if isinstance(given, Tensor):
        if len(given.value.shape) < 2:
            raise spec_error(
                "its attention_mask needs an axis for the queries, or it mixes the rows of a batch"
            )
        mask = given.value if given.integer == "bool" else site.draft.formula("x != 0", x=given.value)
    else:
        array = site.keywords.constant("attention_mask") != 0
        if array.ndim < 2 or (array.ndim > 2 and len(array) > 1):
            raise spec_error("its attention_mask differs between the rows of a batch")
        mask = site.draft.constant(array[0] if array.ndim > 2 else array, f"{site.name}_mask")
    while mask.shape[1:] and mask.shape[0] == 1:
        mask = site.draft.reshape(mask, mask.shape[1:])
    return mask


def _projections(site: Site, widths: list[int]) -> tuple[dict[str, Any], tuple[int, ...]]:
    """The fields for the four projections, and the shape of one step of the result."""
    options = site.options
    heads, key_dim = options.count("num_heads"), options.count("key_dim")
    value_dim, result = options.count("value_dim", key_dim), options.integers("output_shape", widths[0])
    shapes = {
        "query": ((widths[0],), (heads, key_dim)),
        "key": ((widths[1],), (heads, key_dim)),
        "value": ((widths[2],), (heads, value_dim)),
        "output": ((heads, value_dim), result),
    }
    fields: dict[str, Any] = {"heads": heads}
    has_bias = options.flag("use_bias", True)
    for part, (given, made) in shapes.items():
        kernel = site.weight(f"{part}_dense/kernel", given + made)
        fields[f"{part}_weights"] = kernel.reshape(math.prod(given), -1).T
        fields[f"{part}_bias"] = has_bias and site.weight(f"{part}_dense/bias", made).ravel()
    return fields, result


def _multi_head(site: Site) -> list[Value | Tensor]:
    draft, options, keywords = site.draft, site.options, site.keywords
    if len(site.tensors) not in (2, 3):
        raise spec_error(
            f"it takes a query, a value and perhaps a key, but is given {len(site.tensors)} inputs"
        )
    query, value, key = site.tensors if site.tensors[2:] else (*site.tensors, site.tensors[1])
    steps = query.value.shape[:-1]
    middle = list(range(len(steps)))
    if not steps or options.axes("attention_axes", len(steps) + 1, [axis + 1 for axis in middle]) != middle:
        raise spec_error("it must attend over all the axes between the batch's and the features")
    options.pass_over("query_shape", "key_shape", "value_shape", "flash_attention")
    sequences = [
        draft.reshape(x.value, (math.prod(x.value.shape[:-1]), *x.value.shape[-1:]))
        for x in (query, key, value)
    ]
    fields, result = _projections(site, [x.shape[-1] for x in sequences])
    fields["causal"] = keywords.flag("use_causal_mask", False)

    query_mask, key_mask, value_mask = (
        site.tensor(f"{part}_mask") or (x.mask if site.version >= (2, 10) else None)
        for part, x in (("query", query), ("key", key), ("value", value))
    )
    if query_mask and masks.is_since(site, (3, 8)):  # It overrides a stated mask with the query's own.
        query_mask = query.mask
    kept = _allowed(site, [key_mask, value_mask, _stated_mask(site)])
    if steps[1:] and (kept or query_mask or fields["causal"]):
        raise spec_error("masks are supported only for attention over one axis")
    shown = masks.by_step(site, Tensor(query.value, mask=query_mask))
    # Keras 3 has one way for speed, and another wherever it needs the weights.
    needs_weights = options.number("dropout", 0.0) > 0 or keywords.flag("return_attention_scores", False)
    is_robust = options.flag("softmax_robust_masking", False)
    evenly = not (is_robust or (needs_weights and (kept or shown) and masks.is_since(site, (3, 10))))
    y, weights = _attend(site, sequences, kept, shown, evenly, fields)
    found = Tensor(draft.reshape(y, (*steps, *result)), mask=query_mask)
    if not weights:
        return [found]
    return [found, draft.reshape(weights, (fields["heads"], *steps, *key.value.shape[:-1]))]


def _additive(
    site: Site, sequences: list[Value], kept: Value | None, causal: bool, evenly: bool
) -> tuple[Value, Value]:
    draft, (queries, keys, values) = site.draft, sequences
    has_scale = "scale" in site.layer.weights
    rows = draft.reshape(queries, (queries.shape[0], 1, queries.shape[1]))
    if site.layer.kind == "AdditiveAttention":
        text, factors = "scale * tanh(q + k)", {"scale": has_scale and site.weight("scale", keys.shape[1:])}
    else:
        text = "weight * tanh(scale * (q + k))"
        factors = {
            "scale": has_scale and site.weight("scale", ()),
            "weight": site.weight("concat_score_weight", ()),
        }
    terms = draft.formula(text if has_scale else text.replace("scale * ", ""), q=rows, k=keys, **factors)
    scores = draft.reduce(terms, "sum", [-1], False, f"{site.name}_scores")
    if kept := _allowed(site, [kept, _earlier(site, queries, keys) if causal else None]):
        scores = draft.formula("where(kept, x, low)", kept=kept, x=scores, low=_VERY_LOW)
    weights = draft.activate(scores, "softmax")
    weights = masks.zeroed(site, weights, None if evenly else kept, None)
    return draft.matmul(weights, values, site.name), weights


def _unprojected(site: Site) -> list[Value | Tensor]:
    options, keywords = site.options, site.keywords
    if len(site.tensors) not in (2, 3) or any(len(x.shape) != 2 for x in site.inputs):
        raise spec_error("it takes a query, a value and perhaps a key, each with steps and features")
    query, value = site.tensors[:2]
    sequences = [query.value, site.inputs[-1], value.value]
    causal = options.flag("causal", False) | keywords.flag("use_causal_mask", False)
    options.pass_over("dropout", "use_scale")
    evenly = not (value.mask and masks.is_since(site, (3, 16)))
    weights: Value | None
    if options.choice("score_mode", "dot", "concat") == "concat" or site.layer.kind == "AdditiveAttention":
        y, weights = _additive(site, sequences, value.mask, causal, evenly)
    else:
        fields: dict[str, Any] = {f"{part}_weights": False for part in ("query", "key", "value", "output")}
        fields |= {"causal": causal, "scale": float(site.weight("scale", ())) if site.layer.weights else 1.0}
        y, weights = _attend(site, sequences, value.mask, None, evenly, fields)
    found = Tensor(masks.zeroed(site, y, masks.by_step(site, query), site.name), mask=query.mask)
    if not (weights and keywords.flag("return_attention_scores", False)):
        return [found]
    return [found, site.draft.reshape(weights, weights.shape[-2:])]


LAYERS: dict[str, Converter] = {
    "MultiHeadAttention": _multi_head,
    "Attention": _unprojected,
    "AdditiveAttention": _unprojected,
}
