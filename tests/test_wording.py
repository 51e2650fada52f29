"""Counts, lists and users' text in what nnspec prints."""

import nnspec
from nnspec import wording


def test_counts_and_lists():
    assert [wording.counted(n, "row") for n in (0, 1, 1200)] == ["0 rows", "1 row", "1,200 rows"]
    assert [wording.first_few(["a", "b", "c"], most) for most in (2, 3)] == ["a, b, ...", "a, b, c"]


def test_control_characters():
    assert wording.escaped("é\x1b[2J\n") == r"é\x1b[2J\n"
    assert wording.one_line(" a\x1b\r\nb\u200cc ") == "a b\u200cc"


def test_wide_letters_keep_a_tables_columns_in_line():
    net = nnspec.loads("{input: 1, layers: [{name: 隠れ層, type: flatten}, {name: hidden, type: flatten}]}")
    wide, narrow = net.info().splitlines()[2:4]
    assert wide.replace("隠れ層", "hidden") == narrow
