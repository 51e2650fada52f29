"""Formulas: elementwise functions that are written once and replayed by every engine."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from nnspec.numerics.expression import Value, unsigned
from nnspec.typing import Array, DType

T = TypeVar("T")


class Formula:
    """A function of reals in the operation set of `expression`. Use it as a decorator.

    Inside another formula it is called like any function, and it stays a function of its own in C.
    """

    def __init__(self, function: Callable[..., Value], name: str | None = None) -> None:
        self.function = function
        self.name = name or function.__name__
        self.arguments = function.__code__.co_varnames[: function.__code__.co_argcount]
        self.gradients: dict[int, Formula] = {}
        self.__doc__ = function.__doc__

    @staticmethod
    def named(name: str) -> Callable[[Callable[..., Value]], "Formula"]:
        """The decorator for a formula whose name Python has taken, such as `abs`."""
        return lambda function: Formula(function, name)

    def __repr__(self) -> str:
        return f"<formula {self.name}>"

    def __call__(self, first: Value, *others: Value | float) -> Value:
        return Value("call", (first, *map(first.like, others)), "real", first.dtype, self)

    def gradient(self, argument: str) -> Callable[[Callable[..., Value]], "Formula"]:
        """Decorate `f(dy, y, *arguments)`: the gradient for `argument`, given the result and its gradient."""

        def register(function: Callable[..., Value]) -> Formula:
            formula = Formula(function, f"{self.name}_d{argument}")
            self.gradients[self.arguments.index(argument)] = formula
            return formula

        return register

    def replay(self, dtype: DType, arguments: Sequence[T], apply: Callable[[Value, list[T]], T]) -> T:
        """Run the expression in another medium: `apply(node, operands)` carries out one operation."""
        inputs, schedule, result = _schedule(self, dtype)
        known = dict(zip(inputs, arguments, strict=True))
        for node, finished in schedule:
            known[node] = apply(node, [known[operand] for operand in node.operands])
            for operand in finished:
                del known[operand]
        return known[result]

    def reads(self, argument: int, dtype: DType) -> bool:
        """Whether the result depends on an argument at all."""
        inputs, schedule, result = _schedule(self, dtype)
        return result is inputs[argument] or any(inputs[argument] in finished for _, finished in schedule)

    def operations(self, dtype: DType) -> int:
        """How many operations it takes, those of the formulas that it calls included."""
        return _count_operations(self, dtype)

    def evaluate(self, first: Array, *others: Array | float) -> Array:
        """The formula's values in NumPy, in the dtype of `first`. The result may be one of the arguments."""
        arrays = [first, *(np.asarray(other, first.dtype) for other in others)]
        with np.errstate(all="ignore"):
            return self.replay(first.dtype, arrays, _apply_in_numpy)


@cache
def _schedule(formula: Formula, dtype: DType) -> tuple[list[Value], list[tuple[Value, list[Value]]], Value]:
    """The arguments, each node in running order with the operands that it reads last, and the result."""
    inputs = [Value("argument", (), "real", dtype, name) for name in formula.arguments]
    result = formula.function(*inputs)
    order: dict[Value, list[Value]] = {}

    def visit(node: Value) -> None:
        if node not in order and node.operation != "argument":
            for operand in node.operands:
                visit(operand)
            order[node] = []

    visit(result)
    last_reader = {operand: node for node in order for operand in node.operands}
    for operand, node in last_reader.items():
        order[node].append(operand)
    return inputs, list(order.items()), result


@cache
def _count_operations(formula: Formula, dtype: DType) -> int:
    nodes = [node for node, _ in _schedule(formula, dtype)[1] if node.operation != "constant"]
    return sum(node.detail.operations(dtype) if node.operation == "call" else 1 for node in nodes)


_NUMPY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "negate": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "equal": np.equal,
    "is_nan": np.isnan,
    "where": np.where,
    "to_bits": lambda x: x.view(unsigned(x.dtype)),
    "from_bits": lambda bits: bits.view(f"f{bits.itemsize}"),
}


def _apply_in_numpy(node: Value, operands: list[Any]) -> Any:
    if node.operation == "constant":
        return node.detail
    if node.operation == "call":
        return node.detail.replay(node.dtype, operands, _apply_in_numpy)
    return _NUMPY[node.operation](*operands)
