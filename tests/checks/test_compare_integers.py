"""`compare` on quantized networks, against a port in NumPy's integers."""

import math

import numpy as np
import pytest
from checks import numpy_port
from checks.test_compare import causes, chain, only, rows
from numpy.lib.stride_tricks import sliding_window_view

from nnspec.checks.compare.dump import Text

CONV = {"type": "conv", "filters": 6, "kernel": 3, "padding": 1, "activation": "relu"}
REAL = chain([2, 6, 6], CONV, {"type": "flatten"}, {"units": 8}, dtype="float32", layout="out_in")
X = np.float32(rows(REAL, 6) + 0.7)
NET = REAL.quantize(0.8 * X)
FIRST, A, B, C, LAST = NET.layers


def scaled(sums, factors, bug):
    """As TensorFlow Lite Micro does: the high half of a product, and then a shift with ties away from zero."""
    if bug == "floats":
        return np.rint(np.float32(sums) * np.float32(factors))
    fractions, shifts = np.frexp(factors)
    product = sums * np.rint(fractions * 2**31).astype(np.int64)
    high = (product + 2**30) >> 31
    return (
        product >> (31 - shifts)
        if bug == "shift"
        else np.sign(high) * ((abs(high) + (1 << -shifts - 1)) >> -shifts)
    )


def port(layer=None, bug=None):
    how = FIRST.layer.quantized
    q = np.clip(np.rint(X / np.float32(how.scale)) + how.zero_point, -128, 127).astype(np.int64)
    values = {"input": X, f"{FIRST.name}.out": q}
    for node in (A, C):
        made, to = bug if layer in (node.name, "all") else None, node.layer.quantized
        weights, bias, scales = (NET.weights[f"{node.name}.{n}"] for n in ("weights", "bias", "weight_scale"))
        x, bias = q - how.zero_point * (made != "zero point"), bias * (made != "bias")
        if node is A:
            x = np.pad(
                x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-how.zero_point * (made == "padding")
            )
            sums = np.einsum("rcpqkl,fckl->rpqf", sliding_window_view(x, (3, 3), (2, 3)), weights) + bias
        else:
            sums = x.reshape(len(x), -1) @ weights.T + bias
        scales = np.float64(scales[0] if made == "one scale" else scales)
        q = scaled(sums, how.step * scales / to.step, made) + to.zero_point * (made != "no offset")
        q = np.moveaxis(np.clip(q, to.zero_point if node is A else -128, 127).astype(np.int64), -1, 1)
        values[f"{node.name}.out"], how = q, to
        values |= {f"{B.name}.out": q.reshape(len(q), math.prod(A.shape))} if node is A else {}
    return values | {"output": np.float32((q - how.zero_point) * how.step)}


def test_a_sound_port_agrees_in_integers_and_in_their_real_values():
    values = port()
    assert (result := NET.compare(values, require="all")) and not result.unchecked
    assert NET.compare(only(values, "input", "output")) and NET.compare(values, tolerance=0)
    assert NET.compare(Text(numpy_port.printed(values, "%g"), "log"))
    for node in (FIRST, A, B, C):
        how = node.layer.quantized
        values[f"{node.name}.out"] = (values[f"{node.name}.out"] - how.zero_point) * how.step
    assert (result := NET.compare(Text(numpy_port.printed(values, "%.4f"), "log"))) and "real values" in str(
        result
    )


@pytest.mark.parametrize(
    ("layer", "bug", "cause", "words"),
    [
        ("a", "floats", "rounding_rule", "as onnx does"),
        ("a", "shift", "rounding_rule", "rounded down"),
        ("c", "bias", "missing_bias", "not added"),
        ("a", "padding", "wrong_padding", "counts as 0"),
        ("a", "one scale", "wrong_scale", "first weight_scale"),
        ("c", "zero point", "wrong_zero_point", "zero point is not subtracted"),
        ("c", "no offset", "unknown", "off by"),
    ],
)
def test_bugs(layer, bug, cause, words):
    result = NET.compare(port(layer, bug))
    assert causes(result) == [(layer, cause)] and words in result.findings[0].detail, str(result)
    assert {cause for _, cause in causes(NET.compare(only(port(layer, bug), "input", "output")))} <= {
        cause,
        "unknown",
    }


def test_the_option_that_mends_a_rounding_is_named_and_does_so(cli):
    NET.save("net.yaml")
    np.savez("port.npz", **port("all", "floats"))
    assert "it agrees with --rounding onnx" in cli("compare", "net.yaml", "port.npz", status=1).output
    assert "the port agrees" in cli("compare", "net.yaml", "port.npz", "--rounding", "onnx").output


def test_a_rounding_that_only_the_outputs_show_clears_no_layer():
    result = NET.compare(only(port("all", "floats"), "input", "output"))
    assert result.findings and all("--rounding onnx" in finding.detail for finding in result.findings)
    assert not any(line.startswith("ok") for line in result.layers.values())


def test_a_record_is_verified_under_another_rounding_and_not_dropped(cli):
    NET.save("net.yaml", record=NET.trace(X))
    assert "MISMATCH" in cli("verify", "net.yaml", "--rounding", "onnx", status=1).output
    assert "5 recorded values" in cli("verify", "example:mazur", "--rounding", "onnx").output
