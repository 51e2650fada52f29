"""Embeddings, recurrent layers and attention, explained and drawn."""

import os
import re

import numpy as np
import pytest
from random_networks import network
from views import browser as chromium
from views.test_draw import elements, texts
from views.test_explain_formats import needs_latex, typeset
from views.test_in_browser import COLLISIONS
from views.worked import FUNCTIONS, as_python, equations, evaluate, redone_sums

import nnspec
from nnspec.views.info import info

WORDS = ["the", "cat", "sat", "down"]
PARTS = {
    "rnn": {"z": "pre"},
    "lstm": {"i": "input_gate", "f": "forget_gate", "g": "candidate", "o": "output_gate", "c": "cell"},
    "gru": {"r": "reset_gate", "z": "update_gate", "n": "candidate"},
    "attention": {"Q": "query", "K": "key", "V": "value", "S": "scores", "A": "attention", "z": "pre"},
}
PARAMETERS = {"W": "weights", "U": "recurrent_weights", "b": "bias", "d": "recurrent_bias"} | {
    f"{symbol}_{name[0].upper()}": f"{name}_{field}"
    for name in ("query", "key", "value", "output")
    for symbol, field in (("W", "weights"), ("b", "bias"))
}


def random_case(kind, seed):
    """A network round one layer `it`, with any of its options, and a reader and an output of its other parts."""
    rng = np.random.default_rng(seed)
    steps, flip = int(rng.integers(1, 4)), lambda: bool(rng.integers(2))
    layer, shapes = {"type": kind, "name": "it", "from": "x"}, {"x": (steps, 2)}
    if kind == "attention":
        keys = steps
        layer |= {
            "heads": 1 + flip(),
            "causal": flip(),
            "activation": ["identity", "tanh", "softmax"][seed % 3],
        }
        layer |= {f"{name}_weights": False for name in ("query", "output") if flip()}
        if flip():
            keys = int(rng.integers(1, 4))
            layer["from"], shapes["memory"] = ["x", "memory"], (keys, 3)
        if flip():
            layer["offsets"], shapes["shift"] = "shift", (steps, keys)
        mask, others = (steps, keys), ["query", "key", "value", "scores", "attention"]
    else:
        leading = (2,) * (seed % 4 == 3)
        shapes["x"], mask = (*leading, steps, 2), (*leading, steps)
        layer |= {"units": 2, "reverse": flip(), "keep": ["all", "last"][flip()]}
        layer |= {"recurrent_bias": "glorot_normal"} if flip() else {}
        layer |= {"reset_after": flip()} if kind == "gru" else {}
        if flip():
            layer["state"], shapes["start"] = ["start"] * (1 + (kind == "lstm")), (*leading, 2)
        others = [*PARTS[kind].values(), "last", *["last_cell"] * (kind == "lstm")]
    x = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    if flip():
        layer["mask"], x["kept"] = "kept", (rng.random(mask) < 0.7) * 1.0
    read, given = (f"it.{part}" for part in rng.choice(others, 2))
    ends = {"result": "it", "later": "reader", "part": given}
    net = network(
        {
            "seed": seed,
            "layout": ["in_out", "out_in"][flip()],
            "inputs": {name: list(values.shape) for name, values in x.items()},
            "layers": [layer, {"name": "reader", "from": read, "units": 1, "activation": "tanh"}],
            "outputs": {name: {"from": source, "loss": "mse"} for name, source in ends.items()},
        }
    )
    return net, x, {name: rng.normal(size=values.shape) for name, values in net(x).items()}


def sentence_net(*layers, tokens=WORDS, length=None, **more):
    words = {"type": "embedding", "name": "words", "tokens": len(tokens), "units": 2}
    return network(
        {"seed": 1, "input": {"shape": [length], "tokens": tokens}, "layers": [words, *layers], **more}
    )


def cells(explanation):
    """Each line about one cell of an array: its symbol, its index and its result."""
    for _, _, sides in equations(explanation):
        if found := re.fullmatch(r"([^\[]+)((?:\[\d+])+)", sides[0].replace("\\", "")):
            yield found[1], tuple(map(int, re.findall(r"\d+", found[2]))), sides[-1]


@pytest.mark.parametrize("kind", PARTS)
@pytest.mark.parametrize("seed", range(6))
def test_every_line_adds_up_to_the_trace_s_own_figure(kind, seed):
    net, x, target = random_case(kind, seed)
    assert redone_sums(net.explain(x, target, gradients=True, digits=17), 1e-9) > 10
    trace = net.trace(x, target, gradients=True)
    parts = PARTS[kind] | {"a": "out", "h": "state" if "it.state" in trace else "out", "Z": "out"}
    parts |= {"h_last": "last", "c_last": "last_cell"}
    seen = set()
    for left, index, result in cells(net.explain(x, target, layer="it", gradients=True, digits=17)):
        symbol, end = left.removeprefix("∂L/∂"), ".grad" * left.startswith("∂")
        if symbol in PARAMETERS:
            assert evaluate(result) == trace[f"it.{PARAMETERS[symbol]}.grad"][index]
        elif symbol != "Z" or not ("it.output_weights" in net.weights or "it.pre" in trace):
            assert evaluate(result) == trace[f"it.{parts[symbol]}{end}"][0][index], left
        seen.add(left)
    assert {"A", "∂L/∂A"} <= seen or {"h", "∂L/∂h"} <= seen


