"""Reading a buffer's cells from somewhere else: from a transposed constant, or from what a border surrounds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnspec.ir.memory import Buffer, View, row_major
from nnspec.ir.program import Program
from nnspec.ir.steps import Dot, Fold, Map, Operation, Scan, operations
from nnspec.numerics import basic
from nnspec.typing import Array, Shape


def coordinates(view: View, shape: Shape) -> list[View] | None:
    """Where the view's cells lie if the buffer has `shape`: for each axis, a view whose places count along it.

    There are none if the view runs over the end of one line into the next.
    """
    steps = row_major(shape)

    def digits(number: int) -> Iterator[int]:
        for step in steps:
            digit, number = divmod(number, step)
            yield digit

    offsets, *strides = (tuple(digits(number)) for number in (view.offset, *view.strides))
    found = [
        View(view.buffer, view.shape, tuple(stride[axis] for stride in strides), offset)
        for axis, offset in enumerate(offsets)
    ]
    return (
        found
        if all(along.span[0] >= 0 and along.span[1] < n for along, n in zip(found, shape, strict=True))
        else None
    )


def look_up(table: View, places: Sequence[View]) -> View:
    """The view of `table[places[0], places[1], ...]`."""
    by_axis = zip(*(along.strides for along in places), strict=True)
    strides = tuple(table.place(steps) - table.offset for steps in by_axis)
    return View(table.buffer, places[0].shape, strides, table.place([along.offset for along in places]))


class Bound(NamedTuple):
    """Holds for the cells at which `along` has a place from `start` to before `stop`."""

    start: int
    along: View
    stop: int


class Padding(NamedTuple):
    """A buffer of some shape that holds `fill`, with a copy of `values` in it from `corner` on."""

    shape: Shape
    corner: Shape
    values: View
    fill: float

    def unpadded(self, view: View) -> tuple[View, list[Bound]] | None:
        """A view of the padded buffer as one of the values, which may be read only within the bounds."""
        if not (places := coordinates(view, self.shape)):
            return None
        axes = list(zip(places, self.corner, self.values.shape, strict=True))
        inner = look_up(
            self.values, [along._replace(offset=along.offset - start) for along, start, _ in axes]
        )
        return inner, [Bound(start, along, start + n) for along, start, n in axes]


def paddings(program: Program) -> Iterator[tuple[Buffer, Padding, list[Dot | Fold]]]:
    """Each padded buffer that only folds and sums with constant weights read, with those steps."""
    writers: defaultdict[Buffer, list[Operation]] = defaultdict(list)
    readers: defaultdict[Buffer, list[Operation]] = defaultdict(list)
    for step in operations(program.steps):
        writers[step.out.buffer].append(step)
        for view in step.operands:
            readers[view.buffer].append(step)
    in_scans = operations(step for step in program.steps if isinstance(step, Scan))
    kept = {view.buffer for step in in_scans for view in (step.out, *step.operands)}
    kept |= {view.buffer for view in program.outputs.values()}

    def reads_it_alone(step: Dot | Fold, buffer: Buffer) -> bool:
        terms = step.operands[:2] if isinstance(step, Dot) else step.operands
        moving = [view.buffer for view in terms if view.buffer.role != "constant"]
        return moving == [buffer] and all(view.buffer is not buffer for view in step.operands[len(terms) :])

    for buffer, steps in writers.items():
        if buffer not in kept and (padding := _padding(steps, program)):
            found = [s for s in readers[buffer] if isinstance(s, Dot | Fold) and reads_it_alone(s, buffer)]
            if found and len(found) == len(readers[buffer]):
                yield buffer, padding, found


def ignores_border(step: Dot | Fold, padding: Padding, constants: Mapping[Buffer, Array]) -> bool:
    """Whether it only multiplies the border's zeros by finite weights.

    Such a term is ±0, and a sum that began as +0 is never −0, so leaving the term out changes no bit.
    """
    weights = (constants[view.buffer] for view in step.operands[:2] if view.buffer.role == "constant")
    return isinstance(step, Dot) and padding.fill == 0 and all(np.isfinite(each).all() for each in weights)


def _padding(writers: Sequence[Operation], program: Program) -> Padding | None:
    match writers:
        case [Map(whole, first, (fill,)), Map(inner, second, (values,))] if (
            first.general is second.general is basic.copy
        ):
            is_number = fill.buffer.role == "constant" and fill.buffer.size == 1
            is_box = inner.shape and inner.strides == whole.strides == row_major(whole.shape)
            is_plain = whole.is_whole and values.buffer is not whole.buffer
            if is_number and is_box and is_plain and (places := coordinates(inner, whole.shape)):
                corner = tuple(along.offset for along in places)
                return Padding(whole.shape, corner, values, program.constants[fill.buffer].item())
    return None
