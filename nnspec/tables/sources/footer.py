"""How large a Parquet file's row groups are once unpacked.

polars does not tell, and ends the whole process when memory runs out, so the footer is read here first. It is a
`FileMetaData` of parquet.thrift, in Thrift's compact protocol.
"""

import os
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from nnspec import limits

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
# Field numbers: in the file, in a row group, in a column chunk, and in the chunk's metadata.
_SCHEMA, _ROW_GROUPS = 2, 4
_COLUMNS, _ROWS = 1, 3
_METADATA = 3
_VALUES, _UNPACKED_BYTES, _PACKED_BYTES, _DATA_START, _DICTIONARY_START = 5, 6, 7, 9, 11


class RowGroup(NamedTuple):
    rows: int
    bytes: int


def row_groups(path: Path, name: str) -> list[RowGroup]:
    with path.open("rb") as file:
        end = file.seek(-8, os.SEEK_END)
        length = int.from_bytes(file.read(4), "little")
        if file.read() != b"PAR1" or length > end:
            raise ValueError("its end is missing")
        limits.TEXT_BYTES.check(length, f"{name}: its footer")
        file.seek(end - length)
        footer = _Thrift(file.read(length), name)
    try:
        described = footer.struct(depth=1)[_ROW_GROUPS]
        groups = [
            RowGroup(int(group[_ROWS]), sum(_size(chunk[_METADATA], end) for chunk in group[_COLUMNS]))
            for group in described
        ]
    except (StopIteration, LookupError, TypeError) as error:
        raise ValueError("its footer is damaged") from error
    for number, group in enumerate(groups, 1):
        if not 0 <= group.rows <= group.bytes:
            raise ValueError(f"row group {number} has more rows than values")
        limits.ARRAY_BYTES.check(group.bytes, f"{name}: row group {number}, unpacked")
    return groups


def _size(column: dict[int, Any], end: int) -> int:
    start = column[_DICTIONARY_START if _DICTIONARY_START in column else _DATA_START]
    if not 0 <= start <= start + column[_PACKED_BYTES] <= end:
        raise ValueError("a column lies outside the file")
    # Repeated values take next to no room in a file, but each takes eight bytes when it is read.
    return int(max(column[_UNPACKED_BYTES], 8 * column[_VALUES], 0))


class _Thrift:
    """Reads structs, lists and integers, and passes over the rest."""

    def __init__(self, data: bytes, name: str) -> None:
        self._bytes, self._name = iter(data), name

    def struct(self, depth: int) -> dict[int, Any]:
        fields, number = {}, 0
        while head := next(self._bytes):
            number = number + (head >> 4) if head >> 4 else self._integer()
            if (kind := head & 15) not in (_TRUE, _FALSE):  # Whose kind is all their value.
                fields[number] = self._value(kind, depth, is_schema=(depth, number) == (1, _SCHEMA))
        return fields

    def _value(self, kind: int, depth: int, is_schema: bool = False) -> Any:
        if _I16 <= kind <= _I64:
            return self._integer()
        if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY):
            length = self._unsigned() if kind == _BINARY else 8 if kind == _DOUBLE else 1
            return length and next(islice(self._bytes, length - 1, None))
        limits.NESTING.check(depth, self._name)
        if kind == _STRUCT:
            return self.struct(depth + 1)
        if kind not in (_LIST, _SET):
            raise ValueError("its footer is damaged")
        head = next(self._bytes)
        count = head >> 4 if head >> 4 < 15 else self._unsigned()
        if is_schema:
            limits.TABLE_COLUMNS.check(count - 1, self._name)
        return [self._value(head & 15, depth + 1) for _ in range(count)]

    def _integer(self) -> int:
        zigzag = self._unsigned()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def _unsigned(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = next(self._bytes)
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("its footer is damaged")
