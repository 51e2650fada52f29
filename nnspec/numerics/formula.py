"""Formulas: elementwise functions that are written once and replayed by every engine."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from nnspec.numerics.expression import Kind, Value, held_as, kind_of, unsigned
from nnspec.typing import Array, DType

T = TypeVar("T")


class Formula:
    """A function in the operation set of `expression`. Use it as a decorator.

    Inside another formula it is called like any function, and it stays a function of its own in C. Its
    arguments are reals; `on` gives the same function for others.
    """

    def __init__(self, function: Callable[..., Value], name: str | None = None, arguments: int = 0) -> None:
        """`arguments` is their number, for a function that takes any."""
        self.function = function
        self.name = name or function.__name__
        code = function.__code__
        self.arguments = code.co_varnames[: code.co_argcount] or tuple(f"x{at}" for at in range(arguments))
        self.gradients: dict[int, Formula] = {}
        self.__doc__ = function.__doc__
        self.kinds: tuple[Kind, ...] = tuple("real" for _ in self.arguments)
        self.general = self
        """The formula as it was written, which this one is a version of."""
        self._versions = {self.kinds: self}

    @staticmethod
    def named(name: str) -> Callable[[Callable[..., Value]], "Formula"]:
        """The decorator for a formula whose name Python has taken, such as `abs`."""
        return lambda function: Formula(function, name)

    def __repr__(self) -> str:
        return f"<formula {self.name}>"

    def __call__(self, first: Value, *others: Value | float) -> Value:
        operands = (first, *map(first.like, others))
        version = self.on(tuple(operand.kind for operand in operands))
        return Value("call", operands, version.result_kind(first.dtype), first.dtype, version)

    def on(self, kinds: tuple[Kind, ...]) -> "Formula":
        """The version for arguments of these kinds. Only that for reals has gradients."""
        if kinds not in self._versions:
            version = Formula(self.function, self.name, len(self.arguments))
            version.kinds, version.general, version._versions = kinds, self.general, self._versions
            self._versions.setdefault(kinds, version)
        return self._versions[kinds]

    def result_kind(self, dtype: DType) -> Kind:
        return _schedule(self, dtype)[2].kind if "integer" in self.kinds else "real"

    def gradient(self, argument: str) -> Callable[[Callable[..., Value]], "Formula"]:
        """Decorate `f(dy, y, *arguments)`: the gradient for `argument`, given the result and its gradient."""

        def register(function: Callable[..., Value]) -> Formula:
            formula = Formula(function, f"{self.name}_d{argument}", 2 + len(self.arguments))
            formula.arguments = ("dy", "y", *self.arguments)
            self.gradients[self.arguments.index(argument)] = formula
            return formula

        return register

    def passes_gradient(self, *arguments: str) -> None:
        """These get the result's gradient as it is."""
        for argument in arguments:
            self.gradient(argument)(lambda *values: values[0])

    def stops_gradient(self, *arguments: str) -> None:
        """These get none."""
        for argument in arguments:
            self.gradient(argument)(lambda *values: values[1].like(0))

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
        """The formula's values in NumPy, in the dtype of its first real. The result may be one of the arguments."""
        if self is self.general:
            dtype, arrays = first.dtype, [first, *(np.asarray(other, first.dtype) for other in others)]
        else:
            given = list(zip(map(np.asarray, (first, *others)), self.kinds, strict=True))
            dtype = next((array.dtype for array, kind in given if kind == "real"), np.dtype(np.float32))
            arrays = [np.asarray(array, held_as(kind, dtype)) for array, kind in given]
        with np.errstate(all="ignore"):
            return self.replay(dtype, arrays, _apply_in_numpy)

    def apply(self, *arrays: Any) -> Array:
        """`evaluate`, in the version for these arrays' dtypes."""
        return self.on(tuple(kind_of(array.dtype) for array in arrays)).evaluate(*arrays)


@cache
def _schedule(formula: Formula, dtype: DType) -> tuple[list[Value], list[tuple[Value, list[Value]]], Value]:
    """The arguments, each node in running order with the operands that it reads last, and the result."""
    inputs = [
        Value("argument", (), kind, dtype, name)
        for name, kind in zip(formula.arguments, formula.kinds, strict=True)
    ]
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
    if node.operation in ("to_real", "to_integer"):
        return operands[0].astype(held_as(node.kind, node.dtype))
    if node.operation == "divide" and node.kind == "integer":
        return (operands[0] - np.fmod(*operands)) // operands[1]
    return _NUMPY[node.operation](*operands)
