"""Values that carry labels, from any library: frames, series, Arrow tables, mappings, named tuples, records."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnspec.errors import InputError, quoted, suggestion
from nnspec.rows.names import Header, is_index, is_numbering
from nnspec.typing import Array


class _Labelled(NamedTuple):
    labels: Sequence[Any]
    take: Callable[[list[int]], Any]
    """The values of some columns, side by side, in a form that NumPy reads."""


def as_array(value: Any, what: str) -> Array:
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray and np.ma.is_masked(value):
        raise InputError(f"the {what} has masked values; fill them or leave out their rows")
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"the {what} is not an array of numbers with rows of equal length: {error}"
        ) from None


def is_series(value: Any) -> bool:
    return hasattr(value, "iloc") and value.ndim == 1


def by_name(value: Any, names: Sequence[str] | None, what: str) -> Any:
    """The values of these names, in their order and without labels. What has no labels stays as it is."""
    if _is_list(value):
        if _are_plain(value):
            return value
        names = names or labels_of(value)  # Rows may each have an order of their own.
        return [by_name(row, names, what) for row in value]
    if (found := _labelled(value, what)) is None:
        return value
    labels = list(map(str, found.labels))
    header, free = Header(f"the {what}", labels), [at for at, text in enumerate(labels) if not is_index(text)]
    if names and (absent := header.absent(names, what, free)):
        raise InputError(
            f"the {what} has no column {quoted(absent)}; {suggestion(absent, labels[:1000])}"
            " (an array without labels is taken in the order that it has)"
        )
    return found.take((names and header.matched(names)) or free)


def labels_of(value: Any) -> list[str] | None:
    """What the columns are called, if anyone has named them."""
    found = _labelled(value[0] if _is_list(value) and len(value) else value, "input")
    if found is None or not all(isinstance(label, str) for label in found.labels):
        return None
    labels = [label for label in found.labels if not is_index(label)]
    return None if is_numbering(labels) else labels


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not hasattr(value, "_fields")


def _are_plain(rows: Sequence[Any]) -> bool:
    """Whether no row has labels. One of each type tells."""
    return all(_labelled(row, "input") is None for row in {type(row): row for row in rows}.values())


def _labelled(value: Any, what: str) -> _Labelled | None:
    def stacked(labels: Sequence[Any], column: Callable[[int], Any]) -> _Labelled:
        return _Labelled(labels, lambda places: _side_by_side([column(at) for at in places], what))

    if type(value) in (float, int, str, list, tuple):
        return None
    if isinstance(value, np.ndarray | np.generic):
        fields: Any = value.dtype.names
        return stacked(fields, lambda at: np.asanyarray(value)[fields[at]]) if fields else None
    if isinstance(value, Mapping):
        return stacked(list(value), list(value.values()).__getitem__)
    if is_series(value):
        labels = list(value.index)
        if len(labels) == 1 and not isinstance(labels[0], str):
            return None  # A column of one row.
        return _Labelled(labels, lambda places: value.to_numpy()[places])
    if hasattr(value, "iloc"):  # pandas and its kin, before others: a frame's columns are attributes too.
        return _Labelled(list(value.columns), lambda places: value.iloc[:, places])
    if hasattr(value, "_fields"):
        return stacked(value._fields, value.__getitem__)
    if hasattr(value, "column_names"):  # Arrow.
        return stacked(labels := value.column_names, lambda at: value[labels[at]])
    if hasattr(value, "collect"):
        raise InputError(f"the {what} is a lazy frame; collect() it first")
    if hasattr(value, "columns"):  # polars, and any other frame.
        return stacked(labels := list(value.columns), lambda at: value[labels[at]])
    if hasattr(getattr(value, "dtype", None), "to_schema"):  # A polars series of structs.
        return _labelled(value.struct.unnest(), what)
    if hasattr(value, "indexes") and value.dims and value.dims[-1] in value.indexes:  # xarray.
        labels = list(value.indexes[value.dims[-1]])
        if all(isinstance(label, str) for label in labels):
            return _Labelled(labels, lambda places: value[..., places])
    return None


def _side_by_side(columns: list[Any], what: str) -> Array:
    arrays = [as_array(column, what) for column in columns]
    if len({array.shape for array in arrays}) != 1 or arrays[0].ndim > 1:
        raise InputError(
            f"the {what} needs one value for each name, or columns that all have the same length"
        )
    are_numbers = all(array.dtype.kind in "fiub" for array in arrays)
    return np.stack(arrays, axis=-1, dtype=None if are_numbers else object)
