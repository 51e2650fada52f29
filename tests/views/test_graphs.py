"""Several inputs and outputs, formulas, shared parameters and free lengths, in explain, draw and info."""

import re
from itertools import combinations

import numpy as np
import pytest
from random_networks import network
from views.test_draw import edges_into, elements, texts
from views.worked import equations, evaluate, redone_sums

import nnspec

ACTOR_CRITIC = """
seed: 1
inputs: {picture: [1, 4, 4], speed: {names: [vx, vy]}}
layers:
  - {type: max_pool, name: pool, from: picture, size: 2}
  - {type: flatten, name: flat}
  - {type: concat, name: both, from: [flat, speed]}
  - {name: policy, units: 2, activation: softmax}
  - {name: critic, from: both, units: 1}
outputs:
  action: {from: policy, names: [left, right], loss: cross_entropy}
  value: {from: critic, loss: mse}
"""
SEEN = {"picture": np.linspace(0, 1, 16).reshape(1, 4, 4), "speed": [1, -2]}
WANTED = {"action": "left", "value": 0.5}
TIED = """
input: 3
layers:
  - {name: enc, weights: [[1, 2, 3], [4, 5, 6]], bias: false}
  - {name: dec, weights: {same_as: enc.weights, transpose: true}, bias: false}
loss: half_sse
"""


def lines(explanation):
    return [" ".join(line.split()) for line in explanation.text().split("\n")]


def formula(text, **more):
    return network(
        {"inputs": {"a": 1, "b": 1}, "layers": [{"type": "formula", "name": "y", "formula": text, **more}]}
    )


def test_micrograd_s_published_figures():
    steps = {
        "c": "a + b",
        "d": "a*b + b**3",
        "c2": "4*c + 3 - a",
        "d2": "12*d + 4*relu(b + a) + relu(b - a)",
        "f": "(c2 - d2)**2",
        "g": "f/2 + 10/f",
    }
    layers = [{"type": "formula", "name": name, "formula": text} for name, text in steps.items()]
    net = network({"inputs": {"a": 1, "b": 1}, "layers": layers})
    assert {
        "d = a·b + b³",
        "d[0] d = −4·2 + 2³ = 0",
        "g[0] g = 49 / 2 + 10 / 49 = 24.7041",
        "∂L/∂g = 1",
        "∂L/∂b = ∂L/∂c · ∂c/∂b + ∂L/∂d · ∂d/∂b + ∂L/∂d2 · ∂d2/∂b",
    } <= set(lines(net.explain((-4, 2), gradients=True)))
    explanation = net.explain((-4, 2), gradients=True, digits=17)
    found = {sides[0]: evaluate(sides[-1]) for _, label, sides in equations(explanation) if label}
    assert (found["∂L/∂a"], found["∂L/∂b"]) == pytest.approx((138.8338, 645.5773), abs=1e-4)
    assert redone_sums(explanation, 1e-9) > 10


@pytest.mark.parametrize(
    ("text", "symbols", "figures"),
    [
        ("a - (b - 1)", "a − (b − 1)", "−3 − (2 − 1) = −4"),
        ("-a**2 / (b*b)", "−a² / (b·b)", "−(−3)² / (2·2) = −2.25"),
        ("b**-1.5 * b**(a + 4)", "b^−1.5·pow(b, a + 4)", "2^−1.5·pow(2, −3 + 4) = 0.707107"),
        ("a <= b", "(a ≤ b)", "(−3 ≤ 2) = 1"),
        ("(a < b) - 1", "(a < b) − 1", "(−3 < 2) − 1 = 0"),
        ("where(a != b, abs(a), pi)", "where(a ≠ b, |a|, π)", "where(−3 ≠ 2, |−3|, π) = 3"),
        ("0.123456789 * log(b)", "0.123456789·ln(b)", "0.123456789·ln(2) = 0.0855737"),
    ],
)
def test_a_formula_is_shown_as_it_was_written(text, symbols, figures):
    net = network({"input": 2, "layers": [
        {"type": "slice", "name": "a", "stop": 1},
        {"type": "slice", "name": "b", "from": "input", "start": 1},
        {"type": "formula", "name": "y", "formula": text},
        {"type": "add", "from": ["a", "b", "y"]},
    ]})  # fmt: skip
    assert {f"y = {symbols}", f"y[0] y = {figures}"} <= set(lines(net.explain([-3, 2])))
    assert symbols in texts(net.draw().svg())


