"""YAML text to plain data, built from the parser's events.

PyYAML's own constructors read `1e-3` as text and `no` as false, keep the last of two equal keys, and expand
aliases without bound. Building from events avoids all that, and is several times faster.
"""

import re
import sys
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import yaml

from nnspec import limits
from nnspec.errors import Location, Problem, SpecError, quoted
from nnspec.formats.yaml.number_rows import NumberRows, Numbers

TEXT_KEYS = frozenset({"name", "names", "description", "from", "file", "key", "freeze"})
"""Under these keys a scalar is text, whatever it looks like."""

_INTEGER = re.compile(r"[-+]?[0-9]+")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WORDS = {
    spelling: value
    for word, value in {"true": True, "false": False, "null": None, "~": None, ".inf": float("inf")}.items()
    for spelling in (word, word.upper(), word.title())
} | {".nan": float("nan"), ".NaN": float("nan"), "-.inf": float("-inf")}
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}


class Place(NamedTuple):
    """Where an entry stands in the text: from its key, if it has one, to the end of its value."""

    line: int
    column: int
    start: int
    end: int
    in_flow: bool


def parse(text: str, wanted: Collection[Location] = ()) -> tuple[Any, dict[Location, Place]]:
    """The document's data, and the places of those of the `wanted` locations that it has."""
    limits.TEXT_BYTES.check(len(text), "the text")
    rows = NumberRows(text)
    while True:
        builder = _Builder(rows, wanted)
        try:
            data = builder.document()
        except SpecError:
            if not rows.restore_missed(before=rows.original(builder.end)):
                raise
        else:
            if not rows.restore_missed(before=len(text)):
                return data, builder.places


