"""How many rows to take at once, and which way round. This decides the speed, and never a bit."""

import math
from typing import NamedTuple

from nnspec.backends.native.target import Target
from nnspec.ir.program import Program
from nnspec.ir.steps import Scan, cost, operations

_ROWS_A_BLOCK = 6
"""So many rows can share one reading of the weights while the neurons fill the lanes."""
_CACHE_BYTES = 1 << 19
_LARGEST_TILE_BYTES = 1 << 23


class Tile(NamedTuple):
    rows: int
    in_lanes: bool


class Tiles:
    """The tiles that suit a program, each with a rough measure of the time that a row takes in it."""

    def __init__(self, program: Program, target: Target) -> None:
        lanes = target.vector_bytes // program.dtype.itemsize
        own, spent = _work(program, lanes)
        moving = 8 * sum(view.size for view in (*program.inputs.values(), *program.outputs.values()))
        self.row_work = (own + moving) * program.dtype.itemsize // 4
        """In multiply-adds of float32."""
        largest = _largest(program, lanes, target.registers)
        sizes = [lanes << n for n in range((largest // lanes).bit_length())]
        self._slowness = {
            Tile(rows, True): 1 + 0.4 * (lanes / rows) ** 2 + min(moving / own, 0.5) for rows in sizes
        }
        if any(array.flags.writeable for array in program.constants.values()):
            self._slowness[Tile(1, False)] = 2.4  # Weights that are being trained cannot be packed.
            return
        weights = sum(array.size for array in program.constants.values())
        reading = min(1, weights / own)
        for rows in range(1, 1 + (_ROWS_A_BLOCK if largest > lanes and reading > 0.1 else 1)):
            self._slowness[Tile(rows, False)] = min(3, spent / own) * (1.15 + 0.6 * reading / rows)

    def best(self, rows: int) -> Tile:
        return min(
            self._slowness, key=lambda t: math.ceil(max(rows, 1) / t.rows) * t.rows * self._slowness[t]
        )


def _largest(program: Program, lanes: int, registers: int) -> int:
    """As many rows as one step's values fit the cache with, or as repay reading its weights once more."""
    tile, itemsize = lanes * registers // 8, program.dtype.itemsize
    for step in operations(program.steps):
        buffers = {view.buffer for view in (step.out, *step.operands)}
        row = itemsize * sum(buffer.size for buffer in buffers if buffer.role == "row")
        shared = itemsize * sum(buffer.size for buffer in buffers if buffer.role != "row")
        while tile > lanes and row * tile > max(_CACHE_BYTES, shared):
            tile //= 2
        if row * tile > max(_LARGEST_TILE_BYTES, shared):
            return 1
    return tile


def _work(program: Program, lanes: int) -> tuple[int, float]:
    """A row's own cost, and its cost alone in a tile, where steps with few values cannot keep the processor busy."""
    own, spent = 1, 1.0
    for step in program.steps:
        turns, body = (step.turns, step.body) if isinstance(step, Scan) else (1, (step,))
        for operation in body:
            own += (work := cost(operation))
            spent += work * max(1, 4 * lanes * turns / operation.out.size)
    return own, spent
