"""The `activation` field that every layer has, and its steps."""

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

    def softmax_axis(self, shape: Shape) -> int:
        return checked_axis(self.options["axis"], shape, "activation", "axis")

    def lower(self, steps: Builder, x: View) -> View:
        if self.is_identity:
            return x
        if self.type in ELEMENTWISE:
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


@below_peak.gradient("x")
def _(dy: Value, y: Value, x: Value, peak: Value) -> Value:
    return dy


@below_peak.gradient("peak")
def _(dy: Value, y: Value, x: Value, peak: Value) -> Value:
    return peak.like(0.0)  # A softmax is the same whatever is subtracted.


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
