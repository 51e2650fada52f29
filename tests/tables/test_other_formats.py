"""JSON, Parquet, Excel and NumPy files."""

import datetime
import decimal
import gzip
import io

import numpy as np
import polars as pl
import pytest
from table_files import members, parquet, saved, write, xlsx, xlsx_of_xml, zipped

from nnspec import FileError, InputError, NnspecError
from nnspec.tables import read_rows

X = [[1.5, -2.0], [3.0, 0.25]]
NAMES = ["a", "b"]


@pytest.mark.parametrize(
    "text",
    [
        "[[1.5, -2], [3, 0.25]]",
        '[{"b": -2, "a": 1.5, "note": {"x": []}}, {"a": "3", "b": 25e-2}]',
        '{"b": [-2, 0.25], "a": [1.5, 3]}',
        '{"input": [[1.5, -2], [3, 0.25]], "output": [[0], [1]]}',
        '{"rows": [[1.5, -2], [3, 0.25]]}',
        '{"count": 2, "rows": [{"a": 1.5, "b": -2}, {"a": 3, "b": 0.25}]}',
        "[1.5, -2]\n\n[3, 0.25]\n",
        '{"b": -2, "a": 1.5}\r\n{"a": 3, "b": 0.25}',
    ],
)
@pytest.mark.parametrize(("name", "encoding"), [("in.json", "utf-8-sig"), ("in.txt", "utf-16")])
def test_json(text, name, encoding):
    assert read_rows(write(text, name, encoding), names=NAMES).input.tolist() == X


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table", "values"])
def test_json_from_pandas(orient):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=NAMES)
    assert read_rows(write(frame.to_json(orient=orient), "in.json"), names=NAMES).input.tolist() == X


def test_a_flat_list_is_one_row_unless_the_input_is_one_value():
    assert read_rows(write("[1, 2]", "in.json"), 2).input.tolist() == [[1, 2]]
    assert read_rows("in.json", 1).input.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[1, 2],\n [3, 4],\n]", r"in\.json:[23]: column \d: not JSON: .* near '.*,"),
        ("// rows\n[[1, 2]]", "not JSON: .* near '// rows"),
        ('[{"a": 1, "b": 2, "a": 3}]', "the key 'a' twice"),
        ('[{"a": 1, "b": 2}, [3, 4]]', "row 2: rows must be all objects or all lists"),
        ("[[1, 2], [3]]", "row 2: column 2: the row has 1 cell"),
        ("[[[1], [2]], [[3], [4, 5]]]", r"row 2: .* shape \[2, 1\]"),
        ('{"a": [1, 2], "b": [3]}', "'b' has no row 2"),
        ('{"a": {"0": 1, "1": 2}, "b": {"0": 3}}', "'b' has no row '1'"),
        ('{"p": {"a": 1, "b": 2}, "q": {"a": 3, "b": 4}}', "may name rows or columns"),
        ("[]", "holds no rows"),
    ],
)
def test_bad_json(text, message):
    with pytest.raises(NnspecError, match=message):
        read_rows(write(text, "in.json"), 2)


def test_parquet_columns_of_any_type():
    columns = {
        "day": [datetime.date(2024, 5, 1)],
        "nested": [[1, 2]],
        "single": pl.Series([0.1], dtype=pl.Float32),
        "^whole$": [2**53 + 3],
        "money": [decimal.Decimal("0.30")],
        "flag": [True],
        "text": ["1e-3"],
    }
    rows = read_rows(write(parquet(columns), "in[1].parquet"), columns="3-7", keep="day")
    assert rows.input.tolist() == [[float(np.float32(0.1)), float(2**53 + 3), 0.3, 1, 0.001]]
    assert rows.kept == {"day": ["2024-05-01"]}
    for column in ("day", "nested"):
        with pytest.raises(InputError, match=rf"\('{column}'\): .* is not a number"):
            read_rows("in[1].parquet", columns=column)


def test_parquet_passes_over_the_index_of_pandas():
    content = parquet({"x": [1.5, 3], "y": [-2.0, 0.25], "__index_level_0__": [7, 9]})
    assert read_rows(write(content, "in.parquet"), 2).input.tolist() == X


