"""A changed network keeps only the recorded values that still hold, and a wrong record stays wrong."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnspec

HIDDEN = {"name": "hidden", "units": 2, "activation": "tanh"}
LAST = {"name": "last", "weights": [[1, 2], [3, -4]], "activation": "softmax"}
PLAIN = nnspec.ModelSpec(
    seed=1,
    layout="out_in",
    input=2,
    layers=[HIDDEN, LAST],
    output={"names": ["cat", "dog"]},
    loss="cross_entropy",
)
TRACE = nnspec.Network(PLAIN).trace([[0.1, 2], [3, 0.4]], ["dog", "cat"], gradients=True)
SPEC = PLAIN.replace(record=dict(TRACE))
BY_CLASS = PLAIN.replace(record={**TRACE, "target": ["dog", "cat"]})
EVERYTHING, GIVEN = set(TRACE), {"input", "target"}
FORWARD = {"input", "hidden.pre", "hidden.out", "last.pre", "last.out", "output"}

CHANGES = [
    ({"name": "other", "description": "words", "train": {"epochs": 2}}, EVERYTHING),
    ({"layers": [dict(HIDDEN), dict(LAST)], "seed": 1, "dtype": "float64"}, EVERYTHING),
    ({"input": {"names": ["a", "b"]}}, EVERYTHING),
    ({"output": {"names": ["dog", "cat"]}}, EVERYTHING),
    ({"loss": "mse"}, FORWARD | GIVEN),
    ({"loss": None}, FORWARD | GIVEN),
    ({"seed": 2}, GIVEN),
    ({"dtype": "float32"}, GIVEN),
    ({"init": {"bias": "ones"}}, GIVEN),
    ({"layers": [HIDDEN, LAST | {"weights": [[1, 2], [3, 4]]}]}, GIVEN),
    ({"layers": [HIDDEN | {"activation": "relu", "name": "first"}, LAST]}, GIVEN),
    ({"layout": "in_out"}, {"input"}),
    ({"layers": [HIDDEN, LAST | {"weights": np.ones((3, 2))}], "output": None}, {"input"}),
    ({"input": 3}, set()),
]


@pytest.mark.parametrize(("changes", "kept"), CHANGES, ids=lambda value: "+".join(sorted(value))[:30])
@pytest.mark.parametrize("suffix", [".yaml", ".json", ".npz"])
def test_what_a_change_leaves(changes, kept, suffix, tmp_path):
    nnspec.Network(SPEC.replace(**changes)).save(path := tmp_path / f"net{suffix}")
    saved = nnspec.load(path)
    assert saved.verify()
    assert set(saved.record or ()) == kept


@given(st.sampled_from([SPEC, BY_CLASS]), st.lists(st.sampled_from([changes for changes, _ in CHANGES[:-2]])))
def test_any_run_of_changes_leaves_a_record_that_holds(spec, run):
    for changes in run:
        spec = spec.replace(**changes)
    assert nnspec.loads(nnspec.Network(spec).dumps()).verify()


@pytest.mark.parametrize(
    "changes", [{"loss": "mse"}, {"output": {"names": ["dog", "cat"]}}, {"output": None}]
)
def test_a_class_goes_with_what_gave_it_its_meaning(changes):
    assert set(nnspec.Network(BY_CLASS.replace(**changes)).record) == FORWARD


def test_the_sign_of_a_zero_is_a_change():
    layer = {"type": "scale", "factor": 0.0, "shift": -0.0}
    spec = nnspec.ModelSpec(input=1, layers=[layer], record={"input": [1], "output": [0.0]})
    assert list(nnspec.Network(spec.replace(layers=[layer | {"factor": -0.0}])).record) == ["input"]


@pytest.mark.parametrize("suffix", [".yaml", ".json", ".npz"])
def test_a_wrong_record_is_neither_lost_nor_mended(cli, suffix):
    wrong = {"input": [1, 2], "output": [0.5, 0.25]}
    nnspec.Network(SPEC.replace(seed=2, record=wrong).replace(name="other", loss="mse")).save("wrong.yaml")
    cli("convert", "wrong.yaml", f"again{suffix}", "--explicit")
    assert "output[0][0] is recorded as 0.5" in cli("verify", f"again{suffix}", status=1).stdout


@pytest.mark.parametrize("steps", [3, "null"])
@pytest.mark.parametrize(
    ("target", "is_kept"),
    [([1, 2, 0], False), ([[1, 2, 0]], False), (["b", "c", "a"], False), (np.eye(3).tolist(), True)],
)
def test_another_loss_drops_a_class_for_each_step(steps, target, is_kept):
    net = nnspec.loads(f"""
        seed: 1
        input: {{shape: [{steps}], tokens: abc}}
        layers: [{{type: embedding, tokens: 3, units: 3, activation: softmax}}]
        loss: cross_entropy
        record: {{input: [0, 1, 2], target: {target}}}""")
    assert ("target" in nnspec.Network(net.spec.replace(loss="mse")).record) == is_kept
