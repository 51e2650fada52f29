"""Running planned calls: on which size of tile, in whose memory, and on how many threads."""

import ctypes
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from nnspec.backends.ieee import require_ieee_mode
from nnspec.backends.native import target as targets
from nnspec.backends.native.calls import address_of, aligned_bytes
from nnspec.backends.native.planner import plan
from nnspec.ir.steps import Dot, Program, Scatter, work
from nnspec.typing import Array, Shape

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_FEW_ROWS = 4
"""Up to here a tile would be mostly empty lanes."""
_SMALL_BATCH = 64
_MOST_HELPERS = 256
_CACHE_BYTES = 1 << 19
_LARGEST_TILE_BYTES = 1 << 23

# Amounts of work, in multiply-adds of float32. A core does a few tens of thousands in a microsecond.
_WORTH_A_THREAD = 6_000_000
_CHUNK = 200_000_000
"""How much one native call does, so that threads share evenly and Ctrl-C is heard."""


class _Plan:
    """Linked calls for one size of tile, and the workspaces that are not in use."""

    def __init__(self, program: Program, tile: int, target: targets.Target) -> None:
        self.calls = plan(program, tile, target)
        driver, self.words = self.calls.link(target)
        self.driver = _KERNEL(driver)
        self.idle: list[_Workspace] = []

    def workspace(self) -> "_Workspace":
        try:
            return self.idle.pop()
        except IndexError:
            return _Workspace(self)


class _Workspace:
    """Scratch memory, and words that point into it. It serves one thread at a time."""

    def __init__(self, plan: _Plan) -> None:
        self._plan = plan
        self._scratch = aligned_bytes(plan.calls.scratch.size)
        self._words = plan.words.copy()
        self._words[plan.calls.relative[None]] += address_of(self._scratch)
        self._addresses: Mapping[str, int] | None = None
        self.address = address_of(self._words)

    def point_at(self, addresses: Mapping[str, int]) -> None:
        if addresses is not self._addresses:
            self._addresses = addresses
            for name, places in self._plan.calls.relative.items():
                if name is not None:
                    for place in places:
                        self._words[place] = self._plan.words[place] + addresses[name]


