"""The quickest way from an array of rows to a program's results, for calls too short to share among threads.

Finding an array's address costs more than copying a small one, so few rows pass through prepared arrays.
"""

import ctypes
import math
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from nnspec.arrays import rounded
from nnspec.backends.ieee import require_ieee_mode
from nnspec.backends.native.calls import address_of
from nnspec.backends.native.linked import Linked, Workspace
from nnspec.ir.program import Program
from nnspec.typing import Array, Shape

Call = Callable[[Array], Any]
Pick = Callable[[dict[str, Array]], Any]
"""What a caller gets of a program's results."""

_COPIED_BYTES = 1 << 16
_MOST_SHAPES = 256
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def shortcut(program: Program, link: Callable[[int], Linked | None], as_list: bool) -> Callable[[Any], Any]:
    """For a program of one input. It gives `None` for an argument that it cannot take.

    The result is the only output, as one row for one row; or, `as_list`, every output with its rows first.
    """
    (view,) = program.inputs.values()
    dtype, ndarray, calls = view.buffer.dtype, np.ndarray, dict[Shape, Call | None]()

    def prepare(given: Shape) -> Call | None:
        if given != view.shape and (given[1:] != view.shape or not given[0]):
            return None
        rows = math.prod(given) // view.size
        if (linked := link(rows)) is None:
            return None
        pick = _all if as_list else _only_row if given == view.shape else _only
        row_bytes = sum(each.size for each in (view, *program.outputs.values())) * dtype.itemsize
        if rows * row_bytes <= _COPIED_BYTES and linked.code.scratch_bytes <= 4 * _COPIED_BYTES:
            return _copying(program, linked, given, rows, pick)
        return _pointing(program, linked, rows, pick)

    def call(x: Any) -> Any:
        if (type(x) is not ndarray or x.dtype is not dtype) and (x := _converted(x, dtype)) is None:
            return None
        try:
            own = calls[x.shape]
        except KeyError:
            if len(calls) >= _MOST_SHAPES:
                calls.clear()
            try:
                own = calls[x.shape] = prepare(x.shape)
            except PermissionError:
                return None
        require_ieee_mode()
        return own and own(x)

    return call


def _converted(x: Any, dtype: Any) -> Array | None:
    """A flat list of numbers, or floats of the other width. All else needs the checks of the longer way."""
    if dtype not in _FLOATS:
        return None
    if type(x) is list and x and type(x[0]) in (float, int):
        try:
            return np.frombuffer(array(dtype.char, x), dtype)
        except (TypeError, OverflowError):
            return None
    if type(x) is not np.ndarray or x.dtype not in _FLOATS:
        return None
    if x.ndim == 1 and x.size < 64:  # Unlike NumPy, this does not warn of a number that becomes infinite.
        return np.frombuffer(array(dtype.char, x.tolist()), dtype)
    return rounded(x, dtype)


def _all(results: dict[str, Array]) -> list[Array]:
    return list(results.values())


def _only(results: dict[str, Array]) -> Array:
    (array,) = results.values()
    return array


def _only_row(results: dict[str, Array]) -> Any:
    return _only(results)[0, ...]


def _copying(program: Program, linked: Linked, shape: Shape, rows: int, pick: Pick) -> Call:
    ((source, view),) = program.inputs.items()
    idle = list[Any]()
    first, count = ctypes.c_int64(0), ctypes.c_int64(rows)

    def prepare() -> tuple[Any, ...]:
        workspace, inside = Workspace(linked), np.empty(shape, view.buffer.dtype)
        results = program.new_outputs(rows)
        workspace.point_at({name: address_of(a) for name, a in {source: inside, **results}.items()})
        picked = pick(results)
        collect = (lambda: [a.copy() for a in picked]) if isinstance(picked, list) else picked.copy
        return inside, collect, workspace.driver, ctypes.c_void_p(workspace.address), workspace

    def call(x: Array) -> Any:
        try:
            prepared = idle.pop()
        except IndexError:
            prepared = prepare()
        inside, collect, driver, arguments, _ = prepared
        inside[...] = x
        driver(arguments, first, count)
        found = collect()
        idle.append(prepared)
        return found

    return call


def _pointing(program: Program, linked: Linked, rows: int, pick: Pick) -> Call:
    (source,) = program.inputs

    def call(x: Array) -> Any:
        flags, results = x.flags, program.new_outputs(rows)
        x = x if flags.c_contiguous and flags.aligned else x.copy()
        addresses = {name: address_of(a) for name, a in results.items()}
        addresses[source] = address_of(x)
        workspace = linked.workspace()
        workspace.point_at(addresses)
        workspace.driver(workspace.address, 0, rows)
        linked.idle.append(workspace)
        return pick(results)

    return call
