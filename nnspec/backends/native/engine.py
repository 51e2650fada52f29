"""Running planned calls: on which size of tile, and on how many threads."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial

from nnspec.backends.native import target as targets
from nnspec.backends.native.calls import address_of
from nnspec.backends.native.linked import Linked, Workspace
from nnspec.backends.native.planner import plan
from nnspec.backends.native.rewriting import Rewritten
from nnspec.backends.native.shortcut import Request, Shortcut, shortcut
from nnspec.backends.native.tiles import Tile, Tiles
from nnspec.backends.threads import preparing, together
from nnspec.ir.program import Program
from nnspec.typing import Array, Shape

_MOST_THREADS = 256

# Amounts of work, in multiply-adds of float32. A core does a few tens of thousands in a microsecond.
_WORTH_A_THREAD = 6_000_000
_WORTH_HELPERS = 1_000_000
_CHUNK = 200_000_000
"""How much one native call does, so that threads share evenly and signals are heard."""


class NativeEngine:
    """It raises a `PermissionError` where the system forbids it, which may be only once it needs a new kernel."""

    def __init__(self, program: Program, threads: int) -> None:
        self._program, self._target = program, targets.host()
        # Sums over rows must run in row order.
        self._threads = 1 if program.has_totals else min(threads, _MOST_THREADS)
        self._linked: dict[tuple[Tile, int], Linked] = {}
        self._rewritten = cache(partial(Rewritten, program, target=self._target))
        self._tiles = Tiles(program, self._target)
        self._row_work = self._tiles.row_work

    def bind(self, arrays: Mapping[str, Array], batch: int) -> Callable[[int, int], None]:
        """A function of (start, stop) that fills those rows of the outputs, about `batch` at a time."""
        rows = self._checked_rows(arrays)
        addresses = {name: address_of(array) for name, array in arrays.items()}
        run = self._by_chunks(*self._share(batch), addresses, arrays, batch)

        def fill(start: int, stop: int) -> None:
            if not 0 <= start <= stop <= rows:
                raise ValueError(f"there are no rows {start} to {stop}")
            run(start, stop)

        return fill

    def _share(self, batch: int) -> tuple[Linked, int]:
        """The calls for a batch, and among how many threads its rows are divided."""
        tile, work = self._tiles.best(batch), batch * self._row_work
        threads = max(1, min(self._threads, work // _WORTH_A_THREAD, math.ceil(batch / tile.rows)))
        # With too few tiles to go round, the steps themselves are cut up.
        if threads < self._threads and tile.rows * self._row_work >= _WORTH_HELPERS:
            linked = self._link(tile, self._threads)
            if linked.calls.most_parts > threads:
                return linked, 1
        return self._link(tile), threads

    def _by_chunks(
        self, linked: Linked, threads: int, addresses: Mapping[str, int], alive: object, batch: int
    ) -> Callable[[int, int], None]:
        """Threads take chunks of rows. Each keeps the arrays `alive`, since it may outlast an interrupted call."""
        pieces = 1 if threads == 1 else 4 * threads
        share = min(_CHUNK // self._row_work + 1, math.ceil(batch / pieces) or 1)
        chunk = math.ceil(share / linked.calls.tile) * linked.calls.tile
        is_long = self._is_long(chunk)

        def run(start: int, stop: int) -> None:
            starts = deque(range(start, stop, chunk))
            used: list[Workspace] = []

            def work_through(alive: object = alive) -> None:
                used.append(workspace := linked.workspace())
                workspace.point_at(addresses)
                for first in _taken(starts):
                    workspace.run(first, min(chunk, stop - first))

            def cancel() -> None:
                starts.clear()
                for workspace in used:
                    workspace.stop()

            if threads == 1 and not is_long:
                work_through()
            else:
                together(work_through, min(threads, len(starts)), cancel, listen=is_long)
            linked.idle += used

        return run

    def repeated(self, arrays: Mapping[str, Array], rows: int) -> Callable[[], None] | None:
        """For arrays that `bind` has taken, if one short call does it."""
        if (linked := self._for_one_call(rows)) is None:
            return None
        workspace = Workspace(linked)
        workspace.point_at({name: address_of(array) for name, array in arrays.items()})
        bound = workspace.bound(0, rows)

        def run(alive: object = (workspace, arrays)) -> None:
            bound()

        return run

    def shortcut(
        self, shapes: Mapping[str, Shape], rows: int, wanted: Sequence[str], is_one: bool
    ) -> Shortcut | None:
        """For arrays like some that `bind` has taken, if one short call does it. See `Request`."""
        linked = self._for_one_call(rows)
        return shortcut(self._program, linked, Request(shapes, rows, wanted, is_one)) if linked else None

    def _for_one_call(self, rows: int) -> Linked | None:
        """`None` if so many rows are worth dividing among threads, or too long not to hear signals."""
        linked, threads = self._share(rows)
        return linked if threads == 1 and rows * self._row_work <= _CHUNK else None

    def _is_long(self, rows: int) -> bool:
        """Whether the calling thread must stay out of one native call, to hear signals."""
        return rows * self._row_work > 15 * _CHUNK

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

    def _link(self, tile: Tile, threads: int = 1) -> Linked:
        if (tile, threads) not in self._linked:
            with preparing:
                if (tile, threads) not in self._linked:
                    calls = plan(self._rewritten(tile.in_lanes), tile, threads, self._target)
                    self._linked[tile, threads] = Linked(calls, self._target)
        return self._linked[tile, threads]


def _taken(work: deque[int]) -> Iterable[int]:
    """Each item goes to one thread. Unlike a shared iterator, this is safe without the GIL."""
    while True:
        try:
            yield work.popleft()
        except IndexError:
            return
