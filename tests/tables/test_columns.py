"""Which columns become the input, the target and the kept text."""

import re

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
    with pytest.raises(InputError, match=r"has no column '\w+'.*--columns"):
        read_rows(write(f"{header}\n1,2\n"), names=["length", "width"])


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2.0\n",
        "# all in cm\n1.5 2.0\n",
        "# in cm\n1.5,2\n",
        "# the length and width\n1.5 2\n",
        ",0,1\n0,1.5,2.0\n",
    ],
)
def test_without_real_names_the_order_counts(text):
    assert read_rows(write(text), names=["length", "width"]).input.tolist() == [[1.5, 2]]


def test_a_wrong_count_lists_the_columns():
    with pytest.raises(InputError) as caught:
        read_rows(write("#Label\ta\tb\n0\t5.1\t3.5\n"), 2)
    assert str(caught.value) == (
        "in.csv: has 3 columns, but the input needs 2; choose them with --columns, in order, "
        "by name or number. Its columns are 1 'Label', 2 'a', 3 'b'"
    )


@pytest.mark.parametrize(
    ("columns", "row"),
    [("c,A", [3, 1]), ("2-4", [2, 3, 4]), ("3-2,1", [3, 2, 1]), ('"x, y",1', [4, 1]), (["b", 3], [2, 3])],
)
def test_chosen_columns(columns, row):
    assert read_rows(write('a,b,c,"x, y"\n1,2,3,4\n'), columns=columns).input.tolist() == [row]


def test_a_range_is_of_places_even_where_the_names_are_numbers():
    path = write("0,1,2\n10.0,11.0,12.0\n")
    assert read_rows(path, columns="1-2", header=True).input.tolist() == [[10, 11]]
    assert read_rows(path, columns="1,2", header=True).input.tolist() == [[11, 12]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("widht,4", "did you mean 'Width'"),
        ("0,1", "from 1 to 4"),
        ("4-5", "from 1 to 4"),
        ("2", "has 1 column to use, of 4"),
        ("1-3", "has 3 columns to use, of 4, but the input needs 2"),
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
        ("0;1;1", "the target has more rows, but the input has 2"),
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


@pytest.mark.parametrize(
    "text",
    [
        "# b,a\n# kg,mg\n2,1\n",
        "# Survey, May\n# b,a\n# kg,mg\n# made by a script\n2,1\n",
        "# b a\n# kg mg\n2 1\n",
        "# b a\n2,1\n",
        "# b, a\n2 1\n",
        "#b\ta\n#kg\tmg\n2\t1\n",
    ],
)
def test_names_in_any_comment_above_the_rows(text):
    assert read_rows(write(text), names=["a", "b"]).input.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "text",
    [
        "# b [kg],a [mg]\n2,1\n",
        "# b [kg] a [mg]\n2 1\n",
        "# b_kg a_mg\n2 1\n",
        "# columns: b, a\n2,1\n",
        "# Column 1: b\n# Column 2: a\n2,1\n",
        "# second,first\n2,1\n",
        "B against A\n2,1\n",
    ],
)
def test_text_above_the_rows_that_speaks_against_their_order(text):
    with pytest.raises(InputError, match="--columns"):
        read_rows(write(text), names=["a", "b"])
    assert read_rows("in.csv", names=["a", "b"], columns="2,1").input.tolist() == [[1, 2]]


@pytest.mark.parametrize("start", ["", "# "])
@pytest.mark.parametrize("options", [{}, {"columns": "a,b"}])
def test_without_names_in_the_spec_the_first_file_gives_them(start, options):
    files = [write(f"{start}a,b,y\n1,2,5\n", "p.csv"), write(f"{start}y,b,a\n5,2,1\n", "q.csv")]
    rows = read_rows(files, 2, target="y", **options)
    assert (rows.input.tolist(), rows.target.tolist()) == ([[1, 2]] * 2, [[5]] * 2)


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("b_cm,a_cm,y", {"target": "y"}, "no column 'a', as the table before it has"),
        ("b,a,y", {"columns": "1-2"}, "column 1 is 'b', but stands for 'a'"),
        ("y,b,a", {"target": "column:3"}, "column 3 is 'a', but stands for 'y'"),
    ],
)
def test_files_whose_columns_do_not_match(header, options, message):
    files = [write("a,b,y\n1,2,5\n", "p.csv"), write(f"{header}\n2,1,5\n", "q.csv")]
    with pytest.raises(InputError, match=message):
        read_rows(files, 2, **options)


def test_files_that_repeat_a_header_need_no_distinct_names():
    assert read_rows([write("v,v\n1,2\n")] * 2, 2).input.tolist() == [[1, 2]] * 2


def test_a_line_of_units_does_not_hide_the_names():
    files = [write("# a,b\n# cm,cm\n1,2\n", "p.csv"), write("# b,a\n# cm,cm\n2,1\n", "q.csv")]
    assert read_rows(files, 2).input.tolist() == [[1, 2]] * 2


def test_a_target_file_with_other_names():
    with pytest.raises(InputError, match="has no column 'iris'"):
        read_rows("1", target=write("is_rose,is_iris\n1,0\n"), classes=KINDS)


def test_an_id_that_happens_to_be_a_name():
    assert len(read_rows(write("a,1,2\nc,3,4\n"), names=["a", "b"], columns="2-3").input) == 2


@pytest.mark.parametrize("targets", [["--target", "y,z"], ["--target", "p.csv:y,z", "--columns", "a,b"]])
def test_validation_rows_are_matched_with_the_training_rows(cli, targets):
    write("{input: 2, layers: [{weights: [[1, 100], [0, 1]]}], layout: out_in, loss: mse}", "net.yaml")
    write("a,b,y,z\n1,2,201,2\n", "p.csv")
    write("b,a,z,y\n2,1,2,201\n", "q.csv")
    write("z,y\n2,201\n", "t.csv")
    held = ["--validation-input", "q.csv", *(["--validation-target", "t.csv"] if len(targets) > 2 else [])]
    done = cli(
        "train", "net.yaml", "--input", "p.csv", *targets, *held, "--epochs", "1", "--save", "out.yaml"
    )
    assert re.findall(r"[\d.]+", done.stdout.partition(":")[2]) == ["0", "0"]


def test_target_columns_that_are_the_outputs_names_go_by_name():
    rows = read_rows(write("x,rose,iris\n5,1,0\n"), 1, target="rose,iris", classes=KINDS)
    assert rows.target.tolist() == [[0, 1]]


def test_kept_text_is_from_the_same_column_of_every_file():
    files = [write("id,a\n7,1\n", "p.csv"), write("a,id\n2,8\n", "q.csv")]
    assert read_rows(files, 1, keep="id").kept == {"id": ["7", "8"]}
    with pytest.raises(InputError, match="column 1 is 'a', but stands for 'id'"):
        read_rows(files, 1, keep="1")
