"""Update rules over one flat array of all trained parameters. NumPy's +, −, ×, ÷ and sqrt are exact in IEEE 754."""

import math
from collections.abc import Callable

import numpy as np

from nnspec.spec.recipe import Recipe
from nnspec.typing import Array


class Sgd:
    """velocity = momentum · velocity + gradient; parameter −= rate · velocity"""

    def __init__(self, parameters: Array, rate: float, momentum: float) -> None:
        self._parameters, self._velocity = parameters, np.zeros_like(parameters)
        self._rate, self._momentum = (parameters.dtype.type(number) for number in (rate, momentum))

    def __call__(self, gradient: Array) -> None:
        self._velocity *= self._momentum
        self._velocity += gradient
        self._parameters -= np.multiply(self._velocity, self._rate, out=gradient)


class Adam:
    """Kingma and Ba's rule, with the corrections for the first steps folded into the rate and epsilon."""

    def __init__(self, parameters: Array, rate: float, beta1: float, beta2: float, epsilon: float) -> None:
        self._parameters, self._rate, self._epsilon = parameters, rate, epsilon
        self._betas, self._powers = (beta1, beta2), (1.0, 1.0)
        # Decaying sums of the gradient and of its square. They are the moments divided by 1 − beta.
        self._sums, self._squares = np.zeros_like(parameters), np.zeros_like(parameters)

    def __call__(self, gradient: Array) -> None:
        real, (beta1, beta2) = self._parameters.dtype.type, self._betas
        self._powers = (self._powers[0] * beta1, self._powers[1] * beta2)  # `**` would be libm's.
        first, second = (1 - beta1) / (1 - self._powers[0]), math.sqrt((1 - beta2) / (1 - self._powers[1]))
        self._sums *= real(beta1)
        self._sums += gradient
        self._squares *= real(beta2)
        self._squares += np.multiply(gradient, gradient, out=gradient)
        step = np.sqrt(self._squares, out=gradient)
        step += real(self._epsilon / second)
        np.divide(self._sums, step, out=step)
        step *= real(self._rate * first / second)
        self._parameters -= step


def optimizer(recipe: Recipe, parameters: Array) -> Callable[[Array], None]:
    """A function that moves `parameters` in place, and uses up the gradient that it is given."""
    rule = Sgd if recipe.optimizer.type == "sgd" else Adam
    return rule(parameters, recipe.learning_rate, **recipe.optimizer.options)
