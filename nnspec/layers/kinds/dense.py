from typing import ClassVar, Literal, Self

import numpy as np

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.fields import Count
from nnspec.layers.layer import Context
from nnspec.layers.parameter import Bias, Parameter
from nnspec.layers.weighted import Weighted
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Shape


class Dense(Weighted):
    """Weighted sums over the last axis: (..., inputs) to (..., units)."""

    neuron_axis: ClassVar = -1

    type: Literal["dense"] = "dense"
    units: Count | None = None
    weights: Parameter | None = None
    bias: Bias | None = None

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        if self.units is not None:
            return self
        if not isinstance(self.weights, np.ndarray):
            raise spec_error("its size is unknown; add units, or give weights as a matrix")
        if self.weights.ndim != 2:
            one_neuron = "[[0.1, 0.2]]" if context.layout == "out_in" else "[[0.1], [0.2]]"
            raise spec_error(
                f"must be a matrix: a list of rows, such as {one_neuron} for one neuron", "weights"
            )
        units, inputs = self.weights.shape if context.layout == "out_in" else self.weights.T.shape
        # Counting neurons along the side that is left lets the shape check name a transposed matrix.
        is_transposed = inputs != shapes[0][-1] and units == shapes[0][-1]
        return self.model_copy(update={"units": inputs if is_transposed else units})

    def parameters(self, context: Context, x: View) -> tuple[View, View | None]:
        assert self.units
        weights = context.matrix("weights", self.units, x.shape[-1])
        return weights, self.bias_for(context, "bias", weights)

    def sums(self, context: Context, x: View, weights: View, bias: View | None, outside: float) -> View:
        return context.dot(weights, x.repeat(len(x.shape) - 1, (1,)), bias)

    def wording(self, at: Placement) -> Wording:
        product = "x·W" if at.layout == "in_out" else "W·x" if len(at.shape) == 1 else "x·Wᵀ"
        formula = f"{product}{'' if self.bias is False else ' + b'}, {at.where_x}"
        return Wording(formula, stated=("units",), is_weighted_sum=True, is_matrix_product=True)
