"""`compare` and `verify` on all of format version 2, against ports in PyTorch's float32."""

import numpy as np
import pytest
from checks import numpy_port
from checks.test_compare import INIT, causes, only
from random_networks import network

import nnspec
from nnspec.checks.compare.dump import Text

torch = pytest.importorskip("torch")
F = torch.nn.functional


def build(layers, **data):
    settings = {"seed": 3, "init": INIT, "layout": "out_in", "dtype": "float32"}
    return network({**settings, "layers": layers, **data})


class Port(dict):
    """Collects a port's tensors, and scales one of them by mistake."""

    def __init__(self, net, given, wrong=None):
        super().__init__({name: torch.tensor(np.float32(x)) for name, x in given.items()})
        self.wrong = wrong
        self.weights = {name: torch.tensor(w, requires_grad=True) for name, w in net.weights.items()}

    def of(self, layer, *fields):
        return [self.weights[f"{layer}.{field}"] for field in fields]

    def keep(self, name, value):
        self[name] = value = value * 1.1 + 0.05 if name == self.wrong else value + 0
        if value.requires_grad:
            value.retain_grad()
        return value

    def dump(self, objective):
        objective.backward()
        gradients = {f"{n}.grad": v.grad for n, v in (self | self.weights).items() if v.grad is not None}
        return {name: value.detach().numpy() for name, value in (self | gradients).items()}


def language_model(wrong=None):
    """Tokens, a free length, a padding mask, a block, a tie and attention's parts."""
    block = [
        {"type": "rmsnorm", "name": "norm", "gamma": "uniform", "epsilon": 1e-5},
        {"type": "attention", "name": "look", "heads": 2, "causal": True, "mask": "real"},
    ]
    layers = [
        {"type": "formula", "name": "real", "formula": "input != 3"},
        {"type": "embedding", "name": "words", "from": "input", "tokens": 4, "units": 6},
        {"type": "block", "repeat": 2, "name": "turn", "layers": block},
        {"name": "next", "weights": {"same_as": "words.weights"}, "bias": False},
    ]
    net = build(layers, input={"shape": [None], "tokens": ["a", "b", "c", "end"]}, loss="mse")
    x = np.array([[0, 1, 2, 1, 3], [2, 3, 0, 1, 1], [1, 0, 2, 3, 3]])
    p = Port(net, {"input": x, "target": np.eye(4)[x[:, ::-1]]}, wrong)
    seen = (
        torch.ones(5, 5).tril().bool() & p.keep("real.out", (p["input"] != 3).float()).bool()[:, None, None]
    )
    h = p.keep("words.out", F.embedding(p["input"].long(), *p.of("words", "weights")))
    for norm, look in zip(net.layers[2:-1:2], net.layers[3::2], strict=True):
        h, name = p.keep(f"{norm.name}.out", F.rms_norm(h, [6], *p.of(norm.name, "gamma"), 1e-5)), look.name
        q, k, v = (
            p.keep(f"{name}.{part}", F.linear(h, *p.of(name, f"{part}_weights", f"{part}_bias")))
            .unflatten(2, (2, 3))
            .transpose(1, 2)
            for part in ("query", "key", "value")
        )
        scores = p.keep(f"{name}.scores", q @ k.mT / 3**0.5)
        weights = p.keep(f"{name}.attention", scores.masked_fill(~seen, -torch.inf).softmax(-1))
        mixed = (weights @ v).transpose(1, 2).flatten(2)
        h = p.keep(f"{name}.out", F.linear(mixed, *p.of(name, "output_weights", "output_bias")))
    y = p.keep("next.out", F.linear(h, *p.of("words", "weights")))
    return net, p.dump(F.mse_loss(y, p["target"]))


def recurrent_stack(wrong=None):
    """PyTorch's own modules, with a last state as a second output."""
    kinds = {"rnn": torch.nn.RNN, "gru": torch.nn.GRU, "lstm": torch.nn.LSTM}
    layers = [{"type": kind, "name": kind, "units": 4, "recurrent_bias": "uniform"} for kind in kinds]
    outputs = {"y": {"from": "lstm", "loss": "mse"}, "c": "lstm.last_cell"}
    net, rng = build(layers, input=[None, 4], outputs=outputs), np.random.default_rng(0)
    p = Port(net, {name: rng.normal(size=(3, 6, 4)) for name in ("input", "target.y")}, wrong)
    h = p["input"]
    for name, kind in kinds.items():
        own = p.of(name, "weights", "recurrent_weights", "bias", "recurrent_bias")
        module = kind(4, 4, batch_first=True)
        h, state = torch.func.functional_call(module, dict(zip(module.state_dict(), own, strict=True)), h)
        h = p.keep(f"{name}.out", h)
    p["output.c"] = state[1][0].detach()
    return net, p.dump(F.mse_loss(h, p["target.y"]))


