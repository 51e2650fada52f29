"""One operator with its operands. A value has the file's own shape, with its batch axis of length 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from nnspec import limits
from nnspec.errors import quoted, spec_error
from nnspec.importers.budget import Budget
from nnspec.importers.draft import Draft
from nnspec.importers.tflite.model import Model, Operator, Tensor, damaged
from nnspec.importers.value import Value
from nnspec.layers.integers.fields import Quantization
from nnspec.typing import Array

Operand = Value | Array
_BOUNDS = {2: (-1.0, 1.0), 3: (0.0, 6.0)}
"""What the fused activations RELU_N1_TO_1 and RELU6 hold a result between."""
_NONE, _RELU = 0, 1


@dataclass
class Graph:
    """What is known of each tensor so far."""

    model: Model
    draft: Draft
    budget: Budget
    readers: dict[int, set[str]]
    """The kinds of operator that read each tensor, and `output`."""
    known: dict[int, Operand] = field(default_factory=dict)

    def operand(self, number: int) -> Operand:
        if number not in self.known:
            tensor = self.model.tensors[number]
            if tensor.oddity:
                raise spec_error(f"{tensor} {tensor.oddity}, which is not supported")
            if tensor.data is None:
                raise damaged(f"{tensor} is read before anything gives it values")
            self.known[number] = tensor.constant()
        return self.known[number]


@dataclass(frozen=True)
class Site:
    graph: Graph
    operator: Operator
    name: str | None

    @property
    def draft(self) -> Draft:
        return self.graph.draft

    @property
    def budget(self) -> Budget:
        return self.graph.budget

    @property
    def result(self) -> Tensor:
        return self.graph.model.tensors[self.operator.outputs[0]]

    @property
    def is_quantized(self) -> bool:
        return self.result.quantization() is not None

    def has(self, place: int) -> bool:
        return place < len(self.operator.inputs) and self.operator.inputs[place] != -1

    def tensor(self, place: int) -> Tensor:
        if not self.has(place):
            raise damaged(f"its operand {place} is missing")
        return self.graph.model.tensors[self.operator.inputs[place]]

    def operand(self, place: int) -> Operand:
        tensor, found = self.tensor(place), self.graph.operand(self.operator.inputs[place])
        if not found.size:
            raise spec_error(f"{tensor} holds no values")
        return found

    def value(self, place: int) -> Value:
        """An operand of the result's type. A constant becomes a layer."""
        x, tensor = self.operand(place), self.tensor(place)
        self.check_type(place, self.result.type)
        if isinstance(x, Value):
            return x
        row = x.reshape(without_batch(x.shape))
        return self.draft.reshape(
            self.draft.layer("constant", value=row, quantized=tensor.quantization()), x.shape
        )

    def constant(self, place: int, axes: int | None = None) -> Array:
        found = self.operand(place)
        if isinstance(found, Value):
            raise spec_error(f"{self.tensor(place)} depends on the input, and only a constant is supported")
        if axes is not None and found.ndim != axes:
            raise damaged(f"{self.tensor(place)} has {found.ndim} axes, and not {axes}")
        return found

    def integers(self, place: int, count: int | None = None) -> list[int]:
        """A short constant list, such as a shape."""
        self.check_type(place, *WHOLE)
        is_empty = self.tensor(place).shape == (0,) and self.operator.inputs[place] not in self.graph.known
        found = np.zeros(0) if is_empty else self.constant(place)
        if found.size > limits.LAYERS.most or count not in (None, found.size):
            raise damaged(f"{self.tensor(place)} has {found.size:,} numbers")
        return [int(n) for n in found.flat]

    def check_type(self, place: int, *types: str) -> None:
        if (tensor := self.tensor(place)).type not in types:
            raise spec_error(f"{tensor} holds {tensor.type}, where only {' or '.join(types)} is supported")

    def option(self, name: str, default: Any = None) -> Any:
        if (found := self.operator.options.get(name, default)) is None:
            raise damaged(f"it lacks the option {name}")
        return found

    def require(self, **usual: Any) -> None:
        """Refuse other values of these options."""
        for name, value in usual.items():
            if (found := self.option(name, value)) != value:
                raise spec_error(f"the option {name} is {quoted(found)}, which is not supported")

    def row(self, x: Value) -> Value:
        return self.draft.reshape(x, without_batch(x.shape))

    def fused(self, make: Callable[..., Value], keeps_scale: bool = False) -> Value:
        """The layer that `make` gives for some more fields, with the operator's own activation."""
        code = self.option("FusedActivationFunction", _NONE)
        if code not in (_NONE, _RELU, *_BOUNDS):
            raise spec_error("of fused activations, only RELU, RELU6 and RELU_N1_TO_1 are supported")
        low, high = _BOUNDS.get(code, (0.0 if code == _RELU else -math.inf, math.inf))
        how = self.result.quantization()
        fields = {"activation": "relu"} if low == 0 and (how or code == _RELU) else {}
        y = make(name=self.name, quantized=None if keeps_scale else how, **fields)
        # The converter mostly chooses a scale at which the integers end at the bounds anyway.
        if code not in _BOUNDS or (
            (to := self.draft.quantization(y)) and _ends_within(to, low or -math.inf, high)
        ):
            return y
        return self.draft.cellwise("clip", y, min=low, max=high)


def _ends_within(to: Quantization, low: float, high: float) -> bool:
    first, last = np.array([low, high], np.float32) / np.float32(to.step)
    return bool(first <= to.low - to.zero_point + 0.5 and last >= to.high - to.zero_point - 0.5)


def without_batch(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(shape[1:] if len(shape) > 1 and shape[0] == 1 else shape) or (1,)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise damaged(f"there is no axis {axis} among {rank}")
    return axis % rank


Reader = Callable[[Site], Operand | Sequence[Operand]]
READERS: dict[str, tuple[Reader, tuple[str, ...] | None]] = {}
"""Each operator's reader, and the types of result that it serves, unless it serves any."""
REALS, REALS_OR_INT8, WHOLE = ("float32",), ("float32", "int8"), ("int32", "int64")


_Reader = TypeVar("_Reader", bound=Reader)


def reads(*kinds: str, types: tuple[str, ...] | None) -> Callable[[_Reader], _Reader]:
    def register(reader: _Reader) -> _Reader:
        READERS.update(dict.fromkeys(kinds, (reader, types)))
        return reader

    return register
