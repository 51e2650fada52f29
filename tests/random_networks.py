"""Seeded random specs over every layer kind and option, for property tests."""

import math
import re

import numpy as np
from hypothesis import strategies as st

import nnspec
from nnspec.layers import kind as kind_class
from nnspec.layers import kind_names
from nnspec.layers.activation import Activation

SEQUENCE_KINDS = ("embedding", "rnn", "lstm", "gru", "attention")
KINDS = tuple(name for name in kind_names() if name not in ("quantize", "dequantize"))
PLAIN_KINDS = tuple(name for name in KINDS if name not in SEQUENCE_KINDS)
ACTIVATIONS = tuple(Activation.defaults)
FIRST_KINDS = tuple(name for name in KINDS if kind_class(name).since == 1)
FIRST_ACTIVATIONS = tuple(name for name in ACTIVATIONS if name not in ("exp", "sin", "abs"))
"""Those of format version 1."""
TAME_ACTIVATIONS = tuple(name for name in ACTIVATIONS if name != "exp")
"""A few of these in a row do not overflow."""
LOSSES = ("mse", "half_sse", "mae", "cross_entropy", "binary_cross_entropy")
SPATIAL_KINDS = ("conv", "conv_transpose", "max_pool", "avg_pool")
_GATES = {"rnn": "h", "lstm": "ifgo", "gru": "rzn"}
_RANKS = dict.fromkeys((*SPATIAL_KINDS, *_GATES), (2, 3)) | {"attention": (2,)}
"""For the kinds that do not take any number of axes."""
_BOUNDED = ("tanh", "sigmoid", "hard_sigmoid", "softsign", "sin")
"""The activations with which a state cannot overflow."""

_OPERATIONS = (
    *(
        "({} + {})",
        "({} - {})",
        "({} * {})",
        "({} / (2 + sin({})))",
        "-{}",
        "tanh({}) ** 5",
        "(2 + cos({})) ** -2",
    ),
    *("(2 + erf({})) ** tanh({})", "sqrt(1 + {} ** 2)", "(1 + abs({})) ** 0.5", "log(1 + exp(tanh({})))"),
    *(
        "max({}, {})",
        "min({}, {}, 0.3)",
        "where({0} > 0.1, {1}, {0})",
        "({} <= {})",
        "({} != 0.3)",
        "sign({} - 0.1)",
    ),
    *(
        "floor({} + 0.1)",
        "round({} + 0.1)",
        "leaky_relu({}, {})",
        "elu({}, {})",
        "hard_sigmoid({})",
        "gelu({})",
    ),
)
"""Parts of a formula that stay finite for any arguments."""

seeds = st.integers(0, 2**32 - 1)


def network(data, **settings):
    return nnspec.Network(nnspec.ModelSpec(**data), **settings)


def random_rows(rng, net, count):
    return rng.normal(size=(count, *net.input_shape)).astype(net.dtype)


def random_targets(rng, net, count):
    return rng.uniform(size=(count, *net.output_shape)).astype(net.dtype)


def random_spec(rng, kinds=KINDS, depth=None, dtype=None, activations=TAME_ACTIVATIONS, loss=None, widest=7):
    """The keys and values of a valid spec, with a loss. Parameters are a mix of seeded and explicit."""
    ranks = [rank for rank in (1, 2, 3) if _taking(kinds, rank)]
    rank = int(rng.integers(ranks[0], ranks[-1] + 1))
    shapes = {"input": tuple(int(n) for n in rng.integers(1, widest + 1, rank))}
    data = {
        "dtype": dtype or pick(rng, ["float32", "float64"]),
        "seed": int(rng.integers(2**63)),
        "layout": pick(rng, ["out_in", "in_out"]),
        "init": {"weights": pick(rng, ["glorot_uniform", "lecun_normal"]), "bias": "uniform"},
        "input": list(shapes["input"]),
        "layers": [],
    }
    depth = depth or int(rng.integers(1, 7))
    while len(data["layers"]) < depth:
        shape, name = shapes[next(reversed(shapes))], f"layer{len(shapes)}"
        kind = pick(rng, _taking(kinds, len(shape)) or ["dense"])
        if kind in SEQUENCE_KINDS:
            data["layers"] += _Sequences(rng, name, shapes, data["layout"], widest).layers(kind)
        else:
            data["layers"].append(
                {"type": kind, "name": name, **_options(rng, kind, shapes, data["layout"], widest)}
            )
        layer = data["layers"][-1]
        if kind == "constant":  # It reads nothing, and every layer must be read.
            previous, shapes[name], name = next(reversed(shapes)), shape, f"{name}added"
            data["layers"].append(layer := {"type": "add", "name": name, "from": [previous, layer["name"]]})
        name = layer["name"]
        shapes[name] = network(data).output_shape
        fitting = [each for each in activations if layer["type"] not in _GATES or each in _BOUNDED]
        if rng.random() < 0.7 and fitting:
            layer["activation"] = _activation(rng, fitting, len(shapes[name]))
    data["loss"] = loss or pick(rng, LOSSES)
    if data["loss"].endswith("entropy"):
        finals = ["softmax", "log_softmax"] if data["loss"] == "cross_entropy" else ["sigmoid"]
        if layer["type"] in _GATES:
            data["layers"].append(layer := {"type": "activation", "name": "final"})
        layer["activation"] = _activation(rng, finals, len(shapes[name]))
    return data


