"""An array as nested block lists with a row a line, handled whole so that short rows cost no more than long."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from pydantic_core import from_json

from nnspec.arrays import frozen
from nnspec.numerics.text import shortest, with_points
from nnspec.typing import Array, Shape

_VALUES_AT_ONCE = 1 << 14
_CHARACTERS_AT_ONCE = 1 << 18
_BARE_ROW = re.compile(r"\[[, ]*\]")
_NUMERALS = b"-+0123456789.eE"
_TO_DASHES, _TO_JSON = bytes.maketrans(b"*", b"-"), bytes.maketrans(b"*[]\n", b"   ,")


def matrix_text(array: Array, indent: str) -> Iterator[str]:
    """The lines of an array of two or more axes, in pieces that each end a line."""
    step = _VALUES_AT_ONCE // array[0].size
    if not step and array.ndim > 2:
        for item in array:
            pieces = matrix_text(item, f"{indent}  ")
            yield f"{indent}- {next(pieces).lstrip(' ')}"
            yield from pieces
        return
    item = _layout((1, *array.shape[1:-1]), f"[{', '.join(['%r'] * array.shape[-1])}]", indent)
    for start in range(0, len(array), step := max(step, 1)):
        part = shortest(array[start : start + step])
        yield with_points(item * len(part) % tuple(part.ravel().tolist()))


def read_matrix(text: str, start: int, end: int, indent: str, depth: int) -> Array:
    """The array of the lines from `start` to `end`, which each have only dashes and spaces before a `[`.

    A `ValueError` says that they are not laid out alike, or that a number is not spelled as in JSON.
    """
    outline = "".join(piece.translate(_TO_DASHES, _NUMERALS).decode() for piece in _marked(text, start, end))
    array = np.empty(_shape(outline, indent, depth))
    rest = array.reshape(-1)
    for piece in _marked(text, start, end):
        values = from_json(b"[%b]" % piece.translate(_TO_JSON)[:-1])
        rest[: len(values)] = np.fromiter(values, np.float64, len(values))
        rest = rest[len(values) :]
    if rest.size:
        raise ValueError("a row is empty")
    return frozen(array)


def _shape(outline: str, indent: str, depth: int) -> Shape:
    """That of the array whose text is `outline` once the numbers are left out."""
    width = outline.index("\n") + 1
    row = outline[len(indent) + 2 * depth : width - 1]
    # The first item of each list ends where another line has the dash that began it.
    seconds = (outline.find("- " * dashes + "[", width) for dashes in range(depth, 0, -1))
    lines = [(len(outline) if at < 0 else at) // width for at in (-1, *seconds)]
    lengths = tuple(outer // inner for outer, inner in pairwise(lines))
    if not _BARE_ROW.fullmatch(row) or _layout(lengths, row, indent) != outline:
        raise ValueError("not a regular array")
    return (*lengths, row.count(",") + 1)


def _layout(lengths: Shape, row: str, indent: str) -> str:
    """Nested lists that hold `row` everywhere. A row's line opens each list that it is the first row of."""
    text = row
    for length in reversed(lengths[1:]):
        text = "\n".join(["- " + text.replace("\n", "\n  ")] * length)
    return (f"{indent}- " + text.replace("\n", f"\n{indent}  ") + "\n") * lengths[0]


def _marked(text: str, start: int, end: int) -> Iterator[bytes]:
    """Pieces of whole lines, in which a list's dash is a `*`, to tell it from a minus sign."""
    while start < end:
        stop = text.find("\n", start + _CHARACTERS_AT_ONCE, end) + 1 or end
        piece = text[start:stop].removesuffix("\n") + "\n"
        codes = np.frombuffer(
            bytearray(piece.replace("\r\n", "\n") if "\r" in piece else piece, "ascii"), "u1"
        )
        this, following = codes[:-1], codes[1:]
        if ((this == ord("]")) != (following == ord("\n"))).any():
            raise ValueError("a line does not end with its row")
        this[(this == ord("-")) & (following == ord(" "))] = ord("*")
        yield codes.tobytes()
        start = stop
