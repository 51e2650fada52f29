"""What a formula's text means: its grammar, its names, its mistakes, and the tree that importers build."""

import ast

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_networks import network

import nnspec
from nnspec.errors import LimitError, SpecError
from nnspec.layers.formulas.parser import parse
from nnspec.layers.formulas.tree import BINDING, call, term
from nnspec.layers.model import Invalid

X = np.array([[-2.5, 0.0, 3.0]])


def formula(text, **fields):
    return {"type": "formula", "formula": text, **fields}


def net_of(*layers, **keys):
    return network({"input": 3, "layers": list(layers), **keys})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 - x - 2", 1 - X - 2),
        ("x / 2 / 4 * 3", X / 2 / 4 * 3),
        ("-x ** 2", -(X * X)),
        ("2 ** 3 ** 2 + 0 * x", 512 + 0 * X),
        ("2 ** -1 * +x", 0.5 * X),
        ("2 × x − 1e−1 ÷ .5 · 3.", 2 * X - 0.1 / 0.5 * 3),
        ("x + 1 > 2 * x", X + 1 > 2 * X),
        ("(x ≤ 0) + 2 * (x ≥ 0) + 4 * (x ≠ 0) + 8 * (x == 0)", [[5, 11, 6]]),
        ("x +\n\t1\xa0", X + 1),
        ("x", X),
        ("x ** 1", X),
        ("x ** 0", 1 + 0 * X),
        ("x ** (1 + 2)", X * X * X),
        ("(x + 0.1) ** 5", ((X + 0.1) * (X + 0.1)) * ((X + 0.1) * (X + 0.1)) * (X + 0.1)),
        ("1e16 + x - 1e16", 1e16 + X - 1e16),
        ("where(x / x != x / x, 7, x)", [[-2.5, 7, 3]]),
        ("max(x, -1, min(x, 0) / 5)", [[-0.5, 0, 3]]),
        ("leaky_relu(x) + leaky_relu(x, 2)", [[-0.025 - 5, 0, 6]]),
        ("pi * input", np.pi * X),
    ],
)
def test_meaning(text, expected, engine):
    net = network({"input": 3, "layers": [formula(text)]}, engine=engine)
    np.testing.assert_array_equal(net(X), expected)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("max(a, b)", "a.maximum(b)"),
        ("min(a, b)", "a.minimum(b)"),
        ("abs(a) * b", "a.abs() * b"),
        ("sqrt(a) + b ** 0.5", "a.sqrt() + b ** 0.5"),
        ("a ** b", "a ** b"),
        ("a ** 3 + b ** 0 + b ** 70", "a ** 3 + b ** 0 + b ** 70"),
        ("where(a > 0, sqrt(a), b)", "a.sqrt().where(a > 0, b)"),
    ],
)
def test_gradients_at_ties_and_zeros_are_pytorch_s(text, function):
    torch = pytest.importorskip("torch")
    a, b = (grid.reshape(-1, 1) for grid in np.meshgrid(*[[-2.0, 0, 0.5, 1, 2]] * 2))
    found = [
        network({"inputs": {"a": 1, "b": 1}, "layers": [formula(text)]}).trace(
            {"a": p, "b": q}, gradients=True
        )
        for p, q in zip(a, b, strict=True)
    ]
    tensors = {"a": torch.tensor(a, requires_grad=True), "b": torch.tensor(b, requires_grad=True)}
    eval(function, tensors.copy()).sum().backward()
    for name, tensor in tensors.items():
        np.testing.assert_allclose(
            [trace[f"input.{name}.grad"][0] for trace in found], tensor.grad, rtol=1e-13
        )