def test_a_long_formula_is_shown_whole():
    (sides,) = [s for _, label, s in equations(formula("a" + " + b" * 50).explain((1, 2))) if label]
    assert sides[1:] == ["1" + " + 2" * 50, "101"]


def test_a_formula_s_own_names_are_not_taken_for_other_symbols():
    net = formula("z * a + b", parameters={"z": 2}, activation="tanh")
    explanation = net.explain((1, -2), gradients=True)
    assert {"y_pre = z·a + b", "tanh′(y_pre) = 1 − y²", "∂L/∂z[0] = 1·1 = 1"} <= set(lines(explanation))
    assert r"e^{-\mathrm{y\_pre}}" in explanation.latex()


def test_a_constant_reads_nothing():
    net = nnspec.loads(
        "{input: 2, loss: half_sse, layers: [{type: constant, name: k, value: [5, 7]},"
        " {type: formula, name: y, formula: x * input}]}"
    )
    shown = lines(net.explain([2, 3], [0, 0], gradients=True))
    assert {"Layer k: constant, 2", "y = x·input, where x is k", "y[1] y = 7·3 = 21"} <= set(shown)
    assert "∂L/∂value = [20, 63]" in shown
    assert re.search(r"k +constant +\(nothing\)", net.info())
    assert {"k", "constant", "7"} <= set(texts(net.draw(x=[2, 3]).svg()))


def test_a_shared_parameter_s_gradient_sums_its_uses():
    # enc = [1, 4] and dec = [17, 22, 27], so the gradient of enc is [17 + 44 + 81, 68 + 110 + 162].
    shown = lines(nnspec.loads(TIED).explain([1, 0, 0], [0, 0, 0], gradients=True))
    dec, enc = (shown.index(f"Gradients of layer {name}") for name in ("dec", "enc"))
    assert "W is enc.weights, transposed." in shown
    assert "∂L/∂W[0][1] = 340·1 + 17·4 = 408" in shown[dec:enc] and "[159 408]" in shown[dec:enc]
    assert "∂L/∂W[1][0] = 340·1 + 17·4 = 408" in shown[enc:] and "[159 22 27]" in shown[enc:]


def test_a_shared_parameter_is_drawn_as_each_layer_has_it_and_counted_once():
    net = nnspec.loads(TIED)
    svg = net.draw().svg()
    assert [text.text for text in elements(svg, "g[@data-to='dec 2']/{*}text")] == ["3", "6"]
    assert "shares with enc" in texts(svg)
    assert re.search(r"dec +dense +3 +enc.weights +0\n", net.info()) and "parameters    6\n" in net.info()


def test_each_input_output_and_loss_has_its_section():
    net = nnspec.loads(ACTOR_CRITIC)
    explanation = net.explain(SEEN, WANTED, gradients=True, digits=17)
    assert {
        "Input picture",
        "vx = 1, vy = −2",
        "Output action: from policy",
        "Loss of output value: mse",
        "Gradients of input speed",
    } <= set(lines(explanation))
    found, outputs = {sides[0]: sides[-1] for _, _, sides in equations(explanation)}, net(SEEN)
    assert evaluate(found["L[action]"]) == pytest.approx(-np.log(outputs["action"][0]))
    assert evaluate(found["L[value]"]) == pytest.approx((outputs["value"][0] - 0.5) ** 2)
    assert redone_sums(explanation, 1e-9) > 40
    assert "Layer critic" in net.explain(SEEN, layer="value").text()
    assert "Layer policy" in net.explain(SEEN, neuron="left").text()


