"""Results are exact, do not depend on blocks, and keep users' text as text."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from table_files import as_if_large

from nnspec import FileError, InputError
from nnspec.tables.results import Results, file_format, spool, text, write_file, write_stream

FORMATS = ["csv", "tsv", "json", "jsonl", "npy", "npz", "parquet", "xlsx"]
TEXTS = [
    "=1+1",
    "+1",
    "-A1",
    "@SUM(A1)",
    "-2+3",
    '=HYPERLINK("x";"y")',
    "a,=1",
    "a;=1",
    "a\t=1",
    "a\n=1",
    "é %s",
]


def written(format, *blocks):
    write_stream(blocks, buffer := io.BytesIO(), format)
    return buffer.getvalue()


def cells(format, data):
    """The header and the rows, as the usual library for the format reads them."""
    if format == "xlsx":
        return [list(row) for row in openpyxl.load_workbook(io.BytesIO(data)).active.values]
    if format == "parquet":
        frame = pl.read_parquet(data)
        return [frame.columns, *map(list, frame.rows())]
    return list(
        csv.reader(io.StringIO(data.decode(), newline=""), delimiter="," if format == "csv" else "\t")
    )


def output(format, data):
    if format == "json":
        return json.loads(data)["output"]
    if format == "jsonl":
        return [json.loads(line)["output"] for line in data.splitlines()]
    if format in ("npy", "npz"):
        loaded = np.load(io.BytesIO(data))
        return loaded if format == "npy" else loaded["output"]
    return [[float(cell) for cell in row] for row in cells(format, data)[1:]]


def awkward_numbers(dtype, count):
    """Random bits, numbers of everyday size, and the edges of each power of two and of ten."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    powers = [2.0**n for n in range(info.minexp - info.nmant, info.maxexp)] + [
        10.0**n for n in range(-30, 30)
    ]
    edges = np.array(powers, dtype)
    values = np.concatenate([
        np.array([0.0, -0.0, info.max], dtype),
        np.array([0x15AE43FD], np.uint32).view(np.float32).astype(dtype),
        np.frombuffer(rng.bytes(count * info.bits // 8), dtype),
        (rng.normal(size=count) * 10.0 ** rng.integers(-8, 18, count)).astype(dtype),
        *(edges, np.nextafter(edges, dtype(0)), -edges),
    ])  # fmt: skip
    values = values[np.isfinite(values)]
    return values[: len(values) // 4 * 4].reshape(-1, 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("format", FORMATS)
def test_every_bit_reads_back(format, dtype):
    values = awkward_numbers(dtype, 3000)[: 300 if format == "xlsx" else None]
    found = output(format, written(format, Results({"output": values})))
    assert np.array(found, np.float64).astype(dtype).tobytes() == values.tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("format", "width"), [("csv", 1), ("tsv", 3), ("csv", 40)])
def test_a_number_has_the_same_text_in_small_and_large_results(monkeypatch, dtype, format, width):
    values = awkward_numbers(dtype, 10_000).reshape(-1, 1)
    values = values[~np.isin(np.abs(values[:, 0]), text.ODD_FLOAT32)]  # Their blocks never go to polars.
    values = values[len(values) % width :].reshape(-1, width)
    texts = []
    for many in (0, 10**12):
        monkeypatch.setattr(text, "MANY_VALUES", many)
        texts.append(written(format, Results({"output": values})).splitlines())
    assert [pair for pair in zip(*texts, strict=True) if pair[0] != pair[1]] == []


@pytest.mark.parametrize("format", [*FORMATS, "table"])
def test_blocks_leave_no_trace(monkeypatch, format):
    monkeypatch.setattr(spool, "_MOST_IN_MEMORY", 500)
    values = np.random.default_rng(1).normal(size=(260, 2, 3))

    def block(start, stop):
        rows = values[start:stop]
        if format == "npy":
            return Results({"output": rows})
        kept = {"id": [f"row {number}" for number in range(start, stop)]}
        return Results(
            {"input": -rows, "output": rows}, kept=kept, winners={"class": rows[:, 0].argmax(axis=1).tolist()}
        )

    whole = written(format, block(0, 260))
    with as_if_large(block_values=40):
        parts = written(format, block(0, 1), block(1, 199), block(199, 257), block(257, 258), block(258, 260))
    if format in ("parquet", "xlsx"):
        whole, parts = cells(format, whole), cells(format, parts)
    assert parts == whole


def with_texts():
    count = len(TEXTS)
    return Results({"output": -np.eye(count)}, {"output": TEXTS}, {"=id": TEXTS}, {"class": TEXTS})


@pytest.mark.parametrize("format", ["csv", "tsv"])
def test_no_text_cell_starts_like_a_formula(format):
    header, *rows = cells(format, written(format, with_texts()))
    guarded = ["'" + each for each in TEXTS[:6]] + TEXTS[6:]
    assert header == ["'=id", *guarded, "class"]
    assert [row[0] for row in rows] == [row[-1] for row in rows] == guarded
    assert rows[0][1] == "-1.0"


def test_kept_negative_numbers_stay_numbers():
    block = Results({"output": np.zeros((3, 1))}, kept={"x": ["-5", "-73.5", "-1e-05"]})
    assert written("csv", block) == b"x,output[0]\n-5,0.0\n-73.5,0.0\n-1e-05,0.0\n"


def test_a_workbook_has_text_cells_and_no_formula():
    data = written("xlsx", with_texts())
    sheet = openpyxl.load_workbook(io.BytesIO(data)).active
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}
    assert [row[0] for row in cells("xlsx", data)] == ["=id", *TEXTS]


def test_other_formats_keep_text_as_it_is():
    block = with_texts()
    assert json.loads(written("json", block))["=id"] == TEXTS
    assert [json.loads(line)["class"] for line in written("jsonl", block).splitlines()] == TEXTS
    assert pl.read_parquet(written("parquet", block))["=id"].to_list() == TEXTS
    assert np.load(io.BytesIO(written("npz", block)))["=id"].tolist() == TEXTS


def test_a_terminal_gets_no_control_characters():
    block = Results({"output": np.zeros((1, 1))}, {"output": ["\x1b[2J"]}, {"id": ["a\nb\x07"]})
    assert written("table", block).decode().split() == ["row", "id", r"\x1b[2J", "1", r"a\nb\x07", "0"]


def test_names_that_clash_are_told_apart():
    block = Results(
        {"output": np.zeros((1, 2))}, {"output": ["class", "b"]}, {"class": ["x"]}, {"class": [1]}
    )
    assert written("csv", block) == b"kept.class,output[class],output[b],class\nx,0.0,0.0,1\n"


@pytest.mark.parametrize(("format", "empty"), [("csv", ""), ("parquet", None), ("xlsx", None)])
def test_gradients_over_all_rows_stand_in_the_first(format, empty):
    block = Results({"output": np.zeros((2, 1))}, gradients={"a.bias.grad": np.array([0.5, 2.5])})
    header, first, second = cells(format, written(format, block))
    assert header == ["output[0]", "a.bias.grad[0]", "a.bias.grad[1]"]
    assert (list(map(float, first)), second[1:]) == ([0, 0.5, 2.5], [empty, empty])


@pytest.mark.parametrize(
    ("format", "block", "message"),
    [
        ("npy", Results({"output": np.zeros((1, 1))}, kept={"id": ["a"]}), "holds the output alone"),
        ("xlsx", Results({"output": np.zeros((1 << 20, 1))}), "larger than an Excel sheet"),
        ("xlsx", Results({"output": np.zeros((1, 16_385))}), "larger than an Excel sheet"),
        (
            "xlsx",
            Results({"output": np.zeros((1, 1))}, kept={"id": ["a" * 32_768]}),
            "longer than an Excel cell",
        ),
    ],
)
def test_what_a_format_cannot_hold_is_refused(format, block, message):
    with pytest.raises(InputError, match=message):
        written(format, block)


@pytest.mark.parametrize("fault", [InputError("bad row"), KeyboardInterrupt()])
@pytest.mark.parametrize("format", FORMATS)
def test_a_failure_halfway_leaves_the_old_file_and_nothing_else(format, fault):
    def blocks():
        yield Results({"output": np.zeros((5000, 2))})
        raise fault

    (old := Path("old")).write_bytes(b"precious")
    for path in (old, Path("new")):
        with pytest.raises(type(fault)):
            write_file(blocks(), path, format)
    assert (list(Path().iterdir()), old.read_bytes()) == ([old], b"precious")


def test_the_suffix_names_the_format():
    assert (file_format(Path("a.PARQUET")), file_format(Path("a.txt"), "json")) == ("parquet", "json")
    with pytest.raises(FileError, match="cannot tell the format"):
        file_format(Path("a.txt"))
    with pytest.raises(FileError, match="contradicts --format json"):
        file_format(Path("a.csv"), "json")
