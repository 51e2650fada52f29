"""Rows as the reader gives them, and how those from several tables are put side by side."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from nnspec import limits
from nnspec.errors import InputError
from nnspec.ir.names import INPUT, TARGET, Spelling
from nnspec.tables.table import finite_rows
from nnspec.typing import Array, Shape


@dataclass(frozen=True)
class Rows:
    arrays: Mapping[str, Array] = field(default_factory=dict)
    """Each input and target as (rows, *shape), under its name in a trace."""
    kept: Mapping[str, list[str]] = field(default_factory=dict)
    """The text of each kept column, by its name."""
    dropped: int = 0
    """How many rows were skipped for a missing value."""
    done: float = 1.0
    """The share of the input that had been read with these rows, or 0 if its size is unknown."""

    @property
    def inputs(self) -> dict[str, Array]:
        return {name: rows for name, rows in self.arrays.items() if Spelling.of(name).owner == INPUT}

    @property
    def input(self) -> Any:
        """An array, or a mapping of several."""
        return self.arrays.get(INPUT, self.inputs)

    @property
    def target(self) -> Any:
        targets = {name: rows for name, rows in self.arrays.items() if Spelling.of(name).owner == TARGET}
        return targets.get(TARGET, targets or None)

    @property
    def shapes(self) -> list[Shape]:
        return [rows.shape[1:] for rows in self.arrays.values()]

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values()), ()))

    def __getitem__(self, run: slice) -> "Rows":
        arrays = {name: rows[run] for name, rows in self.arrays.items()}
        return Rows(arrays, {name: texts[run] for name, texts in self.kept.items()}, done=self.done)

    def split(self, size: int) -> Iterator["Rows"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def without_missing(self) -> "Rows":
        whole = np.logical_and.reduce([finite_rows(rows) for rows in self.arrays.values()])
        arrays = {name: rows[whole] for name, rows in self.arrays.items()}
        kept = {name: list(compress(texts, whole.tolist())) for name, texts in self.kept.items()}
        return replace(self, arrays=arrays, kept=kept, dropped=int((~whole).sum()))

    @staticmethod
    def joined(blocks: Iterable["Rows"]) -> "Rows":
        parts: list[Rows] = []
        size = count = dropped = 0
        for block in blocks:
            size += sum(rows.nbytes for rows in block.arrays.values())
            limits.ARRAY_BYTES.check(size, "rows that are needed all at once")
            if block and parts and block.shapes != parts[0].shapes:
                raise InputError(
                    f"row {count + 1:,} differs in length from those before it; "
                    "rows that are needed all at once must have the same length"
                )
            count, dropped = count + len(block), dropped + block.dropped
            parts += [block] if block else []
        arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in parts[0].arrays}
        kept = {name: [text for part in parts for text in part.kept[name]] for name in parts[0].kept}
        return Rows(arrays, kept, dropped)


def around(blocks: Iterable[Rows], row: int, margin: int) -> tuple[Rows, int]:
    """The blocks that hold `row` and `margin` rows of its length on each side, and how many rows came before."""
    kept: list[Rows] = []
    count = 0
    for block in filter(None, blocks):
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
        arrays = {name: rows[:size] for block in waiting for name, rows in block.arrays.items()}
        kept = {name: texts[:size] for block in waiting for name, texts in block.kept.items()}
        yield Rows(arrays, kept, done=waiting[0].done)
        count += size
        waiting = [rows[size:] or next(s.blocks, Rows()) for s, rows in zip(opened, waiting, strict=True)]
    first = opened[0].title
    for (source, title, _), rows in zip(opened, waiting, strict=True):
        if bool(rows) != bool(waiting[0]):
            own, other = ("more rows", f"{count:,}") if rows else (f"{count:,} row(s)", "more")
            raise InputError(
                f"{source}: the {title} has {own}, but the {first} has {other}; give one for each"
            )
