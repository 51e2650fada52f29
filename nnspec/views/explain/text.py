"""An explanation for a terminal."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from nnspec.views.explain.document import (
    Block,
    Display,
    Heading,
    Image,
    Line,
    Matrix,
    Prose,
    Section,
    Table,
    Working,
)
from nnspec.views.explain.notation import printable, translate
from nnspec.wording import display_width, left_aligned

_WIDTH, _WIDEST_LABEL = 100, 24
_BREAKS = re.compile(r"(?= [+−=] )|(?<=,)(?= )")


def as_text(sections: Sequence[Section]) -> str:
    return "\n\n".join(map(_section, sections))


def _section(section: Section) -> str:
    lines = [translate(section.title)]
    for before, block in zip([None, *section.blocks], section.blocks, strict=False):
        if before and not (
            isinstance(before, Heading) or (isinstance(before, Prose) and isinstance(block, Prose))
        ):
            lines.append("")
        lines += (f"  {line}".rstrip() for line in _block(block))
    return "\n".join(lines)


def _block(block: Block) -> Iterator[str]:
    if isinstance(block, Prose):
        yield from textwrap.wrap(translate(block.text), _WIDTH - 2, break_on_hyphens=False)
    elif isinstance(block, Heading):
        yield from (translate(block.text), "─" * _width(block.text))
    elif isinstance(block, Table):
        yield from _table(block)
    elif isinstance(block, Display):
        yield from _display(block)
    elif isinstance(block, Image):
        yield from () if block.address.startswith("data:") else [f"Picture: {printable(block.address)}"]
    else:
        yield from workings(block.items)


def workings(items: Sequence[Working], width: int = _WIDTH - 2) -> Iterator[str]:
    """Labels in one column, and the equals signs under one another."""
    labels = [_width(item.label) for item in items if item.lines and item.label]
    margin = min(max(labels), _WIDEST_LABEL) + 2 if labels else 0
    lefts = max(
        (_width(line.left) for item in items if item.label or not margin for line in item.lines), default=0
    )
    is_spaced = any(len(item.lines) > 3 for item in items)
    for count, item in enumerate(items):
        if count and is_spaced:
            yield ""
        label = translate(item.label)
        if not item.lines or display_width(label) > _WIDEST_LABEL:
            yield label
            label = ""
        own = lefts if item.label else max(_width(line.left) for line in item.lines)
        for line in item.lines:
            start = (
                left_aligned(label, margin if item.label else 0)
                + " " * (own - _width(line.left))
                + translate(line.left)
            )
            yield from _wrapped(start, line, width)
            label = ""


def _width(marked: str) -> int:
    return display_width(translate(marked))


def _wrapped(start: str, line: Line, width: int) -> Iterator[str]:
    """Break before an operator, outside brackets where that is enough."""
    current, indent = f"{start} =", " " * display_width(start)
    pieces = _pieces(" " + translate(line.right), (width - len(indent)) // 2)
    for count, piece in enumerate(pieces):
        if count and display_width(current + piece) > width:
            yield current
            current = indent if piece.startswith(" =") else indent + "  "
        current += piece
    yield current


def _pieces(text: str, longest: int) -> list[str]:
    pieces: list[str] = []
    for piece in _BREAKS.split(text):
        if pieces and pieces[-1].count("(") > pieces[-1].count(")") and len(pieces[-1] + piece) <= longest:
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return pieces


def _bands(rows: Sequence[Sequence[str]], room: int) -> list[list[str]]:
    """The lines of aligned columns, in as many bands as it takes for each to fit."""
    bands: list[list[str]] = []
    for column in zip(*rows, strict=True):
        width = max(map(_width, column))
        cells = [" " * (width - _width(cell)) + translate(cell) for cell in column]
        if bands and display_width(bands[-1][0]) + 2 + width <= room:
            bands[-1] = [f"{line}  {cell}" for line, cell in zip(bands[-1], cells, strict=True)]
        else:
            bands.append(cells)
    return bands


def _table(table: Table) -> Iterator[str]:
    """Each band repeats the rows' labels."""
    margin = max(_width(row[0]) for row in table.rows) + 2
    for count, band in enumerate(_bands([row[1:] for row in table.rows], _WIDTH - 2 - margin)):
        yield from [""] * bool(count)
        for row, line in zip(table.rows, band, strict=True):
            yield left_aligned(translate(row[0]), margin) + line


def _display(display: Display) -> Iterator[str]:
    """Side by side as far as the width allows. An operator stays with the matrix after it."""
    row: list[list[str]] = []
    for before, part in zip(["", *display.parts], display.parts, strict=False):
        if isinstance(part, Matrix):
            first, *further = _boxes(part)
            boxes = [["", before], first] if isinstance(before, str) and (before or row) else [first]
            if row and sum(max(map(len, box)) + 1 for box in row + boxes) > _WIDTH - 2:
                yield from (*_side_by_side(row), "")
                row, boxes = [], boxes if before else boxes[1:]
            row += boxes
            for box in further:
                yield from (*_side_by_side(row), "")
                row = [[" "], box]
        elif isinstance(before, str):
            row.append(["", part])
    yield from _side_by_side(row)


def _boxes(matrix: Matrix) -> Iterator[list[str]]:
    """One for each band. The brackets open in the first and close in the last."""
    bands = _bands(matrix.rows, _WIDTH - len("  = []"))
    for count, band in enumerate(bands):
        lines = [f"{' ' if count else '['}{line}{' ' if bands[count + 1 :] else ']'}" for line in band]
        yield [(translate(matrix.symbol) + ", continued" * bool(count)).center(len(lines[0])), *lines]


def _side_by_side(boxes: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, box)) for box in boxes]
    for row in range(max(map(len, boxes))):
        yield " ".join(map(str.ljust, ("".join(box[row : row + 1]) for box in boxes), widths))
