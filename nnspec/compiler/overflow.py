"""Noticing that some layer overflowed, at far less cost than a trace."""

from dataclasses import replace

from nnspec.compiler.graph import Graph
from nnspec.ir.builder import Builder
from nnspec.ir.program import Program
from nnspec.ir.steps import Origin
from nnspec.numerics import basic

OVERFLOW = "overflow"
"""An output that is 0 for a row whose every layer is finite, and else NaN."""


def watching_overflow(graph: Graph, forward: Program) -> Program:
    """The graph's program, with each layer's values looked at as soon as they are made, so that none is kept."""
    builder, found = Builder(Origin(OVERFLOW), graph.dtype), None
    for node in graph.nodes.values():
        builder.steps += node.steps
        for view in (view for view in node.parts.values() if view.buffer.dtype.kind == "f"):
            own = builder.fold(basic.add_unless_finite, 0.0, view.reshape((view.size,)))
            found = builder.map(basic.add, found, own) if found else own
    found = found or builder.copy(0.0)
    return replace(
        forward,
        constants={**forward.constants, **builder.constants},
        steps=[*builder.steps, *graph.loss_steps],
        outputs={**forward.outputs, OVERFLOW: found},
    )
