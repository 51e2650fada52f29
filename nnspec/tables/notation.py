"""From a cell's text to a float64."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nnspec.errors import InputError, quoted
from nnspec.rows.names import TRUTHS
from nnspec.typing import Array

_GROUP_SIGNS = "\u00a0\u202f\u2009'’"
_PLAIN = {mark: re.compile(rf"[-+]?(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?") for mark in ".,"}
_GROUPED = {
    mark: rf"[-+]?[1-9]\d{{0,2}}([{other}{_GROUP_SIGNS}])\d{{3}}(\1\d{{3}})*([{mark}]\d+)?"
    for mark, other in [(".", ","), (",", ".")]
}
_NOT_FINITE = r"[-+]?(nan|inf|infinity)"
_MISSING = rf"|n/?a|<na>|null|none|{_NOT_FINITE}|[-?.]|#(n/a|[a-z/0]+[!?]|##+)"


class Figure(str):
    """The text of a cell that its file stores as a number, and that no decimal mark can change."""

    __slots__ = ()


def cell_text(value: object) -> str:
    """The cell for a value that its file stores with a type."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Figure(repr(value))
    return "" if value is None else str(value)


class Notation(NamedTuple):
    mark: str = "."
    """Empty if nothing has shown it. Each cell must then have only one reading."""
    stated: bool = False
    """Whether the user gave the mark. Only then is `1,234` a thousand and more."""

    def number(self, cell: str) -> float:
        """NaN if the cell holds no number."""
        if isinstance(cell, Figure):
            return float(cell)
        if not self.mark:
            readings = {value for notation in _BOTH if not math.isnan(value := notation.number(cell))}
            return readings.pop() if len(readings) == 1 else math.nan
        text = cell.strip().replace("−", "-")
        if _PLAIN[self.mark].fullmatch(text):
            return float(text.replace(",", "."))
        grouped = re.fullmatch(_GROUPED[self.mark], text)
        if grouped and (self.stated or grouped[3] or grouped[1] in _GROUP_SIGNS):
            return float(text.replace(grouped[1], "").replace(",", "."))
        return TRUTHS.get(text.lower(), math.nan)

    def numbers(self, cells: Sequence[str]) -> Array:
        """What `number` gives wherever that is finite, and quickly if all cells are plain."""
        joined = "".join(cells)
        if not any(sign in joined for sign in "_.," if sign != self.mark):  # Python would read 1_0 as ten.
            plain = cells if self.mark == "." else [cell.replace(",", ".") for cell in cells]
            with suppress(ValueError):
                return np.fromiter(map(float, plain), np.float64, len(cells))
        return np.fromiter(map(self.number, cells), np.float64, len(cells))

    def complaint(self, cell: str, dtype: object) -> str:
        """Why a cell gives no finite number."""
        if not cell.strip():
            return "the cell is empty"
        if not math.isnan(self.number(cell)) or re.fullmatch(_NOT_FINITE, cell.strip().lower()):
            return f"{quoted(cell)} is not a finite {dtype} number"
        if not is_number(cell):
            return f"{quoted(cell)} is not a number"
        if not self.mark or not math.isnan(Notation(self.mark, stated=True).number(cell)):
            return _doubt(cell)
        return f"{quoted(cell)} is not a number with {self.mark!r} as the decimal mark (--decimal sets it)"


_BOTH = (Notation(".", stated=True), Notation(",", stated=True))


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return bool(_PLAIN["."].fullmatch(cell)) or not all(math.isnan(each.number(cell)) for each in _BOTH)


def is_missing(cell: str) -> bool:
    """Whether the cell is empty, or what some program writes in place of a number."""
    return bool(re.fullmatch(_MISSING, cell.strip().lower()))


def find_notation(used: Iterable[str], others: Iterable[str], usual: str, subject: str) -> Notation:
    """The first cell that has only one reading settles the mark. `usual` is the mark, if any, that needs no proof."""
    doubtful = None
    for cells in (used, others):
        for cell in cells:
            if ("." not in cell and "," not in cell) or isinstance(cell, Figure):
                continue
            marks = [notation.mark for notation in _BOTH if not math.isnan(notation.number(cell))]
            if len(marks) == 1:
                return Notation(marks[0])
            if marks and cells is used and not (usual and usual in cell):
                doubtful = doubtful or cell
        if doubtful is None:
            return Notation(usual)
    raise InputError(f"{subject}: {_doubt(doubtful)}")


def _doubt(cell: object) -> str:
    return (
        f"{quoted(cell)} may have a decimal mark or a thousands separator; "
        "give the decimal mark with --decimal . or --decimal ,"
    )
