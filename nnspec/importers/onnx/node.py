"""What an operator is given to do its work with."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto

from nnspec import limits
from nnspec.errors import Problem, quoted, spec_error
from nnspec.importers.onnx import naming
from nnspec.importers.onnx.frame import Frame
from nnspec.importers.onnx.scope import Scope
from nnspec.importers.onnx.values import (
    Batch,
    Constant,
    Flow,
    Length,
    MixesRows,
    NeedsOneRow,
    Operand,
    OtherType,
)
from nnspec.importers.onnx.whole_numbers import reach
from nnspec.importers.value import Value
from nnspec.layers.formulas.parser import parse
from nnspec.layers.formulas.tree import Term, call, term
from nnspec.typing import DType


class Node:
    """One node, with the steps from tensors to layers that operators share."""

    def __init__(self, proto: NodeProto, scope: Scope, needed: Container[str] | None = None) -> None:
        self._needed = needed
        self.proto = proto
        self.scope = scope
        self.draft = scope.draft
        self.opset = scope.opsets.get("", 0)
        self.operator = str(proto.op_type)
        self.traced = naming.traced(str(proto.output[0]))
        """Its result's name in the trace, in an export of ours. Such a node is taken as it stands."""

    def __str__(self) -> str:
        proto = self.proto
        operator = ".".join(str(part)[:60] for part in (proto.domain, proto.op_type) if part)
        which = repr(proto.name[-150:]) if proto.name else f"that gives {quoted(proto.output[0])}"
        return f"{operator if operator.isprintable() else repr(operator)} node {which}"

    def is_read(self, place: int) -> bool:
        """Whether an output of the network depends on its result at this place."""
        name = self.proto.output[place] if place < len(self.proto.output) else ""
        return bool(name) and (self._needed is None or name in self._needed)

    def require_dtype(self, dtype: DType) -> None:
        if dtype != self.draft.dtype:
            raise OtherType(
                Problem(f"it computes in {dtype}, and a network computes in one of float32 and float64")
            )

    def parameter_name(self) -> str:
        """The name of its first constant input, from before any transpose or cast."""
        for name in self.proto.input:
            if isinstance(self.scope.tensors.get(name), np.ndarray):
                maker = self.scope.makers.get(name)
                return str(maker.input[0] if maker and maker.input else name)
        return ""

    def layer_name(self) -> str | None:
        return naming.from_node(str(self.proto.name), self.proto.op_type, self.parameter_name())

    def lengths(self, x: Operand) -> list[Length]:
        """The shape of `x` for the whole batch."""
        batch = x.batch if isinstance(x, Flow) else None
        return [self.scope.rows * n if axis == batch else n for axis, n in enumerate(x.shape)]

    def row(self, x: Flow) -> Value:
        """`x` as a layer should see it: without a leading axis of length 1."""
        return self.draft.reshape(x.value, x.shape[1:]) if x.rank > 1 and x.shape[0] == 1 else x.value

    def unrow(self, x: Flow, value: Value) -> Flow:
        """What a layer made of `row(x)`, with the leading axis back in place."""
        return x.holding(self.draft.reshape(value, (1, *value.shape)) if len(value.shape) < x.rank else value)

    def composite(self, build: Callable[..., Value], x: Flow, *arguments: Any) -> Flow:
        """One of `composites`, on a row of `x`."""
        return self.unrow(x, build(self.draft, self.row(x), *arguments, None))

    def along(self, type: str, flows: Sequence[Flow], axis: int | None = None, **fields: Any) -> Flow:
        """A join, or a slice, of tensors of one rank."""
        require_aligned(flows)
        busy = [] if axis is None else [flows[0].inner_axis(axis)]
        frame = Frame(self.draft, flows, busy)
        axis = frame.axis(busy[0]) if busy else None
        found = frame.restored(self.draft.along(type, *frame.values, axis=axis, **fields))
        return replace(flows[0], value=found, reach=max(map(reach, flows)))

    def take(self, x: Flow, indices: range | Constant, axis: int) -> Flow:
        """The cells at a list of places on an axis."""
        axis = x.inner_axis(axis)
        if not len(indices):
            raise spec_error("its result is empty, which is not supported")
        if isinstance(indices, range):
            if indices.step == 1 and (self.traced or len(indices) < x.shape[axis]):
                return self.along("slice", [x], axis, start=indices.start, stop=indices.stop)
            indices = self.counting(len(indices)) * indices.step + indices.start
        frame = Frame(self.draft, [x], [axis])
        return x.holding(frame.restored(self.draft.take(frame.values[0], indices, frame.axis(axis))))

    def counting(self, count: int) -> Constant:
        """The numbers from 0 on, from which indices are worked out."""
        self.scope.reserve([count])
        return np.arange(count)

    def formula(self, text: str, dtype: Any = None, /, **operands: Any) -> Flow:
        """Arithmetic on tensors and numbers, which broadcast. The type of the first flow is the default."""
        rank = max(len(x.shape if isinstance(x, Flow) else np.shape(x)) for x in operands.values())
        flows = {key: self.with_rank(x, rank) for key, x in operands.items() if isinstance(x, Flow)}
        require_aligned(list(flows.values()))
        leader = next(iter(flows.values()))
        arrays = {key: self.scope.real(x) for key, x in operands.items() if key not in flows}
        for x in flows.values():
            arrays = {key: self.fitted(array, x) for key, array in arrays.items()}
        busy = [axis for array in arrays.values() for axis, n in enumerate(array.shape) if n > 1]
        frame = Frame(self.draft, list(flows.values()), busy)
        tree, arrays = _finite(parse(text), {key: frame.array(array) for key, array in arrays.items()})
        name = naming.from_parameter(self.parameter_name())
        found = self.draft.formula(tree, name, **dict(zip(flows, frame.values, strict=True)), **arrays)
        return Flow(frame.restored(found), leader.batch, np.dtype(dtype or leader.dtype))

    def cellwise(self, type: str, x: Flow, **parameters: Any) -> Flow:
        """A layer whose parameters broadcast to the shape of `x`."""
        arrays = {key: np.asarray(values) for key, values in parameters.items()}
        x = self.with_rank(x, max([0, *(array.ndim for array in arrays.values())]))
        arrays = {key: self.fitted(array, x) for key, array in arrays.items()}
        row = self.row(x)
        if any(array.shape[0] > 1 for array in arrays.values() if len(row.shape) < x.rank):
            raise spec_error(f"its constants do not fit an input of shape {list(x.shape)}")
        arrays = {key: array.reshape(array.shape[x.rank - len(row.shape) :]) for key, array in arrays.items()}
        name = naming.from_parameter(self.parameter_name())
        return self.unrow(x, self.draft.cellwise(type, row, name, **arrays))

    def constant(self, values: Constant, batch: int | None = None) -> Flow:
        """A layer that gives these values for every row."""
        array = self.scope.real(values)
        if not array.size:
            raise spec_error("its result is empty, which is not supported")
        row = array.reshape(array.shape[array.shape[:1] == (1,) :])
        steps = [x for x in self.draft.inputs if x.shape[:1] == row.squeeze().shape[:1]]
        if steps and (table := self.scope.positions(array)) is not None:
            name = self.traced.owner if self.traced else "positions"
            found = self.draft.layer("embedding", steps[0], name=name, of="positions", weights=table)
        elif np.isfinite(row).all():
            found = self.draft.constant(row, naming.from_parameter(self.parameter_name()))
        else:
            tree, arrays = _finite(parse("value"), {"value": row})
            found = self.draft.formula(tree, **arrays)
        return Flow(self.draft.reshape(found, array.shape), batch, values.dtype, reach(values))

    def activate(self, x: Flow, type: str, **options: Any) -> Flow:
        return self.unrow(x, self.draft.activate(self.row(x), {"type": type, **options} if options else type))

    def with_rank(self, x: Flow, rank: int) -> Flow:
        """`x` with leading axes of length 1, as broadcasting adds them."""
        return x if rank <= x.rank else self.reshape(x, [*[1] * (rank - x.rank), *self.lengths(x)])

    def reshape(self, x: Flow, lengths: Sequence[Length], in_turns: bool = False) -> Flow:
        """`x` in a shape for the whole batch, in which one length may be −1. `in_turns` allows an `outer`."""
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
        before = math.prod(x.shape[: x.batch]) * x.outer
        for axis in sorted(axes, key=lambda axis: math.prod(shape[:axis]) != before):
            outer, rest = divmod(before, math.prod(shape[:axis]))
            if not rest and (outer == 1 or (in_turns and shape[axis] // rows % outer == 0)):
                shape[axis] //= rows
                return replace(x, value=self.draft.reshape(x.value, shape), batch=axis, outer=outer)
        raise MixesRows

    def reshape_any(self, x: Operand, lengths: Sequence[Length]) -> Operand:
        if isinstance(x, Flow):
            return self.reshape(x, lengths)
        self.scope.reserve(() if x.flags.c_contiguous else x.shape)
        return x.reshape(np.array(lengths, np.int64))

    def fitted(self, array: Constant, x: Flow, axes: Iterable[int] | None = None) -> Constant:
        """A constant with the axes of `x`, cut to one cell on each of `axes` along which only `x` varies."""
        array, lengths = array.reshape((1,) * (x.rank - array.ndim) + array.shape), self.lengths(x)
        for axis in range(x.rank) if axes is None else axes:
            length = lengths[axis]
            if array.size and 1 in (array.shape[axis], length):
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


def _finite(formula: Term, arrays: dict[str, Constant]) -> tuple[Term, dict[str, Constant]]:
    """Parameters are finite, so the infinities of a mask move into the formula."""
    parts, arrays = {}, dict(arrays)
    for key, array in list(arrays.items()):
        if array.size == 1 or np.isfinite(array).all():
            continue
        rest = np.nan_to_num(array, nan=0, posinf=0, neginf=0)
        parts[key], arrays[key] = term(key) if rest.any() else term(0), rest
        for word, special in (("high", math.inf), ("low", -math.inf), ("unknown", math.nan)):
            if (cells := np.isnan(array) if math.isnan(special) else array == special).any():
                arrays[f"{key}_is_{word}"] = cells
                parts[key] = call("where", f"{key}_is_{word}", special, parts[key])
    return formula.substituted(parts), arrays


def require_aligned(flows: Sequence[Flow]) -> None:
    """Tensors can be joined only if the cells that meet belong to the same row."""
    if len({(x.batch, x.shape[x.batch] if x.batch is not None else 1) for x in flows}) > 1:
        raise MixesRows
    if len({x.rank for x in flows}) > 1:
        raise spec_error("its inputs differ in their number of axes")