@pytest.mark.parametrize("kind", ["rnn", "lstm", "gru"])
@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5, 6, 8])
def test_a_cell_s_formulas_in_symbols_give_the_layer_s_result(kind, seed):
    net, x, _ = random_case(kind, seed)
    explanation, layer = net.explain(x, layer="it"), net.layers[0].layer
    rules = [s for section, _, s in equations(explanation) if section.startswith("Layer") and len(s) == 2]
    gates = re.findall(r"W_(\w)", explanation.text().partition(" in one stack")[0]) if kind != "rnn" else [""]
    known = {"h_prev": x.get("start", np.zeros(2)), "c_prev": x.get("start", np.zeros(2))}
    for symbol, field in PARAMETERS.items():
        if (stack := net.weights.get(f"it.{field}")) is not None:
            shares = np.split(stack, len(gates), -1 if net.spec.layout == "in_out" else 0)
            known |= {f"{symbol}_{gate}".rstrip("_"): s for gate, s in zip(gates, shares, strict=True)}
    functions = {name: np.vectorize(FUNCTIONS[name]) for name in ("sigmoid", "tanh")}
    for step in range(len(x["x"]))[:: -1 if layer.reverse else 1]:
        if "kept" in x and not x["kept"][step]:
            continue
        known["x"] = x["x"][step]
        for left, right in (rule for rule in rules if rule[0] in (*PARTS[kind], "h")):
            products = re.sub(r"([WU](?:_\w)?)\*|\*(?=[WU])", r"\1@", as_python(right))
            known[left] = eval(products, functions | known)
        known |= {"h_prev": known["h"], "c_prev": known.get("c")}
    assert known["h_prev"] == pytest.approx(net.trace(x)["it.last"][0])


@pytest.mark.parametrize(
    ("example", "symbol", "index", "published"),
    [
        ("rnn", "h", (1, 2), 0.004945206000904266),
        ("lstm", "f", (2, 0), 0.8666548026595574),
        ("lstm", "c", (3, 1), -0.44659727716476666),
        ("self_attention", "A", (0, 3, 1), 0.7704384862531284),
        ("self_attention", "Z", (2, 0), 15.033611586703495),
    ],
)
def test_tom_yeh_s_figures(example, symbol, index, published):
    found = {cell[:2]: cell[2] for cell in cells(nnspec.load(f"example:{example}").explain(digits=12))}
    assert evaluate(found[symbol, index]) == pytest.approx(published, abs=1e-7)


def test_the_way_back_names_what_each_part_feeds():
    net = sentence_net(
        {"type": "lstm", "name": "m", "units": 1}, {"type": "attention", "causal": True}, loss="mse"
    )
    text = net.explain("the cat", [[0], [1]], gradients=True).text()
    for rule in (
        "∂L/∂c = ∂L/∂c_next · ∂c_next/∂c + ∂L/∂h · ∂h/∂c\n",
        "∂L/∂f = ∂L/∂c · ∂c/∂f\n",
        "∂L/∂V = Σ ∂L/∂a · ∂a/∂V\n",
        "A token only picks a row",
    ):
        assert rule in text
    assert re.findall(r"Step \d: \w+", text) == ["Step 0: the", "Step 1: cat", "Step 1: cat", "Step 0: the"]


def test_an_embedding_shows_the_row_that_each_word_picks():
    table = {"type": "embedding", "weights": [[1, 2], [3, 4], [5, 6]]}
    net = network({"input": {"shape": [None], "tokens": "ab "}, "layers": [table]})
    assert "b  a[0] = W[1] = [3, 4]\n  ␣  a[1] = W[2] = [5, 6]" in net.explain([1, 2]).text()


def test_words_follow_their_steps():
    net = sentence_net({"type": "gru", "units": 2, "reverse": True}, {"units": 3}, {"type": "attention"})
    explanation = net.explain("cat sat down")
    assert re.findall(r"Step \d: \w+", explanation.text()) == ["Step 2: down", "Step 1: sat", "Step 0: cat"]
    assert "| A[0] | cat | sat | down |" in explanation.markdown()
    moved = sentence_net({"type": "slice", "axis": 0, "start": 1}, {"type": "rnn", "units": 1}, length=2)
    assert re.findall(r"Step .*", moved.explain("cat sat").text()) == ["Step 0"]


def test_queries_and_keys_have_their_own_words():
    inputs = {"a": {"shape": [2], "tokens": ["le", "chat"]}, "b": {"shape": [2], "tokens": WORDS}}
    layers = [{"type": "embedding", "name": f"of_{n}", "from": n, "tokens": 4, "units": 2} for n in inputs]
    net = network(
        {"seed": 1, "inputs": inputs, "layers": [*layers, {"type": "attention", "from": ["of_a", "of_b"]}]}
    )
    markdown = net.explain({"a": "le chat", "b": "the cat"}).markdown()
    assert re.search(r"\| A\[0] \| the \| cat \|\n.*\n\| le \|.*\n\| chat \|", markdown)


