"""Which columns become the input, the target and the kept text."""

import pytest
from table_files import write

from nnspec import InputError
from nnspec.tables import read_rows

FLOWERS = "id, Width ,kind,LENGTH\n007,1.5,rose,2\n008,3,Iris,4.5\n"
KINDS = ["iris", "rose"]


def test_names_match_in_any_order_case_and_spacing():
    assert read_rows(write(FLOWERS), names=["length", "width"]).input.tolist() == [[2, 1.5], [4.5, 3]]


def test_accents_match_however_they_are_stored():
    assert read_rows(write("e\u0301,b\n1,2\n"), names=["b", "\xe9"]).input.tolist() == [[2, 1]]


def test_case_counts_where_nothing_else_tells_columns_apart():
    assert read_rows(write("t,T\n1,2\n"), names=["T", "t"]).input.tolist() == [[2, 1]]
    with pytest.raises(InputError, match="columns 1 and 3 are both called 't'"):
        read_rows(write("t,u,t\n1,2,3\n"), names=["t", "u"])


@pytest.mark.parametrize("header", ["length,height", "x,y"])
def test_a_header_that_lacks_a_name_is_never_read_by_position(header):
    with pytest.raises(InputError, match=r"has no column '\w+'.*--columns 1-2"):
        read_rows(write(f"{header}\n1,2\n"), names=["length", "width"])


@pytest.mark.parametrize("text", ["1.5,2.0\n", "# in cm\n1.5 2.0\n", ",0,1\n0,1.5,2.0\n"])
def test_without_real_names_the_order_counts(text):
    assert read_rows(write(text), names=["length", "width"]).input.tolist() == [[1.5, 2]]


def test_a_wrong_count_lists_the_columns_and_suggests_the_measurements():
    with pytest.raises(InputError) as caught:
        read_rows(write("#Label\ta\tb\n0\t5.1\t3.5\n"), 2)
    assert str(caught.value) == (
        "in.csv: has 3 columns, but the input needs 2; choose 2 in order, by name or number, "
        "such as --columns 2-3. Its columns are 1 'Label', 2 'a', 3 'b'"
    )


@pytest.mark.parametrize(
    ("columns", "row"),
    [("c,A", [3, 1]), ("2-4", [2, 3, 4]), ("3-2,1", [3, 2, 1]), ('"x, y",1', [4, 1]), (["b", 3], [2, 3])],
)
def test_chosen_columns(columns, row):
    assert read_rows(write('a,b,c,"x, y"\n1,2,3,4\n'), columns=columns).input.tolist() == [row]


def test_a_range_is_of_places_even_where_the_names_are_numbers():
    path = write("0,1,2\n10.0,11.0,12.0\n")
    assert read_rows(path, columns="1-2").input.tolist() == [[10, 11]]
    assert read_rows(path, columns="1,2").input.tolist() == [[11, 12]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("widht,4", "did you mean 'Width'"),
        ("0,1", "from 1 to 4"),
        ("4-5", "from 1 to 4"),
        ("2", "you chose 1"),
    ],
)
def test_wrong_choices(columns, message):
    with pytest.raises(InputError, match=message):
        read_rows(write(FLOWERS), 2, columns=columns)


def test_the_target_and_kept_columns_are_set_aside():
    rows = read_rows(write(FLOWERS), 2, target="Kind", classes=KINDS, keep="id")
    assert rows.input.tolist() == [[1.5, 2], [3, 4.5]]
    assert rows.target.tolist() == [[0, 1], [1, 0]]
    assert rows.kept == {"id": ["007", "008"]}


@pytest.mark.parametrize(
    "target", ["column:3", "1;0", "rose,iris", "0,1;1,0", "t.csv", "wide.csv:kind", "hot.csv"]
)
def test_ways_to_give_classes(target):
    write("kind\nrose\niris\n", "t.csv")
    write(FLOWERS, "wide.csv")
    write("rose,iris\n1,0\n0,1\n", "hot.csv")
    rows = read_rows(write("1,2,1\n3,4,0\n"), columns="1-2", target=target, classes=KINDS)
    assert rows.target.tolist() == [[0, 1], [1, 0]]


def test_classes_that_are_called_by_numbers_are_never_indices():
    assert read_rows("1;2", target="3;1", classes=["1", "3"]).target.tolist() == [[0, 1], [1, 0]]
    with pytest.raises(InputError, match="'0' is not an output's name"):
        read_rows("1", target="0", classes=["1", "3"])


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("kinds", "no column 'kinds'; did you mean 'kind'"),
        ("id", r"in\.csv:2: column 1 \('id'\): '007' is not a class index from 0 to 1"),
        ("rose;irs", "did you mean 'iris'"),
        ("rose", r"the target has 1 row\(s\), but the input has more"),
        ("0;1;1", "the target has 3 rows, but the input has 2"),
    ],
)
def test_wrong_targets(target, message):
    with pytest.raises(InputError, match=message):
        read_rows(write(FLOWERS), names=["width", "length"], target=target, classes=KINDS)


def test_each_of_several_inputs_has_its_own_order():
    files = [write("a,b,y\n1,2,5\n", "one.csv"), write("y;b;a\n6;4;3\n", "two.csv")]
    rows = read_rows(files, names=["a", "b"], target="y")
    assert (rows.input.tolist(), rows.target.tolist()) == ([[1, 2], [3, 4]], [[5], [6]])


@pytest.mark.parametrize("text", ["1,2;3,4", "1 2; 3 4;", "[[1, 2], [3, 4]]", "1, 2\n3, 4"])
def test_inline_rows(text):
    assert read_rows(text, 2).input.tolist() == [[1, 2], [3, 4]]


def test_flat_rows_take_the_shape_of_the_input():
    assert read_rows("1,2,3,4", (1, 2, 2)).input.tolist() == [[[[1, 2], [3, 4]]]]
