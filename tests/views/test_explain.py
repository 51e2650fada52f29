import re
from collections import Counter

import numpy as np
import pytest
from random_networks import (
    ACTIVATIONS,
    LOSSES,
    PLAIN_KINDS,
    network,
    random_rows,
    random_spec,
    random_targets,
)
from views.worked import equations, evaluate, redone_sums

import nnspec
from nnspec.formats.examples import examples


def results(explanation):
    """The last figure of each equation about a neuron."""
    return {
        (section.partition(":")[0], label, sides[0]): evaluate(sides[-1])
        for section, label, sides in equations(explanation)
        if label
    }


def check(net, x, target):
    """Every sum adds up, and every result is the trace's own. Returns how many sums were redone."""
    explanation, trace = (
        net.explain(x, target, gradients=True, digits=17),
        net.trace(x, target, gradients=True),
    )
    for section, label, sides in equations(explanation):
        if label and (found := traced(net, trace, section, label, sides[0])) is not None:
            assert net.dtype.type(evaluate(sides[-1])) == found, (section, label, sides)
    return redone_sums(explanation, 1e-9 if net.dtype == np.float64 else 2e-3)


def traced(net, trace, section, label, left):
    layer = re.match(r"(?:Layer|Gradients of layer) (\w+)|", section.replace("\\", ""))[1]
    symbol, _, _ = left.removeprefix("∂L/∂").partition("[")
    symbol = symbol.replace("\\", "")
    fields = {"z": "pre", "a": "out", "W": "weights", "b": "bias", layer: "out", f"{layer}_pre": "pre"}
    field = symbol if "[" in left and f"{layer}.{symbol}" in net.weights else fields.get(symbol, symbol)
    name = ("input" if symbol == "x" else f"{layer}.{field}") + ".grad" * left.startswith("∂")
    if "′" in left:
        return None
    if "[" in left:
        return trace[name][tuple(map(int, re.findall(r"\[(\d+)]", left)))]
    return trace[name][0][tuple(map(int, re.findall(r"\[(\d+)]", label)))]


def check_random(seed, **choices):
    rng = np.random.default_rng(seed)
    net = network(random_spec(rng, widest=3, **choices))
    return check(net, random_rows(rng, net, 1), random_targets(rng, net, 1))


