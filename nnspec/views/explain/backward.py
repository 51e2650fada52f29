"""The backward pass. Each line is the chain rule: a sum of later gradients, each times a local derivative."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from nnspec.arrays import index_text
from nnspec.compiler.graph import Node
from nnspec.ir.memory import Buffer
from nnspec.ir.names import Input
from nnspec.ir.steps import Dot, Map, operations
from nnspec.layers.layer import Slot
from nnspec.typing import Array
from nnspec.views.explain.definitions import Symbols, activation_slope, wording_of, worked_slope
from nnspec.views.explain.document import Block, Line, Section, Working, Workings, arrays, formulas, line
from nnspec.views.explain.example import Example
from nnspec.views.explain.forward import gap, input_symbol
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.loss import Objective, objectives
from nnspec.views.explain.notation import abridged, as_symbol, verbatim
from nnspec.views.explain.selection import MOST_NEURONS, MOST_TERMS, Selection, Shown
from nnspec.views.explain.sums import Cell, Sums
from nnspec.views.explain.terms import Term, filled, names, products, total

_MOST_NAMED_READERS = 4


class Path(NamedTuple):
    """The later values that one cell reaches in a layer: their gradients, and their derivatives by the cell."""

    gradients: Array
    slopes: Array


class Backward:
    def __init__(self, example: Example, selection: Selection) -> None:
        self._example, self._selection, self._figure = example, selection, example.figure
        nodes = example.network.graph.nodes
        self._values = cache(lambda name: LayerValues(example, nodes[name]))
        self._wording = cache(lambda name: wording_of(example.network, nodes[name]))
        self._symbols = cache(lambda name: Symbols.of(nodes[name], self._wording(name)))
        self._shared_paths = cache(self._paths)
        self._readers: defaultdict[Buffer, list[Node]] = defaultdict(list)
        """The layers that use a value or a parameter."""
        for node in nodes.values():
            for buffer in {
                view.buffer for view in (*node.inputs, *(slot.view for slot in node.slots.values()))
            }:
                self._readers[buffer].append(node)
        self._losses: defaultdict[Buffer, list[Objective]] = defaultdict(list)
        for loss in objectives(example):
            self._losses[loss.buffer].append(loss)

    def layer_section(self, shown: Shown) -> Section:
        node, seen = shown.node, set[Cell]()
        sums, items = Sums(self._values(node.name), self._selection.most_terms), []
        for cell in shown.cells:
            if cell is None:
                items.append(gap(node.out.size, shown.cells))
                continue
            parameters = [p for p in dict.fromkeys(sums.of_layer(cell).parameters) if p not in seen]
            seen.update(parameters)
            lines = [
                self._by_value(self._symbols(node.name).a, node.out.buffer, cell),
                *self._by_sum(node, cell),
                *self._by_parameters(node, parameters),
            ]
            items.append(Working(self._example.label(node.out.buffer, cell), lines))
        blocks: list[Block] = [formulas(self._rules(node)), Workings(items)]
        if self._selection.has_matrices:
            gradients = {
                f"∂L/∂{name}": slot.view.array(self._example.gradients[buffer].ravel())
                for buffer, (name, slot) in self._trainable(node).items()
            }
            blocks += arrays(gradients, self._figure)
        return Section(f"Gradients of layer {verbatim(node.name)}", blocks)

    def input_section(self, given: Input) -> Section:
        table = self._example.network.names
        buffer, x, items = table.views[given.name].buffer, input_symbol(self._example, given), []
        for cell in (cells := abridged(buffer.size, MOST_NEURONS)):
            if cell is None:
                items.append(gap(buffer.size, cells, "inputs"))
            else:
                items.append(Working(self._example.label(buffer, cell), [self._by_value(x, buffer, cell)]))
        title = f"Gradients of input {verbatim(given.key)}" if table.inputs[1:] else "Gradients of the input"
        return Section(title, [formulas([self._value_rule(x, buffer)]), Workings(items)])

    def _trainable(self, node: Node) -> dict[Buffer, tuple[str, Slot]]:
        """Each such parameter's symbol and slot."""
        return {
            slot.view.buffer: (as_symbol(self._wording(node.name).symbol(field)), slot)
            for field, slot in node.slots.items()
            if slot.view.buffer in self._example.gradients
        }

    def _rules(self, node: Node) -> Iterator[Line]:
        activation, wording, symbols = (
            node.layer.activation,
            self._wording(node.name),
            self._symbols(node.name),
        )
        z, a = symbols
        yield self._value_rule(a, node.out.buffer)
        if shortcut := self._shortcut(node, None):
            yield line(f"∂L/∂{z}", symbols.put_in(shortcut.text))
        else:
            yield from activation_slope(self._example, activation, symbols)
            if node.pre:
                direct = "".join(f"; plus {rule}" for rule in self._sums_over(node.pre.buffer, z))
                if activation.is_elementwise:
                    yield Line(f"∂L/∂{z}", f"∂L/∂{a} · {activation.type}′({z}){direct}")
                else:
                    yield Line(f"∂L/∂{z}[i]", f"Σ ∂L/∂{a}[j] · ∂{a}[j]/∂{z}[i], over the neurons j{direct}")
        own = z if node.pre else a
        for buffer, (name, _) in self._trainable(node).items():
            product = f"∂L/∂{own}"
            if not wording.is_weighted_sum:
                product += f" · ∂{own}/∂{name}"
            elif _is_factor(node, buffer):
                product += " · x"
            if len(users := self._readers[buffer]) > 1:
                y = _other_than(name)
                product = (
                    f"Σ ∂L/∂{y} · ∂{y}/∂{name}, over the results {y} of {_listed(users)}, which share it"
                )
            elif not wording.is_matrix_product or len(node.shape) > 1:
                product = f"Σ {product}, over the neurons that use it"
            yield Line(f"∂L/∂{name}", product)

    def _value_rule(self, value: str, buffer: Buffer) -> Line:
        return Line(f"∂L/∂{value}", "; plus ".join(self._sums_over(buffer, value)) or "0")

    def _sums_over(self, buffer: Buffer, value: str) -> Iterator[str]:
        """What adds to a value's gradient, in symbols: its losses, and the layers that read it."""
        yield from (filled(loss.slope(None).text, {"a": Term(value)}).text for loss in self._losses[buffer])
        if not (readers := self._readers[buffer]):
            return
        y, wordings = _other_than(value), [self._wording(reader.name) for reader in readers]
        is_few = len(readers) <= _MOST_NAMED_READERS and all(
            reader.out.size == buffer.size for reader in readers
        )
        if all(wording.is_weighted_sum for wording in wordings):
            own = "z" if value != "z" and all(reader.pre for reader in readers) else y
            yield f"Σ ∂L/∂{own} · W, over the sums {own} of {_listed(readers)}"
        elif is_few and all(wording.expression for wording in wordings) and not any(r.pre for r in readers):
            results = (self._symbols(reader.name).a for reader in readers)
            yield " + ".join(f"∂L/∂{result} · ∂{result}/∂{value}" for result in results)
        else:
            yield f"Σ ∂L/∂{y} · ∂{y}/∂{value}, over the results {y} of {_listed(readers)}"

    def _shortcut(self, node: Node, cell: int | None) -> Term | None:
        """∂L/∂z where a loss and the activation cancel, and nothing else adds to it."""
        if not node.pre or len(own := self._losses[node.out.buffer]) != 1:
            return None
        is_read = (
            self._readers[node.out.buffer] or self._readers[node.pre.buffer] or self._losses[node.pre.buffer]
        )
        return None if is_read else own[0].shortcut(cell)

    def _by_value(self, value: str, buffer: Buffer, cell: int) -> Line:
        return line(f"∂L/∂{value}", total(self._terms(buffer, cell)), self._gradient(buffer, cell))

    def _by_sum(self, node: Node, cell: int) -> Iterator[Line]:
        if not node.pre:
            return
        z, a, activation = node.pre.buffer, node.out.buffer, node.layer.activation
        symbol = self._symbols(node.name).z
        if shortcut := self._shortcut(node, cell):
            yield line(f"∂L/∂{symbol}", shortcut, self._gradient(z, cell))
            return
        path = self._path(node, a, z, cell)
        if activation.is_elementwise:
            working = worked_slope(
                activation, *(self._figure(self._example.arrays[b].flat[cell]) for b in (z, a))
            )
            yield line(f"{activation.type}′({symbol})", working, self._figure(path.slopes.sum()))
        terms = [*self._products([path], True, self._selection.most_terms), *self._terms(z, cell)]
        yield line(f"∂L/∂{symbol}", total(terms), self._gradient(z, cell))

    def _by_parameters(self, node: Node, parameters: Sequence[Cell]) -> Iterator[Line]:
        trainable, table = self._trainable(node), self._example.network.names
        for buffer, cell in parameters:
            if buffer in trainable:
                name, slot = trainable[buffer]
                # A filter has many weights, each with a long sum, so they share the room.
                most = max(self._selection.most_terms // len(parameters), MOST_TERMS)
                paths = self._shared_paths if self._readers[buffer][1:] else self._paths
                terms = self._products(paths(buffer, cell), _is_factor(node, buffer), most)
                index = [int(at) for at in np.unravel_index(cell, table[slot.name].shape)]
                index[:2] = reversed(index[:2]) if slot.is_swapped else index[:2]
                yield line(
                    f"∂L/∂{name}{index_text(tuple(index))}", total(terms), self._gradient(buffer, cell)
                )

    def _terms(self, buffer: Buffer, cell: int) -> list[Term]:
        """What `_sums_over` stands for at one cell."""
        has_weights = any(reader.slots for reader in self._readers[buffer])
        later = self._products(self._paths(buffer, cell), has_weights, self._selection.most_terms)
        return [*(loss.slope(cell) for loss in self._losses[buffer]), *later]

    def _paths(self, buffer: Buffer, cell: int) -> list[Path]:
        return [
            self._path(node, (node.pre or node.out).buffer, buffer, cell) for node in self._readers[buffer]
        ]

    def _path(self, node: Node, result: Buffer, by: Buffer, cell: int) -> Path:
        places, slopes = self._values(node.name).tangents.of(result, by, cell)
        return Path(self._example.gradients[result].flat[places], slopes)

    def _products(self, paths: list[Path], keeps_ones: bool, most_terms: int) -> list[Term]:
        """A slope of 1 is written only where it may be a weight or an input."""
        if not paths:
            return []
        gradients, slopes = map(np.concatenate, zip(*paths, strict=True))

        def term(at: int) -> Term:
            gradient = self._figure(gradients[at])
            return gradient * self._figure(slopes[at]) if keeps_ones or slopes[at] != 1 else gradient

        return products(gradients, slopes, most_terms, term)

    def _gradient(self, buffer: Buffer, cell: int) -> Term:
        return self._figure(self._example.gradients[buffer].flat[cell])


def _other_than(symbol: str) -> str:
    """What a sum calls the values that it runs over."""
    return "u" if symbol == "y" else "y"


def _listed(nodes: Sequence[Node]) -> str:
    return ", ".join(names([node.name for node in nodes]))


def _is_factor(node: Node, parameter: Buffer) -> bool:
    """Whether a layer does more with a parameter than to add it: whether its derivative takes any arithmetic."""
    for step in operations(node.steps):
        if isinstance(step, Dot) and parameter in (step.left.buffer, step.right.buffer):
            return True
        for number, rule in step.formula.gradients.items() if isinstance(step, Map) else ():
            if step.operands[number].buffer is parameter and rule.operations(parameter.dtype):
                return True
    return False
