"""Placing blocks of memory in one arena, so that those that are never needed at once share their room."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

_CROWD = 16
"""How many blocks that live at once are fitted round each other. The time to place one grows with this."""


class Block(NamedTuple):
    size: int
    first: int
    last: int
    """The block is needed from the time `first` to the time `last`, both included."""


class Arena(NamedTuple):
    size: int
    offsets: list[int]
    """One for each block, in the order given."""


def allocate(blocks: Sequence[Block], alignment: int = 1) -> Arena:
    """Each offset is a multiple of `alignment`, in whatever unit the sizes have.

    The largest block goes first, and each takes the lowest gap among those that live beside it. In a crowd
    that would take quadratic time, so there the smallest are set aside, to take turns with others of their size.
    """
    sizes = [-(-block.size // alignment) * alignment for block in blocks]
    by_start = sorted(range(len(blocks)), key=lambda index: blocks[index].first)
    neighbours = _neighbours(blocks, by_start)
    offsets, end = [-1] * len(blocks), 0

    for index in sorted(neighbours, key=sizes.__getitem__, reverse=True):
        offset, size = 0, sizes[index]
        for other in sorted(neighbours[index], key=offsets.__getitem__):
            if offsets[other] >= offset + size:
                break
            if offsets[other] >= 0:
                offset = max(offset, offsets[other] + sizes[other])
        offsets[index], end = offset, max(end, offset + size)

    turns: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for index in by_start:
        if index not in neighbours:
            taken = turns[sizes[index]]
            if taken and taken[0][0] < blocks[index].first:
                offsets[index] = heappop(taken)[1]
            else:
                offsets[index], end = end, end + sizes[index]
            heappush(taken, (blocks[index].last, offsets[index]))
    return Arena(end, offsets)


def _neighbours(blocks: Sequence[Block], by_start: list[int]) -> dict[int, list[int]]:
    """For each block that is not set aside, the others that live beside it."""
    neighbours: dict[int, list[int]] = {}
    alive: list[tuple[int, int, int]] = []
    for index in by_start:
        size, first, last = blocks[index]
        alive = [entry for entry in alive if entry[1] >= first]
        if len(alive) == _CROWD:
            smallest = min(alive)
            if size <= smallest[0]:
                continue
            alive.remove(smallest)
            del neighbours[smallest[2]]
        neighbours[index] = own = []
        for _, _, other in alive:
            own.append(other)
            neighbours[other].append(index)
        alive.append((size, last, index))
    return neighbours
