"""`replace`, `cut` and `patch`."""

import numpy as np
import pytest
from hypothesis import given
from random_networks import network, random_rows, random_spec, seeds

import nnspec
from nnspec import InputError

X, TARGET = [0.05, 0.1], [0.01, 0.99]


def test_replace():
    net = nnspec.load("example:mazur")
    dead = net.replace(weights={"hidden.weights": 0, "hidden.bias": np.zeros(2)})
    assert dead.trace(X)["hidden.out"].tolist() == [[0.5, 0.5]]
    assert net.weights["hidden.weights"].any()
    assert set(dead.record) <= {"input", "target"} and nnspec.loads(dead.dumps()).verify()


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ({"hidden.weight": 0}, "did you mean 'hidden.weights'"),
        ({"hidden.weights": [1, 2]}, r"has shape \[2, 2\], not \[2\]"),
        ({"hidden.bias": [0, np.nan]}, r"hidden.bias\[1\]: not a finite number"),
    ],
)
def test_values_that_cannot_replace(weights, cause):
    with pytest.raises(InputError, match=cause):
        nnspec.load("example:mazur").replace(weights=weights)


@given(seeds)
def test_two_halves_make_the_whole(seed):
    rng = np.random.default_rng(seed)
    net = network(random_spec(rng))
    x = random_rows(rng, net, 3)
    trace, middle = net.trace(x), int(rng.integers(len(net.layers)))
    front = net.layers[: middle + 1]
    if any(source == "input" for node in front for source in node.sources) and net.layers[middle].inputs:
        try:
            assert net.cut("input", front[-1].name)(x).tobytes() == trace[f"{front[-1].name}.out"].tobytes()
        except InputError as error:
            assert "does not depend on" in str(error)
    earlier = {"input": "input"} | {node.name: f"{node.name}.out" for node in front}
    earlier |= {name: name for node in front for name in node.values}
    crossing = {
        s: trace[earlier[s]] for node in net.layers[middle + 1 :] for s in node.sources if s in earlier
    }
    if crossing:
        back = net.cut(list(crossing))
        assert back(*crossing.values()).tobytes() == trace["output"].tobytes()


def test_a_cut_keeps_ties_and_labels():
    net = nnspec.loads("""
        seed: 1
        input: 3
        layers:
          - {name: a, units: 2}
          - {name: b, weights: {same_as: a.weights, transpose: true}}
          - {name: c, weights: {same_as: a.weights}}
        output: {names: [p, q]}
    """)
    back, trace = net.cut("a", "c"), net.trace([1, 2, 3])
    assert (back.inputs, back.output_names) == ({"input": (2,)}, ("p", "q"))
    assert list(back.weights) == ["b.weights", "b.bias", "c.bias"]
    assert back(trace["a.out"]).tobytes() == trace["output"].tobytes()


def test_a_cut_that_a_skip_goes_round():
    net = nnspec.loads("{seed: 1, input: 2, layers: [{name: a, units: 2}, {type: add, from: [input, a]}]}")
    with pytest.raises(InputError, match="also begins at input, round a"):
        net.cut("a")


def test_patch(engine):
    net = nnspec.load("example:mazur", engine=engine)
    trace = net.trace([X, X], [TARGET] * 2, gradients=True, patch={"hidden.out": [1, 0]})
    assert trace["output.pre"].tolist() == [[1.0, 1.1]] * 2
    assert trace["hidden.pre"].tobytes() == net.trace([X, X])["hidden.pre"].tobytes()
    assert trace["hidden.out.grad"].all() and not trace["hidden.weights.grad"].any()
    assert net.trace(X, patch={"output.out": 7})["output"].tolist() == [[7, 7]]
    with pytest.raises(InputError, match="only a layer's values can be patched"):
        net.trace(X, patch={"hidden.weights": 0})


def test_a_trace_that_does_not_hold_is_not_saved():
    net = nnspec.load("example:mazur")
    with pytest.raises(InputError, match=r"hidden\.out does not hold"):
        net.dumps(record=net.trace(X, patch={"hidden.out": 0}))
    with pytest.raises(InputError, match=r"hidden\.pre does not hold"):
        net.replace(weights={"hidden.bias": 1}).dumps(record=net.trace(X))
    assert nnspec.loads(nnspec.load("example:mazur").dumps(record=net.trace(X))).verify()


@pytest.mark.parametrize("name", ["example:mazur", "example:seeded_classifier"])
def test_a_cut_before_an_activation(name):
    net = nnspec.load(name)
    x = np.linspace(-1, 1, *net.input_shape)
    for layer in (node.name for node in net.layers if node.pre):
        before = net.cut(None, f"{layer}.pre")(x)
        assert before.tobytes() == net.trace(x)[f"{layer}.pre"].tobytes()
        assert net.cut(f"{layer}.pre")(before).tobytes() == net(x).tobytes()


def test_what_an_edit_cannot_be():
    net = nnspec.loads(
        "{seed: 1, input: 1, layers: [{name: p, units: 2, activation: softmax}], loss: cross_entropy}"
    )
    edits = {
        "name of a layer": lambda: net.cut(None, []),
        "not 3": lambda: net.cut(3),
        "weights are a mapping": lambda: net.replace(weights=[1]),
        "a patch is a mapping": lambda: net.trace(1, patch=[1]),
        "would not see a patch of p.out": lambda: net.trace(1, 0, patch={"p": [1, 0]}),
    }
    for cause, edit in edits.items():
        with pytest.raises(nnspec.InputError, match=cause):
            edit()


def test_natural_guesses_work_or_are_told_the_way():
    net = nnspec.loads("{seed: 1, input: 2, layers: [{name: a, units: 1}]}")
    assert net.replace({"a.bias": 3})([0, 0]).tolist() == [3]
    with pytest.raises(AttributeError, match=r"net\.replace\(weights="):
        net.weights = {}
    with pytest.raises(nnspec.InputError, match="takes one input, not 2"):
        net([1, 2], [3])
