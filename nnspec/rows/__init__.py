"""What callers pass as input and target, checked and brought to (rows, *shape) in the network's dtype."""

import math
import sys
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from nnspec.arrays import in_dtype
from nnspec.errors import InputError
from nnspec.ir.names import Output
from nnspec.rows.frames import as_array, by_name, is_series
from nnspec.rows.names import Classes
from nnspec.rows.tokens import numbered
from nnspec.typing import Array, DType, FreeShape, Shape
from nnspec.wording import counted


def as_numbers(value: Any, what: str) -> Array:
    array = as_array(value, what)
    if array.dtype.kind == "O" and all(isinstance(cell, Real | np.bool_) for cell in array.flat):
        array = np.array([_float(cell) for cell in array.flat]).reshape(array.shape)
    if array.dtype.kind not in "fiub":
        found = {"U": "text", "S": "bytes", "O": "other objects"}.get(array.dtype.kind, array.dtype.name)
        raise InputError(f"the {what} must hold real numbers, not {found}")
    return array


def _float(cell: float) -> float:
    if isinstance(cell, int) and abs(cell) > sys.float_info.max:  # `float` refuses such an integer.
        return math.inf if cell > 0 else -math.inf
    return float(cell)


def as_rows(
    value: Any, shape: Shape, dtype: DType, what: str = "input", names: Sequence[str] | None = None
) -> tuple[Array, bool]:
    """The rows, and whether `value` was one row on its own. A flat row stands for one of any shape."""
    array, size = as_numbers(by_name(value, names, what), what), math.prod(shape)
    is_one = array.shape in (shape, (size,)) or (array.shape == () and size == 1)
    if not is_one and array.shape[1:] not in (shape, (size,)):
        inner = ", ".join(map(str, shape))
        hint = "; make it a column with reshape(-1, 1)" if size == 1 and array.ndim == 1 else ""
        raise InputError(
            f"the {what} has shape {list(array.shape)}, but the network needs [{inner}] for one row "
            f"or [rows, {inner}] for several{hint}"
        )
    try:
        return in_dtype(array, dtype).reshape(-1, *shape), is_one
    except ValueError as error:
        fix = "for a real number x, give round(x / scale) + zero_point, as `nnspec info` shows them"
        raise InputError(f"the {what} holds integers, and {error}; {fix}") from None


def settled_shape(given: Shape, shape: FreeShape, what: str) -> Shape:
    """One row's shape, with the free lengths that an array of the shape `given` settles."""
    if None not in shape:
        return tuple(filter(None, shape))
    own = given[-len(shape) :]
    if len(given) - len(shape) in (0, 1) and all(
        n in (None, m) and m for n, m in zip(shape, own, strict=True)
    ):
        return own
    fixed = math.prod(filter(None, shape))
    # Where a row has two axes, an array of two is rather one row of the wrong width than several flat ones.
    is_flat = len(given) == 1 or (len(given) == 2 and len(shape) > 2)
    if is_flat and shape.count(None) == 1 and given[-1] and not given[-1] % fixed:
        return tuple(n or given[-1] // fixed for n in shape)
    inner = ", ".join(str(n or "any") for n in shape)
    raise InputError(
        f"the {what} has shape {list(given)}, but the network needs [{inner}] for one row "
        f"or [rows, {inner}] for several"
    )


def free_shape_text(shape: FreeShape) -> str:
    return "×".join(str(length or "?") for length in shape)


def takes_classes(loss: str | None, shape: FreeShape) -> bool:
    """Whether one value, a class, may stand for a target's row."""
    return loss == "cross_entropy" and len(shape) == 1 and (shape[0] or 0) > 1


def takes_step_classes(output: Output) -> bool:
    """Whether a class for each step may stand for a target's row."""
    return output.loss == "cross_entropy" and output.has_steps


def as_target(value: Any, rows: int, output: Output, dtype: DType) -> Array:
    """Rows like the output. Where the loss takes classes, each stands for its one-hot row."""
    shape, names, loss = output.shape, output.labels, output.loss
    if takes_step_classes(output):
        value = _spelled_out_steps(value, rows, output, dtype)
    is_column = rows > 1 and is_series(value)  # Its labels are then those of the rows.
    array, size = (
        as_array(value if is_column else by_name(value, names, "target"), "target"),
        math.prod(shape),
    )
    is_text = array.dtype.kind in "UTO" and all(isinstance(cell, str) for cell in array.flat)
    if takes_classes(loss, shape) and (is_text or array.shape in ((rows,), (rows, 1), ())):
        array = one_hot(_class_indices(array.reshape(-1), Classes(size, names)), size, dtype)
    elif is_text:
        raise InputError("the target must hold numbers; names stand for classes only with cross_entropy")
    elif size == 1 and array.ndim == 1:
        array = array.reshape(-1, 1)
    target, _ = as_rows(array, shape, dtype, "target")
    if len(target) != rows:
        raise InputError(f"the input has {rows} row(s), but the target has {len(target)}; give one for each")
    return target


def _spelled_out_steps(value: Any, rows: int, output: Output, dtype: DType) -> Array:
    """Its size tells a class for each step from a target that is already like the output."""
    (steps, classes), tokens = output.shape, output.tokens
    array = as_numbers(numbered(value, tokens) if tokens else value, "target")
    if array.size == rows * steps * classes:
        return array
    if [n for n in array.shape if n != 1] != [n for n in (rows, steps) if n != 1]:
        raise InputError(
            f"the target has shape {list(array.shape)}, but {counted(rows, 'row')} of {counted(steps, 'step')} need "
            f"[{rows}, {steps}] for a class at each step, or [{rows}, {steps}, {classes}]"
        )
    return one_hot(_class_indices(array.reshape(-1), Classes(classes, None)), classes, dtype).reshape(
        rows, -1
    )


def _class_indices(labels: Array, classes: Classes) -> Array:
    """A class is read as the text that a table would hold for it."""
    if labels.dtype.kind in "fiub":
        distinct, places = np.unique(labels, return_inverse=True)
    else:
        distinct, places = labels, np.arange(len(labels))
    cells = list(map(str, distinct))
    indices = classes.indices(cells)
    if (unknown := np.isnan(indices)).any():
        raise InputError(f"the target {classes.complaint(cells[unknown.argmax()])}")
    return np.asarray(indices[places])


def one_hot(indices: Array, size: int, dtype: DType) -> Array:
    rows = np.zeros((len(indices), size), dtype)
    rows[np.arange(len(indices)), indices.astype(np.intp)] = 1
    return rows
