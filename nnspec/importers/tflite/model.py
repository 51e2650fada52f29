"""The tables of a .tflite file as plain objects. No offset, count or index in it is trusted."""

import inspect
import math
import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.errors import SpecError, optional_module, quoted, spec_error
from nnspec.typing import Array, Shape

_SCHEMA_VERSION = 3
_STORED = ("float16", "float32", "int8", "uint8", "int16", "int32", "int64", "bool")


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    shape: Shape
    free: tuple[int, ...]
    """The axes whose lengths in `shape` only stand in for those that a caller chooses."""
    data: Array | None
    """The bytes of a constant."""
    scales: Array
    zero_points: Array
    scaled_axis: int
    is_state: bool
    oddity: str | None
    """What keeps its numbers from being read as they stand."""

    def __str__(self) -> str:
        return f"the tensor {quoted(self.name)}"

    def constant(self) -> Array:
        assert self.data is not None
        if self.type not in _STORED:
            raise spec_error(f"{self} holds {self.type}, which is not supported")
        dtype = np.dtype(self.type).newbyteorder("<")
        if self.data.size != math.prod(self.shape) * dtype.itemsize:
            raise damaged(f"{self} has {self.data.size:,} bytes for {self.type} of shape {list(self.shape)}")
        return self.data.view(dtype).reshape(self.shape)

    def quantization(self) -> dict[str, Any] | None:
        """As a spec spells it, for 8-bit integers that have a scale."""
        if self.type not in ("int8", "uint8") or not self.scales.size:
            return None
        if self.scales.size > 1 or self.zero_points.size != 1:
            raise spec_error(f"{self} needs one scale and one zero point; only weights may have several")
        return {"scale": float(self.scales[0]), "zero_point": int(self.zero_points[0]), "dtype": self.type}


@dataclass(frozen=True)
class Operator:
    kind: str
    inputs: tuple[int, ...]
    """Numbers of tensors, with −1 for one that is left out."""
    outputs: tuple[int, ...]
    options: dict[str, Any]


