"""Parquet files, through polars."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from nnspec.errors import FileError
from nnspec.files import reading
from nnspec.tables.notation import Notation, cell_text
from nnspec.tables.polars import pl
from nnspec.tables.sources.frames import as_floats_or_texts, as_numbers, as_texts, frame_values
from nnspec.tables.sources.parquet_sizes import RowGroup, row_groups
from nnspec.tables.table import Cells, Line, Table

_MOST_SLICES_A_GROUP = 32


class ParquetTable(Table):
    def __init__(self, path: Path, name: str) -> None:
        self.name, self._path = name, path
        with self._reading():
            self._groups = row_groups(path, name)
            # An absolute path is never taken for a URL.
            self._frame = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            names = self._frame.collect_schema().names()
        self.width = len(names)
        self.set_header(names)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with reading(self._path, "Parquet"):
                yield
        except pl.exceptions.PanicException as error:
            raise FileError(f"{self.name}: not a readable Parquet file: it is damaged") from error

    def cells(self, numbers: Sequence[int], texts: Sequence[int], notation: Notation) -> Iterator[Cells]:
        used = {column: place for place, column in enumerate(dict.fromkeys([*numbers, *texts]))}
        chosen, total = self._frame.select(pl.nth(list(used))), sum(group.rows for group in self._groups)
        start = 0
        for rows in _slices(self._groups, 16 * frame_values(len(used))):
            with self._reading():
                frame = chosen.slice(start, rows).collect()
                values = as_numbers(frame, [used[column] for column in numbers], notation)
                kept = as_texts(frame, [used[column] for column in texts])
            if frame.height != rows:
                raise FileError(f"{self.name}: damaged: it has fewer rows than it says")
            self.done = (start + rows) / total
            yield Cells(values, kept, self._lines(frame, list(used), start))
            start += rows

    def _lines(self, frame: pl.DataFrame, columns: list[int], start: int) -> Callable[[int], Line]:
        @cache
        def plain() -> pl.DataFrame:
            with self._reading():
                return as_floats_or_texts(frame)

        def line(index: int) -> Line:
            row = [""] * self.width
            for column, value in zip(columns, plain().row(index), strict=True):
                row[column] = cell_text(value)
            return start + index + 1, row

        return line


def _slices(groups: list[RowGroup], usual_bytes: int) -> Iterator[int]:
    """How many rows to read at a time. Each slice unpacks its row groups anew, so a group is cut into few."""
    rows = size = 0
    for group in groups:
        rows, size = rows + group.rows, size + group.bytes
        if rows and size >= usual_bytes:
            step = -(-rows // min(-(-size // usual_bytes), _MOST_SLICES_A_GROUP))
            yield from (min(step, rows - start) for start in range(0, rows, step))
            rows = size = 0
    if rows:
        yield rows
