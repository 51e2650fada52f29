"""Cutting out of a graph the program that computes some names of a trace from some others."""

from collections.abc import Collection, Iterable, Mapping

from nnspec.compiler.graph import Backward, Graph
from nnspec.ir.builder import Builder
from nnspec.ir.memory import View
from nnspec.ir.steps import Program, Step, needed
from nnspec.numerics import basic
from nnspec.numerics.expression import Value
from nnspec.numerics.formula import Formula
from nnspec.typing import Array

ROW_COUNT = "rows"
"""The input through which gradients learn how many rows the loss is the mean of."""
RESIDUE = "residue"
"""An output that is 0 for a row whose every layer is finite, and else NaN. It costs far less than a trace."""


def make_program(
    graph: Graph,
    backward: Backward | None,
    weights: Mapping[str, Array],
    given: Iterable[str],
    wanted: Collection[str],
) -> Program:
    """`loss` is each row's own here. The program reads the arrays of `weights` in place."""
    views = {**graph.values, "target": graph.target}
    steps, constants = list(graph.forward_steps()), graph.constants_with(weights)
    if RESIDUE in wanted:
        steps, views[RESIDUE] = _with_residue(graph)
    if graph.loss:
        views["loss"] = graph.loss.out
    if backward:
        views |= {ROW_COUNT: backward.rows, **backward.values}
        steps += backward.steps
        constants |= backward.constants
    inputs, outputs = ({name: views[name] for name in names} for names in (given, wanted))
    return Program(graph.dtype, inputs, constants, needed(steps, inputs, outputs), outputs)


@Formula
def add_residue(total: Value, x: Value) -> Value:
    return total + (x - x)


def _with_residue(graph: Graph) -> tuple[list[Step], View]:
    """The forward steps, with each layer's values looked at as soon as they are made, so that none is kept."""
    builder, residue = Builder(RESIDUE, graph.dtype), None
    for node in graph.nodes:
        builder.steps += node.steps
        for view in node.values.values():
            own = builder.fold(add_residue, 0.0, view.reshape((view.size,)))
            residue = builder.map(basic.add, residue, own) if residue else own
    assert residue
    return [*builder.steps, *(graph.loss.steps if graph.loss else ())], residue
