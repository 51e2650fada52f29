"""Bugs as engineers and students write them, in C and NumPy. Each gets its layer, and its cause or a description."""

import shutil
import subprocess

import numpy as np
import pytest
from checks.numpy_port import sigmoid, softmax
from checks.test_compare import causes, chain, only, rows
from checks.test_compare_evidence import log
from random_networks import network

from nnspec.checks.compare.dump import Text

IN_C = {
    "CLAMPED_BORDER": ("conv", "wrong_padding", "repeats the values at the edge"),
    "BGR": ("conv", "channel_order", "in reverse"),
    "FLAT_BOUNDS": ("conv", "wrong_padding", "reads on into the next"),
    "STRICT_BOUNDS": ("conv", "unknown", "the border"),
    "INTERLEAVED": ("conv", "channel_order", "as if its channels were last"),
    "STRIDE_ONE": ("conv", "wrong_stride", "1 in place of 2"),
    "NO_PADDING": ("conv", "wrong_padding", "0 in place of 1"),
    "FIRST_BIAS": ("conv", "unknown", "conv.bias were that of the first"),
    "ONLY_LAST_CHANNEL": ("conv", "unknown", "0 but in the last channel"),
    "BIAS_PER_CHANNEL": ("conv", "unknown", "conv.bias were 3 times"),
    "SHORT_KERNEL": ("conv", "dropped_term", "last column of each window"),
    "CAPPED_RELU": ("conv", "unknown", "cut off at 2"),
    "POOL_STRIDE": ("pool", "wrong_stride", "1 in place of 2"),
    "POOL_SUM": ("pool", "wrong_scale", "not divided"),
    "POOL_HALF": ("pool", "unknown", "all 2 times the right ones"),
    "POOL_MAX": ("pool", "wrong_formula", "takes the largest value of each window"),
    "LAST_NEURON": ("hidden", "unknown", "only in neuron 11 (the last); the wrong values are all 0"),
    "STALE_NEURON": ("hidden", "stale_sum", "starts from the one before"),
    "STALE_ROW": ("hidden", "stale_sum", "the row before"),
    "FROM_ONE": ("hidden", "dropped_term", "first term"),
    "ROW_LENGTH": (
        "hidden",
        "unknown",
        "read with 12 values from one matrix row to the next, in place of 16",
    ),
    "TYPO": ("hidden", "unknown", "the port has hidden.weights[7][3] ="),
    "Q7_WEIGHTS": ("hidden", "unknown", "hidden.weights were rounded to multiples of 1/128"),
    "BIAS_TWICE": ("hidden", "double_bias", "twice"),
    "BIAS_SUBTRACTED": ("hidden", "unknown", "hidden.bias were negated"),
    "INT_SUM": ("hidden", "unknown", "hidden.pre were cut to whole numbers"),
    "LATE_BIAS": ("hidden", "wrong_formula", "adds the bias after tanh"),
    "FAST_TANH": ("hidden", "unknown", "follows from hidden.pre alone"),
    "WRONG_BUFFER": ("last", "unknown", "hidden.out were replaced by the start of"),
    "EXP2": ("last", "unknown", "last.pre were 0.693 times"),
    "UNNORMALIZED": ("last", "wrong_activation", "exp in place of softmax"),
}


def check(result, layer, cause, words):
    assert causes(result) == [(layer, cause)] and words in result.findings[0].detail, str(result)


