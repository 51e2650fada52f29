"""Steps that share their loops, so that what one hands to the next is never stored."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnspec.backends.source import sums
from nnspec.backends.source.layout import coordinates, look_up
from nnspec.ir.memory import Buffer, View
from nnspec.ir.program import Program
from nnspec.ir.steps import Dot, Fold, Gather, Map, Origin, Step, operations

_LONGEST = 16
"""Finding a group takes time that grows with the square of its length."""


class Fused(NamedTuple):
    """Steps whose results have the same axes. Each result but the last is read only here, in the same place."""

    first: Map | Fold | Dot
    then: tuple[Map | Gather, ...]

    @property
    def out(self) -> View:
        return self.then[-1].out

    @property
    def origin(self) -> Origin:
        return self.first.origin

    @property
    def operands(self) -> tuple[View, ...]:
        """Those that are stored."""
        steps = (self.first, *self.then)
        passed = {step.out.buffer for step in steps[:-1]}
        return tuple(view for step in steps for view in step.operands if view.buffer not in passed)


def fuse(steps: Sequence[Step], program: Program, key: Callable[[Step], object]) -> list[Step | Fused]:
    """Each step joins those after it that alone read its result and have its `key`, where it can."""
    uses = Counter(view.buffer for step in operations(program.steps) for view in (step.out, *step.operands))
    uses.update(view.buffer for view in (*program.inputs.values(), *program.outputs.values()))
    found: list[Step | Fused] = []
    for step, following in zip(reversed(steps), [None, *reversed(steps)], strict=False):
        if following and key(step) == key(following) and (group := _joined(step, found[-1], uses)):
            found[-1] = group
        else:
            found.append(step)
    return found[::-1]


def _joined(step: Step, readers: Step | Fused, uses: Counter[Buffer]) -> Fused | None:
    match readers:
        case Map() | Gather():
            then: tuple[Map | Gather, ...] = (readers,)
        case Fused(Map() as first, rest) if len(rest) < _LONGEST:
            then = (first, *rest)
        case _:
            return None
    if not isinstance(step, Map | Fold | Dot) or not step.out.covers:
        return None
    reads = [view for each in then for view in each.operands if view.buffer is step.out.buffer]
    if len(set(reads)) != 1 or uses[step.out.buffer] != 1 + len(reads) or not reads[0].covers:
        return None
    last = then[-1]
    is_table = isinstance(last, Gather) and last.table.buffer is step.out.buffer
    if is_table or any(view.buffer is last.out.buffer for view in step.operands):
        return None

    if isinstance(step, Map):
        places = coordinates(reads[0], step.out.shape) if step.out.is_whole else None
        return Fused(_at(step, places), then) if places else None
    # Sums that advance side by side grow in their result's place, and keep their own loops.
    maps = [each for each in then if isinstance(each, Map)]
    if len(maps) < len(then) or (isinstance(step, Dot) and sums.order(step).inner):
        return None
    places = coordinates(step.out, reads[0].shape) if reads[0].is_whole else None
    return Fused(step, tuple(_at(each, places) for each in maps)) if places else None


def _at(step: Map, places: Sequence[View]) -> Map:
    operands = tuple(look_up(view, places) for view in step.operands)
    return step._replace(out=look_up(step.out, places), operands=operands)
