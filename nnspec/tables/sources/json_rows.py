"""JSON and JSON Lines. Numbers stay text until the reader converts them, as it does those of a CSV file."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby, tee
from typing import Any

from nnspec import limits
from nnspec.errors import FileError, InputError, quoted
from nnspec.tables.notation import Figure
from nnspec.tables.request import Wanted, together
from nnspec.tables.sources.arrays import is_one_row, member_key, missing_member
from nnspec.tables.sources.text import Chunk
from nnspec.tables.table import Line, ListedTable, Opened, Table
from nnspec.typing import Shape

_FIRST_ROW, _FIRST_LINE = re.compile(rb"\[\s*[\[{][^]}]*"), re.compile(rb"[\[{][^]}]*+[]}]")

Values = Iterator[tuple[int, Any]]
"""Rows with their numbers."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {quoted(twice)} twice")
    return found


_DECODER = json.JSONDecoder(
    parse_float=Figure, parse_int=Figure, parse_constant=Figure, object_pairs_hook=_object
)


def open_json(first: Chunk, rest: Iterator[Chunk], name: str, ends: Sequence[Wanted]) -> Opened:
    opening, _, after = first.data.strip().partition(b"\n")
    # Parsed values take many times the room of their text, so those of the first row are counted before.
    if row := (_FIRST_LINE if after else _FIRST_ROW).match(opening):
        limits.TABLE_COLUMNS.check(opening.count(b",", 0, row.end()) + 1, name)
    if after and _is_json(opening.decode()):
        lines = (line for chunk in chain([first], rest) for line in chunk.numbered())
        return _opened(name, ((at, _decode(line, name, at)) for at, line in lines if line.strip()), ends, ":")
    text = bytearray()
    for chunk in chain([first], rest):
        text += chunk.data
        limits.TEXT_BYTES.check(len(text), name)
    return open_document(text.decode(), name, ends, first.first_line)


def open_document(text: str, name: str, ends: Sequence[Wanted], first_line: int = 1) -> Opened:
    def opened(value: Any, place: str, own: Sequence[Wanted]) -> Opened:
        return _opened(place, enumerate(_rows(value, place, together(own)), 1), own, Table.row_word)

    value = _decode(text, name, first_line)
    if not _has_members(value, name, ends):
        return opened(value, name, ends)
    return Opened.of_members(
        [opened(_member(value, name, end), f"{name}:{end.key or end.name}", [end]) for end in ends]
    )


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        _DECODER.decode(text)
        return True
    return False


def _decode(text: str, name: str, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        limits.NESTING.check(limits.NESTING.most + 1, name)
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 2) : error.pos + 20].strip()
        cause = (
            f"{error.msg.lower()}, near {quoted(near)}" if text[error.pos :].strip() else "it is cut short"
        )
        raise FileError(
            f"{name}:{first_line + error.lineno - 1}: column {error.colno}: not JSON: {cause}"
        ) from error
    except ValueError as error:
        raise FileError(f"{name}: {error}") from error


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


def _rows(value: Any, name: str, wanted: Wanted) -> list[Any]:
    """A document's rows, each an object, a list or a single value."""
    if isinstance(value, dict) and value:
        tables = list(filter(_is_table, value.values()))
        if isinstance(names := value.get("columns"), list) and isinstance(rows := value.get("data"), list):
            if not all(
                isinstance(row, list) and len(row) == len(set(map(str, names))) == len(names) for row in rows
            ):
                raise InputError(
                    f"{name}: each row needs one value for each of the columns, whose names differ"
                )
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]  # pandas' `split`.
        if len(tables) == 1 and not value.keys() & (wanted.names or ()):  # Rows beside a schema or a count.
            return _rows(tables[0], name, wanted)
        if all(isinstance(column, list) for column in value.values()):
            return _from_columns({key: dict(enumerate(column, 1)) for key, column in value.items()}, name)
        if all(isinstance(column, dict) for column in value.values()):
            return _from_objects(value, name, wanted)
    if not isinstance(value, list):
        return [value]
    has_fractions = any(isinstance(cell, Figure) and "." in cell for cell in value[: wanted.size])
    is_one = (
        value and not isinstance(value[0], dict) and is_one_row(_shape(value, name), has_fractions, wanted)
    )
    return [value] if is_one else value


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], list | dict)


