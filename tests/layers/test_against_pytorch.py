"""Every layer kind, activation and loss, forwards and backwards, against the same network in PyTorch."""

import ast
import functools
import operator

import numpy as np
import pytest
from hypothesis import given
from random_networks import (
    ACTIVATIONS,
    LOSSES,
    PLAIN_KINDS,
    network,
    random_rows,
    random_spec,
    random_targets,
    seeds,
)

torch = pytest.importorskip("torch")
F = torch.nn.functional


def activate(activation, x):
    options = activation.options
    special = {
        "identity": lambda: x + 0,
        "gelu_tanh": lambda: F.gelu(x, approximate="tanh"),
        "leaky_relu": lambda: F.leaky_relu(x, options["slope"]),
        "elu": lambda: F.elu(x, options["alpha"]),
        "softplus": lambda: F.softplus(x, threshold=700),
        "hard_sigmoid": lambda: F.hardtanh(x * options["slope"] + 0.5, 0, 1),
        "hard_swish": lambda: F.hardswish(x),
        "exp": x.exp,
        "sin": x.sin,
        "abs": x.abs,
        "step": lambda: (x > 0) + 0 * x,
        "softmax": lambda: x.softmax(batched(options["axis"])),
        "log_softmax": lambda: x.log_softmax(batched(options["axis"])),
    }
    return special.get(activation.type, lambda: getattr(F, activation.type)(x))()


def batched(axis):
    return axis + 1 if axis >= 0 else axis


def by_row(function, *batches):
    return torch.stack([torch.atleast_1d(function(*rows)) for rows in zip(*batches, strict=True)])


def evaluate(text, names):
    """Python reads the formula, with PyTorch's functions."""
    functions = {
        "max": lambda *xs: functools.reduce(torch.maximum, xs),
        "min": lambda *xs: functools.reduce(torch.minimum, xs),
        "where": lambda condition, a, b: torch.where(condition != 0, a, b),
        "leaky_relu": lambda x, slope: torch.where(x > 0, x, slope * x),
        "elu": lambda x, alpha: torch.where(x > 0, x, alpha * x.expm1()),
        "hard_sigmoid": lambda x: F.hardtanh(x / 6 + 0.5, 0, 1),
        "gelu": F.gelu,
        "real": lambda x: torch.as_tensor(x, dtype=torch.float64),
    }

    class Reals(ast.NodeTransformer):
        def visit_Constant(self, node):
            return ast.Call(ast.Name("real"), [self.generic_visit(node)], [])

        visit_Compare = visit_Constant

    known = vars(torch) | functions | {"pi": functions["real"](np.pi)} | names
    return eval(ast.unparse(Reals().visit(ast.parse(text))), known)


def compute(layer, layout, p, x, *others):
    def padded(values, fill=0.0):
        return F.pad(values, [cells for pair in reversed(layer.padding) for cells in pair], value=fill)

    def cellwise(field):
        return p[field] if p[field].ndim > 1 else p[field].reshape(-1, *[1] * (x.ndim - 2 - layer.axis))

    def windowed(name):
        return getattr(F, f"{name}{x.ndim - 2}d")

    match layer.type:
        case "dense":
            return F.linear(x, p["weights"] if layout == "out_in" else p["weights"].T, p.get("bias"))
        case "conv":
            return windowed("conv")(
                padded(x), p["weights"], p.get("bias"), layer.stride, 0, layer.dilation, layer.groups
            )
        case "conv_transpose":
            whole = windowed("conv_transpose")(
                x,
                p["weights"],
                p.get("bias"),
                layer.stride,
                0,
                layer.output_padding,
                layer.groups,
                layer.dilation,
            )
            return F.pad(whole, [-cells for pair in reversed(layer.padding) for cells in pair])
        case "rmsnorm":
            return F.rms_norm(x, x.shape[-1:], p["gamma"], layer.epsilon)
        case "reduce":
            cells = x.movedim([axis + 1 for axis in layer.axes], list(range(-len(layer.axes), 0)))
            found = getattr(cells.flatten(-len(layer.axes)), layer.by)(-1)
            found = found.values if layer.by in ("max", "min") else found
            kept = [1 if axis in layer.axes else n for axis, n in enumerate(x.shape[1:])]
            return found.reshape(len(x), *(kept if layer.keep_axes else found.shape[1:] or [1]))
        case "take":
            return by_row(lambda row: row[(slice(None),) * layer.axis + (torch.tensor(layer.indices),)], x)
        case "matmul":
            return by_row(lambda a, b: a @ (b.mT if layer.transpose and b.ndim > 1 else b), x, *others)
        case "max_pool" | "avg_pool" if layer.size is None:
            return windowed(f"adaptive_{layer.type}")(x, 1).flatten(1)
        case "max_pool":
            return windowed("max_pool")(padded(x, -np.inf), layer.size, layer.stride)
        case "avg_pool":
            mean, share = (
                windowed("avg_pool")(padded(v), layer.size, layer.stride) for v in (x, torch.ones_like(x))
            )
            return mean if layer.count_padding else mean / share
        case "normalize":
            return (x - cellwise("mean")) / cellwise("std")
        case "scale":
            return x * cellwise("factor") + cellwise("shift")
        case "clip":
            return x.clamp(*(cellwise(field) if field in p else None for field in ("min", "max")))
        case "batchnorm":
            return F.batch_norm(x, p["mean"], p["variance"], p["gamma"], p["beta"], eps=layer.epsilon)
        case "layernorm":
            return F.layer_norm(x, x.shape[-1:], p["gamma"], p["beta"], layer.epsilon)
        case "add" | "multiply":
            return functools.reduce(operator.add if layer.type == "add" else operator.mul, others, x)
    return {
        "activation": lambda: x,
        "flatten": lambda: x.flatten(1),
        "reshape": lambda: x.reshape(len(x), *layer.shape),
        "transpose": lambda: x.permute(0, *map(batched, layer.axes)),
        "pad": lambda: padded(x),
        "slice": lambda: x.narrow(layer.axis + 1, layer.start, layer.stop - layer.start),
        "concat": lambda: torch.cat([x, *others], layer.axis + 1),
    }[layer.type]() + 0