@pytest.fixture(scope="module")
def c_port(tmp_path_factory, request):
    if not (compiler := shutil.which("gcc")):
        pytest.skip("needs gcc")
    layers = [
        {
            "type": "conv",
            "name": "conv",
            "filters": 4,
            "kernel": 3,
            "stride": 2,
            "padding": 1,
            "activation": "relu",
        },
        {"type": "avg_pool", "name": "pool", "size": 2},
        {"type": "flatten", "name": "flat"},
        {"name": "hidden", "units": 12, "activation": "tanh"},
        {"name": "last", "units": 5, "activation": "softmax"},
    ]
    net, folder = chain([3, 8, 8], *layers, dtype="float32", layout="out_in"), tmp_path_factory.mktemp("port")
    arrays = {name.replace(".", "_")[: name.index(".") + 2]: array for name, array in net.weights.items()}
    lines = [f"enum {{ NONE, {', '.join(IN_C)}, ROWS = 4 }};"]
    for name, array in (arrays | {"inputs": rows(net)}).items():
        lines.append(f"static const float {name}[] = {{{', '.join(map(str, array.flat))}}};")
    (folder / "weights.h").write_text("\n".join(lines) + "\n")
    subprocess.run(
        [compiler, request.path.parent / "buggy.c", "-I", folder, "-o", folder / "port", "-lm"], check=True
    )
    return net, lambda number: subprocess.check_output([folder / "port", str(number)], text=True)


def test_the_sound_port_in_c_agrees(c_port):
    net, run = c_port
    assert (result := net.compare(Text(run(0), "log"), require="all")) and not result.unchecked


@pytest.mark.parametrize("bug", IN_C)
def test_bugs_in_c(c_port, bug):
    net, run = c_port
    check(net.compare(Text(run(1 + list(IN_C).index(bug)), "log")), *IN_C[bug])


def sequence_model(bug=None):
    """An LSTM, a GRU, and a transformer's attention with its residual and norm."""
    layers = [{"type": "lstm", "units": 4}, {"type": "gru", "units": 6, "recurrent_bias": "uniform"}]
    layers += [{"type": "attention", "heads": 2, "causal": True}, {"type": "add", "from": ["b", "c"]}]
    net = chain([5, 3], *layers, {"type": "layernorm", "gamma": "uniform"}, layout="out_in")
    w, x, steps = net.weights, rows(net, 3), []
    h = c = np.zeros(4)
    for sequence in x:
        h, c = (h, c) if bug == "kept state" else np.zeros((2, 4))
        for step in sequence:
            i, f, g, o = np.split(w["a.weights"] @ step + w["a.recurrent_weights"] @ h + w["a.bias"], 4)
            i, f, g, o = (i, g, o, f) if bug == "onnx gates" else (i, f, g, o)
            i, f, g, o = sigmoid(i), sigmoid(f + (bug == "forget bias")), np.tanh(g), sigmoid(o)
            old, c = c, f * c + i * g
            h = o * (c if bug == "no tanh of the cell" else np.tanh(old if bug == "old cell" else c))
            steps.append([i, f, g, o, c, h])
    parts = ("input_gate", "forget_gate", "candidate", "output_gate", "cell", "out")
    v = {f"a.{part}": np.reshape(steps, (3, 5, 6, 4))[:, :, at] for at, part in enumerate(parts)}

    h, states, (u, b) = (
        np.zeros((3, 6)),
        [],
        (np.split(w[f"b.recurrent_{n}"], 3) for n in ("weights", "bias")),
    )
    for step in v["a.out"].swapaxes(0, 1):
        r, z, n = np.split(step @ w["b.weights"].T + w["b.bias"], 3, axis=1)
        r, z = sigmoid(r + h @ u[0].T + b[0]), sigmoid(z + h @ u[1].T + b[1])
        n = np.tanh(n + ((r * h) @ u[2].T + b[2] if bug == "reset before" else r * (h @ u[2].T + b[2])))
        states.append(h := z * n + (1 - z) * h if bug == "swapped blend" else (1 - z) * n + z * h)
    h = v["b.out"] = np.stack(states, 1)

    def project(name, values):
        return values @ w[f"c.{name}_weights"].T + w[f"c.{name}_bias"]

    q, k, value = (project(name, h).reshape(3, 5, 2, 3).swapaxes(1, 2) for name in ("query", "key", "value"))
    scores = q @ k.swapaxes(2, 3) / {"unscaled": 1, "scaled by the width": 6**0.5}.get(bug, 3**0.5)
    mixed = softmax(np.where(np.tri(5) + (bug == "no mask"), scores, -np.inf)) @ value
    v["c.out"] = project(
        "output", (mixed if bug == "heads not moved back" else mixed.swapaxes(1, 2)).reshape(3, 5, 6)
    )
    y = v["d.out"] = v["c.out"] + h * (bug != "no residual")
    normal = (y - y.mean(2, keepdims=True)) / np.sqrt(
        y.var(2, ddof=bug == "sample variance", keepdims=True) + 1e-5
    )
    return net, {"input": x, **v, "output": y if bug == "no norm" else normal * w["e.gamma"]}


