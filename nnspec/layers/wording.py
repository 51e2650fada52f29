"""How a layer reads in a worked sum. The figures come from its steps, so this is only symbols and sentences."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from nnspec.layers.fields import Layout
from nnspec.typing import Shape

if TYPE_CHECKING:
    from nnspec.layers.formulas.tree import Term

_SYMBOLS = {"weights": "W", "bias": "b"}


class Wording(NamedTuple):
    """A layer with no formula, expression or sentence is described by its docstring."""

    formula: str = ""
    """Its values before the activation, as a textbook writes them: `W·x + b, where x is hidden`."""
    sentence: str = ""
    stated: tuple[str, ...] = ()
    """The options that need no listing, since these words or the shapes tell them."""
    is_weighted_sum: bool = False
    """Whether each value is Σ W·x + b, so that its derivatives are W, x and 1."""
    is_matrix_product: bool = False
    """Whether those sums are one matrix of weights times the last axis."""
    expression: "Term | None" = None
    """In place of `formula`: one that a user wrote."""
    operands: Sequence[str] = ()
    """What that calls each thing that the layer reads. Its other names are parameters, and pi."""

    def symbol(self, field: str) -> str:
        """What it calls a parameter."""
        return field if self.expression else _SYMBOLS.get(field, field)


class Placement(NamedTuple):
    """Where a layer stands in its network."""

    sources: Sequence[str]
    """What it reads, ready to be shown. Of very many, some are left out."""
    source_count: int
    shape: Shape
    layout: Layout

    @property
    def source(self) -> str:
        return ", ".join(self.sources)

    @property
    def where_x(self) -> str:
        return f"where x is {self.source}"

    @property
    def over_windows(self) -> str:
        return f"over {'a channel' if len(self.shape) == 1 else 'a window'} x of {self.source}"
