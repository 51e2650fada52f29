"""Cutting out of a graph the program that computes some names of a trace from some others."""

from collections.abc import Iterable, Mapping

from nnspec.compiler.graph import Backward, Graph
from nnspec.numerics.formula import Array
from nnspec.steps import Program, needed

ROW_COUNT = "rows"
"""The input through which gradients learn how many rows the loss is the mean of."""


def make_program(
    graph: Graph,
    backward: Backward | None,
    weights: Mapping[str, Array],
    given: Iterable[str],
    wanted: Iterable[str],
) -> Program:
    """`loss` is each row's own here. The program reads the arrays of `weights` in place."""
    views = {**graph.values, "target": graph.target}
    steps, constants = list(graph.forward_steps()), dict(graph.constants)
    if graph.loss:
        views["loss"] = graph.loss.out
    if backward:
        views |= {ROW_COUNT: backward.rows, **backward.values}
        steps += backward.steps
        constants |= backward.constants
    constants |= {view.buffer: weights[name] for name, view in graph.parameters.items()}
    inputs, outputs = ({name: views[name] for name in names} for names in (given, wanted))
    return Program(graph.dtype, inputs, constants, needed(steps, inputs, outputs), outputs)
