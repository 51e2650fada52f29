"""The operations of a draft: layers that refer to what they read by number, and are named last."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nnspec.layers.layer import Layer
from nnspec.typing import Shape


@dataclass(frozen=True)
class Entry:
    layer: Layer
    """With every option spelled out. A field that names a source, as a formula does, has its `placeholder`."""
    sources: tuple[int, ...]
    """The numbers of entries, or of inputs, which are −1, −2 and so on."""
    shape: Shape
    name: str | None
    named_sources: int = 0
    """How many of the last sources stand in fields of their own, and not in `from`."""
    parts: Mapping[str, Shape] = field(default_factory=dict)
    """The shapes of the other values that it has in a trace."""
    is_quantized: bool = False
    """Whether it reads or gives integers. Each such entry rounds, so none is merged."""
    sealed: bool = False
    """Whether its output keeps a place in the trace, so that no later entry is merged into it."""
    chosen: bool = False
    """Whether an author chose its name, so that it is not merged into an entry that has another."""
    part: str | None = None
    """It is no layer, but this part of its only source."""

    @property
    def keeps_name(self) -> bool:
        """Whether others of its name give way to it."""
        return self.chosen or self.sealed


Merge = Callable[[Entry, Entry], Layer | None]
"""Given an entry without an activation and its only reader, one layer that does the work of both."""


def placeholder(place: int) -> str:
    """What a layer calls the source at this place among its entry's."""
    return f"_{place}"
