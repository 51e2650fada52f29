"""Free lengths. A graph is compiled for one set of lengths, so a spec with free ones has a graph for each."""

from collections.abc import Callable, Sequence
from itertools import chain

from nnspec.compiler.graph import Graph
from nnspec.errors import LimitError, Problem, SpecError
from nnspec.typing import FreeShape, Shape

_TRIED = (
    32,
    64,
    1,
    2,
    3,
    4,
    5,
    6,
    8,
    12,
    16,
    24,
    48,
    96,
    128,
    160,
    224,
    256,
    320,
    448,
    512,
    1024,
    2048,
    4096,
    16000,
    32000,
)
"""Lengths to try a spec with, before any rows have settled them. Some layers need many cells, and some few."""


def filled(shape: FreeShape, length: int) -> Shape:
    return tuple(length if n is None else n for n in shape)


def sample_graphs(
    shapes: Sequence[FreeShape], compile: Callable[[Sequence[Shape]], Graph], recorded: Sequence[Shape] | None
) -> tuple[Graph, ...]:
    """Graphs at two lengths that work, which show what follows the length; one, where only one is found."""
    graphs: list[Graph] = []
    errors = []
    for tried in chain(
        ([filled(shape, n) for shape in shapes] for n in _TRIED), [recorded] if recorded else []
    ):
        try:
            graphs.append(compile(tried))
        except (SpecError, LimitError) as error:
            errors.append(error)
        if len(graphs) == 2:
            require_same_parameters(*graphs)
            break
    if not graphs:
        raise errors[0]
    return tuple(graphs)


def require_same_parameters(first: Graph, second: Graph) -> None:
    for name in first.names.parameters:
        if (entry := first.names[name]).shape != second.names[name].shape:
            node = first.nodes[entry.owner]
            cause = (
                f"the shape of its {entry.part} would follow a free length; "
                "pool or reduce that axis first, or give the input a fixed shape"
            )
            raise SpecError(Problem(cause, node.location, node.name))


def free_shape(graphs: Sequence[Graph], name: str) -> FreeShape:
    """That of a name in a trace, with `None` for each length that differs between the graphs."""
    return tuple(
        n[0] if len(set(n)) == 1 else None for n in zip(*(g.names[name].shape for g in graphs), strict=True)
    )
