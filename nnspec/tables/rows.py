"""Rows as the reader gives them, and how those from several tables are put side by side."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import compress
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from nnspec import limits
from nnspec.errors import InputError
from nnspec.ir.names import INPUT, TARGET
from nnspec.tables.table import finite_rows
from nnspec.typing import Array, Shape


@dataclass(frozen=True)
class Rows:
    input: Any = None
    """An array of (rows, *shape) or, where the inputs have names, such arrays under their names in a trace."""
    target: Any = None
    kept: Mapping[str, list[str]] = field(default_factory=dict)
    """The text of each kept column, by its name."""
    dropped: int = 0
    """How many rows were skipped for a missing value."""
    done: float = 1.0
    """The share of the input that had been read with these rows, or 0 if its size is unknown."""

    def __post_init__(self) -> None:
        for lone, arrays in {INPUT: self.inputs, TARGET: self.targets}.items():
            object.__setattr__(self, lone, arrays.get(lone, arrays or None))

    @property
    def inputs(self) -> dict[str, Array]:
        return _by_name(self.input, INPUT)

    @property
    def targets(self) -> dict[str, Array]:
        return _by_name(self.target, TARGET)

    @property
    def arrays(self) -> dict[str, Array]:
        return {**self.inputs, **self.targets}

    @property
    def shapes(self) -> list[Shape]:
        """Of one row of each array."""
        return [rows.shape[1:] for rows in self.arrays.values()]

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values()), ()))

    def __getitem__(self, which: slice | Array) -> "Rows":
        """A run of the rows, or those that a mask marks."""
        inputs, targets = ({n: rows[which] for n, rows in own.items()} for own in (self.inputs, self.targets))
        kept = {
            name: texts[which] if isinstance(which, slice) else list(compress(texts, which.tolist()))
            for name, texts in self.kept.items()
        }
        return Rows(inputs, targets, kept, done=self.done)

    def __or__(self, other: "Rows") -> "Rows":
        """With more values for the same rows."""
        inputs, targets = {**self.inputs, **other.inputs}, {**self.targets, **other.targets}
        return Rows(inputs, targets, {**self.kept, **other.kept}, done=self.done)

    def split(self, size: int) -> Iterator["Rows"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def without_missing(self) -> "Rows":
        finite = [finite_rows(rows.reshape(len(rows), -1)) for rows in self.arrays.values()]
        whole = np.logical_and.reduce(finite)
        return self if whole.all() else self[whole]

    @staticmethod
    def joined(blocks: Iterable["Rows"]) -> "Rows":
        parts: list[Rows] = []
        size = 0
        for block in blocks:
            size += sum(rows.nbytes for rows in block.arrays.values())
            limits.ARRAY_BYTES.check(size, "rows that are needed all at once")
            parts.append(block)
        dropped, parts = sum(part.dropped for part in parts), [part for part in parts if len(part)] or parts
        inputs, targets = (
            {name: _stacked(name, [part.arrays[name] for part in parts]) for name in names}
            for names in (parts[0].inputs, parts[0].targets)
        )
        kept = {name: [text for part in parts for text in part.kept[name]] for name in parts[0].kept}
        return Rows(inputs, targets, kept, dropped)


def _by_name(value: Any, lone: str) -> dict[str, Array]:
    return {} if value is None else {lone: value} if isinstance(value, np.ndarray) else dict(value)


def _stacked(name: str, arrays: list[Array]) -> Array:
    first, count = arrays[0].shape[1:], 0
    for array in arrays:
        if array.shape[1:] != first:
            raise InputError(
                f"row {count + 1:,} of the {name} has shape {list(array.shape[1:])}, but those before it have "
                f"{list(first)}; rows that are needed all at once must have the same length"
            )
        count += len(array)
    return np.concatenate(arrays)


def around(blocks: Iterable[Rows], row: int, margin: int) -> tuple[Rows, int]:
    """The blocks that hold `row` and `margin` rows of its length on each side, and how many rows came before."""
    kept: list[Rows] = []
    count = 0
    for block in blocks:
        is_alike = bool(kept) and block.shapes == kept[0].shapes
        # Stopping one block late lets a short input end, and so report targets that are left over.
        if count > max(row, 1) + margin or (count >= max(row, 1) and not is_alike):
            break
        kept = [*kept, block] if is_alike and count >= row - margin else [block]
        count += len(block)
    rows = Rows.joined(kept)
    return rows, count - len(rows)


class Stream(NamedTuple):
    source: str
    title: str
    """What it holds, such as `target`."""
    blocks: Iterator[Rows]


def side_by_side(streams: Iterable[Stream]) -> Iterator[Rows]:
    """Blocks with the values of every stream. Each has given its first block before the next is asked for."""
    opened, waiting, count = [], [], 0
    for stream in streams:
        opened.append(stream)
        waiting.append(next(stream.blocks))
    while size := min(map(len, waiting)):
        yield reduce(or_, (rows[:size] for rows in waiting))
        count += size
        waiting = [rows[size:] or next(s.blocks, Rows()) for s, rows in zip(opened, waiting, strict=True)]
    first = opened[0].title
    for (source, title, blocks), rows in zip(opened, waiting, strict=True):
        if rows and not waiting[0]:
            counts = f"{count + len(rows) + sum(map(len, blocks)):,} rows, but the {first} has {count:,}"
        elif waiting[0] and not rows:
            counts = f"{count:,} row(s), but the {first} has more"
        else:
            continue
        raise InputError(f"{source}: the {title} has {counts}; give one for each row of the {first}")