def test_a_long_sequence_is_abridged_until_a_neuron_is_chosen():
    net = nnspec.loads("{seed: 1, input: [null, 2], layers: [{type: lstm, units: 2}], loss: mse}")
    x = np.random.default_rng(0).normal(size=(3000, 2))
    text = net.explain(x, x, gradients=True).text()
    assert "… 2,997 more steps …" in text and text.count("\n") < 400
    chosen = list(cells(net.explain(x, neuron=(1234, 1), digits=17)))
    assert [cell[:2] for cell in chosen] == [(symbol, (1234, 1)) for symbol in "ifgoch"]
    assert evaluate(chosen[-1][2]) == net(x)[1234, 1]


def test_a_chosen_neuron_of_attention_has_its_query_s_row_in_each_head():
    explanation = nnspec.load("example:causal_heads").explain(neuron=(3, 1))
    found = [cell[:2] for cell in cells(explanation) if cell[0] in ("A", "a")]
    assert found == [*(("A", (head, 3, key)) for head in range(2) for key in range(6)), ("a", (3, 1))]


def places(svg, label):
    return [(float(t.get("x")), float(t.get("y"))) for t in elements(svg, "text") if t.text == label]


def test_time_runs_across():
    svg = nnspec.load("example:lstm").draw().svg()
    assert {"forget gate f", "cell c", "state h", "4 steps × 2"} <= set(texts(svg))
    cell = [places(svg, label)[0] for label in ("1.42", "0.72", "0.49")]  # Tom Yeh's c, unit 0.
    assert cell == sorted(cell) and len({y for _, y in cell}) == 1
    assert places(svg, "−0.47")[0][0] == cell[0][0]


def test_attention_is_a_map_between_words():
    net = sentence_net({"type": "attention", "name": "look", "scale": 9})
    svg, weights = net.draw(x="cat sat down").svg(), net.trace("cat sat down")["look.attention"][0, 0]
    for (query, key), weight in np.ndenumerate(weights):
        assert any(
            any(abs(y - own) < 1 for _, own in places(svg, WORDS[1 + query]))
            and x in [own for own, _ in places(svg, WORDS[1 + key])]
            for x, y in places(svg, f"{weight:.2f}")
        )


def test_info_tells_what_sets_a_layer_apart():
    net = sentence_net(
        {"type": "attention", "heads": 2, "causal": True}, {"type": "gru", "units": 1, "keep": "last"}
    )
    assert all(
        w in info(net) for w in ("embedding (4 tokens)", "attention (2 heads, causal)", "gru (keeps last)")
    )


@pytest.fixture
def hostile_words():
    tokens = ["</text><script>", "a|b", "$\\{%}$", "[&*_", "\x02\n"]
    layers = {"type": "lstm", "units": 2}, {"type": "attention", "heads": 2, "causal": True}
    return sentence_net(*layers, tokens=tokens, loss="mse"), np.arange(5), np.zeros((5, 2))


def test_words_stay_text(hostile_words):
    net, x, target = hostile_words
    assert "</text><script>" not in net.draw(x=np.stack([x, x])).html()
    assert "a|b" in texts(net.draw(x=x).svg())
    markdown = net.explain(x, target, gradients=True).markdown()
    assert "| a\\|b |" in markdown and "<script>" not in markdown and markdown.replace("\n", "").isprintable()


@needs_latex
def test_latex_sets_sequences(hostile_words, tmp_path):
    net, x, target = hostile_words
    typeset(net.explain(x, target, gradients=True).latex(), tmp_path)


@pytest.mark.skipif(not chromium.PROGRAM or os.name != "posix", reason="needs Chromium")
def test_no_labels_collide(tmp_path):
    pictures = [net.draw(x=x) for kind in PARTS for net, x, _ in (random_case(kind, s) for s in range(3))]
    layers = {"type": "attention", "heads": 2}, {"type": "lstm", "units": 9, "keep": "last"}
    net = sentence_net(*layers, tokens=["a", "wonderfully", "of"])
    pictures += [net.draw(), *(net.draw(x=np.arange(length) % 3) for length in (1, 4, 12, 24, 25, 300))]
    (tmp_path / "all.html").write_text("<meta charset=utf-8>" + "".join(p.svg() for p in pictures), "utf-8")
    with chromium.started(tmp_path / "profile") as browser:
        browser.open(tmp_path / "all.html")
        assert browser.value(COLLISIONS) == []


def test_a_free_length_without_rows_is_drawn_as_a_few_steps():
    net = nnspec.loads("{seed: 1, input: [null, 1], layers: [{type: rnn, units: 2}]}")
    labels = texts(net.draw().svg())
    assert "? steps × 2" in labels and {label for label in labels if label.isdigit()} == set("0123")


def test_a_range_agrees_with_its_cells():
    labels = texts(nnspec.load("example:handmade_transformer").draw().svg())
    assert {"−1023", "2048", "−1023 to 2048"} <= set(labels)
