"""Reading and assigning cells by constant indices. Each is one `take`; a table that tokens index is an `embedding`."""

import math

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.logic import chosen
from nnspec.importers.onnx.operators.selection import concat
from nnspec.importers.onnx.registry import apply, layers, views
from nnspec.importers.onnx.values import Constant, Flow, MixesRows, NeedsOneRow, Operand
from nnspec.importers.onnx.whole_numbers import reach
from nnspec.typing import Shape

_COMBINING = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


@views("Gather")
def look_up(node: Node, x: Operand, indices: Operand, *, axis: int = 0) -> Flow:
    if not isinstance(indices, Flow):
        assert isinstance(x, Flow)
        return gather(node, x, indices, axis=axis)
    if isinstance(x, Flow):
        raise spec_error(
            "`indices` depends on the network's input, which is supported only for a stored table"
        )
    return _embedding(node, x, indices, axis)


def _embedding(node: Node, table: Constant, tokens: Flow, axis: int) -> Flow:
    if tokens.dtype.kind != "i" or not -table.ndim <= axis < table.ndim or not table.size:
        raise spec_error("damaged: it needs integers, and a table that has its axis")
    if table.dtype.kind == "f" and table.itemsize > node.draft.dtype.itemsize:
        node.require_dtype(table.dtype)
    cast = node.scope.makers.get(node.proto.input[1])
    if node.traced and cast and cast.op_type == "Cast":  # An export of ours takes its tokens as floats.
        tokens = given if isinstance(given := node.scope.lookup(cast.input[0]), Flow) else tokens
    axis, draft = axis % table.ndim, node.draft
    rows = np.moveaxis(node.scope.real(table), axis, 0)
    node.scope.reserve(rows.shape if axis else ())
    weights = rows.reshape(len(rows), -1)
    y = draft.layer("embedding", node.row(tokens), name=node.layer_name(), weights=weights)
    found = Flow(draft.reshape(y, tokens.shape + rows.shape[1:]), tokens.batch, table.dtype, reach(table))
    own = range(tokens.rank, found.rank)
    return found.transpose([*own[:axis], *range(tokens.rank), *own[axis:]])


def gather(node: Node, x: Flow, indices: Constant, *, axis: int = 0) -> Flow:
    axis, own = x.inner_axis(axis), node.lengths(x)
    y = node.take(x, _places(node, indices, x.shape[axis]).reshape(-1), axis)
    return node.reshape(y, [*own[:axis], *indices.shape, *own[axis + 1 :]])


@views("GatherND")
def gather_nd(node: Node, x: Flow, indices: Constant, *, batch_dims: int = 0) -> Flow:
    places, depth = _tuple_places(node, x, indices, batch_dims)
    return gather(node, _merged(node, x, depth), places)


@layers("GatherElements", whole=True)
def gather_elements(node: Node, x: Flow, indices: Operand, *, axis: int = 0) -> Flow:
    if isinstance(indices, Flow):
        _require_varying(node, x, indices, axis)
        return chosen(node, x, indices, axis)
    return gather(node, _merged(node, x, x.rank), _cell_places(node, x, indices, axis))


@layers("ScatterND", whole=True)
def scatter_nd(
    node: Node, x: Operand, indices: Constant, updates: Operand, *, reduction: str = "none"
) -> Flow:
    x = x if isinstance(x, Flow) else _target(node, x, updates)
    places, depth = _tuple_places(node, x, indices, 0)
    return _assigned(node, x, depth, places, updates, reduction)


@layers("ScatterElements", "Scatter", whole=True)
def scatter_elements(
    node: Node, x: Operand, indices: Operand, updates: Operand, *, axis: int = 0, reduction: str = "none"
) -> Flow:
    x = x if isinstance(x, Flow) else _target(node, x, updates)
    if isinstance(indices, Flow):
        _require_varying(node, x, indices, axis)
        raise spec_error("`indices` depends on the network's input, and only a constant is supported there")
    return _assigned(node, x, x.rank, _cell_places(node, x, indices, axis), updates, reduction)


