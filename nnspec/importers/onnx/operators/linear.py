"""Matrix products. One with a constant matrix is a `dense` layer."""

import re
from typing import TypeVar, cast

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers import attention
from nnspec.importers.onnx import naming
from nnspec.importers.onnx.frame import Frame
from nnspec.importers.onnx.node import Node, require_aligned
from nnspec.importers.onnx.operators.arithmetic import add, multiply
from nnspec.importers.onnx.operators.reductions import without
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import (
    Batch,
    Constant,
    Flow,
    MixesRows,
    NeedsOneRow,
    Operand,
)
from nnspec.importers.products import Factor, contracted
from nnspec.importers.value import Value

T = TypeVar("T", bound=Operand)
_SUBSCRIPTS = re.compile(r"[a-zA-Z]{0,32}(\.\.\.[a-zA-Z]{0,32})?")


@layers("MatMul")
def matmul(node: Node, a: Operand, b: Operand) -> Flow:
    if not a.shape or not b.shape:
        raise spec_error("damaged: one of its inputs has no axes")
    if isinstance(a, Flow) and not isinstance(b, Flow) and _is_matrix(b):
        return _dense(node, a, _swapped(b))
    if isinstance(b, Flow) and not isinstance(a, Flow) and _is_matrix(a):
        if b.rank < 2:
            return _dense(node, b, a)
        result = _dense(node, _swapped(b), a)
        return _swapped(result) if a.ndim > 1 else result
    if isinstance(a, Flow) and isinstance(b, Flow) and (found := attended(node, a, b)):
        return found
    # A plain list is a row on the left and a column on the right.
    rank = max(2, len(a.shape), len(b.shape))
    left, right = node.lengths(a), [*node.lengths(b), *[1] * (len(b.shape) == 1)]
    y = _product(
        node, *(node.reshape_any(x, [*[1] * (rank - len(n)), *n]) for x, n in ((a, left), (b, right)))
    )
    return without(node, y, [axis for axis, x in ((rank - 2, a), (rank - 1, b)) if len(x.shape) == 1])


def attended(node: Node, weights: Flow, values: Flow) -> Flow | None:
    """Their product as an `attention` layer, if it is the end of one."""
    fits = weights.rank == values.rank > 1 and weights.shape[-1] == values.shape[-2]
    if not fits or weights.shape[:-2] != values.shape[:-2] or weights.batch != values.batch:
        return None
    if (weights.batch is not None and weights.batch >= weights.rank - 2) or _is_sealed(node, weights):
        return None
    name = naming.from_scope(str(node.proto.name))
    found = attention.recognised(node.draft, weights.value, values.value, name)
    return weights.holding(found) if found else None


def _is_sealed(node: Node, x: Flow) -> bool:
    """Whether it is a layer of an export of ours, which no other layer takes over."""
    return x.value.source >= 0 and node.draft.entries[x.value.source].sealed


def _product(node: Node, a: Operand, b: Operand) -> Flow:
    """Of two stacks of matrices with equally many axes."""
    flows, rank = [x for x in (a, b) if isinstance(x, Flow)], len(a.shape)
    batch = flows[0].batch if flows else None
    if flows[1:]:
        require_aligned(flows)
    if batch is not None and batch >= rank - 2:
        if flows[1:] or flows[0] is not (a, b)[batch == rank - 1]:
            raise MixesRows
    elif batch is not None:
        a, b = (x if isinstance(x, Flow) else node.fitted(x, flows[0], [batch]) for x in (a, b))
    factors = [x if isinstance(x, Flow) else node.constant(x) for x in (a, b)]
    frame = Frame(node.draft, factors, [rank - 2, rank - 1])
    return Flow(frame.restored(node.draft.matmul(*frame.values)), batch, a.dtype)  # type: ignore[arg-type]


@layers("Gemm")
def gemm(
    node: Node,
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    broadcast: bool = False,
) -> Flow:
    if not isinstance(a, Flow) and not isinstance(b, Flow) and isinstance(c, Flow) and c.batch is not None:
        raise MixesRows
    if node.opset < 29:  # From then on `a` may have any axes, as for MatMul.
        if isinstance(a, Flow) and a.rank > 2:  # MATLAB and Caffe2 leave the flattening to the operator.
            a = node.reshape(a, [node.lengths(a)[0], -1])
        _require_matrix(a)
    _require_matrix(b)
    y = matmul(node, _swapped(a) if transA and a.shape else a, _swapped(b) if transB else b)
    if alpha != 1:
        y = multiply(node, y, np.array(alpha))
    if c is None or beta == 0:
        return y
    if beta != 1 and isinstance(c, Flow):
        c = multiply(node, c, np.array(beta))
    elif beta != 1 and not isinstance(c, Flow):
        node.scope.reserve((c := node.scope.real(c)).shape)
        with np.errstate(all="ignore"):
            c = c * c.dtype.type(beta)
    return add(node, y, c)