def lstm_cells(wrong=None):
    net = build([{"type": "lstm", "name": "it", "units": 3, "keep": "last"}], input=[5, 2])
    p = Port(net, {"input": np.random.default_rng(0).normal(size=(2, 5, 2))})
    (w, u, b), h, c, steps = p.of("it", "weights", "recurrent_weights", "bias"), *torch.zeros(2, 2, 3), []
    for x in p["input"].unbind(1):
        i, f, g, o = (x @ w.T + h @ u.T + b).chunk(4, 1)
        i, f, g, o = i.sigmoid(), (f + bool(wrong)).sigmoid(), g.tanh(), o.sigmoid()
        h = o * (c := f * c + i * g).tanh()
        steps.append(torch.stack([i, f, g, o, c, h]))
    parts = ("input_gate", "forget_gate", "candidate", "output_gate", "cell", "state")
    p |= {f"it.{part}": value for part, value in zip(parts, torch.stack(steps, 2), strict=True)}
    return net, {name: value.detach().numpy() for name, value in (p | {"output": h}).items()}


def two_inputs(wrong=None):
    """The other kinds, a layer that reads a `pre`, and the gradients of an output without a loss."""
    layers = [
        {"type": "conv_transpose", "name": "up", "from": "a", "filters": 3, "kernel": 3, "stride": 2},
        {"type": "take", "name": "some", "axis": 1, "indices": [6, 0, 0, 3], "activation": "tanh"},
        {"type": "constant", "name": "table", "shape": [4, 2], "value": "uniform"},
        {"type": "matmul", "name": "product", "from": ["some", "table"]},
        {"type": "reduce", "name": "peak", "from": "some.pre", "by": "max", "axes": [1], "keep_axes": True},
        {"type": "formula", "name": "mix", "formula": "sin(product) * b + peak ** 2"},
        {"type": "reduce", "name": "mean", "by": "mean"},
    ]
    net, rng = build(layers, inputs={"a": [2, 3], "b": [1, 2]}), np.random.default_rng(0)
    p = Port(net, {"input.a": rng.normal(size=(3, 2, 3)), "input.b": rng.normal(size=(3, 1, 2))}, wrong)
    up = p.keep(
        "up.out", F.conv_transpose1d(p["input.a"].requires_grad_(), *p.of("up", "weights", "bias"), 2)
    )
    some = p.keep("some.out", p.keep("some.pre", up[..., [6, 0, 0, 3]]).tanh())
    table = p.keep("table.out", p.of("table", "value")[0].expand(3, 4, 2))
    product, peak = p.keep("product.out", some @ table), p.keep("peak.out", p["some.pre"].max(2, True)[0])
    mix = p.keep("mix.out", product.sin() * p["input.b"] + peak**2)
    return net, p.dump(p.keep("mean.out", mix.mean((1, 2))).sum())


PORTS = [language_model, recurrent_stack, lstm_cells, two_inputs]


def forward(values):
    return {name: array for name, array in values.items() if not name.endswith(".grad")}


@pytest.mark.parametrize("port", PORTS)
def test_sound_ports_agree(port):
    net, values = port()
    result = net.compare(values)
    assert result and not result.unchecked and not result.ignored, str(result)
    assert (result := net.compare(Text(numpy_port.printed(forward(values), "%f"), "log"))), str(result)


@pytest.mark.parametrize("port", PORTS)
def test_a_wrong_layer_is_found(port):
    net, values = port()
    names = [name for name in forward(values) if name.endswith((".out", ".scores"))] or ["it.out"]
    for name in (name for name in names if name != "real.out"):
        result = net.compare(forward(port(name)[1]))
        assert {layer for layer, _ in causes(result)} == {name.partition(".")[0]}, f"{name}\n{result}"


@pytest.mark.parametrize("port", [language_model, recurrent_stack, two_inputs])
def test_a_wrong_gradient_is_found(port):
    net, values = port()
    name = next(name for name in values if name.endswith("weights.grad"))
    assert causes(net.compare(values | {name: 1.1 * values[name]})) == [(name.partition(".")[0], "unknown")]


def test_tokens_may_be_words_and_must_be_tokens():
    net, values = language_model()
    words = ["a b c b end", "c end a b b", "b a c end end"]
    assert net.compare({"input": words, "output": values["next.out"]})
    assert net.compare(only(values, "next.out"), words)
    with pytest.raises(nnspec.InputError, match="a token is a whole number"):
        net.compare({"input": values["input"] + 1, "output": values["next.out"]})
    with pytest.raises(nnspec.InputError, match="free length"):
        net.compare(only(values, "next.out"))


def test_the_printed_rows_settle_a_free_length():
    net = build([{"type": "gru", "units": 3}], input=[None, 2])
    x = np.random.default_rng(0).normal(size=(2, 4, 2)).astype(np.float32)
    by_step = net.compare(Text(numpy_port.printed({"input": x[0], "output": net(x[0])}, "%g"), "log"))
    nested = net.compare(Text(f"input: {x}\noutput: {net(x)}", "log"))
    assert by_step and nested and (by_step.rows, nested.rows) == (1, 2)


@pytest.mark.parametrize("port", PORTS)
def test_a_saved_record_verifies(port):
    net, values = port()
    x, target = (
        {name: array for name, array in forward(values).items() if name.startswith(end)}
        for end in ("input", "target")
    )
    trace = dict(net.trace(x, target or None, gradients=bool(net.names.objective)))
    saved = nnspec.loads(net.dumps(record=trace))
    assert saved.verify().checked and saved.verify() and saved.compare(trace, tolerance=0)
    name = net.names.outputs[-1].name
    assert nnspec.loads(net.dumps(record=trace | {name: trace[name] + 1})).verify().first.name == name
