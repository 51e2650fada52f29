"""Inputs and their targets, read side by side in blocks."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress

import numpy as np

from nnspec import limits
from nnspec.errors import InputError, quoted
from nnspec.rows import one_hot
from nnspec.rows.names import Classes, folded
from nnspec.tables import sources
from nnspec.tables.ahead import ahead
from nnspec.tables.columns import Columns, Labels
from nnspec.tables.heading import Hints
from nnspec.tables.request import Options, Wanted
from nnspec.tables.scan import Scan, Scanned
from nnspec.tables.table import Table, finite_rows
from nnspec.typing import Array

Source = str | os.PathLike[str]
_COLUMN_PREFIXES = ("column:", "columns:")


@dataclass(frozen=True)
class Rows:
    input: Array
    target: Array | None = None
    kept: dict[str, list[str]] = field(default_factory=dict)
    """The text of each kept column, by its name."""
    dropped: int = 0
    """How many rows were skipped for a missing value."""

    def split(self, size: int) -> Iterator["Rows"]:
        for start in range(0, len(self.input), size):
            part = slice(start, start + size)
            target = None if self.target is None else self.target[part]
            yield Rows(self.input[part], target, {name: texts[part] for name, texts in self.kept.items()})

    @staticmethod
    def joined(blocks: Iterable["Rows"]) -> "Rows":
        parts, size = [], 0
        for block in blocks:
            size += block.input.nbytes + (0 if block.target is None else block.target.nbytes)
            limits.ARRAY_BYTES.check(size, "rows that are needed all at once")
            parts.append(block)
        targets = [part.target for part in parts if part.target is not None]
        return Rows(
            np.concatenate([part.input for part in parts]),
            np.concatenate(targets) if targets else None,
            {name: [text for part in parts for text in part.kept[name]] for name in parts[0].kept},
            sum(part.dropped for part in parts),
        )


class Reader:
    """Iterate once, for blocks of rows. A target is inline, a file, or columns of the inputs.

    Readers that share their `labels` match the columns of their tables by name. `tell` hears each table's note.
    """

    def __init__(
        self,
        inputs: Sequence[Source | Array],
        wanted: Wanted,
        options: Options,
        target: Source | None = None,
        wanted_target: Wanted | None = None,
        labels: Labels | None = None,
        tell: Callable[[str], object] = lambda note: None,
    ) -> None:
        self._labels, self._tell = {} if labels is None else labels, cache(tell)
        self._inputs, self._wanted, self._options, self._target = inputs, wanted, options, target
        self._wanted_target = replace(wanted_target or Wanted(), role="target", dtype=wanted.dtype)
        if not inputs:
            raise InputError("there is no input; give rows, a file, or - for standard input")
        if sum(isinstance(source, str) and source == "-" for source in (*inputs, target)) > 1:
            raise InputError("standard input can be read only once; give a file for the others")
        self._target_words = _column_words(target)
        self._target_is_inside: bool | None = False if target is None else None
        self._kept_names: list[str] = []
        self._targets: _Targets | None = None
        self.rows = self.dropped = 0
        self.done = 0.0
        """The share of the input up to the end of the block in hand, or 0 if its size is unknown."""

    def __iter__(self) -> Iterator[Rows]:
        # One block is held back, so that a small table gives no results before the last check has passed.
        blocks = self._blocks()
        held, self.done = next(blocks)
        overlaps = 0 < self.done < 1 and not any(map(sources.is_pipe, (*self._inputs, self._target)))
        with closing(blocks), closing(ahead(blocks) if overlaps else blocks) as following:
            for block in following:
                yield held
                held, self.done = block
        yield held

    def _blocks(self) -> Generator[tuple[Rows, float], None, None]:
        with ExitStack() as target_files:
            for number, source in enumerate(self._inputs):
                with ExitStack() as files:
                    scan = self._scan_input(source, files)
                    if self._target is not None and not self._target_is_inside and not self._targets:
                        self._targets = self._open_target(self._target, target_files)
                    for scanned in files.enter_context(closing(scan.blocks())):
                        yield self._rows(scanned), (number + scanned.done) / len(self._inputs)
            if self._targets:
                self._targets.require_end()
        if not self.rows:
            raise InputError(f"{scan.table.name}: no row is left: each has a missing value; see --columns")

    def _scan_input(self, source: Source | Array, files: ExitStack) -> Scan:
        options, wanted = self._options, self._wanted
        words = [*options.columns, *options.keep, *self._target_words]
        classes = set(map(folded, self._wanted_target.names or ())) if self._wanted_target.classes else set()
        names = {folded(word) for word in words if not word.strip().isdigit()} - classes
        if not options.columns:
            names.update(map(folded, wanted.names or self._labels.get("input", ())))
        opened = sources.open_tables(source, wanted, options, Hints(options.header, names), files)
        return self._only_fit(
            opened, lambda columns: self._choose(columns, opened.columns or options.columns)
        )

    def _only_fit(self, opened: sources.Opened, choose: Callable[[Columns], Scan]) -> Scan:
        """The scan of the one table that has the columns that `choose` needs."""
        fits, errors = {}, []
        for part, table in opened.tables.items():
            try:
                fits[part] = choose(columns := Columns(table, self._labels)), columns.labels_used
            except InputError as error:
                errors.append(error)
        if not fits:
            raise errors[0]
        if len(fits) > 1:
            raise InputError(
                f"{opened.file}: {', '.join(map(quoted, list(fits)[:20]))} would all fit; "
                f"choose one after a colon, such as {opened.file}:{next(iter(fits))}"
            )
        [(scan, labels)] = fits.values()
        self._labels.update(labels | self._labels)
        if scan.table.note:
            self._tell(scan.table.note)
        return scan

    def _choose(self, columns: Columns, picks: Sequence[str]) -> Scan:
        table, wanted_target = columns.table, self._wanted_target
        inside = self._target_is_inside
        if inside is None:
            inside = _is_explicit(self._target) or (
                bool(self._target_words) and all(map(columns.has, self._target_words))
            )
        target = list(columns.chosen(self._target_words, wanted_target, "--target chose")) if inside else []
        if (
            not inside
            and self._target_words
            and table.header
            and not sources.is_source(self._target, wanted_target)
        ):
            columns.picked(self._target_words)  # Most likely a misspelt name, which this reports.
        keep = self._options.keep
        kept = list(columns.chosen(keep, Wanted(role="kept text"), "--keep chose")) if keep else []
        numbers = columns.wanted(self._wanted, picks, target + kept)
        label = _label(target, wanted_target)
        scan = Scan(table, numbers, [] if label else target, kept, label, self._wanted, self._options)
        self._target_is_inside = inside
        self._kept_names = self._kept_names or [_kept_name(table, column) for column in kept]
        if len(set(self._kept_names)) < len(kept):
            raise InputError(f"{table.name}: --keep names two columns with the same name; keep one of them")
        return scan

    def _open_target(self, source: Source, files: ExitStack) -> "_Targets":
        wanted = self._wanted_target
        names, header = set(map(folded, wanted.names or ())), self._options.header
        hints = Hints(header, labels=names) if wanted.classes else Hints(header, names)
        opened = sources.open_tables(source, wanted, self._options, hints, files)

        def choose(columns: Columns) -> Scan:
            chosen = columns.wanted(wanted, opened.columns)
            label = _label(chosen, wanted)
            return Scan(columns.table, [] if label else chosen, [], [], label, wanted, self._options)

        scan = self._only_fit(opened, choose)
        return _Targets(scan.table.name, files.enter_context(closing(scan.blocks())))

    def _rows(self, scanned: Scanned) -> Rows:
        values, size, texts = scanned.numbers, scanned.size, scanned.texts
        if self._targets:
            values = np.column_stack([values, self._targets.take(len(values))])
        dropped = 0
        if self._options.drop_missing and not (whole := finite_rows(values)).all():
            dropped = len(values) - int(whole.sum())
            values, texts = values[whole], [list(compress(column, whole.tolist())) for column in texts]
        self.rows, self.dropped = self.rows + len(values), self.dropped + dropped
        target = None if self._target is None else _shaped(values[:, size:], self._wanted_target)
        kept = {
            name: [text.strip() for text in column]
            for name, column in zip(self._kept_names, texts, strict=True)
        }
        return Rows(_shaped(values[:, :size], self._wanted), target, kept, dropped)


class _Targets:
    """The rows of a target of its own, handed out to match the input's blocks."""

    def __init__(self, name: str, blocks: Iterator[Scanned]) -> None:
        self._name, self._blocks, self._taken = name, blocks, 0
        self._waiting = next(blocks).numbers

    def take(self, count: int) -> Array:
        parts = [self._waiting]
        while (found := sum(map(len, parts))) < count:
            if (block := next(self._blocks, None)) is None:
                raise self._mismatch(f"{self._taken + found:,} row(s), but the input has more")
            parts.append(block.numbers)
        joined = np.concatenate(parts) if len(parts) > 1 else parts[0]
        self._waiting, self._taken = joined[count:], self._taken + count
        return joined[:count]

    def require_end(self) -> None:
        if left := len(self._waiting) + sum(len(block.numbers) for block in self._blocks):
            raise self._mismatch(f"{self._taken + left:,} rows, but the input has {self._taken:,}")

    def _mismatch(self, counts: str) -> InputError:
        return InputError(f"{self._name}: the target has {counts}; give one for each row of the input")


