"""What a caller asks of the reader: which rows, and what the content of a file cannot settle."""

import math
from dataclasses import dataclass

import numpy as np

from nnspec.errors import InputError, quoted
from nnspec.typing import DType

_DELIMITER_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class Wanted:
    shape: tuple[int, ...] | None = None
    """One row's shape; without one, a row is as wide as the table."""
    names: tuple[str, ...] | None = None
    dtype: DType = np.dtype(np.float64)  # noqa: RUF009 - a dtype is immutable.
    classes: bool = False
    """Whether one cell, an index or one of `names`, may stand for a row that is 1 there and 0 elsewhere."""
    role: str = "input"

    @property
    def size(self) -> int | None:
        return None if self.shape is None else math.prod(self.shape)


@dataclass(frozen=True)
class Options:
    columns: tuple[str, ...] = ()
    """Names, numbers from 1, or ranges of numbers such as `2-5`."""
    keep: tuple[str, ...] = ()
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    drop_missing: bool = False

    def __post_init__(self) -> None:
        if self.delimiter is not None:
            mark = _DELIMITER_WORDS.get(self.delimiter.lower(), self.delimiter)
            if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0.+-':
                raise InputError(
                    f"--delimiter takes one sign such as ';', or tab or space, not {quoted(mark)}"
                )
            object.__setattr__(self, "delimiter", mark)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes '.' or ',', not {quoted(self.decimal)}")
