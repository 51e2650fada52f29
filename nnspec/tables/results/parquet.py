"""Results as Parquet, through polars."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from nnspec.errors import FileError
from nnspec.tables.polars import pl
from nnspec.tables.results.block import Results
from nnspec.tables.sources.frames import frame_values


def write_parquet(blocks: Iterator[Results], file: IO[bytes]) -> None:
    # polars cannot add to a Parquet file, but it joins many files in little memory.
    # Windows cannot remove those that polars still has mapped, which must not fail the command.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        parts: list[Path] = []
        names: list[str] = []
        try:
            for block in blocks:
                names = names or block.header().all
                parts.append(Path(folder, f"{len(parts)}.arrow"))
                pl.DataFrame(dict(zip(names, _columns(block), strict=True))).write_ipc(parts[-1])
            group_rows = frame_values(len(names)) // len(names)
            pl.scan_ipc(parts, glob=False).sink_parquet(file, row_group_size=group_rows)
        except pl.exceptions.PolarsError as error:
            raise FileError(f"cannot write the Parquet file: {error}") from error


def _columns(block: Results) -> list[Any]:
    numbers = [column for matrix in block.matrices() for column in matrix.T.copy()]
    cells = (cell for gradient in block.gradients.values() for cell in gradient.reshape(-1, 1))
    gradients = [pl.Series(cell).extend_constant(None, len(block) - 1) for cell in cells]
    return [*block.kept.values(), *numbers, *block.winners.values(), *gradients]
