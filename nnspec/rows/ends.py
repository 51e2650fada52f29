"""Sharing out what a caller passes among several inputs, or several outputs' targets."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnspec.errors import InputError, quoted, suggestion
from nnspec.ir.names import OUT, Names, qualified
from nnspec.rows import as_numbers, as_rows, settled_shape
from nnspec.rows.frames import by_name, labels_of
from nnspec.rows.tokens import numbered
from nnspec.typing import Array, DType, FreeShape
from nnspec.wording import first_few


class Part(NamedTuple):
    key: str
    name: str
    """In a trace. A mapping may have it under either."""
    shape: FreeShape
    labels: Sequence[str] | None
    tokens: Sequence[str] | None = None
    dtype: DType | None = None
    """If it is not the network's."""

    @property
    def columns(self) -> Sequence[str] | None:
        """What a frame calls its values: their labels or, for a single value, its key."""
        is_single = None not in self.shape and math.prod(filter(None, self.shape)) == 1
        return self.labels or ([self.key] if is_single else None)


def as_inputs(value: Any, parts: Sequence[Part], dtype: DType) -> tuple[dict[str, Array], bool]:
    """Each input as (rows, *shape) under its name in a trace, and whether they were one row on its own."""
    given, are_one = {}, True
    for part, own in zip(parts, shared_out(value, parts, "input"), strict=True):
        what = part.name if part.name == part.key else f"input {part.key}"
        own = by_name(own, part.labels, what)
        array = as_numbers(numbered(own, part.tokens, one_each=not part.shape) if part.tokens else own, what)
        shape = settled_shape(array.shape, part.shape, what)
        is_column = len(parts) > 1 and math.prod(shape) == 1 and array.ndim == 1 and array.size > 1
        given[part.name], is_one = as_rows(
            array[:, None] if is_column else array, shape, part.dtype or dtype, what
        )
        are_one &= is_one
    if len({len(rows) for rows in given.values()}) > 1:
        counts = first_few([f"{part.key} has {len(given[part.name])}" for part in parts], 8)
        raise InputError(f"the inputs need the same number of rows, but {counts}")
    return given, are_one


def as_patch(
    patch: Mapping[str, Any], names: Names, rows: int, bypassed: Collection[str]
) -> dict[str, Array]:
    """Other values for some of the layers': a row for each row, or what stretches to one.

    `bypassed` are those that the loss goes round.
    """
    if not isinstance(patch, Mapping):
        raise InputError(f"a patch is a mapping such as {{'hidden.out': 0}}, not {type(patch).__name__}")
    found = {}
    for key, value in patch.items():
        name = key if key in names else qualified(key, OUT)
        if name not in names or names[name].kind != "value" or names[name].gradient_of:
            values = [name for name in names.forward if names[name].kind == "value"]
            raise InputError(
                f"only a layer's values can be patched, not {quoted(key)}; {suggestion(key, values[-500:])}"
            )
        if name in bypassed:
            raise InputError(
                f"a cross entropy is computed from the values before the activation, so it would not see a patch "
                f"of {name}; patch those, or give no target"
            )
        array, shape = as_numbers(value, f"patch for {name}"), names[name].shape
        own = as_rows(
            array if array.ndim else np.full(shape, array), shape, names[name].dtype, f"patch for {name}"
        )[0]
        if len(own) not in (1, rows):
            raise InputError(f"the input has {rows} row(s), but the patch for {name} has {len(own)}")
        found[name] = np.broadcast_to(own, (rows, *shape))
    return found


def shared_out(value: Any, parts: Sequence[Part], what: str) -> list[Any]:
    """Each part's value, from a mapping by their keys, a tuple in their order, or a frame with their columns."""
    if isinstance(value, Mapping) and _is_by_key(value, parts):
        return _from_mapping(value, parts, what)
    if len(parts) == 1:
        return [value]
    keys = first_few([part.key for part in parts], 8)
    if labels_of(value) is not None:
        if unnamed := [part.key for part in parts if part.columns is None]:
            raise InputError(
                f"the {what} {unnamed[0]} has no names to find its columns by; pass a mapping of {keys}"
            )
        return [by_name(value, part.columns, what) for part in parts]
    # A list of as many rows as there are parts would look just like a list of the parts.
    if not isinstance(value, tuple) or len(value) != len(parts):
        given = f", not {len(value)}" if isinstance(value, tuple) else ""
        raise InputError(
            f"the network takes {len(parts)} {what}s{given}: {keys}; give a mapping of them, or a tuple"
        )
    return list(value)


def _is_by_key(value: Mapping[Any, Any], parts: Sequence[Part]) -> bool:
    """A mapping may also hold a column for each label."""
    labels = {label for part in parts for label in part.labels or ()}
    return any(
        name in value and name not in labels for part in parts for name in (part.key, part.name)
    ) and not (labels and labels <= value.keys())


def _from_mapping(value: Mapping[Any, Any], parts: Sequence[Part], what: str) -> list[Any]:
    found = []
    for part in parts:
        if not (names := [name for name in dict.fromkeys((part.key, part.name)) if name in value]):
            raise InputError(
                f"the {what} {quoted(part.key)} is missing; the mapping has {first_few(list(map(quoted, value)), 8)}"
            )
        if names[1:]:
            raise InputError(f"the {what} {quoted(part.key)} is given twice, also as {quoted(part.name)}")
        found.append(value[names[0]])
    return found