def pick(rng, choices):
    return choices[int(rng.integers(len(choices)))]


def _taking(kinds, rank):
    return [kind for kind in kinds if rank in _RANKS.get(kind, [rank])]


def _activation(rng, names, rank):
    name = pick(rng, names)
    if rng.random() < 0.5:
        return name
    options = {"axis": int(rng.integers(-rank, rank))} | dict.fromkeys(
        ("slope", "alpha"), rng.uniform(0.1, 1.5)
    )
    return {"type": name, **{key: options[key] for key in Activation.defaults[name]}}


def _formula(rng, names, depth):
    if not depth:
        return pick(rng, names)
    return f"({pick(rng, _OPERATIONS).format(*(_formula(rng, names, int(rng.integers(depth))) for _ in range(2)))})"


def _options(rng, kind, shapes, layout, widest):
    previous = next(reversed(shapes))
    shape = shapes[previous]
    axis, space = int(rng.integers(len(shape))), shape[1:]

    def sizes(low, high):
        return [int(n) for n in rng.integers(low, high + 1, len(space) or 1)]

    def values(wanted, low=-1.0, high=1.0):
        seeded = {"type": "uniform", "low": low, "high": high}
        return pick(rng, [rng.uniform(low, high, wanted).tolist(), float(rng.uniform(low, high)), seeded])

    def cellwise(low, high):
        return values(pick(rng, [shape, shape[axis]]), low, high)

    def weights_and_bias(wanted, units):
        found = {"weights": (rng.normal(size=wanted) / math.sqrt(math.prod(wanted) / units)).tolist()}
        return (found if rng.random() < 0.5 else {}) | pick(
            rng, [{}, {"bias": False}, {"bias": values(units)}]
        )

    match kind:
        case "dense":
            units = int(rng.integers(1, widest + 1))
            wanted = (units, shape[-1]) if layout == "out_in" else (shape[-1], units)
            return {"units": units, **weights_and_bias(wanted, units)}
        case "conv":
            groups = pick(rng, [g for g in range(1, shape[0] + 1) if shape[0] % g == 0])
            filters, kernel, dilation = (
                groups * int(rng.integers(1, widest // groups + 2)),
                sizes(1, 3),
                sizes(1, 2),
            )
            short = [max((k - 1) * d + 1 - n, 0) for k, d, n in zip(kernel, dilation, space, strict=True)]
            padding = pick(
                rng, ["same", [[a, b + c] for a, b, c in zip(sizes(0, 1), sizes(0, 1), short, strict=True)]]
            )
            geometry = {"kernel": kernel, "stride": sizes(1, 2), "dilation": dilation, "padding": padding}
            wanted = (filters, shape[0] // groups, *kernel)
            return {"filters": filters, "groups": groups, **geometry, **weights_and_bias(wanted, filters)}
        case "conv_transpose":
            groups = pick(rng, [g for g in range(1, shape[0] + 1) if shape[0] % g == 0])
            filters, kernel = groups * int(rng.integers(1, widest // groups + 2)), sizes(1, 4)
            stride, dilation = (
                sizes(1, 3 if max(space) <= widest else 1),
                pick(rng, [sizes(1, 1), sizes(1, 2)]),
            )
            whole = (np.array(space) - 1) * stride + (np.array(kernel) - 1) * dilation + 1
            cut = {
                "padding": [rng.integers(min((n + 1) // 2, 3), size=2).tolist() for n in whole],
                "output_padding": rng.integers(np.maximum(stride, dilation)).tolist(),
            }
            geometry = {"kernel": kernel, "stride": stride, "dilation": dilation}
            geometry |= pick(rng, [cut, cut, {}, {"padding": "same"}])
            wanted = (shape[0], filters // groups, *kernel)
            return {"filters": filters, "groups": groups, **geometry, **weights_and_bias(wanted, filters)}
        case "max_pool" | "avg_pool":
            size = [min(k, n) for k, n in zip(sizes(1, 3), space, strict=True)]
            padding = pick(rng, [0, "same", [[int(rng.integers(k)), int(rng.integers(k))] for k in size]])
            window = {"size": size, "padding": padding} | pick(rng, [{}, {"stride": sizes(1, 2)}])
            counting = {"count_padding": bool(rng.integers(2))} if kind == "avg_pool" else {}
            return window | counting if rng.random() < 0.8 else {}
        case "normalize":
            return {"axis": axis, "mean": cellwise(-1, 1), "std": cellwise(0.5, 2)}
        case "scale":
            return {"axis": axis, "factor": cellwise(-2, 2), "shift": cellwise(-1, 1)}
        case "clip":
            low, high = {"min": cellwise(-1, -0.1)}, {"max": cellwise(0.1, 1)}
            return {"axis": axis, **pick(rng, [low, high, low | high])}
        case "batchnorm":
            found = {field: values(shape[0]) for field in ("mean", "gamma", "beta")}
            return found | {"variance": values(shape[0], 0.5, 2), "epsilon": pick(rng, [1e-5, 1e-3])}
        case "layernorm":
            return {"gamma": values(shape[-1]), "beta": values(shape[-1]), "epsilon": pick(rng, [1e-3, 0.1])}
        case "rmsnorm":
            return {"gamma": values(shape[-1]), "epsilon": pick(rng, [1e-3, 0.1])}
        case "reduce":
            axes = rng.permutation(len(shape))[: rng.integers(1, 3)] - pick(rng, [0, len(shape)])
            how = {"by": pick(rng, ["sum", "mean", "max", "min"]), "keep_axes": bool(rng.integers(2))}
            return how | pick(rng, [{"axes": axes.tolist()}, {"axes": axes.tolist()}, {"axes": axis}, {}])
        case "take":
            nesting = rng.integers(1, widest + 1, rng.integers(3 if len(shape) < 3 else 2))
            return {"axis": axis, "indices": rng.integers(-shape[axis], shape[axis], nesting).tolist()}
        case "matmul":
            fitting = [
                {"from": [name, previous], "transpose": turned}
                for name, other in shapes.items()
                for turned in (False, True)
                if other[-1] == shape[-1 if turned or len(shape) == 1 else -2]
                and all(n == m or 1 in (n, m) for n, m in zip(other[-3::-1], shape[-3::-1], strict=False))
            ]
            return pick(rng, fitting)
        case "formula":
            alike = [name for name, other in shapes.items() if other == shape]
            stretched = [n if rng.random() < 0.6 else 1 for n in shape[axis:]]
            own = {
                "w": rng.normal(size=stretched).tolist(),
                "u": {"value": "uniform", "shape": stretched},
                "c": 0.75,
            }
            names = ["x", pick(rng, alike), *own, "1.5", "pi"]
            text = (
                f"{_formula(rng, names, 2)} + {pick(rng, _OPERATIONS).format('x', _formula(rng, names, 1))}"
            )
            return {
                "formula": text,
                "parameters": {k: v for k, v in own.items() if re.search(rf"\b{k}\b", text)},
            }
        case "constant":
            return {"shape": list(shape), "value": values(shape)}
        case "reshape":
            size = math.prod(shape)
            first = pick(rng, [n for n in range(1, size + 1) if size % n == 0])
            return {"shape": pick(rng, [[first, -1], [first, 1, size // first], [1, first, -1]])}
        case "transpose":
            return {"axes": rng.permutation(len(shape)).tolist()}
        case "pad":
            return {"padding": [list(pair) for pair in zip(sizes(0, 2), sizes(0, 2), strict=True)]}
        case "slice":
            start = int(rng.integers(shape[axis]))
            return {"axis": axis, "start": start, "stop": int(rng.integers(start, shape[axis])) + 1}
        case "add" | "multiply" | "concat":
            free = [axis] if kind == "concat" else [i for i, n in enumerate(shape) if n == 1][:1]
            alike = [
                name
                for name, other in shapes.items()
                if len(other) == len(shape)
                and all(other[i] == n for i, n in enumerate(shape) if i not in free)
            ]
            first = pick(rng, alike)
            sources = [first, previous, first][: int(rng.integers(2, 4))]
            return {"from": sources} | ({"axis": axis} if kind == "concat" else {})
    return {}


class _Sequences:
    """A layer for sequences, after those that make its tokens, masks and the like from the layer before."""

    def __init__(self, rng, name, shapes, layout, widest):
        self.rng, self.name, self.layout, self.widest = rng, name, layout, widest
        self.previous, self.shape = next(reversed(shapes.items()))
        self.helpers, self.is_given = [], self.chance(0.5)

    def layers(self, kind):
        options = self.recurrent(kind) if kind in _GATES else getattr(self, kind)()
        found = [*self.helpers, {"type": kind, "name": self.name, "from": self.previous, **options}]
        parts = {"rnn": ["pre"], "lstm": ["cell", "forget_gate"], "gru": ["candidate", "reset_gate"]}
        if kind in parts and self.chance(0.3):
            inner = (
                ["last", "last_cell"][: 1 + (kind == "lstm")] if options["keep"] == "last" else parts[kind]
            )
            sources = [self.name, f"{self.name}.{pick(self.rng, inner)}"]
            found.append({"type": "multiply", "name": f"{self.name}joined", "from": sources})
        return found

    def chance(self, p):
        return bool(self.rng.random() < p)

    def size(self):
        return int(self.rng.integers(1, self.widest + 1))

    def helper(self, kind, source=None, **options):
        name = f"{self.name}for{len(self.helpers) + 1}"
        self.helpers.append({"type": kind, "name": name, "from": source or self.previous, **options})
        return name

    def flags(self, source):
        """Mostly 1. Values that earlier layers made equal do not lie on its edge."""
        return self.helper("formula", source, formula="sin(7 * x) > -0.6")

    def weights(self, field, units, inputs):
        values = self.rng.normal(size=(units, inputs)) / math.sqrt(inputs)
        return {field: (values.T if self.layout == "in_out" else values).tolist()} if self.is_given else {}

    def bias(self, field, units):
        given = self.rng.uniform(-1, 1, units).tolist() if self.is_given else "normal"
        return pick(self.rng, [{}, {field: False}, {field: given}])

    def embedding(self):
        tokens, units = self.shape[0] + 2, self.size()
        table = {"weights": self.rng.normal(size=(tokens, units)).tolist()} if self.is_given else {}
        table |= {"tokens": tokens, "units": units}
        if len(self.shape) > 2 or self.chance(0.2):
            return {"of": "positions", **table}
        return {"from": self.helper("formula", formula="(x > -0.4) + (x > 0.45)"), **table}

    def recurrent(self, kind):
        units, letters = self.size(), _GATES[kind]
        rows = units * len(letters)
        found = {"units": units, "keep": pick(self.rng, ["all", "all", "last"]), "reverse": self.chance(0.3)}
        found |= self.weights("weights", rows, self.shape[-1]) | self.weights(
            "recurrent_weights", rows, units
        )
        found |= self.bias("bias", rows) | self.bias("recurrent_bias", rows)
        if kind != "rnn":
            found["gates"] = "".join(self.rng.permutation(list(letters)))
            found |= {"gate_activation": "hard_sigmoid"} if self.chance(0.2) else {}
        if kind == "gru":
            found["reset_after"] = self.chance(0.5)
        if self.chance(0.3):
            mean = self.helper("reduce", by="mean", axes=-2)
            starts = [self.helper("dense", mean, units=units) for _ in range(1 + (kind == "lstm"))]
            found["state"] = starts if starts[1:] else starts[0]
        if self.chance(0.3):
            found["mask"] = self.flags(self.helper("reduce", axes=-1))
        return found

    def attention(self):
        heads, (steps, width) = int(self.rng.integers(1, 4)), self.shape
        sources, keys = [self.previous], self.previous
        if self.chance(0.4):
            keys = self.helper("take", indices=self.rng.integers(steps, size=self.size()).tolist())
            sources += [keys, self.helper("scale", keys, factor=0.7)] if self.chance(0.5) else [keys]
        is_plain = width % heads == 0 and self.chance(0.3)
        units, value_units = (width if is_plain else heads * (self.size() // 2 + 1) for _ in range(2))
        output_units = value_units if is_plain else self.size()
        found = {"from": sources, "heads": heads, "causal": self.chance(0.4)}
        found |= {"units": units, "value_units": value_units, "output_units": output_units}
        found |= {"scale": 0.3} if self.chance(0.3) else {}
        sizes = {"query": (units, width), "key": (units, width), "value": (value_units, width)}
        for name, size in (sizes | {"output": (output_units, value_units)}).items():
            if is_plain and self.chance(0.5):
                found[f"{name}_weights"] = False
            else:
                found |= self.weights(f"{name}_weights", *size) | self.bias(f"{name}_bias", size[0])
        for field in ("mask", "offsets"):
            if self.chance(0.3):
                if self.chance(0.5):
                    made = self.helper("reduce", keys, by="mean", axes=-1)
                else:
                    made = self.helper("matmul", [self.previous, keys], transpose=True, activation="tanh")
                found[field] = self.flags(made) if field == "mask" else made
        return found
