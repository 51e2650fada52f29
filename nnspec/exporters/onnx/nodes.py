"""The graph that is being written, and one layer's way of adding to it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from nnspec.compiler.graph import Node
from nnspec.compiler.lengths import filled, free_shape
from nnspec.errors import FileError
from nnspec.ir.names import OUT, qualified
from nnspec.network import BaseNetwork
from nnspec.typing import Array, FreeShape


class Export:
    """What the layers of one network have in common."""

    def __init__(self, net: BaseNetwork, graph: GraphProto, qdq: bool) -> None:
        self.net, self.graph = net, graph
        self.qdq = qdq
        """Whether integer weights too go through DequantizeLinear, to operators on reals."""
        self.element: int = helper.np_dtype_to_tensor_dtype(net.dtype)
        self.readers = Counter(slot.name for node in net.layers for slot in node.slots.values())
        """How many layers use each parameter."""
        self.read = {name for node in net.layers for name in node.source_names}
        """The values of a trace that layers and outputs need."""
        self.read |= {output.source for output in net.names.outputs}
        self._stored: set[str] = set()
        self._samples = net.samples

    def shape(self, name: str) -> FreeShape:
        return free_shape(self._samples, name)

    def typed(self, name: str, shape: Sequence[int | str | None] | None = None) -> ValueInfoProto:
        names = self.net.names
        element = (
            helper.np_dtype_to_tensor_dtype(names[name].dtype) if name in names.scalings else self.element
        )
        return helper.make_tensor_value_info(name, element, shape)

    def store(self, name: str, values: Array) -> str:
        """An initializer, unless there is one of that name."""
        if name not in self._stored:
            self._stored.add(name)
            self.graph.initializer.append(numpy_helper.from_array(values, name))
        return name


class Nodes:
    """Adds the nodes of one layer. Axes count as in ONNX here: the batch is axis 0."""

    def __init__(self, export: Export, node: Node) -> None:
        self.export, self.node = export, node
        self.layer: Any = node.layer
        self.given: Any = node.given
        """Its options as written, which hold at any length."""
        self.sources = node.source_names
        self.shapes = [export.shape(name) for name in self.sources]
        self._graph, self._count = export.graph, 0
        self._constants: dict[tuple[str, Any, bytes], str] = {}

    def refusal(self, cause: str) -> FileError:
        return FileError(f"layer {self.node.name}: {cause}")

    # Nodes

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.add_several(operator, 1, *inputs, **attributes)[0]

    def add_several(self, operator: str, results: int, *inputs: str, **attributes: Any) -> list[str]:
        self._count += 1
        name = f"{self.node.name}/{operator}_{self._count}"
        outputs = [name, *(f"{name}:{index}" for index in range(1, results))]
        node = helper.make_node(operator, inputs, outputs, name, **attributes)
        if self.export.element == TensorProto.DOUBLE:
            _note_digits(node, attributes)
        self._graph.node.append(node)
        return outputs

    def traced(self, x: str, part: str) -> str:
        """`x` under its name in the trace. Nothing may read it by its old name from here on."""
        if not self._count or self._graph.node[-1].name != x:
            self.add("Identity", x)
        self._graph.node[-1].output[0] = name = qualified(self.node.name, part)
        return name

    @contextmanager
    def subgraph(self, numbers: Iterable[str], truths: Iterable[str]) -> Iterator[GraphProto]:
        """A graph with these inputs, which takes the nodes that are added meanwhile."""
        outer, self._graph = self._graph, GraphProto(name=self.node.name)
        self._graph.input.extend(map(self.export.typed, numbers))
        self._graph.input.extend(
            helper.make_tensor_value_info(name, TensorProto.BOOL, None) for name in truths
        )
        yield self._graph
        self._graph = outer

    def linear(self, x: str, weights: str, bias: str) -> str:
        """Weighted sums over the last axis, with the parameters of two fields. The layer may lack the bias."""
        self._stored(weights)
        addend = [self.parameter(bias)] if bias in self.node.slots else []
        product = self.add("MatMul", x, self.matrix(weights, by_neuron=False))
        return self.add("Add", product, *addend) if addend else product

    def as_number(self, truth: str) -> str:
        return self.add("Cast", truth, to=self.export.element)

    def unsqueezed(self, x: str, axes: Iterable[int]) -> str:
        return self.add("Unsqueeze", x, self.unnamed(listed, np.int64)) if (listed := list(axes)) else x

    def squeezed(self, x: str, axes: Iterable[int]) -> str:
        return self.add("Squeeze", x, self.unnamed(listed, np.int64)) if (listed := list(axes)) else x

    def places(self, x: str, axis: int) -> str:
        """0, 1, 2 and so on, for each cell along an axis."""
        zero, one = (self.unnamed(number, np.int64) for number in (0, 1))
        return self.add(
            "Range", zero, self.add("Gather", self.add("Shape", x), self.unnamed(axis, np.int64)), one
        )

    def for_each_row(self, x: str) -> str:
        """Values that have no batch axis as the layer's own."""
        rows = self.add("Shape", self.export.net.names.inputs[0].name, end=1)
        shape = filled(self.export.shape(qualified(self.node.name, OUT)), 1)
        return self.add("Expand", x, self.add("Concat", rows, self.unnamed(shape, np.int64), axis=0))

    # Initializers

    def values(self, field: str) -> Array:
        return self.node.slots[field].array(self.export.net.weights)

    def is_shared(self, field: str) -> bool:
        return self.export.readers[self.node.slots[field].name] > 1

    def parameter(self, field: str) -> str:
        slot, name = self.node.slots[field], self._stored(field)
        return (
            self.add("Transpose", name, perm=[1, 0, *range(2, len(slot.shape))]) if slot.is_swapped else name
        )

    def parameters(self) -> list[str]:
        return [self.parameter(field) for field in self.node.slots]

    def matrix(self, field: str, *, by_neuron: bool) -> str:
        """With a row for each neuron, or else with a column for each."""
        slot, name = self.node.slots[field], self._stored(field)
        is_by_neuron = slot.transposed == slot.is_swapped
        return name if is_by_neuron == by_neuron else self.add("Transpose", name, perm=[1, 0])

    def _stored(self, field: str) -> str:
        name = self.node.slots[field].name
        return self.export.store(name, self.export.net.weights[name])

    def option(self, word: str, values: Any, dtype: Any = np.int64) -> str:
        """A constant that is called after what it is for."""
        return self.export.store(qualified(self.node.name, word), np.array(values, dtype))

    def unnamed(self, values: Any, dtype: Any = None) -> str:
        """Any other constant, in the network's dtype if it has none of its own."""
        array = np.array(values, dtype or self.export.net.dtype)
        name = f"{self.node.name}/constant_{len(self._constants) + 1}"
        name = self._constants.setdefault((array.dtype.name, array.shape, array.tobytes()), name)
        return self.export.store(name, array)


def _note_digits(node: NodeProto, attributes: dict[str, Any]) -> None:
    """An attribute is a float32. Its description carries a float64's digits back to the reader."""
    for attribute in node.attribute:
        value = attributes[attribute.name]
        if isinstance(value, float) and value != attribute.f:
            attribute.doc_string = repr(value)
