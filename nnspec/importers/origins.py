"""Looking back through a draft for the cells that a value was made from. Cells are given by their places."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnspec.importers.draft import Draft
from nnspec.importers.entries import Entry
from nnspec.importers.fusing import Cellwise, as_formula
from nnspec.importers.value import Value
from nnspec.layers.formulas.tree import Call, Name, Number
from nnspec.typing import Array, Shape

Index = np.ndarray[Any, np.dtype[np.int64]]

_MOVES: dict[str, Callable[[Index, Any], Index]] = {
    "flatten": lambda cells, layer: cells,
    "reshape": lambda cells, layer: cells,
    "transpose": lambda cells, layer: cells.transpose(layer.axes),
    "slice": lambda cells, layer: cells.take(range(layer.start, layer.stop), layer.axis),
    "take": lambda cells, layer: cells.take(layer.indices, layer.axis),
}


def _moves(draft: Draft, source: int) -> list[Entry]:
    """The entries that only moved the cells of `source`, from the last to the first."""
    found = []
    while entry := plain_entry(draft, source, *_MOVES):
        found.append(entry)
        source = entry.sources[0]
    return found


def maker(draft: Draft, source: int, *types: str) -> Entry | None:
    """The entry that computed the cells of `source`, if it is of such a type. Unlike `origin`, this is cheap."""
    return plain_entry(draft, moved[-1].sources[0] if (moved := _moves(draft, source)) else source, *types)


def origin(draft: Draft, source: int, index: Index) -> tuple[int, Index]:
    """The entry that computed these cells of `source`, before any were moved, and their places in it."""
    for entry in _moves(draft, source):
        shape = draft.shape_of(source := entry.sources[0])
        cells = np.arange(math.prod(shape)).reshape(shape)
        index = _MOVES[entry.layer.type](cells, entry.layer).reshape(-1)[index]
    return source, index


def constant_cells(draft: Draft, x: Value) -> Any:
    """The cells of `x` if they are those of a `constant` layer, and else `None`."""
    if not (entry := maker(draft, x.source, "constant")):
        return None
    _, index = origin(draft, x.source, places(x))
    return np.broadcast_to(entry.layer.given_parameters()["value"], entry.shape).reshape(-1)[index]


def places(x: Value) -> Index:
    """Where each cell of a value lies in its source."""
    return np.arange(x.size).reshape(x.view).transpose(x.axes)


def unshifted(draft: Draft, source: int, index: Index) -> tuple[int, Index, Array | None]:
    """The cells before a bias was added that is the same for each step, and that bias."""
    if entry := plain_entry(draft, source, "formula", "scale"):
        tree, parameters = cellwise(draft, entry)
        shift: Any = None
        match tree:
            case Call("+", (Name("_0"), Name(own))) if own in parameters:
                shift = parameters[own]
            case Call("+" | "-" as sign, (Name("_0"), Number(number))):
                shift = np.array(number if sign == "+" else -number, draft.dtype)
            case Name("_0"):
                shift = np.zeros((), draft.dtype)
        if shift is not None and draft.shape_of(entry.sources[0]) == entry.shape:
            cells = np.broadcast_to(shift, entry.shape).reshape(-1)[index]
            if (cells == cells[0]).all():
                return *origin(draft, entry.sources[0], index), cells[0].copy()
    return source, index, None


def unscaled(draft: Draft, source: int, index: Index) -> tuple[int, Index, float]:
    """The cells that were multiplied by a number to give these, and that number."""
    scale = 1.0
    while entry := plain_entry(draft, source, "formula", "scale", "normalize"):
        match cellwise(draft, entry).tree:
            case Call("*", (Name("_0"), Number(factor)) | (Number(factor), Name("_0"))):
                scale *= factor
            case Call("/", (Name("_0"), Number(divisor))) if divisor:
                scale /= divisor
            case _:
                break
        source, index = origin(draft, entry.sources[0], index)
    return source, index, scale


def cellwise(draft: Draft, entry: Entry) -> Cellwise:
    found = as_formula(entry, draft.dtype)
    assert found
    return found


def plain_entry(draft: Draft, source: int, *types: str) -> Entry | None:
    """The entry, if it is of such a type and has no activation besides."""
    entry = draft.entries[source] if source >= 0 else None
    if not entry or entry.part or entry.layer.type not in types:
        return None
    return entry if entry.layer.type == "activation" or entry.layer.activation.is_identity else None


def whole(draft: Draft, source: int) -> Value:
    return Value.of(source, draft.shape_of(source))


def is_all_of(index: Index, shape: Shape) -> bool:
    """Whether these are all the cells of that shape in order, in rows of the same length."""
    is_all = index.size == math.prod(shape) and index.shape[-1:] == shape[-1:]
    return is_all and bool((index.ravel() == np.arange(index.size)).all())
