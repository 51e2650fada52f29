"""Results as .npy, .npz and .xlsx."""

from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from nnspec import arrays, limits
from nnspec.errors import InputError, optional_module
from nnspec.ir.names import OUTPUT
from nnspec.numerics.text import number_texts
from nnspec.tables.results.block import Results
from nnspec.tables.results.spool import Spool
from nnspec.tables.table import SHEET_COLUMNS, SHEET_ROWS
from nnspec.typing import Array

_LONGEST_CELL = 32_767


def write_npy(blocks: Iterator[Results], file: IO[bytes]) -> None:
    rows = 0
    with Spool() as spool:
        for block in blocks:
            if len(block.values) > 1 or block.kept or block.winners:
                one = ", or choose one with --only-output" * (len(block.outputs) > 1)
                raise InputError(
                    f"a .npy file holds the output alone; write .npz, .csv or .parquet to have more{one}"
                )
            [output] = block.values.values()
            rows += len(output)
            spool.add(OUTPUT, output.tobytes())
        header = {"descr": output.dtype.str, "fortran_order": False, "shape": (rows, *output.shape[1:])}
        npy.write_array_header_1_0(file, header)
        file.writelines(spool.pieces(OUTPUT))


def write_npz(blocks: Iterator[Results], file: IO[bytes]) -> None:
    parts: defaultdict[str, list[Array]] = defaultdict(list)
    size = 0
    for block in blocks:
        for name, column in {**block.kept_by_key(), **block.values, **block.winners}.items():
            parts[name].append(np.asarray(column))
            size += parts[name][-1].nbytes
        limits.ARRAY_BYTES.check(
            size, "results for .npz, which are held in memory (.parquet and .npy are not)"
        )
    arrays.write_npz(file, {name: _joined(parts.pop(name)) for name in list(parts)} | block.totals)


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)  # A whole trace is too large to copy.


def write_xlsx(blocks: Iterator[Results], file: IO[bytes]) -> None:
    openpyxl = optional_module("openpyxl", "excel")
    cells = openpyxl.cell.cell

    def typed(value: object, kind: str) -> Any:
        # Left to itself, openpyxl takes `=1+1` for a formula, and writes only 16 digits of a number.
        cell = cells.WriteOnlyCell(sheet, cells.ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
        cell.data_type = kind
        return cell

    def numbers(array: Array) -> list[Any]:
        return [typed(text, "n") for text in number_texts(array)]

    held, rows = [], 0
    for block in blocks:  # All are read first, because openpyxl cannot give up a sheet halfway.
        held.append(block)
        rows, width = rows + len(block), len(held[0].header().all)
        if rows >= SHEET_ROWS or width > SHEET_COLUMNS:
            raise InputError("the results are larger than an Excel sheet; write .csv or .parquet")
        if any(len(text) > _LONGEST_CELL for texts in block.kept.values() for text in texts):
            raise InputError("a kept text is longer than an Excel cell; write .csv or .parquet")
        limits.SHEET_CELLS.check(rows * width, "the results")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("results")
    sheet.append([typed(name, "s") for name in held[0].header().all])
    for block in held:
        winners = block.winners.values()
        for at, row in enumerate(zip(*block.matrices(), strict=True)):
            line = [typed(texts[at], "s") for texts in block.kept.values()]
            line += [cell for run in row for cell in numbers(run)]
            line += [typed(column[at], "s" if isinstance(column[at], str) else "n") for column in winners]
            if at == 0:
                line += [cell for array in block.gradients.values() for cell in numbers(array)]
            sheet.append(line)
    book.save(file)
