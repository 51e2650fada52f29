"""JSON and JSON Lines. Numbers stay text until the reader converts them, as it does those of a CSV file."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby, tee
from typing import Any

from nnspec import limits
from nnspec.errors import FileError, InputError, quoted
from nnspec.tables.heading import name_columns
from nnspec.tables.notation import Figure
from nnspec.tables.request import Wanted, together
from nnspec.tables.sources.arrays import is_one_row, member_key, missing_member
from nnspec.tables.sources.text import Chunk
from nnspec.tables.table import Line, ListedTable, Opened, Table

_SURROGATE = re.compile("[\ud800-\udfff]")
_FIRST_ROW, _FIRST_LINE = re.compile(rb"\[\s*[\[{][^]}]*"), re.compile(rb"[\[{][^]}]*+[]}]")
_NO_JSON = {"```": "a Markdown fence", "//": "a comment", "/*": "a comment", "#": "a comment"}


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {quoted(twice)} twice")
    return found


_DECODER = json.JSONDecoder(
    parse_float=Figure, parse_int=Figure, parse_constant=Figure, object_pairs_hook=_object
)


def open_json(first: Chunk, rest: Iterator[Chunk], name: str, ends: Sequence[Wanted]) -> Opened:
    opening, _, after = first.data.lstrip().partition(b"\n")
    head = [first]
    if not after.strip() and (second := next(rest, None)):
        head, after = [first, second], second.data
    _check_width(_FIRST_LINE if after.strip() else _FIRST_ROW, opening, name)
    if after.strip():
        with suppress(ValueError, RecursionError):
            _DECODER.decode(opening.decode())
            return _open_lines(chain(head, rest), name, ends)
    pieces, size = [], 0
    for chunk in chain(head, rest):
        limits.TEXT_BYTES.check(size := size + len(chunk.data), name)
        pieces.append(chunk.data.decode())
    return open_document("".join(pieces), name, ends, first.first_line)


def open_document(text: str, name: str, ends: Sequence[Wanted], first_line: int = 1) -> Opened:
    def opened(value: Any, place: str, own: Sequence[Wanted]) -> Opened:
        rows = _rows(value, place, together(own))
        return _opened(place, enumerate(rows, 1), lambda line: line / len(rows), own)

    value = _decode(text, name, first_line)
    if not _has_members(value, name, ends):
        return opened(value, name, ends)
    members = [
        opened(_member(value, name, end), f"{name}:{end.key}" if end.key else name, [end]) for end in ends
    ]
    return Opened.of_members(name, members)


def _has_members(value: Any, name: str, ends: Sequence[Wanted]) -> bool:
    """Whether an object holds an input or a target under its name, as more than a column of a table."""
    for end in ends if isinstance(value, dict) else ():
        key = member_key(name, end, value)
        if key and key not in (end.names or ()) and isinstance(member := value[key], list):
            is_column = end.key and (end.size == 1 or end.classes) and not _is_table(member)
            if not is_column or not all(isinstance(other, list) for other in value.values()):
                return True
    return False


def _member(value: Any, name: str, wanted: Wanted) -> Any:
    if not isinstance(value, dict):
        raise InputError(f"{name}: rows must be all objects or all lists")
    if key := member_key(name, wanted, value):
        return value[key]
    if not wanted.names or not value.keys() >= set(wanted.names):
        missing_member(name, wanted, value)
    return {label: value[label] for label in wanted.names}


def _check_width(row: re.Pattern[bytes], text: bytes, name: str) -> None:
    """Parsed values take many times the room of their text, so those of the first row are counted before."""
    if found := row.match(text):
        limits.TABLE_COLUMNS.check(text.count(b",", 0, found.end()) + 1, name)


def _decode(text: str, name: str, first_line: int) -> Any:
    if opening := re.match(r"[\[\s]+", text):  # How deep the decoder goes depends on the version of Python.
        limits.NESTING.check(opening[0].count("["), name)
    try:
        return _DECODER.decode(text)
    except RecursionError:
        limits.NESTING.check(limits.NESTING.most + 1, name)
    except json.JSONDecodeError as error:
        before, after = text[: error.pos].rstrip(), text[error.pos :]
        extras = [what for start, what in _NO_JSON.items() if after.startswith(start)]
        if before.endswith(",") and after.startswith(("]", "}")):
            extras.append("a comma after the last item")
        cause = f"{extras[0]} is not JSON; remove it" if extras else f"not JSON: {error.msg.lower()}"
        if not after.strip() or error.msg.startswith("Unterminated"):
            cause = "the JSON ends too early, as if the file were cut short"
        raise FileError(f"{name}:{first_line + error.lineno - 1}: column {error.colno}: {cause}") from error
    except ValueError as error:
        raise FileError(f"{name}: {error}") from error


def _open_lines(chunks: Iterable[Chunk], name: str, ends: Sequence[Wanted]) -> Opened:
    done = 0.0

    def values() -> Iterator[tuple[int, Any]]:
        nonlocal done
        for chunk in chunks:
            done = chunk.done
            for number, line in enumerate(chunk.data.decode().split("\n"), chunk.first_line):
                if line.strip():
                    yield number, _decode(line, name, number)

    return _opened(name, values(), lambda _: done, ends, ":")


def _rows(value: Any, name: str, wanted: Wanted) -> list[Any]:
    """A document's rows, each an object, a list or a single value."""
    if isinstance(value, dict):
        names, data = value.get("columns"), value.get("data")
        if isinstance(names, list) and isinstance(data, list):  # pandas' `split`.
            return [_named(names, row, f"{name}: row {at}") for at, row in enumerate(data, 1)]
        tables = [member for member in value.values() if _is_table(member)]
        if len(tables) == 1 and not value.keys() & (wanted.names or ()):  # Rows beside a schema or a count.
            return _rows(tables[0], name, wanted)
        if value and all(isinstance(column, list) for column in value.values()):
            return _from_lists(value, name)
        if value and all(isinstance(column, dict) for column in value.values()):
            return _from_objects(value, name, wanted)
    if not isinstance(value, list):
        return [value]
    has_objects = bool(value) and isinstance(value[0], dict)
    has_fractions = any(isinstance(cell, Figure) and "." in cell for cell in value[: wanted.size])
    if value and not has_objects and is_one_row(_shape(value, name), has_fractions, wanted):
        return [value]
    return value


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], list | dict)


