"""What an explanation is made of, whatever its format. Every string here is marked as `notation` says."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnspec.arrays import index_text
from nnspec.typing import Array
from nnspec.views.explain.notation import abridged, left_out

_LONGEST_LIST, _MOST_MATRIX_LINES, _MOST_MATRICES = 24, 10, 4
Place = TypeVar("Place")


class Line(NamedTuple):
    """`left = right`. Without a left side it continues the line before."""

    left: str
    right: str


class Working(NamedTuple):
    """The lines about one neuron or, without a label, about a whole layer. Without lines, a remark."""

    label: str
    lines: list[Line]


class Matrix(NamedTuple):
    symbol: str
    rows: list[list[str]]


class Prose(NamedTuple):
    text: str


class Heading(NamedTuple):
    text: str


class Table(NamedTuple):
    """A matrix whose first row and first column are labels."""

    rows: list[list[str]]


class Workings(NamedTuple):
    items: list[Working]


class Display(NamedTuple):
    """Matrices side by side, with an operator, or else an empty string for a space, between each two."""

    parts: list[Matrix | str]


class Image(NamedTuple):
    address: str
    """A path from the document's folder, with forward slashes, or a `data:` address. It is not marked."""


Block = Prose | Heading | Table | Workings | Display | Image


class Section(NamedTuple):
    title: str
    blocks: list[Block]


def line(left: str, *sides: object) -> Line:
    """`left = side = side ...`, without a side that only repeats the one before it."""
    return Line(left, " = ".join(side for side, _ in groupby(map(str, sides))))


def gap(size: int, cells: Sequence[object], what: str = "neurons") -> Working:
    return Working(f"… {left_out(size, cells, what)} …", [])


def each_shown(
    size: int, places: Sequence[Place | None], what: str, work: Callable[[Place], Iterable[Working]]
) -> Workings:
    """The workings of some of `size` places, with a remark where the others are left out."""
    return Workings([w for at in places for w in ([gap(size, places, what)] if at is None else work(at))])


def formulas(lines: Iterable[Line]) -> Workings:
    return Workings([Working("", list(lines))])


def matrix(symbol: str, values: Array, figure: Callable[[Any], object]) -> Matrix:
    rows, columns = (abridged(length, _MOST_MATRIX_LINES) for length in values.shape)

    def cell(row: int | None, column: int | None) -> str:
        if row is None:
            return "⋱" if column is None else "⋮"
        return "⋯" if column is None else str(figure(values[row, column]))

    return Matrix(symbol, [[cell(row, column) for column in columns] for row in rows])


def table(
    symbol: str, values: Array, figure: Callable[[Any], object], labels: Sequence[Callable[[int], str]]
) -> Table:
    """`labels` names a row, and a column."""
    rows, columns = (
        ["…" if at is None else label(at) for at in abridged(length, _MOST_MATRIX_LINES)]
        for length, label in zip(values.shape, labels, strict=True)
    )
    cells = matrix(symbol, values, figure).rows
    return Table([[symbol, *columns], *([row, *own] for row, own in zip(rows, cells, strict=True))])


def arrays(named: Mapping[str, Array], figure: Callable[[Any], object]) -> Iterator[Block]:
    """Lists as lines, under one another, and other arrays as matrices."""
    for is_list, group in groupby(named.items(), lambda item: item[1].ndim == 1):
        if is_list:
            yield formulas(Line(symbol, as_list(values, figure)) for symbol, values in group)
        else:
            yield from (_matrices(symbol, values, figure) for symbol, values in group)


def as_list(values: Array, figure: Callable[[Any], object]) -> str:
    shown = abridged(len(values), _LONGEST_LIST)
    return f"[{', '.join('…' if at is None else str(figure(values[at])) for at in shown)}]"


def _matrices(symbol: str, values: Array, figure: Callable[[Any], object]) -> Display:
    """A matrix for each of the first few places on the leading axes."""
    parts: list[Matrix | str] = []
    for count, index in enumerate(np.ndindex(values.shape[:-2])):
        if count == _MOST_MATRICES:
            return Display([*parts, "⋯"])
        parts += [matrix(symbol + index_text(index), values[index], figure), ""]
    return Display(parts[:-1])
