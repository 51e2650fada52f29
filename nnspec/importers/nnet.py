"""The .nnet text format of verification tools: a ReLU network between clipping and scaling.

After `//` comments come the number of layers, their sizes, an unused line, and the inputs' minima, maxima,
means and ranges. The last mean and range are the outputs'. Each layer then has a line of weights for each
neuron, and a line for each bias. A second dialect has a lone 0 in place of each of the four scaling lines.
"""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from nnspec import limits
from nnspec.errors import FileError, quoted
from nnspec.files import unpacking
from nnspec.formats.stored import Stored
from nnspec.importers.budget import check_packed_text
from nnspec.typing import Array

_LARGEST = float(np.finfo(np.float64).max)
_CHARACTERS_A_NUMBER = 400  # The largest float, written without an exponent, has 309 digits.
_CHARACTERS_A_COMMENT = 1_000_000


class _Lines:
    """The lines that are neither blank nor comments. They are read one by one, so that sizes come first."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path, self._number = file, path, 0

    def error(self, cause: str) -> FileError:
        return FileError(f"{self._path}:{self._number}: {cause}")

    def cells(self, most: int) -> list[str] | None:
        """The next line's cells. Any past the first `most` stay together as one more."""
        longest = _CHARACTERS_A_COMMENT + most * _CHARACTERS_A_NUMBER
        while line := self._file.readline(longest):
            self._number += 1
            if len(line) == longest:
                raise self.error("the line is far too long for what belongs on it")
            if content := line.partition("//")[0].strip().rstrip(", \t"):
                return content.split(",", most)
        return None

    def needed(self, most: int, what: str) -> list[str]:
        if (cells := self.cells(most)) is None:
            raise self.error(f"cut short: the file ends before {what}")
        return cells

    def row(self, count: int, what: str) -> Array:
        return self.numbers(self.needed(count, what), count, what)

    def numbers(self, cells: list[str], count: int, what: str, bounds: bool = False) -> Array:
        if len(cells) != count:
            found = len(cells) + cells[-1].count(",")
            raise self.error(f"expected {what}: {count} between commas, but found {found}")
        values = np.array([_number(cell) for cell in cells])
        if bounds:
            values = values.clip(-_LARGEST, _LARGEST)
        if not (finite := np.isfinite(values)).all():
            cell = quoted(cells[finite.argmin()].strip())
            raise self.error(f"expected {what}, but {cell} is not a finite number")
        return values

    def counts(self, cells: list[str], count: int, what: str) -> list[int]:
        values = self.numbers(cells, count, what)
        if (values < 1).any() or (values % 1).any():
            raise self.error(f"expected {what}, in whole numbers from 1")
        return [int(value) for value in values]


def _number(cell: str) -> float:
    try:
        return np.nan if "_" in cell else float(cell)
    except ValueError:
        return np.nan


def read(path: Path) -> Stored:
    with unpacking(path, ".nnet", limits.TEXT_BYTES) as plain:
        limits.TEXT_BYTES.check(plain.stat().st_size, path)
        check_packed_text(plain.stat().st_size, path.stat().st_size, path)
        with plain.open("rb") as start:
            encoding = json.detect_encoding(start.read(4))
        # Only comments hold more than ASCII, so their encoding does not matter.
        with plain.open(encoding=encoding, errors="replace") as file:
            return Stored(_spec(_Lines(file, path), path))


def _spec(lines: _Lines, path: Path) -> dict[str, Any]:
    (depth,) = lines.counts(lines.needed(1, "the number of layers")[:1], 1, "the number of layers")
    limits.LAYERS.check(depth, path)
    sizes = lines.counts(lines.needed(depth + 1, "the layers' sizes"), depth + 1, "the layers' sizes")
    limits.ROW_VALUES.check(sum(sizes), path)
    limits.PARAMETERS.check(sum((inputs + 1) * units for inputs, units in pairwise(sizes)), path)
    lines.needed(1, "the unused line after the sizes")

    before, after = _scaling(lines, sizes[0])
    dense = [_dense(lines, number, *pair) for number, pair in enumerate(pairwise(sizes), start=1)]
    for hidden in dense[:-1]:
        hidden["activation"] = "relu"
    if lines.cells(1):
        raise lines.error("there is more after the last layer; check the layers' sizes at the top")
    return {"layout": "out_in", "input": sizes[0], "layers": [*before, *dense, *after]}


def _scaling(lines: _Lines, inputs: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The layers that stand before and after the dense ones, without those that would change nothing."""
    counts = {"minima": inputs, "maxima": inputs, "means": inputs + 1, "ranges": inputs + 1}
    rows: list[Array] = []
    for what, count in counts.items():
        cells = lines.needed(count, f"the {what}")
        placeholder = len(cells) == 1 and _number(cells[0]) == 0 and all(_is_lone_zero(row) for row in rows)
        rows.append(lines.numbers(cells, 1 if placeholder else count, f"the {what}", bounds=len(rows) < 2))
    if all(_is_lone_zero(row) for row in rows):
        return [], []
    if [len(row) for row in rows] != list(counts.values()):
        raise lines.error("the four scaling lines must all be a lone 0, or all have a number for each input")

    low, high, means, ranges = rows
    before: list[dict[str, Any]] = []
    bounds = {key: _short(row) for key, row in (("min", low), ("max", high)) if abs(row).min() < _LARGEST}
    if bounds:
        before.append({"type": "clip", "name": "clip", **bounds})
    if means[:-1].any() or (ranges[:-1] != 1).any():
        statistics = {"mean": _short(means[:-1]), "std": _short(ranges[:-1])}
        before.append({"type": "normalize", "name": "normalize", **statistics})
    rescale = {"type": "scale", "name": "rescale", "factor": ranges[-1], "shift": means[-1]}
    return before, [] if (ranges[-1], means[-1]) == (1, 0) else [rescale]


def _is_lone_zero(row: Array) -> bool:
    return len(row) == 1 and not row.any()


def _short(row: Array) -> Array | float:
    return float(row[0]) if (row == row[0]).all() else row


def _dense(lines: _Lines, number: int, inputs: int, units: int) -> dict[str, Any]:
    weights = np.stack([lines.row(inputs, f"a neuron's weights in layer {number}") for _ in range(units)])
    bias = np.concatenate([lines.row(1, f"a bias of layer {number}") for _ in range(units)])
    return {"name": f"dense{number}", "units": units, "weights": weights, "bias": bias}
