"""What a reader finds in a file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nnspec.typing import Array, Shape


class Selection(NamedTuple):
    """What a caller wants of a file."""

    outputs: tuple[str, ...] | None = None
    """The outputs to keep. What only the others need is dropped, even where it is not supported."""
    shapes: tuple[Shape, ...] | None = None
    """Each input's shape as the file's own runtime takes it, for a batch of one."""


class Stored(NamedTuple):
    data: Any
    """The keys and values of a spec, with arrays or nested lists for numbers."""
    text: str | None = None
    """The YAML that they were read from."""
    keeps_text: bool = True
    """Whether saving as YAML starts from that text."""
    redundant: Mapping[str, Array] = {}
    """Parameters that the file holds although the spec gives them too, and that must agree with it."""
    is_selected: bool = False
    """Whether the reader has heeded the `Selection`. Otherwise it is applied to the network."""
