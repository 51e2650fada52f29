"""The quickest way from arrays of known shapes to a program's results, for work that one native call does.

Finding an array's address costs more than copying a small one, so few rows pass through prepared arrays.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nnspec.backends.ieee import require_ieee_mode
from nnspec.backends.native.calls import address_of
from nnspec.backends.native.linked import Linked, Workspace
from nnspec.ir.program import Program
from nnspec.typing import Array, Shape

Shortcut = Callable[[Any], Any]
"""From an array for each input to a new one for each wanted name. Either side is a list only if it has several."""

_COPIED_BYTES = 1 << 16


class Request(NamedTuple):
    shapes: Mapping[str, Shape]
    """Each input's array has this shape and the input's dtype, and holds all the rows."""
    rows: int
    wanted: Sequence[str]
    """Outputs or inputs."""
    is_one: bool
    """Whether the results leave out the axis of their only row."""


def shortcut(program: Program, linked: Linked, request: Request) -> Shortcut:
    ends = (*program.inputs.values(), *program.outputs.values())
    row_bytes = sum(view.size * view.buffer.dtype.itemsize for view in ends)
    is_small = request.rows * row_bytes <= _COPIED_BYTES and linked.code.scratch_bytes <= 4 * _COPIED_BYTES
    return (_copying if is_small else _pointing)(program, linked, request)


def _wanted(program: Program, request: Request, arrays: Mapping[str, Array]) -> list[Array]:
    views, rows = {**program.inputs, **program.outputs}, () if request.is_one else (request.rows,)
    return [arrays[name].reshape(rows + views[name].shape) for name in request.wanted]


def _copying(program: Program, linked: Linked, request: Request) -> Shortcut:
    idle = list[Any]()

    def prepare() -> tuple[Any, ...]:
        inputs = {
            name: np.empty(own, program.inputs[name].buffer.dtype) for name, own in request.shapes.items()
        }
        workspace, arrays = Workspace(linked), inputs | program.new_outputs(request.rows)
        workspace.point_at({name: address_of(array) for name, array in arrays.items()})
        inside, wanted = list(inputs.values()), _wanted(program, request, arrays)
        collect = wanted[0].copy if len(wanted) == 1 else partial(_copies, wanted)
        filled = inside[0] if len(inside) == 1 else _Each(inside)
        return filled, workspace.bound(0, request.rows), collect, (workspace, arrays)

    def call(x: Any) -> Any:
        require_ieee_mode()
        try:
            prepared = idle.pop()
        except IndexError:
            prepared = prepare()
        inside, run, collect, _ = prepared
        inside[...] = x
        run()
        found = collect()
        idle.append(prepared)
        return found

    return call


class _Each:
    """Several arrays that are filled as one is."""

    def __init__(self, arrays: list[Array]) -> None:
        self._arrays = arrays

    def __setitem__(self, cells: Any, given: Sequence[Array]) -> None:
        for array, values in zip(self._arrays, given, strict=True):
            array[cells] = values


def _copies(arrays: list[Array]) -> list[Array]:
    return list(map(np.ndarray.copy, arrays))


def _pointing(program: Program, linked: Linked, request: Request) -> Shortcut:
    owners = {program.outputs[name].buffer: name for name in request.wanted if name in program.outputs}
    owning = set(owners.values())
    are_new = [name in owning for name in request.wanted]

    def call(x: Any) -> Any:
        require_ieee_mode()
        arrays = program.new_outputs(request.rows)
        for name, array in zip(request.shapes, x if len(request.shapes) > 1 else (x,), strict=True):
            flags = array.flags
            arrays[name] = array if flags.c_contiguous and flags.aligned else array.copy()
        workspace = linked.workspace()
        workspace.point_at({name: address_of(array) for name, array in arrays.items()})
        workspace.run(0, request.rows)
        linked.idle.append(workspace)
        wanted = zip(_wanted(program, request, arrays), are_new, strict=True)
        found = [array if is_new else array.copy() for array, is_new in wanted]
        return found if len(found) > 1 else found[0]

    return call
