"""How large a Parquet file's row groups are once unpacked.

polars does not tell. It allocates whatever a page asks for, and ends the whole process if that fails, so the
footer and the pages' headers are read here first. parquet.thrift defines them, in Thrift's compact protocol.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from nnspec import limits

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
# The numbers of fields, by the struct that they belong to.
_FILE_SCHEMA, _FILE_ROW_GROUPS = 2, 4
_GROUP_COLUMNS, _GROUP_ROWS = 1, 3
_CHUNK_METADATA = 3
_COLUMN_BYTES, _COLUMN_DATA_START, _COLUMN_DICTIONARY_START = 7, 9, 11
_PAGE_UNPACKED_BYTES, _PAGE_BYTES, _PAGE_KINDS = 2, 3, (5, 7, 8)
_KIND_VALUES = 1

Struct = dict[int, Any]


class RowGroup(NamedTuple):
    rows: int
    bytes: int


def row_groups(path: Path, name: str) -> list[RowGroup]:
    with path.open("rb") as file:
        end = file.seek(-8, os.SEEK_END)
        length = int.from_bytes(file.read(4), "little")
        if file.read() != b"PAR1" or length > end:
            raise ValueError("its end is missing")
        thrift, groups = _Thrift(file, name), []
        try:
            file.seek(end - length)
            for number, group in enumerate(thrift.struct()[_FILE_ROW_GROUPS], 1):
                size = 0
                for chunk in group[_GROUP_COLUMNS]:
                    for page_size in _page_sizes(thrift, chunk[_CHUNK_METADATA], end):
                        size += page_size
                        limits.ARRAY_BYTES.check(size, f"{name}: row group {number}, unpacked")
                if not 0 <= group[_GROUP_ROWS] <= size // 8:
                    raise ValueError(f"row group {number} has more rows than values")
                groups.append(RowGroup(group[_GROUP_ROWS], size))
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError("it is damaged") from error
    return groups


def _page_sizes(thrift: "_Thrift", column: Struct, file_end: int) -> Iterator[int]:
    start = column.get(_COLUMN_DICTIONARY_START) or column[_COLUMN_DATA_START]
    if not 0 <= start <= (end := start + column[_COLUMN_BYTES]) <= file_end:
        raise ValueError("a column lies outside the file")
    while start < end:
        thrift.file.seek(start)
        page = thrift.struct()
        counts = [page[kind][_KIND_VALUES] for kind in _PAGE_KINDS if kind in page]
        if min(page[_PAGE_BYTES], page[_PAGE_UNPACKED_BYTES], *counts) < 0:
            raise ValueError("a page has a negative size")
        start = thrift.file.tell() + page[_PAGE_BYTES]
        # Repeated values take next to no room in a file, but each takes eight bytes when it is read.
        yield max(page[_PAGE_UNPACKED_BYTES], 8 * sum(counts))


class _Thrift:
    """Reads structs, lists and integers, and passes over the rest. The file's end raises an `IndexError`."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.file, self._read, self._name = file, file.read, name

    def struct(self, depth: int = 1) -> Struct:
        fields, number = {}, 0
        while head := self._read(1)[0]:
            number = number + (head >> 4) if head >> 4 else self._integer()
            if (kind := head & 15) not in (_TRUE, _FALSE):  # Whose kind is all their value.
                fields[number] = self._value(kind, depth, is_schema=(depth, number) == (1, _FILE_SCHEMA))
        return fields

    def _value(self, kind: int, depth: int, is_schema: bool = False) -> Any:
        if _I16 <= kind <= _I64:
            return self._integer()
        if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY):
            length = self._unsigned() if kind == _BINARY else 8 if kind == _DOUBLE else 1
            self.file.seek(length - 1, os.SEEK_CUR)
            self._read(1)[0]
            return None
        limits.NESTING.check(depth, self._name)
        if kind == _STRUCT:
            return self.struct(depth + 1)
        if kind not in (_LIST, _SET):
            raise ValueError("it is damaged")
        head = self._read(1)[0]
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
            byte = self._read(1)[0]
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("it is damaged")
