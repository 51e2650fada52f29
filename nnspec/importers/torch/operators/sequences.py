"""Embeddings, recurrent layers and attention."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nnspec.errors import spec_error
from nnspec.importers import attention
from nnspec.importers.torch.ledger import Batch, Flow, MixesRows
from nnspec.importers.torch.site import Site, converts, rewrites
from nnspec.importers.value import Value

_KINDS: dict[str, dict[str, Any]] = {
    "rnn_tanh": {"type": "rnn"},
    "rnn_relu": {"type": "rnn", "activation": "relu"},
    "lstm": {"type": "lstm", "gates": "ifgo"},
    "gru": {"type": "gru", "gates": "rzn"},
}
_LAST_STATES = ("last", "last_cell")


@converts("embedding")
def embedding(site: Site, table: Tensor, tokens: Tensor, *_: Any) -> Flow:
    arrays = site.arrays(weights=table)
    value, batch = site.flow(tokens)
    value = site.draft.layer("embedding", value, name=site.names.of_owner(table), **arrays)
    return Flow(value, batch._replace(axis=batch.axis - 1))


@rewrites("one_hot")
def one_hot(tokens: Tensor, count: int) -> Any:
    return (tokens.unsqueeze(-1) == torch.arange(count)).long() if count > 0 else NotImplemented


@converts("gather", "index")
def look_up(site: Site, x: Tensor, *args: Any, **_: Any) -> Any:
    """Indices that depend on the input: `table[tokens]`, `x[arange(len(x)), steps]`, or a `gather`."""
    depends, draft = site.ledger.depends, site.draft
    match args:
        case ([tokens],) if x.ndim == 2 and not depends(x) and tokens.dtype == torch.long:
            return embedding(site, x, tokens)
        case ([Tensor() as rows, Tensor() as index],) if depends(index) and index.dtype == torch.long:
            if depends(rows) or not rows.equal(torch.arange(len(x))) or index.shape != rows.shape:
                return NotImplemented
            dim, index, keep = 1 - x.ndim, index.reshape(-1, *[1] * (x.ndim - 1)), False
        case (int(dim), index) if depends(index) and index.shape[dim] == 1:
            dim, keep = dim % x.ndim - x.ndim, True
            x = x[tuple(slice(None if axis == x.ndim + dim else n) for axis, n in enumerate(index.shape))]
        case _:
            return NotImplemented
    steps = torch.arange(x.shape[dim]).reshape(-1, *[1] * (-1 - dim))
    (cells, place, steps), batch = site.operands(x, index, steps)
    text = "where((place == step) + (place + count == step), x, 0)"  # A negative place counts from the end.
    chosen = Flow(draft.formula(text, x=cells, place=place, step=steps, count=x.shape[dim]), batch)
    total = draft.reduce(chosen.value, "sum", [chosen.axis(dim)], keep)
    return Flow(total, batch._replace(axis=batch.axis + (not keep and dim > batch.axis)))


def _cell(
    site: Site, kind: str, x: Flow, states: Sequence[Tensor], parameters: Sequence[Any], **fields: Any
) -> Value:
    """One layer, whose states start from (batch, units) tensors."""
    names = ("weights", "recurrent_weights", "bias", "recurrent_bias")
    fields |= {"bias": False} | site.arrays(**dict(zip(names, parameters, strict=False))) | _KINDS[kind]
    if any(site.ledger.depends(state) or state.any() for state in states):
        fields["state"] = [_start(site, state, x.batch._replace(axis=-2)) for state in states]
    return site.draft.layer(fields.pop("type"), x.value, **fields)


def _start(site: Site, state: Tensor, batch: Batch) -> Value:
    if not site.ledger.depends(state):
        return site.draft.constant(site.row(state, batch))
    if (flow := site.flow(state)).batch != batch:
        raise MixesRows
    return flow.value


def recurrent(
    kind: str, site: Site, x: Tensor, states: Any, parameters: Sequence[Tensor], *options: Any
) -> Any:
    _, layers, _, _, bidirectional, batch_first = options
    states = [states] if isinstance(states, Tensor) else states
    if states[0].shape != states[-1].shape:
        raise spec_error("the option proj_size is not supported")
    flow, draft, sides = site.flow(x), site.draft, 1 + bidirectional
    if flow.batch.axis != (-3 if batch_first else -2):
        raise MixesRows
    axis, count = flow.axis(int(batch_first)), len(parameters) // layers // sides
    value, own = flow.value.moved(axis, -2), site.names.current or site.names.of_owner(parameters[0])
    for level in range(layers):
        halves = []
        for place in range(level * sides, (level + 1) * sides):
            reverse = bool(place % sides)
            name = own and own + f"_l{level}" * (layers * sides > 1) + "_reverse" * reverse
            starts, weights = (
                [state[place] for state in states],
                parameters[place * count : (place + 1) * count],
            )
            halves.append(
                half := _cell(site, kind, flow.holding(value), starts, weights, name=name, reverse=reverse)
            )
            # One by one, so that a reader of one layer's last state needs no other's.
            for result, part in zip(site.result[1:], _LAST_STATES, strict=False):
                site.ledger.place(result[place], Flow(draft.part(half, part), flow.batch._replace(axis=-2)))
        value = draft.along("concat", *halves, axis=-1) if bidirectional else halves[0]
    return [flow.holding(value.moved(-2, axis)), *[None] * len(states)]


def one_step(kind: str, site: Site, x: Tensor, states: Any, *parameters: Any) -> Any:
    states = [states] if isinstance(states, Tensor) else states
    batch = site.flow(next(filter(site.ledger.depends, (x, *states)))).batch
    if batch.axis != -2:
        raise MixesRows
    value = _start(site, x, batch)
    step = site.draft.reshape(value, (*value.shape[:-1], 1, value.shape[-1]))
    h = _cell(site, kind, Flow(step, batch), states, parameters, keep="last")
    return [Flow(h, batch), *(Flow(site.draft.part(h, "last_cell"), batch) for _ in states[1:])]


for _kind in _KINDS:
    converts[_kind], converts[f"{_kind}_cell"] = partial(recurrent, _kind), partial(one_step, _kind)


@converts("scaled_dot_product_attention")
def attend(
    site: Site,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    _: float,
    causal: bool,
    *,
    scale: Any,
    enable_gqa: bool,
) -> Flow:
    (*sides, given), batch = site.operands(q, k, v, mask, whole=2)
    if batch.axis >= -2:
        raise MixesRows
    query, *memory = (x if isinstance(x, Value) else site.draft.constant(x) for x in sides)
    if enable_gqa:  # Consecutive heads share their keys and values.
        if batch.axis == -3:
            raise MixesRows
        memory = [
            site.draft.take(x, [n * x.shape[-3] // q.shape[-3] for n in range(q.shape[-3])], -3)
            for x in memory
        ]
    bias = {} if mask is None else {"mask" if mask.dtype == torch.bool else "offsets": given}
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    name = site.names.current or "attention"
    return Flow(
        attention.attention(site.draft, query, memory[0], memory[1], scale, name, causal, **bias), batch
    )
