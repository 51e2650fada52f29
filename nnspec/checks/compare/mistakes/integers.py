"""Mistakes of ports that compute in integers. Lowering folds the parameters into constants, so these change fields."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnspec.checks.compare.mistakes.parameters import rearrangements
from nnspec.checks.compare.mistakes.suspect import Suspect
from nnspec.checks.compare.mutations import Lower, Mutation
from nnspec.checks.compare.report import ROUNDING_RULE
from nnspec.ir.memory import View
from nnspec.ir.names import qualified
from nnspec.layers.activation import Activation
from nnspec.layers.integers.fields import ROUNDINGS
from nnspec.layers.layer import Context
from nnspec.numerics import basic
from nnspec.numerics.formula import Formula
from nnspec.typing import Array

_PLAIN_RULES: dict[str, Callable[[Array], Array]] = {
    "rounded down, as by a bare >>": np.floor,
    "cut towards zero, as by a cast or a division": np.trunc,
    "rounded once, with ties away from zero": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


class _Rule(Formula):
    """A function on arrays where a step has a formula. Only replays in float64 run it."""

    def __init__(self, function: Callable[[Array], Array]) -> None:
        super().__init__(basic.copy.function)
        self._function = function

    def on(self, kinds: Any) -> Formula:
        return self

    def evaluate(self, first: Array, *others: Array | float) -> Array:
        return self._function(first)


def rounds_as(rounding: str, own: str | None) -> str:
    return f"it rounds as {rounding} does, and not as {own}"


def roundings(suspect: Suspect) -> Iterator[Mutation]:
    own = suspect.slicer.rounding

    def lower(rounding: str, usual: Lower, context: Context, layer: Any, inputs: list[View]) -> View:
        context.rounding = rounding
        return usual(context, layer, inputs)

    for other in (other for other in ROUNDINGS if other != own):
        mutation = suspect.variant(
            ROUNDING_RULE, rounds_as(other, own), partial(lower, other), facts={"rounding": other}
        )
        yield replace(mutation, is_rare=False)


def rescalings(suspect: Suspect) -> Iterator[Mutation]:
    """Other ways from a layer's sums to its result."""
    node, to = suspect.node, suspect.node.layer.quantized
    if "sum" not in node.parts or not to:
        return
    factors = np.broadcast_to(
        suspect.slicer.scalings[qualified(node.name, "sum")].scale / to.step, node.shape
    )
    low = to.zero_point if node.layer.activation.type == "relu" else to.low

    def lower(
        finish: Callable[[Array], Array], usual: Lower, context: Context, layer: Any, inputs: list[View]
    ) -> View:
        usual(context, layer, inputs)
        return context.map(_Rule(lambda sums: finish(sums * factors[..., None, None])), context.parts["sum"])

    def held(rule: Callable[[Array], Array], x: Array) -> Array:
        return np.asarray(np.clip(rule(x) + to.zero_point, low, to.high))

    def wrapped(x: Array) -> Array:
        q = np.maximum(np.rint(x) + to.zero_point, low if low > to.low else -np.inf)
        return np.asarray((q - to.low) % 256 + to.low)

    for how, rule in _PLAIN_RULES.items():
        detail = f"the scaled sums are {how}, which no runtime does"
        yield suspect.variant(ROUNDING_RULE, detail, partial(lower, partial(held, rule)))
    detail = f"results beyond {to.dtype} wrap round, and are not held at its ends"
    yield suspect.variant("wrong_formula", detail, partial(lower, wrapped), ROUNDING_RULE)


def parameters(suspect: Suspect) -> Iterator[Mutation]:
    node, layer = suspect.node, suspect.node.layer
    arrays = {field: slot.array(suspect.slicer.parameters) for field, slot in node.slots.items()}
    if layer.activation.type == "relu":
        linear = Activation.parse("identity")
        yield suspect.with_options("missing_activation", "relu is not applied", activation=linear)
    if (weights := arrays.get("weights")) is None:
        return
    for cause, how, change in rearrangements(weights.shape, "weights"):
        yield suspect.with_options(cause, how, weights=change(weights).reshape(weights.shape))
    if (bias := arrays.get("bias")) is not None:
        yield suspect.with_options("missing_bias", "the bias is not added", bias=0 * bias)
        yield suspect.with_options("double_bias", "the bias is added twice", bias=2.0 * bias)
    scales, detail = arrays["weight_scale"], "the first weight_scale serves for all neurons"
    yield suspect.with_options("wrong_scale", detail, weight_scale=np.full_like(scales, scales[0]))
    sums = node.slots["weights"].by_neuron(weights).reshape(len(scales), -1).sum(axis=1)
    zero = suspect.slicer.scalings[node.source_names[0]].zero_point
    for times, how in ((1, "not subtracted"), (2, "added in place of subtracted")) if zero else ():
        offsets = (0 if bias is None else bias) + float(times * zero) * sums
        yield suspect.with_options("wrong_zero_point", f"the input's zero point is {how}", bias=offsets)
