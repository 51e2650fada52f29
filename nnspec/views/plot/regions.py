"""The outline of a part of a grid, by marching squares."""

import numpy as np

from nnspec.typing import Array

_CORNERS = ((0, 0), (0, 1), (1, 1), (1, 0))
"""Of a square, in turn round it."""

Node = tuple[int, int]


def outlines(inside: Array, distance: Array) -> list[Array]:
    """Closed lines of (column, row) round the nodes that are `inside`, to be filled by the even-odd rule.

    A line parts two neighbours in proportion to each one's `distance` from it. It runs along the grid's edge.
    """
    padded = np.pad(inside, 1)
    count = padded[:-1, :-1].astype(int) + padded[:-1, 1:] + padded[1:, :-1] + padded[1:, 1:]
    following: dict[tuple[Node, Node], tuple[Node, Node]] = {}
    """From a side of a square that the line crosses, as its inner and outer node, to the next."""
    is_in = padded.tolist()
    for row, column in np.argwhere(count % 4).tolist():
        nodes = [(row + down, column + right) for down, right in _CORNERS]
        flags = [is_in[r][c] for r, c in nodes]
        for at in (at for at in range(4) if flags[at] and not flags[at - 3]):
            back = next(at - steps for steps in range(3) if not flags[at - steps - 1])
            following[nodes[at], nodes[at - 3]] = nodes[back], nodes[back - 1]

    found, last = [], np.array(inside.shape) - 1
    while following:
        side, sides = next(iter(following)), []
        while side in following:
            sides.append(side := following.pop(side))
        inner, outer = (np.array(sides) - 1).clip(0, last).transpose(1, 0, 2)
        near, far = distance[tuple(inner.T)], distance[tuple(outer.T)]
        with np.errstate(all="ignore"):
            share = np.nan_to_num(near / (near + far), nan=0.5)
        found.append((inner + share[:, None] * (outer - inner))[:, ::-1])
    return found