IN_SEQUENCES = {
    "kept state": ("a", "stale_sum", "state is not reset"),
    "onnx gates": ("a", "gate_order", "order iofg"),
    "forget bias": ("a", "unknown", "wrong only in a.forget_gate"),
    "no tanh of the cell": ("a", "missing_activation", "for the cell"),
    "old cell": ("a", "update_order", "cell of the step before"),
    "reset before": ("b", "gate_order", "reset gate is applied before"),
    "swapped blend": ("b", "gate_order", "update gate and 1 minus it"),
    "unscaled": ("c", "wrong_scale", "scaled by 1 in"),
    "scaled by the width": ("c", "wrong_scale", "1/√6"),
    "no mask": ("c", "missing_mask", "later ones"),
    "heads not moved back": ("c", "flatten_order", "joined by a reshape"),
    "no residual": ("d", "dropped_term", "b is not added"),
    "sample variance": ("e", "wrong_formula", "n − 1 = 5"),
    "no norm": ("e", "skipped_layer", "passed on"),
}


@pytest.mark.parametrize("bug", [None, *IN_SEQUENCES])
def test_bugs_in_sequences(bug):
    net, values = sequence_model(bug)
    result = net.compare(log(values, "%.7f", values))
    assert bug or (result and not result.unchecked)
    if bug:
        check(result, *IN_SEQUENCES[bug])


def homework(bug=None):
    """A student's backpropagation through ReLU, sigmoid and softmax."""
    layers = ({"units": n, "activation": name} for n, name in ((6, "relu"), (5, "sigmoid"), (3, "softmax")))
    net = chain(4, *layers, loss="cross_entropy", layout="in_out")
    w, x, target = net.weights, rows(net, 8), np.eye(3)[np.arange(8) % 3]
    a = np.maximum(z1 := x @ w["a.weights"] + w["a.bias"], 0)
    b = sigmoid(z2 := a @ w["b.weights"] + w["b.bias"])
    z3 = b @ w["c.weights"] + w["c.bias"]
    p = softmax(z3.T).T if bug == "softmax over the batch" else softmax(z3)
    d3 = (p - target) / 8
    d3 = d3 * {"sign": -1, "doubled": 2, "divided twice": 1 / 8, "softmax twice": p * (1 - p)}.get(bug, 1)
    slopes = {
        "sigmoid of the output": sigmoid(b) * (1 - sigmoid(b)),
        "formula on z": z2 * (1 - z2),
        "itself": b,
        "formula of tanh": 1 - b * b,
    }
    d2 = d3 @ w["c.weights"].T * slopes.get(bug, b * (1 - b))
    back = d2 @ (w["b.weights"] - 0.5 * a.T @ d2 * (bug == "updated first")).T
    d1 = back * {"mask of the gradient": back > 0, "inverted mask": z1 <= 0}.get(bug, z1 > 0)
    values = {
        "input": x,
        "target": target,
        "a.pre": z1,
        "a.out": a,
        "b.pre": z2,
        "b.out": b,
        "c.pre": z3,
        "output": p,
    }
    for layer, before, delta in (("c", b, d3), ("b", z1 if bug == "z for a" else a, d2), ("a", x, d1)):
        bias = {"last row": delta[-1], "mean again": delta.mean(0)}.get(
            bug if layer == "b" else None, delta.sum(0)
        )
        values |= {
            f"{layer}.pre.grad": delta,
            f"{layer}.weights.grad": before.T @ delta,
            f"{layer}.bias.grad": bias,
        }
    return net, values


