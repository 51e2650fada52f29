"""All that a formula may call, and the steps of each call."""

from collections.abc import Sequence
from functools import partial, reduce

from nnspec.ir.builder import Builder
from nnspec.ir.memory import View
from nnspec.layers.formulas.tree import Call, Number
from nnspec.numerics import basic, piecewise
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.numerics.elementary import erf, log
from nnspec.numerics.formula import Formula
from nnspec.numerics.powers import power, root
from nnspec.numerics.trigonometry import cos

OPERATORS = {
    "+": basic.add,
    "-": basic.subtract,
    "*": basic.multiply,
    "/": basic.divide,
    "**": power,
    "<": piecewise.less,
    "<=": piecewise.less_equal,
    ">": piecewise.greater,
    ">=": piecewise.greater_equal,
    "==": piecewise.equal,
    "!=": piecewise.not_equal,
}
_CHOICES = (piecewise.choose, piecewise.smaller, piecewise.larger)
_OF_ONE = (piecewise.sign, piecewise.floor, piecewise.nearest, root, log, cos, erf)
FUNCTIONS: dict[str, tuple[Formula, dict[str, float]]] = {
    **{formula.name: (formula, {}) for formula in (*_CHOICES, *_OF_ONE)},
    **ELEMENTWISE,
}
"""Each function's formula, and the defaults of its last arguments."""
CHAINED = ("min", "max")
"""These take further arguments, from left to right."""

_MOST_FACTORS = 64
"""The error of a product grows with its factors, while that of the general power does not."""


def lower_call(steps: Builder, call: Call, arguments: Sequence[View]) -> View:
    match call:
        case Call("-", (_,)):
            return steps.map(basic.negate, *arguments)
        case Call("**", (_, Number(0.5))):
            return steps.map(root, arguments[0])
        case Call("**", (_, Number(exponent))) if exponent % 1 == 0 and 0 < abs(exponent) <= _MOST_FACTORS:
            return _whole_power(steps, arguments[0], int(exponent))
        case Call(operator) if operator in OPERATORS:
            return steps.map(OPERATORS[operator], *arguments)
    formula, defaults = FUNCTIONS[call.function]
    if call.function in CHAINED:
        return reduce(partial(steps.map, formula), arguments)
    return steps.map(formula, *arguments, *list(defaults.values())[len(arguments) - 1 :])


def _whole_power(steps: Builder, x: View, exponent: int) -> View:
    """Square for each binary digit after the first, and multiply by x where that digit is 1."""
    product = x
    for digit in f"{abs(exponent):b}"[1:]:
        product = steps.map(basic.square, product)
        if digit == "1":
            product = steps.map(basic.multiply, product, x)
    return product if exponent > 0 else steps.map(basic.divide, 1.0, product)
