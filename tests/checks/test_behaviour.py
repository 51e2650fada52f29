"""`diff` on rows, against plain NumPy."""

import json
import tracemalloc

import numpy as np
import pytest

import nnspec
from nnspec import trace

SPEC = """
seed: 1
input: 4
layers:
  - {name: hidden, units: 6, activation: tanh}
  - {name: scores, units: 3}
"""
RNG = np.random.default_rng(0)
X, CLASSES = RNG.normal(size=(200, 4)), RNG.integers(3, size=200)


def changed(net, by, name="hidden.weights"):
    return net.replace(weights={name: net.weights[name] + by})


def by_hand(net):
    hidden = np.tanh(X @ net.weights["hidden.weights"].T + net.weights["hidden.bias"])
    return hidden, hidden @ net.weights["scores.weights"].T + net.weights["scores.bias"]


@pytest.mark.parametrize("at_once", [50, 1 << 22])
def test_drift_classes_and_accuracy(monkeypatch, at_once):
    monkeypatch.setattr(trace, "_VALUES_AT_ONCE", at_once)
    new = changed(old := nnspec.loads(SPEC), 0.2)
    found, before, after = old.diff(new, X, CLASSES).behaviour, by_hand(old), by_hand(new)
    for drift, a, b in zip(found.layers, before, after, strict=True):
        snr = 20 * np.log10(np.linalg.norm(a) / np.linalg.norm(a - b))
        wanted = (snr, a.min(), a.max(), abs(a - b).max())
        assert (drift.snr, drift.low, drift.high, drift.largest) == pytest.approx(wanted)
    (output,), winners = found.outputs, [own[1].argmax(1) for own in (before, after)]
    assert output.changed == (winners[0] != winners[1]).sum() > 0
    assert (output.accuracy, output.mse) == (tuple((own == CLASSES).mean() for own in winners), None)
    (output,) = old.diff(new, X, before[1]).behaviour.outputs
    assert (output.accuracy, output.mse) == (None, pytest.approx((0, ((before[1] - after[1]) ** 2).mean())))


def test_the_tolerance_sets_the_exit_status(cli):
    (old := nnspec.loads(SPEC)).save("old.yaml")
    changed(old, 6e-8).save("near.yaml")
    changed(old, 0.1).save("far.yaml")
    nnspec.loads(SPEC.replace("layers:", "layers:\n  - {type: flatten}")).save("longer.yaml")
    np.save("x.npy", X)
    for other, options, status in [
        ("old", "--input x.npy", 0),
        ("near", "", 1),
        ("near", "--tolerance 1e-7", 0),
        ("near", "--tolerance 1e-8", 1),
        ("near", "--input x.npy", 1),
        ("near", "--input x.npy --tolerance 1e-5", 0),
        ("far", "--input x.npy --tolerance 1e-5", 1),
        ("longer", "--tolerance 1", 1),
        ("longer", "--input x.npy", 0),
    ]:
        line = ["diff", "old.yaml", f"{other}.yaml", *options.split()]
        cli(*line, status=status)
        assert json.loads(cli(*line, "--format", "json", status=status).stdout)["ok"] is (status == 0)
    for options in ("--tolerance -1", "--tolerance nan", "--target 1"):
        cli("diff", "old.yaml", "old.yaml", *options.split(), status=2)


def test_a_target_column_needs_no_loss(cli, tmp_path):
    for name, sign in (("old", 1), ("new", -1)):
        spec = f"{{input: {{names: [a]}}, layers: [{{weights: [[{sign}], [0]]}}], output: {{names: [up, down]}}}}"
        nnspec.loads(spec).save(f"{name}.yaml")
    (tmp_path / "rows.csv").write_text("label,a\nup,1\ndown,-1\nup,2\nup,-3\n", "utf-8")
    text = cli("diff", "old.yaml", "new.yaml", "--input", "rows.csv", "--target", "label", status=1).stdout
    assert "4 of 4 classes changed" in text and "accuracy 75.00% -> 25.00%" in text


def test_an_integer_input_is_quantized_from_the_rows():
    real = nnspec.loads("{input: 3, layers: [{type: flatten}]}")
    whole = nnspec.loads(
        "{rounding: litert, input: {shape: [3], quantized: {scale: 0.5, zero_point: 3}}, layers: [{type: flatten}]}"
    )
    for old, new in ((real, whole), (whole, real)):
        assert old.diff(new, [0.6, -1.125, 2]).largest == 0.125
    assert whole.diff(whole, [127, -128, 0])
    with pytest.raises(nnspec.InputError, match="not a whole number"):
        whole.diff(whole, [0.6, 0, 0])


def test_a_layer_is_compared_with_the_norm_that_was_folded_into_it():
    old = nnspec.loads("""{input: 4, layers: [{name: a, weights: [[1, 2, 3, 4]]},
        {type: scale, name: b, factor: -2, shift: 0}, {type: activation, activation: tanh}]}""")
    new = nnspec.loads(
        "{input: 4, layers: [{name: a, weights: [[-2, -4, -6, -8]]}, {type: activation, activation: tanh}]}"
    )
    first = old.diff(new, X).behaviour.layers[0]
    assert (first.name, first.source, first.largest) == ("a.out", "b.out", 0)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("{input: 3, layers: [{type: slice, stop: 2}]}", "same inputs, but have 2 and 3"),
        ("{input: 2, layers: [{type: slice, stop: 1}]}", "same outputs, but have 2 and 1"),
        ("{input: {names: [b, a]}, layers: [{type: flatten}]}", "names of input stand in another order"),
    ],
)
def test_other_ends_are_refused(other, cause):
    with pytest.raises(nnspec.InputError, match=cause):
        nnspec.loads("{input: {names: [a, b]}, layers: [{type: flatten}]}").diff(nnspec.loads(other), [1, 2])


def test_whole_traces_are_never_held(monkeypatch):
    monkeypatch.setattr(trace, "_VALUES_AT_ONCE", 1 << 16)
    net = nnspec.loads("{seed: 1, input: 1, layers: [{units: 2000}, {type: reduce, by: max}]}")
    net.diff(net, np.ones((100, 1)))
    tracemalloc.start()
    try:
        assert net.diff(net, np.ones((2000, 1))).behaviour.rows == 2000
        assert tracemalloc.get_traced_memory()[1] < 2000 * 2000 * 8 / 2
    finally:
        tracemalloc.stop()
