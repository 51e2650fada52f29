"""Matrix products."""

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.arithmetic import Operand, add, multiply
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import Batch, Floats, Flow, MixesRows, NeedsOneRow


@layers("MatMul")
def matmul(node: Node, a: Operand, b: Operand) -> Flow:
    if isinstance(a, Flow) and not isinstance(b, Flow):
        return _product(node, a, b.swapaxes(-1, -2) if b.ndim > 1 else b)
    if isinstance(a, Flow) or not isinstance(b, Flow):
        raise spec_error("it multiplies two layers, and only a constant matrix is supported")
    if b.rank < 2:
        return _product(node, b, a)
    result = _product(node, b.swapped(), a)
    return result.swapped() if a.ndim > 1 else result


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
    if not isinstance(a, Flow) and not isinstance(b, Flow):
        raise spec_error("only its addend depends on the network's input, which is not supported")
    if node.opset < 29:  # From then on `a` may have any axes, as for MatMul.
        if isinstance(a, Flow) and a.rank > 2:  # MATLAB and Caffe2 leave the flattening to the operator.
            a = node.reshape(a, [node.lengths(a)[0], -1])
        _require_matrix(a)
    _require_matrix(b)
    y = matmul(node, _swapped(a) if transA and a.shape[1:] else a, _swapped(b) if transB else b)
    if alpha != 1:
        y = multiply(node, y, np.array(alpha))
    if c is None or beta == 0:
        return y
    if beta != 1 and isinstance(c, Flow):
        c = multiply(node, c, np.array(beta))
    elif beta != 1 and not isinstance(c, Flow):
        node.scope.reserve(c.shape)
        with np.errstate(all="ignore"):
            c = c * c.dtype.type(beta)
    return add(node, y, c)


def _require_matrix(operand: Operand) -> None:
    if len(operand.shape) != 2:
        raise spec_error(f"it needs matrices, but one input has shape {list(operand.shape)}")


def _swapped(operand: Operand) -> Operand:
    return operand.swapped() if isinstance(operand, Flow) else operand.swapaxes(-1, -2)


def _product(node: Node, x: Flow, weights: Floats) -> Flow:
    """Sums over the last axis of `x`. `weights` has a row for each neuron, or is a single such row."""
    if not weights.ndim or not x.rank or any(n != 1 for n in weights.shape[:-2]):
        raise spec_error(f"a matrix of shape {list(weights.shape)} is not supported")
    if x.batch == x.rank - 1:
        raise NeedsOneRow if isinstance(node.scope.rows, Batch) else MixesRows
    x = node.with_rank(x, weights.ndim if x.rank > 1 else weights.ndim - 1)
    row = node.row(x)
    if row.size == row.shape[-1] and row.shape != node.draft.shape_of(row.source):
        row = node.draft.reshape(row, [row.size])
    matrix = np.atleast_2d(weights[(0,) * (weights.ndim - 2)])
    out = node.draft.layer("dense", row, name=node.layer_name(), weights=matrix, bias=False)
    units = out.shape[-1:] if weights.ndim > 1 else ()
    return x.holding(node.draft.reshape(out, (*x.shape[:-1], *units)))
