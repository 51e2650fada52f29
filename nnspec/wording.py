"""Counts, lists and users' own text, as messages and terminals show them."""

import unicodedata
from collections.abc import Sequence

_WIDEST_CELL = 60
_JOINERS = "\u200c\u200d"  # Invisible, but part of the spelling in Persian and the scripts of India.


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(items: Sequence[str], most: int) -> str:
    return ", ".join(items if len(items) <= most else [*items[:most], "..."])


def escaped(text: str) -> str:
    """With the control characters that a terminal would obey spelled out, as in `\\x1b`."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    """With one space for each run of spaces, line ends and control characters."""
    return " ".join("".join(c if c.isprintable() or c in _JOINERS else " " for c in text).split())


def display_width(text: str) -> int:
    """How many columns a terminal gives it: none to an accent, and two to a Chinese character."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def left_aligned(text: str, width: int) -> str:
    return text + " " * (width - display_width(text))


def in_columns(rows: Sequence[Sequence[str]], figures: int = 1) -> list[str]:
    """A table under its first row, without empty columns. The last `figures` columns are aligned on the right."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    # A longer cell, such as the sources of a large concat, pushes aside only the rest of its own row.
    widths = [max(width for width in map(display_width, own) if width <= _WIDEST_CELL) for own in columns]
    aligners = [left_aligned] * (len(columns) - figures) + [right_aligned] * figures
    return [
        "  ".join(
            align(text, width) for align, text, width in zip(aligners, row, widths, strict=True)
        ).rstrip()
        for row in zip(*columns, strict=True)
    ]


def right_aligned(text: str, width: int) -> str:
    return " " * (width - display_width(text)) + text
