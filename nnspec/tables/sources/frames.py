"""What polars does for the reader. A value that it is not sure of becomes NaN, and gets a second look."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from nnspec.rows.names import TRUTHS
from nnspec.tables.notation import Notation
from nnspec.tables.polars import pl
from nnspec.typing import Array

FRAME_VALUES = 1 << 20
FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def frame_values(width: int) -> int:
    """How many values to give polars at a time. It pays for each column, so wide frames must not be too flat."""
    return min(max(FRAME_VALUES, 1000 * width), 16 * FRAME_VALUES)


def parse_chunk(
    data: bytes,
    lines: int,
    delimiter: str,
    width: int,
    fields: int,
    numbers: Sequence[int],
    texts: Sequence[int],
    notation: Notation,
) -> tuple[Array, list[list[str]]] | None:
    """One row for each line, or None. Lines have `fields` cells, of which those after `width` are empty."""
    attempts = [set(numbers) - set(texts), set()] if notation.mark == "." else [set()]
    for floats in attempts:
        schema = {str(at): pl.Float64 if at in floats else pl.String for at in range(fields)}
        with suppress(*FAILURES):
            # All columns are read: given a selection, polars would overlook a row that is too long.
            frame = pl.read_csv(data, has_header=False, separator=delimiter, schema=schema)
            break
    else:
        return None
    if frame.height != lines or any(frame[:, at].null_count() < frame.height for at in range(width, fields)):
        return None
    values = as_numbers(frame, numbers, notation)
    last = frame.to_series(width - 1)
    if last.has_nulls() and (b'"' in data or data.count(delimiter.encode()) != lines * (fields - 1)):
        values[last.is_null().to_numpy(), 0] = np.nan  # polars fills up a short row with nulls.
    return values, as_texts(frame, texts)


def as_numbers(frame: pl.DataFrame, columns: Sequence[int], notation: Notation) -> Array:
    if not columns:
        return np.empty((frame.height, 0))
    if list(columns) != list(range(frame.width)) or any(dtype != pl.Float64 for dtype in frame.dtypes):
        every = frame.get_columns()
        frame = pl.DataFrame({str(place): _numbers(every[at], notation) for place, at in enumerate(columns)})
    return frame.to_numpy(writable=True)


def _numbers(series: pl.Series, notation: Notation) -> pl.Series:
    if (dtype := series.dtype).is_float() or dtype.is_integer() or dtype == pl.Boolean:
        return series.cast(pl.Float64)
    text = _texts(series).str.strip_chars(" ")
    if notation.mark != "." and not dtype.is_decimal():
        text = text.str.replace(".", "?", literal=True)
    if notation.mark == ",":
        text = text.str.replace(",", ".", literal=True)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        truths = text.str.to_lowercase().replace_strict(TRUTHS, default=None, return_dtype=pl.Float64)
        return numbers.fill_null(truths)
    return numbers


def as_texts(frame: pl.DataFrame, columns: Sequence[int]) -> list[list[str]]:
    return [_texts(frame.to_series(at)).fill_null("").to_list() for at in columns]


def as_floats_or_texts(frame: pl.DataFrame) -> pl.DataFrame:
    plain = (
        _numbers(series, Notation()) if series.dtype.is_numeric() else _texts(series) for series in frame
    )
    return pl.DataFrame({str(place): series for place, series in enumerate(plain)})


def _texts(series: pl.Series) -> pl.Series:
    if series.dtype.is_nested() or series.dtype in (pl.Binary, pl.Duration):
        return pl.repeat(str(series.dtype), len(series), eager=True)
    return series.cast(pl.String)