class NativeEngine:
    def __init__(self, program: Program, threads: int) -> None:
        self._program, self._target = program, targets.host()
        # Sums over rows must run in row order.
        self._threads = 1 if any(view.buffer.shared for view in program.outputs.values()) else threads
        self._plans: dict[int, _Plan] = {}
        self._lock = threading.Lock()
        self._lanes = self._target.vector_bytes // program.dtype.itemsize
        self._largest_tile = self._choose_largest_tile()
        self._row_work = _row_work(program)

    def bind(self, arrays: Mapping[str, Array], batch: int) -> Callable[[int, int], None]:
        """A function of (start, stop) that fills those rows of the outputs, about `batch` at a time."""
        rows = self._checked_rows(arrays)
        addresses = {name: address_of(array) for name, array in arrays.items()}
        plan = self._plan(self._tile(batch))
        threads = max(1, min(self._threads, batch * self._row_work // _WORTH_A_THREAD))
        share = min(
            _CHUNK // self._row_work + 1, math.ceil(batch / (1 if threads == 1 else 4 * threads)) or 1
        )
        chunk = math.ceil(share / plan.calls.tile) * plan.calls.tile

        def work_through(starts: Iterator[int], stop: int, alive: object = tuple(arrays.values())) -> None:
            workspace = plan.workspace()
            workspace.point_at(addresses)
            for start in starts:
                plan.driver(workspace.address, start, min(chunk, stop - start))
            plan.idle.append(workspace)

        def fill(start: int, stop: int) -> None:
            if not 0 <= start <= stop <= rows:
                raise ValueError(f"there are no rows {start} to {stop}")
            starts = iter(range(start, stop, chunk))
            if threads == 1 or not threading.main_thread().is_alive():  # A pool takes no work at exit.
                work_through(starts, stop)
            else:
                _on_threads(lambda: work_through(starts, stop), threads, starts)

        return fill

    def _checked_rows(self, arrays: Mapping[str, Array]) -> int:
        """Native code trusts its pointers, so nothing else may reach it."""
        program = self._program
        rows = len(arrays[next(iter(program.inputs))])
        for name, view in (*program.inputs.items(), *program.outputs.items()):
            array, is_total = arrays[name], view.buffer.shared
            dtype, shape = (
                (np.dtype(np.float64), view.shape) if is_total else (program.dtype, (rows, *view.shape))
            )
            flags = array.flags
            usable = flags.c_contiguous and flags.aligned and (flags.writeable or name in program.inputs)
            if array.dtype != dtype or array.shape != shape or not usable:
                raise ValueError(f"{name} must be contiguous {dtype} of shape {shape}")
        return rows

    def _tile(self, rows: int) -> int:
        if rows <= _FEW_ROWS and rows < self._lanes:
            return 1
        return min(self._largest_tile, max(self._lanes, 1 << (rows - 1).bit_length()))

    def _plan(self, tile: int) -> _Plan:
        if tile not in self._plans:
            with self._lock:
                if tile not in self._plans:
                    self._plans[tile] = _Plan(self._program, tile, self._target)
        return self._plans[tile]

    def _choose_largest_tile(self) -> int:
        """As many rows as one step's values fit the cache with, or as repay reading its weights once more."""
        tile, itemsize = self._lanes * self._target.registers // 8, self._program.dtype.itemsize
        for step in self._program.steps:
            buffers = {view.buffer for view in (step.out, *step.operands)}
            row = itemsize * sum(buffer.size for buffer in buffers if not buffer.shared)
            shared = itemsize * sum(buffer.size for buffer in buffers if buffer.shared)
            while tile > self._lanes and row * tile > max(_CACHE_BYTES, shared):
                tile //= 2
            if row * tile > max(_LARGEST_TILE_BYTES, shared):
                return 1
        return tile

    def shortcut(self) -> Callable[[Any], Array | None]:
        """The quickest way from a small array of rows to its output. It gives `None` for any other argument.

        Finding an array's address costs more than copying a small one, so rows pass through prepared arrays.
        """
        dtype, ndarray, first = self._program.dtype, np.ndarray, ctypes.c_int64(0)
        shape, output_shape = self._program.inputs["input"].shape, self._program.outputs["output"].shape
        counts = range(1, max(1, min(_SMALL_BATCH, _WORTH_A_THREAD // self._row_work)) + 1)
        idle: dict[Shape, list[Any]] = {shape: [], **{(count, *shape): [] for count in counts}}

        def prepare(given: Shape) -> tuple[Any, ...]:
            batch = given[: len(given) - len(shape)]
            plan = self._plan(self._tile(math.prod(batch)))
            workspace = _Workspace(plan)
            rows, output = np.empty(given, dtype), np.empty((*batch, *output_shape), dtype)
            workspace.point_at({"input": address_of(rows), "output": address_of(output)})
            words, count = ctypes.c_void_p(workspace.address), ctypes.c_int64(math.prod(batch))
            return rows, output.copy, plan.driver, words, count, workspace

        def call(x: Any) -> Array | None:
            if type(x) is not ndarray or x.dtype is not dtype or (pool := idle.get(x.shape)) is None:
                return None
            require_ieee_mode()
            try:
                prepared = pool.pop()
            except IndexError:
                prepared = prepare(x.shape)
            rows, copy_output, driver, words, count, _ = prepared
            rows[...] = x
            driver(words, first, count)
            output: Array = copy_output()
            pool.append(prepared)
            return output

        return call


def _row_work(program: Program) -> int:
    dtype = program.dtype
    operations = (
        work(step) * (1 if isinstance(step, Dot | Scatter) else 2 + step.formula.operations(dtype))
        for step in program.steps
    )
    transfers = (8 * view.size for view in (*program.inputs.values(), *program.outputs.values()))
    return (sum(operations) + sum(transfers)) * dtype.itemsize // 4


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves the threads behind. They start as they are needed."""
    return ThreadPoolExecutor(_MOST_HELPERS, "nnspec")


def _on_threads(work_through: Callable[[], None], threads: int, starts: Iterator[int]) -> None:
    helpers = []
    try:
        for _ in range(threads - 1):
            helpers.append(_pool(os.getpid()).submit(work_through))
        work_through()
    finally:
        for _ in starts:  # After an interruption, leave the others nothing to do.
            pass
        for helper in helpers:
            if not helper.cancel():
                helper.result()
