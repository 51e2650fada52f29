"""What `compare` blames, and what it lets pass."""

import itertools

import numpy as np
import pytest
from checks import numpy_port
from random_networks import network

import nnspec
from nnspec.checks.compare.dump import Text

INIT = {"weights": "he_normal", "bias": "uniform"}
GELU_TANH, RELU = {"type": "gelu_tanh"}, {"type": "relu"}


def chain(inputs, *layers, **settings):
    named = [{"name": name, **layer} for name, layer in zip("abcdef", layers, strict=False)]
    return network({"seed": 1, "init": INIT, "input": inputs, "layers": named, **settings})


def three(**settings):
    layers = [{"units": 8, "activation": "gelu"}, {"units": 6, "activation": "tanh"}]
    return chain(5, *layers, {"units": 3, "activation": "softmax"}, **settings)


def rows(net, count=4):
    return np.random.default_rng(0).normal(size=(count, *net.input_shape))


def causes(result):
    assert bool(result) == (not result.findings and not result.missing)
    return [(finding.layer, finding.cause) for finding in result.findings]


def only(values, *names):
    return {name: values[name] for name in names}


def test_a_mistake_does_not_hide_the_next():
    net = three()
    mistakes = [("a", "transposed_weights", None), ("c", "missing_bias", None)]
    result = net.compare(numpy_port.run(net, rows(net), mistakes))
    assert causes(result) == [("a", "transposed_weights"), ("c", "missing_bias")]
    lines = str(result).splitlines()
    assert [line.split()[0] for line in lines] == ["a", "b", "c", "2"] and lines[1].startswith("b  ok")


@pytest.mark.parametrize("layout", ["out_in", "in_out"])
def test_a_matrix_that_is_stored_transposed(layout):
    net, x = chain(5, {"units": 3}, layout=layout), np.arange(10.0).reshape(2, 5)
    weights = net.weights["a.weights"]
    stored = weights.T.reshape(weights.shape)
    y = x @ (stored.T if layout == "out_in" else stored) + net.weights["a.bias"]
    assert causes(net.compare({"input": x, "output": y})) == [("a", "transposed_weights")]


@pytest.mark.parametrize("names", [("a.pre", "a.out"), ("a.out",), ("output",)], ids=str)
@pytest.mark.parametrize("count", [2, 3])
def test_several_mistakes_in_one_layer(names, count):
    net = three()
    mistakes = [
        ("a", "transposed_weights", None),
        ("a", "missing_bias", None),
        ("a", "missing_activation", None),
    ]
    for some in itertools.combinations(mistakes, count):
        values = numpy_port.run(net, rows(net), some)
        found = causes(net.compare(only(values, "input", *names)))
        assert sorted(found) == sorted(mistake[:2] for mistake in some)


@pytest.mark.parametrize(
    "mistakes",
    [
        [("a", "wrong_activation", GELU_TANH)],
        [("b", "missing_bias", None)],
        [("a", "missing_bias", None), ("b", "wrong_activation", {"type": "leaky_relu", "slope": 0.15})],
        [(layer, "transposed_weights", None) for layer in "abc"],
        [("a", "wrong_activation", GELU_TANH), ("b", "wrong_activation", RELU), ("c", "missing_bias", None)],
    ],
    ids=["gelu", "bias", "two", "everywhere", "three"],
)
def test_mistakes_are_found_from_the_output_alone(mistakes):
    net = three()
    output = numpy_port.run(net, rows(net), mistakes)["output"]
    assert causes(net.compare({"output": output}, rows(net))) == [mistake[:2] for mistake in mistakes]


def test_a_bias_of_zeros_is_not_said_to_be_missing_with_the_others():
    net = chain(5, *({"units": 4, "activation": "tanh"} | bias for bias in ({}, {"bias": 0}, {})))
    output = numpy_port.run(net, rows(net), [(layer, "missing_bias", None) for layer in "abc"])["output"]
    assert causes(net.compare({"output": output}, rows(net))) == [
        ("a", "missing_bias"),
        ("c", "missing_bias"),
    ]


def test_the_gradient_before_a_layer_that_only_activates():
    net = chain(3, {"units": 4}, {"type": "activation", "activation": "tanh"}, loss="mse")
    trace = dict(net.trace(rows(net), np.eye(4), gradients=True))
    trace["b.pre.grad"] = trace.pop("a.out.grad")
    assert net.compare(trace)


