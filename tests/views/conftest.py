import os
from typing import ClassVar, Literal

import pytest
from views import browser as chromium

import nnspec
from nnspec.layers.layer import Layer
from nnspec.layers.parameter import Parameter
from nnspec.numerics import activations, basic
from nnspec.spec import blocks


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    if not chromium.PROGRAM or os.name != "posix":
        pytest.skip("needs Chromium")
    with chromium.started(tmp_path_factory.mktemp("profile")) as running:
        yield running


@pytest.fixture
def hostile():
    """A network whose every free text holds something that one of the formats would obey."""
    controls = "\x1b\x00\x02\x03\n\r\u202e\uffff"
    spec = nnspec.ModelSpec(
        name=f"<script>alert(1)</script>{controls}",
        description=f"- */ 100% a_b \"q\" 'r' \\end{{document}} | $x$ `c` #1 &amp; [a](b) ]]> $title{controls}",
        seed=1,
        input={"shape": 3, "names": ["<b>&", "$\\{%}$", f"a|b_*/\"'{controls}"]},
        layers=[{"name": "_слой_-全", "units": 2, "activation": "tanh"}, {"name": "a--b", "units": 2}],
        output={"names": ["</text><script>", "1. `é`^~#"]},
        loss="mse",
        record={"input": [[1, 2, 3], [0, 1, 0]], "target": [[0, 1], [1, 0]]},
    )
    return nnspec.Network(spec)


class Share(Layer):
    """gamma times each value's share of the `sum`. The rest is for the reference."""

    parameter_fields: ClassVar = ("gamma",)

    type: Literal["share"] = "share"
    gamma: Parameter = 1.0

    def lower(self, context, inputs):
        (x,) = inputs
        shares = context.map(basic.divide, x, context.sum(x).repeat(0, (1,)))
        return context.map(basic.multiply, shares, context.parameter("gamma", x.shape))


@pytest.fixture
def new_kind(monkeypatch):
    """A network with a kind of layer that no view has heard of."""
    monkeypatch.setattr(blocks, "kind_names", lambda: ("share",))
    monkeypatch.setattr(blocks, "kind", lambda name: Share)
    return nnspec.loads("{input: 2, loss: half_sse, layers: [{type: share, name: part, gamma: [2, 4]}]}")


class Recur(Layer):
    """Each step's values are tanh(W·those before + its input)."""

    parameter_fields: ClassVar = ("weights",)

    type: Literal["recur"] = "recur"
    weights: Parameter

    def lower(self, context, inputs):
        (x,) = inputs
        turns, units = x.shape
        weights, state = context.parameter("weights", (units, units)), context.new((turns + 1, units))
        context.copy(0.0, out=state.at(0))
        with context.scan():
            sums = context.dot(weights, state.narrow(0, 0, turns).repeat(1, (1,)), x)
            context.map(activations.tanh, sums, out=state.narrow(0, 1, turns))
        return state.narrow(0, 1, turns)


@pytest.fixture
def recurrent(monkeypatch):
    monkeypatch.setattr(blocks, "kind_names", lambda: ("recur",))
    monkeypatch.setattr(blocks, "kind", lambda name: Recur)
    return nnspec.loads(
        "{input: [4, 2], loss: mse, layers: [{type: recur, weights: [[0.5, -1], [2, 0.25]]}]}"
    )
