"""Results for people: aligned, rounded to six digits, and abridged to what a terminal shows."""

import shutil
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import IO

from nnspec.arrays import shape_text
from nnspec.ir.names import TARGET, Spelling
from nnspec.tables.results.block import Results
from nnspec.typing import Array
from nnspec.wording import display_width, escaped, left_aligned, right_aligned

_MOST_ROWS, _LAST_ROWS = 200, 5
_MOST_ROWS_BY_LAYER = 8
_MOST_MATRIX_ROWS = 12
_LONGEST_TEXT = 40
_GAP = "  "
_WHOLE, _WHOLE_AS_JSON = "--output FILE or --format csv gives all", "--format json gives all"


def write_table(blocks: Iterator[Results], file: IO[bytes]) -> None:
    first: list[Results] = []
    last: deque[Results] = deque(maxlen=_LAST_ROWS)
    count = 0
    for block in blocks:
        (first if count < _MOST_ROWS else last).append(block)
        count += len(block)
    held = [(block, at) for block in first for at in range(min(len(block), _MOST_ROWS))][:_MOST_ROWS]
    if count > _MOST_ROWS:
        ends = [(block, at) for block in chain(first, last) for at in range(len(block))[-_LAST_ROWS:]]
        held[-_LAST_ROWS:] = ends[-_LAST_ROWS:]
    if any(other.shapes != block.shapes for other, _ in held):  # They have no columns in common.
        lines = _by_layer(held[: _MOST_ROWS if count <= _MOST_ROWS else -_LAST_ROWS], block)
        lines += [f"\nLater rows are left out; {_WHOLE_AS_JSON}"] * (count > _MOST_ROWS)
    elif len(block.values) > len(block.outputs) and count <= _MOST_ROWS_BY_LAYER:
        lines = _by_layer(held, block)
    else:  # A lone row's loss is the whole loss.
        lines = _by_row(held, count) + _named_lines([[], *_totals(block)] if count > 1 else [])
    if count <= _MOST_ROWS and any(f"{_GAP}...{_GAP}" in line for line in lines):
        lines.append(f"\nSome values are left out; {_WHOLE}")
    encoding = sys.stdout.encoding if file.isatty() else "utf-8"
    file.write("\n".join(lines).rstrip().encode(encoding, "replace") + b"\n")


def _by_row(held: list[tuple[Results, int]], count: int) -> list[str]:
    header = held[0][0].header()
    blocks = {id(block): block for block, _ in held}
    matrices = {key: block.matrices() for key, block in blocks.items()}
    room = _columns_on_screen()
    rows = [["row", *map(_plain, header.kept), *_ends(header.numbers, room), *header.winners]]
    for place, (block, at) in enumerate(held):
        number = place + 1 if place < len(held) - _LAST_ROWS else count - len(held) + place + 1
        kept = [_plain(texts[at]) for texts in block.kept.values()]
        figures = [text for matrix in matrices[id(block)] for text in _figures(matrix[at], room)]
        rows.append([str(number), *kept, *_ends(figures, room), *_winners(block, at).values()])
    texts = {*range(1, 1 + len(header.kept)), *range(len(rows[0]) - len(header.winners), len(rows[0]))}
    lines = _aligned([list(map(_plain, row)) for row in rows], texts, 1 + len(header.kept))
    if count > len(held):
        lines.insert(-_LAST_ROWS, f"... {count - len(held):,} more rows; {_WHOLE}")
    return lines


def _by_layer(held: list[tuple[Results, int]], last: Results) -> list[str]:
    rows: list[list[str]] = []
    for number, (block, at) in enumerate(held, 1):
        if len(held) > 1 or block.kept:
            kept = [f"{_plain(name)} {_plain(texts[at])}" for name, texts in block.kept.items()]
            rows.append([", ".join([f"row {number}", *kept])])
        for name, array in block.values.items():
            if (names := block.names.get(name)) and Spelling.of(name).owner != TARGET:
                rows.append(["", *map(_plain, _ends(names, _columns_on_screen()))])
            rows += _array_rows(name, array[at])
        rows += map(list, _winners(block, at).items())
        if len(held) > 1:
            rows.append([])
    return _named_lines(rows + _totals(last))


def _totals(block: Results) -> list[list[str]]:
    return [row for name, array in block.totals.items() for row in _array_rows(name, array)]


def _array_rows(name: str, array: Array) -> list[list[str]]:
    room = _columns_on_screen()
    if array.ndim == 2 and len(array) <= _MOST_MATRIX_ROWS:
        return [[name if at == 0 else "", *_figures(row, room)] for at, row in enumerate(array)]
    label = f"{name} ({shape_text(array.shape)})" if array.ndim > 1 or array.size > 12 else name
    return [[label, *_figures(array.reshape(-1), room)]]


def _winners(block: Results, at: int) -> dict[str, str]:
    return {name: _plain(str(classes[at])) for name, classes in block.winners.items()}


def _columns_on_screen() -> int:
    """No more cells than this can fit on a line."""
    return _screen_width() // 3 + 1


def _ends(cells: Sequence[str], room: int) -> list[str]:
    return [*cells[:room], *cells[room:][-room:]]


def _figures(values: Array, room: int) -> list[str]:
    form = ".6g" if values.dtype.kind == "f" else "d"
    return [f"{value:{form}}" for value in (*values[:room].tolist(), *values[room:][-room:].tolist())]


def _plain(text: str) -> str:
    shown = escaped(text[: _LONGEST_TEXT + 1])
    return shown if len(shown) <= _LONGEST_TEXT else shown[: _LONGEST_TEXT - 3] + "..."


def _screen_width() -> int:
    return shutil.get_terminal_size((120, 24)).columns


def _aligned(rows: list[list[str]], texts: set[int], fixed: int) -> list[str]:
    """Columns after the first `fixed` ones give way to dots, from the middle on, until the rest fit."""
    widths = [max(map(display_width, column)) for column in zip(*rows, strict=True)]
    shown, gap = list(range(len(widths))), None
    room = _screen_width() + len(_GAP)
    while len(shown) > fixed + 2 and sum(widths[at] + len(_GAP) for at in shown) > room:
        if gap is None:
            room -= len(f"...{_GAP}")
        gap = (fixed + len(shown)) // 2
        del shown[gap]
    align = {at: left_aligned if at in texts else right_aligned for at in shown}
    lines = [[align[at](row[at], widths[at]) for at in shown] for row in rows]
    return [_GAP.join([*line[:gap], "...", *line[gap:]] if gap else line).rstrip() for line in lines]


def _named_lines(rows: list[list[str]]) -> list[str]:
    """A name and its values on each line. A line with a name alone is a title."""
    full = [row for row in rows if len(row) > 1]
    name_width = max((display_width(row[0]) for row in full), default=0)
    width = max((display_width(cell) for row in full for cell in row[1:]), default=0)
    room = max(3, (_screen_width() - name_width) // (width + len(_GAP)))
    lines = []
    for row in rows:
        cells = row[1:] if len(row) - 1 <= room else [*row[1 : room - 1], "...", row[-1]]
        name = left_aligned(row[0], name_width) if row else ""
        lines.append(_GAP.join([name, *(right_aligned(cell, width) for cell in cells)]).rstrip())
    return lines
