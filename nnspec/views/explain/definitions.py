"""A layer and its activation in symbols, from the wording that each has for itself."""

import inspect
import json
import math
import re
from collections.abc import Iterator
from typing import NamedTuple, Self

from nnspec.compiler.graph import Node
from nnspec.ir.memory import Buffer
from nnspec.ir.names import OUT, PRE
from nnspec.layers.activation import Activation
from nnspec.layers.layer import Layer, Slot
from nnspec.layers.wording import Part, Placement, Wording
from nnspec.network import BaseNetwork
from nnspec.views.explain.document import Block, Line, Prose, formulas, line
from nnspec.views.explain.example import Example
from nnspec.views.explain.expressions import written
from nnspec.views.explain.notation import as_symbol, verbatim
from nnspec.views.explain.terms import Term, call, filled, names


def wording_of(network: BaseNetwork, node: Node) -> Wording:
    at = Placement(names(node.sources), len(node.sources), node.shape, network.spec.layout or "out_in")
    wording, activation = node.layer.wording(at), node.layer.activation
    if wording.parts and not (activation.is_identity or node.layer.has_own_activation):
        *others, last = wording.parts
        before = last._replace(name=PRE, symbol="z")
        after = Part(OUT, "activation", "a", f"{activation.type}(z)", last.axes)
        return wording._replace(parts=[*others, before, after])
    if wording.expression:
        symbols = {name: Term(as_symbol(name)) for name in (*wording.operands, *node.slots)}
        pairs = zip(wording.operands, node.sources, strict=True)
        aliases = (f", where {name} is {verbatim(source)}" for name, source in pairs if name != source)
        return wording._replace(formula=written(wording.expression, symbols).text + "".join(aliases))
    if wording.formula or wording.sentence:
        return wording._replace(formula=wording.formula.removesuffix(f", where x is {verbatim('x')}"))
    sentences = [_first_sentence(node.layer), at.source and f"From {at.source}."]
    return wording._replace(sentence=" ".join(filter(None, sentences)))


class Symbols(NamedTuple):
    """What a layer's values are called before and after its activation."""

    z: str
    a: str

    @classmethod
    def of(cls, node: Node, wording: Wording) -> Self:
        """A user's formula is called by its name, as other formulas call it, and may have an a or z of its own."""
        if not wording.expression:
            return cls("z", "a")
        a = as_symbol(node.name)
        is_taken = "z" in (node.name, *wording.expression.names)
        return cls(as_symbol(f"{node.name}_pre") if is_taken else "z", a)

    def put_in(self, formula: str) -> str:
        """A formula in z and a, in these symbols."""
        return filled(formula, {"z": Term(self.z), "a": Term(self.a)}).text


def trainable(example: Example, node: Node) -> dict[Buffer, tuple[str, Slot]]:
    """The symbol and the slot of each parameter that has a gradient."""
    wording = wording_of(example.network, node)
    return {
        slot.view.buffer: (as_symbol(wording.symbol(field)), slot)
        for field, slot in node.slots.items()
        if slot.view.buffer in example.gradients
    }


def definition(example: Example, node: Node) -> Iterator[Block]:
    activation, wording, lines = node.layer.activation, wording_of(example.network, node), []
    symbols, options = Symbols.of(node, wording), ", ".join(_options(example, node.layer, wording))
    notes = [wording.sentence, options and f"With {verbatim(options)}.", *_ties(node, wording)]
    if any(notes):
        yield Prose(" ".join(filter(None, notes)))
    if wording.parts:
        return
    if wording.formula:
        lines.append(Line(symbols.a if activation.is_identity else symbols.z, wording.formula))
    if not activation.is_identity:
        sides = f"{activation.type}(z)", _with_options(example, activation, activation.formula_text)
        lines.append(line(symbols.a, *map(symbols.put_in, sides)))
    if lines:
        yield formulas(lines)


def activation_slope(example: Example, activation: Activation, symbols: Symbols) -> Iterator[Line]:
    """The derivative, where there is a short formula for it."""
    if slope := activation.slope_text:
        left = f"{activation.type}′(z)" if activation.is_elementwise else "∂a[j]/∂z[i]"
        yield Line(symbols.put_in(left), symbols.put_in(_with_options(example, activation, slope)))


def worked_slope(activation: Activation, z: Term, a: Term) -> Term:
    """Written out where textbooks give it in terms of the activation's own value."""
    slope = activation.slope_text or ""
    return (
        filled(slope, {"a": a})
        if set(re.findall("[a-z]+", slope)) == {"a"}
        else call(f"{activation.type}′", z)
    )


def _ties(node: Node, wording: Wording) -> Iterator[str]:
    for field, slot in node.slots.items():
        if field not in node.own_slots:
            turned = ", transposed" if slot.is_swapped else ""
            yield f"{verbatim(wording.symbol(field))} is {verbatim(slot.name)}{turned}."


def _first_sentence(layer: Layer) -> str:
    sentence = re.split(r"(?<=\.)\s|\n\n", inspect.cleandoc(type(layer).__doc__ or ""))[0].replace("`", "")
    return verbatim(sentence.removesuffix("."), 1000) + "." if sentence else ""


def _options(example: Example, layer: Layer, wording: Wording) -> Iterator[str]:
    """Those that are not at their defaults, as a spec would have them."""
    for key, value in layer.options().items():
        while isinstance(value, tuple) and len(set(value)) == 1 and key != "shape":
            value = value[0]
        if key not in wording.stated and value != type(layer).model_fields[key].default:
            if isinstance(value, float) and math.isfinite(value):
                value = float(f"{value:.{example.digits}g}")
            yield f"{key} {json.dumps(value, default=str, ensure_ascii=False)}"


def _with_options(example: Example, activation: Activation, formula: str) -> str:
    return filled(formula, {key: example.figure(value) for key, value in activation.options.items()}).text
