"""Layers and activations in symbols. One that is not listed here is described by its docstring."""

import inspect
import json
import re
from collections.abc import Iterator

from nnspec.compiler.graph import Node
from nnspec.layers.activation import Activation
from nnspec.layers.layer import Layer
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.views.explain.document import Block, Line, Prose, formulas, line
from nnspec.views.explain.example import Example
from nnspec.views.explain.notation import verbatim
from nnspec.views.explain.terms import names

_REARRANGEMENTS = {
    "flatten": "The values of {} as one list, in row-major order.",
    "reshape": "The values of {} in another shape, in row-major order.",
    "transpose": "The values of {} with their axes in another order.",
    "pad": "The values of {} inside a border of zeros.",
    "slice": "A part of {}, from start up to but not including stop.",
    "concat": "The values of {}, one after another.",
}
SOFTMAXES = {"softmax": "exp(z − max) / Σ exp(z − max)", "log_softmax": "z − max − ln(Σ exp(z − max))"}
_SOFTMAX_SLOPES = {
    "softmax": "a[j]·(1 − a[i]) if j is i, else −a[j]·a[i]",
    "log_softmax": "1 − exp(a[i]) if j is i, else −exp(a[i])",
}
_SLOPES = {
    "sigmoid": "a·(1 − a)",
    "tanh": "1 − a²",
    "relu": "1 if z > 0, else 0",
    "leaky_relu": "1 if z > 0, else slope",
    "elu": "1 if z > 0, else alpha·e^z",
    "selu": "1.0507…·(1 if z > 0, else 1.6732…·e^z)",
    "gelu": "(1 + erf(z / √2)) / 2 + z·exp(−z² / 2) / √(2·π)",
    "silu": "sigmoid(z)·(1 + z − a)",
    "softplus": "sigmoid(z)",
    "softsign": "1 / (1 + |z|)²",
    "hard_sigmoid": "slope if 0 < a < 1, else 0",
    "hard_swish": "z / 3 + 1/2 if |z| < 3, else step(z)",
    "step": "0",
}


def definition(example: Example, node: Node) -> Iterator[Block]:
    activation, lines, notes = node.layer.activation, [], []
    if formula := _layer_formula(node):
        lines.append(Line("a" if activation.is_identity else "z", formula))
    elif node.layer.type in _REARRANGEMENTS:
        notes.append(_REARRANGEMENTS[node.layer.type].format(names(node.sources)))
    else:
        notes += [_first_sentence(node.layer), f"From {names(node.sources)}."]
    if node.layer.type != "dense" and (options := ", ".join(_options(node.layer))):
        notes.append(f"With {verbatim(options)}.")
    if not activation.is_identity:
        lines.append(line("a", f"{activation.type}(z)", _activation_formula(example, activation)))
    if notes:
        yield Prose(" ".join(notes).strip())
    if lines:
        yield formulas(lines)


def activation_slope(example: Example, activation: Activation) -> Iterator[Line]:
    """The derivative, where there is a short formula for it."""
    if activation.type in _SOFTMAX_SLOPES:
        yield Line("∂a[j]/∂z[i]", _SOFTMAX_SLOPES[activation.type])
    elif activation.type in _SLOPES:
        yield Line(f"{activation.type}′(z)", _filled(example, activation, _SLOPES[activation.type]))


def _layer_formula(node: Node) -> str | None:
    sources, bias = names(node.sources), " + b" if "bias" in node.slots else ""
    where = f", where x is {sources}"
    window = f", over {'a channel' if len(node.shape) == 1 else 'a window'} x of {sources}"
    match node.layer.type:
        case "dense":
            product = "x·W" if node.slots["weights"].transposed else "W·x" if len(node.shape) == 1 else "x·Wᵀ"
            return product + bias + where
        case "conv":
            return f"Σ W·x{bias}{window}"
        case "max_pool":
            return f"max(x){window}"
        case "avg_pool":
            return f"mean(x){window}"
        case "activation":
            return f"x{where}"
        case "normalize":
            return f"(x − mean) / std{where}"
        case "scale":
            return f"x·factor + shift{where}"
        case "clip":
            raised = "max(x, min)" if "min" in node.slots else "x"
            return (f"min({raised}, max)" if "max" in node.slots else raised) + where
        case "batchnorm" | "layernorm":
            return f"((x − mean) / √(variance + epsilon))·gamma + beta{where}"
        case "add":
            return str(names(node.sources, " + "))
        case "multiply":
            return str(names(node.sources, "·"))
    return None


def _first_sentence(layer: Layer) -> str:
    sentence = re.split(r"(?<=\.)\s|\n\n", inspect.cleandoc(type(layer).__doc__ or ""))[0].replace("`", "")
    return verbatim(sentence.removesuffix("."), 1000) + "." if sentence else ""


def _options(layer: Layer) -> Iterator[str]:
    """Those that are not at their defaults, as a spec would have them."""
    for key, value in layer.options().items():
        while isinstance(value, tuple) and len(set(value)) == 1 and key != "shape":
            value = value[0]
        if value != type(layer).model_fields[key].default:
            yield f"{key} {json.dumps(value, default=str, ensure_ascii=False)}"


def _activation_formula(example: Example, activation: Activation) -> str:
    if activation.type in SOFTMAXES:
        return SOFTMAXES[activation.type]
    docstring = ELEMENTWISE[activation.type][0].__doc__ or f"{activation.type}(x)"
    return _filled(example, activation, docstring.partition("\n")[0].replace(" · ", "·"))


def _filled(example: Example, activation: Activation, formula: str) -> str:
    """With z for x, and the options' values for their names."""
    words = {"x": "z"} | {key: example.figure(value).factor() for key, value in activation.options.items()}
    return re.sub("[a-z]+", lambda word: words.get(word[0], word[0]), formula)
