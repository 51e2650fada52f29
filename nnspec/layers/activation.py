"""The `activation` field that every layer has, and its steps."""

import re
from typing import Annotated, Any, ClassVar, Literal

from nnspec.errors import spec_error
from nnspec.ir.builder import Builder
from nnspec.ir.memory import View
from nnspec.layers.choice import Choice
from nnspec.layers.fields import Integer, Number
from nnspec.layers.model import Parsed
from nnspec.numerics import basic
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.numerics.elementary import exp, log
from nnspec.numerics.expression import Value
from nnspec.numerics.formula import Formula
from nnspec.typing import Shape

_ALIASES = {"linear": "identity", "swish": "silu"}
_DEFAULTS: dict[str, dict[str, float]] = {
    **{name: options for name, (_, options) in ELEMENTWISE.items()},
    "softmax": {"axis": -1},
    "log_softmax": {"axis": -1},
}
ACTIVATION_NAMES = (*_DEFAULTS, *_ALIASES)

_SOFTMAX_FORMULAS = {
    "softmax": "exp(z − max) / Σ exp(z − max)",
    "log_softmax": "z − max − ln(Σ exp(z − max))",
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
    "exp": "a",
    "sin": "cos(z)",
    "abs": "sign(z)",
    "softmax": "a[j]·(1 − a[i]) if j is i, else −a[j]·a[i]",
    "log_softmax": "1 − exp(a[i]) if j is i, else −exp(a[i])",
}


class Activation(Choice):
    """What a layer applies to its values last."""

    what: ClassVar = "activation"
    defaults: ClassVar = _DEFAULTS

    type: Annotated[str, Parsed(lambda name: Activation.canonical(name), lambda: Literal[ACTIVATION_NAMES])]
    slope: Number | None = None
    alpha: Number | None = None
    axis: Integer | None = None

    @classmethod
    def canonical(cls, name: Any) -> str:
        return _ALIASES[name] if isinstance(name, str) and name in _ALIASES else super().canonical(name)

    @property
    def is_identity(self) -> bool:
        return self.type == "identity"

    @property
    def is_elementwise(self) -> bool:
        return self.type in ELEMENTWISE

    @property
    def formula_text(self) -> str:
        """Its value a as a textbook writes it, in terms of z and of its options."""
        if not self.is_elementwise:
            return _SOFTMAX_FORMULAS[self.type]
        docstring = ELEMENTWISE[self.type][0].__doc__ or f"{self.type}(x)"
        return re.sub("(?<![a-z])x(?![a-z])", "z", docstring.partition("\n")[0].replace(" · ", "·"))

    @property
    def slope_text(self) -> str | None:
        """∂a/∂z, or a softmax's ∂a[j]/∂z[i], where there is a short formula for it."""
        return _SLOPES.get(self.type)

    def softmax_axis(self, shape: Shape) -> int:
        return checked_axis(self.options["axis"], shape, "activation", "axis")

    def lower(self, steps: Builder, x: View) -> View:
        if self.is_identity:
            return x
        if self.is_elementwise:
            return steps.map(ELEMENTWISE[self.type][0], x, *self.options.values())
        lower = softmax if self.type == "softmax" else log_softmax
        return lower(steps, x, self.softmax_axis(x.shape))


ActivationField = Annotated[Activation, Activation.field(ACTIVATION_NAMES)]


def checked_axis(axis: int, shape: Shape, *location: str) -> int:
    """`axis` counted from the front."""
    if not -len(shape) <= axis < len(shape):
        cause = (
            f"there is no axis {axis} in values of shape {list(shape)}; axes count from 0, without the batch"
        )
        raise spec_error(cause, *location)
    return axis % len(shape)


@Formula
def below_peak(x: Value, peak: Value) -> Value:
    return x - peak


below_peak.passes_gradient("x")
below_peak.stops_gradient("peak")  # A softmax is the same whatever is subtracted.


def softmax(steps: Builder, x: View, axis: int) -> View:
    _, powers, total = _powers(steps, x, axis)
    return steps.map(basic.divide, powers, total.repeat(axis, (1,)))


def log_softmax(steps: Builder, x: View, axis: int) -> View:
    shifted, _, total = _powers(steps, x, axis)
    return steps.map(basic.subtract, shifted, steps.map(log, total).repeat(axis, (1,)))


def _powers(steps: Builder, x: View, axis: int) -> tuple[View, View, View]:
    """x − max(x), its exponentials, which cannot overflow, and their sum."""
    shifted = steps.map(below_peak, x, steps.max(x.move_axis(axis, -1)).repeat(axis, (1,)))
    powers = steps.map(exp, shifted)
    return shifted, powers, steps.sum(powers.move_axis(axis, -1))