def _named(names: list[Any], row: Any, place: str) -> dict[str, Any]:
    if not isinstance(row, list) or len(row) != len(names) or len(set(map(str, names))) < len(names):
        raise InputError(f"{place}: needs a list with one value for each of the columns, whose names differ")
    return dict(zip(map(str, names), row, strict=True))


def _from_lists(value: dict[str, list[Any]], name: str) -> list[Any]:
    (first, cells), *others = value.items()
    for key, column in others:
        if len(column) != len(cells):
            raise InputError(
                f"{name}: {quoted(first)} has {len(cells):,} value(s), but {quoted(key)} has {len(column):,}; "
                "give each column one for each row, with null where it is missing"
            )
    return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]


def _from_objects(value: dict[str, dict[str, Any]], name: str, wanted: Wanted) -> list[Any]:
    """pandas writes `{column: {row: cell}}` by default, and `{row: {column: cell}}` on request."""
    rows = list(dict.fromkeys(row for column in value.values() for row in column))
    if not all(row.isdigit() for row in rows):
        if all(key.isdigit() for key in value):
            return list(value.values())
        if len(rows) == len(value) > 1 and not wanted.names:
            raise InputError(f"{name}: its keys may name rows or columns; save it as a list of rows")
    if all(len(column) == len(rows) for column in value.values()):
        return [{key: column[row] for key, column in value.items()} for row in rows]
    key, row = next((key, row) for key, column in value.items() for row in rows if row not in column)
    raise InputError(f"{name}: {quoted(key)} has no {quoted(row)}; give it, as null if it is missing")


def _shape(value: Any, name: str) -> tuple[int, ...]:
    shape = []
    while isinstance(value, list):
        shape.append(len(value))
        limits.NESTING.check(len(shape), name)
        value = value[0] if value else None
    return tuple(shape)


def _opened(
    name: str,
    values: Iterator[tuple[int, Any]],
    done: Callable[[int], float],
    ends: Sequence[Wanted],
    row_word: str = Table.row_word,
) -> Opened:
    def own(rows: Iterator[tuple[int, Any]], end: Wanted) -> Iterator[tuple[int, Any]]:
        return ((number, _member(row, f"{name}{row_word}{number}", end)) for number, row in rows)

    def run(rows: Iterator[tuple[int, Any]]) -> Table:
        table = _table(name, rows, done, row_word)
        table.row_shape = wanted.settled(table.row_shape or (table.width,), name)
        return table

    if (first := next(values, None)) is None:
        raise InputError(f"{name}: holds no rows")
    values, wanted = chain([first], values), together(ends)
    if _has_members(first[1], name, ends):
        copies = zip(tee(values, len(ends)), ends, strict=True)
        members = [_opened(name, own(rows, end), done, [end], row_word) for rows, end in copies]
        return Opened.of_members(name, members)
    shape = _shape(first[1], name)
    is_step = row_word != Table.row_word and len(wanted.axes) == 2 and shape == wanted.axes[1:]
    if not (wanted.is_free and shape) or is_step:
        return Opened(name, {"": _table(name, values, done, row_word)})
    return Opened.of_runs(name, (run(rows) for _, rows in groupby(values, lambda row: _shape(row[1], name))))


def _table(
    name: str, values: Iterator[tuple[int, Any]], done: Callable[[int], float], row_word: str
) -> Table:
    first = next(values)
    keys = list(first[1]) if isinstance(first[1], dict) else None
    shape = _shape(first[1], name)

    def lines() -> Iterator[Line]:
        for number, value in chain([first], values):
            if isinstance(value, dict) != (keys is not None):
                raise InputError(f"{name}{row_word}{number}: rows must be all objects or all lists")
            if keys is not None:
                cells = [value.get(key) for key in keys]
            elif len(shape) > 1:
                cells = _flat(value, shape, f"{name}{row_word}{number}")
            else:
                cells = value if isinstance(value, list) else [value]
            yield number, [cell if type(cell) is Figure else _text(cell) for cell in cells]

    if 0 in shape:
        raise InputError(f"{name}{row_word}{first[0]}: the row holds no values")
    rows = lines()
    top = next(rows)
    table = ListedTable(name, len(top[1]), done).fill(chain([top], rows))
    table.row_word, table.row_shape = row_word, shape
    if keys is not None:
        name_columns(table, [_text(key) for key in keys])
    return table


def _flat(value: Any, shape: tuple[int, ...], place: str) -> list[Any]:
    cells = [value]
    for length in shape:
        if not all(isinstance(cell, list) and len(cell) == length for cell in cells):
            raise InputError(f"{place}: its nested lists must all have the shape {list(shape)}")
        cells = list(chain.from_iterable(cells))
    return cells


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell if cell.isascii() else _SURROGATE.sub("\ufffd", cell)
    if isinstance(cell, list | dict):
        return "[...]" if isinstance(cell, list) else "{...}"
    return "" if cell is None else str(cell).lower()
