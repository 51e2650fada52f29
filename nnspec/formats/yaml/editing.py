"""Changing a few entries of YAML text, and leaving the rest as its author wrote it."""

import re
from collections.abc import Mapping
from typing import Any

from nnspec.errors import Location
from nnspec.formats.yaml.emitter import block, flow
from nnspec.formats.yaml.parser import Place, parse
from nnspec.spec import ModelSpec

_COMMA = re.compile(r"\s*,")


def edit(text: str, changes: Mapping[Location, Any]) -> str | None:
    """`text` with new values, where `None` removes a key. Keys can be added at the top level only.

    Gives `None` if an entry has no place of its own, because it comes from an alias.
    """
    data, places = parse(text, {*changes, *((key,) for key in ModelSpec.model_fields)})
    top = [place for location, place in places.items() if len(location) == 1]
    if len(top) < len(data):
        return None
    last = top[-1]
    newline = "\r\n" if "\r\n" in text else "\n"
    splices = []
    for order, (location, value) in enumerate(changes.items()):
        place = places.get(location)
        if place is None and len(location) > 1:
            return None
        if value is None:
            start, end, new = *_removal(text, place), ""
        elif place:
            start, end, new = place.start, place.end, _entry(str(location[-1]), value, place)
        else:
            start = end = last.end if last.in_flow else _end_of_line(text, last.end)
            new = (
                f"{',' if last.in_flow else ''}\n{' ' * last.column}{_entry(str(location[-1]), value, last)}"
            )
        if text.startswith("#", end):
            new += " "  # A comment may touch a bracket or a quote, but would become part of a plain value.
        splices.append((start, order, end, new.replace("\n", newline)))

    pieces, done = [], 0
    for start, _, end, new in sorted(splices):
        pieces += [text[done:start], new]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _entry(key: str, value: Any, place: Place) -> str:
    if place.in_flow:
        return f"{key}: {flow(value, ' ' * (place.column + 2))}"
    return "".join(block({key: value}, " " * place.column)).strip(" \n")


def _removal(text: str, place: Place | None) -> tuple[int, int]:
    if place is None:
        return 0, 0
    before = text[: place.start].rstrip(" \r\n")
    if place.in_flow:
        if comma := _COMMA.match(text, place.end):
            return place.start, comma.end()
        return len(before) - 1 if before.endswith(",") else place.start, place.end
    return len(before), _end_of_line(text, place.end)


def _end_of_line(text: str, index: int) -> int:
    """The end of the line on which a value ends. Text in block style has taken its line end with it."""
    if text[index - 1] in "\r\n":
        return len(text[:index].rstrip("\r\n"))
    ends = [found for end in "\r\n" if (found := text.find(end, index)) >= 0]
    return min(ends, default=len(text))
