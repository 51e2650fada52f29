"""`compare` names a cause, or clears a layer, only where the dump could have shown otherwise."""

import os

import numpy as np
import pytest
from checks import numpy_port, unlisted_bugs
from checks.test_compare import causes, chain, only, rows, three
from random_networks import network

from nnspec.checks.compare.dump import Text

PORTS = int(os.environ.get("NNSPEC_FAULTY_PORTS", "12"))


def log(values, form="%f", names=("input", "output")):
    return Text(numpy_port.printed(only(values, *names), form), "log")


def cleared(result):
    return [layer for layer, line in result.layers.items() if line.startswith("ok")]


@pytest.mark.parametrize("seed", range(PORTS))
def test_a_bug_without_a_name_is_given_none(seed):
    port = unlisted_bugs.faulty_port(seed)
    result = port.net.compare(port.dump, port.x)
    assert not port.is_misdiagnosed(result), f"{port.bug} in {port.layer}\n{result}"


def classifier():
    normalize = {"type": "normalize", "mean": [13, 2, 100, 750], "std": [1, 1, 14, 300]}
    hidden = [{"units": units, "activation": "relu"} for units in (16, 8)]
    return chain(4, normalize, *hidden, {"units": 3, "activation": "softmax"})


def test_saturated_outputs_name_no_cause():
    net, (_, *skipped) = classifier(), unlisted_bugs.BUGS["skipped layer"]
    x = [[12.33, 1.1, 101, 680], [14.23, 1.71, 127, 1065], [11.45, 2.4, 96, 625]]
    values = numpy_port.run(net, x, [("a", *skipped)])
    assert set(values["output"].round(6).flat) == {0, 1}
    result = net.compare(log(values))
    assert causes(result) == [("d", "unknown")] and not cleared(result)


def test_saturated_outputs_that_agree_clear_no_layer():
    net = classifier()
    result = net.compare(log(numpy_port.run(net, 1e5 * rows(net))))
    assert result and result.unchecked == ("a", "b", "c", "d") and "too saturated" in result.layers["b"]
    twice = log(numpy_port.run(net, 1e5 * rows(net)), names=("input", "d.out", "output"))
    assert not cleared(net.compare(twice))
    assert len(cleared(net.compare(log(numpy_port.run(net, [[14, 1, 90, 600]]))))) == 4


def test_only_the_late_layers_of_a_long_fading_chain_are_cleared():
    layers = [{"type": "scale", "factor": 0.5, "shift": 1}] * 200
    net = network({"input": 2, "layers": layers})
    names = cleared(net.compare(log(numpy_port.run(net, rows(net)))))
    assert 10 < len(names) < 25 and names == [node.name for node in net.layers[-len(names) :]]


def test_steps_clear_their_layer_once_there_are_many():
    net = chain(3, {"units": 1, "activation": "step"})
    assert cleared(net.compare(log(numpy_port.run(net, rows(net, 1))))) == []
    net = chain(3, {"units": 40, "activation": "step"})
    assert cleared(net.compare(log(numpy_port.run(net, rows(net, 20))))) == ["a"]


def test_a_branch_that_is_switched_off_is_not_cleared():
    dead = {"units": 3, "bias": -50, "activation": "relu"}
    net = chain(3, dead, {"units": 3, "from": "input"}, {"type": "add", "from": ["a", "b"]})
    result = net.compare(log(numpy_port.run(net, rows(net))))
    assert result and result.unchecked == ("a",) and cleared(result) == ["b", "c"]


@pytest.mark.parametrize("form", ["%.2f", "%f"])
@pytest.mark.parametrize("count", [1, 4])
def test_a_pool_that_gives_zeros_is_not_blamed_on_the_layer_before(form, count):
    """Other weights or a step before the ReLU would give zeros too."""
    conv = {"type": "conv", "filters": 4, "kernel": 3, "bias": -1.5, "activation": "relu"}
    net = chain([3, 8], conv, {"type": "avg_pool"}, {"units": 4, "activation": "softmax"})
    result = net.compare(log(numpy_port.run(net, rows(net, count), [("b", "pre", np.zeros_like)]), form))
    assert causes(result) == [("c", "unknown")] and not cleared(result)


def test_the_same_mistake_is_named_once_there_are_enough_digits():
    net = three()
    values = numpy_port.run(net, rows(net, 1), [("b", "missing_bias", None)])
    assert causes(net.compare(log(values, "%.2f"))) == [("c", "unknown")]
    assert causes(net.compare(log(values, "%f"))) == [("b", "missing_bias")]


def test_one_offset_in_many_rows_is_one_piece_of_evidence():
    """Half the second bias is about what the first adds."""
    net = chain(3, {"units": 1, "bias": 0.1}, {"weights": [[1]], "bias": 0.202}, layout="out_in")
    values = numpy_port.run(
        net, rows(net, 8), [("b", "parameters", lambda own: own | {"bias": own["bias"] / 2})]
    )
    assert causes(net.compare(log(values, "%.2f", ["output"]), values["input"])) == [("b", "unknown")]


def test_a_factor_on_negative_values_is_not_taken_for_a_slope():
    net = chain(3, {"units": 2, "bias": -20})
    values = numpy_port.run(net, rows(net), [("a", "out", lambda y: y / 10)])
    (finding,) = net.compare(log(values)).findings
    assert finding.cause == "unknown" and "not enough evidence" in finding.detail


def test_a_dropped_term_is_not_taken_for_a_relu_that_silences_the_same_neuron():
    net = chain(3, {"units": 2, "bias": [6, -6], "activation": "elu"}, {"units": 1})
    values = numpy_port.run(net, rows(net), [("b", "input", unlisted_bugs.without_last)])
    assert causes(net.compare(log(values))) == [("b", "unknown")]


def test_a_mistake_that_fits_two_layers_is_laid_at_neither():
    net = chain([2, 3], {"units": 4}, {"type": "flatten"}, {"units": 3})
    values = numpy_port.run(net, rows(net), [("a", "wrong_activation", {"type": "tanh"})])
    assert causes(net.compare(log(values))) == [("c", "unknown")]
    assert causes(net.compare(values)) == [("a", "wrong_activation")]