@layers("Einsum")
def einsum(node: Node, *operands: Operand, equation: str) -> Flow:
    """Each operand in turn is multiplied in. Axes that have length 1 throughout take no part."""
    terms, wanted = _subscripts(equation, [len(x.shape) for x in operands])
    draft, pairs = node.draft, list(zip(operands, terms, strict=True))
    flows = [(x, term) for x, term in pairs if isinstance(x, Flow)]
    batch = {term[x.batch] for x, term in flows if x.batch is not None}
    stored = {
        a for x, term in pairs if not isinstance(x, Flow) for a, n in zip(term, x.shape, strict=True) if n > 1
    }
    if len(batch) > 1 or batch - set(wanted) or batch & stored:
        raise MixesRows
    long = {a: n for x, term in pairs for a, n in zip(term, x.shape, strict=True) if n > 1}
    factors = []
    for x, term in sorted(pairs, key=lambda pair: not isinstance(pair[0], Flow)):
        shape = [n for a, n in zip(term, x.shape, strict=True) if a in long]
        tensor = (
            draft.reshape(x.value, shape)
            if isinstance(x, Flow)
            else node.scope.real(node.reshape_any(x, shape))
        )
        factors.append(Factor(tensor, [a for a in term if a in long]))
    (y, own), *others = factors
    last_uses = {a: place for place, factor in enumerate(others) for a in factor.labels}
    for place, other in enumerate(others):
        later = {*wanted, *(a for a, last in last_uses.items() if last > place)}
        kept = [
            a for a in dict.fromkeys([*own, *other.labels]) if a in later or (a in own) != (a in other.labels)
        ]
        y, own = contracted(draft, Factor(y, own), other, kept, node.layer_name()), kept
    assert isinstance(y, Value)
    y = draft.reduce(y, "sum", [axis for axis, a in enumerate(own) if a not in wanted], keep=False)
    order = [[a for a in own if a in wanted].index(a) for a in wanted if a in long]
    y = draft.reshape(y.transposed(order), [long.get(a, 1) for a in wanted])
    return Flow(y, wanted.index(batch.pop()) if batch else None, operands[0].dtype)


def _subscripts(equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each operand, and of the result. Those of an ellipsis are negative numbers."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    texts = given.split(",")
    if len(texts) != len(ranks) or not all(map(_SUBSCRIPTS.fullmatch, (*texts, result))):
        raise spec_error(f"damaged: the equation {quoted(equation)} does not fit its inputs")

    def labels(text: str, hidden: int) -> list[str]:
        before, dots, after = text.partition("...")
        return [*before, *(map(str, range(-hidden, 0)) if dots else ()), *after]

    hidden = [rank - len(text.replace("...", "")) for text, rank in zip(texts, ranks, strict=True)]
    terms = list(map(labels, texts, hidden))
    once = sorted(letter for letter in set(given) if letter.isalpha() and given.count(letter) == 1)
    wanted = labels(result if arrow else "..." + "".join(once), max(hidden))
    if list(map(len, terms)) != ranks or not set(wanted) <= {letter for term in terms for letter in term}:
        raise spec_error(f"damaged: the equation {quoted(equation)} does not fit its inputs")
    if any(len(set(term)) < len(term) for term in (*terms, wanted)):
        raise spec_error(f"the equation {quoted(equation)} takes a diagonal, which is not supported")
    return terms, wanted


def _is_matrix(weights: Constant) -> bool:
    return all(n == 1 for n in weights.shape[:-2])


def _require_matrix(operand: Operand) -> None:
    if len(operand.shape) != 2:
        raise spec_error(f"it needs matrices, but one input has shape {list(operand.shape)}")


def _swapped(x: T) -> T:
    """With the last two axes exchanged. A plain list stays as it is."""
    *others, last = range(len(x.shape))
    return cast(T, x.transpose([*others[:-1], last, *others[-1:]]))


def _dense(node: Node, x: Flow, weights: Constant) -> Flow:
    """Sums over the last axis of `x`. `weights` has a row for each neuron, or is a single such row."""
    if weights.dtype.kind != "f":
        raise spec_error(f"a matrix of {weights.dtype} is not supported")
    if x.batch == x.rank - 1:
        raise NeedsOneRow if isinstance(node.scope.rows, Batch) else MixesRows
    x = node.with_rank(x, weights.ndim if x.rank > 1 else weights.ndim - 1)
    row = node.row(x)
    if row.size == row.shape[-1] and row.shape != node.draft.shape_of(row.source):
        row = node.draft.reshape(row, [row.size])
    matrix = np.atleast_2d(weights[(0,) * (weights.ndim - 2)])
    out = None if _is_sealed(node, x) else attention.projected(node.draft, row, matrix, False)
    out = out or node.draft.layer("dense", row, name=node.layer_name(), weights=matrix, bias=False)
    units = out.shape[-1:] if weights.ndim > 1 else ()
    return x.holding(node.draft.reshape(out, (*x.shape[:-1], *units)))