IN_GRADIENTS = {
    "softmax over the batch": ("c", "wrong_activation", "over the rows"),
    "sign": ("loss", "wrong_scale", "wrong sign"),
    "doubled": ("loss", "wrong_scale", "factor of 2 too many"),
    "divided twice": ("loss", "wrong_scale", "by the 8 rows once too often"),
    "softmax twice": ("c", "wrong_activation", "again"),
    "sigmoid of the output": ("b", "wrong_activation", "at the value after it"),
    "formula on z": ("b", "wrong_activation", "from the value before it"),
    "formula of tanh": ("b", "wrong_activation", "taken as 1 − a²"),
    "itself": ("b", "wrong_activation", "in place of its derivative"),
    "mask of the gradient": ("a", "wrong_activation", "at the gradient"),
    "inverted mask": ("a", "wrong_activation", "inverted"),
    "updated first": ("b", "update_order", "updated, at a rate of 0.5"),
    "z for a": ("b", "unknown", "a.out were replaced by a.pre"),
    "last row": ("b", "dropped_term", "only the last row"),
    "mean again": ("b", "wrong_scale", "once too often"),
}


@pytest.mark.parametrize("bug", IN_GRADIENTS)
@pytest.mark.parametrize("has_deltas", [True, False])
def test_bugs_in_gradients(bug, has_deltas):
    net, values = homework(bug)
    layer, cause, words = IN_GRADIENTS[bug]
    if has_deltas:
        check(net.compare(values), layer, cause, words)
    else:
        result = net.compare(only(values, *(name for name in values if "pre.grad" not in name)))
        assert causes(result) == [(layer, cause)], str(result)


def test_the_weights_that_differ_are_solved_for():
    net = chain(6, {"units": 4, "activation": "relu"}, layout="out_in")
    weights, x = net.weights["a.weights"].copy(), rows(net, 40)
    weights[2] = np.arange(1, 7) / 4
    (finding,) = net.compare(
        {"input": x, "output": np.maximum(x @ weights.T + net.weights["a.bias"], 0)}
    ).findings
    assert "a.weights[2][1] = 0.5 in place of" in finding.detail and "only in matrix row 2" in finding.detail


@pytest.mark.parametrize("is_full", [True, False])
def test_autocast_is_low_precision(is_full):
    torch = pytest.importorskip("torch")
    layers = [{"units": 32, "activation": "relu"}, {"units": 5}]
    net = network({"seed": 0, "input": 20, "dtype": "float32", "layout": "out_in", "layers": layers})
    values = {"input": (h := torch.tensor(np.float32(rows(net))))}
    with torch.autocast("cpu", torch.bfloat16):
        for node in net.layers:
            h = torch.nn.functional.linear(
                h, *(torch.tensor(net.weights[s.name]) for s in node.slots.values())
            )
            values[f"{node.name}.out"] = (h := h.relu() if node.pre else h).float()
    result = net.compare(values if is_full else only(values, "input", "dense2.out"))
    assert {cause for _, cause in causes(result)} == {"low_precision"} and "bfloat16" in str(result)


@pytest.mark.parametrize("order", ["figo", "fiog", "gifo", "ogfi", "ofig"])
def test_later_gates_settle_an_order_that_the_first_leaves_open(order):
    net = chain([1, 3], {"type": "lstm", "units": 4}, layout="out_in")
    x = rows(net, 3)
    z = dict(zip(order, np.split(x @ net.weights["a.weights"].T + net.weights["a.bias"], 4, -1), strict=True))
    i, f, g, o = sigmoid(z["i"]), sigmoid(z["f"]), np.tanh(z["g"]), sigmoid(z["o"])
    gates = {"a.input_gate": i, "a.forget_gate": f, "a.candidate": g, "a.output_gate": o}
    (finding,) = net.compare({"input": x, **gates, "output": o * np.tanh(i * g)}).findings
    assert finding.detail == f"the gates are taken in the order {order}, but the weights have them as ifgo"