def test_what_x_and_pi_stand_for():
    double = formula("2 * input", name="double")
    for layers, expected in [
        ([double, formula("x + input")], 3 * X),
        (
            [double, formula("x + 1", name="other", **{"from": "input"}), formula("x * double")],
            (X + 1) * 2 * X,
        ),
        ([double | {"name": "x"}, formula("x + 1", name="pi"), formula("x * pi")], 2 * X * (2 * X + 1)),
        ([formula("x * input * pi", parameters={"x": 2, "pi": 3})], 6 * X),
        ([double | {"name": "1-a"}, formula("`1-a` - input")], X),
        ([double | {"name": "exp", "activation": "relu"}, formula("abs(exp.pre) - exp")], [[5, 0, 0]]),
        ([double | {"name": "größe"}, formula("gro\u0308ße")], 2 * X),
    ]:
        np.testing.assert_array_equal(net_of(*layers)(X), expected)


def test_names_follow_a_block_s_turns_and_a_cut():
    inner = [formula("input + w", name="a", parameters={"w": 1}), formula("x * input + a", name="b")]
    net, once = net_of({"type": "block", "name": "s", "repeat": 2, "layers": inner}), (X + 1) * X + (X + 1)
    np.testing.assert_array_equal(net(X), (once + 1) * once + (once + 1))
    assert list(net.weights) == ["s_0_a.w", "s_1_a.w"]
    np.testing.assert_array_equal(net.cut("s_0_b", "s_1_b")(once), net(X))


def test_parameters_in_every_spelling_survive_saving(tmp_path):
    np.save(tmp_path / "k.npy", [[1.0], [2.0]])
    (tmp_path / "net.yaml").write_text(
        """
        seed: 1
        input: 3
        layers:
          - {name: first, units: 3, bias: [1, 2, 3]}
          - type: formula
            name: f
            formula: x * k + n + s * tied
            parameters: {k: {file: k.npy}, n: {value: normal, shape: [2, 3]}, s: 1/4, tied: {same_as: first.bias}}
        loss: mse
        """
    )
    net = nnspec.load(tmp_path / "net.yaml")
    assert {name: w.shape for name, w in net.weights.items() if name.startswith("f.")} == {
        "f.k": (2, 1),
        "f.n": (2, 3),
        "f.s": (1,),
    }
    expected = net.trace(X)["first.out"] * [[1], [2]] + net.weights["f.n"] + [0.25, 0.5, 0.75]
    np.testing.assert_array_equal(net(X)[0], expected)
    trained = net.train(X, np.zeros((1, 2, 3)), epochs=1)
    assert all(
        (trained.weights[name] != values).all() for name, values in net.weights.items() if name[1] == "."
    )
    for number, each in enumerate((net, trained)):
        for suffix in ("yaml", "json", "npz"):
            each.save(path := tmp_path / f"saved{number}.{suffix}")
            assert nnspec.load(path).fingerprint == each.fingerprint


def test_spacing_does_not_change_the_fingerprint():
    same, other = (net_of(formula(text)).fingerprint for text in ("(x)×2.0+1", "x * (2 + 1)"))
    assert net_of(formula("x * 2 + 1")).fingerprint == same != other


