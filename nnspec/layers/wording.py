"""How a layer reads in a worked sum. The figures come from its steps, so this is only symbols and sentences."""

from collections.abc import Sequence
from typing import NamedTuple

from nnspec.layers.fields import Layout
from nnspec.typing import Shape

_SYMBOLS = {"weights": "W", "bias": "b"}


def symbol(field: str) -> str:
    """What formulas call a parameter."""
    return _SYMBOLS.get(field, field)


class Wording(NamedTuple):
    """A layer with neither a formula nor a sentence is described by its docstring."""

    formula: str = ""
    """Its values before the activation, as a textbook writes them: `W·x + b, where x is hidden`."""
    sentence: str = ""
    stated: tuple[str, ...] = ()
    """The options that need no listing, since these words or the shapes tell them."""
    is_weighted_sum: bool = False
    """Whether each value is Σ W·x + b, so that its derivatives are W, x and 1."""
    is_matrix_product: bool = False
    """Whether those sums are one matrix of weights times the last axis."""


class Placement(NamedTuple):
    """Where a layer stands in its network."""

    sources: Sequence[str]
    """What it reads, ready to be shown. Of very many, some are left out."""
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
