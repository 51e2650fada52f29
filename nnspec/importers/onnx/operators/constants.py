"""Folding the operators that work out shapes and arrange weights. Only exactly rounded arithmetic is used."""

import math
from functools import reduce
from itertools import zip_longest
from typing import Any

import numpy as np
from onnx import TensorProto

from nnspec import limits
from nnspec.errors import Problem, spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.selection import cut, cuts, split_parts
from nnspec.importers.onnx.registry import folds
from nnspec.importers.onnx.values import Batch, Constant, CountsRows, Ints, Length, MixesRows, Operand


def _quotient(a: Constant, b: Constant) -> Any:
    """Whole numbers divide towards zero."""
    if a.dtype == object or b.dtype == object:
        return np.frompyfunc(_length_quotient, 2, 1)(a, b)
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _length_quotient(a: Any, b: Any) -> Any:
    if Batch in (type(a), type(b)):
        return a // b
    return a / b if isinstance(a, float) else _quotient(np.array(a), np.array(b)).item()


def _equal(a: Constant, b: Constant) -> Any:
    # PyTorch's `expand` asks which lengths are −1, and a batch never is.
    if a.dtype == object or b.dtype == object:
        for pair in np.broadcast(a, b):
            plain = [n for n in pair if not isinstance(n, Batch)]
            if len(plain) == 1 and plain[0] > 0:
                raise spec_error("it depends on the number of rows")
    return a == b


_CELLWISE: dict[str, Any] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _quotient,
    "Equal": _equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Sum": lambda *arrays: reduce(np.add, arrays),
    "Where": np.where,
}


@folds(*_CELLWISE)
def cellwise(node: Node, *operands: Constant, broadcast: bool = False) -> Any:
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    for _ in operands[2:] or [None]:
        _reserve(node, shape, *operands)
    return _CELLWISE[node.operator](*operands)


@folds("Mod")
def remainder(node: Node, a: Constant, b: Constant, *, fmod: bool = False) -> Any:
    _reserve(node, np.broadcast_shapes(a.shape, b.shape), a, b)
    return np.fmod(a, b) if fmod else np.mod(a, b)


@folds("Constant")
def constant(
    node: Node,
    *,
    value: TensorProto | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Constant:
    if value is not None:
        return node.scope.stored(value)
    for numbers, dtype in ((value_float, "f4"), (value_floats, "f4"), (value_int, "i8"), (value_ints, "i8")):
        if numbers is not None:
            return np.array(numbers, dtype)
    raise spec_error("damaged: it lacks a value")


@folds("ConstantOfShape")
def filled(node: Node, shape: list[Length], *, value: TensorProto | None = None) -> Operand:
    cell = np.zeros((), np.float32) if value is None else node.scope.stored(value).reshape(())
    return expand(node, cell, shape)


@folds("Expand")
def expand(node: Node, x: Constant, shape: list[Length]) -> Operand:
    row, batch = _for_one_row(x, shape)
    lengths = [max(*pair, 1) for pair in zip_longest(x.shape[::-1], row[::-1], fillvalue=1)]
    limits.NESTING.check(len(lengths), "its result")
    limits.PARAMETERS.check(math.prod(lengths), "its result")
    if x.dtype.kind != "f":  # Floats stay a view until they are counted as parameters or computed with.
        _reserve(node, lengths, x)
    y = np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(row)))
    return y if batch is None else node.constant(y, batch % y.ndim)


@folds("Tile")
def tile(node: Node, x: Constant, repeats: list[Length]) -> Operand:
    counts, batch = _for_one_row(x, repeats)
    _reserve(node, [n * count for n, count in zip(x.shape, counts, strict=True)], x)
    y = np.tile(x, counts)
    return y if batch is None else node.constant(y, batch % y.ndim)


def _for_one_row(x: Constant, lengths: list[Length]) -> tuple[list[int], int | None]:
    """The lengths for a batch of one, and the axis, from the end, along which `x` is repeated for each row."""
    axes = [axis - len(lengths) for axis, n in enumerate(lengths) if isinstance(n, Batch)]
    if axes[1:] or any(-axis <= x.ndim and x.shape[axis] != 1 for axis in axes):
        raise MixesRows
    return [n.times if isinstance(n, Batch) else n for n in lengths], axes[0] if axes else None