@pytest.mark.parametrize(
    ("text", "fields", "message"),
    [
        ("x +", {}, '4, "x +▸": expected a number, a name or a bracket, but the formula ends'),
        ("", {}, "but the formula ends"),
        ("2x", {}, '"2▸x": expected an operator'),
        ("x ^ 2", {}, "\"x ▸^ 2\": unexpected '^'; write a power as x ** 2"),
        ("max(x", {}, '"max▸(x": this bracket is never closed; within { }'),
        ("x)", {}, "never opened"),
        ("0,5 * x", {}, "write a decimal as 0.5"),
        ("0 < x < 1", {}, '"0 < x ▸< 1": comparisons do not chain'),
        ("1 + sqr(x)", {}, "\"1 + ▸sqr(x)\": unknown function 'sqr'"),
        ("np.exp(x)", {}, "did you mean 'exp'?"),
        ("exp(x, 2)", {}, "has 2 argument(s), but is written exp(x)"),
        ("where(x, 1)", {}, "where(condition, a, b)"),
        ("min(x)", {}, "min(a, b)"),
        ("exp + x", {}, "exp is a function"),
        ("x * 1e999", {}, "too large"),
        ("x * 1e39", {}, '"x * ▸1e39": this number is too large for float32'),
        ("__import__('os')", {}, "unknown function '__import__'"),
        (
            "x + inptu",
            {},
            "\"x + ▸inptu\": no parameter, input or earlier layer is called 'inptu'; did you mean 'input'?",
        ),
        ("conv-1 + x", {}, "between backticks: `conv-1`"),
        ("`a b`", {}, "is not a name"),
        ("x + input", {"from": "conv-1"}, "'input' is not in `from`"),
        ("x", {"from": ["input", "conv-1"]}, "x could be one of several"),
        ("`conv-1`", {"from": ["input", "conv-1"]}, "from: the formula never reads 'input'"),
        ("x", {"parameters": {"w": 1}}, "parameters.w: the formula never uses it"),
        ("x * out", {"parameters": {"out": 1}}, "parameters.out: 'out' is taken by the trace"),
        ("x * w", {"parameters": {"w": [1, "a"]}}, "parameters.w[1]: expected a number"),
        ("x * w", {"parameters": {"w": {"type": "normal", "shape": [3]}}}, "{value: normal, shape: [3]}"),
        (
            "x * w",
            {"parameters": {"w": {"value": [1, 2], "shape": [3]}}},
            "parameters.w.value: has shape [2]",
        ),
        ("x * w", {"parameters": {"w": [1, 2]}}, '"x ▸* w": cannot join the shapes [1, 3] and [2]'),
        ("x + input", {}, "x is [1, 3] and input is [3]; give them the same number of axes"),
    ],
)
def test_mistakes(text, fields, message):
    with pytest.raises(SpecError) as raised:
        net_of(
            {"type": "reshape", "name": "conv-1", "shape": [1, 3]}, formula(text, **fields), dtype="float32"
        )
    assert message in str(raised.value)
    assert str(raised.value).startswith("layer formula1: ")


@pytest.mark.parametrize(
    "text", ["(" * 101 + "x" + ")" * 101, "-" * 5000 + "x", "x**" * 200 + "x", "x+" * 5000 + "x"], ids=len
)
def test_a_formula_past_a_limit_is_refused(text):
    with pytest.raises(LimitError, match="in a formula; the limit is"):
        net_of(formula(text))


def test_a_formula_at_the_limits_works():
    np.testing.assert_array_equal(net_of(formula("abs(" * 100 + "x" + ")" * 100))(X), abs(X))
    net = net_of(formula("x+" * 4999 + "x"))
    np.testing.assert_array_equal(net(X), 5000 * X)
    assert net.fingerprint != net_of(formula("x")).fingerprint


trees = st.recursive(
    (st.sampled_from(["a", "b"]) | st.floats(allow_nan=False, allow_infinity=False)).map(term),
    lambda parts: (
        st.builds(call, st.sampled_from([*BINDING, "max"]), parts, parts)
        | st.builds(call, st.sampled_from(["-", "exp"]), parts)
    ),
)


@given(trees)
def test_a_tree_prints_as_python_would_and_parses_back(tree):
    assert parse(text := str(tree)) == tree
    assert str(parse(text)) == text
    # Python keeps brackets round a negative exponent, which it does not need.
    assert text.count("(") == ast.unparse(ast.parse(text)).count("(") or "** -" in text


@given(st.text("x1.e+-*/<=!(),` ×é\n", max_size=12))
def test_any_text_is_a_formula_or_a_mistake(text):
    try:
        tree = parse(text)
    except Invalid as error:
        assert "▸" in str(error)
    else:
        assert parse(str(tree)) == tree


def test_building_nesting_and_renaming():
    tree = call("/", "a", call("sqrt", call("+", "b", np.float32(1e-5))))
    assert tree.names == ("a", "b")
    assert str(tree.substituted({"a": call("-", "b", "0"), "b": "a"})) == "(b - `0`) / sqrt(a + 1e-05)"
    assert str(call("**", -2, -np.inf)) == "(-2) ** (-1 / 0)"
