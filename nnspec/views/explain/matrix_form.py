"""A dense layer as products of matrices, forwards and back: with columns or with rows, as the spec's layout has it."""

from collections.abc import Callable, Iterator
from typing import Any

from nnspec.compiler.graph import Node
from nnspec.ir.memory import View
from nnspec.typing import Array
from nnspec.views.explain.document import Display, Matrix, matrix
from nnspec.views.explain.example import Example


class MatrixForm:
    def __init__(self, example: Example, node: Node) -> None:
        self._example, self._node, self._weights = example, node, node.slots["weights"]
        self._by_columns = not self._weights.transposed and len(node.shape) == 1
        self._w = matrix("W", example.array(self._weights.view), example.figure)
        self._x = self._values("x", node.inputs[0])

    def forwards(self) -> Display:
        node, w, x = self._node, self._w, self._x
        parts: list[Matrix | str] = (
            [w, "·", x] if self._by_columns else [x, "·", w if self._weights.transposed else _turned(w)]
        )
        if "bias" in node.slots:
            parts += ["+", self._values("b", node.slots["bias"].view)]
        if node.pre:
            parts += ["=", self._values("z", node.pre)]
        return Display([*parts, "→" if node.pre else "=", self._values("a", node.out)])

    def backwards(self, is_only_reader: bool) -> Iterator[Display]:
        """∂L/∂W, and ∂L/∂x if nothing else adds to that."""
        example, node, w, x = self._example, self._node, self._w, self._x
        later = self._gradients("∂L/∂z" if node.pre else "∂L/∂a", node.pre or node.out)
        if self._by_columns:
            to_weights, to_source = (later, _turned(x)), (_turned(w), later)
        elif self._weights.transposed:
            to_weights, to_source = (_turned(x), later), (later, _turned(w))
        else:
            to_weights, to_source = (_turned(later), x), (later, w)
        by_weights = matrix("∂L/∂W", example.gradient(self._weights.view), example.result)
        yield Display([to_weights[0], "·", to_weights[1], "=", by_weights])
        if is_only_reader:
            yield Display([to_source[0], "·", to_source[1], "=", self._gradients("∂L/∂x", node.inputs[0])])

    def _values(self, symbol: str, view: View) -> Matrix:
        return self._vectors(symbol, self._example.array(view), self._example.figures(view.buffer))

    def _gradients(self, symbol: str, view: View) -> Matrix:
        return self._vectors(symbol, self._example.gradient(view), self._example.result)

    def _vectors(self, symbol: str, values: Array, figure: Callable[[Any], object]) -> Matrix:
        rows = values.reshape(-1, values.shape[-1])
        return matrix(symbol, rows.T if self._by_columns else rows, figure)


def _turned(own: Matrix) -> Matrix:
    dots = {"⋮": "⋯", "⋯": "⋮"}
    rows = [[dots.get(cell, cell) for cell in column] for column in zip(*own.rows, strict=True)]
    return Matrix(f"({own.symbol})ᵀ" if "/" in own.symbol else f"{own.symbol}ᵀ", rows)
