"""The backward pass. Each line is the chain rule: a sum of later gradients, each times a local derivative."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from nnspec.compiler.graph import Node
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import Input, qualified
from nnspec.ir.steps import Dot, Map, operations
from nnspec.typing import Array
from nnspec.views.explain.definitions import Symbols, activation_slope, trainable, wording_of, worked_slope
from nnspec.views.explain.document import (
    Block,
    Heading,
    Line,
    Prose,
    Section,
    Working,
    Workings,
    arrays,
    each_shown,
    formulas,
    gap,
    line,
)
from nnspec.views.explain.example import Example, slot_place
from nnspec.views.explain.forward import input_symbol
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.loss import Objective, objectives
from nnspec.views.explain.matrix_form import MatrixForm
from nnspec.views.explain.notation import abridged, verbatim
from nnspec.views.explain.selection import MOST_NEURONS, MOST_TERMS, Selection, Shown
from nnspec.views.explain.stages import Stage, onward, used_stages
from nnspec.views.explain.stagewise import Stagewise
from nnspec.views.explain.sums import Cell, Sums
from nnspec.views.explain.terms import Term, filled, names, products, total
from nnspec.views.explain.timeline import Timeline

_MOST_NAMED_READERS = 4


class Path(NamedTuple):
    """The later values that one cell reaches in a layer: their gradients, and their derivatives by the cell."""

    gradients: Array
    slopes: Array
    are_given: bool
    """Whether the slopes are plainly weights or inputs, which a worksheet shows."""


class Backward:
    def __init__(self, example: Example, selection: Selection, timeline: Timeline) -> None:
        self._example, self._selection, self._result = example, selection, example.result
        self._timeline = timeline
        nodes = example.network.graph.nodes
        self._values = cache(lambda name: LayerValues(example, nodes[name]))
        self._wording = cache(lambda name: wording_of(example.network, nodes[name]))
        self._symbols = cache(lambda name: Symbols.of(nodes[name], self._wording(name)))
        self._stages = cache(
            lambda name: [s for s in used_stages(example.network, nodes[name]) if s.part.name]
        )
        self._trainable = cache(lambda name: trainable(example, nodes[name]))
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
        node = shown.node
        blocks = list(self._by_stages(shown) if self._stages(node.name) else self._by_neurons(shown))
        if self._selection.has_matrices:
            blocks += self._matrices(node)
        return Section(f"Gradients of layer {verbatim(node.name)}", blocks)

    def _matrices(self, node: Node) -> Iterator[Block]:
        trained = dict(self._trainable(node.name))
        if self._wording(node.name).is_matrix_product and self._is_only_reader(
            node, node.slots["weights"].view
        ):
            yield from MatrixForm(self._example, node).backwards(self._is_only_reader(node, node.inputs[0]))
            del trained[node.slots["weights"].view.buffer]
        gradients = {f"∂L/∂{name}": self._example.gradient(slot.view) for name, slot in trained.values()}
        yield from arrays(gradients, self._result)

    def _is_only_reader(self, node: Node, view: View) -> bool:
        return self._readers[view.buffer] == [node] and not self._losses[view.buffer]

    def _by_neurons(self, shown: Shown) -> list[Block]:
        node, seen = shown.node, set[Cell]()
        sums = Sums(self._values(node.name), self._selection.most_terms)

        def worked(cell: int) -> Iterator[Working]:
            parameters = [p for p in dict.fromkeys(sums.of_layer(cell).parameters) if p not in seen]
            seen.update(parameters)
            own = self._by_value(self._symbols(node.name).a, node.out.buffer, cell)
            lines = [own, *self._by_sum(node, cell), *self._by_parameters(node, parameters)]
            yield Working(self._example.label(node.out.buffer, cell), lines)

        return [formulas(self._rules(node)), each_shown(node.out.size, shown.cells, "neurons", worked)]

    def _by_stages(self, shown: Shown) -> Iterator[Block]:
        """A part's gradient comes from the parts that are made from it, in its own step and in the next."""
        node, values = shown.node, self._values(shown.node.name)
        sums, stages, used = Sums(values, self._selection.most_terms), self._stages(node.name), list[Cell]()

        def worked(stage: Stage, cell: int) -> list[Line]:
            buffer = stage.view.buffer
            used.extend(sums.of_stage(buffer, cell).parameters)
            within = self._products(self._paths_in(node, buffer, cell), False, self._selection.most_terms)
            terms = total([*self._terms(buffer, cell), *within])
            return [line(f"∂L/∂{stage.at(cell)}", terms, self._gradient(buffer, cell))]

        def rule(symbol: str, buffer: Buffer, others: Iterable[str] = ()) -> Line:
            links = " + ".join(link.rule(symbol) for link in onward(node, stages, buffer))
            return Line(f"∂L/∂{symbol}", "; plus ".join(filter(None, [*others, links])) or "0")

        trained = self._trainable(node.name)
        if self._wording(node.name).recurrence:
            yield Prose("It goes back through time. A name that ends in _next is that value one turn later.")
        rules = [
            rule(stage.symbol, stage.view.buffer, self._sums_over(stage.view.buffer, stage.symbol))
            for stage in reversed(stages)
        ]
        for buffer, (name, _) in trained.items():
            rules.append(self._shared_rule(name, buffer) or rule(name, buffer))
        yield formulas(rules)
        yield from Stagewise(values, shown, self._selection, self._timeline).backwards(worked)
        # Those that the lines above have shown the use of.
        items = []
        for buffer, (name, _) in trained.items():
            cells = sorted({cell for own, cell in used if own is buffer})
            most = self._selection.most_lines[0] if self._selection.has_matrices else len(cells)
            kept = [(buffer, cells[at]) for at in abridged(len(cells), most) if at is not None]
            if lines := list(self._by_parameters(node, kept)):
                items.append(Working(name, lines))
                if len(lines) < buffer.size and self._selection.has_matrices:
                    items.append(gap(buffer.size, [cell for _, cell in kept], "values"))
        if items:
            yield from (Heading("Parameters"), Workings(items))

    def input_section(self, given: Input) -> Section:
        table = self._example.network.names
        buffer, x = table.views[given.name].buffer, input_symbol(self._example, given)
        title = f"Gradients of input {verbatim(given.key)}" if table.inputs[1:] else "Gradients of the input"
        if given.name in self._example.network.graph.tokens and not self._example.gradients[buffer].any():
            return Section(title, [Prose("A token only picks a row, so its gradient is 0.")])

        def worked(cell: int) -> Iterator[Working]:
            yield Working(self._example.label(buffer, cell), [self._by_value(x, buffer, cell)])

        cells = each_shown(buffer.size, abridged(buffer.size, MOST_NEURONS), "inputs", worked)
        return Section(title, [formulas([self._value_rule(x, buffer)]), cells])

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
        for buffer, (name, slot) in self._trainable(node.name).items():
            product, is_matrix_form = f"∂L/∂{own}", wording.is_matrix_product and len(node.shape) == 1
            if not wording.is_weighted_sum:
                product += f" · ∂{own}/∂{name}"
            elif _is_factor(node, buffer) and is_matrix_form:
                product = f"xᵀ · {product}" if slot.transposed else f"{product} · xᵀ"
            elif _is_factor(node, buffer):
                product += " · x"
            if not is_matrix_form:
                product = f"Σ {product}, over the neurons that use it"
            yield self._shared_rule(name, buffer) or Line(f"∂L/∂{name}", product)

    def _shared_rule(self, name: str, buffer: Buffer) -> Line | None:
        if len(users := self._readers[buffer]) < 2:
            return None
        y, layers = _other_than(name), self._listed(users, buffer)
        return Line(
            f"∂L/∂{name}", f"Σ ∂L/∂{y} · ∂{y}/∂{name}, over the results {y} of {layers}, which share it"
        )

    def _listed(self, nodes: Sequence[Node], buffer: Buffer) -> str:
        """Some layers that use a value. Of one with parts, those that the value reaches first."""
        found: list[str] = []
        for node in nodes:
            links = onward(node, stages, buffer) if (stages := self._stages(node.name)) else []
            found += dict.fromkeys(qualified(node.name, link.stage.part.name) for link in links) or [
                node.name
            ]
        return ", ".join(names(found))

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
            yield f"Σ ∂L/∂{own} · W, over the sums {own} of {self._listed(readers, buffer)}"
        elif is_few and all(wording.expression for wording in wordings) and not any(r.pre for r in readers):
            results = (self._symbols(reader.name).a for reader in readers)
            yield " + ".join(f"∂L/∂{result} · ∂{result}/∂{value}" for result in results)
        else:
            yield f"Σ ∂L/∂{y} · ∂{y}/∂{value}, over the results {y} of {self._listed(readers, buffer)}"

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
        paths = self._paths_in(node, z, cell)
        if activation.is_elementwise:
            names = map(Term, self._symbols(node.name))
            own = names if self._example.is_worksheet else (self._example.operand(b, cell) for b in (z, a))
            slope = self._result(paths[0].slopes.sum())
            yield line(f"{activation.type}′({symbol})", worked_slope(activation, *own), slope)
        terms = [*self._products(paths, True, self._selection.most_terms), *self._terms(z, cell)]
        yield line(f"∂L/∂{symbol}", total(terms), self._gradient(z, cell))

    def _by_parameters(self, node: Node, parameters: Sequence[Cell]) -> Iterator[Line]:
        trained = self._trainable(node.name)
        for buffer, cell in parameters:
            if buffer in trained:
                name, slot = trained[buffer]
                # A filter has many weights, each with a long sum, so they share the room.
                most = max(self._selection.most_terms // len(parameters), MOST_TERMS)
                paths = self._shared_paths if self._readers[buffer][1:] else self._paths
                terms = self._products(paths(buffer, cell), _is_factor(node, buffer), most)
                yield line(
                    f"∂L/∂{name}{slot_place(slot, cell)}",
                    total(terms),
                    self._gradient(buffer, cell),
                )

    def _terms(self, buffer: Buffer, cell: int) -> list[Term]:
        """What `_sums_over` stands for at one cell."""
        has_weights = any(reader.slots for reader in self._readers[buffer])
        later = self._products(self._paths(buffer, cell), has_weights, self._selection.most_terms)
        return [*(loss.slope(cell) for loss in self._losses[buffer]), *later]

    def _paths(self, buffer: Buffer, cell: int) -> list[Path]:
        return [path for node in self._readers[buffer] for path in self._paths_in(node, buffer, cell)]

    def _paths_in(self, node: Node, by: Buffer, cell: int) -> list[Path]:
        """To the first values of the trace that a cell reaches in a layer. Their gradients stand for all the rest."""
        stages = [stage.view for stage in self._stages(node.name)]
        results = [view.buffer for view in stages or node.parts.values()]
        reached = self._values(node.name).tangents.of(results, by, cell)
        are_given = (
            self._wording(node.name).is_weighted_sum
            and by is not node.before_activation.buffer
            and (by.role != "constant" or self._example.is_given(node.inputs[0].buffer))
        )
        return [
            Path(
                self._example.gradients[result].flat[reached[result].places],
                reached[result].slopes,
                are_given,
            )
            for result in results
            if result in reached
        ]

    def _products(self, paths: list[Path], keeps_ones: bool, most_terms: int) -> list[Term]:
        """A slope of 1 is written only where it may be a weight or an input."""
        if not paths:
            return []
        gradients, slopes = (
            np.concatenate([p.gradients for p in paths]),
            np.concatenate([p.slopes for p in paths]),
        )
        figure = self._example.figure if all(path.are_given for path in paths) else self._result

        def term(at: int) -> Term:
            gradient = self._result(gradients[at])
            return gradient * figure(slopes[at]) if keeps_ones or slopes[at] != 1 else gradient

        return products(gradients, slopes, most_terms, term)

    def _gradient(self, buffer: Buffer, cell: int) -> Term:
        return self._result(self._example.gradients[buffer].flat[cell])


def _other_than(symbol: str) -> str:
    """What a sum calls the values that it runs over."""
    return "u" if symbol == "y" else "y"


def _is_factor(node: Node, parameter: Buffer) -> bool:
    """Whether a layer does more with a parameter than to add it: whether its derivative takes any arithmetic."""
    for step in operations(node.steps):
        if isinstance(step, Dot) and parameter in (step.left.buffer, step.right.buffer):
            return True
        for number, rule in step.formula.gradients.items() if isinstance(step, Map) else ():
            if step.operands[number].buffer is parameter and rule.operations(parameter.dtype):
                return True
    return False