def test_an_unknown_mistake_has_its_worst_element_and_suspects():
    net = three()
    values = only(numpy_port.run(net, rows(net)), "input", "a.out", "output")
    right = float(values["output"][2, 1])
    values["output"][2, 1] += 1e-3
    values["output"][0, 0] += 1e-4
    (finding,) = net.compare(values).findings
    assert (finding.layer, finding.cause, finding.facts["suspects"]) == ("c", "unknown", ["b", "c"])
    assert finding.facts["index"] == [2, 1] and finding.facts["expected"] == pytest.approx(right, abs=1e-6)


@pytest.mark.parametrize(
    ("change", "clue"),
    [
        (lambda y: y / 2, "all 0.5 times the right ones"),
        (lambda y: y[:, [2, 0, 3, 1]], "another order, starting with those of the places 2, 0, 3, 1"),
        (lambda y: y * [1, 2, 3, 5], "each neuron is off by a factor of its own: 1, 2, 3, 5"),
        (lambda y: np.where(np.arange(4)[:, None] == 2, 9, y), "wrong only in row 2"),
        (lambda y: y - 0.25, "all off by -0.25"),
        (lambda y: y + 2e-5, "--tolerance 0.0001"),
    ],
)
def test_an_unknown_mistake_comes_with_a_clue(change, clue):
    net = chain(3, {"units": 4})
    (finding,) = net.compare({"output": change(net(rows(net)))}, rows(net)).findings
    assert finding.cause == "unknown" and clue in finding.detail


def test_one_wrong_number_is_described_by_itself():
    net = chain(1, {"units": 1, "activation": "tanh"})
    (finding,) = net.compare({"input": [0.3], "output": [7.0]}).findings
    assert finding.detail.startswith("a.out[0][0] is 7, but should be")


def test_gradients_without_a_target_are_not_said_to_agree():
    net = three(loss="mse")
    trace = net.trace(rows(net), np.eye(4, 3), gradients=True)
    result = net.compare(only(trace, "input", "output", "a.bias.grad"))
    assert result.unchecked == ("loss", "a") and "2 layers not checked" in str(result)


def test_a_cause_must_reproduce_every_row(engine, monkeypatch):
    monkeypatch.setenv("NNSPEC_ENGINE", engine)
    net = three()
    x = rows(net, 700)
    values = only(numpy_port.run(net, x, [("a", "missing_bias", None)]), "input", "b.out")
    assert causes(net.compare(values)) == [("a", "missing_bias")]
    values["b.out"][601, 3] += 1e-3
    assert causes(net.compare(values)) == [("b", "unknown")]


def test_one_wrong_value_among_many_rows(engine, monkeypatch):
    monkeypatch.setenv("NNSPEC_ENGINE", engine)
    net = three()
    values = only(numpy_port.run(net, rows(net, 5000)), "input", "b.out")
    assert net.compare(values, require="b")
    values["b.out"][4321, 2] += 1e-4
    assert net.compare(values).findings[0].facts["index"] == [4321, 2]


def test_a_value_that_is_only_printed_wrong_blames_no_later_layer():
    net = three()
    values = numpy_port.run(net, rows(net))
    values["a.out"] = values["a.out"][:, ::-1]
    assert causes(net.compare(values)) == [("a", "unknown")]


@pytest.mark.parametrize("cause", ["missing_bias", "unknown"])
def test_a_mistake_in_a_layer_that_two_others_read_counts_once(cause):
    layers = [{"units": 4, "activation": "tanh"}, {"units": 4}, {"type": "add", "from": ["a", "b"]}]
    net = chain(4, *layers)
    port = chain(4, layers[0] | {"bias": False if cause == "missing_bias" else 0.3}, *layers[1:])
    result = net.compare(only(numpy_port.run(port, rows(net)), "input", "b.out", "c.out"))
    assert causes(result) == [("a" if cause == "missing_bias" else "b", cause)]


def test_any_layer_may_have_a_pre():
    net = chain(3, {"units": 4}, {"type": "activation", "activation": "relu"}, {"units": 2})
    values = numpy_port.run(net, rows(net))
    values |= {"a.pre": values["a.out"], "b.pre": values["a.out"], "c.pre": values["c.out"]}
    assert net.compare(values)
    values["c.out"] = values["output"] = numpy_port.sigmoid(values["c.pre"])
    (finding,) = net.compare(values).findings
    assert (finding.layer, finding.facts["activation"]) == ("c", "sigmoid")


