"""Free lengths. A graph is compiled for one set of lengths, so a spec with free ones has a graph for each."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

from nnspec.compiler.graph import Graph
from nnspec.errors import LimitError, Problem, SpecError
from nnspec.typing import FreeShape, Shape

_USUAL = 32
_TRIED = sorted(
    {*range(1, 7), *(factor << power for factor in (1, 3, 5, 7) for power in range(3, 13)), 16000}
)
"""Lengths to try a spec with, before any rows have settled them. Some layers need many cells, and some few."""


def filled(shape: FreeShape, length: int) -> Shape:
    return tuple(length if n is None else n for n in shape)


def sample_graphs(
    shapes: Sequence[FreeShape], compile: Callable[[Sequence[Shape]], Graph], recorded: Sequence[Shape] | None
) -> tuple[Graph, ...]:
    """Graphs at a usual length and at the longest that works, which show what follows the length.

    Close lengths would not: after a long stride they give the same shape. Where only one works, it stands alone.
    """
    errors = []

    def first(lengths: Iterable[int], last: Sequence[Shape] | None) -> Graph | None:
        for tried in chain(([filled(shape, n) for shape in shapes] for n in lengths), [last] if last else []):
            try:
                return compile(tried)
            except (SpecError, LimitError) as error:
                errors.append(error)
        return None

    if (usual := first(sorted(_TRIED, key=lambda n: abs(math.log(n / _USUAL))), recorded)) is None:
        raise _with_tried_length(errors[0]) if isinstance(errors[0], SpecError) else errors[0]
    own = [each.shape for each in usual.names.inputs]
    other = first((n for n in reversed(_TRIED) if [filled(shape, n) for shape in shapes] != own), None)
    if other is None:
        return (usual,)
    require_same_parameters(usual, other)
    return usual, other


def _with_tried_length(error: SpecError) -> SpecError:
    """The shapes in its causes have a length that the spec's author never wrote."""
    note = f" (a free length was tried as {_USUAL})"
    return SpecError(*(replace(p, cause=p.cause + note * ("[" in p.cause)) for p in error.problems))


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