@folds("Range")
def steps(node: Node, start: Constant, limit: Constant, delta: Constant) -> Constant:
    if any(x.dtype == object for x in (start, limit, delta)):
        raise CountsRows(Problem("it depends on the number of rows"))
    first, end, step = start.item(), limit.item(), delta.item()
    count = math.ceil((end - first) / step) if start.dtype.kind == "f" else -((first - end) // step)
    return np.asarray(first + node.counting(max(count, 0)) * step, start.dtype)


@folds("Shape")
def shape(node: Node, x: Constant, *, start: int = 0, end: int | None = None) -> Constant:
    return np.array(x.shape[start:end], np.int64)


@folds("Size")
def size(node: Node, x: Constant) -> Constant:
    return np.array(x.size, np.int64)


@folds("Reshape")
def reshape(node: Node, x: Constant, shape: list[int], *, allowzero: bool = False) -> Constant:
    _reserve(node, () if x.flags.c_contiguous else x.shape)
    return x.reshape([x.shape[axis] if n == 0 and not allowzero else n for axis, n in enumerate(shape)])


@folds("Flatten")
def flatten(node: Node, x: Constant, *, axis: int = 1) -> Constant:
    return reshape(node, x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])], allowzero=True)


@folds("Transpose")
def transpose(node: Node, x: Constant, *, perm: Ints = None) -> Constant:
    return x.transpose(perm)


@folds("Squeeze")
def squeeze(node: Node, x: Constant, axes: Ints = None) -> Constant:
    return x.squeeze(tuple(axes) if axes else None)


@folds("Unsqueeze")
def unsqueeze(node: Node, x: Constant, axes: list[int]) -> Constant:
    return np.expand_dims(x, tuple(axes))


@folds("Concat")
def concat(node: Node, *parts: Constant, axis: int) -> Constant:
    _reserve(node, [sum(part.size for part in parts)], *parts)
    return np.concatenate(parts, axis)


@folds("Gather")
def gather(node: Node, x: Constant, indices: Constant, *, axis: int = 0) -> Any:
    _reserve(node, [x.size // max(x.shape[axis], 1), indices.size], x)
    if node.scope.finds_positions and not axis and np.array_equal(indices.ravel(), np.arange(indices.size)):
        return x[: indices.size].reshape(indices.shape + x.shape[1:])  # A view shows `positions` its table.
    _reserve(node, () if x.flags.c_contiguous else x.shape)  # NumPy takes from a contiguous copy.
    return x.take(indices, axis)


@folds("Slice")
def slice_(
    node: Node, x: Constant, starts: list[int], ends: list[int], axes: Ints = None, steps: Ints = None
) -> Constant:
    for axis, start, end, step in cuts(starts, ends, axes, steps):
        assert isinstance(end, int)
        x = _part(x, axis, cut(x.shape[axis], start, end, step))
    return x


@folds("Split")
def split(
    node: Node, x: Constant, split: Ints = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Constant]:
    return [_part(x, axis, part) for part in split_parts(node, x.shape[axis], split)]


@folds("ReduceProd")
def product(
    node: Node, x: Constant, axes: Ints = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Any:
    _reserve(node, x.shape, x)
    if x.dtype.kind == "f" and (x % 1).any():
        raise spec_error("only a product of whole numbers is supported")
    if noop_with_empty_axes and not axes:
        return x
    return x.prod(tuple(axes) if axes else None, x.dtype, keepdims=keepdims)


def _part(x: Constant, axis: int, cells: range) -> Constant:
    chosen = slice(cells.start, None if cells.stop < 0 else cells.stop, cells.step) if cells else slice(0)
    return x.swapaxes(0, axis)[chosen].swapaxes(0, axis)


def _reserve(node: Node, shape: Any, *operands: Constant) -> None:
    if any(operand.dtype.kind == "U" for operand in operands):
        raise spec_error("computing with text is not supported")
    if any(operand.dtype == object for operand in operands) and math.prod(shape) > 1000:
        raise spec_error("it depends on the number of rows")
    node.scope.reserve(shape)
