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
from nnspec.tables.ahead import ahead
from nnspec.tables.columns import Columns, Labels
from nnspec.tables.heading import Hints
from nnspec.tables.request import Options, Wanted, together
from nnspec.tables.rows import Rows, Stream, side_by_side
from nnspec.tables.scan import Part, Scan
from nnspec.tables.sharing import shared_columns
from nnspec.tables.table import Opened, Table
from nnspec.typing import Array

Source = str | os.PathLike[str]
_COLUMN_PREFIXES = ("column:", "columns:")


class Feed(NamedTuple):
    """Where the rows of some inputs, or of some targets, come from: from each source in turn."""

    sources: tuple[Source | Array, ...]
    ends: tuple[Wanted, ...]
    """Without any, a target's columns are only set aside."""

    @property
    def words(self) -> tuple[str, ...]:
        """The columns that a target would be, if it is columns."""
        text = self.sources[0]
        if not isinstance(text, str) or text == "-" or sources.is_numbers(text):
            return ()
        return sources.split_words(text.partition(":")[2] if self.is_explicit else text)

    def copied(self, inputs: Sequence[Wanted]) -> Wanted | None:
        """The input that is itself the target, as for an autoencoder, unless a file or a class has its name."""
        text = self.sources[0]
        found = next((end for end in inputs if isinstance(text, str) and text == end.name), None)
        is_class = any(end.classes and found and found.name in (end.names or ()) for end in self.ends)
        return found if found and not is_class and not sources.is_file(found.name) else None

    @property
    def is_explicit(self) -> bool:
        return isinstance(text := self.sources[0], str) and text.startswith(_COLUMN_PREFIXES)


class _Aside(NamedTuple):
    """What an input's tables hold besides it."""

    targets: list[Feed]
    kept: list[str]
    """What the columns of `--keep` are called in the first of them."""


