"""Changing a few entries of YAML text, and leaving the rest as its author wrote it."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from nnspec.errors import Location, NnspecError
from nnspec.formats.yaml.emitter import block, flow
from nnspec.formats.yaml.parser import Place, parse
from nnspec.spec import ModelSpec

_COMMA = re.compile(r"\s*,")
_EXPLICIT_KEY = re.compile(r"([- ]*)\?\s+")


def edit(text: str, changes: Mapping[Location, Any]) -> str | None:
    """`text` with new values, where `None` removes a key. Keys can be added at the top level only.

    Gives `None` unless the result reads back as the old data with just these changes. An entry may come
    from an alias, for instance, or hold an anchor that the rest needs.
    """
    data, found = parse(text, {*changes, *((key,) for key in ModelSpec.model_fields)})
    places = {location: _with_indicator(text, place) for location, place in found.items()}
    if any(len(location) > 1 and location not in places for location in changes):
        return None
    for location, value in changes.items():
        data = _changed(data, location, value)
    top = [place for location, place in places.items() if len(location) == 1]
    # Nothing can follow text in block style that ends the file without a line end.
    for last in reversed(top[-2:]):
        edited = _spliced(text, changes, places, last)
        with suppress(NnspecError):
            if _reads_as(parse(edited)[0], data):
                return edited
    return None


def _with_indicator(text: str, place: Place) -> Place:
    """The place from the `?` on, if its key is explicit."""
    line = text[place.start - place.column : place.start]
    if place.in_flow or not (match := _EXPLICIT_KEY.fullmatch(line)):
        return place
    return place._replace(column=match.end(1), start=place.start - place.column + match.end(1))


def _changed(data: Any, location: Location, value: Any) -> Any:
    """A copy with another value at `location`. Aliases share their data, so nothing is changed in place."""
    key, data = location[0], data.copy()
    if location[1:]:
        data[key] = _changed(data[key], location[1:], value)
    elif value is None:
        data.pop(key, None)
    else:
        data[key] = value
    return data


def _reads_as(found: Any, meant: Any) -> bool:
    if isinstance(meant, np.ndarray):
        try:
            return np.array_equal(np.asarray(found, np.float64).astype(meant.dtype), meant)
        except (TypeError, ValueError):
            return False
    if isinstance(found, np.ndarray):  # The parser gives a long row as an array or as a list.
        return _reads_as(meant, found)
    if isinstance(found, dict) and isinstance(meant, dict):
        return found.keys() == meant.keys() and all(_reads_as(found[key], meant[key]) for key in meant)
    if isinstance(found, list) and isinstance(meant, list):
        return len(found) == len(meant) and all(map(_reads_as, found, meant))
    return bool(found == meant)


def _spliced(
    text: str, changes: Mapping[Location, Any], places: Mapping[Location, Place], last: Place
) -> str:
    """New keys go after `last`."""
    newline = "\r\n" if "\r\n" in text else "\n"
    splices = []
    for order, (location, value) in enumerate(changes.items()):
        key, place = str(location[-1]), places.get(location)
        if value is None:
            start, end, new = *_removal(text, place, places.values()), ""
        elif place:
            start, end = place.start, place.end
            new = _entry(key, value, place) + "\n" * _ends_a_line(text, place)
        elif _ends_a_line(text, last):
            start, end, new = last.end, last.end, f"{' ' * last.column}{_entry(key, value, last)}\n"
        else:
            start = end = last.end if last.in_flow else _end_of_line(text, last.end)
            new = f"{',' if last.in_flow else ''}\n{' ' * last.column}{_entry(key, value, last)}"
        if text.startswith("#", end) and not new.endswith("\n"):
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


def _removal(text: str, place: Place | None, others: Iterable[Place]) -> tuple[int, int]:
    if place is None:
        return 0, 0
    before = text[: place.start].rstrip(" \r\n")
    if place.in_flow:
        if comma := _COMMA.match(text, place.end):
            return place.start, comma.end()
        return len(before) - 1 if before.endswith(",") else place.start, place.end
    end = _end_of_line(text, place.end)
    if any(len(before) < other.end <= place.start for other in others):
        # The line ends before it belong to another entry's text, so those after it go.
        following = len(text) - len(text[end:].lstrip(" \r\n"))
        return place.start - place.column, text.rfind("\n", 0, following) + 1 if text[
            following:
        ] else following
    return len(before), end


def _ends_a_line(text: str, place: Place) -> bool:
    """Text in block style takes the line ends after it, which can be part of its value."""
    return text[place.end - 1] in "\r\n"


def _end_of_line(text: str, index: int) -> int:
    """The end of the line on which a value ends."""
    if text[index - 1] in "\r\n":
        return len(text[:index].rstrip("\r\n"))
    ends = [found for end in "\r\n" if (found := text.find(end, index)) >= 0]
    return min(ends, default=len(text))
