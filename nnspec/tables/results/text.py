"""CSV, TSV, JSON and JSON Lines. Every number reads back exactly, and has the same text at any size of result."""

import io
import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import IO

import numpy as np

from nnspec.ir.names import LOSS
from nnspec.numerics.text import number_texts
from nnspec.tables.results.block import Results
from nnspec.tables.results.spool import Spool
from nnspec.tables.threads import has_thread
from nnspec.typing import Array

MANY_VALUES = 100_000
"""From here on, polars repays the time that it takes to import."""
_MOST_COLUMNS = 32
"""polars pays for each column, so a wider matrix is written as one long column, and cut into lines."""

_FORMULA = re.compile(r"[=+@\t\r]|-(?![0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?\Z)")
"""What a spreadsheet may run. A negative number is left to be a number."""
ODD_FLOAT32 = np.array([7.0385307e-26, 2.0**-96, 2.0**87, 2.0**90], np.float32)
"""polars gives these a digit fewer, and the first would then be read back, by way of float64, as its neighbour."""

_dumps = partial(json.dumps, ensure_ascii=False)


def _number_lines(matrix: Array, delimiter: str) -> bytes:
    """A line for each row."""
    width, many = matrix.shape[1], MANY_VALUES // 50 if "polars" in sys.modules else MANY_VALUES
    if matrix.size < many or not has_thread() or np.isin(np.abs(matrix), ODD_FLOAT32).any():
        texts = _spelled(matrix.reshape(-1))
        text = "".join(delimiter.join(texts[at : at + width]) + "\n" for at in range(0, len(texts), width))
        return text.replace("e-0", "e-").encode()
    from nnspec.tables.polars import pl

    buffer = io.BytesIO()
    if width <= _MOST_COLUMNS:
        pl.DataFrame(matrix, orient="row").write_csv(buffer, include_header=False, separator=delimiter)
        return buffer.getvalue()
    pl.DataFrame({"": matrix.reshape(-1)}).write_csv(buffer, include_header=False, line_terminator=delimiter)
    data = np.frombuffer(buffer.getbuffer(), np.uint8)
    data[np.flatnonzero(data == ord(delimiter))[width - 1 :: width]] = ord("\n")
    return data.tobytes()


def _spelled(values: Array) -> list[str]:
    """As polars does, which uses an exponent at other sizes than Python."""
    texts, size = number_texts(values), np.abs(values)
    small, large = (1e-6, 1e13) if values.dtype == np.float32 else (1e-5, np.inf)
    for at in np.flatnonzero(((size >= small) & (size < 1e-4)) | (size >= large)):
        spell = np.format_float_positional if size[at] < 1 else np.format_float_scientific
        texts[at] = spell(float(texts[at]), trim="-")
    return texts


def _cells(texts: Sequence[object], delimiter: str) -> list[bytes]:
    """Text as cells that a spreadsheet shows, and never runs as a formula."""
    needs_quotes = re.compile(f'["\r\n,;{delimiter}]').search
    cells = ("'" + text if _FORMULA.match(text) else text for text in map(str, texts))
    return [('"' + cell.replace('"', '""') + '"' if needs_quotes(cell) else cell).encode() for cell in cells]


def write_csv(blocks: Iterator[Results], file: IO[bytes], delimiter: str = ",") -> None:
    between = delimiter.encode()
    for number, block in enumerate(blocks):
        if number == 0:
            file.write(between.join(_cells(block.header().all, delimiter)) + b"\n")
        lines, *others = (_number_lines(matrix, delimiter) for matrix in block.matrices())
        before = [_cells(texts, delimiter) for texts in block.kept.values()]
        after = [run.splitlines() for run in others]
        after += [_cells(texts, delimiter) for texts in block.winners.values()]
        for gradient in block.gradients.values():
            first = _number_lines(gradient.reshape(1, -1), delimiter).rstrip()
            after.append([first, *[between * (gradient.size - 1)] * (len(block) - 1)])
        if before or after:
            rows = zip(*before, lines.splitlines(), *after, strict=True)
            lines = b"\n".join(map(between.join, rows)) + b"\n"
        file.write(lines)


write_tsv = partial(write_csv, delimiter="\t")


def _json_rows(array: Array) -> list[bytes]:
    """The JSON of each item along the first axis."""
    if array.ndim == 1:
        return _number_lines(array.reshape(-1, 1), ",").splitlines()
    inner = _number_lines(array.reshape(-1, array.shape[-1]), ",")
    items = (b"[" + inner[:-1].replace(b",", b", ").replace(b"\n", b"]\n[") + b"]").split(b"\n")
    for length in reversed(array.shape[1:-1]):
        items = [b"[%b]" % b", ".join(items[at : at + length]) for at in range(0, len(items), length)]
    return items


def _json_columns(block: Results) -> dict[str, list[bytes]]:
    def texts(columns: Mapping[str, Sequence[object]]) -> dict[str, list[bytes]]:
        return {name: [_dumps(cell).encode() for cell in cells] for name, cells in columns.items()}

    numbers = {name: _json_rows(array) for name, array in block.values.items()}
    return texts(block.kept_by_key()) | numbers | texts(block.winners)


def _json_members(values: Mapping[str, Array]) -> list[bytes]:
    return [b"%b: %b" % (_dumps(name).encode(), _json_rows(array[None])[0]) for name, array in values.items()]


def write_json(blocks: Iterator[Results], file: IO[bytes]) -> None:
    totals = {}
    with Spool() as spool:
        for number, block in enumerate(blocks):
            totals = block.totals
            for name, rows in _json_columns(block).items():
                spool.add(name, (b", " if number else b"") + b", ".join(rows))
        for number, name in enumerate(spool.names):
            file.write(b"%b\n  %b: [" % (b"," if number else b"{", _dumps(name).encode()))
            file.writelines(spool.pieces(name))
            file.write(b"]")
    file.writelines(b",\n  " + member for member in _json_members(totals))
    file.write(b"\n}\n")


def write_jsonl(blocks: Iterator[Results], file: IO[bytes]) -> None:
    for block in blocks:
        columns = _json_columns(block)
        if block.row_losses is not None:
            columns[LOSS] = _json_rows(block.row_losses.reshape(-1))
        keys = (_dumps(name).encode().replace(b"%", b"%%") for name in columns)
        template = b"{%b}\n" % b", ".join(key + b": %b" for key in keys)
        lines = [template % row for row in zip(*columns.values(), strict=True)]
        lines[0] = b", ".join([lines[0][:-2], *_json_members(block.gradients)]) + b"}\n"
        file.write(b"".join(lines))
