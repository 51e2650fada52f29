"""The results for some rows, and how they are laid out as columns."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nnspec import limits
from nnspec.arrays import index_text
from nnspec.ir.names import LOSS, OUTPUT
from nnspec.typing import Array, Shape


@dataclass(frozen=True)
class Results:
    values: Mapping[str, Array]
    """Arrays with a row axis, by trace name."""
    names: Mapping[str, Sequence[str] | None] = field(default_factory=dict)
    """What the values in one row of an input, an output or a target are called."""
    kept: Mapping[str, list[str]] = field(default_factory=dict)
    winners: Mapping[str, list[str] | list[int]] = field(default_factory=dict)
    """Each row's winning class, as a name or an index, under the name of its column."""
    outputs: Sequence[str] = (OUTPUT,)
    """Which of `values` they are."""
    row_losses: Array | None = None
    loss: Array | None = None
    """Over these rows and all before them."""
    gradients: Mapping[str, Array] = field(default_factory=dict)
    """Of the parameters. They are over all rows, so results that have them come in one block."""

    def __len__(self) -> int:
        return len(self.values[self.outputs[0]])

    @property
    def totals(self) -> dict[str, Array]:
        """What has no row axis."""
        return ({} if self.loss is None else {LOSS: self.loss}) | dict(self.gradients)

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: array.shape[1:] for name, array in self.values.items()}

    def matrices(self) -> list[Array]:
        """The numbers of a table of results, side by side: a matrix for each run of one dtype."""
        arrays = [*self.values.values(), *([] if self.row_losses is None else [self.row_losses])]
        flat = (array.reshape(len(self), -1) for array in arrays)
        runs = (list(run) for _, run in itertools.groupby(flat, lambda array: array.dtype))
        return [run[0] if len(run) == 1 else np.concatenate(run, axis=1) for run in runs]

    def header(self) -> "Header":
        width = sum(array[0].size for array in self.values.values())
        width += sum(array.size for array in self.gradients.values())
        limits.TABLE_COLUMNS.check(width, "the results as a table (.json and .npz have no such limit)")
        labels = {
            name: cell_names(name, array.shape[1:], self.names.get(name))
            for name, array in self.values.items()
        }
        loss = [] if self.row_losses is None else [LOSS]
        winners = list(self.winners)
        gradients = [
            label for name, array in self.gradients.items() for label in cell_names(name, array.shape)
        ]
        used = {*itertools.chain(*labels.values(), loss, winners, gradients)}
        if (bare := self.names.get(OUTPUT)) and used.isdisjoint(bare):
            labels[OUTPUT] = list(bare)
            used.update(bare)
        return Header(self.kept_names(used), [*itertools.chain(*labels.values(), loss)], winners, gradients)

    def kept_names(self, used: set[str]) -> list[str]:
        """A kept column gives way to a result of the same name."""
        names = []
        for name in self.kept:
            while name in used:
                name = f"kept.{name}"
            used = used | {name}
            names.append(name)
        return names

    def kept_by_key(self) -> dict[str, list[str]]:
        """The kept columns, under names that differ from the trace's."""
        names = self.kept_names({*self.values, *self.totals, *self.winners})
        return dict(zip(names, self.kept.values(), strict=True))


class Header(NamedTuple):
    kept: list[str]
    numbers: list[str]
    winners: list[str]
    gradients: list[str]

    @property
    def all(self) -> list[str]:
        return [*self.kept, *self.numbers, *self.winners, *self.gradients]


def cell_names(name: str, shape: tuple[int, ...], names: Sequence[str] | None = None) -> list[str]:
    if names:
        return [f"{name}[{each}]" for each in names]
    return [name + index_text(index) for index in itertools.product(*map(range, shape))]