def _is_explicit(target: Source | None) -> bool:
    return isinstance(target, str) and target.startswith(_COLUMN_PREFIXES)


def _column_words(target: Source | None) -> tuple[str, ...]:
    """The columns that a target would be, if it is columns."""
    if not isinstance(target, str) or target == "-" or sources.is_numbers(target):
        return ()
    return sources.split_words(target.partition(":")[2] if _is_explicit(target) else target)


def _label(columns: Sequence[int], wanted: Wanted) -> tuple[int, Classes] | None:
    return (
        (columns[0], Classes(wanted.size or 0, wanted.names))
        if wanted.classes and len(columns) == 1
        else None
    )


def _kept_name(table: Table, column: int) -> str:
    return (table.header and table.header[column]) or f"column{column + 1}"


def _shaped(values: Array, wanted: Wanted) -> Array:
    if wanted.classes and values.shape[1] == 1:
        return one_hot(values[:, 0], wanted.size or 0, wanted.dtype)
    shape = wanted.shape or values.shape[1:]
    return np.ascontiguousarray(values, wanted.dtype).reshape(len(values), *shape)


def read_rows(
    source: Source | Sequence[Source],
    shape: int | Sequence[int] | None = None,
    *,
    names: Sequence[str] | None = None,
    target: Source | None = None,
    classes: Sequence[str] | None = None,
    columns: str | Sequence[str | int] = (),
    keep: str | Sequence[str | int] = (),
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    drop_missing: bool = False,
) -> Rows:
    """Read what `nnspec eval` takes for `--input` and `--target`, as float64.

    `shape` and `names` are a network's `input_shape` and `input_names`. With `classes`, its `output_names`,
    a target of one column becomes rows of ones and zeros. The other arguments are the command's options.
    """
    inputs = [source] if isinstance(source, str | os.PathLike) else list(source)
    lengths = [shape] if isinstance(shape, int) else shape or (names and [len(names)])
    wanted = Wanted(tuple(map(int, lengths)) if lengths else None, tuple(names) if names else None)
    wanted_target = Wanted((len(classes),), tuple(classes), classes=True) if classes else None
    options = Options(_words(columns), _words(keep), header, delimiter, decimal, drop_missing)
    return Rows.joined(Reader(inputs, wanted, options, target, wanted_target))


def _words(columns: str | Sequence[str | int]) -> tuple[str, ...]:
    return sources.split_words(columns) if isinstance(columns, str) else tuple(map(str, columns))
