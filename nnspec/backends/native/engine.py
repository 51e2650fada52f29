"""Running planned calls: on which size of tile, in whose memory, and on how many threads."""

import ctypes
import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnspec.backends.ieee import require_ieee_mode
from nnspec.backends.native import target as targets
from nnspec.backends.native.calls import address_of, aligned_bytes
from nnspec.backends.native.planner import plan
from nnspec.backends.threads import preparing, together
from nnspec.ir.program import Program
from nnspec.ir.steps import cost, operations
from nnspec.typing import Array, Shape

_DRIVER = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_FEW_ROWS = 4
"""Up to here a tile would be mostly empty lanes."""
_SMALL_BATCH = 64
_MOST_THREADS = 256
_CACHE_BYTES = 1 << 19
_LARGEST_TILE_BYTES = 1 << 23

# Amounts of work, in multiply-adds of float32. A core does a few tens of thousands in a microsecond.
_WORTH_A_THREAD = 6_000_000
_CHUNK = 200_000_000
"""How much one native call does, so that threads share evenly and signals are heard."""


class _Linked:
    """The calls for one size of tile, and the workspaces that are not in use."""

    def __init__(self, program: Program, tile: int, target: targets.Target) -> None:
        self.calls = plan(program, tile, target)
        self.code = self.calls.link(target)
        self.driver = _DRIVER(self.code.driver)
        self.idle: list[_Workspace] = []

    def workspace(self) -> "_Workspace":
        try:
            return self.idle.pop()
        except IndexError:
            return _Workspace(self)


class _Workspace:
    """Scratch memory, and arguments that point into it. It serves one thread at a time."""

    def __init__(self, linked: _Linked) -> None:
        self._linked = linked
        self._scratch = aligned_bytes(linked.code.scratch_bytes)
        self._arguments = linked.code.arguments.copy()
        self._arguments[linked.code.in_scratch] += address_of(self._scratch)
        self._addresses: Mapping[str, int] | None = None
        self.address = address_of(self._arguments)

    def point_at(self, addresses: Mapping[str, int]) -> None:
        if addresses is not self._addresses:
            self._addresses = addresses
            code = self._linked.code
            for name, places in code.in_arrays.items():
                for place in places:
                    self._arguments[place] = code.arguments[place] + addresses[name]

    def stop(self) -> None:
        """Make the kernels that run in it give up. It is of no use afterwards."""
        self._arguments[0] = 1


