"""What `add` and `multiply` share: joining layers cell by cell."""

from functools import reduce
from typing import ClassVar

from nnspec.arrays import shapes_text
from nnspec.errors import spec_error
from nnspec.ir.memory import View, stretch_together
from nnspec.layers.integers.steps import IntegerSteps, Quantized
from nnspec.layers.layer import Context, Layer
from nnspec.numerics.formula import Formula
from nnspec.typing import Shape


class CellwiseJoin(Layer):
    joins: ClassVar = True
    integer_form: ClassVar = "joins"
    formula: ClassVar[Formula]

    def lower(self, context: Context, inputs: list[View]) -> View:
        self._check([x.shape for x in inputs])
        return reduce(lambda total, x: context.map(self.formula, total, x), inputs)

    def lower_integers(self, context: Context, steps: IntegerSteps, inputs: list[Quantized]) -> View:
        self._check([x.values.shape for x in inputs])
        if len(inputs) > 2:
            raise spec_error(
                "on integers it joins two layers, since each result needs a scale of its own", "from"
            )
        return steps.join(self.formula, *inputs)

    def _check(self, shapes: list[Shape]) -> None:
        # Stretching across different ranks would join a list to the wrong axis without a word.
        if len(set(map(len, shapes))) > 1 or not stretch_together(*shapes):
            rule = "they must be equal, except on axes of length 1"
            raise spec_error(f"cannot join the shapes {shapes_text(shapes)}; {rule}", "from")