@pytest.mark.parametrize("names", [("a.out", "b.out"), ("output",)], ids=str)
@pytest.mark.parametrize("form", ["%f", "%.9g"])
def test_fine_mistakes_show_behind_wide_float32_sums(names, form):
    net = chain(784, {"units": 256, "activation": "gelu"}, {"type": "layernorm"}, {"units": 10})
    for mistakes in [], [("a", "wrong_activation", GELU_TANH)], [("b", "wrong_epsilon", 1e-3)]:
        text = numpy_port.printed(only(numpy_port.run(net, rows(net, 2), mistakes), "input", *names), form)
        assert causes(net.compare(Text(text, "log"))) == [mistake[:2] for mistake in mistakes]


@pytest.mark.parametrize("order", ["given", "ascending", "largest first"])
@pytest.mark.parametrize("terms", ["cancelling", "positive", "equal"])
def test_wide_sums_in_any_order(terms, order):
    rng = np.random.default_rng(3)
    x, weights = {
        "cancelling": (1000 + rng.normal(size=4000), rng.normal(size=(40, 4000))),
        "positive": (rng.uniform(size=4000), rng.uniform(size=(40, 4000))),
        "equal": (np.full(4000, 0.1307), rng.uniform(size=(40, 1)).repeat(4000, 1)),
    }[terms]
    products = weights.astype(np.float32) * x.astype(np.float32)
    keys = {"given": 0 * products, "ascending": products, "largest first": -abs(products)}[order]
    sums = np.take_along_axis(products, keys.argsort(kind="stable"), 1).cumsum(1)[:, -1]
    net = chain(4000, {"weights": weights, "bias": False})
    assert net.compare({"input": x.astype(np.float32), "output": sums})
    assert net.compare(Text(numpy_port.printed({"input": x[None], "output": sums[None]}, "%.3f"), "log"))


def test_a_step_may_go_either_way_within_the_printed_digits():
    net = chain(2, {"weights": [[1, 1]], "bias": -1, "activation": "step"})
    assert net.compare(Text("input: 0.400 0.600\na.pre: 0.000\na.out: 1.000", "log"))
    assert not net.compare(Text("input: 0.400 0.590\na.pre: -0.010\na.out: 1.000", "log"))


def test_float64_is_judged_as_float64_unless_a_tolerance_is_given():
    net = three()
    values = only(numpy_port.run(net, rows(net), dtype=np.float64), "input", "output")
    assert net.compare(values) and "float64" in str(net.compare(values))
    values["output"] = values["output"] + 1e-11
    assert causes(net.compare(values)) == [("c", "unknown")]
    assert net.compare(values, tolerance=1e-10) and not net.compare(values, tolerance=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_tolerance_of_zero_asks_for_the_same_bits(dtype):
    net = three(dtype=dtype, loss="cross_entropy")
    trace = dict(net.trace(rows(net), [0, 1, 2, 0], gradients=True))
    assert net.compare(trace, tolerance=0)
    trace["a.bias.grad"] = np.nextafter(trace["a.bias.grad"], 9)
    assert net.compare(trace) and causes(net.compare(trace, tolerance=0)) == [("a", "unknown")]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_the_first_value_that_is_not_finite_is_blamed(bad):
    net = three()
    values = {name: array.copy() for name, array in numpy_port.run(net, rows(net, 1)).items()}
    values["b.pre"][0, 1] = bad
    for name in ("b.out", "c.pre", "c.out", "output"):
        values[name][:] = np.nan
    result = net.compare(values)
    assert causes(result) == [("b", "unknown")] and result.layers["c"].startswith("not checked")
    assert result.data()["findings"][0]["port"] == str(bad)


def test_rounding_that_could_hide_anything_is_no_pass():
    net = chain(2, {"weights": [[1e6, -1e6]], "bias": False, "activation": "tanh"})
    with pytest.raises(nnspec.InputError, match="rounding alone could hide"):
        net.compare(Text("input: 0.500 0.500\noutput: 0.700", "log"))


def backpropagated(net, x, target, mistake=None):
    """The textbook's way back through sigmoid layers, in float32."""
    values, count = numpy_port.run(net, x), np.float32(len(x))
    values["target"] = target = target.astype(np.float32)
    values["loss"] = ((values["output"] - target) ** 2).sum() / (count if mistake == "loss" else 2 * count)
    dy = (values["output"] - target) / count
    for node in reversed(net.layers):
        name, made = node.name, mistake if node.name == "b" else None
        y, weights = values[f"{name}.out"], net.weights[f"{name}.weights"].astype(np.float32)
        delta = dy if made == "missing_activation" else dy * y * (1 - y)
        outer = delta.T @ values[node.source_names[0]]
        values |= {f"{name}.out.grad": dy, f"{name}.pre.grad": delta}
        values[f"{name}.weights.grad"] = outer.T if made == "gradient" else outer
        values[f"{name}.bias.grad"] = delta.sum(0) * (1.7 if made == "unknown" else 1)
        dy = delta @ (weights.T if made == "transposed_weights" else weights)
    return values | {"input.grad": dy}


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("mistake", "found"),
    [
        (None, []),
        ("loss", [("loss", "wrong_scale")]),
        ("gradient", [("b", "transposed_weights")]),
        *((cause, [("b", cause)]) for cause in ("missing_activation", "transposed_weights", "unknown")),
    ],
)
def test_gradients(mistake, found, sparse):
    net = chain(3, *({"units": units, "activation": "sigmoid"} for units in (4, 4, 2)), loss="half_sse")
    values = backpropagated(net, rows(net), np.eye(4, 2), mistake)
    if sparse:
        values = {name: array for name, array in values.items() if not name.endswith((".out.grad", ".pre"))}
    assert causes(net.compare(values)) == found


