"""Sound ports pass in their own conventions, and the report says how it read them."""

import numpy as np
import pytest
from checks import numpy_port
from checks.test_compare import backpropagated, causes, chain, only, rows

import nnspec
from nnspec.checks.compare.dump import Text

CONV = {"type": "conv", "filters": 4, "kernel": 3, "activation": "relu"}
REST = ({"type": "max_pool", "size": 2}, {"type": "flatten"}, {"units": 3})


def channels_last(values, *names):
    return values | {name: np.moveaxis(values[name], 1, -1) for name in names}


def flat(values):
    return Text(numpy_port.printed(values, "%g"), "log")


@pytest.mark.parametrize("form", [flat, dict])
@pytest.mark.parametrize("also", [(), ("input",)])
def test_channels_last(form, also):
    net, names = chain([2, 6, 8], CONV, *REST), (*also, "a.pre", "a.out", "b.out")
    result = net.compare(form(channels_last(numpy_port.run(net, rows(net)), *names)))
    assert result and not result.unchecked and f"read with channels last: {', '.join(names)}" in str(result)
    for mistake in ("a", "missing_bias", None), ("c", "flatten_order", None):
        values = channels_last(numpy_port.run(net, rows(net), [mistake]), *names)
        assert causes(net.compare(form(values))) == [mistake[:2]]


def test_values_before_a_transpose_keep_their_order():
    net = chain([12, 3], {"type": "scale", "factor": 2}, {"type": "transpose", "axes": [1, 0]}, CONV, *REST)
    values = only(numpy_port.run(net, rows(net)), "input", "a.out", "c.out", "d.out", "output")
    assert not net.compare(values).conventions
    result = net.compare(flat(channels_last(values, "c.out", "d.out")))
    assert result and result.data()["conventions"] == ["with channels last: c.out, d.out"]


def test_a_convolution_that_writes_channels_last_for_a_reader_that_does_not():
    net = chain([2, 6, 8], CONV, *REST)
    mistake = ("a", "out", lambda y: np.moveaxis(y, 1, -1).reshape(y.shape))
    result = net.compare(flat(numpy_port.run(net, rows(net), [mistake])))
    assert causes(result) == [("a", "unknown")] and not result.conventions


def test_an_input_alone_is_taken_as_channels_last_only_if_the_real_one_is_known():
    net = chain([2, 6, 8], CONV, *REST)
    dump = flat(channels_last(only(numpy_port.run(net, rows(net)), "input", "output"), "input"))
    assert net.compare(dump, rows(net))
    assert not net.compare(dump, tolerance=1e-3)


@pytest.mark.parametrize("names", [("a.out",), ("a.pre", "a.out"), ("a.out", "b.out")], ids=str)
def test_a_batch_norm_that_is_folded_into_the_layer_before(names):
    spread = {"type": "uniform", "low": 0.5, "high": 2}
    norm = {"type": "batchnorm", "mean": "uniform", "variance": spread, "gamma": spread, "activation": "relu"}
    net = chain(3, {"units": 4}, norm, {"units": 2}, layout="in_out", dtype="float32")
    w, x = net.weights, np.float32(rows(net))
    for epsilon, found in ((1e-5, []), (1e-2, [("b", "wrong_epsilon")])):
        factor = w["b.gamma"] / np.sqrt(w["b.variance"] + np.float32(epsilon))
        pre = x @ (w["a.weights"] * factor) + (w["a.bias"] - w["b.mean"]) * factor
        values = only({"a.pre": pre, "a.out": (out := np.maximum(pre, 0)), "b.out": out}, *names)
        result = net.compare(values | {"input": x, "output": out @ w["c.weights"] + w["c.bias"]})
        assert causes(result) == found and "folded" in str(result)


@pytest.mark.parametrize("how", ["summed", "summed with the loss", "by row", "by row, divided"])
def test_gradients_that_are_not_a_mean(how):
    net = chain(3, *({"units": units, "activation": "sigmoid"} for units in (4, 2)), loss="half_sse")
    x, target = rows(net), np.eye(4, 2)
    each = [backpropagated(net, x[[row]], target[[row]]) for row in range(4)]
    values = only(backpropagated(net, x, target), "input", "target", "output", "loss")
    values["loss"] *= 4 if how == "summed with the loss" else 1
    for name in (f"{name}.grad" for name in net.weights):
        stacked = np.stack([own[name] for own in each]) / (4 if how == "by row, divided" else 1)
        values[name] = stacked.sum(0) if how.startswith("summed") else stacked
    assert (result := net.compare(values, require="gradients")), str(result)
    assert causes(net.compare(values | {"a.bias.grad": 1.3 * values["a.bias.grad"]})) == [("a", "unknown")]


def test_scores_that_are_masked_in_place():
    net = chain([4, 2], {"type": "attention", "causal": True})
    values = dict(net.trace(rows(net)))
    assert net.compare(values | {"a.scores": np.where(np.tri(4), values["a.scores"], -np.inf)})


def test_each_rows_own_deltas():
    layers = [{"weights": [[weight]], "bias": False, "activation": "relu"} for weight in (2, 1)]
    net = chain(1, *layers, loss="half_sse", layout="out_in")
    text = "input: 1 2\ntarget: 0 0\nb.pre.grad: 2 4\na.pre.grad: 2 4\na.weights.grad: 5.000\nb.weights.grad: 10.000"
    result = net.compare(Text(text, "log"), require="gradients")
    assert result and "those of its own loss" in str(result)
    assert causes(net.compare(Text(text.replace("5.0", "7.0"), "log"))) == [("a", "unknown")]


@pytest.mark.parametrize("mistake", [None, "missing_activation", "transposed_weights"])
def test_mistakes_among_each_rows_own_deltas(mistake):
    net = chain(3, *({"units": units, "activation": "sigmoid"} for units in (4, 4, 2)), loss="half_sse")
    values = backpropagated(net, rows(net), np.eye(4, 2), mistake)
    values |= {n: 4 * a for n, a in values.items() if n.endswith(("pre.grad", "out.grad", "input.grad"))}
    assert causes(net.compare(values)) == ([("b", mistake)] if mistake else [])


@pytest.mark.parametrize("kind", ["frame", "series", "arrow"])
def test_columns_are_matched_by_name(kind):
    pandas, pyarrow = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")

    def labelled(**row):
        frame = pandas.DataFrame([row])
        return {"frame": frame, "series": frame.iloc[0], "arrow": pyarrow.table(frame)}[kind]

    layer, ends = {"weights": [[1, 100], [1, 0]], "bias": False}, {"output": {"names": ["p", "q"]}}
    net = chain({"names": ["a", "b"]}, layer, loss="mse", layout="out_in", **ends)
    x, y, target = labelled(b=2, a=1), labelled(q=1, p=201), labelled(q=1, p=199)
    assert net.compare({"output": [201, 1], "loss": 2}, x, target)
    assert net.compare({"input": x, "output": y, "target": target, "loss": 2})
    assert not net.compare({"input": x, "output": [102, 2]})
    with pytest.raises(nnspec.InputError, match="no column 'a'"):
        net.compare({"input": labelled(b_cm=2, a_cm=1), "output": y})