def test_a_parquet_page_with_a_negative_count():
    whole = parquet({"a": [1.5, None, 3]}, compression="uncompressed")
    three_values, minus_64 = b"\x2c\x15\x06", b"\x2c\x15\x7f"
    assert whole.count(three_values) == 1
    with pytest.raises(FileError, match="a page has a negative size"):
        read_rows(write(whole.replace(three_values, minus_64), "in.parquet"))


def test_a_sheet_with_a_title_a_margin_and_numbers_as_text():
    rows = [["Report"], [], [None, "b", "a"], [None, -2, 1.5], [], [None, "0,25", 3]]
    path = write(xlsx(notes=[["Read me"]], hidden=[NAMES, [7, 7]], data=rows), "in.xlsx")
    assert read_rows(path, names=NAMES).input.tolist() == X


def test_several_sheets_that_fit_need_a_choice():
    write(xlsx(train=[[7, 7]], test=X), "in.xlsx")
    with pytest.raises(InputError, match=r"'in\.xlsx:train', 'in\.xlsx:test' would all fit"):
        read_rows("in.xlsx", 2)
    with pytest.raises(InputError, match="did you mean 'test'"):
        read_rows("in.xlsx:tst", 2)
    assert read_rows("in.xlsx:test", 2).input.tolist() == X


def test_a_sheet_that_misstates_its_size_and_has_a_formatted_cell_far_out():
    rows = (
        '<row r="1"><c r="A1"><v>1.5</v></c><c r="B1"><f>0-2</f><v>-2</v></c><c r="XFD1" s="0"/></row>'
        '<row r="2"><c r="A2"><v>3</v></c><c r="B2"><v>0.25</v></c></row>'
    )
    assert read_rows(write(xlsx_of_xml(rows, "A1"), "in.xlsx"), 2).input.tolist() == X


def test_dates_are_not_numbers():
    with pytest.raises(InputError, match="row 3: column 2"):
        read_rows(write(xlsx(s=[NAMES, [1, 2], [3, datetime.date(2024, 5, 1)]]), "in.xlsx"), 2)


@pytest.mark.parametrize(
    ("rows", "cell"),
    [
        ([NAMES, [1, 2], ["=A2+1", "=B2+1"], [5, 6]], "A3"),
        ([["=1", "=2"], [3, 4]], "A1"),
        ([NAMES, *[[1, 2]] * 300, [3, "=1+1"]], "B302"),
        ([NAMES, ["=1", "=2"]], "A2"),
    ],
)
def test_formulas_without_saved_values(rows, cell):
    with pytest.raises(InputError, match=f"the formula in {cell} has no saved value"):
        read_rows(write(xlsx(s=rows), "in.xlsx"), 2, drop_missing=True)


def test_a_formula_matters_only_in_a_column_that_is_used():
    write(xlsx(s=[[*NAMES, "sum"], [*X[0], "=A2+B2"], [*X[1], "=A3+B3"]]), "in.xlsx")
    assert read_rows("in.xlsx", names=NAMES).input.tolist() == X
    with pytest.raises(InputError, match="C2"):
        read_rows("in.xlsx", names=NAMES, keep="sum")


def test_a_zero_is_no_saved_value_in_a_book_that_was_never_computed():
    parts = members(
        xlsx_of_xml(
            '<row><c><v>1</v></c><c><f>1-1</f><v>0</v></c></row><row><c t="str"><f>""</f><v/></c></row>'
        )
    )
    with pytest.raises(InputError, match="B1"):
        read_rows(write(zipped(parts), "in.xlsx"), 2)
    parts["xl/workbook.xml"] = parts["xl/workbook.xml"].replace(b'fullCalcOnLoad="1"', b"")
    assert read_rows(write(zipped(parts), "in.xlsx"), 2).input.tolist() == [[1, 0]]


def test_a_sheet_whose_ids_look_like_comments():
    with pytest.raises(InputError, match="row 3: '# 2' may begin a comment"):
        read_rows(write(xlsx(s=[["id", *NAMES], ["x", 1, 2], ["# 2", 3, 4]]), "in.xlsx"), names=NAMES)


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4", "f2", "U8"])
@pytest.mark.parametrize("order", "CF")
def test_npy(dtype, order):
    assert read_rows(write(saved(np.save, np.array(X, dtype, order=order)), "in.npy"), 2).input.tolist() == X


