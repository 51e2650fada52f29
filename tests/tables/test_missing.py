"""A cell without a finite number is an error that says where it is, unless its row may be dropped."""

import re

import numpy as np
import pytest
from table_files import as_if_large, parquet, saved, write, xlsx

from nnspec import InputError
from nnspec.tables import Feed, Options, Reader, Wanted, read_rows

BAD_CELLS = [
    "",
    " ",
    "NA",
    "#N/A",
    "#DIV/0!",
    "nan",
    "-inf",
    "1e999",
    "1_0",
    "0x1f",
    "5 kg",
    "(3)",
    "1e",
    "--1",
]


@pytest.mark.parametrize("cell", BAD_CELLS)
@pytest.mark.parametrize("column", [0, 1])
def test_a_bad_cell(either_parser, cell, column):
    row = ["3", "3"]
    row[column] = cell
    path = write(f"Title\n\na,b\n1,2\n\n{','.join(row)}\n5,6\n")
    with pytest.raises(
        InputError, match=rf"^in\.csv:6: column {column + 1} \('{'ab'[column]}'\): .*--drop-missing"
    ):
        read_rows(path, 2)
    rows = read_rows(path, 2, drop_missing=True)
    assert (rows.input.tolist(), rows.dropped) == ([[1, 2], [5, 6]], 1)


@pytest.mark.parametrize("first", ["#N/A,2", "NA,NA", ",2"])
def test_a_bad_first_row_is_neither_a_comment_nor_a_header(either_parser, first):
    with pytest.raises(InputError, match=r"in\.csv:1: column 1: "):
        read_rows(write(f"{first}\n3,4\n5,6\n"), 2)


def test_a_short_row_counts_even_if_the_wanted_cells_are_there(either_parser):
    path = write("a,b,c\n1,2,3\n4,5\n7,8,\n")
    with pytest.raises(InputError, match=r"in\.csv:3: column 3 \('c'\): the row has 2 cells"):
        read_rows(path, columns="a")
    assert read_rows(path, columns="a", drop_missing=True).input.tolist() == [[1], [7]]


@pytest.mark.parametrize(
    ("row", "message"), [("4;5;6", "the row has 3 cells"), ("4,5;6", "'4,5' is not a number with '.'")]
)
def test_rows_that_lack_nothing_are_not_dropped(either_parser, row, message):
    with pytest.raises(InputError, match=rf"in\.csv:4: .*{message}"):
        read_rows(write(f"a;b\n1.5;2\n2;3\n{row}\n"), 2, drop_missing=True)


def test_an_empty_cell_in_a_single_column(either_parser):
    with pytest.raises(InputError, match=r"in\.csv:3: .* the cell is empty"):
        read_rows(write('a\n1\n""\n2\n'), 1)


def test_a_number_too_large_for_float32(either_parser):
    with pytest.raises(InputError, match=r"in\.csv:2: column 1: '1e39' is not a finite float32"):
        list(
            Reader([Feed((write("1\n1e39\n"),), (Wanted((1,), dtype=np.dtype(np.float32)),))], [], Options())
        )


def test_dropping_keeps_inputs_targets_and_kept_text_together(either_parser):
    write("y\n10\n20\nNA\n40\n", "t.csv")
    rows = read_rows(write("id,x\np,1\nq,\nr,3\ns,4\n"), 1, target="t.csv", keep="id", drop_missing=True)
    assert (rows.input.tolist(), rows.target.tolist()) == ([[1], [4]], [[10], [40]])
    assert (rows.kept, rows.dropped) == ({"id": ["p", "s"]}, 2)


def test_a_missing_class_is_dropped_but_a_misspelt_one_is_not(either_parser):
    options = {"target": "y", "classes": ["yes", "no"], "drop_missing": True}
    assert read_rows(write("x,y\n1,yes\n2,\n3,NA\n"), 1, **options).dropped == 2
    with pytest.raises(InputError, match="did you mean 'yes'"):
        read_rows(write("x,y\n1,yes\n2,yess\n"), 1, **options)


def test_no_row_is_left():
    with pytest.raises(InputError, match="no row is left"):
        read_rows(write("a,b\n1,\n2,\n"), 2, drop_missing=True)


@pytest.mark.parametrize(
    ("name", "content", "place"),
    [
        ("in.json", '[{"a": 1, "b": 2}, {"a": 3}]', "in.json: row 2: column 2 ('b')"),
        ("in.json", "[[1, 2], [3, NaN]]", "in.json: row 2: column 2"),
        ("in.jsonl", "[1, 2]\n\n[3, null]\n", "in.jsonl:3: column 2"),
        ("in.npy", saved(np.save, [[1, 2], [3, np.inf]]), "in.npy: row 2: column 2"),
        ("in.npz", saved(np.savez, x=[[1, 2], [3, np.nan]]), "in.npz:x: row 2: column 2"),
        ("in.parquet", parquet({"a": [1, 3], "b": [2, None]}), "in.parquet: row 2: column 2 ('b')"),
        ("in.xlsx", xlsx(s=[["a", "b"], [1, 2], [], [3, "#N/A"]]), "in.xlsx:s: row 4: column 2 ('b')"),
    ],
    ids=lambda value: value[:8] if isinstance(value, str) else "",
)
def test_other_formats(name, content, place):
    with pytest.raises(InputError, match=re.escape(place + ": ")):
        read_rows(write(content, name), 2)
    assert read_rows(name, 2, drop_missing=True).input.tolist() == [[1, 2]]


@pytest.mark.parametrize("polars", [False, True])
@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8", "\r\n"), ("utf-16", "\r")])
def test_the_place_is_right_after_many_chunks(polars, encoding, end):
    unusual = {100: "", 200: "# a remark", 300: f'"two{end}lines",1,2'}
    lines = ["id,a,b", *(unusual.get(number % 400, f"é{number},1,2") for number in range(1500))]
    before = end.join(lines) + end
    write(before + end.join(["x,1,oops", "x,1,2"]), encoding=encoding)
    with as_if_large(997, 500, polars), pytest.raises(InputError) as caught:
        read_rows("in.csv", names=["a", "b"])
    assert str(caught.value).startswith(f"in.csv:{before.count(end) + 1}: column 3 ('b'): 'oops'")


def test_the_place_is_right_deep_inside_a_large_file():
    write(b"a,b\n" + b"0.123456789012345,0.123456789012345\n" * 500_000 + b"1,\n3,4\n")
    with pytest.raises(InputError, match=r"in\.csv:500002: column 2 \('b'\): the cell is empty"):
        read_rows("in.csv", 2)


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_the_row_is_right_after_many_blocks(suffix):
    x = np.ones((1000, 2))
    x[876, 1] = np.nan
    content = (
        saved(np.save, x) if suffix == "npy" else parquet({"a": x[:, 0], "b": x[:, 1]}, row_group_size=300)
    )
    with as_if_large(block_values=100), pytest.raises(InputError, match="row 877: column 2"):
        read_rows(write(content, f"in.{suffix}"), 2)
