"""A port in plain NumPy, as an engineer would write it, with mistakes on request."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def erf(x):
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    axis = axis if axis < 0 else axis + 1
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def log_softmax(x, axis=-1):
    axis = axis if axis < 0 else axis + 1
    x = x - x.max(axis, keepdims=True)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


ACTIVATIONS = {
    "identity": lambda x: x,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, slope=0.01: np.where(x > 0, x, slope * x),
    "elu": lambda x, alpha=1.0: np.where(x > 0, x, alpha * (np.exp(x) - 1)),
    "selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * (np.exp(x) - 1)),
    "gelu": lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x: np.where(x > 40, x, np.log(1 + np.exp(x))),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "hard_sigmoid": lambda x, slope=1 / 6: np.clip(slope * x + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "step": lambda x: (x > 0).astype(x.dtype),
    "softmax": softmax,
    "log_softmax": log_softmax,
}


def run(net, x, mistakes=(), dtype=np.float32):
    """The port's trace. `mistakes` are (layer, cause, value), where a value is an activation or an epsilon.

    In place of a cause, `parameters`, `input`, `pre` or `out` comes with a function that changes those values.
    """
    values = {"input": np.asarray(x, dtype)}
    for node in net.layers:
        made = {cause: value for layer, cause, value in mistakes if layer == node.name}
        own = {field: net.weights[f"{node.name}.{field}"].astype(dtype) for field in node.slots}
        own = made.get("parameters", dict)(own)
        if "transposed_weights" in made:
            own["weights"] = own["weights"].reshape(own["weights"].shape[::-1]).T
        if "flipped_kernel" in made:
            own["weights"] = np.flip(own["weights"], tuple(range(2, own["weights"].ndim)))
        if "missing_bias" in made:
            del own["bias"]
        activation = {"type": node.layer.activation.type, **node.layer.activation.options}
        activation = {"type": "identity"} if "missing_activation" in made else activation
        activation = dict(made.get("wrong_activation", activation))
        with np.errstate(all="ignore"):
            inputs = [made.get("input", np.asarray)(values[name]) for name in node.source_names]
            pre = made.get("pre", np.asarray)(_body(net, node, inputs, own, made))
            out = made.get("out", np.asarray)(ACTIVATIONS[activation.pop("type")](pre, **activation))
        assert out.dtype == dtype
        values |= ({f"{node.name}.pre": pre} if node.pre else {}) | {f"{node.name}.out": out}
    return values | {"output": out}


def _body(net, node, inputs, own, made):
    layer, x = node.layer, inputs[0]
    epsilon = made.get("wrong_epsilon", getattr(layer, "epsilon", None))

    def along(field, axis):
        values = own[field]
        return values if values.ndim > 1 else values.reshape(-1, *[1] * (x.ndim - 2 - axis))

    match layer.type:
        case "dense":
            return x @ (own["weights"] if net.spec.layout == "in_out" else own["weights"].T) + own.get(
                "bias", 0
            )
        case "conv":
            groups = np.split(_windows(x, layer.kernel, layer, 0, layer.dilation), layer.groups, axis=1)
            sums = "rcpk,fck->rfp" if x.ndim == 3 else "rcpqkl,fckl->rfpq"
            pairs = zip(groups, np.split(own["weights"], layer.groups), strict=True)
            y = np.concatenate([np.einsum(sums, *pair) for pair in pairs], axis=1)
            return y + along("bias", 0) if "bias" in own else y
        case "max_pool" | "avg_pool":
            axes, is_max = tuple(range(2 - x.ndim, 0)), layer.type == "max_pool"
            cells = _windows(x, layer.size, layer, -np.inf if is_max else 0) if layer.size else x
            if is_max or not layer.size or layer.count_padding:
                return cells.max(axes) if is_max else cells.mean(axes)
            return cells.sum(axes) / _windows(np.ones_like(x), layer.size, layer, 0).sum(axes)
        case "normalize":
            return (x - along("mean", layer.axis)) * (1 / along("std", layer.axis))
        case "scale":
            return x * along("factor", layer.axis) + along("shift", layer.axis)
        case "clip":
            return np.clip(x, *(along(end, layer.axis) if end in own else None for end in ("min", "max")))
        case "batchnorm":  # Folded into one multiplication and one addition.
            factor = along("gamma", 0) / np.sqrt(along("variance", 0) + epsilon)
            return x * factor + (along("beta", 0) - along("mean", 0) * factor)
        case "layernorm":
            std = np.sqrt(x.var(-1, keepdims=True) + epsilon)
            return (x - x.mean(-1, keepdims=True)) / std * own["gamma"] + own["beta"]
        case "flatten" | "reshape":
            return (np.moveaxis(x, 1, -1) if "flatten_order" in made else x).reshape(-1, *node.shape)
        case "transpose":
            return x.transpose(0, *(axis + 1 for axis in layer.axes))
        case "pad":
            return np.pad(x, [(0, 0)] * (x.ndim - len(layer.padding)) + list(layer.padding))
        case "slice":
            return x.take(range(layer.start, layer.stop), layer.axis + 1)
        case "add":
            return sum(reversed(inputs))
        case "multiply":
            return math.prod(reversed(inputs))
        case "concat":
            return np.concatenate(inputs, layer.axis + 1)
    assert layer.type == "activation"
    return x


def _windows(x, size, layer, fill, dilation=None):
    dilation = dilation or (1,) * len(size)
    padded = np.pad(x, [(0, 0), (0, 0), *layer.padding], constant_values=fill)
    spans = [(n - 1) * gap + 1 for n, gap in zip(size, dilation, strict=True)]
    windows = sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    return windows[(..., *(slice(None, None, step) for step in (*layer.stride, *dilation)))]


def printed(values, form):
    """What a loop of printf calls gives: row after row, a line for each name."""
    text = (lambda number: float(number).hex()) if form == "%a" else (lambda number: form % number)
    rows = range(len(next(iter(values.values()))))
    return "".join(
        f"{name}: {' '.join(map(text, array[row].flat))}\n" for row in rows for name, array in values.items()
    )
