"""Parquet files, through polars."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import polars as pl

from nnspec import limits
from nnspec.errors import FileError
from nnspec.files import reading
from nnspec.tables.heading import name_columns
from nnspec.tables.notation import Figure, Notation
from nnspec.tables.sources.frames import as_numbers, as_texts
from nnspec.tables.table import Cells, Line, Table, block_rows


class ParquetTable(Table):
    def __init__(self, path: Path, name: str) -> None:
        self.name, self._path = name, path
        with self._reading():
            # An absolute path is never taken for a URL.
            self._frame = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            names = self._frame.collect_schema().names()
            limits.TABLE_COLUMNS.check(len(names), name)
            self._rows: int = self._frame.select(pl.len()).collect().item()
        self.width = len(names)
        name_columns(self, names)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with reading(self._path, "Parquet"):
                yield
        except pl.exceptions.PanicException as error:
            raise FileError(f"{self.name}: not a readable Parquet file: it is damaged") from error

    def cells(self, numbers: Sequence[int], texts: Sequence[int], notation: Notation) -> Iterator[Cells]:
        used = {column: place for place, column in enumerate(dict.fromkeys([*numbers, *texts]))}
        chosen, step = self._frame.select(pl.nth(list(used))), block_rows(len(used))
        # Each slice decodes its row groups anew, so it spans several blocks.
        for start in range(0, self._rows, 4 * step):
            with self._reading():
                frames = list(chosen.slice(start, 4 * step).collect().iter_slices(step))
            if not frames:
                raise FileError(f"{self.name}: damaged: it has fewer rows than it says")
            for frame in frames:
                with self._reading():
                    values = as_numbers(frame, [used[column] for column in numbers], notation)
                    kept = as_texts(frame, [used[column] for column in texts])
                line = partial(self._line, frame, list(used), start)
                start += frame.height
                yield Cells(values, kept, line, start / self._rows)

    def _line(self, frame: pl.DataFrame, columns: list[int], start: int, index: int) -> Line:
        row = [""] * self.width
        with self._reading():
            cells = as_texts(frame.slice(index, 1), range(len(columns)))
        for column, series, (cell,) in zip(columns, frame, cells, strict=True):
            if cell and series.dtype.is_numeric():
                cell = Figure(repr(float(series[index])))
            row[column] = cell
        return start + index + 1, row