def test_a_forward_mistake_is_not_blamed_again_on_the_way_back():
    layers = [{"units": 4, "activation": "tanh"}, {"units": 3, "activation": "softmax"}]
    net = chain(3, *layers, loss="cross_entropy")
    port = chain(3, layers[0] | {"activation": "relu"}, layers[1], loss="cross_entropy")
    trace = port.trace(rows(net), [0, 1, 2, 0], gradients=True)
    assert causes(net.compare(trace)) == [("a", "wrong_activation")]


def test_the_gradient_of_a_maximum_whose_window_is_not_dumped():
    layers = [{"type": "conv", "filters": 2, "kernel": 2}, {"type": "max_pool", "size": 2}]
    net = chain([1, 5, 5], *layers, loss="mse")
    trace = net.trace(rows(net), np.zeros((4, 8)), gradients=True)
    values = only(trace, "input", "target", "b.out", "input.grad")
    assert net.compare(Text(numpy_port.printed(values, "%g"), "log"))
    values["input.grad"] = values["input.grad"].swapaxes(2, 3)
    assert not net.compare(Text(numpy_port.printed(values, "%g"), "log"))


def test_the_gelu_of_pytorch_is_sound():
    torch = pytest.importorskip("torch")
    net, x = chain(200, {"type": "activation", "activation": "gelu"}), torch.linspace(-3.2, -2.8, 200)
    assert net.compare({"input": x, "output": torch.nn.functional.gelu(x)})
    assert not net.compare({"input": x, "output": torch.nn.functional.gelu(x, approximate="tanh")})


def test_one_short_number_names_no_far_fetched_causes():
    net = chain(3, {"units": 4, "activation": "tanh"}, {"units": 4, "activation": "elu"}, {"units": 1})
    for number in np.random.default_rng(0).normal(size=10):
        result = net.compare(Text(f"input: 0.5000 0.2500 1.0000\noutput: {number:.4f}", "log"))
        assert len(result.findings) == 1 and not {"slope", "alpha"} & result.findings[0].facts.keys()


def test_a_loss_from_rounded_probabilities_for_each_row():
    net = chain(
        1,
        {"weights": [[1]], "bias": 0, "activation": "sigmoid"},
        loss="binary_cross_entropy",
        layout="in_out",
    )
    values = numpy_port.run(net, np.linspace(-12, 12, 50).reshape(-1, 1))
    losses = -np.log(1 - values["output"])
    assert net.compare(values | {"loss": losses}, target=np.zeros(50))
    assert causes(net.compare(values | {"loss": losses / np.log(2)}, target=np.zeros(50))) == [
        ("loss", "unknown")
    ]
