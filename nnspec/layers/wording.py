"""How a layer reads in a worked sum. The figures come from its steps, so this is only symbols and sentences."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from nnspec.layers.fields import Layout
from nnspec.typing import Shape

if TYPE_CHECKING:
    from nnspec.layers.formulas.tree import Term

STEP, KEY, HEAD, UNIT = "step", "key", "head", "unit"
"""What an axis may run along. Keys are the steps of the sequence that attention looks at."""


class Part(NamedTuple):
    """One of the arrays through which a layer comes to its result."""

    name: str | None
    """In the trace. One that the trace lacks is the array that the next part's weights multiply."""
    title: str
    symbol: str
    formula: str
    axes: tuple[str, ...] = (STEP, UNIT)
    """What its last axes run along."""
    is_drawn: bool = True


class Recurrence(NamedTuple):
    """How a layer takes its steps in turn."""

    states: Sequence[str]
    """The symbols of the parts that pass from one turn to the next."""
    reverse: bool
    has_mask: bool
    """Whether the last thing that it reads is 0 at the steps that it skips."""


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
    parts: Sequence[Part] = ()
    """In place of `formula`: each array that it works out, in order. `out` is its result before any activation."""
    recurrence: Recurrence | None = None
    is_lookup: bool = False
    """Whether each line of its values is a row of its weights."""
    traits: Sequence[str] = ()
    """What sets it apart from others of its kind, in a word or two each, for a caption or a summary."""
    symbols: Mapping[str, str] = {"weights": "W", "bias": "b"}

    def symbol(self, field: str) -> str:
        """What it calls a parameter."""
        return field if self.expression else self.symbols.get(field, field)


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
