"""What `add` and `multiply` share: joining layers cell by cell."""

from functools import reduce
from typing import ClassVar

from nnspec.errors import spec_error
from nnspec.ir.memory import View, broadcast_shape
from nnspec.layers.layer import Context, Layer
from nnspec.numerics.formula import Formula


class CellwiseJoin(Layer):
    joins: ClassVar = True
    formula: ClassVar[Formula]

    def lower(self, context: Context, inputs: list[View]) -> View:
        shapes = [x.shape for x in inputs]
        whole = broadcast_shape(*shapes)
        # Stretching across different ranks would join a list to the wrong axis without a word.
        if any(
            len(s) != len(whole) or any(n not in (1, m) for n, m in zip(s, whole, strict=True))
            for s in shapes
        ):
            found = " and ".join(dict.fromkeys(str(list(shape)) for shape in shapes))
            raise spec_error(
                f"cannot join the shapes {found}; they must be equal, except on axes of length 1", "from"
            )
        return reduce(lambda total, x: context.map(self.formula, total, x), inputs)
