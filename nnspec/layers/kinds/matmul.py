from typing import ClassVar, Literal

from nnspec.errors import spec_error
from nnspec.ir.memory import View, stretch_together
from nnspec.layers.fields import Flag
from nnspec.layers.layer import Context, Layer
from nnspec.layers.wording import Placement, Wording


class Matmul(Layer):
    """The matrix product of the two layers in `from`, over their last two axes. The other axes stretch.

    A plain list is a row on the left and a column on the right, and its axis is left out of the result.
    """

    since: ClassVar = 2
    joins: ClassVar = True

    type: Literal["matmul"] = "matmul"
    transpose: Flag = False

    def lower(self, context: Context, inputs: list[View]) -> View:
        if len(inputs) != 2:
            raise spec_error(f"names {len(inputs)} layers, but a product is of two", "from")
        a, b = inputs
        columns = b if self.transpose or len(b.shape) == 1 else b.move_axis(-2, -1)
        self._check_shapes(a, b, columns)
        if len(a.shape) > 1 and len(b.shape) > 1:
            a, columns = a.repeat(len(a.shape) - 1, (1,)), columns.repeat(len(b.shape) - 2, (1,))
        out = context.dot(a, columns)
        return out.reshape(out.shape or (1,))

    def wording(self, at: Placement) -> Wording:
        product = "·".join(at.sources) + "ᵀ" * self.transpose
        return Wording(f"{product}, a product of matrices", stated=("transpose",))

    def _check_shapes(self, a: View, b: View, columns: View) -> None:
        cause = f"cannot multiply {list(a.shape)} by {list(b.shape)}{' transposed' * self.transpose}"
        if a.shape[-1] != columns.shape[-1]:
            sizes = f"rows of {a.shape[-1]} meet columns of {columns.shape[-1]}"
            fits = a.shape[-1] in b.shape[-2:]
            fix = f"; it fits with `transpose: {str(not self.transpose).lower()}`" if fits else ""
            raise spec_error(f"{cause}: {sizes}{fix}", "from")
        if not stretch_together(a.shape[:-2], b.shape[:-2]):
            raise spec_error(f"{cause}: the axes before the last two must be equal, or of length 1", "from")
