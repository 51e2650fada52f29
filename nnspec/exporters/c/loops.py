"""Steps as C loops. A view is affine, so each cell is an array at a sum of counters times strides."""

import math
from collections.abc import Callable

from nnspec.exporters.c.functions import Functions
from nnspec.ir.memory import View, row_major
from nnspec.ir.steps import Dot, Fold, Map, RowSum, Scatter, Step, work
from nnspec.typing import Shape

Axes = list[tuple[str, int]]
"""A counter's name and a length for each axis."""

WIDE = 4096
"""From this many products on, weighted sums advance side by side, so that a compiler can vectorize them."""


class Loops:
    def __init__(self, functions: Functions, element: Callable[[View, str], str]) -> None:
        """`element(view, index)` is the C for one value of the view's buffer."""
        self._functions, self._element = functions, element

    def lines(self, step: Step) -> list[str]:
        if isinstance(step, Dot):
            return self._dot(step)
        if isinstance(step, Fold):
            return self._fold(step)
        views = [step.out, step.values] if isinstance(step, Scatter) else [step.out, *step.operands]
        out, *operands = _merged(views)
        axes = _axes("i", out.shape)
        cells = [self._cell(view, axes) for view in operands]
        value = cells[0] if isinstance(step, Scatter) else self._functions.apply(step.formula, *cells)
        if isinstance(step, RowSum):
            value = f"(double)({value})"
        return _nest(axes, [f"{self._cell(out, axes)} {'=' if isinstance(step, Map) else '+='} {value};"])

    def _cell(self, view: View, axes: Axes) -> str:
        counted = [(name, stride) for (name, n), stride in zip(axes, view.strides, strict=True) if n > 1]
        terms = [name if stride == 1 else f"{stride} * {name}" for name, stride in counted if stride]
        if view.offset or not terms:
            terms.append(str(view.offset))
        return self._element(view, " + ".join(terms))

    def _fold(self, step: Fold) -> list[str]:
        outer, window = _axes("i", step.out.shape), _axes("k", step.window)
        cells = [self._cell(view, outer + window) for view in step.operands]
        body = [
            f"nn_real total = {self._functions.number(step.start)};",
            *_nest(window, [f"total = {self._functions.apply(step.formula, 'total', *cells)};"]),
            f"{self._cell(step.out, outer)} = total;",
        ]
        return _nest(outer, body)

    def _dot(self, step: Dot) -> list[str]:
        group, neuron = [("g", step.out.shape[0])], [("n", step.out.shape[1])]
        positions, terms = _axes("p", step.positions), _axes("k", step.terms)
        every = group + neuron + positions
        out = self._cell(step.out, every)
        weight = self._cell(step.weights, group + neuron + terms)
        product = f"NN_ROUNDED({weight} * {self._cell(step.values, group + positions + terms)})"
        bias = self._cell(step.bias, group + neuron) if step.bias else None
        if work(step) < WIDE:
            last = f"{out} = sum + {bias};" if bias else f"{out} = sum;"
            return _nest(every, ["nn_real sum = 0;", *_nest(terms, [f"sum += {product};"]), last])
        by_neuron = step.weights.strides[1] == 1 or math.prod(step.positions) == 1
        order = group + positions + terms + neuron if by_neuron else group + neuron + terms + positions
        lines = _nest(every, [f"{out} = 0;"]) + _nest(order, [f"{out} += {product};"])
        return lines + (_nest(every, [f"{out} += {bias};"]) if bias else [])


def _axes(letter: str, shape: Shape) -> Axes:
    return [(f"{letter}{axis}" if len(shape) > 1 else letter, n) for axis, n in enumerate(shape)]


def _nest(axes: Axes, body: list[str]) -> list[str]:
    """`body` inside a loop for each axis that has more than one cell. Several statements get a block."""
    heads = [f"for (long {name} = 0; {name} < {n}; {name}++)" for name, n in axes if n > 1]
    if len(body) > 1:
        heads[-1:] = [f"{heads[-1]} {{" if heads else "{"]
    lines = [f"{'    ' * depth}{head}" for depth, head in enumerate(heads)]
    lines += [f"{'    ' * len(heads)}{line}" for line in body]
    if len(body) > 1:
        lines.append("    " * (len(heads) - 1) + "}")
    return lines


def _merged(views: list[View]) -> list[View]:
    """The same cells in the same order, with one axis if every view runs straight on or stands still."""
    shape = views[0].shape
    long = [axis for axis, n in enumerate(shape) if n > 1]
    straight = [row_major(shape)[axis] for axis in long]
    strides = [[view.strides[axis] for axis in long] for view in views]
    if not all(own == straight or not any(own) for own in strides):
        return views
    return [
        View(view.buffer, (view.size,), (int(any(own)),), view.offset)
        for view, own in zip(views, strides, strict=True)
    ]