def test_images_need_their_channels_first():
    images = np.arange(24).reshape(2, 3, 2, 2)
    for array, expected in ((images, images), (images[0], images[:1]), (images.reshape(2, 12), images)):
        assert np.array_equal(read_rows(write(saved(np.save, array), "in.npy"), (3, 2, 2)).input, expected)
    with pytest.raises(InputError, match="a row is 2×2×3, but the input is 3×2×2"):
        read_rows(write(saved(np.save, images.transpose(0, 2, 3, 1)), "in.npy"), (3, 2, 2))


def test_npz():
    write(saved(np.savez_compressed, X=X, y=[1, 0], other=[[7, 7]]), "in.npz")
    rows = read_rows("in.npz", 2, target="in.npz", classes=["no", "yes"])
    assert (rows.input.tolist(), rows.target.tolist()) == (X, [[0, 1], [1, 0]])
    assert read_rows("in.npz:other", 2).input.tolist() == [[7, 7]]
    with pytest.raises(InputError, match="would all fit"):
        read_rows(write(saved(np.savez, X, X), "in.npz"), 2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.npy", saved(np.save, [[1j, 2]]), "complex128"),
        ("in.npy", saved(np.save, np.array([[1, 2]], "M8[D]")), "datetime64"),
        ("in.npy", saved(np.save, np.array([[1, None]])), "pickled"),
        ("in.npy", saved(np.save, X)[:-1], "cut short"),
        ("in.npy", saved(np.save, np.zeros((0, 2))), "holds no rows"),
        ("in.xlsx", b"1,2\n", r"not a \.xlsx file"),
        ("in.xlsx", xlsx(s=X)[:-30], "cut short"),
        ("in.npz", b"<html>Sign in</html>", "a web page"),
        ("in.npz", b"Not Found", "this is text, which begins 'Not Found'"),
        ("in.csv.gz", gzip.compress(b"1,2\n")[:-9], r"^in\.csv\.gz: .*cut short"),
        ("in.csv.gz", gzip.compress(b"1,2\n3,x\n"), r"^in\.csv\.gz:2: column 2"),
        ("in.npz.gz", gzip.compress(saved(np.savez, X)[:-9]), r"^in\.npz\.gz: .*cut short"),
        ("in.pb", b"", "empty"),
        ("in.pb", b"1,2\n", "not a readable ONNX tensor"),
        ("in.zip", zipped({"in.csv": "1,2"}), "unpack it"),
        ("in.parquet", parquet({"a": [1], "b": [2]})[:-1], "its end is missing"),
        ("in.parquet", b"PAR1\x15" + parquet({"a": np.sin(np.arange(999))})[5000:], "outside the file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(name, content, message):
    with pytest.raises((FileError, InputError), match=message):
        read_rows(write(content, name), 2)


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("csv", b"b,a\n-2,1.5\n0.25,3\n"),
        ("jsonl", b"[1.5, -2]\n[3, 0.25]\n"),
        ("npy", saved(np.save, X)),
        ("npz", saved(np.savez, x=X)),
        ("parquet", parquet({"b": [-2.0, 0.25], "a": [1.5, 3.0]}, compression="uncompressed")),
        ("xlsx", xlsx(s=X)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_gzip(suffix, content, monkeypatch):
    packed = gzip.compress(content)
    assert read_rows(write(packed, f"in.{suffix}.gz"), names=NAMES).input.tolist() == X
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(packed), "utf-8"))
    assert read_rows("-", names=NAMES).input.tolist() == X


def test_an_onnx_tensor():
    onnx, images = pytest.importorskip("onnx"), np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)
    for tensor in (
        onnx.numpy_helper.from_array(images),
        onnx.helper.make_tensor("x", 1, images.shape, images.ravel()),
    ):
        assert np.array_equal(
            read_rows(write(tensor.SerializeToString(), "input_0.pb"), (3, 2, 2)).input, images
        )


def test_an_npz_with_an_array_for_each_name():
    write(saved(np.savez, y=[-2, 0.25], x=[1.5, 3]), "in.npz")
    assert read_rows("in.npz", names=["x", "y"]).input.tolist() == X
