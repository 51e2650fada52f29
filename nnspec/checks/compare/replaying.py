"""How a program with one result is best replayed: in which blocks, by which engine, and at what cost."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import assert_never

import numpy as np

from nnspec.backends import Runner, Settings
from nnspec.checks.compare.slicing import on_buffers
from nnspec.ir.memory import View
from nnspec.ir.program import Program
from nnspec.ir.steps import Dot, Fold, Gather, Map, Operation, RowSum, Scan, Scatter, operations, work

BLOCK_CELLS, MANY_ROWS = 1 << 17, 512
_MOST_TURNS = 16


def seconds(program: Program, rows: int, overhead: float = 1e-4) -> float:
    each = sum(work(step) * _seconds_each(step) for step in operations(program.steps))
    weights = sum(buffer.size for buffer in program.constants)
    calls = sum(step.turns * len(step.body) if isinstance(step, Scan) else 1 for step in program.steps)
    return rows * each + overhead * (calls + weights / 1e5)


def _seconds_each(step: Operation) -> float:
    match step:
        case Dot() | RowSum():  # These go to BLAS.
            return 4e-10
        case Map() | Fold() | Gather() | Scatter():
            return 5e-9
        case _:
            assert_never(step)


def exact_runner(program: Program) -> Runner:
    return Runner(program, *Settings().resolved())


def wide_runner(program: Program, rows: int) -> Runner | None:
    """The program as machine code in float64, if so many rows repay that."""
    if rows <= MANY_ROWS or len(program.steps) <= 3:  # NumPy keeps up over a single layer.
        return None
    runner = exact_runner(_in_float64(program))
    runner.expect(calls=0, rows=rows // 4)  # Probes are faster than the NumPy engine, which this estimates.
    return runner if runner.native else None


def _in_float64(program: Program) -> Program:
    dtype = np.dtype(np.float64)
    views = [*program.inputs.values(), *(step.out for step in operations(program.steps))]
    wide = {
        buffer: replace(buffer, dtype=dtype) for buffer in (*program.constants, *(v.buffer for v in views))
    }

    def ends(views: Mapping[str, View]) -> dict[str, View]:
        return {name: view.on(wide[view.buffer]) for name, view in views.items()}

    constants = {wide[buffer]: values.astype(dtype) for buffer, values in program.constants.items()}
    steps = [on_buffers(step, wide) for step in program.steps]
    return Program(dtype, ends(program.inputs), constants, steps, ends(program.outputs))


def result_name(program: Program) -> str:
    return next(iter(program.outputs))


def is_total(program: Program) -> bool:
    """Whether the result is over all rows, in which case it counts as row 0."""
    return program.outputs[result_name(program)].buffer.role == "total"


def block_cells(program: Program) -> int:
    """How many values a step may hold at once. A scan works on one turn's share, which must repay a call."""
    turns = max((step.turns for step in program.steps if isinstance(step, Scan)), default=1)
    return BLOCK_CELLS * min(turns, _MOST_TURNS)


def width(program: Program) -> int:
    """The most values that a step holds for one row."""
    views = (view for step in operations(program.steps) for view in (step.out, *step.operands))
    rows = (view for view in views if view.buffer.role == "row")
    return max(
        (math.prod(n for n, gap in zip(v.shape, v.strides, strict=True) if gap) for v in rows), default=1
    )


def blocks(count: int, size: int, start: int = 0) -> list[slice]:
    size = max(size, 1)
    return [slice(first, first + size) for first in range(start, count, size)]
