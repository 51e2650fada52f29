"""The Attention operator. Attention that is spelled as several nodes is found at its last product."""

import math
from typing import Any

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.attention import attention
from nnspec.importers.onnx.node import Node, require_aligned
from nnspec.importers.onnx.operators.selection import as_flows, concat
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.tensors import element_type
from nnspec.importers.onnx.values import Flow, Operand


@layers("Attention", whole=True)
def attend(
    node: Node,
    Q: Operand,
    K: Operand,
    V: Operand,
    attn_mask: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    nonpad_kv_seqlen: Operand | None = None,
    *,
    is_causal: bool = False,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Flow]:
    lacking = {
        "softcap": softcap > 0,
        "nonpad_kv_seqlen": nonpad_kv_seqlen is not None,
        "a window": max(left_window_size, right_window_size) >= 0,
        "another softmax_precision": softmax_precision and element_type(softmax_precision) != Q.dtype,
    }
    if used := [option for option, is_used in lacking.items() if is_used]:
        raise spec_error(f"attention with {used[0]} is not supported")
    node.require_dtype(Q.dtype)
    pasts = [past for past in (past_key, past_value) if past is not None]
    if len(pasts) == 1 or any(len(past.shape) != 4 for past in pasts):
        raise spec_error("damaged: it needs both past_key and past_value, each with four axes")
    given = [_by_head(node, x, n) for x, n in ((Q, q_num_heads), (K, kv_num_heads), (V, kv_num_heads))]
    masks = [node.with_rank(attn_mask, 4)] if isinstance(attn_mask, Flow) else []
    q, k, v, *others = flows = as_flows(node, [*given, *pasts, *masks])
    require_aligned(flows)
    for axis in (1, 2, 3):
        q.inner_axis(axis)
    if pasts:
        k, v = (concat(node, past, new, axis=2) for past, new in zip(others, (k, v), strict=False))
    (rows, heads, queries, size), keys = q.shape, k.shape[2]
    if heads % k.shape[1] or k.shape[::3] != (rows, size) or k.shape[:3] != v.shape[:3]:
        raise spec_error("damaged: its queries, keys and values do not fit together")

    bias = _bias(node, masks[0] if masks else attn_mask, (rows, heads, queries, keys))
    if is_causal and pasts:
        node.scope.reserve([queries, keys])
        seen = np.tri(queries, keys, pasts[0].shape[2], bool)
        bias |= {"offsets": np.where(seen, 0, -np.inf)} if "mask" in bias else {"mask": seen}
    shared = node.counting(heads) // (heads // k.shape[1])  # Consecutive heads share their keys and values.
    memory = node.draft.take(k.value, shared, 1), node.draft.take(v.value, shared, 1)
    scale = 1 / math.sqrt(size) if scale is None else scale
    name = node.layer_name() or "attention"
    y = q.holding(attention(node.draft, q.value, *memory, scale, name, is_causal and not pasts, **bias))
    if len(Q.shape) == 3:
        y = node.reshape(y.transpose([0, 2, 1, 3]), [node.lengths(y)[0], queries, heads * v.shape[3]])
    return [y, k, v]


def _by_head(node: Node, x: Operand, heads: int) -> Operand:
    """As (batch, heads, steps, size)."""
    if len(x.shape) == 4:
        return x
    if len(x.shape) != 3 or heads < 1 or x.shape[2] % heads:
        raise spec_error("damaged: an input needs four axes, or three and a number of heads that divides it")
    if isinstance(x, Flow):
        x.inner_axis(2)
    return node.reshape_any(x, [*node.lengths(x)[:2], heads, x.shape[2] // heads]).transpose([0, 2, 1, 3])


def _bias(node: Node, mask: Operand | None, scores: tuple[int, ...]) -> dict[str, Any]:
    """Booleans say which keys are seen, and numbers are added to the scores."""
    if mask is None:
        return {}
    fits = len(mask.shape) <= 4 and mask.shape[-1:] == scores[-1:]
    if not fits or any(n not in (1, m) for n, m in zip(mask.shape[::-1], scores[::-1], strict=False)):
        raise spec_error(f"a mask of shape {list(mask.shape)} is not supported for scores of {list(scores)}")
    node.scope.reserve(scores[-2:])
    if mask.dtype == bool:
        return {"mask": mask.value if isinstance(mask, Flow) else mask}
    return {"offsets": mask.value if isinstance(mask, Flow) else node.scope.real(mask)}
