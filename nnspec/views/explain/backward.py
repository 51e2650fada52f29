"""The backward pass. Each line is the chain rule: a sum of later gradients, each times a local derivative."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from nnspec.compiler.graph import Node
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import INPUT
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.typing import Array
from nnspec.views.explain import loss
from nnspec.views.explain.cells import Cells
from nnspec.views.explain.definitions import activation_slope
from nnspec.views.explain.document import Block, Line, Section, Working, Workings, arrays, formulas, line
from nnspec.views.explain.example import Example, place
from nnspec.views.explain.forward import gap, symbol
from nnspec.views.explain.notation import abridged, verbatim
from nnspec.views.explain.selection import MOST_NEURONS, MOST_TERMS, Selection, Shown
from nnspec.views.explain.sums import Cell, Sums
from nnspec.views.explain.terms import ONE, Term, call, names, products, total

_SLOPES: dict[str, Callable[[Term], Term]] = {
    "sigmoid": lambda a: a * (ONE - a),
    "tanh": lambda a: ONE - a.squared(),
}
"""The derivatives that textbooks write in terms of the activation's own value."""
_WEIGHTED_SUMS = ("dense", "conv")

Shares = tuple[Array, Array]
"""Gradients, and the local derivative that each is multiplied by."""


class Backward:
    def __init__(self, example: Example, selection: Selection) -> None:
        self._example, self._selection, self._figure = example, selection, example.figure
        self._last = example.network.layers[-1]
        self._nodes = {node.name: node for node in example.network.layers}
        self._cells = cache(lambda name: Cells(example, self._nodes[name]))
        self._readers: defaultdict[str, list[Node]] = defaultdict(list)
        for node in example.network.layers:
            for source in dict.fromkeys(node.sources):
                self._readers[source].append(node)

    def layer_section(self, shown: Shown) -> Section:
        node, seen = shown.node, set[Cell]()
        sums, items = Sums(self._cells(node.name), self._selection.most_terms), []
        for cell in shown.cells:
            if cell is None:
                items.append(gap(node.out.size, shown.cells))
                continue
            parameters = [p for p in dict.fromkeys(sums.of_layer(cell).parameters) if p not in seen]
            seen.update(parameters)
            lines = [
                self._by_value(node, cell),
                *self._by_sum(node, cell),
                *self._by_parameters(node, parameters),
            ]
            items.append(Working(self._example.label(node.name, cell), lines))
        blocks: list[Block] = [formulas(self._rules(node)), Workings(items)]
        if self._selection.has_matrices:
            values, fields = self._example.values, self._trainable(node).values()
            gradients = {f"∂L/∂{symbol(field)}": values[f"{node.name}.{field}.grad"] for field in fields}
            blocks += arrays(gradients, self._figure)
        return Section(f"Gradients of layer {verbatim(node.name)}", blocks)

    def input_section(self) -> Section:
        view, items = self._example.network.names.views[INPUT], []
        for cell in (cells := abridged(view.size, MOST_NEURONS)):
            if cell is None:
                items.append(gap(view.size, cells, "inputs"))
            else:
                found = line("∂L/∂x", self._from_readers("input", view, cell), self._gradient("input", cell))
                items.append(Working(self._example.label("input", cell), [found]))
        blocks: list[Block] = [formulas([self._reader_rule("input", "x")]), Workings(items)]
        return Section("Gradients of the input", blocks)

    def _trainable(self, node: Node) -> dict[Buffer, str]:
        slots = node.slots.items()
        return {slot.view.buffer: f for f, slot in slots if f"{node.name}.{f}.grad" in self._example.values}

    def _rules(self, node: Node) -> Iterator[Line]:
        activation, is_last = node.layer.activation, node is self._last
        if is_last:
            yield line("∂L/∂a", loss.slope_rule(self._example)(*loss.SYMBOLS))
        else:
            yield self._reader_rule(node.name, "a")
        if is_last and (shortcut := loss.shortcut(self._example, None)):
            yield shortcut
        else:
            yield from activation_slope(self._example, activation)
            if node.pre and activation.type in ELEMENTWISE:
                yield Line("∂L/∂z", f"∂L/∂a · {activation.type}′(z)")
            elif node.pre:
                yield Line("∂L/∂z[i]", "Σ ∂L/∂a[j] · ∂a[j]/∂z[i], over the neurons j")
        own = "z" if node.pre else "a"
        for field in map(symbol, self._trainable(node).values()):
            if node.layer.type in _WEIGHTED_SUMS:
                product = f"∂L/∂{own} · x" if field == "W" else f"∂L/∂{own}"
            else:
                product = f"∂L/∂{own} · ∂{own}/∂{field}"
            is_shared = node.layer.type != "dense" or len(node.shape) > 1
            yield Line(f"∂L/∂{field}", f"Σ {product}, over the neurons that use it" if is_shared else product)

    def _reader_rule(self, source: str, value: str) -> Line:
        readers = self._readers[source]
        layers = names([reader.name for reader in readers])
        if any(reader.layer.type not in _WEIGHTED_SUMS for reader in readers):
            return Line(f"∂L/∂{value}", f"Σ ∂L/∂y · ∂y/∂{value}, over the results y of {layers}")
        own = "z" if all(reader.pre for reader in readers) else "y"
        return Line(f"∂L/∂{value}", f"Σ ∂L/∂{own} · W, over the sums {own} of {layers}")

    def _by_value(self, node: Node, cell: int) -> Line:
        if node is self._last:
            term = loss.slope_rule(self._example)(*loss.figures(self._example, cell))
        else:
            term = self._from_readers(node.name, node.out, cell)
        return line("∂L/∂a", term, self._gradient(f"{node.name}.out", cell))

    def _by_sum(self, node: Node, cell: int) -> Iterator[Line]:
        if not node.pre:
            return
        result, name = self._gradient(f"{node.name}.pre", cell), node.layer.activation.type
        if node is self._last and (shortcut := loss.shortcut(self._example, cell)):
            yield line(*shortcut, result)
            return
        reached, slopes = self._cells(node.name).slopes(node.out, node.pre.buffer, cell)
        if name in ELEMENTWISE:
            a, z = (self._figure(self._example.values[f"{node.name}.{v}"].flat[cell]) for v in ("out", "pre"))
            working = _SLOPES[name](a) if name in _SLOPES else call(f"{name}′", z)
            yield line(f"{name}′(z)", working, self._figure(slopes.sum()))
        gradients = self._example.values[f"{node.name}.out.grad"].ravel()[reached]
        yield line("∂L/∂z", self._chain([(gradients, slopes)], True, self._selection.most_terms), result)

    def _by_parameters(self, node: Node, parameters: Sequence[Cell]) -> Iterator[Line]:
        fields = self._trainable(node)
        for buffer, cell in parameters:
            if field := fields.get(buffer):
                # A filter has many weights, each with a long sum, so they share the room.
                most = max(self._selection.most_terms // len(parameters), MOST_TERMS)
                term = self._chain([self._shares(node, buffer, cell)], field in ("weights", "gamma"), most)
                left = f"∂L/∂{symbol(field)}{place(cell, node.slots[field].shape)}"
                yield line(left, term, self._gradient(f"{node.name}.{field}", cell))

    def _from_readers(self, source: str, view: View, cell: int) -> Term:
        readers = self._readers[source]
        shares = [self._shares(reader, view.buffer, cell) for reader in readers]
        return self._chain(shares, any(reader.slots for reader in readers), self._selection.most_terms)

    def _shares(self, node: Node, buffer: Buffer, cell: int) -> Shares:
        cells = self._cells(node.name)
        gradients = self._example.values[f"{node.name}.{'pre' if node.pre else 'out'}.grad"]
        reached, slopes = cells.slopes(cells.before_activation, buffer, cell)
        return gradients.ravel()[reached], slopes

    def _chain(self, shares: list[Shares], keeps_ones: bool, most_terms: int) -> Term:
        """A slope of 1 is written only where it may be a weight or an input."""
        gradients, slopes = map(np.concatenate, zip(*shares, strict=True))

        def term(at: int) -> Term:
            gradient = self._figure(gradients[at])
            return gradient * self._figure(slopes[at]) if keeps_ones or slopes[at] != 1 else gradient

        return total(products(gradients, slopes, most_terms, term))

    def _gradient(self, name: str, cell: int) -> Term:
        return self._figure(self._example.values[f"{name}.grad"].flat[cell])
