"""A small graph with several inputs or outputs: its branches run side by side, in a stack for each depth."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import fmean

from nnspec.views.draw.columns import Column

_MOST_STACKS, _MOST_IN_A_STACK = 12, 8
_APART, _LANE = 18, 12


@dataclass
class Lane:
    """Where a column's values pass through a stack on their way to a later one."""

    source: Column
    y: float = 0


@dataclass
class Stack:
    columns: list[Column] = field(default_factory=list)
    lanes: dict[str, Lane] = field(default_factory=dict)
    """By the name of their source."""

    @property
    def x(self) -> float:
        return self.columns[0].x

    @property
    def reach(self) -> float:
        """From its middle to where a line may turn without touching a column or a caption."""
        return max(max(column.width, column.caption_width) for column in self.columns) / 2


def stacked(columns: Sequence[Column]) -> list[Stack] | None:
    """None for a chain from one input to one output, and for a graph that is too large."""
    starts, ends = sum(not c.sources for c in columns), sum(len(c.outputs) for c in columns)
    if any(column.is_gap for column in columns) or starts == ends == 1:
        return None
    depths: dict[str, int] = {}
    for column in columns:
        depths[column.name] = max((depths[source] + 1 for source in column.sources), default=0)
    stacks = [Stack() for _ in range(max(depths.values()) + 1)]
    for column in columns:
        readers = [depths[reader.name] for reader in columns if column.name in reader.sources]
        # A layer that reads nothing stands just before its first reader.
        depth = min(readers, default=1) - 1 if column.node and not column.sources else depths[column.name]
        stacks[depth].columns.append(column)
        for passed in stacks[depth + 1 : max(readers, default=0)]:
            passed.lanes[column.name] = Lane(column)
    fits = len(stacks) <= _MOST_STACKS and all(len(stack.columns) <= _MOST_IN_A_STACK for stack in stacks)
    return stacks if fits else None


def set_heights(stacks: Sequence[Stack]) -> None:
    """Put each column level with the middle of what it reads, as nearly as its neighbours allow."""
    heights: dict[str, float] = {}
    passing: dict[str, float] = {}
    for stack in stacks:
        wishes: list[tuple[float, Column | Lane]] = [
            (passing[name], lane) for name, lane in stack.lanes.items()
        ]
        wishes += ((fmean(heights[s] for s in c.sources), c) for c in stack.columns if c.sources)
        wishes.sort(key=lambda wish: wish[0])
        wishes += [(wishes[-1][0] if wishes else 0, c) for c in stack.columns if not c.sources]
        _spread(wishes)
        heights |= {column.name: column.y for column in stack.columns}
        passing = heights | {name: lane.y for name, lane in stack.lanes.items()}
    top = min(each.y - _extent(each)[0] for stack in stacks for each in _members(stack))
    for each in (each for stack in stacks for each in _members(stack)):
        each.y -= top


def _members(stack: Stack) -> list[Column | Lane]:
    return [*stack.columns, *stack.lanes.values()]


def _extent(member: Column | Lane) -> tuple[float, float]:
    """How far it reaches above its middle, and below."""
    if isinstance(member, Lane):
        return _LANE, _LANE
    return member.height / 2 + member.headroom + _APART, member.bottom - member.y + member.captions_height


def _spread(wishes: list[tuple[float, Column | Lane]]) -> None:
    """Neighbours that would overlap move as one group, to the mean of their wishes. Lanes give way to columns."""
    extents = [_extent(member) for _, member in wishes]
    offsets = [end - below for end, (_, below) in zip(accumulate(map(sum, extents)), extents, strict=True)]
    weights = [1 if isinstance(member, Column) and member.sources else 1e-6 for _, member in wishes]
    shifts = [wish - offset for (wish, _), offset in zip(wishes, offsets, strict=True)]
    groups: list[tuple[int, float]] = []
    for end in range(1, len(wishes) + 1):
        start = end - 1
        while groups and groups[-1][1] > fmean(shifts[start:end], weights[start:end]):
            start, _ = groups.pop()
        groups.append((start, shift := fmean(shifts[start:end], weights[start:end])))
        for index in range(start, end):
            wishes[index][1].y = offsets[index] + shift