def pytorch_trace(net, rows, target):
    values = {"input": torch.tensor(rows, requires_grad=True)}
    values |= {
        name: torch.tensor(a, requires_grad=name in net.names.trainable) for name, a in net.weights.items()
    }
    out = values["input"]
    for node in net.layers:
        parameters = {field: values[f"{node.name}.{field}"] for field in node.slots}
        if node.layer.type == "constant":
            pre = parameters["value"].expand(len(rows), *node.shape) + 0
        elif node.layer.type == "formula":
            earlier = {name.removesuffix(".out"): value for name, value in values.items()}
            pre = evaluate(node.layer.formula, earlier | parameters | {"x": out}) + 0 * out
        else:
            pre = compute(
                node.layer, net.spec.layout, parameters, *(values[name] for name in node.source_names)
            )
        out = activate(node.layer.activation, pre)
        values |= {f"{node.name}.pre": pre, f"{node.name}.out": out, "output": out}
    target = torch.tensor(target)
    activation = node.layer.activation
    values["loss"] = {
        "mse": lambda: F.mse_loss(out, target),
        "half_sse": lambda: F.mse_loss(out, target, reduction="sum") / 2 / len(rows),
        "mae": lambda: F.l1_loss(out, target),
        "cross_entropy": lambda: (
            -(target * pre.log_softmax(batched(activation.options["axis"]))).sum() / len(rows)
        ),
        "binary_cross_entropy": lambda: F.binary_cross_entropy_with_logits(pre, target),
    }[net.spec.loss]()
    tracked = {name: value for name, value in values.items() if value.requires_grad}
    gradients = torch.autograd.grad(values["loss"], list(tracked.values()), materialize_grads=True)
    values |= {f"{name}.grad": gradient for name, gradient in zip(tracked, gradients, strict=True)}
    return {name: value.detach().numpy() for name, value in (values | {"target": target}).items()}


def check(rng, kinds=PLAIN_KINDS, **choices):
    """Sequences are compared in test_sequences.py."""
    net = network(random_spec(rng, kinds, dtype="float64", **choices))
    rows, target = random_rows(rng, net, 3), random_targets(rng, net, 3)
    expected = pytorch_trace(net, rows, target)
    for name, values in net.trace(rows, target, gradients=True).items():
        assert values.shape == expected[name].shape, name
        if name == f"{net.layers[-1].name}.out.grad" and net.spec.loss.endswith("entropy"):
            continue  # PyTorch's loss goes round that value; the next test has it.
        np.testing.assert_allclose(values, expected[name], rtol=1e-10, atol=1e-10, err_msg=name)


@pytest.mark.parametrize(
    ("activation", "loss", "textbook"),
    [
        ("softmax", "cross_entropy", lambda out, target: -(target * out.log()).sum(1).mean()),
        ("log_softmax", "cross_entropy", lambda out, target: -(target * out).sum(1).mean()),
        ("sigmoid", "binary_cross_entropy", F.binary_cross_entropy),
    ],
)
def test_gradient_of_an_output_that_the_loss_goes_round(activation, loss, textbook):
    rng = np.random.default_rng(0)
    net = network({"seed": 1, "input": 3, "layers": [{"units": 4, "activation": activation}], "loss": loss})
    trace = net.trace(random_rows(rng, net, 5), random_targets(rng, net, 5), gradients=True)
    out = torch.tensor(trace["output"], requires_grad=True)
    textbook(out, torch.tensor(trace["target"])).backward()
    np.testing.assert_allclose(trace["dense1.out.grad"], out.grad, rtol=1e-10)


@pytest.mark.parametrize("kind", PLAIN_KINDS)
def test_layer_kind(kind):
    for seed in range(15):
        check(np.random.default_rng(seed), kinds=[kind], depth=2, activations=["identity", "tanh"])


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation(activation):
    for seed in range(5):
        check(np.random.default_rng(seed), kinds=["dense"], depth=3, activations=[activation])


@pytest.mark.parametrize("loss", LOSSES)
def test_loss(loss):
    for seed in range(8):
        check(np.random.default_rng(seed), kinds=["dense", "activation"], loss=loss, activations=["tanh"])


@given(seeds)
def test_whole_networks(seed):
    # With kinks, a rounding error could put the two on different sides of one.
    smooth = [
        name
        for name in ACTIVATIONS
        if name not in ("step", "relu", "leaky_relu", "selu", "elu", "abs", "exp")
    ]
    check(np.random.default_rng(seed), activations=smooth)