def _from_objects(value: dict[str, dict[str, Any]], name: str, wanted: Wanted) -> list[Any]:
    """pandas writes `{column: {row: cell}}` by default, and `{row: {column: cell}}` on request."""
    inner = {key for column in value.values() for key in column}
    if not all(map(str.isdigit, inner)):
        if all(map(str.isdigit, value)):
            return list(value.values())
        if len(inner) == len(value) > 1 and not wanted.names:
            raise InputError(f"{name}: its keys may name rows or columns; save it as a list of rows")
    return _from_columns(value, name)


def _from_columns(columns: dict[str, dict[Any, Any]], name: str) -> list[Any]:
    rows = list(dict.fromkeys(chain.from_iterable(columns.values())))
    for key, column in columns.items():
        if len(column) < len(rows):
            row = next(row for row in rows if row not in column)
            raise InputError(
                f"{name}: {quoted(key)} has no row {quoted(row)}; give it, as null if it is missing"
            )
    return [{key: column[row] for key, column in columns.items()} for row in rows]


def _shape(value: Any, name: str) -> Shape:
    shape = []
    while isinstance(value, list):
        shape.append(len(value))
        limits.NESTING.check(len(shape), name)
        value = value[0] if value else None
    return tuple(shape)


def _opened(name: str, values: Values, ends: Sequence[Wanted], row_word: str) -> Opened:
    def own(rows: Values, end: Wanted) -> Values:
        return ((number, _member(row, f"{name}{row_word}{number}", end)) for number, row in rows)

    if (first := next(values, None)) is None:
        raise InputError(f"{name}: holds no rows")
    values, wanted, shape = chain([first], values), together(ends), _shape(first[1], name)
    if _has_members(first[1], name, ends):
        copies = zip(tee(values, len(ends)), ends, strict=True)
        return Opened.of_members([_opened(name, own(rows, end), [end], row_word) for rows, end in copies])
    is_step = row_word != Table.row_word and len(wanted.axes) == 2 and shape == wanted.axes[1:]
    if not (wanted.is_free and shape) or is_step:
        return Opened([_table(name, values, row_word)])
    runs = groupby(values, lambda row: _shape(row[1], name))
    return Opened.of_runs(name, (_table(name, rows, row_word) for _, rows in runs), wanted)


def _table(name: str, values: Values, row_word: str) -> Table:
    first = next(values)
    shape, keys = _shape(first[1], name), list(first[1]) if isinstance(first[1], dict) else None
    if 0 in shape:
        raise InputError(f"{name}{row_word}{first[0]}: the row holds no values")

    def line(number: int, value: Any) -> Line:
        if isinstance(value, dict) != (keys is not None):
            raise InputError(f"{name}{row_word}{number}: rows must be all objects or all lists")
        if keys is not None:
            cells = [value.get(key) for key in keys]
        elif len(shape) > 1:
            cells = _flat(value, shape, f"{name}{row_word}{number}")
        else:
            cells = value if isinstance(value, list) else [value]
        return number, [cell if type(cell) is Figure else _text(cell) for cell in cells]

    table = ListedTable(name, (line(*value) for value in chain([first], values)), shape)
    table.row_word = row_word
    if keys is not None:
        table.set_header(list(map(_text, keys)))
    return table


def _flat(value: Any, shape: Shape, place: str) -> list[Any]:
    cells = [value]
    for length in shape:
        if not all(isinstance(cell, list) and len(cell) == length for cell in cells):
            raise InputError(f"{place}: its nested lists must all have the shape {list(shape)}")
        cells = list(chain.from_iterable(cells))
    return cells


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.encode(errors="replace").decode()  # JSON can spell half of a character.
    if isinstance(cell, list | dict):
        return "[...]" if isinstance(cell, list) else "{...}"
    return "" if cell is None else str(cell).lower()
