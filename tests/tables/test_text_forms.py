"""Text tables as people and programs save them give the numbers of the clean file, or say what is unclear."""

import numpy as np
import pytest
from table_files import as_if_large, saved, write

from nnspec import FileError, InputError
from nnspec.tables import read_rows

pytestmark = pytest.mark.usefixtures("either_parser")

X = [[1.5, -2.0, 3.0], [4.0, 0.25, 6.0]]
FORMS = {
    "no header": "1.5,-2,3\n4,0.25,6\n",
    "header": "a,b,c\n1.5,-2,3\n4,0.25,6\n",
    "no last line end": "1.5,-2,3\n4,0.25,6",
    "CRLF": "a,b,c\r\n1.5,-2,3\r\n4,0.25,6\r\n",
    "CR": "a,b,c\r1.5,-2,3\r4,0.25,6\r",
    "CRCRLF": "a,b,c\r\r\n1.5,-2,3\r\r\n4,0.25,6\r\r\n",
    "blank lines": "\na,b,c\n\n1.5,-2,3\n  \n,,\n4,0.25,6\n\n",
    "semicolons": "a;b;c\n1.5;-2;3\n4;0.25;6\n",
    "decimal commas": "a;b;c\n1,5;-2;3\n4;0,25;6\n",
    "decimal commas, no header": "1,5;-2;3\n4;0,25;6\n",
    "quoted decimal commas": 'a,b,c\n"1,5",-2,3\n4,"0,25",6\n',
    "tabs": "a a\tb\tc\n1.5\t-2\t3\n4\t0.25\t6\n",
    "bars": "a|b|c\n1.5|-2|3\n4|0.25|6\n",
    "aligned": "    a      b  c\n  1.5  -2     3\n  4     0.25  6 \n",
    "spaces after commas": "a, b, c\n1.5, -2, 3\n4 , 0.25 , 6\n",
    "savetxt": saved(np.savetxt, X).decode(),
    "savetxt with names": saved(np.savetxt, X, header="a b c", footer="end").decode(),
    "savetxt with a remark": saved(np.savetxt, X, header='5" disks\nmade by a script today').decode(),
    "many comments": "# a remark\n#\n" * 99 + "a,b,c\n1.5,-2,3\n4,0.25,6\n",
    "pandas index": ",a,b,c\n0,1.5,-2,3\n1,4,0.25,6\n",
    "pandas index, read and saved again": "Unnamed: 0,a,b,c\n0,1.5,-2,3\n1,4,0.25,6\n",
    "pandas header and index": ",0,1,2\n0,1.5,-2,3\n1,4,0.25,6\n",
    "R row numbers": '"a" "b" "c"\n"1" 1.5 -2 3\n"2" 4 0.25 6\n',
    "title": "Measurements, May 2024\n\na,b,c\n1.5,-2,3\n4,0.25,6\n",
    "a year as the title": "2024;;\na;b;c\n1.5;-2;3\n4;0.25;6\n",
    "settings above the header": "Samples,2\nRate,50\n\na,b,c\n1.5,-2,3\n4,0.25,6\n",
    "title from a sheet": "Measurements;;\n;;\na;b;c\n1,5;-2;3\n4;0,25;6\n",
    "quoted numbers": '"a","b","c"\n"1.5","-2","3"\n"4","0.25","6"\n',
    "trailing delimiter": "a,b,c,\n1.5,-2,3,\n4,0.25,6,\n",
    "empty first column": ",a,b,c\n,1.5,-2,3\n,4,0.25,6\n",
    "Excel's hint": "sep=;\na;b;c\n1.5;-2;3\n4;0.25;6\n",
    "a row commented out": "1.5,-2,3\n# 7,8,9\n4,0.25,6\n",
    "other spellings": "+15E-1,−2,3.\n004,.25,0.6e+1\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    assert read_rows(write(FORMS[form]), 3).input.tolist() == X


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings(encoding):
    path = write("größe;ort;b;c\r\n1,5;Zürich €;-2;3\r\n4;Köln;0,25;6\r\n", encoding=encoding)
    rows = read_rows(path, names=["größe", "b", "c"], keep="ort")
    assert (rows.input.tolist(), rows.kept) == (X, {"ort": ["Zürich €", "Köln"]})


@pytest.mark.parametrize("name", ["BMI", "MZ", "ID3"])
def test_a_name_that_starts_like_a_binary_format(name):
    assert read_rows(write(f"{name},b,c\n{FORMS['no header']}"), 3).input.tolist() == X


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
def test_a_chunk_may_end_inside_a_character(encoding):
    path = write("x,city\n" + "1,Oslo\n" * 9 + "2,東京\n", encoding=encoding)
    for size in range(60, 72):
        with as_if_large(chunk_bytes=size):
            assert read_rows(path, 1, keep="city").kept["city"][-1] == "東京"


def test_a_bom_before_a_number():
    assert read_rows(write(FORMS["no header"], encoding="utf-8-sig"), 3).input.tolist() == X


def test_text_that_begins_as_ascii_goes_on_as_utf8():
    text = "x,city\n" + "1,Oslo\n" * 100 + "2,Köln\n"
    with as_if_large(chunk_bytes=64):
        assert read_rows(write(text), 1, keep="city").kept["city"][-1] == "Köln"
        with pytest.raises(FileError, match=r"in\.csv: .*K\\xf6ln.* is not utf-8 .* save the file as UTF-8"):
            read_rows(write(text, encoding="cp1252"), 1, keep="city")


def test_a_column_may_turn_from_integers_to_fractions_late():
    assert read_rows(write("1,2\n" * 500 + "1.5,2\n"), 2).input[-1].tolist() == [1.5, 2]


def test_truth_values():
    assert read_rows(write("a,b\nTrue,2\nFALSE,3\n"), 2).input.tolist() == [[1, 2], [0, 3]]


def test_labels_may_hold_delimiters_quotes_line_ends_and_hashes():
    rows = read_rows(
        write('id,x\n"a,b",1\n"say ""hi""",2\n"two\nlines",3\n#4,4\n#five,5\n6",6\n'), 1, keep="id"
    )
    assert rows.input.ravel().tolist() == [1, 2, 3, 4, 5, 6]
    assert rows.kept["id"] == ["a,b", 'say "hi"', "two\nlines", "#4", "#five", '6"']


@pytest.mark.parametrize(
    ("text", "message", "readings"),
    [
        ("0,1\n1,0\n", "--no-header or --header", {False: [[0, 1], [1, 0]], True: [[1, 0]]}),
        ("0,1\n0.5,2.0\n", "--no-header or --header", {False: [[0, 1], [0.5, 2]], True: [[0.5, 2]]}),
        ("0,1\n0.5,0.25\n", "--no-header or --header", {False: [[0, 1], [0.5, 0.25]], True: [[0.5, 0.25]]}),
    ],
)
def test_a_first_row_that_may_be_pandas_numbering(text, message, readings):
    with pytest.raises(InputError, match=message):
        read_rows(write(text), 2)
    assert {header: read_rows("in.csv", 2, header=header).input.tolist() for header in readings} == readings


def test_a_header_of_years_is_not_taken_for_data():
    path = write("id,2023,2024\n1,5,6\n2,7,8\n")
    with pytest.raises(InputError, match=r"in\.csv:1: column 1: 'id' .* --header"):
        read_rows(path, columns="2-3")
    assert read_rows(path, columns="2-3", header=True).input.tolist() == [[5, 6], [7, 8]]
    assert read_rows(path, names=["2024", "2023"]).input.tolist() == [[6, 5], [8, 7]]


@pytest.mark.parametrize(("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)])
def test_a_mark_that_may_group_thousands(cell, point, comma):
    with pytest.raises(InputError, match="--decimal"):
        read_rows(write(f"a;b\n{cell};5\n"), 2)
    assert [read_rows("in.csv", 2, decimal=mark).input[0, 0] for mark in ".,"] == [point, comma]


def test_thousands_are_read_once_the_mark_is_stated():
    with pytest.raises(InputError, match=r"in\.csv:3: .* '1,250' may have .* give the decimal mark"):
        read_rows(write('a,b\n0.5,"12,500.5"\n1.5,"1,250"\n'), 2)
    assert read_rows("in.csv", 2, decimal=".").input.tolist() == [[0.5, 12500.5], [1.5, 1250]]


def test_between_semicolons_a_late_mark_is_not_guessed():
    start = "a;b\n" + "1;2\n" * 200
    for cell in ("2,5", "2.5"):
        assert read_rows(write(f"{start}{cell};3\n"), 2).input[-1].tolist() == [2.5, 3]
    with pytest.raises(InputError, match=r"in\.csv:202: column 1 .* '1\.234' may have a decimal mark"):
        read_rows(write(f"{start}1.234;3\n"), 2, drop_missing=True)


def test_unquoted_commas_in_numbers_are_not_taken_for_row_numbers():
    with pytest.raises(InputError, match="the row has 3 cells, but the header has 2"):
        read_rows(write("x,y\n1,234.5,3\n2,500.25,4\n"), names=["x", "y"])


@pytest.mark.parametrize("start", ["a,b\n1,\n", "\n1,NA\n"])
def test_words_below_the_first_row_of_data_are_no_header(start):
    with pytest.raises(InputError, match=r"in\.csv:[23]: "):
        read_rows(write(f"{start}none given,unknown\n1,2\n3,4\n"), 2)


def test_one_column_with_decimal_commas():
    with pytest.raises(InputError, match=r"has 2 columns.* or give --decimal ,"):
        read_rows(write("1,5\n2,25\n"), 1)
    assert read_rows("in.csv", 1, decimal=",").input.tolist() == [[1.5], [2.25]]


def test_an_unusual_delimiter():
    assert read_rows(write("1.5:-2:3\n4:0.25:6\n"), 3, delimiter=":").input.tolist() == X
    with pytest.raises(InputError, match="--delimiter"):
        read_rows("in.csv", 3)
    with pytest.raises(InputError, match="--delimiter takes one sign"):
        read_rows("in.csv", 3, delimiter="::")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n", "holds no rows"),
        (" \n\n", "holds no rows"),
        ("", "the file is empty"),
        ('a,b\n1,2\n"3,4\n5,6\n', r"in\.csv:3: .* a quote is never closed"),
        ('a,b\n1,2\n"3"4,5\n', r"in\.csv:3: .* check its quotes"),
        ("id,a,b\np,1,2\nq,3,4\nTotal,4,6\n", r"in\.csv:4: the last row, 'Total', sums up"),
        ("a,b\n" + "1,2\n" * 200 + "3,\0\n", r"in\.csv:202: holds a NUL"),
        (b"\x1f\x8b\x08", "cut short"),
        (b"\xd0\xcf\x11\xe0", "old or encrypted Excel"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("\n<!DOCTYPE html>\n<p>1,2", "a web page"),
        (b"BZh91AY&SY\0\1", "packed with bzip2"),
        ("a,b\n1,2\n3", "the row has 1 cell"),
        ("```csv\na,b\n1,2\n```\n", "it ends with '```'"),
        ("[[1, 2], [3", "it is cut short"),
        (bytes(range(256)), "not text"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_refusals(content, message):
    with pytest.raises((InputError, FileError), match=message):
        read_rows(write(content), names=["a", "b"])


@pytest.mark.parametrize("spelling", ["%g", "%.17g"])
def test_a_first_row_of_sine_and_cosine_is_never_lost(spelling):
    angles = np.arange(50) / 10
    write(saved(np.savetxt, np.column_stack([np.sin(angles), np.cos(angles)]), fmt=spelling, delimiter=","))
    with pytest.raises(InputError, match="--no-header or --header"):
        read_rows("in.csv", 2)
    assert len(read_rows("in.csv", 2, header=False).input) == 50


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("id,a,b\n# 1,1,2\n# 2,3,4\n", 2),
        ("id,a,b\n# 1,1,2\n2,3,4\n", 2),
        ("# 1,1,2\nx,3,4\n", 1),
        ("id,a,b\nx,1,2\n#,3,4\n", 3),
        ("id,a,b\nx,1,2\n# rose,NA,NA\n", 3),
        ("id,a,b\n" + "x,1,2\n" * 200 + "# 2,3,4\n", 202),
    ],
    ids=range(6),
)
def test_a_comment_that_may_be_a_row(text, line):
    with pytest.raises(InputError, match=rf"in\.csv:{line}: .* may begin a comment or a row"):
        read_rows(write(text), columns="2-3", drop_missing=True)


@pytest.mark.parametrize("text", ["1.5\n-2\n3\n", "value\n1.5\n-2\n\n3", ",0\n0,1.5\n1,-2\n2,3\n"])
def test_one_row_with_a_value_on_each_line(text):
    assert read_rows(write(text), 3).input.tolist() == X[:1]
    assert read_rows("in.csv", 1).input.tolist() == [[1.5], [-2], [3]]
    for size, count in ((2, "more"), (4, "fewer")):
        with pytest.raises(InputError, match=f"1 column with {count} values in all than the {size}"):
            read_rows("in.csv", size)


def test_a_missing_value_does_not_move_the_others_up():
    with pytest.raises(InputError, match="more values"):
        read_rows(write("1\nNA\n3\n"), 2, drop_missing=True)


def test_rows_with_an_empty_column_are_not_one_row():
    with pytest.raises(InputError, match="has 1 column"):
        read_rows(write("1,\n3,\n"), 2)


def test_a_row_with_a_gap_is_no_title():
    rows = read_rows(
        write("p,1,NA\nq,unknown,unknown\nr,3,4\n"), columns="2-3", header=False, drop_missing=True
    )
    assert rows.dropped == 2
    with pytest.raises(InputError, match=r"in\.csv:1: column 3"):
        read_rows("in.csv", columns="2-3")