class NativeEngine:
    """It raises a `PermissionError` where the system forbids it, which may be only once it needs a new kernel."""

    def __init__(self, program: Program, threads: int) -> None:
        self._program, self._target = program, targets.host()
        # Sums over rows must run in row order.
        has_totals = any(view.buffer.role == "total" for view in program.outputs.values())
        self._threads = 1 if has_totals else min(threads, _MOST_THREADS)
        self._linked: dict[int, _Linked] = {}
        self._lanes = self._target.vector_bytes // program.dtype.itemsize
        self._largest_tile = self._choose_largest_tile()
        transfers = sum(8 * view.size for view in (*program.inputs.values(), *program.outputs.values()))
        self._row_work = (sum(map(cost, operations(program.steps))) + transfers) * program.dtype.itemsize // 4

    def bind(self, arrays: Mapping[str, Array], batch: int) -> Callable[[int, int], None]:
        """A function of (start, stop) that fills those rows of the outputs, about `batch` at a time."""
        rows = self._checked_rows(arrays)
        addresses = {name: address_of(array) for name, array in arrays.items()}
        linked = self._link(self._tile(batch))
        threads = max(1, min(self._threads, batch * self._row_work // _WORTH_A_THREAD))
        share = min(
            _CHUNK // self._row_work + 1, math.ceil(batch / (1 if threads == 1 else 4 * threads)) or 1
        )
        chunk = math.ceil(share / linked.calls.tile) * linked.calls.tile
        is_long = chunk * self._row_work > 2 * _CHUNK

        def fill(start: int, stop: int, alive: object = tuple(arrays.values())) -> None:
            if not 0 <= start <= stop <= rows:
                raise ValueError(f"there are no rows {start} to {stop}")
            starts = deque(range(start, stop, chunk))  # Unlike an iterator, it is safe without the GIL.
            used: list[_Workspace] = []

            def work_through(alive: object = alive) -> None:
                used.append(workspace := linked.workspace())
                workspace.point_at(addresses)
                while True:
                    try:
                        first = starts.popleft()
                    except IndexError:
                        return
                    linked.driver(workspace.address, first, min(chunk, stop - first))

            def cancel() -> None:
                starts.clear()
                for workspace in used:
                    workspace.stop()

            if threads == 1 and not is_long:
                work_through()
            else:
                together(work_through, min(threads, len(starts)), cancel, listen=is_long)
            linked.idle += used

        return fill

    def _checked_rows(self, arrays: Mapping[str, Array]) -> int:
        """Native code trusts its pointers, so nothing else may reach it."""
        program = self._program
        rows = len(arrays[next(iter(program.inputs))])
        for name, view in (*program.inputs.items(), *program.outputs.items()):
            array, dtype = arrays[name], view.buffer.dtype
            shape = view.shape if view.buffer.role == "total" else (rows, *view.shape)
            flags = array.flags
            usable = flags.c_contiguous and flags.aligned and (flags.writeable or name in program.inputs)
            if array.dtype != dtype or array.shape != shape or not usable:
                raise ValueError(f"{name} must be contiguous {dtype} of shape {shape}")
        return rows

    def _tile(self, rows: int) -> int:
        if rows <= _FEW_ROWS and rows < self._lanes:
            return 1
        return min(self._largest_tile, max(self._lanes, 1 << (rows - 1).bit_length()))

    def _link(self, tile: int) -> _Linked:
        if tile not in self._linked:
            with preparing:
                if tile not in self._linked:
                    self._linked[tile] = _Linked(self._program, tile, self._target)
        return self._linked[tile]

    def _choose_largest_tile(self) -> int:
        """As many rows as one step's values fit the cache with, or as repay reading its weights once more."""
        tile, itemsize = self._lanes * self._target.registers // 8, self._program.dtype.itemsize
        for step in operations(self._program.steps):
            buffers = {view.buffer for view in (step.out, *step.operands)}
            row = itemsize * sum(buffer.size for buffer in buffers if buffer.role == "row")
            shared = itemsize * sum(buffer.size for buffer in buffers if buffer.role != "row")
            while tile > self._lanes and row * tile > max(_CACHE_BYTES, shared):
                tile //= 2
            if row * tile > max(_LARGEST_TILE_BYTES, shared):
                return 1
        return tile

    def shortcut(self) -> Callable[[Any], Array | None]:
        """For one input and one output: the quickest way from a small array of rows to its result.

        It gives `None` for any other argument. Finding an array's address costs more than copying a small one,
        so rows pass through prepared arrays.
        """
        ((source, given_view),), ((result, result_view),) = (
            self._program.inputs.items(),
            self._program.outputs.items(),
        )
        dtype, shape, ndarray, first = (
            given_view.buffer.dtype,
            given_view.shape,
            np.ndarray,
            ctypes.c_int64(0),
        )
        counts = range(1, max(1, min(_SMALL_BATCH, _WORTH_A_THREAD // self._row_work)) + 1)
        shapes = [shape, *((count, *shape) for count in counts)] if self._row_work <= 2 * _CHUNK else []
        idle: dict[Shape, list[Any]] = {given: [] for given in shapes}

        def prepare(given: Shape) -> tuple[Any, ...]:
            batch = given[: len(given) - len(shape)]
            linked = self._link(self._tile(math.prod(batch)))
            workspace = _Workspace(linked)
            rows, output = (
                np.empty(given, dtype),
                np.empty((*batch, *result_view.shape), result_view.buffer.dtype),
            )
            workspace.point_at({source: address_of(rows), result: address_of(output)})
            arguments, count = ctypes.c_void_p(workspace.address), ctypes.c_int64(math.prod(batch))
            return rows, output.copy, linked.driver, arguments, count, workspace

        def call(x: Any) -> Array | None:
            if type(x) is not ndarray or x.dtype is not dtype or (pool := idle.get(x.shape)) is None:
                return None
            require_ieee_mode()
            try:
                prepared = pool.pop()
            except IndexError:
                try:
                    prepared = prepare(x.shape)
                except PermissionError:
                    return None
            rows, copy_output, driver, arguments, count, _ = prepared
            rows[...] = x
            driver(arguments, first, count)
            output: Array = copy_output()
            pool.append(prepared)
            return output

        return call