@pytest.mark.parametrize("kind", PLAIN_KINDS)
def test_every_kind_of_layer_adds_up(kind):
    assert all(
        check_random(seed, kinds=[kind], depth=2, activations=["identity", "tanh"]) for seed in range(3)
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_adds_up(activation):
    kinds = ["dense", "activation"]
    assert all(check_random(seed, kinds=kinds, depth=3, activations=[activation]) for seed in range(2))


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_adds_up(loss):
    assert all(check_random(seed, kinds=["dense", "activation"], depth=2, loss=loss) for seed in range(6))


@pytest.mark.parametrize("seed", range(15))
def test_mixed_networks_add_up(seed):
    assert check_random(seed, kinds=PLAIN_KINDS)


@pytest.mark.parametrize(
    "activation", sorted(set(ACTIVATIONS) - {"identity", "sin", "softmax", "log_softmax"})
)
def test_an_activation_s_formulas_give_its_figures(activation):
    net = nnspec.loads(
        f"{{input: 6, loss: mse, layers: [{{type: scale, name: s, activation: {activation}}}]}}"
    )
    x = [-4, -1.5, -0.25, 0.5, 2, 5]
    explanation = net.explain(x, [0] * 6, gradients=True, digits=17)
    rules = {
        sides[0]: sides[-1] for _, label, sides in equations(explanation) if not label and len(sides) > 1
    }
    formula = next(sides[2] for _, _, sides in equations(explanation) if len(sides) == 3)
    slope, found = activation.replace("_", r"\_") + "′(z)", results(explanation)
    for cell, z in enumerate(x):
        a = found["Layer s", f"s[{cell}]", "a"]
        assert evaluate(formula, z=z) == pytest.approx(a, 2e-4, 1e-9)  # SELU's constants are cut short.
        by_differences = (evaluate(formula, z=z + 1e-6) - evaluate(formula, z=z - 1e-6)) / 2e-6
        assert found["Gradients of layer s", f"s[{cell}]", slope] == pytest.approx(by_differences, 2e-4, 1e-8)
        if activation != "gelu_tanh":
            assert evaluate(rules[slope], z=z, a=a) == pytest.approx(by_differences, 2e-4, 1e-8)


def test_mazur_s_published_figures():
    explanation = nnspec.load("example:mazur").explain(gradients=True, digits=12)
    published = {
        ("Layer hidden", "hidden[0]", "z"): 0.3775,
        ("Layer hidden", "hidden[0]", "a"): 0.593269992,
        ("Layer hidden", "hidden[1]", "a"): 0.596884378,
        ("Layer output", "o1", "a"): 0.75136507,
        ("Layer output", "o2", "a"): 0.772928465,
        ("Gradients of layer output", "o1", "∂L/∂W[0][0]"): 0.082167041,
        ("Gradients of layer hidden", "hidden[0]", "∂L/∂W[0][0]"): 0.000438568,
    }
    found = results(explanation)
    assert {key: found[key] for key in published} == pytest.approx(published, abs=1e-8)
    assert "0.15·0.05 + 0.2·0.1 + 0.35 = 0.3775" in explanation.text()
    assert "/ 2 = 0.298371108" in explanation.text()


@pytest.mark.parametrize("name", examples())
def test_the_three_forms_of_an_example_hold_the_same_figures(name):
    net = nnspec.load(f"example:{name}")
    x = {each.key: net.record[each.name][0] for each in net.names.inputs}
    target = net.record["target"][0] if "target" in net.record else None
    explanation = net.explain(x, target, gradients=target is not None)
    forms = explanation.text(), explanation.markdown(), explanation.latex().partition(r"\begin{document}")[2]
    text, markdown, latex = (Counter(re.findall(r"\d+\.\d+", form)) for form in forms)
    assert text == markdown == latex
    assert max(map(len, explanation.text().split("\n"))) <= 100


@pytest.mark.parametrize(
    ("layout", "weights", "shown"),
    [
        ("out_in", [[1, 2], [3, 4]], ["W x a", "[1 2] · [5] = [17]", "[3 4] [6] [39]"]),
        ("in_out", [[1, 3], [2, 4]], ["x W a", "[5 6] · [1 3] = [17 39]", "[2 4]"]),
    ],
)
def test_matrices_follow_the_layout(layout, weights, shown):
    net = network({"input": 2, "layout": layout, "layers": [{"weights": weights, "bias": False}]})
    text = net.explain([5, 6]).text()
    assert "\n".join(shown) in "\n".join(" ".join(line.split()) for line in text.split("\n"))
    assert "a = 3·5 + 4·6 = 39" in text


@pytest.mark.parametrize(
    ("loss", "last"), [("cross_entropy", "softmax"), ("binary_cross_entropy", "sigmoid")]
)
def test_a_saturated_output_divides_nothing_by_zero(loss, last):
    net = nnspec.loads(f"{{input: 2, loss: {loss}, layers: [{{type: scale, activation: {last}}}]}}")
    assert check(net, [800, -800], [1, 0])


def test_a_new_kind_of_layer_gets_its_docstring_and_its_sums(new_kind):
    text = new_kind.explain([1, 3], [0, 0], gradients=True).text()
    assert "gamma times each value's share of the sum. From input.\n" in text
    assert "sum = 1 + 3 = 4" in text
    assert "part[1]  a = (3 / 4)·4 = 3" in text
    assert check(new_kind, [1, 3], [0, 0])


def test_a_scan_s_lines_go_back_one_turn(recurrent):
    x = np.linspace(0, 0.7, 8).reshape(4, 2)
    assert check(recurrent, x, -x) > 20
    assert "recur1[1][0]  a = tanh(0.5·0 − 1·0.099668 + 0.2)" in recurrent.explain(x).text()


def test_wide_layers_are_abridged_until_they_are_chosen():
    net = nnspec.loads("{seed: 1, input: 784, loss: mse, layers: [{name: h, units: 200}, {units: 3}]}")
    x = np.linspace(1, 2, 784)
    whole = net.explain(x, [0, 0, 0], gradients=True).text()
    assert "… 196 more neurons …" in whole and "… 778 more terms …" in whole
    assert whole.count("\n") < 250
    assert len(results(net.explain(x, layer="h"))) == 200
    (sides,) = [s for _, label, s in equations(net.explain(x, layer="h", neuron=77, digits=17)) if label]
    assert sides[1].count("·") == 784
    assert evaluate(sides[1]) == evaluate(sides[2]) == net.trace(x)["h.out"][0, 77]


def test_deep_networks_are_abridged():
    net = network({"input": 1, "layers": [{"type": "scale"}] * 100})
    text = net.explain([1]).text()
    assert "… 82 more layers …" in text and "Layer scale100" in text and "scale50:" not in text
    assert "Layer scale50:" in net.explain([1], layer="scale50").text()


@pytest.mark.parametrize(
    ("name", "choice", "labels"),
    [
        ("mazur", {"layer": "hidden"}, {"hidden[0]", "hidden[1]"}),
        ("mazur", {"neuron": 1}, {"hidden[1]", "o2"}),
        ("mazur", {"neuron": "o1"}, {"o1"}),
        ("conv", {"layer": "output", "neuron": [0, "2"]}, {"scores[0]", "scores[2]"}),
        (
            "conv",
            {"layer": ["edges"], "neuron": ["1,0,2", (0, 3, 3), 4]},
            {"edges[1][0][2]", "edges[0][3][3]", "edges[0][1][0]"},
        ),
    ],
)
def test_choosing(name, choice, labels):
    assert {label for _, label, _ in results(nnspec.load(f"example:{name}").explain(**choice))} == labels


def test_the_row_is_chosen_with_its_target():
    net = nnspec.load("example:xor")
    text = net.explain([[0, 0], [1, 1]], [[0], [5]], row=2).text()
    assert "xor, row 2" in text and "a = 1, b = 1" in text and "(0 − 5)² / 1 = 25" in text


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"layer": "hiden"}, "no layer 'hiden'; did you mean 'hidden'"),
        ({"neuron": 2}, "no neuron 2; give an index from 0 to 1"),
        ({"neuron": -1}, "no neuron -1"),
        ({"neuron": "xo"}, "did you mean 'xor'"),
        ({"row": 5}, "row must be at most 4, not 5"),
        ({"row": 0}, "row must be a whole number from 1 up"),
        ({"digits": 18}, "digits must be at most 17"),
        ({"gradients": True}, "needs a target"),
        ({"x": [1, 2, 3]}, r"needs \[2\] for one row"),
        ({"x": [[0, 0], [1e308, 1e308]], "row": 2}, "hidden.pre overflows in row 2"),
        ({"x": np.zeros((0, 2))}, "no rows"),
    ],
)
def test_mistakes(choice, message):
    with pytest.raises(nnspec.NnspecError, match=message):
        nnspec.load("example:xor").explain(**choice)


@pytest.mark.parametrize("layer", ["{units: 9}", "{type: rnn, units: 9}"])
def test_a_wide_matrix_goes_on_below(layer):
    net = nnspec.loads(f"{{seed: 1, input: [2, 9], layers: [{layer}]}}")
    text = str(net.explain(np.ones((2, 9)), digits=9))
    assert max(map(len, text.splitlines())) <= 100 and ", continued" in text
    figures = re.findall(r"\d\.\d+", "\n".join(line for line in text.splitlines() if "·" not in line[40:]))
    assert {f"{abs(w):.9g}" for w in next(iter(net.weights.values())).flat} <= set(figures)