@dataclass(frozen=True)
class Model:
    """The first subgraph, which is the one that runtimes run."""

    tensors: list[Tensor]
    operators: list[Operator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    aliases: dict[int, str]
    """What the signature calls the inputs and outputs."""


def damaged(cause: str) -> SpecError:
    return spec_error(f"damaged: {cause}")


def parsed(data: bytes) -> Model:
    schema = optional_module("tflite", "tflite")
    if data[4:8] != b"TFL3":
        raise spec_error("this is not a TensorFlow Lite model: it lacks the mark TFL3")
    try:
        return _Parser(schema, data).model()
    except (struct.error, TypeError, ValueError):  # What FlatBuffers and NumPy raise past the ends.
        raise damaged("it points outside itself, as a file that is cut short does; fetch it again") from None


class _Parser:
    def __init__(self, schema: Any, data: bytes) -> None:
        self.schema, self.data, self.root = schema, data, schema.Model.GetRootAs(data)
        self.room = 4 * len(data)

    def model(self) -> Model:
        if self.root.Version() != _SCHEMA_VERSION:
            raise spec_error(f"its schema has version {self.root.Version()}, and not {_SCHEMA_VERSION}")
        graph = self._item(self.root, "Subgraphs", 0)
        tensors = [self._tensor(table) for table in self._all(graph, "Tensors")]
        operators = [self._operator(table) for table in self._all(graph, "Operators")]
        inputs, outputs = self._numbers(graph, "Inputs"), self._numbers(graph, "Outputs")
        written = [*inputs, *(number for operator in operators for number in operator.outputs)]
        read = [number for operator in operators for number in operator.inputs if number != -1]
        if not all(0 <= number < len(tensors) for number in (*written, *read, *outputs)):
            raise damaged("it refers to a tensor that it does not have")
        if len(set(written)) < len(written):
            raise damaged("a tensor is written twice")
        aliases = {
            end.TensorIndex(): self._text(end.Name())
            for signature in self._all(self.root, "SignatureDefs")
            if signature.SubgraphIndex() == 0
            for end in (*self._all(signature, "Outputs"), *self._all(signature, "Inputs"))
        }
        return Model(tensors, operators, inputs, outputs, aliases)

    def _tensor(self, table: Any) -> Tensor:
        name, shape, how = self._text(table.Name()), self._numbers(table, "Shape"), table.Quantization()
        limits.AXES.check(len(shape) - 1, f"the tensor {quoted(name)}")
        if min(shape, default=0) < 0:
            raise damaged(f"the tensor {quoted(name)} has the shape {list(shape)}")
        oddity = "is stored sparsely" if table.Sparsity() else None
        return Tensor(
            name,
            _names(self.schema.TensorType).get(table.Type(), "an unknown type").lower(),
            shape,
            tuple(axis for axis, n in enumerate(self._numbers(table, "ShapeSignature")) if n < 0),
            self._buffer(table.Buffer()),
            self._array(how, "Scale"),
            self._array(how, "ZeroPoint"),
            how.QuantizedDimension() if how else 0,
            table.IsVariable(),
            "is quantized in blocks or in a way of its own" if how and how.DetailsType() else oddity,
        )

    def _buffer(self, number: int) -> Array | None:
        if number == 0:  # The schema keeps it empty.
            return None
        table = self._item(self.root, "Buffers", number)
        if table.Offset() <= 1:
            return table.DataAsNumpy() if table.DataLength() else None
        if table.Offset() + table.Size() > len(self.data):  # These bytes follow the tables.
            raise damaged("its weights lie past its end, as in a file that is cut short; fetch it again")
        return np.frombuffer(self.data, np.uint8, table.Size(), table.Offset())

    def _operator(self, table: Any) -> Operator:
        code = self._item(self.root, "OperatorCodes", table.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = _names(self.schema.BuiltinOperator).get(number, f"operator {number}")
        if kind == "CUSTOM":
            kind = f"the custom operator {quoted(self._text(code.CustomCode()))}"
        inputs, outputs = self._numbers(table, "Inputs"), self._numbers(table, "Outputs")
        return Operator(kind, inputs, outputs, self._options(table))

    def _options(self, operator: Any) -> dict[str, Any]:
        name = _names(self.schema.BuiltinOptions).get(operator.BuiltinOptionsType(), "NONE")
        if (found := operator.BuiltinOptions()) is None or not hasattr(self.schema, name):
            return {}
        kind = getattr(self.schema, name)
        table = kind()
        table.Init(found.Bytes, found.Pos)
        options = {field: getattr(table, field)() for field in _plain_fields(kind)}
        self._spend(sum(len(text) for text in options.values() if isinstance(text, bytes)))
        lists = (field for field in ("NewShape", "SqueezeDims") if hasattr(table, field))
        return options | {field: self._numbers(table, field) for field in lists}

    def _item(self, table: Any, field: str, place: int) -> Any:
        if place >= getattr(table, f"{field}Length")():
            raise damaged(f"its list {field} has no item {place}")
        return getattr(table, field)(place)

    def _all(self, table: Any, field: str) -> list[Any]:
        count = getattr(table, f"{field}Length")()
        self._spend(4 * count)
        limits.NODES.check(count, f"its list {field}")
        return [getattr(table, field)(place) for place in range(count)]

    def _array(self, table: Any, field: str) -> Array:
        if table is None or not getattr(table, f"{field}Length")():
            return np.zeros(0)
        values: Array = getattr(table, f"{field}AsNumpy")()
        self._spend(values.size)
        return values

    def _numbers(self, table: Any, field: str) -> Shape:
        return tuple(self._array(table, field).tolist())

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _spend(self, size: int) -> None:
        """Any number of tables can point at one long list, so the work is held to the file's size."""
        self.room -= size
        if self.room < 0:
            raise damaged("its lists are longer than the file, which may be cut short; fetch it again")


@cache
def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


@cache
def _plain_fields(table: type) -> list[str]:
    getters = inspect.getmembers(table, lambda f: inspect.isfunction(f) and f.__code__.co_argcount == 1)
    return [name for name, _ in getters if not name.endswith(("AsNumpy", "Length", "IsNone"))]
