"""The `train:` settings of a spec."""

from typing import Annotated, Any, ClassVar, Literal

from nnspec.layers.choice import Choice
from nnspec.layers.fields import Count, number, text
from nnspec.layers.model import Invalid, Model, Parsed


def _fraction(value: Any) -> float:
    if not 0 <= (found := number(value)) < 1:
        raise Invalid(f"must be at least 0 and below 1, not {found:g}")
    return found


def _positive(value: Any) -> float:
    if not (found := number(value)) > 0:
        raise Invalid(f"must be above 0, not {found:g}")
    return found


def _texts(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(text(item, index) for index, item in enumerate(items))


Fraction = Annotated[float, Parsed(_fraction, lambda: float)]
Positive = Annotated[float, Parsed(_positive, lambda: float)]


class Optimizer(Choice):
    """How gradients change the parameters."""

    what: ClassVar = "optimizer"
    defaults: ClassVar = {"sgd": {"momentum": 0.0}, "adam": {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}}

    type: Annotated[str, Parsed(lambda name: Optimizer.canonical(name), lambda: Literal["sgd", "adam"])]
    momentum: Fraction | None = None
    beta1: Fraction | None = None
    beta2: Fraction | None = None
    epsilon: Positive | None = None


class Recipe(Model):
    """How `nnspec train` fits the weights."""

    optimizer: Annotated[Optimizer, Optimizer.field(("sgd", "adam"))] = Optimizer.parse("adam")
    rate: Positive | None = None
    epochs: Count = 100
    batch: Count = 32
    validation: Fraction = 0.0
    freeze: Annotated[tuple[str, ...], Parsed(_texts, lambda: str | list[str])] = ()

    @property
    def learning_rate(self) -> float:
        return self.rate or {"sgd": 0.01, "adam": 0.001}[self.optimizer.type]
