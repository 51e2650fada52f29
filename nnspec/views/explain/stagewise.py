"""A layer that has parts, in a textbook's order: a recurrent one step by step, and any other part by part."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from nnspec.arrays import index_text
from nnspec.ir.names import OUT
from nnspec.layers.wording import HEAD, KEY, STEP
from nnspec.views.explain.definitions import wording_of
from nnspec.views.explain.document import (
    Block,
    Heading,
    Line,
    Prose,
    Working,
    Workings,
    arrays,
    each_shown,
    formulas,
    gap,
    table,
)
from nnspec.views.explain.example import unravel
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.notation import abridged, left_out, verbatim
from nnspec.views.explain.selection import Selection, Shown
from nnspec.views.explain.stages import Stage, skipped_steps, used_stages
from nnspec.views.explain.sums import Index, Sums
from nnspec.views.explain.timeline import Timeline

Work = Callable[[Stage, int], Sequence[Line]]
"""The lines for a cell of a stage."""


class Stagewise:
    def __init__(self, values: LayerValues, shown: Shown, selection: Selection, timeline: Timeline) -> None:
        self._values, self._selection, self._timeline = values, selection, timeline
        self._example, self._node = values.example, values.node
        self._recurrence = wording_of(self._example.network, self._node).recurrence
        self._stages = used_stages(self._example.network, self._node)
        self._in_turns = [stage for stage in self._stages if self._recurrence and STEP in stage.axes]
        self._others = [stage for stage in self._stages if stage not in self._in_turns]
        out = next(stage for stage in self._stages if stage.part.name == OUT)
        self._chosen = [
            dict(zip(out.axes, unravel(cell, out.view.shape), strict=True))
            for cell in shown.cells
            if cell is not None and not selection.has_matrices
        ]
        """Where each neuron that was asked for lies, by what the axes run along."""

    def forwards(self, sums: Sums) -> Iterator[Block]:
        seen: set[tuple[str, int, Line]] = set()

        def work(stage: Stage, cell: int) -> list[Line]:
            worked, row = sums.of_stage(stage.view.buffer, cell), cell // stage.view.shape[-1]
            fresh = [own for own in dict.fromkeys(worked.statistics) if (stage.symbol, row, own) not in seen]
            seen.update((stage.symbol, row, own) for own in fresh)
            return [*fresh, *worked.lines]

        if self._in_turns:
            yield formulas(Line(stage.symbol, stage.part.formula) for stage in self._in_turns)
            yield from self._turns(work, is_backward=False)
            if self._selection.has_matrices:
                yield from (Heading("All steps"), *self._matrices(self._in_turns[-1]))
        for stage in self._others:
            yield from (
                Heading(stage.part.title.capitalize()),
                formulas([Line(stage.symbol, stage.part.formula)]),
            )
            if self._selection.has_matrices and len(stage.view.shape) > 1:
                yield from self._matrices(stage)
            yield self._by_rows(stage, work)

    def backwards(self, work: Work) -> Iterator[Block]:
        for stage in reversed(self._others):
            if stage.part.name:
                yield from (Heading(stage.part.title.capitalize()), self._by_rows(stage, work))
        if self._in_turns:
            yield from self._turns(work, is_backward=True)

    def _turns(self, work: Work, is_backward: bool) -> Iterator[Block]:
        assert self._recurrence
        state = self._in_turns[-1]
        *leading, steps, _ = state.view.shape
        rows = self._rows(state, self._recurrence.reverse)
        for row in reversed(rows) if is_backward else rows:
            if row is None:
                yield Prose(f"… {left_out(math.prod(leading) * steps, rows, 'steps')} …")
                continue
            word = self._timeline.word(self._example, state.view, len(leading), row[-1])
            sequence = f" of sequence {index_text(row[:-1])}" if leading else ""
            yield Heading(f"Step {row[-1]}{sequence}" + (word and f": {verbatim(word)}"))
            stages = self._in_turns
            if self._recurrence.has_mask and skipped_steps(self._example, self._node)[row]:
                yield Prose("The mask is 0 here, so the state stays as it was.")
                stages = [stage for stage in stages if stage.symbol in self._recurrence.states]
            elif not is_backward:
                x = self._node.inputs[0]
                yield from arrays({"x": self._example.array(x)[row]}, self._example.figures(x.buffer))
            items = [
                Working(stage.part.title, self._lines(stage, row, work))
                for stage in (reversed(stages) if is_backward else stages)
            ]
            yield Workings([*items, *self._cell_gap(state, row)])

    def _by_rows(self, stage: Stage, work: Work) -> Workings:
        *leading, _ = shape = stage.view.shape
        told = [axis for axis in range(len(leading)) if stage.axes[axis] != HEAD or shape[axis] > 1]

        def worked(row: Index) -> list[Working]:
            label = ", ".join(self._label(stage, axis, row[axis]) for axis in told)
            return [Working(label, self._lines(stage, row, work)), *self._cell_gap(stage, row)]

        return each_shown(math.prod(leading), self._rows(stage), "rows", worked)

    def _label(self, stage: Stage, axis: int, at: int) -> str:
        """A word, or else a number with what it counts."""
        is_step = (name := stage.axes[axis]) in (STEP, KEY)
        word = is_step and self._timeline.word(self._example, stage.view, axis, at)
        return verbatim(word or (f"{name} {at}" if is_step or name == HEAD else f"[{at}]"))

    def _lines(self, stage: Stage, row: Index, work: Work) -> list[Line]:
        cells = (stage.view.place((*row, at)) for at in self._cells(stage, row) if at is not None)
        return [line for cell in cells for line in work(stage, cell)]

    def _cell_gap(self, stage: Stage, row: Index) -> list[Working]:
        cells = self._cells(stage, row)
        return [gap(stage.view.shape[-1], cells, "in each row")] if None in cells else []

    def _rows(self, stage: Stage, reverse: bool = False) -> list[Index | None]:
        """The places on all axes but the last that are worked out. `None` stands for those that are left out."""
        *shape, _ = stage.view.shape
        rows: list[Index | None] = []
        for chosen in self._chosen or [{}]:
            free = [1 if axis in chosen else length for axis, length in zip(stage.axes, shape, strict=False)]
            for number in abridged(math.prod(free), self._selection.most_lines[0]):
                if number is None:
                    rows.append(None)
                    continue
                index = list(unravel(number, tuple(free)))
                if reverse:
                    index[-1] = shape[-1] - 1 - index[-1]
                rows.append(tuple(chosen.get(axis, at) for axis, at in zip(stage.axes, index, strict=False)))
        return list(dict.fromkeys(rows))

    def _cells(self, stage: Stage, row: Index) -> list[int | None]:
        *leading, last = stage.axes
        if not self._chosen or last not in self._chosen[0]:
            return abridged(stage.view.shape[-1], self._selection.most_lines[1])
        places = dict(zip(leading, row, strict=True)).items()
        own = (chosen for chosen in self._chosen if all(chosen.get(axis, at) == at for axis, at in places))
        return list(dict.fromkeys(chosen[last] for chosen in own))

    def _matrices(self, stage: Stage) -> Iterator[Block]:
        """With labelled rows and columns, for a few places on the axes before those."""
        values, rank = self._values.array(stage.view), len(stage.view.shape)
        labels = [partial(self._label, stage, axis) for axis in (rank - 2, rank - 1)]
        count = math.prod(values.shape[:-2])
        for number in (shown := abridged(count, self._selection.most_lines[0])):
            if number is None:
                yield Prose(f"… {left_out(count, shown, 'matrices')} …")
            else:
                index = unravel(number, values.shape[:-2])
                yield table(stage.symbol + index_text(index), values[index], self._example.result, labels)
