"""What callers pass as input and target, checked and brought to (rows, *shape) in the network's dtype."""

import math
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnspec.arrays import rounded
from nnspec.errors import InputError, quoted, suggestion
from nnspec.typing import Array, DType, Shape

_FORMULA_GUARD = re.compile(r"^'(?=[-=+@])")


def folded(name: str) -> str:
    """A name without what people do not mean by it: letter case, spaces around it, how accents are stored."""
    return _FORMULA_GUARD.sub("", unicodedata.normalize("NFC", name).strip().casefold())


def by_name(value: Any, names: Sequence[str] | None, what: str) -> Any:
    """A data frame's columns of these names, if it has any of them. Anything else stays as it is."""
    if names is None or not hasattr(value, "columns"):
        return value
    exact = {str(label): label for label in value.columns}
    loose = {folded(text): label for text, label in exact.items()}
    found = [exact.get(name, loose.get(folded(name))) for name in names]
    if all(label is None for label in found):
        return value
    if None in found:
        absent = names[found.index(None)]
        raise InputError(f"the {what} has no column {quoted(absent)}; {suggestion(absent, exact)}")
    if len(set(found)) < len(found):
        twice = Counter(found).most_common(1)[0][0]
        raise InputError(f"the {what}'s column {quoted(twice)} matches two names; give each name its own")
    return value[found]


def as_numbers(value: Any, what: str) -> Array:
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray and np.ma.is_masked(value):
        raise InputError(f"the {what} has masked values; fill them or leave out their rows")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"the {what} is not an array of numbers with rows of equal length: {error}"
        ) from None
    if array.dtype.kind == "O" and all(isinstance(cell, int | float) for cell in array.flat):
        array = np.array([_float(cell) for cell in array.flat]).reshape(array.shape)
    if array.dtype.kind not in "fiub":
        found = {"U": "text", "S": "bytes", "O": "other objects"}.get(array.dtype.kind, array.dtype.name)
        raise InputError(f"the {what} must hold real numbers, not {found}")
    return array


def _float(cell: float) -> float:
    if abs(cell) > sys.float_info.max:  # `float` refuses such an integer.
        return math.inf if cell > 0 else -math.inf
    return float(cell)


def as_rows(value: Any, shape: Shape, dtype: DType, what: str = "input") -> tuple[Array, bool]:
    """The rows, and whether `value` was one row on its own. A flat row stands for one of any shape."""
    array, size = as_numbers(value, what), math.prod(shape)
    is_one = array.shape in (shape, (size,)) or (array.shape == () and size == 1)
    if not is_one and array.shape[1:] not in (shape, (size,)):
        inner = ", ".join(map(str, shape))
        hint = "; make it a column with reshape(-1, 1)" if size == 1 and array.ndim == 1 else ""
        raise InputError(
            f"the {what} has shape {list(array.shape)}, but the network needs [{inner}] for one row "
            f"or [rows, {inner}] for several{hint}"
        )
    return rounded(array, dtype).reshape(-1, *shape), is_one


def as_target(
    value: Any, rows: int, shape: Shape, dtype: DType, names: Sequence[str] | None, classes: bool
) -> Array:
    """Rows like the output. With `classes`, a class index or an output name stands for its one-hot row."""
    value, size = by_name(value, names, "target"), math.prod(shape)
    labels = _labels(value)
    if labels is not None and not classes:
        raise InputError("the target must hold numbers; names stand for classes only with cross_entropy")
    array = as_numbers(value, "target") if labels is None else _indices(labels, names or ())
    if classes and len(shape) == 1 and size > 1 and array.shape in ((rows,), (rows, 1), ()):
        array = one_hot(array.reshape(-1), size, dtype)
    elif size == 1 and array.ndim == 1:
        array = array.reshape(-1, 1)
    target, _ = as_rows(array, shape, dtype, "target")
    if len(target) != rows:
        raise InputError(f"the input has {rows} row(s), but the target has {len(target)}; give one for each")
    return target


def _labels(value: Any) -> list[str] | None:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        return None  # `as_numbers` says what is wrong.
    is_text = array.dtype.kind in "UO" and all(isinstance(cell, str) for cell in array.flat)
    return [str(cell) for cell in array.flat] if is_text else None


def _indices(labels: list[str], names: Sequence[str]) -> Array:
    places = {name: index for index, name in enumerate(names)}
    for label in dict.fromkeys(labels):
        if (name := unicodedata.normalize("NFC", label)) not in places:
            fix = suggestion(label, names) if names else "give class indices, or add `output: {names: [...]}`"
            raise InputError(f"the target {quoted(label)} is not an output's name; {fix}")
        places[label] = places[name]
    return np.array([places[label] for label in labels])


def one_hot(indices: Array, size: int, dtype: DType) -> Array:
    if (wrong := ~np.isin(indices, np.arange(size))).any():
        raise InputError(f"the target {indices[wrong][0]:g} is not a class index from 0 to {size - 1}")
    rows = np.zeros((len(indices), size), dtype)
    rows[np.arange(len(indices)), indices.astype(np.intp)] = 1
    return rows
