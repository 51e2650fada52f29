from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

import numpy as np

from nnspec import limits
from nnspec.errors import spec_error
from nnspec.ir.check import exact_integers
from nnspec.ir.memory import View
from nnspec.layers.fields import Count, choice
from nnspec.layers.layer import Context, Layer
from nnspec.layers.parameter import Parameter
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Shape


class Embedding(Layer):
    """A row of the weights for each token: (...) to (..., units). With `of: positions`, one for each step."""

    since: ClassVar = 2
    parameter_fields: ClassVar = ("weights",)

    type: Literal["embedding"] = "embedding"
    of: Annotated[str, choice("choice", "tokens", "positions")] = "tokens"
    tokens: Count | None = None
    units: Count | None = None
    weights: Parameter | None = None

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        tokens, units = self.tokens, self.units
        if isinstance(self.weights, np.ndarray):
            if self.weights.ndim != 2:
                raise spec_error("must be a matrix, with a row for each token", "weights")
            tokens, units = tokens or self.weights.shape[0], units or self.weights.shape[1]
        if tokens is None or units is None:
            raise spec_error("its size is unknown; add tokens and units, or give weights as a matrix")
        if tokens > (most := exact_integers(context.dtype)):
            raise spec_error(f"more than {most:,} tokens need `dtype: float64`", "tokens")
        if self.of == "positions" and shapes[0][0] > tokens:
            raise spec_error(f"it has {tokens:,} positions, too few for {shapes[0][0]:,} steps")
        limits.AXES.check(len(shapes[0]) + 1, "its result")
        return self.model_copy(update={"tokens": tokens, "units": units})

    def keeps_state(self, shapes: Sequence[Shape], step_axes: Sequence[int | None]) -> bool:
        return self.of == "positions" and step_axes[0] == 0

    def lower(self, context: Context, inputs: list[View]) -> View:
        (x,) = inputs
        assert self.tokens and self.units
        table = context.parameter("weights", (self.tokens, self.units), (self.tokens, self.units))
        if self.of == "tokens":
            context.token_counts[x.buffer] = self.tokens
            return context.take(table, x, 0)
        if context.stream:
            return context.take(table, context.stream.position(context, self.tokens), 0)
        return table.narrow(0, 0, x.shape[0])

    def wording(self, at: Placement) -> Wording:
        what = "token" if self.of == "tokens" else "step"
        return Wording(
            sentence=f"The row of W for each {what} of {at.source}.",
            stated=("of", "tokens", "units"),
            is_lookup=True,
            traits=[f"{self.tokens:,} {self.of}"],
        )
