"""Results as Parquet, through polars."""

import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from nnspec.errors import FileError
from nnspec.tables.polars import pl
from nnspec.tables.results.block import Results
from nnspec.tables.sources.frames import frame_values


def write_parquet(blocks: Iterator[Results], file: IO[bytes]) -> None:
    first = next(blocks)
    names = first.header().all
    group_rows = frame_values(len(names)) // len(names)
    # polars cannot add to a Parquet file, but it joins many files in little memory.
    # Windows cannot remove those that polars still has mapped, which must not fail the command.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        parts = []
        try:
            for number, batch in enumerate(_batches(chain([first], blocks), len(names))):
                parts.append(Path(folder, f"{number}.arrow"))
                pl.DataFrame(dict(zip(names, _columns(batch), strict=True))).write_ipc(parts[-1])
            pl.scan_ipc(parts, glob=False).sink_parquet(file, row_group_size=group_rows)
        except pl.exceptions.PolarsError as error:
            raise FileError(f"cannot write the Parquet file: {error}") from error


def _batches(blocks: Iterator[Results], width: int) -> Iterator[list[Results]]:
    batch, values = [], 0
    for block in blocks:
        batch.append(block)
        if (values := values + len(block) * width) >= frame_values(width):
            yield batch
            batch, values = [], 0
    if batch:
        yield batch


def _columns(batch: list[Results]) -> list[Any]:
    first, rows = batch[0], sum(map(len, batch))
    kept = [[text for block in batch for text in block.kept[name]] for name in first.kept]
    winners = [[each for block in batch for each in block.winners[name]] for name in first.winners]
    runs = zip(*(block.matrices() for block in batch), strict=True)
    numbers = [column for run in runs for column in np.concatenate([matrix.T for matrix in run], axis=1)]
    gradients = [
        pl.Series(cell).extend_constant(None, rows - 1)
        for gradient in first.gradients.values()
        for cell in gradient.reshape(-1, 1)
    ]
    return [*kept, *numbers, *winners, *gradients]
