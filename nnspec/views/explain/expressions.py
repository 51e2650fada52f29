"""A `formula` layer's text as mathematics, with symbols or figures in place of its names."""

import operator
from collections.abc import Callable, Mapping
from functools import partial

from nnspec.layers.formulas import tree
from nnspec.views.explain.notation import figure
from nnspec.views.explain.terms import Term, call, compared, number

_COMPARISONS = {"<": "<", "<=": "≤", ">": ">", ">=": "≥", "==": "==", "!=": "≠"}
_FUNCTIONS: dict[str, Callable[..., Term]] = {
    "+": operator.add,
    "-": lambda a, b=None: a - b if b else -a,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    **{typed: partial(compared, sign) for typed, sign in _COMPARISONS.items()},
    "abs": abs,
    "sqrt": partial(call, "√"),
    "log": partial(call, "ln"),
}


def written(expression: tree.Term, names: Mapping[str, Term]) -> Term:
    """The one name that a layer does not give is pi. Numbers keep the digits that they were typed with."""

    def combine(part: tree.Term, arguments: list[Term]) -> Term:
        if isinstance(part, tree.Name):
            return names.get(part.name, Term("π"))
        if isinstance(part, tree.Number):
            return number(figure(part.value, 15))
        assert isinstance(part, tree.Call)
        return _FUNCTIONS.get(part.function, partial(call, part.function))(*arguments)

    return expression.fold(combine).side()