def test_an_output_that_is_read_again_gets_every_term():
    net = nnspec.loads("""
        seed: 1
        input: 2
        layers:
          - {name: p, units: 3, activation: softmax}
          - {name: after, units: 1}
          - {name: before, from: p.pre, units: 1}
        outputs:
          class: {from: p, loss: cross_entropy}
          scores: {from: p.pre, loss: mae}
          one: {from: after, loss: mse}
          two: {from: before, loss: mse}
    """)
    target = {"class": 1, "scores": [1, 2, 3], "one": 1, "two": 2}
    assert redone_sums(net.explain([1, 2], target, gradients=True, digits=17), 1e-9) > 30
    assert "reads p.pre" in texts(net.draw().svg())


def test_a_record_gives_every_input_and_target():
    rows = {"input.picture": np.zeros((2, 1, 4, 4)), "input.speed": [[1, 2], [3, 4]]}
    record = rows | {"target.action": [[1, 0], [0, 1]], "target.value": [[5], [6]]}
    net = nnspec.Network(nnspec.loads(ACTOR_CRITIC).spec.replace(record=record))
    assert {"vx = 3, vy = 4", "t = [6]"} <= set(lines(net.explain(row=2)))
    assert "target 6" in texts(net.draw(row=2).svg()) and "target 6" in net.draw(row=2).html()


def test_branches_are_drawn_side_by_side_and_labelled():
    svg = nnspec.loads(ACTOR_CRITIC).draw(None, SEEN, WANTED).svg()
    assert {"vx", "left", "target 0.5", "output: action", "output: value"} <= set(texts(svg))
    x = {text.text: text.get("x") for text in elements(svg, "text[@font-weight]")}
    assert x["picture"] == x["speed"] and x["policy"] == x["critic"]
    assert len(edges_into(svg, "policy 0")) == len(edges_into(svg, "critic 0")) == 6


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_add_up_and_no_neurons_overlap(seed):
    rng, known, layers = np.random.default_rng(seed), ["a", "b", "c"], []
    for number in range(int(rng.integers(2, 8)) * (1 + seed % 3 * 2)):
        first, second = map(str, rng.choice(known[-4:], 2, replace=False))
        kinds = [
            {"from": first, "units": 2, "activation": "tanh"},
            {"type": "formula", "formula": f"tanh(w * {first} - {second}**2)", "parameters": {"w": [2, 3]}},
            {"type": "constant", "value": [0.5, -1]},
        ]
        known.append(f"n{number}")
        layers.append({"name": known[-1], **kinds[rng.integers(3)]})
    layers.append({"type": "add", "name": "all", "from": known})
    outputs = {"sum": {"from": "all", "loss": "mse"}, "first": {"from": "n0", "loss": "half_sse"}}
    net = network({"seed": 1, "inputs": dict.fromkeys("abc", 2), "layers": layers, "outputs": outputs})
    x, target = tuple(rng.normal(size=(3, 2))), tuple(rng.normal(size=(2, 2)))
    assert redone_sums(net.explain(x, target, gradients=True, digits=17), 1e-9)
    picture = net.draw(None, x, target)
    circles = [[float(c.get(key)) for key in ("cx", "cy", "r")] for c in elements(picture.svg(), "circle")]
    assert len(circles) >= 2 * (len(known) + 1) and "data-mark" in picture.html()
    assert all(np.hypot(a[0] - b[0], a[1] - b[1]) >= 2 * a[2] for a, b in combinations(circles, 2))


def test_a_free_length_is_that_of_the_row():
    net = nnspec.loads(
        "{input: [null, 2], loss: mse, layers: [{type: reduce, name: r, axes: 0}, {type: scale}]}"
    )
    x = [[1, 2], [3, 4], [5, 6]]
    assert {"Layer r: reduce, 3×2 → 2", "r[1] a = 2 + 4 + 6 = 12"} <= set(
        lines(net.explain(x, [0, 0], gradients=True))
    )
    assert "3×2" in texts(net.draw(x=x).svg()) and "?×2" in texts(net.draw().svg())
    assert re.search(r"input +\?×2\n", net.info())


def test_info_names_each_output_and_its_loss():
    shown = [
        " ".join(line.split()) for line in nnspec.loads(ACTOR_CRITIC + "license: MIT").info().split("\n")
    ]
    assert {
        "speed input 2",
        "pool max_pool picture 1×2×2 0",
        "critic dense both 1 value 7",
        "license MIT",
        "loss cross_entropy of action + mse of value",
    } <= set(shown)
