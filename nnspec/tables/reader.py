"""Inputs and their targets, read side by side in blocks."""

import math
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from nnspec.errors import InputError, quoted
from nnspec.ir.names import INPUT, TARGET
from nnspec.rows import one_hot
from nnspec.rows.names import folded
from nnspec.tables import sources
from nnspec.tables.columns import Columns, Labels
from nnspec.tables.request import Hints, Options, Wanted, together
from nnspec.tables.rows import Rows, Stream, side_by_side
from nnspec.tables.scan import Scan
from nnspec.tables.table import Opened, Table
from nnspec.tables.threads import ahead, has_thread
from nnspec.typing import Array

Source = str | os.PathLike[str]


class Feed(NamedTuple):
    """Where the rows of some inputs, or of some targets, come from: from each source in turn."""

    sources: tuple[Source | Array, ...]
    ends: tuple[Wanted, ...]
    """Without any, a target's columns are only set aside."""

    @property
    def text(self) -> str:
        """The first source as it was typed, if it was."""
        return self.sources[0] if isinstance(self.sources[0], str) else ""

    @property
    def is_explicit(self) -> bool:
        return self.text.startswith(("column:", "columns:"))

    @property
    def words(self) -> tuple[str, ...]:
        """The columns that a target would be, if it is columns."""
        if self.text == "-" or sources.is_numbers(self.text):
            return ()
        return sources.split_words(self.text.partition(":")[2] if self.is_explicit else self.text)


class _Aside(NamedTuple):
    """What an input's tables hold besides it. The first of them settles this."""

    targets: Sequence[Feed] = ()
    kept: Sequence[str] = ()
    """What the columns of `--keep` are called."""


