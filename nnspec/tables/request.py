"""What a caller asks of the reader: which rows, and what the content of a file cannot settle."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnspec.arrays import shape_text
from nnspec.errors import InputError, quoted
from nnspec.ir.names import INPUT, qualified
from nnspec.layers.integers.fields import Quantization
from nnspec.rows import free_shape_text
from nnspec.typing import Array, DType, FreeShape, Shape

_DELIMITER_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class Wanted:
    """An input or a target."""

    shape: FreeShape | None = None
    """One row's shape; without one, a row is as wide as the table."""
    names: tuple[str, ...] | None = None
    dtype: DType = np.dtype(np.float64)  # noqa: RUF009 - a dtype is immutable.
    classes: bool = False
    """Whether one cell, an index or one of `names`, may stand for a row that is 1 there and 0 elsewhere."""
    role: str = INPUT
    key: str | None = None
    """Which of several it is."""
    tokens: tuple[str, ...] | None = None
    """The words that may be typed for its values."""
    quantized: Quantization | None = None
    """The integers that its values must be. They are still read in `dtype`."""
    quantize: Callable[[Array], Array] = np.asarray
    """From real numbers to those integers."""
    spelled_out: FreeShape | None = None
    """Where its values are a class for each step: (steps, classes), which a row may also be."""

    @property
    def name(self) -> str:
        """In a trace."""
        return qualified(self.role, self.key)

    @property
    def title(self) -> str:
        return f"{self.role} {self.key}" if self.key else self.role

    @property
    def spellings(self) -> tuple[str, ...]:
        """What a user may call it."""
        return (self.name, self.key) if self.key else (self.name,)

    @property
    def is_free(self) -> bool:
        return None in (self.shape or ())

    @property
    def size(self) -> int | None:
        return None if self.shape is None or self.is_free else math.prod(filter(None, self.shape))

    @property
    def axes(self) -> FreeShape:
        """The shape without its lengths of 1, which a file need not have."""
        return tuple(length for length in self.shape or () if length != 1)

    @property
    def shape_text(self) -> str:
        return free_shape_text(self.shape or ())

    def fitted(self, found: Shape) -> Shape | None:
        """The shape of a row whose lengths are `found`, if they are its own, with or without those of 1."""
        if self.spelled_out and found[1:] == self.spelled_out[1:]:
            return found
        for given, own in ((found, self.shape or ()), (found, self.axes), (_squeezed(found), self.axes)):
            if len(given) == len(own) and all(n in (None, m) for n, m in zip(own, given, strict=True)):
                free = (m for n, m in zip(own, given, strict=True) if n is None)
                return tuple(n or next(free) for n in self.shape or ())
        return None

    def settled(self, found: Shape, subject: str) -> Shape:
        """The shape of a row whose lengths are `found`. A flat row stands for one of any shape."""
        size, shape = math.prod(found), self.shape
        if shape is None:
            return (size,)
        if fitted := self.fitted(found):
            return fitted
        length, rest = divmod(size, math.prod(filter(None, shape)))
        is_flat = len(_squeezed(found)) < 2 and not rest
        if is_flat and (shape.count(None) == 1 or size == self.size):
            return tuple(n or length for n in shape)
        fix = "give an array or nested lists" if is_flat else "transpose or reshape it, with channels first"
        raise InputError(
            f"{subject}: a row is {shape_text(found)}, but the {self.title} is {self.shape_text}; {fix}"
        )

    def is_whole_table(self, width: int) -> bool:
        """Whether a table of `width` columns is a single row, with a line for each step or each value."""
        if len(axes := self.axes) == 2 and axes[1] in (None, width):
            return True
        return bool(axes) and width == (math.prod(filter(None, axes)) if self.is_free else 1)


def together(ends: Sequence[Wanted]) -> Wanted:
    """What a table is opened for, before its columns are shared out."""
    return ends[0] if len(ends) == 1 else Wanted(dtype=ends[0].dtype, role=ends[0].role)


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


class Hints(NamedTuple):
    """What helps to tell a header from data."""

    header: bool | None = None
    names: Collection[str] = ()
    """Folded names that the caller will look for."""
    labels: Collection[str] = ()
    """Folded names of the classes that the cells may hold."""


@dataclass(frozen=True)
class Options:
    columns: tuple[str, ...] = ()
    """Names, numbers from 1, or ranges of numbers such as `2-5`."""
    keep: tuple[str, ...] = ()
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    drop_missing: bool = False
    quantize: bool = False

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
