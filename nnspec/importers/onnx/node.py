"""What an operator is given to do its work with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from nnspec import limits
from nnspec.errors import quoted, spec_error
from nnspec.importers.draft import Draft
from nnspec.importers.onnx import naming, tensors
from nnspec.importers.onnx.values import Batch, Constant, Flow, Length, MixesRows, NeedsOneRow, Tensor
from nnspec.importers.value import Value


@dataclass
class Scope:
    """What is known of a graph so far."""

    draft: Draft
    rows: Length
    """The length of the input's batch axis."""
    opsets: dict[str, int]
    file: Path
    tensors: dict[str, Tensor] = field(default_factory=dict)
    makers: dict[str, NodeProto] = field(default_factory=dict)
    classes: dict[Value, list[str]] = field(default_factory=dict)
    """Names for the cells of a tensor."""
    stored_cells: int = 0
    computed_cells: int = 0
    pieces: int = 0
    cast: bool = False
    """Whether a cast of the input has settled the dtype."""

    def stored(self, tensor: TensorProto) -> Constant:
        self.stored_cells += tensors.cells([tensor])
        limits.PARAMETERS.check(self.stored_cells, "the constants stored up to here")
        if tensor.string_data:  # An array gives each text the room of the longest.
            self.reserve([len(tensor.string_data), max(map(len, tensor.string_data))])
        return tensors.array(tensor, self.file)

    def reserve(self, shape: Sequence[int]) -> None:
        """Count a constant against the limit, before it is computed."""
        limits.NESTING.check(len(shape), "its result")
        self.computed_cells += math.prod(max(length, 1) for length in shape)
        limits.COMPUTED.check(self.computed_cells - 4 * self.stored_cells, "the model up to here")

    def count_pieces(self, count: int) -> None:
        """Count the parts of a tensor that one node puts together or takes apart, before they become layers."""
        self.pieces += count - 1
        limits.PIECES.check(self.pieces, "the model up to here")


