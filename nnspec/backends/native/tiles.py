"""How many rows to take at once, and which way round. This decides the speed, and never a bit.

Times are rough, and counted in the multiply-adds that would take as long.
"""

import math
from collections import Counter
from typing import NamedTuple

from nnspec.backends.native.layout import lanes_in_use
from nnspec.backends.native.skipping import rectified
from nnspec.backends.native.target import Target
from nnspec.ir.memory import Buffer
from nnspec.ir.program import Program
from nnspec.ir.steps import Dot, Fold, Operation, Scan, cost

_ONE_AFTER_ANOTHER = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 18, 24, 48)
_ROWS_A_BLOCK = 6
_CALL = 300
_BUSY_VECTORS = 5
"""With fewer vectors of results, each operation waits for the one before."""
_CACHE_BYTES = 1 << 19
_LARGEST_TILE_BYTES = 1 << 23


class Tile(NamedTuple):
    rows: int
    in_lanes: bool


class _Work(NamedTuple):
    """What a step does for one row, in one turn."""

    cost: float
    cells: int
    """Of results."""
    shared: int
    """The values that all rows read."""
    own_bytes: int
    slowness: float
    """With the rows one after another, where a step's own cells must fill the lanes."""

    def time(self, tile: Tile, lanes: int) -> float:
        waiting = _BUSY_VECTORS * lanes / (tile.rows * self.cells)
        if tile.in_lanes:
            work = self.cost * max(1 + 0.3 * (lanes / tile.rows) ** 2, waiting)
        else:
            # The rows of a block share each weight's load, and those of a tile its way into the cache.
            block, weights = tile.rows / math.ceil(tile.rows / _ROWS_A_BLOCK), min(self.shared, self.cost)
            work = max(self.cost * self.slowness + weights * 1.6 / block**2, self.cost * waiting)
            work = 1.02 * work + 0.2 * weights / tile.rows
        return work * (1.2 if self.own_bytes * tile.rows > _CACHE_BYTES else 1) + _CALL / tile.rows


class Tiles:
    """The tiles that suit a program, each with the time that a row takes in it."""

    def __init__(self, program: Program, target: Target) -> None:
        itemsize = program.dtype.itemsize
        lanes, works, sparse = target.vector_bytes // itemsize, Counter[_Work](), rectified(program)
        for step in program.steps:
            turns, body = (step.turns, step.body) if isinstance(step, Scan) else (1, (step,))
            for operation in body:
                works[_work(operation, turns, lanes, sparse)] += turns
        self._ends = ends = sum(view.size for view in (*program.inputs.values(), *program.outputs.values()))
        self.row_work = int(1 + sum(work.cost * n for work, n in works.items()) + 8 * ends) * itemsize // 4
        """In multiply-adds of float32."""
        tiles = [Tile(lanes << n, True) for n in range((target.registers // 8).bit_length())]
        tiles += [Tile(rows, False) for rows in _ONE_AFTER_ANOTHER[: 1 if program.is_training else None]]
        most = min((max(_LARGEST_TILE_BYTES, w.shared * itemsize) // w.own_bytes for w in works), default=1)
        self._times = {
            tile: sum(work.time(tile, lanes) * n for work, n in works.items())
            + ends * (5 if tile.in_lanes else 1)
            for tile in tiles
            if tile.rows <= max(1, most)
        }

    def best(self, rows: int) -> Tile:
        def time(tile: Tile) -> float:
            copying = 5 * self._ends * rows if rows < tile.rows else 0
            return math.ceil(max(rows, 1) / tile.rows) * tile.rows * self._times[tile] + copying

        return min(self._times, key=time)


def _work(step: Operation, turns: int, lanes: int, sparse: dict[Buffer, int]) -> _Work:
    buffers = {view.buffer for view in (step.out, *step.operands)}
    own = sum(buffer.size * buffer.dtype.itemsize for buffer in buffers if buffer.role == "row")
    shared = sum(buffer.size for buffer in buffers if buffer.role != "row")
    shape = step.out.shape[turns > 1 :] or (1,)
    slowness = 1 / max(lanes_in_use(length, lanes) for length in shape)
    repays_skipping = any(max(shape) >= sparse.get(v.buffer, math.inf) * lanes for v in step.operands)
    if isinstance(step, Dot) and shared and repays_skipping:
        slowness *= 0.75
    elif isinstance(step, Fold):
        slowness *= 2
    return _Work(cost(step) / turns, math.prod(shape), shared, max(1, own), slowness)
