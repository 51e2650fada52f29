"""The tables of operators. A function's signature says which inputs and attributes it can honour.

Inputs go to the parameters after `node` in order, and attributes by name, so one parameter serves for `axes`,
which was an attribute in early opsets and is an input now. Annotations say what each must be. A function with
`**attributes` hands those on to another operator, through `apply`.
"""

import copy
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Union, get_args, get_origin

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.values import Batch, Constant, Floats, Flow, Length

F = TypeVar("F", bound=Callable[..., Any])
_MOST_INTEGERS = 100_000


class Operator:
    def __init__(self, function: Callable[..., Any], whole: bool) -> None:
        self.function = function
        self.whole = whole
        """Whether it can honour integers and booleans too."""
        parameters = list(inspect.signature(function).parameters.values())[1:]
        self._kinds = {parameter.name: _members(parameter.annotation) for parameter in parameters}
        self._is_open = any(p.kind == p.VAR_KEYWORD for p in parameters)
        single = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._required = [p.name for p in single if p.default is p.empty]
        self._inputs = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        self._rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)

    def __call__(self, node: Node, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        if self._rest:
            rest = [self._converted(self._rest, value) for value in inputs]
            given = dict(attributes)
        else:
            if any(value is not None for value in inputs[len(self._inputs) :]):
                raise spec_error(f"its input number {len(self._inputs) + 1} is not supported")
            pairs = zip(self._inputs, inputs, strict=False)
            rest, given = [], {name: value for name, value in pairs if value is not None} | dict(attributes)
        for name in self._required:
            if name not in given:
                raise spec_error(f"damaged: it lacks {name}")
        for name, value in given.items():
            if isinstance(value, Flow) and Flow not in self._kinds[name]:
                raise spec_error(
                    f"`{name}` depends on the network's input, and only a constant is supported there"
                )
        return self.function(
            node, *rest, **{key: self._converted(key, value) for key, value in given.items()}
        )

    def _converted(self, name: str, value: Any) -> Any:
        if name not in self._kinds:
            if self._is_open and name != "node":
                return value
            raise spec_error(f"its attribute {quoted(name)} is not supported")
        kinds = self._kinds[name]
        if Any in kinds or type(value) in kinds:
            return value
        if bool in kinds:
            if type(value) is not int or value not in (0, 1):
                raise spec_error(f"damaged: {name} is neither 0 nor 1")
            return bool(value)
        array = np.asarray(value)
        if value is not None and Constant in kinds:
            return array
        if Floats in kinds and array.dtype.kind == "f":
            return array
        if float in kinds and array.dtype.kind == "f" and array.size == 1:
            return float(array.item())
        if (list[int] in kinds or list[Length] in kinds) and array.ndim < 2 and array.size <= _MOST_INTEGERS:
            cells, allowed = array.reshape(-1).tolist(), (int, Batch) if list[Length] in kinds else (int,)
            if all(type(cell) in allowed for cell in cells):
                return cells
        if array.dtype == object and value is not None:
            raise spec_error(f"`{name}` depends on the number of rows")
        raise spec_error(f"`{name}` is a constant of a kind that is not supported there")


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)


class Table(dict[str, Operator]):
    def __call__(self, *names: str, whole: bool = False) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.update(dict.fromkeys(names, Operator(function, whole)))
            return function

        return register


layers = Table()
"""Operators that compute with the network's values."""
views = Table()
"""Operators that only pass values on or classify them, whatever their element type."""
folds = Table()
"""Operators on constants. One that is not here runs as its layers would."""


def apply(node: Node, operator: str, /, *inputs: Any, **attributes: Any) -> Flow:
    """What another of `layers` would give in the node's place."""
    other = copy.copy(node)
    other.operator = operator
    result: Flow = layers[operator](other, inputs, attributes)
    return result
