"""Names and classes mean the same, whatever holds the rows."""

import collections
import random

import numpy as np
import polars as pl
import pytest

import nnspec
from nnspec import InputError
from nnspec.training.data import Dataset

pd = pytest.importorskip("pandas")

NAMED = "{input: {names: [a, b]}, layers: [{weights: [[1, 100]]}], layout: out_in, loss: mse}"
UNNAMED = NAMED.replace("{names: [a, b]}", "2")
PASSING = "{input: 2, layers: [{type: flatten}], output: {names: [a, b]}, loss: mse}"
CLASSES = (
    "{input: 3, layers: [{type: flatten, activation: softmax}], output: {names: %s}, loss: cross_entropy%s}"
)


def arrow(columns):
    return pytest.importorskip("pyarrow").table(columns)


def named_tuples(columns):
    return [collections.namedtuple("Row", columns)(*row) for row in zip(*columns.values(), strict=True)]


HOLDERS = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "polars structs": lambda columns: pl.DataFrame(columns).to_struct(),
    "Arrow table": arrow,
    "Arrow batch": lambda columns: arrow(columns).to_batches()[0],
    "dict of columns": dict,
    "structured array": lambda columns: pd.DataFrame(columns).to_records(index=False),
    "list of dicts": lambda columns: pd.DataFrame(columns).to_dict("records"),
    "list of series": lambda columns: [row for _, row in pd.DataFrame(columns).iterrows()],
    "list of named tuples": named_tuples,
}
ROW_HOLDERS = {
    "series": lambda columns: pd.DataFrame(columns).iloc[0],
    "dict": lambda columns: {name: column[0] for name, column in columns.items()},
    "named tuple": lambda columns: named_tuples(columns)[0],
    "structured row": lambda columns: pd.DataFrame(columns).to_records(index=False)[0],
}
EVERY_HOLDER = HOLDERS | ROW_HOLDERS


@pytest.mark.parametrize("holder", EVERY_HOLDER)
def test_labels_are_matched_in_any_order(holder, engine):
    net, rng = nnspec.loads(NAMED, engine=engine), random.Random(holder)
    net(np.ones((1, 2)))  # From now on the native engine has a shortcut.
    for others in ({}, {"note": ["x", "y"], "flag": [True, False]}):
        columns = [("A", [1, 3]), ("b", [2.0, 4.0]), *others.items()]
        for _ in range(5):
            rng.shuffle(columns)
            found = net(EVERY_HOLDER[holder](dict(columns))).tolist()
            assert found == ([[201], [403]] if holder in HOLDERS else [201])


@pytest.mark.parametrize("holder", EVERY_HOLDER)
def test_other_labels_are_refused(holder):
    rows = EVERY_HOLDER[holder]({"b_cm": [2], "a_cm": [1]})
    with pytest.raises(InputError, match="the input has no column 'a'"):
        nnspec.loads(NAMED)(rows)
    with pytest.raises(InputError, match="the target has no column 'a'"):
        nnspec.loads(PASSING).trace([1, 2], rows)
    assert nnspec.loads(UNNAMED)(rows).item() == 102


@pytest.mark.parametrize("holder", EVERY_HOLDER)
def test_a_target_is_matched_too(holder):
    assert nnspec.loads(PASSING).trace([1, 2], EVERY_HOLDER[holder]({"b": [2], "a": [1]}))["loss"] == 0


def test_apply():
    results = pd.DataFrame({"b": [2, 4], "a": [1, 3]}).apply(nnspec.loads(NAMED), axis=1)
    assert [result.item() for result in results] == [201, 403]


def test_made_up_labels_go_by_position():
    net, frame = nnspec.loads(NAMED), pd.DataFrame([[1, 2]])
    for rows in (frame, frame.iloc[0], pd.DataFrame([[9, 1, 2]]).iloc[:, 1:], pl.DataFrame(frame.to_numpy())):
        assert net(rows).item() == 201
    with pytest.raises(InputError, match="no column 'a'"):
        net(frame[[1, 0]])


def test_rows_that_each_have_their_own_order_follow_the_first():
    assert nnspec.loads(UNNAMED)([{"a": 1, "b": 2}, {"b": 2, "a": 1}]).tolist() == [[201], [201]]


def test_a_saved_index_is_no_input():
    assert nnspec.loads(UNNAMED)(pd.DataFrame({"Unnamed: 0": [7], "p": [1], "q": [2]})).item() == 201


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (pd.DataFrame([[1, 2, 3]], columns=["a", "b", "a"]), "columns 1 and 3 are both called 'a'"),
        ({"a": [1, 2], "b": [3]}, "the same length"),
        ({"a": 1, "b": "2"}, "real numbers"),
        (pl.LazyFrame({"a": [1], "b": [2]}), "collect"),
    ],
)
def test_labelled_rows_that_do_not_fit(rows, message):
    with pytest.raises(InputError, match=message):
        nnspec.loads(NAMED)(rows)


@pytest.mark.parametrize("index", [[7, 3, 5], ["cat", "dog", "owl"]])
def test_a_series_of_classes_has_labels_for_its_rows(index):
    net, classes = nnspec.loads(CLASSES % ("[cat, dog, owl]", "")), pd.Series(["owl", "cat", "dog"], index)
    for target in (classes, classes.to_frame(), classes.to_frame("kind"), classes.astype("category")):
        assert net.given_targets(target, 3)["target"].argmax(axis=1).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    "target", [[1, 3], ["1", "3"], [1.0, 3.0], np.uint8([[1], [3]]), pd.Series([1, 3]), pd.DataFrame([1, 3])]
)
def test_a_number_is_a_name_where_names_are_numbers(target):
    net = nnspec.loads(CLASSES % ("[1, 2, 3]", ""))
    assert net.trace(np.ones((2, 3)), target)["target"].tolist() == [[1, 0, 0], [0, 0, 1]]
    with pytest.raises(InputError, match="'0' is not an output's name"):
        net.trace(np.ones(3), 0)


@pytest.mark.parametrize(
    ("names", "target"),
    [("[1, 2, 3]", "1"), ("[2, 1, 0]", "[2]"), ("[-1, 0, 1]", "-1"), ("[1, 2, more]", "['1']")],
)
def test_and_in_a_record(names, target):
    net = nnspec.loads(CLASSES % (names, f", record: {{input: [0, 0, 0], target: {target}}}"))
    assert net.record["target"].tolist() == [[1, 0, 0]]


def test_and_in_training():
    net = nnspec.loads((CLASSES % ("[1, 2, 3]", ", seed: 1")).replace("type: flatten", "units: 3"))
    assert (
        net.train(np.eye(3), [1, 2, 3], epochs=2).fingerprint
        == net.train(np.eye(3), np.eye(3), epochs=2).fingerprint
    )


def test_validation_rows_follow_the_labels_of_the_training_rows():
    net = nnspec.loads(PASSING.replace("output: {names: [a, b]}, ", ""))
    first, other = pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [2], "a": [1]})
    held = Dataset.checked(net, other, other, like=(first, first))
    assert held["input"].tolist() == held["target"].tolist() == [[1, 2]]


def test_windows_of_a_series_have_no_names():
    series = pd.Series([1, 2, 3], index=[5, 6, 7])
    assert nnspec.loads(UNNAMED)([series[:2], series[1:]]).tolist() == [[201], [302]]