def _require_varying(node: Node, x: Flow, indices: Flow, axis: int) -> None:
    """PyTorch repeats constant indices for each row. In a graph for one row they are a constant again."""
    x.inner_axis(axis)
    source = indices.value.source
    while source >= 0 and len(read := node.draft.entries[source].sources) < 2:
        if not read:
            raise NeedsOneRow
        (source,) = read


def _target(node: Node, values: Constant, updates: Operand) -> Flow:
    """A constant to which `updates` are assigned. It has no axis for their batch."""
    if isinstance(updates, Flow) and updates.batch is not None:
        raise MixesRows
    return node.constant(values)


def _assigned(node: Node, x: Flow, depth: int, places: Constant, updates: Operand, reduction: str) -> Flow:
    """With its first `depth` axes taken as one, `x` is followed by the updates, and each place takes its cell."""
    own, old = node.lengths(x), _merged(node, x, depth)
    if node.lengths(updates) != [*places.shape, *own[depth:]]:
        raise spec_error(f"its updates of shape {list(updates.shape)} do not fit its indices")
    new = node.reshape_any(updates, [places.size, *own[depth:]])
    places = places.reshape(-1)
    if reduction != "none":
        if reduction not in _COMBINING or len(np.unique(places)) < places.size:
            raise spec_error(f"reduction = {quoted(reduction)} is not supported with these indices")
        new = apply(node, _COMBINING[reduction], node.take(old, places, 0), new)
    order = node.counting(old.shape[0])
    np.maximum.at(order, places, len(order) + np.arange(places.size))  # The last of several updates stays.
    return node.reshape(node.take(concat(node, old, new, axis=0), order, 0), own)


def _merged(node: Node, x: Flow, depth: int) -> Flow:
    count = math.prod(x.shape[x.inner_axis(axis)] for axis in range(depth))
    return node.reshape(x, [count, *node.lengths(x)[depth:]])


def _places(node: Node, indices: Constant, length: int) -> Constant:
    """Counted from the front."""
    node.scope.reserve(indices.shape)
    if indices.dtype.kind != "i" or not indices.size or indices.min() < -length or indices.max() >= length:
        raise spec_error(f"its indices do not fit an axis of {length}")
    return np.asarray(indices.astype(np.int64) % length)


def _tuple_places(node: Node, x: Flow, indices: Constant, shared: int) -> tuple[Constant, int]:
    """Where each tuple of indices points among the first axes, and how many those are."""
    if not 0 <= shared < indices.ndim or not 0 < (depth := shared + indices.shape[-1]) <= x.rank:
        raise spec_error(f"indices of shape {list(indices.shape)} do not fit {x.rank} axes")
    lengths = tuple(x.shape[x.inner_axis(axis)] for axis in range(depth))
    if indices.shape[:shared] != lengths[:shared]:
        raise spec_error("its indices and its input differ on the axes that they share")
    own = [_places(node, indices[..., axis], n) for axis, n in enumerate(lengths[shared:])]
    return _flat([*np.indices(indices.shape[:-1], sparse=True)[:shared], *own], lengths), depth


def _cell_places(node: Node, x: Flow, indices: Constant, axis: int) -> Constant:
    """Each index replaces one coordinate of its own place."""
    axis, lengths = x.axis(axis), tuple(x.shape[x.inner_axis(axis)] for axis in range(x.rank))
    if indices.ndim != x.rank or any(n > lengths[a] for a, n in enumerate(indices.shape) if a != axis):
        raise spec_error(f"indices of shape {list(indices.shape)} do not fit {list(x.shape)}")
    own = _places(node, indices, lengths[axis])
    grid = np.indices(indices.shape, sparse=True)
    return _flat([*grid[:axis], own, *grid[axis + 1 :]], lengths)


def _flat(coordinates: list[Constant], lengths: Shape) -> Constant:
    return np.asarray(np.ravel_multi_index(tuple(coordinates), lengths))
