"""Inputs with free lengths. A network keeps them free if its layers come out the same for every length."""

from collections.abc import Callable, Sequence
from typing import Any

from nnspec.errors import InputError, quoted, spec_error
from nnspec.importers.keras import operations
from nnspec.importers.keras.calls import flat
from nnspec.importers.keras.config import Layer
from nnspec.importers.lengths import with_free_lengths
from nnspec.typing import FreeShape, Shape

_TRIALS = (101, 211)
"""More than a factor of 2 apart, so that they still differ after any stride."""


def filled(shape: FreeShape, length: int) -> Shape:
    return tuple(length if n is None else n for n in shape)


def fixed(name: str, stated: FreeShape | None, given: Shape) -> Shape:
    """A row's shape, from a caller's for a batch of one."""
    row = given[1:] if stated is None or (len(given) > len(stated) and given[0] == 1) else given
    if stated is not None and (
        len(row) != len(stated) or any(n not in (None, m) for n, m in zip(stated, row, strict=True))
    ):
        needed = ", ".join("N" if n is None else str(n) for n in (1, *stated))
        raise InputError(f"{list(given)} does not fit {quoted(name)}, which is [{needed}] for a batch of one")
    return row


def for_any_length(
    model: Layer, shapes: Sequence[FreeShape], convert: Callable[[list[Shape]], dict[str, Any]]
) -> dict[str, Any]:
    """The spec with `null` for each free length, or a `SpecError` if it would depend on one."""
    if any(_could_agree_by_chance(layer) for layer in model.everything() if not layer.is_skipped):
        raise spec_error("its layers depend on the lengths")
    short, long = (convert([filled(shape, length) for shape in shapes]) for length in _TRIALS)
    return with_free_lengths(short, long, shapes)


def _could_agree_by_chance(layer: Layer) -> bool:
    """Padding for a stride follows the remainder of a length, and a slice may reach past both trials."""
    strided = any(stride != 1 for stride in flat(layer.options.get("strides", 1)))
    if strided and layer.options.get("padding") == "same" and "Transpose" not in layer.kind:
        return True
    return layer.is_operation and operations.find(layer).name in ("GetItem", "Split")
