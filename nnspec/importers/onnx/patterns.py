"""Describing a small expression, and finding it among the nodes that lead to a tensor."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto

from nnspec.importers.onnx.naming import traced
from nnspec.importers.onnx.scope import Scope

Found = dict[str, Any]
"""The tensor's name for each variable, and the node for each labelled operator."""
Pattern = Callable[[Scope, str, Found], Iterator[Found]]
"""Yields each way in which it describes a tensor, given what is found so far."""

_COMMUTATIVE = ("Add", "Mul", "Max", "Min")


def variable(label: str) -> Pattern:
    """Any tensor, but the same one wherever the label appears."""

    def match(scope: Scope, name: str, found: Found) -> Iterator[Found]:
        if found.get(label, name) == name:
            yield found | {label: name}

    return match


def scalar(scope: Scope, name: str) -> float | None:
    value = scope.tensors.get(name)
    single = isinstance(value, np.ndarray) and value.size == 1 and value.ndim < 2 and value.dtype.kind in "fi"
    return float(value.item()) if single and isinstance(value, np.ndarray) else None


def number(wanted: float) -> Pattern:
    """A constant that is `wanted`, as nearly as float32 or the digits that libraries write allow."""

    def match(scope: Scope, name: str, found: Found) -> Iterator[Found]:
        value = scalar(scope, name)
        if value is not None and math.isclose(
            value, wanted, rel_tol=1e-7 if scope.draft.dtype == "f4" else 1e-10
        ):
            yield found

    return match


def op(
    type: str,
    *inputs: Pattern,
    label: str | None = None,
    check: Callable[[Scope, NodeProto], bool] | None = None,
) -> Pattern:
    """The result of an operator. One with attributes or further inputs needs a `label` or a `check`."""
    orders = [inputs, inputs[::-1]] if type in _COMMUTATIVE else [inputs]

    def match(scope: Scope, name: str, found: Found) -> Iterator[Found]:
        node = scope.makers.get(name)
        if node is None or node.op_type != type or node.domain not in ("", "ai.onnx"):
            return
        if found["root"] != name and traced(str(name)):
            return  # A layer of an exported network ends here.
        plain = len(node.input) == len(inputs) and all(a.name == "broadcast" for a in node.attribute)
        if len(node.input) >= len(inputs) and (check(scope, node) if check else label or plain):
            for order in orders:
                yield from _all(order, scope, node.input, found | {label: node} if label else found)

    return match


def either(*patterns: Pattern) -> Pattern:
    def match(scope: Scope, name: str, found: Found) -> Iterator[Found]:
        for pattern in patterns:
            yield from pattern(scope, name, found)

    return match


def times(pattern: Pattern, factor: float) -> Pattern:
    return either(op("Mul", pattern, number(factor)), op("Div", pattern, number(1 / factor)))


def product(a: Pattern, b: Pattern, factor: float) -> Pattern:
    """a · b · factor, however it is bracketed."""
    return either(
        times(op("Mul", a, b), factor), op("Mul", times(a, factor), b), op("Mul", a, times(b, factor))
    )


def _all(patterns: Sequence[Pattern], scope: Scope, names: Sequence[str], found: Found) -> Iterator[Found]:
    if not patterns:
        yield found
        return
    for more in patterns[0](scope, names[0], found):
        yield from _all(patterns[1:], scope, names[1:], more)