class Node:
    """One node, with the steps from tensors to layers that operators share."""

    def __init__(self, proto: NodeProto, scope: Scope) -> None:
        self.proto = proto
        self.scope = scope
        self.draft = scope.draft
        self.opset = scope.opsets.get("", 0)
        self.traced = naming.traced_layer(str(proto.output[0]))
        """The layer that its result belongs to, in an export of ours. Such a node is taken as it stands."""

    def __str__(self) -> str:
        proto = self.proto
        operator = ".".join(str(part)[:60] for part in (proto.domain, proto.op_type) if part)
        which = repr(proto.name[-150:]) if proto.name else f"that gives {quoted(proto.output[0])}"
        return f"{operator if operator.isprintable() else repr(operator)} node {which}"

    def parameter_name(self) -> str:
        """The name of its first constant input, from before any transpose or cast."""
        for name in self.proto.input:
            if isinstance(self.scope.tensors.get(name), np.ndarray):
                maker = self.scope.makers.get(name)
                return str(maker.input[0] if maker and maker.input else name)
        return ""

    def layer_name(self) -> str | None:
        return naming.from_node(str(self.proto.name), self.proto.op_type, self.parameter_name())

    def lengths(self, x: Flow) -> list[Length]:
        """The shape of `x` for the whole batch."""
        return [self.scope.rows * n if axis == x.batch else n for axis, n in enumerate(x.shape)]

    def row(self, x: Flow) -> Value:
        """`x` as a layer should see it: without a leading axis of length 1."""
        return self.draft.reshape(x.value, x.shape[1:]) if x.rank > 1 and x.shape[0] == 1 else x.value

    def unrow(self, x: Flow, value: Value) -> Flow:
        """What a layer made of `row(x)`, with the leading axis back in place."""
        return x.holding(self.draft.reshape(value, (1, *value.shape)) if len(value.shape) < x.rank else value)

    def along(self, type: str, flows: Sequence[Flow], axis: int | None = None, **fields: Any) -> Flow:
        """A join, or a slice, of tensors of one rank."""
        first = flows[0]
        require_aligned(flows)
        if axis is not None:
            axis = first.inner_axis(axis) - first.rank
        by_row = axis != -first.rank and all(x.shape[:1] == (1,) for x in flows)
        values = [self.row(x) if by_row else x.value for x in flows]
        return self.unrow(first, self.draft.along(type, *values, axis=axis, **fields))

    def repeated(self, x: Flow, axis: int, count: int) -> Flow:
        """`x` so many times, end to end along an axis."""
        self.scope.count_pieces(count)
        return self.along("concat", [x] * count, axis) if count > 1 else x

    def composite(self, build: Callable[..., Value], x: Flow, *arguments: Any) -> Flow:
        """One of `composites`, on a row of `x`."""
        return self.unrow(x, build(self.draft, self.row(x), *arguments, None))

    def cellwise(self, type: str, x: Flow, **parameters: Any) -> Flow:
        """A layer whose parameters broadcast against `x`."""
        arrays = {key: np.asarray(values) for key, values in parameters.items()}
        x = self.with_rank(x, max([1, *(array.ndim for array in arrays.values())]))
        for array in arrays.values():
            for axis, length in enumerate(array.shape, start=x.rank - array.ndim):
                if length > 1 and x.shape[axis] == 1 and axis not in (0, x.batch):
                    x = self.repeated(x, axis, length)
        row = self.row(x)
        for key, array in arrays.items():
            fitted = self._fitted(array, x)
            arrays[key] = fitted.reshape(fitted.shape[x.rank - len(row.shape) :])
        name = naming.from_parameter(self.parameter_name())
        return self.unrow(x, self.draft.cellwise(type, row, name, **arrays))

    def activate(self, x: Flow, type: str, **options: Any) -> Flow:
        return self.unrow(x, self.draft.activate(self.row(x), {"type": type, **options} if options else type))

    def with_rank(self, x: Flow, rank: int) -> Flow:
        """`x` with leading axes of length 1, as broadcasting adds them."""
        return x if rank <= x.rank else self.reshape(x, [*[1] * (rank - x.rank), *self.lengths(x)])

    def reshape(self, x: Flow, lengths: Sequence[Length]) -> Flow:
        """`x` in a shape for the whole batch, in which one length may be −1."""
        limits.NESTING.check(len(lengths), "its shape")
        shape = [length.times if isinstance(length, Batch) else length for length in lengths]
        rows = self.scope.rows if x.batch is not None and isinstance(self.scope.rows, int) else 1
        if shape.count(-1) == 1 and 0 not in shape:
            shape[shape.index(-1)] = x.value.size * rows // abs(math.prod(shape))
        if math.prod(shape) != x.value.size * rows or min(shape, default=1) < 1:
            raise spec_error(f"the shape {shape} does not hold the {x.value.size * rows} values of its input")
        if x.batch is None:
            return x.holding(self.draft.reshape(x.value, shape))
        if rows > 1:
            axes = [axis for axis, length in enumerate(shape) if length % rows == 0]
        else:
            axes = [axis for axis, length in enumerate(lengths) if isinstance(length, Batch)]
            axes = axes or [axis for axis, length in enumerate(lengths) if length == -1]
            if len(axes) != 1:
                raise NeedsOneRow
        for axis in axes:
            if math.prod(shape[:axis]) == math.prod(x.shape[: x.batch]):
                shape[axis] //= rows
                return Flow(self.draft.reshape(x.value, shape), axis, x.dtype)
        raise MixesRows

    def _fitted(self, array: Constant, x: Flow) -> Constant:
        """A parameter with the axes of `x`, cut to one cell on each axis along which it does not vary."""
        array = array.reshape((1,) * (x.rank - array.ndim) + array.shape)
        for axis, length in enumerate(self.lengths(x)):
            if array.shape[axis] == 1:
                continue
            if array.shape[axis] != length:
                if axis == x.batch and isinstance(length, Batch):
                    raise NeedsOneRow if array.shape[axis] == length.times else MixesRows
                raise spec_error(f"a constant of shape {list(array.shape)} does not fit {list(x.shape)}")
            first = array[(slice(None),) * axis + (slice(1),)]
            if not self.traced and (array.strides[axis] == 0 or (array == first).all()):
                array = first
            elif axis == x.batch:
                raise MixesRows
        return array


def require_aligned(flows: Sequence[Flow]) -> None:
    """Tensors can be joined only if the cells that meet belong to the same row."""
    if len({(x.batch, x.shape[x.batch] if x.batch is not None else 1) for x in flows}) > 1:
        raise MixesRows
    if len({x.rank for x in flows}) > 1:
        raise spec_error("its inputs differ in their number of axes")
