"""A table past a limit is refused before it is unpacked or split into cells."""

import gzip
import tracemalloc

import numpy as np
import polars as pl
import pytest
from table_files import as_if_large, npy_header, parquet, saved, write, xlsx, xlsx_of_xml, zipped

from nnspec import LimitError, limits
from nnspec.tables import read_rows
from nnspec.tables.sources.parquet_sizes import row_groups

WIDE = b"1," * limits.TABLE_COLUMNS.most + b"1"
SPARSE_ROWS = "".join(f'<row r="{n}"><c r="AZZ{n}"><v>1</v></c></row>' for n in range(1, 75_000))


@pytest.mark.parametrize(
    ("name", "content", "unit"),
    [
        ("in.csv", WIDE, "columns"),
        ("in.json", b"[[%b]]" % WIDE, "columns"),
        ("in.jsonl", b"[%b]\n[1]" % WIDE, "columns"),
        ("in.json", b"[" * 50_000, "levels of nesting"),
        ("in.json", b"[" * 40 + b"]" * 40, "levels of nesting"),
        ("in.npy", npy_header((1, 10**9)), "values a row"),
        ("in.npy", npy_header((1,) * 10), "axes"),
        ("in.npz", zipped({"x.npy": npy_header((10**12, 1))}), "bytes of arrays"),
        ("in.xlsx", xlsx_of_xml(SPARSE_ROWS), "cells in a sheet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_at_the_real_limits(name, content, unit):
    write(content, name)
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=f"{unit}; the limit is"):
            read_rows(name)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        ("in.csv", b"1\n" + b"1" * 50_000, "LINE_BYTES"),
        ("in.csv", b"1\n2\n" + b'"a\n",' * 10_000, "LINE_BYTES"),
        ("in.json", b"[1%b]" % (b" " * 50_000), "TEXT_BYTES"),
        ("in.txt", b"[1%b]" % (b"\n" * 50_000), "TEXT_BYTES"),
        ("in.xlsx", xlsx(s=[["x" * 30_000]]), "TEXT_BYTES"),
        ("in.npz", saved(np.savez_compressed, x=np.zeros(10_000)), "ARRAY_BYTES"),
        ("in.csv.gz", gzip.compress(b"1\n" * 50_000), "ARRAY_BYTES"),
        ("in.parquet", parquet({"repeated": np.zeros(10_000)}), "ARRAY_BYTES"),
        ("in.parquet", parquet({"text": ["0" * 50_000]}, statistics=False), "ARRAY_BYTES"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_at_lowered_limits(monkeypatch, name, content, limit):
    monkeypatch.setattr(limits, limit, limits.Limit(30_000, "of them"))
    monkeypatch.setattr(pl, "scan_parquet", None)
    with (
        as_if_large(chunk_bytes=4096, polars=False),
        pytest.raises(LimitError, match="of them; the limit is"),
    ):
        read_rows(write(content, name))


def test_a_late_line_with_too_many_columns_never_reaches_polars(monkeypatch):
    monkeypatch.setattr(pl, "read_csv", None)
    with pytest.raises(LimitError, match=r"in\.csv:201: 2,000,001 columns"):
        read_rows(write(b"1\n" * 200 + WIDE + b"\n"))


def test_parquet_columns(monkeypatch):
    monkeypatch.setattr(limits, "TABLE_COLUMNS", limits.Limit(2, "columns"))
    assert read_rows(write(parquet({"a": [1], "b": [2]}), "in.parquet")).input.tolist() == [[1, 2]]
    with pytest.raises(LimitError, match="3 columns"):
        read_rows(write(parquet({"a": [1], "b": [2], "c": [3]}), "in.parquet"))


def test_row_groups_are_measured_as_they_unpack(tmp_path):
    write(parquet({"a": np.zeros(3000), "b": np.ones(3000)}, row_group_size=1000), "in.parquet")
    groups = row_groups(tmp_path / "in.parquet", "")
    assert [group.rows for group in groups] == [1000] * 3
    assert all(16_000 <= group.bytes < 17_000 for group in groups)