class _Builder:
    def __init__(self, rows: NumberRows, wanted: Collection[Location]) -> None:
        self.places: dict[Location, Place] = {}
        self.end = 0
        """Where the last value that was read ends in the blanked text."""
        self._rows, self._wanted = rows, wanted
        self._entered = {location[:length] for location in wanted for length in range(len(location))}
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._aliased_bytes = self._values = self._depth = 0
        self._text = rows.blanked_text()

    def document(self) -> Any:
        try:
            self._next = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(self._text).get_event
            self._next()
            if isinstance(self._next(), yaml.StreamEndEvent):
                raise SpecError(
                    Problem("there is no spec in it; `nnspec new 2 3 1` prints one to start from")
                )
            data = self._node(self._next(), (), as_text=False)
            self._next()
            if isinstance(event := self._next(), yaml.DocumentStartEvent):
                raise _error("a second document starts here; keep one spec in a file", event.start_mark)
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error) from None
        except (yaml.YAMLError, UnicodeError):
            found = yaml.reader.Reader.NON_PRINTABLE.search(self._text)
            index = found.start() if found else 0
            cause = f"YAML cannot hold the character U+{ord(self._text[index]):04X}; remove it"
            raise SpecError(Problem(cause, line=self._text.count("\n", 0, index) + 1)) from None
        return data

    def _node(self, event: Any, location: Location, as_text: bool) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, len(location))
        if event.tag is not None and event.tag not in _TAGS:
            raise _error(f"the tag {quoted(event.tag)} means nothing in a spec; remove it", event.start_mark)
        if event.anchor is None:
            return self._value(event, location, as_text)
        self._anchors.pop(event.anchor, None)
        bytes_before, values_before, depth_before = self._aliased_bytes, self._values, self._depth
        self._depth = len(location)
        value = self._value(event, location, as_text)
        start, end = map(self._rows.original, (event.start_mark.index, self.end))
        size = end - start + self._aliased_bytes - bytes_before
        self._anchors[event.anchor] = (value, size, self._values - values_before, self._depth - len(location))
        self._depth = max(self._depth, depth_before)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise _error(f"*{event.anchor} needs a complete &{event.anchor} before it", event.start_mark)
        value, size, values, height = self._anchors[event.anchor]
        self._aliased_bytes += size
        self._values += values
        self.end = event.end_mark.index
        subject = f"line {event.start_mark.line + 1}, with its aliases expanded"
        limits.TEXT_BYTES.check(len(self._rows.text) + self._aliased_bytes, subject)
        limits.PARAMETERS.check(self._values, subject)
        self._reach(depth + height, event)
        return value

    def _reach(self, depth: int, event: Any) -> None:
        if depth > self._depth:
            self._depth = depth
            limits.NESTING.check(depth, f"line {event.start_mark.line + 1}")

    def _value(self, event: Any, location: Location, as_text: bool) -> Any:
        if _is_scalar(event):
            self.end = event.end_mark.index
            self._values += 1
            return _scalar(event, as_text, location)
        self._reach(len(location) + 1, event)
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(event, location)
        numbers = None if as_text else self._rows.at(event.end_mark.index - 1)
        if numbers is None:
            return self._sequence(event, location, as_text)
        self.end = self._next().end_mark.index
        if numbers.dashes and not self._may_be_array(location[: -numbers.dashes]):
            return None
        return self._taken(numbers)

    def _may_be_array(self, location: Location) -> bool:
        """Elsewhere a matrix is a mistake, and a place inside one is known only row by row."""
        is_field = len(location) > 1 and location[0] in ("layers", "record") and isinstance(location[-1], str)
        return is_field and location not in self._entered

    def _taken(self, numbers: Numbers) -> Any:
        """A matrix is passed outwards, and taken once each of its lists has ended with nothing else in it."""
        if numbers.dashes:
            return numbers
        values = self._rows.take(numbers)
        self._values += len(values) if isinstance(values, list) else values.size
        return values

    def _until(self, closing: type[Any], start: Any) -> Iterator[Any]:
        """The first event of each entry of the collection that `start` opens."""
        while type(event := self._next()) is not closing:
            yield event
        if start.flow_style:
            self.end = event.end_mark.index

    def _sequence(self, start: Any, location: Location, as_text: bool) -> Any:
        items: list[Any] = []
        holds_layers = location[-1:] == ("layers",)
        for event in self._until(yaml.SequenceEndEvent, start):
            if holds_layers:
                limits.LAYERS.check(len(items) + 1, f"line {event.start_mark.line + 1}")
            inner = (*location, len(items))
            items.append(self._node(event, inner, as_text))
            if inner in self._wanted:
                self._note(inner, event, start)
        if len(items) == 1 and type(only := items[0]) is Numbers:
            return self._taken(only._replace(dashes=only.dashes - 1))
        return items

    def _mapping(self, start: Any, location: Location) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for event in self._until(yaml.MappingEndEvent, start):
            if not _is_scalar(event):
                raise _error(
                    "a key must be a plain word; look for a stray bracket or colon", event.start_mark
                )
            key, inner = event.value, (*location, event.value)
            if key in lines:
                cause = f"{quoted(key)} is given twice, on lines {lines[key]} and {event.start_mark.line + 1}"
                raise _error(f"{cause}; remove one, or start a new layer with `- `", event.start_mark)
            lines[key] = event.start_mark.line + 1
            value = self._next()
            if _is_scalar(value) and not value.value and not value.style:
                cause = f"{quoted(key)} has no value; give one, or remove the key"
                if start.flow_style and entries:
                    cause += ". Within { }, text that holds a comma needs quotes"
                raise _error(cause, event.start_mark)
            entries[key] = self._node(value, inner, key in TEXT_KEYS)
            if inner in self._wanted:
                self._note(inner, event, start)
        merged = entries.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise SpecError(Problem("<< merges only keys and values", line=lines["<<"]))
            entries = other | entries
        return entries

    def _note(self, location: Location, first: Any, parent: Any) -> None:
        mark = first.start_mark
        start, end = map(self._rows.original, (mark.index, self.end))
        self.places[location] = Place(mark.line + 1, mark.column, start, end, bool(parent.flow_style))


def _is_scalar(event: Any) -> bool:
    return type(event) is yaml.ScalarEvent


def _scalar(event: Any, as_text: bool, location: Location) -> Any:
    text, tag = event.value, event.tag or ""
    if tag.endswith("str") or (event.style and not tag):
        return text
    if as_text:
        return None if text in ("null", "~") and isinstance(location[-1], str) else text
    number = text.replace("−", "-")
    if _FLOAT.fullmatch(number):
        return int(number) if len(number) < 300 and _INTEGER.fullmatch(number) else float(number)
    if tag and text not in _WORDS:
        raise _error(f"{quoted(text)} is not a !!{tag.rpartition(':')[2]}", event.start_mark)
    return _WORDS.get(text, text)


def _error(cause: str, mark: Any) -> SpecError:
    return SpecError(Problem(cause, line=mark.line + 1))


def _syntax_error(error: yaml.MarkedYAMLError) -> SpecError:
    problem, context, mark = error.problem or "", error.context or "", error.problem_mark
    if "nesting depth" in problem:  # Newer parsers look ahead, and meet their own far higher limit first.
        limits.NESTING.check(sys.maxsize, f"line {mark.line + 1 if mark else 1}")
    fix = "check the indentation here and on the line before"
    if error.context_mark and any(word in context for word in ("flow", "quoted", "simple key")):
        mark = error.context_mark
        fix = "look for a missing comma, colon, bracket or quote from here on"
    elif "mapping values" in problem:
        fix = "check the indentation, and put text that holds `: ` in quotes"
    return _error(f"not valid YAML ({problem}); {fix}", mark)
