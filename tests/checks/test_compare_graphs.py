"""`compare` goes by the table of names and the steps, so it holds for graphs of any build."""

from types import SimpleNamespace

import numpy as np
import pytest
from checks import numpy_port
from checks.test_compare import causes, only

from nnspec import InputError
from nnspec.backends import Runner
from nnspec.checks.compare import compare
from nnspec.checks.compare.dump import Text
from nnspec.compiler.gradients import backward
from nnspec.compiler.graph import Graph, Node
from nnspec.compiler.losses import LOSS_ORIGIN, lower_loss
from nnspec.ir.builder import Builder
from nnspec.ir.memory import View
from nnspec.ir.names import ROW_COUNT, Names
from nnspec.ir.steps import Origin
from nnspec.layers.kinds.activation import Activation
from nnspec.layers.layer import Context
from nnspec.numerics import basic
from nnspec.numerics.activations import tanh

DTYPE, RNG = np.dtype(np.float64), np.random.default_rng(0)
SHAPES = {"table.table": (6, 4), "memory.weights": (4, 4), "token.value": (4,), "first.weights": (4, 4)}
WEIGHTS = {name: RNG.normal(size=shape) / 2 for name, shape in SHAPES.items()}
X = {"words": RNG.integers(6, size=(5, 3)).astype(float), "state": RNG.normal(size=(5, 4))}
TARGETS = {"left": RNG.normal(size=(5, 4)), "right": RNG.normal(size=(5, 4))}


def recurrent(context, x):
    weights, states = context.parameter("weights", (4, 4)), context.new((4, 4))
    context.copy(0.0, out=states.at(0))
    with context.scan():
        sums = context.dot(weights, states.narrow(0, 0, 3).repeat(1, (1,)), x)
        context.map(tanh, sums, out=states.narrow(0, 1, 3))
    return context.copy(states.at(3))


@pytest.fixture(scope="module")
def net():
    """Two inputs and two outputs, a look-up, a scan, a layer that reads nothing, and a matrix that two layers share."""
    names, nodes, constants = Names(), {}, {}
    readable = {
        key: names.add_input(key, View.new(key, x.shape[1:], DTYPE), None).name for key, x in X.items()
    }

    def add(name, sources, lower, activation="identity", shared=None):
        layer, context = Activation(activation=activation), Context(name, DTYPE, "out_in")
        read = tuple(readable[source] for source in sources)
        inputs = tuple(names.views[source] for source in read)
        pre = lower(context, *inputs)
        context.origin = Origin(name, "activation")
        parts = {} if activation == "identity" else {"pre": pre}
        parts["out"] = layer.activation.lower(context, pre)
        names.add_layer(
            name, parts, {field: slot.view for field, slot in context.slots.items()}, context.slots
        )
        nodes[name] = Node(
            name, layer, sources, read, inputs, shared or context.slots, tuple(context.steps), parts
        )
        readable[name] = f"{name}.out"
        constants.update(context.constants)

    add("table", ("words",), lambda context, x: context.take(context.parameter("table", (6, 4)), x, 0))
    add("memory", ("table",), recurrent)
    add("token", (), lambda context: context.copy(context.parameter("value", (4,))))
    add(
        "first", ("state", "token"), lambda c, x, bias: c.dot(c.parameter("weights", (4, 4)), x, bias), "tanh"
    )
    slots = nodes["first"].slots
    add("second", ("first", "memory"), lambda c, x, bias: c.dot(slots["weights"].view, x, bias), shared=slots)
    loss = Builder(LOSS_ORIGIN, DTYPE)
    outputs = [
        names.add_output(key, layer, None, "mse") for key, layer in (("left", "second"), ("right", "first"))
    ]
    parts = [lower_loss(loss, "mse", nodes[each.layer], names.views[each.target]) for each in outputs]
    names.add_loss(loss.map(basic.add, *parts))
    graph = Graph(DTYPE, names, nodes, tuple(loss.steps), constants | loss.constants)
    fields = {"weights": WEIGHTS, "dtype": DTYPE, "record": None, "layers": tuple(nodes.values())}
    return SimpleNamespace(graph=graph, names=names, backward=backward(graph), **fields)


def port(transposed=None):
    def matrix(layer, name):
        return WEIGHTS[name] if layer == transposed else WEIGHTS[name].T

    table, memory = WEIGHTS["table.table"][X["words"].astype(int)], np.zeros((5, 4))
    for turn in range(3):
        memory = np.tanh(memory @ matrix("memory", "memory.weights") + table[:, turn])
    token = np.tile(WEIGHTS["token.value"], (5, 1))
    first = np.tanh(X["state"] @ matrix("first", "first.weights") + token)
    second = first @ matrix("second", "first.weights") + memory
    values = {"table.out": table, "memory.out": memory, "token.out": token}
    return (
        {f"input.{key}": x for key, x in X.items()} | values | {"output.left": second, "output.right": first}
    )


def test_a_sound_port_agrees(net):
    result = compare(net, Text(numpy_port.printed(port(), "%g"), "log"))
    assert result and not result.unchecked


@pytest.mark.parametrize("layer", ["memory", "first", "second"])
@pytest.mark.parametrize("is_full", [True, False])
def test_a_mistake_is_laid_at_its_layer(net, layer, is_full):
    values = port(layer) if is_full else only(port(layer), "output.left", "output.right")
    assert causes(compare(net, values, X)) == [(layer, "transposed_weights")]


def test_each_input_is_told_apart(net):
    assert causes(compare(net, port(), {"state": X["state"] + 1})) == [("input.state", "unknown")]
    result = compare(net, only(port(), "input.state", "output.left", "output.right"))
    assert "second.out needs the input.words; dump it, or give --input" in result.layers["second"]
    with pytest.raises(InputError, match="keys words, state"):
        compare(net, port(), X["state"])


def test_the_loss_and_gradients(net):
    program = net.backward.after(net.graph.program(WEIGHTS))
    given = {f"input.{key}": x for key, x in X.items()} | {f"target.{key}": y for key, y in TARGETS.items()}
    found = Runner(program, "numpy", 1).run(given | {ROW_COUNT: np.full(5, 5.0)}, 5)
    values = port() | {name: found[name].astype(np.float32) for name in net.names.gradients}
    values["loss"] = sum(np.mean((values[f"output.{key}"] - y) ** 2) for key, y in TARGETS.items())
    result = compare(net, values, target=TARGETS)
    assert result and not result.unchecked and "table.table.grad" in result.checked
    values["first.weights.grad"] = values["first.weights.grad"].T
    assert causes(compare(net, values, target=TARGETS)) == [("first", "transposed_weights")]