class Reader:
    """Iterate once, for blocks of rows. A target is inline, a file, columns of the inputs, or an input itself.

    Readers that share their `labels` match the columns of their tables by name. `tell` hears each table's note.
    """

    def __init__(
        self,
        inputs: Sequence[Feed],
        targets: Sequence[Feed],
        options: Options,
        labels: Labels | None = None,
        tell: Callable[[str], object] = lambda note: None,
    ) -> None:
        self._labels, self._tell = {} if labels is None else labels, cache(tell)
        self._inputs, self._targets, self._options = inputs, targets, options
        self._sources = [source for feed in (*inputs, *targets) for source in feed.sources]
        if not all(feed.sources for feed in inputs):
            raise InputError("there is no input; give rows, a file, or - for standard input")
        if sum(isinstance(source, str) and source == "-" for source in self._sources) > 1:
            raise InputError("standard input can be read only once; give a file for the others")
        if options.columns and len(inputs) > 1:
            raise InputError(
                "--columns is for one table; choose after each file's colon, such as speed=a.csv:2-3"
            )
        self._aside: dict[tuple[Wanted, ...], _Aside] = {}
        self.dropped = 0

    def __iter__(self) -> Generator[Rows, None, None]:
        # One block is held back, so that a small table gives no results before the last check has passed.
        held = next(blocks := self._blocks())
        overlaps = 0 < held.done < 1 and not any(map(sources.is_pipe, self._sources)) and has_thread()
        with closing(blocks), closing(ahead(blocks) if overlaps else blocks) as following:
            for block in following:
                yield held
                held = block
        yield held

    def _blocks(self) -> Generator[Rows, None, None]:
        count = 0
        with ExitStack() as files:
            for block in side_by_side(self._streams(files)):
                rows = block.without_missing() if self._options.drop_missing else block
                count, self.dropped = count + len(rows), self.dropped + rows.dropped
                targets = {
                    end.name: self._target(feed, end, rows) for feed in self._targets for end in feed.ends
                }
                yield replace(rows, arrays={**rows.arrays, **targets})
        if not count:
            raise InputError("no row is left: each has a missing value; see --columns")

    def _target(self, feed: Feed, end: Wanted, rows: Rows) -> Array:
        if end.name in rows.arrays or not (source := self._copied(feed)):
            values = rows.arrays[end.name]
            return one_hot(values, end.size or 0, end.dtype) if end.classes and values.ndim == 1 else values
        values, how = rows.arrays[source.name], source.quantized
        if end.size not in (None, size := math.prod(values.shape[1:])):
            raise InputError(
                f"the {source.title} has {size:,} values a row, but the {end.title} needs {end.size:,}"
            )
        values = (values - how.zero_point) * how.step if how else values
        return values.reshape(len(values), size) if end.size else values

    def _copied(self, target: Feed) -> Wanted | None:
        """The input that is itself the target, as for an autoencoder, unless a file or a class has its name."""
        is_class = any(end.classes and target.text in (end.names or ()) for end in target.ends)
        named = (end for feed in self._inputs for end in feed.ends if end.name == target.text)
        return None if is_class or sources.is_file(target.text) else next(named, None)

    def _streams(self, files: ExitStack) -> Iterator[Stream]:
        """The inputs' come first, since their tables show which targets are columns of theirs."""
        yield from (self._stream(feed, files) for feed in self._inputs)
        if self._options.keep and not any(aside.kept for aside in self._aside.values()):
            raise InputError("--keep: no input has all of these columns; of several tables, choose by name")
        for feed in self._elsewhere():
            if feed.is_explicit:
                raise InputError(
                    f"{feed.text}: no input has these columns; of several tables, choose by name"
                )
            if feed.ends and not self._copied(feed):
                yield self._stream(feed, files)

    def _elsewhere(self) -> list[Feed]:
        """The targets that are not known to be columns of an input."""
        inside = [feed for aside in self._aside.values() for feed in aside.targets]
        return [feed for feed in self._targets if feed not in inside]

    def _stream(self, feed: Feed, stack: ExitStack) -> Stream:
        def blocks() -> Generator[Rows, None, None]:
            for number, source in enumerate(feed.sources):
                with ExitStack() as files:
                    opened = sources.open_tables(source, feed.ends, self._options, self._hints(feed), files)
                    for rows in self._read(opened, feed.ends, name, is_only=len(self._inputs) == 1):
                        yield replace(
                            rows, done=(number + rows.done * opened.share_read()) / len(feed.sources)
                        )

        wanted = together(feed.ends)
        name = feed.text if sources.is_file(feed.text) else f"--{wanted.role}"
        return Stream(name, wanted.title, stack.enter_context(closing(blocks())))

    def _hints(self, feed: Feed) -> Hints:
        options = self._options
        classes = {
            folded(n) for own in self._targets for end in own.ends if end.classes for n in end.names or ()
        }
        names = {folded(name) for end in feed.ends for name in end.names or self._labels.get(end.name, ())}
        names |= {folded(end.key) for end in feed.ends if end.key}
        if feed.ends[0].role == TARGET:
            return Hints(options.header, names - classes, classes)
        words = [*options.columns, *options.keep, *(word for own in self._targets for word in own.words)]
        typed = {folded(word) for word in words if not word.strip().isdigit()} - classes
        return Hints(options.header, typed if options.columns else typed | names)

    def _read(self, opened: Opened, ends: tuple[Wanted, ...], name: str, is_only: bool) -> Iterator[Rows]:
        """`is_only` is whether no other table holds an input."""
        picks = opened.columns or (self._options.columns if ends[0].role == INPUT else ())
        if opened.members:
            if picks:
                raise InputError(f"{name}: holds each {ends[0].role} by name, so it has no columns to choose")
            yield from side_by_side(
                Stream(name, end.title, self._read(member, (end,), name, is_only=False))
                for member, end in zip(opened.members, ends, strict=True)
            )
            return
        yield from self._only_fit(opened.tables, ends, picks, is_only).blocks()
        for table in opened.later:
            yield from self._only_fit([table], ends, picks, is_only).blocks()

    def _only_fit(
        self, tables: Sequence[Table], ends: tuple[Wanted, ...], picks: Sequence[str], is_only: bool
    ) -> Scan:
        """The scan of the one table that has the columns that are needed."""
        fits, errors = [], []
        for table in tables:
            try:
                aside = self._set_aside(
                    columns := Columns(table, labels := dict(self._labels)), ends, is_only
                )
                fits.append((self._scan(columns, ends, picks, aside), labels, aside))
            except InputError as error:
                errors.append(error)
        if not fits:
            raise errors[0]
        if len(fits) > 1:
            names = ", ".join(quoted(scan.table.name) for scan, _, _ in fits[:20])
            raise InputError(f"{names} would all fit; give one of these in place of the file")
        [(scan, labels, self._aside[ends])] = fits
        self._labels.update(labels)
        if scan.table.note:
            self._tell(scan.table.note)
        return scan

    def _set_aside(self, columns: Columns, ends: tuple[Wanted, ...], is_only: bool) -> _Aside:
        if ends in self._aside or ends[0].role == TARGET:
            return self._aside.get(ends, _Aside())

        def is_here(target: Feed) -> bool:
            # A word that is nothing else is meant as a column, so a slip in it gets the likely name.
            is_word = columns.labels and target.ends and not sources.is_source(target.text, target.ends)
            is_meant = target.is_explicit or (is_word and not self._copied(target))
            return bool(target.words and ((is_only and is_meant) or all(map(columns.has, target.words))))

        keep, is_kept = self._options.keep, any(aside.kept for aside in self._aside.values())
        own = columns.picked(keep) if not is_kept and (is_only or all(map(columns.has, keep))) else []
        kept = [(columns.labels[at] if columns.labels else "") or f"column{at + 1}" for at in own]
        if len(set(kept)) < len(kept):
            raise InputError(
                f"{columns.subject}: --keep names two columns with the same name; keep one of them"
            )
        return _Aside(list(filter(is_here, self._elsewhere())), kept)

    def _scan(self, columns: Columns, ends: Sequence[Wanted], picks: Sequence[str], aside: _Aside) -> Scan:
        taken = [column for feed in aside.targets for column in columns.picked(feed.words)]
        targets = [
            part for feed in aside.targets if feed.ends for part in columns.chosen(feed.ends, feed.words)
        ]
        kept = columns.chosen([Wanted(role="kept text")], self._options.keep) if aside.kept else []
        places = kept[0].columns if kept else []
        parts = columns.chosen(ends, picks) if picks else columns.found(ends, [*taken, *places])
        columns.remember([*parts, *targets, *kept])
        return Scan(
            columns.table, [*parts, *targets], dict(zip(aside.kept, places, strict=True)), self._options
        )


def read_rows(
    source: Source | Sequence[Source],
    shape: int | Sequence[int | None] | None = None,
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
    inputs = (source,) if isinstance(source, str | os.PathLike) else tuple(source)
    lengths = [shape] if isinstance(shape, int) else shape or (names and [len(names)])
    wanted = Wanted(
        tuple(n and int(n) for n in lengths) if lengths else None, tuple(names) if names else None
    )
    wanted_target = Wanted((len(classes),), tuple(classes), classes=True) if classes else Wanted()
    targets = [] if target is None else [Feed((target,), (replace(wanted_target, role=TARGET),))]
    options = Options(_words(columns), _words(keep), header, delimiter, decimal, drop_missing)
    return Rows.joined(Reader([Feed(inputs, (wanted,))], targets, options))


def _words(columns: str | Sequence[str | int]) -> tuple[str, ...]:
    return sources.split_words(columns) if isinstance(columns, str) else tuple(map(str, columns))