class Reader:
    """Iterate once, for blocks of rows. A target is inline, a file, or columns of the inputs.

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
        self._ends = [end for feed in inputs for end in feed.ends]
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
        self._headed: Columns | None = None
        """Those of an input's table that has a header."""
        self._files, self._table_name = ExitStack(), ""
        self.rows = self.dropped = 0
        self.done = 0.0
        """The share of the input up to the end of the block in hand, or 0 if its size is unknown."""

    def __iter__(self) -> Generator[Rows, None, None]:
        # One block is held back, so that a small table gives no results before the last check has passed.
        blocks = self._blocks()
        held = next(blocks)
        self.done = held.done
        overlaps = 0 < self.done < 1 and not any(map(sources.is_pipe, self._sources))
        with closing(blocks), closing(ahead(blocks) if overlaps else blocks) as following:
            for block in following:
                yield held
                held, self.done = block, block.done
        yield held

    def _blocks(self) -> Generator[Rows, None, None]:
        classes = {end.name: end for feed in self._targets for end in feed.ends if end.classes}
        with self._files:
            for block in side_by_side(self._streams()):
                rows = block.without_missing() if self._options.drop_missing else block
                dropped = len(block) - len(rows)
                self.rows, self.dropped = self.rows + len(rows), self.dropped + dropped
                targets = {name: _spelled_out(own, classes.get(name)) for name, own in rows.targets.items()}
                for feed in self._elsewhere():
                    if source := feed.copied(self._ends):
                        targets |= {
                            end.name: _copy(rows.inputs[source.name], source, end) for end in feed.ends
                        }
                yield replace(rows, target=targets, dropped=dropped)
        if not self.rows:
            raise InputError(f"{self._table_name}: no row is left: each has a missing value; see --columns")

    def _streams(self) -> Iterator[Stream]:
        """The inputs' come first, since their tables show which targets are columns of theirs."""
        yield from map(self._stream, self._inputs)
        if self._options.keep and not any(aside.kept for aside in self._aside.values()):
            raise InputError("--keep: no input has all of these columns; of several tables, choose by name")
        for feed in self._elsewhere():
            if feed.copied(self._ends):
                continue
            if feed.is_explicit:
                raise InputError(
                    f"{feed.sources[0]}: no input has these columns; of several tables, choose by name"
                )
            if self._headed:
                _refuse_misspelt(feed, self._headed)
            if feed.ends:
                yield self._stream(feed)

    def _elsewhere(self) -> list[Feed]:
        """The targets that are not known to be columns of an input."""
        inside = [feed for aside in self._aside.values() for feed in aside.targets]
        return [feed for feed in self._targets if feed not in inside]

    def _stream(self, feed: Feed) -> Stream:
        def blocks() -> Generator[Rows, None, None]:
            for number, source in enumerate(feed.sources):
                with ExitStack() as files:
                    opened = sources.open_tables(source, feed.ends, self._options, self._hints(feed), files)
                    for rows in self._read(opened, feed.ends, files, is_only=len(self._inputs) == 1):
                        yield replace(rows, done=(number + rows.done) / len(feed.sources))

        wanted, first = together(feed.ends), feed.sources[0]
        is_named = isinstance(first, os.PathLike) or (isinstance(first, str) and sources.is_file(first))
        source = str(first) if is_named else f"--{wanted.role}"
        return Stream(source, wanted.title, self._files.enter_context(closing(blocks())))

    def _hints(self, feed: Feed) -> Hints:
        options, ends = self._options, feed.ends
        classes = {
            folded(n) for own in self._targets for end in own.ends if end.classes for n in end.names or ()
        }
        names = [name for end in ends for name in (*(end.names or ()), *filter(None, [end.key]))]
        if ends[0].role == TARGET:
            return Hints(options.header, set(map(folded, names)) - classes, classes)
        words = [*options.columns, *options.keep, *(word for own in self._targets for word in own.words)]
        found = {folded(word) for word in words if not word.strip().isdigit()} - classes
        if not options.columns:
            names += [name for end in ends if not end.names for name in self._labels.get(end.name, ())]
            found.update(map(folded, names))
        return Hints(options.header, found)

    def _read(
        self, opened: Opened, ends: tuple[Wanted, ...], files: ExitStack, is_only: bool
    ) -> Iterator[Rows]:
        """`is_only` is whether no other table holds an input."""
        picks = opened.columns or (self._options.columns if ends[0].role == INPUT else ())
        if opened.members:
            if picks:
                raise InputError(
                    f"{opened.file}: holds each {ends[0].role} by name, so it has no columns to choose"
                )
            yield from side_by_side(
                Stream(opened.file, end.title, self._read(member, (end,), files, is_only=False))
                for member, end in zip(opened.members, ends, strict=True)
            )
            return
        yield from files.enter_context(closing(self._only_fit(opened, ends, picks, is_only).blocks()))
        for table in opened.later:
            yield from self._only_fit(Opened(opened.file, {"": table}), ends, picks, is_only).blocks()

    def _only_fit(
        self, opened: Opened, ends: tuple[Wanted, ...], picks: Sequence[str], is_only: bool
    ) -> Scan:
        """The scan of the one table that has the columns that are needed."""
        fits, errors = {}, []
        for part, table in opened.tables.items():
            try:
                aside = self._set_aside(columns := Columns(table, self._labels), ends, is_only)
                fits[part] = self._scan(columns, ends, picks, aside), columns, aside
            except InputError as error:
                errors.append(error)
        if not fits:
            raise errors[0]
        if len(fits) > 1:
            raise InputError(
                f"{opened.file}: {', '.join(map(quoted, list(fits)[:20]))} would all fit; "
                f"choose one after a colon, such as {opened.file}:{next(iter(fits))}"
            )
        [(scan, columns, aside)] = fits.values()
        self._labels.update(columns.labels_used | self._labels)
        if ends[0].role == INPUT:
            self._aside[ends], self._table_name = aside, scan.table.name
            self._headed = columns if scan.table.header else self._headed
        if scan.table.note:
            self._tell(scan.table.note)
        return scan

    def _set_aside(self, columns: Columns, ends: tuple[Wanted, ...], is_only: bool) -> _Aside:
        """An input's first table settles it."""
        if ends in self._aside or ends[0].role == TARGET:
            return self._aside.get(ends, _Aside([], []))
        targets = [
            feed
            for feed in self._elsewhere()
            if (is_only and feed.is_explicit) or (feed.words and all(map(columns.has, feed.words)))
        ]
        if is_only and columns.table.header:  # Now, or its one column too many would get the blame.
            for feed in self._elsewhere():
                if feed not in targets and not feed.copied(self._ends):
                    _refuse_misspelt(feed, columns)
        keep, is_kept = self._options.keep, any(aside.kept for aside in self._aside.values())
        keeps = not is_kept and (is_only or all(map(columns.has, keep)))
        kept = [_kept_name(columns.table, column) for column in columns.picked(keep)] if keeps else []
        if len(set(kept)) < len(kept):
            raise InputError(
                f"{columns.subject}: --keep names two columns with the same name; keep one of them"
            )
        return _Aside(targets, kept)

    def _scan(self, columns: Columns, ends: Sequence[Wanted], picks: Sequence[str], aside: _Aside) -> Scan:
        targets: list[Part] = []
        taken: list[int] = []
        for feed in aside.targets:
            taken += columns.picked(feed.words)
            targets += (
                shared_columns(columns, feed.ends, feed.words, verb="--target chose") if feed.ends else []
            )
        kept = (
            columns.chosen(self._options.keep, Wanted(role="kept text"), "--keep chose") if aside.kept else []
        )
        parts = shared_columns(columns, ends, picks, [*taken, *kept])
        return Scan(
            columns.table, [*parts, *targets], dict(zip(aside.kept, kept, strict=True)), self._options
        )


def _refuse_misspelt(target: Feed, columns: Columns) -> None:
    """A word that is neither a file nor a class is most likely meant as the name of a column."""
    if target.ends and not sources.is_source(target.sources[0], target.ends):
        columns.picked(target.words)


def _copy(rows: Array, source: Wanted, target: Wanted) -> Array:
    if how := source.quantized:
        rows = (rows - how.zero_point) * how.step
    if target.size not in (None, size := math.prod(rows.shape[1:])):
        raise InputError(
            f"the {source.title} has {size:,} values a row, but the {target.title} needs {target.size:,}"
        )
    return rows.reshape(len(rows), size) if target.size else rows


def _kept_name(table: Table, column: int) -> str:
    return (table.header and table.header[column]) or f"column{column + 1}"


def _spelled_out(target: Array, classes: Wanted | None) -> Array:
    return one_hot(target, classes.size or 0, classes.dtype) if classes and target.ndim == 1 else target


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
