"""A layer and its activation in symbols, from the words that each has for itself."""

import inspect
import json
import re
from collections.abc import Iterator

from nnspec.compiler.graph import Node
from nnspec.layers.activation import Activation
from nnspec.layers.layer import Layer
from nnspec.layers.wording import Placement, Wording
from nnspec.network import BaseNetwork
from nnspec.views.explain.document import Block, Line, Prose, formulas, line
from nnspec.views.explain.example import Example
from nnspec.views.explain.notation import verbatim
from nnspec.views.explain.terms import Term, call, filled, names


def wording_of(network: BaseNetwork, node: Node) -> Wording:
    at = Placement(names(node.sources), node.shape, network.spec.layout or "out_in")
    wording = node.layer.wording(at)
    if wording.formula or wording.sentence:
        return wording
    sentences = [_first_sentence(node.layer), at.source and f"From {at.source}."]
    return wording._replace(sentence=" ".join(filter(None, sentences)))


def definition(example: Example, node: Node) -> Iterator[Block]:
    activation, wording, lines = node.layer.activation, wording_of(example.network, node), []
    options = ", ".join(_options(node.layer, wording))
    if notes := " ".join(filter(None, [wording.sentence, options and f"With {verbatim(options)}."])):
        yield Prose(notes)
    if wording.formula:
        lines.append(Line("a" if activation.is_identity else "z", wording.formula))
    if not activation.is_identity:
        lines.append(
            line("a", f"{activation.type}(z)", _with_options(example, activation, activation.formula_text))
        )
    if lines:
        yield formulas(lines)


def activation_slope(example: Example, activation: Activation) -> Iterator[Line]:
    """The derivative, where there is a short formula for it."""
    if slope := activation.slope_text:
        left = f"{activation.type}′(z)" if activation.is_elementwise else "∂a[j]/∂z[i]"
        yield Line(left, _with_options(example, activation, slope))


def worked_slope(activation: Activation, z: Term, a: Term) -> Term:
    """Written out where textbooks give it in terms of the activation's own value."""
    slope = activation.slope_text or ""
    return (
        filled(slope, {"a": a})
        if set(re.findall("[a-z]+", slope)) == {"a"}
        else call(f"{activation.type}′", z)
    )


def _first_sentence(layer: Layer) -> str:
    sentence = re.split(r"(?<=\.)\s|\n\n", inspect.cleandoc(type(layer).__doc__ or ""))[0].replace("`", "")
    return verbatim(sentence.removesuffix("."), 1000) + "." if sentence else ""


def _options(layer: Layer, wording: Wording) -> Iterator[str]:
    """Those that are not at their defaults, as a spec would have them."""
    for key, value in layer.options().items():
        while isinstance(value, tuple) and len(set(value)) == 1 and key != "shape":
            value = value[0]
        if key not in wording.stated and value != type(layer).model_fields[key].default:
            yield f"{key} {json.dumps(value, default=str, ensure_ascii=False)}"


def _with_options(example: Example, activation: Activation, formula: str) -> str:
    return filled(formula, {key: example.figure(value) for key, value in activation.options.items()}).text
