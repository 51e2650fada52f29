from typing import ClassVar, Literal

from nnspec.layers.cellwise_join import CellwiseJoin
from nnspec.layers.wording import Placement, Wording
from nnspec.numerics import basic


class Multiply(CellwiseJoin):
    """The product of the layers in `from`, cell by cell and from left to right."""

    formula: ClassVar = basic.multiply

    type: Literal["multiply"] = "multiply"

    def wording(self, at: Placement) -> Wording:
        return Wording("·".join(at.sources))
